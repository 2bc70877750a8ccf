import tracemalloc

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import AgglomerativeClustering, KMeans
from sklearn.datasets import make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from somatlas import SOM, SOMClustering, load
from somatlas.estimators.clustering.estimator import METHODS
from somatlas.estimators.clustering.patches import cut
from somatlas.estimators.clustering.ward import ward_merges
from somatlas.grid import Grid
from somatlas.io.archive import read_archive, write_archive


@pytest.mark.parametrize(("shape", "topology", "wrap"), reference.GRIDS)
def test_ward_equals_the_reference(rng, shape, topology, wrap):
    grid = Grid(shape, topology, wrap)
    means, weights = rng.normal(size=(grid.n_units, 3)), rng.uniform(1, 9, grid.n_units)
    count = min(4, grid.n_units)
    labels = cut(ward_merges(means, weights, grid.adjacency), grid.n_units, count)
    truth = reference.ward(means, weights, reference.adjacency(shape, topology, wrap), count)
    assert {frozenset(np.flatnonzero(labels == label)) for label in labels} == truth


@pytest.mark.parametrize("seed", range(12))
def test_wards_clusters_are_connected_and_none_is_empty(seed):
    rng = np.random.default_rng(seed)
    rows, count = rng.normal(size=(rng.choice([30, 1000]), 5)), int(rng.integers(1, 15))
    som = SOM((10, 12), topology=["hexagonal", "rectangular"][seed % 2], wrap=[None, "cylinder", "torus"][seed % 3])
    clustering = SOMClustering(som, n_clusters=count, method="ward", random_state=seed).fit(rows)
    sizes = np.bincount(clustering.labels_)
    assert len(sizes) == count
    assert sizes.all()
    assert (np.diff(sizes) <= 0).all()
    for label in range(count):
        inside = clustering.unit_labels_ == label
        assert connected_components(clustering.som_.grid_.adjacency[inside][:, inside])[0] == 1
        assert_allclose(clustering.cluster_centers_[label], rows[clustering.labels_ == label].mean(0))


@pytest.mark.parametrize("method", ["consensus", "ward"])
@pytest.mark.parametrize("count", [2, 3, 6, 11])
def test_the_count_is_found(count, method):
    rows, truth = make_blobs(200 * count, 8, centers=count, random_state=count)
    clustering = SOMClustering(method=method, random_state=0).fit(rows)
    assert clustering.n_clusters_ == count
    assert adjusted_rand_score(truth, clustering.labels_) > 0.99


def test_a_cluster_crosses_the_seam_of_a_wrapped_map():
    codebook = np.array([[0.0], [0.1], [5], [5.1], [0.2], [0.3]])
    for wrap, across in [("cylinder", True), (None, False)]:
        som = FrozenEstimator(SOM.from_codebook(codebook, (1, 6), wrap=wrap))
        labels = SOMClustering(som, n_clusters=2, method="ward").fit_predict(codebook)
        assert (labels[0] == labels[-1]) == across


def test_clusters_are_about_as_compact_as_k_means(rng):
    rows = rng.random((5000, 2))
    clustering = SOMClustering(n_clusters=7, random_state=0).fit(rows)
    inertia = np.square(rows - clustering.cluster_centers_[clustering.labels_]).sum()
    assert inertia < 1.08 * KMeans(7, n_init=5, random_state=0).fit(rows).inertia_


def test_a_frozen_map_is_reused_and_another_is_cloned(rng):
    rows, unfitted = rng.normal(size=(200, 3)), SOM((4, 5))
    som = SOMClustering(unfitted).fit(rows).som_
    assert not hasattr(unfitted, "codebook_")
    codebook, others = som.codebook_.copy(), rng.normal(size=(50, 3))
    clustering = SOMClustering(FrozenEstimator(som), n_clusters=3).fit(others)
    assert_array_equal(clustering.som_.codebook_, codebook)
    assert_array_equal(clustering.labels_, clustering.unit_labels_[som.predict(others)])


def test_gaps_and_empty_rows():
    rows, truth = make_blobs(600, 6, centers=3, random_state=0)
    rows[::3, 2] = rows[0] = np.nan
    labels = SOMClustering(random_state=0).fit_predict(rows)
    assert labels[0] == -1
    assert adjusted_rand_score(truth[1:], labels[1:]) > 0.99


