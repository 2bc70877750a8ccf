"""`somatlas tree` and TreeAtlas."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from somatlas import TreeAtlas, load

PENGUINS = Path(__file__).parents[3] / "examples" / "penguins.csv"


def test_the_command_writes_a_tree_that_assign_takes(run):
    code, out, _ = run("tree", PENGUINS, "--clusters", 5, "--label", "species", "--by", "year", "--json")
    summary, folder = json.loads(out), Path("penguins-tree")
    assert (code, summary["rows"], summary["clusters"]) == (0, 344, 5)
    assert summary["label"]["score"] > 0.95
    rows, nodes, clusters = (pl.read_csv(folder / f"{name}.csv") for name in ("rows", "nodes", "clusters"))
    assert rows.columns[-3:] == ["som_unit", "som_cluster", "som_distance"]
    assert np.bincount(rows["som_cluster"]).tolist() == clusters["size"].to_list() == list(summary["sizes"].values())
    assert nodes["som_cluster"].gather(rows["som_unit"]).equals(rows["som_cluster"])
    assert (nodes["size"][-1], nodes["body_mass_g"][-1]) == (344, pytest.approx(rows["body_mass_g"].mean(), rel=1e-3))
    assert pl.read_csv(folder / "groups.csv").shape == (3, 7)
    assert run("assign", folder, PENGUINS)[:2] == (0, (folder / "rows.csv").read_text())
    assert "└─ Cluster 4 (" in run("tree", PENGUINS, "--clusters", 5)[1]
    assert not (folder / "groups.csv").exists()


def test_edits_go_into_the_tables_and_the_model(tmp_path):
    steps = [
        {"do": "rename", "cluster": 3, "name": "=Heavy"},
        {"do": "merge", "clusters": np.array([3, 1])},
        {"do": "move", "cluster": 0, "to": {"Body Mass g": 3000, "island": "Dream"}},
        {"do": "split", "cluster": 2},
        {"do": "teach", "cluster": 4, "row": 7},
        {"do": "pin", "cluster": 1},
    ]
    atlas = TreeAtlas(4, label="species", by="year", edits=steps).fit(PENGUINS)
    assert atlas.cluster_names_ == ("", "=Heavy", "", "", "")
    assert atlas.clusters_["som_cluster"].to_list() == [0, 1, 2, 4]
    assert atlas.groups_.columns[2:] == ["cluster_0", "cluster_1", "cluster_2", "cluster_4"]
    moved = atlas.nodes_.filter(som_cluster=0).row(0, named=True)
    assert (moved["body_mass_g"], moved["island"]) == (pytest.approx(3000), "Dream")
    assert (atlas.labels_[7], len(atlas.changes_)) == (4, 5)
    atlas.save(tmp_path / "model.somatlas")
    loaded = load(tmp_path / "model.somatlas")
    assert loaded.assign(PENGUINS).equals(atlas.rows_)
    assert loaded.nodes_.equals(atlas.nodes_)
    assert loaded.clusters_["som_cluster_name"].equals(atlas.clusters_["som_cluster_name"])
    assert loaded.fit(PENGUINS).rows_.equals(atlas.rows_)
    atlas.tree_.undo(), atlas.tree_.undo()
    with pytest.raises(ValueError, match="tree_ has changed"):
        atlas.to_html()


def test_a_move_in_every_column_finds_each_by_its_name(rng):
    names = [f"gene {j}" for j in range(50)]
    table = pl.DataFrame(rng.normal(size=(30, 50)), names)
    values = {names[j]: j / 50 for j in rng.permutation(50).tolist()}
    atlas = TreeAtlas(2, edits=[{"do": "move", "cluster": 0, "to": values}]).fit(table)
    assert atlas.nodes_.filter(som_cluster=0).select(names).row(0) == pytest.approx(np.arange(50) / 50, abs=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edits": [{"do": "merge", "node": 99}]}, "There is no fork 99"),
        ({"edits": [{"do": "rename", "cluster": 3, "name": "x"}]}, "There is no cluster 3"),
        ({"edits": [{"do": "merge", "node": 2}, {"do": "split", "cluster": 1}]}, "edit 2 in edits.json, a split"),
        ({"edits": [{"do": "move", "cluster": [0], "to": {}}]}, "There is no cluster [0]"),
        ({"edits": [{"do": "merge", "clusters": [0, [1]]}]}, "There is no cluster [1]"),
        ({"edits": [{"do": "move", "cluster": 0, "to": {"mass": 1}}]}, "There is no column 'mass'"),
        ({"edits": [{"do": "move", "cluster": 0, "to": {"island": "Skye"}}]}, "cannot take 'Skye'"),
        ({"edits": [{"do": "move", "cluster": 0, "to": {"body_mass_g": "a lot"}}]}, "takes a number"),
        ({"edits": [{"do": "move", "cluster": 0, "to": {"body_mass_g": 10**400}}]}, "cannot take"),
        ({"edits": [{"do": "teach", "cluster": 0, "row": 344}]}, "There is no row"),
        ({"edits": [{"do": "split", "cluster": 0, "into": [[1], {}]}]}, "must be one row"),
        ({"edits": [{"do": "grow"}]}, 'needs a "do"'),
        ({"edits": [{"do": "pin", "cluster": 0, "hard": True}]}, "nothing else"),
        ({"tree": "0" * 16}, "another tree"),
        ({"format": "somatlas edits"}, "on a tree's page"),
    ],
)
def test_an_edit_that_names_nothing_real_is_refused_and_changes_nothing(run, change, message):
    assert run("tree", PENGUINS, "--clusters", 3, "--out", "out")[0] == 0
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    content = TreeAtlas(3).fit(PENGUINS)._report.edits.to_dict()
    Path("edits.json").write_text(json.dumps(content | change))
    code, out, err = run("tree", PENGUINS, "--clusters", 3, "--out", "out", "--edits", "edits.json")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--clusters", 400], "too few different rows"),
        (["--clusters", 4, "--columns", "island"], "too few different rows"),
        (["--clusters", 5000], "limit of 1,000"),
        (["--clusters", 3, "--metric", "tanimoto"], "metric must be"),
    ],
)
def test_a_mistake_gets_one_message(run, words, message):
    code, _, err = run("tree", PENGUINS, *words)
    assert (code, message in err, Path("penguins-tree").exists()) == (2, True, False)


@pytest.mark.parametrize("other", [{"scale": "none"}, {"metric": "manhattan"}, {"column_weights": {"a": 2}}])
def test_edits_are_refused_under_options_that_give_them_another_meaning(other):
    table = {"a": [1.0, 2, 30, 31.5], "b": [1.5, 1, 20, 22]}
    atlas = TreeAtlas(2).fit(table)
    assert TreeAtlas(2, **other).fit(table).labels_.tolist() == atlas.labels_.tolist()
    with pytest.raises(ValueError, match="another tree"):
        TreeAtlas(2, edits=atlas._report.edits.to_dict(), **other).fit(table)


def test_a_category_that_reads_as_a_number_may_be_given_as_one():
    atlas = TreeAtlas(2, edits=[{"do": "move", "cluster": 0, "to": {"year": 2008}}]).fit(PENGUINS)
    assert atlas.nodes_.select("year", "year_share").row(0) == ("2008", pytest.approx(1))


def test_a_row_without_values_is_kept():
    atlas = TreeAtlas(2).fit({"a": [1.0, 2, None, 9, 8.5], "b": [1.0, None, None, 7, 7.5]})
    assert atlas.labels_.tolist() == [0, 0, -1, 1, 1]
    assert atlas.rows_["som_distance"].is_null().to_list() == [False, False, True, False, False]
    assert (atlas.summary_["unplaced_rows"], atlas.assign(atlas.rows_.select("a", "b").head(0)).height) == (1, 0)


def test_an_explanation_speaks_of_the_columns():
    atlas = TreeAtlas(2).fit({"kind": ["cat"] * 6 + ["dog"] * 6, "mass": [3, 4, 5] * 2 + [20, 30, 40] * 2})
    (fork,) = atlas.explain({"kind": ["cat", "dog"], "mass": [4, 35]}, 1).forks
    assert [(reason.feature, reason.value, reason.own, reason.rival) for reason in fork.reasons] == [
        ("mass", "35", "30", "4"),
        ("kind", "dog", "100% dog", "100% cat"),
    ]
