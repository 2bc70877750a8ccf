"""The forecasts that need no map: naive ones, and models of trend and season on the values or their logarithms."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.signal import lfilter

from somatlas.estimators import checks
from somatlas.io.archive import State
from somatlas.methods.contradiction.forecast.arima import Arima, choose_arima, count_unscored, list_orders
from somatlas.methods.contradiction.forecast.lags import fill_forward
from somatlas.methods.contradiction.forecast.smoothing import fit_smoothing
from somatlas.methods.contradiction.forecast.theta import Theta, take_latest

MAX_FORECAST = 1e150  # errors are squared
_FITTED_SEASONS = 8  # parameters are fitted to the latest steps of this many seasons
_MIN_FITTED, _MAX_FITTED = 600, 5000  # limits on those steps


class Scale(NamedTuple):
    """The values themselves, or with a `floor` their logarithms, which below it go on as a straight line."""

    floor: float | None = None

    def apply(self, values: np.ndarray) -> np.ndarray:
        if self.floor is None:
            return values
        return np.log(np.maximum(values, self.floor)) + np.minimum(values - self.floor, 0) / self.floor

    def invert(self, scaled: np.ndarray) -> np.ndarray:
        if self.floor is None:
            return scaled
        low = np.log(self.floor)
        return np.exp(scaled.clip(low, np.log(MAX_FORECAST))) + np.minimum(scaled - low, 0) * self.floor

    @classmethod
    def from_state(cls, floor: float | None) -> Self:
        return cls(None if floor is None else checks.check_positive(floor, "its scale"))


class NaiveModel(NamedTuple):
    """Repeats the last `season` values. A missing one is taken from the season before, or else from the step before."""

    season: int

    @property
    def first_step(self) -> int:
        return self.season

    def forecast(self, values: np.ndarray, origins: np.ndarray, horizon: int) -> np.ndarray:
        steps = np.arange(-(-len(values) // self.season) * self.season)
        known = np.where(np.isnan(np.resize(values, len(steps))), -1, steps).reshape(-1, self.season)
        sources = np.maximum.accumulate(known).ravel()[: len(values)]
        filled = np.where(sources < 0, fill_forward(values), values[sources])
        return filled[origins[:, None] - self.season + np.arange(horizon) % self.season]


class TrendModel(NamedTuple):
    scale: Scale
    model: Arima | Theta

    @property
    def first_step(self) -> int:
        return self.model.first_step

    @property
    def arima(self) -> Arima:
        return self.model if isinstance(self.model, Arima) else self.model.level

    @property
    def season(self) -> int | None:
        """The longest season that the model differences by."""
        return max((lag for lag in self.arima.lags if lag > 1), default=None)

    def forecast(
        self, values: np.ndarray, origins: np.ndarray, horizon: int, remainders: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the forecasts, of shape (n_origins, horizon), given the `remainders` that are expected there."""
        forecasts = self.model.forecast(self.scale.apply(values), origins, horizon)
        if remainders is not None:
            forecasts += lfilter(self.arima.compute_responses(horizon), [1.0], remainders)
        return self.scale.invert(forecasts)

    def find_remainders(self, values: np.ndarray) -> np.ndarray:
        return self.arima.find_remainders(self.scale.apply(values))

    def to_state(self) -> State:
        return {"floor": self.scale.floor, "arima" if isinstance(self.model, Arima) else "theta": self.model.to_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = Arima.from_state(state["arima"]) if "arima" in state else Theta.from_state(state["theta"])
        return cls(Scale.from_state(state["floor"]), model)


def fit_trend_models(values: np.ndarray, seasons: Sequence[int], with_smoothing: bool) -> dict[str, TrendModel]:
    """Return "arima", "theta" and perhaps "ets". All take logarithms if the ARIMA's BIC is lower with them."""
    seasons = [season for season in seasons if 2 * season <= len(values)]
    longest = max(seasons, default=0)
    recent = take_latest(values, min(max(_MIN_FITTED, _FITTED_SEASONS * longest), max(_MAX_FITTED, 3 * longest)))
    orders = list_orders(seasons, len(recent))
    scale = Scale()
    arima, bic = choose_arima(recent, orders)
    if (lowest := float(np.nanmin(recent))) > 1e-300:
        of_logs, log_bic = choose_arima(np.log(recent), orders)
        jacobian = 2 * np.nansum(np.log(recent[count_unscored(orders) :]))
        if log_bic + jacobian < bic:
            scale, arima = Scale(lowest / 2), of_logs
    models = {"arima": TrendModel(scale, arima), "theta": TrendModel(scale, Theta.fit(scale.apply(values), seasons))}
    if with_smoothing:
        models["ets"] = TrendModel(scale, fit_smoothing(scale.apply(recent), models["arima"].season))
    return models
