"""Exact nearest-neighbour queries among any points, under a fitted metric."""

import numpy as np
from scipy.sparse import csr_array, issparse

from somatlas._core.devices.sparse.columns import TransposedCodebook
from somatlas._core.devices.sparse.search import SparseSearch
from somatlas._core.search.dispatch import Search, read_only
from somatlas._core.search.metrics import Metric


class PointIndex:
    """Searches `points`, of shape (n_points, n_features), as a map with this `metric` searches its units.

    Queries take checked rows, dense or canonical CSR, of any number type. A row that cannot be placed gets -1 and NaN.
    If the points lie on a grid, its `shape` makes the search faster.
    """

    def __init__(
        self, points: np.ndarray, metric: Metric, n_threads: int = 1, shape: tuple[int, int] | None = None
    ) -> None:
        self._points = points
        self._metric = metric
        self._n_threads = n_threads
        self._shape = shape or (1, len(points))
        self._searches: dict[tuple[np.dtype, bool], Search | SparseSearch] = {}

    def units(self, rows: np.ndarray | csr_array, k: int = 1) -> np.ndarray:
        """Return the indices of each row's `k` nearest points, in any order, of shape (n_rows, k)."""
        search, rows = self._prepare(rows)
        return search.units(rows, k)

    def nearest(self, rows: np.ndarray | csr_array, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of each row's `k` nearest points, nearest first, and their distances."""
        search, rows = self._prepare(rows)
        return search.nearest(rows, k)

    def distances(self, rows: np.ndarray | csr_array) -> np.ndarray:
        """Return the distance of every row to every point, of shape (n_rows, n_points)."""
        search, rows = self._prepare(rows)
        out = np.empty((rows.shape[0], len(self._points)), rows.dtype)
        search.distances(rows, out)
        return out

    def _prepare(self, rows: np.ndarray | csr_array) -> tuple[Search | SparseSearch, np.ndarray | csr_array]:
        """Return the search for rows of this kind, and the rows in its float type."""
        dtype = np.result_type(rows.dtype, self._points.dtype, np.float32)
        sparse = issparse(rows)
        if (dtype, sparse) not in self._searches:
            points = self._points.astype(dtype, copy=False)
            if sparse:
                columns = TransposedCodebook.of(points, self._n_threads)
                self._searches[dtype, sparse] = SparseSearch(columns, self._metric, self._n_threads)
            else:
                self._searches[dtype, sparse] = self._metric.search(points, self._shape, self._n_threads)
        return self._searches[dtype, sparse], rows.astype(dtype, copy=False) if sparse else read_only(rows, dtype)
