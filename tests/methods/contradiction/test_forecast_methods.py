"""The models of trend and season against statsmodels and plain loops, and the choice over rolling origins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from statsmodels.tsa.statespace.sarimax import SARIMAX

from somatlas.methods.contradiction.forecast.arima import Arima, ArimaOrder, fit_arima
from somatlas.methods.contradiction.forecast.backtest import Backtest
from somatlas.methods.contradiction.forecast.smoothing import reduce_smoothing
from somatlas.methods.contradiction.forecast.theta import estimate_seasonal
from somatlas.methods.contradiction.forecast.trend import NaiveModel, Scale


@pytest.mark.parametrize(("d", "seasonal_d"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_the_filter_is_the_kalman_filter(rng, d, seasonal_d):
    values, origins = rng.normal(size=40).cumsum(), np.array([9, 25, 40])
    ma = np.convolve([1, 0.4], [1, 0, 0, 0, -0.9])
    ours = Arima(np.array([0.5, -0.3]), ma, (1,) * d + (4,) * seasonal_d).forecast(values, origins, 15)
    for origin, forecast in zip(origins, ours, strict=True):
        model = SARIMAX(values[:origin], order=(2, d, 1), seasonal_order=(0, seasonal_d, 1, 4))
        assert_allclose(forecast, model.filter([0.5, -0.3, 0.4, -0.9, 1]).forecast(15), atol=1e-3)


def test_a_missing_value_is_its_own_forecast(rng):
    model, values = Arima(np.array([0.5, 0.0]), np.array([1, 0.3]), (4,), 0.2), rng.normal(size=20)
    ahead = model.forecast(values, np.array([20]), 5)
    assert_allclose(model.forecast(np.append(values, [np.nan] * 2), np.array([22]), 3), ahead[:, 2:])


def test_the_fit_finds_the_coefficients(rng):
    values = lfilter([1, 0.4], [1, -0.6], rng.normal(size=3000)).cumsum()
    model = fit_arima(values, ArimaOrder(1, (1,), (1,)))
    assert_allclose([model.ar[0], model.ma[1]], [0.6, 0.4], atol=0.06)


@pytest.mark.parametrize(("season", "gamma"), [(1, 0), (4, 0.3)])
def test_the_reduced_form_is_exponential_smoothing(rng, season, gamma):
    alpha, beta, phi = 0.4, 0.1, 0.9
    level, trend, seasonal, values = 10, 1, list(rng.normal(size=season)), []
    for error in np.append(rng.normal(size=300), np.zeros(9)):
        values.append(level + phi * trend + seasonal[-season] + error)
        level, trend = level + phi * trend + alpha * error, phi * trend + beta * error
        seasonal.append(seasonal[-season] + gamma * error)
    model = reduce_smoothing(season, alpha, beta, gamma, phi)
    assert_allclose(model.forecast(np.array(values), np.array([300]), 9)[0], values[300:], atol=1e-6)


@pytest.mark.parametrize("season", [7, 12])
def test_seasonal_indices_keep_a_season_and_drop_noise(rng, season):
    steps, indices = np.arange(20 * season), rng.normal(size=season)
    expected = (indices - indices.mean())[np.arange(len(steps) + 3) % season]
    assert_allclose(estimate_seasonal(0.3 * steps + expected[:-3], [season], 3), expected, atol=1e-9)
    assert estimate_seasonal(rng.normal(size=len(steps)), [season], 0).std() < 0.25


def test_last_season_skips_missing_values():
    values = np.array([1, 2, 3, 4, np.nan, 6, 7])
    assert_array_equal(NaiveModel(3).forecast(values, np.array([3, 7]), 4), [[1, 2, 3, 1], [2, 6, 7, 2]])


def test_logarithms_go_on_below_their_floor():
    values = np.array([-5, 0, 1, 2, 300.0])
    assert (np.diff(Scale(2.0).apply(values)) > 0).all()
    assert_allclose(Scale(2.0).invert(Scale(2.0).apply(values)), values, atol=1e-12)


def make_backtest(rng, walk_p=0, **sizes):
    forecasts = {method: size * rng.normal(size=(200, 3)) for method, size in sizes.items()}
    return Backtest(np.zeros(210), np.arange(10, 210), forecasts, walk_p)


def test_the_lowest_error_wins_but_in_a_walk_only_by_a_wide_lead(rng):
    backtest = make_backtest(rng, walk_p=0.5, naive=1, theta=1.5, ridge=0.5)
    assert backtest.choose_method() == "ridge"
    assert backtest.beats_naive(backtest.replayed)
    naive, lucky = (backtest.forecasts[method] / backtest.rmse[method] for method in ("naive", "ridge"))
    forecasts = {"naive": naive, "theta": naive, "ridge": 0.98 * lucky}
    close, walk = (Backtest(np.zeros(210), backtest.origins, forecasts, walk_p) for walk_p in (0, 0.5))
    assert (close.choose_method(), walk.choose_method()) == ("ridge", "naive")
    assert not close.beats_naive(0.98 * lucky)


def test_the_weights_are_inverse_to_the_squared_errors_unless_one_method_then_does_better(rng):
    backtest = make_backtest(rng, naive=2, theta=1)
    assert backtest.weights == pytest.approx({"theta": 0.8, "naive": 0.2}, abs=0.03)
    shared = 3 * backtest.forecasts["theta"]
    errors = {"theta": shared, "naive": 0.9 * shared + backtest.forecasts["naive"]}
    tilted = Backtest(np.zeros(210), backtest.origins, errors)
    assert tilted.choose_method() == "combination"
    assert tilted.weights["theta"] > 0.6


def test_the_replayed_choice_knows_only_earlier_values(rng):
    forecasts = {method: rng.normal(size=(200, 3)) for method in ("theta", "ridge", "naive")}
    values = np.where(np.arange(210) < 30, 0, np.append(np.zeros(10), forecasts["ridge"][:, 0]) * 9)
    first, second = (Backtest(each, np.arange(10, 210), forecasts).replayed for each in (np.zeros(210), values))
    assert_array_equal(first[:21], second[:21])
    assert_array_equal(second[-1], forecasts["ridge"][-1])


def test_intervals_follow_the_errors_and_not_the_model(rng):
    errors = rng.normal(size=(3000, 6)) * np.sqrt(np.arange(1, 7))
    backtest = Backtest(np.zeros(3001), np.arange(1, 3001), {"naive": errors})
    assert_allclose(backtest.measure_widths(errors, Scale(), np.ones(6), 0.9), 1.645 * errors.std(0), rtol=0.05)
