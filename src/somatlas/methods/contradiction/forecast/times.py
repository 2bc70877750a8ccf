"""Which column of a table says when its rows were taken, and the order that it gives them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Quantity
from somatlas.atlas.encode.inference import as_quantity, name_words
from somatlas.io.output.write import as_text
from somatlas.io.tables.dates import dates_from_numbers
from somatlas.io.words import listed, quoted

_TIME_WORDS = {"date", "time", "timestamp", "datetime", "year", "month", "quarter", "week", "day", "period"}
_YEAR, _PART = pl.col("year").cast(pl.Int32), pl.col("part").cast(pl.Int32)
_QUARTER = pl.date(_YEAR, 3 * _PART - 2, 1)
# The ways to write a period, each with its first day.
_PERIODS = {
    r"(?<year>\d{4})[-/ :]?q(?<part>[1-4])": _QUARTER,
    r"q(?<part>[1-4])[-/ ]?(?<year>\d{4})": _QUARTER,
    r"(?<year>\d{4})[-/ :]?m(?<part>0?[1-9]|1[0-2])": pl.date(_YEAR, _PART, 1),
    r"(?<year>\d{4})[-/ :]?w(?<part>0?[1-9]|[1-4]\d|5[0-3])": (
        pl.date(_YEAR, 1, 4).dt.truncate("1w") + pl.duration(weeks=_PART - 1)
    ),
}
_NUMBERS = r"([0-9]+)", r"([0-9]+)[^0-9]*$"
_SERIALS = 18_264, 73_051  # a spreadsheet's numbers for the days from 1950 to 2100
_LABELLING = 3  # the first columns, in which a row's period may stand under any name


class Times(NamedTuple):
    column: Quantity  # how its cells are read
    values: np.ndarray
    dated: bool  # whether they are days since 1970
    hours: str | None = None  # the column that adds the time of day to them


def find_times(reader: CellReader, date: str | Quantity | bool | None, column: Quantity | None) -> Times | None:
    if date is False:
        return None
    if date is not None:
        name = reader.table.require(date.name if isinstance(date, Quantity) else str(date), "--date")
        if column is not None and name == column.name:
            raise ValueError(f"The column {quoted(name)} cannot be both the series and its dates.")
        if (found := _read_times(reader, name, date if isinstance(date, Quantity) else None)) is None:
            raise ValueError(
                f"The column {quoted(name)} holds neither dates nor numbers, as in {reader.cell(name, 0)}. "
                "Write dates like 2024-01-31, or pass --no-date to keep the order of the rows."
            )
        return _with_hours(reader, found, column)
    names = [name for name in reader.table.frame.columns if column is None or name != column.name]
    dates = [name for name in names if _holds_dates(reader, name)]
    if len(dates) > 1:
        raise ValueError(f"There are dates in {listed(list(map(quoted, dates)))}. Name one of them with --date.")
    for name in dates or [name for name in names if len(names) > (column is None) and _is_time_name(name)]:
        if (found := _read_times(reader, name)) and (dates or not _comes_round(found)):
            reader.notes.append(f"The column {quoted(name)} gives the time.")
            return _with_hours(reader, found, column)
    reader.notes.append("No column of dates was found, so the rows are taken in their order, the latest last.")
    return None


def refuse_backwards(reader: CellReader, column: Quantity, advice: str) -> None:
    """Raise if a column beside the series counts down, as those of a table do whose latest row comes first."""
    names = [name for name in reader.table.frame.columns if name != column.name]
    for name in (name for place, name in enumerate(names) if place < _LABELLING or _is_time_name(name)):
        if _counts_down(as_text(reader.table.cells(name))):
            raise ValueError(f"By the column {quoted(name)} the latest row seems to come first. {advice}")


def _counts_down(cells: pl.Series) -> bool:
    """Whether the first or the last number in the cells, as in Q4'23 or Jan-24, mostly falls by the same step."""
    for pattern in _NUMBERS:
        numbers = cells.str.extract(pattern).cast(pl.Int64, strict=False).drop_nulls().to_numpy()
        steps, counts = np.unique(np.diff(numbers), return_counts=True)
        falls = counts[steps < 0].max(initial=0)
        if len(numbers) <= 0.9 * len(cells) or 3 * falls <= 2 * counts[steps != 0].sum():
            continue
        if falls > 2 or (falls and numbers.min() > 12 and np.ptp(numbers) == falls):  # a year or two
            return True
    return False


