"""Rules, segments.sql and drift, as the commands and the estimators hand them over."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import somatlas


@pytest.fixture
def frame(rng):
    group = rng.integers(3, size=600)
    amounts = (50 + 40 * group + rng.normal(0, 5, 600)).round(2)
    return pd.DataFrame({"amount": amounts, "age": rng.integers(20, 70, 600), "plan": [f"p{k}" for k in group]})


@pytest.mark.parametrize("command", [["map"], ["map", "--stream"], ["tree"]])
def test_a_run_writes_rules_and_a_query(run, frame, command):
    frame.to_csv("t.csv", index=False)
    summary = json.loads(run(*command, "t.csv", "--clusters", "3", "--out", "out", "--json").out)
    with closing(sqlite3.connect(":memory:")) as database:
        frame.to_sql("data", database, index=False)
        found = pd.read_sql(Path("out/segments.sql").read_text(), database)["som_cluster"]
    agreement = (found == pd.read_csv("out/rows.csv")["som_cluster"]).mean()
    assert summary["sql_agreement"] == pytest.approx(agreement)
    assert min(agreement, pd.read_csv("out/clusters.csv")["rule_precision"].min()) > 0.9


@pytest.mark.parametrize(("command", "options"), [("map", []), ("map", ["--stream"]), ("tree", [])])
def test_assign_reports_drift(run, frame, command, options):
    frame[:300].to_csv("t.csv", index=False)
    frame[300:].to_csv("same.csv", index=False)
    frame[300:].assign(amount=100 * frame["amount"]).to_csv("cents.csv", index=False)
    assert run(command, "t.csv", "--clusters", "3", "--out", "out").status == 0
    for name, drifted, status in (("same", [], 0), ("cents", ["amount"], 3)):
        result = run("assign", "out", f"{name}.csv", "--out", "new.csv", "--json", "--fail-on-drift", *options)
        assert (json.loads(result.out)["drifted"], result.status) == (drifted, status)
        assert len(pd.read_csv("new.csv")) == 300
    result = run("assign", "out", "cents.csv", *options)
    assert (result.status, "Drift in the column 'amount'" in result.err) == (0, True)
    assert run("assign", "out", "cents.csv", "--json").status == 2
    loaded = somatlas.load("out/model.somatlas")
    assert loaded.drift("cents.csv").drifted == ["amount"]
    with pytest.warns(UserWarning, match="Drift in|clusters' shares|Outside the range"):
        loaded.assign("cents.csv")
