"""Clusters as cytometry knows them: by the markers that they are positive for.

Distance alone merges two small populations that differ in a lineage marker before it gives up a handful of bright
doublets. So the last merges of the hierarchy go by how much each loses about the cells' positive and negative calls.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.special import entr

from somatlas.atlas.describe.partition import membership_matrix, ratio
from somatlas.estimators.base import BaseMap
from somatlas.estimators.clustering.consensus.fit import Consensus
from somatlas.estimators.clustering.hierarchy import Hierarchy
from somatlas.estimators.clustering.patches import cut

_LEAST_LEAVES, _MOST_LEAVES = 20, 200
_LEAST_GAP = 0.35  # between a marker's positive and negative populations, as a share of the widest marker's
_LEAST_SEPARATION = 1.5  # of those, in standard deviations, for a marker to be in names
# Populations whose shares of positive cells differ by this much are clusters by default. Ions are so few that many a
# positive cell counts none.
_OPPOSITE, _OPPOSITE_COUNTS = 0.85, 0.7
_DISTANCE_WEIGHT = 0.01  # in the cost of a merge, where it decides between populations of one phenotype
_MOST_IN_NAME, _COMMON = 4, 0.95


def count_leaves(n_clusters: int, n_patches: int) -> int:
    """Return the level of the hierarchy whose clusters are taken as pure populations."""
    return min(max(_LEAST_LEAVES, 2 * n_clusters), _MOST_LEAVES, n_patches)


class Gates:
    """A threshold for each marker, between the means of the populations that have it and of those that do not.

    `values` have the shape (n_markers, n_cells), and `leaves` give each cell its population or -1.

    Attributes
    ----------
    thresholds, gaps : ndarray of shape (n_markers,)
        A gap is that between the two kinds of population.
    is_wide : ndarray of shape (n_markers,)
        Whether the gap is large enough to part lineages.
    is_positive : ndarray of shape (n_populations, n_markers)
    """

    def __init__(self, values: np.ndarray, weights: np.ndarray, leaves: np.ndarray) -> None:
        means = average_by(leaves, leaves.max() + 1, values, weights)
        self.thresholds, self.gaps = np.array([_split_in_two(column[~np.isnan(column)]) for column in means.T]).T
        self.is_wide = (self.gaps >= _LEAST_GAP * self.gaps.max()) & (self.gaps > 0)
        self.is_positive = means > self.thresholds

    def call(self, values: np.ndarray) -> np.ndarray:
        """Return 1 for each positive value, 0 for a negative and NaN for a missing one."""
        return np.where(np.isnan(values), np.nan, values > self.thresholds[:, None]).astype(np.float32)


class PhenotypeConsensus:
    """Stands in for the `consensus` of some `cells`, shape (n_cells, n_markers), and merges its populations anew."""

    def __init__(
        self, consensus: Consensus, som: BaseMap, cells: np.ndarray, weights: np.ndarray, are_counts: bool
    ) -> None:
        self._opposite = _OPPOSITE_COUNTS if are_counts else _OPPOSITE
        self.structure, self.measure_stability = consensus.structure, consensus.measure_stability
        self._consensus, self._som, self._cells, self._cell_weights = consensus, som, cells, weights

    def nest(self, hits: np.ndarray) -> Hierarchy:
        """Return the hierarchy of the units that have `hits`, shape (n_units,)."""
        hierarchy = self._consensus.nest(hits)
        patches, merges, groups, suggested = hierarchy
        n_leaves = count_leaves(suggested, len(groups))
        if self.structure == "continuum" or n_leaves <= suggested:
            return hierarchy
        leaves = cut(merges, len(groups), n_leaves)
        some_patch = np.unique(leaves, return_index=True)[1]
        cells = np.append(leaves[patches.of_unit], -1)[self._som.predict(self._cells)]
        values, weights = self._cells.T, self._cell_weights
        gates = Gates(values, weights, cells)
        if not gates.is_wide.any():
            return hierarchy
        shares = np.nan_to_num(average_by(cells, n_leaves, gates.call(values)[gates.is_wide], weights))
        means = np.nan_to_num(average_by(cells, n_leaves, values, weights)) / gates.gaps.max()
        sizes = np.bincount(cells + 1, weights, n_leaves + 1)[1:] + 1e-9 * weights.min()
        ranks = np.full((n_leaves, n_leaves), np.inf)  # of the merge that joins two leaves within a default cluster
        for count in range(suggested, n_leaves):
            labels = cut(merges, len(groups), count)[some_patch]
            ranks[labels[:, None] == labels] = n_leaves - count
        last, count = merge_phenotypes(sizes, shares, means, ranks, self._opposite)
        return hierarchy._replace(merges=np.r_[merges[: len(groups) - n_leaves], some_patch[last]], suggested=count)


def merge_phenotypes(
    sizes: np.ndarray, shares: np.ndarray, means: np.ndarray, ranks: np.ndarray, opposite: float
) -> tuple[np.ndarray, int]:
    """Return the merges of populations, shape (n - 1, 2), and the number of clusters that is the default.

    `shares` are those of each population's cells that are positive, shape (n, n_markers). First come the merges that
    have finite `ranks`, shape (n, n), in that order, but for those between populations with a share that differs by
    `opposite`. The default is what they leave. Each later merge is the one that adds the least entropy to the shares,
    with the square roots of the `sizes` as weights, so that rare populations count.
    """
    sizes, shares, means, ranks = sizes.copy(), shares.copy(), means.copy(), ranks.copy()
    is_open = np.triu(np.ones(ranks.shape, bool), 1)
    merges: list[tuple[int, int]] = []
    default = None
    while is_open.any():
        first, second = np.nonzero(is_open)
        if default is None:
            is_alike = np.abs(shares[first] - shares[second]).max(axis=1) < opposite
            own = np.where(is_alike, ranks[first, second], np.inf)
            if own.min() < np.inf:
                first, second = first[own == own.min()], second[own == own.min()]
            else:
                default = len(sizes) - len(merges)
        a, b = np.sqrt(sizes[first]), np.sqrt(sizes[second])
        entropies = _measure_entropy(shares)
        mixed = (a[:, None] * shares[first] + b[:, None] * shares[second]) / (a + b)[:, None]
        costs = (a + b) * _measure_entropy(mixed) - a * entropies[first] - b * entropies[second]
        costs += _DISTANCE_WEIGHT * a * b / (a + b) * np.square(means[first] - means[second]).sum(axis=1)
        i, j = first[costs.argmin()], second[costs.argmin()]
        for figures in (shares, means):
            figures[i] = (sizes[i] * figures[i] + sizes[j] * figures[j]) / (sizes[i] + sizes[j])
        sizes[i] += sizes[j]
        ranks[i] = ranks[:, i] = np.minimum(ranks[i], ranks[j])
        is_open[j], is_open[:, j] = False, False
        merges.append((i, j))
    return np.array(merges, np.intp).reshape(-1, 2), default or 1


class PhenotypeNamer:
    """Names any clusters of a map's units, from some cells' `values`, shape (n_markers, n_cells), and `units`.

    `leaves` give each unit its pure population.
    """

    def __init__(
        self, markers: Sequence[str], values: np.ndarray, weights: np.ndarray, units: np.ndarray, leaves: np.ndarray
    ) -> None:
        cells = np.append(leaves, -1)[units]
        gates = Gates(values, weights, cells)
        sides = np.append(gates.is_positive, np.zeros((1, len(markers)), bool), axis=0)[cells].T
        is_telling = gates.is_wide & (_measure_separation(values, sides) >= _LEAST_SEPARATION)
        self.thresholds = np.where(is_telling, gates.thresholds, np.nan)
        self._markers, self._gaps = markers, gates.gaps
        self._weights = np.bincount(units + 1, weights, len(leaves) + 1)[1:]
        self._shares = np.nan_to_num(average_by(units, len(leaves), gates.call(values), weights))
        self._means = np.nan_to_num(average_by(units, len(leaves), values, weights))
        self._is_common = self._weights @ self._shares > _COMMON * self._weights.sum()
        # A lineage's marker has more cells than that of its subset, and so CD3 comes before CD4.
        self._order = [j for j in np.argsort(-self._weights @ self._shares, kind="stable").tolist() if is_telling[j]]

    def name(self, labels: np.ndarray) -> list[str] | None:
        """Return distinct names for the clusters of the units' `labels`, or None if no marker has two populations."""
        if not self._order:
            return None
        members = membership_matrix(labels, labels.max() + 1, self._weights)
        shares, means = (
            np.nan_to_num(ratio(members @ each, members.sum(1)[:, None])) for each in (self._shares, self._means)
        )
        strengths = np.nan_to_num(means - self.thresholds)
        tags = [self._list_positives(shares[k], strengths[k]) for k in range(len(shares))]
        for _ in range(2):
            alike = [[i for i, other in enumerate(tags) if other == own and i != k] for k, own in enumerate(tags)]
            for k, others in enumerate(alike):
                tags[k] = tags[k] | (self._tell_apart(k, others, tags[k], shares, means) if others else {})
        rank = {j: place for place, j in enumerate(self._order)}
        names = [
            " ".join(
                self._markers[j] + own[j]
                for j in sorted(own, key=lambda j: (own[j] != "+", rank.get(j, j + len(rank))))
            )
            for own in tags
        ]
        names = [name or "Negative for all" for name in names]
        uses = Counter(names)
        return [name if uses[name] == 1 else f"{name} ({names[:k].count(name) + 1})" for k, name in enumerate(names)]

    def _list_positives(self, shares: np.ndarray, strengths: np.ndarray) -> dict[int, str]:
        """Return the markers of a cluster's name, each with "+" or "-".

        One that nearly all cells have, such as CD45, is named only if the cluster lacks it or has no other.
        """
        positives = sorted((j for j in self._order if shares[j] > 0.5), key=lambda j: -strengths[j] - self._gaps[j])
        telling = [j for j in positives if not self._is_common[j]] or positives
        lacking = [j for j in self._order if self._is_common[j] and j not in positives]
        return dict.fromkeys(telling[:_MOST_IN_NAME], "+") | dict.fromkeys(lacking[:1], "-")

    def _tell_apart(
        self, k: int, others: list[int], tags: dict[int, str], shares: np.ndarray, means: np.ndarray
    ) -> dict[int, str]:
        """Return the marker in which a cluster differs most from the `others` of its name."""
        leads = means[k] - means[others].mean(axis=0)
        differs_from_all = ((shares[k] > 0.5) != (shares[others] > 0.5)).all(axis=0)
        is_opposite = np.isin(range(len(leads)), self._order) & differs_from_all
        j = int(np.argmax(np.abs(leads) * np.where(is_opposite, 2, 1)))
        if is_opposite[j]:
            return {j: "+" if shares[k, j] > 0.5 else "-"}
        if tags.get(j) == "+":
            return {j: "+" if leads[j] > 0 else "dim"}
        return {j: "hi" if leads[j] > 0 else "lo"}


