"""Sparse rows give what the same rows dense do."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_rand_score, pairwise_distances

from somatlas import SOM, SOMClassifier, SOMClustering, SOMRegressor
from somatlas._core.data.engines import sparse as sparse_engine

METRICS = ["euclidean", "manhattan", "cosine", "tanimoto"]


def documents(n_rows=300, n_features=90, n_topics=4, seed=0, dtype=np.float64):
    """Rows of either sign around a few topics, about one value in seven not zero, and each one's topic."""
    rng = np.random.default_rng(seed)
    topics = rng.integers(n_topics, size=n_rows)
    own = np.arange(n_features) % n_topics == topics[:, None]
    kept = rng.random(own.shape) < np.where(own, 0.5, 0.02)
    return sparse.csr_array((rng.normal(1, 0.6, own.shape) * kept).astype(dtype)), topics


def assert_true_neighbors(som, rows, truth, k, rtol=1e-9):
    distances, units = som.kneighbors(rows, k)
    assert_allclose(distances, np.sort(truth)[:, :k], rtol=rtol)
    assert_allclose(np.take_along_axis(truth, units, 1), distances, rtol=rtol)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_queries(metric, weighted, dtype):
    rows, _ = documents(dtype=dtype)
    dense, weights = rows.toarray(), np.arange(90) % 5 * 0.7 if weighted else None
    som = SOM((5, 7), metric=metric, feature_weights=weights, n_epochs=3, random_state=0).fit(rows)
    truth = reference.metric_distances(metric, dense, som.codebook_, weights if weighted else 1.0)
    assert som.codebook_.dtype == dtype
    assert som.codebook_.flags.c_contiguous
    assert_array_equal(som.labels_, truth.argmin(1))
    assert_array_equal(som.predict(dense), som.labels_)
    assert_allclose(som.distances(rows), truth, rtol=1e-6 if dtype == np.float32 else 1e-9)
    for k in (1, 2, 16, 17, 35):
        assert_true_neighbors(som, rows, truth, k)
    for ours, theirs in zip(som.locate(rows), som.locate(dense), strict=True):
        assert_allclose(ours, theirs, atol=1e-7)
    for query in ["transform", "hits", "score_samples", "score", "topographic_error"]:
        assert_allclose(getattr(som, query)(rows), getattr(som, query)(dense), atol=1e-7)


@pytest.mark.parametrize(("shape", "topology", "wrap"), [*reference.GRIDS, ((3, 37), "hexagonal", "cylinder")])
def test_textbook_passes(shape, topology, wrap):
    rng, (rows, _) = np.random.default_rng(0), documents(60, 20)
    start, weights = rng.normal(0.3, 0.3, (shape[0] * shape[1], 20)), rng.integers(3, size=60)
    for kind in ["gaussian", "cut_gaussian", "bubble"]:
        for sigma in (0.3, 1.0, 2.3, 9.0):
            params = {"topology": topology, "wrap": wrap, "neighborhood": kind, "sigma_start": sigma}
            som = SOM(shape, **params, sigma_end=sigma, n_epochs=1, init=start).fit(rows, sample_weight=weights)
            truth = reference.train(rows.toarray(), start, shape, topology, wrap, kind, [sigma], weights)
            assert_allclose(som.codebook_, truth, rtol=1e-9, atol=1e-14)


@pytest.mark.parametrize("n_features", [20, 700])
@pytest.mark.parametrize("init", ["pca", "sample", "uniform"])
@pytest.mark.parametrize("metric", METRICS)
def test_training_equals_dense(metric, init, n_features):
    rows, _ = documents(200, n_features)
    weights, feature_weights = np.arange(200) % 4, np.arange(n_features) % 3
    som = SOM((4, 5), metric=metric, init=init, n_epochs=3, feature_weights=feature_weights, random_state=0)
    som.set_params(sigma_end=0.7)  # at a smaller radius, an empty unit ties with its neighbour but for rounding
    # No two rows are parallel, as rounding would break their ties under the cosine.
    rows = rows + sparse.csr_array(np.pad(np.random.default_rng(0).random((200, 3)), [(0, 0), (0, n_features - 3)]))
    dense = som.fit(rows.toarray(), sample_weight=weights).codebook_, som.labels_, som.history_
    assert_allclose(som.fit(rows, sample_weight=weights).codebook_, dense[0], atol=1e-10)
    assert_array_equal(som.labels_, dense[1])
    assert_allclose(*([step["quantization_error"] for step in steps] for steps in (som.history_, dense[2])), rtol=1e-5)


