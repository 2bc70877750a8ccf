import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from somatlas import SOM, SOMClustering, load

METRICS = ["euclidean", "cosine", "manhattan", "chebyshev", "tanimoto", "mahalanobis"]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("seed", range(8))
def test_every_query_uses_the_metric(metric, seed):
    rng = np.random.default_rng(seed)
    shape, n_features = [(3, 4), (20, 23), (40, 41), (11, 12)][seed % 4], [3, 17, 6, 120][seed % 4]
    codebook, rows = reference.sheet(rng, shape, n_features, 600 if n_features > 99 else 150, noise=0.2)
    rows[2] = codebook[5] = 0
    if seed >= 4 and metric != "mahalanobis":
        rows[:, 2:][rng.random(rows[:, 2:].shape) < 0.2] = rows[3] = np.nan
    inverse = np.linalg.inv(np.cov(rng.normal(size=(n_features, 3 * n_features)))) if metric == "mahalanobis" else None
    weights, params = rng.uniform(0.5, 2, n_features), None if inverse is None else {"VI": inverse}
    som = SOM.from_codebook(codebook, shape, metric=metric, metric_params=params, feature_weights=weights)
    truth = reference.metric_distances(metric, rows, codebook, weights, inverse)
    placed = ~np.isnan(truth[:, 0])

    assert_allclose(som.distances(rows), truth, atol=1e-12)
    distances, units = som.kneighbors(rows, 3)
    assert_allclose(distances, np.sort(truth, 1)[:, :3], atol=1e-12)
    assert_allclose(np.take_along_axis(truth, units, 1), distances, atol=1e-12)
    assert_array_equal(som.predict(rows), np.where(placed, units[:, 0], -1))
    assert som.quantization_error(rows) == pytest.approx(truth[placed].min(1).mean())
    places = som.transform(rows)
    assert_array_equal(cdist(places[placed], som.grid_.positions).argmin(1), units[placed, 0])
    assert np.isnan(places[~placed]).all()
    last = som.grid_.n_units - 1
    around = codebook[som.grid_.adjacency[[last]].indices]
    between = reference.metric_distances(metric, codebook[[last]], around, weights, inverse)
    assert som.u_matrix()[-1, -1] == pytest.approx(between.mean())


@pytest.mark.parametrize("metric", METRICS)
def test_a_pass_takes_means_of_the_rows_that_the_metric_assigns(rng, metric):
    rows, start = (rng.normal(size=(n, 4)) @ np.triu(np.ones((4, 4))) + 1 for n in (700, 30))
    weights = rng.random(700)
    inverse = np.linalg.inv(np.cov(rows.T, aweights=weights, ddof=0))
    winners = reference.metric_distances(metric, rows, start, 1.0, inverse).argmin(1)
    pull = reference.neighborhood((5, 6), "hexagonal", None, "gaussian", 0.7)[winners].T * weights
    som = SOM((5, 6), metric=metric, init=start, n_epochs=1, sigma_end=0.7).fit(rows, sample_weight=weights)
    assert_allclose(som.codebook_, pull @ rows / pull.sum(1, keepdims=True))
    assert_allclose(som.distances(rows), reference.metric_distances(metric, rows, som.codebook_, 1.0, inverse))


@pytest.mark.parametrize("metric", METRICS)
def test_default_fits_are_good_and_are_stored(rng, metric, tmp_path):
    rows = (rng.normal(size=(6000, 5)) * [5, 3, 1, 1, 0.1] + [0, 0, 2, 0, 0]).astype(np.float32)
    planned, full = (SOM((12, 12), metric=metric, n_epochs=n, random_state=0).fit(rows) for n in (None, 10))
    assert planned.quantization_error(rows) < 1.03 * full.quantization_error(rows)
    assert (planned.hits() > 0).mean() > 0.95
    planned.save(tmp_path / "m.somatlas")
    np.testing.assert_equal(load(tmp_path / "m.somatlas").locate(rows), planned.locate(rows))
    assert_array_equal(SOM((12, 12), metric=metric, random_state=0, n_threads=1).fit(rows).codebook_, planned.codebook_)


