"""A finished forecast as tables, a summary and sentences, for the terminal and the page alike."""

import math
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from somatlas.io.words import counted
from somatlas.methods.contradiction.forecast.lags import FORMS
from somatlas.methods.contradiction.forecast.models import (
    MIN_GAIN,
    ForecastSetting,
    LagModel,
    compute_rmse,
    is_clearly_lower,
)
from somatlas.methods.contradiction.forecast.series import TimeSeries

METHODS = {
    "contradiction": "Contradiction resolution",
    "som": "Plain SOM",
    "ridge": "Ridge RBF",
    "forward": "Forward selection",
    "naive": "Tomorrow = today",
    "seasonal": "Same as last season",
}
_NAIVE = ("naive", "seasonal")
Summary = dict[str, Any]  # JSON


class ForecastRun(NamedTuple):
    """What a fit knows beyond what a model file holds."""

    series: TimeSeries
    setting: ForecastSetting
    season: int | None
    model: LagModel  # fitted to the whole series
    held_out: np.ndarray  # (n_held_out,): their steps
    forecasts: dict[str, np.ndarray]  # (n_held_out + 1,) for each method: the last is the next value
    trials: pl.DataFrame

    @property
    def errors(self) -> dict[str, np.ndarray]:
        return {method: values[:-1] - self.series.values[self.held_out] for method, values in self.forecasts.items()}

    def tabulate_methods(self) -> pl.DataFrame:
        naive, rows = compute_rmse(self.errors["naive"]), []
        for method, errors in self.errors.items():
            rmse = compute_rmse(errors)
            ratio = rmse / naive if naive else None
            rows.append((method, rmse, np.abs(errors).mean(), ratio, self.forecasts[method][-1]))
        schema = {"method": pl.String} | dict.fromkeys(["rmse", "mae", "ratio", "next"], pl.Float64)
        return pl.DataFrame(rows, schema, orient="row")

    def tabulate_steps(self) -> pl.DataFrame:
        values = np.append(self.series.values, np.nan)
        parts = np.searchsorted([self.held_out[0], len(values) - 1], np.arange(len(values)), "right")
        columns = {
            "value": values,
            "part": np.array(["training", "held out", "next"])[parts],
            "som_unit": self.model.find_units(self.series.values),
        }
        for method, forecasts in self.forecasts.items():
            columns[method] = np.full(len(values), np.nan)
            columns[method][np.append(self.held_out, -1)] = forecasts
        return pl.DataFrame({"time": self.series.index.to_column(), **columns}, nan_to_null=True)

    def summarize(self) -> Summary:
        series = self.series
        best, verdict = judge_methods(self.errors)
        return {
            "column": series.column.name,
            "date": series.date and series.date.name,
            "rows": len(series.values) - int(np.isnan(series.values).sum()),
            "held_out_rows": len(self.held_out),
            **self.setting._asdict(),
            "shape": list(self.setting.shape),
            "season": self.season,
            "rmse": {method: compute_rmse(errors) for method, errors in self.errors.items()},
            "best": best,
            "beats_naive": best not in _NAIVE,
            "verdict": verdict,
            "next": float(self.forecasts["contradiction"][-1]),
            "next_time": series.index.format(-1) if series.index.regular else None,
            "next_by_method": {method: float(values[-1]) for method, values in self.forecasts.items()},
        }


def judge_methods(errors: dict[str, np.ndarray]) -> tuple[str, str]:
    """Return the method to go by and the verdict in words, from each method's errors at the same steps."""
    rmse = {method: compute_rmse(values) for method, values in errors.items()}
    ranked = sorted(rmse, key=rmse.__getitem__)
    naive = next(method for method in ranked if method in _NAIVE)
    learned = [method for method in ranked if method not in _NAIVE]
    rival = f'"{METHODS[naive].lower()}"'
    if rmse[learned[0]] >= MIN_GAIN * rmse[naive]:
        return naive, f"No model beats {rival} on the held-out values. Use that forecast."

    def margin(method: str) -> str:
        share = rmse[method] / rmse[naive]
        return f"{'over 99%' if share < 0.01 else format(1 - share, '.1%' if share > 0.9 else '.0%')} lower"

    better = [method for method in learned if is_clearly_lower(errors[method], errors[naive])]
    best = (better or learned)[0]
    name = METHODS[best][0].lower() + METHODS[best][1:]
    if not better:
        text = f"No model clearly beats {rival}. The held-out error of {name} is {margin(best)}"
        return naive, f"{text}, which could be chance over {len(errors[best]):,} values."
    if "contradiction" not in better:
        text = f"Contradiction resolution does not clearly beat {rival}, but {name} does"
        return best, f"{text}: its held-out error is {margin(best)}."
    text = f"Contradiction resolution beats {rival}: its held-out error is {margin('contradiction')}."
    if is_clearly_lower(errors[best], errors["contradiction"]):
        return best, f"{text} {METHODS[best]} does better still."
    return "contradiction", text


def describe_next_value(summary: Summary) -> str:
    when = "" if summary["next_time"] is None else f" ({'' if summary['date'] else 'row '}{summary['next_time']})"
    error, best = summary["rmse"]["naive"], summary["best"]
    line = f"Next value{when}: {_format_value(summary['next'], error)} by contradiction resolution"
    if best != "contradiction":
        line += f'; {_format_value(summary["next_by_method"][best], error)} by "{METHODS[best].lower()}"'
    return line + "."


def describe_setting(summary: Summary) -> str:
    return (
        f"The model predicts {FORMS[summary['form']]}, with a lag of {summary['lag']}, beta {summary['beta']:g} and "
        f"{counted(summary['n_winners'], 'winner')} on a {summary['shape'][0]}x{summary['shape'][1]} map."
    )


def tabulate_errors(summary: Summary) -> list[tuple[str, ...]]:
    """Return a row of headings, and then a row of text for each of `METHODS`."""
    rmse, naive = summary["rmse"], summary["rmse"]["naive"]
    rows: list[tuple[str, ...]] = [("Method", "Held-out RMSE", "Ratio", "Next value")]
    for method, name in METHODS.items():
        if method not in rmse:
            rows.append((name, "no season", "", ""))
            continue
        if method == "seasonal":
            name += f" ({summary['season']:,} steps)"
        error = f"{rmse[method]:,.0f}" if 1000 <= rmse[method] < 1e12 else f"{rmse[method]:#.4g}"
        ratio = f"{rmse[method] / naive:.3f}" if naive else ""
        rows.append((name, error, ratio, _format_value(summary["next_by_method"][method], naive)))
    return rows


def _format_value(value: float, error: float) -> str:
    """Write a value down to the third digit of its `error`, and with at most ten digits."""
    resolution = max(error / 100, abs(value) * 1e-9)
    if not error or not 1e-9 < resolution < 1e12:
        return f"{value:.10g}"
    return f"{value:z,.{max(0, -math.floor(math.log10(resolution)))}f}"
