"""A transposed codebook, in which a row's non-zero meets all the units in one contiguous *line*."""

from typing import NamedTuple

import numpy as np

from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import aligned_empty, padded

_BLOCK = 256


class TransposedCodebook(NamedTuple):
    lines: np.ndarray  # (features, padded units); the padding is zero
    n_units: int

    @classmethod
    def of(cls, codebook: np.ndarray, n_threads: int) -> "TransposedCodebook":
        n_units, n_features = codebook.shape
        lines = aligned_empty((n_features, padded(n_units)), codebook.dtype.type)
        _transpose(codebook, lines[:, :n_units], n_threads)
        lines[:, n_units:] = 0
        return cls(lines, n_units)

    def codebook(self, n_threads: int) -> np.ndarray:
        """Return a copy in the usual layout, (units, features)."""
        result = np.empty((self.n_units, len(self.lines)), self.lines.dtype)
        _transpose(self.lines[:, : self.n_units], result, n_threads)
        return result


def _transpose(source: np.ndarray, target: np.ndarray, n_threads: int) -> None:
    """Set ``target[:] = source.T``, in blocks that stay in the cache."""

    def task(start: int, stop: int) -> None:
        for first in range(0, len(source), _BLOCK):
            target[start:stop, first : first + _BLOCK] = source[first : first + _BLOCK, start:stop].T

    run_spans(task, len(target), n_threads, cost=16 * len(source), longest=_BLOCK)
