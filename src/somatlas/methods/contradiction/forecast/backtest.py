"""Rolling origins: every method's errors over the held-out end, the choice of one, and the width of its intervals."""

from functools import cached_property

import numpy as np
from scipy.optimize import nnls
from scipy.special import ndtri, stdtr, stdtrit

from somatlas.methods.contradiction.forecast.models import MIN_GAIN, compute_rmse
from somatlas.methods.contradiction.forecast.trend import Scale

METHODS = {
    "contradiction": "Contradiction resolution",
    "som": "Plain SOM",
    "ridge": "Ridge RBF",
    "forward": "Forward selection",
    "arima": "Trend and season",
    "theta": "Theta",
    "ets": "Exponential smoothing",
    "combination": "Combination",
    "naive": "Tomorrow = today",
    "seasonal": "Same as last season",
}
NAIVE = ("naive", "seasonal")
_CLEAR_T = 2.0  # the standard errors by which a method must lead
_WALK_T = 3.0  # the same, in a series that may be a random walk
_LIKELY_WALK_P, _POSSIBLE_WALK_P = 0.05, 0.001
_COMBINED = ("contradiction", "theta", "ets", "naive", "seasonal")
_PENALTIES = (1e4, *np.geomspace(30, 0.003, 25))  # on the weights' distance from their prior, falling
_N_REPLAYS = 16

Weights = dict[str, float]  # by method, adding up to 1


def weigh_methods(errors: dict[str, np.ndarray]) -> Weights:
    """Return the combination's weights, from each method's errors at the same steps.

    They start inversely proportional to the mean squared errors, as Bates and Granger's are, and move towards those
    of least squares only until the combination does as well as the best single method. Going further fits noise.
    """
    members = [method for method in _COMBINED if method in errors]
    rmse = np.array([compute_rmse(errors[method]) for method in members])
    lowest = min(map(compute_rmse, errors.values()))
    if lowest <= 1e-12 * rmse.max():
        return {members[rmse.argmin()]: 1.0}
    prior = (lowest / rmse) ** 2 / np.sum((lowest / rmse) ** 2)
    scaled = np.column_stack([errors[method] for method in members]) / lowest
    factor = np.linalg.qr(scaled / np.sqrt(len(scaled)), "r")
    for penalty in _PENALTIES:
        design = np.vstack([factor, np.sqrt(penalty) * np.eye(len(prior)), np.full(len(prior), 1e4)])
        weights = nnls(design, np.concatenate([np.zeros(len(factor)), np.sqrt(penalty) * prior, [1e4]]), maxiter=100)[0]
        weights /= weights.sum()
        if np.linalg.norm(factor @ weights) < 1:
            break
    else:
        weights = prior
    return {method: float(weight) for method, weight in zip(members, weights, strict=True) if weight > 0}


def find_best_naive(rmse: dict[str, float]) -> str:
    return min((method for method in NAIVE if method in rmse), key=rmse.__getitem__)


def combine(weights: Weights, arrays: dict[str, np.ndarray]) -> np.ndarray:
    return np.sum([weight * arrays[method] for method, weight in weights.items()], 0)


def _choose_weights(errors: dict[str, np.ndarray]) -> Weights:
    """Return the combination, or the single method that does better still."""
    options = [*({method: 1.0} for method in errors), weigh_methods(errors)]
    return min(options, key=lambda weights: compute_rmse(combine(weights, errors)))


