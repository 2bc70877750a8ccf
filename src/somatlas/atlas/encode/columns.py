"""A table's schema: for each column, how its cells are read and which features they become.

Model files store the fields of these classes, so a field keeps its name and meaning, and a new one needs a default.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from somatlas.atlas.encode.levels import level_key
from somatlas.atlas.encode.scaling import Scaling
from somatlas.errors import InputError
from somatlas.io.tables.batches import batches
from somatlas.io.tables.dates import ORDERS
from somatlas.io.tables.durations import spell_duration
from somatlas.io.words import quoted

QUANTITIES = ("number", "date", "time", "duration")
# Two different categories differ in two features, so at this height they lie one standard deviation apart.
ONE_HOT = math.sqrt(0.5)
NO_FILL = (-sys.float_info.max, sys.float_info.max)  # the `fill_bounds` of a column in which every number is real
BLOCK_ROWS = 8192
_EPOCH = datetime(1970, 1, 1)
_DAY_RANGE = (-719_162, 2_932_896)  # the years 1 to 9999
_UNSCALED = Scaling()


@dataclass(frozen=True)
class Quantity:
    """A column that becomes one feature. Its values are floats, with NaN for a missing value.

    `CellReader.parse` infers the fields that are None from the cells.

    Attributes
    ----------
    kind : str
        "number", "date" (in days since 1970), "time" (in hours), "duration" (in seconds), or that of a subclass.
    weight : float
        The factor of the scaled feature.
    missing : tuple of str
        The cells that the user or the source has declared missing.
    fill_values : tuple of float
        The missing-value codes that were found among the values.
    fill_bounds : (float, float) or None
        Any usual fill value, such as -999, is missing too if it is not strictly between these.
    first_year : int or None
        The start of the hundred years in which two-digit years lie.
    factor : float or None
        What the cells with two readings are multiplied by: 0.01 if ``15`` means 15%, 1/60 if ``45:30`` is in minutes.
    nd_is_low : bool
        Whether ``ND`` means "not detected", and so is 0. Otherwise it means "no data".
    version : int
        That of the cell rules. A stored column goes on reading cells by the rules that it was fitted with.
    """

    name: str
    kind: str = "number"
    weight: float = 1.0
    scaling: Scaling = _UNSCALED
    unit: str = ""
    date_order: str | None = None
    title: str = ""
    missing: tuple[str, ...] = ()
    fill_values: tuple[float, ...] = ()
    fill_bounds: tuple[float, float] | None = None
    first_year: int | None = None
    factor: float | None = None
    nd_is_low: bool = False
    version: int = 2

    @property
    def source(self) -> str:
        """The input column that holds the cells."""
        return self.name

    def with_source(self, source: str) -> Self:
        """Return the column that reads the same kind of cells from another input column."""
        return self if source == self.name else replace(self, name=source)

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    @property
    def takes_plain_numbers(self) -> bool:
        """Whether a plain number inside `fill_bounds` is the value that it says."""
        return self.kind == "number" and self.unit != "%"

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the feature of `values` into `out`, of shape (n_rows, 1)."""
        Quantities([self]).encode([values], out, np.zeros(1, np.intp))

    def decode(self, features: np.ndarray) -> np.ndarray:
        """Return the values, in the column's units, that features of shape (n_rows, 1) stand for."""
        return self.scaling.backward(features[:, 0].astype(np.float64) / self.weight)

    def series(self, values: np.ndarray) -> pl.Series:
        """Return values with the type that a user expects: numbers, dates, times of day, or text like ``45:30:00``."""
        if self.kind == "duration":
            spelled = [spell_duration(value, 3) if math.isfinite(value) else None for value in values.tolist()]
            return pl.Series(self.name, spelled, pl.String)
        series = pl.Series(values, nan_to_null=True)
        if self.kind == "date":
            series = ((series.clip(*_DAY_RANGE) * 86_400).round() * 1000).cast(pl.Int64).cast(pl.Datetime("ms"))
        elif self.kind == "time":
            series = ((series * 3600).round() % 86_400 * 1e9).cast(pl.Int64).cast(pl.Time)
        return series.alias(self.name)

    def spell(self, value: float, beside: float | None = None) -> str:
        """Write a value for a reader, with enough digits to tell it from the one `beside` it."""
        is_close = beside is not None and abs(value - beside) < 2
        if not math.isfinite(value):
            return spell_number(value)
        if self.kind == "duration":
            return spell_duration(value, 3 if is_close or abs(value) < 10 else 0)
        if self.kind == "time":
            return f"{_EPOCH + timedelta(seconds=round(value * 3600 % 86_400)):%H:%M}"
        if self.kind == "date":
            days = min(max(value, _DAY_RANGE[0]), _DAY_RANGE[1])
            return (_EPOCH + timedelta(seconds=round(days * 86_400))).isoformat(" ")[: 16 if is_close else 10]
        value = 0.0 if abs(value) < self.scaling.rounding_error() else value
        if self.unit == "%" or self.kind == "yes/no":
            return spell_number(100 * value, None if beside is None else 100 * beside) + "%"
        return f"{spell_number(value, beside)} {self.unit}".rstrip()


