"""What a page holds, read without a browser."""

import html
import json
import re

import numpy as np
import polars as pl
import pytest

from somatlas import SOM, Atlas, load
from somatlas.atlas.view import excerpt
from somatlas.page.pack import pack


def dense(distribution):
    counts = np.zeros((len(distribution["starts"]) - 1, distribution["size"] + 1))
    units = np.repeat(np.arange(len(counts)), np.diff(distribution["starts"]))
    counts[units, distribution["bins"]] = distribution["weights"]
    return counts


def named(entries, title):
    return next(entry for entry in entries if entry["title"] == title)


@pytest.mark.parametrize(
    "values", [[], [0, 255], [256, 0], [-1, 3], [65536], [2**31, 1], [0.1, 2], [1e300, np.inf], [np.nan, 1]]
)
def test_packing_keeps_every_value(unpack, values):
    np.testing.assert_array_equal(unpack(f'id="data">{pack([np.array(values, float)])}<')[0], values)


def test_the_page_refers_to_nothing_outside_itself(penguins):
    document = penguins.to_html()
    assert set(re.findall(r"https?:[^\"]*", document)) == {"http://www.w3.org/2000/svg"}
    assert "default-src 'none'" in html.unescape(document)
    assert "unsafe" not in re.search(r'Policy" content="(.*?)"', document)[1]


def test_each_stop_of_the_slider_is_what_a_run_with_that_count_gives(penguins, unpack):
    cuts = unpack(penguins.to_html())["cuts"]
    assert [len(cut["descriptions"]) for cut in cuts] == list(range(2, 21))
    five = Atlas(label="species", by="year", n_clusters=5).fit(penguins.rows_[:, :8])
    assert cuts[3]["labels"] == five.units_["som_cluster"].to_list()
    assert cuts[3]["descriptions"] == five.clusters_["description"].to_list()
    assert cuts[3]["evidence"] == five.clusters_["evidence"].to_list()


def test_distributions_count_each_row_in_its_unit(penguins, unpack):
    data, rows = unpack(penguins.to_html()), penguins.rows_
    sex = named(data["distributions"], "sex")
    expected = np.zeros((len(data["hits"]), 3))
    np.add.at(expected, (rows["som_unit"], [{"female": 0, "male": 1}.get(cell, 2) for cell in rows["sex"]]), 1)
    assert sex["names"] == ["female", "male"]
    np.testing.assert_array_equal(dense(sex), expected)
    for distribution in data["distributions"]:
        np.testing.assert_array_equal(dense(distribution).sum(axis=1), data["hits"])


def test_like_columns_stand_side_by_side(rng, unpack):
    first, second = rng.normal(size=(2, 400))
    table = {"a": first, "b": second, "c": -first + rng.normal(0, 0.1, 400), "d": np.where(second > 0, "up", "down")}
    order = [layer["title"] for layer in unpack(Atlas().fit(table).to_html())["columns"]]
    assert {frozenset(order[:2]), frozenset(order[2:])} == {frozenset("ac"), frozenset("bd")}


def test_the_most_unusual_row_is_listed_with_its_cause(rng):
    table = {name: rng.normal(50, 5, 1000).round(1) for name in "abc"}
    table["b"][123] = 5000
    document = Atlas().fit(table).to_html()
    first = re.search(r'<tr data-row="(\d+)">(.*?)</tr>', document, re.DOTALL)
    assert first[1] == "123"
    assert re.findall(r'"reason">(\w+) <b>(.*?)<', first[2])[0] == ("b", "5000.0")


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 150), ("MAX_BYTES", 8000)])
def test_a_sample_has_rows_of_every_unit_and_says_so(penguins, unpack, monkeypatch, limit, value):
    monkeypatch.setattr(excerpt, limit, value)
    document = penguins.to_html()
    data, rows = unpack(document), penguins.rows_
    held = np.array(data["rows"]["numbers"]) - 2
    assert 140 < len(held) < 200
    assert f"Holds a sample of {len(held)} rows" in document
    assert "from every unit" in document
    assert data["rows"]["units"] == rows["som_unit"][held].to_list()
    assert data["rows"]["cells"][1] == rows["island"][held].to_list()
    assert set(data["rows"]["units"]) == set(rows["som_unit"])
    assert rows["som_distance"].arg_max() in held
    assert sum(data["hits"]) == 344


def test_the_flights_page_is_under_ten_megabytes(data_dir):
    document = Atlas().fit(data_dir / "tables" / "nyc_flights.parquet").to_html()
    assert "Holds a sample of 40,000 rows" in document
    assert len(document.encode()) < 10_000_000


