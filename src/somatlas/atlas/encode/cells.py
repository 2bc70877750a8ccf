"""A table's cells to values: numbers, dates, times or categories. Fitting and assigning read through the same code."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from somatlas.atlas.encode.columns import Category, Column, Quantities, Quantity
from somatlas.atlas.encode.levels import gap_words, level_key, level_text, natural_order
from somatlas.atlas.encode.scaling import Scaling
from somatlas.io.output.write import as_text
from somatlas.io.tables.batches import batches
from somatlas.io.tables.dates import ORDERS, dates_from_numbers, read_dates, read_times
from somatlas.io.tables.numbers import Readings, plain_numbers, plain_text, read_numbers
from somatlas.io.tables.table import Table
from somatlas.io.words import MISSING, Listing, counted, listed, quoted

_GLANCE = 8  # rows
_FEW_CELLS = 500  # which Python looks up before Polars has planned a query
_NOUNS = {"number": "a number", "date": "a date", "time": "a time of day"}


@dataclass
class Parsed:
    """A column read as a quantity. `strays` are the rows whose cell is neither one nor a spelling of a gap."""

    column: Quantity
    values: np.ndarray
    strays: np.ndarray = field(default_factory=lambda: np.empty(0, np.intp))
    doubt: str = ""
    mark: str | None = None  # the decimal mark, if the cells showed it or needed one

    @property
    def n_read(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.values)))


class _Settled(NamedTuple):
    """How the sample of a large table was read. Its pieces are read alike, whatever their own cells suggest."""

    mark: str | None = None
    date_order: str | None = None
    unit: str = ""


class CellReader:
    """Reads the columns of one table, and collects notes on the cells that became gaps.

    `decimal` and `dates` settle ambiguous cells. `usual_decimal` does so only if the table itself gives no sign.
    """

    def __init__(
        self,
        table: Table,
        decimal: str | None = None,
        dates: str | None = None,
        usual_decimal: str | None = None,
        missing: Any = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"--decimal must be '.' or ',', not {quoted(decimal)}.")
        if dates not in (None, *ORDERS):
            raise ValueError(f"--dates must be day-first or month-first, not {quoted(dates)}.")
        self.table, self.decimal, self.dates = table, decimal, dates
        self.notes: list[str] = []
        self._usual_mark = table.decimal or usual_decimal
        self._is_sample = table.part is not None and not table.is_piece
        self.ahead: dict[str, np.ndarray] = {}  # the plain numbers that were read ahead

    def read_ahead(self, names: Sequence[str]) -> None:
        """Read those of these columns that hold plain numbers, many at a time. This changes only the speed."""
        names = [*compress(names, self._plain(names, _GLANCE)[1])] if names else names
        for batch in batches(len(names), self.table.frame.height):
            values, plain = self._plain(names[batch])
            self.ahead.update(compress(zip(names[batch], values, strict=True), plain))

    def read_many(self, quantities: Quantities, names: Sequence[str]) -> Sequence[np.ndarray]:
        """`read` each of many quantities. Plain numbers that lie above their column's `floor` need no closer look."""
        blocks: list[Any] = []
        for batch in batches(len(names), self.table.frame.height, times=32):
            values, plain = self._plain(names[batch])
            plain &= ~((values <= quantities.floors[batch, None]) | (values == np.inf)).any(axis=1)
            if len(others := np.flatnonzero(~plain | self._is_sample)):
                values = values.copy()
                values[others] = [self.read(quantities.columns[j], names[j]) for j in others + batch.start]
            blocks.append(values)
        return blocks[0] if len(blocks) == 1 else [values for block in blocks for values in block]

    def read(self, column: Column, name: str) -> np.ndarray:
        """Return the values of the table's column `name`, read as the fitted `column` was."""
        if isinstance(column, Category):
            return self._known_levels(column, name)
        parsed = self.parse(column if name == column.name else replace(column, name=name))
        n_read, n_strays = self.counts(parsed) if len(parsed.strays) else (0, 0)
        if n_strays > max(1, n_read) and not self.table.is_piece:
            raise ValueError(self.stray_report(parsed) + ". The map needs this column as it was when it was made.")
        return self.accept(parsed)

    def counts(self, parsed: Parsed) -> tuple[int, int]:
        """Count the table's cells that were read, and its strays."""
        return self.table.count(~np.isnan(parsed.values)), self.table.count(parsed.strays)

    def parse(self, column: Quantity) -> Parsed:
        """Try to read a column as `column.kind`. It has no effects, so that the caller may try another kind."""
        if column.kind == "number" and (values := self.plain(column.name)) is not None:
            return Parsed(column, values, mark=self._mark_shown(column.name) if self._is_sample else None)
        cells = self.table.cells(column.name)
        if typed_kind(cells.dtype) == column.kind:
            return Parsed(column, _typed_values(cells))
        spellings, index = _spellings(as_text(cells))
        clean = plain_text(spellings)
        doubt, shown = "", None
        if column.kind == "number":
            readings = read_numbers(clean, column.unit or self._settled(column.name).unit, not self.table.is_piece)
            mark, doubt = self._choose_mark(readings, clean, index, column.name)
            values, column = readings.values(mark), replace(column, unit=readings.unit)
            shown = mark if readings.decimal() or readings.ambiguous.any() else None
        elif column.kind == "date":
            values, order, doubt = self._dates(clean, index, column)
            column = replace(column, date_order=order)
        else:
            values = read_times(clean)
        stray = np.isnan(values) & clean.is_not_null().to_numpy()
        strays = np.flatnonzero(np.append(stray, False)[index])
        return Parsed(column, np.append(values, np.nan)[index], strays, doubt, shown)

    def plain(self, name: str) -> np.ndarray | None:
        """Return a column's values if each of its cells is a gap, or a number as a program writes it."""
        if name in self.ahead:
            return self.ahead[name]
        (values,), (plain,) = self._plain([name])
        return values if plain else None

    def accept(self, parsed: Parsed) -> np.ndarray:
        """Return the values of a column that will be used, or raise if they are ambiguous or cannot be mapped."""
        name = parsed.column.name
        if parsed.doubt:
            raise ValueError(parsed.doubt)
        if np.count_nonzero(infinite := np.isinf(parsed.values)):
            raise ValueError(
                f"The column {quoted(name)} holds infinity in {self.table.place(int(infinite.argmax()))}. "
                "Put a number there, or leave the cell empty."
            )
        self.check_domain(name, parsed.values, parsed.column.scaling)
        if len(parsed.strays):
            self.notes.append(self.stray_report(parsed, ". Such a cell counts as a gap."))
        if self.table.part is not None and self._is_sample:
            self.table.part.settled[name] = _Settled(parsed.mark, parsed.column.date_order, parsed.column.unit)
        return parsed.values

    def check_domain(self, name: str, values: np.ndarray, scaling: Scaling) -> None:
        if scaling.transform == "log" and len(low := np.flatnonzero(values <= 0)):
            raise ValueError(
                f"The column {quoted(name)} has a log transform, and {self.cell(name, low[0])} is not above zero. "
                "A map with the arcsinh transform takes any number."
            )

    def stray_report(self, parsed: Parsed, ending: str = "") -> str:
        column, rows = parsed.column, parsed.strays
        noun = _NOUNS[column.kind] + (f" in {quoted(column.unit)}" if column.unit else "")
        start = f"In the column {quoted(column.name)}, not {noun}: "
        return self._listing(lambda cells, _: start + cells + ending, column.name, rows)

    def cell(self, name: str, row: int) -> str:
        return f"{quoted(self.table.cells(name)[int(row)])} in {self.table.place(row)}"

    def cells(self, name: str, rows: np.ndarray) -> str:
        return self._listing(lambda cells, _: cells, name, rows)

    def categories(self, name: str, keeps_case: bool = False) -> tuple[Category, np.ndarray]:
        """Find a column's categories, each under its most common spelling, and return them with its values."""
        spellings, index = _spellings(as_text(self.table.cells(name)))
        counts = np.bincount(index + 1, self.table.copies, len(spellings) + 1)[1:]
        shown = [level_text(spelling) for spelling in spellings.to_list()]
        gaps = gap_words(shown)
        usage: dict[str, Counter[str]] = defaultdict(Counter)
        for text, count in zip(shown, counts.tolist(), strict=True):
            if text.lower() not in gaps:
                usage[level_key(text, keeps_case)][text] += count
        if len(usage) == 1 and len(next(iter(usage.values()))) > 1:
            return self.categories(name, keeps_case=True)  # case is all that tells them apart, as in AA, Aa and aa
        if merged := [" = ".join(map(quoted, sorted(texts))) for texts in usage.values() if len(texts) > 1]:
            self.notes.append(
                f"In the column {quoted(name)}, spellings of one category: {listed(merged, 3)}. "
                "The type 'code' in --types keeps them apart."
            )
        levels = tuple(usage[key].most_common(1)[0][0] for key in sorted(usage, key=natural_order))
        column = Category(name, levels, keeps_case=keeps_case)
        return column, column.indices(shown)[index]

    def _known_levels(self, column: Category, name: str) -> np.ndarray:
        spellings, index = _spellings(as_text(self.table.cells(name)))
        shown = [level_text(spelling) for spelling in spellings.to_list()]
        values = column.indices(shown)[index]
        present = np.array([text.lower() not in MISSING for text in shown] + [False])[index]
        if len(unseen := np.flatnonzero(present & (values < 0))):

            def wording(cells: str, total: int) -> str:
                return (
                    f"In the column {quoted(name)}, {counted(total, 'cell')} with a category that the map "
                    f"has not seen: {cells}. Such a cell counts as a gap."
                )

            self.notes.append(self._listing(wording, name, unseen))
        return values

    def _listing(self, wording: Callable[[str, int], str], name: str, rows: np.ndarray) -> Listing:
        return Listing.of(wording, [self.cell(name, row) for row in rows[:3]], self.table.count(rows))

    def _settled(self, name: str) -> _Settled:
        return self.table.part.settled.get(name, _Settled()) if self.table.part and self.table.is_piece else _Settled()

    def _plain(self, names: Sequence[str], n_rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        frame, mark = self.table.frame, self._plain_mark(names[0])
        frame = frame if names == self.table.names else frame[list(names)]
        values, plain = plain_numbers(frame if n_rows is None else frame.head(n_rows), mark)
        if self.table.is_piece:
            plain &= np.array([self._plain_mark(name) == mark for name in names])
        return values, plain

    def _plain_mark(self, name: str) -> str | None:
        mark = self.decimal or self._settled(name).mark or self._usual_mark
        return mark or (None if self.table.grouping_points else ".")

    def _mark_shown(self, name: str) -> str | None:
        cells, mark = self.table.cells(name), self._plain_mark(name)
        return mark if mark and cells.dtype == pl.String and cells.str.contains(mark, literal=True).any() else None

    def _choose_mark(self, readings: Readings, clean: pl.Series, index: np.ndarray, name: str) -> tuple[str, str]:
        """Return the decimal mark, and what to tell the user if it is in doubt."""
        mark = self.decimal or self._settled(name).mark or readings.decimal() or self._usual_mark
        if mark or not readings.ambiguous.any():
            return mark or ".", ""
        # A point is a decimal point, except among whole numbers in a file like those that group digits with it.
        has_whole = (readings.by_mark["."] == readings.by_mark[","]).any()
        has_commas = clean.filter(readings.ambiguous).str.contains(",").any()
        if not has_commas and not (self.table.grouping_points and has_whole):
            return ".", ""
        row = int(np.append(readings.ambiguous, False)[index].argmax())
        point, comma = (f"{readings.by_mark[each][index[row]]:.15g}" for each in ".,")
        return ".", (
            f"In the column {quoted(name)}, {self.cell(name, row)} can be read in two ways. "
            f"Pass --decimal . if it means {point}, or --decimal , if it means {comma}."
        )

    def _dates(self, clean: pl.Series, index: np.ndarray, column: Quantity) -> tuple[np.ndarray, str | None, str]:
        """Return the dates, the order of day and month if it mattered, and what to say if that is in doubt."""
        readings = read_dates(clean)
        day_first, month_first = (readings[order] for order in ORDERS)
        differ = (day_first != month_first) & ~(np.isnan(day_first) & np.isnan(month_first))
        lead = int(np.isnan(month_first).sum() - np.isnan(day_first).sum())
        order = self.dates or self._settled(column.name).date_order or (ORDERS[lead < 0] if lead else column.date_order)
        doubt = ""
        if order is None and differ.any():
            cell = self.cell(column.name, int(np.append(differ, False)[index].argmax()))
            doubt = (
                f"In the column {quoted(column.name)}, dates like {cell} can be read in two ways. "
                "Pass --dates day-first or --dates month-first."
            )
        values = readings.get(order or "", day_first)
        counts = dates_from_numbers(clean.cast(pl.Float64, strict=False).to_numpy())
        return np.where(np.isnan(values), counts, values), order, doubt


def typed_kind(dtype: pl.DataType) -> str | None:
    """Return the kind of quantity that a data type holds, if any."""
    if dtype.is_numeric() or isinstance(dtype, pl.Duration):
        return "number"
    return "date" if isinstance(dtype, pl.Date | pl.Datetime) else "time" if isinstance(dtype, pl.Time) else None


def _typed_values(cells: pl.Series) -> np.ndarray:
    if isinstance(cells.dtype, pl.Date | pl.Datetime):
        return cells.dt.epoch("ms").cast(pl.Float64).to_numpy() / 86_400_000
    if isinstance(cells.dtype, pl.Time):
        return cells.to_physical().cast(pl.Float64).to_numpy() / 3.6e12
    if isinstance(cells.dtype, pl.Duration):
        return cells.dt.total_microseconds().cast(pl.Float64).to_numpy() / 1e6
    return cells.cast(pl.Float64).to_numpy()


def _spellings(text: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Return the distinct cells, so that each is read once, and every row's index among them, -1 for a null."""
    if len(text) <= _FEW_CELLS:
        places = {cell: i for i, cell in enumerate(sorted({*text.to_list()} - {None}))}
        index = np.array([places.get(cell, -1) for cell in text.to_list()], np.int32)
        return pl.Series(text.name, [*places], pl.String), index
    distinct = text.drop_nulls().unique().sort()
    return distinct, text.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
