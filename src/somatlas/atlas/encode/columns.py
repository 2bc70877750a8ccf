"""What a column has become: one scaled feature, or one feature for each of its categories."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from somatlas.atlas.encode.levels import level_key
from somatlas.atlas.encode.scaling import Scaling
from somatlas.io.tables.batches import batches
from somatlas.io.words import quoted

QUANTITIES = ("number", "date", "time")
# Two different categories differ in two features, so at this height they lie one standard deviation apart.
ONE_HOT = math.sqrt(0.5)
_DAY_RANGE = (-719_162, 2_932_896)  # the years 1 to 9999
_UNSCALED = Scaling()
BLOCK_ROWS = 8192


@dataclass(frozen=True)
class Quantity:
    """A column of numbers, dates (days since 1970) or times of day (hours). Its values are floats, NaN for a gap."""

    name: str
    kind: str = "number"
    weight: float = 1.0
    scaling: Scaling = _UNSCALED
    unit: str = ""
    date_order: str | None = None

    @property
    def feature_names(self) -> list[str]:
        return [self.name]

    @property
    def floor(self) -> float:
        """The plain numbers above this are values that the column takes. No date or time is read as such a number."""
        return math.inf if self.kind != "number" else 0.0 if self.scaling.transform == "log" else -math.inf

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write this column's features into `out`, which starts as zeros."""
        Quantities([self]).encode([values], out, np.zeros(1, np.intp))

    def decode(self, features: np.ndarray) -> np.ndarray:
        """Return the values, in the column's own units, that these features stand for."""
        return self.scaling.backward(features[:, 0].astype(np.float64) / self.weight)

    def series(self, values: np.ndarray) -> pl.Series:
        """Return values with the type that a user expects: numbers, dates with their time, or times of day."""
        if self.kind == "number":
            return pl.Series(self.name, values, nan_to_null=True)
        series = pl.Series(values, nan_to_null=True)
        if self.kind == "date":
            series = ((series.clip(*_DAY_RANGE) * 86_400).round() * 1000).cast(pl.Int64).cast(pl.Datetime("ms"))
        else:
            series = ((series * 3600).round() % 86_400 * 1e9).cast(pl.Int64).cast(pl.Time)
        return series.alias(self.name)

    def spell(self, value: float, beside: float | None = None) -> str:
        """Write a value for a reader, with enough digits to tell it from the one `beside` it."""
        if self.kind != "number":
            moment = self.series(np.array([value]))[0]
            same_day = beside is not None and abs(value - beside) < 2
            return f"{moment:%H:%M}" if self.kind == "time" else moment.isoformat(" ")[: 16 if same_day else 10]
        value = 0.0 if abs(value) < self.scaling.residue() else value
        if self.unit == "%":
            return spell_number(100 * value, None if beside is None else 100 * beside) + "%"
        return f"{spell_number(value, beside)} {self.unit}".rstrip()


@dataclass(frozen=True)
class Category:
    """A column of categories. Its values are indices into `levels`, -1 for a gap."""

    name: str
    levels: tuple[str, ...]
    weight: float = 1.0
    keeps_case: bool = False
    kind: str = "category"

    @property
    def feature_names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    def encode(self, values: np.ndarray, out: np.ndarray) -> None:
        """Write this column's features into `out`, which starts as zeros."""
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
        return np.array([self._known.get(level_key(text, self.keeps_case), -1) for text in texts] + [-1], np.int32)

    @cached_property
    def _known(self) -> dict[str, int]:
        known = {level_key(level, self.keeps_case): i for i, level in enumerate(self.levels)}
        # A spreadsheet drops the zeros in front of a code such as 007 when it opens the file.
        for level, i in list(known.items()):
            if level.isdigit():
                known.setdefault(level.lstrip("0") or "0", i)
        return known


Column = Quantity | Category


class Quantities:
    """Columns that are encoded many at a time. Their values come as arrays, or as a block with a row for each."""

    def __init__(self, columns: Sequence[Quantity]) -> None:
        self.columns, self.names = columns, [column.name for column in columns]
        self.floors = np.array([column.floor for column in columns])
        self._weights = np.array([column.weight for column in columns], float)[:, None]
        self._scaling = Scaling.of_block([column.scaling for column in columns]) if columns else _UNSCALED

    def encode(self, values: Sequence[np.ndarray], out: np.ndarray, places: np.ndarray) -> None:
        """Write the features into the columns of `out` that are at these `places`."""
        # In blocks of rows, so that each stretch of the matrix is fetched once and not once for every column.
        for start in range(0, len(out), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            for batch in batches(len(self.columns), len(out[rows])):
                own = values[batch]
                block = own[:, rows] if isinstance(own, np.ndarray) else np.array([each[rows] for each in own])
                with np.errstate(over="ignore"):
                    features = (self._scaling.of_rows(batch).forward(block) * self._weights[batch]).astype(out.dtype)
                if (infinite := np.isinf(features)).any():
                    raise too_large(self.names[batch][infinite.any(axis=1).argmax()])
                out[rows, places[batch]] = features.T

    def decode(self, features: np.ndarray) -> np.ndarray:
        """Return the values that a matrix with a column for each stands for, as a block."""
        return self._scaling.backward(np.ascontiguousarray(features.T) / self._weights)


def too_large(name: str) -> ValueError:
    return ValueError(f"The column {quoted(name)} holds a number too large to map.")


@dataclass
class ColumnData:
    """A column as it was read, with its values: floats for a quantity, indices of levels for categories."""

    column: Column
    values: np.ndarray


def in_blocks(columns: Sequence[ColumnData]) -> Iterator[tuple[list[int], Scaling, np.ndarray]]:
    """Yield the quantities a few at a time: their indices, their scaling, and their values with a row for each."""
    scalings = {i: found.column.scaling for i, found in enumerate(columns) if isinstance(found.column, Quantity)}
    indices = list(scalings)
    for batch in batches(len(indices), len(columns[0].values) if columns else 0):
        own = indices[batch]
        yield own, Scaling.of_block([scalings[i] for i in own]), np.array([columns[i].values for i in own], float)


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
    state = {field.name: getattr(column, field.name) for field in fields(column)}
    return state | {"scaling": vars(column.scaling)} if isinstance(column, Quantity) else state


def column_from_state(state: dict[str, Any]) -> Column:
    """Rebuild a column from a model file, and check it."""
    if state["kind"] == "category":
        column: Column = replace(Category(**state), levels=tuple(state["levels"]), keeps_case=bool(state["keeps_case"]))
        texts = [state["name"], state["levels"][0], *state["levels"]]
    elif state["kind"] in QUANTITIES:
        if not (scaling := Scaling(**state["scaling"])).is_valid():
            raise ValueError(f"{scaling} is not a valid scaling")
        column = replace(Quantity(**state), scaling=scaling)
        texts = [state["name"], state["unit"], state["date_order"] or ""]
    else:
        raise ValueError(f"it has a column of the unknown kind {state['kind']!r}")
    if not all(isinstance(text, str) for text in texts) or not 0 < column.weight < math.inf:
        raise ValueError(f"its column {state['name']!r} is not valid")
    return column
