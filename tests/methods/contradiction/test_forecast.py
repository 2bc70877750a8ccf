"""Forecast and its command."""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import Forecast, load
from somatlas.atlas.encode.cells import CellReader
from somatlas.errors import InputError
from somatlas.io.archive import read_archive, write_archive
from somatlas.methods.contradiction.forecast import smoothing
from somatlas.methods.contradiction.forecast.lags import FORMS, LagEmbedding, detect_season, find_spikes
from somatlas.methods.contradiction.forecast.series import load_series_table, read_series
from somatlas.methods.contradiction.forecast.time_index import undo_clock_changes

EXAMPLES = runpy.run_path("examples/series.py")
CASES = Path(__file__).parent / "cases"
FIXED = {"lag": 2, "form": "differences", "beta": 10, "n_winners": 3, "shape": (2, 3)}


def series(X, column=None, date=None):
    source = read_series(CellReader(load_series_table(X)), column, date)
    found = source.extract()
    return replace(found, notes=source.notes + found.notes)


@pytest.mark.parametrize(
    ("name", "given", "most"), [("mackey_glass", [300], 0.05), ("sunspots", [], 0.75), ("random_walk", [200], 1.1)]
)
def test_the_error_against_tomorrow_equals_today(name, given, most):
    values = EXAMPLES[name](*given)
    forecast = Forecast().fit(values)
    held = forecast.predictions_.filter(pl.col("part") == "held out")
    assert_array_equal(held["naive"], values[-held.height - 1 : -1])
    rmse = {method: np.sqrt(((held[method] - held["value"]) ** 2).mean()) for method in forecast.summary_["rmse"]}
    assert forecast.summary_["rmse"] == pytest.approx(rmse)
    assert rmse["contradiction"] <= most * rmse["naive"]
    assert forecast.summary_["beats_naive"] == (most < 1)
    assert forecast.summary_["method"] == (min(rmse, key=rmse.get) if most < 1 else "naive")


def test_the_held_out_end_has_no_say(rng):
    values = 5 + np.sin(np.arange(60) / 2) + 0.1 * rng.normal(size=60)
    first, second = (
        Forecast(beta=5, n_winners=3, held_out=0.2).fit(v) for v in (values, np.r_[values[:-11], 9 * values[-11:]])
    )
    assert first.trials_.equals(second.trials_)
    # Only the last of these rests on a value that was changed.
    for method in ("contradiction", "ridge", "arima", "theta", "ets"):
        same = first.predictions_[method][48:51] == second.predictions_[method][48:51]
        assert same.to_list() == [True, True, False]


def test_an_isolated_outlier_is_learned_as_a_missing_value_is(rng):
    values = 5 + np.sin(np.arange(80) / 2) + 0.1 * rng.normal(size=80)
    spiked, missing = (Forecast(**FIXED).fit(np.where(np.arange(80) == 30, odd, values)) for odd in (123_456, np.nan))
    assert spiked.errors_.equals(missing.errors_)
    assert any("123456 at 31" in note for note in spiked.notes_)
    # Growth, a new level and rare events are no mistakes.
    for others in (2.0 ** np.arange(80), np.r_[values, 900, 900, values], np.eye(80)[30], rng.lognormal(size=500)):
        assert not len(find_spikes(others))


@pytest.mark.parametrize("form", FORMS)
def test_a_row_holds_only_the_past(form):
    embedding, values = LagEmbedding(form, 2), np.array([1.0, 2, np.nan, 8, 4, 32])
    steps = np.array([3, 4, 5])
    assert_allclose(embedding.invert_targets(values, steps, embedding.make_targets(values, steps)), values[steps])
    for step in steps:
        assert_array_equal(embedding.make_rows(values, step), embedding.make_rows(values[:step], step))


