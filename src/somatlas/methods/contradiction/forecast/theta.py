"""The Theta method: fixed seasonal indices, a smoothed level, and half of the long-run slope."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from somatlas.estimators import checks
from somatlas.io.archive import State
from somatlas.methods.contradiction.forecast.arima import Arima, ArimaOrder, fit_arima

# The indices and the slope are taken from the latest cycles of the longest season, but from no fewer steps than this.
_MAX_CYCLES = 10
_MIN_CONTEXT = 120
_SHRINKAGE = 1.5  # a harmonic needs this many times the power of its noise


class Theta(NamedTuple):
    level: Arima  # simple exponential smoothing, as an ARIMA(0, 1, 1)
    seasons: tuple[int, ...]  # rising

    @classmethod
    def fit(cls, values: np.ndarray, seasons: Sequence[int]) -> Self:
        recent = _take_context(values, seasons)
        adjusted = recent - estimate_seasonal(recent, seasons, 0)
        return cls(fit_arima(adjusted, ArimaOrder(0, (1,), (1,))), tuple(seasons))

    @property
    def first_step(self) -> int:
        """The first step with enough values before it for the indices of the shortest season."""
        return 2 * self.seasons[0] if self.seasons else 1

    def forecast(self, values: np.ndarray, origins: np.ndarray, horizon: int) -> np.ndarray:
        """Return the forecasts from each origin, of shape (n_origins, horizon). Each has indices of its own."""
        return np.array([self._extend(_take_context(values[:origin], self.seasons), horizon) for origin in origins])

    def _extend(self, values: np.ndarray, horizon: int) -> np.ndarray:
        n_steps = len(values)
        seasonal = estimate_seasonal(values, self.seasons, horizon)
        adjusted = values - seasonal[:n_steps]
        known = np.flatnonzero(~np.isnan(adjusted))
        offsets = known - known.mean()
        slope = offsets @ (adjusted[known] - adjusted[0]) / max(offsets @ offsets, 1)
        level = self.level._replace(mean=slope / 2)
        return level.forecast(adjusted, np.array([n_steps]), horizon)[0] + seasonal[n_steps:]

    def to_state(self) -> State:
        return {"level": self.level.to_state(), "seasons": list(self.seasons)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        seasons = tuple(checks.check_count(season, 2, "its season") for season in state["seasons"])
        return cls(Arima.from_state(state["level"]), seasons)


def estimate_seasonal(values: np.ndarray, seasons: Sequence[int], horizon: int) -> np.ndarray:
    """Return the seasonal part of each step and of `horizon` more, by classical decomposition for each season."""
    seasonal = np.zeros(len(values) + horizon)
    for season in seasons:
        if 2 * season <= len(values):
            indices = _estimate_indices(values - seasonal[: len(values)], season)
            seasonal += indices[np.arange(len(seasonal)) % season]
    return seasonal


def _estimate_indices(values: np.ndarray, season: int) -> np.ndarray:
    """Return each phase's mean distance from the moving average, with every harmonic shrunk by its share of noise."""
    steps = np.arange(len(values))
    known = ~np.isnan(values)
    filled = np.interp(steps, steps[known], values[known]) - values[0]
    size = np.abs(filled).max() or 1.0
    sums = np.append(0, np.cumsum(filled / size))
    averages = (sums[season:] - sums[:-season]) / season
    averages = averages if season % 2 else (averages[1:] + averages[:-1]) / 2
    centres = season // 2 + np.arange(len(averages))
    distances = (filled[centres] / size - averages)[known[centres]]
    phases = centres[known[centres]] % season
    counts = np.maximum(np.bincount(phases, minlength=season), 1)
    means = np.bincount(phases, distances, season) / counts
    noise = np.square(distances - means[phases]).sum() / max(len(phases) - season, 1) * (1 / counts).sum()
    harmonics = np.fft.rfft(means - means.mean())
    kept = 1 - _SHRINKAGE * noise / np.maximum(np.abs(harmonics) ** 2, 1e-200)
    return size * np.fft.irfft(harmonics * kept.clip(0), season)


def _take_context(values: np.ndarray, seasons: Sequence[int]) -> np.ndarray:
    return take_latest(values, max(_MIN_CONTEXT, _MAX_CYCLES * max(seasons, default=0)))


def take_latest(values: np.ndarray, count: int) -> np.ndarray:
    """Return at least the last `count` steps, or all, starting at a known value."""
    start = max(0, len(values) - count)
    while np.isnan(values[start]):
        start -= 1
    return values[start:]
