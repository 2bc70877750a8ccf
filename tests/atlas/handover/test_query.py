import datetime
import re
import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pyreadstat
import pytest

from somatlas import Atlas, TreeAtlas
from somatlas.atlas.handover.query import make_query
from somatlas.io import read_table


def fit_query(path, atlas=None):
    table = read_table(path)
    atlas = (atlas or Atlas(n_clusters=4)).fit(table)
    profile = atlas._report.profile
    if isinstance(atlas, TreeAtlas):
        labels, units = atlas.tree_._tree.labels, atlas.tree_.nodes_
    else:
        labels, units = atlas.clustering_.unit_labels_, atlas.som_.codebook_
    rows = profile.rows.select(range(profile.n_features)).merge(labels, labels.max() + 1)
    return make_query(table, atlas.encoder_, rows, units, labels), atlas.labels_


def run_everywhere(path, sql):
    """Yield the result's names and clusters, from typed and from untyped tables in SQLite and DuckDB."""
    for frame in (pd.read_csv(path), pd.read_csv(path, dtype=str, keep_default_na=False)):
        with sqlite3.connect(":memory:") as database:
            frame.to_sql("data", database, index=False)
            cursor = database.execute(sql)
            yield [name for name, *_ in cursor.description], np.array([row[-1] for row in cursor])
    for options in ("", ", all_varchar = true"):
        with duckdb.connect() as database:
            database.execute(f"CREATE TABLE data AS FROM read_csv(?, header = true{options})", [str(path)])
            cursor = database.execute(sql)
            yield [name for name, *_ in cursor.description], np.array([row[-1] for row in cursor.fetchall()])


def assert_agrees(frame, tmp_path, atlas=None, least=0.95):
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    query, labels = fit_query(path, atlas)
    assert query.agreement >= least
    assert "does without" not in query.text
    for names, clusters in run_everywhere(path, query.text):
        assert names == [name.replace("som_", "input_som_") for name in frame] + ["som_cluster"]
        assert np.mean(clusters == labels) == pytest.approx(query.agreement, abs=0.005)
    return query


def test_hostile_names_and_values_stay_text(tmp_path, rng):
    names = ['a"; DROP TABLE data; --', "it's", "select", "data", "x1", "p", "/* é", "two\\ ?", "som_cluster", "^a$"]
    frame = pd.DataFrame(rng.normal(size=(200, len(names))).round(3), columns=names)
    frame["kind'"] = rng.choice(["'); DROP TABLE data; --", 'say "hi"', "ÉTÉ", "100%", "back\\"], 200)
    assert_agrees(frame, tmp_path)


def spell_days(numbers, pattern):
    return [format(datetime.datetime(2020, 3, 1) + datetime.timedelta(40 * x), pattern) for x in numbers]


SPELLINGS = {
    "codes and missing values": lambda x: np.select([x > 1.5, abs(x) < 0.1], [-999, np.nan], x.round(2)),
    "words for missing values": lambda x: [f"{v:.2f}" if v < 1 else "n/a" if v < 1.5 else "?" for v in x],
    "a long tail": lambda x: np.exp(3 * x).round(3),
    "outliers": lambda x: np.r_[x[2:], 1e6, -1e6],
    "money": lambda x: [f"${5000 + 1500 * v:,.2f}" for v in x],
    "decimal commas": lambda x: [f"{v:.2f}".replace(".", ",") for v in x],
    "per cent": lambda x: [f"{50 + 10 * v:.1f}%" for v in x],
    "yes and no": lambda x: np.where(x > 0, "Yes", "No"),
    "tick box": lambda x: np.where(x > 0, "x", ""),
    "answers": lambda x: np.array(["Disagree", "Neutral", "Agree", "Don't know"])[np.digitize(x, [-1, 0, 1.5])],
    "categories": lambda x: np.array(["red", "Red ", "None", "blue"])[np.digitize(x, [-1, 0, 1])],
    "options": lambda x: [";".join(np.array(["Tea", "Iced tea", "Milk"])[[v < 0.5, v > 0, abs(v) > 1]]) for v in x],
    "dates": lambda x: spell_days(x, "%Y-%m-%d"),
    "day first": lambda x: spell_days(x, "%d/%m/%Y"),
    "month first": lambda x: [re.sub(r"\b0(?=\d/)", "", day) for day in spell_days(x, "%m/%d/%Y %H:%M")],
    "moments": lambda x: spell_days(x / 500, "%Y-%m-%dT%H:%M:%S"),
    "times": lambda x: spell_days(x, "%H:%M"),
    "durations": lambda x: [f"{int(40 + 9 * v)}:{int(99 * v) % 60:02}:{int(999 * v) % 60:02}" for v in x],
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_cells_are_read_as_the_map_reads_them(spelling, tmp_path, rng):
    frame = pd.DataFrame({"a": SPELLINGS[spelling](rng.normal(size=300)), "b": rng.normal(size=300).round(3)})
    assert_agrees(frame, tmp_path, TreeAtlas(8, column_weights={"a": 2}), least=0.995)


def test_unscaled_numbers_far_from_zero_and_a_row_without_values(tmp_path, rng):
    frame = pd.DataFrame(1e6 + rng.normal(size=(200, 2)) * 1e-3, columns=["a", "b"]).assign(name=range(200))
    frame.iloc[5, :2] = np.nan
    assert_agrees(frame, tmp_path, Atlas(n_clusters=3, scale="none", ignore="name"), least=1)


def test_the_codes_of_a_labelled_file_are_read_as_their_labels(tmp_path, rng):
    frame = pd.DataFrame({"region": rng.integers(1, 4, 100), "b": rng.normal(size=100)})
    labels = {"region": {1: "South", 2: "North", 3: "West"}}
    pyreadstat.write_sav(frame, tmp_path / "table.sav", variable_value_labels=labels)
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    query, wanted = fit_query(tmp_path / "table.sav")
    assert all((clusters == wanted).all() for _, clusters in run_everywhere(path, query.text))


def test_a_large_map_gets_few_prototypes(tmp_path, rng):
    frame = pd.DataFrame(rng.normal(size=(3000, 8)) + 4 * np.eye(8)[rng.integers(4, size=3000)]).add_prefix("c")
    assert len(assert_agrees(frame.round(3), tmp_path).text) < 15_000


def test_a_column_that_sql_cannot_read_is_named_and_the_agreement_stays_true(tmp_path, rng):
    frame = pd.DataFrame({"day": spell_days(5 * rng.normal(size=400), "%d %B %Y"), "b": rng.normal(size=400)})
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    query, labels = fit_query(path)
    assert "without the columns 'day'" in query.text
    assert np.mean(next(run_everywhere(path, query.text))[1] == labels) == query.agreement


@pytest.mark.parametrize("name", ["air_quality", "bfi", "credit_data", "mlc_churn", "wa_churn"])
def test_the_query_agrees_with_the_map_on_real_tables(name, data_dir, tmp_path):
    query, labels = fit_query(path := data_dir / f"segments/{name}.csv.gz", Atlas())
    assert query.agreement >= 0.95
    pd.read_csv(path, dtype=str, keep_default_na=False)[:2500].to_csv(head := tmp_path / "head.csv", index=False)
    for _, clusters in run_everywhere(head, query.text):
        assert np.mean(clusters == labels[:2500]) >= 0.9
