"""Rows under a metric, and what a tree asks of them. Every answer comes from the exact search."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from somatlas._core.batch.unit_sums import UnitSums, add_rows
from somatlas._core.search.dispatch import Search, read_only
from somatlas._core.search.metrics import Metric
from somatlas._core.search.normalization import directions
from somatlas.methods.tree.structure import Branches

_BLOCK_VALUES = 2**22  # a descent copies this many values at a time


class Placement(NamedTuple):
    """Each row's leaf, counted from the left, and its distance. They are -1 and NaN if it cannot be placed."""

    leaves: np.ndarray
    distances: np.ndarray


@dataclass(frozen=True, eq=False)
class Rows:
    values: np.ndarray  # read-only floats in C order
    weights: np.ndarray | None
    metric: Metric
    n_threads: int

    @cached_property
    def gaps(self) -> bool:
        return bool(np.isnan(self.values.min()))

    @cached_property
    def lengths(self) -> np.ndarray:
        """Each row's Euclidean length, made up for its gaps."""
        lengths = np.sqrt(np.einsum("ij,ij->i", self.values, self.values, dtype=np.float64))
        (odd,) = np.nonzero(~((lengths > 1e-100) & (lengths < 1e100)))  # gaps, or squares out of range
        values = self.values[odd].astype(np.float64)
        shares = np.maximum(np.count_nonzero(values == values, axis=1), 1) / values.shape[1]
        lengths[odd] = np.hypot.reduce(np.nan_to_num(values), axis=1, initial=0) / np.sqrt(shares)
        return lengths

    @cached_property
    def pulls(self) -> np.ndarray | None:
        """Each row's say in a mean. Under the cosine a long row has no more than a short one."""
        shares = None if self.weights is None else self.weights / (self.weights.max() or 1)  # sums cannot overflow
        if self.metric.kind != "cosine":
            return shares
        inverses = (self.lengths > 0) / np.maximum(self.lengths, 1e-290)
        return inverses if shares is None else inverses * shares

    def take(self, which: np.ndarray, weights: np.ndarray | None = None) -> "Rows":
        """Some of the rows, with their own weights or with new ones."""
        weights = self.weights[which] if weights is None and self.weights is not None else weights
        return replace(self, values=read_only(self.values[which], self.values.dtype), weights=weights)

    def others(self, values: np.ndarray) -> "Rows":
        """Other rows under the same metric, without weights."""
        return replace(self, values=read_only(values, self.values.dtype), weights=None)

    def nearest(self, vectors: np.ndarray) -> Placement:
        found, distances = self._search(vectors).nearest(self.values)
        return Placement(found[:, 0], distances[:, 0])

    def distances(self, vectors: np.ndarray) -> np.ndarray:
        out = np.empty((len(self.values), len(vectors)))
        self._search(vectors).distances(self.values, out)
        return out

    def placed(self, tree: Branches, by_descent: bool) -> Placement:
        return self._descended(tree) if by_descent and tree.forks else self.nearest(tree.vectors[tree.leaves])

    def winners(self, tree: Branches, by_descent: bool) -> np.ndarray:
        """The `leaves` of `placed`, which are found sooner without their distances."""
        if by_descent:
            return self.placed(tree, by_descent).leaves
        return self._search(tree.vectors[tree.leaves]).units(self.values)[:, 0]

    def clusters(self, tree: Branches, by_descent: bool) -> np.ndarray:
        return tree.clusters_at(self.winners(tree, by_descent))

    def _descended(self, tree: Branches) -> Placement:
        """Where the rows end if each steps from the root to the nearer child, again and again."""
        n_rows, length = len(self.values), max(1, _BLOCK_VALUES // self.values.shape[1])
        result = Placement(np.full(n_rows, -1), np.full(n_rows, np.nan))
        for start in range(0, n_rows, length):
            waiting = [(len(tree.labels) - 1, np.arange(start, min(start + length, n_rows)))]
            while waiting:
                node, which = waiting.pop()
                if tree.firsts[node] == node:
                    result.leaves[which] = np.searchsorted(tree.leaves, node)
                elif len(which):
                    sides, result.distances[which] = self.take(which).nearest(tree.vectors[tree.children[node]])
                    waiting += [(child, which[sides == side]) for side, child in enumerate(tree.children[node])]
        return result

    def costs(self, distances: np.ndarray) -> np.ndarray:
        """What distances add to the inertia: their squares, unless they are 1 minus a similarity."""
        with np.errstate(over="ignore"):
            return distances if self.metric.kind in ("cosine", "tanimoto") else np.square(distances)

    def weighted_costs(self, distances: np.ndarray) -> np.ndarray:
        """Each row's part of the inertia."""
        costs = np.fmax(self.costs(distances), 0)  # none for NaN
        return costs if self.weights is None else np.where(self.weights > 0, costs, 0) * self.weights

    def inertia(self, placement: Placement) -> float:
        return float(self.weighted_costs(placement.distances).sum())

    def masses(self, placement: Placement, n_leaves: int) -> np.ndarray:
        return np.bincount(placement.leaves + 1, self.weights, n_leaves + 1)[1:].astype(np.float64)

    def means(self, leaves: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        """The mean of the rows in each leaf. Where they have no value, that of `otherwise` stands."""
        sums, n_features = UnitSums.zeros(otherwise, self.gaps), otherwise.shape[1]
        add_rows(sums, self.values, self.pulls, leaves, np.empty(0), self.gaps, self.n_threads)
        totals, weights = sums.totals[:, :n_features], sums.totals[:, n_features:]
        return np.divide(totals, weights, out=otherwise.astype(np.float64), where=weights > 0).astype(otherwise.dtype)

    def images(self, vectors: np.ndarray) -> np.ndarray:
        """Vectors as points that lie close together where the metric calls them alike."""
        if self.metric.kind != "cosine":
            return vectors.astype(np.float64)
        return np.nan_to_num(directions(read_only(vectors, vectors.dtype), np.ones(vectors.shape[1]), False))

    def _search(self, vectors: np.ndarray) -> Search:
        return self.metric.search(vectors.astype(self.values.dtype, copy=False), (1, len(vectors)), self.n_threads)