@pytest.mark.parametrize(
    ("times", "n_steps", "following", "season"),
    [
        (["2024-01-31", "2024-02-29", "2024-04-30", "2024-05-31"], 5, "2024-06-30", 12),
        (["Nov 2023", "Dec 2023", "Jan 2024"], 3, "2024-02-01", 12),
        ([202311, 202312, 202401], 3, "2024-02-01", 12),
        (["2023Q3", "2023-Q4", "2024 q2"], 4, "2024-07-01", 4),
        (["2023M11", "2023M12", "2024m2"], 4, "2024-03-01", 12),
        (["2020-W52", "2020-W53", "2021W2"], 4, "2021-01-18", 52),
        (["2024-03-26", "2024-03-27", "2024-03-28", "2024-04-02", "2024-04-05"], 9, "2024-04-08", 5),
        (["2024-03-04", "2024-03-05", "2024-03-06", "2024-03-07", "2024-03-08", "2024-03-18"], 11, "2024-03-19", 5),
        (["2024-03-04", "2024-03-05", "2024-03-06", "2025-03-07"], 4, "2025-03-10", None),
        ([20240105, 20240106, 20240107, 20240109], 5, "2024-01-10", 7),
        (["2024-01-01", "2024-01-08", "2024-01-22"], 4, "2024-01-29", 52),
        (["2024-01-01 22:00", "2024-01-01 23:00", "2024-01-02 01:00"], 4, "2024-01-02 02:00:00", 24),
        ([45296, 45297, 45298, 45300], 5, "2024-01-10", 7),
        ([2001, 2002, 2004], 4, "2005", None),
        ([0.1, 0.2, 0.3], 3, "0.4", None),
    ],
)
def test_times(times, n_steps, following, season):
    found = series({"date": times[::-1], "y": np.arange(len(times))[::-1]})
    assert (len(found.values), found.index.format(-1), found.index.season) == (n_steps, following, season)
    assert_array_equal(found.values[found.index.steps], np.arange(len(times)))
    assert any("sorted" in note for note in found.notes)
    assert 1 <= len(set(found.index.name_periods(3))) <= 3


def test_what_is_left_out_or_guessed_is_said():
    days = ["2024-01-06", "2024-01-07", "2024-01-08", "2024-01-09", "2024-01-10", "Total"]
    found = series({"day": days, "y": ["1", "oops", "3", "4", "", "8"]})
    assert_array_equal(found.values, [1, np.nan, 3, 4])
    for words in ("'oops' in row 2", "no time there: row 6", "Left out 1 row", "No value at 1 step: 2024-01-07"):
        assert any(words in note for note in found.notes)
    assert not series({"time": [1, 2, 3, 5.5, 900], "y": range(5)}).index.regular
    assert series({"month": [1, 2, 1, 2], "y": [4, 3, 2, 1]}, "y").date is None


@pytest.mark.parametrize(
    "columns",
    [
        {"time": ["22:00", "23:00", "00:00", "01:00", "02:00"]},
        {"week": [50, 51, 52, 1, 2]},
        {"week": [f"Week {week}" for week in range(8, 13)]},
        {"ts": 1_700_000_000 + 3600 * np.arange(5)},
        {"quarter": ["Q1'21", "Q2'21", "Q3'21", "Q4'21", "Q1'22"]},
        {"date": ["26-Feb", "27-Feb", "28-Feb", "1-Mar", "2-Mar"]},
        {"year": [2023, 2023, 2023, 2024, 2024], "month": [10, 11, 12, 1, 2]},
        {"when": ["Oct-23", "Nov-23", "Dec-23", "Jan-24", "Feb-24"]},
        {"season": [f"{year}/{year % 100 + 1}" for year in range(2015, 2020)]},
    ],
)
def test_times_that_cannot_sort_the_rows_never_turn_them_round(columns):
    table = pl.DataFrame(columns | {"y": range(5)})
    assert_array_equal(series(table, "y").values, range(5))
    with pytest.raises(ValueError, match="the latest row seems to come first"):
        series(table.reverse(), "y")
    assert_array_equal(series(table.reverse(), "y", False).values, range(5)[::-1])


def test_a_model_without_dates_reads_no_series_backwards():
    table = pl.DataFrame({"label": [f"W{week}" for week in range(40)], "y": np.sin(np.arange(40))})
    forecast = Forecast("y", **FIXED).fit(table)
    assert forecast.predict(table)[0] == pytest.approx(forecast.next_)
    with pytest.raises(ValueError, match="Put the latest row last"):
        forecast.predict(table.reverse())


def test_neither_the_series_nor_a_flag_tells_the_direction():
    found = series({"open": ["1 shop", "0 shops", "1 shop", "0 shops", "0 shops"], "y": [5, 4, 3, 2, 1]}, "y")
    assert_array_equal(found.values, [5, 4, 3, 2, 1])
    assert_array_equal(series({"name": list("abcde"), "y": [5, 4, 3, 2, 1]}).values, [5, 4, 3, 2, 1])


