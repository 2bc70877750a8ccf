"""`somatlas forecast`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from somatlas.cli import options, terminal
from somatlas.cli.options import Format, text_option
from somatlas.cli.repeat import spell_command
from somatlas.cli.results import Results
from somatlas.errors import InputError

_METHOD_HELP = (
    "contradiction, som, ridge, forward, arima, theta, ets, combination, naive or seasonal. [default: the best]"
)
_FORM_HELP = "What the map predicts: remainder, differences, growth, change or level. [default: chosen]"
_MAX_ROWS = 24  # of a table in the terminal


def forecast(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, TSV, xlsx, Parquet or JSON Lines.")],
    column: Annotated[str | None, text_option("COL", "The series. [default: the only column of numbers]")] = None,
    steps: Annotated[int, text_option("N", "How many values to forecast.")] = 1,
    level: Annotated[float, text_option("SHARE", "How many of the values the intervals should hold.")] = 0.9,
    by: Annotated[list[str] | None, text_option("A,B", "The columns that tell several series apart.")] = None,
    method: Annotated[str | None, text_option("NAME", _METHOD_HELP)] = None,
    date: Annotated[str | None, text_option("COL", "The dates or numbers that order it. [default: looked for]")] = None,
    no_date: Annotated[bool, typer.Option("--no-date", help="Keep the order of the rows.")] = False,
    lag: Annotated[int | None, text_option("N", "How many past values to predict from. [default: chosen]")] = None,
    form: Annotated[str | None, text_option("NAME", _FORM_HELP)] = None,
    beta: Annotated[float | None, text_option("B", "How sharply the units respond. [default: chosen]")] = None,
    winners: Annotated[int | None, text_option("N", "The units that speak for a row. [default: chosen]")] = None,
    shape: Annotated[str | None, text_option("6x10", "The map's rows and columns. [default: from the data]")] = None,
    season: Annotated[int | None, text_option("N", "The steps in a season. [default: from the data]")] = None,
    held_out: Annotated[
        float | None, text_option("SHARE", "How much of the end to score on. [default: 0.2 to 0.5]")
    ] = None,
    out: Annotated[Path | None, options.out_option("forecast")] = None,
    file_format: options.TableFormat = Format.csv,
    force: options.Force = False,
    as_json: options.Json = False,
    missing: options.Missing = None,
    seed: options.Seed = 0,
    sheet: options.Sheet = None,
    separator: options.Separator = None,
    encoding: options.Encoding = None,
    header_row: options.HeaderRow = None,
    skip_rows: options.SkipRows = None,
    decimal: options.Decimal = None,
    dates: options.Dates = None,
) -> None:
    """Forecast a column's next values, with intervals, by the method that has done best on it.

    Settings are chosen on the training rows, and the methods are scored from each origin in the held-out end. Writes
    forecast.html, forecast.csv, predictions.csv, errors.csv, trials.csv and model.somatlas.
    """
    if no_date and date is not None:
        raise InputError("Pass --date or --no-date, not both.")
    map_shape = options.parse_shape(shape)
    results = Results(context, [file])

    from somatlas.io.read import read_table

    table = read_table(file, **options.collect_read_options(context))

    from somatlas import Forecast

    model = Forecast(
        column,
        steps=steps,
        level=level,
        method=method,
        by=by or None,
        date=False if no_date else date,
        lag=lag,
        form=form,
        beta=beta,
        n_winners=winners,
        shape=map_shape,
        season=season,
        held_out=held_out,
        missing=missing or None,
        decimal=decimal,
        dates=dates,
        random_state=seed,
    ).fit(table)
    model.notes_ = [*map(terminal.spell, model.notes_)]  # for the page
    page = model._page(None, results.title, spell_command(context))
    results.write(model, page)
    terminal.note(*model.notes_)
    results.report(model, partial(_format_results, model.summary_), model._describe_page())


def _format_results(summary: dict[str, Any]) -> list[str]:
    from somatlas.methods.contradiction.forecast import report

    if "series" in summary:
        header, *rows = report.tabulate_series(summary["series"])
        rest = [f"and {len(rows) - _MAX_ROWS:,} more"] if len(rows) > _MAX_ROWS else []
        return [*terminal.align_table([header, *rows[:_MAX_ROWS]]), *rest, "", summary["verdict"]]
    errors = terminal.align_table(report.tabulate_errors(summary))
    lines = [report.describe_setting(summary), report.describe_errors(summary), "", *errors, "", summary["verdict"]]
    lines.append(report.describe_next_value(summary))
    if summary["steps"] > 1:
        lines += ["", *terminal.align_table(report.tabulate_ahead(summary, _MAX_ROWS))]
    return lines
