"""Trend and season as a seasonal ARIMA: an exact filter, and the choice of its orders by likelihood.

Theta and exponential smoothing reduce to such a model too, so they forecast through the same filter. It is not that of
statsmodels, whose step costs the square of the season or more, and which a model file could not do without.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import leastsq
from scipy.signal import lfilter

from somatlas._core.simd.jit import kernel
from somatlas.errors import InputError
from somatlas.estimators import checks
from somatlas.estimators.storage import read_array
from somatlas.io.archive import State
from somatlas.methods.contradiction.forecast.lags import fill_forward

_MAX_COEFFICIENT = 0.995
_MAX_EVALUATIONS = 80
_MAX_SEASON = 2100  # each step of the filter costs as much as the season is long
_NO_ORIGINS = np.empty(0, np.intp)


class Arima(NamedTuple):
    """``(1 - ar[0] B - ar[1] B**2) (w - mean) = ma(B) e``, where w is the series differenced at each of `lags`."""

    ar: np.ndarray  # (2,)
    ma: np.ndarray  # (order + 1,), from the power 0
    lags: tuple[int, ...]
    mean: float = 0.0

    @property
    def first_step(self) -> int:
        """The first step that has a forecast."""
        return max(1, sum(self.lags))

    def forecast(self, values: np.ndarray, origins: np.ndarray, horizon: int) -> np.ndarray:
        """Return the forecasts of ``values[origin:origin + horizon]`` for rising origins: (n_origins, horizon)."""
        return self._filter(values[: origins[-1]], origins, horizon)[2]

    def find_remainders(self, values: np.ndarray) -> np.ndarray:
        """Return the errors one step ahead, of shape (n_steps,). They are 0 where there is no value or no forecast."""
        return self._filter(values, _NO_ORIGINS, 1)[0]

    def compute_responses(self, horizon: int) -> np.ndarray:
        """Return the impulse response: how much of an error is left after 0, 1, ... steps."""
        denominator = np.convolve(np.append(1, -self.ar), _multiply_polynomials(self.lags, [-1.0] * len(self.lags)))
        return lfilter(self.ma, denominator, np.eye(1, horizon)[0])

    def _filter(self, values: np.ndarray, origins: np.ndarray, horizon: int) -> tuple[np.ndarray, ...]:
        """Return the one-step errors and their relative variances, (n_steps,), and the forecasts from the `origins`."""
        differencing = _multiply_polynomials(self.lags, [-1.0] * len(self.lags))
        lags = np.flatnonzero(differencing)[1:]
        path = np.concatenate([values, np.zeros(horizon)])
        path[: len(differencing) - 1] = fill_forward(values[: len(differencing) - 1])
        errors, variances = np.zeros(len(values)), np.ones(len(values))
        forecasts = np.empty((len(origins), horizon))
        covariances = self._compute_autocovariances()
        work = np.zeros((4, len(covariances) + horizon))
        model = (float(self.ar[0]), float(self.ar[1]), float(self.mean), lags, -differencing[lags])
        origins = np.ascontiguousarray(origins, np.intp)
        _run_filter(*model, covariances, origins, path, work, np.empty(len(path)), errors, variances, forecasts)
        return errors, variances, forecasts

    def _compute_autocovariances(self) -> np.ndarray:
        """Return the autocovariances of w, up to a factor, for the lags from 0 to two past the order of `ma`."""
        order = len(self.ma) - 1
        first, second = self.ar
        impulse = np.eye(1, 2 * order + 3)[0]
        of_ar = lfilter([1, first / (1 - second) - first], [1, -first, -second], impulse)
        return np.convolve(np.append(of_ar[order:0:-1], of_ar), np.correlate(self.ma, self.ma, "full"), "valid")

    def to_state(self) -> State:
        return {"ar": self.ar, "ma": self.ma, "lags": list(self.lags), "mean": np.array([self.mean])}

    @classmethod
    def from_state(cls, state: State) -> Self:
        ar, ma = read_array(state, "ar", (2,)), read_array(state, "ma", (None,))
        lags = tuple(checks.check_count(lag, 1, "its differences") for lag in state["lags"])
        is_stationary = abs(ar[1]) < 1 and abs(ar[0]) < 1 - ar[1]
        if not is_stationary or not 0 < len(ma) <= 3 * _MAX_SEASON or ma[0] != 1 or sum(lags) > 3 * _MAX_SEASON:
            raise InputError("its model of trend and season is not a stationary one")
        return cls(ar, ma, lags, float(read_array(state, "mean", (1,))[0]))


@kernel
def _run_filter(
    ar1: float,
    ar2: float,
    mean: float,
    lags: np.ndarray,
    weights: np.ndarray,
    covariances: np.ndarray,
    origins: np.ndarray,
    path: np.ndarray,
    work: np.ndarray,
    future: np.ndarray,
    errors: np.ndarray,
    variances: np.ndarray,
    forecasts: np.ndarray,
) -> None:
    """The Kalman filter by Chandrasekhar's recursions, in O(size) a step. It fills the last three arrays.

    `state` holds the expected next values of w, and `gain` and `backward` their covariances with the latest forward
    and backward errors. Past `size`, all three follow the autoregression. A missing value becomes its own forecast.
    """
    size, horizon = len(covariances) - 1, forecasts.shape[1]
    state, gain, backward, ahead = work[0], work[1], work[2], work[3]
    for k in range(size):
        gain[k] = backward[k] = covariances[k + 1]
    variance, row = covariances[0], 0
    for step in range(lags[-1] if len(lags) else 0, len(errors) + 1):
        if row < len(origins) and origins[row] == step:
            for h in range(horizon):
                ahead[h] = state[h] if h < size else ar1 * ahead[h - 1] + ar2 * ahead[h - 2]
                future[h] = ahead[h] + mean
                for k in range(len(lags)):
                    future[h] += weights[k] * (future[h - lags[k]] if h >= lags[k] else path[step + h - lags[k]])
                forecasts[row, h] = future[h]
            row += 1
        if step == len(errors):
            break
        expected = state[0] + mean
        for k in range(len(lags)):
            expected += weights[k] * path[step - lags[k]]
        if np.isnan(path[step]):
            path[step] = expected
        errors[step], variances[step] = path[step] - expected, variance
        surprise, reflection = errors[step] / variance, backward[0] / variance
        state[size] = ar1 * state[size - 1] + ar2 * state[size - 2]
        backward[size] = ar1 * backward[size - 1] + ar2 * backward[size - 2]
        for k in range(size):
            state[k] = state[k + 1] + gain[k] * surprise
            backward[k] = backward[k + 1] - reflection * gain[k]
            gain[k] -= reflection * backward[k + 1]
        variance *= max(1 - reflection * reflection, 1e-12)


class ArimaOrder(NamedTuple):
    n_ar: int  # 0 to 2
    ma_lags: tuple[int, ...]  # each has a factor 1 + theta B**lag
    lags: tuple[int, ...]  # of the differences
    has_mean: bool = False

    @property
    def n_parameters(self) -> int:
        return self.n_ar + len(self.ma_lags) + (1 if self.has_mean else 0)


def list_orders(seasons: Sequence[int], n_steps: int) -> list[ArimaOrder]:
    """Return the few orders that most series need: without a season, with each one, and with two nested ones."""
    orders = [
        ArimaOrder(0, (1,), (1,)),
        ArimaOrder(0, (1,), (1,), True),
        ArimaOrder(1, (1,), (1,)),
        ArimaOrder(1, (1, 1), (1,)),
        ArimaOrder(1, (), (), True),
        ArimaOrder(2, (1,), (), True),
    ]
    usable = [season for season in seasons if season <= _MAX_SEASON and 2 * season <= n_steps]
    for season in usable:
        orders += [ArimaOrder(0, (1, season), (1, season)), ArimaOrder(1, (1, season), (season,), True)]
        orders.append(ArimaOrder(1, (1, season), (season,)))
    if len(usable) == 2 and usable[1] % usable[0] == 0:
        orders.append(ArimaOrder(2, (1, *usable), tuple(usable)))
    return orders


def fit_arima(values: np.ndarray, order: ArimaOrder) -> Arima:
    """Maximize the exact likelihood, as a sum of squares. The parameters are partial correlations, through tanh."""
    differences = values
    for lag in order.lags:
        differences = differences[lag:] - differences[:-lag]
    known = differences[~np.isnan(differences)]
    mean = float(known.mean()) if order.has_mean and len(known) else 0.0
    scale = np.abs(known - mean).max(initial=0) or 1.0
    scored = _find_scored_steps(values, sum(order.lags))

    def build(parameters: np.ndarray) -> Arima:
        partials = _MAX_COEFFICIENT * np.tanh(parameters)
        first, second = [*partials[: order.n_ar], 0.0, 0.0][:2]
        ar = np.array([first * (1 - second), second])
        return Arima(ar, _multiply_polynomials(order.ma_lags, partials[order.n_ar :]), order.lags, mean)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        errors, variances, _ = build(parameters)._filter(values, _NO_ORIGINS, 1)
        logs = np.log(variances[scored])
        return errors[scored] / scale * np.exp((logs.mean() - logs) / 2)

    start = np.array([0.8, 0.0][: order.n_ar] + [-0.3 if lag == 1 else -0.8 for lag in order.ma_lags])
    if order.ma_lags == (1, 1):  # a damped trend, whose two factors must start apart
        start = np.array([1.5, -1.2, -0.3])
    if len(scored) <= len(start):
        return build(start)
    return build(leastsq(compute_residuals, start, full_output=True, ftol=1e-4, maxfev=_MAX_EVALUATIONS, factor=1)[0])


def choose_arima(values: np.ndarray, orders: Sequence[ArimaOrder]) -> tuple[Arima, float]:
    """Return the fit with the lowest BIC over the steps that all `orders` can forecast, and that BIC.

    AIC would often take a drift that a short series shows by chance, and every step ahead pays for that again.
    """
    first = count_unscored(orders)
    fits = []
    penalty = np.log(max(len(_find_scored_steps(values, first)), 1))
    for order in orders:
        model = fit_arima(values, order)
        fits.append((model, compute_deviance(model, values, first) + penalty * order.n_parameters))
    return min(fits, key=lambda fit: fit[1])


def count_unscored(orders: Sequence[ArimaOrder]) -> int:
    """Return how many of the first steps go into the differences of any of the `orders`."""
    return max(sum(order.lags) for order in orders)


def compute_deviance(model: Arima, values: np.ndarray, first: int) -> float:
    """Return -2 times the log-likelihood of the values from `first` on, given those before, up to a constant."""
    errors, variances, _ = model._filter(values, _NO_ORIGINS, 1)
    scored = _find_scored_steps(values, first)
    size = np.hypot.reduce(errors[scored] / np.sqrt(variances[scored]), initial=1e-300)
    return float(2 * len(scored) * np.log(size) + np.log(variances[scored]).sum())


def _find_scored_steps(values: np.ndarray, first: int) -> np.ndarray:
    return first + np.flatnonzero(~np.isnan(values[first:]))


def _multiply_polynomials(lags: Sequence[int], coefficients: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the product of the polynomials ``1 + coefficient * B**lag``, from the power 0."""
    product = np.eye(1, sum(lags) + 1)[0]
    for lag, coefficient in zip(lags, coefficients, strict=True):
        product[lag:] += coefficient * product[:-lag]
    return product
