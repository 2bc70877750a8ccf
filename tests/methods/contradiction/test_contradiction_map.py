"""ContradictionSOM against the formulas, written out in logarithms."""

import dask.array as da
import numpy as np
import polars as pl
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.special import logsumexp, softmax
from sklearn.utils.estimator_checks import parametrize_with_checks

from somatlas import SOM, Atlas, ContradictionSOM, SOMClustering, load, quality
from somatlas._core.data.engines import stream
from somatlas.estimators import trained as _trained
from somatlas.estimators.checkpoint import Checkpoint
from somatlas.methods.contradiction import estimator as contradiction


def formulas(som, rows, radius):
    """The logarithms of p, q and p*, and each row's free energy."""
    log_v = -np.square(som.distances(rows), dtype=float) / (2 * som.spread_**2)
    log_phi = -som.grid_.squared_distances(som.grid_.positions, som.grid_.positions) / (2 * radius**2)
    if not som.include_self:
        np.fill_diagonal(log_phi, -np.inf)
    top = np.argsort(-log_v, axis=1, kind="stable")[:, : som.n_winners_]
    log_z = logsumexp(log_phi[top] + np.take_along_axis(log_v, top, 1)[:, :, None], axis=1)
    log_p, log_q = (logs - logsumexp(logs, axis=1, keepdims=True) for logs in (log_v, log_z))
    log_mean = logsumexp(log_q + log_v, axis=1, keepdims=True)
    return log_p, log_q, log_q + log_v - log_mean, -2 * som.spread_**2 * log_mean[:, 0]


def check_iteration(rows, codebook, shape, weights=None, radius=1.3, **params):
    params |= {"sigma_start": radius, "sigma_end": radius}
    trained = ContradictionSOM(shape, init=codebook, n_epochs=1, **params).fit(rows, sample_weight=weights)
    som = ContradictionSOM.from_codebook(codebook, shape, **params | {"spread": trained.spread_})
    dense = rows.toarray() if hasattr(rows, "toarray") else rows
    *logs, energy = formulas(som, dense, radius)
    for kind, expected in zip(("self", "outer", "optimal"), logs, strict=True):
        assert_allclose(som.firing(rows, kind), np.exp(expected), rtol=1e-6, atol=1e-250)
    assert som.free_energy(rows, weights) == pytest.approx(np.average(energy, weights=weights))
    assert trained.history_[0]["free_energy"] == pytest.approx(np.average(energy, weights=weights))
    assert trained.history_[0]["quantization_error"] == pytest.approx(som.quantization_error(rows, weights))
    shares = np.exp(logs[2]).T * (1 if weights is None else weights)
    masses = shares @ ~np.isnan(dense)
    firing = masses > 1e-120
    assert_allclose(trained.codebook_[firing], (shares @ np.nan_to_num(dense))[firing] / masses[firing], atol=1e-7)


def test_worked_numbers():
    rows, units, params = [[0.0], [3.0]], [[0.0], [1.0], [3.0]], {"beta": 15, "n_winners": 2, "sigma_start": 1}
    som = ContradictionSOM.from_codebook(units, (1, 3), **params)
    assert som.spread_ == 1
    assert_allclose(som.firing(rows, "self")[0], [0.6182, 0.3749, 0.0069], atol=5e-5)
    assert_allclose(som.firing(rows, "outer")[0], [0.2490, 0.4105, 0.3406], atol=5e-5)
    assert_allclose(som.firing(rows)[0], [0.4962, 0.4962, 0.0075], atol=5e-5)
    assert som.free_energy(rows) == pytest.approx(2.3833, abs=5e-5)
    trained = ContradictionSOM((1, 3), init=units, n_epochs=1, **params).fit(rows)
    assert_allclose(trained.codebook_[:, 0], [0.0852, 1.4947, 2.9548], atol=5e-5)


@pytest.mark.parametrize(("beta", "n_winners", "published"), [(1, 40, 3.04), (5, 21, 2.00), (15, 16, 1.56)])
def test_the_published_errors_on_the_yen(beta, n_winners, published):
    rates = np.loadtxt("examples/eur_jpy_2011.csv", delimiter=",", skiprows=1, usecols=1)
    rows = sliding_window_view(rates, 4)[:202]
    som = ContradictionSOM((10, 6), beta=beta, n_winners=n_winners).fit(rows)
    assert som.quantization_error(rows) == pytest.approx(published, rel=0.06)


