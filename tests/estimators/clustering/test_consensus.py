"""The default clustering: its kind of answer, its steadiness, and the inputs that it takes."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from somatlas import SOM, Atlas, SOMClustering, load
from somatlas.estimators.clustering.consensus.agreement import cross_tabulate, measure_jaccard
from somatlas.estimators.clustering.consensus.cells import Cells
from somatlas.estimators.clustering.consensus.regions import SupervisedMap
from somatlas.estimators.clustering.estimator import METHODS
from somatlas.io.archive import read_archive

PENGUINS = Path(__file__).parents[3] / "examples" / "penguins.csv"
NOISES = {
    "gaussian": lambda rng, size: rng.normal(size=size),
    "uniform": lambda rng, size: rng.random(size),
    "correlated": lambda rng, size: rng.normal(size=size) @ rng.normal(size=(size[1], size[1])),
    "lognormal": lambda rng, size: rng.lognormal(size=size),
    "codes": lambda rng, size: rng.choice(3, size, p=[0.45, 0.1, 0.45]),
    "one-hot": lambda rng, size: np.eye(4)[rng.choice(4, size, p=[0.5, 0.3, 0.18, 0.02])].reshape(size[0], -1),
}


def fit(rows, weights=None, **params):
    return SOMClustering(**{"random_state": 0} | params).fit(rows, sample_weight=weights)


def explained(rows, labels):
    return sum((labels == k).sum() * np.square(rows[labels == k].mean(0) - rows.mean(0)).sum() for k in set(labels))


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("n_features", [2, 6, 50])
def test_noise_is_a_continuum_in_a_handful_of_compact_segments(rng, noise, n_features):
    rows = NOISES[noise](rng, (1000, n_features))
    clustering = fit(rows)
    assert clustering.structure_ == "continuum"
    assert 3 <= clustering.n_clusters_ <= 8
    if noise != "lognormal":  # where k-means spends clusters on single rows
        peer = KMeans(clustering.n_clusters_, n_init=10, random_state=0).fit_predict(rows)
        assert explained(rows, clustering.labels_) >= 0.97 * explained(rows, peer)
        assert np.bincount(clustering.labels_).max() <= 400


def test_the_penguins_are_three_steady_groups():
    penguins = pl.read_csv(PENGUINS, null_values="NA").drop_nulls("body_mass_g")
    clustering = fit(scale(penguins.select(pl.selectors.ends_with("_mm", "_g")).to_numpy()))
    assert (clustering.structure_, clustering.n_clusters_) == ("groups", 3)
    assert adjusted_rand_score(penguins["species"], clustering.labels_) > 0.9
    assert clustering.stability_.min() > 0.8


@pytest.mark.parametrize(
    ("rows", "truth"),
    [
        make_moons(1000, noise=0.06, random_state=1),
        make_circles(1500, factor=0.4, noise=0.05, random_state=0),
        make_blobs(51, centers=[[0, 0], [9, 0], [0, 9]], random_state=0),
        make_blobs(600, centers=[[0], [9]], random_state=0),
        make_blobs(150, 200, centers=3, random_state=0),
        make_blobs([3000, 600, 300, 100], 6, random_state=1),
        make_blobs(6000, 16, centers=150, random_state=0),
    ],
    ids=["moons", "rings", "few rows", "a line", "wide", "unequal", "150 groups"],
)
def test_groups_of_any_shape_and_number_are_found(rows, truth):
    clustering = fit(rows)
    assert (clustering.structure_, clustering.n_clusters_) == ("groups", truth.max() + 1)
    assert adjusted_rand_score(truth, clustering.labels_) > 0.98


def test_independent_categories_do_not_cut_up_groups(rng):
    rows, truth = make_blobs(1500, 4, centers=3, random_state=3)
    rows = np.c_[scale(rows), NOISES["one-hot"](rng, (1500, 3))]
    assert adjusted_rand_score(truth, fit(rows).labels_) > 0.98


def test_categories_that_go_together_are_groups(rng):
    truth = rng.integers(3, size=900)
    rows = np.eye(3)[truth].repeat(4, axis=1)[:, rng.permutation(12)] != (rng.random((900, 12)) < 0.05)
    clustering = fit(rows)
    assert (clustering.structure_, clustering.n_clusters_) == ("groups", 3)
    assert adjusted_rand_score(truth, clustering.labels_) > 0.95


def test_a_giant_beside_a_sliver_is_divided(rng):
    clustering = fit(np.r_[rng.normal(size=(5000, 4)), rng.normal(10, 1, (60, 4))])
    sizes = np.bincount(clustering.labels_)
    assert clustering.structure_ == "mixed"
    assert sizes[0] < 0.4 * 5060
    assert sizes[-1] == 60
    assert clustering.stability_[-1] > 0.95 > clustering.stability_[:-1].max()
    assert_array_equal(np.bincount(clustering.unit_labels_for(2)[clustering.som_.labels_]), [5000, 60])


def layers(rng, n_rows, n_features, gap):
    """Four flat groups, which lie a `gap` apart and are wide in all other features."""
    truth = rng.integers(4, size=n_rows)
    return np.c_[gap * (truth + 0.03 * rng.normal(size=n_rows)), rng.normal(size=(n_rows, n_features))], truth


def test_groups_that_are_closer_than_a_cell_is_wide_get_regions_that_hold_for_new_rows(rng):
    rows, truth = layers(rng, 12_000, 5, 1.0)
    clustering = fit(rows[:8000])
    assert adjusted_rand_score(truth[8000:], clustering.predict(rows[8000:])) > 0.75
    for cluster in range(clustering.n_clusters_):
        inside = clustering.unit_labels_ == cluster
        regions = connected_components(clustering.som_.grid_.adjacency[inside][:, inside])[1]
        assert np.bincount(regions).max() > 0.9 * inside.sum()


def test_like_clusters_lie_side_by_side_on_a_map_that_is_trained_again(rng):
    labels = np.arange(4000) % 40
    centres = rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30)) + rng.normal(size=(40, 30))
    points = rng.normal(centres[labels], 3).astype(np.float32)
    som = SOM((20, 20), random_state=0).fit(points)
    winners = SupervisedMap(som, points, np.ones(4000), labels, 1).candidates[:, 0]
    places = np.array([som.grid_.positions[winners[labels == k]].mean(0) for k in range(40)])
    apart, nearest = cdist(places, places), cdist(centres, centres).argsort(1)[:, 1:4]
    assert np.take_along_axis(apart, nearest, 1).mean() < 0.5 * apart.mean()


def test_the_stated_stability_of_a_large_table_is_what_another_seed_gives_back(data_dir):
    flights = pl.read_parquet(data_dir / "tables/nyc_flights.parquet").sample(100_000, seed=0)
    first, second = (Atlas(random_state=seed).fit(flights) for seed in range(2))
    table = cross_tabulate(first.labels_, second.labels_)
    overlaps = measure_jaccard(table, table.sum(1, keepdims=True), table.sum(0)).max(1)
    stated, found = (np.average(values, weights=table.sum(1)) for values in (first.stability_, overlaps))
    assert found > max(0.7, stated - 0.1)


def test_groups_that_cells_would_mix_up_are_merged(rng):
    points, labels = layers(rng, 3000, 8, 0.05)
    points[labels == 3, 0] += 20
    merged = Cells(points.astype(np.float32), 100, 0.9).merge_inseparable(labels, 1)
    assert merged[0] == merged[1] == merged[2] != merged[3]
    assert_array_equal(Cells(points.astype(np.float32), 100, 0).merge_inseparable(labels, 1), range(4))


def test_no_segment_is_a_few_outliers():
    for seed in range(3):
        assert np.bincount(fit(np.random.default_rng(seed).lognormal(size=(2000, 50))).labels_).min() >= 10


def test_the_levels_nest_and_coarse_groups_hold_finer_ones(rng):
    truth = rng.integers(9, size=2700)
    rows = rng.normal(size=(2700, 6)) + np.c_[60 * np.eye(3)[truth // 3], 8 * np.eye(3)[truth % 3]]
    clustering = fit(rows)
    levels = [clustering.unit_labels_for(k)[clustering.som_.labels_] for k in range(1, 40)]
    assert adjusted_rand_score(truth // 3, levels[2]) == 1
    assert adjusted_rand_score(truth, levels[8]) > 0.99
    for count, (coarse, fine) in enumerate(pairwise(levels), 2):
        assert len(set(zip(coarse, fine, strict=True))) == count


@pytest.mark.parametrize("count", [2, 5, 20])
def test_a_count_is_a_level_and_its_arbitrary_clusters_are_unsteady(count):
    rows = make_blobs(900, 5, centers=2, random_state=0)[0]
    told = fit(rows, n_clusters=count)
    assert_array_equal(told.unit_labels_, fit(rows).unit_labels_for(count))
    assert told.structure_ == "groups"
    assert told.stability_.shape == (count,)
    assert told.stability_.min() > 0.99 if count == 2 else told.stability_.mean() < 0.7


def test_neither_the_seed_nor_the_rows_order_matters(rng):
    rows = rng.normal(size=(3000, 8)) * np.linspace(2, 0.5, 8)
    order, labels = rng.permutation(3000), fit(rows).labels_
    assert adjusted_rand_score(labels, fit(rows, random_state=1).labels_) > 0.95
    assert adjusted_rand_score(labels[order], fit(rows[order]).labels_) > 0.95


def test_missing_values_outliers_and_nearly_empty_rows_decide_nothing(rng):
    rows, truth = make_blobs(3000, 10, centers=4, random_state=0)
    rows[rng.random(rows.shape) < 0.15] = np.nan
    rows[:200, 1:], rows[200:204] = np.nan, rng.normal(size=(4, 10)) * 1e4
    clustering = fit(rows)
    assert (clustering.structure_, clustering.n_clusters_) == ("groups", 4)
    assert adjusted_rand_score(truth[204:], clustering.labels_[204:]) > 0.98


def test_a_weight_is_so_many_rows(rng):
    rows, weights = rng.normal(size=(400, 3)), rng.integers(4, size=400)
    som = FrozenEstimator(SOM(random_state=0).fit(rows))
    assert_array_equal(fit(rows, weights, som=som).unit_labels_, fit(rows.repeat(weights, 0), som=som).unit_labels_)


@pytest.mark.parametrize(
    "metric", ["cosine", "manhattan", "chebyshev", "tanimoto", "mahalanobis", "correlation", lambda a, b: cdist(a, b)]
)
def test_every_metric(metric):
    rows, truth = make_blobs(900, centers=np.eye(3, 5) * 20 + 6, random_state=0)
    assert adjusted_rand_score(truth, fit(rows, som=SOM(metric=metric)).labels_) > 0.98


def test_a_feature_without_weight_makes_no_groups(rng):
    rows = np.c_[rng.normal(size=(800, 2)), rng.normal(size=800) + 20 * rng.integers(2, size=800)]
    assert fit(rows).structure_ == "groups"
    assert fit(rows, som=SOM(feature_weights=[1, 1, 0])).structure_ == "continuum"


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("n_features", [40, 2000])
def test_sparse_rows(rng, metric, n_features):
    truth = rng.integers(4, size=800)
    odds = np.where(np.arange(n_features) % 4 == truth[:, None], min(0.8, 150 / n_features), 2 / n_features)
    rows = csr_array((rng.random(odds.shape) < odds) * rng.uniform(0.5, 1, odds.shape))
    assert adjusted_rand_score(truth, fit(rows, som=SOM(metric=metric)).labels_) > 0.95


def test_a_frozen_map_stays_as_it_is_and_another_hardly_moves(rng):
    rows = rng.normal(size=(2000, 6))
    som = SOM(random_state=0).fit(rows)
    codebook = som.codebook_.copy()
    assert_array_equal(fit(rows, som=FrozenEstimator(som)).som_.codebook_, codebook)
    tuned = fit(rows)
    assert tuned.som_.quantization_error(rows) < 1.02 * som.quantization_error(rows)
    assert_array_equal(tuned.labels_, tuned.predict(rows))


@pytest.mark.parametrize("method", METHODS)
def test_a_model_file_gives_no_row_away(tmp_path, rng, method):
    rows = rng.normal(size=(60, 3))
    clustering = fit(rows, som=SOM((8, 8)), method=method, n_clusters=25)
    assert (np.bincount(clustering.labels_) == 1).any()
    clustering.save(tmp_path / "m")
    state, loaded = read_archive(tmp_path / "m"), load(tmp_path / "m")
    # Distances between rows would show in any array of their means, however it was shifted or turned.
    matrices = [value for value in state.values() if getattr(value, "ndim", 0) == 2 and value.dtype.kind == "f"]
    assert len(matrices) == 1
    assert cdist(rows, np.r_[matrices[0], state["som"]["codebook"]]).min() > 1e-3
    assert loaded.structure_ == clustering.structure_
    if method == "consensus":
        assert_allclose(loaded.stability_, clustering.stability_)


@pytest.mark.parametrize("seed", range(40))
def test_any_small_table_gets_clusters_that_hold_rows(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_features = rng.choice([1, 2, 3, 7, 24, 25, 40, 130]), rng.choice([1, 2, 5, 80])
    rows = NOISES[rng.choice(list(NOISES))](rng, (n_rows, n_features)).astype(float).round(rng.choice([0, 9]))
    rows[1:][rng.random(rows[1:].shape) < rng.choice([0, 0.3])] = np.nan
    clustering = fit(rows, rng.random(n_rows) + 0.1 if seed % 3 == 0 else None)
    assert np.bincount(clustering.labels_[clustering.labels_ >= 0], minlength=clustering.n_clusters_).all()
    assert ((clustering.stability_ >= 0) & (clustering.stability_ <= 1 + 1e-9)).all()
    for count in {1, clustering.max_clusters_}:
        assert clustering.unit_labels_for(count).max() == count - 1
