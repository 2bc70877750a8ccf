"""The default rule, which is k-means beneath a tree: a row moves only its nearest leaf.

Several starts compete on an importance sample of the rows, and Lloyd's iterations refine the best on all of them.
Centroids have the shape (n_leaves, n_features).

A saved file of edits names its tree by a hash of the labels, so a change in what one seed gives makes such files stale.
"""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from somatlas._core.data.kmeans import KMeansResult, kmeans_plusplus, lloyd
from somatlas._core.data.sampling import systematic_sample
from somatlas._core.simd.jit import kernel
from somatlas._core.simd.threads import map_in_threads
from somatlas._core.simd.vectors import LANES
from somatlas.errors import InputError
from somatlas.methods.tree import online_kmeans
from somatlas.methods.tree.online_kmeans import Schedule
from somatlas.methods.tree.rows import NO_ROWS, MetricRows
from somatlas.methods.tree.structure import BinaryTree, order_leaves

DEFAULT_SCHEDULE = Schedule(n_init=5, n_epochs=15, learning_rate=0.05)
_MAX_ITERATIONS = 100
_TOLERANCE = 1e-4
_FEW_ROWS = 2000  # up to these, the iterations go on until no row changes its leaf


def grow_tree(
    rows: MetricRows, n_leaves: int, start: BinaryTree | None, schedule: Schedule, rng: np.random.Generator
) -> BinaryTree:
    """Return a balanced tree over k-means centroids. Those that are refined from a `start` keep its order."""
    if start is not None:
        return BinaryTree.from_leaves(_run_lloyd(rows, start.vectors[start.leaves]).centres)
    centroids = find_centroids(rows, n_leaves, schedule, rng)
    return BinaryTree.from_leaves(centroids[order_leaves(rows.embed(centroids))])


def train(
    tree: BinaryTree, rows: MetricRows, schedule: Schedule, rng: np.random.Generator, one_pass: bool
) -> BinaryTree:
    """Return the tree after Lloyd's iterations, or after one step of mini-batch k-means. Neither needs a schedule."""
    centroids, pinned = tree.vectors[tree.leaves], tree.pinned[tree.leaves]
    if not one_pass:
        return tree.with_vectors(tree.leaves, _run_lloyd(rows, centroids, pinned).centres)
    leaves = rows.find_nearest(centroids).leaves
    added = np.where(pinned, 0, rows.compute_masses(leaves, len(centroids)))
    shares = np.divide(added, added + tree.masses[tree.leaves], out=np.zeros(len(added)), where=added > 0)
    steps = shares[:, None] * (rows.compute_centroids(leaves, centroids) - centroids)
    return tree.with_vectors(tree.leaves, centroids + steps)


def find_centroids(rows: MetricRows, n_leaves: int, schedule: Schedule, rng: np.random.Generator) -> np.ndarray:
    """Return the centroids of the best start, refined on all rows."""
    return _run_lloyd(rows, _run_starts(rows, n_leaves, schedule, rng)).centres


