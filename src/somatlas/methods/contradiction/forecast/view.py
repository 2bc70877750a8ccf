"""A forecast's page."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from somatlas import plot
from somatlas.io.words import counted
from somatlas.methods.contradiction.estimator import ContradictionSOM
from somatlas.methods.contradiction.forecast import words
from somatlas.methods.contradiction.forecast.lagged import FORMS, Lagged
from somatlas.methods.contradiction.forecast.models import BETAS, METHODS
from somatlas.page.report import Picture, Section, Sheet, render_report
from somatlas.plot import canvas
from somatlas.plot.canvas import BLUE, ORANGE

if TYPE_CHECKING:
    from somatlas.methods.contradiction.forecast.estimator import Forecast

_CLOSE_STEPS, _PATH_STEPS, _PERIODS, _COMPARED_ROWS = 120, 30, 13, 2500


def page_of(forecast: "Forecast", title: str | None, source: str = "", command: str = "") -> str:
    series, summary = forecast._fitted_series(), forecast.summary_
    header, *rows = words.error_table(summary)
    caption = (
        f"Errors one step ahead on the last {counted(summary['held_out_rows'], 'value')}, which no model had seen. "
        'The ratio is to "tomorrow = today". For the next value, the models were fitted again to the whole series.'
    )
    errors = Sheet(header, rows, (1, 2, 3), [list(METHODS).index(summary["best"])], caption)
    chosen = "Settings that were not given were chosen on the last fifth of the training rows."
    sections = [
        Section("Forecast", [summary["verdict"], words.next_line(summary), errors]),
        Section("Series", [_series(forecast)]),
        Section("Map", _maps(forecast)),
        Section("Settings", [f"{words.setting_line(summary)} {chosen}", _trials(forecast), _betas(forecast)]),
    ]
    if series.notes:
        sections.append(Section("Notes", series.notes))
    span = f"{counted(summary['rows'], 'value')}, {series.clock.spell(0)} to {series.clock.spell(-2)}"
    subtitle = f"{source}: {span}" if source else span
    return render_report(title or f"Forecast of {summary['column']}", subtitle, sections, command)


def _figure(width: float, height: float) -> Figure:
    """One that pyplot knows nothing of, so that no window opens and none is left over."""
    return Figure((width, height), layout="constrained")


def _series(forecast: "Forecast") -> Picture:
    series, table, first_held = forecast._fitted_series(), forecast.predictions_, forecast._held[0]
    times, values, predicted = series.clock.times, table["value"].to_numpy(), table["contradiction"].to_numpy()
    figure = _figure(11, 5.8)
    whole, close = figure.subplots(2)
    whole.axvspan(times[first_held], times[-1], color="0.5", alpha=0.12, linewidth=0, label="Held out")
    whole.plot(times, values, color=BLUE, linewidth=1, label="Values")
    shown = slice(max(first_held, len(times) - 1 - _CLOSE_STEPS), -1)
    close.plot(times[shown], values[shown], ".-", color=BLUE, linewidth=1.3, label="Values")
    close.plot(times[shown], predicted[shown], color=ORANGE, linewidth=1.3, label="Contradiction resolution")
    for ax in (whole, close):
        ax.plot(times[-1:], predicted[-1:], "D", color=ORANGE, markersize=6, label="Next value")
        _dress(ax, series.clock.dated)
    canvas.set_title(whole, series.column.name)
    canvas.set_title(close, "The held-out end, one step ahead")
    return Picture.of(figure, "A forecast that follows the values one step late is no better than repeating the last.")


def _dress(ax: Axes, dated: bool) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.margins(x=0.01)
    ax.grid(axis="y", color="0.92")
    ax.ticklabel_format(axis="y" if dated else "both", useOffset=False)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0).set_in_layout(False)
    if dated:
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))


def _maps(forecast: "Forecast") -> list[Any]:
    """The model's map and, if that is one of changes, one of the values too."""
    series, setting = forecast._fitted_series(), forecast._setting
    steps = np.arange(setting.lagged.first, len(series.values) + 1)
    steps = steps[~np.isnan(series.values[steps - 1])]  # a period without values is not on the map
    periods = series.clock.periods(_PERIODS)[steps - 1]
    width, height = canvas.size_in_inches(forecast.som_.grid_, 6.5)

    def axes() -> Axes:
        return _figure(max(width, 3) + 0.9, max(height, 1.5) + 0.6).add_subplot()

    def by_period(som: Any, rows: np.ndarray) -> Picture:
        drawing = plot.labels(som, periods, rows, text=True, title="Periods", ax=axes())
        now = som.grid_.positions[som.predict(rows[-1:])]
        canvas.draw_cells(drawing.ax, som.grid_, now, facecolors="none", edgecolors=ORANGE, linewidths=2.5)
        caption = "Each unit's commonest periods. Darker units are borders, and the outlined one is now."
        return Picture.of(drawing.figure, caption)

    noun = FORMS[setting.form].partition("from the last ")[2].removesuffix("s")
    weights = plot.output_weights(forecast.model_, ax=axes()).figure
    parts = [
        f"The model's map places each step by its last {noun if setting.lag == 1 else counted(setting.lag, noun)}.",
        (
            by_period(forecast.som_, setting.lagged.rows(series.values, steps)),
            Picture.of(weights, "The forecast rests on the sum of the units' Gaussians, each times its weight."),
        ),
    ]
    if setting.lagged.of_values:
        return parts
    rows = Lagged("level", setting.lagged.first).rows(series.values, steps)
    som = ContradictionSOM(setting.shape, random_state=0, verbose=False).fit(rows)
    path = plot.trajectory(som, rows[-_PATH_STEPS:], title="The latest steps", ax=axes()).figure
    return [
        *parts,
        f"A second map, of the last {setting.lagged.first} values themselves, shows which periods were alike.",
        (by_period(som, rows), Picture.of(path, f"The path of the last {len(rows[-_PATH_STEPS:])} steps.")),
    ]