def _with_hours(reader: CellReader, times: Times, column: Quantity | None) -> Times:
    """Dates that repeat, with the times of day that another column gives."""
    if not times.dated or len(np.unique(times.values)) > 0.9 * len(times.values) or (times.values % 1 > 0).any():
        return times
    for name in reader.table.frame.columns:
        if (column is None or name != column.name) and (guess := as_quantity(reader, name)):
            counted = guess.column.kind == "number" and name_words(name) in (["hour"], ["hr"])
            if counted or guess.column.kind == "time":
                reader.notes.append(f"The column {quoted(name)} gives the time of day.")
                return times._replace(values=times.values + guess.values / 24, hours=name)
    return times


def _comes_round(times: Times) -> bool:
    """Whether the times start again, as months and times of day do. Sorting by them would mix the rounds."""
    values = times.values[~np.isnan(times.values)]
    if len(np.unique(times.values)) <= 0.9 * len(times.values):
        return True
    in_a_year = bool({"month", "week", "day"} & set(name_words(times.column.name))) and values.max() <= 366
    # Less than one round, across midnight or New Year: as a ring it is in order, and as a line it is not.
    rises, turn = np.sum(np.diff(values) > 0), values[0] > values[-1]
    return (in_a_year or times.column.kind == "time") and rises == (len(values) - 2 if turn else 1) and len(values) > 3


def _is_time_name(name: str) -> bool:
    return _TIME_WORDS.issuperset(name_words(name))


def _holds_dates(reader: CellReader, name: str) -> bool:
    if _periods(reader, name) is not None:
        return True
    return (guess := as_quantity(reader, name)) is not None and guess.column.kind == "date"


def _read_times(reader: CellReader, name: str, known: Quantity | None = None) -> Times | None:
    """A column of dates, times of day or numbers. `known` is how a fitted model read it."""
    if (periods := _periods(reader, name)) is not None:
        return Times(Quantity(name, "date"), periods, True)
    parsed = reader.parse(replace(known, name=name)) if known else as_quantity(reader, name)
    parsed = parsed or reader.parse(Quantity(name))  # such as 001, 002, which a map takes for codes
    if not parsed.n_read:
        return None
    values = reader.accept(replace(parsed, strays=parsed.strays[:0]))  # a row without a time gets a note of its own
    numbers = values[~np.isnan(values)]
    for factor, day in ((1, 0), (100, 1)):  # 20240131, and 202401
        if parsed.column.kind == "number" and 19e6 < numbers.min() * factor <= numbers.max() * factor < 21e6:
            days = dates_from_numbers(values * factor + day)
            if np.isnan(days).sum() == np.isnan(values).sum() and not (numbers % 1).any():
                return Times(parsed.column, days, True)
    named = parsed.column.kind == "number" and {"date", "datetime"} & set(name_words(name))
    if named and _SERIALS[0] <= numbers.min() <= numbers.max() <= _SERIALS[1]:
        reader.notes.append(f"The numbers in {quoted(name)} are read as a spreadsheet's count of days.")
        return Times(parsed.column, dates_from_numbers(values), True)
    return Times(parsed.column, values, parsed.column.kind == "date")


def _periods(reader: CellReader, name: str) -> np.ndarray | None:
    """The first days of periods that are written like 2024Q1, Q1 2024, 2024M01 or 2024-W01, if most cells are."""
    cells = reader.table.cells(name)
    head = as_text(cells.head(20))
    for spelling, first_day in _PERIODS.items():
        if 2 * head.str.contains(pattern := rf"(?i-u)^\s*{spelling}\s*$").sum() > len(head):
            parts = as_text(cells).str.extract_groups(pattern).struct.unnest()
            return parts.select(first_day.cast(pl.Float64)).to_series().to_numpy()
    return None


def in_order(reader: CellReader, times: Times, values: np.ndarray) -> np.ndarray:
    """The rows that have a time, sorted by it."""
    name, timed = times.column.name, ~np.isnan(times.values)
    if len(lost := np.flatnonzero(~timed & ~np.isnan(values))):
        places = reader.table.places(lost)
        if len(lost) > max(1, 0.1 * len(values)):
            raise ValueError(f"The column {quoted(name)} gives no time for {places}.")
        reader.notes.append(f"Left out, as {quoted(name)} gives no time there: {places}.")
    rows = np.flatnonzero(timed)[np.argsort(times.values[timed], kind="stable")]
    if len(repeats := np.flatnonzero(np.diff(times.values[rows]) == 0)):
        first, second = rows[repeats[0] : repeats[0] + 2]
        raise ValueError(
            f"In the column {quoted(name)}, {reader.cell(name, first)} is there again in {reader.table.place(second)}. "
            "A series has one value at each time: keep the rows of one series, or pass --no-date to keep their order."
        )
    if (np.diff(rows) < 0).any():
        reader.notes.append(f"The rows were not in the order of {quoted(name)}, and have been sorted by it.")
    return rows
