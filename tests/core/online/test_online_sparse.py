"""The online rule on sparse rows, against the same rows dense."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances

from somatlas import OnlineSOM

METRICS = ["euclidean", "cosine", "manhattan", "tanimoto"]


def table(rng, n_rows=300, n_features=40):
    rows = rng.normal(1, 2, (n_rows, n_features)) * (rng.random((n_rows, n_features)) < 0.15)
    rows[7] = 0
    return rows


def both(rows, method="fit", weights=None, **params):
    return (
        getattr(OnlineSOM((5, 7), random_state=0, **params), method)(given, sample_weight=weights)
        for given in (sparse.csr_array(rows), rows)
    )


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("params", [{}, {"conscience": (0.01, 2), "learning_rate": "constant", "wrap": "cylinder"}])
def test_sparse_rows_train_the_dense_rows_map(rng, metric, method, params):
    rows, start, weights = table(rng), rng.normal(size=(35, 40)), rng.random(300) * (rng.random(300) > 0.1)
    params = params | {"metric": metric, "feature_weights": rng.integers(0, 4, 40), "n_epochs": 3}
    ours, dense = both(rows, method, weights, init=start, **params)
    assert_allclose(ours.codebook_, dense.codebook_, atol=1e-9)
    assert_array_equal(ours.labels_, dense.labels_)
    assert_allclose(*([record["quantization_error"] for record in som.history_] for som in (ours, dense)))


@pytest.mark.parametrize("rate", [1, 0.9])
def test_factors_that_dwindle_are_folded_into_the_units(rng, rate):
    params = {"learning_rate": rate, "n_epochs": 1, "sigma_start": 3, "sigma_end": 3}
    ours, dense = both(table(rng, 3000), init=rng.normal(size=(35, 40)), **params)
    assert_allclose(ours.codebook_, dense.codebook_, atol=1e-9)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("scale", "offset"), [(1e-150, 0), (1e150, 0), (1, 1.7e9)])
def test_extreme_values_have_the_same_winners(rng, metric, scale, offset):
    rows, start = table(rng) * scale, rng.normal(size=(35, 40)) * scale
    rows[:, 3] += offset
    start[:, 3] += offset
    ours, dense = both(rows, init=start, metric=metric, n_epochs=1, learning_rate=0.1)
    assert_allclose(ours.codebook_, dense.codebook_, rtol=0, atol=1e-4 * scale)


def test_the_users_function_gets_the_sparse_rows(rng):
    def measure(rows, units):
        assert sparse.issparse(rows)
        return euclidean_distances(rows, units)

    rows, params = table(rng, 40), {"init": rng.normal(size=(5, 7, 40)), "n_epochs": 1, "random_state": 0}
    ours = OnlineSOM(metric=measure, **params).fit(sparse.coo_matrix(rows))
    assert_allclose(ours.codebook_, OnlineSOM(**params).fit(rows).codebook_, atol=1e-12)


def test_wide_rows_are_never_dense(rng):
    rows = sparse.random_array((20_000, 50_000), density=1e-4, rng=rng, dtype=np.float32, format="csr")
    OnlineSOM((2, 2), n_epochs=1).fit(rows[:100])
    tracemalloc.start()
    som = OnlineSOM((4, 4), n_epochs=2).fit(rows).partial_fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert som.codebook_.dtype == np.float32
    assert peak < 100e6  # dense, they would take 4 GB
