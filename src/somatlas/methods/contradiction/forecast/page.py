"""A forecast's page. Of the table, it holds the series and its times."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from somatlas import plot
from somatlas.estimators.base import BaseMap
from somatlas.io.words import counted
from somatlas.methods.contradiction.estimator import ContradictionSOM
from somatlas.methods.contradiction.forecast import report
from somatlas.methods.contradiction.forecast.backtest import METHODS
from somatlas.methods.contradiction.forecast.chart import Chart, make_chart
from somatlas.methods.contradiction.forecast.lags import FORMS, LagEmbedding, mask_spikes
from somatlas.methods.contradiction.forecast.models import BETAS
from somatlas.methods.contradiction.forecast.report import ForecastRun
from somatlas.methods.contradiction.plot import output_weights, u_matrices
from somatlas.page.html_file import render_document
from somatlas.page.report import Picture, Section, Sheet
from somatlas.plot import canvas
from somatlas.plot.canvas import ORANGE

_CLOSE_UP_STEPS = 120  # in a chart of the latest values
_MIN_HISTORY = 30  # steps that a chart shows before the forecast
_MAX_LISTED_STEPS = 60
_MAX_CHARTS = 200
_TRAJECTORY_STEPS = 30
_MAX_PERIODS = 13  # that label a map
_MAX_VALUE_LAG = 24  # of the second map, which holds the values themselves
_MAX_COMPARED_ROWS = 2500  # on which the maps for the several betas are trained
_MAP_INCHES = 4.2  # at which a map's labels can be read on a phone


def render_forecast(run: ForecastRun, notes: list[str], title: str, source: str, command: str) -> str:
    series = run.series
    summary = run.summarize()
    header, *rows = report.tabulate_ahead(summary, _MAX_LISTED_STEPS)
    ahead = Sheet(
        header, rows, (1, 2, 3), caption=f"The intervals are meant to hold {100 * run.level:g}% of the values."
    )
    header, *rows = report.tabulate_errors(summary)
    caption = f'{report.describe_errors(summary)} The ratio is to "tomorrow = today".'
    errors = Sheet(header, rows, (1, 2, 3), [list(METHODS).index(run.method)], caption)
    chosen = "Settings that were not given were chosen on the last fifth of the training rows."
    sections = [
        Section("Forecast and methods", [(ahead, errors)]),
        Section("Map", _draw_maps(run)),
        Section("Settings", [f"{report.describe_setting(summary)} {chosen}", _list_trials(run), _draw_betas(run)]),
    ]
    n_steps = len(series.values)
    whole = make_chart(series.index, range(n_steps), {("values", "Values"): series.values}, None, "The whole series")
    charts = [[_chart_forecast(run, series.column.name)], [whole, _chart_held_out(run)]]
    span = f"{counted(summary['rows'], 'value')}, {series.index.format(0)} to {series.index.format(n_steps - 1)}"
    sentences = [summary["verdict"], report.describe_next_value(summary)]
    return _render(title, source, span, sentences, charts, sections, notes, command)


def render_groups(runs: dict[str, ForecastRun], notes: list[str], title: str, source: str, command: str) -> str:
    summaries = {name: run.summarize() for name, run in runs.items()}
    header, *rows = report.tabulate_series(summaries)
    sections = [Section("Next values", [Sheet(header, rows, (2, 3, 4, 5))])]
    shown = list(runs)[:_MAX_CHARTS]
    charts = [_chart_forecast(runs[name], name)._replace(caption=summaries[name]["verdict"]) for name in shown]
    sentences = [report.write_group_verdict(summaries)]
    if len(shown) < len(runs):
        sentences.append(f"The first {len(shown):,} are drawn, and the table below has all.")
    span = f"{len(runs):,} series"
    return _render(title, source, span, sentences, [charts], sections, notes, command)


def _render(
    title: str,
    source: str,
    span: str,
    sentences: list[str],
    charts: list[list[Chart]],
    sections: list[Section],
    notes: list[str],
    command: str,
) -> str:
    return render_document(
        "forecast.html",
        title,
        ["report.css", "forecast.css"],
        package=__package__,
        subtitle=f"{source}: {span}" if source else span,
        sentences=sentences,
        charts=charts,
        sections=[*sections, Section("Notes", notes)] if notes else sections,
        command=command,
    )


def _chart_forecast(run: ForecastRun, title: str) -> Chart:
    """Draw the latest values, and from the last one on the forecast, its band, and contradiction resolution."""
    values, horizon = run.series.values, run.backtest.horizon

    def join(ahead: np.ndarray) -> np.ndarray:
        return np.concatenate([np.full(len(values) - 1, np.nan), values[-1:], ahead])

    lines = {
        ("values", "Values"): np.append(mask_spikes(values), np.full(horizon, np.nan)),
        ("forecast", f"Forecast: {METHODS[run.method]}"): join(run.interval["forecast"]),
    }
    if run.method != "contradiction":
        lines["rival", METHODS["contradiction"]] = join(run.ahead["contradiction"])
    band = f"{100 * run.level:g}% interval", join(run.interval["lower"]), join(run.interval["upper"])
    history = max(_MIN_HISTORY, 3 * horizon, min(3 * (run.season or 0), _CLOSE_UP_STEPS))
    return make_chart(run.series.index, range(max(0, len(values) - history), len(values) + horizon), lines, band, title)


def _chart_held_out(run: ForecastRun) -> Chart:
    """Draw the forecasts from some origins whose steps do not overlap."""
    values, backtest = run.series.values, run.backtest
    first = max(backtest.origins[0], len(values) - max(_CLOSE_UP_STEPS, backtest.horizon))
    first = min(first, backtest.origins[-1])
    predicted = np.full(len(values) + backtest.horizon, np.nan)
    for origin, forecasts in zip(backtest.origins, backtest.forecasts[run.method], strict=True):
        if origin >= first and np.isnan(predicted[origin]):
            predicted[origin : origin + backtest.horizon] = forecasts
    lines = {("values", "Values"): mask_spikes(values), ("forecast", METHODS[run.method]): predicted[: len(values)]}
    title = f"The held-out end, {counted(backtest.horizon, 'step')} at a time"
    return make_chart(run.series.index, range(first - 1, len(values)), lines, None, title)


def _draw_maps(run: ForecastRun) -> list[str | tuple[Picture, Picture]]:
    """Draw the model's map and, unless that is one of values, a map of the values too."""
    values = mask_spikes(run.series.values)
    model = run.model.lag_model
    embedding, layer = model.embedding, model.layer
    steps = np.arange(model.first_step, len(values) + 1)
    steps = steps[~np.isnan(values[steps - 1])]  # a period without values is not on the map
    periods = run.series.index.name_periods(_MAX_PERIODS)[steps - 1]
    width, height = canvas.size_in_inches(layer.som_.grid_, _MAP_INCHES)

    def make_axes() -> Axes:
        return Figure((max(width, 3) + 0.9, max(height, 1.5) + 0.6), layout="constrained").add_subplot()

    def draw_periods(som: BaseMap, rows: np.ndarray) -> Picture:
        drawing = plot.labels(som, periods, rows, text=True, title="Periods", ax=make_axes())
        now = som.grid_.positions[som.predict(rows[-1:])]
        canvas.draw_cells(drawing.ax, som.grid_, now, facecolors="none", edgecolors=ORANGE, linewidths=2.5)
        caption = "Each unit's commonest periods. Darker units are borders, and the outlined one is now."
        return Picture.of(drawing.figure, caption)

    noun = FORMS[embedding.form].partition("from the last ")[2].removesuffix("s")
    weights = output_weights(layer, ax=make_axes()).figure
    parts: list[str | tuple[Picture, Picture]] = [
        f"The model's map places each step by its last {noun if embedding.lag == 1 else counted(embedding.lag, noun)}.",
        (
            draw_periods(layer.som_, embedding.make_rows(model.find_inputs(values), steps)),
            Picture.of(
                weights, "Contradiction resolution forecasts by the sum of the units' Gaussians, each times its weight."
            ),
        ),
    ]
    if embedding.form in ("change", "level"):
        return parts
    lag = min(model.first_step, _MAX_VALUE_LAG)
    rows = LagEmbedding("level", lag).make_rows(values, steps)
    som = ContradictionSOM(run.setting.shape, random_state=0, verbose=False).fit(rows)
    latest = rows[-_TRAJECTORY_STEPS:]
    path = plot.trajectory(som, latest, title="The latest steps", ax=make_axes()).figure
    return [
        *parts,
        f"A second map, of the last {counted(lag, 'value')}, shows which periods were alike.",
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


def _draw_betas(run: ForecastRun) -> tuple[Picture, ...]:
    """Draw six U-matrices, in two pictures that a phone can stack."""
    model, beta = run.model.lag_model, run.setting.beta
    steps = np.arange(model.embedding.first_step, run.backtest.origins[0])[-_MAX_COMPARED_ROWS:]
    rows = model.embedding.make_rows(model.find_inputs(mask_spikes(run.series.values)), steps)
    som = run.setting.make_map().set_params(random_state=0)
    betas = sorted({*BETAS, 30.0 if beta in BETAS else beta})
    width, height = canvas.size_in_inches(model.layer.som_.grid_, 1.6)
    pictures = []
    for some in (betas[:4], betas[4:]):
        n_rows = len(some) // 2
        figure = Figure((2 * (max(width, 1.6) + 0.9), n_rows * (max(height, 0.9) + 0.7)), layout="constrained")
        u_matrices(som, rows, some, ax=figure.subplots(n_rows, 2))
        caption = "U-matrices of the training rows across beta, with quantization and topographic errors."
        pictures.append(Picture.of(figure, caption))
    return tuple(pictures)