@pytest.mark.parametrize("hours", [{"time": ["22:00", "23:00", "00:00", "01:00"]}, {"hour": [22, 23, 0, 1]}])
def test_the_time_of_day_in_a_column_of_its_own(hours):
    found = series(pl.DataFrame({"date": 2 * ["2024-01-31"] + 2 * ["2024-02-01"], **hours, "y": range(4)}).reverse())
    assert (list(found.values), found.index.format(-1), found.index.season) == ([0, 1, 2, 3], "2024-02-01 02:00:00", 24)


def test_times_within_a_millisecond():
    times = [f"2024-01-01T00:00:00.000{step}00" for step in range(9)]
    assert_array_equal(series({"time": times, "y": range(9)}).values, range(9))


def test_a_pandas_index_gives_the_time():
    for index in (pd.period_range("2020-01", periods=3, freq="M"), pd.date_range("2020-01", periods=3, freq="MS")):
        found = series(pd.Series([1.0, 2, 3], index, name="sales")[::-1])
        assert (found.column.name, list(found.values), found.index.format(-1)) == ("sales", [1, 2, 3], "2020-04-01")
    zoned = pd.Series([1.0, 2, 3], pd.date_range("2020-01-01", periods=3, freq="h", tz="Europe/Paris"))
    assert series(zoned).index.format(-1) == "2020-01-01 02:00:00"
    assert series(pd.Series([1.0, 2, 3], pd.Index([2001, 2002, 2004], name="year"))).index.format(-1) == "2005"
    assert list(series(pd.Series([1.0, 2, 3], [7, 5, 9])).values) == [1, 2, 3]


def test_seasons(rng):
    steps = np.arange(200)
    assert detect_season(steps / 10 + np.sin(steps * np.pi / 6) + 0.2 * rng.normal(size=200)) == 12
    assert [detect_season(values) for values in (steps * 1.0, np.ones(200), rng.normal(size=200))] == [None] * 3


@pytest.mark.parametrize(
    ("values", "following"),
    [(np.full(30, 7.0), 7), (np.zeros(30), 0), (np.arange(30) * 1e-30, 30e-30), ([1e90, -1e90] * 15, 1e90)],
)
def test_odd_series(values, following):
    forecast = Forecast(lag=2, beta=1e300, n_winners=1).fit(values)
    assert forecast.next_ == pytest.approx(following, rel=1e-6, abs=0)
    json.dumps(forecast.summary_, allow_nan=False)


@pytest.mark.parametrize(
    ("X", "params", "cause"),
    [
        (np.arange(12), {}, "has 12 values. A forecast needs about 23"),
        (np.arange(50), {"lag": 30}, "with a lag of 30"),
        (np.arange(50), {"lag": 0}, "lag must be"),
        (np.arange(50), {"form": "growth"}, "above zero"),
        (np.arange(50), {"shape": (3000, 3000)}, "at most 1,000 units"),
        (np.arange(50), {"season": 49}, "longer than"),
        (np.arange(50), {"held_out": 1}, "held_out must be"),
        ([1, 2, np.inf], {}, "infinity in row 3"),
        ({"a": [1, 2], "b": [1, 2]}, {}, "with column: one of 'a', 'b'"),
        ({"a": ["x", "y"]}, {}, "needs a column of numbers"),
        ({"a": [1, 2], "b": ["x", "y"]}, {"date": "b"}, "neither dates nor numbers"),
        ({"a": [1, 2], "date": ["2024-01-01"] * 2}, {}, "is there again in row 2.* apart with by"),
        (np.arange(50), {"steps": 0}, "steps must be"),
        (np.arange(50), {"level": 1}, "level must be"),
        (np.arange(50), {"method": "oracle"}, "method must be"),
        (np.arange(50), {"method": "seasonal"}, "shows no season"),
        ({"a": [1, 2], "b": ["x", "y"]}, {"by": "b"}, "Every series is too short"),
        ({"a": [1, 2], "b": ["x", "y"]}, {"by": "c"}, "'c'"),
        ({"a": [1, 2], "b": ["x", "y"]}, {"column": "a", "by": "a"}, "cannot both"),
        ({"a": [1, 2], "b": ["x", "x"], "date": ["2024-01-01"] * 2}, {"by": "b"}, "In the series 'x': "),
        ({"a": [1, 2], "date": ["01/02/2024", "02/03/2024"]}, {}, "two ways"),
    ],
)
def test_bad_input(X, params, cause):
    with pytest.raises(InputError, match=cause):
        Forecast(**params).fit(X)


