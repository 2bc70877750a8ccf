"""The autoregressive model of a series, and the search for its settings on the last fifth of the training steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.frozen import FrozenEstimator

from somatlas._core.data.initialization import choose_n_units
from somatlas._core.simd.threads import available_threads, map_in_threads, serial_blas
from somatlas.estimators.som import SOM
from somatlas.grid import default_shape
from somatlas.methods.contradiction.estimator import ContradictionSOM
from somatlas.methods.contradiction.forecast.lags import FORMS, LagEmbedding, fill_forward, reverts_to_mean
from somatlas.methods.contradiction.forecast.trend import MAX_FORECAST, TrendModel
from somatlas.methods.contradiction.rbf.estimators import Centers, RBFRegressor

BETAS = (1.0, 3.0, 5.0, 10.0, 15.0)
MIN_GAIN = 0.999  # an error above this share of another is no lower
_LAGS = (1, 2, 3, 4, 6, 9, 12, 18)
_MAX_SEASONAL_LAG = 60
_LAG_TOLERANCE = 1.02  # a longer lag must lower the error by more
_WEAK_T, _STRONG_T = 1.0, 3.0  # standard errors
_MAX_UNITS = 150
_ROWS_PER_UNIT = 4
_MAX_CENTERS = 400
_MAX_SEARCH_ROWS = 2500
_CAUTION = 2.0  # plain GCV now and then fits the noise of a short series, and its forecasts then diverge
SPREADS = (0.2, 0.4, 0.8, 1.5, 3.0, 5.0)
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
    """An RBF layer on rows of lagged values, or of the remainders that a model of trend and season leaves."""

    embedding: LagEmbedding
    layer: RBFRegressor
    trend: TrendModel | None = None  # for the form "remainder"

    @property
    def first_step(self) -> int:
        return max(self.embedding.first_step, self.trend.first_step if self.trend else 0)

    def forecast(self, values: np.ndarray, origins: np.ndarray, horizon: int) -> np.ndarray:
        """Return the forecasts from each origin, of shape (n_origins, horizon). Each builds on the earlier ones."""
        width = self.embedding.first_step
        paths = np.empty((len(origins), width + horizon))
        paths[:, :width] = sliding_window_view(fill_forward(self.find_inputs(values)), width)[origins - width]
        ends = width * np.arange(1, len(origins) + 1)
        for step in range(horizon):
            windows = paths[:, step : step + width].ravel()
            # Broad Gaussians act like a polynomial, which soon diverges beyond the rows that it was fitted to.
            rows = self.layer._clip_to_range(self.embedding.make_rows(windows, ends))
            following = self.embedding.invert_targets(windows, ends, self.layer.predict(rows))
            paths[:, width + step] = np.minimum(following, MAX_FORECAST)
        return self.trend.forecast(values, origins, horizon, paths[:, width:]) if self.trend else paths[:, width:]

    def find_inputs(self, values: np.ndarray) -> np.ndarray:
        """Return the series that the rows are made of."""
        return self.trend.find_remainders(values) if self.trend else values

    def find_units(self, values: np.ndarray) -> np.ndarray:
        """Return the best-matching unit of each step's row, and of the next step's; -1 for those that have none."""
        first = self.first_step
        rows = self.embedding.make_rows(self.find_inputs(values), np.arange(first, len(values) + 1))
        return np.append(np.full(first, -1), self.layer.som_.predict(rows))


class TrainingSeries(NamedTuple):
    """What a lag model learns from."""

    values: np.ndarray
    steps: np.ndarray  # those whose values are targets
    trend: TrendModel

    def make_examples(self, embedding: LagEmbedding) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and the targets of those steps that have a row."""
        inputs = self.values
        steps = self.steps[self.steps >= embedding.first_step]
        if embedding.form == "remainder":
            inputs = self.trend.find_remainders(self.values)
            steps = steps[steps >= min(self.trend.first_step, np.median(steps))]
        return embedding.make_rows(inputs, steps), embedding.make_targets(inputs, steps)


