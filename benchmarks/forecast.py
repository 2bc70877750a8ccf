"""`Forecast` on values that it has not seen, beside statsforecast's automatic ETS and the seasonal naive forecast."""

import importlib.util
import os
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from measure import best_time, report

STEPS, N_ORIGINS = 12, 5
SEASONS = {
    "AirPassengers": 12,
    "Births78": 7,
    "USAccDeaths": 12,
    "a10": 12,
    "ausbeer": 4,
    "gasoline": 52,
    "taylor": 48,
    "wineind": 12,
}
ETS_TARGET, NAIVE_TARGET, COVERAGE_TARGETS, SECONDS_TARGET = 0.95, 1.1, (85, 95), 60


def load_series():
    """Yield each name, table and season."""
    for name, season in SEASONS.items():
        path = Path(os.environ.get("SOMATLAS_DATA", "."), "series", f"{name}.csv")
        if path.is_file():
            yield name, pl.read_csv(path, infer_schema_length=None), season
        else:
            print(f"  {name}: skipped, as {path} is missing")


def load_other_series():
    """Series that statsmodels ships, which had no part in any choice of a setting."""
    from statsmodels.datasets import co2, elec_equip, elnino, macrodata

    def with_dates(values, start, months):
        dates = np.datetime64(start, "M") + months * np.arange(len(values))
        return pl.DataFrame({"date": dates.astype("M8[D]"), "value": np.array(values, float)}), 12 // months

    yield "co2", *with_dates(co2.load().data["co2"].resample("MS").mean()["1965":], "1965-01", 1)
    yield "elec_equip", *with_dates(elec_equip.load().data.iloc[:, 0], "1995-01", 1)
    yield "elnino", *with_dates(elnino.load().data.iloc[:, 1:].to_numpy().ravel(), "1950-01", 1)
    for name in ("realgdp", "cpi", "unemp"):
        yield name, *with_dates(macrodata.load().data[name], "1959-01", 3)


def forecast_by_ets(values, season):
    from statsforecast.models import AutoETS

    return AutoETS(season).forecast(values, STEPS)["mean"]


def score(table, season, with_ets):
    """Fit anew before each origin. Return the RMSE of each contender, which values the intervals held, the methods."""
    from somatlas import Forecast

    values = table["value"].cast(float).to_numpy()
    spacing = min(STEPS + 1, len(values) // 20)  # so that the origins fall in different parts of a season
    errors, held, methods = [], [], []
    for origin in len(values) - STEPS - spacing * np.arange(N_ORIGINS):
        model, actual = Forecast(steps=STEPS).fit(table[:origin]), values[origin : origin + STEPS]
        forecast, lower, upper = model.forecast_["forecast", "lower", "upper"].to_numpy().T
        naive = np.resize(values[origin - season : origin], STEPS)
        ets = forecast_by_ets(values[:origin], season) if with_ets else np.full(STEPS, np.nan)
        errors.append(np.array([forecast, naive, ets]) - actual)
        held.append((lower <= actual) & (actual <= upper))
        methods.append(model.summary_["method"])
    return np.sqrt(np.mean(np.square(errors), (0, 2))), held, methods


def compare(series, has_targets):
    with_ets = importlib.util.find_spec("statsforecast") is not None
    ratios, held, methods = [], [], Counter()
    for name, table, season in series:
        (ours, naive, ets), inside, chosen = score(table, season, with_ets)
        note = f"{ours / ets:.2f} of ETS's, {np.mean(inside):.0%} held"
        report(f"{name}, RMSE over the seasonal naive one", ours / naive, NAIVE_TARGET, at_most=True, note=note)
        ratios.append(ours / ets)
        held += inside
        methods.update(chosen)
    if not held:
        return
    if with_ets:
        target = ETS_TARGET if has_targets else None
        report("geometric mean of the RMSE over ETS's", np.exp(np.log(ratios).mean()), target, at_most=True)
    for target, at_most in zip(COVERAGE_TARGETS, (False, True), strict=True):
        report("values in the 90% intervals, in percent", 100 * np.mean(held), target, at_most=at_most)
    print(f"  chosen: {', '.join(f'{method} {count}' for method, count in methods.most_common())}")


def time_many_series():
    from somatlas import Forecast

    rng, steps = np.random.default_rng(0), np.arange(120)
    seasons = rng.uniform(0, 0.2, (100, 1)) * np.sin(steps * np.pi / 6 + rng.uniform(0, 6, (100, 1)))
    values = 100 * np.exp(seasons + rng.normal(0.002, 0.015, (100, 120)).cumsum(1) + rng.normal(0, 0.04, (100, 120)))
    dates = (np.datetime64("2010-01") + steps).astype("M8[D]")
    table = pl.DataFrame({"shop": np.repeat(np.arange(100), 120), "date": np.tile(dates, 100), "sales": values.ravel()})
    start = time.perf_counter()
    Forecast(steps=STEPS, by="shop").fit(table).to_html()
    report("100 monthly series, in seconds", time.perf_counter() - start, SECONDS_TARGET, at_most=True)


def time_filter():
    """One fit of the airline model. A forecast makes 36 fits of such orders for a monthly series."""
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    from somatlas.methods.contradiction.forecast.arima import ArimaOrder, fit_arima

    rng = np.random.default_rng(0)
    for season, n_values in ((12, 120), (52, 208)):
        values = np.resize(rng.normal(size=season), n_values) + rng.normal(0, 0.1, n_values).cumsum()
        values += rng.normal(0, 0.2, n_values)
        peer = SARIMAX(
            values, order=(0, 1, 1), seasonal_order=(0, 1, 1, season), simple_differencing=True, concentrate_scale=True
        )
        ours = best_time(partial(fit_arima, values, ArimaOrder(0, (1, season), (1, season))))
        with warnings.catch_warnings(action="ignore"):  # of its starting values
            theirs = best_time(partial(peer.fit, disp=False, return_params=True), 1)
        note = f"{ours:.4f} s, {theirs:.3f} s"
        report(f"a season of {season}, times faster than SARIMAX", theirs / ours, note=note)


def forecast(options):
    """Forecasts of 12 steps from five origins, against automatic ETS and the seasonal naive forecast."""
    print("eight seasonal series")
    compare(load_series(), has_targets=True)
    print("six other series")
    compare(load_other_series(), has_targets=False)
    time_many_series()
    time_filter()
