"""Labels for a map's units, and small moves after which their cells follow the borders between clusters.

A cluster is a set of units, but a cell of the trained map often straddles a border, above all in many dimensions. So
the map is fine-tuned by learning vector quantization. As in Kohonen's LVQ2.1, a row that a unit of another cluster
wins, or nearly wins, pushes that unit away and pulls the nearest one of its own cluster closer.
"""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.vectors import LANES, fma, load, store, total, zeros_like
from somatlas.estimators.base import BaseMap
from somatlas.estimators.clustering.consensus.agreement import cross_tabulate
from somatlas.estimators.clustering.consensus.regions import SupervisedMap, measure_scattering
from somatlas.estimators.clustering.consensus.space import Rows, Space
from somatlas.estimators.som import SOM

_N_CANDIDATES, _N_CANDIDATES_IF_PRECISE = 4, 10
_MARGIN = 0.04  # a row's own unit is to be nearer by this share of the squared distance
_LARGEST_RATE = 0.05
_SCATTERED = 0.1  # with a larger share of the rows outside their clusters' main regions, the map is trained again
_EPOCHS = 10  # in each round, between two searches
_MOST_ROUNDS, _MOST_ROUNDS_IF_PRECISE = 3, 6
_MOST_SEARCHED_VALUES = 2**22  # rows with more get one round, unless they are to be precise
TOLERATED_ERROR = 0.005  # the share of the rows that may stay in other clusters' cells


