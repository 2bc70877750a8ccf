import json

import numpy as np
import polars as pl
import pytest

from somatlas.atlas.handover.baseline import Baseline
from somatlas.atlas.handover.drift import DriftMonitor
from somatlas.io import read_table
from somatlas.io.read import load_table


def make_table(rng, n):
    return pl.DataFrame(
        {
            "amount": np.exp(rng.normal(4, 1, n)).round(2),
            "height": rng.normal(170, 10, n).round(1),
            "stars": rng.integers(1, 6, n),
            "debt": np.where(rng.random(n) < 0.05, rng.uniform(100, 900, n).round(), 0),
            "plan": rng.choice(["a", "b", "c"], n),
            "town": [f"t{i}" for i in rng.zipf(2, n).clip(max=60)],
            "ok": rng.choice(["yes", "no"], n),
        }
    )


def compare(rows, new, clusters=None):
    monitor = DriftMonitor(Baseline.of(rows))
    monitor.add(load_table(new), np.zeros(len(new), int) if clusters is None else clusters)
    return monitor.report()


@pytest.mark.parametrize(("n_old", "n_new"), [(60, 60), (300, 300), (1000, 8), (100, 2000)])
def test_samples_of_one_population_raise_no_alarm(partition, n_old, n_new):
    alarms = 0
    for rng in map(np.random.default_rng, range(20)):
        rows = partition(make_table(rng, n_old), rng.integers(4, size=n_old))
        alarms += compare(rows, make_table(rng, n_new), rng.integers(4, size=n_new)).has_drift
    assert alarms <= 1


@pytest.mark.parametrize("name", ["air_quality", "bfi", "credit_data", "mlc_churn", "wa_churn"])
def test_half_of_a_real_table_has_not_drifted_from_the_other(partition, data_dir, name):
    frame, alarms = read_table(data_dir / f"segments/{name}.csv.gz").frame, 0
    for seed in range(20):
        mixed = frame.sample(fraction=1, shuffle=True, seed=seed)
        alarms += compare(partition(mixed[::2]), mixed[1::2]).has_drift
    assert alarms <= 1


FIRST_ROWS = pl.int_range(pl.len())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (pl.col("amount") * 100, "times as much: another unit?"),
        (pl.col("debt") * 100, "of its values lie outside 0 to"),
        (pl.col("height") + 5, "its mean is 17"),
        (pl.col("height") * 3 - 340, "lie outside"),
        (pl.col("stars") - 0.7, "its mean is 2."),
        (pl.when(FIRST_ROWS >= 12).then("plan").otherwise(pl.lit("new")), "the new category 'new' in 12 rows"),
        (pl.when(FIRST_ROWS >= 12).then("ok").otherwise(pl.lit("soon")), "the new category 'soon' in 12 rows"),
        (pl.col("plan").replace("b", "a"), "of the rows, against 3"),
        (pl.when(FIRST_ROWS >= 200).then("height"), "it is missing in 40% of the rows, against 0%"),
        (pl.when(FIRST_ROWS >= 250).then("ok").otherwise(pl.lit("yes")), "the share of 'yes' is 7"),
    ],
)
def test_a_changed_column_is_named_and_no_other(partition, rng, change, words):
    report = compare(partition(make_table(rng, 500)), make_table(rng, 500).with_columns(change))
    assert report.drifted == [change.meta.output_name()]
    assert words in report.notes[0]
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["drifted"] == report.drifted


def test_a_change_too_small_to_matter_is_no_drift_in_a_large_table(partition, rng):
    rows = partition({"x": rng.normal(size=100_000)})
    assert not compare(rows, pl.DataFrame({"x": rng.normal(0.1, 1, 100_000)})).has_drift


def test_changed_shares_and_far_rows_are_named(partition, rng):
    rows = partition(old := make_table(rng, 400), np.arange(400) % 2)
    report = compare(rows, old.with_columns(old["height"].scatter(6, 1700)), (np.arange(400) % 10 > 0).astype(int))
    assert (report.drifted, report.has_drift, report.rows_out_of_range) == ([], True, 1)
    assert report.notes == [
        "The clusters' shares have changed: cluster 0 has 10% of the rows, against 50% in training.",
        "Outside the range of the training rows: 1 row. Far outside it: row 7.",
    ]


def test_pieces_in_any_order_give_the_report_of_the_whole(partition, rng):
    rows, new = partition(make_table(rng, 300)), make_table(rng, 900).with_columns(pl.col("height") + 9)
    monitor = DriftMonitor(Baseline.of(rows))
    for piece in (new[600:], new[:0], new[:600]):
        monitor.add(load_table(piece), np.zeros(len(piece), int))
    assert monitor.report().to_dict() == compare(rows, new).to_dict()
    assert not DriftMonitor(Baseline.of(rows)).report().has_drift


def test_a_baseline_holds_no_cell_and_is_checked_when_it_is_loaded(partition, rng):
    rows = partition({"x": (x := rng.normal(size=30)), "plan": ["a", "b"] * 15})
    state = Baseline.of(rows).to_state()
    assert not np.isin(x, state["edges"]).any()
    again = Baseline.from_state(state, rows.columns, 1).to_state()
    assert all(np.array_equal(state[key], again[key]) for key in state)
    for key, array in state.items():
        with pytest.raises(ValueError, match="does not match"):
            Baseline.from_state(state | {key: array[1:]}, rows.columns, 1)
