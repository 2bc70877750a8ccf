import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score

from somatlas import SOM, SOMClustering
from somatlas._kernels.ward import ward_merges
from somatlas._training.clusters import cut
from somatlas.grid import Grid


@pytest.mark.parametrize(("shape", "topology", "wrap"), reference.GRIDS)
def test_ward_equals_the_reference(rng, shape, topology, wrap):
    grid = Grid(shape, topology, wrap)
    means, weights = rng.normal(size=(grid.n_units, 3)), rng.uniform(1, 9, grid.n_units)
    count = min(4, grid.n_units)
    labels = cut(ward_merges(means, weights, grid.neighbors), count)
    truth = reference.ward(means, weights, reference.adjacency(shape, topology, wrap), count)
    assert {frozenset(np.flatnonzero(labels == label)) for label in labels} == truth


@pytest.mark.parametrize("seed", range(12))
def test_clusters_are_connected_and_none_is_empty(seed):
    rng = np.random.default_rng(seed)
    rows, count = rng.normal(size=(rng.choice([30, 1000]), 5)), int(rng.integers(1, 15))
    som = SOM((10, 12), topology=["hexagonal", "rectangular"][seed % 2], wrap=[None, "cylinder", "torus"][seed % 3])
    clustering = SOMClustering(som, n_clusters=count, random_state=seed).fit(rows)
    sizes = np.bincount(clustering.labels_)
    assert len(sizes) == count
    assert sizes.all()
    assert (np.diff(sizes) <= 0).all()
    for label in range(count):
        inside = clustering.unit_labels_ == label
        assert connected_components(clustering.som_.grid_.adjacency[inside][:, inside])[0] == 1
        assert_allclose(clustering.cluster_centers_[label], rows[clustering.labels_ == label].mean(0))


@pytest.mark.parametrize("count", [2, 3, 6, 11])
def test_the_count_is_found(count):
    rows, truth = make_blobs(200 * count, 8, centers=count, random_state=count)
    clustering = SOMClustering(random_state=0).fit(rows)
    assert clustering.n_clusters_ == count
    assert adjusted_rand_score(truth, clustering.labels_) > 0.99


def test_a_cluster_crosses_the_seam_of_a_wrapped_map():
    codebook = np.array([[0.0], [0.1], [5], [5.1], [0.2], [0.3]])
    for wrap, across in [("cylinder", True), (None, False)]:
        som = FrozenEstimator(SOM.from_codebook(codebook, (1, 6), wrap=wrap))
        labels = SOMClustering(som, n_clusters=2).fit_predict(codebook)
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
