"""Segments of a continuum: a handful of k-means clusters, at the count that halves of the points repeat best."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from somatlas._core.data.kmeans import KMeansResult, kmeans_plusplus, lloyd
from somatlas._core.simd.jit import kernel
from somatlas._core.simd.threads import map_in_threads
from somatlas._core.simd.vectors import LANES, aligned_empty, bits, first_bit, fma, least, load
from somatlas.estimators.clustering.consensus.agreement import adjusted_rand, draw_halves
from somatlas.estimators.clustering.hierarchy import measure_silhouette

MOST_SEGMENTS = 8
_COMPARED_POINTS = 4096
_N_HALVES, _STARTS_PER_HALF = 8, 2
_MORE_STARTS, _POLISHED_STARTS = 40, 4  # at the chosen count; and the best of them that go on with all the points
_LARGEST_SHARE, _SMALLEST_SHARE = 0.37, 0.03
_SLIVER_RATIO = 200
_CLEAR_SILHOUETTE = 0.7


class Segments(NamedTuple):
    labels: np.ndarray  # (n_points,)
    resamples: list[np.ndarray]  # the labels of all points, by the centres of each half of them


class FewMeans:
    """The steps of k-means with at most `LANES` centres, one to a lane.

    Choosing the count takes some thousands of iterations on few points, where setting up the general search would take
    several times as long as they do.
    """

    def __init__(self, points: np.ndarray, weights: np.ndarray) -> None:
        self._points, self._weights = np.ascontiguousarray(points), weights
        self._squares = np.einsum("ij,ij->i", points, points)

    def seed(self, n_clusters: int, rng: np.random.Generator) -> np.ndarray:
        """Return the centres, shape (n_clusters, n_dims), that k-means++ starts from."""
        seeds = kmeans_plusplus(self._write_costs, self._weights, rng.random((n_clusters, LANES)), np.float32)
        return self._points[seeds]

    def fit(self, centres: np.ndarray, tol: float) -> KMeansResult:
        """Run Lloyd's iterations from these `centres`."""
        labels = np.full(len(self._points), -1)
        sums = np.zeros((len(centres), centres.shape[1] + 1))

        def assign(centres: np.ndarray) -> KMeansResult:
            inertia = _reassign(self._points, self._squares, self._weights, _tile(centres), labels, sums)
            return KMeansResult(centres, labels.copy(), inertia)

        def update(result: KMeansResult) -> np.ndarray:
            return np.divide(sums[:, :-1], sums[:, -1:], out=result.centres.copy(), where=sums[:, -1:] > 1e-9)

        return lloyd(centres, assign, update, tol=tol)

    def predict(self, centres: np.ndarray) -> np.ndarray:
        """Return each point's nearest of the `centres`."""
        return (self._points @ centres.T - np.square(centres).sum(1) / 2).argmax(1)

    def _write_costs(self, candidates: np.ndarray, out: np.ndarray) -> None:
        np.matmul(self._points, -2 * self._points[candidates].T, out=out)
        out += self._squares[candidates]
        out += self._squares[:, None]
        out.clip(0, out=out)


def _tile(centres: np.ndarray) -> np.ndarray:
    """Return -2 times the centres as columns, over their squared lengths: shape (n_dims + 1, LANES)."""
    tile = aligned_empty((centres.shape[1] + 1, LANES), np.float32)
    tile[:-1], tile[-1] = 0, np.inf
    tile[:-1, : len(centres)], tile[-1, : len(centres)] = -2 * centres.T, np.square(centres).sum(1)
    return tile


@kernel
def _reassign(
    points: np.ndarray, squares: np.ndarray, weights: np.ndarray, tile: np.ndarray, labels: np.ndarray, sums: np.ndarray
) -> float:
    """Give each point to its nearest centre, and return the inertia.

    `sums`, shape (n_clusters, n_dims + 1), holds each cluster's weighted sum and weight. Only a change updates it.
    """
    inertia, n_dims = 0.0, np.uintp(points.shape[1])
    for point in range(np.uintp(len(points))):
        costs = load(tile, n_dims)
        for dim in range(n_dims):
            costs = fma(load(tile, dim), points[point, dim], costs)
        cost = least(costs)
        inertia += weights[point] * (np.float64(cost) + squares[point])
        old, new = labels[point], np.intp(first_bit(bits(costs == cost)))
        if new != old:
            labels[point] = new
            for cluster, weight in ((old, -weights[point]), (new, weights[point])):
                if cluster >= 0:
                    sums[cluster, n_dims] += weight
                    for dim in range(n_dims):
                        sums[cluster, dim] += weight * points[point, dim]
    return inertia


