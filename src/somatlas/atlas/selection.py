"""Some of a table's rows as a table of their own, to be mapped again."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from somatlas.errors import InputError, Parameter
from somatlas.io.output.write import as_text
from somatlas.io.tables.table import Table
from somatlas.io.words import listed, quoted

_RANGE = re.compile(r"(\d+)-(\d+)")


def check_numbers(numbers: ArrayLike, count: int, name: str) -> np.ndarray:
    """Return the distinct numbers of some of `count` units or clusters, in rising order."""
    given = np.ravel(np.asarray(list(numbers) if isinstance(numbers, set | frozenset) else numbers))
    if len(given) and (given.dtype.kind not in "iu" or given.min() < 0 or given.max() >= count):
        raise InputError(Parameter(name), f" must be whole numbers from 0 to {count - 1}.")
    return np.unique(given).astype(np.intp)


def take_rows(table: Table, rows: np.ndarray) -> Table:
    """Return the table of these `rows`, which keep their numbers and their index."""
    index = None if table.index is None else table.index[rows]
    return replace(table, frame=table.frame[rows], row_numbers=table.numbers()[rows], index=index)


def keep_rows_where(table: Table, conditions: Sequence[str]) -> Table:
    """Keep the rows that meet all `conditions`, such as ``som_cluster=1,3`` or ``som_unit=40-52``."""
    is_kept = np.ones(table.frame.height, bool)
    for condition in conditions:
        name, has_sign, values = condition.partition("=")
        if not has_sign:
            raise InputError(Parameter("where"), f" takes COLUMN=VALUES, as in som_cluster=1, not {quoted(condition)}.")
        cells = as_text(table.cells(table.require(name.strip(), Parameter("where")))).fill_null("").str.strip_chars()
        # A value may have a comma of its own.
        is_named = (cells == values.strip()).to_numpy()
        is_kept &= is_named if is_named.any() else np.any([_find_value(cells, v, name) for v in values.split(",")], 0)
    if not is_kept.any():
        raise InputError("No row meets all the conditions of ", Parameter("where"), ".")
    return take_rows(table, np.flatnonzero(is_kept))


def _find_value(cells: pl.Series, value: str, name: str) -> np.ndarray:
    """Return which cells are this value, or lie in this range of whole numbers. Some must."""
    is_found = cells == value.strip()
    if not is_found.any() and (ends := _RANGE.fullmatch(value.strip())):
        is_found = cells.cast(pl.Float64, strict=False).is_between(float(ends[1]), float(ends[2])).fill_null(False)
    if not is_found.any():
        known = listed([quoted(cell) for cell in cells.unique(maintain_order=True).head(8)], 8, cells.n_unique())
        raise InputError(f"No row has {quoted(value)} in the column {quoted(name)}. It has {known}.")
    return is_found.to_numpy()
