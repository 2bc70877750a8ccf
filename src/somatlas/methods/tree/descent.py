"""The published rule: each row descends from the root, and moves the whole subtree of every node that it passes."""

from dataclasses import replace

import numpy as np

from somatlas._core.search.metrics import called
from somatlas._core.search.prescaling import scale_to
from somatlas._core.simd.threads import run_spans
from somatlas.methods.tree.descent_kernels import KINDS, Shape, descend, pull_subtree
from somatlas.methods.tree.nearest_leaf import epoch_order
from somatlas.methods.tree.rows import Rows
from somatlas.methods.tree.structure import Branches

STARTS, EPOCHS, RATE = 1, 30, 0.01


def random_tree(rows: Rows, n_leaves: int, rng: np.random.Generator) -> Branches:
    """A balanced tree whose vectors lie anywhere in the box around the rows."""
    values = rows.values if rows.weights is None else rows.values[rows.weights > 0]
    low, high = (np.nan_to_num(end.reduce(values)).astype(np.float64) for end in (np.fmin, np.fmax))
    return Branches.balanced(n_leaves, rng.uniform(low, high, (2 * n_leaves - 1, len(low))).astype(values.dtype))


def train_by_descent(tree: Branches, rows: Rows, n_epochs: int, rate: float, rng: np.random.Generator) -> Branches:
    """Return the tree after some shuffled epochs."""
    levels = np.ones(len(tree.labels), np.intp)
    for node, left, right in tree.forks:
        levels[node] = 1 + max(levels[left], levels[right])
    shape, vectors = Shape(tree.firsts, tree.depths, levels, ~tree.pinned), tree.vectors.astype(np.float64)
    kind, scale = rows.metric.kind, scale_to(np.abs(vectors).max())

    def task(start: int, stop: int) -> None:
        if not callable(kind):
            descend(rows.values, order[start:stop], rate, KINDS.index(kind), scale, shape, vectors)
            return
        for row in order[start:stop]:
            node = len(vectors) - 1
            while node >= 0:
                pull_subtree(rows.values[row], node, rate, shape, vectors)
                children = tree.children[node]
                node = -1 if children[0] < 0 else children[called(kind, rows.values[[row]], vectors[children]).argmin()]

    for _ in range(n_epochs):
        order = epoch_order(rows.weights, len(rows.values), rng)
        run_spans(task, len(order), 1, cost=40 * vectors.size)
    return replace(tree, vectors=vectors.astype(tree.vectors.dtype))
