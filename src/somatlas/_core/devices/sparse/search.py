"""A codebook made ready for exact searches by sparse rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.devices.sparse import search_kernels
from somatlas._core.devices.sparse.byte_codebook import digest_of
from somatlas._core.devices.sparse.columns import Columns
from somatlas._core.search import brute_force, top_k
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.metrics import MATRIX_VALUES, METRICS, Metric, called
from somatlas._core.simd.threads import run_spans

# Rounding a codebook to bytes pays if its floats outgrow the cache, and each line is long and read a few times.
_CACHED_BYTES, _MANY_UNITS = 2**21, 128


def refuse_metric(kind: Any) -> None:
    if isinstance(kind, str) and kind in METRICS and kind not in search_kernels.KINDS:
        raise ValueError(
            f"X is sparse, which metric={kind!r} cannot take. "
            f"Use one of {', '.join(map(repr, search_kernels.KINDS))}, or pass X.toarray()."
        )


def densify_if_few(rows: csr_array, metric: Metric) -> csr_array | np.ndarray:
    """Return a few rows as a dense array, whose brute-force search is faster than transposing the codebook."""
    return rows.toarray() if rows.shape[0] <= brute_force.FEW_ROWS and metric.plain_norm else rows


def arrays_of(rows: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each row starts, and the features and values of the non-zeros, as the kernels take them."""
    index = np.dtype(np.int32 if rows.shape[1] < 2**31 else np.int64)
    return read_only(rows.indptr, np.dtype(np.intp)), read_only(rows.indices, index), read_only(rows.data, rows.dtype)


class SparseSearch:
    """Finds the nearest of the units in `columns`. The rows that it is given must be of their type."""

    def __init__(self, columns: Columns, metric: Metric, n_threads: int) -> None:
        self.columns, self._metric, self._n_threads = columns, metric, n_threads
        self._prepared: dict[Any, Any] = {}

    def units(self, rows: csr_array, k: int = 1) -> np.ndarray:
        """The `k` nearest units of each row, in any order; -1 for a row that cannot be placed."""
        return self.nearest(rows, k, lazy=True)[0]

    def nearest(self, rows: csr_array, k: int = 1, lazy: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The `k` nearest units of each row, nearest first, and their distances."""
        units, distances = np.empty((rows.shape[0], k), np.intp), np.empty((rows.shape[0], k))
        if callable(self._metric.kind):
            self._call(rows, lambda span, matrix: top_k.least(matrix, units[span], distances[span]))
        else:
            self._run(
                partial(search_kernels.nearest, lazy=lazy), self._units(rows.dtype, rows.nnz), rows, units, distances
            )
        return units, distances

    def distances(self, rows: csr_array, out: np.ndarray) -> None:
        """Write the distance of every row to every unit into `out`."""
        if callable(self._metric.kind):
            self._call(rows, out.__setitem__)
        else:  # float32 overlaps would settle none of them
            rows = rows.astype(np.float64, copy=False)
            self._run(search_kernels.all_distances, self._units(rows.dtype, 0), rows, out)

    def _run(
        self, function: Callable[..., None], units: search_kernels.Units, rows: csr_array, *results: np.ndarray
    ) -> None:
        starts, features, values = arrays_of(rows)
        longest_row = int(np.diff(starts).max())

        def task(start: int, stop: int) -> None:
            work = search_kernels.new_work(units.lines, longest_row)
            function(starts[start : stop + 1], features, values, units, work, *(out[start:stop] for out in results))

        cost = 4 * (rows.nnz / rows.shape[0] + 16) * units.lines.shape[1]
        run_spans(task, rows.shape[0], self._n_threads, cost=cost, longest=max(64, int(2**27 / cost)))

    def _units(self, dtype: np.dtype, n_values: int) -> search_kernels.Units:
        """The units for rows of this type, which hold `n_values` non-zeros that bytes could speed up."""
        if dtype not in self._prepared:
            lines, n_units = self.columns.lines.astype(dtype, copy=False), self.columns.n_units
            kind, roots, limits = str(self._metric.kind), self._metric.roots(len(lines)), np.finfo(dtype)
            squared = kind != "manhattan"
            rounded = squared and n_units >= _MANY_UNITS and lines.nbytes > _CACHED_BYTES and n_values > 2 * len(lines)
            digest = digest_of(lines, n_units, roots if squared else roots * roots, squared, rounded, self._n_threads)
            inverses = np.divide(1, np.sqrt(digest.sizes), out=np.zeros(lines.shape[1]), where=digest.sizes > 0)
            self._prepared[dtype] = search_kernels.Units(
                search_kernels.KINDS.index(kind),
                n_units,
                lines,
                digest,
                inverses,
                float(limits.eps),
                float(limits.smallest_subnormal),
            )
        return self._prepared[dtype]

    def _call(self, rows: csr_array, take: Callable[[slice, np.ndarray], object]) -> None:
        """Give the user's function a few rows at a time. They are copies, which it may change."""
        if "codebook" not in self._prepared:
            self._prepared["codebook"] = read_only(self.columns.codebook(self._n_threads), rows.dtype)
        length = max(1, MATRIX_VALUES // self.columns.n_units)
        for start in range(0, rows.shape[0], length):
            span = slice(start, start + length)
            take(span, called(self._metric.kind, rows[span].copy(), self._prepared["codebook"]))
