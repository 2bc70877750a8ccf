"""The distances between rows and units, and the search that serves each."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from somatlas._kernels import queries
from somatlas._kernels.search import Search, read_only
from somatlas._kernels.sketch import CHEBYSHEV, EUCLIDEAN, MANHATTAN, sketch
from somatlas._kernels.threads import run_spans, serial_blas
from somatlas.grid import Grid

METRICS = ("euclidean", "cosine", "manhattan", "chebyshev", "tanimoto", "mahalanobis")
_NORMS = {"euclidean": EUCLIDEAN, "manhattan": MANHATTAN, "chebyshev": CHEBYSHEV}
MATRIX_VALUES = 2**18  # where distances are worked out in full, a span of rows has at most this many


class Metric(NamedTuple):
    kind: str | Callable[[np.ndarray, np.ndarray], Any] = "euclidean"  # one of METRICS, or the user's function
    feature_weights: np.ndarray | None = None
    whitening: np.ndarray | None = None  # for "mahalanobis": B, such that the inverse covariance is B @ B.T

    def search(self, codebook: np.ndarray, shape: tuple[int, int], n_threads: int) -> Search:
        if self.kind in _NORMS:
            return Search(codebook, shape, self.feature_weights, n_threads, _NORMS[str(self.kind)])
        kinds = {"cosine": _CosineSearch, "mahalanobis": _WhitenedSearch}
        return kinds.get(str(self.kind), _MatrixSearch)(self, codebook, shape, n_threads)

    def roots(self, n_features: int) -> np.ndarray:
        """The square roots of the feature weights."""
        return np.ones(n_features) if self.feature_weights is None else np.sqrt(self.feature_weights)

    def whitened_axes(self) -> np.ndarray:
        """The matrix that turns a difference into one whose length is the Mahalanobis distance."""
        assert self.whitening is not None
        return self.roots(len(self.whitening))[:, None] * self.whitening


def refuse_gaps(gaps: bool, what: str) -> None:
    if gaps:
        raise ValueError(f"X has gaps (NaN), which {what} cannot take. Fill them in, or use another metric.")


def called(function: Any, rows: Any, units: np.ndarray) -> np.ndarray:
    """The distances that the user's `function` gives."""
    matrix, shape = np.array(function(rows, units), np.float64, order="C"), (rows.shape[0], len(units))
    if matrix.shape != shape:
        raise ValueError(f"metric(rows, units) must return a matrix of shape {shape}; got {matrix.shape}.")
    return matrix


