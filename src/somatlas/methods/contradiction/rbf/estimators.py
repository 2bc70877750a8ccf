"""`RBFRegressor` and `RBFClassifier`: Gaussians on a map's units or on training rows, and a linear layer over them."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted

from somatlas._core.data.engines.choice import make_engine, make_profile
from somatlas._core.data.initialization import choose_n_units
from somatlas._core.devices.cpu import Cpu
from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric
from somatlas._core.simd.threads import map_in_threads, serial_blas
from somatlas._limits import require_memory
from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap
from somatlas.estimators.checks import MatrixLike, RandomState
from somatlas.estimators.labels import classes_from_state, classes_to_state, encode_labels
from somatlas.estimators.storage import Storable, read_array, restore
from somatlas.grid import Grid, default_shape
from somatlas.io.archive import State
from somatlas.methods.contradiction.estimator import ContradictionSOM
from somatlas.methods.contradiction.rbf import layer as layers
from somatlas.methods.contradiction.rbf.layer import DesignBlock, DesignFactor, OutputLayer
from somatlas.quality.rows import to_dense

Centers: TypeAlias = BaseMap | FrozenEstimator | str | None
_MAX_DEFAULT_UNITS = 400
_BLOCK_VALUES = 2**20  # distances that one QR step takes in
_BATCH_VALUES, _MIN_BATCH_ROWS = 2**17, 32  # of the rows that are measured together
_PART_VALUES, _PART_ROWS_PER_CENTER = 2**21, 8  # at least, in a thread's share of the rows: merging two costs a QR too
_FAR_MEAN = 30  # standard deviations. Gaussians that must add up to so large a constant have little left for the rest
_MAX_EXHAUSTIVE_COST = 1e8  # of one spread, in rows times centres squared, up to which every spread is tried
_SVD_ROWS_PER_CENTER = 6  # the SVD takes as long as the QR of that many more rows


class RBFNetwork(Storable, BaseEstimator):
    """What the regressor and the classifier share: the choice of the centres, and the fit of the layer on them."""

    centers: Centers
    spread: float | Sequence[float] | None
    penalty: float | None
    caution: float | None
    max_centers: int
    max_rows: int | None
    n_threads: int | None
    random_state: RandomState

    som_: Any  # a map, or None
    coef_: np.ndarray
    penalty_: float | np.ndarray
    gcv_: float | np.ndarray

    _metric = Metric()  # under which sparse rows are checked

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.three_d_array = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def _fit_layer(
        self,
        X: MatrixLike,
        targets: np.ndarray,
        sample_weight: ArrayLike | None,
        center_targets: bool | None,
        shared_penalty: bool,
    ) -> OutputLayer:
        """Fit to `targets` of shape (n, n_targets). A row with NaN among them trains only the map."""
        spreads = self._check_spreads()
        fit_layer = self._choose_solver(shared_penalty)
        n_threads = checks.check_n_threads(self.n_threads)
        rng = checks.check_generator(self.random_state)
        draft = clone(self).set_params(centers=None)  # takes the columns' names, so that a failure changes nothing
        rows = checks.check_rows(draft, X, reset=True)
        if rows.shape[0] != len(targets):
            raise InputError(f"X and y have inconsistent numbers of samples: {[rows.shape[0], len(targets)]}.")
        weights = checks.check_weights(sample_weight, len(targets), "sample_weight")
        with checks.name_infinite_column(draft), serial_blas():
            scaled_weights = checks.check_sample_weight(weights, len(targets))
            engine = make_engine(rows, scaled_weights, np.dtype(np.float64), Cpu(n_threads), passes=False)
            profile = make_profile(engine, Metric(), None, 0)
            som = self._fit_centers_map(X, weights, len(targets))
            low, high = np.where(profile.observed, profile.limits, 0)
            scales = np.ones(len(low)) if som is None else som._metric.sqrt_weights(len(low))
            scales = np.divide(scales / scales.max(), high - low, out=np.zeros(len(low)), where=high - low > 1e-300)

            usable, counts = _find_usable_rows(rows if profile.has_missing else None, targets, weights)
            centers = self._sample_centers(rows, usable, profile.mean, rng) if som is None else som.codebook_
            _require_layer_memory(len(centers))
            means, are_far, sizes = _describe_targets(targets[usable], counts[usable])
            offsets = np.where(are_far if center_targets is None else center_targets, means, 0)
            sizes = sizes.max() if shared_penalty else sizes
            distances = _ScaledDistances(centers, low, scales, n_threads)

            def iter_blocks(indices: np.ndarray) -> Iterator[DesignBlock]:
                for block in _split_evenly(indices, max(_BLOCK_VALUES // len(centers), 2 * len(centers))):
                    sq_distances = np.ascontiguousarray(distances.compute_squares(rows[block]).T)
                    yield DesignBlock(sq_distances, (targets[block] / sizes - offsets / sizes).T, counts[block])

            layer = self._search_spreads(iter_blocks, usable, len(centers), spreads, fit_layer, rng)

        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update({name: value for name, value in vars(draft).items() if name.endswith("_")})
        self.som_ = som
        self.centers_ = centers[layer.centers].astype(np.float64)
        self.spread_ = layer.spread
        self._low, self._scales = low, scales
        self._target_means = means
        self._offsets = offsets
        with np.errstate(over="ignore"):  # the squares of targets beyond 1e154
            return layer._replace(weights=layer.weights * sizes, gcv=layer.gcv * sizes * sizes)

    def _search_spreads(
        self,
        iter_blocks: Callable[[np.ndarray], Iterator[DesignBlock]],
        usable: np.ndarray,
        n_centers: int,
        spreads: list[float],
        fit_layer: Callable[[DesignFactor], OutputLayer],
        rng: np.random.Generator,
    ) -> OutputLayer:
        """Return the layer on all `usable` rows, at the spread that is best on a sample of them."""
        n_threads = checks.check_n_threads(self.n_threads)
        spread = spreads[0]
        if len(spreads) > 1:
            sample = usable if self.max_rows is None else _subsample(usable, self.max_rows, "max_rows", rng)
            what = f"Trying spreads on {len(sample):,} rows and {n_centers:,} centres"
            require_memory(8 * len(sample) * n_centers, what, "Lower max_rows.")
            blocks = list(iter_blocks(sample))
            cost = (len(sample) + _SVD_ROWS_PER_CENTER * n_centers) * n_centers**2

            def fit_best(candidates: Sequence[float]) -> OutputLayer:
                fits = map_in_threads(lambda s: fit_layer(layers.factorize(blocks, s)), candidates, n_threads, cost)
                return min(fits, key=lambda layer: layer.loss)

            bisect = self.spread is None and cost > _MAX_EXHAUSTIVE_COST
            best = layers.bisect_spreads(fit_best) if bisect else fit_best(spreads)
            if len(sample) == len(usable):
                return best
            spread = best.spread
        part_rows = max(_PART_VALUES // n_centers, _PART_ROWS_PER_CENTER * n_centers)
        parts = [iter_blocks(part) for part in _split_evenly(usable, part_rows)]
        return fit_layer(layers.factorize_parts(parts, spread, n_threads, part_rows * n_centers**2))

    def _check_spreads(self) -> list[float]:
        spreads = np.array(layers.SPREADS if self.spread is None else self.spread, object, ndmin=1).tolist()
        return [checks.check_positive(spread, "spread") for spread in spreads or [self.spread]]

    def _choose_solver(self, shared_penalty: bool) -> Callable[[DesignFactor], OutputLayer]:
        centers = self.centers.estimator if isinstance(self.centers, FrozenEstimator) else self.centers
        if not (isinstance(centers, BaseMap | None) or (isinstance(centers, str) and centers in ("all", "forward"))):
            raise InputError(Parameter("centers"), f" must be a somatlas map, 'all' or 'forward'; got {centers!r}.")
        default = 2.0 if centers == "forward" else 1.0
        caution = checks.check_positive(default if self.caution is None else self.caution, "caution")
        if caution < 1:
            raise InputError(Parameter("caution"), f" must be 1 or more; got {caution}.")
        if centers != "forward":
            penalty = None if self.penalty is None else checks.check_positive(self.penalty, "penalty")
            return partial(layers.fit_ridge, caution=caution, penalty=penalty, shared_penalty=shared_penalty)
        if self.penalty is not None:
            raise InputError("Forward selection has no penalty. Leave ", Parameter("penalty"), " out.")
        return partial(layers.fit_forward, caution=caution)

    def _fit_centers_map(self, X: MatrixLike, weights: np.ndarray | None, n_rows: int) -> BaseMap | None:
        if isinstance(self.centers, str):
            return None
        if isinstance(self.centers, FrozenEstimator):
            self.centers.estimator._check_rows(X)
            return self.centers.estimator
        som = ContradictionSOM(n_threads=self.n_threads) if self.centers is None else clone(self.centers)
        if self.centers is None and choose_n_units(n_rows) > _MAX_DEFAULT_UNITS:
            som.set_params(shape=default_shape(_MAX_DEFAULT_UNITS, 1.0, "hexagonal", None))
        if som.shape is not None:
            _require_layer_memory(Grid(som.shape).n_units)  # before the map is trained
        if self.random_state is not None:
            som.set_params(random_state=self.random_state)
        return som.fit(X, sample_weight=weights)

    def _sample_centers(
        self, rows: np.ndarray | csr_array, usable: np.ndarray, mean: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the distinct rows, or a sample of them, with the `mean` for their missing values."""
        sample = _subsample(usable, self.max_centers, "max_centers", rng)
        what = f"{len(sample):,} centres of {len(mean):,} features"
        require_memory(40 * len(sample) * len(mean), what, "Lower max_centers.")
        points = to_dense(rows[sample])
        points = np.where(np.isnan(points), mean, points)
        return points[np.sort(np.unique(points, axis=0, return_index=True)[1])]

    def _compute_outputs(self, X: MatrixLike) -> np.ndarray:
        """Return the network's outputs, of shape (n, n_targets)."""
        check_is_fitted(self)
        rows = checks.check_rows(self, X, reset=False)
        n_threads = checks.check_n_threads(self.n_threads)
        weights = self.coef_.reshape(len(self._offsets), -1).T
        distances = _ScaledDistances(self.centers_, self._low, self._scales, n_threads)

        def compute_batch(start: int) -> np.ndarray:
            batch = rows[start : start + distances.batch_rows]
            squares = distances.compute_squares(batch)
            outputs = layers.activate(squares, self.spread_, squares) @ weights + self._offsets
            if not issparse(batch) and np.isnan(batch[:, 0]).any():
                outputs[np.isnan(batch).all(1)] = self._target_means
            return outputs

        starts = range(0, rows.shape[0], distances.batch_rows)
        cost = distances.batch_rows * (self.centers_.size + 64 * len(weights))
        with checks.name_infinite_column(self), serial_blas():
            return np.concatenate(map_in_threads(compute_batch, starts, n_threads, cost))

    def _clip_to_range(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows with each feature held to the range that it had in training."""
        ranges = np.divide(1, self._scales, out=np.zeros(len(self._scales)), where=self._scales > 0)
        return np.clip(rows, self._low, self._low + ranges)

    def _to_state(self) -> State:
        check_is_fitted(self)
        arrays = {"centers": self.centers_, "coef": self.coef_, "low": self._low, "gains": self._scales}
        arrays |= {"prior": self._target_means, "offset": self._offsets}
        scores = {"spread": self.spread_, "penalty": np.asarray(self.penalty_), "gcv": np.asarray(self.gcv_)}
        return super()._to_state() | arrays | scores | {"som": self.som_ and self.som_._to_state()}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        model = super()._from_state(state)
        model.centers_ = read_array(state, "centers", (None, None))
        n_centers, n_features = model.centers_.shape
        targets = state["coef"].shape[:-1][:1]  # empty if y had one dimension
        model.coef_ = read_array(state, "coef", (*targets, n_centers))
        model._low, model._scales = (read_array(state, key, (n_features,)) for key in ("low", "gains"))
        model._target_means, model._offsets = (read_array(state, key, targets or (1,)) for key in ("prior", "offset"))
        model.spread_ = checks.check_positive(state["spread"], "its spread")
        model._adopt_width(n_features)
        model.penalty_, model.gcv_ = (state[key].astype(np.float64)[()] for key in ("penalty", "gcv"))
        model.som_ = None if state["som"] is None else restore(state["som"], BaseMap)
        if model.som_ is not None:
            model.centers = clone(model.som_)
        if not model.centers_.size or (model.som_ and model.som_.codebook_.shape != model.centers_.shape):
            raise InputError("its centres do not match its map")
        return model


class RBFRegressor(MultiOutputMixin, RegressorMixin, RBFNetwork):
    """A smooth prediction from a Gaussian on each of a map's units, with nothing to tune by hand.

    A centre w responds to a row x by ``exp(-sum(((x - w) / (spread * range))**2))``, where the range is each feature's
    own in training, and the prediction is a weighted sum of the responses. The spread and the ridge penalty are those
    with the least generalized cross-validation error (GCV). NaN is a missing value.

    Parameters
    ----------
    centers : map, "all" or "forward", optional
        A clone of a map is fitted; wrap a fitted one in ``sklearn.frozen.FrozenEstimator`` to use it as it is. "all"
        takes every distinct training row (ridge), and "forward" adds rows one by one, without a penalty, while GCV
        falls. The default is a `ContradictionSOM` of at most about 400 units.
    spread : float or list of float, optional
        The spread, in ranges, or those to try. By default 0.1, 0.2, ..., 5; a large problem tries eight of them and
        closes in on the best.
    penalty : float, optional
        The ridge penalty. By default it is re-estimated for each target, between 1e-12 and 1e6.
    caution : float, optional
        How many times GCV counts each degree of freedom. At 1, the default, it now and then takes noise for signal,
        above all with few rows for each centre; 1.4 to 2 guards against that. For "forward", which picks the luckiest
        of many rows at each step, the default is 2.
    center_targets : bool, optional
        Fit the targets' differences from their mean. Far from all centres the prediction is then that mean, not 0. By
        default only a target is centred whose mean is more than 30 standard deviations from 0.
    max_centers : int, default=2000
        Of more rows, "all" and "forward" take their centres from a sample.
    max_rows : int or None, default=10_000
        Of more rows, a sample chooses the spread. The weights and the penalty always come from all.
    n_threads : int, optional
        By default all cores. The result does not depend on it.
    random_state : int, Generator or RandomState, optional
        The seed of the samples. If given, it replaces the map's own.

    Attributes
    ----------
    som_ : map or None
    centers_ : ndarray of shape (n_centers, n_features)
    coef_ : ndarray of shape (n_centers,) or (n_targets, n_centers)
        The output weights, which `somatlas.plot.output_weights` draws on the map.
    spread_ : float
    penalty_, gcv_ : float or ndarray of shape (n_targets,)
        The penalty, and GCV's estimate of the mean squared error on new rows.

    Examples
    --------
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> RBFRegressor().fit(X, np.sin(X[:, 0])).predict([[1.0], [4.0]]).round(3)
    array([ 0.841, -0.757])
    """

    def __init__(
        self,
        centers: Centers = None,
        *,
        spread: float | Sequence[float] | None = None,
        penalty: float | None = None,
        caution: float | None = None,
        center_targets: bool | None = None,
        max_centers: int = 2000,
        max_rows: int | None = 10_000,
        n_threads: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.centers = centers
        self.spread = spread
        self.penalty = penalty
        self.caution = caution
        self.center_targets = center_targets
        self.max_centers = max_centers
        self.max_rows = max_rows
        self.n_threads = n_threads
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the map, unless it is frozen, and then the layer.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, n_features)
        y : array of shape (n,) or (n, n_targets)
        sample_weight : array of shape (n,), optional
            A row of weight 2 counts as two rows, in GCV too.
        """
        _require_targets(self, y)
        with checks.as_input_error():
            targets = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        layer = self._fit_layer(X, targets.reshape(len(targets), -1), sample_weight, self.center_targets, False)
        which = slice(None) if targets.ndim == 2 else 0
        self.coef_, self.penalty_, self.gcv_ = layer.weights.T[which], layer.penalties[which], layer.gcv[which]
        return self

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return each row's targets, in the shape that ``y`` had; their mean if all of its values are missing.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, n_features)
        """
        return self._compute_outputs(X).reshape(-1, *self.coef_.shape[:-1])


class RBFClassifier(ClassifierMixin, RBFNetwork):
    """The layer of `RBFRegressor`, fitted to a target of 0 or 1 for each class.

    All classes share one penalty. Far from all centres, their probabilities are their shares in training.

    Parameters
    ----------
    centers, spread, penalty, caution
        As for `RBFRegressor`.
    unlabeled : label, optional
        The label, such as -1, that marks a row without one, as None and NaN always do. Such rows train only the map.
    max_centers, max_rows, n_threads, random_state
        As for `RBFRegressor`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    coef_ : ndarray of shape (n_classes, n_centers)
    som_, centers_, spread_, penalty_, gcv_
        As for `RBFRegressor` with one target.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> RBFClassifier().fit(X, y).predict(X[[0, 60, 120]])
    array([0, 1, 2])
    """

    def __init__(
        self,
        centers: Centers = None,
        *,
        spread: float | Sequence[float] | None = None,
        penalty: float | None = None,
        caution: float | None = None,
        unlabeled: object = None,
        max_centers: int = 2000,
        max_rows: int | None = 10_000,
        n_threads: int | None = None,
        random_state: RandomState = None,
    ) -> None:
        self.centers = centers
        self.spread = spread
        self.penalty = penalty
        self.caution = caution
        self.unlabeled = unlabeled
        self.max_centers = max_centers
        self.max_rows = max_rows
        self.n_threads = n_threads
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the map, unless it is frozen, and then the layer.

        Parameters
        ----------
        X, y, sample_weight
            As for `RBFRegressor.fit`, with a class label for each row.
        """
        _require_targets(self, y)
        classes, codes = encode_labels(y, self.unlabeled)
        what = f"A target for each of {len(classes):,} classes in {len(codes):,} rows"
        require_memory(32 * len(classes) * (len(codes) + len(classes)), what, "Use SOMClassifier.")
        targets = np.where(codes[:, None] < 0, np.nan, codes[:, None] == np.arange(len(classes)))
        layer = self._fit_layer(X, targets, sample_weight, center_targets=True, shared_penalty=True)
        self.classes_ = classes
        self.coef_ = layer.weights.T
        self.penalty_, self.gcv_ = layer.penalties[0], layer.gcv.mean()
        return self

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return each row's most probable class.

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, n_features)
        """
        best = self._compute_outputs(X).argmax(1)
        return self.classes_[best]

    def predict_proba(self, X: MatrixLike) -> np.ndarray:
        """Return each row's outputs, cut at 0 and scaled to add up to 1, of shape (n, n_classes).

        Parameters
        ----------
        X : array, DataFrame or sparse matrix of shape (n, n_features)
        """
        shares = np.maximum(self._compute_outputs(X), 0)
        return shares / shares.sum(1, keepdims=True)

    def _to_state(self) -> State:
        return super()._to_state() | {"classes": classes_to_state(self.classes_)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        classifier = super()._from_state(state)
        classifier.classes_ = classes_from_state(state["classes"])
        if classifier.coef_.shape[:-1] != classifier.classes_.shape:
            raise InputError("its classes do not match its weights")
        return classifier


class _ScaledDistances:
    """Euclidean distances from rows to the centres, with each feature in units of its range."""

    def __init__(self, centers: np.ndarray, low: np.ndarray, scales: np.ndarray, n_threads: int) -> None:
        self._low, self._scales = low, scales
        self._index = PointIndex(self._scale(centers), Metric(), n_threads)
        self.batch_rows = max(_MIN_BATCH_ROWS, _BATCH_VALUES // max(centers.shape))

    def compute_squares(self, rows: np.ndarray | csr_array) -> np.ndarray:
        """Return the squared distances, of shape (n_rows, n_centers). Sparse rows are made dense in batches."""
        batches = (rows[start : start + self.batch_rows] for start in range(0, rows.shape[0], self.batch_rows))
        distances = np.concatenate([self._index.distances(self._scale(to_dense(batch))) for batch in batches])
        return np.square(np.fmin(distances, 1e150, out=distances), out=distances)

    def _scale(self, points: np.ndarray) -> np.ndarray:
        """Infinity stays, for the search to refuse, and nothing else becomes infinite."""
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = np.subtract(points, self._low, order="C")
            np.multiply(scaled, self._scales, out=scaled).clip(-1e100, 1e100, out=scaled)
        np.copyto(scaled, np.inf, where=np.isinf(points))
        return scaled


def _require_targets(model: RBFNetwork, y: ArrayLike | None) -> None:
    if y is None:
        raise InputError(f"{type(model).__name__} requires y to be passed, but the target y is None.")


def _find_usable_rows(
    rows: np.ndarray | None, targets: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have targets, a weight and a value; and all weights as counts, which average at least 1.

    GCV takes the weights' sum for the number of rows. `rows` may be None if no value is missing.
    """
    weights = np.ones(len(targets)) if weights is None else weights
    usable = ~np.isnan(targets).any(1) & (weights > 0)
    if rows is not None:
        usable &= ~np.isnan(rows).all(1)
    if not usable.any():
        raise InputError("No row is left to learn from: each has only missing values, no weight or no label.")
    largest = weights[usable].max()
    weights = weights / largest
    return np.flatnonzero(usable), weights * min(max(largest, 1 / weights[usable].mean()), 1e100)


def _describe_targets(targets: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each target's mean, whether that lies far from zero, and its largest magnitude."""
    sizes = np.maximum(np.abs(targets).max(0), 1e-300)
    means = np.average(targets / sizes, 0, weights)
    variances = np.average(np.square(targets / sizes - means), 0, weights)
    return means * sizes, np.square(means) > _FAR_MEAN**2 * variances, sizes


def _subsample(indices: np.ndarray, limit: int, name: str, rng: np.random.Generator) -> np.ndarray:
    if len(indices) <= checks.check_count(limit, 1, name):
        return indices
    return np.sort(rng.choice(indices, limit, replace=False))


def _split_evenly(indices: np.ndarray, max_size: int) -> list[np.ndarray]:
    return np.array_split(indices, math.ceil(len(indices) / max_size))


def _require_layer_memory(n_centers: int) -> None:
    require_memory(100 * n_centers**2, f"A layer on {n_centers:,} centres", "Use a smaller map or max_centers.")
