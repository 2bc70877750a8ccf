"""The user's options for columns, checked against one table."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from typing import Self, TypeVar

from somatlas._core.data.profile import repeats_first_release
from somatlas.atlas.encode.columns import QUANTITIES
from somatlas.atlas.encode.levels import level_key, level_text
from somatlas.atlas.encode.missing import MissingCodes
from somatlas.atlas.encode.scaling import Scaling
from somatlas.errors import InputError, Parameter
from somatlas.io.tables.table import Table
from somatlas.io.words import match_key, quoted

Names = str | Iterable[str]
Codes = str | float | Iterable[str | float]
Missing = Codes | Mapping[str, Codes]
Setting = TypeVar("Setting")

TYPES = (*QUANTITIES, "percent", "fraction", "category", "code", "yes/no", "set", "ordered")
SCALES = ("standard", "none")
EVERY_COLUMN = "*"
PLACE_COLUMNS = ("som_unit", "som_row", "som_col", "som_x", "som_y", "som_cluster", "som_distance")
NAME_COLUMN = "som_cluster_name"
HELD_OUT_COLUMN = "som_held_out"
_REAL = "real:"


@dataclass
class ColumnOptions:
    """The column options of `somatlas map`, as given. `Atlas` documents them."""

    label: str | None = None
    weight: str | None = None
    by: str | None = None
    columns: Names | None = None
    ignore: Names | None = None
    show: Names | None = None
    types: Mapping[str, str] | None = None
    missing: Missing | None = None
    column_weights: Mapping[str, float] | None = None
    transforms: Mapping[str, str] | None = None
    scale: str = "standard"
    decimal: str | None = None
    dates: str | None = None
    version: int = 2  # of the rules that infer the columns. 1 repeats a fit of the first release.

    @classmethod
    def of(cls, estimator: object) -> Self:
        """Collect the options from the attributes of an estimator."""
        given = {option.name: getattr(estimator, option.name) for option in fields(cls) if option.name != "version"}
        return cls(**given, version=1 if repeats_first_release.get() else cls.version)


class ResolvedOptions:
    """`ColumnOptions` with each name matched to a column of `table`, and each value checked."""

    def __init__(self, options: ColumnOptions, table: Table) -> None:
        self._table = table
        if options.scale not in SCALES:
            raise InputError(Parameter("scale"), f" must be standard or none, not {quoted(options.scale)}.")
        self.standardize = options.scale == "standard"
        self.label = self.one(options.label, "label")
        self.weight = self.one(options.weight, "weight")
        self.by = self.one(options.by, "by") or table.default_groups
        self.only = None if options.columns is None else set(self.several(options.columns, "columns"))
        self.ignored = set(self.several(() if options.ignore is None else options.ignore, "ignore"))
        self.shown = set(self.several(() if options.show is None else options.show, "show"))
        named = {"columns": self.only or set(), "ignore": self.ignored, "show": self.shown}
        for first, second in (("columns", "ignore"), ("columns", "show"), ("ignore", "show")):
            if both := named[first] & named[second]:
                start = f"The column {quoted(min(both))} is in both "
                raise InputError(start, Parameter(first), " and ", Parameter(second), ".")
        self.types = {name: _check_type(kind) for name, kind in self._each(options.types, "types").items()}
        self.missing = resolve_missing(options.missing, table)
        weights = self._each(options.column_weights, "column_weights")
        self.column_weights = {name: _check_weight(value) for name, value in weights.items()}
        transforms = self._each(options.transforms, "transforms")
        self.transforms = {name: _parse_transform(text) for name, text in transforms.items()}

    def reason_to_skip(self, name: str) -> str | None:
        """Say why the user's options keep a column out of training, if they do."""
        if name == self.label:
            return "the label, shown and scored"
        if name == self.weight:
            return "the rows' weights"
        if name in self.ignored:
            return "ignored"
        if name in self.shown:
            return "only shown"
        if self.only is not None and name in self.only:
            return None
        if name == self.by:
            return "the groups to compare"
        if name == self._table.file_column:
            return "the files' names"
        if name in self._table.set_aside:
            return self._table.set_aside[name]
        if name.lower().removeprefix("input_") in (*PLACE_COLUMNS, NAME_COLUMN, HELD_OUT_COLUMN):
            return "from an earlier map"
        return None if self.only is None else "not among the chosen columns"

    def one(self, name: str | None, parameter: str) -> str | None:
        """Return the column that a parameter names."""
        return None if name is None else self._table.require(str(name), Parameter(parameter))

    def several(self, names: Names, parameter: str) -> list[str]:
        """Return the columns that a parameter names."""
        return match_columns(self._table, names, parameter)

    def _each(self, settings: Mapping[str, Setting] | None, parameter: str) -> dict[str, Setting]:
        if settings is not None and not isinstance(settings, Mapping):
            advice = f" takes a mapping from column names to values, not {quoted(settings)}."
            raise InputError(Parameter(parameter), advice)
        # A column's own name overrides a pattern.
        entries = sorted((settings or {}).items(), key=lambda entry: "*" not in str(entry[0]))
        return {
            name: value
            for names, value in entries
            for name in ([EVERY_COLUMN] if names == EVERY_COLUMN else self.several(str(names), parameter))
        }


