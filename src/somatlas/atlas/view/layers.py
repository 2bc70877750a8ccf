"""Prototypes and tallies as the page's colourings and distributions."""

from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from somatlas.atlas.describe.descriptions import ratio
from somatlas.atlas.describe.histograms import UnitHistogram
from somatlas.atlas.encode.columns import Category, Column, Quantity, spell_number
from somatlas.page.content import Axis, ClassLayer, Distribution, Layer, ScaleLayer
from somatlas.quality.placement import commonest_classes

_AXIS_POINTS, _CLASSES_COMPARED = 257, 8


def prototype_layer(column: Column, features: np.ndarray) -> Layer:
    """Colour the units by a column's `features` in the codebook."""
    values = column.decode(features)
    if isinstance(column, Category):
        return _class_layer(column, values.argmax(axis=1), values.max(axis=1))
    return _quantity_layer(column, values)


def mean_layer(tally: UnitHistogram, note: str = "") -> Layer:
    """Colour the units by the mean of their rows, or by their commonest category."""
    column, known = tally.column, tally.known()
    if isinstance(column, Quantity):
        return _quantity_layer(column, tally.values_at(ratio(tally.sums, known)), note)
    counts = tally.counts[:, :-1]
    classes, weights = commonest_classes(counts), counts.max(axis=1).toarray().ravel()
    return _class_layer(column, np.where(known > 0, classes, -1), ratio(weights, known), note)


def amount_layer(title: str, amounts: np.ndarray, note: str = "", counts: bool = False) -> ScaleLayer:
    """Counts are shaded by their square root, and a unit without any stays blank."""
    low, high = 0.0 if counts else float(amounts.min()), float(amounts.max())
    shades = (amounts - low) / ((high - low) or 1)
    marks = low, high / 4 if counts else (low + high) / 2, high
    ticks = [spell_number(round(value) if counts and high >= 10 else value) for value in marks]
    shades = np.where(amounts > 0, np.sqrt(shades), np.nan) if counts else shades
    return ScaleLayer(title, _coarse(shades), amounts, ticks, note, palette="counts" if counts else "relief")


def distribution(tally: UnitHistogram) -> Distribution:
    """Return a tally in the form from which the page sums the distribution of any set of units."""
    column, counts = tally.column, tally.counts
    result = Distribution(column.name, tally.size, counts.indptr, counts.indices, counts.data.astype(np.float32))
    if isinstance(column, Category):
        result.names = column.levels
        return result
    means = ratio(tally.sums, tally.known())
    first, last = _range(means)
    low, high = tally.values_at(np.array([0.5, tally.size - 0.5]))
    values = tally.values_at(np.linspace(first, last, _AXIS_POINTS))
    ends = "≤" * tally.open_ends[0] + column.spell(low, high), "≥" * tally.open_ends[1] + column.spell(high, low)
    result.axis = Axis(ends, np.nan_to_num(means).astype(np.float32), first, last, values, column.kind, column.unit)
    return result


def by_likeness(layers: Sequence[Layer]) -> list[Layer]:
    """Order layers so that those with the same pattern, or the opposite one, stand side by side."""
    if len(layers) < 3:
        return list(layers)
    patterns = np.array([_pattern(layer) for layer in layers])
    unlike = squareform(np.clip(1 - np.abs(patterns @ patterns.T), 0, 1), checks=False)
    return [layers[i] for i in leaves_list(linkage(unlike.round(6), "average", optimal_ordering=True))]


def _pattern(layer: Layer) -> np.ndarray:
    """The main contrast in a layer, as a vector over the units with mean 0 and length 1, or 0 if it has none."""
    if isinstance(layer, ScaleLayer):
        signals = np.nan_to_num(layer.shades[:, None].astype(np.float64), nan=0.5, posinf=1, neginf=0)
    else:
        commonest = np.argsort(-np.bincount(layer.classes + 1, minlength=2)[1:], kind="stable")[:_CLASSES_COMPARED]
        signals = (layer.classes[:, None] == commonest) * np.nan_to_num(layer.shares.astype(np.float64))[:, None]
    signals -= signals.mean(axis=0)
    pattern = signals @ np.linalg.eigh(signals.T @ signals).eigenvectors[:, -1]
    return pattern / max(float(np.linalg.norm(pattern)), 1e-6)


def _quantity_layer(column: Quantity, values: np.ndarray, note: str = "") -> ScaleLayer:
    """Shade on the map's own scale, so that a long tail does not leave all other units one colour."""
    scaled = column.scaling.forward(values)
    low, high = _range(scaled)
    bottom, middle, top = column.scaling.backward(np.array([low, (low + high) / 2, high]))
    ticks = [column.spell(bottom, middle), column.spell(middle, bottom), column.spell(top, middle)]
    shades = _coarse((scaled - low) / ((high - low) or 1))
    return ScaleLayer(column.name, shades, values, ticks, note, column.kind, column.unit)


def _class_layer(column: Category, classes: np.ndarray, shares: np.ndarray, note: str = "") -> ClassLayer:
    return ClassLayer(column.name, classes, column.levels, _coarse(shares), note)


def _range(values: np.ndarray) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    return (float(known.min()), float(known.max())) if len(known) else (0.0, 0.0)


def _coarse(fractions: np.ndarray) -> np.ndarray:
    """Drop the digits that no screen shows, which would not compress."""
    return (np.round(fractions * 256) / 256).astype(np.float32)
