"""`Forecast`: everything that `somatlas forecast` does, as an estimator."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from somatlas._core.simd.threads import serial_blas
from somatlas.atlas.base import Assignment
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Quantity, column_from_state, column_state
from somatlas.atlas.encode.options import Missing, match_columns, resolve_missing
from somatlas.atlas.placement import append_results
from somatlas.atlas.workflow import Workflow
from somatlas.errors import InputError, Message, Parameter
from somatlas.estimators import checks
from somatlas.estimators.checks import MatrixLike, RandomState
from somatlas.io.archive import State
from somatlas.io.tables.table import Table
from somatlas.io.words import counted, distinct_names, listed, quoted
from somatlas.methods.contradiction.forecast import report, smoothing
from somatlas.methods.contradiction.forecast.backtest import METHODS
from somatlas.methods.contradiction.forecast.fitted import SeriesModel
from somatlas.methods.contradiction.forecast.fitting import FitOptions, fit_series
from somatlas.methods.contradiction.forecast.lags import FORMS
from somatlas.methods.contradiction.forecast.report import ForecastRun
from somatlas.methods.contradiction.forecast.series import (
    SeriesKey,
    SeriesTable,
    ShortSeriesError,
    TimeSeries,
    load_series_table,
    name_series,
    read_series,
    refuse_reverse_order,
)

_MAX_LAG = 1000
_MAX_STEPS = 10_000


class Forecast(Workflow):
    """The next values of a series, with intervals, by the method that has forecast it best.

    The end of the series is held out, and all settings are chosen before it. From each origin in it, every method
    forecasts `steps` values: contradiction resolution with an RBF layer, three other RBF layers, models of trend and
    season, a combination, and two naive forecasts. The one with the lowest error is fitted again to the whole series.

    A Forecast from `somatlas.load` knows no series. It has `model_`, `som_` and `summary_`, and can `predict`.

    Parameters
    ----------
    column : str, optional
        The series. It is needed if the table has several columns of numbers.
    steps : int, default=1
        How many values to forecast. The methods are scored over as many.
    level : float, default=0.9
        The share of the values that the intervals should hold. From 50 up, it is a percentage.
    method : str, optional
        The method to forecast by, whichever does best: "contradiction", "som", "ridge", "forward", "arima", "theta",
        "ets", "combination", "naive" or "seasonal". "ets" needs the extra ``forecast``.
    by : str or list of str, optional
        The columns that tell several series in one table apart. Each gets a method of its own. The tables then
        begin with those columns, and `next_`, `model_`, `som_` and `predict` give a dict by the series' names.
    date : str or False, optional
        The column of dates, or of numbers such as years, that orders the rows. By default it is looked for. False
        keeps the order of the rows.
    lag : int, optional
        How many past values a row of the map holds.
    form : {"remainder", "differences", "growth", "change", "level"}, optional
        What the map predicts from what: what trend and season leave unexplained, from its last values; the next change
        from the last changes; the same for logarithms; or the next change or the next value from the last values.
    beta, n_winners : optional
        Those of `ContradictionSOM`. Like `lag` and `form`, they are by default chosen on the last fifth of the
        training rows.
    shape : (int, int), optional
        By default a unit for every four training rows, up to about 150. At most 1,000 units.
    season : int, optional
        The steps in a season. By default it follows from the dates, or else from the training rows.
    held_out : float, optional
        The share of the values that is held out. By default a fifth, and up to half for a short series or many `steps`.
    missing, decimal, dates : optional
        As for `Atlas`.
    random_state : int, default=0
        The seed of the maps and the samples.

    Attributes
    ----------
    forecast_ : polars.DataFrame
        For each step ahead, its ``time``, the ``forecast``, and the ``lower`` and ``upper`` end of its interval.
    next_ : float
        The forecast for the step after the last.
    verdict_ : str
        Which method that is by, and whether it beats the naive forecasts, in words.
    errors_ : polars.DataFrame
        For each ``method``, its held-out ``rmse`` and ``mae`` over all origins and steps, the ``ratio`` of the RMSE to
        that of "tomorrow = today", and its ``next`` value.
    predictions_ : polars.DataFrame
        Each step's ``time``, ``value``, ``part`` and ``som_unit``, and each method's forecast: one step ahead for the
        held-out steps, and then for all the steps to come.
    trials_ : polars.DataFrame
        The settings of the map that were tried, and their ``rmse`` on the last fifth of the training rows.
    model_ : RBFRegressor
        The layer of contradiction resolution, fitted to the whole series. `som_` is its map.
    summary_ : dict
        What ``somatlas forecast --json`` prints, the chosen ``method`` and settings included.
    notes_ : list of str
        What was skipped or guessed.

    Examples
    --------
    >>> forecast = Forecast(steps=3, lag=4).fit(np.sin(np.arange(200) / 3))
    >>> forecast.predict().round(2), np.sin(np.arange(200, 203) / 3).round(2)
    (array([-0.64, -0.86, -0.98]), array([-0.64, -0.86, -0.98]))
    """

    _runs: dict[SeriesKey, ForecastRun] | None

    _REPORT = "_runs"

    def __init__(
        self,
        column: str | None = None,
        *,
        steps: int = 1,
        level: float = 0.9,
        method: str | None = None,
        by: str | Sequence[str] | None = None,
        date: str | bool | None = None,
        lag: int | None = None,
        form: str | None = None,
        beta: float | None = None,
        n_winners: int | None = None,
        shape: tuple[int, int] | None = None,
        season: int | None = None,
        held_out: float | None = None,
        missing: Missing | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.column = column
        self.steps = steps
        self.level = level
        self.method = method
        self.by = by
        self.date = date
        self.lag = lag
        self.form = form
        self.beta = beta
        self.n_winners = n_winners
        self.shape = shape
        self.season = season
        self.held_out = held_out
        self.missing = missing
        self.decimal = decimal
        self.dates = dates
        self.random_state = random_state

    def fit(self, X: MatrixLike, y: None = None) -> Self:
        """Choose the settings, score every method over the held-out end, and forecast by the best.

        Parameters
        ----------
        X : 1-D array, Series, data frame, dict of columns or path
        y : ignored
        """
        options = self._check_options()
        table = load_series_table(X)
        reader = CellReader(table, self.decimal, self.dates, missing=resolve_missing(self.missing, table))
        source = read_series(reader, self.column, self.date, match_columns(table, self.by or [], "by"))
        runs: dict[SeriesKey, ForecastRun] = {}
        notes: dict[SeriesKey, list[str]] = defaultdict(list)
        for key in source.groups:
            with _name_failing_series(key, notes), serial_blas():
                runs[key] = fit_series(source.extract(key, options.steps), options)
                notes[key] += runs[key].series.notes
        if not runs:
            raise InputError(f"Every series is too short. {_merge_notes(notes)[0]}")

        date = source.times.column if source.times else None
        self._set_fitted({key: run.model for key, run in runs.items()}, source.column, date, source.by, runs)
        self._layout = table.layout
        self.forecast_ = self._stack({key: run.tabulate_forecast() for key, run in runs.items()})
        self.errors_ = self._stack({key: run.tabulate_methods() for key, run in runs.items()})
        self.predictions_ = self._stack({key: run.tabulate_steps() for key, run in runs.items()})
        self.trials_ = self._stack({key: run.trials for key, run in runs.items()})
        summaries = {key: run.summarize() for key, run in runs.items()}
        self.summary_ = self._summarize_groups(summaries, source) if source.by else summaries[()]
        self.next_ = self._collect(summaries, lambda summary: summary["next"])
        self.verdict_ = self.summary_["verdict"]
        self.notes_ = [*source.notes, *_merge_notes(notes)]
        if not options.with_smoothing:
            self.notes_.append(f"Exponential smoothing was not among the methods. {smoothing.INSTALL}")
        return self

    def predict(self, X: MatrixLike | None = None, steps: int | None = None) -> np.ndarray | dict[str, np.ndarray]:
        """Return the next values, by the method that the fit chose for its own `steps`.

        Parameters
        ----------
        X : 1-D array, Series, data frame, dict of columns or path, optional
            The series to go on from. By default the fitted one.
        steps : int, optional
            How many values to return. By default as many as in the fit.
        """
        check_is_fitted(self)
        horizon = _check_between(self.steps if steps is None else steps, 1, _MAX_STEPS, "steps")
        forecasts = {
            key: self._models[key].forecast(series.values, np.array([len(series.values)]), horizon)
            for key, series in self._find_series(X).items()
        }
        return self._collect(forecasts, lambda forecast: forecast[0])

    def predict_interval(self, X: MatrixLike | None = None) -> pl.DataFrame:
        """Return the next values with their times and intervals, as `forecast_` has them.

        Parameters
        ----------
        X : 1-D array, Series, data frame, dict of columns or path, optional
            The series to go on from. By default the fitted one.
        """
        check_is_fitted(self)
        return self._stack(
            {
                key: report.tabulate_interval(series, self._models[key].forecast_interval(series.values))
                for key, series in self._find_series(X).items()
            }
        )

    def _check_options(self) -> FitOptions:
        level, held_out = self.level, self.held_out
        if not isinstance(level, Real) or not (0 < float(level) < 1 or 50 <= float(level) < 100):
            raise InputError(Parameter("level"), f" must be a share such as 0.9, or 50 to 99.9 percent; got {level!r}.")
        if held_out is not None and not (isinstance(held_out, Real) and 0 < float(held_out) <= 0.5):
            raise InputError(Parameter("held_out"), f" must be a share above 0 and at most 0.5; got {held_out!r}.")
        if self.method is not None:
            checks.check_choice(self.method, METHODS, "method")
        if self.form is not None:
            checks.check_choice(self.form, FORMS, "form")
        with_smoothing = smoothing.can_fit_smoothing()
        if self.method == "ets" and not with_smoothing:
            raise InputError(Parameter("method", "ets"), f" needs statsmodels. {smoothing.INSTALL}")
        return FitOptions(
            steps=_check_between(self.steps, 1, _MAX_STEPS, "steps"),
            level=float(level) / 100 if level > 1 else float(level),
            method=self.method,
            lag=None if self.lag is None else _check_between(self.lag, 1, _MAX_LAG, "lag"),
            form=self.form,
            beta=self.beta,
            n_winners=self.n_winners,
            shape=self.shape,
            season=None if self.season is None else checks.check_count(self.season, 2, "season"),
            held_out=held_out,
            with_smoothing=with_smoothing,
            seed=int(checks.check_generator(self.random_state).integers(2**31)),
        )

    def _set_fitted(
        self,
        models: dict[SeriesKey, SeriesModel],
        column: Quantity,
        date: Quantity | None,
        by: list[str],
        runs: dict[SeriesKey, ForecastRun] | None,
    ) -> None:
        self._models = models
        self._runs = runs
        self._column, self._date, self._by = column, date, by
        self.model_ = self._collect(models, lambda model: model.lag_model.layer)
        self.som_ = self._collect(models, lambda model: model.lag_model.layer.som_)

    def _collect(self, results: dict[SeriesKey, Any], pick: Callable[[Any], object]) -> Any:
        """Return what `pick` takes from the one series' result, or a dict of that by the series' names."""
        return {name_series(key): pick(result) for key, result in results.items()} if self._by else pick(results[()])

    def _stack(self, frames: dict[SeriesKey, pl.DataFrame]) -> pl.DataFrame:
        """Return the series' tables as one, after the columns that tell them apart."""
        stacked = pl.concat(frames.values(), how="diagonal_relaxed")
        if not self._by:
            return stacked
        names = distinct_names([*stacked.columns, *self._by])[stacked.width :]
        keys = pl.DataFrame(list(frames), dict.fromkeys(names, pl.String), orient="row")
        return keys[np.repeat(np.arange(len(frames)), [frame.height for frame in frames.values()])].hstack(stacked)

    def _summarize_groups(self, summaries: dict[SeriesKey, report.Summary], source: SeriesTable) -> report.Summary:
        first = next(iter(summaries.values()))
        named = self._collect(summaries, dict)
        return {
            **{name: first[name] for name in ("column", "date", "steps", "level")},
            "by": self._by,
            "rows": sum(summary["rows"] for summary in summaries.values()),
            "verdict": report.write_group_verdict(named),
            "series": named,
            "left_out": [name_series(key) for key in source.groups if key not in summaries],
        }

    def _find_series(self, X: MatrixLike | None) -> dict[SeriesKey, TimeSeries]:
        """Return the series of `X`, or else the fitted ones. Those that cannot be forecast give a warning."""
        if X is None and self._runs is None:
            raise InputError("A loaded Forecast does not hold its series. Pass it: predict(X).")
        if X is None and self._runs is not None:
            return {key: run.series for key, run in self._runs.items()}
        series, _, skipped = self._read_new_series(load_series_table(X, self._layout), self.decimal, self.dates)
        for note in skipped:
            warnings.warn(note, stacklevel=3)
        return series

    def _read_new_series(
        self, table: Table, decimal: str | None, dates: str | None
    ) -> tuple[dict[SeriesKey, TimeSeries], list[str], list[str]]:
        """Read series as the fitted ones were read. Return them, notes on them, and notes on those left out.

        A lone column is taken whatever its name.
        """
        reader = CellReader(table, decimal, dates)
        if len(table.names) == 1 and not self._by:
            source = read_series(reader, replace(self._column, name=table.names[0]), False)
        else:
            source = read_series(reader, self._column, self._date or False, self._by)
            source.respell(self._models)
        if self.date is None and self._date is None:
            labels = [name for name in table.names if name not in (source.column.name, *source.by)]
            refuse_reverse_order(reader, labels, max(source.groups.values(), key=len), "Put the latest row last.")
        found: dict[SeriesKey, TimeSeries] = {}
        skipped: dict[SeriesKey, list[str]] = defaultdict(list)
        for key in source.groups:
            if (model := self._models.get(key)) is None:
                skipped[key].append("No forecast, as the model was not fitted to it.")
                continue
            with _name_failing_series(key, skipped):
                series = source.extract(key, 1 if model.widths is None else len(model.widths), model.has_calendar)
                if len(series.values) < (needed := max(model.first_step, model.min_steps)):
                    cause = f"The series has {counted(len(series.values), 'value')}, and the model needs the last"
                    raise ShortSeriesError(f"{cause} {needed:,}.")
                found[key] = series
        if not found:
            raise InputError(f"No series can be forecast. {_merge_notes(skipped)[0]}")
        notes = _merge_notes({key: series.notes for key, series in found.items()})
        return found, [*source.notes, *notes], _merge_notes(skipped)

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> Assignment:
        """Return the rows, each with the unit of its series up to it and the forecast for the step after it."""
        found, notes, skipped = self._read_new_series(table, decimal, dates)
        units, forecasts = np.full(table.frame.height, -1), np.full(table.frame.height, np.nan)
        for key, series in found.items():
            model = self._models[key]
            has_window = series.index.steps + 1 >= model.first_step
            rows = series.rows[has_window]
            origins = series.index.steps[has_window] + 1
            units[rows] = model.find_units(series.values)[origins]
            forecasts[rows] = model.forecast(series.values, origins, 1)[:, 0]
        columns = pl.DataFrame({"som_unit": units, "som_next": forecasts}, nan_to_null=True)
        placed, renamed = append_results(table, columns, lacking=None)
        return placed, [*notes, *skipped, *renamed]

    def _describe_page(self) -> str:
        times = f" and their times from {quoted(self._date.name)}" if self._date else ""
        values = f"all {counted(self.summary_['rows'], 'value')} of the column {quoted(self._column.name)}"
        if self._by:
            names = listed([*map(quoted, self._by)])
            return f"The page draws the latest values of {quoted(self._column.name)}{times}, named by {names}."
        return f"The page draws {values}{times}, and holds no other column."

    def _page(self, title: str | None, source: str = "", command: str = "") -> str:
        from somatlas.methods.contradiction.forecast import page  # which brings in matplotlib

        if self._runs is None:
            raise InputError("A loaded Forecast does not hold its series, so it has no page. Fit it again.")
        title = title or f"Forecast of {self._column.name}"
        if self._by:
            return page.render_groups(self._collect(self._runs, lambda run: run), self.notes_, title, source, command)
        return page.render_forecast(self._runs[()], self.notes_, title, source, command)

    def _to_state(self) -> State:
        check_is_fitted(self)
        columns = [column and column_state(column) for column in (self._column, self._date)]
        state = super()._to_state() | {"columns": columns, "summary": self.summary_}
        if not self._by:
            return state | self._models[()].to_state()
        series = [{"key": list(key), **model.to_state()} for key, model in self._models.items()]
        return state | {"by": self._by, "series": series}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        forecast = super()._from_state(state)
        by = [str(name) for name in state.get("by", [])]
        stored = {tuple(map(str, each["key"])): each for each in state["series"]} if by else {(): state}
        if not stored or any(len(key) != len(by) for key in stored):
            raise InputError("its series do not match the columns that name them")
        models = {key: SeriesModel.from_state(each) for key, each in stored.items()}
        column, date = state["columns"]
        forecast._set_fitted(models, _restore_column(column), date and _restore_column(date), by, None)
        forecast.summary_ = dict(state["summary"])
        return forecast


