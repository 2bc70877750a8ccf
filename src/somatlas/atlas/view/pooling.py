"""Units pooled into patches, for a page that must give no row away.

A unit's figures are those of its rows, and it may have just one. So such a page gets no prototypes, and no sums but
those of patches. Each unit shows its share of its patch's sums, which tells no more than the patch does.
"""

from dataclasses import replace

import numpy as np

from somatlas.atlas.describe.descriptions import ratio
from somatlas.atlas.describe.histograms import UnitHistogram, membership, tallies
from somatlas.atlas.describe.partition import Partition
from somatlas.atlas.encode.columns import Category, ColumnData
from somatlas.estimators.base import BaseMap

LEAST_ROWS = 10
_RARE = "(rare values)"


class Patches:
    """Connected sets of like units within a cluster, of at least `LEAST_ROWS` rows each.

    `of_unit` is -1 in a cluster that has fewer rows than that. Its rows count in no figure.
    """

    def __init__(self, som: BaseMap, clusters: np.ndarray, units: Partition) -> None:
        self.of_unit, hits = _pool(som, clusters, Partition(units.index, units.size).totals()), units.sizes()
        size = max(1, self.of_unit.max() + 1)
        index = np.append(self.of_unit, -1)[units.index]
        rows = replace(units, index=index, size=size)
        sizes, weights, at_hand = rows.sizes(), rows.totals(), Partition(index, size).totals()
        # A row's own weight would turn up in one bin of every column, and so link its values again.
        even, drawn = (np.append(np.nan_to_num(ratio(weights, count)), 1.0) for count in (sizes, at_hand))
        self._rows = Partition(index, size, None if units.weights is None else drawn[index])
        self._shares = membership(self.of_unit, size, ratio(hits, sizes[self.of_unit])).T.tocsr()
        self._copies = membership(self.of_unit, size).T.tocsr()
        self.weights = hits * even[self.of_unit]

    def tallies(self, *columns: ColumnData) -> tuple[list[UnitHistogram], list[UnitHistogram]]:
        """Return each unit's share of its patch's tallies, and for each unit the whole of those."""
        rows, common = self._rows, [without_rare(found, LEAST_ROWS) for found in columns]
        pooled = tallies(common, rows.index, rows.size, rows.weights, LEAST_ROWS)
        return [own.regrouped(self._shares) for own in pooled], [own.regrouped(self._copies) for own in pooled]


def without_rare(found: ColumnData, least: int, most: int = 1000) -> ColumnData:
    """Make one category of all that have fewer than `least` rows, or that are not among the `most` commonest."""
    column, values = found.column, found.values
    if not isinstance(column, Category):
        return found
    sizes = Partition(values, len(column.levels)).totals()
    kept = np.sort(np.argsort(-sizes, kind="stable")[: min(most, np.count_nonzero(sizes >= least))])
    if len(kept) == len(sizes):
        return found
    renumbered = np.append(np.full(len(sizes), len(kept)), -1)
    renumbered[kept] = np.arange(len(kept))
    return ColumnData(replace(column, levels=(*(column.levels[i] for i in kept), _RARE)), renumbered[values])


def _pool(som: BaseMap, clusters: np.ndarray, hits: np.ndarray) -> np.ndarray:
    codebook, neighbors = som.codebook_, som.grid_.neighbors
    distances = np.stack([np.linalg.norm(codebook - codebook[side], axis=1) for side in neighbors.T], axis=1)
    unit, side = np.nonzero((neighbors > np.arange(len(hits))[:, None]) & (clusters[neighbors] == clusters[:, None]))
    pairs = np.stack([unit, neighbors[unit, side]], axis=1)[np.argsort(distances[unit, side], kind="stable")]
    roots, sizes = np.arange(len(hits)), hits.tolist()
    # Small patches join each other first, or a large one would swallow them all, one after another.
    for size_of in (max, min):
        ends, parents = roots[pairs], [*range(len(hits))]
        may_join = (ends[:, 0] != ends[:, 1]) & (np.array(sizes)[ends].min(axis=1) < LEAST_ROWS)
        for first, second in zip(*ends[may_join].T.tolist(), strict=True):
            first, second = _root(parents, first), _root(parents, second)
            if first != second and size_of(sizes[first], sizes[second]) < LEAST_ROWS:
                parents[second], sizes[first] = first, sizes[first] + sizes[second]
        roots = np.array([_root(parents, root) for root in roots.tolist()])
    large, patches = np.array(sizes)[roots] >= LEAST_ROWS, np.full(len(hits), -1)
    patches[large] = np.unique(roots[large], return_inverse=True)[1]
    return patches


def _root(parents: list[int], unit: int) -> int:
    """SciPy's DisjointSet takes five times as long, which is seconds on a large map."""
    while (parent := parents[unit]) != unit:
        parents[unit], unit = parents[parent], parent
    return unit