def _run_starts(rows: MetricRows, n_leaves: int, schedule: Schedule, rng: np.random.Generator) -> np.ndarray:
    """Return the centroids of the start with the least inertia on a sample. Each start has a thread."""
    sample = _sample_rows(rows, max(4096, min(256 * n_leaves, 2**17), 16 * n_leaves), rng)
    if (clipped := _clip_fill_values(sample)) is not None:
        centroids = _run_starts(clipped, n_leaves, schedule, rng)
        return sample.compute_centroids(clipped.find_nearest(centroids).leaves, centroids)
    sample = replace(sample, n_threads=1)
    filled = np.where(np.isnan(sample.values), rows.mean, sample.values) if sample.has_missing else sample.values
    if rows.metric.kind in ("euclidean", "cosine"):
        start = online_kmeans.prepare_start(sample, filled, n_leaves, schedule, rng)
    else:
        start = partial(_run_batch_start, sample, filled)
    interrupted = threading.Event()  # only the main thread sees Ctrl-C, and the others must not finish their starts

    def check_interrupt() -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt

    def run(draws: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            return start(draws, check_interrupt)
        except KeyboardInterrupt:
            interrupted.set()
            raise

    draws = list(rng.random((schedule.n_init, n_leaves, LANES)))
    n_threads = 1 if callable(rows.metric.kind) else rows.n_threads
    try:
        results = map_in_threads(run, draws, n_threads, 40 * filled.size * (n_leaves + LANES))
    finally:
        interrupted.set()
    lowest = min(inertia for inertia, _ in results)
    return next(centroids for inertia, centroids in results if inertia <= lowest * (1 + 1e-6))  # ties go to the first


def _run_batch_start(
    sample: MetricRows, filled: np.ndarray, draws: np.ndarray, check_interrupt: Callable[[], None]
) -> tuple[float, np.ndarray]:
    """Run a start under a metric that has no online kernel: the same seeding, and then Lloyd's iterations."""
    assert sample.weights is not None
    scale = np.nanmax(np.abs(sample.compute_distances(filled[:1]))) or 1  # so that the costs fit in float32
    unweighted = replace(sample, weights=None)

    def write_costs(candidates: np.ndarray, out: np.ndarray) -> None:
        check_interrupt()
        out[:] = unweighted.compute_costs(sample.compute_distances(filled[candidates]) / scale).clip(0, 1e30)

    seeds = kmeans_plusplus(write_costs, sample.weights, draws, np.float32)
    result = _run_lloyd(sample, filled[seeds], check_interrupt=check_interrupt)
    return result.inertia, result.centres


def _run_lloyd(
    rows: MetricRows,
    centroids: np.ndarray,
    pinned: np.ndarray | None = None,
    check_interrupt: Callable[[], None] = lambda: None,
) -> KMeansResult:
    """Run Lloyd's iterations, in which an empty leaf moves to the row that adds most to the inertia.

    With a mask `pinned`, those leaves stay, and so do empty ones, since each has a meaning to the user by then.
    """
    tolerance = _TOLERANCE if len(rows.values) > _FEW_ROWS else 0
    inertias = []

    def assign(centroids: np.ndarray) -> KMeansResult:
        check_interrupt()
        leaves, distances = rows.find_nearest(centroids)
        costs = rows.compute_costs(distances)
        return KMeansResult(centroids, leaves, float(costs.sum()), costs)

    def update(result: KMeansResult) -> np.ndarray:
        old, leaves, inertia, costs = result
        assert costs is not None
        inertias.append(inertia)
        if tolerance and inertia > inertias[0]:  # means do not lower this metric's inertia, so one step is enough
            return old
        new = rows.compute_centroids(leaves, old)
        if pinned is not None:
            new[pinned] = old[pinned]
        elif len(empty := np.flatnonzero(rows.compute_masses(leaves, len(new)) == 0)):
            worst = np.argsort(-costs, kind="stable")[: min(len(empty), np.count_nonzero(costs))]
            new[empty[: len(worst)]] = np.where(np.isnan(rows.values[worst]), new[leaves[worst]], rows.values[worst])
        return new

    return lloyd(centroids, assign, update, _MAX_ITERATIONS, tolerance)


def _sample_rows(rows: MetricRows, n_samples: int, rng: np.random.Generator) -> MetricRows:
    """Return at most `n_samples` distinct rows, whose weights sum to 1 and stand for all rows that can be placed.

    Rows far from the mean are drawn more often and weigh less, so that a small, remote group is not missed. Duplicates
    are merged and sorted by hash, so on a small table neither order nor repeats in place of weights matter.
    """
    leaves, distances = rows.find_nearest(rows.mean)
    weights = np.where(leaves < 0, 0.0, 1.0 if rows.weights is None else rows.weights)
    (indices,) = np.nonzero(weights)
    if not len(indices):
        raise InputError(NO_ROWS)
    if len(indices) > n_samples:
        costs = rows.compute_costs(distances / (np.nanmax(np.abs(distances)) or 1))
        chances = weights / weights.sum() + costs / (costs.sum() or 1)
        indices = np.unique(systematic_sample(chances, n_samples, rng))
        weights[indices] /= np.minimum(1, chances[indices] * (n_samples / chances.sum()))
    values = rows.values[indices]
    hashes = np.empty(len(indices), np.uint64)
    _hash_rows(values.view(np.uint32), hashes)
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    totals = np.bincount(groups, weights[indices])
    return rows.with_values(values[firsts], totals / totals.sum())


@kernel
def _hash_rows(words: np.ndarray, out: np.ndarray) -> None:
    """Write a 64-bit multiplicative hash of each row of unsigned integers."""
    for row in range(len(words)):
        state = np.uint64(1)
        for word in words[row]:
            state = (state ^ np.uint64(word)) * np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(29)
        out[row] = state


def _clip_fill_values(sample: MetricRows) -> MetricRows | None:
    """Return the rows with fill values such as 1e37 clipped, since beside those float32 sees no other difference.

    A fill value is one of at most two distinct values that lie over 1e12 typical distances from the median. Without
    one, return None.
    """
    if sample.metric.kind not in ("euclidean", "manhattan", "chebyshev"):
        return None
    values = sample.values
    probes = np.nan_to_num(values[:15]).astype(np.float64)  # random rows, as they are sorted by hash
    median = np.sort(probes, 0)[len(probes) // 2]
    radius = 1e9 * np.median(np.abs(probes - median).max(1))
    if not 0 < 1e3 * radius < float(np.fmax.reduce(values, None)) - float(np.fmin.reduce(values, None)):
        return None
    if not 0 < len(np.unique(values[np.abs(values - median) > 1e3 * radius])) <= 2:
        return None
    return sample.with_values(values.clip(median - radius, median + radius), sample.weights)
