"""What the RBF regressor and classifier share: the centres, and the fit of the layer on them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from somatlas._core.data.engines.choice import engine_for
from somatlas._core.data.initialization import default_units
from somatlas._core.data.sparse_profile import profile_of
from somatlas._core.devices.cpu import Cpu
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.metrics import Metric
from somatlas._core.simd.tasks import each_of
from somatlas._core.simd.threads import serial_blas
from somatlas._limits import require_memory
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap
from somatlas.estimators.dense import thread_count
from somatlas.estimators.on_map import OnMap
from somatlas.estimators.storage import Storable, restore, stored_array
from somatlas.grid import Grid, default_shape
from somatlas.io.archive import State
from somatlas.methods.contradiction.estimator import ContradictionSOM
from somatlas.methods.contradiction.rbf import layer as radial
from somatlas.methods.contradiction.rbf.layer import Layer, Piece, Reduced
from somatlas.quality.rows import dense

_BASELINES = ("all", "forward")
_MOST_DEFAULT_UNITS = 400
_PIECE_VALUES = 2**20
_SPAN_VALUES, _FEWEST_ROWS = 2**17, 32  # of the rows that are measured together
_PART_VALUES, _PART_ROWS_A_CENTRE = 2**21, 8  # at least, in a thread's share of the rows: joining two costs a QR too
_FAR = 30  # standard deviations. Gaussians that must add up to so large a constant have little left for the rest
_QUICK = 1e8  # the cost of a spread, in rows times centres squared, up to which every one is tried
_ROWS_A_CENTRE = 6  # the singular values take as long as that many more rows for each centre


class RadialLayer(OnMap):
    """Gaussians on the units of a map or on training rows, and a linear layer over them."""

    centers: Any
    spread: Any
    penalty: float | None
    caution: float | None
    max_centers: int
    max_rows: int | None
    n_threads: int | None

    som_: Any
    coef_: np.ndarray
    penalty_: Any
    gcv_: Any

    _metric = Metric()  # under which sparse rows are checked

    @property
    def som(self) -> Any:
        """What `OnMap` fits."""
        return self.centers

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _threads(self) -> int:
        return thread_count(self.n_threads)

    def _fit_layer(
        self, X: Any, targets: np.ndarray, sample_weight: Any, *, centred: bool | None, pooled: bool
    ) -> Layer:
        """Fit to (n, n_targets) `targets`. A row with NaN among them trains only the map.

        With `centred` None, only those are centred that lie far from zero.
        """
        spreads, method = self._spreads(), self._method(pooled)
        trial = clone(self).set_params(centers=None)  # takes the rows' columns, so that a failure changes nothing
        rows, rng = checks.check_rows(trial, X, reset=True), checks.check_generator(self.random_state)
        check_consistent_length(rows, targets)
        given = checks.check_weights(sample_weight, len(targets), "sample_weight")
        scaled = checks.check_sample_weight(given, len(targets))
        with checks.infinity_named(trial), serial_blas():
            engine = engine_for(rows, scaled, np.dtype(np.float64), Cpu(self._threads()), passes=False)
            profile = profile_of(engine, Metric(), None, 0)
            som = self._map(X, given, rows.shape[0])
            low, high = np.where(profile.observed, profile.limits, 0)
            roots = np.ones(len(low)) if som is None else som._metric.roots(len(low))
            gains = np.divide(roots / roots.max(), high - low, out=np.zeros(len(low)), where=high - low > 1e-300)

            usable = ~np.isnan(targets).any(1) if given is None else ~np.isnan(targets).any(1) & (given > 0)
            if profile.gaps:
                usable &= ~np.isnan(rows).all(1)
            (usable,) = np.nonzero(usable)
            if not len(usable):
                raise ValueError("No row is left to learn from: each is all gaps, or has no weight or no label.")
            weights = np.ones(len(targets)) if given is None else _as_counts(given, usable)
            centres = self._candidates(rows, usable, profile.mean, rng) if som is None else som.codebook_
            prior, far, sizes = _levels(targets[usable], weights[usable])
            offset, sizes = prior * (far if centred is None else centred), sizes.max() if pooled else sizes
            measure = _Distances(centres, low, gains, self._threads())

            def pieces(chosen: np.ndarray) -> Iterator[Piece]:
                for some in np.array_split(
                    chosen, -(-len(chosen) // max(_PIECE_VALUES // len(centres), 2 * len(centres)))
                ):
                    squares = np.ascontiguousarray(measure(rows[some]).T)
                    yield Piece(squares, (targets[some] / sizes - offset / sizes).T, weights[some])

            layer = self._search(pieces, usable, len(centres), spreads, method, rng)

        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update({name: value for name, value in vars(trial).items() if name.endswith("_")})
        self.som_, self.centers_, self.spread_ = som, centres[layer.centres].astype(np.float64), layer.spread
        self._low, self._gains, self._prior, self._offset = low, gains, prior, offset
        with np.errstate(over="ignore"):  # the squares of targets beyond 1e154
            return layer._replace(weights=layer.weights * sizes, gcv=layer.gcv * sizes * sizes)

    def _search(
        self,
        pieces: Callable[[np.ndarray], Iterator[Piece]],
        usable: np.ndarray,
        n_centres: int,
        spreads: list[float] | None,
        method: Callable[[Reduced], Layer],
        rng: np.random.Generator,
    ) -> Layer:
        """The layer on all `usable` rows, at the spread that is best on a sample of them."""
        _require_room(n_centres)
        n_threads = self._threads()

        def on_all(spread: float) -> Layer:
            length = max(_PART_VALUES // n_centres, _PART_ROWS_A_CENTRE * n_centres)
            parts = [pieces(part) for part in np.array_split(usable, -(-len(usable) // length))]
            return method(radial.reduced_in_parts(parts, spread, n_threads, length * n_centres**2))

        if spreads is not None and len(spreads) == 1:
            return on_all(spreads[0])
        most = len(usable) if self.max_rows is None else checks.check_count(self.max_rows, 1, "max_rows")
        some = usable if len(usable) <= most else np.sort(rng.choice(usable, most, replace=False))
        what = f"Trying spreads on {len(some):,} rows and {n_centres:,} centres"
        require_memory(8 * len(some) * n_centres, what, "Lower max_rows.")
        held, cost = list(pieces(some)), (len(some) + _ROWS_A_CENTRE * n_centres) * n_centres**2

        def on_some(spread: float) -> Layer:
            return method(radial.reduced(held, spread))

        if spreads is None and cost > _QUICK:
            layer = radial.narrowed(on_some, n_threads, cost)
        else:
            layer = radial.best_of(on_some, spreads or radial.SPREADS, n_threads, cost)
        return layer if some is usable else on_all(layer.spread)

    def _spreads(self) -> list[float] | None:
        if self.spread is None:
            return None
        spreads = list(self.spread) if np.ndim(self.spread) == 1 and len(self.spread) else [self.spread]
        return [checks.check_positive(spread, "spread") for spread in spreads]

    def _method(self, pooled: bool) -> Callable[[Reduced], Layer]:
        given = self.centers.estimator if isinstance(self.centers, FrozenEstimator) else self.centers
        if not (given is None or isinstance(given, BaseMap) or (isinstance(given, str) and given in _BASELINES)):
            raise ValueError(f"centers must be a somatlas map, 'all' or 'forward'; got {self.centers!r}.")
        usual = 2.0 if given == "forward" else 1.0
        if (caution := checks.check_positive(usual if self.caution is None else self.caution, "caution")) < 1:
            raise ValueError(f"caution must be 1 or more; got {caution}.")
        if given != "forward":
            penalty = None if self.penalty is None else checks.check_positive(self.penalty, "penalty")
            return partial(radial.ridge, caution=caution, penalty=penalty, pooled=pooled)
        if self.penalty is not None:
            raise ValueError("centers='forward' has no penalty. Leave penalty out.")
        return partial(radial.forward, caution=caution)

    def _map(self, X: Any, weights: np.ndarray | None, n_rows: int) -> BaseMap | None:
        if isinstance(self.centers, str):
            return None
        if (given := getattr(self.centers, "shape", None)) is not None:
            _require_room(Grid(given).n_units)  # before the map is trained
        large = default_units(n_rows) > _MOST_DEFAULT_UNITS
        shape = default_shape(_MOST_DEFAULT_UNITS, 1.0, "hexagonal", None) if large else None
        som = self._fitted_map(X, weights, ContradictionSOM(shape, n_threads=self.n_threads))
        if isinstance(self.centers, FrozenEstimator):
            som._require_fitted()
            checks.check_rows(som, X, reset=False)
        return som

    def _candidates(self, rows: Any, usable: np.ndarray, mean: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The distinct rows, or a sample of them, with the mean in their gaps."""
        if len(usable) > checks.check_count(self.max_centers, 1, "max_centers"):
            usable = np.sort(rng.choice(usable, self.max_centers, replace=False))
        what = f"{len(usable):,} centres of {len(mean):,} features"
        require_memory(40 * len(usable) * len(mean), what, "Lower max_centers.")
        points = dense(rows[usable])
        points = np.where(np.isnan(points), mean, points)
        return points[np.sort(np.unique(points, axis=0, return_index=True)[1])]

    def _outputs(self, X: Any) -> np.ndarray:
        """The layer's answers, shape (n, n_targets). A row of nothing but gaps gets the training targets' mean."""
        check_is_fitted(self)
        rows, weights = checks.check_rows(self, X, reset=False), self.coef_.reshape(len(self._prior), -1).T
        measure = _Distances(self.centers_, self._low, self._gains, self._threads())

        def answers(start: int) -> np.ndarray:
            some = rows[start : start + measure.length]
            squares = measure(some)
            outputs = radial.responses(squares, self.spread_, squares) @ weights + self._offset
            if not issparse(some) and np.isnan(some[:, 0]).any():
                outputs[np.isnan(some).all(1)] = self._prior
            return outputs

        with checks.infinity_named(self), serial_blas():
            starts, cost = (
                range(0, rows.shape[0], measure.length),
                measure.length * (self.centers_.size + 64 * len(weights)),
            )
            return np.concatenate(each_of(answers, starts, self._threads(), cost))

    def _within_range(self, rows: np.ndarray) -> np.ndarray:
        """The rows, with each feature held to the range that it had in training."""
        ranges = np.divide(1, self._gains, out=np.zeros(len(self._gains)), where=self._gains > 0)
        return np.clip(rows, self._low, self._low + ranges)

    def _to_state(self) -> State:
        check_is_fitted(self)
        arrays = {"centers": self.centers_, "coef": self.coef_, "low": self._low, "gains": self._gains}
        arrays |= {"prior": self._prior, "offset": self._offset}
        scores = {"spread": self.spread_, "penalty": np.asarray(self.penalty_), "gcv": np.asarray(self.gcv_)}
        return Storable._to_state(self) | arrays | scores | {"som": self.som_ and self.som_._to_state()}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        model = super(OnMap, cls)._from_state(state)
        model.centers_ = stored_array(state, "centers", (None, None))
        (n_centres, n_features), targets = model.centers_.shape, state["coef"].shape[:-1][:1]
        model.coef_ = stored_array(state, "coef", (*targets, n_centres))
        model._low, model._gains = (stored_array(state, name, (n_features,)) for name in ("low", "gains"))
        model._prior, model._offset = (stored_array(state, name, targets or (1,)) for name in ("prior", "offset"))
        model.spread_ = checks.check_positive(state["spread"], "its spread")
        model._adopt_width(n_features)
        model.penalty_, model.gcv_ = (state[name].astype(np.float64)[()] for name in ("penalty", "gcv"))
        model.som_ = None if state["som"] is None else restore(state["som"], BaseMap)
        if model.som_ is not None:
            model.centers = clone(model.som_)
        shape = model.centers_.shape if model.som_ is None else model.som_.codebook_.shape
        if not all(shape) or shape != model.centers_.shape:
            raise ValueError("its centres do not match its map")
        return model


