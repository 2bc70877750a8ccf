"""Reads time series from a table: finds the column of times, puts the rows in order, and marks missing steps."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from narwhals.dependencies import is_pandas_like_series

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Quantity
from somatlas.atlas.encode.inference import as_quantity
from somatlas.atlas.encode.levels import level_key, level_text, name_words
from somatlas.errors import InputError, Message, Parameter
from somatlas.estimators.checks import MatrixLike, as_input_error
from somatlas.io.output.write import as_text
from somatlas.io.read import list_paths, read_table
from somatlas.io.tables.dates import dates_from_numbers
from somatlas.io.tables.schema import Layout
from somatlas.io.tables.table import Table, as_table
from somatlas.io.words import counted, listed, quoted
from somatlas.methods.contradiction.forecast.lags import find_spikes
from somatlas.methods.contradiction.forecast.time_index import (
    TimeIndex,
    infer_time_index,
    restore_clock,
    undo_clock_changes,
)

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
_DATE, _NO_DATE, _BY = Parameter("date"), Parameter("date", False), Parameter("by")
SeriesKey = tuple[str, ...]  # a series' cells in the columns that tell the series apart


class ShortSeriesError(InputError):
    """A series has too few values. Among several, it is left out."""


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


def read_series(
    reader: CellReader,
    column: str | Quantity | None,
    date: str | Quantity | bool | None,
    by: Sequence[str] = (),
) -> "SeriesTable":
    """Read a column in the order of `date`, or if that is False of the rows. None looks for either in the table."""
    by = [reader.table.require(name, _BY) for name in by]
    if isinstance(column, Quantity):
        column = replace(column, name=reader.table.require(column.name, "the forecast"))
    elif column is not None:
        column = _make_series_column(reader, reader.table.require(str(column), Parameter("column")))
    if column is not None and column.name in by:
        raise InputError(f"The column {quoted(column.name)} cannot both hold the series and name them.")
    names = [name for name in reader.table.names if name not in by]
    if not names:
        raise InputError("The table has no column to forecast beside those of ", _BY, ".")
    groups = _group_rows(reader, by)
    sample = max(groups.values(), key=len)  # the rows of one series, in which no time comes twice
    others = [name for name in names if column is None or name != column.name]
    if date is None:
        times = _find_times(reader, others, sample, may_use_all=column is not None)
    else:
        times = None if date is False else _read_named_times(reader, date, others)
    times = times and _add_time_of_day(reader, times, others, sample)
    parsed = reader.parse(column or _find_numeric_column(reader, names, times))
    if date is None and times is None:
        advice = " if it numbers the times, or else write dates like 2024-01-31. If the latest row is the last, pass "
        labels = [name for name in names if name != parsed.column.name]
        refuse_reverse_order(reader, labels, sample, Message("Pass it as ", _DATE, advice, _NO_DATE, "."))
    if len(parsed.strays) > parsed.n_read:
        raise InputError(reader.stray_report(parsed), ". A forecast needs a column of numbers.")
    cells = reader.accept(parsed)
    if len(huge := np.flatnonzero(np.abs(cells) > _MAX_VALUE)):
        cell = reader.cell(parsed.column.name, huge[0])
        raise InputError(f"In the column {quoted(parsed.column.name)}, {cell} is beyond {_MAX_VALUE:g}.")
    if times is not None:
        _note_untimed_rows(reader, times, cells)
        groups = _merge_spellings(reader, groups, times)
    return SeriesTable(reader, parsed.column, cells, times, by, groups, [*reader.table.notes, *reader.notes])


@dataclass
class SeriesTable:
    """The cells and the times of a table of one series or several."""

    reader: CellReader
    column: Quantity
    cells: np.ndarray  # (n_rows,)
    times: TimeColumn | None
    by: list[str]
    groups: dict[SeriesKey, np.ndarray]  # each series' rows, in the order in which they first appear
    notes: list[str]

    def extract(self, key: SeriesKey = (), n_ahead: int = 1, has_calendar: bool = True) -> TimeSeries:
        """Return one series. Without `has_calendar`, weekends and holidays are the only closures."""
        name = quoted(self.column.name)
        times = self.times
        notes = []
        rows = self.groups[key]
        positions, shifts = np.arange(1.0, len(rows) + 1), np.zeros(len(rows))
        if times is not None:
            rows, shifts = self._sort_rows(rows[~np.isnan(times.values[rows])], times, has_calendar)
            positions = times.values[rows] + shifts / 24
            if (np.diff(rows) < 0).any():
                notes.append(
                    f"The rows were not in the order of {quoted(times.column.name)}, and have been sorted by it."
                )
        known = np.flatnonzero(~np.isnan(self.cells[rows]))
        if len(known) < 2:
            raise ShortSeriesError(f"The column {name} has {counted(len(known), 'value')}, which is no series.")
        if n_outside := len(rows) - (known[-1] + 1 - known[0]):
            notes.append(f"Left out {counted(n_outside, 'row')} before the first value of {name} or after its last.")
        rows, positions, shifts = (array[known[0] : known[-1] + 1] for array in (rows, positions, shifts))
        is_known = ~np.isnan(self.cells[rows])
        index = infer_time_index(
            positions, bool(times and times.are_dates), n_ahead, is_known if has_calendar else None
        )
        index = restore_clock(index, shifts) if shifts.any() else index
        is_open = index.steps >= 0
        if index.closure:
            notes.append(f"Only {index.closure} have values. The others count as closed, and get no forecast.")
        if len(exceptions := rows[is_known & ~is_open]):
            notes.append(f"Left out, as those times are nearly always closed: {self.reader.table.places(exceptions)}.")
        rows = rows[is_open]
        index = index._replace(steps=index.steps[is_open])
        values = np.full(len(index.times) - n_ahead, np.nan)
        values[index.steps] = self.cells[rows]
        notes += _note_irregularities(values, index)
        return TimeSeries(self.column, times.column if times else None, values, index, rows, notes)

    def respell(self, keys: Collection[SeriesKey]) -> None:
        """Give each series the spelling that it has among `keys`, unless the table holds that one too."""
        absent = {_fold_key(key): key for key in keys if key not in self.groups}
        self.groups = {
            key if key in keys else absent.pop(_fold_key(key), key): rows for key, rows in self.groups.items()
        }

    def _sort_rows(self, rows: np.ndarray, times: TimeColumn, has_calendar: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows in the order of their times, and the hours by which clocks have gone back before each."""
        order, shifts = np.argsort(times.values[rows], kind="stable"), np.zeros(len(rows))
        if has_calendar and times.are_dates and len(rows) > 2:
            order, shifts = undo_clock_changes(times.values[rows])
        rows = rows[order]
        if len(repeats := np.flatnonzero(np.diff(times.values[rows] + shifts / 24) == 0)):
            name = times.column.name
            first, second = np.sort(rows[repeats[0] : repeats[0] + 2])
            cause = f"In the column {quoted(name)}, {self.reader.cell(name, first)} is there again in "
            advice = " A series has one value at each time: name the column that tells the series apart with "
            place = self.reader.table.place(second)
            raise InputError(f"{cause}{place}.", advice, _BY, ", or pass ", _NO_DATE, " to keep the order of the rows.")
        return rows, shifts