def test_pca_start_with_features_that_the_sample_lacks():
    rng = np.random.default_rng(0)
    rare = sparse.random_array((1500, 1500), density=0.001, rng=rng)
    rows = sparse.hstack([documents(1500, 60, 3)[0], rare, 1.7e9 + rng.random((1500, 1))]).tocsr()
    ours, theirs = (SOM((3, 4), n_epochs=0, random_state=0).fit(given).codebook_ for given in (rows, rows.toarray()))
    assert_allclose(ours, theirs, rtol=0, atol=2e-4)


def test_planned_passes():
    rows, _ = documents(3000, 400, 12, dtype=np.float32)
    one, two = (SOM(n_threads=n, random_state=0).fit(rows) for n in (1, 3))
    assert_array_equal(one.codebook_, two.codebook_)
    assert one.history_[0]["features"] < one.history_[-1]["features"] == 400
    dense = SOM(random_state=0).fit(rows.toarray())
    assert one.grid_.shape == dense.grid_.shape
    assert one.quantization_error(rows) == pytest.approx(dense.quantization_error(rows), rel=0.005)
    assert one.topographic_error(rows) < dense.topographic_error(rows) + 0.04


@pytest.mark.parametrize("n_epochs", [None, 3])
def test_rows_in_several_blocks(monkeypatch, n_epochs):
    rows, _ = documents(2500)
    weights = np.arange(2500) > 700
    whole = SOM((4, 4), n_epochs=n_epochs, random_state=0).fit(rows, sample_weight=weights)
    truth = whole.distances(rows)
    monkeypatch.setattr(sparse_engine, "COPIED_VALUES", 3000)
    cut = SOM((4, 4), n_epochs=n_epochs, random_state=0).fit(rows, sample_weight=weights)
    assert_allclose(cut.codebook_, whole.codebook_, atol=1e-10)
    assert_array_equal(whole.distances(rows), truth)


def test_planned_passes_on_few_rows_equal_dense():
    rows, _ = documents(400, 40)
    ours, theirs = (SOM((12, 13), random_state=0).fit(given) for given in (rows, rows.toarray()))
    assert ours.history_[0]["shape"] != (12, 13)
    assert_allclose(ours.codebook_, theirs.codebook_, atol=1e-10)


def test_fewer_passes_where_updates_outweigh_searches():
    rows = documents(3000, 200, 12, dtype=np.float32)[0]
    wide = sparse.hstack([rows, sparse.csr_array((3000, 5000), dtype=np.float32)])
    som, fewer = SOM((14, 14), random_state=0).fit(rows), SOM((14, 14), random_state=0, n_threads=1).fit(wide)
    assert len(fewer.history_) < len(som.history_)
    assert fewer.history_[-2]["sigma"] == som.history_[-2]["sigma"]
    assert fewer.quantization_error(wide) == pytest.approx(som.quantization_error(rows), rel=0.01)
    assert_array_equal(SOM((14, 14), random_state=0, n_threads=3).fit(wide).codebook_, fewer.codebook_)


def test_stopping_on_convergence():
    rows, _ = documents()
    som = SOM((3, 3), n_epochs=40, sigma_start=1, sigma_end=1, tol=1e-3, random_state=0)
    ours, theirs = ([step.get("movement", 0) for step in som.fit(given).history_] for given in (rows, rows.toarray()))
    assert 2 < len(ours) < 40
    assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("factor", "dtype"), [(1e-25, np.float32), (1e-41, np.float32), (3e37, np.float32), (1e-200, float), (1e200, float)]
)
def test_extreme_scales(metric, factor, dtype):
    rows, _ = documents()
    som = SOM((4, 5), metric=metric, n_epochs=2).fit(rows := (rows * factor).astype(dtype))
    truth = reference.metric_distances(
        metric, *(given.astype(float) / factor for given in (rows.toarray(), som.codebook_))
    )
    assert_true_neighbors(som, rows, truth * (factor if metric in METRICS[:2] else 1), 2)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("level", [1e4, 1.7e9, 1.7e15])
def test_a_column_far_from_zero(metric, level):
    dense = documents()[0].toarray()
    dense[:, 7] += level
    som = SOM((4, 5), metric=metric, n_epochs=2).fit(dense)
    truth = reference.metric_distances(metric, dense, som.codebook_) if metric in METRICS[:2] else som.distances(dense)
    if metric == "cosine":  # directions are known only to float64's precision
        assert_allclose(som.distances(sparse.csr_array(dense)), truth, rtol=1e-6, atol=1e-30)
    else:
        assert_true_neighbors(som, sparse.csr_array(dense), truth, 2, rtol=1e-7)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "tanimoto"])
