"""The distances between rows and units, and the search that serves each."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from somatlas._core.search import pairwise as matrix
from somatlas._core.search import tensor_distance
from somatlas._core.search.dispatch import MATRIX_VALUES, Search, read_only
from somatlas._core.search.normalization import directions, unit_directions
from somatlas._core.search.prescaling import CHEBYSHEV, COSINE, EUCLIDEAN, MANHATTAN, TANIMOTO, Prescaler, sketch
from somatlas._core.simd.threads import run_spans, serial_blas
from somatlas._core.simd.vectors import LANES, aligned_empty, padded
from somatlas.grid import Grid

QUADRATIC = ("mahalanobis", "correlation", "kronecker", "proximity", "learned")
OF_MATRICES = ("kronecker", "proximity", "tensor")  # they need to know each row's own rows and columns
WITHOUT_GAPS = (*QUADRATIC, "tensor")  # they mix the features
METRICS = ("euclidean", "cosine", "manhattan", "chebyshev", "tanimoto", *WITHOUT_GAPS)
_NORMS = {"euclidean": EUCLIDEAN, "manhattan": MANHATTAN, "chebyshev": CHEBYSHEV}
_SMALL_PRODUCT = 2**13  # multiply-adds that BLAS does on one thread anyway


class Metric(NamedTuple):
    kind: str | Callable[[np.ndarray, np.ndarray], Any] = "euclidean"  # one of METRICS, or the user's function
    feature_weights: np.ndarray | None = None
    whitening: np.ndarray | None = None  # for a quadratic metric: B, such that its matrix is B @ B.T
    moments: np.ndarray | None = None  # for "tensor": N, of shape (q, q, q)
    row_shape: tuple[int, ...] = ()  # (p, q) if the rows are flattened matrices

    @property
    def complete(self) -> bool:
        """Whether it has all that it takes from the rows."""
        return self.kind not in WITHOUT_GAPS or self.whitening is not None or self.moments is not None

    @property
    def plain_norm(self) -> tuple[int, ...] | None:
        """The norm that it is, if it is one and has no weights."""
        return _NORMS.get(self.kind) if self.feature_weights is None and isinstance(self.kind, str) else None

    def search(self, codebook: np.ndarray, shape: tuple[int, int], n_threads: int) -> Search:
        if self.kind in _NORMS:
            return Search(codebook, shape, self.feature_weights, n_threads, _NORMS[str(self.kind)])
        return _SEARCHES.get(str(self.kind), _FunctionSearch)(self, codebook, shape, n_threads)

    def roots(self, n_features: int) -> np.ndarray:
        """The square roots of the feature weights."""
        return np.ones(n_features) if self.feature_weights is None else np.sqrt(self.feature_weights)

    def whitened_axes(self) -> np.ndarray:
        """The matrix that turns a difference into one whose length is the quadratic distance."""
        assert self.whitening is not None
        return self.roots(len(self.whitening))[:, None] * self.whitening


def root_of(matrix: np.ndarray) -> np.ndarray:
    """B, such that ``B @ B.T`` is the symmetric part of a positive semi-definite `matrix`."""
    sizes = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    values, axes = np.linalg.eigh((matrix + matrix.T) / 2 / sizes / sizes[:, None])
    if values[0] < -1e-6 * abs(values[-1]):
        raise ValueError("VI must be positive semi-definite, as the inverse of a covariance matrix is.")
    return sizes[:, None] * axes * np.sqrt(values.clip(0))


def refuse_gaps(gaps: bool, what: str) -> None:
    if gaps:
        raise ValueError(f"X has gaps (NaN), which {what} cannot take. Fill them in, or use another metric.")


def called(function: Any, rows: Any, units: np.ndarray) -> np.ndarray:
    """The distances that the user's `function` gives."""
    matrix, shape = np.array(function(rows, units), np.float64, order="C"), (rows.shape[0], len(units))
    if matrix.shape != shape:
        raise ValueError(f"metric(rows, units) must return a matrix of shape {shape}; got {matrix.shape}.")
    return matrix