def test_the_cosine_ignores_length(rng):
    som = SOM.from_codebook([[10, 0], [0.6, 0.8]], (1, 2), metric="cosine")
    for row in ([[1, 0]], [[1e-300, 0]], [[1e250, 0]]):
        assert (som.predict(row)[0], som.quantization_error(row), som.distances(row).argmin()) == pytest.approx(
            (0, 0, 0)
        )
    angles = rng.choice([0, 2, 4], 900) + rng.normal(0, 0.1, 900)
    rows = np.c_[np.cos(angles), np.sin(angles)] * rng.lognormal(size=(900, 1))
    labels = SOMClustering(SOM(metric="cosine"), random_state=0).fit_predict(rows)
    assert len(set(zip(labels, np.round(angles / 2), strict=True))) == 3


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("factor", "offset"), [(1e-25, 0), (1e20, 0), (1000, 1.7e9)])
def test_extreme_values(rng, metric, factor, offset):
    rows = rng.random((300, 3)) * factor + offset
    som = SOM((8, 9), metric=metric).fit(rows)
    assert_array_equal(som.predict(som.codebook_), range(72))
    assert_array_equal(som.labels_, som.distances(rows).argmin(1))


@pytest.mark.parametrize("metric", METRICS)
def test_infinity_is_named(rng, metric):
    som = SOM(metric=metric).fit(rng.random((20, 3)))
    for query in (som.predict, som.distances):
        with pytest.raises(ValueError, match="Column 2 contains infinity"):
            query([[1, 2, np.inf]])


def test_mahalanobis_ignores_units_and_repeated_columns(rng):
    rows = rng.normal(size=(400, 3))
    plain = SOM((4, 5), metric="mahalanobis", init=rows[:20], n_epochs=2).fit(rows)
    other = np.c_[rows * [1e-6, 1, 1e6], rows[:, 0] + rows[:, 1], np.ones(400)]
    assert_array_equal(SOM((4, 5), metric="mahalanobis", init=other[:20], n_epochs=2).fit(other).labels_, plain.labels_)
    rows[0, 0] = np.nan
    for call in (plain.predict, SOM(metric="mahalanobis").fit):
        with pytest.raises(ValueError, match=r"missing values \(NaN\), which metric='mahalanobis'"):
            call(rows)


def test_a_function(rng):
    rows = rng.normal(size=(3000, 4))
    own, named = (
        SOM((9, 9), metric=m, random_state=0).fit(rows) for m in (lambda a, b: cdist(a, b, "cityblock"), "manhattan")
    )
    assert_allclose(own.codebook_, named.codebook_)
    assert_allclose(own.u_matrix(), named.u_matrix())
    assert_allclose(own.kneighbors(rows, 3), named.kneighbors(rows, 3))


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"metric": lambda rows, units: rows}, "must return a matrix of shape"),
        ({"metric": cdist, "feature_weights": [1, 2]}, "cannot be applied to a function"),
        ({"metric": "cosine", "metric_params": {"VI": np.eye(2)}}, "metric_params takes only"),
        ({"metric": "mahalanobis", "metric_params": {"VI": np.eye(3)}}, r"shape \(2, 2\)"),
        ({"metric": "mahalanobis", "metric_params": {"VI": [[1, 2], [2, 1]]}}, "positive semi-definite"),
        ({"metric": "mahalanobis"}, "needs metric_params"),
    ],
)
def test_bad_metrics(params, cause):
    with pytest.raises(ValueError, match=cause):
        SOM.from_codebook(np.eye(3, 2), (1, 3), **params).predict([[1, 2]])


@pytest.mark.parametrize("factor", [1, 1e200])
def test_the_cosine_places_a_row_whose_winner_has_none_of_its_features(factor):
    codebook = np.array([[0, 1, 2], [-1, 1, 0], [-2, 0, 1]], np.float32 if factor == 1 else np.float64)
    som = SOM.from_codebook(codebook * factor, (1, 3), metric="cosine")
    assert_allclose(som.transform(np.array([[factor, np.nan, np.nan]], codebook.dtype)), [[0, 0]], atol=1e-9)
