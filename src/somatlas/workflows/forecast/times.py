"""Which column of a table says when its rows were taken, and the order that it gives them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.atlas.cells import CellReader
from somatlas.atlas.columns import Quantity
from somatlas.atlas.inference import as_quantity, name_words
from somatlas.io.dates import dates_from_numbers
from somatlas.io.words import listed, quoted
from somatlas.io.write import as_text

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
_A_YEAR = r"(?:^|[^0-9.,])((?:1[5-9]|20)[0-9]{2})(?:[^0-9.,]|$)|^\pL{3,}\.?[-/ ]'?([0-9]{2})$"  # 2023/24, Jan-24
_LABELLING = 3  # the first columns, in which a row's period may stand under any name


class Times(NamedTuple):
    column: Quantity  # how its cells are read
    values: np.ndarray
    dated: bool  # whether they are days since 1970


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
        return found
    names = [name for name in reader.table.frame.columns if column is None or name != column.name]
    dates = [name for name in names if _holds_dates(reader, name)]
    if len(dates) > 1:
        raise ValueError(f"There are dates in {listed(list(map(quoted, dates)))}. Name one of them with --date.")
    backwards = []
    for name in dates or [name for name in names if len(names) > (column is None) and _is_time_name(name)]:
        if (found := _read_times(reader, name)) is None:
            continue
        if dates or not _comes_round(found):
            reader.notes.append(f"The column {quoted(name)} gives the time.")
            return found
        steps = np.diff(found.values)
        backwards += [name] * bool(np.sum(steps < 0) > 2 * np.sum(steps > 0))
    if len(names) > (column is None):
        backwards += [name for name in names[:_LABELLING] if _years_fall(reader, name)]
    if backwards:
        raise ValueError(
            f"By the column {quoted(backwards[0])} the latest row seems to come first, but it gives no time for each "
            "row. Write dates like 2024-01-31, name them with --date, or pass --no-date if the latest row is the last."
        )
    reader.notes.append("No column of dates was found, so the rows are taken in their order, the latest last.")
    return None


def _comes_round(times: Times) -> bool:
    """Whether the times start again, as months and times of day do. Sorting by them would mix the rounds."""
    values = times.values[~np.isnan(times.values)]
    if len(np.unique(times.values)) <= 0.9 * len(times.values):
        return True
    in_a_year = bool({"month", "week", "day"} & set(name_words(times.column.name))) and values.max() <= 366
    # Less than one round, across midnight or New Year: as a ring it is in order, and as a line it is not.
    rises, turn = np.sum(np.diff(values) > 0), values[0] > values[-1]
    return (in_a_year or times.column.kind == "time") and rises == (len(values) - 2 if turn else 1) and len(values) > 3


def _years_fall(reader: CellReader, name: str) -> bool:
    """Whether the cells of a column name years, which mostly go down one by one."""
    found = as_text(reader.table.cells(name)).str.extract_groups(_A_YEAR).struct.unnest()
    years = found.select(pl.coalesce(pl.all()).cast(pl.Int32)).to_series().drop_nulls().to_numpy()
    return len(years) > 0.9 * found.height and 2 * np.sum(np.diff(years) == -1) > np.count_nonzero(np.diff(years))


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
