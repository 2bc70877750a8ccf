"""The fit of one series: choose the settings, score every method over rolling origins, and keep the best."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.grid import Grid
from somatlas.io.words import counted, quoted
from somatlas.methods.contradiction.estimator import count_default_winners
from somatlas.methods.contradiction.forecast import models
from somatlas.methods.contradiction.forecast.backtest import NAIVE, Backtest
from somatlas.methods.contradiction.forecast.fitted import Bounds, Member, SeriesModel
from somatlas.methods.contradiction.forecast.lags import FORMS, compute_walk_p, detect_season, mask_spikes
from somatlas.methods.contradiction.forecast.models import ForecastSetting, SettingSearch, TrainingSeries, fit_lag_model
from somatlas.methods.contradiction.forecast.report import ForecastRun
from somatlas.methods.contradiction.forecast.series import ShortSeriesError, TimeSeries
from somatlas.methods.contradiction.forecast.trend import NaiveModel, fit_trend_models

_MIN_TRAINING, _MIN_HELD_OUT = 16, 4
_HELD_OUT = 0.2  # the default share
_MAX_HELD_OUT = 1000  # steps, under that default
_ORIGINS_PER_STEP, _EXTRA_ORIGINS = 3, 20  # wanted for each step of the horizon, and on top of those
_MAX_ORIGINS = 2000
_MAX_SCORED = 100_000  # origins times steps
_MAX_UNITS = 1000


class FitOptions(NamedTuple):
    """The checked parameters of a `Forecast`."""

    steps: int
    level: float
    method: str | None
    lag: int | None
    form: str | None
    beta: float | None
    n_winners: int | None
    shape: tuple[int, int] | None
    season: int | None
    held_out: float | None
    with_smoothing: bool
    seed: int


def fit_series(series: TimeSeries, options: FitOptions) -> ForecastRun:
    values = mask_spikes(series.values)
    held_out = _find_held_out(series, values, options)
    # The held-out values have no say in any setting, but to rule out the form "growth".
    seen = mask_spikes(series.values[: held_out[0]])
    seasons = _choose_seasons(series, seen, options)
    bounds = Bounds.of(seen, seasons)

    trends = fit_trend_models(seen, seasons, options.with_smoothing)
    training = TrainingSeries(seen, _find_target_steps(seen), trends["arima"])
    search = SettingSearch(training, options.seed)
    is_seasonal = training.trend.season is not None and bool(options.season or series.index.seasons)
    setting = _choose_setting(search, len(training.steps), seasons, is_seasonal, np.nanmin(values) > 0, options)
    centers = setting.make_centers()
    layers = {name: fit_lag_model(centers[name], setting.embedding, training, options.seed, None) for name in centers}
    naive = {name: NaiveModel(season) for name, season in zip(NAIVE, (1, *seasons), strict=False)}
    origins = held_out[:: math.ceil(len(held_out) / min(_MAX_ORIGINS, _MAX_SCORED // options.steps))]
    forecasts = _forecast_all(layers | trends | naive, bounds, values, origins, options.steps)
    backtest = Backtest(values, origins, forecasts, compute_walk_p(values, seasons[0] if seasons else None))
    best = backtest.choose_method()

    trends = fit_trend_models(values, seasons, options.with_smoothing)
    whole = TrainingSeries(values, _find_target_steps(values), trends["arima"])
    for name, tested in layers.items():
        layers[name] = fit_lag_model(centers[name], setting.embedding, whole, options.seed, tested.layer.spread_)
    members: dict[str, Member] = {**layers, **trends, **naive}
    bounds = Bounds.of(values, seasons)
    ahead = _forecast_all(members, bounds, values, np.array([len(values)]), options.steps)

    method = options.method or best
    is_fixed = method != "combination" and (options.method is not None or (backtest.is_walk and method == "naive"))
    replayed = backtest.forecasts[method] if is_fixed else backtest.replayed
    growth = np.sqrt(np.cumsum(np.square(whole.trend.arima.compute_responses(options.steps))))
    widths = backtest.measure_widths(replayed, whole.trend.scale, growth, options.level)
    weights = backtest.weights if method == "combination" else {method: 1.0}
    chosen = [(weight, members[name]) for name, weight in weights.items()]
    min_steps = min(series.index.count_steps_to_show_closure(), len(values))
    model = SeriesModel(layers["contradiction"], chosen, bounds, whole.trend.scale, widths, min_steps)

    trials = [(*tried[:4], models.compute_rmse(errors)) for tried, errors in search.errors.items()]
    return ForecastRun(
        series=series,
        setting=setting,
        season=seasons[0] if seasons else None,
        model=model,
        level=options.level,
        method=method,
        best=best,
        backtest=backtest,
        replayed=replayed,
        ahead={name: forecasts[0] for name, forecasts in backtest.add_combination(ahead).items()},
        interval=model.forecast_interval(series.values),
        trials=pl.DataFrame(trials, [*ForecastSetting._fields[:4], "rmse"], orient="row"),
    )


def _forecast_all(
    members: dict[str, Member], bounds: Bounds, values: np.ndarray, origins: np.ndarray, horizon: int
) -> dict[str, np.ndarray]:
    """Return each method's forecasts, of shape (n_origins, horizon)."""
    return {
        name: bounds.enforce(member.forecast(values, origins, horizon), values, origins)
        for name, member in members.items()
    }


