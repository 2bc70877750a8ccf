"""A binary tree of vectors, with its nodes in post-order.

In that order the labels alone give the shape: a fork joins the two subtrees before it. A subtree is a run of nodes,
and taking out a leaf with its parent, or putting two leaves before one, leaves a valid tree.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

FORK = -1


@dataclass(frozen=True, eq=False)
class Branches:
    """Each array has an entry for each node. No array is changed in place, so an earlier tree stays as it was."""

    labels: np.ndarray  # a leaf's cluster, or FORK
    vectors: np.ndarray
    masses: np.ndarray  # the weight of the rows below
    pinned: np.ndarray

    @classmethod
    def balanced(cls, n_leaves: int, vectors: np.ndarray) -> "Branches":
        """The tree in which each left child has half of the leaves, rounded up."""

        def below(start: int, stop: int) -> list[int]:
            middle = (start + stop + 1) // 2
            return [start] if stop - start == 1 else [*below(start, middle), *below(middle, stop), FORK]

        return cls(np.array(below(0, n_leaves)), vectors, np.zeros(len(vectors)), np.zeros(len(vectors), bool))

    @classmethod
    def over(cls, leaves: np.ndarray, masses: np.ndarray) -> "Branches":
        """The balanced tree with these leaves, from left to right."""
        tree = cls.balanced(len(leaves), np.zeros((2 * len(leaves) - 1, leaves.shape[1]), leaves.dtype))
        return tree.with_vectors(tree.leaves, leaves).weighed(masses).averaged()

    @cached_property
    def leaves(self) -> np.ndarray:
        return np.flatnonzero(self.labels != FORK)

    @cached_property
    def firsts(self) -> np.ndarray:
        """The first node of each node's subtree."""
        firsts: list[int] = []
        for node, label in enumerate(self.labels.tolist()):
            firsts.append(firsts[firsts[node - 1] - 1] if label == FORK else node)
        return np.array(firsts)

    @cached_property
    def children(self) -> np.ndarray:
        """Each node's left and right child, or -1 twice for a leaf."""
        rights = np.arange(len(self.labels)) - 1
        return np.where((self.labels == FORK)[:, None], np.stack([self.firsts[rights] - 1, rights], axis=1), -1)

    @cached_property
    def forks(self) -> list[tuple[int, int, int]]:
        """Each fork with its children, after all the forks below it."""
        return [(node, left, right) for node, (left, right) in enumerate(self.children.tolist()) if left >= 0]

    @cached_property
    def parents(self) -> np.ndarray:
        parents = np.full(len(self.labels), -1)
        for node, left, right in self.forks:
            parents[left] = parents[right] = node
        return parents

    @cached_property
    def depths(self) -> np.ndarray:
        depths = np.zeros(len(self.labels), np.intp)
        for node, left, right in reversed(self.forks):
            depths[left] = depths[right] = depths[node] + 1
        return depths

    def clusters_at(self, places: np.ndarray) -> np.ndarray:
        """The labels of leaves that are counted from the left. -1 stays -1."""
        return np.append(self.labels[self.leaves], -1)[places]

    def leaves_under(self, node: int) -> np.ndarray:
        return self.leaves[(self.firsts[node] <= self.leaves) & (self.leaves <= node)]

    def path(self, node: int) -> np.ndarray:
        """The nodes from the root to `node`."""
        return np.flatnonzero((self.firsts <= node) & (np.arange(len(self.labels)) >= node))[::-1]

    def summed(self, amounts: np.ndarray) -> np.ndarray:
        """For each node, the sum of the `amounts` that the leaves below it have, given from left to right."""
        sums = np.zeros((len(self.labels), *amounts.shape[1:]), amounts.dtype)
        sums[self.leaves] = amounts
        for node, left, right in self.forks:
            sums[node] = sums[left] + sums[right]
        return sums

    def mean_of(self, leaves: np.ndarray) -> np.ndarray:
        """The mean of some leaves, each counting for its rows."""
        masses = self.masses[leaves]
        return np.average(self.vectors[leaves].astype(np.float64), axis=0, weights=masses if masses.any() else None)

    def weighed(self, masses: np.ndarray) -> "Branches":
        return replace(self, masses=self.summed(masses))

    def averaged(self) -> "Branches":
        """The tree with each fork at the mean of its leaves."""
        vectors, masses = self.vectors.astype(np.float64), self.masses.tolist()
        for node, left, right in self.forks:
            share = masses[right] / masses[node] if masses[node] else 0.5
            vectors[node] = vectors[left] + share * (vectors[right] - vectors[left])
        return replace(self, vectors=vectors.astype(self.vectors.dtype))

    def with_vectors(self, nodes: np.ndarray | int, vectors: np.ndarray) -> "Branches":
        changed = self.vectors.copy()
        changed[nodes] = vectors
        return replace(self, vectors=changed)

    def with_pin(self, leaf: int, pinned: bool) -> "Branches":
        return replace(self, pinned=np.where(np.arange(len(self.labels)) == leaf, pinned, self.pinned))

    def moved(self, leaf: int, vector: np.ndarray) -> "Branches":
        """The tree with a leaf at `vector`. Each ancestor follows by the leaf's share of its rows."""
        above = self.path(leaf)[:-1]
        shares = np.divide(
            self.masses[leaf], self.masses[above], out=np.zeros(len(above)), where=self.masses[above] > 0
        )
        shift = np.subtract(vector, self.vectors[leaf], dtype=np.float64)
        return self.with_vectors(above, self.vectors[above] + shares[:, None] * shift).with_vectors(leaf, vector)

    def merged(self, leaves: np.ndarray) -> "Branches":
        """The tree in which the leaf with the lowest label stands for all of `leaves`, at their mean."""
        kept, *others = leaves[np.argsort(self.labels[leaves])]
        tree = self.with_vectors(kept, self.mean_of(leaves)).with_pin(kept, self.pinned[leaves].any())
        gone = np.isin(np.arange(len(self.labels)), others)
        empty = gone.copy()
        for node, left, right in self.forks:
            gone[node], empty[node] = empty[left] or empty[right], empty[left] and empty[right]
        return tree._taken(np.flatnonzero(~gone))

    def divided(self, leaf: int, halves: np.ndarray, label: int) -> "Branches":
        """The tree with a fork in the place of `leaf`. Its left half keeps the label, and its right gets `label`."""
        tree = self.with_pin(leaf, False)._taken(np.insert(np.arange(len(self.labels)), leaf, [leaf, leaf]))
        labels = np.insert(self.labels, leaf + 1, [label, FORK])
        return replace(tree, labels=labels).with_vectors(np.array([leaf, leaf + 1]), halves)

    def colours(self) -> np.ndarray:
        """An RGB colour for each node, from three principal components. All are light enough for dark text."""
        places = np.zeros((len(self.labels), 3))
        found = components(self.vectors.astype(np.float64), 3)
        places[:, : found.shape[1]] = found
        # Halfway between one scale for all, on which the later components would hardly show, and one for each.
        reach = np.abs(places).max(axis=0)
        places /= np.sqrt(np.maximum(reach * reach.max(), 1e-12))
        # The cube of colours is turned, so that the first two components change the hue and the third the lightness.
        turn = np.array([[0.30, 0.02, -0.30], [0.12, -0.22, 0.12], [0.13, 0.13, 0.13]])
        return np.clip(np.array([0.70, 0.71, 0.70]) + places @ turn, 0.3, 1)

    def _taken(self, nodes: np.ndarray) -> "Branches":
        return Branches(self.labels[nodes], self.vectors[nodes], self.masses[nodes], self.pinned[nodes])


