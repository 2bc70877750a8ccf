"""Prototypes and histograms as the page's colourings and distributions."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from somatlas.atlas.describe.descriptions import name_answers
from somatlas.atlas.describe.histograms import UnitHistogram
from somatlas.atlas.encode.columns import Category, Column, Ordered, Quantity, YesNo, spell_number
from somatlas.page.content import ClassLayer, Distribution, HistogramAxis, Layer, ScaleLayer

_CLASSES_COMPARED = 8


class ValueFormat(TypedDict):
    """How the page's scripts write a column's values."""

    kind: str
    unit: str


def get_format(column: Quantity) -> ValueFormat:
    """Ranks are written as numbers, and a mean of yes and no as a percentage."""
    if isinstance(column, Ordered):
        return {"kind": "number", "unit": "%" if isinstance(column, YesNo) else ""}
    return {"kind": column.kind, "unit": column.unit}


def make_title(column: Column) -> str:
    """Return a column's name, followed by its question or other title."""
    return f"{column.name}: {column.title}" if column.title else column.name


def make_prototype_layer(column: Column, features: np.ndarray) -> Layer:
    """Colour the units by a column's `features` in the codebook."""
    values = column.decode(features)
    if isinstance(column, Category):
        return ClassLayer(make_title(column), values.argmax(axis=1), column.levels, _quantize(values.max(axis=1)))
    return _make_numeric_layer(column, values)


def make_mean_layer(histogram: UnitHistogram, note: str = "") -> Layer:
    """Colour the units by the mean of their rows, or by their commonest category."""
    column = histogram.column
    if isinstance(column, Quantity):
        return _make_numeric_layer(column, histogram.means(), note)
    classes, shares = histogram.modes()
    return ClassLayer(make_title(column), classes, column.levels, shares.astype(np.float32), note)


def make_relief_layer(title: str, heights: np.ndarray, note: str) -> ScaleLayer:
    """Shade the units from the lowest to the highest."""
    low, high = float(heights.min()), float(heights.max())
    ticks = [spell_number(value) for value in (low, (low + high) / 2, high)]
    return ScaleLayer(title, _quantize((heights - low) / ((high - low) or 1)), heights, ticks, note, palette="relief")


def make_count_layer(title: str, counts: np.ndarray, note: str, top: float = 0) -> ScaleLayer:
    """Shade the units by the square root of their counts, on a scale to `top` at least. An empty unit stays blank."""
    high = float(max(counts.max(), top))
    ticks = [spell_number(round(value) if high >= 10 else value) for value in (0, high / 4, high)]
    shades = np.where(counts > 0, np.sqrt(counts / (high or 1)), np.nan)
    return ScaleLayer(title, _quantize(shades), counts, ticks, note, palette="counts")


def make_distribution(histogram: UnitHistogram, answer_bars: bool = True) -> Distribution:
    """Return a histogram in the form from which the page sums the distribution of any set of units.

    With `answer_bars`, yes and no are drawn as two categories.
    """
    column, counts = histogram.column, histogram.counts
    weights = counts.data.astype(np.float32)
    distribution = Distribution(make_title(column), histogram.size, counts.indptr, counts.indices, weights)
    if isinstance(column, Category):
        distribution.names = column.levels
    elif isinstance(column, YesNo) and answer_bars and histogram.size == len(column.levels):
        distribution.names = name_answers(column)
    else:
        mean = histogram.mean if np.isfinite(histogram.mean) else None
        distribution.axis = HistogramAxis(_label_ends(histogram, column), histogram.means(), mean, **get_format(column))
        distribution.axis.answer = name_answers(column)[1] if isinstance(column, YesNo) else ""
    return distribution


def order_by_likeness(layers: Sequence[Layer]) -> list[Layer]:
    """Order layers so that those with the same pattern, or the opposite one, stand side by side."""
    if len(layers) < 3:
        return list(layers)
    patterns = np.array([_find_pattern(layer) for layer in layers])
    distances = squareform(np.clip(1 - np.abs(patterns @ patterns.T), 0, 1), checks=False)
    return [layers[i] for i in leaves_list(linkage(distances.round(6), "average", optimal_ordering=True))]


def _label_ends(histogram: UnitHistogram, column: Quantity) -> tuple[str, str]:
    if isinstance(column, Ordered):
        return name_answers(column) if isinstance(column, YesNo) else (column.levels[0], column.levels[-1])
    low, high = histogram.values_at(np.array([0.5, histogram.size - 0.5]))
    open_below, open_above = histogram.open_ends
    return ("≤" if open_below else "") + column.spell(low, high), ("≥" if open_above else "") + column.spell(high, low)


def _find_pattern(layer: Layer) -> np.ndarray:
    """Return a layer's first principal component over the units, with length 1, or zeros if it has none."""
    if isinstance(layer, ScaleLayer):
        signals = np.nan_to_num(layer.shades[:, None].astype(np.float64), nan=0.5, posinf=1, neginf=0)
    else:
        commonest = np.argsort(-np.bincount(layer.classes + 1, minlength=2)[1:], kind="stable")[:_CLASSES_COMPARED]
        signals = (layer.classes[:, None] == commonest) * np.nan_to_num(layer.shares.astype(np.float64))[:, None]
    signals -= signals.mean(axis=0)
    pattern = signals @ np.linalg.eigh(signals.T @ signals).eigenvectors[:, -1]
    return pattern / max(float(np.linalg.norm(pattern)), 1e-6)


def _make_numeric_layer(column: Quantity, values: np.ndarray, note: str = "") -> ScaleLayer:
    """Shade on the column's scale, so that a long tail does not leave all other units one colour."""
    scaled = column.scaling.forward(values)
    finite = scaled[np.isfinite(scaled)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    bottom, middle, top = column.scaling.backward(np.array([low, (low + high) / 2, high]))
    ticks = [column.spell(bottom, middle), column.spell(middle, bottom), column.spell(top, middle)]
    shades = _quantize((scaled - low) / ((high - low) or 1))
    return ScaleLayer(make_title(column), shades, values, ticks, note, **get_format(column))


def _quantize(fractions: np.ndarray) -> np.ndarray:
    """Drop the digits that no screen shows, which would not compress."""
    return (np.round(fractions * 256) / 256).astype(np.float32)
