"""A codebook made ready for exact searches by sparse rows."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.devices.sparse import search_kernels
from somatlas._core.devices.sparse.byte_codebook import summarize_codebook
from somatlas._core.devices.sparse.columns import TransposedCodebook
from somatlas._core.search import brute_force, top_k
from somatlas._core.search.dispatch import MATRIX_VALUES, Neighbors, read_only
from somatlas._core.search.metrics import METRICS, Metric, call_metric
from somatlas._core.simd.threads import run_spans
from somatlas.errors import InputError, Parameter

SPARSE_METRICS = ("euclidean", "manhattan", "cosine", "tanimoto")
# Quantizing a codebook to bytes pays if its floats outgrow the cache, and each line is long and read a few times.
_CACHED_BYTES, _MANY_UNITS = 2**21, 128


def refuse_metric(kind: object) -> None:
    """Raise if `kind` names a metric that sparse rows cannot have."""
    if isinstance(kind, str) and kind in METRICS and kind not in SPARSE_METRICS:
        advice = f"Use one of {', '.join(map(repr, SPARSE_METRICS))}, or pass X.toarray()."
        raise InputError("X is sparse, which ", Parameter("metric", kind), " cannot take. ", advice)


def densify_if_few(rows: csr_array, metric: Metric) -> csr_array | np.ndarray:
    """Return a few rows as a dense array, whose brute-force search is faster than transposing the codebook."""
    return rows.toarray() if rows.shape[0] <= brute_force.FEW_ROWS and metric.is_plain_norm else rows


def get_csr_arrays(rows: csr_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the ``indptr``, ``indices`` and ``data`` of CSR rows, in the types that the kernels take."""
    index = np.int32 if rows.shape[1] < 2**31 else np.int64
    return read_only(rows.indptr, np.intp), read_only(rows.indices, index), read_only(rows.data, rows.dtype)


class SparseSearch:
    """Finds the nearest of the units in `columns`. The rows that it is given must be of their type."""

    def __init__(self, columns: TransposedCodebook, metric: Metric, n_threads: int) -> None:
        self.columns = columns
        self._metric = metric
        self._n_threads = n_threads
        self._prepared: dict[np.dtype, search_kernels.SparseUnits] = {}

    def units(self, rows: csr_array, k: int = 1) -> np.ndarray:
        """Return the `k` nearest units of each row, in any order; -1 for a row that cannot be placed."""
        return self.nearest(rows, k, lazy=True)[0]

    def nearest(self, rows: csr_array, k: int = 1, lazy: bool = False) -> Neighbors:
        """Return the `k` nearest units of each row, nearest first, and their distances."""
        units, distances = np.empty((rows.shape[0], k), np.intp), np.empty((rows.shape[0], k))
        if callable(self._metric.kind):
            self._call_function(rows, lambda span, matrix: top_k.select_top_k(matrix, units[span], distances[span]))
        else:
            find = partial(search_kernels.find_nearest, lazy=lazy)
            self._run(find, self._prepare_units(rows.dtype, rows.nnz), rows, units, distances)
        return units, distances

    def distances(self, rows: csr_array, out: np.ndarray) -> None:
        """Write the distance of every row to every unit into `out`."""
        if callable(self._metric.kind):
            self._call_function(rows, out.__setitem__)
        else:  # float32 overlaps would be too coarse for every one of them
            rows = rows.astype(np.float64, copy=False)
            self._run(search_kernels.measure_all_pairs, self._prepare_units(rows.dtype, 0), rows, out)

    def _run(
        self, function: Callable[..., None], units: search_kernels.SparseUnits, rows: csr_array, *results: np.ndarray
    ) -> None:
        starts, features, values = get_csr_arrays(rows)
        longest_row = int(np.diff(starts).max())

        def task(start: int, stop: int) -> None:
            scratch = search_kernels.make_scratch(units.lines, longest_row)
            function(starts[start : stop + 1], features, values, units, scratch, *(out[start:stop] for out in results))

        cost = 4 * (rows.nnz / rows.shape[0] + 16) * units.lines.shape[1]
        run_spans(task, rows.shape[0], self._n_threads, cost=cost, longest=max(64, int(2**27 / cost)))

    def _prepare_units(self, dtype: np.dtype, n_values: int) -> search_kernels.SparseUnits:
        """Return the units for rows of this type, which hold `n_values` non-zeros that bytes could speed up."""
        if dtype not in self._prepared:
            lines, n_units = self.columns.lines.astype(dtype, copy=False), self.columns.n_units
            squared = self._metric.kind != "manhattan"
            gains = self._metric.sqrt_weights(len(lines)) ** (1 if squared else 2)
            large = n_units >= _MANY_UNITS and lines.nbytes > _CACHED_BYTES
            quantized = squared and large and n_values > 2 * len(lines)
            summary = summarize_codebook(lines, n_units, gains, squared, quantized, self._n_threads)
            inverses = np.divide(1, np.sqrt(summary.sizes), out=np.zeros(lines.shape[1]), where=summary.sizes > 0)
            rounding, underflow = float(np.finfo(dtype).eps), float(np.finfo(dtype).smallest_subnormal)
            self._prepared[dtype] = search_kernels.SparseUnits(
                self._metric.distance_kind, n_units, lines, summary, inverses, rounding, underflow
            )
        return self._prepared[dtype]

    def _call_function(self, rows: csr_array, take: Callable[[slice, np.ndarray], object]) -> None:
        """Give the user's function a few rows at a time. They are copies, which it may change."""
        assert callable(self._metric.kind)
        length = max(1, MATRIX_VALUES // self.columns.n_units)
        for start in range(0, rows.shape[0], length):
            span = slice(start, start + length)
            take(span, call_metric(self._metric.kind, rows[span].copy(), self._codebook))

    @cached_property
    def _codebook(self) -> np.ndarray:
        return read_only(self.columns.codebook(self._n_threads), self.columns.lines.dtype)
