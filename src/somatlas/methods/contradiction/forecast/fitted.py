"""What a fit keeps of one series, and a model file holds: the chosen method, its intervals, and the map."""

from typing import NamedTuple, Self, TypeAlias

import numpy as np

from somatlas.errors import InputError
from somatlas.estimators import checks
from somatlas.estimators.storage import read_array, restore
from somatlas.io.archive import State
from somatlas.methods.contradiction.forecast.lags import FORMS, LagEmbedding, mask_spikes
from somatlas.methods.contradiction.forecast.models import LagModel
from somatlas.methods.contradiction.forecast.trend import NaiveModel, Scale, TrendModel
from somatlas.methods.contradiction.rbf.estimators import RBFRegressor

Member: TypeAlias = LagModel | TrendModel | NaiveModel
_ZERO_SEASONS = 6  # in a row, after which a phase that has only zeros is taken to be closed


class Bounds(NamedTuple):
    """What no forecast may break: a series that was never negative, and phases of the season that are always zero."""

    non_negative: bool = False
    zero_season: int | None = None

    @classmethod
    def of(cls, values: np.ndarray, seasons: tuple[int, ...]) -> Self:
        for season in reversed(seasons):
            if _ZERO_SEASONS * season <= len(values):
                cycles = values[len(values) % season :].reshape(-1, season)
                is_zero = (cycles == 0).all(0)
                if is_zero.any() and not is_zero.all() and np.mean(cycles[:, ~is_zero] == 0) < 0.2:
                    return cls(bool(np.nanmin(values) >= 0), season)
        return cls(bool(np.nanmin(values) >= 0))

    def enforce(self, forecasts: np.ndarray, values: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """Return `forecasts` of shape (n_origins, horizon) within what the values before each origin allow."""
        if self.non_negative:
            forecasts = np.where(np.fmin.accumulate(values)[origins - 1, None] >= 0, forecasts.clip(0), forecasts)
        if season := self.zero_season:
            latest = origins[:, None] - season + np.arange(forecasts.shape[1]) % season
            earlier = [latest - count * season for count in range(_ZERO_SEASONS)]
            is_closed = np.all([(steps >= 0) & (values[steps.clip(0)] == 0) for steps in earlier], 0)
            forecasts = np.where(is_closed, 0.0, forecasts)
        return forecasts


class SeriesModel(NamedTuple):
    lag_model: LagModel  # by contradiction resolution. Its map gives the units, whichever method forecasts
    members: list[tuple[float, Member]]  # the forecast is their weighted sum
    bounds: Bounds = Bounds()
    scale: Scale = Scale()  # of the `widths`
    widths: np.ndarray | None = None  # (n_steps_ahead,): half of each interval. Older model files have none
    min_steps: int = 1  # that a series needs to show its closures

    @property
    def first_step(self) -> int:
        return max(self.lag_model.first_step, *(member.first_step for _, member in self.members))

    @property
    def has_calendar(self) -> bool:
        """Whether it knows closures and outliers. An older model goes on reading a series as it did."""
        return self.widths is not None

    def forecast(self, values: np.ndarray, origins: np.ndarray, horizon: int) -> np.ndarray:
        """Return the forecasts from each origin, of shape (n_origins, horizon)."""
        values = self._mask_spikes(values)
        parts = [
            weight * self.bounds.enforce(member.forecast(values, origins, horizon), values, origins)
            for weight, member in self.members
        ]
        return np.sum(parts, 0)

    def find_units(self, values: np.ndarray) -> np.ndarray:
        return self.lag_model.find_units(self._mask_spikes(values))

    def forecast_interval(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return the ``forecast``, ``lower`` and ``upper`` of each step ahead that the model was fitted for."""
        if self.widths is None:
            raise InputError("This model file is from a release that had no intervals. Fit the series again.")
        end = np.array([len(values)])
        forecast = self.forecast(values, end, len(self.widths))
        lower, upper = (self.scale.invert(self.scale.apply(forecast) + sign * self.widths) for sign in (-1, 1))
        lower, upper = (self.bounds.enforce(limit, values, end) for limit in (lower, upper))
        return {
            "forecast": forecast[0],
            "lower": np.minimum(lower, forecast)[0],
            "upper": np.maximum(upper, forecast)[0],
        }

    def _mask_spikes(self, values: np.ndarray) -> np.ndarray:
        return mask_spikes(values) if self.has_calendar else values

    def to_state(self) -> State:
        state = _lag_model_to_state(self.lag_model)
        if self.has_calendar:
            members = [None if member is self.lag_model else _member_to_state(member) for _, member in self.members]
            state |= {"members": members, "weights": np.array([weight for weight, _ in self.members])}
            state |= {"bounds": list(self.bounds), "floor": self.scale.floor}
            state |= {"widths": self.widths, "min_steps": self.min_steps}
        return state

    @classmethod
    def from_state(cls, state: State) -> Self:
        lag_model = _restore_lag_model(state)
        if not lag_model.layer.som_:
            raise InputError("its layer has no map")
        if "members" not in state:
            return cls(lag_model, [(1.0, lag_model)])
        members = [lag_model if member is None else _restore_member(member) for member in state["members"]]
        widths = read_array(state, "widths", (None,))
        if not members or not len(widths):
            raise InputError("it has no method or no steps")
        non_negative, season = state["bounds"]
        bounds = Bounds(bool(non_negative), None if season is None else checks.check_count(season, 2, "its season"))
        min_steps = checks.check_count(state["min_steps"], 1, "its number of steps")
        weighted = list(zip(read_array(state, "weights", (len(members),)).tolist(), members, strict=True))
        return cls(lag_model, weighted, bounds, Scale.from_state(state["floor"]), widths, min_steps)


def _member_to_state(member: Member) -> State:
    if isinstance(member, NaiveModel):
        return {"season": member.season}
    return _lag_model_to_state(member) if isinstance(member, LagModel) else member.to_state()


def _restore_member(state: State) -> Member:
    if "season" in state:
        return NaiveModel(checks.check_count(state["season"], 1, "its season"))
    return _restore_lag_model(state) if "layer" in state else TrendModel.from_state(state)


def _lag_model_to_state(model: LagModel) -> State:
    state = {"lagged": list(model.embedding), "layer": model.layer._to_state()}
    return state | ({"trend": model.trend.to_state()} if model.trend else {})


def _restore_lag_model(state: State) -> LagModel:
    embedding = LagEmbedding(*state["lagged"])
    layer = restore(state["layer"], RBFRegressor)
    checks.check_choice(embedding.form, FORMS, "its form")
    if checks.check_count(embedding.lag, 1, "its lag") != layer.n_features_in_ or layer.coef_.ndim != 1:
        raise InputError("its lag does not match its map")
    return LagModel(embedding, layer, TrendModel.from_state(state["trend"]) if embedding.form == "remainder" else None)
