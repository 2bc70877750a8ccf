"""Whether the clusters are the right ones."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.sparse.csgraph import connected_components
from sklearn.datasets import load_iris, load_wine, make_circles
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from somatlas import SOM, SOMClustering, load
from somatlas.cli import main

NOISES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "uniform": lambda rng, size: rng.uniform(-1.7, 1.7, size),
    "uneven": lambda rng, size: rng.normal(size=size) * rng.uniform(0.2, 1.2, size[1]),
    "student": lambda rng, size: rng.standard_t(3, size) / 2,
    "lognormal": lambda rng, size: rng.lognormal(0, 0.8, size) / 2,
}


def clouds(rng, sizes, n_features, noise, n_outliers=0):
    """Groups of these sizes whose centres lie at least 12 apart, and their labels. The first rows are outliers."""
    centres = np.zeros((1, n_features))
    while len(centres) < len(sizes):
        step = rng.normal(size=n_features)
        centre = rng.choice(centres) + 12.01 * step / np.linalg.norm(step)
        if np.linalg.norm(centres - centre, axis=1).min() >= 12:
            centres = np.r_[centres, [centre]]
    truth = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = centres[truth] + NOISES[noise](rng, (len(truth), n_features))
    rows[:n_outliers] = rng.normal(size=(n_outliers, n_features)) * 10 ** rng.uniform(1.5, 3, (n_outliers, 1))
    return rows, truth


def best_f1(members, labels):
    return (2 * np.bincount(labels, members) / (members.sum() + np.bincount(labels))).max()


both_methods = pytest.mark.parametrize("method", ["consensus", "ward"])


@both_methods
@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize(("n_large", "n_features", "n_outliers"), [(1, 2, 0), (1, 50, 3), (3, 8, 20), (6, 20, 0)])
def test_a_small_distinct_group_keeps_its_cluster(n_large, n_features, n_outliers, noise, method):
    rng = np.random.default_rng([n_large, n_features, len(noise)])
    rows, truth = clouds(rng, [49_900 // n_large] * n_large + [100], n_features, noise, n_outliers)
    clustering = SOMClustering(method=method, random_state=0).fit(rows)
    unit_labels, grid = clustering.unit_labels_for(n_large + 1), clustering.som_.grid_
    told = unit_labels[clustering.som_.labels_]
    for labels in (clustering.labels_, told):
        assert best_f1(truth == n_large, labels) >= 0.8
    # Beside nothing but a sliver, the default divides one large group into segments.
    for labels in [told] if (method, n_large) == ("consensus", 1) else [clustering.labels_, told]:
        assert min(best_f1(truth == group, labels) for group in range(n_large)) >= 0.98
    for label in range(n_large + 1) if method == "ward" else ():
        assert connected_components(grid.adjacency[unit_labels == label][:, unit_labels == label])[0] == 1


@pytest.mark.parametrize("n_features", [3, 8])
def test_a_small_distinct_group_keeps_its_cluster_on_a_map_of_mostly_empty_units(rng, n_features):
    rows, truth = clouds(rng, [9960, 40], n_features, "normal")
    assert best_f1(truth == 1, SOMClustering(SOM((150, 150)), random_state=0).fit(rows).labels_) >= 0.9


@both_methods
def test_small_groups_come_after_the_clear_large_ones(rng, method):
    rows, truth = clouds(rng, [10_000] * 3 + [60] * 3, 6, "normal")
    clustering = SOMClustering(method=method, random_state=0).fit(rows)
    assert clustering.n_clusters_ == 6
    assert adjusted_rand_score(truth, clustering.labels_) > 0.999
    assert adjusted_rand_score(truth, clustering.unit_labels_for(3)[clustering.som_.labels_]) > 0.98


@both_methods
def test_two_small_groups_that_lie_apart_together_are_two(rng, method):
    truth = np.repeat([0, 1, 2], [40_000, 1500, 80])
    rows = rng.normal(size=(len(truth), 6)) + np.array([0, 30, 35])[truth, None]
    labels = SOMClustering(method=method, random_state=0).fit_predict(rows)
    assert min(best_f1(truth == group, labels) for group in range(method == "consensus", 3)) >= 0.8
    assert (labels[truth == 0][:, None] != np.unique(labels[truth > 0])).mean() > 0.999


@both_methods
def test_a_small_group_beside_a_long_cloud_takes_none_of_its_rows(rng, method):
    rows = np.r_[rng.normal(size=(20_000, 2)) * [10, 1], rng.normal([5, 12], 1, (60, 2))]
    assert (
        best_f1(
            np.arange(len(rows)) >= 20_000, SOMClustering(n_clusters=2, method=method, random_state=0).fit_predict(rows)
        )
        > 0.95
    )


@both_methods
@pytest.mark.parametrize("n_clusters", ["auto", 3])
@pytest.mark.parametrize(
    ("size", "noise", "n_outliers"),
    [(50, "normal", 1), (300, "normal", 4), (5000, "normal", 30), (5000, "student", 0), (5000, "lognormal", 2)],
)
def test_outliers_and_tails_use_up_no_cluster(rng, size, noise, n_outliers, n_clusters, method):
    rows, truth = clouds(rng, [size] * 3, 4, noise, n_outliers)
    clustering = SOMClustering(n_clusters=n_clusters, method=method, random_state=0).fit(rows)
    assert clustering.n_clusters_ == 3
    assert adjusted_rand_score(truth[n_outliers:], clustering.labels_[n_outliers:]) > 0.98


@pytest.mark.parametrize(
    ("name", "method"),
    [(name, "ward") for name in ("Hepta", "Tetra", "TwoDiamonds")]
    + [(name, "consensus") for name in ("Hepta", "Tetra", "TwoDiamonds", "Atom", "Chainlink", "Lsun", "WingNut")]
    + [(name, method) for name in ("Hepta", "Tetra") for method in ("kmeans", "average")]
    + [(name, "single") for name in ("Atom", "Chainlink", "Lsun", "Target")],
)
def test_the_fundamental_clustering_problems(data_dir, name, method):
    rows, truth = (np.loadtxt(data_dir / f"formats/fcps/{name}.{end}", comments="%")[:, 1:] for end in ("lrn", "cls"))
    count = len(np.unique(truth))
    for seed in (0, 1, 2, 3, 1078):  # the last leaves wide gaps between the units on Atom's shell
        labels = SOMClustering(n_clusters=count, method=method, random_state=seed).fit_predict(rows)
        assert adjusted_rand_score(truth[:, 0], labels) >= 0.95
        if name in ("Hepta", "Tetra", "Chainlink", "Lsun"):
            assert SOMClustering(method=method, random_state=seed).fit(rows).n_clusters_ == count


def test_the_count_on_small_real_tables():
    penguins = pl.read_csv(Path(__file__).parents[3] / "examples/penguins.csv", null_values="NA")
    measures = penguins.select(pl.selectors.ends_with("_mm", "_g")).to_numpy()
    for rows, counts in [(measures, (2, 3)), (load_iris().data, (2, 3)), (load_wine().data, (3,))]:
        assert SOMClustering(random_state=0).fit(scale(rows)).n_clusters_ in counts


def test_the_house_divides_by_party(data_dir):
    house = pl.read_csv(data_dir / "votes/house_votes_84.csv")
    rows, is_democrat = (
        house.drop("party").select(pl.all().eq("y").cast(float)),
        (house["party"] == "democrat").to_numpy(),
    )
    ward, default = (SOMClustering(method=method, random_state=0).fit(rows) for method in ("ward", "consensus"))
    assert ward.n_clusters_ == 2
    assert default.structure_ == "groups"
    assert default.n_clusters_ <= 3  # the third is those who cross the aisle
    for labels in (ward.labels_, default.unit_labels_for(2)[default.som_.labels_]):
        assert best_f1(is_democrat[ward.labels_ >= 0], labels[ward.labels_ >= 0]) > 0.85


def test_the_command_and_the_atlas_take_a_method(tmp_path, capsys):
    rows, truth = make_circles(1000, factor=0.3, noise=0.03, random_state=0)
    pl.DataFrame(rows, ["x", "y"]).write_csv(tmp_path / "rings.csv")

    def run(method):
        arguments = ["map", tmp_path / "rings.csv", "--out", tmp_path / method, "--cluster-method", method]
        with pytest.raises(SystemExit) as stop:
            main(list(map(str, arguments)))
        return stop.value.code

    assert run("single") == 0
    assert adjusted_rand_score(truth, pl.read_csv(tmp_path / "single/rows.csv")["som_cluster"]) == 1
    assert load(tmp_path / "single/model.somatlas").cluster_method == "single"
    assert run("median") == 2
    assert "--cluster-method must be one of 'consensus', 'ward'" in capsys.readouterr().err


@pytest.mark.parametrize("n_rows", [30, 60, 240])
def test_a_small_table_is_not_cut_into_crumbs(n_rows):
    for seed in range(5):
        assert SOMClustering().fit(np.random.default_rng(seed).normal(size=(n_rows, 3))).n_clusters_ <= n_rows**0.5
