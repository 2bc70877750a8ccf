"""The questions that every map answers, whichever way it was trained."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from somatlas._core.batch.loop import History
from somatlas._core.batch.unit_sums import UnitSums, add_distances
from somatlas._core.data.engines.choice import make_engine
from somatlas._core.data.engines.chunks import Chunks
from somatlas._core.data.sampling import systematic_sample
from somatlas._core.devices.cpu import Cpu
from somatlas._core.devices.measured import MeasuredCpu
from somatlas._core.devices.protocol import Block, Device, DeviceArray, SumsT
from somatlas._core.devices.sparse.device import SparseCpu
from somatlas._core.devices.sparse.search import densify_if_few
from somatlas._core.search.chi_squared import MeasuredRows
from somatlas._core.search.metrics import MIXING_METRICS, Metric, refuse_missing_values
from somatlas._limits import require_memory
from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.checks import CheckedRows, MatrixLike, MetricLike
from somatlas.estimators.labelled import Axis, is_labelled, relabel
from somatlas.estimators.metric import read_metric
from somatlas.estimators.query import MeasuredQuery, Query, SparseQuery
from somatlas.estimators.storage import Storable, read_history, to_storable
from somatlas.grid import Grid
from somatlas.io.archive import State

Answer = Callable[[Query, DeviceArray], tuple[np.ndarray, ...]]  # from a block's rows to arrays with an entry for each


class Location(NamedTuple):
    """Where rows lie on a map. A row that cannot be placed has unit -1, and NaN for its distance and position."""

    units: np.ndarray
    distances: np.ndarray
    positions: np.ndarray
    second: np.ndarray  # the second-best unit; on a map of one unit, that one again


class Matches(NamedTuple):
    """Each row's k nearest units, nearest first."""

    units: np.ndarray  # (n_rows, k)
    distances: np.ndarray  # (n_rows, k)
    positions: np.ndarray | None = None  # (n_rows, 2)

    def location(self) -> Location:
        assert self.positions is not None
        return Location(self.units[:, 0].copy(), self.distances[:, 0].copy(), self.positions, self.units[:, -1].copy())


