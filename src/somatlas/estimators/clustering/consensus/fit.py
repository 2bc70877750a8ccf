"""The steps of the default clustering, from a fitted map and its rows to a hierarchy of its units."""

import numpy as np
from scipy.sparse import csc_array

from somatlas._core.data.kmeans import kmeans
from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric
from somatlas.estimators.base import BaseMap
from somatlas.estimators.clustering.consensus.agreement import adjusted_rand, draw_halves, measure_stability
from somatlas.estimators.clustering.consensus.communities import Communities, WordWeigher
from somatlas.estimators.clustering.consensus.graph import cut_dendrogram
from somatlas.estimators.clustering.consensus.lvq import TOLERATED_ERROR, LabelledMap
from somatlas.estimators.clustering.consensus.nesting import nest_units
from somatlas.estimators.clustering.consensus.partition import LEAST_POINTS, SampleClusters
from somatlas.estimators.clustering.consensus.sample import DistinctRows, draw_sample
from somatlas.estimators.clustering.consensus.space import Rows, Space
from somatlas.estimators.clustering.hierarchy import Hierarchy
from somatlas.estimators.som import SOM

# Every resample follows this seed and not the map's, so that the same rows give the same clusters on any map.
_PLAN = 0
_MOST_DOCUMENTS = 2**14  # each is compared with every other, in all dimensions
_N_HALVES, _RESAMPLED_POINTS = 8, 4096


