"""Small files of the kinds that people bring, from the file to the map."""

import datetime as dt
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import Atlas
from somatlas.atlas.encode.encoder import prepare
from somatlas.atlas.encode.options import ColumnOptions
from somatlas.io import read_table

CASES = Path(__file__).parent / "cases"


def read(name):
    """A file's cells as text, and the columns and values that they become, by name."""
    table = read_table(CASES / name)
    features = prepare(table, ColumnOptions()).features
    return (
        table.frame,
        {data.column.name: data.column for data in features},
        {data.column.name: data.values for data in features},
    )


def purity(atlas, truth):
    clusters = atlas.rows_["som_cluster"].to_numpy()
    return sum(np.unique(truth[clusters == k], return_counts=True)[1].max() for k in set(clusters)) / len(truth)


def test_tick_boxes():
    cells, columns, values = read("tick-boxes.csv")
    for name in ("uses_bus", "uses_train", "uses_car", "uses_bike"):
        assert columns[name].kind == "yes/no"
        assert_array_equal(values[name], cells[name].fill_null("") != "")
    for n_clusters in (None, 2):
        atlas = Atlas(label="truth", **({"n_clusters": n_clusters} if n_clusters else {})).fit(CASES / "tick-boxes.csv")
        assert purity(atlas, cells["truth"].to_numpy()) > 0.95


@pytest.mark.parametrize(
    ("file", "name", "separator", "n_options"),
    [("multi-select-words.csv", "Drinks (select all)", ";", 8), ("multi-select-codes.csv", "apps_used", ",", 6)],
)
def test_multi_select(file, name, separator, n_options):
    cells, _, values = read(file)
    lists = [cell.split(separator) if cell else [] for cell in cells[name]]
    options = {option for chosen in lists for option in chosen}
    assert len(options) == n_options
    for option in options:
        assert_array_equal(values[f"{name}={option}"], [option in chosen for chosen in lists])


def test_a_timestamp_with_a_zone():
    _, columns, values = read("multi-select-words.csv")
    assert columns["Timestamp"].series(values["Timestamp"])[0] == dt.datetime(2023, 5, 13, 7, 30, 7)


def test_worded_ratings_give_the_map_of_their_numbers():
    words = pl.read_csv(CASES / "worded-ratings.csv")
    ranks = {"Strongly disagree": 1, "Disagree": 2, "Neutral": 3, "Agree": 4, "Strongly agree": 5}
    numbers = words.with_columns(pl.col(r"^q\d+$").replace_strict(ranks))
    worded, numbered = (Atlas(label="truth").fit(table).rows_ for table in (CASES / "worded-ratings.csv", numbers))
    assert worded["som_unit", "som_cluster"].equals(numbered["som_unit", "som_cluster"])


def test_flagged_numbers():
    cells, columns, values = read("flagged-numbers.tsv")
    assert len(columns) == 5
    for name, column in columns.items():
        assert column.unit == ""
        assert_array_equal(values[name], cells[name].str.extract(r"([\d.]+)").cast(float))


@pytest.mark.parametrize(("file", "limit"), [("detection-limit.csv", 0.5), ("mostly-censored.csv", 5)])
def test_values_below_a_limit_of_detection(file, limit):
    cells, _, values = read(file)
    assert_array_equal(values["lead"], cells["lead"].cast(float, strict=False).fill_null(limit / 2))


def test_a_fill_value():
    cells, _, values = read("fill-value.csv")
    temperatures = cells["temp"].cast(float).to_numpy()
    assert_array_equal(np.isnan(values["temp"]), temperatures == -999)
    clusters = Atlas(n_clusters=2).fit(CASES / "fill-value.csv").clusters_
    cold, warm = sorted(clusters["temp"])
    assert -50 < cold < cells["temp"].cast(float).median() < warm
    assert warm - cold > np.std(temperatures[temperatures != -999])


def test_words_like_dates():
    _, columns, _ = read("words-like-dates.csv")
    kinds = dict.fromkeys(["election", "race", "team", "street", "version"], "category")
    assert {name: column.kind for name, column in columns.items()} == {"x": "number"} | kinds


def test_two_digit_years():
    _, columns, values = read("two-digit-years.csv")
    assert columns["born"].series(values["born"])[:2].to_list() == [dt.datetime(1950, 3, 13), dt.datetime(1991, 3, 14)]


def test_durations():
    _, columns, values = read("durations.csv")
    assert columns["finish"].series(values["finish"])[:2].to_list() == ["45:30:00", "55:30:00"]
    assert sorted(Atlas(n_clusters=2).fit(CASES / "durations.csv").clusters_["finish"]) == ["45:30:00", "55:30:00"]


def test_per_cent_and_units():
    _, columns, values = read("percent-and-units.csv")
    assert "rate" not in columns  # it is 15% in every row
    assert columns["power"].unit == "MW"
    assert_allclose(values["power"][:2], [5e-9, 6])


def test_superscripts():
    _, _, values = read("superscripts.csv")
    assert_array_equal([values["cfu"][:2], values["footnoted"][:2]], [[100, 100_000], [46, 47]])