def test_several_steps_and_the_model_file(tmp_path):
    wave = np.sin(np.arange(85) / 2)
    forecast = Forecast(**FIXED | {"shape": (4, 5)}, method="contradiction").fit(wave[:80])
    assert_allclose(forecast.predict(steps=5), wave[80:], atol=0.01)
    assert forecast.predict()[0] == pytest.approx(forecast.next_)
    forecast.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(wave[70:80], 2), forecast.predict(steps=2))
    write_archive(tmp_path / "model", read_archive(tmp_path / "model") | {"lagged": ["level", 3]})
    with pytest.raises(ValueError, match="its lag does not match"):
        load(tmp_path / "model")


def test_the_command_on_a_series_without_dates_or_a_season(tmp_path, run):
    pl.DataFrame({"price": EXAMPLES["random_walk"](40)}).write_csv(tmp_path / "walk.csv")
    code, out, _ = run("forecast", tmp_path / "walk.csv", "--lag", 1, "--form", "level", "--out", tmp_path / "out")
    assert code == 0
    assert "no season" in out
    assert "Next value (row 41)" in out
    assert "no season" in (tmp_path / "out/forecast.html").read_text(encoding="utf-8")


def test_the_command_and_assign(tmp_path, run):
    name, figures = "<b>$x^{$</b>", plt.get_fignums()
    table = pl.read_csv(Path(__file__).parents[3] / "examples/eur_jpy_2011.csv").rename({"eur_jpy": name}).head(90)
    table.reverse().write_csv(tmp_path / "yen.csv")

    fixed = ["--lag", 2, "--beta", 10, "--winners", 3, "--form", "differences", "--out", tmp_path / "out"]
    code, out, err = run("forecast", tmp_path / "yen.csv", "--column", name, "--json", *fixed)
    summary, page = json.loads(out), (tmp_path / "out/forecast.html").read_text(encoding="utf-8")
    assert (code, summary["rows"], summary["next_time"], len(summary["rmse"])) == (0, 90, "2011-05-11", 10)
    assert "have been sorted" in err
    assert name not in page
    assert (page.count("<img"), plt.get_fignums()) == (6, figures)
    assert pl.read_csv(tmp_path / "out/predictions.csv")[summary["method"]].cast(float)[-1] == summary["next"]

    code, out, _ = run("assign", tmp_path / "out", tmp_path / "yen.csv")
    rows = pl.read_csv(out.encode())
    assert rows["som_next"][0] == pytest.approx(summary["next"])
    assert (rows["som_unit"] < 0).arg_true().to_list() == [88, 89]
    assert run("forecast", tmp_path / "yen.csv", "--column", "dollar", *fixed)[0] == 2


def test_a_missing_value_code_is_not_forecast(tmp_path, run):
    code, out, _ = run("forecast", CASES / "series-fill-value.csv", "--lag", 2, "--json", "--out", tmp_path / "out")
    summary = json.loads(out)
    assert (code, summary["rows"], summary["next_time"]) == (0, 193, "2023-07-17")
    assert list(summary["next_by_method"].values()) == pytest.approx([17] * 10, abs=3)
    assert any("-999" in note for note in summary["notes"])


def test_a_declared_code_is_missing_in_a_saved_model_too(rng, tmp_path):
    values = np.round(50 + 20 * np.sin(np.arange(60) / 3) + rng.normal(size=60), 1)
    coded, blank = (np.where(np.isin(np.arange(60), [20, 58]), cell, values) for cell in (0, np.nan))
    declared, plain = Forecast(missing=0, **FIXED).fit(coded), Forecast(**FIXED).fit(blank)
    assert declared.errors_.equals(plain.errors_)
    declared.save(tmp_path / "model")
    assert_array_equal(load(tmp_path / "model").predict(coded), plain.predict())


def test_two_digit_years_keep_a_series_continuous(tmp_path):
    forecast = Forecast(**FIXED).fit(CASES / "series-two-digit-years.csv")
    assert (forecast.summary_["rows"], forecast.summary_["next_time"]) == (240, "1980-01-15")
    assert forecast.next_ == pytest.approx(240, abs=3)
    forecast.save(tmp_path / "model")
    assert load(tmp_path / "model").predict(CASES / "series-two-digit-years.csv")[0] == pytest.approx(forecast.next_)


