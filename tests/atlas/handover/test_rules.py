import datetime
import sqlite3

import numpy as np
import pandas as pd
import pytest

from somatlas.atlas.handover import rules
from somatlas.atlas.handover.rules import find_rules


def select(frame, rule):
    with sqlite3.connect(":memory:") as database:
        frame.to_sql("data", database)
        return np.array([met == 1 for (met,) in database.execute(f"SELECT {rule} FROM data")])


def test_a_planted_rule_is_found_in_round_numbers(partition, rng):
    frame = pd.DataFrame({"age": rng.integers(18, 80, 3000), "plan": rng.choice(["a", "b", "it's"], 3000)})
    frame["noise"] = rng.normal(size=3000)
    rule, precision, recall = find_rules(partition(frame, (frame.age >= 50) & (frame.plan == "it's"))).row(1)
    assert sorted(rule.split(" AND ")) == ['"age" >= 50', "\"plan\" = 'it''s'"]
    assert precision == recall == 1


@pytest.mark.parametrize("seed", range(4))
def test_precision_and_recall_are_those_of_the_rule_as_it_is_written(partition, seed):
    rng, n = np.random.default_rng(seed), 600
    numbers = rng.normal(size=(n, 6))
    clusters = (numbers @ rng.normal(size=(6, 5))).argmax(1)
    frame = pd.DataFrame(
        {
            'a "b"': np.where(rng.random(n) < 0.1, np.nan, numbers[:, 0] * 1e-4),
            "coded": np.where(rng.random(n) < 0.1, -999, np.exp(numbers[:, 1]).round(2)),
            "kind": np.array([*"abcdefgh", None])[(numbers[:, 2] * 2 + 4).clip(0, 8).astype(int)],
            "day": [str(datetime.date(2020, 1, 1) + datetime.timedelta(int(50 * x))) for x in numbers[:, 3]],
            "ok": np.where(numbers[:, 4] > 0, "yes", "no"),
            "view": np.array(["Disagree", "Neutral", "Agree"])[np.digitize(numbers[:, 5], [-0.5, 0.5])],
            "w": rng.integers(0, 4, n),
        }
    )
    for cluster, (rule, precision, recall) in enumerate(find_rules(partition(frame, clusters, weight="w")).rows()):
        is_met, is_own = select(frame, rule), clusters == cluster
        hits = frame.w[is_met & is_own].sum()
        assert precision == pytest.approx(hits / frame.w[is_met].sum(), abs=1e-4), rule
        assert recall == pytest.approx(hits / frame.w[is_own].sum(), abs=1e-4), rule
        assert precision > frame.w[is_own].sum() / frame.w.sum()


def test_a_tiny_cluster_of_a_large_table_has_its_rule(partition, rng):
    x = np.r_[rng.normal(size=50_000), rng.normal(12, 1, 20)]
    assert find_rules(partition({"x": x, "y": rng.normal(size=len(x))}, x > 7)).row(1)[1:] == (1, 1)


def test_one_cluster_needs_no_condition_and_an_empty_one_has_no_rule(partition):
    assert find_rules(partition({"x": [1.5, 2, 3]}, [1, 1, 1])).rows() == [(None, None, None), ("TRUE", 1, 1)]


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_tables_shortlist_gives_the_rules_of_all_its_columns(partition, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    clusters = rng.choice(4, 400, p=[0.5, 0.3, 0.17, 0.03])
    values = rng.normal(size=(400, 500)) + (rng.normal(0, 2, (4, 500)) * (rng.random(500) < 0.1))[clusters]
    values[:, ::3] = np.exp(values[:, ::3])
    values[rng.random(values.shape) < 0.02] = np.nan
    frame = pd.DataFrame(values).add_prefix("x").assign(kind=np.where(clusters == 1, "a", rng.choice(["b", "c"], 400)))
    shortlisted = find_rules(rows := partition(frame, clusters))
    monkeypatch.setattr(rules, "_SHORTLISTED", frame.shape[1])
    assert shortlisted.equals(find_rules(rows))
    assert shortlisted["rule"][1] == "\"kind\" = 'a'"