class LabelledMap:
    """The units of a fitted map, which take the clusters of some dense or CSR `rows`. The map is left as it is.

    Attributes
    ----------
    codebook : ndarray of shape (n_units, n_features)
    winners : ndarray of shape (n_rows,)
    unit_labels, unit_leaves : ndarrays of shape (n_units,)
        Set by `label_units`.
    """

    codebook: np.ndarray
    winners: np.ndarray
    _candidates: np.ndarray
    _distances: np.ndarray

    def __init__(self, som: BaseMap, rows: Rows) -> None:
        self._grid, self._metric, self._n_threads, self._rows = som.grid_, som._metric, som._threads(), rows
        self._is_movable = self._metric.kind in ("euclidean", "cosine") or self._metric.whitening is not None
        self._search(som.codebook_)

    def label_units(self, space: Space, weights: np.ndarray, labels: np.ndarray, leaves: np.ndarray) -> None:
        """Give each unit the commonest of its rows' `labels`, and of their finer `leaves`.

        Either may be -1. From here on, only the rows with a label are looked at.
        """
        self._space, self._points = space, space.points
        if not (known := labels >= 0).all():
            self._rows, self._points, self._candidates = self._rows[known], self._points[known], self._candidates[known]
            self._distances, self.winners = self._distances[known], self.winners[known]
            weights, labels, leaves = weights[known], labels[known], leaves[known]
        self._weights, self._labels, self._leaves = weights, labels, leaves
        self._vote(self._candidates, space.place(self.codebook))

    def gather_clusters(self, som: SOM) -> Self | None:
        """If the clusters lie scattered over the map, return another on which each has a region."""
        scattering = measure_scattering(self.unit_labels, self.winners, self._weights, self._grid)
        if not self._is_movable or scattering <= _SCATTERED:
            return None
        gathered, supervised = copy(self), SupervisedMap(som, self._points, self._weights, self._labels, _N_CANDIDATES)
        gathered._vote(supervised.candidates, supervised.codebook)
        old, new = self._space.place(self.codebook), supervised.compute_prototypes(gathered.unit_labels)
        # Each starts from the nearest former unit, which has the features that the points leave out.
        nearest = PointIndex(old, Metric(), self._n_threads, self._grid.shape).units(new)[:, 0]
        gathered._search(self._move(self.codebook[nearest], new - old[nearest]))
        return gathered

    def measure_error(self) -> float:
        """Return the share of the labelled rows that lie in the cells of other clusters."""
        return float(np.mean(self.unit_labels[self.winners] != self._labels))

    def _vote(self, candidates: np.ndarray, prototypes: np.ndarray) -> None:
        """Label the units that are some row's `candidates`, and the others as the nearest of their `prototypes`."""
        # A row also votes a little for the next nearest units, which may win no row.
        k = candidates.shape[1]
        units, votes = candidates.ravel(), np.outer(self._weights, 0.05 ** np.arange(k).clip(max=2)).ravel()
        labels, leaves = self._labels.repeat(k), self._leaves.repeat(k)
        self.unit_labels = self._find_majorities(units, labels, votes)
        self.unit_leaves = self._find_majorities(units, leaves, votes * (labels == self.unit_labels[units]))
        if not (has_label := self.unit_labels >= 0).all():
            nearest = PointIndex(prototypes[has_label], Metric()).units(prototypes[~has_label])[:, 0]
            self.unit_labels[~has_label] = self.unit_labels[has_label][nearest]

    def fine_tune(self, is_precise: bool) -> None:
        """Replace `codebook` by one whose cells follow the borders, if the metric is Euclidean between some images.

        The first round also serves the borders between leaves. `is_precise` is for segments, which have more rows
        near their borders than groups, and lose compactness with each that strays. No unit leaves the data's range.
        """
        if not self._is_movable:
            return
        rows, space = self._rows, self._space
        self._recruit_units()

        padding = (0, 0), (0, -space.points.shape[1] % LANES)
        n_rounds = _MOST_ROUNDS_IF_PRECISE if is_precise else 1 if rows.size > _MOST_SEARCHED_VALUES else _MOST_ROUNDS
        for round_number in range(n_rounds):
            if round_number:
                if self.measure_error() <= TOLERATED_ERROR:
                    return
                self._search(self.codebook, _N_CANDIDATES_IF_PRECISE if is_precise else _N_CANDIDATES)
            is_own = self.unit_labels[self._candidates] == self._labels[:, None]
            if not round_number:
                in_leaf = (self.unit_leaves[self._candidates] == self._leaves[:, None]) & (self._leaves >= 0)[:, None]
                is_own = np.where(in_leaf.any(1, keepdims=True), in_leaf, is_own)
            (contested,) = np.nonzero(is_own.any(1) & ~is_own.all(1))
            start = space.place(self.codebook)
            units = np.pad(start, padding)
            squares = space.square(self._distances[contested].astype(np.float64))
            _learn(
                np.pad(self._points[contested], padding), self._candidates[contested], is_own[contested], squares, units
            )
            self.codebook = self._move(self.codebook, units[:, : start.shape[1]] - start)
            self.winners = self._index().units(rows)[:, 0]

    def find_winners(self, rows: Rows) -> np.ndarray:
        """Return the best-matching unit of each of the `rows` that it was made with, labelled or not."""
        return self.winners if rows is self._rows else self._index().units(rows)[:, 0]

    @cached_property
    def _limits(self) -> tuple[np.ndarray, np.ndarray]:
        rows = self._rows
        if isinstance(rows, csr_array):
            low, high = rows.min(axis=0).toarray(), rows.max(axis=0).toarray()
        else:
            low, high = np.fmin.reduce(rows), np.fmax.reduce(rows)
        return np.fmin(low, self.codebook.min(0)), np.fmax(high, self.codebook.max(0))

    def _move(self, codebook: np.ndarray, steps: np.ndarray) -> np.ndarray:
        return self._space.move(codebook, steps).clip(*self._limits).astype(codebook.dtype)

    def _index(self) -> PointIndex:
        return PointIndex(self.codebook, self._metric, self._n_threads, self._grid.shape)

    def _search(self, codebook: np.ndarray, k: int = _N_CANDIDATES) -> None:
        self.codebook = codebook
        self._candidates, self._distances = self._index().nearest(self._rows, min(k, len(codebook)))
        self.winners = self._candidates[:, 0].copy()

    def _find_majorities(self, units: np.ndarray, labels: np.ndarray, votes: np.ndarray) -> np.ndarray:
        """Return the label that has the most `votes` in each unit, or -1 where there is none."""
        table = cross_tabulate(units, labels + 1, votes * (labels >= 0), (self._grid.n_units, labels.max() + 2))
        return table.argmax(1) - 1

    def _recruit_units(self) -> None:
        """Move a nearby unit that wins few rows to each cluster that has lost most of its own."""
        winners, labels, weights = self.winners, self._labels, self._weights
        is_lost, sizes = self.unit_labels[winners] != labels, np.bincount(labels, weights)
        (needy,) = np.nonzero(np.bincount(labels, weights * is_lost) > sizes / 2)
        served, positions = np.bincount(winners, weights * ~is_lost, self._grid.n_units), self._grid.positions
        codebook = self.codebook.copy()
        for cluster in needy:
            (lost,) = np.nonzero(is_lost & (labels == cluster))
            served_by_cluster = np.bincount(self.unit_labels, served)[self.unit_labels]
            (spare,) = np.nonzero(served <= np.minimum(served_by_cluster / 2, sizes[cluster]))
            if not len(spare):
                continue
            grid_steps = np.linalg.norm(positions[spare] - positions[winners[lost[0]]], axis=1)
            unit = spare[np.argmin(grid_steps + served[spare] / (served.mean() or 1))]
            rows, former = self._rows[lost], self.codebook[winners[lost]]
            rows = rows.toarray() if isinstance(rows, csr_array) else np.where(np.isnan(rows), former, rows)
            codebook[unit] = np.average(0.9 * rows + 0.1 * former, 0, weights[lost])  # never a row itself
            self.unit_labels[unit], self.unit_leaves[unit], served[unit] = (
                cluster,
                self._leaves[lost].max(),
                sizes[cluster],
            )
        if len(needy):
            self._search(codebook)


