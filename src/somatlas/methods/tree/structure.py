"""A binary tree of vectors, with its nodes in post-order.

In that order the labels alone give the shape: a fork joins the two subtrees before it. A subtree is a run of nodes,
and taking out a leaf with its parent, or putting two leaves before one, leaves a valid tree.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

FORK = -1


@dataclass(frozen=True, eq=False)
class BinaryTree:
    """An immutable tree: every change returns a new one, so that an edit can be refused or undone."""

    labels: np.ndarray  # (n_nodes,): a leaf's cluster, or FORK
    vectors: np.ndarray  # (n_nodes, n_features)
    masses: np.ndarray  # (n_nodes,): the weight of the rows below
    pinned: np.ndarray  # (n_nodes,): whether training leaves the node where it is

    @classmethod
    def from_nodes(cls, vectors: np.ndarray) -> "BinaryTree":
        """Return the balanced tree of these nodes, in which each left child has half of the leaves, rounded up."""

        def list_labels(start: int, stop: int) -> list[int]:
            middle = (start + stop + 1) // 2
            return [start] if stop - start == 1 else [*list_labels(start, middle), *list_labels(middle, stop), FORK]

        n_nodes = len(vectors)
        return cls(np.array(list_labels(0, (n_nodes + 1) // 2)), vectors, np.zeros(n_nodes), np.zeros(n_nodes, bool))

    @classmethod
    def from_leaves(cls, centroids: np.ndarray) -> "BinaryTree":
        """Return the balanced tree with these leaves, from left to right, and each fork between its children."""
        tree = cls.from_nodes(np.zeros((2 * len(centroids) - 1, centroids.shape[1]), centroids.dtype))
        return tree.with_vectors(tree.leaves, centroids).with_fork_means()

    @cached_property
    def leaves(self) -> np.ndarray:
        """The leaves' node numbers from left to right, (n_leaves,)."""
        return np.flatnonzero(self.labels != FORK)

    @cached_property
    def subtree_starts(self) -> np.ndarray:
        """The first node of each node's subtree, which runs from there to the node itself."""
        starts: list[int] = []
        for node, label in enumerate(self.labels.tolist()):
            starts.append(starts[starts[node - 1] - 1] if label == FORK else node)
        return np.array(starts)

    @cached_property
    def children(self) -> np.ndarray:
        """Each node's left and right child, (n_nodes, 2), or -1 twice for a leaf."""
        rights = np.arange(len(self.labels)) - 1
        return np.where((self.labels == FORK)[:, None], np.stack([self.subtree_starts[rights] - 1, rights], axis=1), -1)

    @cached_property
    def forks(self) -> list[tuple[int, int, int]]:
        """Each (fork, left child, right child), from the bottom up."""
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

    def get_labels(self, positions: np.ndarray) -> np.ndarray:
        """Return the labels of leaves whose `positions` are counted from the left. -1 stays -1."""
        return np.append(self.labels[self.leaves], -1)[positions]

    def find_leaves(self, node: int) -> np.ndarray:
        return self.leaves[(self.subtree_starts[node] <= self.leaves) & (self.leaves <= node)]

    def find_path(self, node: int) -> np.ndarray:
        """Return the nodes from the root to `node`."""
        return np.flatnonzero((self.subtree_starts <= node) & (np.arange(len(self.labels)) >= node))[::-1]

    def sum_subtrees(self, amounts: np.ndarray) -> np.ndarray:
        """Add up the leaves' `amounts`, (n_leaves, ...), below each node. The result is (n_nodes, ...)."""
        sums = np.zeros((len(self.labels), *amounts.shape[1:]), amounts.dtype)
        sums[self.leaves] = amounts
        for node, left, right in self.forks:
            sums[node] = sums[left] + sums[right]
        return sums

    def average_leaves(self, leaves: np.ndarray) -> np.ndarray:
        """Return the mean of some leaves' vectors, weighted by their masses."""
        masses = self.masses[leaves]
        return np.average(self.vectors[leaves].astype(np.float64), axis=0, weights=masses if masses.any() else None)

    def with_masses(self, leaf_masses: np.ndarray) -> "BinaryTree":
        return replace(self, masses=self.sum_subtrees(leaf_masses))

    def with_fork_means(self) -> "BinaryTree":
        """Return the tree with each fork at the mean of its leaves."""
        vectors = self.vectors.astype(np.float64)
        masses = self.masses.tolist()
        for node, left, right in self.forks:
            share = masses[right] / masses[node] if masses[node] else 0.5
            vectors[node] = vectors[left] + share * (vectors[right] - vectors[left])
        return replace(self, vectors=vectors.astype(self.vectors.dtype))

    def with_vectors(self, nodes: np.ndarray | int, vectors: np.ndarray) -> "BinaryTree":
        changed = self.vectors.copy()
        changed[nodes] = vectors
        return replace(self, vectors=changed)

    def with_pin(self, leaf: int, pinned: bool) -> "BinaryTree":
        return replace(self, pinned=np.where(np.arange(len(self.labels)) == leaf, pinned, self.pinned))

    def move_leaf(self, leaf: int, vector: np.ndarray) -> "BinaryTree":
        """Return the tree with a leaf at `vector`. Each ancestor follows by the leaf's share of its rows."""
        above = self.find_path(leaf)[:-1]
        shares = self.masses[leaf] / np.where(self.masses[above] > 0, self.masses[above], np.inf)
        shift = np.subtract(vector, self.vectors[leaf], dtype=np.float64)
        return self.with_vectors(above, self.vectors[above] + shares[:, None] * shift).with_vectors(leaf, vector)

    def merge_leaves(self, leaves: np.ndarray) -> "BinaryTree":
        """Return the tree in which the leaf with the lowest label stands for all of `leaves`, at their mean."""
        kept, *others = leaves[np.argsort(self.labels[leaves])]
        tree = self.with_vectors(kept, self.average_leaves(leaves)).with_pin(kept, self.pinned[leaves].any())
        gone = np.isin(np.arange(len(self.labels)), others)
        empty = gone.copy()
        for node, left, right in self.forks:
            gone[node] = empty[left] or empty[right]  # a fork needs two sides
            empty[node] = empty[left] and empty[right]
        return tree._take(np.flatnonzero(~gone))

    def split_leaf(self, leaf: int, halves: np.ndarray, label: int) -> "BinaryTree":
        """Return the tree with `halves`, (2, n_features), below a fork in place of `leaf`. The second gets `label`."""
        tree = self.with_pin(leaf, False)._take(np.insert(np.arange(len(self.labels)), leaf, [leaf, leaf]))
        labels = np.insert(self.labels, leaf + 1, [label, FORK])
        return replace(tree, labels=labels).with_vectors(np.array([leaf, leaf + 1]), halves)

    def compute_colours(self) -> np.ndarray:
        """Return RGB colours, (n_nodes, 3), from three principal components. All are light enough for dark text."""
        scores = _project_on_principal_axes(self.vectors.astype(np.float64), 3)
        # Halfway between one scale for all, on which the later components would hardly show, and one for each.
        extents = np.abs(scores).max(axis=0)
        scores /= np.sqrt(np.maximum(extents * extents.max(), 1e-12))
        # The colour cube is rotated, so that the first two components change the hue and the third the lightness.
        rotation = np.array([[0.30, 0.02, -0.30], [0.12, -0.22, 0.12], [0.13, 0.13, 0.13]])
        return np.clip(np.array([0.70, 0.71, 0.70]) + scores @ rotation[: len(extents)], 0.3, 1)

    def _take(self, nodes: np.ndarray) -> "BinaryTree":
        return BinaryTree(self.labels[nodes], self.vectors[nodes], self.masses[nodes], self.pinned[nodes])


