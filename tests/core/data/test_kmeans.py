import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from somatlas._core.data.kmeans import kmeans
from somatlas._core.data.sampling import systematic_sample
from somatlas._core.search.metrics import Metric


@pytest.mark.parametrize(("n_rows", "n_clusters"), [(600, 12), (20_000, 5)])
def test_it_is_as_good_as_scikit_learn_and_ends_at_the_means(n_rows, n_clusters, rng):
    X, weights = make_blobs(n_rows, 4, centers=20, random_state=0)[0], rng.random(n_rows)
    result = kmeans(X, n_clusters, weights, rng, n_init=10, tol=0)
    squares = cdist(X, result.centres, "sqeuclidean")
    assert_array_equal(result.labels, squares.argmin(1))
    assert result.inertia == pytest.approx(weights @ squares.min(1))
    assert result.inertia <= 1.01 * KMeans(n_clusters, n_init=10, random_state=0).fit(X, sample_weight=weights).inertia_
    for cluster, centre in enumerate(result.centres):
        assert_allclose(centre, np.average(X, 0, weights * (result.labels == cluster)))


@pytest.mark.parametrize("kind", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("seeding_rounds", [None, 3])
def test_sparse_rows_and_thread_counts_change_nothing(kind, seeding_rounds, rng):
    X = rng.random((300, 6)) * (rng.random((300, 6)) < 0.8)
    options = {"metric": Metric(kind), "seeding_rounds": seeding_rounds}
    dense = kmeans(X, 7, None, np.random.default_rng(1), **options)
    sparse = kmeans(csr_array(X), 7, None, np.random.default_rng(1), n_threads=2, **options)
    assert_array_equal(dense.labels, sparse.labels)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
@pytest.mark.parametrize("seeding_rounds", [None, 4])
def test_missing_values_weightless_rows_and_too_few_distinct_ones(scale, seeding_rounds, rng):
    X = np.array([[0, 0], [0, 0], [5, 5], [5, np.nan], [np.nan, np.nan], [90, 90]]) * scale
    result = kmeans(X, 4, np.array([1, 1, 1, 1, 1, 0]), rng, seeding_rounds=seeding_rounds)
    assert result.centres.shape == (4, 2)
    assert result.labels[4] == -1
    assert_allclose(result.centres[result.labels[:3]], X[:3])
    assert_allclose(result.centres[result.labels[3], 0], X[3, 0])
    assert result.inertia == 0


def test_a_small_remote_cluster_survives_the_sampling(rng):
    X = np.concatenate([rng.normal(size=(40_000, 2)), rng.normal(1000, size=(2, 2))]).astype(np.float32)
    assert sorted(np.bincount(kmeans(X, 2, None, rng).labels)) == [2, 40_000]


def test_a_systematic_sample_draws_each_row_within_one_of_its_due(rng):
    for _ in range(20):
        weights, n_samples = rng.lognormal(size=50) * (rng.random(50) < 0.7), rng.integers(1, 200)
        counts = np.bincount(systematic_sample(weights, n_samples, rng), minlength=50)
        assert counts.sum() == n_samples
        assert (abs(counts - weights / weights.sum() * n_samples) < 1).all()
