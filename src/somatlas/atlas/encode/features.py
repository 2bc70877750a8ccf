"""From a table's columns to those that a map trains on, in four steps: read, drop the constant, scale and weigh."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Category, Column, ColumnData, Ordered, SetOption, YesNo, make_overflow_error
from somatlas.atlas.encode.inference import infer_columns, years_as_waves
from somatlas.atlas.encode.options import EVERY_COLUMN, ResolvedOptions
from somatlas.atlas.encode.paradata import find_paradata
from somatlas.atlas.encode.repeats import discount_repeats
from somatlas.atlas.encode.scaling import Scaling, fit_scalings, moments
from somatlas.errors import InputError, Parameter
from somatlas.io.tables.batches import batches, group_indices
from somatlas.io.words import quoted

_TRANSFORMABLE = ("number", "duration", "ordered")
_GLANCE = 16  # rows


class ColumnStatus(NamedTuple):
    """What was done with one of the input's columns."""

    name: str
    used: bool
    how: str


def find_features(
    reader: CellReader, choices: ResolvedOptions, weights: np.ndarray | None, discounts_repeats: bool = False
) -> tuple[list[ColumnData], list[ColumnStatus]]:
    """Return the columns to train on, and what was done with each of the table's. `weights` are those of the rows.

    With `discounts_repeats`, standardized columns that repeat each other weigh less, unless they have a given weight.
    """
    table = reader.table
    reasons = {name: choices.reason_to_skip(name) for name in table.names}
    reasons |= {name: "its weight is 0" for name in table.names if not (reasons[name] or _get_weight(name, choices))}
    if reader.version > 1 and choices.only is None:
        own_settings = {*choices.types, *choices.column_weights, *choices.transforms}
        for name in find_paradata(table.names) - own_settings:
            reasons[name] = reasons[name] or "the survey tool's own record"
    features: list[ColumnData] = []
    for name, outcome in _read_columns(reader, [name for name in table.names if not reasons[name]], choices).items():
        if isinstance(outcome, str):
            reasons[name] = outcome
        elif varying := [data for data in outcome if not _is_constant(data, weights)]:
            features += varying
        else:
            reasons[name] = "constant"

    how, factors = {}, np.ones(len(features))
    if discounts_repeats and choices.standardize and features and reader.version > 1:
        factors = discount_repeats(features, weights)
    for i, scaling, has_outliers in _fit_scalings(reader, features, choices, weights):
        column = features[i].column
        info = table.declared.get(column.source)
        settings = {
            "weight": _get_weight(column.source, choices, float(factors[i])),
            "title": (info and info.title) or "",
        }
        features[i].column = replace(column, **settings, **({} if scaling is None else {"scaling": scaling}))  # type: ignore[arg-type]
        how[column.source] = describe_treatment(features[i].column, has_outliers, choices)
    return features, [ColumnStatus(name, name in how, reasons[name] or how[name]) for name in table.names]


def describe_treatment(column: Column, has_outliers: bool, choices: ResolvedOptions) -> str:
    """Say what is done with a column that is used."""
    if isinstance(column, Category):
        steps = [f"{len(column.levels):,} categories"]
    elif isinstance(column, SetOption):
        steps = [f"a set of {len(column.options):,} options"]
    elif isinstance(column, YesNo):
        steps = ["yes/no"]
    else:
        unit = f" in {column.unit}" if column.unit else ""
        steps = [f"{len(column.levels):,} ordered answers" if isinstance(column, Ordered) else column.kind + unit]
        chosen = _get_transform(column, choices)
        if column.scaling.transform != "none":
            steps.append("long tail shortened" if chosen is None else column.scaling.transform)
        if has_outliers:
            steps.append("outliers pulled in")
        if not choices.standardize:
            steps.append("not scaled")
        else:
            steps.append("two values, 1 apart" if chosen is None and not column.scaling.reach else "standardized")
    if column.weight != 1:
        is_given = _get_weight(column.source, choices) == column.weight
        steps.append(f"weight {column.weight:g}" if is_given else "weighs less, as other columns repeat it")
    return ", ".join(steps)


def _read_columns(reader: CellReader, names: list[str], choices: ResolvedOptions) -> dict[str, list[ColumnData] | str]:
    reader.read_ahead(names)
    types = {name: choices.types.get(name, choices.types.get(EVERY_COLUMN)) for name in names}
    outcomes = infer_columns(reader, types, {*(choices.only or ()), *choices.column_weights, *choices.transforms})
    for name, outcome in outcomes.items():
        if isinstance(outcome, str):
            continue
        kind = outcome[0].column.kind
        if name in choices.transforms and kind not in (*_TRANSFORMABLE, "yes/no"):
            advice = f" applies to numbers, and the column {quoted(name)} is of type {kind}."
            raise InputError(Parameter("transforms"), advice)
        if choices.standardize and types[name] is None and name not in choices.transforms:
            outcome[0] = years_as_waves(outcome[0])
    return outcomes