def _trials(forecast: "Forecast") -> Sheet:
    trials, setting = forecast.trials_.sort("rmse", maintain_order=True), forecast._setting
    taken = setting[:4]
    best = [row for row in trials.unique("form", keep="first", maintain_order=True).rows() if row[0] != setting.form]
    best = sorted([*best, *(row for row in trials.rows() if row[:4] == taken)], key=lambda row: row[-1])
    rows = [
        (FORMS[form].capitalize(), f"{lag}", f"{beta:g}", f"{n}", f"{error:.4g}") for form, lag, beta, n, error in best
    ]
    caption = (
        f"The chosen setting and the best of each other form, among {counted(trials.height, 'setting')}. "
        "A shorter lag wins if it is within 2%. "
        "For a series that wanders, a longer lag or another form must be better by more than chance."
    )
    marked = [number for number, row in enumerate(best) if row[0] == setting.form]
    return Sheet(("Predicting", "Lag", "Beta", "Winners", "RMSE"), rows, (1, 2, 3, 4), marked, caption)


def _betas(forecast: "Forecast") -> Picture:
    setting, values = forecast._setting, forecast._fitted_series().values
    rows = setting.lagged.rows(values, np.arange(setting.lagged.first, forecast._held[0])[-_COMPARED_ROWS:])
    som = ContradictionSOM(setting.shape, n_winners=setting.n_winners, random_state=0, verbose=False)
    betas = sorted({*BETAS, 30.0} if setting.beta in BETAS else {*BETAS, setting.beta})
    width, height = canvas.size_in_inches(forecast.som_.grid_, 2.8)
    figure = _figure(3 * (max(width, 1.6) + 0.9), 2 * (max(height, 0.9) + 0.7))
    plot.u_matrices(som, rows, betas, ax=figure.subplots(2, 3))
    return Picture.of(figure, "U-matrices of the training rows across beta, with quantization and topographic errors.")
