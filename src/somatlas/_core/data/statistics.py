"""Feature statistics of all the rows (range, sum, missing values), and the rows' squared distances from a centre."""

import numpy as np

from somatlas._core.batch.unit_sums import NO_WEIGHTS
from somatlas._core.simd.jit import kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import (
    AHEAD,
    LANES,
    fma,
    load,
    load_some,
    maximum,
    minimum,
    padded,
    prefetch,
    store,
    to_float64,
    total,
    where,
    zeros_like,
)

LOW, HIGH, SUM, WEIGHT, MISSING = range(5)
PIECE_VALUES = 2**17


def piece_rows(n_features: int) -> int:
    """Return the rows in a piece. Pieces are cut by size alone, so their sums do not depend on the thread count."""
    return max(32, PIECE_VALUES // n_features)


def summarize(rows: np.ndarray, weights: np.ndarray | None, n_threads: int) -> np.ndarray:
    """Return a summary of each piece of the rows, shape (n_pieces, 5, n_features).

    Its lines are LOW, HIGH, the weighted SUM, the WEIGHT of the observed values, and the number of MISSING ones.
    """
    length = piece_rows(rows.shape[1])
    pieces = np.empty((-(-len(rows) // length), 5, padded(rows.shape[1])))
    given = NO_WEIGHTS if weights is None else weights

    def task(start: int, stop: int) -> None:
        span = slice(start * length, stop * length)
        _summarize(rows[span], given[span], length, pieces[start:stop])

    run_spans(task, len(pieces), n_threads, cost=16 * PIECE_VALUES)
    return pieces[:, :, : rows.shape[1]]


def measure_sq_offsets(rows: np.ndarray, centre: np.ndarray, gains: np.ndarray, n_threads: int) -> np.ndarray:
    """Return the squared length of ``(row - centre) * gains``, shape (n_rows,), without missing values."""
    result = np.empty(len(rows))

    def task(start: int, stop: int) -> None:
        _measure_sq_offsets(rows[start:stop], centre, gains, result[start:stop])

    run_spans(task, len(rows), n_threads, cost=12 * rows.shape[1])
    return result


def merge_summaries(pieces: np.ndarray) -> np.ndarray:
    """Return the summary, shape (5, n_features), of all the `pieces` that `summarize` returned."""
    if len(pieces) == 1:
        return pieces[0].copy()
    return np.concatenate([pieces[:, :HIGH].min(0), pieces[:, HIGH:SUM].max(0), pieces[:, SUM:].sum(0)])


@kernel
def _summarize(rows: np.ndarray, weights: np.ndarray, length: int, pieces: np.ndarray) -> None:
    n_rows, n_features = rows.shape
    for piece in range(len(pieces)):
        summary = pieces[piece]
        summary[LOW], summary[HIGH], summary[SUM:] = np.inf, -np.inf, 0.0
        last = min((piece + 1) * length, n_rows)
        for first in range(piece * length, last, 16):
            for start in range(0, n_features, LANES):
                low, high = load(summary, (LOW, start)), load(summary, (HIGH, start))
                sums, weight_sums = load(summary, (SUM, start)), load(summary, (WEIGHT, start))
                n_missing = load(summary, (MISSING, start))
                for row in range(np.uintp(first), np.uintp(min(first + 16, last))):
                    weight = weights[row] if len(weights) else 1.0
                    prefetch(rows, (np.intp(row) + 16, start + AHEAD))
                    values = to_float64(load_some(rows, (row, start), n_features - start))
                    present = values == values
                    n_missing = where(present, n_missing, n_missing + 1.0)
                    if weight > 0:
                        low, high = minimum(values, low), maximum(values, high)
                        sums = where(present, fma(values, weight, sums), sums)
                        weight_sums = where(present, weight_sums + weight, weight_sums)
                store(summary, (LOW, start), low)
                store(summary, (HIGH, start), high)
                store(summary, (SUM, start), sums)
                store(summary, (WEIGHT, start), weight_sums)
                store(summary, (MISSING, start), n_missing)


@kernel
def _measure_sq_offsets(rows: np.ndarray, centre: np.ndarray, gains: np.ndarray, out: np.ndarray) -> None:
    n_rows, n_features = rows.shape
    for row in range(np.uintp(n_rows)):
        sums = zeros_like(load_some(centre, 0, n_features))
        for start in range(0, n_features, LANES):
            prefetch(rows, (row, start + AHEAD))
            left = n_features - start
            offsets = to_float64(load_some(rows, (row, start), left)) - load_some(centre, start, left)
            offsets = offsets * load_some(gains, start, left)
            sums = where(offsets == offsets, fma(offsets, offsets, sums), sums)
        out[row] = total(sums)
