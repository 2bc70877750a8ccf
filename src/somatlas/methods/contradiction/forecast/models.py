"""The autoregressive model of a series, and the search for its settings on the last fifth of the training steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.frozen import FrozenEstimator

from somatlas._core.data.initialization import choose_n_units
from somatlas._core.simd.threads import available_threads, map_in_threads, serial_blas
from somatlas.estimators.som import SOM
from somatlas.grid import default_shape
from somatlas.methods.contradiction.estimator import ContradictionSOM
from somatlas.methods.contradiction.forecast.lags import FORMS, LagEmbedding, reverts_to_mean
from somatlas.methods.contradiction.rbf.estimators import Centers, RBFRegressor

BETAS = (1.0, 3.0, 5.0, 10.0, 15.0)
MIN_GAIN = 0.999  # an error above this share of another is no lower
_LAGS, _MAX_SEASONAL_LAG = (1, 2, 3, 4, 6, 9, 12, 18), 60
_LAG_TOLERANCE = 1.02  # a longer lag must lower the error by more
_WEAK_T, _CLEAR_T, _STRONG_T = 1.0, 2.0, 3.0  # standard errors
_MAX_UNITS, _ROWS_PER_UNIT, _MAX_CENTERS, _MAX_SEARCH_ROWS = 150, 4, 400, 2500
_CAUTION = 2.0  # plain GCV now and then fits the noise of a short series, and its forecasts then diverge
_TRIAL_SPREADS = (0.2, 0.4, 0.8, 1.5, 3.0, 5.0)
_TRIAL_ROWS_PER_UNIT = 5
_TRIAL_ROW_COST = 2e5  # multiply-adds
_MIN_THREADED_ROWS = 150  # a trial on fewer is mostly Python, which threads cannot share


class ForecastSetting(NamedTuple):
    form: str
    lag: int
    beta: float
    n_winners: int
    shape: tuple[int, int]

    @property
    def embedding(self) -> LagEmbedding:
        return LagEmbedding(self.form, self.lag)

    def make_map(self) -> ContradictionSOM:
        return ContradictionSOM(self.shape, beta=self.beta, n_winners=self.n_winners, verbose=False)

    def make_centers(self) -> dict[str, Centers]:
        """Return the `centers` of the RBF layer for each method that learns."""
        som = SOM(self.shape, verbose=False)
        return {"contradiction": self.make_map(), "som": som, "ridge": "all", "forward": "forward"}


class LagModel(NamedTuple):
    embedding: LagEmbedding
    layer: RBFRegressor

    def predict(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Forecast the value at each of the `steps` from those before it."""
        # Broad Gaussians act like a polynomial, which soon diverges beyond the rows that it was fitted to.
        rows = self.layer._clip_to_range(self.embedding.make_rows(values, steps))
        return self.embedding.invert_targets(values, steps, self.layer.predict(rows))

    def find_units(self, values: np.ndarray) -> np.ndarray:
        """Return the best-matching unit of each step's row, and of the next step's; -1 for those that have none."""
        first = self.embedding.first_step
        rows = self.embedding.make_rows(values, np.arange(first, len(values) + 1))
        return np.append(np.full(first, -1), self.layer.som_.predict(rows))


def fit_lag_model(
    centers: Centers,
    embedding: LagEmbedding,
    values: np.ndarray,
    steps: np.ndarray,
    seed: int,
    spread: float | Sequence[float] | None = None,
) -> LagModel:
    """Learn the values at those of the `steps` that have a row."""
    steps = steps[steps >= embedding.first_step]
    targets = embedding.make_targets(values, steps)
    # Far from its centres the layer expects no change, or the mean change if that is significant.
    drifts = embedding.form != "level" and abs(targets.mean()) * np.sqrt(len(targets)) > _STRONG_T * targets.std()
    layer = RBFRegressor(centers, spread=spread, caution=_CAUTION, center_targets=bool(drifts), random_state=seed)
    layer.set_params(max_centers=_MAX_CENTERS, max_rows=_MAX_SEARCH_ROWS)
    return LagModel(embedding, layer.fit(embedding.make_rows(values, steps), targets))


def choose_shape(n_rows: int) -> tuple[int, int]:
    return default_shape(min(choose_n_units(n_rows), n_rows / _ROWS_PER_UNIT, _MAX_UNITS), 1.5, "hexagonal", None)


def choose_lags(n_rows: int, season: int | None) -> list[int]:
    seasonal = [season, season + 1] if season and season <= _MAX_SEASONAL_LAG else []
    return sorted({lag for lag in _LAGS if 8 * lag <= n_rows} | {lag for lag in seasonal if 3 * lag <= n_rows})