class Backtest:
    """Forecasts of shape (n_origins, horizon), each made from the values before its origin, and their errors.

    The combination is added to the `forecasts` of the single methods. `walk_p` is the p-value of a random walk.
    """

    def __init__(
        self, values: np.ndarray, origins: np.ndarray, forecasts: dict[str, np.ndarray], walk_p: float = 0.0
    ) -> None:
        self.origins = origins
        self.is_walk = walk_p > _LIKELY_WALK_P
        self._may_be_walk = walk_p > _POSSIBLE_WALK_P
        self.horizon = forecasts["naive"].shape[1]
        self.targets = origins[:, None] + np.arange(self.horizon)
        self.actual = np.append(values, np.full(self.horizon, np.nan))[self.targets]
        self.is_scored = ~np.isnan(self.actual)
        self._single = forecasts
        self.weights = weigh_methods({method: self.find_errors(each) for method, each in forecasts.items()})
        self.forecasts = self.add_combination(forecasts)
        self.rmse = {method: compute_rmse(self.find_errors(each)) for method, each in self.forecasts.items()}

    @property
    def best_naive(self) -> str:
        return find_best_naive(self.rmse)

    def add_combination(self, forecasts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the single methods' `forecasts` and their combination, in the order of `METHODS`."""
        forecasts = forecasts | {"combination": combine(self.weights, forecasts)}
        return {method: forecasts[method] for method in METHODS if method in forecasts}

    def find_errors(self, forecasts: np.ndarray) -> np.ndarray:
        return (forecasts - self.actual)[self.is_scored]

    def choose_method(self) -> str:
        """Return the method with the lowest error. In a walk a lead is most likely chance, so it must be a wide one."""
        if self.is_walk and self._compute_lead(self.replayed, "naive") < _WALK_T:
            return "naive"
        best = min(self.rmse, key=self.rmse.__getitem__)
        return best if self.rmse[best] < MIN_GAIN * self.rmse[self.best_naive] else self.best_naive

    @cached_property
    def replayed(self) -> np.ndarray:
        """The forecasts of the method or combination that led at each origin, by the errors known by then.

        The winner's own errors flatter it, since they chose it. These are the errors that choosing really makes.
        """
        models = [method for method in _COMBINED if method in self._single and method not in NAIVE]
        replayed = combine(dict.fromkeys(models, 1 / len(models)), self._single)
        for row in np.unique(np.geomspace(2, len(self.origins), _N_REPLAYS, endpoint=False).astype(np.intp)):
            is_known = self.is_scored & (self.targets < self.origins[min(row, len(self.origins) - 1)])
            if is_known.sum() >= 2 * self.horizon:
                errors = {method: (each - self.actual)[is_known] for method, each in self._single.items()}
                replayed[row:] = combine(_choose_weights(errors), self._single)[row:]
        return replayed

    def beats_naive(self, forecasts: np.ndarray) -> bool:
        """Whether `forecasts` have a lower error than the better naive one, by more than chance."""
        is_lower = compute_rmse(self.find_errors(forecasts)) < MIN_GAIN * self.rmse[self.best_naive]
        needed = _WALK_T if self._may_be_walk else _CLEAR_T
        return is_lower and self._compute_lead(forecasts, self.best_naive) > needed

    def _compute_lead(self, forecasts: np.ndarray, rival: str) -> float:
        """The Diebold-Mariano statistic, with the Newey-West variance for origins whose forecasts overlap.

        If the series may be a random walk, the statistic is taken to follow Student's t, with a degree of freedom for
        each origin that does not overlap, and is returned as the normal deviate with the same tail probability.
        """
        errors = np.nan_to_num(np.array([self.forecasts[rival], forecasts]) - self.actual)
        squares = np.square(errors / (np.abs(errors).max() or 1)).sum(2) / np.maximum(self.is_scored.sum(1), 1)
        gains = squares[0] - squares[1]
        overlap = min(self._count_overlapping(), len(gains))
        variance = np.square(np.convolve(gains - gains.mean(), np.ones(overlap))).sum() / overlap / len(gains)
        statistic = gains.mean() * np.sqrt(len(gains) - overlap) / max(np.sqrt(variance), 1e-12)
        return float(-ndtri(stdtr(len(gains) / overlap, -statistic)) if self._may_be_walk else statistic)

    def _count_overlapping(self) -> int:
        return int(np.searchsorted(self.origins, self.origins[0] + self.horizon))

    def measure_widths(self, forecasts: np.ndarray, scale: Scale, growth: np.ndarray, level: float) -> np.ndarray:
        """Return the half-width of the intervals at each step ahead, on the `scale`, from the errors of `forecasts`.

        Few origins give a rough error for each step, so `growth`, a model's standard error at each, is bent to them by
        a power of the step. The width is the `level` quantile of all errors over that curve, and is widened as
        Student's t is for the number of origins that do not overlap.
        """
        errors = np.abs(scale.apply(forecasts) - scale.apply(self.actual)) / growth
        size = np.nanmax(errors)
        if not size:
            return np.zeros(self.horizon)
        counts = self.is_scored.sum(0)
        squares = np.nansum(np.square(errors / size), 0) / np.maximum(counts, 1)
        logs = np.log(np.arange(1, self.horizon + 1))
        usable = squares > 0
        n_apart = len(self.origins) / self._count_overlapping()
        power = 0.0
        if usable.sum() > 1:
            power = np.polyfit(logs[usable], np.log(squares[usable]) / 2, 1, w=np.sqrt(counts[usable]))[0]
        curve = np.exp(np.clip(power, -0.5, 1) * n_apart / (n_apart + 2) * logs)
        ratios = (errors / size / curve)[self.is_scored]
        tail = (1 + level) / 2
        freedom = np.sqrt(n_apart * len(self.origins))
        by_normal = ndtri(tail) * compute_rmse(ratios)
        trust = freedom * (1 - level) / (freedom * (1 - level) + 1)  # as many errors as lie beyond the quantile
        quantile = (np.quantile(ratios, level) or by_normal) ** trust * by_normal ** (1 - trust)
        return size * quantile * stdtrit(freedom, tail) / ndtri(tail) * curve * growth
