"""A series as rows of lagged values, and its spikes, season and mean reversion.

`values` has the shape (n_steps,), with NaN for a missing value. `steps` are indices into it, or one past its end.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import chdtrc

from somatlas.errors import InputError, Parameter

# From the most cautious to the least: a model of the values themselves knows nothing beyond those that it has seen.
FORMS = {
    "remainder": "the next remainder, after trend and season, from the last remainders",
    "differences": "the next change from the last changes",
    "growth": "the next relative change from the last relative changes",
    "change": "the next change from the last values",
    "level": "the next value from the last values",
}
_MAX_SEASON = 400
_MIN_REVERSION = 60  # one in hundreds of random walks has a higher variance ratio
_SEASON_ERRORS = 3.5
_SPIKE_RANGES = 20
_MAX_DIP = 0.5  # at a season, the mean squared difference falls to this share of its peak so far


class LagEmbedding(NamedTuple):
    """The time-delay embedding of a series: a step's row holds the `lag` values or changes before that step."""

    form: str
    lag: int

    @property
    def holds_values(self) -> bool:
        return self.form in ("remainder", "change", "level")

    @property
    def predicts_values(self) -> bool:
        return self.form in ("remainder", "level")

    @property
    def first_step(self) -> int:
        """The first step that has a row."""
        return self.lag if self.holds_values else self.lag + 1

    def make_rows(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        filled = self._transform(values)
        return sliding_window_view(filled if self.holds_values else np.diff(filled), self.lag)[steps - self.first_step]

    def make_targets(self, values: np.ndarray, steps: np.ndarray) -> np.ndarray:
        filled = self._transform(values)
        return filled[steps] if self.predicts_values else filled[steps] - filled[steps - 1]

    def invert_targets(self, values: np.ndarray, steps: np.ndarray, targets: np.ndarray) -> np.ndarray:
        previous = fill_forward(values)[steps - 1]
        if self.form == "growth":
            return previous * np.exp(np.clip(targets, -50, 50))
        return targets if self.predicts_values else previous + targets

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


def mask_spikes(values: np.ndarray) -> np.ndarray:
    """Return the values with NaN for their spikes, one of which would decide a whole fit."""
    values = values.copy()
    values[find_spikes(values)] = np.nan
    return values


def reverts_to_mean(values: np.ndarray) -> bool:
    """A variance-ratio test: whether the values spread far less than a random walk of their changes would."""
    filled = fill_forward(values)
    filled = (filled - filled[0]) / (np.ptp(filled) or 1)
    return bool(len(filled) * np.diff(filled).var() > _MIN_REVERSION * filled.var())


def compute_walk_p(values: np.ndarray, season: int | None) -> float:
    """The p-value of a random walk: that the changes are white noise of mean zero, by Box and Pierce's and a t-test."""
    changes = _scale_changes(values)
    if not changes.any():
        return 1.0
    if reverts_to_mean(values):
        return 0.0
    lags = [lag for lag in sorted({1, 2, 3, 4, season or 1}) if 2 * lag < len(changes)]
    statistic = 0.0
    for lag in lags:  # each autocorrelation over its own standard error, which is robust to changing variance
        products = changes[lag:] * changes[:-lag]
        statistic += products.sum() ** 2 / max(products @ products, 1e-300)
    drift = changes.sum() ** 2 / (changes @ changes)
    return min(1.0, 2 * float(min(chdtrc(len(lags), statistic), chdtrc(1, drift))))


def _scale_changes(values: np.ndarray) -> np.ndarray:
    changes = np.diff(fill_forward(values))
    return changes / (np.abs(changes).max() or 1)


def detect_season(values: np.ndarray) -> int | None:
    """Return the season of a series whose times tell none, if it has one."""
    return _find_variogram_dip(values) or _find_repeating_changes(values)


def _find_repeating_changes(values: np.ndarray) -> int | None:
    """Return the shift at which the changes have their highest autocorrelation, if that is no chance."""
    changes = _scale_changes(values)
    changes -= changes.mean()
    shifts = np.arange(1, min(len(changes) // 2, _MAX_SEASON) + 1)
    if len(shifts) < 3 or np.abs(changes).max() < 1e-9:
        return None
    correlations = np.array([changes[shift:] @ changes[:-shift] for shift in shifts]) / (changes @ changes)
    best = int(correlations.argmax())
    error = np.sqrt((1 + 2 * correlations[0] ** 2) / len(changes))  # Bartlett's
    return int(shifts[best]) if best and correlations[best] > _SEASON_ERRORS * error else None


def _find_variogram_dip(values: np.ndarray) -> int | None:
    """Return the first deep minimum of the detrended values' variogram, their mean squared difference at each shift."""
    max_shift = min(len(values) // 5, _MAX_SEASON)
    steps = np.arange(len(values))
    residuals = fill_forward(values) - values[0]
    if max_shift < 3 or not residuals.any():
        return None
    residuals = residuals / np.abs(residuals).max()
    residuals -= np.polyval(np.polyfit(steps, residuals, 1), steps)
    if np.abs(residuals).max() < 1e-9:
        return None
    shifts = steps[1 : max_shift + 1]
    squares = np.cumsum(residuals**2)
    products = np.array([residuals[shift:] @ residuals[:-shift] for shift in shifts])
    variogram = (squares[-1 - shifts] + squares[-1] - squares[shifts - 1] - 2 * products) / (len(values) - shifts)
    dips = (variogram < _MAX_DIP * np.maximum.accumulate(variogram)) & (variogram <= np.append(variogram[1:], -np.inf))
    dips[1:] &= variogram[1:] <= variogram[:-1]
    if not dips.any():
        return None
    deep = dips & (variogram <= 0.85 * variogram[dips].min() + 0.15 * variogram.max())
    return int(shifts[deep][0])  # its multiples dip too
