"""The distances between rows and units, and the search that serves each."""

from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from somatlas._core.search import distances as kinds
from somatlas._core.search import pairwise, tensor_distance
from somatlas._core.search.chi_squared import ChiSquaredSearch
from somatlas._core.search.dispatch import MATRIX_VALUES, Neighbors, NormSearch, Search, read_only
from somatlas._core.search.feature_subset import SubsetSearch
from somatlas._core.search.normalization import normalize_points, normalize_units
from somatlas._core.search.prescaling import prescale
from somatlas._core.simd.threads import run_spans, serial_blas
from somatlas._core.simd.vectors import LANES, aligned_empty, padded
from somatlas.errors import InputError, Parameter
from somatlas.grid import Grid

QUADRATIC_METRICS = ("mahalanobis", "correlation", "kronecker", "proximity", "learned")
MATRIX_METRICS = ("kronecker", "proximity", "tensor")  # they need to know each row's own rows and columns
MIXING_METRICS = (*QUADRATIC_METRICS, "tensor")  # they mix the features
METRICS = ("euclidean", "cosine", "manhattan", "chebyshev", "tanimoto", *MIXING_METRICS)
_DISTANCE_KINDS = {
    "euclidean": kinds.EUCLIDEAN,
    "manhattan": kinds.MANHATTAN,
    "chebyshev": kinds.CHEBYSHEV,
    "cosine": kinds.COSINE,
    "tanimoto": kinds.TANIMOTO,
}


MetricFunction = Callable[[Any, np.ndarray], ArrayLike]  # from dense or CSR rows, and units, to their distances


class Metric(NamedTuple):
    """A metric with all that it has learned from the rows."""

    kind: str | MetricFunction = "euclidean"  # one of METRICS, or the user's function
    feature_weights: np.ndarray | None = None
    whitening: np.ndarray | None = None  # for a quadratic metric: B, such that its matrix is B @ B.T
    moments: np.ndarray | None = None  # for "tensor": N, of shape (q, q, q)
    row_shape: tuple[int, ...] = ()  # (p, q) if the rows are flattened matrices
    kept: np.ndarray | None = None  # the indices of the features that any training row had, unless that is all

    @property
    def is_fitted(self) -> bool:
        """Whether it has all that it takes from the rows."""
        return self.kind not in MIXING_METRICS or self.whitening is not None or self.moments is not None

    @property
    def distance_kind(self) -> kinds.DistanceKind:
        """What kernels are told. A metric that mixes the features is Euclidean among transformed points."""
        return kinds.PRECOMPUTED if callable(self.kind) else _DISTANCE_KINDS.get(self.kind, kinds.EUCLIDEAN)

    @property
    def is_plain_norm(self) -> bool:
        """Whether it is the Euclidean, Manhattan or Chebyshev norm, without weights."""
        return self._is_norm and self.feature_weights is None

    @property
    def _is_norm(self) -> bool:
        return self.distance_kind in kinds.NORMS and self.kind not in MIXING_METRICS

    def search(self, codebook: np.ndarray, shape: tuple[int, int], n_threads: int, measured: bool = False) -> Search:
        """Return the search for dense rows, or `MeasuredRows`, among the units of a grid of this `shape`."""
        if self.kept is not None:
            return SubsetSearch(
                codebook, self.kept, lambda units: self.narrow().search(units, shape, n_threads, measured)
            )
        if measured:
            return ChiSquaredSearch(codebook, shape, self.feature_weights, n_threads)
        if self._is_norm:
            return NormSearch(codebook, shape, self.feature_weights, n_threads, self.distance_kind)
        if callable(self.kind):  # it need not be safe for threads
            return _FunctionSearch(self, codebook, shape, 1)
        return _SEARCHES[self.kind](self, codebook, shape, n_threads)

    def narrow(self) -> "Metric":
        """Return the metric of the `kept` features alone."""
        if self.kept is None:
            return self
        return Metric(self.kind, None if self.feature_weights is None else self.feature_weights[self.kept])

    def blank_absent(self, codebook: np.ndarray) -> np.ndarray:
        """Return the `codebook` with NaN for the features that are not `kept`."""
        if self.kept is None:
            return codebook
        blanked = np.full_like(codebook, np.nan)
        blanked[:, self.kept] = codebook[:, self.kept]
        return blanked

    def sqrt_weights(self, n_features: int) -> np.ndarray:
        """Return the square roots of the feature weights."""
        return np.ones(n_features) if self.feature_weights is None else np.sqrt(self.feature_weights)

    def whitened_axes(self) -> np.ndarray:
        """Return the matrix that turns a difference into one whose length is the quadratic distance."""
        assert self.whitening is not None
        return self.sqrt_weights(len(self.whitening))[:, None] * self.whitening


