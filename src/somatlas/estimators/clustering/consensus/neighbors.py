"""The nearest neighbours of some thousands of points among themselves, by blocked brute force.

The map's search is made for the nearest few of a smooth codebook. For 30 neighbours among rows its boxes rule out
little, and this loop takes a third of its time.
"""

import math
from typing import NamedTuple

import numpy as np

from somatlas._core.search.kd_order import order_by_kd_tree
from somatlas._core.simd.jit import inner, kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import (
    HAS_AVX512,
    LANES,
    aligned_empty,
    bits,
    first_bit,
    fma,
    load,
    load_bundle,
    store,
    zeros_like,
)

N_NEIGHBORS = 30
_BLOCK = 4 * LANES
_BUNDLE = 4 if HAS_AVX512 else 2  # vectors of sums for each of two points: as many as the registers hold
_NOWHERE = 1e18  # where the padding lies


class Neighbors(NamedTuple):
    """Each point's nearest other points, nearest first. The first two arrays have the shape (n_points, k)."""

    indices: np.ndarray
    distances: np.ndarray
    densities: np.ndarray  # (n_points,): the least radius of a neighbour's neighbourhood, over that of its own

    def estimate_dimension(self) -> float:
        """Return the points' intrinsic dimension, from how fast the distances grow with the neighbours' rank."""
        k, logs = self.distances.shape[1], np.log(self.distances + 1e-30)
        close, wide = (
            math.log(far / near) / (np.median(logs[:, far - 1] - logs[:, near - 1]) + 1e-3)
            for near, far in ((2, 6), (k // 3, k))
        )
        # The wide view sees that a thick curve is a curve. But among small, tight groups it steps out of them.
        return float(max(1, wide, close if close > 5 else 1))

    def measure_clumping(self) -> float:
        """Return the median log ratio between the distances to a point's last neighbour and to its second."""
        near, far = np.maximum(self.distances[:, [1, -1]].T, 1e-30)
        return float(np.median(np.log(far / near)))


def find_neighbors(points: np.ndarray, n_threads: int, k: int = N_NEIGHBORS) -> Neighbors:
    """Return the neighbours of float32 `points`, shape (n_points, n_dims), of which there are two or more."""
    (n_points, n_dims), order = points.shape, order_by_kd_tree(points)
    n_blocks, k = -(-n_points // _BLOCK), min(k, n_points - 1)
    padded = np.pad(points[order], ((0, n_blocks * _BLOCK - n_points), (0, 0)), constant_values=_NOWHERE)
    blocks = aligned_empty((n_blocks, n_dims, _BLOCK))
    blocks[:] = padded.reshape(n_blocks, _BLOCK, n_dims).swapaxes(1, 2)
    indices, squares = np.zeros((len(padded), k), np.int32), np.full((len(padded), k), np.inf, np.float32)
    squares[n_points:] = -1

    def task(start: int, stop: int) -> None:
        _search_blocks(padded, blocks, start, stop, aligned_empty((2, _BLOCK)), indices, squares)

    run_spans(task, n_blocks, n_threads, cost=_BLOCK * n_points * (n_dims + 8), longest=8)
    back = np.argsort(order)
    indices, distances = order.astype(np.int32)[indices[back]], np.sqrt(squares[back])
    radii = distances[:, k // 2] + 1e-30
    return Neighbors(indices, distances, np.clip(radii[indices].min(1) / radii, 0.1, 1))


@kernel
def _search_blocks(
    points: np.ndarray,
    blocks: np.ndarray,
    start: int,
    stop: int,
    found: np.ndarray,
    indices: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Fill the sorted lists `indices` and `squares` of the points in the blocks from `start` to `stop`.

    `blocks`, shape (n_blocks, n_dims, 64), holds the `points` transposed. Those are in k-d order and the nearest blocks
    come first, so that few later points get into a list. `found`, shape (2, 64), is work space.
    """
    for home in range(start, stop):
        for step in range(len(blocks)):
            block = (home + (step + 1) // 2 * (1 if step % 2 else -1)) % len(blocks)
            for point in range(home * _BLOCK, (home + 1) * _BLOCK, 2):
                for lane in range(0, _BLOCK, _BUNDLE * LANES):
                    first = second = zeros_like(load_bundle(blocks, (block, 0, lane), _BUNDLE))
                    for dim in range(np.uintp(points.shape[1])):
                        others = load_bundle(blocks, (block, dim, lane), _BUNDLE)
                        to_first, to_second = others - points[point, dim], others - points[point + 1, dim]
                        first, second = fma(to_first, to_first, first), fma(to_second, to_second, second)
                    store(found, (0, lane), first)
                    store(found, (1, lane), second)
                for row in range(2):
                    limit, nearer = squares[point + row, -1], 0
                    for lane in range(0, _BLOCK, LANES):
                        nearer |= bits(load(found, (row, lane)) <= limit) << lane
                    while nearer:
                        lane = first_bit(nearer)
                        nearer &= nearer - 1
                        if block * _BLOCK + lane != point + row:
                            _insert(indices[point + row], squares[point + row], block * _BLOCK + lane, found[row, lane])


@inner
def _insert(indices: np.ndarray, squares: np.ndarray, index: int, square: float) -> None:
    slot = np.uintp(len(squares) - 1)
    if square < squares[slot]:
        one = np.uintp(1)
        while slot and squares[slot - one] > square:
            squares[slot], indices[slot] = squares[slot - one], indices[slot - one]
            slot -= one
        squares[slot], indices[slot] = square, index
