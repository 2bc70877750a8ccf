"""The least of a line of distances. NaN is passed over, and ties go to the first place."""

from typing import Any

import numpy as np

from somatlas._core.simd import vectors
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.vectors import LANES, bits, first_bit, load, load_some, minimum, store, where

MOST_INSERTED = 128  # kernels keep their nearest units in order by insertion, which is slow for more
MOST_BY_LANES = LANES // 2  # for more, `within_lanes` gives too loose a bound


def least(matrix: np.ndarray, units: np.ndarray, distances: np.ndarray) -> None:
    """Write the places and the values of each line's k least, in order; -1 and NaN where there are fewer."""
    k = units.shape[1]
    if k > MOST_INSERTED:
        units[:] = np.argsort(matrix, axis=1, kind="stable")[:, :k]
        distances[:] = np.take_along_axis(matrix, units, 1)
        units[np.isnan(distances)] = -1
        return
    if k == 1:
        bounds = np.fmin.reduce(matrix, 1)
    else:  # a few lines at a time, since a large copy would fault its pages in anew each time
        bounds, length = np.empty(len(matrix), matrix.dtype), max(1, 2**14 // matrix.shape[1])
        for start in range(0, len(matrix), length):
            bounds[start : start + length] = np.partition(matrix[start : start + length], k - 1)[:, k - 1]
    _least(matrix, np.fmin(bounds, np.inf), units, distances)


@inlined
def lane_minima(values: np.ndarray, n_units: int) -> Any:
    """The least of the units' values in each lane. `values` is padded, and is written past the last unit."""
    store(values, n_units, np.inf)
    even = odd = load(values, n_units)
    for start in range(0, n_units - LANES, 2 * LANES):  # two chains, as each step waits for the last
        even, odd = minimum(load(values, start), even), minimum(load(values, start + LANES), odd)
    return minimum(load(values, (n_units - 1) & -LANES), minimum(even, odd))


@inlined
def within_lanes(minima: Any, k: int) -> float:
    """A value that at least `k` units do not exceed, given each lane's least: k lanes hold k different units."""
    for _ in range(1, k):
        minima = where(minima == vectors.least(minima), np.inf, minima)
    return vectors.least(minima)


@inlined
def least_value(values: np.ndarray, n_units: int) -> float:
    return vectors.least(lane_minima(values, n_units))


@inlined
def lowest(values: np.ndarray, n_units: int) -> int:
    """The first unit with the least value; -1 if none is finite. `values` is padded."""
    low = least_value(values, n_units)
    if low < np.inf:
        for start in range(0, n_units, LANES):
            found = bits(load(values, start) == low)
            if found:
                return start + first_bit(found)
    return -1


@inlined
def insert(units: np.ndarray, values: np.ndarray, row: int, taken: int, unit: int, value: float) -> None:
    """Sort a unit in among the `taken` that a row holds. What falls off the end is lost."""
    place = np.uintp(taken)
    while place:
        before = place - np.uintp(1)
        if values[row, before] < value or (values[row, before] == value and units[row, before] < unit):
            break
        if place < units.shape[1]:
            units[row, place], values[row, place] = units[row, before], values[row, before]
        place = before
    if place < units.shape[1]:
        units[row, place], values[row, place] = unit, value


@inlined
def present(count: int) -> int:
    """The bits of the lanes that hold the next `count` units."""
    return (1 << min(count, LANES)) - 1


@kernel
def _least(matrix: np.ndarray, bounds: np.ndarray, units: np.ndarray, distances: np.ndarray) -> None:
    n_units, k = matrix.shape[1], units.shape[1]
    for row in range(len(matrix)):
        found = 0
        for start in range(0, n_units, LANES):
            lanes = bits(load_some(matrix, (row, start), n_units - start) <= bounds[row]) & present(n_units - start)
            while lanes:
                unit = start + first_bit(lanes)
                insert(units, distances, row, min(found, k), unit, matrix[row, unit])
                lanes, found = lanes & (lanes - 1), found + 1
        for place in range(found, k):
            units[row, place], distances[row, place] = -1, np.nan