@pytest.mark.parametrize(
    ("dtype", "factor", "level"),
    [(np.float32, 1, 0), (np.float32, 1e-30, 0), (np.float32, 1, 300), (float, 1e150, 0), (float, 1, 1e6)],
)
def test_a_large_codebook_is_searched_by_its_bytes(metric, dtype, factor, level):
    rng = np.random.default_rng(0)
    codebook, dense = reference.sheet(rng, (15, 21), 2000, 200)
    # Near twins, which bytes cannot tell apart, and twins.
    codebook[100:110], codebook[200:203] = codebook[:10] + rng.normal(0, 1e-4, (10, 2000)), codebook[20:23]
    dense *= rng.random(dense.shape) < 0.03
    codebook[:, 5] += level
    dense[:, 5] += level
    codebook, dense = (codebook * 0.05 ** (np.arange(2000) != 5) * factor).astype(dtype), (dense * factor).astype(dtype)
    dense[7] = 0
    som, rows = SOM.from_codebook(codebook, (15, 21), metric=metric), sparse.csr_array(dense)
    for k in (1, 3):
        (distances, units), truth = som.kneighbors(rows, k), som.kneighbors(dense, k)
        assert_allclose(distances, truth[0], rtol=1e-7)
        assert_array_equal(np.delete(units, 7, 0), np.delete(truth[1], 7, 0))
    assert_array_equal(som.predict(rows), units[:, 0])


def test_units_closer_than_float32_tells():
    som = SOM.from_codebook(np.float32([[0, 0], [10000, 1], [10001, 1]]), (1, 3))
    distances, units = som.kneighbors(sparse.csr_array(np.float32([[10000.75, 1], [10000, 1]])), 1)
    assert (units.tolist(), distances.tolist()) == ([[2], [1]], [[0.25], [0.0]])


@pytest.mark.parametrize(
    ("metric", "units", "distances"),
    [
        ("euclidean", [1, 2, 1], [0, 0, 2]),
        ("manhattan", [1, 2, 1], [0, 0, 2]),
        ("cosine", [-1, 2, 0], [np.nan, 0, 1]),
        ("tanimoto", [1, 2, 0], [0, 0, 1]),
    ],
)
def test_ties_empty_rows_and_empty_units(metric, units, distances):
    som = SOM.from_codebook([[0.3, 0.7, 0], [0, 0, 0], [1, 0, 0], [1, 0, 0], [0, 0, 0]], (1, 5), metric=metric)
    rows = sparse.csr_array([[0.0, 0, 0], [1, 0, 0], [0, 0, 2]])
    found = som.locate(rows)
    assert_array_equal(found.units, units)
    assert_array_equal(found.distances, distances)
    assert_allclose(found.positions, som.transform(rows.toarray()), atol=1e-9)


@pytest.mark.parametrize("shape", [(1, 1), (1, 100), (700, 1), (700, 100)])
@pytest.mark.parametrize("value", [0, 3])
def test_identical_rows(shape, value):
    som = SOM(random_state=0).fit(sparse.csr_array(np.full(shape, value)))
    assert_allclose(som.codebook_, value)


def scrambled(rows):
    """The same values in halves and in reverse, beside explicit zeros, with int64 indices."""
    spans = [slice(*ends) for ends in zip(rows.indptr, rows.indptr[1:], strict=False)]
    data = np.concatenate([[*rows.data[span][::-1] / 2, *rows.data[span] / 2, 0] for span in spans])
    indices = np.concatenate([[*rows.indices[span][::-1], *rows.indices[span], 3] for span in spans])
    result = sparse.csr_matrix((data, indices, 2 * rows.indptr + np.arange(len(spans) + 1)), rows.shape)
    result.indices, result.indptr = result.indices.astype(np.int64), result.indptr.astype(np.int64)
    return result


