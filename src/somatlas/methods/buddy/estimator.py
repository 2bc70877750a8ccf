"""The map without a grid."""

import copy
import re
from contextlib import closing
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from somatlas._core.online import loop
from somatlas._limits import require_memory
from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap
from somatlas.estimators.dense import refuse_large, thread_count
from somatlas.estimators.progress import with_progress
from somatlas.estimators.som import SOM
from somatlas.estimators.storage import Storable, stored_array, stored_history
from somatlas.io.archive import State
from somatlas.methods.buddy import moves, training
from somatlas.methods.buddy.coverage import Coverage, relocation
from somatlas.methods.buddy.polish import Polisher
from somatlas.methods.buddy.space import EARTH_RADIUS, Demand, Space, degree_fault, grouped
from somatlas.methods.buddy.training import Points, Rule, Team
from somatlas.quality.placement import mean_distance

METRICS = ("euclidean", "haversine")
_DEFAULT_UNITS = 16


class BuddySOM(Storable, TransformerMixin, BaseEstimator):
    """A self-organizing map without a grid: units start anywhere, and their nearest neighbours follow them.

    Each row draws its nearest unit by ``rate * (row - unit)``, and that unit's buddies by a share of the rate, so few
    units are left where they serve nothing. The input is not scaled. NaN is a gap, and moves nothing. A row of weight
    w turns a rate r into ``1 - (1 - r) ** (w / mean weight)``.

    Parameters
    ----------
    n_units : int, optional
        By default as many as `init` has, or 16.
    rule : {"buddy", "block", "winner"}, default="buddy"
        Who follows a winner: the `n_buddies` units that were nearest to it at the start (Buddy System), the eight
        around it when the units are laid out row by row in a square (Block Party), or nobody (winner-take-all).
    init : {"auto", "uniform", "grid", "sample"} or array of shape (n_units, n_features), default="auto"
        Random places in the rows' bounding box, the centres of its cells along its two widest features, random rows,
        or the given places. "auto" is "grid" for the rule "block", and "uniform" for the others.
    n_buddies : int, default=1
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
    order : {"fixed", "shuffled", "reversed"}, default="fixed"
        As for `OnlineSOM`. Rows that are sorted by place should be shuffled.
    polish : bool, default=False
        Then lower the weighted mean distance further, by Weiszfeld's steps and by reseating the units of least use.
        The result is never worse than the start. It takes no gaps.
    rematch : bool, default=False
        Treat the units as interchangeable, and share out their last places so that they travel least in all.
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
        init: Any = "auto",
        n_buddies: int = 1,
        fixed: Any = None,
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
        random_state: Any = None,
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

    def fit(self, X: Any, y: None = None, sample_weight: Any = None) -> Self:
        """Move the units to the rows. If that fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : array or DataFrame of shape (n, n_features)
        y : ignored
        sample_weight : array of shape (n,), optional
            Rows of weight 0 are passed over.
        """
        fitted = copy.copy(self)
        fitted._fit(X, sample_weight)
        self.__dict__ = fitted.__dict__
        return self

    def fit_predict(self, X: Any, y: None = None, sample_weight: Any = None) -> np.ndarray:
        """Fit the map and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest unit. Ties go to the lowest; -1 for a row with nothing but gaps."""
        line, rows = self._line(X)
        return line.predict(rows)

    def kneighbors(self, X: Any, k: int = 2) -> tuple[np.ndarray, np.ndarray]:
        """The distances and the indices of each row's `k` nearest units, nearest first, each of shape (n, k)."""
        line, rows = self._line(X)
        chords, units = line.kneighbors(rows, k)
        return self._distances(chords), units

    def distances(self, X: Any) -> np.ndarray:
        """The distance of every row to every unit, shape (n, n_units)."""
        line, rows = self._line(X)
        return self._distances(line.distances(rows))

    def transform(self, X: Any) -> np.ndarray:
        """The same as `distances`, since there is no grid to place a row on."""
        return self.distances(X)

    def hits(self, X: Any = None, sample_weight: Any = None) -> np.ndarray:
        """How many rows each unit wins, or their weight, shape (n_units,). Without `X`, of the training rows."""
        line, rows = self._line(X)
        return line.hits(rows, sample_weight).ravel()

    def score_samples(self, X: Any) -> np.ndarray:
        """Minus each row's distance to its nearest unit."""
        return -self.kneighbors(X, 1)[0][:, 0]

    def quantization_error(self, X: Any, sample_weight: Any = None) -> float:
        """The mean distance of the rows to their nearest units."""
        distances = -self.score_samples(X)
        return mean_distance(distances, checks.check_sample_weight(sample_weight, len(distances)))

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """Minus the quantization error. It favours many units, so compare only maps of one size with it."""
        return -self.quantization_error(X, sample_weight)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns that `transform` returns."""
        line = self._line(None)[0]
        line.__dict__ |= {name: value for name, value in vars(self).items() if name.endswith("_in_")}
        line.get_feature_names_out(input_features)  # for its checks
        return np.array([f"som_distance_{unit}" for unit in range(len(self.codebook_))], object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = not self.polish
        return tags

    def _fit(self, X: Any, sample_weight: Any) -> None:
        checks.check_choice(self.metric, METRICS, "metric")
        self._spherical, n_threads = self.metric == "haversine", thread_count(self.n_threads)
        rows, rng = self._rows(X, reset=True), checks.check_generator(self.random_state)
        weights, given = checks.check_weights(sample_weight, len(rows), "sample_weight"), self._given(rows.shape[1])
        space = Space.of(self._spherical, rows, *([] if given is None else [given]))
        places = space.places(rows)
        points = self._points(space, places, weights)
        rule, starts = self._rule(points), self._starts(points, rng) if given is None else given
        homes, free = space.places(starts), ~self._fixed(len(starts))
        team = Team(homes, free, self._pairs(space, homes, free, n_threads), n_threads)
        n_epochs = checks.check_count(self.max_epochs, 0, "max_epochs")
        # The movement falls with the rate, so the early epochs are most of what a fit will take.
        with closing(with_progress(range(n_epochs), (0.96 ** np.arange(n_epochs)).tolist(), self.verbose)) as epochs:
            team.train(points, rule, epochs, int(rng.integers(2**63)))

        ends, leash = team.places, moves.leash_of(space, homes, free)
        if self.polish:
            demand = Demand(space, points.places, points.weights, len(homes), n_threads)
            ends = Polisher(demand, leash, rng).polish(ends, homes)
        self.codebook_ = space.moved_coordinates(starts, moves.rematched(space, leash, ends) if self.rematch else ends)
        before, after = (Coverage.of(space, places, weights, at, n_threads) for at in (starts, self.codebook_))
        self.relocation_ = relocation(space, starts, self.codebook_.copy(), before, after)
        self.relocation_.update(adopter=team.adopters, epochs=len(team.history), converged=team.converged)
        self.labels_, self.history_, self.converged_ = after.units, team.history, team.converged
        self._adopt_pairs(team.pairs)

    def _adopt_pairs(self, pairs: np.ndarray) -> None:
        order, bounds = grouped(pairs[:, 0], len(self.codebook_))
        self._followed, self.buddies_ = pairs, np.split(pairs[order, 1], bounds[1:-1])

    def _rows(self, X: Any, *, reset: bool) -> np.ndarray:
        if issparse(X):
            raise TypeError("BuddySOM takes no sparse matrix. Pass X.toarray().")
        rows = checks.check_rows(self, X, reset=reset)
        if reset or hasattr(self, "feature_names_in_"):  # a search finds infinity too, but knows no column's name
            with checks.infinity_named(self):
                refuse_large(rows)
        if self.polish and np.isnan(rows).any():
            raise ValueError("X has gaps (NaN), which polish=True cannot take. Fill them in, or leave those rows out.")
        if self._spherical:
            _check_degrees(rows, "X", X)
        return rows

    def _given(self, n_features: int) -> np.ndarray | None:
        if isinstance(self.init, str):
            checks.check_choice(self.init, training.STARTS, "init")
            return None
        shape = np.shape(self.init)
        if len(shape) != 2 or shape[1] != n_features or not shape[0]:
            raise ValueError(f"init must have a row of {n_features} features for each unit; got shape {shape}.")
        if self.n_units not in (None, shape[0]):
            raise ValueError(f"init has {shape[0]} units, but n_units is {self.n_units!r}.")
        names, known = list(getattr(self.init, "columns", ())), list(getattr(self, "feature_names_in_", ()))
        if names != known and set(names) == set(known):
            raise ValueError(f"init has the columns {names}, but X has {known}, in that order.")
        given = checks.check_codebook(self.init, (1, shape[0]), "init").astype(np.float64)
        if self._spherical:
            _check_degrees(given, "init", self.init)
        return given

    def _points(self, space: Space, places: np.ndarray, weights: np.ndarray | None) -> Points:
        if weights is not None and not weights.all():
            places, weights = places[weights > 0], weights[weights > 0]
        limits = np.stack([np.fmin.reduce(places), np.fmax.reduce(places)])
        if (unseen := np.isnan(limits[0])).any():
            raise ValueError(f"{checks.column_name(self, unseen.argmax())} holds only gaps. Leave it out.")
        return Points(space, places, loop.Position(len(places), 0).weigh(weights, len(places)), limits)

    def _rule(self, points: Points) -> Rule:
        checks.check_choice(self.rule, training.RULES, "rule")
        checks.check_choice(self.order, loop.ORDERS, "order")
        for name in ("learning_rate", "decay", "buddy_rate"):
            if not isinstance(value := getattr(self, name), Real) or not 0 <= float(value) <= 1:
                raise ValueError(f"{name} must be a number from 0 to 1; got {value!r}.")
        if self.margin is None:
            margin = training.MARGIN * float(np.linalg.norm(np.ptp(points.limits, axis=0))) * points.space.unit
        else:
            margin = checks.check_positive(self.margin, "margin")
        adoption = self.rule == "buddy" if self.adoption is None else bool(self.adoption)
        return Rule(float(self.learning_rate), float(self.decay), float(self.buddy_rate), adoption, margin, self.order)

    def _starts(self, points: Points, rng: np.random.Generator) -> np.ndarray:
        n_units = _DEFAULT_UNITS if self.n_units is None else checks.check_count(self.n_units, 1, "n_units")
        n_bytes = n_units * (200 + 64 * points.places.shape[1])
        require_memory(n_bytes, f"A map of {n_units:,} units", "Choose fewer units.")
        kind = {"auto": "grid" if self.rule == "block" else "uniform"}.get(self.init, self.init)
        return points.space.coordinates(training.start(kind, n_units, points, rng))

    def _fixed(self, n_units: int) -> np.ndarray:
        given = np.asarray([] if self.fixed is None else self.fixed)
        if given.dtype == bool and given.shape == (n_units,):
            return given
        if given.size and not (
            given.ndim == 1 and given.dtype.kind in "iu" and 0 <= given.min() <= given.max() < n_units
        ):
            raise ValueError(f"fixed must be {n_units} booleans, or indices from 0 to {n_units - 1}; got {given!r}.")
        if given.size == n_units > 2 and given.max() <= 1:
            raise ValueError("fixed has a 0 or a 1 for each unit, which would be indices. Pass booleans.")
        return np.isin(np.arange(n_units), given)

    def _pairs(self, space: Space, homes: np.ndarray, free: np.ndarray, n_threads: int) -> np.ndarray:
        count = checks.check_count(self.n_buddies, 0, "n_buddies") * (self.rule == "buddy")
        if self.rule == "block":
            pairs = training.block_pairs(*homes.shape)
            return pairs[free[pairs[:, 1]]]
        require_memory(64 * len(homes) * min(count, len(homes)), "The lists of buddies", "Lower n_buddies.")
        return training.buddy_pairs(space, homes, free, count, n_threads)

    def _line(self, X: Any) -> tuple[BaseMap, np.ndarray | None]:
        """The units as one row of an ordinary map, which answers the questions, and `X` as that map takes it."""
        check_is_fitted(self)
        space, rows = Space(self._spherical), None if X is None else self._rows(X, reset=False)
        units = space.places(self.codebook_)
        line = SOM.from_codebook(units, (1, len(units)), n_threads=self.n_threads)
        if hasattr(self, "labels_"):
            line.labels_ = self.labels_
        return line, space.places(rows) if self._spherical and rows is not None else rows

    def _distances(self, chords: np.ndarray) -> np.ndarray:
        return Space(True).lengths(chords) * EARTH_RADIUS if self._spherical else chords

    def _to_state(self) -> State:
        check_is_fitted(self)
        fitted = {"codebook": self.codebook_, "spherical": self._spherical, "pairs": self._followed}
        return super()._to_state() | fitted | {"history": self.history_, "relocation": dict(self.relocation_)}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        som = super()._from_state(state)
        som.codebook_, som._spherical = stored_array(state, "codebook", (None, None)), bool(state["spherical"])
        n_units, n_features = som.codebook_.shape
        som._adopt_width(n_features)
        if som._spherical:
            _check_degrees(som.codebook_, "its codebook", None)
        som._line(None)  # for its checks
        som._adopt_pairs(stored_array(state, "pairs", (None, 2), below=n_units))
        som.relocation_, som.history_ = Bunch(**state["relocation"]), stored_history(state)
        if any(len(field) != n_units for field in som.relocation_.values() if np.ndim(field)):
            raise ValueError("its report does not match its codebook")
        som.converged_ = bool(som.relocation_["converged"])
        return som


def _check_degrees(rows: np.ndarray, name: str, given: Any) -> None:
    if rows.shape[1] != 2:
        raise ValueError(
            f"With metric='haversine', {name} needs 2 columns, latitude and longitude; got {rows.shape[1]}."
        )
    first, second = map(str, getattr(given, "columns", ("", "")))
    if re.search("(?i)lon|lng", first) and re.search("(?i)lat", second) and not re.search("(?i)lat", first):
        raise ValueError(f"With metric='haversine', {name} needs the latitude first; got {first!r}, then {second!r}.")
    if np.isnan(rows).any():
        raise ValueError(f"{name} has gaps (NaN), which metric='haversine' cannot take. Leave those rows out.")
    if fault := degree_fault(rows):
        row, axis, problem = fault
        raise ValueError(f"{name}[{row}, {axis}] is {rows[row, axis]:g}, {problem}")
