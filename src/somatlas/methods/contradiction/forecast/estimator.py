"""`Forecast`: everything that `somatlas forecast` does, as an estimator."""

import math
from dataclasses import replace
from numbers import Real
from typing import Self

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from somatlas.atlas.base import Assignment
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Quantity, column_from_state, column_state
from somatlas.atlas.encode.options import Missing, resolve_missing
from somatlas.atlas.placement import append_results
from somatlas.atlas.workflow import Workflow
from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.checks import MatrixLike, RandomState
from somatlas.estimators.storage import restore
from somatlas.grid import Grid
from somatlas.io.archive import State
from somatlas.io.tables.table import Table
from somatlas.io.words import counted, quoted
from somatlas.methods.contradiction.estimator import count_default_winners
from somatlas.methods.contradiction.forecast import models
from somatlas.methods.contradiction.forecast.lags import FORMS, LagEmbedding, detect_season, drop_spikes, fill_forward
from somatlas.methods.contradiction.forecast.models import ForecastSetting, LagModel, SettingSearch, fit_lag_model
from somatlas.methods.contradiction.forecast.report import ForecastRun
from somatlas.methods.contradiction.forecast.series import (
    TimeSeries,
    load_series_table,
    read_series,
    refuse_reverse_order,
)
from somatlas.methods.contradiction.rbf.estimators import RBFRegressor

_MIN_TRAINING, _MIN_HELD_OUT = 16, 4
_MAX_LAG, _MAX_UNITS, _MAX_STEPS = 1000, 1000, 10_000