@contextmanager
def _name_failing_series(key: SeriesKey, notes: dict[SeriesKey, list[str]]) -> Iterator[None]:
    """Among several series, note one that is too short and go on, and name the one that has any other fault."""
    try:
        yield
    except InputError as error:
        if not key:
            raise
        if not isinstance(error, ShortSeriesError):
            raise InputError(f"In the series {quoted(name_series(key))}: ", *error.args) from error
        notes[key].append(Message("No forecast. ", *error.args))


def _merge_notes(notes: dict[SeriesKey, list[str]]) -> list[str]:
    """Return each distinct note once, after the names of the series that it is about."""
    keys: dict[str, list[SeriesKey]] = defaultdict(list)
    for key, own in notes.items():
        for note in own:
            keys[note].append(key)
    return [
        Message(f"Series {listed([quoted(name_series(key)) for key in about], 5)}: ", note) if about[0] else note
        for note, about in keys.items()
    ]


def _check_between(value: int, low: int, high: int, name: str) -> int:
    if checks.check_count(value, low, name) > high:
        raise InputError(Parameter(name), f" must be at most {high:,}; got {value:,}.")
    return int(value)


def _restore_column(state: State | list[str | None]) -> Quantity:
    if isinstance(state, list):  # as the first release stored it
        fields = dict(zip(("name", "kind", "unit", "date_order"), state, strict=True))
        state = column_state(Quantity("", version=1)) | fields
    column = column_from_state(state)
    if not isinstance(column, Quantity):
        raise InputError("its column does not hold numbers")
    return column