def test_too_many_clusters():
    assert SOMClustering().fit(np.ones((9, 2))).n_clusters_ == 1
    with pytest.raises(ValueError, match="fall on only 2 of the map's 9 units"):
        SOMClustering(SOM((3, 3)), n_clusters=3).fit([[0, 0], [1, 1], [1, 1]])
    with pytest.raises(ValueError, match="above the limit of 2,048"):
        SOMClustering(n_clusters=2049).fit([[0], [1]])


@parametrize_with_checks([SOMClustering(method=method) for method in METHODS[1:]])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_an_unknown_method_is_named():
    with pytest.raises(
        ValueError, match="method must be one of 'consensus', 'ward', 'kmeans', 'average', 'single'; got 'median'"
    ):
        SOMClustering(method="median").fit([[0], [1]])


@pytest.mark.parametrize("method", ["average", "single"])
def test_linkage_is_that_of_the_occupied_units_means(rng, method):
    rows = rng.normal(size=(150, 3))
    clustering = SOMClustering(SOM((9, 11)), n_clusters=6, method=method, random_state=0).fit(rows)
    units = np.unique(clustering.som_.labels_)
    means = [rows[clustering.som_.labels_ == unit].mean(0) for unit in units]
    links, bridged = reference.distances(means, means), np.zeros((99, 99), bool)
    for distances in reference.distances(rows, clustering.som_.codebook_) if method == "single" else []:
        first, second = distances.argsort()[:2]
        bridged[first, second] |= distances[second] < 1.3 * distances[first]
    links[(bridged | bridged.T)[np.ix_(units, units)]] *= 0.6
    truth = AgglomerativeClustering(6, metric="precomputed", linkage=method).fit_predict(links)
    assert adjusted_rand_score(truth, clustering.unit_labels_[units]) == 1


def test_k_means_ends_with_every_unit_at_its_nearest_centre(rng):
    rows = rng.random((5000, 4))
    clustering = SOMClustering(n_clusters=9, method="kmeans", random_state=0).fit(rows)
    units, centres = np.unique(clustering.som_.labels_), clustering.cluster_centers_
    means = [rows[clustering.som_.labels_ == unit].mean(0) for unit in units]
    assert_array_equal(reference.distances(means, centres).argmin(1), clustering.unit_labels_[units])
    assert (
        np.square(rows - centres[clustering.labels_]).sum()
        < 1.1 * KMeans(9, n_init=3, random_state=0).fit(rows).inertia_
    )


@pytest.mark.parametrize("method", METHODS)
def test_only_ward_keeps_to_the_map(method):
    codebook = np.array([[0.0], [10], [0.1]])
    som = FrozenEstimator(SOM.from_codebook(codebook, (1, 3)))
    labels = SOMClustering(som, n_clusters=2, method=method).fit_predict(codebook)
    assert (labels[0] == labels[2]) == (method != "ward")


@pytest.mark.parametrize("count", [1, 2, 5])
def test_membership_equals_the_reference(rng, count):
    rows, others = make_blobs(200, 4, centers=3, random_state=0)[0], rng.normal(0, 6, (100, 4))
    others[::4, 1] = np.nan
    som = SOM((8, 9), feature_weights=[1, 2, 3, 4])
    clustering = SOMClustering(som, n_clusters=count, random_state=0).fit(rows)
    truth, occupied = np.zeros((100, count)), clustering.som_.hits().ravel() > 0
    for row, distances in enumerate(reference.distances(others, clustering.som_.codebook_, som.feature_weights)):
        own = clustering.unit_labels_[distances.argmin()]
        rivals = np.where(occupied & (clustering.unit_labels_ != own), distances, np.inf)
        truth[row, clustering.unit_labels_[rivals.argmin()]] = rivals.min() ** -2
        truth[row, own] = distances.min() ** -2
    shares = clustering.membership(others)
    assert_allclose(shares, truth / truth.sum(1, keepdims=True))
    assert_array_equal(shares.argmax(1), clustering.predict(others))


def test_membership_on_a_unit_on_a_border_and_nowhere():
    codebook = np.array([[0.0], [4], [10]])
    clustering = SOMClustering(FrozenEstimator(SOM.from_codebook(codebook, (1, 3))), n_clusters=3).fit(codebook)
    assert_allclose(clustering.membership([[4], [7], [np.nan]]), [[0, 1, 0], [0, 0.5, 0.5], [0, 0, 0]])


