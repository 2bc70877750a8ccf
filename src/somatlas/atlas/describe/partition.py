"""Groups of rows against the whole: their sizes, typical values and shares."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from somatlas.atlas.describe.descriptions import Trait, put_in_words, ratio
from somatlas.atlas.describe.histograms import membership, totals_of
from somatlas.atlas.encode.columns import Category, ColumnData, in_blocks
from somatlas.io.tables.table import named_frame
from somatlas.quality.placement import class_table, commonest_classes


@dataclass
class Partition:
    """Rows in `size` groups, such as units or clusters. `index` is -1 for a row in none of them.

    Where each stands for several rows of the table, `copies` says for how many, and `weights` are those of them all.
    """

    index: np.ndarray
    size: int
    weights: np.ndarray | None = None
    copies: np.ndarray | None = None

    @property
    def weighted(self) -> bool:
        """Whether the table's rows have weights."""
        return self.weights is not self.copies

    def sizes(self) -> np.ndarray:
        """Return the number of the table's rows in each group."""
        return Partition(self.index, self.size, self.copies).totals().round()

    def joined(self, labels: np.ndarray, size: int) -> Self:
        """Return the same rows in larger groups, of which each present one has one of the `labels`."""
        return replace(self, index=np.append(labels, -1)[self.index], size=size)

    def totals(self, amounts: np.ndarray | None = None) -> np.ndarray:
        """Return each group's weighted sum of `amounts`, or its weight."""
        if self.weights is not None:
            amounts = self.weights if amounts is None else amounts * self.weights
        return np.bincount(self.index + 1, amounts, self.size + 1)[1:].astype(np.float64)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Return each group's mean of the values that are not NaN."""
        known = ~np.isnan(values)
        return ratio(self.totals(np.where(known, values, 0)), self.totals(known))

    def crosstab(self, levels: np.ndarray, n_levels: int) -> np.ndarray:
        """Return the weight of each group and level, leaving out the gaps."""
        cell = np.where((self.index < 0) | (levels < 0), -1, self.index.astype(np.int64) * n_levels + levels)
        return Partition(cell, self.size * n_levels, self.weights).totals().reshape(self.size, n_levels)

    def commonest(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's commonest level, -1 if it has none, and that level's weight. There may be any number."""
        table = class_table(self.index, levels, self.weights, self.size)
        return commonest_classes(table), table.max(axis=1).toarray().ravel()


class Counted(NamedTuple):
    """A column, and the units of the rows that its values are from."""

    found: ColumnData
    units: Partition

    def sizes(self) -> np.ndarray:
        """Return the number of rows in each category."""
        assert isinstance(self.found.column, Category)
        return replace(self.units, index=self.found.values, size=len(self.found.column.levels)).sizes()


def describe_clusters(clusters: Partition, traits: list[list[Trait]], shown: list[ColumnData]) -> pl.DataFrame:
    """Return a row for each cluster: its size, its description, the figures behind that, and its typical values."""
    sizes, weights = clusters.sizes(), clusters.totals()
    wording = put_in_words(traits, sizes)
    columns = [
        pl.Series("som_cluster", np.arange(clusters.size)),
        pl.Series("size", sizes.astype(np.int64)),
        *([pl.Series("weight", weights)] if clusters.weighted else []),
        pl.Series("share", weights / weights.sum()),
        pl.Series("description", wording.descriptions),
        pl.Series("evidence", wording.evidence),
    ]
    return named_frame([*columns, *_typical_values(clusters, shown)])


def _typical_values(groups: Partition, shown: list[ColumnData]) -> Iterator[pl.Series]:
    """Yield each group's mean, taken on the map's scale so that no wild value moves it, or its commonest category."""
    members, means = membership(groups.index, groups.size, groups.weights), dict[int, np.ndarray]()
    for indices, scaling, values in in_blocks(shown):
        totals = totals_of(members, scaling.forward(values))
        means |= zip(indices, scaling.backward(ratio(totals[..., 0], totals[..., 1])), strict=True)
    for i, found in enumerate(shown):
        if isinstance(found.column, Category):
            level, weight = groups.commonest(found.values)
            yield found.column.series(level)
            yield share_series(found.column, ratio(weight, groups.totals(found.values >= 0)))
        else:
            yield found.column.series(means[i])


def share_series(column: Category, shares: np.ndarray) -> pl.Series:
    return pl.Series(f"{column.name}_share", shares, nan_to_null=True)


def label_agreement(clusters: Partition, label: ColumnData) -> dict[str, object]:
    """Score how well the clusters agree with a label that training never saw, beside what no clustering would get.

    For classes the measure is purity: the share of rows whose class is the commonest of their cluster. For a quantity
    it is the share of its variance that lies between clusters.
    """
    whole = Partition(np.minimum(clusters.index, 0), 1, clusters.weights)
    values = label.values
    if isinstance(label.column, Category):
        total = whole.totals(values >= 0)
        score, baseline = (ratio(part.commonest(values)[1].sum(), total)[0] for part in (clusters, whole))
        measure = "purity"
    else:
        within, around = (whole.means((values - part.means(values)[part.index]) ** 2) for part in (clusters, whole))
        score, measure = 1 - ratio(within, around)[0], "explained_variance"
        baseline = (clusters.size - 1) / max(1, int((~np.isnan(values)).sum()) - 1)  # of random clusters of these rows
    return {
        "column": label.column.name,
        "measure": measure,
        "score": None if np.isnan(score) else float(score),
        "baseline": None if np.isnan(baseline) else float(baseline),
    }


def group_shares(clusters: Partition, groups: ColumnData) -> pl.DataFrame:
    """Return a row for each group of `--by`: its size, and the share of it that lies in each cluster."""
    assert isinstance(groups.column, Category)
    n_groups = len(groups.column.levels)
    weights = clusters.crosstab(groups.values, n_groups)
    sizes = Counted(groups, clusters).sizes().astype(np.int64)
    shares = ratio(weights, weights.sum(axis=0))
    columns = [pl.Series(f"cluster_{k}", share, nan_to_null=True) for k, share in enumerate(shares)]
    return named_frame([groups.column.series(np.arange(n_groups)), pl.Series("size", sizes), *columns])
