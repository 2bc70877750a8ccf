"""A target steers the clusters, and all that is claimed about it comes from held-out rows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import somatlas
from somatlas import SOM, Atlas, TreeAtlas
from somatlas.atlas.streaming import packing
from somatlas.errors import InputError
from somatlas.io.streaming import large


def make_table(rng, n=3000):
    """The risk is high with many calls, or on the gold plan. Minutes repeat the calls, and the rest is noise."""
    frame = pd.DataFrame({f"noise{i}": rng.normal(size=n).round(2) for i in range(4)})
    frame["calls"], frame["plan"] = rng.gamma(3, 2, n).round(1), rng.choice(["gold", "a", "b", "c", "d", "e"], n)
    frame["minutes"] = 3 * frame["calls"]
    risk = np.where(frame["calls"] > 10, 0.7, np.where(frame["plan"] == "gold", 0.4, 0.03))
    frame["left"] = np.where(rng.random(n) < risk, "yes", "no")
    missing = rng.random(frame.shape) < 0.04
    missing[:, 6] = missing[:, 4]
    return frame.mask(missing), risk


def check_held_out_figures(rows, clusters):
    held_out = rows[rows["som_held_out"] & rows["left"].notna()]
    groups = (held_out["left"] == "yes").groupby(held_out["som_cluster"])
    assert 0.25 < len(held_out) / len(rows) < 0.33
    assert clusters["held_out_rows"].tolist() == groups.size().tolist()
    np.testing.assert_allclose(clusters["held_out_rate"], groups.mean())
    np.testing.assert_allclose(clusters["held_out_lift"], groups.mean() / (held_out["left"] == "yes").mean())


@pytest.mark.parametrize("command", [["map"], ["map", "--stream"], ["tree", "--clusters", "6", "--starts", "1"]])
def test_the_command_finds_the_drivers_and_a_segment_at_risk(run, rng, monkeypatch, command):
    monkeypatch.setattr(packing, "CHUNK_VALUES", 10_000)
    monkeypatch.setattr(large, "SAMPLE_ROWS", 2000)
    frame, _ = make_table(rng)
    frame.to_csv("t.csv", index=False)
    summary = json.loads(run(*command, "t.csv", "--target", "left", "--out", "out", "--json").out)
    rows, clusters, drivers = (pd.read_csv(f"out/{name}.csv") for name in ("rows", "clusters", "drivers"))
    assert drivers.query("importance > 0")["column"].tolist() == summary["target"]["drivers"] == ["calls", "plan"]
    assert drivers.set_index("column")["effect"]["minutes"] == "repeats calls"
    check_held_out_figures(rows, clusters)
    assert clusters.query("share >= 0.05")["held_out_lift"].max() > 3
    assert summary["target"]["constant"] == 0.5
    assert min(summary["target"]["score"], summary["target"]["boosted"]) > 0.75
    assert 'id="drivers"' in next(Path("out").glob("*.html")).read_text(encoding="utf-8")
    placed = somatlas.load("out/model.somatlas").predict(frame.drop(columns="left"))
    assert placed.tolist() == rows["som_cluster"].tolist()


def test_the_held_out_targets_steer_nothing(rng):
    frame, _ = make_table(rng, 1200)
    first = Atlas(SOM((8, 8)), target="left").fit(frame)
    held_out = first.rows_["som_held_out"].to_numpy()
    frame.loc[held_out, "left"] = rng.permutation(frame["left"][held_out].to_numpy())
    second = Atlas(SOM((8, 8)), target="left").fit(frame)
    assert first.labels_.tolist() == second.labels_.tolist()
    assert first.drivers_["importance"].to_list() == second.drivers_["importance"].to_list()
    assert second.summary_["target"]["score"] < 0.62 < 0.75 < first.summary_["target"]["score"]


@pytest.mark.parametrize("kind", ["r2", "accuracy"])
def test_a_quantity_and_several_classes_are_targets_too(rng, kind):
    frame, risk = make_table(rng, 1200)
    frame["left"] = (10 * risk + rng.normal(size=1200)).round() if kind == "r2" else [f"risk {p}" for p in risk]
    atlas = Atlas(SOM((10, 10)), target="left", n_clusters=4).fit(frame)
    score = atlas.summary_["target"]
    assert (score["measure"], set(score["drivers"]), atlas.clusters_.height) == (kind, {"calls", "plan"}, 4)
    assert score["score"] > max(score["constant"] + 0.15, score["boosted"] - 0.15)


@pytest.mark.parametrize("width", [0, 70])
def test_a_shuffled_target_has_no_driver_and_no_lift(rng, width):
    frame, _ = make_table(rng, 600)
    frame = frame.assign(left=rng.permutation(frame["left"].to_numpy()))
    frame = frame.join(pd.DataFrame(rng.normal(size=(600, width))).add_prefix("more"))
    steered, plain = (Atlas(SOM((5, 5)), **{role: "left"}).fit(frame) for role in ("target", "label"))
    assert steered.drivers_["importance"].max() == 0
    assert steered.clusters_["held_out_lift"].is_null().all()
    assert steered.labels_.tolist() == plain.labels_.tolist()


def test_edits_apply_to_a_targets_segments(rng):
    frame, _ = make_table(rng, 800)
    edits = Atlas(SOM((6, 6)), target="left").fit(frame)._report.edits.to_dict()
    edits["clusters"][0]["name"] = "Safe"
    assert Atlas(SOM((6, 6)), target="left", edits=edits).fit(frame).cluster_names_[0] == "Safe"


def test_a_page_without_rows_has_no_mean_of_the_target(rng):
    frame, risk = make_table(rng, 800)
    atlas = TreeAtlas(3, target="left").fit(frame.assign(left=1000 * risk + rng.normal(size=800)))
    assert "95% interval" in atlas.to_html()
    assert "95% interval" not in atlas.to_html(rows=False)


@pytest.mark.parametrize(
    ("params", "n_rows", "message"),
    [
        ({"target": "gone"}, 200, "gone.*target"),
        ({"target": "left"}, 20, "needs 40 rows"),
        ({"target": "left", "label": "plan"}, 200, "give one of them"),
        ({"target": "name"}, 200, "name"),
        ({"target": "same"}, 200, "same"),
        ({"target": "left", "text": "plan"}, 200, "one of documents"),
    ],
)
def test_a_target_that_will_not_do_is_refused(rng, params, n_rows, message):
    frame = make_table(rng, n_rows)[0].assign(name=[f"person {i}" for i in range(n_rows)], same="x")
    with pytest.raises(InputError, match=message):
        Atlas(**params).fit(frame)


def test_churn_is_driven_by_the_plan_the_calls_and_the_minutes(data_dir):
    atlas = Atlas(target="churn").fit(data_dir / "segments" / "mlc_churn.csv.gz")
    assert set(atlas.drivers_["column"][:3]) == {
        "international_plan",
        "number_customer_service_calls",
        "total_day_minutes",
    }
    assert atlas.clusters_.filter(pl.col("share") >= 0.05)["held_out_lift"].max() >= 3
