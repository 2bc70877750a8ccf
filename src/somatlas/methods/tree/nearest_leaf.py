"""The default rule, which is k-means beneath a tree: a row moves only its nearest leaf.

Several starts compete on an importance sample of the rows, and Lloyd's iterations refine the best on all of them.
Centroids have the shape (n_leaves, n_features).
"""

import numpy as np

from somatlas._core.data.kmeans import KMeansResult, kmeans, lloyd
from somatlas._core.data.sampling import importance_sample
from somatlas.errors import InputError
from somatlas.methods.tree.online_kmeans import Schedule, run_starts
from somatlas.methods.tree.rows import NO_ROWS, MetricRows
from somatlas.methods.tree.structure import BinaryTree, order_leaves

DEFAULT_SCHEDULE = Schedule(n_init=5, n_epochs=15, learning_rate=0.05)
_MAX_ITERATIONS, _TOLERANCE = 100, 1e-4
_FEW_ROWS = 2000  # up to these, the iterations go on until no row changes its leaf


def grow_tree(
    rows: MetricRows, n_leaves: int, start: BinaryTree | None, schedule: Schedule, rng: np.random.Generator
) -> BinaryTree:
    """Return a balanced tree over k-means centroids. Those that are refined from a `start` keep its order."""
    if start is not None:
        return BinaryTree.from_leaves(_refine_centroids(rows, start.vectors[start.leaves]))
    centroids = find_centroids(rows, n_leaves, schedule, rng)
    return BinaryTree.from_leaves(centroids[order_leaves(rows.embed(centroids))])


def train(
    tree: BinaryTree, rows: MetricRows, schedule: Schedule, rng: np.random.Generator, one_pass: bool
) -> BinaryTree:
    """Return the tree after Lloyd's iterations, or after one step of mini-batch k-means. Neither needs a schedule."""
    centroids, pinned = tree.vectors[tree.leaves], tree.pinned[tree.leaves]
    if not one_pass:
        return tree.with_vectors(tree.leaves, _refine_centroids(rows, centroids, pinned))
    leaves = rows.find_nearest(centroids).leaves
    added = np.where(pinned, 0, rows.compute_masses(leaves, len(centroids)))
    shares = np.divide(added, added + tree.masses[tree.leaves], out=np.zeros(len(added)), where=added > 0)
    steps = shares[:, None] * (rows.compute_centroids(leaves, centroids) - centroids)
    return tree.with_vectors(tree.leaves, centroids + steps)


def find_centroids(rows: MetricRows, n_leaves: int, schedule: Schedule, rng: np.random.Generator) -> np.ndarray:
    """Return the centroids of the best start, refined on all rows."""
    n_samples = max(4096, min(256 * n_leaves, 2**17), 16 * n_leaves)
    sample = _sample_rows(rows, n_samples, rng)
    clipped = _clip_fill_values(sample)
    if rows.metric.kind in ("euclidean", "cosine"):
        centroids = run_starts(clipped, n_leaves, schedule, rng)
    else:  # these metrics have no online kernel
        options = {"n_init": schedule.n_init, "max_iter": _MAX_ITERATIONS, "n_threads": rows.n_threads}
        result = kmeans(clipped.values, n_leaves, clipped.weights, rng, metric=rows.metric, tol=_TOLERANCE, **options)
        centroids = result.centres
    if clipped is not sample:
        centroids = sample.compute_centroids(clipped.find_nearest(centroids).leaves, centroids)
    return _refine_centroids(rows, centroids)


def _refine_centroids(rows: MetricRows, centroids: np.ndarray, pinned: np.ndarray | None = None) -> np.ndarray:
    """Run Lloyd's iterations, in which an empty leaf moves to the row that adds most to the inertia.

    With a mask `pinned`, those leaves stay, and so do empty ones, since each has a meaning to the user by then.
    """

    def assign(centroids: np.ndarray) -> KMeansResult:
        leaves, distances = rows.find_nearest(centroids)
        costs = rows.compute_costs(distances)
        return KMeansResult(centroids, leaves, float(costs.sum()), costs)

    def update(result: KMeansResult) -> np.ndarray:
        old, leaves, _, costs = result
        assert costs is not None
        new = rows.compute_centroids(leaves, old)
        if pinned is not None:
            new[pinned] = old[pinned]
        elif len(empty := np.flatnonzero(rows.compute_masses(leaves, len(new)) == 0)):
            worst = np.argsort(-costs, kind="stable")[: min(len(empty), np.count_nonzero(costs))]
            new[empty[: len(worst)]] = np.where(np.isnan(rows.values[worst]), new[leaves[worst]], rows.values[worst])
        return new

    return lloyd(centroids, assign, update, _MAX_ITERATIONS, _TOLERANCE if len(rows.values) > _FEW_ROWS else 0).centres


def _sample_rows(rows: MetricRows, n_samples: int, rng: np.random.Generator) -> MetricRows:
    """Return at most `n_samples` distinct rows, whose weights sum to 1 and stand for all rows that can be placed.

    Rows far from the mean are drawn more often and weigh less, so that a small, remote group is not missed. Duplicates
    are merged and the rows sorted, so on a small table neither their order nor repeats in place of weights matter.
    """
    leaves, distances = rows.find_nearest(rows.mean)
    weights = np.where(leaves < 0, 0.0, 1.0 if rows.weights is None else rows.weights / rows.weights.max())
    (indices,) = np.nonzero(weights)
    if not len(indices):
        raise InputError(NO_ROWS)
    weights, distances = weights[indices], np.abs(distances[indices], dtype=np.float64)
    if len(indices) > n_samples:
        scores = np.square(distances / (distances.max() or 1))
        drawn, weights = importance_sample(scores, weights, n_samples, int(rng.integers(2**63)))
        indices = indices[drawn]
    values = rows.values[indices]
    _, firsts, groups = np.unique(values.view(f"V{values[0].nbytes}")[:, 0], return_index=True, return_inverse=True)
    return rows.with_values(values[firsts], np.bincount(groups, weights) / weights.sum())


def _clip_fill_values(sample: MetricRows) -> MetricRows:
    """Return the rows with fill values such as 1e37 clipped, since beside those float32 sees no other difference.

    A fill value is one of at most two distinct values that lie over 1e12 typical distances from the median.
    """
    if sample.metric.kind not in ("euclidean", "manhattan", "chebyshev"):
        return sample
    values = sample.values
    probes = np.nan_to_num(values[np.random.default_rng(0).permutation(len(values))[:15]]).astype(np.float64)
    median = np.sort(probes, 0)[len(probes) // 2]
    radius = 1e9 * np.median(np.abs(probes - median).max(1))
    if not 0 < 1e3 * radius < float(np.fmax.reduce(values, None)) - float(np.fmin.reduce(values, None)):
        return sample
    if not 0 < len(np.unique(values[np.abs(values - median) > 1e3 * radius])) <= 2:
        return sample
    return sample.with_values(values.clip(median - radius, median + radius), sample.weights)
