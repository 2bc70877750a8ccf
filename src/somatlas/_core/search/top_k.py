"""Selecting the k smallest of a row of distances. NaN is skipped, and ties go to the lowest index."""

import numpy as np

from somatlas._core.simd import vectors
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.vectors import LANES, Vector, bits, first_bit, load, load_some, minimum, store, where

MAX_K_BY_INSERTION = 128  # kernels keep their nearest units in order by insertion sort, which is slow for more
MAX_K_BY_LANES = LANES // 2  # for more, `bound_kth_smallest` is too loose


def select_top_k(matrix: np.ndarray, units: np.ndarray, distances: np.ndarray) -> None:
    """Write the columns and the values of each row's k smallest entries, in order; -1 and NaN where there are fewer.

    `matrix` has the shape (n_rows, n_units), and the outputs (n_rows, k).
    """
    k = units.shape[1]
    if k > MAX_K_BY_INSERTION:
        units[:] = np.argsort(matrix, axis=1, kind="stable")[:, :k]
        distances[:] = np.take_along_axis(matrix, units, 1)
        units[np.isnan(distances)] = -1
        return
    if k == 1:
        bounds = np.fmin.reduce(matrix, 1)
    else:  # a few rows at a time, since a large copy would fault its pages in anew each time
        bounds, length = np.empty(len(matrix), matrix.dtype), max(1, 2**14 // matrix.shape[1])
        for start in range(0, len(matrix), length):
            bounds[start : start + length] = np.partition(matrix[start : start + length], k - 1)[:, k - 1]
    _select_within_bounds(matrix, np.fmin(bounds, np.inf), units, distances)


@inlined
def find_lane_minima(values: np.ndarray, n_units: int) -> Vector:
    """Return the minimum of ``values[:n_units]`` in each lane. The 16 values after those are overwritten."""
    store(values, n_units, np.inf)
    even = odd = load(values, n_units)
    for start in range(0, n_units - LANES, 2 * LANES):  # two chains, as each step waits for the last
        even, odd = minimum(load(values, start), even), minimum(load(values, start + LANES), odd)
    return minimum(load(values, (n_units - 1) & -LANES), minimum(even, odd))


@inlined
def bound_kth_smallest(lane_minima: Vector, k: int) -> float:
    """Return an upper bound on the k-th smallest value: the minima of k lanes belong to k different units."""
    for _ in range(1, k):
        lane_minima = where(lane_minima == vectors.least(lane_minima), np.inf, lane_minima)
    return vectors.least(lane_minima)


@inlined
def find_minimum(values: np.ndarray, n_units: int) -> float:
    return vectors.least(find_lane_minima(values, n_units))


@inlined
def find_argmin(values: np.ndarray, n_units: int) -> int:
    """Return the first unit with the smallest of the padded `values`, or -1 if none is finite."""
    smallest = find_minimum(values, n_units)
    if smallest < np.inf:
        for start in range(0, n_units, LANES):
            lanes = bits(load(values, start) == smallest)
            if lanes:
                return start + first_bit(lanes)
    return -1


@inlined
def insert_sorted(units: np.ndarray, values: np.ndarray, row: int, n_held: int, unit: int, value: float) -> None:
    """Sort a unit in among the `n_held` of a row, by value and then by index. What falls off the end is lost."""
    rank = np.uintp(n_held)
    while rank:
        before = rank - np.uintp(1)
        if values[row, before] < value or (values[row, before] == value and units[row, before] < unit):
            break
        if rank < units.shape[1]:
            units[row, rank], values[row, rank] = units[row, before], values[row, before]
        rank = before
    if rank < units.shape[1]:
        units[row, rank], values[row, rank] = unit, value


@inlined
def mask_first_lanes(count: int) -> int:
    """Return an integer with a bit for each of the first `count` lanes."""
    return (1 << min(count, LANES)) - 1


@kernel
def _select_within_bounds(matrix: np.ndarray, bounds: np.ndarray, units: np.ndarray, distances: np.ndarray) -> None:
    n_units, k = matrix.shape[1], units.shape[1]
    for row in range(len(matrix)):
        n_held = 0
        for start in range(0, n_units, LANES):
            values = load_some(matrix, (row, start), n_units - start)
            lanes = bits(values <= bounds[row]) & mask_first_lanes(n_units - start)
            while lanes:
                unit = start + first_bit(lanes)
                insert_sorted(units, distances, row, min(n_held, k), unit, matrix[row, unit])
                lanes &= lanes - 1
                n_held += 1
        for rank in range(n_held, k):
            units[row, rank], distances[row, rank] = -1, np.nan