def name_series(key: SeriesKey) -> str:
    return " / ".join(part or "(blank)" for part in key)


def _group_rows(reader: CellReader, by: list[str]) -> dict[SeriesKey, np.ndarray]:
    rows = np.arange(reader.table.frame.height)
    if not by or not len(rows):
        return {(): rows}
    keys = [as_text(reader.table.cells(name)).fill_null("") for name in by]
    keys = [cells.replace({text: level_text(text) for text in cells.unique()}) for cells in keys]
    frame = pl.DataFrame({str(position): cells for position, cells in enumerate([*keys, rows])})
    grouped = frame.group_by(frame.columns[:-1], maintain_order=True).all()
    return {tuple(key): np.array(members) for *key, members in grouped.iter_rows()}


def _fold_key(key: SeriesKey) -> SeriesKey:
    return tuple(map(level_key, key))


def _merge_spellings(
    reader: CellReader, groups: dict[SeriesKey, np.ndarray], times: TimeColumn
) -> dict[SeriesKey, np.ndarray]:
    """Join series such as "North" and "NORTH" under the commonest spelling, unless they share a time."""
    spellings = defaultdict(list)
    for key in groups:
        spellings[_fold_key(key)].append(key)
    merged: dict[SeriesKey, np.ndarray] = {}
    for keys in spellings.values():
        moments = [np.unique(times.values[groups[key]]) for key in keys]
        if len(keys) == 1 or len(np.unique(np.concatenate(moments), equal_nan=False)) < sum(map(len, moments)):
            merged |= {key: groups[key] for key in keys}
        else:
            commonest = max(keys, key=lambda key: len(groups[key]))
            merged[commonest] = np.sort(np.concatenate([groups[key] for key in keys]))
            reader.notes.append(f"{listed([quoted(name_series(key)) for key in keys], 5)} are taken as one series.")
    return merged