def test_durations_are_a_series_of_seconds():
    found = series({"day": [1, 2, 3], "wait": ["25:10:00", "26:00:30", "0:45:00"]})
    assert_array_equal(found.values, [90_600, 93_630, 2700])


def test_a_saved_model_skips_the_rows_that_its_own_file_began_with(tmp_path, run):
    lines = ["Station,7", "Height,312", "step,level", *(f"{step},{np.sin(step / 2):.3f}" for step in range(40))]
    (tmp_path / "gauge.csv").write_text("\n".join(lines))
    options = ["--column", "level", "--lag", 2, "--skip-rows", 2, "--out", tmp_path / "out"]
    code, out, _ = run("forecast", tmp_path / "gauge.csv", *options)
    model = load(tmp_path / "out/model.somatlas")
    assert (code, model.summary_["rows"]) == (0, 40)
    assert "all 40 values of the column 'level', and holds no other column" in out
    assert model.predict(tmp_path / "gauge.csv")[0] == pytest.approx(model.summary_["next"])


def make_monthly(rng, n_values=96):
    steps = np.arange(n_values)
    values = 100 * np.exp(0.005 * steps + 0.3 * np.sin(steps * np.pi / 6) + 0.03 * rng.normal(size=n_values))
    return pl.DataFrame({"date": (np.datetime64("2010-01") + steps).astype("M8[D]"), "sales": values})


@pytest.mark.parametrize(
    ("name", "rows", "following", "low", "high"),
    [
        ("six-day-week", 180, "2024-07-29", 90, 110),
        ("opening-hours", 420, "2024-05-01 08:00:00", 15, 25),
        ("clock-change", 384, "2023-11-05 01:00:00", 102, 113),
        ("at-zero", 193, "2023-07-13", 0, 60),
    ],
)
def test_closures_clock_changes_and_zero(name, rows, following, low, high):
    forecast = Forecast(steps=14).fit(CASES / f"series-{name}.csv")
    assert (forecast.summary_["rows"], forecast.summary_["next_time"]) == (rows, following)
    assert forecast.predictions_.height == rows + 14
    assert low <= forecast.next_ <= high
    assert min(forecast.forecast_["lower"].min(), forecast.errors_["next"].min()) >= 0


HOURS = pd.date_range("2024-01-01", "2024-02-03 23:00", freq="h")
DAYS, MONTHS = pd.date_range("2024-01-01", "2024-06-01"), pd.date_range("2015-01", "2023-12", freq="MS")


@pytest.mark.parametrize(
    ("times", "is_open", "following", "seasons"),
    [
        (DAYS, ~DAYS.day_of_week.isin([4, 5]), "2024-06-02", (5, 261)),
        (DAYS, DAYS.day_of_week.isin([0, 2, 4]), "2024-06-03", (3, 157)),
        (DAYS, DAYS.day_of_week.isin([1, 2, 3, 4]), "2024-06-04", (4, 209)),
        (HOURS, HOURS.hour.isin(range(9, 17)) & (HOURS.day_of_week < 5), "2024-02-05 09:00:00", (8, 40)),
        (HOURS, HOURS.hour.isin([9, 10, 11, 14, 15]), "2024-02-04 09:00:00", (5, 35)),
        (
            HOURS,
            (HOURS.hour >= 9) & (HOURS.hour < np.repeat([17, 12, 0], [5, 1, 1])[HOURS.day_of_week]),
            "2024-02-05 09:00:00",
            (43,),
        ),
        (MONTHS, MONTHS.month.isin(range(4, 11)), "2024-04-01", (7,)),
    ],
)
def test_any_regular_closure_with_absent_rows_or_empty_cells(times, is_open, following, seasons):
    values = pd.Series(np.arange(len(times), dtype=float), times)
    for given in (values[is_open], values.where(is_open)):
        found = series(given)
        assert_array_equal(found.values, values[is_open])
        assert (found.index.format(-1), found.index.seasons) == (following, seasons)


def test_a_holiday_keeps_the_season_in_step_and_a_rare_opening_is_named():
    values = pd.Series(DAYS.day_of_week.astype(float), DAYS)
    found = series(values[((DAYS.day_of_week < 6) | (DAYS == "2024-03-03")) & (DAYS != "2024-04-01")])
    assert_array_equal(np.nan_to_num(found.values), np.arange(len(found.values)) % 6)
    assert any("nearly always closed: row 55" in note for note in found.notes)