@dataclass(frozen=True)
class Ordered(Quantity):
    """Answers on a scale. `levels` are its words from the lowest up, and `ranks` their values."""

    kind: str = "ordered"
    levels: tuple[str, ...] = ()
    ranks: tuple[float, ...] = ()

    def spell(self, value: float, beside: float | None = None) -> str:
        """Write a value with the nearest answer, as in ``4.2 (Agree)``."""
        nearest = self.levels[np.abs(np.subtract(self.ranks, value)).argmin()]
        number = super().spell(value, beside)
        return number if nearest.isdigit() else f"{number} ({nearest})"


@dataclass(frozen=True)
class YesNo(Ordered):
    """No as 0 and yes as 1, so that a mean is the share of yes. In a tick box, a blank cell is no."""

    kind: str = "yes/no"
    levels: tuple[str, ...] = ("no", "yes")
    ranks: tuple[float, ...] = (0.0, 1.0)
    is_tick_box: bool = False

    @property
    def takes_plain_numbers(self) -> bool:
        return not self.is_tick_box and self.levels == ("0", "1")

    def spell(self, value: float, beside: float | None = None) -> str:
        """Write a value as the share of yes."""
        return Quantity.spell(self, value, beside)


@dataclass(frozen=True)
class SetOption(YesNo):
    """Whether a cell of `source`, such as ``Tea;Coffee``, lists `option`. `options` are all that were seen in it."""

    source: str = ""
    option: str = ""
    options: tuple[str, ...] = ()
    separator: str = ";"

    def with_source(self, source: str) -> Self:
        return replace(self, source=source)


@dataclass(frozen=True)
class Category:
    """A column that becomes one feature for each of its `levels`. Its values are their indices, -1 if missing.

    With `keeps_case`, letter case tells categories apart. With `keeps_zeros`, so do the zeros of ``250.0``, ``250.00``.
    """

    name: str
    levels: tuple[str, ...]
    weight: float = 1.0
    keeps_case: bool = False
    kind: str = "category"
    title: str = ""
    missing: tuple[str, ...] = ()
    keeps_zeros: bool = False

    @property
    def source(self) -> str:
        """The input column that holds the cells."""
        return self.name

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write the one-hot features of `values` into `out`, of shape (n_rows, n_levels), which starts as zeros."""
        out[np.arange(len(values)), values] = self.weight * ONE_HOT
        out[values < 0] = np.nan

    def decode(self, features: np.ndarray) -> np.ndarray:
        """Return each category's share, from 0 to 1, that these features stand for."""
        return np.clip(features.astype(np.float64) / (self.weight * ONE_HOT), 0, 1)

    def series(self, values: np.ndarray) -> pl.Series:
        """Return the categories' names."""
        return pl.Series([*self.levels, None], dtype=pl.String).gather(values).alias(self.name)

    def indices(self, texts: list[str]) -> np.ndarray:
        """Return the index of each text's level or -1, and a last -1 for nulls to point at."""
        return np.array(
            [self._index_by_key.get(level_key(text, self.keeps_case), -1) for text in texts] + [-1], np.int32
        )

    @cached_property
    def _index_by_key(self) -> dict[str, int]:
        known = {level_key(level, self.keeps_case): i for i, level in enumerate(self.levels)}
        # A spreadsheet drops the zeros in front of a code such as 007 when it opens the file.
        for level, i in list(known.items()):
            if level.isdigit():
                known.setdefault(level.lstrip("0") or "0", i)
        return known


Column = Quantity | Category