def find_segments(
    points: np.ndarray, shares: np.ndarray, counts: Sequence[int], rng: np.random.Generator, n_threads: int
) -> Segments:
    """Divide `points`, shape (n_points, n_dims), with these `shares` of all weight, into one of the `counts`.

    For each count, k-means runs on random halves of the points. Their centres are the starts for all the points, and
    their agreement with the result is its repeatability. The most repeatable count wins, among those whose segments are
    of comparable size.
    """
    share, weights = shares.sum(), shares / shares.mean()
    points = points - np.average(points, 0, weights).astype(np.float32)
    some, some_weights = points[:_COMPARED_POINTS], weights[:_COMPARED_POINTS]
    compared, everything = FewMeans(some, some_weights), FewMeans(points, weights)
    halves = [FewMeans(some[kept], some_weights[kept]) for kept in draw_halves(len(some), _N_HALVES, rng)]

    def try_count(task: tuple[int, np.random.Generator]) -> tuple[float, list[np.ndarray], list[KMeansResult]]:
        count, rng = task
        on_halves = [_best(half.fit(half.seed(count, rng), 1e-3) for _ in range(_STARTS_PER_HALF)) for half in halves]
        results = sorted((compared.fit(result.centres, 2e-4) for result in on_halves), key=_rank)
        labels = results[0].labels
        repeatability = np.mean([adjusted_rand(labels, compared.predict(fit.centres)) for fit in on_halves])
        sizes = share * np.bincount(labels, some_weights, count) / some_weights.sum()
        imbalance = max(sizes.max() / _LARGEST_SHARE - 1, 0) * 10 + max(1 - sizes.min() / _SMALLEST_SHARE, 0)
        return float(repeatability - imbalance), [result.centres for result in on_halves], results

    tasks = list(zip(counts, rng.spawn(len(counts)), strict=True))
    _, of_halves, results = max(map_in_threads(try_count, tasks, n_threads, cost=1e8), key=lambda tried: tried[0])
    count = len(results[0].centres)
    results += map_in_threads(
        lambda rng: compared.fit(compared.seed(count, rng), 2e-4), rng.spawn(_MORE_STARTS), n_threads, cost=1e7
    )
    starts = [result.centres for result in sorted(results, key=_rank)[:_POLISHED_STARTS]]
    best = _best(map_in_threads(lambda centres: everything.fit(centres, 1e-6), starts, n_threads, cost=1e8))
    labels = np.unique(best.labels, return_inverse=True)[1]
    return Segments(labels, [everything.predict(centres) for centres in of_halves])


def divide_few_points(
    points: np.ndarray, weights: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """Return the k-means clusters of a few points with the best silhouette, and whether they lie clearly apart.

    Each point stands for one of these `counts` of rows, and there are three rows or more for each cluster.
    """
    if len(points) == 1:
        return np.zeros(1, np.intp), False
    means, distances, tried = FewMeans(points, weights), cdist(points, points), []
    for count in range(2, max(2, min(len(points), int(counts.sum()) // 3, LANES)) + 1):
        best = _best(means.fit(means.seed(count, rng), 0) for _ in range(_N_HALVES))
        labels = np.unique(best.labels, return_inverse=True)[1]
        tried.append((measure_silhouette(distances, labels, weights) - count / counts.sum(), labels))
    score, labels = max(tried, key=lambda pair: pair[0])
    return labels, score > _CLEAR_SILHOUETTE


def _best(results: Iterable[KMeansResult]) -> KMeansResult:
    return min(results, key=_rank)


def _rank(result: KMeansResult) -> tuple[bool, float]:
    """Order results by their inertia, but put last those that spend a segment on a few outliers."""
    sizes = np.bincount(result.labels, minlength=len(result.centres))
    return bool(sizes.min() < len(result.labels) // _SLIVER_RATIO), result.inertia
