"""Exponential smoothing (ETS), fitted by statsmodels and kept as its equivalent ARIMA, which needs no library."""

from importlib.util import find_spec

import numpy as np

from somatlas._warnings import ignore_warnings
from somatlas.methods.contradiction.forecast.arima import Arima, compute_deviance
from somatlas.methods.contradiction.forecast.theta import estimate_seasonal

INSTALL = "Install the forecast extra: pip install '.[forecast]' in a clone of somatlas."
_PARAMETERS = ("smoothing_level", "smoothing_trend", "smoothing_seasonal", "damping_trend")
_START_STEPS = 10  # from which the first level and slope are taken


def can_fit_smoothing() -> bool:
    return find_spec("statsmodels") is not None


def fit_smoothing(values: np.ndarray, season: int | None) -> Arima:
    """Fit additive errors and `season`, with a damped trend or with none, whichever has the lower AIC."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    steps = np.arange(len(values))
    known = ~np.isnan(values)
    scaled = (values - values[0]) / (np.ptp(values[known]) or 1)
    seasonal = estimate_seasonal(scaled, [season] if season else [], 0)
    adjusted = np.interp(steps, steps[known], (scaled - seasonal)[known])
    n_first = min(max(_START_STEPS, season or 0), len(values))
    slope, level = np.polyfit(steps[:n_first] + 1, adjusted[:n_first], 1)
    common = {"seasonal": "add", "seasonal_periods": season, "initial_seasonal": seasonal[:season]} if season else {}
    trends = [
        {"initial_level": adjusted[:n_first].mean()},
        {"initial_level": level, "initial_trend": slope, "trend": "add", "damped_trend": True},
    ]
    fits = []
    for trend in trends:
        with ignore_warnings():  # of slow convergence, and of a perfect fit
            model = ETSModel(adjusted + seasonal, initialization_method="known", **common, **trend)
            fitted = dict(zip(model.param_names, model.fit(disp=False, return_params=True, factr=1e10), strict=True))
        reduced = reduce_smoothing(season or 1, *(fitted.get(name, 0.0) for name in _PARAMETERS))
        fits.append((compute_deviance(reduced, values, reduced.first_step) + 2 * len(fitted), reduced))
    return min(fits, key=lambda fit: fit[0])[1]


def reduce_smoothing(season: int, alpha: float, beta: float, gamma: float, phi: float) -> Arima:
    """Return the reduced form of ETS(A, Ad, A), whose errors e give the series as

    ``e * (1 + alpha B / (1 - B) + beta phi B / ((1 - phi B) (1 - B)) + gamma B**season / (1 - B**season))``.
    """
    undamped = np.concatenate([[1], np.full(season - 1, alpha), [alpha + gamma - 1]])
    ma = np.convolve(undamped, [1, -phi])
    ma[1:-1] += beta * phi
    return Arima(np.array([phi, 0.0]), ma, (season,))
