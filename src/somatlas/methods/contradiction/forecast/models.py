"""The models of a series, and the choice of their settings on the last fifth of the training steps."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator

from somatlas._core.data.initialization import default_units
from somatlas._core.simd.tasks import each_of
from somatlas._core.simd.threads import available_threads, serial_blas
from somatlas.estimators.som import SOM
from somatlas.grid import default_shape
from somatlas.methods.contradiction.estimator import ContradictionSOM
from somatlas.methods.contradiction.forecast.lagged import FORMS, Lagged, returns_to_its_mean
from somatlas.methods.contradiction.rbf.estimators import RBFRegressor

METHODS = {
    "contradiction": "Contradiction resolution",
    "som": "Plain SOM",
    "ridge": "Ridge RBF",
    "forward": "Forward selection",
    "naive": "Tomorrow = today",
    "seasonal": "Same as last season",
}
LEARNED = ("contradiction", "som", "ridge", "forward")
BETAS = (1.0, 3.0, 5.0, 10.0, 15.0)
_LAGS, _LONGEST_SEASONAL_LAG = (1, 2, 3, 4, 6, 9, 12, 18), 60
_TRIED_SPREADS = (0.2, 0.4, 0.8, 1.5, 3.0, 5.0)
# A trial needs its map only as centres. Most of a whole training goes into the order that a picture needs.
_BRIEFLY, _TRIED_ROWS_PER_UNIT = {"sigma_start": 2.0, "n_epochs": 14}, 5
_MOST_UNITS, _ROWS_PER_UNIT, _MOST_CENTRES, _CHOOSING_ROWS = 150, 4, 400, 2500
_TRIAL_COST = 2e5  # multiply-adds for each row
_FEW_ROWS = 150  # a trial on these is mostly Python, which threads cannot share
_SLIGHT, _CLEAR, _STRONG = 1.0, 2.0, 3.0  # standard errors
NOTABLY = 0.999  # of another error. Above it, the two are alike
_NEARLY = 1.02  # a longer lag must lower the error by more
_CAUTION = 2.0  # plain GCV now and then fits the noise of a short series, and its forecasts then run wild


class Setting(NamedTuple):
    form: str
    lag: int
    beta: float
    n_winners: int
    shape: tuple[int, int]

    @property
    def lagged(self) -> Lagged:
        return Lagged(self.form, self.lag)

    def map(self, **params: Any) -> ContradictionSOM:
        return ContradictionSOM(self.shape, beta=self.beta, n_winners=self.n_winners, verbose=False, **params)

    def centres(self) -> dict[str, Any]:
        """Those of each method that learns."""
        return dict(zip(LEARNED, [self.map(), SOM(self.shape, verbose=False), "all", "forward"], strict=True))


class Model(NamedTuple):
    lagged: Lagged
    layer: RBFRegressor

    @classmethod
    def fit(
        cls, centres: Any, lagged: Lagged, values: np.ndarray, steps: np.ndarray, seed: int, spread: Any = None
    ) -> "Model":
        """Learn the values at those of the `steps` that have a row."""
        steps = steps[steps >= lagged.first]
        targets = lagged.targets(values, steps)
        # With nothing to go by, the layer expects no change, or the usual one if that is more than chance.
        drifts = lagged.form != "level" and abs(targets.mean()) * np.sqrt(len(targets)) > _STRONG * targets.std()
        layer = RBFRegressor(
            centres,
            spread=spread,
            caution=_CAUTION,
            center_targets=bool(drifts),
            max_centers=_MOST_CENTRES,
            max_rows=_CHOOSING_ROWS,
            random_state=seed,
        )
        return cls(lagged, layer.fit(lagged.rows(values, steps), targets))

    def predict(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The value at each of the `steps`, from those before it."""
        # Broad Gaussians act like a polynomial, which soon runs away beyond the rows that it was fitted to.
        rows = self.layer._within_range(self.lagged.rows(values, steps))
        return self.lagged.restore(values, steps, self.layer.predict(rows))


def suitable_shape(n_rows: int) -> tuple[int, int]:
    return default_shape(min(default_units(n_rows), n_rows / _ROWS_PER_UNIT, _MOST_UNITS), 1.5, "hexagonal", None)


