"""Statistical disclosure control, for a page that must give no row away.

A unit's figures are those of its rows, and it may have just one. So such a page gets no prototypes, and only sums over
patches: sets of units with at least `MIN_ROWS` rows. Means stay true by microaggregation. Where a patch has too few
values of a column, or one value dominates them, it shares its mean with like patches of its cluster.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from somatlas.atlas.describe.histograms import KNOWN, VALUE_SUM, UnitHistogram, build_histograms
from somatlas.atlas.describe.medians import find_medians
from somatlas.atlas.describe.partition import Partition, membership_matrix, ratio
from somatlas.atlas.describe.profile import TableProfile
from somatlas.atlas.encode.columns import Quantity, SetOption
from somatlas.estimators.base import BaseMap
from somatlas.io.tables.batches import batches

MIN_ROWS = 10
_MEAN_TOLERANCE = 5e-4  # half of the last digit that the page shows
_POOLED_COLUMNS = 256  # at a time


class PooledProfile:
    """A `TableProfile` summed over patches.

    Parameters
    ----------
    patches : ndarray of shape (n_units,)
        Each unit's patch. It is -1 in a cluster with too few rows, which then count in no figure.
    clusters : ndarray of shape (n_units,)
        Each unit's cluster. A patch lies within one.

    Attributes
    ----------
    weights : ndarray of shape (n_units,)
        Each unit's weight, if every row has its patch's mean weight. Its own would turn up in one bin of every
        column, and so link its values again.
    features : list of int
        The features that may be named. A rare option of a set is a rare category.
    """

    def __init__(self, profile: TableProfile, patches: np.ndarray, clusters: np.ndarray, charted: Collection[int]):
        n_patches = max(1, patches.max() + 1)
        members = membership_matrix(patches, n_patches)
        sizes = members @ profile.sizes
        row_weights = np.nan_to_num(ratio(members @ profile.weights, sizes))
        self.weights = profile.sizes * np.append(row_weights, 1.0)[patches]
        self._copies = members.T.tocsr()
        self._shares = membership_matrix(patches, n_patches, ratio(profile.sizes, sizes[patches])).T.tocsr()
        self._shares.eliminate_zeros()

        evened = profile.rows.merge(patches, n_patches, row_weights if profile.is_weighted else None)
        histograms = build_histograms(evened, {*charted, profile.n_features}, MIN_ROWS)
        self._histograms = [profile.merge_rare(i, histogram, MIN_ROWS) for i, histogram in enumerate(histograms)]
        patch_clusters = np.zeros(n_patches + 1, np.intp)
        patch_clusters[patches] = clusters
        numeric = [i for i, column in enumerate(evened.columns) if isinstance(column, Quantity)]
        rows = replace(profile.rows, read_all=None).merge(patches, n_patches)
        for start in range(0, len(numeric), _POOLED_COLUMNS):
            indices = numeric[start : start + _POOLED_COLUMNS]
            totals = np.stack([members @ profile.histograms[i].totals for i in indices], axis=1)
            is_exact = np.array([histograms[i].is_exact for i in indices])
            sums = _PatchSums.of(rows.select(indices), totals, is_exact)
            means = np.empty(sums.counts.shape)
            for cluster in np.unique(patch_clusters[:-1]):
                inside = patch_clusters[:-1] == cluster
                means[inside] = _microaggregate(_PatchSums(*(array[inside] for array in sums)))
            for i, patch_means in zip(indices, means.T, strict=True):
                _set_means(histograms[i], patch_means, profile.histograms[i].mean)
        self.features = [i for i in range(profile.n_features) if not _is_rare_option(profile.rows, i)]

    def split(self, index: int) -> UnitHistogram:
        """Return a column's histogram in which each unit has its share of its patch's sums, to be added up."""
        return self._histograms[index].regroup(self._shares)

    def repeat(self, index: int) -> UnitHistogram:
        """Return a column's histogram in which each unit has the whole of its patch's sums, to be coloured by."""
        return self._histograms[index].regroup(self._copies)


def pool_units(som: BaseMap, clusters: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return each unit's patch or -1, by single linkage of neighbouring units of a cluster until each has its rows."""
    codebook, neighbors, n_units = som.codebook_, som.grid_.neighbors, len(sizes)
    distances = np.stack([np.linalg.norm(codebook - codebook[side], axis=1) for side in neighbors.T], axis=1)
    unit, side = np.nonzero((neighbors > np.arange(n_units)[:, None]) & (clusters[neighbors] == clusters[:, None]))
    pairs = np.stack([unit, neighbors[unit, side]], axis=1)[np.argsort(distances[unit, side], kind="stable")]
    roots, totals = np.arange(n_units), sizes.tolist()
    # Small patches join each other first, or a large one would swallow them all, one after another. Last, a chain
    # through each cluster takes in its small regions that lie apart on the map.
    order = np.argsort(clusters, kind="stable")
    chain = np.stack([order[:-1], order[1:]], axis=1)[np.diff(clusters[order]) == 0]
    for size_of_pair, links in ((max, pairs), (min, pairs), (min, chain)):
        ends, parents = roots[links], list(range(n_units))
        may_join = (ends[:, 0] != ends[:, 1]) & (np.array(totals)[ends].min(axis=1) < MIN_ROWS)
        for first, second in ends[may_join].tolist():
            first, second = _find_root(parents, first), _find_root(parents, second)
            if first != second and size_of_pair(totals[first], totals[second]) < MIN_ROWS:
                parents[second] = first
                totals[first] += totals[second]
        roots = np.array([_find_root(parents, root) for root in roots.tolist()])
    is_large = np.array(totals)[roots] >= MIN_ROWS
    patches = np.full(n_units, -1)
    patches[is_large] = np.unique(roots[is_large], return_inverse=True)[1]
    return patches


