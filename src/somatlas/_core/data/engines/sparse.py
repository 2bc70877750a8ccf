"""Rows in one CSR matrix in this process."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from somatlas._core.data.engines.memory import COPIED_VALUES, MemoryEngine
from somatlas._core.devices.protocol import Block, DeviceArray


class SparseEngine(MemoryEngine):
    """Its rows are a canonical CSR array, and so are its blocks, which are cut by their number of non-zeros."""

    @property
    def n_values(self) -> float:
        """How many values are stored; for a sample, an estimate."""
        return self._rows.nnz * self.n_rows / self._rows.shape[0]

    def like(self, rows: DeviceArray, weights: np.ndarray | None, indices: np.ndarray | None = None) -> Any:
        return (SparseEngine if issparse(rows) else MemoryEngine)(rows, weights, self.dtype, self.device, indices)

    def _iterate_blocks(self) -> Iterator[Block]:
        # A block costs a few numbers for each feature, and a row as much as a few non-zeros.
        length, starts = max(COPIED_VALUES, 8 * self.n_features), self._rows.indptr
        counts = np.diff(starts) if self._indices is None else starts[self._indices + 1] - starts[self._indices]
        cuts = np.flatnonzero(np.diff(np.cumsum(counts + 2, dtype=np.int64) // length)) + 1
        return (self.block(start, stop) for start, stop in pairwise([0, *cuts, self.n_rows]))

    def _slice(self, start: int, stop: int) -> csr_array:
        """Return consecutive rows. SciPy's own slices check every index."""
        rows, starts = self._rows, self._rows.indptr[start : stop + 1]
        if len(starts) == len(rows.indptr):
            return rows
        span = slice(starts[0], starts[-1])
        return csr_array((rows.data[span], rows.indices[span], starts - starts[0]), (len(starts) - 1, rows.shape[1]))

    def _may_copy(self, n_rows: int) -> bool:
        return n_rows * self.n_values <= COPIED_VALUES * self.n_rows

    def _convert(self, rows: csr_array) -> csr_array:
        return csr_array((rows.data.astype(self.dtype, copy=False), rows.indices, rows.indptr), rows.shape)
