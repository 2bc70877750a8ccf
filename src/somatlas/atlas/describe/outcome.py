"""A label's or a target's rate or mean in each cluster, with its interval and its lift."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl
from scipy.special import entr, ndtri, stdtrit

from somatlas.atlas.describe.descriptions import name_column, spell_share
from somatlas.atlas.describe.partition import RowBatch, ratio, sum_by_group
from somatlas.atlas.encode.columns import Category, Column, Quantity

_LEVEL = 0.975  # the upper end of a 95% interval
_ANSWERS = ("no", "yes"), ("n", "y"), ("false", "true"), ("0", "1")
_MAX_EXACT_ROWS = 100_000


@dataclass(frozen=True)
class Outcome:
    """What is measured of a column: a quantity's mean, the rate of one of two classes, or that of the commonest.

    `event` is the index of the class, if there are two.
    """

    column: Quantity | Category
    event: int | None = None

    @classmethod
    def of(cls, column: Column, level_sizes: np.ndarray | None) -> Self:
        """Of two classes, the event is yes, or else the one with fewer rows."""
        if not isinstance(column, Category) or len(column.levels) != 2 or level_sizes is None:
            return cls(column)
        levels = [level.casefold() for level in column.levels]
        said = [levels.index(yes) for no, yes in _ANSWERS if {no, yes} == set(levels)]
        return cls(column, said[0] if said else int(level_sizes.argmin()))

    @property
    def has_many_classes(self) -> bool:
        return isinstance(self.column, Category) and self.event is None

    @property
    def measure(self) -> str:
        return "rate" if isinstance(self.column, Category) else "mean"

    @property
    def title(self) -> str:
        """What is measured, as in ``churn = yes``."""
        name = name_column(self.column)
        if isinstance(self.column, Category) and self.event is not None:
            return f"{name} = {self.column.levels[self.event]}"
        return name

    def spell(self, value: float) -> str:
        """Write a rate or a mean."""
        if np.isnan(value):
            return "-"
        return spell_share(value, 1) if isinstance(self.column, Category) else self.column.spell(value)


@dataclass(frozen=True)
class OutcomeFigures:
    """An outcome by cluster, in arrays of the shape (n_clusters,).

    `classes` are those whose rates the `means` are. `wholes` are the same figures over all the counted rows. A lift
    is the one over the other, and NaN where that says nothing, as for dates.
    """

    outcome: Outcome
    classes: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    wholes: np.ndarray
    lifts: np.ndarray

    def tabulate(self, prefix: str) -> list[pl.Series]:
        """Return the columns for clusters.csv."""
        column = self.outcome.column
        named = {"rows": pl.Series(self.counts.astype(np.int64))}
        if isinstance(column, Category):
            named["class"] = column.series(self.classes)
        for name, values in {self.outcome.measure: self.means, "low": self.lows, "high": self.highs}.items():
            named[name] = pl.Series(values, nan_to_null=True) if isinstance(column, Category) else column.series(values)
        named["lift"] = pl.Series(self.lifts, nan_to_null=True)
        return [series.alias(f"{prefix}_{name}") for name, series in named.items()]

    def spell_mean(self, k: int) -> str:
        """Write a cluster's figure, with its class where that differs among the clusters."""
        column, text = self.outcome.column, self.outcome.spell(self.means[k])
        if isinstance(column, Category) and self.outcome.has_many_classes and self.classes[k] >= 0:
            return f"{text} {textwrap.shorten(column.levels[self.classes[k]], 30, placeholder='…')}"
        return text

    def spell_row(self, k: int) -> list[str]:
        """Write a cluster's figure, its interval and its lift."""
        low, high = map(self.outcome.spell, (self.lows[k], self.highs[k]))
        interval = "-" if np.isnan(self.lows[k]) else f"{low} to {high}"
        return [self.spell_mean(k), interval, "-" if np.isnan(self.lifts[k]) else f"{self.lifts[k]:.2f}"]


def find_commonest_classes(column: Category, batch: RowBatch, n_clusters: int) -> np.ndarray:
    """Return each cluster's commonest class in the `batch`'s only column, or -1, shape (n_clusters,)."""
    table = _count_classes(column, batch, n_clusters)
    return np.where(table.any(axis=1), table.argmax(axis=1), -1)