class Quantities:
    """Columns that are encoded many at a time. Their values are a list of arrays, or a (n_columns, n_rows) block.

    A plain number strictly between a column's `floors` and `ceilings` is its value, with no closer look needed.
    """

    def __init__(self, columns: Sequence[Quantity]) -> None:
        self.columns, self.names = columns, [column.source for column in columns]
        self.floors, self.ceilings = np.array([_find_plain_range(column) for column in columns]).reshape(-1, 2).T
        self._weights = np.array([column.weight for column in columns], float)[:, None]
        self._scaling = Scaling.of_block([column.scaling for column in columns]) if columns else _UNSCALED

    def encode(self, values: Sequence[np.ndarray], out: np.ndarray, indices: np.ndarray) -> None:
        """Write the features into the columns of `out` with these `indices`."""
        # In blocks of rows, so that each stretch of the matrix is fetched once and not once for every column.
        for start in range(0, len(out), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            for batch in batches(len(self.columns), len(out[rows])):
                some = values[batch]
                block = some[:, rows] if isinstance(some, np.ndarray) else np.array([each[rows] for each in some])
                with np.errstate(over="ignore"):
                    features = (self._scaling.of_rows(batch).forward(block) * self._weights[batch]).astype(out.dtype)
                if (infinite := np.isinf(features)).any():
                    raise make_overflow_error(self.names[batch][infinite.any(axis=1).argmax()])
                out[rows, indices[batch]] = features.T

    def decode(self, features: np.ndarray) -> np.ndarray:
        """Return the (n_columns, n_rows) values that features of shape (n_rows, n_columns) stand for."""
        return self._scaling.backward(np.ascontiguousarray(features.T) / self._weights)


def _find_plain_range(column: Quantity) -> tuple[float, float]:
    if column.missing or column.fill_values or not column.takes_plain_numbers:
        return math.inf, -math.inf
    low, high = column.fill_bounds or NO_FILL
    return (0.0 if column.scaling.transform == "log" else low), high


def make_overflow_error(name: str) -> InputError:
    return InputError(f"The column {quoted(name)} holds a number too large to map.")


@dataclass
class ColumnData:
    """A column with its true values, before any scaling: floats for a quantity, indices of levels for categories."""

    column: Column
    values: np.ndarray


def in_blocks(columns: Sequence[ColumnData]) -> Iterator[tuple[list[int], Scaling, np.ndarray]]:
    """Yield the quantities a few at a time: their indices, their scaling, and their (n_columns, n_rows) values."""
    scalings = {i: data.column.scaling for i, data in enumerate(columns) if isinstance(data.column, Quantity)}
    indices = list(scalings)
    for batch in batches(len(indices), len(columns[0].values) if columns else 0):
        some = indices[batch]
        yield some, Scaling.of_block([scalings[i] for i in some]), np.array([columns[i].values for i in some], float)


def spell_number(value: float, beside: float | None = None) -> str:
    """Write three significant digits, or as many as show the difference from `beside`."""
    if not value or not math.isfinite(value):
        return f"{value:g}"
    if not 1e-4 <= abs(value) < 1e12:
        return f"{value:.3g}"
    step = abs(value) / 100
    if beside is not None and beside != value:
        step = min(step, abs(value - beside) / 2)
    text = f"{value:,.{min(8, max(0, -math.floor(math.log10(step))))}f}"
    text = text.replace(",", "") if abs(value) < 10_000 else text  # a year takes no comma
    return text.rstrip("0").rstrip(".") if "." in text else text


def column_state(column: Column) -> dict[str, Any]:
    """Return what a model file holds of a column."""
    state = {field.name: getattr(column, field.name) for field in fields(column)}
    return state | {"scaling": vars(column.scaling)} if isinstance(column, Quantity) else state


def column_from_state(state: dict[str, Any]) -> Column:
    """Rebuild a column from a model file, and check it."""
    classes: dict[str, type[Column]] = dict.fromkeys(QUANTITIES, Quantity)
    classes |= {"ordered": Ordered, "yes/no": SetOption if "option" in state else YesNo, "category": Category}
    if state["kind"] not in classes:
        raise InputError(f"it has a column of the unknown kind {state['kind']!r}")
    given: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in state.items()}
    if state["kind"] != "category":
        given = {"version": 1} | given | {"scaling": Scaling(**state["scaling"])}
    column = classes[state["kind"]](**given)
    if not _is_valid(column):
        raise InputError(f"its column {state['name']!r} is not valid")
    return column


def _is_valid(column: Column) -> bool:
    texts, numbers = [column.name, column.source, column.title, *column.missing], [column.weight]
    checks = [column.weight > 0]
    for field in fields(column):
        value = getattr(column, field.name)
        checks.append(type(value) is field.type if field.type in (bool, int) else not isinstance(value, np.ndarray))
        checks.append(isinstance(value, tuple) or not isinstance(field.default, tuple))
    if isinstance(column, Category | Ordered):
        texts += column.levels
        checks.append(len(column.levels) > 0)
    if isinstance(column, Quantity):
        low, high = column.fill_bounds or NO_FILL
        texts.append(column.unit)
        numbers += [low, high, *column.fill_values, column.factor or 1]
        checks += [column.scaling.is_valid(), column.date_order in (None, *ORDERS)]
        checks.append(column.first_year is None or (type(column.first_year) is int and abs(column.first_year) < 10_000))
    if isinstance(column, Ordered):
        numbers += column.ranks
        checks.append(len(column.ranks) == len(column.levels))
    if isinstance(column, SetOption):
        texts += [column.option, column.separator, *column.options]
        checks.append(len(column.separator) == 1)
    return all(checks) and all(isinstance(text, str) for text in texts) and all(map(math.isfinite, numbers))
