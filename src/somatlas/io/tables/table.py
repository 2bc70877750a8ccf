"""A table in memory, with what is needed to point a user at one of its rows or columns."""

import difflib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, TypeVar

import narwhals as nw
import numpy as np
import polars as pl

from somatlas.errors import InputError, InputTypeError, Parameter
from somatlas.io.annotated import annotate, is_anndata, read_annotations, read_values
from somatlas.io.tables.batches import batches, group_indices, split
from somatlas.io.tables.limits import MAX_GROUPS, check_columns
from somatlas.io.tables.schema import ColumnInfo, Layout
from somatlas.io.words import distinct_names, listed, match_key, name_key, quoted

Frame = TypeVar("Frame", pl.DataFrame, pl.LazyFrame)
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
_PERIOD_NANOSECONDS = {"h": 3600 * 10**9, "min": 60 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass
class Part:
    """Which rows of a streamed table these are: a sample, or one of its pieces.

    Attributes
    ----------
    indices : ndarray of shape (n_rows,)
        Their indices in the whole table.
    copies : ndarray of shape (n_rows,) or None
        How many of the table's rows each row of a sample stands for. A piece has None.
    settled : dict
        Shared by all the parts. The sample leaves in it, for each column, what the pieces must not decide alone.
    varied : frozenset of str
        The columns with so many distinct cells that a sample lacks some.
    """

    indices: np.ndarray
    copies: np.ndarray | None
    settled: dict[str, Any]
    varied: frozenset[str] = frozenset()


@dataclass
class Table:
    """Cells as they were given, and what is known of their source. `read_table` returns one.

    Parameters
    ----------
    frame : polars.DataFrame
        The cells. Those of a text file or a workbook are all text.
    row_numbers : ndarray of shape (n_rows,), optional
        The number that a spreadsheet shows for each row. By default, rows count from 1.
    typed : bool, default=True
        Whether the source had types of its own, as Parquet has and CSV has not.
    decimal : {".", ","}, optional
        The decimal mark, if the cells show it.
    grouping_points : bool, default=False
        Whether the source is of a kind in which ``1.234`` often means 1234.
    file_column : str, optional
        The column that names each row's file, if there were several.
    n_files : int, default=1
    notes : list of str
        What the reader skipped or guessed.
    set_aside : dict
        The columns that the source does not count as data, each with the reason.
    part : Part, optional
        Set if the rows are only some of a streamed table's.
    declared : dict of ColumnInfo
        What the source says about its columns, by name. Most files say nothing.
    layout : Layout, optional
        Where the table lay in its text file or workbook.
    index : polars.DataFrame, optional
        A pandas frame's index, with a column for each level, unless it only counts the rows.
    """

    frame: pl.DataFrame
    row_numbers: np.ndarray | None = None
    typed: bool = True
    decimal: str | None = None
    grouping_points: bool = False
    file_column: str | None = None
    n_files: int = 1
    notes: list[str] = field(default_factory=list)
    set_aside: dict[str, str] = field(default_factory=dict)
    part: Part | None = None
    declared: dict[str, ColumnInfo] = field(default_factory=dict)
    layout: Layout | None = None
    index: pl.DataFrame | None = None

    @property
    def default_groups(self) -> str | None:
        """The column of the groups to compare where none is named: that of the files, unless they are too many."""
        return self.file_column if self.n_files <= MAX_GROUPS else None

    @property
    def is_piece(self) -> bool:
        """Whether the rows are a stretch of a larger table, and so cannot speak for it."""
        return self.part is not None and self.part.copies is None

    @property
    def copies(self) -> np.ndarray | None:
        """How many rows each one stands for, if they are a sample that leaves some out."""
        copies = None if self.part is None else self.part.copies
        return copies if copies is not None and copies.max() > 1 else None

    def numbers(self) -> np.ndarray:
        """Return the number that its user knows each row by."""
        return np.arange(1, self.frame.height + 1) if self.row_numbers is None else self.row_numbers

    def count(self, rows: np.ndarray) -> int:
        """Count some rows or, in a sample, the rows that they stand for.

        Parameters
        ----------
        rows : ndarray
            Indices, or a mask.
        """
        if self.part is not None and self.part.copies is not None:
            return round(self.part.copies[rows].sum())
        return int(np.count_nonzero(rows)) if rows.dtype == bool else len(rows)

    def place(self, row: int) -> str:
        """Name a row as its user would look for it.

        Parameters
        ----------
        row : int
            Its index in `frame`.
        """
        number = row + 1 if self.row_numbers is None else self.row_numbers[row]
        return f"row {number}" + (f" of {self.frame[self.file_column][int(row)]}" if self.file_column else "")

    def places(self, rows: np.ndarray) -> str:
        """Name the first few of some rows, and count the rest.

        Parameters
        ----------
        rows : ndarray
            Their indices in `frame`.
        """
        return listed([self.place(row) for row in rows[:3]], total=len(rows))

    def cells(self, name: str) -> pl.Series:
        """Return a column under the name "cells", since Polars takes a name such as ``^a$`` for a pattern.

        Parameters
        ----------
        name : str
            The column's exact name.
        """
        return self.frame.get_column(name).alias("cells")

    def find(self, name: str) -> str | None:
        """Return a column's exact name, or None unless just one column matches.

        Parameters
        ----------
        name : str
            The name, however its words are capitalized and joined.
        """
        if name in self._names:
            return name
        matches = self._names_by_key.get(name_key(name), [])
        if len(matches) > 1:
            matches = [other for other in matches if match_key(other) == match_key(name)]
        return matches[0] if len(matches) == 1 else None

    def require(self, name: str, purpose: str | Parameter) -> str:
        """Return a column's exact name, or raise an `InputError`.

        Parameters
        ----------
        name : str
            As for `find`.
        purpose : str
            What the column is wanted for, for the error.
        """
        if (match := self.find(name)) is not None:
            return match
        close = difflib.get_close_matches(name_key(name), self._names_by_key, n=1)
        hint = (
            f"Did you mean {quoted(self._names_by_key[close[0]][0])}?"
            if close
            else f"The columns are {listed([quoted(column) for column in self.names], 20)}."
        )
        raise InputError(f"There is no column {quoted(name)} for ", purpose, f". {hint}")

    def require_all(self, names: Sequence[str], wanted: str = "the column") -> Sequence[str]:
        """Return the exact names of several columns, or raise an `InputError` that lists the absent.

        Parameters
        ----------
        names : sequence of str
            The names that a fitted map knows them by.
        wanted : str, default="the column"
            What the error calls one of them.
        """
        if names == self.names or self._names.issuperset(names):
            return names
        matches = [self.find(name) for name in names]
        if missing := [quoted(name) for name, match in zip(names, matches, strict=True) if match is None]:
            raise InputError(
                f"The map needs {wanted}{'s' * (len(missing) > 1)} {listed(missing)}, which the table lacks. "
                f"It has {listed([quoted(name) for name in self.names], 12)}."
            )
        return [match or "" for match in matches]

    @cached_property
    def names(self) -> list[str]:
        """The columns' names."""
        return self.frame.columns  # which Polars builds anew each time

    @cached_property
    def _names(self) -> frozenset[str]:
        return frozenset(self.names)

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in self.frame.columns:
            names[name_key(name)].append(name)
        return dict(names)


def make_frame(columns: Sequence[pl.Series], names: Iterable[str] | None = None) -> pl.DataFrame:
    """Put columns side by side, under their own names or under `names`. A name that is taken gets a number."""
    old_names = [column.name for column in columns]
    named = zip(columns, old_names, distinct_names(old_names if names is None else names), strict=True)
    return pl.DataFrame([column if name == old else column.alias(name) for column, old, name in named])


@cache
def _first_reader() -> int:
    return os.getpid()


def require_own_polars() -> None:
    """Raise in a process that was forked after its parent read a table: it lacks Polars' threads, and would hang."""
    if _first_reader() != os.getpid():
        raise RuntimeError(
            "Tables cannot be read in a process that was forked after its parent read one. "
            "Use joblib, or multiprocessing.get_context('spawn')."
        )


def as_table(data: Any) -> Table:
    """Wrap a data frame of any library, a dict of columns or a 2-D array."""
    require_own_polars()
    if isinstance(data, Table):
        return data
    if is_anndata(data):
        values, obs = as_table(read_values(data, keeps_sparse=False)), as_table(read_annotations(data))
        frame = make_frame([*values.frame, *obs.frame])
        return Table(frame, set_aside=dict.fromkeys(frame.columns[values.frame.width :], "an annotation in obs"))
    if isinstance(data, dict):
        try:
            frame = pl.DataFrame(data, strict=False)
        except (pl.exceptions.PolarsError, TypeError, ValueError) as error:
            raise InputError(f"The dict does not hold the columns of a table ({error}).") from error
    elif isinstance(data, np.ndarray) and data.ndim == 2:
        frame = make_frame(_columns_of(data), (f"column_{j + 1}" for j in range(data.shape[1])))
    elif nw.dependencies.is_pandas_like_dataframe(data):
        check_columns(data.shape[1])
        frame = _pandas_frame(data)
        return Table(frame, declared=_declared_categories(data, frame.columns), index=_index_of(data, frame.columns))
    elif nw.dependencies.is_into_dataframe(data):
        frame = with_plain_types(nw.from_native(data, eager_only=True).to_polars())
    else:
        raise InputTypeError(f"Expected a data frame, a dict of columns or a 2-D array, not {type(data).__name__}.")
    check_columns(frame.width)
    return Table(frame)


def like(original: Any, frame: pl.DataFrame) -> Any:
    """Return `frame` in the library of `original`, whose columns it starts with, in their order."""
    if is_anndata(original):
        return annotate(original, (column for column in frame if column.name.startswith("som_")))
    if nw.dependencies.is_pandas_like_dataframe(original):
        width = original.shape[1]
        unchanged = list(map(str, original.columns.tolist())) == frame.columns[:width]
        kept = original if unchanged else original.set_axis(frame.columns[:width], axis=1)
        # Each column that is assigned to a wide frame would rebuild the index of them all.
        added, lower = kept.iloc[:, :0].copy(), ("",) * (kept.columns.nlevels - 1)
        for column in map(frame.to_series, range(width, frame.width)):
            added[(column.name, *lower) if lower else column.name] = column.to_numpy()
        added.attrs = {}  # concat would compare them, which an array among them does not allow
        joined = nw.get_native_namespace(original).concat([kept, added], axis=1)
        joined.attrs = deepcopy(kept.attrs)
        return joined
    return frame.to_arrow() if nw.dependencies.is_pyarrow_table(original) else frame


def with_plain_types(frame: Frame) -> Frame:
    """Convert the types of pandas that Polars cannot work with: periods to their starts, and fixed offsets to UTC."""
    converted = []
    for j, dtype in enumerate(frame.dtypes if isinstance(frame, pl.DataFrame) else frame.collect_schema().dtypes()):
        if type(dtype) is pl.Datetime and (dtype.time_zone or "").startswith(("+", "-")):
            converted.append(pl.nth(j).dt.convert_time_zone("UTC"))
        elif type(dtype) is pl.Extension:
            values = pl.nth(j).ext.storage()
            if dtype.ext_name() == "pandas.period":
                values = _period_start(values, json.loads(dtype.ext_metadata() or "{}").get("freq", ""))
            converted.append(values.name.keep())
    return frame.with_columns(converted) if converted else frame


def _period_start(ordinal: pl.Expr, frequency: str) -> pl.Expr:
    """pandas counts periods from the one that holds 1 January 1970. A `frequency` such as Q-MAR names an end."""
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    unit = {"A": "Y", "H": "h", "T": "min", "S": "s"}.get(unit, unit)  # as pandas spelled them before 2.2
    if unit in ("Y", "Q", "M"):
        months = ordinal * {"Y": 12, "Q": 3, "M": 1}[unit] + (_MONTHS.index(end) - 11 if end in _MONTHS else 0)
        return pl.date(1970 + months // 12, months % 12 + 1, 1)
    if unit == "W" and end in _WEEKDAYS:
        return (7 * ordinal + _WEEKDAYS.index(end) - 10).cast(pl.Date)
    if unit in _PERIOD_NANOSECONDS:
        return (ordinal * _PERIOD_NANOSECONDS[unit]).cast(pl.Datetime("ns"))
    return ordinal.cast(pl.Date) if unit == "D" else ordinal


def printable(text: str) -> str:
    """Return the text without lone surrogates, which a file's name or a string may hold and Polars refuses."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def from_pandas(name: str, column: Any) -> pl.Series:
    """Convert a pandas series or index."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind != "O":
        return _series(name, column.to_numpy())
    if (zone := getattr(column.dtype, "tz", None)) is not None:
        moments = _series(name, column.array.tz_convert(None).to_numpy()).dt.replace_time_zone("UTC")
        name_of_zone = getattr(zone, "key", None) or getattr(zone, "zone", None)  # of zoneinfo, and of pandas 2's pytz
        return moments.dt.convert_time_zone(name_of_zone or "UTC")
    if column.dtype.name.startswith("period"):
        return _series(name, column.array.to_timestamp().to_numpy())
    if column.dtype.kind in "iuf" and hasattr(column.dtype, "numpy_dtype"):  # numbers with a mask of missing values
        numbers = _series(name, column.to_numpy(column.dtype.numpy_dtype, copy=True, na_value=0))
        return numbers.scatter(np.flatnonzero(column.isna()), None)
    return _series(name, column.to_numpy(dtype=object, na_value=None))


def _pandas_frame(data: Any) -> pl.DataFrame:
    """Polars' own conversion needs PyArrow, and refuses a column of mixed values."""
    columns: dict[int, pl.Series] = {}
    for dtype, indices in group_indices(data.dtypes.tolist()).items():
        if isinstance(dtype, np.dtype) and dtype.kind != "O":
            columns |= zip(indices, _columns_of(data.take(indices, axis=1).to_numpy()), strict=True)
        else:
            columns |= {j: from_pandas("", data.iloc[:, j]) for j in indices}
    return make_frame([columns[j] for j in range(len(columns))], map(str, data.columns.tolist()))


def _declared_categories(data: Any, names: list[str]) -> dict[str, ColumnInfo]:
    return {
        name: ColumnInfo(kind="ordered" if dtype.ordered else "category", levels=tuple(map(str, dtype.categories)))
        for name, dtype in zip(names, data.dtypes.tolist(), strict=True)
        if hasattr(dtype, "categories")
    }


def _index_of(data: Any, names: list[str]) -> pl.DataFrame | None:
    """Return the levels of a pandas index, under names that no column has. The default 0, 1, 2 is no index."""
    index = data.index
    if index.names == [None] and index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index))):
        return None
    wanted = ["index" if name is None else str(name) for name in index.names]
    levels = [from_pandas("", index.get_level_values(level)) for level in range(index.nlevels)]
    return make_frame(levels, distinct_names([*names, *wanted])[len(names) :])


def _columns_of(array: np.ndarray) -> list[pl.Series]:
    """They are copies, since Polars would share the memory that their owner may change."""
    if array.dtype.kind not in "biufMm":
        return [_series("", values) for values in array.T]
    blocks = (array[:, batch] for batch in batches(array.shape[1], len(array)))
    return [column for block in blocks for column in split(_series("", block.flatten("F")), block.shape[1])]


def _series(name: str, values: np.ndarray) -> pl.Series:
    if values.dtype.kind in "Mm":
        return pl.Series(name, values.astype(f"{values.dtype.kind}8[us]"))
    if values.dtype.kind in "biuf":
        return pl.Series(name, values)
    cells = values.tolist()
    kinds = {*map(type, cells)} - {type(None)}
    if all(issubclass(kind, int | float | np.number) and kind is not bool for kind in kinds):
        return pl.Series(name, cells, strict=False)
    cells = cells if kinds == {str} else [None if cell is None else str(cell) for cell in values]
    try:
        return pl.Series(name, cells, pl.String)
    except UnicodeEncodeError:
        return pl.Series(name, [cell and printable(cell) for cell in cells], pl.String)
