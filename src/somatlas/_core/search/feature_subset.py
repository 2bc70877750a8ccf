"""The search of a codebook that lacks some features altogether, such as the land in a field of sea temperatures."""

from collections.abc import Callable
from typing import Any

import numpy as np

from somatlas._core.search.dispatch import MATRIX_VALUES, Neighbors, Search, read_only
from somatlas.grid import Grid


class SubsetSearch(Search):
    """Searches the `kept` features alone, with ``make_search(codebook)``. The others may hold anything."""

    def __init__(self, codebook: np.ndarray, kept: np.ndarray, make_search: Callable[[np.ndarray], Search]) -> None:
        self._kept, self._inner = kept, make_search(codebook.take(kept, axis=1))
        super().__init__(codebook, self._inner._shape, None, self._inner.n_threads)

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        for span in self._cut(rows):
            self._inner.distances(self._take(rows[span]), out[span])

    def unit_distances(self, others: np.ndarray) -> np.ndarray:
        return self._inner.unit_distances(others)

    def units(self, rows: np.ndarray, k: int = 1) -> np.ndarray:
        return np.concatenate([self._inner.units(self._take(rows[span]), k) for span in self._cut(rows)])

    def nearest(self, rows: np.ndarray, k: int = 1) -> Neighbors:
        units, distances = zip(
            *(self._inner.nearest(self._take(rows[span]), k) for span in self._cut(rows)), strict=True
        )
        return np.concatenate(units), np.concatenate(distances)

    def locate(self, rows: np.ndarray, winners: np.ndarray, grid: Grid) -> np.ndarray:
        spans = self._cut(rows)
        return np.concatenate([self._inner.locate(self._take(rows[span]), winners[span], grid) for span in spans])

    def embed(self, points: np.ndarray, distance: float) -> tuple[np.ndarray, float]:
        return self._inner.embed(points.take(self._kept, axis=1), distance)

    def _cut(self, rows: np.ndarray) -> list[slice]:
        """Return spans of the rows, which are never copied all at once."""
        length = max(1, 16 * MATRIX_VALUES // len(self._kept))
        return [slice(start, start + length) for start in range(0, max(1, len(rows)), length)]

    def _take(self, rows: Any) -> Any:
        if isinstance(rows, np.ndarray):
            return read_only(rows.take(self._kept, axis=1), rows.dtype)
        return rows[:, self._kept]
