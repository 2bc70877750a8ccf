"""A finished forecast as tables, a summary and sentences, for the terminal and the page alike."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from somatlas.io.words import counted, listed
from somatlas.methods.contradiction.forecast.backtest import METHODS, NAIVE, Backtest, find_best_naive
from somatlas.methods.contradiction.forecast.fitted import SeriesModel
from somatlas.methods.contradiction.forecast.lags import FORMS
from somatlas.methods.contradiction.forecast.models import MIN_GAIN, ForecastSetting, compute_rmse
from somatlas.methods.contradiction.forecast.series import TimeSeries

Summary = dict[str, Any]  # JSON
TextTable = list[tuple[str, ...]]  # a row of headings, and then the rows


class ForecastRun(NamedTuple):
    """What the fit of a series knows beyond what a model file holds."""

    series: TimeSeries
    setting: ForecastSetting
    season: int | None
    model: SeriesModel  # fitted to the whole series
    level: float
    method: str  # of the output
    best: str  # over the origins
    backtest: Backtest
    replayed: np.ndarray  # (n_origins, horizon): the output as it would have been at each origin
    ahead: dict[str, np.ndarray]  # (horizon,) for each method
    interval: dict[str, np.ndarray]  # (horizon,) for the forecast and its lower and upper limits
    trials: pl.DataFrame

    def tabulate_forecast(self) -> pl.DataFrame:
        return tabulate_interval(self.series, self.interval)

    def tabulate_methods(self) -> pl.DataFrame:
        backtest = self.backtest
        rows = []
        for method, rmse in backtest.rmse.items():
            mae = np.abs(backtest.find_errors(backtest.forecasts[method])).mean()
            ratio = rmse / backtest.rmse["naive"] if backtest.rmse["naive"] else None
            rows.append((method, rmse, mae, ratio, self.ahead[method][0]))
        schema = {"method": pl.String} | dict.fromkeys(["rmse", "mae", "ratio", "next"], pl.Float64)
        return pl.DataFrame(rows, schema, orient="row")

    def tabulate_steps(self) -> pl.DataFrame:
        n_steps = len(self.series.values)
        origins = self.backtest.origins
        values = np.append(self.series.values, np.full(self.backtest.horizon, np.nan))
        parts = np.searchsorted([origins[0], n_steps], np.arange(len(values)), "right")
        columns = {
            "value": values,
            "part": np.array(["training", "held out", "next"])[parts],
            "som_unit": np.append(self.model.find_units(self.series.values), np.full(self.backtest.horizon - 1, -1)),
        }
        for method, forecasts in self.backtest.forecasts.items():
            columns[method] = np.full(len(values), np.nan)
            columns[method][origins] = forecasts[:, 0]
            columns[method][n_steps:] = self.ahead[method]
        return pl.DataFrame({"time": self.series.index.to_column(), **columns}, nan_to_null=True)

    def summarize(self) -> Summary:
        series, backtest = self.series, self.backtest
        beats_naive = self.method not in NAIVE and backtest.beats_naive(self.replayed)
        summary = {
            "column": series.column.name,
            "date": series.date and series.date.name,
            "rows": int(np.sum(~np.isnan(series.values))),
            "held_out_rows": int(np.sum(~np.isnan(series.values[backtest.origins[0] :]))),
            "origins": len(backtest.origins),
            "steps": backtest.horizon,
            "level": self.level,
            **self.setting._asdict(),
            "shape": list(self.setting.shape),
            "season": self.season,
            "rmse": backtest.rmse,
            "expected_rmse": compute_rmse(backtest.find_errors(self.replayed)),
            "best": self.best,
            "method": self.method,
            "weights": backtest.weights,
            "beats_naive": beats_naive,
            "next": float(self.interval["forecast"][0]),
            "next_time": series.index.format(len(series.values)) if series.index.regular else None,
            "next_by_method": {method: float(values[0]) for method, values in self.ahead.items()},
            "times": [*map(str, self.tabulate_forecast()["time"])],
            **{name: values.tolist() for name, values in self.interval.items()},
        }
        return summary | {"verdict": write_verdict(summary)}


def tabulate_interval(series: TimeSeries, interval: dict[str, np.ndarray]) -> pl.DataFrame:
    return pl.DataFrame({"time": series.index.to_column()[len(series.values) :], **interval})


def name_method(method: str) -> str:
    """Return a method's name for the middle of a sentence."""
    name = METHODS[method] if method == "theta" else METHODS[method][0].lower() + METHODS[method][1:]
    if method in (*NAIVE, "arima"):
        return f'"{name}"'
    return f"the {name}" if method == "combination" else name


