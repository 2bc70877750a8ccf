"""A codebook laid out by feature, so that a row's non-zero meets all the units in one line."""

import math
from typing import NamedTuple

import numpy as np

from somatlas._kernels.jit import kernel
from somatlas._kernels.search import read_only
from somatlas._kernels.threads import run_spans
from somatlas._kernels.vectors import LANES, absolute, aligned_empty, load, padded, store, to_float64

_MOST_PIECES = 16


class Columns(NamedTuple):
    lines: np.ndarray  # (features, padded units); the padding is zero
    n_units: int

    @classmethod
    def of(cls, codebook: np.ndarray, n_threads: int) -> "Columns":
        n_units, n_features = codebook.shape
        lines, given = (
            aligned_empty((n_features, padded(n_units)), codebook.dtype.type),
            np.require(codebook, None, ["C", "W"]),
        )

        def task(start: int, stop: int) -> None:
            _transpose(given, lines, start, stop, 0, n_units)
            lines[start:stop, n_units:] = 0

        run_spans(task, n_features, n_threads, cost=16 * n_units)
        return cls(lines, n_units)

    def codebook(self, n_threads: int) -> np.ndarray:
        """A copy in the usual layout, (units, features)."""
        n_features = len(self.lines)
        result = np.empty((self.n_units, n_features), self.lines.dtype)

        def task(start: int, stop: int) -> None:
            _transpose(self.lines, result, start, stop, 0, n_features)

        run_spans(task, self.n_units, n_threads, cost=16 * n_features)
        return result


class Sizes(NamedTuple):
    """Each unit's sum of squares, or of absolute values, after the gains.

    A sum is kept in two floats, so that the terms of a row's own features can be taken out again without cancellation.
    """

    high: np.ndarray
    low: np.ndarray
    gains: np.ndarray
    scale: float  # the power of two in the gains


def sizes_of(columns: Columns, gains: np.ndarray, squared: bool, n_threads: int) -> Sizes:
    """The units' sizes under `gains`, which are scaled if the sums would otherwise near the ends of the floats."""
    high, low = _sums(columns.lines, gains, squared, n_threads)
    if 1e-100 < high.max() < 1e100:
        return Sizes(high, low, gains, 1.0)
    largest = (np.maximum(columns.lines.max(1), -columns.lines.min(1)) * gains).max()
    scale = math.ldexp(1.0, min(-math.frexp(largest)[1], 900))
    return Sizes(*_sums(columns.lines, gains * scale, squared, n_threads), gains * scale, scale)


def _sums(lines: np.ndarray, gains: np.ndarray, squared: bool, n_threads: int) -> tuple[np.ndarray, np.ndarray]:
    # Pieces are cut by size alone, so that the sums do not depend on the thread count.
    length = max(256, -(-len(lines) // _MOST_PIECES))
    pieces, gains = np.zeros((-(-len(lines) // length), 2, lines.shape[1])), read_only(gains, gains.dtype)

    def task(start: int, stop: int) -> None:
        for piece in range(start, stop):
            span = slice(piece * length, (piece + 1) * length)
            _add_terms(lines[span], gains[span], squared, pieces[piece])

    run_spans(task, len(pieces), n_threads, cost=8 * length * lines.shape[1])
    sums = np.zeros((2, lines.shape[1]))
    _add_terms(pieces[:, 0].copy(), read_only(np.ones(len(pieces)), gains.dtype), False, sums)
    high, low = sums[0], sums[1] + pieces[:, 1].sum(0)
    return high + low, high - (high + low) + low


@kernel
def _add_terms(lines: np.ndarray, gains: np.ndarray, squared: bool, sums: np.ndarray) -> None:
    for feature in range(len(lines)):
        gain = gains[feature]
        for start in range(0, lines.shape[1], LANES):
            term = absolute(to_float64(load(lines, (feature, start))) * gain)
            if squared:
                term = term * term
            before = load(sums, (0, start))
            after = before + term
            taken = after - before
            store(sums, (0, start), after)
            store(sums, (1, start), load(sums, (1, start)) + ((before - (after - taken)) + (term - taken)))


@kernel
def _transpose(source: np.ndarray, target: np.ndarray, start: int, stop: int, first: int, last: int) -> None:
    """``target[start:stop, first:last] = source[first:last, start:stop].T``, in squares that stay in the cache."""
    for top in range(start, stop, 64):
        for left in range(first, last, 64):
            for row in range(np.uintp(top), np.uintp(min(top + 64, stop))):
                for col in range(np.uintp(left), np.uintp(min(left + 64, last))):
                    target[row, col] = source[col, row]
