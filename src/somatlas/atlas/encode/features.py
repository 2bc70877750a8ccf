"""Which of a table's columns a map is trained on, and with what weight and scaling."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Category, Column, ColumnData, Quantity, make_overflow_error
from somatlas.atlas.encode.inference import read_column, years_as_waves
from somatlas.atlas.encode.options import EVERY_COLUMN, ResolvedOptions
from somatlas.atlas.encode.scaling import Scaling, fit_scalings
from somatlas.io.tables.batches import batches, by_kind
from somatlas.io.words import quoted


class ColumnStatus(NamedTuple):
    """What was done with one of the input's columns."""

    name: str
    used: bool
    how: str


def find_features(
    reader: CellReader, choices: ResolvedOptions, weights: np.ndarray | None
) -> tuple[list[ColumnData], list[ColumnStatus]]:
    """Return the columns to train on, and what was done with each of the table's."""
    names = reader.table.frame.columns
    skipped = {name: reason for name in names if (reason := choices.reason_to_skip(name))}
    reader.read_ahead(wanted := [name for name in names if name not in skipped])
    counted, quantities, features = slice(None) if weights is None else weights > 0, [], {}
    for name in wanted:
        found = _read(reader, name, choices)
        if isinstance(found, str):
            skipped[name] = found
        elif _is_constant(found.values[counted], found.column):
            skipped[name] = "constant"
        elif name in choices.transforms and found.column.kind != "number":
            kind = found.column.kind
            raise ValueError(f"--transforms applies to numbers, and the column {quoted(name)} is of type {kind}.")
        elif isinstance(found.column, Category):
            features[name] = ColumnData(replace(found.column, weight=_weight(name, choices)), found.values), False
        else:
            quantities.append(found)
    features |= {found.column.name: (found, wild) for found, wild in _scaled(reader, quantities, choices, weights)}
    how = {name: treatment(found.column, wild, choices) for name, (found, wild) in features.items()}
    uses = [ColumnStatus(name, name in how, how.get(name) or skipped[name]) for name in names]
    return [features[name][0] for name in names if name in features], uses


def treatment(column: Column, has_wild_values: bool, choices: ResolvedOptions) -> str:
    """Say what is done with a column that is used."""
    if isinstance(column, Category):
        steps = [f"{len(column.levels):,} categories"]
    else:
        steps = [column.kind + (f" in {column.unit}" if column.unit else "")]
        if column.scaling.transform != "none":
            steps.append("long tail shortened" if _transform(column, choices) is None else column.scaling.transform)
        if has_wild_values:
            steps.append("far-out values pulled in")
        steps.append("standardized" if choices.standardize else "not scaled")
    return ", ".join(steps + [f"weight {column.weight:g}"] * (column.weight != 1))


def _read(reader: CellReader, name: str, choices: ResolvedOptions) -> ColumnData | str:
    if not _weight(name, choices):
        return "its weight is 0"
    named = name in (choices.only or ()) or name in choices.column_weights or name in choices.transforms
    chosen_type = choices.types.get(name, choices.types.get(EVERY_COLUMN))
    found = read_column(reader, name, chosen_type, insist=named)
    if isinstance(found, ColumnData) and choices.standardize and chosen_type is None and name not in choices.transforms:
        return years_as_waves(found)
    return found


def _is_constant(values: np.ndarray, column: Column) -> bool:
    if isinstance(column, Category):
        values = np.where(values < 0, np.nan, values)
    return not np.fmin.reduce(values) < np.fmax.reduce(values)


def _scaled(
    reader: CellReader, quantities: list[ColumnData], choices: ResolvedOptions, weights: np.ndarray | None
) -> Iterator[tuple[ColumnData, bool]]:
    """Yield the columns with their weight and scaling, and whether that pulls in any of their values."""
    for chosen, places in by_kind([_transform(found.column, choices) for found in quantities]).items():
        for batch in batches(len(places), reader.table.frame.height):
            own = [quantities[i] for i in places[batch]]
            for found in own if chosen else ():
                reader.check_domain(found.column.name, found.values, chosen)
            block = np.array([found.values for found in own])
            scalings = fit_scalings(block, weights, chosen) if choices.standardize else [chosen or Scaling()] * len(own)
            with np.errstate(all="ignore"):
                ends = np.c_[np.fmin.reduce(block, axis=1), np.fmax.reduce(block, axis=1)]
                has_wild = Scaling.of_block(scalings).wild(ends).max(axis=1).tolist()
            for found, scaling, wild in zip(own, scalings, has_wild, strict=True):
                column = found.column
                assert isinstance(column, Quantity)
                if not scaling.is_valid():
                    raise make_overflow_error(column.name)
                yield (
                    ColumnData(replace(column, weight=_weight(column.name, choices), scaling=scaling), found.values),
                    wild,
                )


def _weight(name: str, choices: ResolvedOptions) -> float:
    return choices.column_weights.get(name, choices.column_weights.get(EVERY_COLUMN, 1.0))


def _transform(column: Column, choices: ResolvedOptions) -> Scaling | None:
    given = choices.transforms
    return given.get(column.name, given.get(EVERY_COLUMN)) if column.kind == "number" else None