def write_verdict(summary: Summary) -> str:
    """Say which method the forecast is by, and whether that beats the better naive one."""
    rmse, method, best = summary["rmse"], summary["method"], summary["best"]
    naive = find_best_naive(rmse)
    if method == best and method in NAIVE:
        clearly = "" if min(rmse.values()) >= MIN_GAIN * rmse[method] else "clearly "
        return f"No model {clearly}beats {name_method(method)} on the held-out values, so that is the forecast."
    if method != best:
        choice = f"The forecast is by {name_method(method)}, as asked; {name_method(best)} would be chosen otherwise."
    else:
        choice = f"The forecast is by {name_method(method)}, which has the lowest held-out error."
    if method in NAIVE:
        return choice
    share = summary["expected_rmse"] / rmse[naive] if rmse[naive] else math.inf
    is_replayed = method == best and summary["expected_rmse"] != rmse[method]
    subject = "Chosen without hindsight, such a forecast" if is_replayed else "It"
    if share >= 1:
        return f"{choice} {subject} does not beat {name_method(naive)}."
    margin = "over 99%" if share < 0.01 else format(1 - share, ".1%" if share > 0.9 else ".0%")
    if summary["beats_naive"]:
        return f"{choice} {subject} beats {name_method(naive)}: the error is {margin} lower."
    return f"{choice} {subject} gives an error {margin} below that of {name_method(naive)}, which could be chance."


def write_group_verdict(summaries: dict[str, Summary]) -> str:
    counts = Counter(summary["method"] for summary in summaries.values())
    methods = listed([f"{count:,} by {name_method(method)}" for method, count in counts.most_common()], len(METHODS))
    n_better = sum(summary["beats_naive"] for summary in summaries.values())
    return f"Forecasts of {len(summaries):,} series: {methods}. The naive forecasts are clearly beaten in {n_better:,}."


def describe_next_value(summary: Summary) -> str:
    when = ""
    if summary["next_time"] is not None:
        when = f" ({summary['next_time']})" if summary["date"] else f" (row {summary['next_time']})"
    value, lower, upper = _format_step(summary, 0)
    return f"Next value{when}: {value}, and with {100 * summary['level']:g}% probability from {lower} to {upper}."


def describe_setting(summary: Summary) -> str:
    rmse = summary["rmse"]
    adds_nothing = summary["form"] == "remainder" and rmse["contradiction"] >= MIN_GAIN * rmse["arima"]
    return (
        f"Contradiction resolution predicts {FORMS[summary['form']]}, with a lag of {summary['lag']}, "
        f"beta {summary['beta']:g} and {counted(summary['n_winners'], 'winner')} on a "
        f"{summary['shape'][0]}x{summary['shape'][1]} map."
        f"{' Here that does not improve on trend and season alone.' if adds_nothing else ''}"
    )


def describe_errors(summary: Summary) -> str:
    ahead = "one step" if summary["steps"] == 1 else f"1 to {summary['steps']:,} steps"
    weights = sorted(summary["weights"].items(), key=lambda item: -item[1])
    members = listed([f"{weight:.0%} {name_method(method)}" for method, weight in weights if weight >= 0.005])
    return (
        f"Errors are {ahead} ahead, from {counted(summary['origins'], 'origin')} among the last "
        f"{counted(summary['held_out_rows'], 'value')}. Those chose the combination: {members}."
    )


def tabulate_errors(summary: Summary) -> TextTable:
    """Return a row for each of `METHODS`."""
    rmse, naive = summary["rmse"], summary["rmse"]["naive"]
    rows: TextTable = [("Method", "Held-out RMSE", "Ratio", "Next value")]
    for method, name in METHODS.items():
        if method not in rmse:
            rows.append((name, "no season" if method == "seasonal" else "not installed", "", ""))
            continue
        if method == "seasonal":
            name += f" ({summary['season']:,} steps)"
        error = f"{rmse[method]:,.0f}" if 1000 <= rmse[method] < 1e12 else f"{rmse[method]:#.4g}"
        ratio = f"{rmse[method] / naive:.3f}" if naive else ""
        rows.append((name, error, ratio, _format_value(summary["next_by_method"][method], summary["expected_rmse"])))
    return rows


def tabulate_ahead(summary: Summary, max_rows: int) -> TextTable:
    """Return a row for each step ahead. Of more than `max_rows`, the middle ones are left out."""
    rows = [(time, *_format_step(summary, step)) for step, time in enumerate(summary["times"])]
    if len(rows) > max_rows:
        rows[max_rows - 2 : -1] = [("...", "", "", "")]
    return [("Time" if summary["date"] else "Row", "Forecast", "Lower", "Upper"), *rows]


def tabulate_series(summaries: dict[str, Summary]) -> TextTable:
    """Return a row for each series, with its method and its next value, and that by contradiction resolution."""
    rows: TextTable = [("Series", "Method", "Next value", "Lower", "Upper", "By contradiction")]
    for name, summary in summaries.items():
        rival = _format_value(summary["next_by_method"]["contradiction"], summary["expected_rmse"])
        rows.append((name, METHODS[summary["method"]], *_format_step(summary, 0), rival))
    return rows


def _format_step(summary: Summary, step: int) -> list[str]:
    return [_format_value(summary[key][step], summary["expected_rmse"]) for key in ("forecast", "lower", "upper")]


def _format_value(value: float, error: float) -> str:
    """Write a value down to the third digit of its `error`, and with at most ten digits."""
    resolution = max(error / 100, abs(value) * 1e-9)
    if not error or not 1e-9 < resolution < 1e12:
        return f"{value:.10g}"
    return f"{value:z,.{max(0, -math.floor(math.log10(resolution)))}f}"
