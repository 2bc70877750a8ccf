"""How a target varies with one column: its rate or mean in a few ranges or categories of that column."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from somatlas.atlas.describe.descriptions import name_answers, name_column
from somatlas.atlas.describe.outcome import Outcome, OutcomeFigures, measure_outcome
from somatlas.atlas.describe.partition import RowBatch, sum_by_group
from somatlas.atlas.describe.thresholds import choose_thresholds
from somatlas.atlas.encode.columns import Category, ColumnData, YesNo

_MAX_LEVELS, _N_BANDS, _MIN_ROWS = 8, 6, 10


class Effect(NamedTuple):
    """The target's `figures` in the groups that `labels` name. Those in `shown` have enough rows."""

    title: str
    labels: list[str]
    figures: OutcomeFigures
    shown: list[int]

    def summarize(self) -> str:
        """List the groups with their figures."""
        return "; ".join(f"{self.labels[i]}: {self.figures.spell_mean(i)}" for i in self.shown)


def measure_effect(parts: Sequence[ColumnData], outcome: Outcome, targets: RowBatch) -> Effect:
    """Return the effect of an input column on the `targets` of the same rows.

    A set has several `parts`, one for each option. It is shown by the option whose rows differ most from the others.
    """
    effects = []
    for data in parts:
        labels, groups = _group_rows(data, targets.weights)
        groups = np.where(groups < 0, len(labels), groups).astype(np.intp)
        figures = measure_outcome(outcome, [targets._replace(groups=groups)], len(labels) + 1)
        shown = np.flatnonzero(figures.counts >= _MIN_ROWS).tolist()
        effects.append(Effect(name_column(data.column), [*labels, "missing"], figures, shown))
    return max(effects, key=lambda e: np.nansum(e.figures.counts * np.square(e.figures.means - e.figures.wholes)))


def _group_rows(data: ColumnData, weights: np.ndarray | None) -> tuple[list[str], np.ndarray]:
    """Return the groups' labels, and each row's group or -1 for a missing value."""
    column, values = data.column, data.values
    if isinstance(column, YesNo):
        prefix = "" if column.name == column.source else f"{column.name} "
        return [prefix + answer for answer in name_answers(column)], np.where(np.isnan(values), -1, values)
    if isinstance(column, Category):
        kept = np.argsort(-sum_by_group(values, len(column.levels)), kind="stable")[:_MAX_LEVELS]
        groups = np.append(np.full(len(column.levels), len(kept)), -1)
        groups[kept] = np.arange(len(kept))
        return [*(column.levels[level] for level in kept), "all others"], groups[values]
    thresholds = choose_thresholds(column, values, weights, _MIN_ROWS, _N_BANDS)
    n_bands = len(thresholds.values) + 1
    labels = [thresholds.spell_span(band, band + 1) for band in range(n_bands)] if n_bands > 1 else ["any value"]
    return labels, thresholds.find_bands(values)
