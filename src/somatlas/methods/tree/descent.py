"""The published rule: a row descends from the root to the nearer child, and moves the subtree of each node it passes.

A node at depth i within a subtree of L levels moves by the share ``min(1, rate * (L + 1) / (i + 1))`` of its way.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from somatlas._core.search.distances import DistanceKind, is_chebyshev, is_cosine, is_manhattan, is_ratio, is_tanimoto
from somatlas._core.search.metrics import call_metric
from somatlas._core.search.prescaling import choose_scale
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.threads import run_spans
from somatlas.methods.tree.online_kmeans import Schedule, shuffle_by_weight
from somatlas.methods.tree.rows import MetricRows
from somatlas.methods.tree.structure import BinaryTree

DEFAULT_SCHEDULE = Schedule(n_init=1, n_epochs=30, learning_rate=0.01)
METRICS = ("euclidean", "manhattan", "chebyshev", "cosine", "tanimoto")


class _NodeArrays(NamedTuple):
    """A `BinaryTree` for the kernels."""

    vectors: np.ndarray  # (n_nodes, n_features), float64, changed in place
    subtree_starts: np.ndarray  # (n_nodes,), like the rest
    depths: np.ndarray
    levels: np.ndarray  # of each node's subtree: 1 for a leaf
    pinned: np.ndarray


def grow_tree(
    rows: MetricRows, n_leaves: int, start: BinaryTree | None, schedule: Schedule, rng: np.random.Generator
) -> BinaryTree:
    """Return the best of the trees that are trained from `start`, or from random vectors in the rows' box."""
    values = rows.values if rows.weights is None else rows.values[rows.weights > 0]
    low, high = (np.nan_to_num(end.reduce(values)).astype(np.float64) for end in (np.fmin, np.fmax))

    def draw_tree() -> BinaryTree:
        return BinaryTree.from_nodes(rng.uniform(low, high, (2 * n_leaves - 1, len(low))).astype(values.dtype))

    trees = [train(start or draw_tree(), rows, schedule, rng, one_pass=False) for _ in range(schedule.n_init)]
    return min(trees, key=lambda tree: rows.compute_inertia(rows.assign(tree))) if len(trees) > 1 else trees[0]


def train(
    tree: BinaryTree, rows: MetricRows, schedule: Schedule, rng: np.random.Generator, one_pass: bool
) -> BinaryTree:
    """Return the tree after one shuffled epoch, or after all, at a constant rate."""
    levels = np.ones(len(tree.labels), np.intp)
    for node, left, right in tree.forks:
        levels[node] = 1 + max(levels[left], levels[right])
    vectors = tree.vectors.astype(np.float64)
    metric = rows.metric.kind
    rate = schedule.learning_rate
    nodes = _NodeArrays(vectors, tree.subtree_starts, tree.depths, levels, tree.pinned)
    scale = choose_scale(np.abs(vectors).max())

    def run_steps(start: int, stop: int) -> None:
        if not callable(metric):
            return _descend(rows.values, order[start:stop], rate, rows.metric.distance_kind, scale, nodes)
        for index in order[start:stop]:  # a kernel cannot call the user's function
            node = len(vectors) - 1
            _move_subtree(rows.values[index], node, rate, nodes)
            while tree.subtree_starts[node] < node:
                children = tree.children[node]
                node = children[call_metric(metric, rows.values[[index]], vectors[children]).argmin()]
                _move_subtree(rows.values[index], node, rate, nodes)

    for _ in range(1 if one_pass else schedule.n_epochs):
        order = shuffle_by_weight(rows, rng)
        run_spans(run_steps, len(order), 1, cost=40 * vectors.size)  # in short spans, so that Ctrl-C is answered
    return replace(tree, vectors=vectors.astype(tree.vectors.dtype))


@kernel
def _descend(
    rows: np.ndarray, order: np.ndarray, rate: float, kind: DistanceKind, scale: float, nodes: _NodeArrays
) -> None:
    """Train on ``rows[order]``. Values are multiplied by `scale`, so that their squares stay in range."""
    for index in order:
        row, node = rows[index], len(nodes.vectors) - 1
        _move_subtree(row, node, rate, nodes)
        while nodes.subtree_starts[node] < node:
            left, right = nodes.subtree_starts[node - 1] - 1, node - 1
            to_left = _reduced_distance(row, nodes.vectors[left], kind, scale)
            node = right if _reduced_distance(row, nodes.vectors[right], kind, scale) < to_left else left
            _move_subtree(row, node, rate, nodes)


@kernel
def _move_subtree(row: np.ndarray, top: int, rate: float, nodes: _NodeArrays) -> None:
    """Move `top` and every node below it towards the row's observed values."""
    for node in range(nodes.subtree_starts[top], top + 1):
        share = min(1.0, rate * (nodes.levels[top] + 1) / (nodes.depths[node] - nodes.depths[top] + 1))
        if not nodes.pinned[node]:
            vector = nodes.vectors[node]
            for j in range(np.uintp(len(row))):
                vector[j] += 0.0 if np.isnan(row[j]) else share * (row[j] - vector[j])


@inlined
def _reduced_distance(row: np.ndarray, vector: np.ndarray, kind: DistanceKind, scale: float) -> float:
    """Return a cheaper number that rises with the vector's distance from `row`, over its observed values."""
    total = dot = sq_norm = 0.0
    for j in range(np.uintp(len(row))):
        if not np.isnan(row[j]):
            difference = abs(row[j] - vector[j]) * scale
            if is_manhattan(kind):
                total += difference
            elif is_chebyshev(kind):
                total = max(total, difference)
            else:
                total += difference * difference
            if is_ratio(kind):
                dot += (row[j] * scale) * (vector[j] * scale)
                sq_norm += (vector[j] * scale) ** 2
    if is_cosine(kind):
        return -dot / np.sqrt(sq_norm) if sq_norm else 0.0
    return total / (total + dot) if is_tanimoto(kind) and total else total