@pytest.mark.parametrize("seed", range(40))
def test_an_iteration_follows_the_formulas(seed):
    rng = np.random.default_rng(seed)
    shape = [(1, 2), (3, 1), (4, 5), (2, 37), (12, 9), (6, 16), (1, 90)][seed % 7]
    n_units, n_features = shape[0] * shape[1], rng.choice([1, 2, 5, 170])
    rows, codebook = rng.normal(size=(60, n_features)), rng.normal(size=(n_units, n_features))
    if seed % 3 == 0:
        rows[:, 1:][rng.random((60, n_features - 1)) < 0.3] = np.nan
    check_iteration(
        rows,
        codebook,
        shape,
        rng.random(60) if seed % 2 else None,
        radius=rng.choice([0.1, 1, 4]),
        beta=rng.choice([0.1, 10, 100, 3000]),
        n_winners=rng.choice([1, 2, 5, 17, 40, n_units]),
        include_self=seed % 5 == 0,
        topology=rng.choice(["hexagonal", "rectangular"]),
        wrap=rng.choice([None, "cylinder", "cylinder" if shape[0] % 2 else "torus"]),
        feature_weights=rng.random(n_features) if seed % 4 == 0 else None,
    )


def test_ties_go_to_the_lowest_units(rng):
    codebook = rng.integers(0, 3, (80, 2)).astype(float)
    check_iteration(np.array([[0.0, 0], [2, 2], [0, 2], [1, 1]] * 2), codebook, (8, 10), n_winners=5, spread=1)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_rows_and_other_metrics(rng, metric):
    rows = rng.random((70, 9)) * (rng.random((70, 9)) < 0.6) + np.eye(70, 9)
    for form in (np.asarray, csr_array):
        check_iteration(form(rows), rng.random((12, 9)), (3, 4), metric=metric)
    dense, sparse = (ContradictionSOM((3, 4), metric=metric).fit(form(rows)) for form in (np.asarray, csr_array))
    assert_allclose(dense.codebook_, sparse.codebook_, atol=1e-5)


def test_measures(rng):
    rows = rng.normal(size=(50, 3))
    for n_winners in (1, 4):
        som = ContradictionSOM((3, 4), n_winners=n_winners, beta=20).fit(rows)
        log_p, log_q, log_best, _ = formulas(som, rows, som.history_[-1]["sigma"])
        best, squares = np.exp(log_best), som.distances(rows) ** 2
        ratios = np.subtract(log_best, log_q, out=np.zeros_like(best), where=best > 0)
        expected = best * ratios if n_winners == 1 else np.exp(log_p) * (log_p - log_q)
        assert som.contradiction(rows) == pytest.approx(expected.sum(1).mean())
        assert som.free_energy(rows) == pytest.approx((best * (squares + 2 * som.spread_**2 * ratios)).sum(1).mean())
    for any_map in (som, SOM((3, 4)).fit(rows)):
        p = softmax(-(any_map.distances(rows) ** 2) / (2 * (np.ptp(rows, axis=0).mean() * 3**0.5 / 20) ** 2), axis=1)
        assert quality.mutual_information(any_map, rows) == pytest.approx((p * np.log(p / p.mean(0))).sum(1).mean())
    assert som.mutual_information(rows, spread=1e9) == pytest.approx(0, abs=1e-12)
    assert np.isnan(som.firing([[np.nan] * 3, [0, np.nan, 0]])).all(1).tolist() == [True, False]


@pytest.mark.parametrize("beta", [1e-300, 1e-6, 1e6, 1e300])
@pytest.mark.parametrize("n_winners", [1, None])
def test_extremes_stay_finite_and_within_the_rows(rng, beta, n_winners):
    rows = np.c_[rng.normal(size=(40, 2)), np.full(40, 7.0)]
    som = ContradictionSOM((4, 5), beta=beta, n_winners=n_winners).fit(rows)
    assert ((som.codebook_ >= rows.min(0)) & (som.codebook_ <= rows.max(0))).all()
    assert_allclose(som.firing(rows).sum(1), 1)
    assert np.isfinite([som.contradiction(rows), som.mutual_information(rows), som.free_energy(rows)]).all()


@pytest.mark.parametrize(("factor", "shift"), [(1e-25, 0), (1e20, 0), (1e200, 0), (1, 1.7e9)])
def test_the_map_follows_the_rows_scale(rng, factor, shift):
    rows = rng.normal(size=(80, 3)) * [3, 2, 1]
    plain, far = (ContradictionSOM((3, 5)).fit(given) for given in (rows, rows * factor + shift))
    assert_allclose((far.codebook_ - shift) / factor, plain.codebook_, atol=1e-4)


def test_an_outlier_and_a_constant_column_leave_the_spread_alone(rng):
    rows = rng.random((300, 2))
    spread = ContradictionSOM((3, 3)).fit(rows).spread_
    assert ContradictionSOM((3, 3)).fit(np.c_[rows, np.ones(300)]).spread_ == spread
    rows[0, 0] = 999_999
    assert ContradictionSOM((3, 3)).fit(rows).spread_ < 2 * spread


@pytest.mark.parametrize("count", [1, 30])
def test_outliers_leave_the_other_rows_their_map(rng, count):
    rows = rng.normal(size=(300, 3))
    spoiled = rows.copy()
    spoiled[:count, 0] = 999_999
    clean, with_outliers = (ContradictionSOM((6, 8)).fit(X).quantization_error(rows[count:]) for X in (rows, spoiled))
    assert with_outliers < 1.2 * clean