def _find_target_steps(values: np.ndarray) -> np.ndarray:
    """Return the steps that have a value, but for the first, which has nothing before it."""
    return np.flatnonzero(~np.isnan(values))[1:]


def _find_held_out(series: TimeSeries, values: np.ndarray, options: FitOptions) -> np.ndarray:
    """Return the steps to hold out. By default a longer horizon takes more, while enough is left to train on."""
    steps = _find_target_steps(values)
    lag = options.lag or 1
    share = options.held_out or _HELD_OUT
    n_held_out = max(_MIN_HELD_OUT, round(share * len(steps)))
    min_training = max(_MIN_TRAINING + lag, 2 * lag)  # half of them must lie past the lag
    if len(steps) - n_held_out < min_training:
        needed = 1 + max(min_training + _MIN_HELD_OUT, math.ceil(min_training / (1 - share)))
        raise ShortSeriesError(
            f"The column {quoted(series.column.name)} has {counted(len(steps) + 1, 'value')}. A forecast"
            f"{'' if options.lag is None else f' with a lag of {lag}'} needs about {needed:,} or more."
        )
    if options.held_out is None:
        seasons = [options.season] if options.season else series.index.seasons
        for_seasons = [2 * season + 2 for season in seasons if 2 * season + 2 + n_held_out <= len(steps)]
        spare = len(steps) - max(min_training, len(steps) // 2, *for_seasons)
        wanted = min(_ORIGINS_PER_STEP * options.steps + _EXTRA_ORIGINS, spare)
        n_held_out = max(min(n_held_out, _MAX_HELD_OUT), wanted)
    return steps[-n_held_out:]


def _choose_seasons(series: TimeSeries, seen: np.ndarray, options: FitOptions) -> tuple[int, ...]:
    if options.season is not None:
        if options.season > len(seen):
            cause = f" is longer than the {len(seen):,} steps before the held-out end."
            raise ShortSeriesError(Parameter("season", options.season), cause)
        return (options.season,)
    seasons = tuple(season for season in series.index.seasons if season <= len(seen))
    if not seasons and (detected := detect_season(seen)):
        return (detected,)
    if not seasons and options.method == "seasonal":
        raise InputError("The series shows no season. Give its length with ", Parameter("season"), ".")
    return seasons


def _choose_setting(
    search: SettingSearch, n_rows: int, seasons: tuple[int, ...], is_seasonal: bool, positive: bool, options: FitOptions
) -> ForecastSetting:
    """Search among the candidates for each setting that was not given."""
    forms = ["remainder"] if is_seasonal else [form for form in FORMS if positive or form != "growth"]
    forms = [options.form] if options.form else forms
    lags = [options.lag] if options.lag else models.choose_lags(n_rows, seasons[0] if seasons else None)
    grid = Grid(models.choose_shape(n_rows) if options.shape is None else options.shape)
    if grid.n_units > _MAX_UNITS:
        cause = f" must have at most {_MAX_UNITS:,} units for a forecast; got {grid.n_units:,}."
        raise InputError(Parameter("shape"), cause)
    betas = models.BETAS if options.beta is None else [checks.check_positive(options.beta, "beta")]
    default = count_default_winners(grid.n_units)
    counts = [2, max(3, default // 3), default] if options.n_winners is None else [options.n_winners]
    winners = sorted({min(checks.check_count(count, 1, "n_winners"), grid.n_units) for count in counts})
    start = ForecastSetting(forms[0], lags[0], float(options.beta or 10), winners[-1], grid.shape)
    return search.run(start, forms, lags, betas, winners)