def test_any_format_and_nothing_changed():
    rows = (documents(80, 30)[0] > 0).astype(float)
    truth, messy = SOM((3, 3), n_epochs=2).fit(rows).codebook_, scrambled(rows)
    messy.has_canonical_format = True
    arrays = [messy.data, messy.indices, messy.indptr, rows.data, rows.indices, rows.indptr]
    for array in arrays:
        array.flags.writeable = False
    others = [rows.asformat(kind) for kind in ["csc", "coo", "lil", "dok", "bsr"]]
    for given in [rows, messy, *others, *(rows.astype(kind) for kind in [bool, np.uint8, np.int64])]:
        som = SOM((3, 3), n_epochs=2).fit(given)
        assert_allclose(som.codebook_, truth, atol=1e-12)
        assert_array_equal(som.predict(given), som.labels_)
    assert all(a is b for a, b in zip(arrays, [messy.data, messy.indices, messy.indptr], strict=False))


def test_impute_returns_a_copy():
    rows, _ = documents()
    filled = SOM((2, 2)).fit(rows).impute(rows)
    assert_array_equal(filled.toarray(), rows.toarray())
    assert not np.shares_memory(filled.data, rows.data)


def test_a_function_gets_sparse_rows():
    def metric(rows, units):
        assert rows.format == "csr"
        return pairwise_distances(rows, units)

    rows, _ = documents()
    som, truth = (SOM((3, 4), metric=kind, n_epochs=3).fit(rows) for kind in (metric, "euclidean"))
    assert_allclose(som.codebook_, truth.codebook_)
    assert_allclose(som.distances(rows), truth.distances(rows))
    assert_allclose(som.transform(rows), truth.transform(rows))


@pytest.mark.parametrize(
    ("params", "rows", "cause"),
    [
        ({"metric": "mahalanobis"}, [[1.0, 0], [0, 1]], "sparse, which metric='mahalanobis'"),
        ({"metric": "chebyshev"}, [[1.0, 0], [0, 1]], "sparse, which metric='chebyshev'"),
        ({}, [[1, 0], [0, np.nan]], "Column 1 contains NaN"),
        ({}, np.float32([[1, 0], [0, -np.inf]]), "Column 1 contains infinity"),
        ({}, [[1j, 0], [0, 1]], "real matrix"),
        ({}, np.empty((0, 2)), "rows and features"),
    ],
)
def test_refusals(params, rows, cause):
    fitted = SOM((2, 2), **params).fit(np.eye(3)[:, :2])
    for call in (SOM(**params).fit, fitted.predict):
        with pytest.raises(ValueError, match=cause):
            call(sparse.csr_array(rows))


def test_bad_indices_features_and_devices():
    rows = sparse.csr_array(np.eye(3))
    som = SOM((2, 2)).fit(rows)
    with pytest.raises(ValueError, match="X has 2 features"):
        som.predict(rows[:, :2])
    rows.indices[2] = 3
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        som.predict(rows)
    with pytest.raises(ValueError, match="sparse, which device='cuda'"):
        som.set_params(device="cuda").predict(rows)


def test_estimators_on_a_map():
    rows, topics = documents(400)
    dense, som, weights = rows.toarray(), SOM((6, 6), n_epochs=5), np.arange(400) % 3
    ours, theirs = (SOMClustering(som, n_clusters=4).fit(given, sample_weight=weights) for given in (rows, dense))
    assert adjusted_rand_score(ours.labels_, topics) > 0.95
    assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-12)
    assert_allclose(ours.membership(rows), theirs.membership(dense), rtol=1e-5)  # the fine-tuning is in float32
    for kind, query in [(SOMClassifier, "predict_proba"), (SOMRegressor, "predict")]:
        ours, theirs = (getattr(kind(som).fit(given, topics), query)(given) for given in (rows, dense))
        assert_allclose(ours, theirs, atol=1e-9)


def test_newswires(data_dir):
    bodies = pl.read_parquet(data_dir / "text" / "reuters21578.parquet")["body"].fill_null("")[:2000]
    rows = TfidfVectorizer(min_df=2, stop_words="english", dtype=np.float32).fit_transform(bodies)
    som, textbook = SOM((16, 16), random_state=0).fit(rows), SOM((16, 16), n_epochs=10, random_state=0).fit(rows)
    assert_array_equal(som.labels_, pairwise_distances(rows.astype(float), som.codebook_.astype(float)).argmin(1))
    assert som.quantization_error(rows) < 1.005 * textbook.quantization_error(rows)


def test_memory_with_a_million_features():
    rng, n_rows, n_features = np.random.default_rng(0), 2000, 2**20
    rows = sparse.random_array((n_rows, n_features), density=2e-5, dtype=np.float32, rng=rng, format="csr")
    SOM((2, 2)).fit(rows[:600, :100])
    tracemalloc.start()
    try:
        som = SOM((6, 8), random_state=0).fit(rows)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5 * som.codebook_.nbytes