def average_by(groups: np.ndarray, n_groups: int, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each group's weighted means of the known `values`, shape (n_groups, n_markers). Group -1 is left out."""
    members, is_known = membership_matrix(groups, n_groups, weights), ~np.isnan(values.T)
    return ratio(members @ np.where(is_known, values.T, 0), members @ is_known)


def _split_in_two(means: np.ndarray) -> tuple[float, float]:
    """Return the midpoint and the distance of the two centres of Otsu's split."""
    if len(means) < 2:
        return np.inf, 0.0
    totals, counts = np.sort(means).cumsum(), np.arange(1, len(means))
    low, high = totals[:-1] / counts, (totals[-1] - totals[:-1]) / counts[::-1]
    best = np.argmax(counts * counts[::-1] * np.square(high - low))
    return (low[best] + high[best]) / 2, high[best] - low[best]


def _measure_entropy(shares: np.ndarray) -> np.ndarray:
    shares = shares.clip(0, 1)
    return (entr(shares) + entr(1 - shares)).sum(axis=1)


def _measure_separation(values: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Return how far apart each marker's cells on the two `sides` lie, in their standard deviations."""
    separations = np.zeros(len(values))
    for j, (own, side) in enumerate(zip(values, sides, strict=True)):
        high, low = own[side & ~np.isnan(own)], own[~side & ~np.isnan(own)]
        if len(high) and len(low):
            separations[j] = (high.mean() - low.mean()) / max(np.sqrt((high.var() + low.var()) / 2), 1e-12)
    return separations
