"""The search for a few rows, which reads the codebook as it lies and so has nothing to set up.

Distances summed in the rows' own type do not cancel, as they are sums of differences. They rule out every unit
beyond their rounding of the best, and `ranking` decides between the rest. Nothing is scaled, so a result near the ends
of float64 is not trusted: such rows, and those with infinity or no values, are left to `scan`.
"""

from functools import lru_cache
from typing import Any

import numpy as np

from somatlas._core.search.prescaling import ROUNDING, Prescaler
from somatlas._core.search.rerank import Ranking, across, conclude, exact, rank, step
from somatlas._core.search.top_k import MOST_BY_LANES, lane_minima, present, within_lanes
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.threads import WORTH_A_THREAD, run_spans
from somatlas._core.simd.vectors import (
    LANES,
    bits,
    count_bits,
    first_bit,
    like,
    load,
    load_some,
    padded,
    to_float64,
    where,
    zeros_like,
)

_START_VALUES, _ROW_VALUES = 2**20, 1500  # starting a `scan`, and settling a row here, in values measured meanwhile
FEW_ROWS = 4  # `all_distances` takes longer for each row than `matrix` does
_TOGETHER = 4  # units that share each load of a row
_FLOATS = np.dtype(np.float32), np.dtype(np.float64)
_UNDERFLOW = 1e-30
_TRUSTED = 1e-280, 1e280


def takes(rows: np.ndarray, codebook: np.ndarray) -> bool:
    """Whether the kernels can read a matrix of rows and any array as its codebook, as they stand."""
    alike = rows.shape[1:] == codebook.shape[1:] and rows.dtype in _FLOATS and codebook.dtype in _FLOATS
    return alike and codebook.flags.carray and (flags := rows.flags).c_contiguous and flags.aligned


def suits(n_rows: int, codebook: np.ndarray, k: int) -> bool:
    """Whether this is the fastest way to the `k` nearest units of so many rows."""
    n_units, n_features = codebook.shape
    n_rows -= 12 + min(n_features // 4, 60)  # building a tree takes as long as measuring these
    return k <= MOST_BY_LANES and n_rows * (n_units * (n_features + 2 * LANES) + _ROW_VALUES) < _START_VALUES


def nearest(
    rows: np.ndarray, codebook: np.ndarray, norm: Any, k: int, n_threads: int = 1
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's `k` nearest units, nearest first, and their distances; or None, if any row is left."""
    n_rows, (n_units, n_features) = len(rows), codebook.shape
    found = np.empty((n_rows, k), np.intp), np.empty((n_rows, k))
    rows = rows if rows.itemsize >= codebook.itemsize else rows.astype(codebook.dtype)
    sums, ones = np.empty((n_rows, n_units + LANES), rows.dtype), _ones(n_features)
    if n_rows * codebook.size < WORTH_A_THREAD:
        return found if _nearest(rows, codebook, norm, ones, sums, *found) else None

    def task(start: int, stop: int) -> None:
        done.append(_nearest(rows[start:stop], codebook, norm, ones, *(out[start:stop] for out in (sums, *found))))

    done: list[bool] = []
    run_spans(task, n_rows, n_threads, cost=codebook.size)
    return found if all(done) else None


def all_distances(rows: np.ndarray, codebook: np.ndarray, norm: Any, out: np.ndarray) -> bool:
    """Write the distance of every row to every unit into `out`, if this is the way to. Returns whether it was."""
    return len(rows) <= FEW_ROWS and _all_distances(rows, codebook, norm, _ones(rows.shape[1]), out)


@lru_cache(maxsize=8)
def _ones(n_features: int) -> np.ndarray:
    """The `features` of a frame without weights."""
    return np.ones((3, padded(n_features)))


@inlined
def _observed(rows: np.ndarray, row: int) -> int:
    count = rows.shape[1]
    for start in range(0, rows.shape[1], LANES):
        values = load_some(rows, (row, start), rows.shape[1] - start)
        count -= LANES - count_bits(bits(values == values))
    return count


@inlined
def _trusted(batch: Ranking, square: float) -> bool:
    """No square of float32 values is lost in float64, so between those, 0 is 0."""
    return square < _TRUSTED[1] and (square > _TRUSTED[0] or batch.rows.itemsize == batch.codebook.itemsize == 4)


@inlined
def _added(norm: Any, sums: Any, values: Any, rows: np.ndarray, codebook: np.ndarray, unit: int, start: int) -> Any:
    units = like(to_float64(load_some(codebook, (unit, start), rows.shape[1] - start)), rows)
    offsets = where(values == values, values - units, 0.0)
    return step(norm, sums, offsets, offsets)


@inlined
def _measure(rows: np.ndarray, codebook: np.ndarray, norm: Any, sums: np.ndarray) -> None:
    last, n_features = len(codebook) - 1, rows.shape[1]
    for a in range(0, len(codebook), _TOGETHER):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for row in range(len(rows)):
            to_a = to_b = to_c = to_d = zeros_like(load(sums, 0))
            for start in range(0, n_features, LANES):
                values = load_some(rows, (row, start), n_features - start)
                to_a = _added(norm, to_a, values, rows, codebook, a, start)
                to_b = _added(norm, to_b, values, rows, codebook, b, start)
                to_c = _added(norm, to_c, values, rows, codebook, c, start)
                to_d = _added(norm, to_d, values, rows, codebook, d, start)
            line = sums[row, a:]
            line[0], line[1] = across(norm, to_a), across(norm, to_b)
            line[2], line[3] = across(norm, to_c), across(norm, to_d)


@kernel
def _nearest(
    rows: np.ndarray,
    codebook: np.ndarray,
    norm: Any,
    ones: np.ndarray,
    sums: np.ndarray,
    units: np.ndarray,
    distances: np.ndarray,
) -> bool:
    batch = Ranking(rows, codebook, Prescaler(1.0, ones, norm), units, distances, np.False_)
    (n_units, n_features), k = codebook.shape, units.shape[1]
    growth = np.exp((n_features / 4 + 64) * ROUNDING)
    _measure(rows, codebook, norm, sums)
    for row in range(len(rows)):
        n_observed, found = _observed(rows, row), 0
        reach = within_lanes(lane_minima(sums[row], n_units), k) * growth + _UNDERFLOW
        for start in range(0, n_units * (n_observed > 0), LANES):
            lanes = bits(load(sums, (row, start)) <= reach) & present(n_units - start)
            while lanes:
                rank(batch, row, start + first_bit(lanes), min(found, k))
                lanes, found = lanes & (lanes - 1), found + 1
        if found < k or not (_trusted(batch, distances[row, 0]) and _trusted(batch, distances[row, k - 1])):
            return False
        conclude(batch, row, n_observed)
    return True


@kernel
def _all_distances(rows: np.ndarray, codebook: np.ndarray, norm: Any, ones: np.ndarray, out: np.ndarray) -> bool:
    batch = Ranking(rows, codebook, Prescaler(1.0, ones, norm), out, out, np.False_)
    for row in range(len(rows)):
        if _observed(rows, row) < rows.shape[1]:
            return False
        for unit in range(len(codebook)):
            square = exact(batch, row, unit)
            if not _trusted(batch, square):
                return False
            out[row, unit] = np.sqrt(square)
    return True
