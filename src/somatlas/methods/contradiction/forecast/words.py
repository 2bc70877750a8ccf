"""A forecast's summary in words and tables, for the terminal and the page alike."""

import math
from typing import Any

from somatlas.io.words import counted
from somatlas.methods.contradiction.forecast.lagged import FORMS
from somatlas.methods.contradiction.forecast.models import METHODS


def spell(value: float, error: float) -> str:
    """A value down to the third digit of its `error`, and with at most ten digits."""
    finest = max(error / 100, abs(value) * 1e-9)
    if not error or not 1e-9 < finest < 1e12:
        return f"{value:.10g}"
    return f"{value:z,.{max(0, -math.floor(math.log10(finest)))}f}"


def next_line(summary: dict[str, Any]) -> str:
    when = "" if summary["next_time"] is None else f" ({'' if summary['date'] else 'row '}{summary['next_time']})"
    error, best = summary["rmse"]["naive"], summary["best"]
    line = f"Next value{when}: {spell(summary['next'], error)} by contradiction resolution"
    if best != "contradiction":
        line += f'; {spell(summary["next_by_method"][best], error)} by "{METHODS[best].lower()}"'
    return line + "."


def setting_line(summary: dict[str, Any]) -> str:
    return (
        f"The model predicts {FORMS[summary['form']]}, with a lag of {summary['lag']}, beta {summary['beta']:g} and "
        f"{counted(summary['n_winners'], 'winner')} on a {summary['shape'][0]}x{summary['shape'][1]} map."
    )


def error_table(summary: dict[str, Any]) -> list[tuple[str, ...]]:
    """A row of headings, then a row for each of `METHODS`."""
    rmse, naive = summary["rmse"], summary["rmse"]["naive"]
    rows = [("Method", "Held-out RMSE", "Ratio", "Next value")]
    for method, name in METHODS.items():
        if method not in rmse:
            rows.append((name, "no season", "", ""))
            continue
        if method == "seasonal":
            name += f" ({summary['season']:,} steps)"
        error = f"{rmse[method]:,.0f}" if 1000 <= rmse[method] < 1e12 else f"{rmse[method]:#.4g}"
        ratio = f"{rmse[method] / naive:.3f}" if naive else ""
        rows.append((name, error, ratio, spell(summary["next_by_method"][method], naive)))
    return list(rows)
