"""The steps that place a tree's leaves: seeding, and moving the nearest leaf towards each row.

They work on float32 sketches, with one leaf to a lane. They only propose leaves, so they need not be exact.
"""

from typing import Any

import numpy as np

from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.vectors import (
    LANES,
    aligned_empty,
    bits,
    first_bit,
    fma,
    least,
    load,
    minimum,
    padded,
    store,
    where,
    zeros_like,
)

GROUP = 8  # rows find their leaves this many at a time, so that no search waits for the step before it
_FAR = 2.0**50  # where the spare lanes lie: beyond every sketch, and with a square that float32 holds
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


def tiles_of(points: np.ndarray, n_features: int) -> np.ndarray:
    """Sketches without gaps as (tiles, features, lanes), the features rounded up to a multiple of four."""
    width = -(-n_features // 4) * 4
    lanes = np.full((padded(len(points)), width), _FAR, np.float32)
    lanes[: len(points)] = points[:, :width]
    tiles = aligned_empty((len(lanes) // LANES, width, LANES))
    tiles[:] = lanes.reshape(-1, LANES, width).swapaxes(1, 2)
    return tiles


def follow(
    points: np.ndarray, gaps: bool, order: np.ndarray, rate: float, tiles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move the nearest leaf towards each of the points in `order`. Returns those leaves, and the squared distances."""
    winners, squares = np.empty(len(order), np.intp), np.empty(len(order), np.float32)
    _follow(points, gaps, order, np.float32(rate), tiles, _LANE_NUMBERS, np.empty(LANES, np.float32), winners, squares)
    return winners, squares


@inlined
def _offsets(points: np.ndarray, row: int, gaps: bool, tiles: np.ndarray, tile: int, feature: int) -> Any:
    offsets = load(tiles, (tile, feature)) - points[row, feature]
    return where(offsets == offsets, offsets, 0.0) if gaps else offsets


@inlined
def _squares(points: np.ndarray, row: int, gaps: bool, tiles: np.ndarray, tile: int) -> Any:
    a = b = c = d = zeros_like(load(tiles, 0))  # four sums, so that none waits for the one before
    for quarter in range(np.uintp(tiles.shape[1] // 4)):
        j = np.uintp(4) * quarter
        p, q = _offsets(points, row, gaps, tiles, tile, j), _offsets(points, row, gaps, tiles, tile, j + np.uintp(1))
        r = _offsets(points, row, gaps, tiles, tile, j + np.uintp(2))
        s = _offsets(points, row, gaps, tiles, tile, j + np.uintp(3))
        a, b, c, d = fma(p, p, a), fma(q, q, b), fma(r, r, c), fma(s, s, d)
    return (a + b) + (c + d)


@kernel
def _follow(
    points: np.ndarray,
    gaps: bool,
    order: np.ndarray,
    rate: float,
    tiles: np.ndarray,
    lane_numbers: np.ndarray,
    spare: np.ndarray,
    winners: np.ndarray,
    squares: np.ndarray,
) -> None:
    lanes = load(lane_numbers, 0)
    for first in range(0, len(order), GROUP):
        last = min(first + GROUP, len(order))
        for step in range(first, last):
            row = np.uintp(order[step])
            best, numbers = zeros_like(lanes) + np.inf, lanes
            for tile in range(len(tiles)):
                own = _squares(points, row, True, tiles, tile) if gaps else _squares(points, row, False, tiles, tile)
                best, numbers = minimum(own, best), where(best <= own, numbers, lanes + LANES * tile)
            store(spare, 0, numbers)
            squares[step] = square = least(best)
            winners[step] = spare[first_bit(bits(best == square))]
        for step in range(first, last if rate else first):
            row, won = np.uintp(order[step]), np.uintp(winners[step] // LANES)
            rates = where(lanes == np.float32(winners[step] % LANES), zeros_like(lanes) - rate, 0.0)
            for j in range(np.uintp(tiles.shape[1])):
                store(tiles, (won, j), fma(_offsets(points, row, gaps, tiles, won, j), rates, load(tiles, (won, j))))


@kernel
def candidate_squares(points: np.ndarray, gaps: bool, tiles: np.ndarray, out: np.ndarray) -> None:
    """Write each point's squared distances to the sixteen candidates of one tile."""
    for row in range(np.uintp(len(points))):
        store(out, row, _squares(points, row, True, tiles, 0) if gaps else _squares(points, row, False, tiles, 0))


@kernel
def take_best(costs: np.ndarray, weights: np.ndarray, nearest: np.ndarray, running: np.ndarray) -> int:
    """Return the candidate that lowers the weighted `costs` most. Lower `nearest` by it, and sum that in `running`."""
    totals = zeros_like(load(costs, 0))
    for row in range(np.uintp(len(costs))):
        totals = fma(minimum(load(costs, row), nearest[row]), weights[row], totals)
    best, total = first_bit(bits(totals == least(totals))), 0.0
    for row in range(np.uintp(len(costs))):
        nearest[row] = min(nearest[row], costs[row, np.uintp(best)])
        total += np.float64(nearest[row]) * weights[row]
        running[row] = total
    return best


@kernel
def fingerprints(words: np.ndarray, out: np.ndarray) -> None:
    """Write a 64-bit hash of each row of unsigned integers."""
    for row in range(len(words)):
        state = np.uint64(1)
        for word in words[row]:
            state = (state ^ np.uint64(word)) * np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(29)
        out[row] = state
