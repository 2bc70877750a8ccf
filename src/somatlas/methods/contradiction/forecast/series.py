"""Reads a time series from a table: finds its column of times, puts the rows in order, and marks missing steps."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from narwhals.dependencies import is_pandas_like_series

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Quantity
from somatlas.atlas.encode.inference import as_quantity
from somatlas.atlas.encode.levels import name_words
from somatlas.errors import InputError, Message, Parameter
from somatlas.estimators.checks import MatrixLike, as_input_error
from somatlas.io.output.write import as_text
from somatlas.io.read import list_paths, read_table
from somatlas.io.tables.dates import dates_from_numbers
from somatlas.io.tables.schema import Layout
from somatlas.io.tables.table import Table, as_table
from somatlas.io.words import counted, listed, quoted
from somatlas.methods.contradiction.forecast.lags import find_spikes
from somatlas.methods.contradiction.forecast.time_index import TimeIndex, infer_time_index

_MAX_VALUE = 1e100  # errors are squared
_TIME_WORDS = {"date", "time", "timestamp", "datetime", "year", "month", "quarter", "week", "day", "period"}
_YEAR, _PART = pl.col("year").cast(pl.Int32), pl.col("part").cast(pl.Int32)
# The ways to write a period, each with its first day.
_PERIODS = {
    r"(?<year>\d{4})[-/ :]?q(?<part>[1-4])": pl.date(_YEAR, 3 * _PART - 2, 1),
    r"q(?<part>[1-4])[-/ ]?(?<year>\d{4})": pl.date(_YEAR, 3 * _PART - 2, 1),
    r"(?<year>\d{4})[-/ :]?m(?<part>0?[1-9]|1[0-2])": pl.date(_YEAR, _PART, 1),
    r"(?<year>\d{4})[-/ :]?w(?<part>0?[1-9]|[1-4]\d|5[0-3])": (
        pl.date(_YEAR, 1, 4).dt.truncate("1w") + pl.duration(weeks=_PART - 1)
    ),
}
_FIRST_SERIAL, _LAST_SERIAL = 18_264, 73_051  # a spreadsheet's numbers for the days from 1950 to 2100
_N_LABEL_COLUMNS = 3  # the first ones, in which a row's period may stand under any name
_DATE, _NO_DATE = Parameter("date"), Parameter("date", False)


@dataclass
class TimeSeries:
    column: Quantity
    date: Quantity | None  # the column of times, if there is one
    values: np.ndarray  # (n_steps,): from the first known value to the last, with NaN for a missing one
    index: TimeIndex
    rows: np.ndarray  # the table's row for each of `index.steps`
    notes: list[str]


class TimeColumn(NamedTuple):
    column: Quantity  # how its cells are read
    values: np.ndarray  # (n_rows,)
    are_dates: bool  # whether they are days since 1970
    hours: str | None = None  # the column that adds the time of day to them


def load_series_table(X: MatrixLike, layout: Layout | None = None) -> Table:
    """Return a file, a table or a single series as a table. A pandas index with a name or dates becomes a column."""
    if paths := list_paths(X):
        return read_table(paths, layout=layout)
    if isinstance(X, list | tuple):
        with as_input_error():
            X = np.array(X, np.float64)
    if is_pandas_like_series(X):
        X = X.to_frame("value" if X.name is None else X.name)
    elif len(getattr(X, "shape", ())) == 1:
        values = np.ma.filled(X.astype(np.float64), np.nan) if np.ma.isMaskedArray(X) else np.asarray(X)
        return Table(as_table(values[:, None]).frame.rename({"column_1": getattr(X, "name", "") or "value"}))
    table = as_table(X)
    if table.index is None or table.index.width > 1:
        return table
    times = table.index.to_series().alias(str(X.index.name or "date"))
    gives_time = (X.index.name is not None or times.dtype.is_temporal()) and times.name not in table.names
    return Table(times.to_frame().hstack(table.frame)) if gives_time else table


def read_series(reader: CellReader, column: str | Quantity | None, date: str | Quantity | bool | None) -> TimeSeries:
    """Read a column in the order of `date`, or if that is False of the rows. None looks for either in the table."""
    if isinstance(column, Quantity):
        column = replace(column, name=reader.table.require(column.name, "the forecast"))
    elif column is not None:
        column = _make_series_column(reader, reader.table.require(str(column), Parameter("column")))
    others = [name for name in reader.table.names if column is None or name != column.name]
    if date is None:
        times = _find_times(reader, others, may_use_all=column is not None)
    else:
        times = None if date is False else _read_named_times(reader, date, others)
    times = times and _add_time_of_day(reader, times, others)
    parsed = reader.parse(column or _find_numeric_column(reader, times))
    if date is None and times is None:
        advice = " if it numbers the times, or else write dates like 2024-01-31. If the latest row is the last, pass "
        refuse_reverse_order(reader, parsed.column, Message("Pass it as ", _DATE, advice, _NO_DATE, "."))
    name = quoted(parsed.column.name)
    if len(parsed.strays) > parsed.n_read:
        raise InputError(reader.stray_report(parsed), ". A forecast needs a column of numbers.")
    cells = reader.accept(parsed)
    if len(huge := np.flatnonzero(np.abs(cells) > _MAX_VALUE)):
        raise InputError(f"In the column {name}, {reader.cell(parsed.column.name, huge[0])} is beyond {_MAX_VALUE:g}.")

    rows = np.arange(len(cells)) if times is None else _sort_rows(reader, times, cells)
    known = np.flatnonzero(~np.isnan(cells[rows]))
    if len(known) < 2:
        raise InputError(f"The column {name} has {counted(len(known), 'value')}, which is no series.")
    if n_outside := len(rows) - (known[-1] + 1 - known[0]):
        reader.notes.append(f"Left out {counted(n_outside, 'row')} before the first value of {name} or after its last.")
    rows = rows[known[0] : known[-1] + 1]
    index = infer_time_index(times.values[rows], times.are_dates) if times else infer_time_index(rows + 1.0, False)
    values = np.full(len(index.times) - 1, np.nan)
    values[index.steps] = cells[rows]
    notes = [*reader.table.notes, *reader.notes, *_note_irregularities(values, index)]
    return TimeSeries(parsed.column, times.column if times else None, values, index, rows, notes)


def _note_irregularities(values: np.ndarray, index: TimeIndex) -> list[str]:
    notes = [] if index.regular else ["The times are not evenly spaced. Each row counts as one step all the same."]
    if len(missing := np.flatnonzero(np.isnan(values))):
        which = listed([index.format(step) for step in missing[:3]], total=len(missing))
        notes.append(
            f"No value at {counted(len(missing), 'step')}: {which}. Such a step is neither learned nor scored, "
            "and as an input it repeats the value before it."
        )
    if len(spikes := find_spikes(values)):
        which = listed([f"{values[step]:g} at {index.format(step)}" for step in spikes[:3]], total=len(spikes))
        notes.append(f"Not learned from, as isolated outliers: {which}.")
    return notes


def _find_numeric_column(reader: CellReader, times: TimeColumn | None) -> Quantity:
    names = [name for name in reader.table.names if times is None or name not in (times.column.name, times.hours)]
    kinds = {name: _infer_kind(reader, name) for name in names}
    numbers, durations = ([name for name in names if kinds[name] == kind] for kind in ("number", "duration"))
    names = numbers or durations or names
    if len(names) != 1:
        choices = listed(list(map(quoted, names)), 20)
        raise InputError("Name the column to forecast with ", Parameter("column"), f": one of {choices}.")
    return _make_series_column(reader, names[0])


def _make_series_column(reader: CellReader, name: str) -> Quantity:
    return Quantity(name, "duration" if _infer_kind(reader, name) == "duration" else "number")


def _infer_kind(reader: CellReader, name: str) -> str | None:
    parsed = as_quantity(reader, name)
    return parsed.column.kind if parsed else None


def _find_times(reader: CellReader, names: list[str], may_use_all: bool) -> TimeColumn | None:
    """Look among `names` for the one column of dates, or else for one that is named like a time and never restarts."""
    dates = [name for name in names if _read_periods(reader, name) is not None or _infer_kind(reader, name) == "date"]
    if len(dates) > 1:
        raise InputError(f"There are dates in {listed(list(map(quoted, dates)))}. Name one of them with ", _DATE, ".")
    for name in dates or [name for name in names if (may_use_all or len(names) > 1) and _is_time_name(name)]:
        times = _read_times(reader, name)
        if times and (dates or not _is_cyclic(times)):
            reader.notes.append(f"The column {quoted(name)} gives the time.")
            return times
    reader.notes.append("No column of dates was found, so the rows are taken in their order, the latest last.")
    return None


def _read_named_times(reader: CellReader, date: str | Quantity | bool, allowed: list[str]) -> TimeColumn:
    fitted = date if isinstance(date, Quantity) else None
    name = reader.table.require(fitted.name if fitted else str(date), _DATE)
    if name not in allowed:
        raise InputError(f"The column {quoted(name)} cannot be both the series and its dates.")
    times = _read_times(reader, name, fitted)
    if times is None:
        cause = f"The column {quoted(name)} holds neither dates nor numbers, as in {reader.cell(name, 0)}. "
        raise InputError(cause, "Write dates like 2024-01-31, or pass ", _NO_DATE, " to keep the order of the rows.")
    return times


def _read_times(reader: CellReader, name: str, fitted: Quantity | None = None) -> TimeColumn | None:
    """Read a column of periods, dates, times of day or numbers. `fitted` is how a model has read it before."""
    if (periods := _read_periods(reader, name)) is not None:
        return TimeColumn(Quantity(name, "date"), periods, True)
    parsed = reader.parse(replace(fitted, name=name)) if fitted else as_quantity(reader, name)
    parsed = parsed or reader.parse(Quantity(name))  # such as 001, 002, which a map takes for codes
    if not parsed.n_read:
        return None
    values = reader.accept(replace(parsed, strays=parsed.strays[:0]))  # a row without a time gets a note of its own
    if parsed.column.kind != "number":
        return TimeColumn(parsed.column, values, parsed.column.kind == "date")
    low, high = np.nanmin(values), np.nanmax(values)
    for factor, day in ((1, 0), (100, 1)):  # 20240131, and 202401
        if 19e6 < low * factor <= high * factor < 21e6 and not (values % 1 > 0).any():
            days = dates_from_numbers(values * factor + day)
            if np.isnan(days).sum() == np.isnan(values).sum():
                return TimeColumn(parsed.column, days, True)
    if {"date", "datetime"} & set(name_words(name)) and _FIRST_SERIAL <= low <= high <= _LAST_SERIAL:
        reader.notes.append(f"The numbers in {quoted(name)} are read as a spreadsheet's count of days.")
        return TimeColumn(parsed.column, dates_from_numbers(values), True)
    return TimeColumn(parsed.column, values, False)


def _read_periods(reader: CellReader, name: str) -> np.ndarray | None:
    """Return the first days of periods written like 2024Q1, Q1 2024, 2024M01 or 2024-W01, if most cells are."""
    cells = reader.table.cells(name)
    head = as_text(cells.head(20))
    for spelling, first_day in _PERIODS.items():
        pattern = rf"(?i-u)^\s*{spelling}\s*$"
        if 2 * head.str.contains(pattern).sum() > len(head):
            parts = as_text(cells).str.extract_groups(pattern).struct.unnest()
            return parts.select(first_day.cast(pl.Float64)).to_series().to_numpy()
    return None


def _add_time_of_day(reader: CellReader, times: TimeColumn, names: list[str]) -> TimeColumn:
    """Add to dates that repeat the hours that one of the columns `names` gives."""
    if not times.are_dates or not _has_repeats(times.values) or (times.values % 1 > 0).any():
        return times
    for name in names:
        parsed = as_quantity(reader, name)
        kind = parsed and parsed.column.kind
        if parsed and (kind == "time" or (kind == "number" and name_words(name) in (["hour"], ["hr"]))):
            reader.notes.append(f"The column {quoted(name)} gives the time of day.")
            return times._replace(values=times.values + parsed.values / 24, hours=name)
    return times


def _has_repeats(values: np.ndarray) -> bool:
    return len(np.unique(values)) <= 0.9 * len(values)


def _is_cyclic(times: TimeColumn) -> bool:
    """Whether the times start again, as months and times of day do. Sorting by them would mix the cycles."""
    if _has_repeats(times.values):
        return True
    values = times.values[~np.isnan(times.values)]
    within_year = bool({"month", "week", "day"} & set(name_words(times.column.name))) and values.max() <= 366
    # Less than one cycle, across midnight or New Year: all steps but one go in the same direction.
    wraps_once = np.sum(np.diff(values) > 0) == (len(values) - 2 if values[0] > values[-1] else 1)
    return (within_year or times.column.kind == "time") and wraps_once and len(values) > 3


def _is_time_name(name: str) -> bool:
    return _TIME_WORDS.issuperset(name_words(name))


def _sort_rows(reader: CellReader, times: TimeColumn, values: np.ndarray) -> np.ndarray:
    """Return the rows that have a time, sorted by it."""
    name, has_time = times.column.name, ~np.isnan(times.values)
    if len(untimed := np.flatnonzero(~has_time & ~np.isnan(values))):
        where = reader.table.places(untimed)
        if len(untimed) > max(1, 0.1 * len(values)):
            raise InputError(f"The column {quoted(name)} gives no time for {where}.")
        reader.notes.append(f"Left out, as {quoted(name)} gives no time there: {where}.")
    rows = np.flatnonzero(has_time)[np.argsort(times.values[has_time], kind="stable")]
    if len(repeats := np.flatnonzero(np.diff(times.values[rows]) == 0)):
        first, second = reader.cell(name, rows[repeats[0]]), reader.table.place(rows[repeats[0] + 1])
        cause = f"In the column {quoted(name)}, {first} is there again in {second}."
        advice = " A series has one value at each time: keep the rows of one series, or pass "
        raise InputError(cause, advice, _NO_DATE, " to keep their order.")
    if (np.diff(rows) < 0).any():
        reader.notes.append(f"The rows were not in the order of {quoted(name)}, and have been sorted by it.")
    return rows


def refuse_reverse_order(reader: CellReader, column: Quantity, advice: str) -> None:
    """Raise if a column beside the series counts down, as those of a table do whose latest row comes first."""
    for position, name in enumerate(name for name in reader.table.names if name != column.name):
        if (position < _N_LABEL_COLUMNS or _is_time_name(name)) and _counts_down(as_text(reader.table.cells(name))):
            raise InputError(f"By the column {quoted(name)} the latest row seems to come first. ", advice)


def _counts_down(cells: pl.Series) -> bool:
    """Whether the first or the last number in the cells, as in Q4'23 or Jan-24, mostly falls by the same step."""
    for pattern in (r"([0-9]+)", r"([0-9]+)[^0-9]*$"):
        numbers = cells.str.extract(pattern).cast(pl.Int64, strict=False).drop_nulls().to_numpy()
        steps, counts = np.unique(np.diff(numbers), return_counts=True)
        n_falls = counts[steps < 0].max(initial=0)
        if len(numbers) <= 0.9 * len(cells) or 3 * n_falls <= 2 * counts[steps != 0].sum():
            continue
        if n_falls > 2 or (n_falls and numbers.min() > 12 and np.ptp(numbers) == n_falls):  # a year or two
            return True
    return False
