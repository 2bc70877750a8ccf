"""Rows under a metric: their leaves, their inertia and their means. Every answer comes from the exact search."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from somatlas._core.data.kmeans import average_groups
from somatlas._core.devices.protocol import Block
from somatlas._core.point_index import PointIndex
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.metrics import Metric
from somatlas._core.search.normalization import normalize_points
from somatlas.methods.tree.structure import BinaryTree

NO_ROWS = "No row of X can be placed: each has only missing values, no weight, or no direction."
_BLOCK_VALUES = 2**22  # a descent copies this many values at a time


class LeafAssignment(NamedTuple):
    leaves: np.ndarray  # (n_rows,): each row's leaf, counted from the left, or -1 if it cannot be placed
    distances: np.ndarray  # (n_rows,): to that leaf, or NaN


@dataclass(frozen=True, eq=False)
class MetricRows:
    """Weighted rows, with the way in which they find their leaves. Centroids have the shape (n_leaves, n_features)."""

    values: np.ndarray  # (n_rows, n_features): read-only floats in C order; NaN is a missing value
    weights: np.ndarray | None  # (n_rows,)
    metric: Metric
    by_descent: bool  # from the root to the nearer child, rather than straight to the nearest leaf
    n_threads: int

    @cached_property
    def has_missing(self) -> bool:
        return bool(np.isnan(self.values.min()))

    @cached_property
    def mean(self) -> np.ndarray:
        """The centroid of all rows, (1, n_features)."""
        origin = np.zeros((1, self.values.shape[1]), self.values.dtype)
        return self.compute_centroids(np.zeros(len(self.values), np.intp), origin)

    def take(self, indices: np.ndarray) -> "MetricRows":
        weights = None if self.weights is None else self.weights[indices]
        return self.with_values(self.values[indices], weights)

    def with_values(self, values: np.ndarray, weights: np.ndarray | None = None) -> "MetricRows":
        """Return other rows with the same metric, rule and float type."""
        return replace(self, values=read_only(values, self.values.dtype), weights=weights)

    def find_nearest(self, centroids: np.ndarray) -> LeafAssignment:
        leaves, distances = self._index(centroids).nearest(self.values)
        return LeafAssignment(leaves[:, 0], distances[:, 0])

    def compute_distances(self, vectors: np.ndarray) -> np.ndarray:
        """Return the distance of every row to every vector, (n_rows, n_vectors)."""
        return self._index(vectors).distances(self.values)

    def assign(self, tree: BinaryTree) -> LeafAssignment:
        return self._descend(tree) if self.by_descent and tree.forks else self.find_nearest(tree.vectors[tree.leaves])

    def predict(self, tree: BinaryTree) -> np.ndarray:
        """Return each row's cluster, (n_rows,), or -1. The search is faster where it need not give distances."""
        if self.by_descent:
            return tree.get_labels(self.assign(tree).leaves)
        return tree.get_labels(self._index(tree.vectors[tree.leaves]).units(self.values)[:, 0])

    def compute_costs(self, distances: np.ndarray) -> np.ndarray:
        """Return each row's term of the inertia: its weight times its squared distance, or times 1 - similarity."""
        with np.errstate(over="ignore"):
            costs = distances if self.metric.kind in ("cosine", "tanimoto") else np.square(distances)
        costs = np.fmax(costs, 0)  # 0 for NaN
        return costs if self.weights is None else np.where(self.weights > 0, costs, 0) * self.weights

    def compute_inertia(self, assignment: LeafAssignment) -> float:
        return float(self.compute_costs(assignment.distances).sum())

    def compute_masses(self, leaves: np.ndarray, n_leaves: int) -> np.ndarray:
        """Return the weight of the rows in each leaf, (n_leaves,), given each row's leaf."""
        return np.bincount(leaves + 1, self.weights, n_leaves + 1)[1:].astype(np.float64)

    def compute_centroids(self, leaves: np.ndarray, fallback: np.ndarray) -> np.ndarray:
        """Return the mean of the rows in each leaf, or where they have no value that of the centroids `fallback`."""
        block = Block(self.values, self._mean_weights)
        return average_groups(block, leaves, fallback, self.has_missing, self.n_threads)

    def embed(self, vectors: np.ndarray) -> np.ndarray:
        """Return `vectors` in float64, and under the cosine with length 1, so that close points are alike."""
        if self.metric.kind != "cosine":
            return vectors.astype(np.float64)
        return np.nan_to_num(normalize_points(read_only(vectors, vectors.dtype), np.ones(vectors.shape[1]), False))

    @cached_property
    def _mean_weights(self) -> np.ndarray | None:
        """Each row's weight in a centroid. Under the cosine it is divided by its norm, as in spherical k-means."""
        shares = None if self.weights is None else self.weights / (self.weights.max() or 1)  # sums cannot overflow
        if self.metric.kind != "cosine":
            return shares
        norms = np.sqrt(np.einsum("ij,ij->i", self.values, self.values, dtype=np.float64))
        (unsafe,) = np.nonzero(~((norms > 1e-100) & (norms < 1e100)))  # missing values, or squares out of range
        values = self.values[unsafe].astype(np.float64)
        observed = np.maximum(np.count_nonzero(~np.isnan(values), axis=1), 1) / values.shape[1]
        norms[unsafe] = np.hypot.reduce(np.nan_to_num(values), axis=1, initial=0) / np.sqrt(observed)
        return np.where(norms > 0, 1 / np.maximum(norms, 1e-290), 0) * (1 if shares is None else shares)

    def _descend(self, tree: BinaryTree) -> LeafAssignment:
        """Send the rows from the root to a leaf, at each fork to the nearer child. A fork's rows go as one batch."""
        n_rows = len(self.values)
        length = max(1, _BLOCK_VALUES // self.values.shape[1])
        leaves, distances = np.full(n_rows, -1), np.full(n_rows, np.nan)
        for start in range(0, n_rows, length):
            stack = [(len(tree.labels) - 1, np.arange(start, min(start + length, n_rows)))]
            while stack:
                node, members = stack.pop()
                if tree.subtree_starts[node] == node:
                    leaves[members] = np.searchsorted(tree.leaves, node)
                elif len(members):
                    sides, distances[members] = self.take(members).find_nearest(tree.vectors[tree.children[node]])
                    stack += [(child, members[sides == side]) for side, child in enumerate(tree.children[node])]
        return LeafAssignment(leaves, distances)

    def _index(self, vectors: np.ndarray) -> PointIndex:
        return PointIndex(vectors.astype(self.values.dtype, copy=False), self.metric, self.n_threads)