class BaseMap(Storable, TransformerMixin, BaseEstimator):
    """A codebook on a grid. In every query NaN is a missing value, and a row of only those cannot be placed."""

    shape: tuple[int, int] | None
    topology: str
    wrap: str | None
    metric: MetricLike
    metric_params: dict[str, Any] | None
    feature_weights: ArrayLike | None
    n_threads: int | None

    codebook_: np.ndarray
    grid_: Grid
    labels_: np.ndarray
    history_: History
    n_features_in_: int
    row_shape_: tuple[int, ...]  # only if the rows are matrices
    _axes: list[Axis]  # only if they were a labelled array

    @classmethod
    def from_codebook(cls, codebook: ArrayLike, shape: tuple[int, int], **params: Any) -> Self:
        """Return a fitted map with the given units.

        Parameters
        ----------
        codebook : array of shape (n_units, n_features) or (n_rows, n_cols, n_features)
            For rows that are matrices, (p, q) takes the place of n_features.
        shape : (int, int)
            The grid's rows and columns.
        **params
            The estimator's other parameters, such as `topology`.

        Examples
        --------
        >>> from somatlas import SOM
        >>> SOM.from_codebook([[0.0], [1.0], [10.0]], (1, 3)).predict([[0.4], [8.0]])
        array([0, 2])
        """
        som = cls(shape=shape, **params)
        grid = Grid(shape, som.topology, som.wrap)
        codebook, row_shape = checks.flatten_units(codebook, grid.shape)
        codebook = checks.check_codebook(codebook, grid.shape, "The codebook", gaps=True)
        som._adopt(codebook, grid, checks.check_metric(som.metric, som.metric_params, som.feature_weights, row_shape))
        return som

    def predict(self, X: MatrixLike, *, errors: MatrixLike | None = None) -> np.ndarray:
        """Return each row's best-matching unit, ``row * n_cols + col``.

        Ties go to the lowest, and a row that cannot be placed gets -1.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            Anything that `SOM.fit` takes, here and in every other query.
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        return self._winners(self._check_rows(X, errors))

    def fit_predict(
        self,
        X: MatrixLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        errors: MatrixLike | None = None,
    ) -> np.ndarray:
        """Fit the map and return each row's unit.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        self.fit(checks.with_errors(X, errors), y, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def transform(self, X: MatrixLike, *, errors: MatrixLike | None = None) -> np.ndarray:
        """Return each row's (x, y) on the map, shape (n, 2), continuous within its winner's cell.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        rows = self._check_rows(X, errors)
        (positions,) = self._query_blocks(rows, lambda query, rows: (query.locate(rows, query.units(rows)),))
        return np.asarray(positions) if checks.wants_frames(self) else positions  # a frame cannot be lazy

    def locate(self, X: MatrixLike, *, errors: MatrixLike | None = None) -> Location:
        """Return each row's winner, distance, position and second-best unit, from one search.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        return self._match(checks.with_errors(X, errors), 2, positions=True).location()

    def kneighbors(
        self, X: MatrixLike, k: int = 2, *, errors: MatrixLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and the indices of each row's nearest units, nearest first, each of shape (n, k).

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        k : int, default=2
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        self._require_fitted()
        if checks.check_count(k, 1, "k") > self.grid_.n_units:
            raise InputError(Parameter("k", k), f" is more than the map's {self.grid_.n_units} units.")
        matches = self._match(checks.with_errors(X, errors), k)
        return matches.distances, matches.units

    def distances(self, X: MatrixLike, *, errors: MatrixLike | None = None) -> np.ndarray:
        """Return the distance of every row to every unit, shape (n, n_units).

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        rows, n_units = self._check_rows(X, errors), self.grid_.n_units
        dtype = checks.choose_float_type(rows, self.codebook_)
        if not getattr(rows, "lazy", False):
            what = f"A matrix of {rows.shape[0]:,} rows by {n_units:,} units"
            advice = "Use kneighbors, or pass fewer rows at a time."
            require_memory(rows.shape[0] * n_units * dtype.itemsize, what, advice)

        def measure_chunk(query: Query, block: np.ndarray) -> tuple[np.ndarray]:
            matrix = np.empty((len(block), n_units), dtype)
            query.distances(block, matrix)
            return (matrix,)

        if isinstance(rows, Chunks):
            return self._query_blocks(rows, measure_chunk)[0]
        result = np.empty((rows.shape[0], n_units), dtype)  # joining the blocks' own would take twice the memory

        def measure_block(query: Query, block: Block, start: int | None) -> int:
            stop = (start or 0) + block.rows.shape[0]
            query.distances(block.rows, result[start:stop])
            return stop

        self._sum_blocks(rows, None, measure_block)
        return result

    def hits(
        self, X: MatrixLike | None = None, sample_weight: ArrayLike | None = None, *, errors: MatrixLike | None = None
    ) -> np.ndarray:
        """Return how many rows each unit wins, or their weight, shape (n_rows, n_cols).

        Parameters
        ----------
        X : array-like of shape (n, n_features), optional
            By default the training rows.
        sample_weight : array of shape (n,), optional
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        self._require_fitted()
        if X is None and not hasattr(self, "labels_"):
            raise InputError("This map does not hold its training rows' units. Pass the rows: hits(X).")
        rows, grid = None if X is None else self._check_rows(X, errors), self.grid_
        if not isinstance(rows, Chunks):
            winners = self.labels_ if rows is None else self._winners(rows)
            return _count_hits(grid, winners, checks.check_weights(sample_weight, len(winners), "sample_weight"))

        def add(query: Query, block: Block, sums: np.ndarray | None) -> np.ndarray:
            return _count_hits(grid, query.units(block.rows).reshape(-1), block.weights) + (0 if sums is None else sums)

        chunks = checks.attach_weights(rows, sample_weight)[0]
        hits = self._sum_blocks(chunks, None, add)
        return hits if sample_weight is None else hits / chunks.weight_factor

    def impute(self, X: MatrixLike, *, errors: MatrixLike | None = None) -> MatrixLike:
        """Return a copy of `X` with its winners' values for its missing ones. A row that cannot be placed stays.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
            Sparse rows have no missing values, as an absent one is 0: they come back as they are, in CSR format.
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        if issparse(X) and errors is None:
            self._require_fitted()
            dtype = checks.choose_float_type(checks.check_rows(self, X, reset=False), self.codebook_)
            return X.tocsr(copy=True).astype(dtype, copy=False)

        def fill(query: Query, rows: DeviceArray) -> tuple[np.ndarray]:
            winners, filled = query.units(rows)[:, 0], np.array(query.to_host(rows))
            missing = np.isnan(filled)
            (some,) = np.nonzero(missing.any(1) & (winners >= 0))
            filled[some] = np.where(missing[some], query.search.codebook[winners[some]], filled[some])
            return (filled,)

        (filled,) = self._query_blocks(self._check_rows(X, errors), fill)
        if is_labelled(X):
            return relabel(filled, X, getattr(self, "_axes", None))
        shape = np.shape(X) if isinstance(X, list | tuple) else getattr(X, "shape", ())
        return filled.reshape(-1, *self.row_shape_) if len(shape) == 3 else filled

    def score_samples(self, X: MatrixLike, *, errors: MatrixLike | None = None) -> np.ndarray:
        """Return minus each row's distance to its winner: the lower, the more of an outlier the row is.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        rows = self._check_rows(X, errors)
        return self._query_blocks(rows, lambda query, rows: (-query.nearest(rows)[1].reshape(-1),))[0]

    def score(
        self, X: MatrixLike, y: None = None, sample_weight: ArrayLike | None = None, *, errors: MatrixLike | None = None
    ) -> float:
        """Return minus the quantization error. It favours large maps, so compare only maps of one size with it.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        y : ignored
        sample_weight : array of shape (n,), optional
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        return -self.quantization_error(X, sample_weight, errors=errors)

    def quantization_error(
        self, X: MatrixLike, sample_weight: ArrayLike | None = None, *, errors: MatrixLike | None = None
    ) -> float:
        """Return the mean distance of the rows to their winners.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        sample_weight : array of shape (n,), optional
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """
        X = checks.with_errors(X, errors)
        return self._average_over_rows(X, sample_weight, lambda query, rows: query.nearest(rows)[1].reshape(-1))

    def topographic_error(
        self, X: MatrixLike, sample_weight: ArrayLike | None = None, *, errors: MatrixLike | None = None
    ) -> float:
        """Return the share of rows whose two nearest units are not neighbours: of 6 on hexagons, of 8 on squares.

        Parameters
        ----------
        X : array-like of shape (n, n_features)
        sample_weight : array of shape (n,), optional
        errors : array-like, optional
            Each value's standard error, as for `SOM.fit`.
        """

        def flag_apart(query: Query, rows: DeviceArray) -> np.ndarray:
            units = query.units(rows, min(2, query.grid.n_units))
            flags = np.empty(len(units))
            for start in range(0, len(units), 2**13):  # larger temporaries would cost a good part of the search
                first, second = units[start : start + 2**13, 0], units[start : start + 2**13, -1]
                flags[start : start + 2**13] = np.where(first >= 0, query.grid.apart(first, second), np.nan)
            return flags

        return self._average_over_rows(checks.with_errors(X, errors), sample_weight, flag_apart)

    def u_matrix(self) -> np.ndarray:
        """Return each unit's mean distance to its neighbours, shape (n_rows, n_cols). High values are borders."""
        self._require_fitted()
        search, neighbors = self._query(self.codebook_.dtype).search, self.grid_.neighbors
        sums = np.zeros(self.grid_.n_units)
        for side in neighbors.T:
            sums += np.where(side >= 0, search.unit_distances(side), 0)
        return (sums / np.maximum(1, (neighbors >= 0).sum(1))).reshape(self.grid_.shape)

    @property
    def metric_matrix_(self) -> np.ndarray:
        """G of a quadratic metric ``sqrt(d @ G @ d)``, or N of the tensor distance; before any feature weights."""
        whitening, moments = self._metric.whitening, self._metric.moments
        if moments is not None:
            return moments.copy()
        if whitening is None:
            raise AttributeError(f"metric={self._metric.kind!r} has no metric_matrix_.")
        return whitening @ whitening.T

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : array of str, optional
            Only checked against the fitted columns.
        """
        self._require_fitted()
        if input_features is not None:
            if not np.array_equal(input_features, getattr(self, "feature_names_in_", input_features)):
                raise InputError("input_features is not equal to feature_names_in_")
            if np.size(input_features) != self.n_features_in_:
                raise InputError(f"input_features should have length equal to {self.n_features_in_}")
        return np.array(["som_x", "som_y"], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = getattr(self, "metric", None) not in MIXING_METRICS
        tags.input_tags.three_d_array = True
        tags.target_tags.required = getattr(self, "metric", None) == "learned"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "codebook_")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _threads(self) -> int:
        return checks.check_n_threads(self.n_threads)

    def _adopt(self, codebook: np.ndarray, grid: Grid, metric: Metric) -> None:
        """Become the fitted map with this codebook."""
        if not metric.is_fitted:
            needs = {"mahalanobis": "metric_params={'VI': ...}", "tensor": "metric_params={'N': ...}"}
            other = "its matrix: pass a fitted map's metric_matrix_ as metric='mahalanobis', metric_params={'VI': ...}"
            raise InputError(
                "Without rows to learn it from, ",
                Parameter("metric", metric.kind),
                f" needs {needs.get(str(metric.kind), other)}.",
            )
        is_absent = np.isnan(codebook[0])
        if metric.kind in MIXING_METRICS:
            refuse_missing_values(bool(is_absent.any()), Parameter("metric", metric.kind))
        self.codebook_, self.grid_ = codebook, grid
        self._metric = metric._replace(kept=np.flatnonzero(~is_absent) if is_absent.any() else None)
        self.n_features_in_, self.history_ = codebook.shape[1], []
        if len(metric.row_shape) == 2:
            self.row_shape_ = metric.row_shape

    def _narrow(self, rows: CheckedRows) -> tuple[Self, CheckedRows]:
        """Return the map and some checked `rows` without the features that are NaN in the codebook."""
        if (kept := self._metric.kept) is None:
            return self, rows
        narrow = copy.copy(self)
        narrow._adopt(self.codebook_.take(kept, axis=1), self.grid_, self._metric.narrow())
        return narrow, rows.take(kept, axis=1)

    def _set_kept_features(self, codebook: np.ndarray) -> None:
        """Take on a new codebook of the map that `_narrow` returns."""
        if (kept := self._metric.kept) is None:
            self.codebook_ = codebook
        else:
            self.codebook_ = self.codebook_.copy()
            self.codebook_[:, kept] = codebook

    def _device(self) -> Device:
        return Cpu(self._threads())

    def _query(self, dtype: np.dtype, rows: CheckedRows = None) -> Query:
        """Return the query for `rows` of this kind, by default dense ones."""
        codebook = self.codebook_.astype(dtype, copy=False)
        if codebook.shape != (self.grid_.n_units, self.n_features_in_):  # the kernels check no bounds
            raise InputError(f"codebook_ no longer has the shape {(self.grid_.n_units, self.n_features_in_)}.")
        if isinstance(rows, MeasuredRows):
            return MeasuredQuery(codebook, self.grid_, self._metric, Cpu(self._threads()))
        if issparse(rows):
            return SparseQuery(codebook, self.grid_, self._metric, SparseCpu(self._threads()))
        return Query(codebook, self.grid_, self._metric, self._device())

    def _check_rows(self, X: MatrixLike, errors: MatrixLike | None = None) -> CheckedRows:
        self._require_fitted()
        rows = checks.check_rows(self, checks.with_errors(X, errors), reset=False, chunks=True)
        return densify_if_few(rows, self._metric) if issparse(rows) else rows

    def _winners(self, rows: CheckedRows) -> np.ndarray:
        return self._query_blocks(rows, lambda query, rows: (query.units(rows).reshape(-1),))[0]

    def _match(self, X: MatrixLike, k: int = 1, positions: bool = False) -> Matches:
        """Find each row's `k` nearest units, or all if the map has fewer, and if wanted its position."""
        rows, k = self._check_rows(X), min(k, self.grid_.n_units)
        if not getattr(rows, "lazy", False):
            n_rows = rows.shape[0]
            require_memory(32 * n_rows * k, f"Listing {k:,} units for {n_rows:,} rows", "Pass fewer rows at a time.")

        def match(query: Query, rows: DeviceArray) -> tuple[np.ndarray, ...]:
            units, distances = query.nearest(rows, k)
            return (units, distances, query.locate(rows, units)) if positions else (units, distances)

        return Matches(*self._query_blocks(rows, match))

    def _fit_and_match(
        self,
        X: MatrixLike,
        y: ArrayLike | None,
        sample_weight: ArrayLike | None,
        match: Callable[["BaseMap"], Matches | None],
    ) -> Matches | None:
        """Fit, and return ``match(self)``, a search for the same rows. A subclass may take `labels_` from that."""
        return match(self.fit(X, y, sample_weight=sample_weight))

    def _sample_rows(self, X: MatrixLike, sample_weight: ArrayLike | None, n_samples: int) -> Block:
        """Return checked float rows on the host, and their weights as given, or None.

        Of rows in chunks or on a GPU, more than `n_samples` are sampled by weight, and then all weigh the same.
        """
        self._require_fitted()
        rows = checks.check_rows(self, X, reset=False, chunks=True)
        if isinstance(rows, MeasuredRows):
            rows = MeasuredCpu(1, rows).to_host(rows)
        if isinstance(rows, Chunks):
            chunks = checks.attach_weights(rows, sample_weight)[0]
            rows, weights = checks.sample_chunks(chunks, None, n_samples)
            sampled = len(rows) < chunks.shape[0]
            return Block(rows, None if sampled or weights is None else weights / chunks.weight_factor)
        weights = checks.check_weights(sample_weight, rows.shape[0], "sample_weight")
        dtype = checks.choose_float_type(rows)
        if not isinstance(rows, np.ndarray) and not issparse(rows):
            if len(rows) > n_samples:
                rows = rows[systematic_sample(np.ones(len(rows)) if weights is None else weights, n_samples)]
                weights = None
            rows = self._device().to_host(rows.float() if dtype == np.float32 else rows)
        return Block(rows.astype(dtype, copy=False), weights)

    def _query_blocks(self, rows: CheckedRows, answer: Answer) -> tuple[np.ndarray, ...]:
        """Return the arrays that `answer` gives for each block of the rows, joined. For Dask's rows they are lazy."""
        dtype = checks.choose_float_type(rows, self.codebook_)
        query = self._query(dtype, rows)
        names = checks.copy_column_names(self)  # a lazy result must not depend on what becomes of the map

        def answer_in_memory(rows: CheckedRows) -> tuple[np.ndarray, ...]:
            with checks.name_infinite_column(names), query.device.activate():
                engine = make_engine(rows, None, dtype, query.device, passes=False)
                return engine.map_blocks(lambda block: answer(query, block.rows))

        if isinstance(rows, Chunks):
            return rows.map_rows(answer_in_memory, self.codebook_[:1])
        return answer_in_memory(rows)

    def _sum_blocks(
        self, rows: CheckedRows, weights: np.ndarray | None, add: Callable[[Query, Block, SumsT | None], SumsT]
    ) -> SumsT:
        """Return the sums that `add` makes of all the blocks of the rows, as in `Engine.sum_blocks`."""
        dtype = checks.choose_float_type(rows, self.codebook_)
        query = self._query(dtype, rows)
        with checks.name_infinite_column(self), query.device.activate():
            return make_engine(rows, weights, dtype, query.device, passes=False).sum_blocks(partial(add, query))

    def _average_over_rows(
        self, X: MatrixLike, sample_weight: ArrayLike | None, measure: Callable[[Query, DeviceArray], np.ndarray]
    ) -> float:
        """Return the mean of a `measure` of each row. It is NaN for a row that cannot be placed, which is left out."""

        def add(query: Query, block: Block, sums: np.ndarray | None) -> np.ndarray:
            sums = np.zeros(2) if sums is None else sums
            add_distances(sums, measure(query, block.rows), block.weights)
            return sums

        sums = self._sum_blocks(*checks.attach_weights(self._check_rows(X), sample_weight), add)
        return float(sums[0] / sums[1]) if sums is not None and sums[1] else math.nan

    def _unit_means(
        self, X: MatrixLike, weights: np.ndarray | None, units: np.ndarray | None = None, n_measured: int = 4096
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the mean of each unit's rows, or its prototype where they have no value. Their `units` save a search.

        Also returns the means as points between which Euclidean distance is the map's own up to a factor, and the
        rows' mean distance to their winners on that scale, as measured on about `n_measured` of them.
        """
        rows = checks.check_rows(self, X, reset=False, chunks=weights is None and units is None)
        n_units, n_features = self.codebook_.shape
        done = 0
        stride = max(1, rows.shape[0] // n_measured)

        def add(query: Query, block: Block, sums: UnitSums | None) -> UnitSums:
            nonlocal done
            sums = sums or UnitSums(np.zeros((n_units, 2 * n_features)), np.zeros(2))
            span = slice(done, done + block.rows.shape[0])
            done = span.stop
            query.accumulate(sums, block, query.units(block.rows) if units is None else np.array(units[span]), stride)
            return sums

        sums = self._sum_blocks(rows, weights, add)
        totals, weight_sums = np.hsplit(sums.totals, 2)
        means = np.divide(totals, weight_sums, out=self.codebook_.astype(np.float64), where=weight_sums > 0)
        scatter = sums.errors[0] / max(sums.errors[1], 1e-300)
        return means, *self._query(self.codebook_.dtype).search.embed(means, scatter)

    def _to_state(self) -> State:
        self._require_fitted()
        grid = {"shape": self.grid_.shape, "topology": self.grid_.topology, "wrap": self.grid_.wrap}
        metric = self._metric._asdict() | {"kind": to_storable("metric", self._metric.kind)}
        del metric["kept"]  # the codebook tells
        axes = {"axes": [axis.to_state() for axis in self._axes]} if hasattr(self, "_axes") else {}
        fitted = axes | {"codebook": self.codebook_, "metric": metric, "history": self.history_}
        return super()._to_state() | grid | fitted

    @classmethod
    def _from_state(cls, state: State) -> Self:
        som = super()._from_state(state)
        grid = Grid(state["shape"], state["topology"], state["wrap"])
        codebook = checks.check_codebook(state["codebook"], grid.shape, "The codebook", gaps=True)
        som._adopt(codebook, grid, read_metric(state["metric"], codebook.shape[1]))
        som._adopt_width(codebook.shape[1])
        som.history_ = read_history(state)
        if "axes" in state:
            som._axes = [Axis.from_state(axis) for axis in state["axes"]]
        return som


def _count_hits(grid: Grid, units: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.bincount(units + 1, weights, grid.n_units + 1)[1:].reshape(grid.shape)