def factorize_psd(matrix: np.ndarray) -> np.ndarray:
    """Return B, such that ``B @ B.T`` is the symmetric part of a positive semi-definite `matrix`."""
    sizes = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1))
    values, axes = np.linalg.eigh((matrix + matrix.T) / 2 / sizes / sizes[:, None])
    if values[0] < -1e-6 * abs(values[-1]):
        raise InputError("VI must be positive semi-definite, as the inverse of a covariance matrix is.")
    return sizes[:, None] * axes * np.sqrt(values.clip(0))


def refuse_missing_values(any_missing: bool, what: str | Parameter) -> None:
    if any_missing:
        advice = "Fill them in, or use another metric."
        raise InputError("X has missing values (NaN), which ", what, " cannot take. ", advice)


def call_metric(function: MetricFunction, rows: np.ndarray | csr_array, units: np.ndarray) -> np.ndarray:
    """Return the distances that the user's `function` gives, of shape (n_rows, n_units)."""
    matrix = np.array(function(rows, units), np.float64, order="C")
    shape = (rows.shape[0], len(units))
    if matrix.shape != shape:
        raise InputError(f"metric(rows, units) must return a matrix of shape {shape}; got {matrix.shape}.")
    return matrix


class _MetricSearch(Search):
    """A search under a metric that is no norm."""

    def __init__(self, metric: Metric, codebook: np.ndarray, shape: tuple[int, int], n_threads: int) -> None:
        super().__init__(codebook, shape, metric.feature_weights, n_threads)
        self._metric = metric

    def _require_complete(self, rows: np.ndarray) -> None:
        """Raise for rows with infinity or missing values."""
        n_observed = prescale(rows, self.prescaler).n_observed
        refuse_missing_values(n_observed.min() < rows.shape[1], Parameter("metric", self._metric.kind))