def _note_untimed_rows(reader: CellReader, times: TimeColumn, values: np.ndarray) -> None:
    if len(untimed := np.flatnonzero(np.isnan(times.values) & ~np.isnan(values))):
        name = quoted(times.column.name)
        where = reader.table.places(untimed)
        if len(untimed) > max(1, 0.1 * len(values)):
            raise InputError(f"The column {name} gives no time for {where}.")
        reader.notes.append(f"Left out, as {name} gives no time there: {where}.")


def _note_irregularities(values: np.ndarray, index: TimeIndex) -> list[str]:
    notes = [] if index.regular else ["The times are not evenly spaced. Each row counts as one step all the same."]
    if changes := index.clock_changes:
        which = listed([index.format(step) for step in changes[:3]], total=len(changes))
        notes.append(f"The clocks seem to have changed before {which}. The steps follow the time that has passed.")
    if len(missing := np.flatnonzero(np.isnan(values))):
        which = listed([index.format(step) for step in missing[:3]], total=len(missing))
        notes.append(
            f"No value at {counted(len(missing), 'step')}: {which}. Such a step is neither learned nor scored."
        )
    if len(spikes := find_spikes(values)):
        which = listed([f"{values[step]:g} at {index.format(step)}" for step in spikes[:3]], total=len(spikes))
        notes.append(f"Neither learned nor scored, as isolated outliers: {which}.")
    return notes


def _find_numeric_column(reader: CellReader, names: list[str], times: TimeColumn | None) -> Quantity:
    names = [name for name in names if times is None or name not in (times.column.name, times.hours)]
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


def _find_times(reader: CellReader, names: list[str], sample: np.ndarray, may_use_all: bool) -> TimeColumn | None:
    """Look among `names` for the one column of dates, or else for one that is named like a time and never restarts."""
    dates = [name for name in names if _read_periods(reader, name) is not None or _infer_kind(reader, name) == "date"]
    if len(dates) > 1:
        raise InputError(f"There are dates in {listed(list(map(quoted, dates)))}. Name one of them with ", _DATE, ".")
    for name in dates or [name for name in names if (may_use_all or len(names) > 1) and _is_time_name(name)]:
        times = _read_times(reader, name)
        if times and (dates or not _is_cyclic(times._replace(values=times.values[sample]))):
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


def _add_time_of_day(reader: CellReader, times: TimeColumn, names: list[str], sample: np.ndarray) -> TimeColumn:
    """Add to dates that repeat the hours that one of the columns `names` gives."""
    if not times.are_dates or not _has_repeats(times.values[sample]) or (times.values % 1 > 0).any():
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


def refuse_reverse_order(reader: CellReader, names: list[str], rows: np.ndarray, advice: str) -> None:
    """Raise if one of the columns `names` counts down in `rows`, as in a table whose latest row comes first."""
    for position, name in enumerate(names):
        is_label = position < _N_LABEL_COLUMNS or _is_time_name(name)
        if is_label and _counts_down(as_text(reader.table.cells(name).gather(rows))):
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