def components(points: np.ndarray, count: int) -> np.ndarray:
    """The points' first principal components, in no particular unit. Each axis's largest entry is positive."""
    offsets = points - points.mean(axis=0)
    offsets /= np.abs(offsets).max() or 1
    axes = np.linalg.svd(offsets, full_matrices=False).Vh[:count]
    # Rounded, so that of two entries that are equal but for their last digits the first decides.
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).round(6).argmax(axis=1)])
    return offsets @ axes.T * signs


def side_by_side(points: np.ndarray, which: np.ndarray | None = None) -> list[int]:
    """The order of leaves in which those under one fork of the balanced tree are alike.

    They are sorted along their first principal axis and cut from whichever end leaves less squared error.
    """
    which = np.arange(len(points)) if which is None else which
    if len(which) == 1:
        return which.tolist()
    order, half = which[np.argsort(components(points[which], 1)[:, 0], kind="stable")], (len(which) + 1) // 2
    if len(which) % 2:
        own = (points[order] - points[order[0]]) / (np.ptp(points[order], axis=0).max() or 1)
        forward, backward = (
            half * p[:half].var(0).sum() + (half - 1) * p[half:].var(0).sum() for p in (own, own[::-1])
        )
        order = order[::-1] if backward < forward * (1 - 1e-9) else order
    return [*side_by_side(points, order[:half]), *side_by_side(points, order[half:])]
