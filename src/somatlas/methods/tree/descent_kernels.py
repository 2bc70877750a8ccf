"""The published training step of the Neural N-Tree.

Nodes are in post-order, so the subtree of node u is ``firsts[u]`` to u, and its right child is ``u - 1``.
"""

from typing import NamedTuple

import numpy as np

from somatlas._core.simd.jit import inlined, kernel

KINDS = ("euclidean", "manhattan", "chebyshev", "cosine", "tanimoto")
_EUCLIDEAN, _MANHATTAN, _CHEBYSHEV, _COSINE, _TANIMOTO = range(len(KINDS))


class Shape(NamedTuple):
    firsts: np.ndarray
    depths: np.ndarray
    levels: np.ndarray  # of each node's subtree: 1 for a leaf
    free: np.ndarray  # whether each node may move


@kernel
def pull_subtree(values: np.ndarray, top: int, rate: float, shape: Shape, vectors: np.ndarray) -> None:
    """Move every node under `top` towards a row, the less the deeper it lies."""
    for node in range(shape.firsts[top], top + 1):
        share = min(1.0, rate * (shape.levels[top] + 1) / (shape.depths[node] - shape.depths[top] + 1))
        if shape.free[node]:
            vector = vectors[node]
            for j in range(np.uintp(len(values))):
                vector[j] += share * (values[j] - vector[j]) if values[j] == values[j] else 0.0


@inlined
def _remoteness(values: np.ndarray, vector: np.ndarray, kind: int, scale: float) -> float:
    """A number that orders vectors as their distances from a row do."""
    apart = product = length = 0.0
    for j in range(np.uintp(len(values))):
        if values[j] == values[j]:
            offset = abs(values[j] - vector[j]) * scale
            if kind == _MANHATTAN:
                apart += offset
            elif kind == _CHEBYSHEV:
                apart = max(apart, offset)
            else:
                apart += offset * offset
            if kind >= _COSINE:
                product += (values[j] * scale) * (vector[j] * scale)
                length += (vector[j] * scale) ** 2
    if kind == _COSINE:
        return -product / np.sqrt(length) if length else 0.0
    return apart / (apart + product) if kind == _TANIMOTO and apart else apart


@kernel
def descend(
    rows: np.ndarray, order: np.ndarray, rate: float, kind: int, scale: float, shape: Shape, vectors: np.ndarray
) -> None:
    """Take the rows in `order` from the root to a leaf. Times `scale`, their squares stay in range."""
    for row in order:
        values, node = rows[row], len(vectors) - 1
        pull_subtree(values, node, rate, shape, vectors)
        while shape.firsts[node] < node:
            left, right = shape.firsts[node - 1] - 1, node - 1
            to_left = _remoteness(values, vectors[left], kind, scale)
            node = right if _remoteness(values, vectors[right], kind, scale) < to_left else left
            pull_subtree(values, node, rate, shape, vectors)