def _is_constant(data: ColumnData, weights: np.ndarray | None) -> bool:
    values = data.values if weights is None else data.values[weights > 0]
    if isinstance(data.column, Category):
        values = np.where(values < 0, np.nan, values)
    if values[0] < values[-1] or values[0] > values[-1]:
        return False
    return not np.fmin.reduce(values) < np.fmax.reduce(values)


def _fit_scalings(
    reader: CellReader, features: list[ColumnData], choices: ResolvedOptions, weights: np.ndarray | None
) -> Iterator[tuple[int, Scaling | None, bool]]:
    """Yield each column's index, its scaling if it is a quantity, and whether that pulls in any of its values."""
    sets: dict[str, list[int]] = {}
    quantities = []
    for i, data in enumerate(features):
        if isinstance(data.column, Category):
            yield i, None, False
        elif isinstance(data.column, SetOption):
            sets.setdefault(data.column.source, []).append(i)
        else:
            quantities.append(i)
    for indices in sets.values():
        scalings = _scale_set(np.array([features[i].values for i in indices]), weights)
        yield from ((i, scaling, False) for i, scaling in zip(indices, scalings, strict=True))
    for chosen, alike in group_indices([_get_transform(features[i].column, choices) for i in quantities]).items():
        for batch in batches(len(alike), reader.table.frame.height):
            indices = [quantities[j] for j in alike[batch]]
            if chosen is not None:
                for i in indices:
                    reader.check_domain(features[i].column.name, features[i].values, chosen)
            block = np.array([features[i].values for i in indices])
            ends = np.c_[np.fmin.reduce(block, axis=1), np.fmax.reduce(block, axis=1)]
            is_automatic = choices.standardize and chosen is None and reader.version > 1
            scalings = [chosen or Scaling()] * len(ends)
            if choices.standardize:
                scalings = fit_scalings(block, weights, chosen, spares_groups=is_automatic)
            if is_automatic and len(pairs := _find_two_valued(block, ends)):
                for j, mean in zip(pairs, moments(block[pairs], weights)[0][:, 0].tolist(), strict=True):
                    scalings[j] = Scaling(center=mean, scale=ends.item(j, 1) - ends.item(j, 0))
            with np.errstate(all="ignore"):
                has_outliers = Scaling.of_block(scalings).mark_outliers(ends).max(axis=1).tolist()
            for i, scaling in zip(indices, scalings, strict=True):
                if not scaling.is_valid():
                    raise make_overflow_error(features[i].column.name)
            yield from zip(indices, scalings, has_outliers, strict=True)


def _find_two_valued(block: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Return the columns with only two values. These lie 1 apart, as two categories do, however they are coded.

    Standardized, a rare yes would lie ten deviations from no, and make a cluster of its own.
    """
    indices = np.arange(len(block))
    for part in (block[:, :_GLANCE], block):
        values = part[indices]
        indices = indices[~((values > ends[indices, :1]) & (values < ends[indices, 1:])).any(axis=1)]
    return indices


def _scale_set(block: np.ndarray, weights: np.ndarray | None) -> list[Scaling]:
    """Scale the options of a set, of shape (n_options, n_rows), so that together they weigh as one column.

    Two rows that differ then lie 1 apart in the mean of the squares, as two different categories do.
    """
    known = ~np.isnan(block[0])
    shares = (np.ones(len(known)) if weights is None else weights)[known]
    shares, block = shares / shares.sum(), block[:, known]
    means = (block * shares).sum(axis=1)
    patterns = np.unique(np.packbits(block > 0, axis=0), axis=1, return_inverse=True)[1]
    chance_to_differ = 1 - np.square(np.bincount(patterns.ravel(), shares)).sum()
    scale = float(np.sqrt((2 * means * (1 - means)).sum() / max(chance_to_differ, 1e-12))) or 1.0
    return [Scaling(center=mean, scale=scale) for mean in means.tolist()]


def _get_weight(name: str, choices: ResolvedOptions, default: float = 1.0) -> float:
    return choices.column_weights.get(name, choices.column_weights.get(EVERY_COLUMN, default))


def _get_transform(column: Column, choices: ResolvedOptions) -> Scaling | None:
    for_all = choices.transforms.get(EVERY_COLUMN) if column.kind in _TRANSFORMABLE else None
    return choices.transforms.get(column.name, for_all)