@pytest.mark.parametrize("method", METHODS)
def test_another_count_needs_no_rows(tmp_path, rng, method):
    rows = np.r_[rng.normal(size=(2000, 3)), rng.normal(12, 1, (30, 3)), [[-90, 0, 0]]]
    som = FrozenEstimator(SOM(random_state=0).fit(rows))
    SOMClustering(som, method=method).fit(rows).set_params(method="ward").save(tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert_array_equal(loaded.unit_labels_for(loaded.n_clusters_), loaded.unit_labels_)
    assert_allclose(loaded.membership(rows), SOMClustering(som, method=method).fit(rows).membership(rows))
    for count in (1, 2, 7, 30, loaded.max_clusters_):
        fitted = SOMClustering(som, n_clusters=count, method=method).fit(rows)
        assert_array_equal(loaded.unit_labels_for(count), fitted.unit_labels_)
        assert len(np.unique(fitted.labels_)) == count
    with pytest.raises(ValueError, match=f"at most {np.count_nonzero(som.hits())}"):
        loaded.unit_labels_for(loaded.max_clusters_ + 1)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("merges", lambda merges: merges * 0, "hierarchy does not match"),
        ("patches", lambda patches: patches * 0, "hierarchy does not match"),
        ("patches", lambda patches: patches - 1, "'patches' holds impossible"),
        ("levels", lambda levels: levels - 1, "'levels' holds impossible"),
        ("levels", lambda levels: levels + 1, "no weight"),
        ("stability", lambda stability: stability[1:], "'stability' has the shape"),
        ("structure", lambda structure: "<b>", "its structure must be one of"),
        ("unit_labels", lambda labels: labels[1:], "'unit_labels' has the shape"),
        ("unit_labels", lambda labels: labels * 0, "clusters is empty"),
        ("som", lambda som: som | {"kind": "Atlas"}, "no model of the kind 'Atlas'"),
    ],
)
def test_a_changed_file_is_refused(tmp_path, rng, name, change, cause):
    SOMClustering(n_clusters=3).fit(rng.normal(size=(60, 2))).save(tmp_path / "m")
    state = read_archive(tmp_path / "m")
    write_archive(tmp_path / "m", state | {name: change(state[name])})
    with pytest.raises(ValueError, match=cause):
        load(tmp_path / "m")


@pytest.mark.parametrize("method", METHODS)
def test_the_result_depends_on_neither_threads_nor_scale(method):
    rows = make_blobs(8000, 6, centers=5, cluster_std=3, random_state=0)[0]
    first, *others = (
        SOMClustering(SOM(n_threads=n_threads), method=method, random_state=0).fit_predict(rows * scale)
        for n_threads, scale in [(1, 1), (3, 1), (2, 2.0**-300), (2, 2.0**600)]
    )
    for other in others:
        assert_array_equal(other, first)


@pytest.mark.parametrize("method", ["ward", "single"])
def test_a_large_map_needs_no_matrix_of_units(method):
    codebook = Grid((200, 200)).positions
    codebook += (codebook > 120) * 50
    clustering = SOMClustering(FrozenEstimator(SOM.from_codebook(codebook, (200, 200))), method=method)
    tracemalloc.start()
    clustering.fit(codebook)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # the matrix would take 12.8 GB
    assert adjusted_rand_score((codebook > 120) @ [1, 2], clustering.unit_labels_for(4)) == 1


def test_merging_answers_ctrl_c(rng, ctrl_c):
    means, graph = rng.normal(size=(700 * 700, 8)), Grid((700, 700)).adjacency
    ward_merges(means[:1], [1], Grid((1, 1)).adjacency)  # compiles
    with ctrl_c(after=0.2, within=1):
        ward_merges(means, np.ones(len(means)), graph)


def test_membership_on_a_large_map_is_that_of_all_distances(rng, monkeypatch):
    codebook, rows = reference.sheet(rng, (12, 15), 3, 400, noise=0.2)
    clustering = SOMClustering(FrozenEstimator(SOM.from_codebook(codebook, (12, 15))), n_clusters=7).fit(rows)
    monkeypatch.setattr("somatlas.estimators.clustering.estimator._WORTH_SORTING", 0)
    monkeypatch.setattr("somatlas.estimators.clustering.estimator._COPIED_VALUES", 90)
    squares, occupied = reference.distances(rows, codebook) ** 2, clustering.som_.hits(rows).ravel() > 0
    closeness = np.stack([1 / squares[:, occupied & (clustering.unit_labels_ == k)].min(1) for k in range(7)], axis=1)
    closeness[closeness < np.sort(closeness)[:, [-2]]] = 0
    np.testing.assert_allclose(clustering.membership(rows), closeness / closeness.sum(1, keepdims=True))
