"""A forecast's page. Of the table, it holds the series and its times."""

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from somatlas import plot
from somatlas.estimators.base import BaseMap
from somatlas.io.words import counted
from somatlas.methods.contradiction.estimator import ContradictionSOM
from somatlas.methods.contradiction.forecast import report
from somatlas.methods.contradiction.forecast.lags import FORMS, LagEmbedding
from somatlas.methods.contradiction.forecast.models import BETAS
from somatlas.methods.contradiction.forecast.report import ForecastRun
from somatlas.methods.contradiction.plot import output_weights, u_matrices
from somatlas.page.report import Picture, Section, Sheet, render_report
from somatlas.plot import canvas
from somatlas.plot.canvas import BLUE, ORANGE

_CLOSE_UP_STEPS, _TRAJECTORY_STEPS, _MAX_PERIODS, _MAX_COMPARED_ROWS = 120, 30, 13, 2500


def render_forecast(run: ForecastRun, title: str | None, source: str, command: str) -> str:
    series, summary = run.series, run.summarize()
    header, *rows = report.tabulate_errors(summary)
    caption = (
        f"Errors one step ahead on the last {counted(summary['held_out_rows'], 'value')}, which no model had seen. "
        'The ratio is to "tomorrow = today". For the next value, the models were fitted again to the whole series.'
    )
    errors = Sheet(header, rows, (1, 2, 3), [list(report.METHODS).index(summary["best"])], caption)
    chosen = "Settings that were not given were chosen on the last fifth of the training rows."
    sections = [
        Section("Forecast", [summary["verdict"], report.describe_next_value(summary), errors]),
        Section("Series", [_draw_series(run)]),
        Section("Map", _draw_maps(run)),
        Section("Settings", [f"{report.describe_setting(summary)} {chosen}", _list_trials(run), _draw_betas(run)]),
    ]
    if series.notes:
        sections.append(Section("Notes", series.notes))
    span = f"{counted(summary['rows'], 'value')}, {series.index.format(0)} to {series.index.format(-2)}"
    subtitle = f"{source}: {span}" if source else span
    return render_report(title or f"Forecast of {summary['column']}", subtitle, sections, command)


def _draw_series(run: ForecastRun) -> Picture:
    index, first_held = run.series.index, run.held_out[0]
    times, values = index.times, np.append(run.series.values, np.nan)
    predicted = np.full(len(times), np.nan)
    predicted[np.append(run.held_out, -1)] = run.forecasts["contradiction"]
    figure = Figure((11, 5.8), layout="constrained")
    whole, close = figure.subplots(2)
    whole.axvspan(times[first_held], times[-1], color="0.5", alpha=0.12, linewidth=0, label="Held out")
    whole.plot(times, values, color=BLUE, linewidth=1, label="Values")
    shown = slice(max(first_held, len(times) - 1 - _CLOSE_UP_STEPS), -1)
    close.plot(times[shown], values[shown], ".-", color=BLUE, linewidth=1.3, label="Values")
    close.plot(times[shown], predicted[shown], color=ORANGE, linewidth=1.3, label="Contradiction resolution")
    for ax, title in [(whole, run.series.column.name), (close, "The held-out end, one step ahead")]:
        ax.plot(times[-1:], predicted[-1:], "D", color=ORANGE, markersize=6, label="Next value")
        ax.spines[["top", "right"]].set_visible(False)
        ax.margins(x=0.01)
        ax.grid(axis="y", color="0.92")
        ax.ticklabel_format(axis="y" if index.has_dates else "both", useOffset=False)
        legend = ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0)
        legend.set_in_layout(False)
        if index.has_dates:
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
        canvas.set_title(ax, title)
    return Picture.of(figure, "A forecast that follows the values one step late is no better than repeating the last.")


