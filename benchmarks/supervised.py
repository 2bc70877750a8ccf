"""The classifier and the regressor against five nearest neighbours, and layers on yeast."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import inputs
import numpy as np
from measure import best_time, report

CLASSIFIED = {
    "letter": "clusters/letter.parquet",
    "satimage": "clusters/satimage.parquet",
    "texture": "clusters/texture.parquet",
    "pendigits": "clusters/pendigits.parquet",
    "fashion": "tables/fashion_mnist_test.parquet",
}
SEEDS = range(3)


def find(name):
    if (path := Path(os.environ.get("SOMATLAS_DATA", "."), name)).is_file():
        return path
    print(f"{name}: skipped, as it is not in SOMATLAS_DATA")
    return None


def read_labelled(path):
    import polars as pl

    table = pl.read_parquet(path)
    return table[:, :-1].to_numpy().astype(np.float32), table[:, -1].to_numpy()


def score(models, X, y, stratify, seeds=SEEDS):
    """Each model's mean score on a held-out quarter of the rows."""
    from sklearn.model_selection import train_test_split

    splits = [train_test_split(X, y, stratify=y if stratify else None, random_state=seed) for seed in seeds]
    return [np.mean([model.fit(a, ya).score(b, yb) for a, b, ya, yb in splits]) for model in models]


def measure_accuracy():
    from sklearn.datasets import load_diabetes, make_friedman1
    from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

    from somatlas import SOMClassifier, SOMRegressor

    def compare(label, kind, peer, data, target, seeds=SEEDS):
        models = kind(random_state=0), kind(n_neighbors=1, random_state=0), peer
        ours, single, theirs = score(models, *data, stratify=kind is SOMClassifier, seeds=seeds)
        report(label, 100 * (ours - theirs), target, note=f"{ours:.3f}, one unit {single:.3f}, neighbours {theirs:.3f}")
        return 100 * (ours - theirs)

    print("points ahead of 5 nearest neighbours, in accuracy or R²")
    leads = [
        compare(name, SOMClassifier, KNeighborsClassifier(), read_labelled(path), -2)
        for name, file in CLASSIFIED.items()
        if (path := find(file))
    ]
    if leads:
        report("on average", np.mean(leads), 0)
    for n_rows, width in [(20_000, 5), (20_000, 10), (2000, 10)]:
        data = make_friedman1(n_rows, width, noise=1, random_state=0)
        compare(f"Friedman 1, {n_rows:,} x {width}", SOMRegressor, KNeighborsRegressor(), data, -3)
    compare("diabetes", SOMRegressor, KNeighborsRegressor(), load_diabetes(return_X_y=True), -3, range(10))


def measure_speed():
    from sklearn.datasets import make_classification
    from sklearn.neighbors import KNeighborsClassifier

    from somatlas import SOMClassifier

    print("predicting 8,000 rows from 50,000, times faster than 5 nearest neighbours")
    cases = {
        "10 features": (rows := inputs.blobs(58_000, 10), rows[:, :4].argmax(1)),
        "20 features": make_classification(58_000, n_informative=10, n_classes=5, random_state=0),
        "100 features": (rows := inputs.blobs(58_000, 100), rows[:, :4].argmax(1)),
    }
    if path := find("tables/shuttle.parquet"):
        cases["shuttle"] = read_labelled(path)
    for label, (X, y) in cases.items():
        models = SOMClassifier(random_state=0), KNeighborsClassifier()
        ours, theirs = (best_time(partial(m.fit(X[:50_000], y[:50_000]).predict, X[50_000:]), 1) for m in models)
        report(label, theirs / ours, 10, note=f"{ours:.4f} s, {theirs:.4f} s")


def measure_layers():
    import polars as pl
    from sklearn.model_selection import KFold

    from somatlas import LayeredSOM

    if path := find("tables/yeast_layers.csv.gz"):
        table = pl.read_csv(path, null_values="NA", infer_schema_length=None)
        layers = {name: f"{name}_*" for name in ("alpha", "cdc15", "cdc28", "elu")} | {"class": "class"}
        hits = [
            LayeredSOM(layers=layers, random_state=seed).fit(table[train]).predict_layer(table[test], "class")
            == table["class"][test].to_numpy()
            for seed in SEEDS
            for train, test in KFold(5, shuffle=True, random_state=seed).split(table)
        ]
        report("yeast's class from four layers, percent", 100 * np.concatenate(hits).mean(), 76)


def supervised(options):
    """SOMClassifier and SOMRegressor beside 5 nearest neighbours, and LayeredSOM on the yeast table."""
    measure_accuracy()
    measure_speed()
    measure_layers()


def handover(options):
    """How well segments.sql agrees with the map, and what rules, the query and the drift check cost on flights."""
    from somatlas import Atlas
    from somatlas.atlas.handover.baseline import Baseline
    from somatlas.atlas.handover.rules import find_rules
    from somatlas.io import read_table

    for name in ("air_quality", "bfi", "credit_data", "mlc_churn", "wa_churn"):
        if path := find(f"segments/{name}.csv.gz"):
            report(f"{name}, agreement in percent", 100 * Atlas().fit(path)._make_query().agreement, 90)
    if path := find("tables/nyc_flights.parquet"):
        atlas, table = Atlas(), read_table(path)
        fit = best_time(partial(atlas.fit, table), 1, most=2)
        rows = atlas._group_features(atlas._report)
        steps = partial(find_rules, rows), partial(Baseline.of, rows), atlas._make_query
        seconds = sum(best_time(step, 1) for step in steps)
        report("flights, in percent of the fit", 100 * seconds / fit, 20, at_most=True, note=f"{seconds:.2f} s")
        seconds, placing = (
            best_time(partial(atlas.drift, table), 1),
            best_time(partial(atlas._assign, table, None, None), 1),
        )
        report("placing with a drift check, in placings", seconds / placing, 1.5, at_most=True, note=f"{seconds:.2f} s")


def steering(options):
    """What --target adds to the whole command on flights as CSV."""
    import polars as pl

    if path := find("tables/nyc_flights.parquet"):
        with tempfile.TemporaryDirectory() as folder:
            pl.read_parquet(path).write_csv(table := f"{folder}/flights.csv")
            command = [sys.executable, "-m", "somatlas", "map", table, "--out", f"{folder}/out"]
            plain, steered = (
                best_time(partial(subprocess.run, command + more, check=True, capture_output=True), 30, most=3)
                for more in ([], ["--target", "arr_delay"])
            )
        report("flights with a target, in plain runs", steered / plain, 2, at_most=True, note=f"{steered:.1f} s")