class _FunctionSearch(_MetricSearch):
    """Has the user's function work out all the distances of a few rows at a time."""

    @property
    def _function(self) -> MetricFunction:
        assert callable(self._metric.kind)
        return self._metric.kind

    def unit_distances(self, others: np.ndarray) -> np.ndarray:
        pairs = ((self.codebook[span], self.codebook[others[span]]) for span in _cut_spans(len(others), 32))
        return np.concatenate([call_metric(self._function, *pair).diagonal() for pair in pairs])

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        for span in _cut_spans(len(rows), MATRIX_VALUES // len(self.codebook)):
            placeable = prescale(rows[span], self.prescaler).error_bounds >= 0
            out[span] = np.where(placeable[:, None], call_metric(self._function, rows[span], self.codebook), np.nan)


class _RatioSearch(_MetricSearch):
    """Tanimoto's distance, or the cosine's with missing values. No norm bounds them, so every unit is measured."""

    def unit_distances(self, others: np.ndarray) -> np.ndarray:
        def measure_span(span: slice) -> np.ndarray:
            units = self.codebook[span]
            out = np.empty((len(units), len(units)))
            self._measure(units, pairwise.pack_tiles(self.codebook[others[span]]), out)
            return out.diagonal().copy()

        return np.concatenate([measure_span(span) for span in _cut_spans(len(others), 64)])

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        self._measure(rows, self._float64_tiles, out)

    def _measure(self, rows: np.ndarray, tiles: np.ndarray, out: np.ndarray) -> None:
        pairwise.measure_all_pairs(rows, tiles, self.prescaler, self._metric.distance_kind, out, self.n_threads)


class _TransformedSearch(_MetricSearch):
    """A metric that is a monotonic function of the Euclidean distance between transformed points."""

    def unit_distances(self, others: np.ndarray) -> np.ndarray:
        return self._from_euclidean(self._euclidean.unit_distances(others))

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        with self._limit_blas():
            for span in _cut_copied_spans(*rows.shape):
                self._euclidean.distances(self._transform(rows[span]), out[span])
                out[span] = self._from_euclidean(out[span])

    def locate(self, rows: np.ndarray, winners: np.ndarray, grid: Grid) -> np.ndarray:
        result = np.empty((len(rows), 2))
        with self._limit_blas():
            for span in _cut_copied_spans(*rows.shape):
                transformed = self._transform(self._fill_missing(rows[span], winners[span]))
                result[span] = self._euclidean.locate(transformed, winners[span], grid)
        return result

    def embed(self, points: np.ndarray, distance: float) -> tuple[np.ndarray, float]:
        with self._limit_blas():
            return self._euclidean.embed(self._transform_units(points), self._to_euclidean(distance))

    @cached_property
    def _euclidean(self) -> NormSearch:
        with self._limit_blas():
            return NormSearch(self._transform_units(self.codebook), self._shape, None, self.n_threads)

    def _find(self, rows: np.ndarray, k: int, lazy: bool) -> Neighbors:
        with self._limit_blas():
            units, distances = self._euclidean.find_transformed(rows, k, lazy, self._transform)
        return units, self._from_euclidean(distances)

    def _limit_blas(self) -> AbstractContextManager[None]:
        """Return the context in which to transform points."""
        return nullcontext()

    def _fill_missing(self, rows: np.ndarray, winners: np.ndarray) -> np.ndarray:
        return rows

    @abstractmethod
    def _transform(self, rows: np.ndarray) -> np.ndarray:
        """Return the transformed rows, as read-only float64."""

    def _transform_units(self, points: np.ndarray) -> np.ndarray:
        return self._transform(points)

    def _from_euclidean(self, distances: np.ndarray) -> np.ndarray:
        return distances

    def _to_euclidean(self, distance: float) -> float:
        return distance


class _WhitenedSearch(_TransformedSearch):
    """A quadratic metric, such as Mahalanobis's, is Euclidean among whitened points."""

    def _limit_blas(self) -> AbstractContextManager[None]:
        return serial_blas()

    def _transform(self, rows: np.ndarray) -> np.ndarray:
        # Centred first, so that the product does not cancel far from zero.
        transformed = np.subtract(rows, self.codebook[len(self.codebook) // 2], dtype=np.float64)
        if not np.isfinite(transformed.sum()):
            self._require_complete(rows)
        return read_only(transformed @ self._axes, transformed.dtype)

    @cached_property
    def _axes(self) -> np.ndarray:
        return self._metric.whitened_axes()


class _TensorSearch(_MetricSearch):
    """Looks at every unit, as the tensor distance allows no bounds. A row's position in its cell is Euclidean."""

    _ROWS_AT_ONCE = 8

    def __init__(self, metric: Metric, codebook: np.ndarray, shape: tuple[int, int], n_threads: int) -> None:
        super().__init__(metric, codebook, shape, n_threads)
        assert metric.moments is not None
        extents = np.ptp(codebook, axis=0).astype(np.float64)
        extents = extents if extents.any() else np.abs(codebook[0], dtype=np.float64)
        gains = metric.sqrt_weights(len(extents))
        self._units, self._scale = tensor_distance.prepare_units(codebook, metric.moments, gains, extents)

    def unit_distances(self, others: np.ndarray) -> np.ndarray:
        return self._measure_offsets(np.subtract(self.codebook, self.codebook[others], dtype=np.float64))

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        def task(start: int, stop: int) -> None:
            squares = np.empty((stop - start, padded(n_units)))
            scratch = tensor_distance.make_scratch(self._units)
            tensor_distance.measure_all_pairs(self._check_rows(rows[start:stop]), self._units, scratch, squares)
            out[start:stop] = np.sqrt(squares[:, :n_units]) / self._scale

        n_units, cost = len(self.codebook), tensor_distance.estimate_measure_cost(self._units)
        run_spans(task, len(rows), self.n_threads, cost=cost, longest=max(1, MATRIX_VALUES // n_units))

    def embed(self, points: np.ndarray, distance: float) -> tuple[np.ndarray, float]:
        """The distance grows as the cube of a difference, by a factor that is measured on the points' own."""
        transformed, offsets = super().embed(points, 1.0)[0], np.diff(points, axis=0)
        cubes = np.cbrt(self._measure_offsets(offsets)).sum()
        steps = np.linalg.norm(np.diff(transformed, axis=0), axis=1).sum()
        return transformed, float(np.cbrt(distance) * steps / cubes) if cubes else 0.0

    def _find(self, rows: np.ndarray, k: int, lazy: bool) -> Neighbors:
        units, squares = np.empty((len(rows), k), np.intp), np.empty((len(rows), k))

        def task(start: int, stop: int) -> None:
            span, scratch = slice(start, stop), tensor_distance.make_scratch(self._units)
            n_scores = len(self._units.tiles) * tensor_distance.TILE + LANES
            scores = aligned_empty((self._ROWS_AT_ONCE, n_scores), np.float64)
            checked = self._check_rows(rows[span])
            tensor_distance.find_nearest(checked, self._units, scratch, scores, units[span], squares[span])

        vector_cost = tensor_distance.estimate_measure_cost(self._units) * LANES / len(self.codebook)
        cost = 2 * tensor_distance.estimate_screen_cost(self._units) + k * vector_cost
        run_spans(task, len(rows), self.n_threads, cost=cost, longest=max(1, MATRIX_VALUES // rows.shape[1]))
        return units, np.sqrt(squares) / self._scale

    def _measure_offsets(self, offsets: np.ndarray) -> np.ndarray:
        squares = np.empty(padded(len(offsets)))
        scratch = tensor_distance.make_scratch(self._units)
        tensor_distance.measure_offsets(read_only(offsets, np.float64), self._units, scratch, squares)
        return np.sqrt(squares[: len(offsets)]) / self._scale

    def _check_rows(self, rows: np.ndarray) -> np.ndarray:
        if _has_missing(rows):
            self._require_complete(rows)
        return read_only(rows, np.float64)


class _CosineSearch(_TransformedSearch):
    """Between points of length 1, half the squared distance is 1 - cos. A row of zeros cannot be placed."""

    def distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        measure = self._with_missing.distances if _has_missing(rows) else super().distances
        measure(rows, out)

    def _fill_missing(self, rows: np.ndarray, winners: np.ndarray) -> np.ndarray:
        """Give each missing value the one that agrees with the winner, as it says nothing itself."""
        if not _has_missing(rows):
            return rows
        missing, ones = np.isnan(rows), np.ones(rows.shape[1])
        observed, units = (
            np.nan_to_num(normalize_points(read_only(points, ones.dtype), ones, False))
            for points in (np.where(missing, 0, rows), self.codebook[winners])
        )
        shares = np.maximum(np.linalg.norm(np.where(missing, 0, units), axis=1, keepdims=True), 1e-100)
        return read_only(np.where(missing, units / shares, observed), ones.dtype)

    def _find(self, rows: np.ndarray, k: int, lazy: bool) -> Neighbors:
        units, distances = super()._find(rows, k, lazy)
        # A row with missing values cannot be normalized, as the units' lengths would depend on it.
        (missed,) = np.nonzero(units[:, 0] < 0)
        for span in _cut_copied_spans(len(missed), rows.shape[1]):
            some = missed[span]
            units[some], new_distances = self._with_missing.nearest(read_only(rows[some], rows.dtype), k)
            if not lazy:
                distances[some] = new_distances
        return units, distances

    @cached_property
    def _with_missing(self) -> Search:
        return _RatioSearch(self._metric, self.codebook, self._shape, self.n_threads)

    @property
    def _has_extra_axis(self) -> bool:
        return self._euclidean.codebook.shape[1] > self.codebook.shape[1]

    def _transform(self, rows: np.ndarray) -> np.ndarray:
        return read_only(
            normalize_points(rows, self._metric.sqrt_weights(rows.shape[1]), self._has_extra_axis), np.float64
        )

    def _transform_units(self, points: np.ndarray) -> np.ndarray:
        extra_axis = None if points is self.codebook else self._has_extra_axis
        return normalize_units(read_only(points, points.dtype), self._metric.sqrt_weights(points.shape[1]), extra_axis)

    def _from_euclidean(self, distances: np.ndarray) -> np.ndarray:
        return np.square(distances) / 2

    def _to_euclidean(self, distance: float) -> float:
        return (2 * distance) ** 0.5


_SEARCHES: dict[str, type[_MetricSearch]] = dict.fromkeys(QUADRATIC_METRICS, _WhitenedSearch)
_SEARCHES |= {"cosine": _CosineSearch, "tanimoto": _RatioSearch, "tensor": _TensorSearch}


def _has_missing(rows: np.ndarray) -> bool:
    return not (np.isfinite(rows.min()) and np.isfinite(rows.max()))


def _cut_spans(n_rows: int, length: int) -> list[slice]:
    return [slice(start, start + max(1, length)) for start in range(0, n_rows, max(1, length))]


def _cut_copied_spans(n_rows: int, n_features: int) -> list[slice]:
    """Return spans for rows that are copied, which never happens to all at once."""
    return _cut_spans(n_rows, 2 * MATRIX_VALUES // n_features)
