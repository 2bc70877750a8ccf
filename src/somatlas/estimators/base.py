"""The questions that every map answers, whichever way it was trained."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError

from somatlas._core.batch.unit_sums import UnitSums, add_distances
from somatlas._core.data.engines.choice import engine_for
from somatlas._core.data.engines.chunks import Chunks
from somatlas._core.data.statistics import PIECE_VALUES
from somatlas._core.devices.cpu import Block, Cpu
from somatlas._core.devices.sparse.device import SparseCpu
from somatlas._core.search import brute_force
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.metrics import WITHOUT_GAPS, Metric
from somatlas._core.simd.threads import WORTH_A_THREAD
from somatlas._limits import require_memory
from somatlas.estimators import checks
from somatlas.estimators.dense import thread_count
from somatlas.estimators.metric import stored_metric
from somatlas.estimators.query import Query, SparseQuery
from somatlas.estimators.storage import Storable, storable, stored_history
from somatlas.grid import Grid
from somatlas.io.archive import State

Answer = Callable[[Query, Any], tuple[np.ndarray, ...]]


class Location(NamedTuple):
    """Where rows lie on a map. A row that cannot be placed has unit -1, and NaN for its distance and position."""

    units: np.ndarray
    distances: np.ndarray
    positions: np.ndarray
    second: np.ndarray  # the second-best unit; on a map of one unit, that one again


class BaseMap(Storable, TransformerMixin, BaseEstimator):
    """A codebook on a grid. In every query NaN is a gap, and a row with nothing but gaps cannot be placed."""

    shape: tuple[int, int] | None
    topology: str
    wrap: str | None
    metric: Any
    metric_params: dict[str, Any] | None
    feature_weights: Any
    n_threads: int | None

    codebook_: np.ndarray
    grid_: Grid
    labels_: np.ndarray
    history_: list[dict[str, Any]]
    n_features_in_: int
    row_shape_: tuple[int, ...]  # only if the rows are matrices
    _finds_labels = True  # a fit may leave `labels_` to an owner that searches for the same rows next

    @classmethod
    def from_codebook(cls, codebook: Any, shape: tuple[int, int], **params: Any) -> Self:
        """A fitted map with the given units.

        Parameters
        ----------
        codebook : array of shape (n_units, n_features) or (n_rows, n_cols, n_features)
            For rows that are matrices, (p, q) takes the place of n_features.
        shape : (int, int)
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
        codebook, row_shape = checks.flat_units(codebook, grid.shape)
        codebook = checks.check_codebook(codebook, grid.shape, "The codebook")
        som._adopt(codebook, grid, checks.check_metric(som.metric, som.metric_params, som.feature_weights, row_shape))
        return som

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest unit, ``row * n_cols + col``. Ties go to the lowest; -1 if it cannot be placed."""
        return self._winners(self._rows(X))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> np.ndarray:
        """Fit the map and return each row's unit."""
        self.fit(X, y, sample_weight=sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def transform(self, X: Any) -> np.ndarray:
        """Each row's (x, y) on the map, shape (n, 2), continuous within its winner's cell."""
        return self._ask(X, lambda query, rows: (query.places(rows, query.units(rows)),))[0]

    def locate(self, X: Any) -> Location:
        """Each row's winner, distance, position and second-best unit, from one search."""

        def answer(query: Query, rows: np.ndarray) -> tuple[np.ndarray, ...]:
            units, distances = query.nearest(rows, min(2, query.grid.n_units))
            return units[:, 0].copy(), distances[:, 0].copy(), query.places(rows, units), units[:, -1].copy()

        return Location(*self._ask(X, answer))

    def kneighbors(self, X: Any, k: int = 2) -> tuple[np.ndarray, np.ndarray]:
        """The distances and the indices of each row's `k` nearest units, nearest first, each of shape (n, k)."""
        rows = self._rows(X)
        if checks.check_count(k, 1, "k") > self.grid_.n_units:
            raise ValueError(f"k={k} is more than the map's {self.grid_.n_units} units.")
        if found := self._at_once(rows, k):
            return found[::-1]
        if not getattr(rows, "lazy", False):
            n_rows = rows.shape[0]
            require_memory(32 * n_rows * k, f"Listing {k:,} units for {n_rows:,} rows", "Pass fewer rows at a time.")
        units, distances = self._ask_rows(rows, lambda query, rows: query.nearest(rows, k))
        return distances, units

    def distances(self, X: Any) -> np.ndarray:
        """The distance of every row to every unit, shape (n, n_units)."""
        rows, n_units = self._rows(X), self.grid_.n_units
        dtype = checks.float_type(rows, self.codebook_)
        if (norm := self._direct_norm(rows)) and len(rows) <= brute_force.FEW_ROWS:
            result = np.empty((len(rows), n_units), dtype)
            if brute_force.all_distances(rows, self.codebook_, norm, result):
                return result

        def of_chunk(query: Query, block: np.ndarray) -> tuple[np.ndarray]:
            query.distances(block, matrix := np.empty((len(block), n_units), dtype))
            return (matrix,)

        if not getattr(rows, "lazy", False):
            what = f"A matrix of {rows.shape[0]:,} rows by {n_units:,} units"
            advice = "Use kneighbors, or pass fewer rows at a time."
            require_memory(rows.shape[0] * n_units * dtype.itemsize, what, advice)
        if isinstance(rows, Chunks):
            return self._ask_rows(rows, of_chunk)[0]
        result, done = np.empty((rows.shape[0], n_units), dtype), 0

        def answer(query: Query, block: np.ndarray) -> tuple[()]:
            nonlocal done
            query.distances(block, result[done : done + block.shape[0]])
            done += block.shape[0]
            return ()

        self._ask_rows(rows, answer)
        return result

    def hits(self, X: Any = None, sample_weight: Any = None) -> np.ndarray:
        """How many rows each unit wins, or their weight, shape (n_rows, n_cols). Without `X`, of the training rows."""
        self._require_fitted()
        if X is None and not hasattr(self, "labels_"):
            raise ValueError("This map does not hold its training rows' units. Pass the rows: hits(X).")
        if X is None:
            weights = checks.check_weights(sample_weight, len(self.labels_), "sample_weight")
            return _hits(self.grid_, self.labels_, weights)
        rows, grid = self._rows(X), self.grid_
        if not isinstance(rows, Chunks):
            weights = checks.check_weights(sample_weight, rows.shape[0], "sample_weight")
            return _hits(grid, self._winners(rows), weights)

        def add(query: Query, block: Block, sums: Any) -> np.ndarray:
            return _hits(grid, query.units(block.rows).reshape(-1), block.weights) + (0 if sums is None else sums)

        rows = checks.weighted(rows, sample_weight)[0]
        hits = self._add_up(rows, None, add)
        return hits if sample_weight is None else hits / rows.weight_factor

    def impute(self, X: Any) -> Any:
        """A copy of `X` whose gaps hold the winners' values. A row that cannot be placed stays as it is.

        Sparse rows have no gaps, as an absent value is 0: they come back as they are, in CSR format.
        """
        if issparse(X):
            self._require_fitted()
            dtype = checks.float_type(checks.check_rows(self, X, reset=False), self.codebook_)
            return X.tocsr(copy=True).astype(dtype, copy=False)

        def answer(query: Query, rows: np.ndarray) -> tuple[np.ndarray]:
            units, rows = query.units(rows), query.on_host(rows)
            filled, gaps = np.array(rows), np.isnan(rows)
            (gapped,) = np.nonzero(gaps.any(1))
            units = units[gapped]
            filled[gapped] = np.where(gaps[gapped] & (units >= 0), query.search.codebook[units[:, 0]], rows[gapped])
            return (filled,)

        (filled,) = self._ask(X, answer)
        given = np.shape(X) if isinstance(X, list | tuple) else getattr(X, "shape", ())
        return filled.reshape(-1, *self.row_shape_) if len(given) == 3 else filled

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus each row's distance to its winner: the higher, the more normal the row."""
        if found := self._at_once(rows := self._rows(X), 1):
            return -found[1].ravel()
        return self._ask_rows(rows, lambda query, rows: (-query.nearest(rows)[1].reshape(-1),))[0]

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """Minus the quantization error. It favours large maps, so compare only maps of one size with it."""
        return -self.quantization_error(X, sample_weight)

    def quantization_error(self, X: Any, sample_weight: Any = None) -> float:
        """The mean distance of the rows to their winners."""
        return self._error(X, sample_weight, lambda query, rows: query.nearest(rows)[1].reshape(-1))

    def topographic_error(self, X: Any, sample_weight: Any = None) -> float:
        """The share of rows whose two nearest units are not neighbours: of 6 on hexagons, of 8 on squares."""

        def apart(query: Query, rows: Any) -> np.ndarray:
            units = query.units(rows, min(2, query.grid.n_units))
            flags = np.empty(len(units))
            for start in range(0, len(units), 2**13):  # larger temporaries would cost a good part of the search
                first, second = units[start : start + 2**13, 0], units[start : start + 2**13, -1]
                flags[start : start + 2**13] = np.where(first >= 0, query.grid.apart(first, second), np.nan)
            return flags

        return self._error(X, sample_weight, apart)

    def u_matrix(self) -> np.ndarray:
        """Each unit's mean distance to its neighbours, shape (n_rows, n_cols). High values are borders."""
        self._require_fitted()
        search, neighbors = self._query(self.codebook_.dtype).search, self.grid_.neighbors
        sums = np.zeros(self.grid_.n_units)
        for side in neighbors.T:
            sums += np.where(side >= 0, search.between(side), 0)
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

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns that `transform` returns."""
        self._require_fitted()
        if input_features is not None:
            if not np.array_equal(input_features, getattr(self, "feature_names_in_", input_features)):
                raise ValueError("input_features is not equal to feature_names_in_")
            if len(input_features) != self.n_features_in_:
                raise ValueError(f"input_features should have length equal to {self.n_features_in_}")
        return np.array(["som_x", "som_y"], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = getattr(self, "metric", None) not in WITHOUT_GAPS
        tags.input_tags.three_d_array = True
        tags.target_tags.required = getattr(self, "metric", None) == "learned"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "codebook_")

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def _threads(self) -> int:
        return thread_count(self.n_threads)

    def _adopt(self, codebook: np.ndarray, grid: Grid, metric: Metric) -> None:
        """Become the fitted map with this codebook."""
        if not metric.complete:
            needs = {"mahalanobis": "metric_params={'VI': ...}", "tensor": "metric_params={'N': ...}"}
            other = "its matrix: pass a fitted map's metric_matrix_ as metric='mahalanobis', metric_params={'VI': ...}"
            raise ValueError(
                f"Without rows to learn it from, metric={metric.kind!r} needs {needs.get(str(metric.kind), other)}."
            )
        self.codebook_, self.grid_, self._metric = codebook, grid, metric
        self.n_features_in_, self.history_ = codebook.shape[1], []
        if len(metric.row_shape) == 2:
            self.row_shape_ = metric.row_shape

    def _device(self) -> Cpu:
        return Cpu(self._threads())

    def _query(self, dtype: np.dtype, sparse: bool = False) -> Query:
        codebook = self.codebook_.astype(dtype, copy=False)
        if codebook.shape != (self.grid_.n_units, self.n_features_in_):  # the kernels check no bounds
            raise ValueError(f"codebook_ no longer has the shape {(self.grid_.n_units, self.n_features_in_)}.")
        if sparse:
            return SparseQuery(codebook, self.grid_, self._metric, SparseCpu(self._threads()))
        return Query(codebook, self.grid_, self._metric, self._device())

    def _rows(self, X: Any) -> Any:
        self._require_fitted()
        rows = checks.check_rows(self, X, reset=False, chunks=True)
        # Laying the codebook out for sparse rows takes several times as long as reading it for a few dense ones.
        few = type(rows) is not np.ndarray and issparse(rows) and rows.shape[0] <= brute_force.FEW_ROWS
        return rows.toarray() if few and self._metric.plain_norm else rows

    def _winners(self, rows: Any) -> np.ndarray:
        if found := self._at_once(rows, 1):
            return found[0].ravel()
        return self._ask_rows(rows, lambda query, rows: (query.units(rows).reshape(-1),))[0]

    def _direct_norm(self, rows: Any) -> tuple[int, ...] | None:
        """The metric's norm, if `direct` can take these checked rows as they are, and needs no threads for them."""
        codebook = self.codebook_
        small = type(rows) is np.ndarray and len(rows) * codebook.size < WORTH_A_THREAD
        ready = small and brute_force.takes(rows, codebook) and len(codebook) == self.grid_.n_units
        return self._metric.plain_norm if ready else None

    def _at_once(self, rows: Any, k: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The `k` nearest units and their distances, if `direct` gives them."""
        if (norm := self._direct_norm(rows)) and brute_force.suits(len(rows), self.codebook_, k):
            return brute_force.nearest(rows, self.codebook_, norm, k)
        return None

    def _ask(self, X: Any, answer: Answer) -> tuple[np.ndarray, ...]:
        return self._ask_rows(self._rows(X), answer)

    def _ask_rows(self, rows: Any, answer: Answer) -> tuple[np.ndarray, ...]:
        """The arrays that `answer` gives for each block of the rows, joined. For Dask's rows they are lazy."""
        dtype = checks.float_type(rows, self.codebook_)
        query = self._query(dtype, issparse(rows))
        if type(rows) is np.ndarray and rows.size <= PIECE_VALUES and type(query.device) is Cpu:  # one block
            with checks.infinity_named(self):
                return answer(query, read_only(rows, dtype))
        names = checks.names_of(self)

        def ask(rows: Any) -> tuple[np.ndarray, ...]:
            with checks.infinity_named(names), query.device.in_use():
                engine = engine_for(rows, None, dtype, query.device, passes=False)
                return engine.map_blocks(lambda block: answer(query, block.rows))

        return rows.answers(ask, self.codebook_[:1]) if isinstance(rows, Chunks) else ask(rows)

    def _add_up(self, rows: Any, weights: np.ndarray | None, add: Callable[[Query, Block, Any], Any]) -> Any:
        """The sums that `add` makes of all the blocks of the rows, as in `MemoryEngine.sum_blocks`."""
        dtype = checks.float_type(rows, self.codebook_)
        query = self._query(dtype, issparse(rows))
        with checks.infinity_named(self), query.device.in_use():
            return engine_for(rows, weights, dtype, query.device, passes=False).sum_blocks(partial(add, query))

    def _error(self, X: Any, sample_weight: Any, measure: Callable[[Query, Any], np.ndarray]) -> float:
        """The mean of a `measure` of each row. It is NaN for a row that cannot be placed, which is left out."""

        def add(query: Query, block: Block, sums: Any) -> np.ndarray:
            sums = np.zeros(2) if sums is None else sums
            add_distances(sums, measure(query, block.rows), block.weights)
            return sums

        sums = self._add_up(*checks.weighted(self._rows(X), sample_weight), add)
        return float(sums[0] / sums[1]) if sums is not None and sums[1] else math.nan

    def _unit_means(
        self, X: Any, weights: np.ndarray | None, units: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The mean of each unit's rows, or its prototype where they have no value. Given their `units`, it is faster.

        Also returns the means as points between which Euclidean distance is the map's own up to a factor, and the
        rows' mean distance to their winners on that scale, as measured on some thousands of them.
        """
        given = checks.check_rows(self, X, reset=False, chunks=weights is None and units is None)
        done, (n_units, n_features) = 0, self.codebook_.shape
        stride = max(1, given.shape[0] // 4096)

        def add(query: Query, block: Block, sums: UnitSums | None) -> UnitSums:
            nonlocal done
            sums = sums or UnitSums(np.zeros((n_units, 2 * n_features)), np.zeros(2))
            span = slice(done, done := done + block.rows.shape[0])
            query.add(sums, block, query.units(block.rows) if units is None else np.array(units[span]), stride)
            return sums

        sums = self._add_up(given, weights, add)
        totals, seen = np.hsplit(sums.totals, 2)
        means = np.divide(totals, seen, out=self.codebook_.astype(np.float64), where=seen > 0)
        scatter = sums.errors[0] / max(sums.errors[1], 1e-300)
        return means, *self._query(self.codebook_.dtype).search.embed(means, scatter)

    def _to_state(self) -> State:
        self._require_fitted()
        grid = {"shape": self.grid_.shape, "topology": self.grid_.topology, "wrap": self.grid_.wrap}
        metric = self._metric._asdict() | {"kind": storable("metric", self._metric.kind)}
        fitted = {"codebook": self.codebook_, "metric": metric, "history": self.history_}
        return super()._to_state() | grid | fitted

    @classmethod
    def _from_state(cls, state: State) -> Self:
        som = super()._from_state(state)
        grid = Grid(state["shape"], state["topology"], state["wrap"])
        codebook = checks.check_codebook(state["codebook"], grid.shape, "The codebook")
        som._adopt(codebook, grid, stored_metric(state["metric"], codebook.shape[1]))
        som._adopt_width(codebook.shape[1])
        som.history_ = stored_history(state)
        return som


def _hits(grid: Grid, units: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    return np.bincount(units + 1, weights, grid.n_units + 1)[1:].reshape(grid.shape)