def _find_root(parents: list[int], unit: int) -> int:
    """Union-find with path halving. SciPy's DisjointSet takes five times as long, which is seconds on a large map."""
    while (parent := parents[unit]) != unit:
        parents[unit], unit = parents[parent], parent
    return unit


class _PatchSums(NamedTuple):
    """The known values of numeric columns by patch, in arrays of the shape (n_patches, n_columns).

    `spreads` and `peaks` are the sum and the largest of their weighted distances from the column's median.
    """

    values: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    spreads: np.ndarray
    peaks: np.ndarray

    @classmethod
    def of(cls, rows: Partition, totals: np.ndarray, is_exact: np.ndarray) -> Self:
        """A column that `is_exact` is always safe, as its means follow from its histograms."""
        columns, patches, weights = rows.sample
        medians = find_medians(rows.merge(np.zeros(rows.n_groups, np.intp), 1))
        counts, spreads, peaks = np.zeros((3, rows.n_groups + 1, len(columns)))  # patch -1 is the last
        for batch in batches(len(columns), len(patches)):
            distances = np.abs(np.array(columns[batch], float) - medians[batch]) * (1 if weights is None else weights)
            for j, column in enumerate(distances, batch.start):
                counted = ~np.isnan(column) if weights is None else ~np.isnan(column) & (weights > 0)
                np.add.at(counts[:, j], patches[counted], 1)
                np.add.at(spreads[:, j], patches[counted], column[counted])
                np.maximum.at(peaks[:, j], patches[counted], column[counted])
        counts[:, is_exact], peaks[:, is_exact] = MIN_ROWS, 0
        return cls(totals[..., VALUE_SUM], totals[..., KNOWN], counts[:-1], spreads[:-1], peaks[:-1])


def _is_safe(weights: np.ndarray, counts: np.ndarray, spreads: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """The frequency rule and the dominance rule: a mean needs enough values, of which none makes up over half."""
    return (weights == 0) | ((counts >= MIN_ROWS) & (2 * peaks <= spreads))


@np.errstate(over="ignore", invalid="ignore")
def _microaggregate(sums: _PatchSums) -> np.ndarray:
    """Return the means to show for one cluster's patches, shape (n_patches, n_columns), or NaN if none is safe.

    For each column the patches are sorted by their mean, and cut into runs that are safe. A run's patches all get its
    mean, so the cluster's stays true.
    """
    order = np.argsort(ratio(sums.values, sums.weights), axis=0, kind="stable")
    values, *additive, peaks = (np.take_along_axis(array, order, 0) for array in sums)
    rest_sums = (array[::-1].cumsum(axis=0)[::-1] for array in additive)
    rest_is_safe = _is_safe(*rest_sums, np.maximum.accumulate(peaks[::-1])[::-1])  # type: ignore[call-arg]
    starts = np.ones(order.shape, bool)
    stacked = np.stack(additive, axis=1)
    run_sums, run_peaks = np.zeros(stacked.shape[1:]), np.zeros(order.shape[1])
    for i in range(1, len(order)):
        run_sums = np.where(starts[i - 1], 0, run_sums) + stacked[i - 1]
        run_peaks = np.maximum(np.where(starts[i - 1], 0, run_peaks), peaks[i - 1])
        starts[i] = _is_safe(run_sums[0], run_sums[1], run_sums[2], run_peaks) & rest_is_safe[i]
    runs = starts.T.cumsum() - 1
    run_means = ratio(np.bincount(runs, values.T.ravel()), np.bincount(runs, additive[0].T.ravel()))
    means = np.empty(order.shape)
    np.put_along_axis(means, order, run_means[runs].reshape(order.T.shape).T, 0)
    return np.where(rest_is_safe[0], means, np.nan)


def _set_means(histogram: UnitHistogram, means: np.ndarray, true_mean: float) -> None:
    """Give a histogram of patches the `means` that it may show.

    The whole's true mean, less those, would give the others away. So the whole gets the mean of those that are shown,
    if that is true to the digits that the page has, and otherwise none.
    """
    known = histogram.totals[:, KNOWN]
    histogram.totals[:, VALUE_SUM] = np.where(known > 0, means * known, 0)
    is_shown = (known > 0) & np.isfinite(means)
    mean = np.average(means[is_shown], weights=known[is_shown]) if is_shown.any() else np.nan
    low, high = histogram.values_at(np.array([0, histogram.size]))
    histogram.mean = mean if abs(mean - true_mean) <= _MEAN_TOLERANCE * max(abs(mean), high - low) else np.nan


def _is_rare_option(rows: Partition, index: int) -> bool:
    return isinstance(rows.columns[index], SetOption) and np.nansum(rows.sample.values[index]) < MIN_ROWS
