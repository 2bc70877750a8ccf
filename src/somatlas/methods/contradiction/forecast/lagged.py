"""A series as rows of its last few values, and the forecasts that need no model."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# From the most wary to the least: a model of the values themselves knows nothing beyond those that it has seen.
FORMS = {
    "differences": "the next change from the last changes",
    "growth": "the next relative change from the last relative changes",
    "change": "the next change from the last values",
    "level": "the next value from the last values",
}
_LONGEST_SEASON = 400
_RETURNS = 60
_WILD = 20  # times the range of the middle nine tenths of the values
_DIP = 0.5  # a season brings the values at least this much closer again, in squares


class Lagged(NamedTuple):
    """How a series becomes rows: the row for a step holds only what was known before it."""

    form: str
    lag: int

    @property
    def of_values(self) -> bool:
        """Whether the rows hold values, rather than their changes."""
        return self.form in ("change", "level")

    @property
    def first(self) -> int:
        """The first step that has a row."""
        return self.lag + (not self.of_values)

    def rows(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        known = self._scale(carried(values))
        return sliding_window_view(known if self.of_values else np.diff(known), self.lag)[steps - self.first]

    def targets(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        known = self._scale(carried(values))
        return known[steps] if self.form == "level" else known[steps] - known[steps - 1]

    def restore(self, values: np.ndarray, steps: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The values that these targets stand for."""
        before = carried(values)[steps - 1]
        if self.form == "growth":
            return before * np.exp(np.clip(targets, -50, 50))
        return targets if self.form == "level" else before + targets

    def _scale(self, values: np.ndarray) -> np.ndarray:
        if self.form == "growth" and values.min() <= 0:
            raise ValueError(f"The form 'growth' needs values above zero, and the series has {values.min():g}.")
        return np.log(values) if self.form == "growth" else values


def carried(values: np.ndarray) -> np.ndarray:
    """With the last known value in each gap. Anything smoother would look ahead."""
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]


def spikes(values: np.ndarray) -> np.ndarray:
    """The steps of lone values far beyond all the usual ones, such as a 999999 that stands for "unknown"."""
    (known,) = np.nonzero(~np.isnan(values))
    low, high = np.quantile(values[known], [0.05, 0.95], method="nearest")
    beyond = np.maximum(values[known] - high, low - values[known])
    usual = (beyond <= high - low) & (high > low)
    return known[1:-1][(beyond[1:-1] > _WILD * (high - low)) & usual[:-2] & usual[2:]]


def learnable(values: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values with gaps in place of their `spikes`, one of which would decide a whole fit, and the other steps."""
    values, wild = values.copy(), spikes(values)
    values[wild] = np.nan
    return values, np.setdiff1d(steps, wild)


def returns_to_its_mean(values: np.ndarray) -> bool:
    """Whether the values spread far less than a random walk of their changes would. One in hundreds of walks does."""
    known = carried(values)
    known = (known - known[0]) / (np.ptp(known) or 1)
    return bool(len(known) * np.diff(known).var() > _RETURNS * known.var())


def season_of(values: np.ndarray) -> int | None:
    """The number of steps after which the values, less their trend, come closest to repeating, if they clearly do."""
    longest, steps = min(len(values) // 5, _LONGEST_SEASON), np.arange(len(values))
    known = carried(values) - values[0]
    if longest < 3 or not known.any():
        return None
    known = known / np.abs(known).max()
    known -= np.polyval(np.polyfit(steps, known, 1), steps)
    if np.abs(known).max() < 1e-9:
        return None
    # The mean squared difference at each shift.
    shifts, squares = steps[1 : longest + 1], np.cumsum(known**2)
    products = np.array([known[shift:] @ known[:-shift] for shift in shifts])
    apart = (squares[-1 - shifts] + squares[-1] - squares[shifts - 1] - 2 * products) / (len(known) - shifts)
    dips = (apart < _DIP * np.maximum.accumulate(apart)) & (apart <= np.append(apart[1:], -np.inf))
    dips[1:] &= apart[1:] <= apart[:-1]
    if not dips.any():
        return None
    deep = dips & (apart <= 0.85 * apart[dips].min() + 0.15 * apart.max())
    return int(shifts[deep][0])  # its multiples dip too