@pytest.mark.parametrize("rows", [[[1.0, 2.0]], [[5.0, 5.0]] * 9, [[1], [2], [4]]])
@pytest.mark.parametrize("shape", [None, (1, 1), (3, 3)])
def test_odd_rows(rows, shape):
    som = ContradictionSOM(shape).fit(rows)
    assert np.isfinite([*som.codebook_.ravel(), som.contradiction(rows), som.free_energy(rows)]).all()


@pytest.mark.parametrize("name", ["beta", "n_winners", "include_self", "spread", "tol", "n_epochs"])
def test_bad_parameters(rng, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        ContradictionSOM(**{name: -1}).fit(rng.random((9, 2)))


def test_threads_change_nothing_and_many_rows_are_sampled(rng):
    rows = rng.normal(size=(21_000, 3)).astype(np.float32)
    one, three = (ContradictionSOM((5, 6), n_threads=n, random_state=0).fit(rows) for n in (1, 3))
    assert_array_equal(one.codebook_, three.codebook_)
    assert one.codebook_.dtype == np.float32
    assert one.history_[0]["rows"] < one.history_[-1]["rows"] == len(rows)
    assert_array_equal(one.labels_, one.predict(rows))


@pytest.mark.parametrize("kind", ["dask", "parquet"])
def test_chunks_give_the_map_and_the_measures_of_rows_in_memory(rng, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "_CHUNK_VALUES", 900)
    monkeypatch.setattr(contradiction, "_MAX_UNSAMPLED_ROWS", 500)
    monkeypatch.setattr(_trained, "sample_size", lambda *_: 600)
    rows, weights = rng.normal(size=(1000, 3)) * [3, 2, 1], rng.random(1000) * (np.arange(1000) > 400)
    rows[::7, 1] = rows[450] = np.nan
    whole, given = rows, da.from_array(rows, ((0, 1, 300, 0, 699), 3))
    if kind == "parquet":
        whole, given = pl.DataFrame(rows, list("abc")), str(tmp_path / "rows.parquet")
        whole.write_parquet(given)
    for params in ({"n_epochs": 3}, {"tol": 0.05}):
        ours, plain = (ContradictionSOM((4, 5), random_state=0, **params).fit(X, None, weights) for X in (given, whole))
        assert_allclose(ours.codebook_, plain.codebook_, atol=1e-8)
        assert_allclose(*([[r["rows"], r["free_energy"]] for r in som.history_] for som in (ours, plain)))
        assert not hasattr(ours, "labels_")
    assert (ours.history_[0]["rows"], ours.history_[-1]["rows"]) == (600, 1000)
    for name in ("contradiction", "free_energy", "mutual_information"):
        assert getattr(ours, name)(given, weights) == pytest.approx(getattr(plain, name)(whole, weights))
    firing, expected = plain.firing(given), plain.firing(whole)
    plain.set_params(shape=(2, 2)).fit(whole)  # a lazy answer keeps to the map as it was
    assert isinstance(firing, da.Array) == (kind == "dask")
    assert_allclose(np.asarray(firing), expected)


def test_resuming(rng, tmp_path, monkeypatch):
    rows, write = rng.random((50, 2)), Checkpoint.write

    def interrupted(self, progress):
        write(self, progress)
        if len(progress["history"]) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "write", interrupted)
    som = ContradictionSOM((3, 4), checkpoint=tmp_path / "progress")
    with pytest.raises(KeyboardInterrupt):
        som.fit(rows)
    assert_array_equal(som.fit(rows).codebook_, ContradictionSOM((3, 4)).fit(rows).codebook_)


def test_the_atlas_the_clustering_and_the_model_file(tmp_path):
    atlas = Atlas(ContradictionSOM(), label="species", weight="year").fit("examples/penguins.csv")
    assert atlas.to_html().startswith("<!doctype html>")
    assert len(atlas.quality_.findings) > 1
    atlas.save(tmp_path / "atlas")
    loaded, rows = load(tmp_path / "atlas"), atlas.som_.codebook_
    assert_array_equal(loaded.predict("examples/penguins.csv"), atlas.labels_)
    assert_array_equal(loaded.som_.firing(rows), atlas.som_.firing(rows))
    blobs = np.random.default_rng(0).normal(size=(150, 2)) + np.repeat([[0, 0], [12, 0], [0, 12]], 50, axis=0)
    found = SOMClustering(ContradictionSOM(), n_clusters=3).fit_predict(blobs).reshape(3, 50)
    assert sorted(found[:, 0]) == [0, 1, 2]
    assert (found == found[:, :1]).all()


@parametrize_with_checks([ContradictionSOM()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_more_winners_than_units_never_reach_the_kernels():
    som = ContradictionSOM.from_codebook(np.eye(4), (2, 2))
    som.n_winners_ = 10**6
    with pytest.raises(ValueError, match="n_winners_ must be from 1 to 4"):
        som.firing(np.eye(4))
