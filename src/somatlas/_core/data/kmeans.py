"""Weighted k-means on the exact search: greedy k-means++ seeding, then Lloyd's iterations.

`kmeans` does the whole job under any `Metric`. `kmeans_plusplus` and `lloyd` know no metric, and serve callers that
bring their own costs or constraints.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from somatlas._core.batch.unit_sums import UnitSums, add_rows
from somatlas._core.data.sampling import importance_sample
from somatlas._core.devices.protocol import Block
from somatlas._core.devices.sparse.device import sum_by_winner
from somatlas._core.point_index import PointIndex
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.kd_order import sort_by_kd_tree
from somatlas._core.search.metrics import Metric
from somatlas._core.simd.jit import kernel
from somatlas._core.simd.vectors import LANES, aligned_empty, bits, first_bit, fma, least, load, minimum, zeros_like

_EUCLIDEAN = Metric()
_LEAST_SAMPLE, _SAMPLE_PER_CLUSTER = 8192, 256  # the starts compete on a sample of this size
_LEAST_POOL, _POOL_PER_CLUSTER = 2000, 4  # and seeding in rounds draws from one of this
_CANDIDATES_PER_SEED = 3
_MOST_UNORDERED = 8 * LANES  # more centres are searched faster in the order of a k-d tree


class KMeansResult(NamedTuple):
    centres: np.ndarray  # (n_clusters, n_features)
    labels: np.ndarray  # (n_rows,): each row's centre, or -1 if it cannot be placed
    inertia: float  # the weighted sum of the rows' costs
    costs: np.ndarray | None = None  # (n_rows,): each row's term of that sum


def kmeans(
    rows: np.ndarray | csr_array,
    n_clusters: int,
    weights: np.ndarray | None,
    rng: np.random.Generator,
    *,
    metric: Metric = _EUCLIDEAN,
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-5,
    seeding_rounds: int | None = None,
    n_threads: int = 1,
) -> KMeansResult:
    """Cluster dense or CSR `rows`, shape (n_rows, n_features), some of which must have a weight and a value.

    A row's cost is its squared distance, or under "cosine" and "tanimoto" the distance itself. NaN is a missing value.
    Of `n_init` starts, the one of least inertia is kept; where the rows are many, the starts run on an importance
    sample, and only the best goes on with all. `max_iter` and `tol` are those of `lloyd`. With too few distinct rows,
    some centres repeat others and stay empty.

    `seeding_rounds` draws the seeds in so many batches, as k-means|| does: a little worse than one by one, but fast for
    thousands of clusters.
    """
    data = _WeightedRows(rows, weights, metric, n_threads)
    n_samples = max(_LEAST_SAMPLE, _SAMPLE_PER_CLUSTER * n_clusters)
    sample = data.sample(n_samples, rng) if rows.shape[0] > 2 * n_samples else data

    def run_start() -> KMeansResult:
        if seeding_rounds is None:
            draws = rng.random((n_clusters, LANES))
            seeds = sample.take_filled(kmeans_plusplus(sample.write_costs, sample.weights, draws))
        else:
            pool = sample.sample(max(_LEAST_POOL, _POOL_PER_CLUSTER * n_clusters), rng)
            seeds = _seed_in_rounds(pool, n_clusters, seeding_rounds, rng)
        result = lloyd(sample.order_for_search(seeds), sample.assign, sample.update, max_iter, tol)
        return result if sample is data else data.assign(result.centres)

    best = min((run_start() for _ in range(n_init)), key=lambda result: result.inertia)
    if sample is not data:
        best = lloyd(data.update(best), data.assign, data.update, max_iter, tol)
    return data.unscale(best)


def lloyd(
    centres: np.ndarray,
    assign: Callable[[np.ndarray], KMeansResult],
    update: Callable[[KMeansResult], np.ndarray],
    max_iter: int = 300,
    tol: float = 0.0,
) -> KMeansResult:
    """Alternate between `assign`, which gives the rows to centres, and `update`, which returns the next centres.

    It ends when no label changes, or when the inertia falls by less than the share `tol`. A step that raises the
    inertia is undone, unless it is the first: under a metric other than the Euclidean, a mean need not be the best
    centre.
    """
    result = assign(centres)
    for iteration in range(max_iter):
        before, result = result, assign(update(result))
        if iteration and result.inertia > before.inertia:
            return before
        if np.array_equal(before.labels, result.labels) or 0 <= before.inertia - result.inertia < tol * before.inertia:
            break
    return result


def kmeans_plusplus(
    write_costs: Callable[[np.ndarray, np.ndarray], None],
    weights: np.ndarray,
    draws: np.ndarray,
    dtype: type[np.floating] = np.float64,
) -> np.ndarray:
    """Return the rows, shape (n_clusters,), that greedy k-means++ takes as seeds.

    Each seed is the best of `LANES` candidates, which are drawn by weight times cost under the seeds so far.
    ``write_costs(candidates, out)`` writes every row's finite cost under each candidate row into `out`, of shape
    (n_rows, LANES) and type `dtype`. `draws` are uniform random numbers, shape (n_clusters, LANES).
    """
    n_rows, seeds = len(weights), np.zeros(len(draws), np.intp)
    costs, least_costs = aligned_empty((n_rows, LANES), dtype), np.full(n_rows, np.inf, dtype)
    cumulative, factors = np.cumsum(weights, dtype=np.float64), weights.astype(dtype)
    for step, uniform in enumerate(draws):
        if not step:  # the first seed is left to chance, so that starts differ
            uniform = uniform[:1].repeat(LANES)
        elif not cumulative[-1]:  # every row is a seed
            seeds[step:] = seeds[0]
            break
        candidates = np.minimum(np.searchsorted(cumulative, uniform * cumulative[-1], side="right"), n_rows - 1)
        write_costs(candidates, costs)
        seeds[step] = candidates[_take_best_candidate(costs, factors, least_costs, cumulative)]
    return seeds


def average_groups(
    block: Block, labels: np.ndarray, fallback: np.ndarray, has_missing: bool, n_threads: int = 1
) -> np.ndarray:
    """Return the weighted mean of the dense or CSR rows with each label. Those with the label -1 are left out.

    The result is like `fallback`, (n_groups, n_features), which fills in where a group has no value.
    """
    if issparse(block.rows):
        by_feature, weights = sum_by_winner(block, labels, len(fallback))
        totals, weights = by_feature.T.toarray(), weights[:, None]
    else:
        sums = UnitSums.zeros(fallback, has_missing)
        add_rows(sums, block.rows, block.weights, labels, np.empty(0), has_missing, n_threads)
        totals, weights = np.hsplit(sums.totals, [fallback.shape[1]])
    return np.divide(totals, weights, out=fallback.astype(np.float64), where=weights > 0).astype(fallback.dtype)


@kernel
def _take_best_candidate(
    costs: np.ndarray, weights: np.ndarray, least_costs: np.ndarray, cumulative: np.ndarray
) -> int:
    """Return the column of `costs` that lowers the inertia most. Update `least_costs` and their weighted sums."""
    inertias = zeros_like(load(costs, 0))
    for row in range(np.uintp(len(costs))):
        inertias = fma(minimum(load(costs, row), least_costs[row]), weights[row], inertias)
    best, total = first_bit(bits(inertias == least(inertias))), 0.0
    for row in range(np.uintp(len(costs))):
        least_costs[row] = min(least_costs[row], costs[row, np.uintp(best)])
        total += np.float64(least_costs[row]) * weights[row]
        cumulative[row] = total
    return best


def _seed_in_rounds(pool: "_WeightedRows", n_clusters: int, n_rounds: int, rng: np.random.Generator) -> np.ndarray:
    """Return seeds, shape (n_clusters, n_features), by a greedy k-means++ that takes many at a time.

    Each round draws candidates by cost under the earlier seeds, and keeps those that save their own rows most.
    """
    seeds, odds = pool.mean[:0], pool.weights
    for rounds_left in range(n_rounds, 0, -1):
        wanted, (open_rows,) = -(-(n_clusters - len(seeds)) // rounds_left), np.nonzero(odds)
        if not wanted or not len(open_rows):
            break
        # The rows whose exponential clocks ring first are a draw without replacement in proportion to `odds`.
        clocks = np.log(rng.exponential(size=len(odds))[open_rows]) - np.log(odds[open_rows])
        drawn = pool.take_filled(open_rows[np.argsort(clocks)[: _CANDIDATES_PER_SEED * wanted]])
        fresh = drawn[list({row.tobytes(): index for index, row in enumerate(drawn)}.values())]
        if len(seeds):
            fresh = pool.order_for_search(fresh)
            nearest, costs = pool.measure_nearest(fresh)
            savings = np.bincount(nearest + 1, np.maximum(odds - pool.weights * costs, 0), len(fresh) + 1)[1:]
            fresh = fresh[np.argsort(-savings, kind="stable")]
        seeds = np.concatenate([seeds, fresh[:wanted]])
        if rounds_left > 1:
            costs = pool.weights * pool.measure_nearest(pool.order_for_search(fresh[:wanted]))[1]
            odds = costs if rounds_left == n_rounds else np.minimum(odds, costs)
    return seeds[np.arange(n_clusters) % len(seeds)]


class _WeightedRows:
    """The steps of k-means on some rows. Distances and weights are scaled to at most about 1, so nothing overflows."""

    def __init__(
        self, rows: np.ndarray | csr_array, weights: np.ndarray | None, metric: Metric, n_threads: int
    ) -> None:
        dtype = np.dtype(np.float32 if rows.dtype == np.float32 else np.float64)
        self.rows = rows.astype(dtype, copy=False) if issparse(rows) else read_only(rows, dtype)
        self._metric, self._n_threads = metric, n_threads
        self._power = 1 if metric.kind in ("cosine", "tanimoto") else 2
        self._weight_unit = 1.0 if weights is None else float(weights.max())
        self.weights = np.ones(rows.shape[0]) if weights is None else np.divide(weights, self._weight_unit, dtype=float)
        self.mean = self._average(np.zeros(rows.shape[0], np.intp), np.zeros((1, rows.shape[1]), dtype))
        distances = PointIndex(self.mean, metric, n_threads).nearest(self.rows)[1][:, 0]
        self.weights[np.isnan(distances)] = 0
        distances = np.where(self.weights > 0, np.abs(distances), 0)
        self._distance_unit = float(distances.max()) or 1.0
        self._costs_to_mean = self._to_costs(distances)

    def sample(self, n_samples: int, rng: np.random.Generator) -> "_WeightedRows":
        """Return an importance sample of at most `n_samples` different rows."""
        if len(self.weights) <= n_samples:
            return self
        indices, weights = importance_sample(self._costs_to_mean, self.weights, n_samples, int(rng.integers(2**63)))
        indices, inverse = np.unique(indices, return_inverse=True)
        return _WeightedRows(self.rows[indices], np.bincount(inverse, weights), self._metric, self._n_threads)

    def take_filled(self, indices: np.ndarray) -> np.ndarray:
        """Return some rows as a dense array, with the mean for their missing values."""
        rows = self.rows[indices]
        return rows.toarray() if issparse(rows) else np.where(np.isnan(rows), self.mean, rows)

    def order_for_search(self, centres: np.ndarray) -> np.ndarray:
        return sort_by_kd_tree(centres, self._metric) if len(centres) > _MOST_UNORDERED else centres

    def write_costs(self, candidates: np.ndarray, out: np.ndarray) -> None:
        search = PointIndex(self.take_filled(candidates), self._metric, self._n_threads)
        self._to_costs(search.distances(self.rows), out)

    def measure_nearest(self, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's nearest centre and its cost there, both of shape (n_rows,)."""
        labels, distances = PointIndex(centres, self._metric, self._n_threads).nearest(self.rows)
        return labels[:, 0], self._to_costs(distances[:, 0])

    def assign(self, centres: np.ndarray) -> KMeansResult:
        labels, costs = self.measure_nearest(centres)
        costs *= self.weights
        return KMeansResult(centres, labels, float(costs.sum()), costs)

    def update(self, result: KMeansResult) -> np.ndarray:
        """Return the clusters' means. An empty cluster moves to one of the rows that cost most."""
        assert result.costs is not None
        centres = self._average(result.labels, result.centres)
        (empty,) = np.nonzero(np.bincount(result.labels + 1, self.weights, len(centres) + 1)[1:] == 0)
        if len(empty) and result.costs.any():
            empty = empty[: np.count_nonzero(result.costs)]
            centres[empty] = self.take_filled(np.argsort(-result.costs, kind="stable")[: len(empty)])
        return centres

    def unscale(self, result: KMeansResult) -> KMeansResult:
        """Return `result` with its costs in the caller's units."""
        assert result.costs is not None
        with np.errstate(over="ignore"):
            costs = (result.costs ** (1 / self._power) * self._distance_unit) ** self._power * self._weight_unit
            return result._replace(costs=costs, inertia=float(costs.sum()))

    @cached_property
    def _has_missing(self) -> bool:
        return not issparse(self.rows) and bool(np.isnan(self.rows.min()))

    def _average(self, labels: np.ndarray, fallback: np.ndarray) -> np.ndarray:
        return average_groups(Block(self.rows, self.weights), labels, fallback, self._has_missing, self._n_threads)

    def _to_costs(self, distances: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        costs = np.divide(distances, self._distance_unit, out=out, dtype=np.float64)
        np.fmax(costs, 0, out=costs)  # a row that cannot be placed costs nothing
        np.minimum(costs, 1e100, out=costs)  # only one without weight lies so far out
        return np.square(costs, out=costs) if self._power == 2 else costs
