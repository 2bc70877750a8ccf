"""A fitted map made ready for one call's questions."""

from functools import cached_property
from typing import Any

import numpy as np

from somatlas._core.batch.unit_sums import UnitSums, add_distances, add_rows
from somatlas._core.devices.cpu import Block, Cpu, Finder
from somatlas._core.devices.sparse.device import unit_totals
from somatlas._core.devices.sparse.interpolation import Placer
from somatlas._core.search.dispatch import Search, read_only
from somatlas._core.search.metrics import Metric
from somatlas.grid import Grid


class Query:
    """The device finds the nearest units of rows that lie on it. What else is asked, `search` answers on the host."""

    def __init__(self, codebook: np.ndarray, grid: Grid, metric: Metric, device: Cpu) -> None:
        self._codebook, self.grid, self._metric, self.device = codebook, grid, metric, device

    @cached_property
    def search(self) -> Search:
        return self._metric.search(self._codebook, self.grid.shape, self.device.n_threads)

    def units(self, rows: Any, k: int = 1) -> np.ndarray:
        return self._finder.units(rows, k)

    def nearest(self, rows: Any, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        return self._finder.nearest(rows, k)

    def places(self, rows: Any, units: np.ndarray) -> np.ndarray:
        return self.search.places(self.on_host(rows), np.ascontiguousarray(units[:, 0]), self.grid)

    def distances(self, rows: Any, out: np.ndarray) -> None:
        self.search.distances(self.on_host(rows), out)

    def add(self, sums: UnitSums, block: Block, winners: np.ndarray, stride: int) -> None:
        """Add rows to sums that have a weight for each feature, and the distances of every `stride`-th."""
        rows = self.on_host(block.rows)
        distances = np.full(len(rows), np.nan)
        distances[::stride] = self.search.nearest(read_only(rows[::stride], rows.dtype))[1][:, 0]
        add_rows(sums, rows, block.weights, winners, distances, True, self.device.n_threads)

    def on_host(self, rows: Any) -> np.ndarray:
        return read_only(self.device.to_host(rows), self._codebook.dtype)

    @cached_property
    def _finder(self) -> Finder:
        return self.device.search(self._codebook, self.grid.shape, self._metric)


class SparseQuery(Query):
    """The same questions about CSR rows."""

    _finder: Any

    def places(self, rows: Any, units: np.ndarray) -> np.ndarray:
        return self._placer.places(rows, units[:, 0])

    def distances(self, rows: Any, out: np.ndarray) -> None:
        self._finder.distances(rows, out)

    def add(self, sums: UnitSums, block: Block, winners: np.ndarray, stride: int) -> None:
        (totals, masses), (values, seen) = (
            unit_totals(block, winners.reshape(-1), len(sums.totals)),
            np.hsplit(sums.totals, 2),
        )
        values += totals.T.toarray()
        seen += masses[:, None]
        weights = None if block.weights is None else block.weights[::stride].copy()
        add_distances(sums.errors, self.nearest(block.rows[::stride])[1], weights)

    @cached_property
    def _placer(self) -> Placer:
        return Placer(self._codebook, self.grid, self._metric, self.device.n_threads)