class _MatrixSearch(Search):
    """Works out all the distances of a few rows at a time: Tanimoto's, the cosine's with gaps, or a function's."""

    def __init__(self, metric: Metric, codebook: np.ndarray, shape: tuple[int, int], n_threads: int) -> None:
        # The user's function need not be safe for threads.
        super().__init__(codebook, shape, metric.feature_weights, 1 if callable(metric.kind) else n_threads)
        self._metric = metric

    def between(self, units: np.ndarray) -> np.ndarray:
        result = np.empty(len(units))
        for start in range(0, len(units), 32):
            own, others = self.codebook[start : start + 32], self.codebook[units[start : start + 32]]
            result[start : start + 32] = self._matrix(own, others, queries.columns_of(others)).diagonal()
        return result

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        self._each_span(rows, out.__setitem__)

    def _find(self, rows: np.ndarray, k: int, lazy: bool) -> tuple[np.ndarray, np.ndarray]:
        units, distances = np.empty((len(rows), k), np.intp), np.empty((len(rows), k))
        self._each_span(rows, lambda span, matrix: queries.least(matrix, units[span], distances[span]))
        return units, distances

    def _each_span(self, rows: np.ndarray, take: Callable[[slice, np.ndarray], object]) -> None:
        def task(start: int, stop: int) -> None:
            placeable = sketch(rows[start:stop], self.frame).slack >= 0
            matrix = self._matrix(rows[start:stop], self.codebook, columns)
            matrix[~placeable] = np.nan
            take(slice(start, stop), matrix)

        columns, longest = self._columns, max(1, MATRIX_VALUES // len(self.codebook))
        run_spans(task, len(rows), self.n_threads, cost=16 * self.codebook.size, longest=longest)

    def _matrix(self, rows: np.ndarray, units: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if callable(self._metric.kind):
            return called(self._metric.kind, rows, units)
        return queries.ratios(rows, columns, self.frame, tanimoto=self._metric.kind == "tanimoto")


class _MappedSearch(Search):
    """A Euclidean search among the images of the rows and the units."""

    def __init__(self, metric: Metric, codebook: np.ndarray, shape: tuple[int, int], n_threads: int) -> None:
        super().__init__(codebook, shape, metric.feature_weights, n_threads)
        self._metric = metric

    def between(self, units: np.ndarray) -> np.ndarray:
        return self._from_euclidean(self._images.between(units))

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        with serial_blas():
            for span in _spans(*rows.shape):
                self._images.distances(self._image(rows[span], units=False), out[span])
                out[span] = self._from_euclidean(out[span])

    def places(self, rows: np.ndarray, winners: np.ndarray, grid: Grid) -> np.ndarray:
        result = np.empty((len(rows), 2))
        with serial_blas():
            for span in _spans(*rows.shape):
                images = self._image(self._filled(rows[span], winners[span]), units=False)
                result[span] = self._images.places(images, winners[span], grid)
        return result

    def embed(self, points: np.ndarray, distance: float) -> tuple[np.ndarray, float]:
        with serial_blas():
            return self._images.embed(self._image(points, units=True), self._to_euclidean(distance))

    @cached_property
    def _images(self) -> Search:
        with serial_blas():
            return Search(self._image(self.codebook, units=True), self._shape, None, self.n_threads)

    def _find(self, rows: np.ndarray, k: int, lazy: bool) -> tuple[np.ndarray, np.ndarray]:
        with serial_blas():
            units, distances = self._images._run(rows, k, lazy, partial(self._image, units=False))
        return units, self._from_euclidean(distances)

    def _filled(self, rows: np.ndarray, winners: np.ndarray) -> np.ndarray:
        return rows

    def _image(self, points: np.ndarray, units: bool) -> np.ndarray:
        raise NotImplementedError

    def _from_euclidean(self, distances: np.ndarray) -> np.ndarray:
        return distances

    def _to_euclidean(self, distance: float) -> float:
        return distance


class _WhitenedSearch(_MappedSearch):
    def _image(self, points: np.ndarray, units: bool) -> np.ndarray:
        # Centred first, so that the product does not cancel far from zero.
        images = np.subtract(points, self.codebook[len(self.codebook) // 2], dtype=np.float64)
        if not np.isfinite(images.sum()):
            refuse_gaps(sketch(points, self.frame).observed.min() < points.shape[1], "metric='mahalanobis'")
        return read_only(images @ self._metric.whitened_axes(), images.dtype)


class _CosineSearch(_MappedSearch):
    """Between points of length 1, half the squared distance is 1 - cos. A row of zeros cannot be placed."""

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        (self._with_gaps.distances if queries.has_gaps(rows) else super().distances)(rows, out)

    def _filled(self, rows: np.ndarray, winners: np.ndarray) -> np.ndarray:
        """A gap says nothing, so it takes the value that agrees with the winner."""
        if not queries.has_gaps(rows):
            return rows
        prototypes = np.where(np.isnan(rows), 0, self.codebook[winners]).astype(np.float64)
        sizes = np.linalg.norm(np.nan_to_num(rows), axis=1) / np.maximum(np.linalg.norm(prototypes, axis=1), 1e-300)
        return read_only(np.where(np.isnan(rows), self.codebook[winners] * sizes[:, None], rows), rows.dtype)

    def _find(self, rows: np.ndarray, k: int, lazy: bool) -> tuple[np.ndarray, np.ndarray]:
        units, distances = super()._find(rows, k, lazy)
        # A row with gaps has no image, as the units' lengths would depend on it.
        (missed,) = np.nonzero(units[:, 0] < 0)
        for span in _spans(len(missed), rows.shape[1]):
            some = missed[span]
            units[some], found = self._with_gaps._find(read_only(rows[some], rows.dtype), k, lazy)
            if not lazy:
                distances[some] = found
        return units, distances

    @cached_property
    def _with_gaps(self) -> Search:
        return _MatrixSearch(self._metric, self.codebook, self._shape, self.n_threads)

    @cached_property
    def _any_zero_unit(self) -> bool:
        return not (self.codebook != 0).dot(self._metric.roots(self.codebook.shape[1]) > 0).all()

    def _image(self, points: np.ndarray, units: bool) -> np.ndarray:
        images = queries.directions(points, self._metric.roots(points.shape[1]), self._any_zero_unit)
        if units:  # a unit of zeros is at right angles to every row, along an axis of its own
            zero = np.isnan(images[:, 0])
            images[zero], images[zero, -1] = 0, self._any_zero_unit
        return read_only(images, images.dtype)

    def _from_euclidean(self, distances: np.ndarray) -> np.ndarray:
        return np.square(distances) / 2

    def _to_euclidean(self, distance: float) -> float:
        return (2 * distance) ** 0.5


def _spans(n_rows: int, n_features: int) -> list[slice]:
    """Rows that are copied go in spans, never all at once."""
    length = max(1, 2 * MATRIX_VALUES // n_features)
    return [slice(start, start + length) for start in range(0, n_rows, length)]
