"""What a model keeps of its training rows, to compare new ones with: histograms of the columns and clusters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from somatlas.atlas.describe.partition import Partition, sum_by_group
from somatlas.atlas.encode.columns import Category, Column
from somatlas.errors import InputError
from somatlas.estimators.storage import read_array
from somatlas.io.archive import State

_QUANTILES = np.r_[0.01, 0.025, np.arange(1, 20) / 20, 0.975, 0.99]
_MOST_SORTED = 2**15  # values, from which the quantiles are taken


class Histogram(NamedTuple):
    """A column's rows, counted without weights. The last of the `counts` is of the missing values.

    A category has a count for each level. A quantity has one below each of its `edges`, one at it, and one above the
    last, so that a shift is seen even in a column of few values. Its first and last edges enclose the training rows.
    """

    counts: np.ndarray
    edges: np.ndarray
    mean: float


def count_values(column: Column, edges: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the counts of a `Histogram`, and a quantity's sum."""
    if isinstance(column, Category):
        return np.roll(np.bincount(values + 1, minlength=len(column.levels) + 1), -1), 0.0
    ranked = np.sort(values)
    n_known = ranked.searchsorted(np.nan)
    ends = np.zeros(2 * len(edges) + 3, np.intp)
    ends[1:-2:2], ends[2:-2:2] = ranked.searchsorted(edges, "left"), ranked.searchsorted(edges, "right")
    ends[-2:] = n_known, len(values)
    return ends[1:] - ends[:-1], float(ranked[:n_known].sum(dtype=np.float64))


@dataclass(frozen=True)
class Baseline:
    """The `histograms` of the `columns`, and the clusters' `sizes`. Edges are rounded, so it holds no row."""

    columns: Sequence[Column]
    histograms: Sequence[Histogram]
    sizes: np.ndarray

    @classmethod
    def of(cls, rows: Partition) -> Self:
        """Count all the `rows`, whose groups are the clusters."""
        columns = rows.columns
        is_quantity = [not isinstance(column, Category) for column in columns]
        ends = np.full((len(columns), 2), np.nan)
        for batch in rows.batches():
            for j in np.flatnonzero(is_quantity).tolist():
                ends[j, 0] = np.fmin.reduce(batch.values[j], initial=ends[j, 0])
                ends[j, 1] = np.fmax.reduce(batch.values[j], initial=ends[j, 1])
        edges = [
            _choose_edges(values, *ends[j]) if is_quantity[j] else np.empty(0)
            for j, values in enumerate(rows.sample.values)
        ]

        counts = [np.zeros(_count_bins(*pair), np.int64) for pair in zip(columns, edges, strict=True)]
        sums, sizes = np.zeros(len(columns)), np.zeros(rows.n_groups)
        for batch in rows.batches():
            sizes += sum_by_group(batch.groups, rows.n_groups)
            for j, column in enumerate(columns):
                found, total = count_values(column, edges[j], batch.values[j])
                counts[j] += found
                sums[j] += total
        means = np.nan_to_num(sums / [max(1, each[:-1].sum()) for each in counts])
        return cls(columns, [*map(Histogram, counts, edges, means.tolist())], sizes.astype(np.int64))

    def to_state(self) -> State:
        counts, edges, means = zip(*self.histograms, strict=True)
        return {
            "counts": np.concatenate(counts),
            "edges": np.concatenate(edges),
            "n_edges": np.array([*map(len, edges)], np.int64),
            "means": np.array(means),
            "sizes": self.sizes,
        }

    @classmethod
    def from_state(cls, state: State, columns: Sequence[Column], n_clusters: int) -> Self:
        """Rebuild the baseline of a model with these `columns`, and check it."""
        n_edges = read_array(state, "n_edges", (len(columns),), len(_QUANTILES) + 3)
        edges = np.split(read_array(state, "edges", (n_edges.sum(),)), n_edges.cumsum()[:-1])
        for column, each in zip(columns, edges, strict=True):
            if isinstance(column, Category) == bool(len(each)) or (each[1:] <= each[:-1]).any():
                raise InputError("its summary of the training rows does not match its columns")
        stops = np.cumsum([*map(_count_bins, columns, edges)])
        counts = np.split(read_array(state, "counts", (stops[-1],), 2**48), stops[:-1])
        means = read_array(state, "means", (len(columns),)).tolist()
        return cls(columns, [*map(Histogram, counts, edges, means)], read_array(state, "sizes", (n_clusters,), 2**48))


def _count_bins(column: Column, edges: np.ndarray) -> int:
    return len(column.levels) + 1 if isinstance(column, Category) else 2 * len(edges) + 2


def _choose_edges(values: np.ndarray, lowest: float, highest: float) -> np.ndarray:
    """Return rounded quantiles of some of the `values`, between the column's ends, which are rounded outwards."""
    if not lowest < highest:
        return np.nan_to_num([lowest])
    if len(values) > _MOST_SORTED:
        values = values[np.random.default_rng(0).integers(len(values), size=_MOST_SORTED)]
    ranked = np.sort(values[~np.isnan(values)])
    quantiles = ranked[(_QUANTILES * len(ranked)).astype(np.intp)] if len(ranked) else np.array([lowest])
    span = highest / 2 - lowest / 2
    middle = (quantiles[-len(quantiles) // 4] / 2 - quantiles[len(quantiles) // 4] / 2) or span
    low = np.minimum(_round(lowest, span, np.floor), lowest)
    high = np.maximum(_round(highest, span, np.ceil), highest)
    return np.unique(np.append(_round(quantiles, middle, np.rint).clip(low, high), (low, high)))


def _round(values: np.ndarray | float, spread: float, rounding: np.ufunc) -> np.ndarray:
    """Round to the second significant digit of `spread`."""
    digits = min(1 - math.floor(math.log10(max(spread, 1e-300))), 300)
    if digits > 0:
        return rounding(np.multiply(values, 10.0**digits)) / 10.0**digits
    return rounding(np.divide(values, 10.0**-digits)) * 10.0**-digits
