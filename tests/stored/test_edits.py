"""Edits that the first release saved give the clusters that they gave then, which stand beside them."""

from contextvars import copy_context
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from stored.questions import FOLDER

from somatlas import SOM, Atlas
from somatlas._core.data.profile import repeats_first_release

EDITS = FOLDER / "edits"
TABLES = {"survey": EDITS / "survey.csv", "penguins": Path(__file__).parents[2] / "examples" / "penguins.csv"}
COMMANDS = {"map": ["map"], "tree": ["tree", "--clusters", 3]}


def assert_same_clusters(path, name):
    wanted = pl.read_csv(EDITS / f"{name}.csv").fill_null("")
    assert_frame_equal(pl.read_csv(path, columns=wanted.columns).fill_null(""), wanted)


@pytest.mark.parametrize("kind", COMMANDS)
@pytest.mark.parametrize("table", TABLES)
def test_the_same_command_applies_them(run, table, kind):
    result = run(*COMMANDS[kind], TABLES[table], "--edits", EDITS / f"{table}-{kind}.json", "--out", "out")
    assert result.status == 0, result.err
    assert_same_clusters("out/rows.csv", f"{table}-{kind}")
    assert run("assign", "out", TABLES[table], "--out", "again.csv").status == 0
    assert_same_clusters("again.csv", f"{table}-{kind}")


@pytest.mark.parametrize("kind", COMMANDS)
def test_assign_makes_them_on_the_model_that_was_saved_with_the_page(run, kind):
    model, edits = EDITS / f"survey-{kind}.somatlas", EDITS / f"survey-{kind}.json"
    result = run("assign", model, TABLES["survey"], "--edits", edits, "--out", "rows.csv")
    assert result.status == 0, result.err
    assert_same_clusters("rows.csv", f"survey-{kind}")
    other = run("assign", model, TABLES["survey"], "--edits", EDITS / f"penguins-{kind}.json")
    assert (other.status, f"another {kind}" in other.err) == (2, True)


@pytest.mark.parametrize("kind", COMMANDS)
def test_a_model_that_holds_edits_takes_them_again(run, kind):
    edits = EDITS / f"survey-{kind}.json"
    assert run(*COMMANDS[kind], TABLES["survey"], "--edits", edits, "--out", "out").status == 0
    assert run("assign", "out", TABLES["survey"], "--edits", edits, "--out", "rows.csv").status == 0
    assert_same_clusters("rows.csv", f"survey-{kind}")


@pytest.mark.parametrize("kind", COMMANDS)
def test_those_of_another_table_are_refused(run, kind):
    result = run(*COMMANDS[kind], TABLES["survey"], "--edits", EDITS / f"penguins-{kind}.json")
    assert (result.status, f"another {kind}" in result.err) == (2, True)


def save_former_edits(atlas, table):
    former = copy_context()
    former.run(repeats_first_release.set, True)
    return former.run(atlas.fit, table)._report.edits.to_dict()


def test_a_small_map_is_repeated_with_its_former_radius():
    atlas = Atlas(SOM((3, 4), sigma_end=0.7), cluster_method="ward")
    edits = save_former_edits(atlas, TABLES["penguins"])
    assert (Atlas(SOM((3, 4)), edits=edits).fit(TABLES["penguins"]).labels_ == atlas.labels_).all()


def test_a_map_of_wide_rows_is_repeated_with_its_former_passes(rng):
    table = pl.DataFrame(rng.normal(size=(1500, 4)) @ rng.normal(size=(4, 100)) + rng.normal(size=(1500, 100)) / 2)
    atlas = Atlas(cluster_method="ward")
    edits = save_former_edits(atlas, table)
    assert [record["features"] for record in atlas.som_.history_[-3:]] == [32, 100, 100]
    assert (Atlas(edits=edits).fit(table).labels_ == atlas.labels_).all()
    assert [record["features"] for record in Atlas().fit(table).som_.history_[-3:]] == [48, 48, 100]


def test_a_model_without_a_layout_finds_its_names_in_a_row_of_numbers(tmp_path, rng):
    """The first release took such a row for a header, and stored no layout."""
    frame = pl.DataFrame(rng.random((40, 3)).round(2), ["0.31", "0.72", "0.15"])
    frame.write_csv(tmp_path / "rows.csv")
    atlas = Atlas(n_clusters=2).fit(frame)
    assert atlas.assign(tmp_path / "rows.csv")["som_unit"].equals(atlas.rows_["som_unit"])


def test_those_of_documents_get_the_former_words(run):
    result = run("map", EDITS / "notes.csv", "--text", "text", "--edits", EDITS / "notes-map.json", "--out", "out")
    assert result.status == 0, result.err
    assert_same_clusters("out/rows.csv", "notes-map")
