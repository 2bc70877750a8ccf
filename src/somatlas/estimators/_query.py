"""A fitted map made ready for one call's questions."""

from functools import cached_property
from typing import Any

import numpy as np

from somatlas._kernels.cpu import Cpu, Finder
from somatlas._kernels.metrics import Metric
from somatlas._kernels.search import Search, read_only
from somatlas.grid import Grid


class Query:
    """The device finds the nearest units of rows that lie on it. What else is asked, `search` answers on the host."""

    def __init__(self, codebook: np.ndarray, grid: Grid, metric: Metric, device: Cpu) -> None:
        self._codebook, self._grid, self._metric, self.device = codebook, grid, metric, device

    @cached_property
    def search(self) -> Search:
        return self._metric.search(self._codebook, self._grid.shape, self.device.n_threads)

    def units(self, rows: Any, k: int = 1) -> np.ndarray:
        return self._finder.units(rows, k)

    def nearest(self, rows: Any, k: int = 1) -> tuple[np.ndarray, np.ndarray]:
        return self._finder.nearest(rows, k)

    def places(self, rows: Any, units: np.ndarray) -> np.ndarray:
        return self.search.places(self.on_host(rows), np.ascontiguousarray(units[:, 0]), self._grid)

    def on_host(self, rows: Any) -> np.ndarray:
        return read_only(self.device.to_host(rows), self._codebook.dtype)

    @cached_property
    def _finder(self) -> Finder:
        return self.device.search(self._codebook, self._grid.shape, self._metric)