def compute_rmse(errors: np.ndarray) -> float:
    return float(np.hypot.reduce(errors, initial=0) / np.sqrt(len(errors)))


def compute_paired_t(errors: np.ndarray, others: np.ndarray) -> float:
    """The Diebold-Mariano statistic one step ahead: by how many standard errors `errors` have the lower squares."""
    scale = max(np.abs(errors).max(), np.abs(others).max(), 1e-300)
    gains = np.square(others / scale) - np.square(errors / scale)
    return float(gains.mean() * np.sqrt(len(gains) - 1) / max(gains.std(), 1e-12))


def is_clearly_lower(errors: np.ndarray, others: np.ndarray) -> bool:
    """Whether `errors` are lower by more than chance, and by enough to matter."""
    return compute_paired_t(errors, others) > _CLEAR_T and compute_rmse(errors) < MIN_GAIN * compute_rmse(others)


class SettingSearch:
    """A coordinate search on training `values` alone: fitted on four fifths of their `steps`, validated on the last."""

    def __init__(self, values: np.ndarray, steps: np.ndarray, seed: int) -> None:
        self._values = values
        self._seed = seed
        steps = steps[-_MAX_SEARCH_ROWS:]
        self._training, self._validation = np.split(steps, [-max(1, len(steps) // 5)])
        self._shuffled = np.random.default_rng(seed).permutation(self._training)
        self.errors: dict[ForecastSetting, np.ndarray] = {}  # on the validation steps

    def run(
        self,
        start: ForecastSetting,
        forms: Sequence[str],
        lags: Sequence[int],
        betas: Sequence[float],
        winners: Sequence[int],
    ) -> ForecastSetting:
        """Choose the form and the lag, with the rest as in `start`; then beta, and then the number of winners."""
        # In a random walk, a pattern is most likely chance, and costs the most.
        is_walk = not reverts_to_mean(self._values)
        chosen, *others = (
            self._choose_lag([start._replace(form=form, lag=lag) for lag in lags], is_walk)
            for form in FORMS
            if form in forms
        )
        for other in others:
            needed = _WEAK_T if other.form == "growth" else _STRONG_T if is_walk else 0
            if compute_paired_t(self.errors[other], self.errors[chosen]) > needed:
                chosen = other
        chosen = self._improve(chosen, [chosen._replace(beta=beta) for beta in betas])
        return self._improve(chosen, [chosen._replace(n_winners=count) for count in winners])

    def _improve(self, default: ForecastSetting, others: Sequence[ForecastSetting]) -> ForecastSetting:
        """Where all do alike, the `default` stays, whose map is the better ordered."""
        best = self._find_best(others)
        return best if compute_rmse(self.errors[best]) < MIN_GAIN * compute_rmse(self.errors[default]) else default

    def _choose_lag(self, settings: Sequence[ForecastSetting], is_walk: bool) -> ForecastSetting:
        """Return the first setting that is nearly as good as the best: for a walk, within one standard error."""
        best = self.errors[self._find_best(settings)]
        return next(
            setting
            for setting in settings
            if compute_rmse(self.errors[setting]) <= _LAG_TOLERANCE * compute_rmse(best)
            or (is_walk and compute_paired_t(best, self.errors[setting]) < _WEAK_T)
        )

    def _find_best(self, settings: Sequence[ForecastSetting]) -> ForecastSetting:
        untried = [setting for setting in settings if setting not in self.errors]
        n_threads = available_threads() if len(self._training) > _MIN_THREADED_ROWS else 1
        with serial_blas():  # once, and not in every step of every trial
            errors = map_in_threads(self._validate, untried, n_threads, _TRIAL_ROW_COST * len(self._training))
        self.errors.update(zip(untried, errors, strict=True))
        return min(settings, key=lambda setting: compute_rmse(self.errors[setting]))

    def _validate(self, setting: ForecastSetting) -> np.ndarray:
        """Return the validation errors. The map is needed only as centres, so it skips the long ordering phase."""
        values, embedding = self._values, setting.embedding
        usable = self._shuffled[self._shuffled >= embedding.first_step]
        som = setting.make_map().set_params(sigma_start=2.0, n_epochs=14, random_state=self._seed)
        som.fit(embedding.make_rows(values, usable[: _TRIAL_ROWS_PER_UNIT * math.prod(setting.shape)]))
        model = fit_lag_model(FrozenEstimator(som), embedding, values, self._training, self._seed, _TRIAL_SPREADS)
        return model.predict(values, self._validation) - values[self._validation]