@pytest.fixture(scope="module")
def private():
    """A table with all that could give a row away, on a map so sharp that its prototypes are its rows."""
    rng = np.random.default_rng(0)
    income = np.append(rng.normal(50_000, 9000, 299).round(2), 987_654.32)
    frame = pl.DataFrame(
        {
            "name": [f"secret-name-{i}" for i in range(300)],
            "income": income,
            "age": [*map(str, rng.integers(20, 70, 299)), "secret-word"],
            "sparse": [None] * 297 + [4321.5, 4322.5, 4329.5],
            "illness": [*rng.choice(["none", "flu"], 291), *["secret-illness"] * 9],
            "town": [*rng.choice(["Ayr", "Ely"], 299), "secret-town"],
            "grade": [*rng.choice(["A", "B"], 299), "secret-grade"],
            "w": rng.uniform(1, 2, 300),
        }
    )
    som = SOM((14, 14), sigma_end=0.1)
    return Atlas(som, label="grade", by="town", weight="w", n_clusters=6).fit(frame)


def test_without_rows_no_rare_text_is_in_the_page(private, unpack):
    full, bare = private.to_html(), private.to_html(rows=False)
    words = {"secret-name", "secret-word", "secret-illness", "secret-town", "secret-grade"}
    assert set(re.findall(r"secret-[a-z]+", full + json.dumps(unpack(full)))) == words
    assert "secret" not in bare + json.dumps(unpack(bare))
    assert unpack(bare)["rows"] is None
    assert "Holds no rows" in bare


def test_without_rows_no_single_number_is_in_the_page(private, unpack):
    def incomes_shown(data):
        shown = np.array(named(data["columns"], "income")["values"])
        return (np.abs(shown[:, None] - private.rows_["income"].to_numpy()) < 0.05).any(axis=0).sum()

    data = unpack(private.to_html(rows=False))
    assert incomes_shown(unpack(private.to_html())) > 20
    assert incomes_shown(data) == 0
    assert np.nanmax(named(data["columns"], "income")["values"]) < 100_000
    assert np.isnan(named(data["columns"], "sparse")["values"]).all()
    assert not np.isin(data["weights"], private.rows_["w"]).any()


def test_without_rows_a_unit_tells_no_more_than_ten_rows_together(private, unpack):
    data = unpack(private.to_html(rows=False))
    hits = np.array(data["hits"])
    counts = np.hstack([dense(own) for own in [*data["distributions"], data["label"], data["groups"]["distribution"]]])
    told = counts.any(axis=1)
    profiles = counts[told] / counts[told].sum(axis=1, keepdims=True)
    alike = np.abs(profiles[:, None] - profiles).max(axis=2) < 1e-6
    assert (hits == 1).sum() > 20
    assert (alike @ hits[told]).min() >= 10
    assert hits[told].sum() > 280
    for cut in data["cuts"]:
        small = np.bincount(cut["labels"], hits) < 10
        assert {cut["descriptions"][k] for k in np.flatnonzero(small)} <= {"too few rows to describe"}


def test_without_rows_the_clusters_keep_their_shares_and_words(penguins, unpack):
    data = unpack(penguins.to_html(rows=False))
    cut = data["cuts"][1]
    by_cluster = np.eye(3)[cut["labels"]].T @ dense(data["groups"]["distribution"])[:, :3]
    np.testing.assert_allclose((by_cluster / by_cluster.sum(axis=0)).T, penguins.groups_[:, 2:], rtol=1e-5)
    assert [set(words.split(", ")) for words in cut["descriptions"]] == [
        set(words.split(", ")) for words in penguins.clusters_["description"]
    ]


def test_without_rows_a_start_made_of_rows_stays_out_of_the_recipe(rng):
    rows = rng.normal(size=(50, 2))
    recipe = re.search(
        r'id="command">(.*?)</pre>', Atlas(SOM((2, 2), init=rows[:4])).fit(rows).to_html(rows=False), re.DOTALL
    )
    assert "init=array" in recipe[1]
    assert not re.search(r"\d\.\d", recipe[1])


def test_a_loaded_model_without_rows_shows_no_prototypes(private, unpack, tmp_path):
    private.save(tmp_path / "model")
    assert unpack(load(tmp_path / "model").to_html())["columns"]
    bare = load(tmp_path / "model").to_html(rows=False)
    assert not unpack(bare)["columns"]
    assert "secret" not in bare + json.dumps(unpack(bare))