def suitable_lags(n_values: int, season: int | None) -> list[int]:
    seasonal = [season, season + 1] if season and season <= _LONGEST_SEASONAL_LAG else []
    return sorted({lag for lag in _LAGS if 8 * lag <= n_values} | {lag for lag in seasonal if 3 * lag <= n_values})


def lead(errors: np.ndarray, others: np.ndarray) -> float:
    """By how many standard errors the squares of `errors` are lower than those of the `others` at the same steps."""
    size = max(np.abs(errors).max(), np.abs(others).max(), 1e-300)
    gains = np.square(others / size) - np.square(errors / size)
    return float(gains.mean() * np.sqrt(len(gains) - 1) / max(gains.std(), 1e-12))


def clearly_lower(errors: np.ndarray, others: np.ndarray) -> bool:
    """By more than chance, and by enough to matter."""
    return lead(errors, others) > _CLEAR and rmse(errors) < NOTABLY * rmse(others)


def rmse(errors: np.ndarray) -> float:
    return float(np.hypot.reduce(errors, initial=0) / np.sqrt(len(errors)))


class Choice:
    """Tries settings on training `values` alone: fitted on four fifths of their `steps`, and scored on the last."""

    def __init__(self, values: np.ndarray, steps: np.ndarray, seed: int) -> None:
        self._values, self._seed = values, seed
        self._fitted, self._scored = np.split(steps[-_CHOOSING_ROWS:], [-max(1, min(len(steps), _CHOOSING_ROWS) // 5)])
        self._shuffled = np.random.default_rng(seed).permutation(self._fitted)
        self.errors: dict[Setting, np.ndarray] = {}

    def choose(
        self,
        forms: Sequence[str],
        lags: Sequence[int],
        betas: Sequence[float],
        winners: Sequence[int],
        start: Setting,
    ) -> Setting:
        """First the form and the lag, with the rest as in `start`; then beta, and then the number of winners."""
        # On a series that wanders, a chance pattern is the likeliest kind, and costs the most.
        wanders = not returns_to_its_mean(self._values)
        chosen, *others = (
            self._shortest([start._replace(form=form, lag=lag) for lag in lags], wanders)
            for form in FORMS
            if form in forms
        )
        for other in others:
            needed = _SLIGHT if other.form == "growth" else _STRONG * wanders
            if lead(self.errors[other], self.errors[chosen]) > needed:
                chosen = other
        chosen = self._improved(chosen, [chosen._replace(beta=beta) for beta in betas])
        return self._improved(chosen, [chosen._replace(n_winners=count) for count in winners])

    def _improved(self, usual: Setting, others: Sequence[Setting]) -> Setting:
        """Where all do alike, the `usual` setting stays, whose map is the better ordered."""
        best = self._best(others)
        return best if rmse(self.errors[best]) < NOTABLY * rmse(self.errors[usual]) else usual

    def _shortest(self, settings: Sequence[Setting], wanders: bool) -> Setting:
        """The first that is as good as the best, or nearly."""
        best = self.errors[self._best(settings)]
        return next(
            setting
            for setting in settings
            if rmse(errors := self.errors[setting]) <= _NEARLY * rmse(best)
            or (wanders and lead(best, errors) < _SLIGHT)
        )

    def _best(self, settings: Sequence[Setting]) -> Setting:
        """The one with the least error. Those that are new are tried side by side."""
        fresh = [setting for setting in settings if setting not in self.errors]
        n_threads = available_threads() if len(self._fitted) > _FEW_ROWS else 1
        with serial_blas():  # once, and not in every step of every trial
            found = each_of(self._tried, fresh, n_threads, _TRIAL_COST * len(self._fitted))
        self.errors.update(zip(fresh, found, strict=True))
        return min(settings, key=lambda setting: rmse(self.errors[setting]))

    def _tried(self, setting: Setting) -> np.ndarray:
        values, lagged = self._values, setting.lagged
        some = self._shuffled[self._shuffled >= lagged.first][: _TRIED_ROWS_PER_UNIT * math.prod(setting.shape)]
        som = setting.map(random_state=self._seed, **_BRIEFLY).fit(lagged.rows(values, some))
        model = Model.fit(FrozenEstimator(som), lagged, values, self._fitted, self._seed, _TRIED_SPREADS)
        return model.predict(values, self._scored) - values[self._scored]