@np.errstate(over="ignore", invalid="ignore")
def measure_outcome(
    outcome: Outcome, batches: Iterable[RowBatch], n_clusters: int, classes: np.ndarray | None = None
) -> OutcomeFigures:
    """Sum the outcome, the only column of the `batches`, by cluster.

    Of many classes, each cluster's rate is that of its entry in `classes`, or by default of its commonest. Intervals
    are Wilson's for a rate and Student's for a mean. Whole weights count as so many rows. Others count by Kish's
    effective sample size, so that their scale does not matter.
    """
    column, centre, are_counts = outcome.column, np.nan, True
    sums = np.zeros((5, n_clusters))
    table = np.zeros((n_clusters, len(column.levels) if isinstance(column, Category) else 0))
    for batch in batches:
        (values,), clusters, weights = batch
        weights = np.ones(len(values)) if weights is None else weights
        is_known = values >= 0 if isinstance(column, Category) else ~np.isnan(values)
        if np.isnan(centre) and is_known.any():
            centre = np.median(values[is_known][:999])  # sums of squares about 0 would cancel
        are_counts &= bool((weights % 1 == 0).all())
        amounts = None, weights, weights**2, weights * (values - centre), weights * (values - centre) ** 2
        sums += [sum_by_group(np.where(is_known, clusters, -1), n_clusters, amount) for amount in amounts]
        if isinstance(column, Category):
            table += _count_classes(column, batch, n_clusters)
    counts, totals, squared_weights, first, second = sums
    sizes = totals if are_counts else ratio(totals**2, squared_weights)
    if isinstance(column, Category):
        if outcome.event is not None:
            classes = np.full(n_clusters, outcome.event)
        elif classes is None:
            classes = np.where(totals > 0, table.argmax(axis=1), -1)
        means = np.where(classes < 0, np.nan, ratio(table[np.arange(n_clusters), classes], totals))
        wholes = ratio(table.sum(axis=0)[classes], totals.sum())
        pseudo = ndtri(_LEVEL) ** 2
        middles = (sizes * means + pseudo / 2) / (sizes + pseudo)
        margins = np.sqrt(pseudo * (sizes * means * (1 - means).clip(0) + pseudo / 4)) / (sizes + pseudo)
        lows, highs = np.clip(middles - margins, 0, means), np.clip(middles + margins, means, 1)
    else:
        classes = np.full(n_clusters, -1)
        means = centre + ratio(first, totals)
        wholes = np.full(n_clusters, centre + ratio(first.sum(), totals.sum()))
        variances = np.maximum(ratio(second, totals) - (means - centre) ** 2, 0)
        margins = stdtrit(np.maximum(sizes - 1, 1), _LEVEL) * np.sqrt(ratio(variances, sizes - 1))
        lows, highs = means - margins, means + margins
    has_lift = column.kind not in ("date", "time") and not (means < 0).any()
    lifts = ratio(means, wholes) if has_lift else np.full(n_clusters, np.nan)
    return OutcomeFigures(outcome, classes, counts, means, lows, highs, wholes, lifts)


def _count_classes(column: Category, batch: RowBatch, n_clusters: int) -> np.ndarray:
    """Return the weight of each class in each cluster, shape (n_clusters, n_classes)."""
    (values,), clusters, weights = batch
    n_classes = len(column.levels)
    cells = np.where((values < 0) | (clusters < 0), -1, clusters.astype(np.intp) * n_classes + values)
    return sum_by_group(cells, n_clusters * n_classes, weights).reshape(n_clusters, n_classes)


def compute_adjusted_mutual_information(weights: np.ndarray, n_rows: int) -> float:
    """Return the AMI of clusters and classes from their table of `weights`, shape (n_clusters, n_classes).

    Chance gives 0, and the same partition 1. Weights that are not whole are scaled to stand for `n_rows`.
    """
    table = np.round(weights * (1 if (weights % 1 == 0).all() else n_rows / weights.sum())).astype(np.int64)
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2:
        return 0.0
    if (total := int(table.sum())) <= _MAX_EXACT_ROWS:
        from sklearn.metrics.cluster import expected_mutual_information  # slow to import, and only a label needs it

        expected = expected_mutual_information(table, total)
    else:  # the exact sum has a term for each row, and tends to the mean of a chi-squared statistic
        expected = (len(table) - 1) * (table.shape[1] - 1) / (2 * total)
    shares = table / total
    of_clusters, of_classes, joint = (entr(part).sum() for part in (shares.sum(axis=1), shares.sum(axis=0), shares))
    room = (of_clusters + of_classes) / 2 - expected
    return float((of_clusters + of_classes - joint - expected) / room) if room > 1e-12 else 0.0
