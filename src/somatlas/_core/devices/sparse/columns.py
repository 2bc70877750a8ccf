"""A transposed codebook, in which a row's non-zero meets all the units in one contiguous *line*."""

from typing import NamedTuple

import numpy as np

from somatlas._core.simd.jit import kernel
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import aligned_empty, padded


class TransposedCodebook(NamedTuple):
    lines: np.ndarray  # (features, padded units); the padding is zero
    n_units: int

    @classmethod
    def of(cls, codebook: np.ndarray, n_threads: int) -> "TransposedCodebook":
        n_units, n_features = codebook.shape
        lines = aligned_empty((n_features, padded(n_units)), codebook.dtype.type)
        given = np.require(codebook, None, ["C", "W"])

        def task(start: int, stop: int) -> None:
            _transpose(given, lines, start, stop, n_units)
            lines[start:stop, n_units:] = 0

        run_spans(task, n_features, n_threads, cost=16 * n_units)
        return cls(lines, n_units)

    def codebook(self, n_threads: int) -> np.ndarray:
        """Return a copy in the usual layout, (units, features)."""
        n_features = len(self.lines)
        result = np.empty((self.n_units, n_features), self.lines.dtype)

        def task(start: int, stop: int) -> None:
            _transpose(self.lines, result, start, stop, n_features)

        run_spans(task, self.n_units, n_threads, cost=16 * n_features)
        return result


@kernel
def _transpose(source: np.ndarray, target: np.ndarray, start: int, stop: int, width: int) -> None:
    """Set ``target[start:stop, :width] = source[:width, start:stop].T``, in squares that stay in the cache."""
    for top in range(start, stop, 64):
        for left in range(0, width, 64):
            for row in range(np.uintp(top), np.uintp(min(top + 64, stop))):
                for col in range(np.uintp(left), np.uintp(min(left + 64, width))):
                    target[row, col] = source[col, row]
