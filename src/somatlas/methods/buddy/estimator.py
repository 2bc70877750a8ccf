"""`BuddySOM`, the map without a grid."""

import re
from contextlib import closing
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Bunch, Tags
from sklearn.utils.validation import check_is_fitted

from somatlas._core.online import loop
from somatlas._limits import require_memory
from somatlas.errors import InputError, InputTypeError, Message, Parameter
from somatlas.estimators import checks
from somatlas.estimators.checks import MatrixLike
from somatlas.estimators.progress import track_progress
from somatlas.estimators.som import SOM
from somatlas.estimators.storage import Storable, read_array, read_history
from somatlas.io.archive import State
from somatlas.methods.buddy import moves, training
from somatlas.methods.buddy.coverage import measure_coverage, report_relocation
from somatlas.methods.buddy.demand import Demand, group_by_label
from somatlas.methods.buddy.geometry import Geometry, find_invalid_degrees
from somatlas.methods.buddy.polish import Polisher
from somatlas.methods.buddy.training import BuddyRule, TrainingPoints
from somatlas.quality.placement import mean_distance

_DEFAULT_UNITS = 16
_DEFAULT_MARGIN = 1e-4  # of the diagonal of the rows' bounding box


class BuddySOM(Storable, TransformerMixin, BaseEstimator):
    """A self-organizing map without a grid: units start anywhere, and their nearest neighbours follow them.

    Each row moves its best-matching unit by ``rate * (row - unit)``, and that unit's buddies by a share of the rate, so
    few units are left where they serve nothing. The input is not scaled. NaN is a missing value, and moves nothing.
    A row of weight w turns a rate r into ``1 - (1 - r) ** (w / mean weight)``.

    Parameters
    ----------
    n_units : int, optional
        By default as many as `init` has, or 16.
    rule : {"buddy", "block", "winner"}, default="buddy"
        Who follows a winner: the `n_buddies` units that were nearest to it at the start (Buddy System), the eight
        around it when the units are laid out row by row in a square (Block Party), or nobody (winner-take-all).
    init : {"auto", "uniform", "grid", "sample"} or array of shape (n_units, n_features), default="auto"
        Random points in the rows' bounding box, the centres of its cells along its two widest features, random rows,
        or the given points. "auto" is "grid" for the rule "block", and "uniform" for the others.
    n_buddies : int, default=1
        How many units follow each, under the rule "buddy".
    fixed : array of bool or of indices, optional
        The units that may not move. They win rows and draw their buddies, but are nobody's buddy.
    metric : {"euclidean", "haversine"}, default="euclidean"
        With "haversine", rows and units are (latitude, longitude) in degrees, and distances are kilometres.
    learning_rate, decay : float, default=0.5 and 0.9
        The winner's rate is ``learning_rate * decay ** epoch``.
    buddy_rate : float, default=0.05
        The share of that rate at which the others follow.
    adoption : bool, optional
        Whether a unit that an epoch did not update becomes a buddy of the nearest unit that won a row. By default, only
        under the rule "buddy".
    margin : float, optional
        Stop after an epoch without an adoption in which every unit moved less than this. By default 1e-4 of the
        diagonal of the rows' bounding box.
    max_epochs : int, default=300
        Stop after this many in any case.
    order : {"fixed", "shuffled", "reversed"}, default="fixed"
        As for `OnlineSOM`. Rows that are sorted by location should be shuffled.
    polish : bool, default=False
        Then lower the weighted mean distance by a local search for k-medians: Weiszfeld steps, and swaps of the units
        that are missed least. The result is never worse than the start. It takes no missing values.
    rematch : bool, default=False
        Treat the units as interchangeable, and match starts to ends so that they travel least in all.
    n_threads, random_state, verbose
        As for `OnlineSOM`.

    Attributes
    ----------
    codebook_ : ndarray of shape (n_units, n_features)
    labels_ : ndarray of shape (n,)
        The unit of each training row.
    relocation_ : sklearn.utils.Bunch
        For each unit, its `start`, `end`, `displacement` and distance `moved`; the weight that it serves,
        `load_before` and `load_after`, and its mean distance to that, `distance_before` and `distance_after`; whether
        it ends `dead`, serving nothing; and its last `adopter`, or -1. For all, the weighted `mean_before` and
        `mean_after`, `max_before` and `max_after`, the total `travel`, `epochs`, and whether the rule `converged`.
    buddies_ : list of ndarray
        The units that follow each unit, the adopted ones last.
    history_ : list of dict
        For each epoch, its `learning_rate`, its `quantization_error` as the rows met the units, the largest `movement`,
        and how many were `adopted`.
    converged_ : bool
        Whether the margin ended the fit.

    Examples
    --------
    >>> som = BuddySOM(init=[[0.0], [4.0], [10.0]], buddy_rate=0.1, max_epochs=2).fit([[1.0]])
    >>> som.codebook_.ravel().round(5).tolist(), som.relocation_.adopter.tolist()
    ([0.725, 3.72175, 9.595], [-1, -1, 0])
    """

    def __init__(
        self,
        n_units: int | None = None,
        *,
        rule: str = "buddy",
        init: str | ArrayLike = "auto",
        n_buddies: int = 1,
        fixed: ArrayLike | None = None,
        metric: str = "euclidean",
        learning_rate: float = 0.5,
        decay: float = 0.9,
        buddy_rate: float = 0.05,
        adoption: bool | None = None,
        margin: float | None = None,
        max_epochs: int = 300,
        order: str = "fixed",
        polish: bool = False,
        rematch: bool = False,
        n_threads: int | None = None,
        random_state: checks.RandomState = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_units = n_units
        self.rule = rule
        self.init = init
        self.n_buddies = n_buddies
        self.fixed = fixed
        self.metric = metric
        self.learning_rate = learning_rate
        self.decay = decay
        self.buddy_rate = buddy_rate
        self.adoption = adoption
        self.margin = margin
        self.max_epochs = max_epochs
        self.order = order
        self.polish = polish
        self.rematch = rematch
        self.n_threads = n_threads
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Move the units to the rows. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        y : ignored
        sample_weight : array of shape (n,), optional
            Rows of weight 0 are skipped.
        """
        with checks.restore_on_failure(self):
            self._fit(X, sample_weight)
        return self

    def fit_predict(self, X: MatrixLike, y: None = None, sample_weight: ArrayLike | None = None) -> np.ndarray:
        """Fit the map and return `labels_`.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        y : ignored
        sample_weight : array of shape (n,), optional
        """
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: MatrixLike) -> np.ndarray:
        """Return each row's nearest unit. Ties go to the lowest; -1 for a row whose values are all missing.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        """
        return self._as_som().predict(self._check_query(X))

    def kneighbors(self, X: MatrixLike, k: int = 2) -> tuple[np.ndarray, np.ndarray]:
        """Return the distances and the indices of each row's nearest units, nearest first, each of shape (n, k).

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        k : int, default=2
        """
        chords, units = self._as_som().kneighbors(self._check_query(X), k)
        return self._convert_chords(chords), units

    def distances(self, X: MatrixLike) -> np.ndarray:
        """Return the distance of every row to every unit, shape (n, n_units). This is also the `transform`.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        """
        return self._convert_chords(self._as_som().distances(self._check_query(X)))

    transform = distances

    def hits(self, X: MatrixLike = None, sample_weight: ArrayLike | None = None) -> np.ndarray:
        """Return how many rows each unit wins, or their weight, shape (n_units,).

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features), optional
            By default the training rows.
        sample_weight : array of shape (n,), optional
        """
        check_is_fitted(self)
        if X is None and not hasattr(self, "labels_"):
            raise InputError("This map does not hold its training rows' units. Pass the rows: hits(X).")
        labels = self.labels_ if X is None else self.predict(X)
        weights = checks.check_weights(sample_weight, len(labels), "sample_weight")
        return np.bincount(labels + 1, weights, len(self.codebook_) + 1)[1:]

    def score_samples(self, X: MatrixLike) -> np.ndarray:
        """Return minus each row's distance to its nearest unit.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        """
        return -self.kneighbors(X, 1)[0][:, 0]

    def quantization_error(self, X: MatrixLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean distance of the rows to their nearest units.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        sample_weight : array of shape (n,), optional
        """
        distances = -self.score_samples(X)
        return mean_distance(distances, checks.check_sample_weight(sample_weight, len(distances)))

    def score(self, X: MatrixLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return minus the quantization error. It favours many units, so compare only maps of one size with it.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        y : ignored
        sample_weight : array of shape (n,), optional
        """
        return -self.quantization_error(X, sample_weight)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : array of str, optional
            Only checked against the fitted names.
        """
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # for its checks
        return np.array([f"som_distance_{unit}" for unit in range(len(self.codebook_))], object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not self.polish
        return tags

    def _fit(self, X: MatrixLike, sample_weight: ArrayLike | None) -> None:
        checks.check_choice(self.metric, ("euclidean", "haversine"), "metric")
        self._spherical = self.metric == "haversine"
        n_threads = checks.check_n_threads(self.n_threads)
        rng = checks.check_generator(self.random_state)
        rows = self._check_rows(X, reset=True)
        weights = checks.check_weights(sample_weight, len(rows), "sample_weight")
        starts = self._check_init(rows.shape[1])
        geometry = Geometry.fit(self._spherical, rows, *([] if starts is None else [starts]))
        positions = geometry.to_positions(rows)
        points = self._select_points(geometry, positions, weights)
        rule = self._check_rule(points)
        starts = self._make_starts(points, rng) if starts is None else starts
        origins = geometry.to_positions(starts)
        movable = ~self._check_fixed(len(starts))
        pairs = self._pair_units(geometry, origins, movable, n_threads)

        n_epochs = checks.check_count(self.max_epochs, 0, "max_epochs")
        seed = int(rng.integers(2**63))
        # The movement falls with the rate, so the early epochs are most of what a fit will take.
        with closing(track_progress(range(n_epochs), (0.96 ** np.arange(n_epochs)).tolist(), self.verbose)) as epochs:
            trained = training.train_units(points, origins, movable, pairs, rule, epochs, seed, n_threads)
        ends = trained.positions
        limits = moves.make_limits(geometry, origins, movable)
        if self.polish:
            demand = Demand(geometry, points.positions, points.weights, len(origins), n_threads)
            ends = Polisher(demand, limits, rng).polish(ends, origins)
        if self.rematch:
            ends = moves.rematch(geometry, limits, ends)

        self.codebook_ = geometry.update_coordinates(starts, ends)
        before = measure_coverage(geometry, positions, weights, starts, n_threads)
        after = measure_coverage(geometry, positions, weights, self.codebook_.copy(), n_threads)
        self.relocation_ = report_relocation(geometry, before, after)
        self.relocation_.update(adopter=trained.adopters, epochs=len(trained.history), converged=trained.converged)
        self.labels_ = after.nearest
        self.history_ = trained.history
        self.converged_ = trained.converged
        self._set_pairs(trained.pairs)

    def _set_pairs(self, pairs: np.ndarray) -> None:
        order, bounds = group_by_label(pairs[:, 0], len(self.codebook_))
        self._pairs = pairs
        self.buddies_ = np.split(pairs[order, 1], bounds[1:-1])

    def _check_rows(self, X: MatrixLike, *, reset: bool) -> np.ndarray:
        if issparse(X):
            raise InputTypeError("BuddySOM takes no sparse matrix. Pass X.toarray().")
        rows = checks.check_rows(self, X, reset=reset)
        if reset or hasattr(self, "feature_names_in_"):  # a search finds infinity too, but knows no column's name
            with checks.name_infinite_column(self):
                checks.refuse_large(rows)
        if self.polish and np.isnan(rows).any():
            advice = " cannot take. Fill them in, or leave those rows out."
            raise InputError("X has missing values (NaN), which ", Parameter("polish", True), advice)
        if self._spherical:
            _check_degrees(rows, "X", X)
        return rows

    def _check_init(self, n_features: int) -> np.ndarray | None:
        """Return the coordinates that `init` gives, (n_units, n_features), or None if it names a kind of start."""
        if isinstance(self.init, str):
            checks.check_choice(self.init, ("auto", "uniform", "grid", "sample"), "init")
            return None
        init = Parameter("init")
        shape = np.shape(self.init)
        if len(shape) != 2 or shape[1] != n_features or not shape[0]:
            raise InputError(init, f" must have a row of {n_features} features for each unit; got shape {shape}.")
        if self.n_units not in (None, shape[0]):
            raise InputError(init, f" has {shape[0]} units, but ", Parameter("n_units"), f" is {self.n_units!r}.")
        names, known = list(getattr(self.init, "columns", ())), list(getattr(self, "feature_names_in_", ()))
        if names != known and set(names) == set(known):
            raise InputError(init, f" has the columns {names}, but X has {known}, in that order.")
        starts = checks.check_codebook(self.init, (1, shape[0]), "init").astype(np.float64)
        if self._spherical:
            _check_degrees(starts, "init", self.init)
        return starts

    def _select_points(self, geometry: Geometry, positions: np.ndarray, weights: np.ndarray | None) -> TrainingPoints:
        if weights is not None and not weights.all():
            positions, weights = positions[weights > 0], weights[weights > 0]
        box = np.stack([np.fmin.reduce(positions), np.fmax.reduce(positions)])
        if (empty := np.isnan(box[0])).any():
            raise InputError(f"{checks.describe_column(self, empty.argmax())} holds only missing values. Leave it out.")
        return TrainingPoints(
            geometry, positions, loop.OnlineProgress(len(positions), 0).weigh(weights, len(positions)), box
        )

    def _check_rule(self, points: TrainingPoints) -> BuddyRule:
        checks.check_choice(self.rule, ("buddy", "block", "winner"), "rule")
        checks.check_choice(self.order, loop.ORDERS, "order")
        rates = {"learning_rate": self.learning_rate, "decay": self.decay, "buddy_rate": self.buddy_rate}
        for name, value in rates.items():
            if not isinstance(value, Real) or not 0 <= float(value) <= 1:
                raise InputError(Parameter(name), f" must be a number from 0 to 1; got {value!r}.")
        if self.margin is None:
            margin = _DEFAULT_MARGIN * float(np.linalg.norm(np.ptp(points.box, axis=0))) * points.geometry.scale
        else:
            margin = checks.check_positive(self.margin, "margin")
        adoption = self.rule == "buddy" if self.adoption is None else bool(self.adoption)
        rate, decay, buddy_rate = map(float, rates.values())
        return BuddyRule(rate, decay, buddy_rate, adoption, margin, self.order)

    def _make_starts(self, points: TrainingPoints, rng: np.random.Generator) -> np.ndarray:
        n_units = _DEFAULT_UNITS if self.n_units is None else checks.check_count(self.n_units, 1, "n_units")
        n_bytes = n_units * (200 + 64 * points.positions.shape[1])
        require_memory(n_bytes, f"A map of {n_units:,} units", "Choose fewer units.")
        default = "grid" if self.rule == "block" else "uniform"
        init = default if self.init == "auto" else str(self.init)
        return points.geometry.to_coordinates(training.make_starts(init, n_units, points, rng))

    def _check_fixed(self, n_units: int) -> np.ndarray:
        """Return `fixed` as a mask, shape (n_units,)."""
        name = Parameter("fixed")
        fixed = np.asarray([] if self.fixed is None else self.fixed)
        if fixed.dtype == bool and fixed.shape == (n_units,):
            return fixed
        if fixed.size and not (fixed.ndim == 1 and fixed.dtype.kind in "iu" and np.isin(fixed, range(n_units)).all()):
            raise InputError(name, f" must be {n_units} booleans, or indices from 0 to {n_units - 1}; got {fixed!r}.")
        if fixed.size == n_units > 2 and fixed.max() <= 1:
            raise InputError(name, " has a 0 or a 1 for each unit, which would be indices. Pass booleans.")
        return np.isin(np.arange(n_units), fixed)

    def _pair_units(self, geometry: Geometry, origins: np.ndarray, movable: np.ndarray, n_threads: int) -> np.ndarray:
        n_buddies = checks.check_count(self.n_buddies, 0, "n_buddies")
        if self.rule == "block":
            return training.pair_block_neighbors(len(origins), origins.shape[1], movable)
        count = min(n_buddies, len(origins)) if self.rule == "buddy" else 0
        require_memory(64 * len(origins) * count, "The lists of buddies", "Choose fewer buddies.")
        return training.pair_buddies(geometry, origins, movable, count, n_threads)

    def _as_som(self) -> SOM:
        """Return the units as the one row of an ordinary map, which answers the queries. On the Earth, by chords."""
        check_is_fitted(self)
        units = Geometry(self._spherical).to_positions(self.codebook_)
        return SOM.from_codebook(units, (1, len(units)), n_threads=self.n_threads)

    def _check_query(self, X: MatrixLike) -> np.ndarray:
        rows = self._check_rows(X, reset=False)
        return Geometry(True).to_positions(rows) if self._spherical else rows

    def _convert_chords(self, chords: np.ndarray) -> np.ndarray:
        earth = Geometry.fit(spherical=True)
        return earth.chords_to_distances(chords) * earth.scale if self._spherical else chords

    def _to_state(self) -> State:
        check_is_fitted(self)
        fitted = {"codebook": self.codebook_, "spherical": self._spherical, "pairs": self._pairs}
        return super()._to_state() | fitted | {"history": self.history_, "relocation": dict(self.relocation_)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        som = super()._from_state(state)
        som.codebook_ = read_array(state, "codebook", (None, None))
        som._spherical = bool(state["spherical"])
        n_units, n_features = som.codebook_.shape
        som._adopt_width(n_features)
        if som._spherical:
            _check_degrees(som.codebook_, "its codebook", som.codebook_)
        som._as_som()  # for its checks
        som._set_pairs(read_array(state, "pairs", (None, 2), below=n_units))
        som.relocation_ = Bunch(**state["relocation"])
        som.history_ = read_history(state)
        if any(len(field) != n_units for field in som.relocation_.values() if np.ndim(field)):
            raise InputError("its report does not match its codebook")
        som.converged_ = bool(som.relocation_["converged"])
        return som


def _check_degrees(rows: np.ndarray, name: str, source: ArrayLike) -> None:
    """Raise unless `rows` are (latitude, longitude). `source` is what the user passed, perhaps with column names."""
    needs = Message("With ", Parameter("metric", "haversine"), f", {name} needs")
    if rows.shape[1] != 2:
        raise InputError(needs, f" 2 columns, latitude and longitude; got {rows.shape[1]}.")
    first, second = map(str, getattr(source, "columns", ("", "")))
    if re.search("(?i)lon|lng", first) and re.search("(?i)lat", second) and not re.search("(?i)lat", first):
        raise InputError(needs, f" the latitude first; got {first!r}, then {second!r}.")
    if np.isnan(rows).any():
        raise InputError(needs, " both coordinates, and has missing values (NaN). Leave those rows out.")
    if invalid := find_invalid_degrees(rows):
        row, axis, problem = invalid
        raise InputError(f"{name}[{row}, {axis}] is {rows[row, axis]:g}, {problem}")
