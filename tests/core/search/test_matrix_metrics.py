"""Rows that are matrices, and the tensor and quadratic distances, against their definitions."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from somatlas import SOM, OnlineSOM, SOMClassifier, SOMClustering, SOMRegressor, load
from somatlas._core.online import dense_steps
from somatlas.io.archive import ModelFileError, read_archive, write_archive

MIXING = ["tensor", "kronecker", "correlation", "proximity", "learned"]


def mode_product(rows, units, tensor):
    q = len(tensor)
    offsets = np.reshape(rows, (len(rows), 1, -1, q)).astype(float) - np.reshape(units, (len(units), -1, q))
    product = np.einsum("ijk,nuai,nubj,nuck->nuabc", tensor, offsets, offsets, offsets, optimize=True)
    return np.sqrt(np.square(product).sum((2, 3, 4)))


def third_moments(rows):
    z = (rows - rows.mean(0)) / rows.std(0)
    return np.einsum("nai,naj,nak->ijk", z, z, z) / z[:, :, 0].size


def skewed(rng, n, p, q):
    return (rng.gamma(2, size=(n, p * q)) @ rng.random((p * q, p * q)) ** 3).reshape(n, p, q)


def tensor_map(codebook, shape, tensor, **params):
    return SOM.from_codebook(codebook, shape, metric="tensor", metric_params={"N": tensor}, **params)


def test_the_worked_tensor_distances():
    diagonal = np.zeros((6, 6, 6))
    diagonal[range(6), range(6), range(6)] = 1
    rows = np.zeros((2, 2, 6))
    rows[0, 0, :2], rows[0, 1, 1], rows[1, 0, :2] = (1, 2), 1, (1, -1)
    som = tensor_map(np.zeros((1, 2, 6)), (1, 1), diagonal)
    assert_allclose(som.distances(rows)[:, 0] ** 2, [142, 0], atol=1e-12)
    assert_allclose(som.distances(2 * rows), 8 * som.distances(rows), atol=1e-12)


@pytest.mark.parametrize(("p", "q"), [(2, 6), (1, 12), (3, 4), (5, 2), (4, 1), (1, 1)])
def test_the_tensor_kernel_equals_einsum(rng, p, q):
    tensor, (codebook, rows) = third_moments(skewed(rng, 50, p, q)), reference.sheet(rng, (9, 15), p * q, 45)
    weights = rng.uniform(0.5, 2, (p, q))
    som = tensor_map(codebook.reshape(9, 15, p, q), (9, 15), tensor, feature_weights=weights)
    roots = np.sqrt(weights).ravel()
    truth = mode_product(rows * roots, codebook * roots, tensor)
    rows = rows.reshape(-1, p, q)
    assert_allclose(som.distances(rows), truth, rtol=1e-8)
    for k in (1, 5, 135):
        distances, units = som.kneighbors(rows, k)
        assert_array_equal(units, truth.argsort(1)[:, :k])
        assert_allclose(distances, np.sort(truth, 1)[:, :k], rtol=1e-8)
    assert_array_equal(cdist(som.transform(rows), som.grid_.positions).argmin(1), truth.argmin(1))
    around = codebook[som.grid_.adjacency[[0]].indices]
    assert som.u_matrix()[0, 0] == pytest.approx(mode_product(codebook[:1] * roots, around * roots, tensor).mean())


@pytest.mark.parametrize("case", ["tiny", "huge", "far", "sentinel", "far row", "crowded", "float32"])
def test_the_tensor_winner_is_the_true_one_wherever_the_data_lies(rng, case):
    tensor = third_moments(skewed(rng, 50, 2, 6))
    codebook, rows = reference.sheet(rng, (12, 12), 12, 60, noise=1e-6 if case == "crowded" else 0.05)
    if case == "crowded":
        codebook[1::2] = codebook[::2] + rng.normal(0, 1e-6, (72, 12))
    scale, shift = {"tiny": 1e-25, "huge": 1e20}.get(case, 1), 1.7e9 * (case == "far")
    codebook, rows = (
        (points * scale + shift).astype("f4" if case == "float32" else "f8") for points in (codebook, rows)
    )
    codebook[7, 3] += 999999 * (case == "sentinel")
    rows[:5] *= 1e9 if case == "far row" else 1
    truth = mode_product(rows, codebook, tensor)
    distances, units = tensor_map(codebook, (12, 12), tensor).kneighbors(rows, 2)
    assert_allclose(distances, np.sort(truth, 1)[:, :2], rtol=1e-7)
    assert_allclose(np.take_along_axis(truth, units, 1), distances, rtol=1e-7)


def test_tensor_ties_go_to_the_lowest_unit(rng):
    codebook = np.tile(rng.random((7, 2, 3)), (20, 1, 1))
    tensor = third_moments(skewed(rng, 50, 2, 3))
    assert_array_equal(tensor_map(codebook, (10, 14), tensor).predict(codebook[70:77]), range(7))
    assert not tensor_map(codebook, (10, 14), 0 * tensor).predict(codebook).any()


@pytest.mark.parametrize("conscience", [False, (0.01, 0.5)])
def test_tensor_steps_follow_the_naive_map(rng, conscience):
    rows, shape = skewed(rng, 70, 2, 3), (7, 19)
    start, tensor = skewed(rng, 133, 2, 3), third_moments(rows)
    params = {"sigma_start": 1.5, "sigma_end": 1.5, "n_epochs": 2, "learning_rate": 0.3, "order": "fixed"}
    som = OnlineSOM(shape, metric="tensor", init=start, conscience=conscience, **params).fit(rows)
    assert_allclose(som.metric_matrix_, tensor)
    variance = np.square(mode_product(rows, rows.mean(0)[None], tensor)).mean()
    epoch = (rows.reshape(70, 6), 1, 0.3 * reference.neighborhood(shape, "hexagonal", None, "gaussian", 1.5))
    bias = (conscience[0], conscience[1] * variance) if conscience else (0, 0)
    truth = reference.train_online([epoch] * 2, start.reshape(-1, 6), lambda *two: mode_product(*two, tensor), bias)
    assert_allclose(som.codebook_, truth)


@pytest.mark.parametrize("case", ["plain", "gaps", "ties", "sentinel"])
def test_screened_steps_give_the_same_bits(rng, case, monkeypatch):
    rows = rng.integers(3, size=(400, 12)) * 1.0 if case == "ties" else rng.normal(size=(400, 12))
    rows[rng.random(rows.shape) < 0.2 * (case == "gaps")] = np.nan
    rows[3, 3] += 1e12 * (case == "sentinel")
    params = {"sigma_start": 2, "sigma_end": 2, "cover": 0.5, "n_epochs": 3, "init": "sample", "random_state": 0}
    screened = OnlineSOM((29, 31), **params).fit(rows)
    monkeypatch.setattr(dense_steps, "_MIN_COPIED_ROWS", 10**9)
    plain = OnlineSOM((29, 31), **params).fit(rows)
    assert_array_equal(screened.codebook_, plain.codebook_)
    assert screened.history_ == plain.history_


def test_the_quadratic_forms(rng):
    rows = skewed(rng, 300, 2, 3)
    flat, z = rows.reshape(300, 6), (rows - rows.mean(0)) / rows.std(0)
    cells = np.indices((2, 3)).reshape(2, -1).T
    forms = {
        "correlation": np.corrcoef(flat.T),
        "kronecker": np.kron(np.einsum("naj,nbj->ab", z, z) / 900, np.einsum("nai,naj->ij", z, z) / 600),
        "proximity": np.exp(-cdist(cells, cells, "sqeuclidean") / 2),
    }
    for metric, form in forms.items():
        som = SOM((4, 5), metric=metric, random_state=0).fit(rows)
        assert_allclose(som.metric_matrix_, form, atol=1e-12)
        assert_allclose(som.distances(rows), cdist(flat, som.codebook_, "mahalanobis", VI=form))


@pytest.mark.parametrize("metric", ["tensor", "kronecker", "learned"])
def test_a_weight_counts_as_repeats(rng, metric):
    rows, y, counts = skewed(rng, 60, 2, 3), np.arange(60) % 3, rng.integers(0, 4, 60)
    params = {"metric": metric, "metric_params": {"shrinkage": 0.1, "floor": 0.1} if metric == "learned" else None}
    weighted = SOM((2, 2), **params).fit(rows, y, counts)
    repeated = SOM((2, 2), **params).fit(rows.repeat(counts, 0), y.repeat(counts))
    assert_allclose(weighted.metric_matrix_, repeated.metric_matrix_, atol=1e-9)


@pytest.mark.parametrize("kind", [SOM, OnlineSOM])
def test_matrices_train_as_their_flattened_rows(rng, kind):
    rows = skewed(rng, 200, 3, 2)
    rows[5, 1, 1] = np.nan
    som, flat = (kind((4, 5), random_state=0).fit(given) for given in (rows, rows.reshape(200, 6)))
    assert som.row_shape_ == (3, 2)
    assert not hasattr(flat, "row_shape_")
    assert_array_equal(som.codebook_, flat.codebook_)
    assert_array_equal(som.predict(list(rows)), som.predict(rows.reshape(200, 6)))
    assert_array_equal(som.impute(rows), flat.impute(rows.reshape(200, 6)).reshape(200, 3, 2))
    assert not hasattr(som.fit(rows[:, 0]), "row_shape_")


@pytest.mark.parametrize("kind", [SOM, OnlineSOM])
@pytest.mark.parametrize("metric", MIXING)
def test_the_new_metrics_are_stored(rng, kind, metric, tmp_path):
    rows, y, path = skewed(rng, 120, 2, 3), np.arange(120) % 3, tmp_path / "m.somatlas"
    som = kind((4, 5), metric=metric, feature_weights=rng.random((2, 3)), random_state=0).fit(rows, y)
    assert "_y" not in vars(som)
    som.save(path)
    assert load(path).row_shape_ == (2, 3)
    assert_array_equal(load(path).distances(rows), som.distances(rows))
    state = read_archive(path)
    state["metric"]["moments" if metric == "tensor" else "whitening"] = np.ones((4, 4))
    write_archive(path, state)
    with pytest.raises(ModelFileError):
        load(path)


@pytest.mark.parametrize("metric", MIXING)
def test_gaps_and_sparse_rows_are_refused(rng, metric):
    rows, y = skewed(rng, 60, 2, 3), np.arange(60) % 3
    som, gapped = SOM((3, 3), metric=metric).fit(rows, y), np.where(rows > 5, np.nan, rows)
    for call in (som.predict, som.distances, lambda X: SOM(metric=metric).fit(X, y)):
        with pytest.raises(ValueError, match=f"missing values .*metric='{metric}'"):
            call(gapped)
        with pytest.raises(ValueError, match=f"sparse, which metric='{metric}'"):
            call(csr_array(rows.reshape(60, 6)))
    rows[4, 1, 2] = np.inf
    for call in (som.predict, lambda X: SOM(metric=metric).fit(X, y)):
        with pytest.raises(ValueError, match=r"Cell \(1, 2\) of the matrices contains infinity"):
            call(rows)


def test_wrong_shapes_are_named(rng):
    rows = skewed(rng, 30, 2, 3)
    with pytest.raises(ValueError, match="3 x 2 matrices, but the map was fitted on 2 x 3"):
        SOM((2, 2)).fit(rows).predict(rows.swapaxes(1, 2))
    with pytest.raises(ValueError, match=r"a single 2 x 3 matrix. Pass a list of them"):
        SOM((2, 2)).fit(rows).predict(rows[0])
    with pytest.raises(ValueError, match=r"the shape \(30, 1, 2, 3\). Rows are vectors"):
        SOM().fit(rows[:, None])
    with pytest.raises(ValueError, match="fitted on vectors of 6 features"):
        SOM((2, 2)).fit(rows.reshape(30, 6)).predict(rows)
    with pytest.raises(ValueError, match=r"Row 2 of X has the shape \(3, 2\), but row 0 has \(2, 3\)"):
        SOM().fit([rows[0], rows[1], rows[2].T])
    with pytest.raises(ValueError, match=r"for rows that are matrices, but these have the shape \(6,\)"):
        SOM(metric="tensor").fit(rows.reshape(30, 6))
    with pytest.raises(ValueError, match=r"units of init have the shape \(3, 2\)"):
        SOM((2, 2), init=np.zeros((4, 3, 2))).fit(rows)
    with pytest.raises(ValueError, match=r"N must be a finite array of shape \(q, q, q\)"):
        SOM(metric="tensor", metric_params={"N": np.ones((2, 2, 2))}).fit(rows)
    with pytest.raises(ValueError, match="N must be symmetric"):
        SOM(metric="tensor", metric_params={"N": rng.random((3, 3, 3))}).fit(rows)
    with pytest.raises(ValueError, match="needs its matrix"):
        SOM.from_codebook(rows, (5, 6), metric="kronecker")


@pytest.mark.parametrize("metric", ["tensor", "learned"])
def test_estimators_on_a_map_take_matrices(rng, metric):
    y = np.arange(300) % 3
    rows = rng.gamma(2, size=(300, 2, 3)) + 30 * y[:, None, None] ** 2
    som = SOM((6, 6), metric=metric, random_state=0)
    assert SOMClassifier(som).fit(rows, y).score(rows, y) == 1
    assert SOMRegressor(som).fit(rows, y).score(rows, y) > 0.99
    assert len(set(zip(SOMClustering(som, n_clusters=3).fit_predict(rows, y), y, strict=True))) == 3
