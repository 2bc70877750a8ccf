import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from somatlas import Atlas, load
from somatlas.cli import main

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"


@pytest.fixture
def edits(penguins, unpack):
    """What the page saves after a move to four clusters, a merge and two names."""
    data = unpack(penguins.to_html())
    clusters = [{"name": "=Both", "from": [1, 3]}, {"name": "Größte", "from": [0]}, {"name": "", "from": [2]}]
    return data["edits"] | {"map": data["cuts"][2]["key"], "count": 4, "clusters": clusters}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Map the penguins in an empty folder, and return the exit status and stderr."""
    monkeypatch.chdir(tmp_path)

    def command(*options):
        with pytest.raises(SystemExit) as stop:
            main(["map", str(PENGUINS), "--label", "species", "--by", "year", *options])
        return stop.value.code, capsys.readouterr().err

    return command


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_edits_reach_every_table_and_the_model(edits, tmp_path):
    four = Atlas(label="species", by="year", n_clusters=4).fit(PENGUINS)
    atlas = Atlas(label="species", by="year", edits=edits).fit(PENGUINS)
    expected = np.array([1, 0, 2, 0])[four.labels_]
    np.testing.assert_array_equal(atlas.labels_, expected)
    assert atlas.rows_["som_cluster_name"].to_list() == [["=Both", "Größte", None][k] for k in expected]
    assert atlas.clusters_["size"].to_list() == np.bincount(expected).tolist()
    assert atlas.clusters_["description"][1] == four.clusters_["description"][0]
    assert (atlas.summary_["clusters"], atlas.groups_.width) == (3, 5)
    centre = np.average(four.clustering_.cluster_centers_[[1, 3]], axis=0, weights=four.clusters_["size"][[1, 3]])
    np.testing.assert_allclose(atlas.clustering_.cluster_centers_[0], centre)

    atlas.save(tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert_frame_equal(loaded.assign(PENGUINS), atlas.rows_)
    assert_frame_equal(loaded.units_, atlas.units_)
    assert "<li>Größte</li>" in loaded.to_html()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_applies_a_file_as_an_editor_saves_it(run, edits, encoding):
    text = json.dumps(edits, indent=1, ensure_ascii=False)
    Path("edits.json").write_text(text, encoding=encoding, newline="\r\n")
    assert run("--edits", "edits.json")[0] == 0
    assert set(pl.read_csv("penguins-map/rows.csv")["som_cluster_name"]) == {"'=Both", "Größte", None}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"map": "', '"map": "0', "another map"),
        ("}]}", "}]", "not valid JSON"),
        ("somatlas edits", "other", "Save edits"),
        ('"version": 1', '"version": 2', "not the number 1"),
        ('"count": 4', '"count": "4"', "whole number"),
        ('"count": 4', '"count": 4, "count": 5', "'count' twice"),
        ('"count": 4', '"count": 1000000000000', "exactly one"),
        ("[1, 3]", "[1, 4]", "no cluster '4'"),
        ("[1, 3]", "[true, 3]", "no cluster 'True'"),
        ("[1, 3]", "[1, 2]", "exactly one"),
        ("[1, 3]", "[1]", "exactly one"),
        ('"name": ""', '"nmae": "x"', "cluster 2 needs"),
        ('"name": ""', '"name": 5', "cluster 2 needs"),
        ("Größte", "\udcf6", "not UTF-8"),
    ],
)
def test_bad_edits_are_refused_and_change_nothing(run, edits, old, new, cause):
    text = json.dumps(edits, ensure_ascii=False).replace(old, new)
    Path("edits.json").write_bytes(text.encode(errors="surrogateescape"))
    before = contents()
    status, message = run("--edits", "edits.json")
    assert (status, message.count("\n")) == (2, 1)
    assert cause in message
    assert contents() == before


@pytest.mark.parametrize("options", [("--shape", "6x9"), ("--ignore", "sex"), ("--shape", "1x2")])
def test_edits_to_another_map_leave_the_results_as_they_were(run, edits, options):
    Path("edits.json").write_text(json.dumps(edits))
    assert run()[0] == 0
    before = contents()
    status, message = run("--edits", "edits.json", *options)
    assert (status, contents()) == (2, before)
    assert "another map" in message


def test_the_page_gives_the_command_without_the_folders_of_its_author(run):
    assert run("--no-rows", "--ignore", "sex", "--ignore", "island", "--json", "--out", "a b")[0] == 0
    document = Path("a b/atlas.html").read_text(encoding="utf-8").replace("<span>", "").replace("</span>", "")
    command = "somatlas map penguins.csv --no-rows --label species --ignore sex --ignore island"
    assert f">{command} --by year</pre>" in document
    assert "Holds no rows" in document
    assert str(PENGUINS.parent) not in document
