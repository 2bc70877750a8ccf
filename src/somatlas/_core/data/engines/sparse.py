"""Rows in one CSR matrix in this process."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from somatlas._core.data.engines.memory import COPIED_VALUES, MemoryEngine
from somatlas._core.devices.cpu import Block


class SparseEngine(MemoryEngine):
    """Its rows are a canonical CSR array, and so are its blocks, which are cut by their number of non-zeros."""

    @property
    def n_values(self) -> float:
        """How many values are stored; for picked rows, an estimate."""
        return self._rows.nnz * self.n_rows / self._rows.shape[0]

    def like(self, rows: Any, weights: Any, picks: Any = None) -> Any:
        return (SparseEngine if issparse(rows) else MemoryEngine)(rows, weights, self.dtype, self.device, picks)

    def part(self, start: int, stop: int) -> Any:
        if self._picks is not None:
            return super().part(start, stop)
        return self.like(self._run(start, stop), None if self.weights is None else self.weights[start:stop])

    def _blocks(self) -> Iterator[Block]:
        # A block costs a few numbers for each feature, and a row as much as a few non-zeros.
        length, rows = max(COPIED_VALUES, 8 * self.n_features), self._rows
        counts = (
            np.diff(rows.indptr) if self._picks is None else rows.indptr[self._picks + 1] - rows.indptr[self._picks]
        )
        cuts = np.flatnonzero(np.diff(np.cumsum(counts + 2, dtype=np.int64) // length)) + 1
        for start, stop in pairwise([0, *cuts, self.n_rows]):
            part = self.part(start, stop)
            yield Block(self._ready(part._rows if part._picks is None else self._gather(part._picks)), part.weights)

    def _run(self, start: int, stop: int) -> csr_array:
        """Consecutive rows. SciPy's own slices check every index."""
        rows, starts = self._rows, self._rows.indptr[start : stop + 1]
        if len(starts) == len(rows.indptr):
            return rows
        span = slice(starts[0], starts[-1])
        return csr_array((rows.data[span], rows.indices[span], starts - starts[0]), (len(starts) - 1, rows.shape[1]))

    def _may_copy(self, n_rows: int) -> bool:
        return n_rows * self.n_values <= COPIED_VALUES * self.n_rows

    def _ready(self, rows: Any) -> Any:
        return csr_array((rows.data.astype(self.dtype, copy=False), rows.indices, rows.indptr), rows.shape)