def resolve_missing(missing: Missing | None, table: Table, required: bool = True) -> dict[str, MissingCodes]:
    """Return the codes of each column that the parameter `missing` speaks of.

    It is a code, a list of them, or a mapping from columns to either. An entry of a list may be ``"q*=98,99"``, and
    ``"real:99"`` says that a code is a real value. Unless they are `required`, the table may lack the columns.
    """
    entries: list[tuple[str, str]] = []
    if isinstance(missing, Mapping):
        entries = [(str(names), code) for names, codes in missing.items() for code in _list_codes(codes)]
    elif missing is not None:
        for entry in _list_codes(missing):
            names, _, code = entry.rpartition("=")
            entries.append((names or EVERY_COLUMN, code))

    resolved: dict[str, MissingCodes] = {}
    for names, text in entries:
        codes = tuple(level_text(code) for code in text.strip().removeprefix(_REAL).split(","))
        if not all(codes):
            raise InputError(Parameter("missing"), f" takes codes such as -999 or q*=99, not {quoted(text)}.")
        is_real = text.strip().startswith(_REAL)
        for name in table.names if names == EVERY_COLUMN else match_columns(table, names, "missing", required):
            declared, real = resolved.get(name, MissingCodes())
            resolved[name] = MissingCodes(declared, real + codes) if is_real else MissingCodes(declared + codes, real)
    return resolved


def split_levels(chosen_type: str) -> tuple[str, ...]:
    """Return the levels of ``ordered:Fair<Good<Ideal``. A level may start with ``<``, as in ``<5<5-9``."""
    return tuple(map(level_text, re.findall(r"\s*(<?[^<]*)<", chosen_type.removeprefix("ordered:") + "<")))


def _list_codes(codes: Codes) -> list[str]:
    return [str(code) for code in codes] if isinstance(codes, Iterable) and not isinstance(codes, str) else [str(codes)]


def match_columns(table: Table, names: Names, parameter: str, required: bool = True) -> list[str]:
    """Return the columns that a parameter names.

    Unless it is itself a column's name, a string may list columns with commas, and ``*`` stands for any text.
    """
    columns: list[str] = []
    for entry in [names] if isinstance(names, str) else map(str, names):
        for part in [entry] if table.find(entry) is not None else filter(str.strip, entry.split(",")):
            is_pattern = "*" in part and table.find(part) is None
            matches = [name for name in table.names if _fits_pattern(name, part)] if is_pattern else []
            if matches or required or table.find(part) is not None:
                columns += matches or [table.require(part, Parameter(parameter))]
    return list(dict.fromkeys(columns))


def _fits_pattern(name: str, pattern: str) -> bool:
    # Only * is special: names of columns often hold brackets and question marks.
    return fnmatchcase(match_key(name), re.sub(r"[\[?]", r"[\g<0>]", match_key(pattern)))


def _check_type(kind: str) -> str:
    if isinstance(kind, str) and kind.startswith("ordered:"):
        levels = split_levels(kind)
        if len({level_key(level, False) for level in levels} - {""}) == len(levels) > 1:
            return kind
        advice = f" needs different levels from the lowest up, as in ordered:Fair<Good<Ideal, not {quoted(kind)}."
        raise InputError(Parameter("types"), advice)
    if kind not in TYPES:
        raise InputError(Parameter("types"), f" knows {', '.join(TYPES)} and ordered:A<B<C, but not {quoted(kind)}.")
    return kind


def _to_number(value: str | float) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _check_weight(value: float) -> float:
    weight = _to_number(value)
    if not (weight == 0 or 1e-6 <= weight <= 1e6):
        advice = f" takes 0, or a number from 0.000001 to 1000000, not {quoted(value)}."
        raise InputError(Parameter("column_weights"), advice)
    return weight


def _parse_transform(text: str) -> Scaling:
    name, colon, cofactor = str(text).partition(":")
    if name in ("none", "log", "arcsinh") and not colon:
        return Scaling(name)
    if name == "arcsinh" and 0 < _to_number(cofactor) < math.inf:
        return Scaling(name, cofactor=float(cofactor))
    advice = f" knows log, arcsinh, arcsinh:COFACTOR and none, but not {quoted(text)}."
    raise InputError(Parameter("transforms"), advice)