class _MetricSearch(Search):
    """The search under a metric that is no norm. Unless a subclass knows better, it measures every unit."""

    def __init__(self, metric: Metric, codebook: np.ndarray, shape: tuple[int, int], n_threads: int) -> None:
        # The user's function need not be safe for threads.
        super().__init__(codebook, shape, metric.feature_weights, 1 if callable(metric.kind) else n_threads)
        self._metric = metric

    def _find(self, rows: np.ndarray, k: int, lazy: bool, image: Any = None) -> tuple[np.ndarray, np.ndarray]:
        return self._among_all(rows, k)


class _FunctionSearch(_MetricSearch):
    """Has the user's function work out all the distances of a few rows at a time."""

    def between(self, units: np.ndarray) -> np.ndarray:
        pairs = ((self.codebook[span], self.codebook[units[span]]) for span in _spans(len(units), 32))
        return np.concatenate([called(self._metric.kind, *pair).diagonal() for pair in pairs])

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        for span in _spans(len(rows), MATRIX_VALUES // len(self.codebook)):
            placeable = sketch(rows[span], self.frame).slack >= 0
            out[span] = np.where(placeable[:, None], called(self._metric.kind, rows[span], self.codebook), np.nan)


class _RatioSearch(_MetricSearch):
    """Tanimoto's distance, or the cosine's with gaps. No norm bounds them, so every unit is measured."""

    def between(self, units: np.ndarray) -> np.ndarray:
        def of_span(span: slice) -> np.ndarray:
            own, others = self.codebook[span], matrix.tiles_of(self.codebook[units[span]])
            self._measure(own, others, out := np.empty((len(own), len(own))))
            return out.diagonal().copy()

        return np.concatenate([of_span(span) for span in _spans(len(units), 64)])

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        self._measure(rows, self._tiles, out)

    def _measure(self, rows: np.ndarray, tiles: np.ndarray, out: np.ndarray) -> None:
        kind = TANIMOTO if self._metric.kind == "tanimoto" else COSINE
        matrix.all_distances(rows, tiles, self.frame, kind, out, self.n_threads)


class _MappedSearch(_MetricSearch):
    """A Euclidean search among the images of the rows and the units."""

    def between(self, units: np.ndarray) -> np.ndarray:
        return self._from_euclidean(self._images.between(units))

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        with self._imaging(rows):
            for span in _copied_spans(*rows.shape):
                self._images.distances(self._image(rows[span]), out[span])
                out[span] = self._from_euclidean(out[span])

    def places(self, rows: np.ndarray, winners: np.ndarray, grid: Grid) -> np.ndarray:
        result = np.empty((len(rows), 2))
        with self._imaging(rows):
            for span in _copied_spans(*rows.shape):
                images = self._image(self._filled(rows[span], winners[span]))
                result[span] = self._images.places(images, winners[span], grid)
        return result

    def embed(self, points: np.ndarray, distance: float) -> tuple[np.ndarray, float]:
        with self._imaging(points):
            return self._images.embed(self._unit_images(points), self._to_euclidean(distance))

    @cached_property
    def _images(self) -> Search:
        with self._imaging(self.codebook):
            return Search(self._unit_images(self.codebook), self._shape, None, self.n_threads)

    def _find(self, rows: np.ndarray, k: int, lazy: bool, image: Any = None) -> tuple[np.ndarray, np.ndarray]:
        with self._imaging(rows):
            units, distances = self._images._find(rows, k, lazy, self._image)
        return units, self._from_euclidean(distances)

    def _imaging(self, points: np.ndarray) -> AbstractContextManager[None]:
        """The context in which to make the images of `points`."""
        return nullcontext()

    def _filled(self, rows: np.ndarray, winners: np.ndarray) -> np.ndarray:
        return rows

    def _image(self, rows: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _unit_images(self, points: np.ndarray) -> np.ndarray:
        return self._image(points)

    def _from_euclidean(self, distances: np.ndarray) -> np.ndarray:
        return distances

    def _to_euclidean(self, distance: float) -> float:
        return distance


class _WhitenedSearch(_MappedSearch):
    def _imaging(self, points: np.ndarray) -> AbstractContextManager[None]:
        return serial_blas() if points.size * points.shape[1] > _SMALL_PRODUCT else nullcontext()

    def _image(self, rows: np.ndarray) -> np.ndarray:
        # Centred first, so that the product does not cancel far from zero.
        images = np.subtract(rows, self.codebook[len(self.codebook) // 2], dtype=np.float64)
        if not np.isfinite(images.sum()):
            _refuse_unobserved(rows, self.frame, self._metric)
        return read_only(images @ self._axes, images.dtype)

    @cached_property
    def _axes(self) -> np.ndarray:
        return self._metric.whitened_axes()


class _TensorSearch(_MetricSearch):
    """Looks at every unit, as the tensor distance allows no bounds. A row's place in its cell is Euclidean."""

    _ROWS_AT_ONCE = 8

    def __init__(self, metric: Metric, codebook: np.ndarray, shape: tuple[int, int], n_threads: int) -> None:
        super().__init__(metric, codebook, shape, n_threads)
        assert metric.moments is not None
        sizes = np.ptp(codebook, axis=0).astype(np.float64)
        sizes = sizes if sizes.any() else np.abs(codebook[0], dtype=np.float64)
        self._units, self._length = tensor_distance.prepare(codebook, metric.moments, metric.roots(len(sizes)), sizes)

    def between(self, units: np.ndarray) -> np.ndarray:
        return self._lengths(np.subtract(self.codebook, self.codebook[units], dtype=np.float64))

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        def task(start: int, stop: int) -> None:
            squares = np.empty((stop - start, padded(n_units)))
            tensor_distance.all_squares(
                self._checked(rows[start:stop]), self._units, tensor_distance.new_work(self._units), squares
            )
            out[start:stop] = np.sqrt(squares[:, :n_units]) / self._length

        n_units, cost = len(self.codebook), tensor_distance.measure_cost(self._units)
        run_spans(task, len(rows), self.n_threads, cost=cost, longest=max(1, MATRIX_VALUES // n_units))

    def embed(self, points: np.ndarray, distance: float) -> tuple[np.ndarray, float]:
        """The distance grows as the cube of a difference, by a factor that is measured on the points' own."""
        images, offsets = super().embed(points, 1.0)[0], np.diff(points, axis=0)
        cubes, steps = np.cbrt(self._lengths(offsets)).sum(), np.linalg.norm(np.diff(images, axis=0), axis=1).sum()
        return images, float(np.cbrt(distance) * steps / cubes) if cubes else 0.0

    def _find(self, rows: np.ndarray, k: int, lazy: bool, image: Any = None) -> tuple[np.ndarray, np.ndarray]:
        units, squares = np.empty((len(rows), k), np.intp), np.empty((len(rows), k))

        def task(start: int, stop: int) -> None:
            span, work = slice(start, stop), tensor_distance.new_work(self._units)
            scores = aligned_empty(
                (self._ROWS_AT_ONCE, len(self._units.tiles) * tensor_distance.TILE + LANES), np.float64
            )
            tensor_distance.nearest(self._checked(rows[span]), self._units, work, scores, units[span], squares[span])

        cost = 2 * tensor_distance.screen_cost(self._units) + k * tensor_distance.measure_cost(
            self._units
        ) * LANES / len(self.codebook)
        run_spans(task, len(rows), self.n_threads, cost=cost, longest=max(1, MATRIX_VALUES // rows.shape[1]))
        return units, np.sqrt(squares) / self._length

    def _lengths(self, offsets: np.ndarray) -> np.ndarray:
        squares = np.empty(padded(len(offsets)))
        tensor_distance.lengths(
            read_only(offsets, squares.dtype), self._units, tensor_distance.new_work(self._units), squares
        )
        return np.sqrt(squares[: len(offsets)]) / self._length

    def _checked(self, rows: np.ndarray) -> np.ndarray:
        if _has_gaps(rows):
            _refuse_unobserved(rows, self.frame, self._metric)
        return read_only(rows, np.dtype(np.float64))


def _refuse_unobserved(rows: np.ndarray, frame: Prescaler, metric: Metric) -> None:
    refuse_gaps(sketch(rows, frame).observed.min() < rows.shape[1], f"metric={metric.kind!r}")


class _CosineSearch(_MappedSearch):
    """Between points of length 1, half the squared distance is 1 - cos. A row of zeros cannot be placed."""

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        (self._with_gaps.distances if _has_gaps(rows) else super().distances)(rows, out)

    def _filled(self, rows: np.ndarray, winners: np.ndarray) -> np.ndarray:
        """A gap says nothing, so it takes the value that agrees with the winner."""
        if not _has_gaps(rows):
            return rows
        gaps, ones = np.isnan(rows), np.ones(rows.shape[1])
        own, units = (
            np.nan_to_num(directions(read_only(points, ones.dtype), ones, False))
            for points in (np.where(gaps, 0, rows), self.codebook[winners])
        )
        shares = np.maximum(np.linalg.norm(np.where(gaps, 0, units), axis=1, keepdims=True), 1e-100)
        return read_only(np.where(gaps, units / shares, own), ones.dtype)

    def _find(self, rows: np.ndarray, k: int, lazy: bool, image: Any = None) -> tuple[np.ndarray, np.ndarray]:
        units, distances = super()._find(rows, k, lazy)
        # A row with gaps has no image, as the units' lengths would depend on it.
        (missed,) = np.nonzero(units[:, 0] < 0)
        for span in _copied_spans(len(missed), rows.shape[1]):
            some = missed[span]
            units[some], found = self._with_gaps._find(read_only(rows[some], rows.dtype), k, lazy)
            if not lazy:
                distances[some] = found
        return units, distances

    @cached_property
    def _with_gaps(self) -> Search:
        return _RatioSearch(self._metric, self.codebook, self._shape, self.n_threads)

    @property
    def _spare(self) -> bool:
        return self._images.codebook.shape[1] > self.codebook.shape[1]

    def _image(self, rows: np.ndarray) -> np.ndarray:
        return read_only(directions(rows, self._metric.roots(rows.shape[1]), self._spare), np.dtype(np.float64))

    def _unit_images(self, points: np.ndarray) -> np.ndarray:
        spare = None if points is self.codebook else self._spare
        return unit_directions(read_only(points, points.dtype), self._metric.roots(points.shape[1]), spare)

    def _from_euclidean(self, distances: np.ndarray) -> np.ndarray:
        return np.square(distances) / 2

    def _to_euclidean(self, distance: float) -> float:
        return (2 * distance) ** 0.5


_SEARCHES = {"cosine": _CosineSearch, "tanimoto": _RatioSearch, "tensor": _TensorSearch}
_SEARCHES |= dict.fromkeys(QUADRATIC, _WhitenedSearch)


def _has_gaps(rows: np.ndarray) -> bool:
    return not (np.isfinite(rows.min()) and np.isfinite(rows.max()))


def _spans(n_rows: int, length: int) -> list[slice]:
    return [slice(start, start + max(1, length)) for start in range(0, n_rows, max(1, length))]


def _copied_spans(n_rows: int, n_features: int) -> list[slice]:
    """Rows that are copied go in spans, never all at once."""
    return _spans(n_rows, 2 * MATRIX_VALUES // n_features)