def test_values_missing_at_random_are_no_closure(rng):
    for times in 5 * [HOURS, DAYS, MONTHS]:
        assert not series(pd.Series(1.0, times)[rng.random(len(times)) < 0.85]).index.closure


def test_a_day_that_is_always_zero_stays_zero(rng):
    values = np.where(DAYS.day_of_week == 6, 0, 100 + 3 * rng.normal(size=len(DAYS)).cumsum())
    table = Forecast(steps=2, method="theta").fit(pd.Series(values, DAYS)).forecast_
    assert table.row(0)[1:] == (0, 0, 0)
    assert table["lower"][1] > 0


@pytest.mark.parametrize("frequency", ["h", "15min"])
@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York", "Australia/Sydney"])
def test_local_times_across_both_clock_changes(zone, frequency):
    times = pd.date_range("2023-03-01", "2023-11-20", freq=frequency, tz=zone).tz_localize(None)
    values = pd.Series(np.arange(len(times), dtype=float), times)
    for given in (values[:-1], values[:-1][::-1]):
        found = series(given)
        assert_array_equal(found.values, values[:-1])
        assert_array_equal(found.index.times, times)


def test_two_long_hourly_series_without_by_are_refused():
    days = np.tile(np.arange(200_000) / 24, 2)
    order, shifts = undo_clock_changes(days)
    assert_array_equal(np.sort(order), np.arange(len(days)))
    hours = pd.date_range("1970-01-01", periods=200_000, freq="h")
    may_change = hours.month.isin([3, 4, 9, 10, 11]) & hours.hour.isin([23, 0, 1, 2, 3]) & (hours.day_of_week > 4)
    assert shifts[-1] == may_change.sum()
    with pytest.raises(InputError, match="is there again in row 200001"):
        series({"date": np.tile(hours.to_numpy().astype("M8[us]"), 2), "value": days})


@pytest.mark.parametrize("method", [None, "contradiction", "forward", "theta", "ets", "combination", "seasonal"])
def test_every_output_is_by_one_method(rng, tmp_path, method):
    table = make_monthly(rng)
    forecast = Forecast(steps=12, method=method, lag=2, beta=10, n_winners=3).fit(table)
    used = method or forecast.errors_.sort("rmse")["method"][0]
    expected = forecast.predictions_[used][-12:]
    forecast.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert (forecast.summary_["method"], forecast.next_) == (used, pytest.approx(expected[0]))
    for found in (forecast.forecast_["forecast"], forecast.predict(), loaded.predict(table)):
        assert_allclose(found, expected)
    assert loaded.predict_interval(table).equals(forecast.forecast_)
    assigned = loaded._assign(load_series_table(table), None, None)[0]["som_next"]
    assert_allclose(assigned[[60, -1]], [loaded.predict(table[:61])[0], expected[0]])


@pytest.mark.parametrize("has_library", [True, False])
def test_a_year_ahead_beats_last_season_and_the_intervals_hold(rng, monkeypatch, has_library):
    monkeypatch.setattr(smoothing, "can_fit_smoothing", lambda: has_library)
    errors, held = [], []
    for table in (make_monthly(rng, 108) for _ in range(8)):
        forecast, values = Forecast(steps=12, lag=1).fit(table[:96]), table["sales"].to_numpy()
        errors.append([forecast.predict() - values[96:], values[84:96] - values[96:]])
        held.append((forecast.forecast_["lower"] < values[96:]) & (forecast.forecast_["upper"] > values[96:]))
    ours, naive = np.sqrt(np.mean(np.square(errors), (0, 2)))
    assert ours < 0.6 * naive
    assert 0.8 < np.mean(held) < 0.98
    assert ("ets" in forecast.summary_["rmse"]) == has_library
    assert any(".[forecast]" in note for note in forecast.notes_) != has_library


def test_smoothing_by_name_needs_its_library(monkeypatch):
    monkeypatch.setattr(smoothing, "can_fit_smoothing", lambda: False)
    with pytest.raises(InputError, match="Install the forecast extra"):
        Forecast(method="ets").fit(np.arange(50))


def test_random_walks_are_not_said_to_be_beaten():
    summaries = [Forecast(steps=12, lag=1).fit(EXAMPLES["random_walk"](150, seed)).summary_ for seed in range(6)]
    assert not any(summary["beats_naive"] for summary in summaries)
    assert sum(summary["method"] == "naive" for summary in summaries) >= 5  # one walk in 20 does not look like one


