"""The Forecast: everything that `somatlas forecast` does, as an estimator."""

from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import polars as pl
from sklearn.utils.validation import check_is_fitted

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import QUANTITIES, Quantity
from somatlas.atlas.placement import append_places
from somatlas.atlas.workflow import Workflow
from somatlas.estimators import checks
from somatlas.estimators.storage import restore
from somatlas.grid import Grid
from somatlas.io.archive import State
from somatlas.io.tables.dates import ORDERS
from somatlas.io.tables.table import Table
from somatlas.io.words import counted, quoted
from somatlas.methods.contradiction.forecast import models
from somatlas.methods.contradiction.forecast.lagged import FORMS, Lagged, carried, learnable, season_of
from somatlas.methods.contradiction.forecast.models import Choice, Model, Setting
from somatlas.methods.contradiction.forecast.series import Series, read_series, table_of
from somatlas.methods.contradiction.forecast.times import refuse_backwards
from somatlas.methods.contradiction.forecast.verdict import judge
from somatlas.methods.contradiction.rbf.estimators import RBFRegressor
from somatlas.methods.contradiction.training import usual_winners

_FEWEST_TRAINING, _FEWEST_HELD = 16, 4
_MOST_LAG, _MOST_UNITS, _MOST_STEPS = 1000, 1000, 10_000