def _draw_maps(run: ForecastRun) -> list[str | tuple[Picture, Picture]]:
    """Draw the model's map and, if that is one of changes, a map of the values too."""
    values, (embedding, layer) = run.series.values, run.model
    steps = np.arange(embedding.first_step, len(values) + 1)
    steps = steps[~np.isnan(values[steps - 1])]  # a period without values is not on the map
    periods = run.series.index.name_periods(_MAX_PERIODS)[steps - 1]
    width, height = canvas.size_in_inches(layer.som_.grid_, 6.5)

    def new_axes() -> Axes:
        return Figure((max(width, 3) + 0.9, max(height, 1.5) + 0.6), layout="constrained").add_subplot()

    def draw_periods(som: BaseMap, rows: np.ndarray) -> Picture:
        drawing = plot.labels(som, periods, rows, text=True, title="Periods", ax=new_axes())
        now = som.grid_.positions[som.predict(rows[-1:])]
        canvas.draw_cells(drawing.ax, som.grid_, now, facecolors="none", edgecolors=ORANGE, linewidths=2.5)
        caption = "Each unit's commonest periods. Darker units are borders, and the outlined one is now."
        return Picture.of(drawing.figure, caption)

    noun = FORMS[embedding.form].partition("from the last ")[2].removesuffix("s")
    weights = output_weights(layer, ax=new_axes()).figure
    parts: list[str | tuple[Picture, Picture]] = [
        f"The model's map places each step by its last {noun if embedding.lag == 1 else counted(embedding.lag, noun)}.",
        (
            draw_periods(layer.som_, embedding.make_rows(values, steps)),
            Picture.of(weights, "The forecast rests on the sum of the units' Gaussians, each times its weight."),
        ),
    ]
    if embedding.holds_values:
        return parts
    rows = LagEmbedding("level", embedding.first_step).make_rows(values, steps)
    som = ContradictionSOM(run.setting.shape, random_state=0, verbose=False).fit(rows)
    latest = rows[-_TRAJECTORY_STEPS:]
    path = plot.trajectory(som, latest, title="The latest steps", ax=new_axes()).figure
    return [
        *parts,
        f"A second map, of the last {embedding.first_step} values themselves, shows which periods were alike.",
        (draw_periods(som, rows), Picture.of(path, f"The path of the last {len(latest)} steps.")),
    ]


def _list_trials(run: ForecastRun) -> Sheet:
    shown: dict[str, tuple[str, ...]] = {}
    for form, lag, beta, n_winners, rmse in run.trials.sort("rmse", maintain_order=True).rows():
        if form != run.setting.form or (form, lag, beta, n_winners) == run.setting[:4]:
            shown.setdefault(form, (FORMS[form].capitalize(), f"{lag}", f"{beta:g}", f"{n_winners}", f"{rmse:.4g}"))
    caption = (
        f"The chosen setting and the best of each other form, among {counted(run.trials.height, 'setting')}. "
        "A shorter lag wins if it is within 2%. "
        "For a series that wanders, a longer lag or another form must be better by more than chance."
    )
    header = ("Predicting", "Lag", "Beta", "Winners", "RMSE")
    return Sheet(header, list(shown.values()), (1, 2, 3, 4), [list(shown).index(run.setting.form)], caption)


def _draw_betas(run: ForecastRun) -> Picture:
    embedding, beta = run.model.embedding, run.setting.beta
    steps = np.arange(embedding.first_step, run.held_out[0])[-_MAX_COMPARED_ROWS:]
    som = run.setting.make_map().set_params(random_state=0)
    betas = sorted({*BETAS, 30.0 if beta in BETAS else beta})
    width, height = canvas.size_in_inches(run.model.layer.som_.grid_, 2.8)
    figure = Figure((3 * (max(width, 1.6) + 0.9), 2 * (max(height, 0.9) + 0.7)), layout="constrained")
    u_matrices(som, embedding.make_rows(run.series.values, steps), betas, ax=figure.subplots(2, 3))
    return Picture.of(figure, "U-matrices of the training rows across beta, with quantization and topographic errors.")