class _Distances:
    """Squared distances from rows to the centres, with each feature in units of its range."""

    def __init__(self, centres: np.ndarray, low: np.ndarray, gains: np.ndarray, n_threads: int) -> None:
        self._low, self._gains, self.length = low, gains, max(_FEWEST_ROWS, _SPAN_VALUES // max(centres.shape))
        self._search = Metric().search(self._scaled(centres), (1, len(centres)), n_threads)

    def __call__(self, rows: Any) -> np.ndarray:
        distances = np.empty((rows.shape[0], len(self._search.codebook)))
        for start in range(0, len(distances), self.length):
            span = slice(start, start + self.length)
            self._search.distances(self._scaled(dense(rows[span])), distances[span])
        return np.square(np.fmin(distances, 1e150, out=distances), out=distances)

    def _scaled(self, points: np.ndarray) -> np.ndarray:
        """Infinity stays, for the search to refuse, and nothing else becomes infinite."""
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.subtract(points, self._low, order="C")
            np.multiply(scaled, self._gains, out=scaled).clip(-1e100, 1e100, out=scaled)
        np.copyto(scaled, np.inf, where=np.isinf(points))
        return read_only(scaled, scaled.dtype)


def _require_room(n_centres: int) -> None:
    require_memory(100 * n_centres**2, f"A layer on {n_centres:,} centres", "Use a smaller map or max_centers.")


def _levels(targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each target's mean, whether that lies far from zero, and its largest size."""
    sizes, average = np.maximum(np.abs(targets).max(0), 1e-300), partial(np.average, axis=0, weights=weights)
    means = average(targets / sizes)
    return means * sizes, np.square(means) > _FAR**2 * average(np.square(targets / sizes - means)), sizes


def _as_counts(weights: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """The weights as numbers of rows, which GCV needs. On average, a row counts at least once."""
    weights = weights / (largest := weights[usable].max())
    return weights * min(max(largest, 1 / weights[usable].mean()), 1e100)