@inlined
def _square_distance(first: np.ndarray, second: np.ndarray) -> float:
    sums = zeros_like(load(first, 0))
    for start in range(0, len(first), LANES):
        offsets = load(first, start) - load(second, start)
        sums = fma(offsets, offsets, sums)
    return float(np.float64(total(sums)))


@kernel
def _learn(
    points: np.ndarray, candidates: np.ndarray, is_own: np.ndarray, squares: np.ndarray, units: np.ndarray
) -> None:
    """Move the `units`, shape (n_units, width), for `points`, shape (n_points, width). The width is whole vectors.

    Only a point's `candidates` compete for it, at the squared distances `squares`; both have the shape (n_points, k).
    What those hold beyond the points' own dimensions stays as it is, since no unit moves there. A step is the shortest
    that wins the margin, as in passive-aggressive learning, up to a limit.
    """
    n_points, k = candidates.shape
    for point in range(n_points):
        for rank in range(k):
            squares[point, rank] -= _square_distance(points[point], units[candidates[point, rank]])
    for epoch in range(_EPOCHS):
        for point in range(n_points):
            own = rival = 0
            own_square = rival_square = np.inf
            for rank in range(k):
                square = squares[point, rank] + _square_distance(points[point], units[candidates[point, rank]])
                if is_own[point, rank] and square < own_square:
                    own, own_square = rank, square
                elif not is_own[point, rank] and square < rival_square:
                    rival, rival_square = rank, square
            shortfall = own_square * (1 + _MARGIN) - rival_square
            if shortfall > 0:
                slope = 2 * (own_square - squares[point, own] + rival_square - squares[point, rival]) + 1e-30
                rate = min(shortfall / slope, _LARGEST_RATE) * (1 - 0.8 * epoch / _EPOCHS)
                for rank, step in ((own, np.float32(rate)), (rival, np.float32(-rate))):
                    unit = units[candidates[point, rank]]
                    for start in range(0, len(unit), LANES):
                        store(unit, start, fma(load(points[point], start) - load(unit, start), step, load(unit, start)))
