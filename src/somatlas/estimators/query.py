"""A fitted map made ready for one call's questions about blocks of rows."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.batch.unit_sums import UnitSums, add_distances, add_rows
from somatlas._core.devices.measured import add_measured_rows
from somatlas._core.devices.protocol import Block, Device, DeviceArray, DeviceSearch
from somatlas._core.devices.sparse.device import sum_by_winner
from somatlas._core.devices.sparse.interpolation import SparseLocator
from somatlas._core.devices.sparse.search import SparseSearch
from somatlas._core.search.chi_squared import MeasuredRows
from somatlas._core.search.dispatch import Search, read_only
from somatlas._core.search.metrics import Metric
from somatlas.grid import Grid


class Query:
    """The device finds the nearest units of rows that lie on it. What else is asked, `search` answers on the host."""

    def __init__(self, codebook: np.ndarray, grid: Grid, metric: Metric, device: Device) -> None:
        self._codebook, self._metric = codebook, metric
        self.grid, self.device = grid, device

    @cached_property
    def search(self) -> Search:
        return self._metric.search(self._codebook, self.grid.shape, self.device.n_threads)

    def units(self, rows: DeviceArray, k: int = 1) -> np.ndarray:
        return self._device_search.units(self._to_searched(rows), k)

    def nearest(self, rows: DeviceArray, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        return self._device_search.nearest(self._to_searched(rows), k)

    def locate(self, rows: DeviceArray, units: np.ndarray) -> np.ndarray:
        """Return each row's position, shape (n_rows, 2), in the cell of the first of its `units`, (n_rows, k)."""
        return self.search.locate(self.to_host(rows), np.ascontiguousarray(units[:, 0]), self.grid)

    def distances(self, rows: DeviceArray, out: np.ndarray) -> None:
        self.search.distances(self.to_host(rows), out)

    def accumulate(self, sums: UnitSums, block: Block, winners: np.ndarray, stride: int) -> None:
        """Add rows to sums that have a weight for each feature, and the distances of every `stride`-th."""
        rows = self.to_host(block.rows)
        distances = np.full(len(rows), np.nan)
        distances[::stride] = self.search.nearest(read_only(rows[::stride], rows.dtype))[1][:, 0]
        add_rows(sums, rows, block.weights, winners, distances, True, self.device.n_threads)

    def to_host(self, rows: DeviceArray) -> np.ndarray:
        return read_only(rows if isinstance(rows, np.ndarray) else self.device.to_host(rows), self._codebook.dtype)

    def _to_searched(self, rows: DeviceArray) -> DeviceArray:
        return rows if self._metric.kept is None else self.to_host(rows)

    @cached_property
    def _device_search(self) -> DeviceSearch:
        if self._metric.kept is not None:  # only the host's search leaves features out
            return self.search
        return self.device.search(self._codebook, self.grid.shape, self._metric)


class MeasuredQuery(Query):
    """The same questions about `MeasuredRows`. A row's position within its winner's cell is by its values alone."""

    def distances(self, rows: MeasuredRows, out: np.ndarray) -> None:
        self._device_search.distances(rows, out)  # type: ignore[arg-type]

    def accumulate(self, sums: UnitSums, block: Block, winners: np.ndarray, stride: int) -> None:
        distances = np.full(len(block.rows), np.nan)  # in the values' own units, as those between the means are
        distances[::stride] = self.search.nearest(self.to_host(block.rows[::stride]))[1][:, 0]
        add_measured_rows(sums, block, winners, distances, self.device.n_threads)

    def to_host(self, rows: MeasuredRows) -> np.ndarray:
        return read_only(rows.drop_unmeasured(), self._codebook.dtype)

    def _to_searched(self, rows: MeasuredRows) -> MeasuredRows:
        return rows

    @cached_property
    def _device_search(self) -> Search:
        return self._metric.search(self._codebook, self.grid.shape, self.device.n_threads, measured=True)


class SparseQuery(Query):
    """The same questions about CSR rows."""

    _device_search: SparseSearch

    def locate(self, rows: csr_array, units: np.ndarray) -> np.ndarray:
        return self._locator.locate(rows, units[:, 0])

    def distances(self, rows: csr_array, out: np.ndarray) -> None:
        self._device_search.distances(rows, out)

    def accumulate(self, sums: UnitSums, block: Block, winners: np.ndarray, stride: int) -> None:
        by_feature, unit_weights = sum_by_winner(block, winners.reshape(-1), len(sums.totals))
        totals, weight_sums = np.hsplit(sums.totals, 2)
        totals += by_feature.T.toarray()
        weight_sums += unit_weights[:, None]
        weights = None if block.weights is None else block.weights[::stride].copy()
        add_distances(sums.errors, self.nearest(block.rows[::stride])[1], weights)

    @cached_property
    def _locator(self) -> SparseLocator:
        return SparseLocator(self._codebook, self.grid, self._metric, self.device.n_threads)
