"""SOM_PAK and ESOM data files as tables, for `somatlas map`."""

import re
from collections.abc import Collection
from itertools import zip_longest

import numpy as np
import polars as pl

from somatlas.errors import InputError, Message, Parameter
from somatlas.io.exchange.esom import parse_lrn
from somatlas.io.exchange.lines import Lines
from somatlas.io.exchange.som_pak import parse_dat
from somatlas.io.tables.table import Table, make_frame

_SOM_PAK_HEADER = re.compile(r"[0-9]+([ \t]+(hexa|rect)\b.*)?", re.IGNORECASE)
_MOST_LABELS = 100  # each becomes a column, in all the rows


def read_exchange_table(text: str, suffixes: Collection[str]) -> Table | None:
    """The table in a `.lrn` or `.dat` file, or None if it is other text: many programs name their files `.dat`."""
    lines = Lines.from_text(text)
    if ".lrn" in suffixes:
        return _read_lrn_table(lines)
    content = lines.without_comments()
    if len(content) < 2:
        return None
    header, rows = content[0], content.after(1)
    # A lone column of whole numbers starts with one too, and all its lines have one field.
    if _SOM_PAK_HEADER.fullmatch(header.text) and (header.fields()[0] == "1" or rows.texts.str.contains("[ \t]").any()):
        return _read_dat_table(lines)
    return None


def _read_lrn_table(lines: Lines) -> Table:
    data = parse_lrn(lines)
    extras = [(pl.Series("key", data.keys), "the file's key")]
    for name, cells in data.ignored.items():
        extras.append((pl.Series(name, cells).replace("", None), "not marked as data in the file"))
    return _make_table(data.values, data.names, extras, _row_numbers(lines, len(data.values)), "ESOM")


def _read_dat_table(lines: Lines) -> Table:
    data = parse_dat(lines)
    extras: list[tuple[pl.Series, str]] = []
    names = iter(data.label_names or ())
    row_numbers = _row_numbers(lines, len(data.values))
    for labels, number in zip(data.labels or (), row_numbers, strict=False):
        if len(labels) > _MOST_LABELS:
            raise InputError(f"Line {number} has {len(labels):,} labels, and a table takes up to {_MOST_LABELS} a row.")
    for cells in zip_longest(*data.labels or ()):
        reason = Message("a label in the file; ", Parameter("label"), " shows it")
        extras.append((pl.Series(next(names, "label"), cells, pl.String), reason))
    if data.weights is not None:
        reason = Message("the file's weights; ", Parameter("weight"), " applies them")
        extras.append((pl.Series("weight", data.weights), reason))
    if data.fixed is not None:
        units = [f"{col},{row}" if row >= 0 else None for row, col in data.fixed.tolist()]
        extras.append((pl.Series("fixed", units, pl.String), "the file's fixed units, which do not apply"))
    return _make_table(data.values, data.names, extras, row_numbers, "SOM_PAK")


def _make_table(
    values: np.ndarray,
    names: list[str] | None,
    extras: list[tuple[pl.Series, str]],
    row_numbers: np.ndarray,
    program: str,
) -> Table:
    """The values, and after them the columns that the file does not count as data, each with the reason."""
    names = names or [f"column_{number + 1}" for number in range(values.shape[1])]
    columns = [pl.Series(name, column, nan_to_null=True) for name, column in zip(names, values.T, strict=True)]
    frame = make_frame([*columns, *(column for column, _ in extras)])
    set_aside = {name: reason for name, (_, reason) in zip(frame.columns[len(names) :], extras, strict=True)}
    return Table(frame, row_numbers, set_aside=set_aside, notes=[f"Read it as a data file of {program}."])


def _row_numbers(lines: Lines, n_rows: int) -> np.ndarray:
    return lines.numbers[~lines.is_comment() & (lines.texts != "%").to_numpy()][-n_rows:]
