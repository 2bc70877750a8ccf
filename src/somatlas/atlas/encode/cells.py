"""A table's cells to values, by the schema of each column. Fitting, streaming and assigning all read through here."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.atlas.encode.answers import is_non_answer, read_answers
from somatlas.atlas.encode.columns import NO_FILL, Category, Column, Ordered, Quantities, Quantity, SetOption, YesNo
from somatlas.atlas.encode.levels import find_missing_words, level_key, level_text, name_words, natural_order
from somatlas.atlas.encode.missing import (
    FILL_DATES,
    FILL_VALUES,
    ND,
    NON_ANSWERS,
    Fill,
    MissingCodes,
    find_fill_dates,
    find_fill_values,
    judge_nd,
    to_numbers,
)
from somatlas.atlas.encode.scaling import Scaling
from somatlas.atlas.encode.sets import split_options
from somatlas.errors import InputError, Message, Parameter
from somatlas.io.output.write import as_text
from somatlas.io.tables.batches import batches, concat_batches
from somatlas.io.tables.dates import ORDERS, POSIX_FIRST_YEAR, DateCells, dates_from_numbers, read_times
from somatlas.io.tables.durations import read_durations
from somatlas.io.tables.numbers import Readings, plain_numbers, plain_text, read_numbers
from somatlas.io.tables.table import Table
from somatlas.io.words import MISSING, Listing, Note, counted, listed, quoted

_GLANCE = 8  # rows
_FEW_CELLS = 500  # which Python looks up before Polars has planned a query
_FEW_SPELLINGS = 32
_NOUNS = {
    "number": "a number",
    "date": "a date",
    "time": "a time of day",
    "duration": "a duration",
    "ordered": "an answer on its scale",
    "yes/no": "yes or no",
}
# Words in a column's name that settle how its cells are read.
_PRICE = re.compile("price|cost|fee|fare|mrp|msrp|charge|amount|spend|paid|payment|rent|refund")
_PAST = {"born", "birth", "birthday", "birthdate", "dob", "died", "death", "founded", "built"}
_FUTURE = {"due", "expiry", "expires", "expiration", "maturity", "deadline"}
_IN_MINUTES = {"pace", "lap", "split", "song", "track", "call", "min", "mins", "minutes", "sec", "seconds", "mmss"}
_FILLS_AMONG_WORDS = {"-99", "-999", "-9999"}
_NO_ROWS = np.empty(0, np.intp)


@dataclass
class Parsed:
    """A column read as a quantity, with what its cells showed filled into `column`.

    `strays` are the rows whose cell is neither a value nor a spelling of a missing one. If the column is used, the
    `notes` are shown, and a `doubt` stops the run.
    """

    column: Quantity
    values: np.ndarray
    strays: np.ndarray = field(default_factory=lambda: _NO_ROWS)
    doubt: str = ""
    mark: str | None = None  # the decimal mark, if the cells showed it or needed one
    limits: np.ndarray = field(default_factory=lambda: _NO_ROWS)  # the rows with a cell like <0.5
    notes: list[str] = field(default_factory=list)

    @property
    def n_read(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.values)))


class Spellings(NamedTuple):
    """A column's different cells, so that each is read once, and the rows' `indices` among them, -1 for a null."""

    cells: pl.Series
    indices: np.ndarray

    def to_rows(self, values: np.ndarray, null: float = np.nan) -> np.ndarray:
        """Give each row the value of its cell."""
        return np.append(values, null)[self.indices]

    def find_rows(self, mask: np.ndarray) -> np.ndarray:
        """Return the rows whose cells the mask picks out."""
        return np.flatnonzero(self.to_rows(mask, False)) if mask.any() else _NO_ROWS


class _Settled(NamedTuple):
    """How the sample of a large table was read. Its pieces are read alike, whatever their cells suggest."""

    mark: str | None = None
    date_order: str | None = None
    unit: str = ""
    factor: float | None = None


class CellReader:
    """Reads the columns of one table, and collects `notes` on the cells that were not taken as they stand.

    `decimal` and `dates` settle ambiguous cells. `usual_decimal` does so only if the table itself gives no sign.
    `missing` has the user's codes for each column, and `version` is that of the rules for columns that are not fitted.
    """

    def __init__(
        self,
        table: Table,
        decimal: str | None = None,
        dates: str | None = None,
        usual_decimal: str | None = None,
        missing: Mapping[str, MissingCodes] | None = None,
        version: int = 2,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise InputError(Parameter("decimal"), f" must be '.' or ',', not {quoted(decimal)}.")
        if dates not in (None, *ORDERS):
            raise InputError(Parameter("dates"), f" must be day-first or month-first, not {quoted(dates)}.")
        self.table, self.decimal, self.dates, self.version = table, decimal, dates, version
        self.notes: list[str] = []
        self.ahead: dict[str, np.ndarray] = {}  # the plain numbers that were read ahead
        self._missing = dict(missing or {})
        for name, info in table.declared.items():
            labelled = [code for code, label in info.value_labels.items() if is_non_answer(label)]
            declared, real = self.get_codes(name)
            if added := [code for code in map(level_text, [*info.missing, *labelled]) if code not in real]:
                self._missing[name] = MissingCodes((*declared, *added), real)
        self._usual_mark = table.decimal or usual_decimal
        self._is_sample = table.part is not None and not table.is_piece
        self._few_spellings: dict[str, Spellings] = {}
        self._sets: dict[str, tuple[list[set[str] | None], Spellings]] = {}

    # Reading by a fitted schema.

    def read(self, column: Column, name: str) -> np.ndarray:
        """Return the values of the table's column `name`, read as the fitted `column` was."""
        if isinstance(column, Category):
            return self._read_categories(column, name)
        parsed = self.parse(column if name == column.name else column.with_source(name))
        n_read, n_strays = self.counts(parsed) if len(parsed.strays) else (0, 0)
        if n_strays > max(1, n_read) and not self.table.is_piece:
            raise InputError(self.stray_report(parsed), ". The map needs this column as it was when it was made.")
        return self.accept(parsed)

    def read_many(self, quantities: Quantities, names: Sequence[str]) -> Sequence[np.ndarray]:
        """`read` each of many quantities. Plain numbers in their column's usual range need no closer look."""
        blocks = []
        for batch in batches(len(names), self.table.frame.height, times=32):
            values, plain = self._read_plain(names[batch])
            unusual = (values <= quantities.floors[batch, None]) | (values >= quantities.ceilings[batch, None])
            plain &= ~unusual.any(axis=1) & (quantities.floors[batch] < np.inf)
            if self._missing:
                plain &= np.array([name not in self._missing for name in names[batch]])
            if len(others := np.flatnonzero(~plain | self._is_sample)):
                values = values.copy()
                values[others] = [self.read(quantities.columns[j], names[j]) for j in others + batch.start]
            blocks.append(values)
        return blocks[0] if len(blocks) == 1 else [values for block in blocks for values in block]  # type: ignore[return-value]

    def read_ahead(self, names: Sequence[str]) -> None:
        """Read those of these columns that hold plain numbers, many at a time. This changes only the speed."""
        names = [*dict.fromkeys(names)]
        names = [*compress(names, self._read_plain(names, _GLANCE)[1])] if names else names
        for batch in batches(len(names), self.table.frame.height):
            values, plain = self._read_plain(names[batch])
            self.ahead.update(compress(zip(names[batch], values, strict=True), plain))

    # Quantities.

    def parse(self, column: Quantity) -> Parsed:
        """Read a column as `column.kind`, and infer what its schema leaves open.

        This has no effects, so that the caller may try another kind. `accept` is the second step.
        """
        name = column.source
        if 1 in (column.version, self.version):
            column = replace(column, version=1, fill_bounds=NO_FILL, first_year=POSIX_FIRST_YEAR)
        if declared := self.get_codes(name).missing:
            column = replace(column, missing=tuple(dict.fromkeys(column.missing + declared)))
        if isinstance(column, SetOption):
            return self._parse_option(column)
        is_numeric = column.kind in ("number", "duration") or column.takes_plain_numbers
        if is_numeric and (values := self.plain(name)) is not None:
            parsed = Parsed(column, values, mark=self._find_mark(name) if self._is_sample else None)
            self._drop_codes(parsed)
            if column.unit == "%":
                self._align_percentages(parsed, np.zeros(len(values), bool), is_fitted=column.fill_bounds is not None)
            return parsed
        if isinstance(column, Ordered):
            return self._parse_answers(column)
        cells = self.table.cells(name)
        kind = typed_kind(cells.dtype)
        if (kind == "duration" and is_numeric) or (kind == column.kind != "number" and not column.missing):
            parsed = Parsed(column, _convert_typed(cells))
            self._drop_codes(parsed)
            return parsed
        return self._parse_text(column)

    def accept(self, parsed: Parsed) -> np.ndarray:
        """Return the values of a column that will be used, or raise if they are ambiguous or cannot be mapped."""
        column, name = parsed.column, parsed.column.source
        if parsed.doubt:
            raise InputError(parsed.doubt)
        if np.count_nonzero(infinite := np.isinf(parsed.values)):
            raise InputError(
                f"The column {quoted(name)} holds infinity in {self.table.place(int(infinite.argmax()))}. "
                "Put a number there, or leave the cell empty."
            )
        self.check_domain(name, parsed.values, column.scaling)
        self.notes += parsed.notes
        if len(parsed.strays):
            self.notes.append(self.stray_report(parsed, ". Such a cell counts as missing."))
        if self.table.part is not None and self._is_sample:
            self.table.part.settled[name] = _Settled(parsed.mark, column.date_order, column.unit, column.factor)
        return parsed.values

    def plain(self, name: str) -> np.ndarray | None:
        """Return a column's values if each of its cells is missing, or a number as a program writes it."""
        if name in self.ahead:
            return self.ahead[name]
        (values,), (plain,) = self._read_plain([name])
        return values if plain else None

    def counts(self, parsed: Parsed) -> tuple[int, int]:
        """Count the table's cells that were read, and its strays."""
        return self.table.count(~np.isnan(parsed.values)), self.table.count(parsed.strays)

    def check_domain(self, name: str, values: np.ndarray, scaling: Scaling) -> None:
        """Raise if the transform of `scaling` cannot take one of the values."""
        if scaling.transform == "log" and len(low := np.flatnonzero(values <= 0)):
            raise InputError(
                f"The column {quoted(name)} has a log transform, and {self.cell(name, low[0])} is not above zero. "
                "A map with the arcsinh transform takes any number."
            )

    def _parse_text(self, column: Quantity) -> Parsed:
        name, spellings = column.name, self.find_spellings(column.name)
        clean = plain_text(spellings.cells, column.version)

        parsed, is_percent = Parsed(column, np.empty(0)), None
        if column.kind == "number":
            values, is_percent = self._read_numbers(parsed, clean, spellings)
        elif column.kind == "date":
            values = self._read_dates(parsed, clean, spellings)
        elif column.kind == "duration":
            values = self._read_durations(parsed, clean)
        else:
            values = read_times(clean, column.version)
        is_stray = np.isnan(values) & clean.is_not_null().to_numpy()
        if column.missing or (is_stray.any() and column.version > 1):
            declared = [spell(code) for code in column.missing for spell in (level_key, str.lower)]
            words = NON_ANSWERS.union(declared) - {*map(level_key, self.get_codes(name).real)}
            is_word = clean.str.to_lowercase().is_in(list(words)).fill_null(False).to_numpy()
            values, is_stray = np.where(is_word, np.nan, values), is_stray & ~is_word
            parsed.notes += self._note_missing(name, spellings.find_rows(is_word))
        parsed.values, parsed.strays = spellings.to_rows(values), spellings.find_rows(is_stray)
        self._drop_codes(parsed)
        if is_percent is not None and parsed.column.unit == "%":
            is_fitted = column.fill_bounds is not None
            self._align_percentages(parsed, spellings.to_rows(is_percent, False), is_fitted, column.unit)
        return parsed

    def _read_numbers(self, parsed: Parsed, clean: pl.Series, spellings: Spellings) -> tuple[np.ndarray, np.ndarray]:
        """Return each spelling's number, and whether it has a per cent sign."""
        column, name = parsed.column, parsed.column.name
        unit = column.unit or self._get_settled(name).unit
        readings = read_numbers(clean, unit, not self.table.is_piece, column.version)
        mark, parsed.doubt = self._choose_mark(readings, clean, spellings, name)
        parsed.mark = mark if readings.decimal() or readings.ambiguous.any() else None
        parsed.column = replace(column, unit=readings.unit)
        values = readings.values(mark)
        is_low = self._find_non_detects(parsed, clean, spellings, values)
        values = np.where(is_low, 0.0, values)
        parsed.limits = spellings.find_rows((readings.is_limit | is_low) & ~np.isnan(values))
        flagged = spellings.find_rows(readings.is_flagged & ~np.isnan(values))
        if len(parsed.limits):
            ending = ". Each counts as a value just beyond its limit, or as half of a limit of detection."
            parsed.notes.append(self._list_cells(name, parsed.limits, "limits instead of values", ending))
        if len(flagged):
            parsed.notes.append(self._list_cells(name, flagged, "numbers read without their flag or footnote", "."))
        return values, readings.is_percent

    def _find_non_detects(
        self, parsed: Parsed, clean: pl.Series, spellings: Spellings, values: np.ndarray
    ) -> np.ndarray:
        """Mark the spellings of ``ND`` that mean "not detected". A column that is not fitted yet settles that."""
        column, name = parsed.column, parsed.column.name
        words = [word for word in ND if level_key(word) not in map(level_key, column.missing)]
        is_nd = clean.str.to_lowercase().is_in(words).fill_null(False).to_numpy()
        if column.fill_bounds is None and is_nd.any():
            is_low = any(word.lower() in ND for word in self.get_codes(name).real) or judge_nd(
                f"{name} {column.unit}", spellings.to_rows(values), self._has_limits
            )
            parsed.column = replace(column, nd_is_low=bool(is_low))
            if is_low is None:
                row, word = spellings.find_rows(is_nd)[0], clean.filter(is_nd)[0]
                parsed.doubt = parsed.doubt or Message(
                    f"In the column {quoted(name)}, {self.cell(name, row)} can be read in two ways. Pass ",
                    *(Parameter("missing", word), " if it means no data, or "),
                    *(Parameter("missing", f"real:{word}"), " if it means not detected."),
                )
        return is_nd & parsed.column.nd_is_low

    @cached_property
    def _has_limits(self) -> bool:
        """Whether the top of the table has a cell like ``<0.5`` or ``<LOD``."""
        texts = [cells for cells in self.table.frame.head(_FEW_CELLS) if cells.dtype == pl.String]
        return any(cells.str.contains(r"(?i)^\s*< ?(0[.,]|lo[dq])").any() for _, cells in concat_batches(texts))

    def _choose_mark(self, readings: Readings, clean: pl.Series, spellings: Spellings, name: str) -> tuple[str, str]:
        """Return the decimal mark, and what to tell the user if it is in doubt."""
        mark = self.decimal or self._get_settled(name).mark or readings.decimal() or self._usual_mark
        if mark or not readings.ambiguous.any():
            return mark or ".", ""
        # A point is a decimal point, except among whole numbers in a file like those that group digits with it.
        has_whole = (readings.by_mark["."] == readings.by_mark[","]).any()
        has_commas = clean.filter(readings.ambiguous).str.contains(",").any()
        if not has_commas and not (self.table.grouping_points and has_whole):
            return ".", ""
        row = spellings.find_rows(readings.ambiguous)[0]
        point, comma = (f"{readings.by_mark[each][spellings.indices[row]]:.15g}" for each in ".,")
        return ".", Message(
            f"In the column {quoted(name)}, {self.cell(name, row)} can be read in two ways. Pass ",
            *(Parameter("decimal", "."), f" if it means {point}, or "),
            *(Parameter("decimal", ","), f" if it means {comma}."),
        )

    def _align_percentages(self, parsed: Parsed, has_sign: np.ndarray, is_fitted: bool, fitted_unit: str = "%") -> None:
        """Decide whether ``15`` beside ``15%`` is 15% or 1500%, by which is nearer to the column's other values.

        If the column was fitted on bare numbers, it is the cells with a sign that may be a hundred times larger.
        """
        column, values, name = parsed.column, parsed.values, parsed.column.name
        is_reversed = is_fitted and fitted_unit != "%"
        rows = np.flatnonzero((has_sign == is_reversed) & np.isfinite(values) & (values != 0))
        if column.version == 1 or not len(rows):
            return
        factor = column.factor or self._get_settled(name).factor
        if factor is None:
            signed = np.abs(values[has_sign & ~np.isnan(values)])
            usual = signed.mean() if len(signed) and not is_reversed else _estimate_size(column)
            factor = _choose_percent_factor(np.abs(values[rows]), usual, 100 if is_reversed else 0.01)
        if factor is None:
            start = f"In the column {quoted(name)}, {self.cell(name, rows[0])} can be read in two ways. "
            parsed.doubt = parsed.doubt or (
                start + f"Write it {'without' if is_reversed else 'with'} a per cent sign, as in the map's table."
                if is_fitted
                else Message(
                    *(start, "Pass ", Parameter("types", {name: "percent"}), " if numbers without a sign are per cent"),
                    *(", or ", Parameter("types", {name: "fraction"}), " if 1 means 100%."),
                )
            )
            return
        parsed.column, parsed.values = replace(column, factor=factor), values.copy()
        parsed.values[rows] = values[rows] / 100 if factor < 1 else values[rows] * factor
        if factor < 1 and has_sign.any():
            parsed.notes.append(self._list_cells(name, rows, "numbers read as per cent", "."))

    def _read_dates(self, parsed: Parsed, clean: pl.Series, spellings: Spellings) -> np.ndarray:
        column, cells = parsed.column, DateCells(clean, parsed.column.version)
        words = set(name_words(column.name))
        tense = "past" if words & _PAST else "future" if words & _FUTURE else None
        first_year = column.first_year or cells.choose_first_year(tense)
        readings = cells.read(first_year)
        day_first, month_first = (readings[order] for order in ORDERS)
        differ = (day_first != month_first) & ~(np.isnan(day_first) & np.isnan(month_first))
        lead = int(np.isnan(month_first).sum() - np.isnan(day_first).sum())
        shown = ORDERS[lead < 0] if lead else column.date_order
        order = self.dates or self._get_settled(column.name).date_order or shown
        if order is None and differ.any():
            cell = self.cell(column.name, spellings.find_rows(differ)[0])
            parsed.doubt = Message(
                f"In the column {quoted(column.name)}, dates like {cell} can be read in two ways. ",
                *("Pass ", Parameter("dates", ORDERS[0]), " or ", Parameter("dates", ORDERS[1]), "."),
            )
        parsed.column = replace(column, date_order=order, first_year=first_year)
        values = readings.get(order or "", day_first)
        return np.where(np.isnan(values), dates_from_numbers(clean.cast(pl.Float64, strict=False).to_numpy()), values)

    def _read_durations(self, parsed: Parsed, clean: pl.Series) -> np.ndarray:
        """``45:30`` is in hours, unless it stands beside ``1:02:10`` or the column's name speaks of minutes."""
        column = parsed.column
        seconds, has_two_fields = read_durations(clean)
        if not has_two_fields.any():
            return seconds
        factor = column.factor or self._get_settled(column.name).factor
        if factor is None:
            hours = np.abs(seconds[has_two_fields])
            has_longer = clean.filter(~has_two_fields).str.contains("^[^ ]*:").any() and hours.max() < 60 * 3600
            is_too_long = column.scaling != Scaling() and hours.mean() > math.sqrt(60) * _estimate_size(column)
            factor = 1 / 60 if has_longer or is_too_long or _IN_MINUTES.intersection(name_words(column.name)) else 1.0
        parsed.column = replace(column, factor=factor)
        return np.where(has_two_fields, np.round(seconds * factor), seconds)

    def _parse_answers(self, column: Ordered) -> Parsed:
        spellings = self.find_spellings(column.name)
        texts = [level_text(cell) for cell in spellings.cells.to_list()]
        values = read_answers(column, texts)
        is_blank = np.array([text.lower() in MISSING for text in texts], bool)
        is_code = _mark_codes(texts, column.missing)
        is_code |= np.isnan(values) & ~is_blank & np.array([*map(is_non_answer, texts)], bool)
        blank = 0.0 if isinstance(column, YesNo) and column.is_tick_box else np.nan
        return Parsed(
            column,
            spellings.to_rows(np.where(is_code, np.nan, values), blank),
            spellings.find_rows(np.isnan(values) & ~is_blank & ~is_code),
            notes=self._note_missing(column.name, spellings.find_rows(is_code)),
        )

    def _parse_option(self, column: SetOption) -> Parsed:
        """A blank cell lists no option. The notes on the whole set go with the first of its options that is read."""
        name, notes = column.source, []
        if name not in self._sets:
            spellings = self.find_spellings(name)
            cells = spellings.cells.to_list()
            is_code = _mark_codes([*map(level_text, cells)], column.missing)
            lists = [{*map(level_key, split_options(cell, column.separator))} for cell in cells]
            self._sets[name] = [None if code else keys for code, keys in zip(is_code, lists, strict=True)], spellings
            known = {*map(level_key, column.options)}
            notes = self._note_missing(name, spellings.find_rows(is_code))
            if len(unseen := spellings.find_rows(np.array([not keys <= known for keys in lists], bool) & ~is_code)):
                ending = ". The other options in such a cell count."
                notes.append(self._list_cells(name, unseen, "an option that the map does not use", ending))
        chosen, spellings = self._sets[name]
        key = level_key(column.option)
        values = np.array([np.nan if keys is None else key in keys for keys in chosen], float)
        return Parsed(column, spellings.to_rows(values, 0.0), notes=notes)

    # Missing-value codes.

    def get_codes(self, name: str) -> MissingCodes:
        """Return what the user and the table's source say of a column's missing values."""
        return self._missing.get(name, MissingCodes())

    def _drop_codes(self, parsed: Parsed) -> None:
        """Put NaN for the numbers that are declared missing and for fill values, which are found first if need be."""
        name = parsed.column.name
        if parsed.column.kind != "date" and (declared := to_numbers(parsed.column.missing)):
            rows = np.flatnonzero(np.isin(parsed.values, [*declared, *np.array(declared, np.float32).tolist()]))
            parsed.values = _without(parsed.values, rows)
            parsed.notes += self._note_missing(name, rows)
        if parsed.column.fill_bounds is None:
            fill = self._find_fill(parsed.column, parsed.values)
            parsed.column = replace(parsed.column, fill_values=fill.values, fill_bounds=fill.bounds)
            if not fill.values and parsed.column.kind != "date":
                return
        column, values = parsed.column, parsed.values
        low, high = column.fill_bounds or NO_FILL
        is_outside = (values <= low) | (values >= high)
        if not (column.fill_values or is_outside.any()):
            return
        usual = np.intersect1d(values[is_outside], FILL_DATES if column.kind == "date" else FILL_VALUES)
        for code in sorted({*column.fill_values, *usual.tolist()}):
            if len(rows := np.flatnonzero(values == code)):
                parsed.values = _without(parsed.values, rows)
                parsed.notes.append(self._note_fill(column, code, rows))

    def _find_fill(self, column: Quantity, values: np.ndarray) -> Fill:
        real = self.get_codes(column.name).real
        if column.kind == "date" and not real:
            return find_fill_dates(values)
        if column.kind != "number" or "all" in real:
            return Fill()
        is_price = bool(column.unit or _PRICE.search(column.name.lower()))  # nor is "99 mg" a code
        return find_fill_values(values, self.table.copies, is_price).without(to_numbers(real))

    def _note_fill(self, column: Quantity, code: float, rows: np.ndarray) -> Listing:
        spelled = column.spell(code) if column.kind == "date" else f"{code:.12g}"
        advice = Parameter("missing", f"{column.name}=real:{spelled}")

        def word(places: str, _: int) -> str:
            start = f"In the column {quoted(column.name)}, {spelled} counts as a code for a missing value: {places}."
            return Message(start, " If it is a real value, make the map with ", advice, ".")

        note = Listing.of(word, [self.table.place(row) for row in rows[:3]], self.table.count(rows))
        return note.about(f"code {spelled}", column.name)

    def _note_missing(self, name: str, rows: np.ndarray) -> list[str]:
        return [self._list_cells(name, rows, "cells that count as missing", ".")] if len(rows) else []

    # Categories.

    def categories(self, name: str, keeps_case: bool = False, keeps_zeros: bool = False) -> tuple[Category, np.ndarray]:
        """Find a column's categories, each under its most common spelling, and return them with its values."""
        spellings, codes = self.find_spellings(name), self.get_codes(name)
        counts = np.bincount(spellings.indices + 1, self.table.copies, len(spellings.cells) + 1)[1:]
        texts = [level_text(cell, keeps_zeros) for cell in spellings.cells.to_list()]
        missing_words = find_missing_words(texts) - {code.lower() for code in codes.real}
        missing = codes.missing
        fills = _FILLS_AMONG_WORDS.intersection(texts)
        if fills and len(to_numbers(texts)) == len(fills) and self.version > 1:
            missing += () if "all" in codes.real else tuple(sorted(fills.difference(codes.real, missing)))
        is_code = _mark_codes(texts, missing)
        usage: dict[str, Counter[str]] = defaultdict(Counter)
        for text, count in compress(zip(texts, counts.tolist(), strict=True), ~is_code):
            if text.lower() not in missing_words:
                usage[level_key(text, keeps_case)][text] += count
        n_filled = sum(alike.total() for alike in usage.values())
        may_be_tick_box = n_filled <= 0.8 * self.table.count(spellings.indices >= -1) and self.version > 1
        if len(usage) == 1 and len(next(iter(usage.values()))) > 1 and not may_be_tick_box:
            return self.categories(name, True, keeps_zeros)  # case is all that tells them apart, as in AA, Aa and aa
        if merged := [" = ".join(map(quoted, sorted(alike))) for alike in usage.values() if len(alike) > 1]:
            start = f"In the column {quoted(name)}, spellings of one category: {listed(merged, 3)}. "
            note = Note(start, "The type 'code' in ", Parameter("types"), " keeps them apart.")
            self.notes.append(note.about("spellings", name))
        self.notes += self._note_missing(name, spellings.find_rows(is_code))
        levels = tuple(usage[key].most_common(1)[0][0] for key in sorted(usage, key=natural_order))
        column = Category(name, levels, keeps_case=keeps_case, missing=missing, keeps_zeros=keeps_zeros)
        return column, column.indices(texts)[spellings.indices]

    def _read_categories(self, column: Category, name: str) -> np.ndarray:
        spellings = self.find_spellings(name)
        texts = [level_text(cell, column.keeps_zeros) for cell in spellings.cells.to_list()]
        indices = column.indices(texts)
        is_code = (indices[:-1] < 0) & _mark_codes(texts, column.missing + self.get_codes(name).missing)
        is_unseen = (indices[:-1] < 0) & ~is_code & np.array([text.lower() not in MISSING for text in texts], bool)
        self.notes += self._note_missing(name, spellings.find_rows(is_code))
        if len(unseen := spellings.find_rows(is_unseen)):

            def word(cells: str, total: int) -> str:
                return (
                    f"In the column {quoted(name)}, {counted(total, 'cell')} with a category that the map "
                    f"has not seen: {cells}. Such a cell counts as missing."
                )

            self.notes.append(self._make_listing(word, name, unseen).about("unseen", name))
        return indices[spellings.indices]

    def find_spellings(self, name: str) -> Spellings:
        """Return a column's different cells as text, in order, and each row's index among them."""
        if name in self._few_spellings:
            return self._few_spellings[name]
        text = as_text(self.table.cells(name))
        if len(text) <= _FEW_CELLS:
            cells = text.to_list()
            indices = {cell: i for i, cell in enumerate(sorted({*cells} - {None}))}
            distinct = pl.Series(text.name, [*indices], pl.String)
            index = np.array([indices.get(cell, -1) for cell in cells], np.int32)
        else:
            distinct = text.drop_nulls().unique().sort()
            index = text.cast(pl.Enum(distinct)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        if len(distinct) <= _FEW_SPELLINGS:  # inference reads such a column as categories first
            self._few_spellings[name] = Spellings(distinct, index)
        return Spellings(distinct, index)

    # Cells in messages.

    def cell(self, name: str, row: int) -> str:
        """Quote a cell, and say where it is."""
        return f"{quoted(self.table.cells(name)[int(row)])} in {self.table.place(row)}"

    def cells(self, name: str, rows: np.ndarray) -> str:
        """Quote the first few of some cells, and count the rest."""
        return self._make_listing(lambda cells, _: cells, name, rows)

    def stray_report(self, parsed: Parsed, ending: str = "") -> str:
        """List the cells that could not be read."""
        column = parsed.column
        noun = _NOUNS[column.kind] + (f" in {quoted(column.unit)}" if column.unit else "")
        return self._list_cells(column.name, parsed.strays, f"not {noun}", ending)

    def _list_cells(self, name: str, rows: np.ndarray, topic: str, ending: str) -> Listing:
        start = f"In the column {quoted(name)}, {topic}: "
        return self._make_listing(lambda cells, _: start + cells + ending, name, rows).about(topic, name)

    def _make_listing(self, wording: Callable[[str, int], str], name: str, rows: np.ndarray) -> Listing:
        return Listing.of(wording, [self.cell(name, row) for row in rows[:3]], self.table.count(rows))

    # Plain numbers.

    def _get_settled(self, name: str) -> _Settled:
        return self.table.part.settled.get(name, _Settled()) if self.table.part and self.table.is_piece else _Settled()

    def _read_plain(self, names: Sequence[str], n_rows: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        frame, mark = self.table.frame, self._get_plain_mark(names[0])
        if names != self.table.names:
            frame = _select(frame, names)
        values, plain = plain_numbers(frame if n_rows is None else frame.head(n_rows), mark)
        if self.table.is_piece:
            plain &= np.array([self._get_plain_mark(name) == mark for name in names])
        return values, plain

    def _get_plain_mark(self, name: str) -> str | None:
        mark = self.decimal or self._get_settled(name).mark or self._usual_mark
        return mark or (None if self.table.grouping_points else ".")

    def _find_mark(self, name: str) -> str | None:
        """Return the decimal mark of a column of plain numbers, if any of them has it."""
        cells, mark = self.table.cells(name), self._get_plain_mark(name)
        return mark if mark and cells.dtype == pl.String and cells.str.contains(mark, literal=True).any() else None


def typed_kind(dtype: pl.DataType) -> str | None:
    """Return the kind of quantity that a data type holds, if any."""
    if dtype.is_numeric():
        return "number"
    return {pl.Date: "date", pl.Datetime: "date", pl.Time: "time", pl.Duration: "duration"}.get(type(dtype))


def _convert_typed(cells: pl.Series) -> np.ndarray:
    if isinstance(cells.dtype, pl.Time):
        return cells.to_physical().cast(pl.Float64).to_numpy() / 3.6e12
    if isinstance(cells.dtype, pl.Duration):
        return cells.dt.total_microseconds().cast(pl.Float64).to_numpy() / 1e6
    return cells.dt.epoch("ms").cast(pl.Float64).to_numpy() / 86_400_000


def _select(frame: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    """Return these columns. One may come several times, as that of a set does for each option."""
    if len(set(names)) == len(names):
        return frame[list(names)]
    return pl.DataFrame([frame.get_column(name).alias(str(j)) for j, name in enumerate(names)])


def _without(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    values = values.copy()
    values[rows] = np.nan
    return values


def _mark_codes(texts: Sequence[str], codes: Sequence[str]) -> np.ndarray:
    keys = {*map(level_key, codes)}
    return np.array([level_key(text) in keys for text in texts], bool) if keys else np.zeros(len(texts), bool)


def _estimate_size(column: Quantity) -> float:
    """Return how large a fitted column's values usually are, or NaN if it was not scaled."""
    if column.scaling == Scaling():
        return math.nan
    return float(np.abs(column.scaling.backward(np.array([-1.0, 0.0, 1.0]))).mean())


def _choose_percent_factor(sizes: np.ndarray, usual: float, other: float) -> float | None:
    """Return 1 or `other`, whichever brings the `sizes` clearly nearer to the `usual` one, or None."""
    if other < 1 and sizes.max() > 1.5 * np.fmax(1, 3 * usual):
        return other  # no fractions
    if not usual > 0 or (other < 1 and (sizes == 1).all()):
        return None
    as_it_is, converted = (abs(math.log10(sizes.mean() * factor / usual)) for factor in (1, other))
    return None if abs(as_it_is - converted) < 0.6 else 1.0 if as_it_is < converted else other
