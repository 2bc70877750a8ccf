"""The user's say about columns, checked against one table."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

from somatlas.atlas.encode.inference import TYPES
from somatlas.atlas.encode.scaling import Scaling
from somatlas.io.tables.table import Table
from somatlas.io.words import quoted

Names = str | Iterable[str]
SCALES = ("standard", "none")
EVERY_COLUMN = "*"
PLACE_COLUMNS = ("som_unit", "som_row", "som_col", "som_x", "som_y", "som_cluster", "som_distance")
NAME_COLUMN = "som_cluster_name"


@dataclass
class ColumnOptions:
    """The column options of `somatlas map`, as given. `Atlas` documents them."""

    label: str | None = None
    weight: str | None = None
    by: str | None = None
    columns: Names | None = None
    ignore: Names | None = None
    types: Mapping[str, str] | None = None
    column_weights: Mapping[str, float] | None = None
    transforms: Mapping[str, str] | None = None
    scale: str = "standard"
    decimal: str | None = None
    dates: str | None = None

    @classmethod
    def of(cls, owner: Any) -> "ColumnOptions":
        """Collect the options from the attributes of an estimator."""
        return cls(**{option.name: getattr(owner, option.name) for option in fields(cls)})


class ResolvedOptions:
    """`ColumnOptions` with each name matched to a column of `table`, and each value checked."""

    def __init__(self, options: ColumnOptions, table: Table) -> None:
        self._table = table
        if options.scale not in SCALES:
            raise ValueError(f"--scale must be standard or none, not {quoted(options.scale)}.")
        self.standardize = options.scale == "standard"
        self.label = self.one(options.label, "--label")
        self.weight = self.one(options.weight, "--weight")
        self.by = self.one(options.by, "--by") or table.file_column
        self.only = None if options.columns is None else set(self.several(options.columns, "--columns"))
        self.ignored = set(self.several(options.ignore or (), "--ignore"))
        if both := self.ignored & (self.only or set()):
            raise ValueError(f"The column {quoted(min(both))} is in both --columns and --ignore.")
        self.types = {name: _type(kind) for name, kind in self._each(options.types, "--types").items()}
        weights = self._each(options.column_weights, "--column-weights")
        self.column_weights = {name: _weight(value) for name, value in weights.items()}
        transforms = self._each(options.transforms, "--transforms")
        self.transforms = {name: _transform(text) for name, text in transforms.items()}

    def reason_to_skip(self, name: str) -> str | None:
        """Say why the user's options keep a column out of training, if they do."""
        if name == self.label:
            return "the label, shown and scored"
        if name == self.weight:
            return "the rows' weights"
        if name in self.ignored:
            return "in --ignore"
        if self.only is not None and name in self.only:
            return None
        if name == self.by or name == self._table.file_column:
            return "the groups to compare"
        if name in self._table.set_aside:
            return self._table.set_aside[name]
        if name.lower().removeprefix("input_") in (*PLACE_COLUMNS, NAME_COLUMN):
            return "from an earlier map"
        return None if self.only is None else "not in --columns"

    def one(self, name: str | None, option: str) -> str | None:
        """Return the column that an option names."""
        return None if name is None else self._table.require(str(name), option)

    def several(self, names: Names, option: str) -> list[str]:
        """A string may list columns with commas between them, unless it is itself a column's name."""
        found: list[str] = []
        for entry in [names] if isinstance(names, str) else map(str, names):
            parts = [entry] if self._table.find(entry) is not None else filter(str.strip, entry.split(","))
            found += [self._table.require(part, option) for part in parts]
        return list(dict.fromkeys(found))

    def _each(self, settings: Mapping[str, Any] | None, option: str) -> dict[str, Any]:
        if settings is not None and not isinstance(settings, Mapping):
            raise ValueError(f"{option} takes a mapping from column names to values, not {quoted(settings)}.")
        return {
            name: value
            for names, value in (settings or {}).items()
            for name in ([EVERY_COLUMN] if names == EVERY_COLUMN else self.several(str(names), option))
        }


def _type(kind: str) -> str:
    if kind not in TYPES:
        raise ValueError(f"--types knows {', '.join(TYPES)}, but not {quoted(kind)}.")
    return kind


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _weight(value: Any) -> float:
    if not ((weight := _number(value)) == 0 or 1e-6 <= weight <= 1e6):
        raise ValueError(f"--column-weights takes 0, or a number from 0.000001 to 1000000, not {quoted(value)}.")
    return weight


def _transform(text: str) -> Scaling:
    name, colon, cofactor = str(text).partition(":")
    if name in ("none", "log", "arcsinh") and not colon:
        return Scaling(name)
    if name == "arcsinh" and 0 < _number(cofactor) < math.inf:
        return Scaling(name, cofactor=float(cofactor))
    raise ValueError(f"--transforms knows log, arcsinh, arcsinh:COFACTOR and none, but not {quoted(text)}.")
