"""One look at all the rows before training: their range, their mean, and their distances from it."""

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

LOW, HIGH, SUM, WEIGHT, GAPS = range(5)
PIECE_VALUES = 2**17


def piece_rows(n_features: int) -> int:
    """The rows in a piece. Pieces are cut by size alone, so that their sums do not depend on the thread count."""
    return max(32, PIECE_VALUES // n_features)


def survey(rows: np.ndarray, weights: np.ndarray | None, n_threads: int) -> np.ndarray:
    """Each feature's LOW, HIGH, weighted SUM, observed WEIGHT and number of GAPS, for each piece of the rows."""
    length = piece_rows(rows.shape[1])
    pieces = np.empty((-(-len(rows) // length), 5, padded(rows.shape[1])))
    given = NO_WEIGHTS if weights is None else weights

    def task(start: int, stop: int) -> None:
        span = slice(start * length, stop * length)
        _survey(rows[span], given[span], length, pieces[start:stop])

    run_spans(task, len(pieces), n_threads, cost=16 * PIECE_VALUES)
    return pieces[:, :, : rows.shape[1]]


def squared_offsets(rows: np.ndarray, centre: np.ndarray, gains: np.ndarray, n_threads: int) -> np.ndarray:
    """The squared length of ``(row - centre) * gains`` for each row, gaps left out."""
    result = np.empty(len(rows))

    def task(start: int, stop: int) -> None:
        _squared_offsets(rows[start:stop], centre, gains, result[start:stop])

    run_spans(task, len(rows), n_threads, cost=12 * rows.shape[1])
    return result


def merged(pieces: np.ndarray) -> np.ndarray:
    """The `survey` of several pieces as that of one."""
    if len(pieces) == 1:
        return pieces[0].copy()
    return np.concatenate([pieces[:, :HIGH].min(0), pieces[:, HIGH:SUM].max(0), pieces[:, SUM:].sum(0)])


@kernel
def _survey(rows: np.ndarray, weights: np.ndarray, length: int, pieces: np.ndarray) -> None:
    n_rows, n_features = rows.shape
    for piece in range(len(pieces)):
        found = pieces[piece]
        found[LOW], found[HIGH], found[SUM:] = np.inf, -np.inf, 0.0
        last = min((piece + 1) * length, n_rows)
        for first in range(piece * length, last, 16):
            for start in range(0, n_features, LANES):
                low, high = load(found, (LOW, start)), load(found, (HIGH, start))
                sums, mass, gaps = load(found, (SUM, start)), load(found, (WEIGHT, start)), load(found, (GAPS, start))
                for row in range(np.uintp(first), np.uintp(min(first + 16, last))):
                    weight = weights[row] if len(weights) else 1.0
                    prefetch(rows, (np.intp(row) + 16, start + AHEAD))
                    values = to_float64(load_some(rows, (row, start), n_features - start))
                    present = values == values
                    gaps = where(present, gaps, gaps + 1.0)
                    if weight > 0:
                        low, high = minimum(values, low), maximum(values, high)
                        sums, mass = (
                            where(present, fma(values, weight, sums), sums),
                            where(present, mass + weight, mass),
                        )
                store(found, (LOW, start), low)
                store(found, (HIGH, start), high)
                store(found, (SUM, start), sums)
                store(found, (WEIGHT, start), mass)
                store(found, (GAPS, start), gaps)


@kernel
def _squared_offsets(rows: np.ndarray, centre: np.ndarray, gains: np.ndarray, out: np.ndarray) -> None:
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