class Consensus:
    """The clusters of some dense or CSR `rows`, and the labels that they give the units of a fitted map.

    With `weigh_words`, the rows are the vectors of documents, and the clusters are their topics.

    Attributes
    ----------
    codebook : ndarray of shape (n_units, n_features)
        The map's own, or with `fine_tune` one whose cells follow the clusters' borders.
    structure : {"groups", "mixed", "continuum"}
    """

    def __init__(
        self,
        som: BaseMap,
        rows: Rows,
        weights: np.ndarray | None,
        fine_tune: bool,
        weigh_words: WordWeigher | None = None,
    ) -> None:
        rng = np.random.default_rng(_PLAN)
        sample = draw_sample(rows, weights, rng, None if weigh_words is None else _MOST_DOCUMENTS)
        labelled = LabelledMap(som, sample.rows)
        if not (placed := labelled.winners >= 0).all():
            sample = DistinctRows(*(values[placed] for values in sample))
            labelled = LabelledMap(som, sample.rows)
        weigh_words = weigh_words if len(sample.weights) >= LEAST_POINTS else None
        space = Space(sample.rows, som._metric, rng, reduce=weigh_words is None)
        partition: SampleClusters | Communities
        if weigh_words is not None:
            partition = Communities(np.asarray(sample.rows), weigh_words(sample.indices), rng, som._threads())
        else:
            n_rows = rows.shape[0] if weights is None else int(np.count_nonzero(weights))
            partition = SampleClusters(sample, n_rows, space, labelled.winners, som.grid_, rng, som._threads())
        self._weights = sample.weights * space.influence
        labelled.label_units(space, self._weights, partition.labels, partition.leaves)
        if fine_tune:
            # Topics touch, as segments do. But the exact borders in a small part of the documents are not worth it.
            has_close_borders = weigh_words is not None and rows.shape[0] <= 2 * _MOST_DOCUMENTS
            labelled = _follow_borders(labelled, som, has_close_borders or partition.structure != "groups")

        self.codebook, self.structure = labelled.codebook, partition.structure
        self._partition, self._adjacency, self._points = partition, som.grid_.adjacency, space.points
        self._units, self._prototypes = labelled.find_winners(sample.rows), space.place(labelled.codebook)
        self._unit_labels, self._unit_leaves = labelled.unit_labels, labelled.unit_leaves

    def nest(self, hits: np.ndarray) -> Hierarchy:
        """Return the hierarchy of the units that have `hits`, shape (n_units,). The default clusters are a level."""
        partition, labels, n_points = self._partition, self._unit_labels, len(self._units)
        members = csc_array((self._weights, self._units, np.arange(n_points + 1)), (len(hits), n_points))
        masses = members.sum(1)
        is_sampled = masses > 0
        means = np.divide(
            members @ self._points, masses[:, None], self._prototypes.astype(float), where=is_sampled[:, None]
        )
        # A unit that the sample missed has next to no say in the merges, however far out it lies.
        masses = np.where(is_sampled, masses, 1e-3 / (1 + np.square(means).sum(1))) * (hits > 0)

        fine_merges = coarse_merges = np.empty((0, 2), np.intp)
        n_leaves = 0
        if (groups := partition.groups) is not None:
            n_leaves, n_groups = len(groups.merges) + 1, int(groups.labels.max()) + 1
            fine_merges, coarse_merges = np.split(groups.merges, [n_leaves - n_groups])
            coarse_merges = cut_dendrogram(fine_merges, n_leaves)[
                coarse_merges[: max(n_groups - max(groups.n_unlinked, 1), 0)]
            ]
        leaves = np.where(self._unit_leaves >= 0, self._unit_leaves, n_leaves + labels)
        stages = labels, np.take(partition.parents, labels), np.take(partition.hosts, labels)
        return nest_units(means, masses, self._adjacency, leaves, fine_merges, stages, coarse_merges)

    def measure_stability(self, unit_labels: np.ndarray) -> np.ndarray:
        """Return each cluster's mean Jaccard index with its best match in the clusters of half of the rows.

        Other segments than the default ones are compared with k-means at their own count.
        """
        labels, n_clusters = unit_labels[self._units], int(unit_labels.max()) + 1
        if n_clusters == 1:
            return np.ones(1)
        partition, weights = self._partition, self._weights
        stability = np.zeros(n_clusters)
        for rows, resamples in partition.resamples:
            are_votes = isinstance(resamples, np.ndarray)
            judged = partition.stand_ins[rows] if are_votes else rows
            matches = measure_stability(labels[judged], resamples, weights[rows], n_clusters)
            if not are_votes:  # of one group only, so the rest of a cluster does not come back
                inside, known = (
                    np.bincount(labels[part], minlength=n_clusters) for part in (rows, partition.labels >= 0)
                )
                matches *= inside / np.maximum(known, inside).clip(1)
            stability = np.maximum(stability, matches)
        is_default = adjusted_rand(labels, self._unit_labels[self._units]) > 0.999
        if partition.resamples and (is_default or partition.structure == "groups"):
            return stability

        rows, rng = np.flatnonzero(weights)[: max(_RESAMPLED_POINTS, 8 * n_clusters)], np.random.default_rng(_PLAN)
        points, weights, resamples = self._points[rows], weights[rows], []
        n_init, rounds = (2, None) if n_clusters <= 32 else (1, 4)
        for half in draw_halves(len(rows), _N_HALVES, rng) if len(rows) > 1 else [np.ones(1, bool)]:
            centres = kmeans(
                points[half], n_clusters, weights[half], rng, n_init=n_init, tol=1e-3, seeding_rounds=rounds
            ).centres
            resamples.append(PointIndex(centres, Metric()).units(points)[:, 0])
        return np.maximum(stability, measure_stability(labels[rows], resamples, weights, n_clusters))


def _follow_borders(labelled: LabelledMap, som: BaseMap, is_precise: bool) -> LabelledMap:
    """Return a fine-tuned map: one on which each cluster has a region, unless that misplaces more rows."""
    # A map with a given start is to keep its orientation.
    if isinstance(som, SOM) and isinstance(som.init, str) and (gathered := labelled.gather_clusters(som)):
        gathered.fine_tune(is_precise)
        if gathered.measure_error() <= max(labelled.measure_error(), TOLERATED_ERROR):
            return gathered
    labelled.fine_tune(is_precise)
    return labelled