def test_several_series(rng, tmp_path, run):
    parts = {"<i>a</i>": make_monthly(rng, 60), "b": make_monthly(rng, 72), "new": make_monthly(rng, 5)}
    table = pl.concat(part.with_columns(shop=pl.lit(name)) for name, part in parts.items()).sort("date", "shop")
    table.write_csv(tmp_path / "shops.csv")
    code, out, err = run("forecast", tmp_path / "shops.csv", "--by", "shop", "--steps", 3, "--out", tmp_path / "out")
    written, page = (
        pl.read_csv(tmp_path / "out/forecast.csv"),
        (tmp_path / "out/forecast.html").read_text(encoding="utf-8"),
    )
    assert (code, written.columns) == (0, ["shop", "time", "forecast", "lower", "upper"])
    assert "Forecasts of 2 series" in out
    assert "Series 'new': No forecast" in err
    assert (page.count('<path class="band"'), "<i>" in page) == (2, False)

    alone = Forecast(steps=3).fit(parts["b"])
    assert_allclose(written.filter(shop="b")[:, 2:], alone.forecast_[:, 1:])
    with pytest.warns(UserWarning, match="not fitted to it"):
        assert_allclose(load(tmp_path / "out/model.somatlas").predict(table)["b"], alone.predict())
    rows = pl.read_csv(run("assign", tmp_path / "out", tmp_path / "shops.csv")[1].encode(), infer_schema_length=None)
    assert rows["som_next"][-1] == pytest.approx(alone.next_)


def test_spellings_of_a_name_are_one_series_unless_they_share_a_time(rng):
    table = make_monthly(rng, 30).with_columns(shop=pl.Series(["S\u00dcD", "Su\u0308d.", *28 * ["S\u00fcd"]]))
    forecast = Forecast(by="shop", **FIXED).fit(table)
    assert {name: own["rows"] for name, own in forecast.summary_["series"].items()} == {"S\u00fcd": 30}
    assert list(forecast.predict(table.with_columns(shop=pl.lit("s\u00fcd")))) == ["S\u00fcd"]
    twins = load_series_table({"shop": list("aAaA"), "year": [2001, 2001, 2002, 2002], "y": range(4)})
    assert list(read_series(CellReader(twins), "y", "year", ["shop"]).groups) == [("a",), ("A",)]


def test_the_command_writes_the_steps_and_draws_their_band(rng, tmp_path, run):
    make_monthly(rng).write_csv(tmp_path / "sales.csv")
    code, out, _ = run("forecast", tmp_path / "sales.csv", "--steps", 12, "--level", 80, "--out", tmp_path / "out")
    written = pl.read_csv(tmp_path / "out/forecast.csv")
    assert (code, written.columns, written["time"][-1]) == (0, ["time", "forecast", "lower", "upper"], "2018-12-01")
    assert ((written["lower"] < written["forecast"]) & (written["forecast"] < written["upper"])).all()
    assert "2018-12-01" in out
    assert "80% interval" in (tmp_path / "out/forecast.html").read_text(encoding="utf-8")


def test_a_workbook_holds_the_forecast_beside_the_other_tables(rng, tmp_path, run):
    make_monthly(rng, 48).write_csv(tmp_path / "sales.csv")
    assert run("forecast", tmp_path / "sales.csv", "--steps", 2, "--format", "xlsx", "--out", tmp_path / "out")[0] == 0
    sheets = pd.read_excel(tmp_path / "out/forecast.xlsx", sheet_name=None, engine="calamine")
    assert (sorted(sheets), len(sheets["forecast"])) == (["errors", "forecast", "predictions", "trials"], 2)


def test_a_series_too_short_for_the_model_s_season_is_refused(rng):
    table = make_monthly(rng, 60)
    with pytest.raises(InputError, match="has 20 values, and the model needs the last 24"):
        Forecast(method="theta", lag=1).fit(table).predict(table[-20:])


def test_the_page_fits_a_phone_and_is_accessible(rng, visit, audit):
    document = Forecast(steps=6, lag=1).fit(make_monthly(rng, 48)).to_html()
    page = visit(document, ready=False, viewport={"width": 390, "height": 800})
    boxes = [shape.bounding_box() for shape in page.locator("path.band, img, table").all()]
    assert min(boxes[0]["width"], boxes[0]["height"]) > 10
    assert max(box["x"] + box["width"] for box in boxes) <= 390
    assert not audit(page)