def _project_on_principal_axes(points: np.ndarray, count: int) -> np.ndarray:
    """Return PCA scores, (n_points, up to `count`), in no particular unit. Each axis's largest entry is positive."""
    centred = points - points.mean(axis=0)
    centred /= np.abs(centred).max() or 1
    axes = np.linalg.svd(centred, full_matrices=False).Vh[:count]
    # Rounded, so that of two entries that are equal but for their last digits the first decides.
    signs = np.sign(axes[np.arange(len(axes)), np.abs(axes).round(6).argmax(axis=1)])
    return centred @ axes.T * signs


def order_leaves(centroids: np.ndarray) -> np.ndarray:
    """Return the permutation under which the leaves below each fork of the balanced tree are alike.

    It is recursive bisection along the first principal axis. An odd number is cut where less squared error remains.
    """
    if len(centroids) == 1:
        return np.zeros(1, np.intp)
    order = np.argsort(_project_on_principal_axes(centroids, 1)[:, 0], kind="stable")
    half = (len(order) + 1) // 2
    if len(order) % 2:
        scaled = (centroids[order] - centroids[order[0]]) / (np.ptp(centroids, axis=0).max() or 1)
        forward, backward = (
            half * points[:half].var(0).sum() + (half - 1) * points[half:].var(0).sum()
            for points in (scaled, scaled[::-1])
        )
        order = order[::-1] if backward < forward * (1 - 1e-9) else order
    return np.concatenate([part[order_leaves(centroids[part])] for part in (order[:half], order[half:])])
