"""A series as rows of lagged values, and its spikes, season and mean reversion.

`values` has the shape (n_steps,), with NaN for a missing value. `steps` are indices into it, or one past its end.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from somatlas.errors import InputError, Parameter

# From the most cautious to the least: a model of the values themselves knows nothing beyond those that it has seen.
FORMS = {
    "differences": "the next change from the last changes",
    "growth": "the next relative change from the last relative changes",
    "change": "the next change from the last values",
    "level": "the next value from the last values",
}
_MAX_SEASON = 400
_MIN_REVERSION = 60  # one in hundreds of random walks has a higher variance ratio
_SPIKE_RANGES = 20
_MAX_DIP = 0.5  # at a season, the mean squared difference falls to this share of its peak so far


class LagEmbedding(NamedTuple):
    """The time-delay embedding of a series: a step's row holds the `lag` values or changes before that step."""

    form: str
    lag: int

    @property
    def holds_values(self) -> bool:
        return self.form in ("change", "level")

    @property
    def first_step(self) -> int:
        """The first step that has a row."""
        return self.lag if self.holds_values else self.lag + 1

    def make_rows(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        filled = self._transform(values)
        return sliding_window_view(filled if self.holds_values else np.diff(filled), self.lag)[steps - self.first_step]

    def make_targets(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        filled = self._transform(values)
        return filled[steps] if self.form == "level" else filled[steps] - filled[steps - 1]

    def invert_targets(self, values: np.ndarray, steps: np.ndarray, targets: np.ndarray) -> np.ndarray:
        previous = fill_forward(values)[steps - 1]
        if self.form == "growth":
            return previous * np.exp(np.clip(targets, -50, 50))
        return targets if self.form == "level" else previous + targets

    def _transform(self, values: np.ndarray) -> np.ndarray:
        filled = fill_forward(values)
        if self.form == "growth" and filled.min() <= 0:
            cause = f" needs values above zero, and the series has {filled.min():g}."
            raise InputError(Parameter("form", "growth"), cause)
        return np.log(filled) if self.form == "growth" else filled


def fill_forward(values: np.ndarray) -> np.ndarray:
    """Replace each missing value by the last known one. Anything smoother would look ahead."""
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]


def find_spikes(values: np.ndarray) -> np.ndarray:
    """Return the steps of isolated outliers: over 20 times the central 90% range beyond it, between usual values."""
    known = np.flatnonzero(~np.isnan(values))
    low, high = np.quantile(values[known], [0.05, 0.95], method="nearest")
    excess = np.maximum(values[known] - high, low - values[known])
    usual = (excess <= high - low) & (high > low)
    return known[1:-1][(excess[1:-1] > _SPIKE_RANGES * (high - low)) & usual[:-2] & usual[2:]]


def drop_spikes(values: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the values with NaN for their spikes, one of which would decide a whole fit, and the other steps."""
    spikes = find_spikes(values)
    values = values.copy()
    values[spikes] = np.nan
    return values, np.setdiff1d(steps, spikes)


def reverts_to_mean(values: np.ndarray) -> bool:
    """A variance-ratio test: whether the values spread far less than a random walk of their changes would."""
    filled = fill_forward(values)
    filled = (filled - filled[0]) / (np.ptp(filled) or 1)
    return bool(len(filled) * np.diff(filled).var() > _MIN_REVERSION * filled.var())


def detect_season(values: np.ndarray) -> int | None:
    """Return the first deep minimum of the detrended values' variogram, their mean squared difference at each shift."""
    max_shift, steps = min(len(values) // 5, _MAX_SEASON), np.arange(len(values))
    residuals = fill_forward(values) - values[0]
    if max_shift < 3 or not residuals.any():
        return None
    residuals = residuals / np.abs(residuals).max()
    residuals -= np.polyval(np.polyfit(steps, residuals, 1), steps)
    if np.abs(residuals).max() < 1e-9:
        return None
    shifts, squares = steps[1 : max_shift + 1], np.cumsum(residuals**2)
    products = np.array([residuals[shift:] @ residuals[:-shift] for shift in shifts])
    variogram = (squares[-1 - shifts] + squares[-1] - squares[shifts - 1] - 2 * products) / (len(values) - shifts)
    dips = (variogram < _MAX_DIP * np.maximum.accumulate(variogram)) & (variogram <= np.append(variogram[1:], -np.inf))
    dips[1:] &= variogram[1:] <= variogram[:-1]
    if not dips.any():
        return None
    deep = dips & (variogram <= 0.85 * variogram[dips].min() + 0.15 * variogram.max())
    return int(shifts[deep][0])  # its multiples dip too