class Forecast(Workflow):
    """A series' next value, by contradiction resolution with an RBF layer, and how well that has worked.

    The end of the series is held out. All settings are chosen before it, and on it the model's errors one step ahead
    are set beside those of a plain SOM, ridge RBF, forward selection, "tomorrow = today" and "same as last season".
    The models are then fitted again to the whole series, for the next value.

    A Forecast from `somatlas.load` knows no series. It has `model_`, `som_` and `summary_`, and can `predict`.

    Parameters
    ----------
    column : str, optional
        The series. It is needed if the table has several columns of numbers.
    date : str or False, optional
        The column of dates, or of numbers such as years, that orders the rows. By default it is looked for. False
        keeps the order of the rows.
    lag : int, optional
        How many past values a row holds.
    form : {"level", "change", "differences", "growth"}, optional
        What is predicted from what: the next value or the next change from the last values, the next change from the
        last changes, or the same for logarithms.
    beta, n_winners : optional
        Those of `ContradictionSOM`. Like `lag` and `form`, they are by default chosen on the last fifth of the
        training rows.
    shape : (int, int), optional
        By default a unit for every four training rows, up to about 150. At most 1,000 units.
    season : int, optional
        The steps in a season. By default it follows from the dates, or else from the training rows.
    held_out : float, default=0.2
        The share of the values that is held out.
    missing, decimal, dates : optional
        As for `Atlas`.
    random_state : int, default=0
        The seed of the maps and the samples.

    Attributes
    ----------
    next_ : float
        The value at the step after the last.
    verdict_ : str
        Whether any model beats the naive forecasts, in words.
    errors_ : polars.DataFrame
        For each ``method``, its held-out ``rmse`` and ``mae``, the ``ratio`` of the RMSE to that of "tomorrow = today",
        and its ``next`` value.
    predictions_ : polars.DataFrame
        Each step's ``time``, ``value``, ``part`` and ``som_unit``, and each method's forecast for the held-out steps
        and the next.
    trials_ : polars.DataFrame
        The settings that were tried, and their ``rmse`` on the last fifth of the training rows.
    model_ : RBFRegressor
        Fitted to the whole series. `som_` is its map.
    summary_ : dict
        What ``somatlas forecast --json`` prints, the chosen settings included.
    notes_ : list of str
        What was skipped or guessed.

    Examples
    --------
    >>> forecast = Forecast(lag=4).fit(np.sin(np.arange(200) / 3))
    >>> round(forecast.next_, 3), round(float(np.sin(200 / 3)), 3)
    (-0.639, -0.639)
    """

    _run: ForecastRun | None

    _REPORT = "_run"

    def __init__(
        self,
        column: str | None = None,
        *,
        date: str | bool | None = None,
        lag: int | None = None,
        form: str | None = None,
        beta: float | None = None,
        n_winners: int | None = None,
        shape: tuple[int, int] | None = None,
        season: int | None = None,
        held_out: float = 0.2,
        missing: Missing | None = None,
        decimal: str | None = None,
        dates: str | None = None,
        random_state: RandomState = 0,
    ) -> None:
        self.column = column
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
        """Choose the settings, score every method on the held-out end, and forecast the next value.

        Parameters
        ----------
        X : 1-D array, Series, data frame, dict of columns or path
        y : ignored
        """
        seed = int(checks.check_generator(self.random_state).integers(2**31))
        table = load_series_table(X)
        reader = CellReader(table, self.decimal, self.dates, missing=resolve_missing(self.missing, table))
        series = read_series(reader, self.column, self.date)
        values = series.values
        training, held_out = self._split_steps(series)
        # The held-out values have no say in any setting, but to rule out logarithms.
        seen, seen_steps = drop_spikes(values[: held_out[0]], training)
        season = self._choose_season(series.index.season, seen)
        search = SettingSearch(seen, seen_steps, seed)
        setting = self._choose_setting(search, len(seen_steps), season, positive=np.nanmin(values) > 0)

        whole, all_steps = drop_spikes(values, np.append(training, held_out))
        next_step = np.array([len(values)])
        forecasts, refitted = {}, {}
        for method, centers in setting.make_centers().items():
            tested = fit_lag_model(centers, setting.embedding, seen, seen_steps, seed)
            refitted[method] = fit_lag_model(centers, setting.embedding, whole, all_steps, seed, tested.layer.spread_)
            forecasts[method] = np.append(tested.predict(values, held_out), refitted[method].predict(values, next_step))
        for method, shift in {"naive": 1, "seasonal": season}.items():
            if shift is not None:
                forecasts[method] = fill_forward(values)[np.append(held_out, next_step) - shift]

        trials = [(*tried[:4], models.compute_rmse(errors)) for tried, errors in search.errors.items()]
        self.trials_ = pl.DataFrame(trials, [*ForecastSetting._fields[:4], "rmse"], orient="row")
        run = ForecastRun(series, setting, season, refitted["contradiction"], held_out, forecasts, self.trials_)
        self._set_fitted(run.model, series.column, series.date, run)
        self._layout = table.layout
        self.errors_ = run.tabulate_methods()
        self.predictions_ = run.tabulate_steps()
        self.summary_ = run.summarize()
        self.next_, self.verdict_, self.notes_ = self.summary_["next"], self.summary_["verdict"], series.notes
        return self

    def predict(self, X: MatrixLike | None = None, steps: int = 1) -> np.ndarray:
        """Return the next values. Each after the first builds on the earlier ones, which no held-out error covers.

        Parameters
        ----------
        X : 1-D array, Series, data frame, dict of columns or path, optional
            The series to go on from. By default the fitted one.
        steps : int, default=1
            How many values to return.
        """
        check_is_fitted(self)
        _check_between(steps, 1, _MAX_STEPS, "steps")
        if X is not None:
            series = self._read_new_series(load_series_table(X, self._layout), self.decimal, self.dates)
        elif self._run is not None:
            series = self._run.series
        else:
            raise InputError("A loaded Forecast does not hold its series. Pass it: predict(X).")
        window = self._model.embedding.first_step
        values = fill_forward(series.values)[-window:]
        for _ in range(steps):
            values = np.append(values, self._model.predict(values[-window:], np.array([window])))
        return values[window:]

    def _split_steps(self, series: TimeSeries) -> tuple[np.ndarray, np.ndarray]:
        """Return the steps to train on and those to hold out. The first has nothing before it, and is in neither."""
        if not isinstance(self.held_out, Real) or not 0 < float(self.held_out) <= 0.5:
            raise InputError(Parameter("held_out"), f" must be a share above 0 and at most 0.5; got {self.held_out!r}.")
        steps = np.flatnonzero(~np.isnan(series.values))[1:]
        lag = 1 if self.lag is None else _check_between(self.lag, 1, _MAX_LAG, "lag")
        n_held_out = max(_MIN_HELD_OUT, round(self.held_out * len(steps)))
        min_training = max(_MIN_TRAINING + lag, 2 * lag)  # half of them must lie past the lag
        if len(steps) - n_held_out < min_training:
            needed = 1 + max(min_training + _MIN_HELD_OUT, math.ceil(min_training / (1 - self.held_out)))
            raise InputError(
                f"The column {quoted(series.column.name)} has {counted(len(steps) + 1, 'value')}. A forecast"
                f"{'' if self.lag is None else f' with a lag of {lag}'} needs about {needed:,} or more."
            )
        return steps[:-n_held_out], steps[-n_held_out:]

    def _choose_season(self, by_dates: int | None, seen: np.ndarray) -> int | None:
        if self.season is None:
            return by_dates if by_dates and by_dates <= len(seen) else detect_season(seen)
        season = checks.check_count(self.season, 2, "season")
        if season > len(seen):
            cause = f" is longer than the {len(seen):,} steps before the held-out end."
            raise InputError(Parameter("season", season), cause)
        return season

    def _choose_setting(
        self, search: SettingSearch, n_rows: int, season: int | None, positive: bool
    ) -> ForecastSetting:
        """Search among the candidates for each setting that was not given."""
        if self.form is not None:
            checks.check_choice(self.form, FORMS, "form")
        forms = [self.form] if self.form else [form for form in FORMS if positive or form != "growth"]
        lags = models.choose_lags(n_rows, season) if self.lag is None else [int(self.lag)]
        grid = Grid(models.choose_shape(n_rows) if self.shape is None else self.shape)
        if grid.n_units > _MAX_UNITS:
            cause = f" must have at most {_MAX_UNITS:,} units for a forecast; got {grid.n_units:,}."
            raise InputError(Parameter("shape"), cause)
        betas = models.BETAS if self.beta is None else [checks.check_positive(self.beta, "beta")]
        default = count_default_winners(grid.n_units)
        counts = [2, max(3, default // 3), default] if self.n_winners is None else [self.n_winners]
        winners = sorted({min(checks.check_count(count, 1, "n_winners"), grid.n_units) for count in counts})
        start = ForecastSetting(forms[0], lags[0], float(self.beta or 10), winners[-1], grid.shape)
        return search.run(start, forms, lags, betas, winners)

    def _set_fitted(self, model: LagModel, column: Quantity, date: Quantity | None, run: ForecastRun | None) -> None:
        self._model, self._run = model, run
        self._column, self._date = column, date
        self.model_, self.som_ = model.layer, model.layer.som_

    def _read_new_series(self, table: Table, decimal: str | None, dates: str | None) -> TimeSeries:
        """Read another series as the fitted one was read. A lone column is taken whatever its name."""
        reader = CellReader(table, decimal, dates)
        if len(table.names) == 1:
            series = read_series(reader, replace(self._column, name=table.names[0]), False)
        else:
            series = read_series(reader, self._column, self._date or False)
        if self.date is None and self._date is None:
            refuse_reverse_order(reader, series.column, "Put the latest row last.")
        n_values, window = len(series.values), self._model.embedding.first_step
        if n_values < window:
            raise InputError(f"The series has {counted(n_values, 'value')}, and the model needs the last {window}.")
        return series

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> Assignment:
        """Return the rows, each with the unit of the series up to it and the forecast for the step after it."""
        series = self._read_new_series(table, decimal, dates)
        has_window = series.index.steps + 1 >= self._model.embedding.first_step
        rows, next_steps = series.rows[has_window], series.index.steps[has_window] + 1
        units, forecasts = np.full(table.frame.height, -1), np.full(table.frame.height, np.nan)
        units[rows] = self._model.find_units(series.values)[next_steps]
        forecasts[rows] = self._model.predict(series.values, next_steps)
        columns = pl.DataFrame({"som_unit": units, "som_next": forecasts}, nan_to_null=True)
        placed, notes = append_results(table, columns, lacking=None)
        return placed, [*series.notes, *notes]

    def _describe_page(self) -> str:
        times = f" and their times from {quoted(self._date.name)}" if self._date else ""
        values = f"all {counted(self.summary_['rows'], 'value')} of the column {quoted(self._column.name)}"
        return f"The page draws {values}{times}, and holds no other column."

    def _page(self, title: str | None, source: str = "", command: str = "") -> str:
        from somatlas.methods.contradiction.forecast.page import render_forecast  # which brings in matplotlib

        if self._run is None:
            raise InputError("A loaded Forecast does not hold its series, so it has no page. Fit it again.")
        return render_forecast(self._run, title, source, command)

    def _to_state(self) -> State:
        check_is_fitted(self)
        columns = [column and column_state(column) for column in (self._column, self._date)]
        fitted = {"lagged": list(self._model.embedding), "layer": self.model_._to_state(), "columns": columns}
        return super()._to_state() | fitted | {"summary": self.summary_}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        forecast = super()._from_state(state)
        embedding, layer = LagEmbedding(*state["lagged"]), restore(state["layer"], RBFRegressor)
        checks.check_choice(embedding.form, FORMS, "its form")
        lag = checks.check_count(embedding.lag, 1, "its lag")
        if lag != layer.n_features_in_ or layer.coef_.ndim != 1 or not layer.som_:
            raise InputError("its lag does not match its map")
        column, date = state["columns"]
        forecast._set_fitted(LagModel(embedding, layer), _restore_column(column), date and _restore_column(date), None)
        forecast.summary_ = dict(state["summary"])
        return forecast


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