class Forecast(Workflow):
    """A series' next value, by contradiction resolution with an RBF layer, and how well that has worked.

    The end of the series is held out. All settings are chosen before it, and on it the model's errors one step ahead
    are set beside those of a plain SOM, ridge RBF, forward selection, "tomorrow = today" and "same as last season".
    The models are then fitted again to the whole series, for the next value.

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
    decimal, dates : optional
        As for `Atlas`.
    random_state : int, default=0

    Attributes
    ----------
    next_ : float
        The value at the step after the last.
    verdict_ : str
        Whether any model beats the naive forecasts, in words.
    errors_ : polars.DataFrame
        For each `method`, its held-out `rmse` and `mae`, the `ratio` of the RMSE to that of "tomorrow = today", and
        its `next` value.
    predictions_ : polars.DataFrame
        Each step's `time`, `value`, `part` and `som_unit`, and each method's forecast for the held-out steps and the
        next.
    trials_ : polars.DataFrame
        The settings that were tried, and their `rmse` on the last fifth of the training rows.
    model_ : RBFRegressor
        Fitted to the whole series. `som_` is its map.
    summary_ : dict
        What ``somatlas forecast --json`` prints, the chosen settings included.
    notes_ : list of str
        What was skipped or guessed.

    A Forecast from `somatlas.load` knows no series. It has `model_`, `som_` and `summary_`, and can `predict`.

    Examples
    --------
    >>> forecast = Forecast(lag=4).fit(np.sin(np.arange(200) / 3))
    >>> round(forecast.next_, 3), round(float(np.sin(200 / 3)), 3)
    (-0.639, -0.639)
    """

    _series: Series | None

    _REPORT = "_series"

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
        decimal: str | None = None,
        dates: str | None = None,
        random_state: Any = 0,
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
        self.decimal = decimal
        self.dates = dates
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """Choose the settings, score every method on the held-out end, and forecast the next value.

        Parameters
        ----------
        X : 1-D array, Series, data frame, dict of columns or path
        y : ignored
        """
        seed = int(checks.check_generator(self.random_state).integers(2**31))
        series = read_series(CellReader(table_of(X), self.decimal, self.dates), self.column, self.date)
        values, (training, held) = series.values, self._split(series)
        # The held-out values have no say in any setting, but to rule out logarithms.
        (seen, learned), whole = learnable(values[: held[0]], training), learnable(values, np.append(training, held))
        season, choice = self._season(series, seen), Choice(seen, learned, seed)
        setting = self._choose(choice, len(learned), season, positive=np.nanmin(values) > 0)

        end = np.array([len(values)])
        forecasts, finals = {}, {}
        for method, centres in setting.centres().items():
            tested = Model.fit(centres, setting.lagged, seen, learned, seed)
            finals[method] = Model.fit(centres, setting.lagged, *whole, seed, tested.layer.spread_)
            forecasts[method] = np.append(tested.predict(values, held), finals[method].predict(values, end))
        for method, back in {"naive": 1, "seasonal": season}.items():
            if back is not None:
                forecasts[method] = carried(values)[np.append(held, end) - back]

        self._adopt(finals["contradiction"], series.column, series.date)
        self._series, self._setting, self._held = series, setting, held
        self.trials_ = pl.DataFrame(
            [
                {name: getattr(tried, name) for name in Setting._fields[:4]} | {"rmse": models.rmse(errors)}
                for tried, errors in choice.errors.items()
            ]
        )
        self._describe(forecasts, season, len(training))
        return self

    def predict(self, X: Any = None, steps: int = 1) -> np.ndarray:
        """The next values of the fitted series, or of the series `X`, shape (steps,).

        Each forecast after the first builds on the earlier ones. The held-out errors say nothing about those.
        """
        check_is_fitted(self)
        if checks.check_count(steps, 1, "steps") > _MOST_STEPS:
            raise ValueError(f"steps must be at most {_MOST_STEPS:,}; got {steps:,}.")
        if X is None and self._series is None:
            raise ValueError("A loaded Forecast does not hold its series. Pass it: predict(X).")
        series = self._series if X is None and self._series else self._read(table_of(X), self.decimal, self.dates)
        first = self._model.lagged.first
        values = carried(series.values)[-first:]
        for _ in range(steps):
            values = np.append(values, self._model.predict(values[-first:], np.array([first])))
        return values[first:]

    def _page(self, title: str | None, source: str = "", command: str = "") -> str:
        from somatlas.methods.contradiction.forecast.view import page_of  # which brings in matplotlib

        return page_of(self, title, source, command)

    def _split(self, series: Series) -> tuple[np.ndarray, np.ndarray]:
        """The steps to learn from and those to hold out. The first has nothing before it, and is in neither."""
        if not isinstance(self.held_out, Real) or not 0 < float(self.held_out) <= 0.5:
            raise ValueError(f"held_out must be a share above 0 and at most 0.5; got {self.held_out!r}.")
        steps = np.flatnonzero(~np.isnan(series.values))[1:]
        lag = 1 if self.lag is None else checks.check_count(self.lag, 1, "lag")
        if lag > _MOST_LAG:
            raise ValueError(f"lag must be at most {_MOST_LAG:,}; got {lag:,}.")
        n_held = max(_FEWEST_HELD, round(self.held_out * len(steps)))
        # The rows that choose the settings are the last fifth, so half of the others must be past the lag.
        if len(steps) - n_held < max(_FEWEST_TRAINING + lag, 2 * lag):
            least = max(_FEWEST_TRAINING + lag, 2 * lag)
            raise ValueError(
                f"The column {quoted(series.column.name)} has {counted(len(steps) + 1, 'value')}. A forecast"
                f"{'' if self.lag is None else f' with a lag of {lag}'} needs about "
                f"{1 + max(least + _FEWEST_HELD, int(np.ceil(least / (1 - self.held_out)))):,} or more."
            )
        return steps[:-n_held], steps[-n_held:]

    def _season(self, series: Series, seen: np.ndarray) -> int | None:
        if self.season is None:
            by_dates = series.clock.season
            return by_dates if by_dates and by_dates <= len(seen) else season_of(seen)
        if checks.check_count(self.season, 2, "season") > len(seen):
            raise ValueError(
                f"A season of {self.season:,} steps is longer than the {len(seen):,} before the held-out end."
            )
        return int(self.season)

    def _choose(self, choice: Choice, n_rows: int, season: int | None, positive: bool) -> Setting:
        if self.form is not None:
            checks.check_choice(self.form, FORMS, "form")
        forms = [self.form] if self.form else [form for form in FORMS if positive or form != "growth"]
        lags = models.suitable_lags(n_rows, season) if self.lag is None else [int(self.lag)]
        grid = Grid(models.suitable_shape(n_rows) if self.shape is None else self.shape)
        if grid.n_units > _MOST_UNITS:
            raise ValueError(f"shape must have at most {_MOST_UNITS:,} units for a forecast; got {grid.n_units:,}.")
        usual = usual_winners(grid.n_units)
        betas = models.BETAS if self.beta is None else [checks.check_positive(self.beta, "beta")]
        given = None if self.n_winners is None else checks.check_count(self.n_winners, 1, "n_winners")
        winners = sorted({min(count, grid.n_units) for count in ([given] if given else [2, max(3, usual // 3), usual])})
        start = Setting(forms[0], lags[0], float(self.beta or 10), winners[-1], grid.shape)
        return choice.choose(forms, lags, betas, winners, start)

    def _adopt(self, model: Model, column: Quantity, date: Quantity | None) -> None:
        """Take on what a model file holds too."""
        self._model, self._column, self._date = model, column, date
        self.model_, self.som_ = model.layer, model.layer.som_
        self._series = None

    def _describe(self, forecasts: dict[str, np.ndarray], season: int | None, n_training: int) -> None:
        """Work out the tables. Each method's `forecasts` are for the held-out steps and then the next."""
        series, held = self._fitted_series(), self._held
        values, times = series.values, series.clock.column()
        errors = {method: found[:-1] - values[held] for method, found in forecasts.items()}
        rmse = {method: models.rmse(found) for method, found in errors.items()}
        self.errors_ = pl.DataFrame(
            {
                "method": list(errors),
                "rmse": list(rmse.values()),
                "mae": [np.abs(found).mean() for found in errors.values()],
                "ratio": pl.Series(
                    [e / rmse["naive"] if rmse["naive"] else None for e in rmse.values()], dtype=pl.Float64
                ),
                "next": [found[-1] for found in forecasts.values()],
            }
        )
        steps = np.arange(len(values) + 1)
        parts = np.array(["training", "held out", "next"])[np.searchsorted([held[0], len(values)], steps, "right")]
        columns: dict[str, Any] = {
            "time": times,
            "value": np.append(values, np.nan),
            "part": parts,
            "som_unit": self._units(values),
        }
        for method, found in forecasts.items():
            columns[method] = np.full(len(steps), np.nan)
            columns[method][np.append(held, len(values))] = found
        self.predictions_ = pl.DataFrame(columns, nan_to_null=True)
        verdict = judge(errors)
        self.next_, self.verdict_, self.notes_ = float(forecasts["contradiction"][-1]), verdict.text, series.notes
        self.summary_: dict[str, Any] = {
            "column": series.column.name,
            "date": series.date and series.date.name,
            "rows": n_training + len(held) + 1,
            "held_out_rows": len(held),
            **self._setting._asdict(),
            "shape": list(self._setting.shape),
            "season": season,
            "rmse": rmse,
            "best": verdict.best,
            "beats_naive": verdict.beats_naive,
            "verdict": verdict.text,
            "next": self.next_,
            "next_time": series.clock.spell(-1) if series.clock.regular else None,
            "next_by_method": {method: float(found[-1]) for method, found in forecasts.items()},
        }

    def _fitted_series(self) -> Series:
        if self._series is None:
            raise ValueError("A loaded Forecast does not hold its series, so it has no page. Fit it again.")
        return self._series

    def _units(self, values: np.ndarray) -> np.ndarray:
        """The unit of each step's row, and of the next step's; -1 for the first few, which have none."""
        lagged = self._model.lagged
        rows = lagged.rows(values, np.arange(lagged.first, len(values) + 1))
        return np.append(np.full(lagged.first, -1), self.som_.predict(rows))

    def _read(self, table: Table, decimal: str | None, dates: str | None) -> Series:
        """Another series, read as the fitted one was. A lone column is taken whatever its name."""
        alone, first = table.frame.width == 1, self._model.lagged.first
        column = replace(self._column, name=table.frame.columns[0]) if alone else self._column
        reader = CellReader(table, decimal, dates)
        series = read_series(reader, column, False if alone else self._date or False)
        if self.date is None and self._date is None:
            refuse_backwards(reader, series.column, "Put the latest row last.")
        if len(series.values) < first:
            raise ValueError(
                f"The series has {counted(len(series.values), 'value')}, and the model needs the last {first}."
            )
        return series

    def _assign(self, table: Table, decimal: str | None, dates: str | None) -> tuple[pl.DataFrame, list[str]]:
        """Return the rows, each with the unit of the series up to it and the forecast for the step after it."""
        series, first = self._read(table, decimal, dates), self._model.lagged.first
        after = series.clock.places + 1
        rows, after = series.rows[after >= first], after[after >= first]
        units, forecasts = np.full(table.frame.height, -1), np.full(table.frame.height, np.nan)
        units[rows], forecasts[rows] = self._units(series.values)[after], self._model.predict(series.values, after)
        placed, notes = append_places(
            table, pl.DataFrame({"som_unit": units, "som_next": forecasts}, nan_to_null=True), lacking=None
        )
        return placed, [*series.notes, *notes]

    def _to_state(self) -> State:
        check_is_fitted(self)
        columns = [each and [each.name, each.kind, each.unit, each.date_order] for each in (self._column, self._date)]
        fitted = {"lagged": list(self._model.lagged), "layer": self.model_._to_state(), "columns": columns}
        return super()._to_state() | fitted | {"summary": self.summary_}

    @classmethod
    def _from_state(cls, state: State) -> Self:
        forecast, layer = super()._from_state(state), restore(state["layer"], RBFRegressor)
        lagged, (column, date) = Lagged(*state["lagged"]), state["columns"]
        checks.check_choice(lagged.form, FORMS, "its form")
        if (
            checks.check_count(lagged.lag, 1, "its lag") != layer.n_features_in_
            or layer.coef_.ndim != 1
            or not layer.som_
        ):
            raise ValueError("its lag does not match its map")
        forecast._adopt(Model(lagged, layer), _quantity(*column), date and _quantity(*date))
        forecast.summary_ = dict(state["summary"])
        return forecast


def _quantity(name: str, kind: str, unit: str, date_order: str | None) -> Quantity:
    checks.check_choice(kind, QUANTITIES, "its column's type")
    checks.check_choice(date_order or "", ("", *ORDERS), "its order of dates")
    return Quantity(str(name), kind, unit=str(unit), date_order=date_order)