def fit_lag_model(
    centers: Centers, embedding: LagEmbedding, series: TrainingSeries, seed: int, spread: float | Sequence[float] | None
) -> LagModel:
    rows, targets = series.make_examples(embedding)
    # Far from its centres the layer expects no change, or the mean change if that is significant.
    drifts = not embedding.predicts_values and abs(targets.mean()) * np.sqrt(len(targets)) > _STRONG_T * targets.std()
    layer = RBFRegressor(centers, spread=spread, caution=_CAUTION, center_targets=bool(drifts), random_state=seed)
    layer.set_params(max_centers=_MAX_CENTERS, max_rows=_MAX_SEARCH_ROWS)
    return LagModel(embedding, layer.fit(rows, targets), series.trend if embedding.form == "remainder" else None)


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


class SettingSearch:
    """A coordinate search on a training series alone: fitted on four fifths of its steps, validated on the last."""

    def __init__(self, series: TrainingSeries, seed: int) -> None:
        self._seed = seed
        steps = series.steps[-_MAX_SEARCH_ROWS:]
        training, self._validation = np.split(steps, [-max(1, len(steps) // 5)])
        self._training = series._replace(steps=training)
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
        # In a random walk an apparent pattern is most likely chance, so the search asks for stronger evidence.
        is_walk = not reverts_to_mean(self._training.values)
        if not self._is_worth_searching(start, forms, lags):
            return start
        chosen, *others = (
            self._choose_lag([start._replace(form=form, lag=lag) for lag in lags], is_walk)
            for form in FORMS
            if form in forms
        )
        usual_lead = _STRONG_T if is_walk else 0
        for other in others:
            needed = _WEAK_T if other.form == "growth" else usual_lead
            if compute_paired_t(self.errors[other], self.errors[chosen]) > needed:
                chosen = other
        chosen = self._improve(chosen, [chosen._replace(beta=beta) for beta in betas])
        return self._improve(chosen, [chosen._replace(n_winners=count) for count in winners])

    def _is_worth_searching(self, start: ForecastSetting, forms: Sequence[str], lags: Sequence[int]) -> bool:
        """Whether a few trials, at a short and a long lag, show the map to add anything to trend and season."""
        if start.form != "remainder":
            return True
        probed = [form for form in forms if form in ("remainder", "change")]
        probes = [start._replace(form=form, lag=lag) for form in probed for lag in (lags[len(lags) // 3], lags[-1])]
        self._find_best([start, *probes])
        of_trend = self._measure(self._training.trend)
        return any(compute_paired_t(self.errors[probe], of_trend) > _WEAK_T for probe in probes)

    def _improve(self, default: ForecastSetting, others: Sequence[ForecastSetting]) -> ForecastSetting:
        """Return the best of the `others` if it beats the `default`, whose map is better ordered, by `MIN_GAIN`."""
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
        untried = [setting for setting in dict.fromkeys(settings) if setting not in self.errors]
        n_threads = available_threads() if len(self._training.steps) > _MIN_THREADED_ROWS else 1
        with serial_blas():  # once, and not in every step of every trial
            errors = map_in_threads(self._validate, untried, n_threads, _TRIAL_ROW_COST * len(self._training.steps))
        self.errors.update(zip(untried, errors, strict=True))
        return min(settings, key=lambda setting: compute_rmse(self.errors[setting]))

    def _validate(self, setting: ForecastSetting) -> np.ndarray:
        """Return the validation errors. The map is needed only as centres, so it skips the long ordering phase."""
        rows = self._training.make_examples(setting.embedding)[0]
        sample = np.random.default_rng(self._seed).permutation(rows)[: _TRIAL_ROWS_PER_UNIT * math.prod(setting.shape)]
        som = setting.make_map().set_params(sigma_start=2.0, n_epochs=14, random_state=self._seed).fit(sample)
        return self._measure(
            fit_lag_model(FrozenEstimator(som), setting.embedding, self._training, self._seed, SPREADS)
        )

    def _measure(self, model: LagModel | TrendModel) -> np.ndarray:
        values = self._training.values
        return model.forecast(values, self._validation, 1)[:, 0] - values[self._validation]
