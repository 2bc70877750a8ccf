"""Which groups a map's cells can keep apart.

Groups are found in a space of their own, where a narrow gap can count for much. But a row gets the cluster of its cell,
and a cell that is wider than the gap takes in both sides. `lvq` mends that only for the rows in the graph.
"""

from typing import NamedTuple

import numpy as np

from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric
from somatlas.estimators.clustering.consensus.agreement import cross_tabulate, measure_jaccard

_LEAST_CELLS = 3  # for a group, however small
_LEAST_JACCARD = 0.5


class Cells(NamedTuple):
    """A stand-in for a map of `n_units`, whose cells lie around random points. It does not depend on the map's seed."""

    points: np.ndarray  # (n_points, n_dims): under the map's own metric, in a random order
    n_units: int
    unseen_share: float  # of the rows are not among the points

    def merge_inseparable(self, labels: np.ndarray, n_threads: int) -> np.ndarray:
        """Return a group for each of the points' `labels`, after merging those whose rows the cells would mix up."""
        sizes = np.bincount(labels)
        merged = np.arange(len(sizes))
        if self.unseen_share < 1 - _LEAST_JACCARD:
            return merged
        order = np.argsort(labels, kind="stable")
        ranks = np.argsort(order) - (sizes.cumsum() - sizes)[labels]
        quotas = np.minimum(np.maximum(sizes * self.n_units / len(labels), _LEAST_CELLS), sizes / 2)
        is_centre = ranks < quotas[labels]
        nearest = PointIndex(self.points[is_centre], Metric(), n_threads).units(self.points[~is_centre])[:, 0]
        confusion = cross_tabulate(labels[~is_centre], labels[is_centre][nearest], shape=(len(sizes), len(sizes)))
        confusion = self.unseen_share * confusion + (1 - self.unseen_share) * np.diag(confusion.sum(1))
        while True:
            true, found = confusion.sum(1), confusion.sum(0)
            overlaps = np.where(true > 0, measure_jaccard(confusion.diagonal(), true, found), 1)
            if overlaps[worst := overlaps.argmin()] >= _LEAST_JACCARD:
                return np.unique(merged, return_inverse=True)[1]
            affinities = (confusion[worst] + confusion[:, worst]) / np.maximum(true, 1)
            affinities[worst] = -1
            other = affinities.argmax()
            for table in (confusion, confusion.T):
                table[other] += table[worst]
                table[worst] = 0
            merged[merged == worst] = other
