import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM


@pytest.mark.parametrize("neighborhood", ["gaussian", "cut_gaussian", "bubble"])
@pytest.mark.parametrize(("shape", "topology", "wrap"), reference.GRIDS)
@pytest.mark.parametrize(("gaps", "weighted"), [(False, False), (True, False), (False, True), (True, True)])
def test_one_pass_equals_the_reference(rng, shape, topology, wrap, neighborhood, gaps, weighted):
    rows, start = rng.normal(size=(60, 3)), rng.normal(size=(shape[0] * shape[1], 3))
    if gaps:
        rows[rng.random(rows.shape) < 0.3] = np.nan
    weights, feature_weights = (rng.integers(4, size=60), rng.uniform(0.5, 2, 3)) if weighted else (1.0, 1.0)
    params = {"topology": topology, "wrap": wrap, "neighborhood": neighborhood, "feature_weights": feature_weights}
    for sigma in [0.3, 1, 3**0.5, 2, 9]:
        som = SOM(shape, **params, init=start, n_epochs=1, sigma_end=sigma).fit(rows, sample_weight=weights)
        truth = reference.train(rows, start, shape, topology, wrap, neighborhood, [sigma], weights, feature_weights)
        assert_allclose(som.codebook_, truth, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("neighborhood", ["gaussian", "cut_gaussian", "bubble"])
@pytest.mark.parametrize("topology", ["hexagonal", "rectangular"])
@pytest.mark.parametrize("wrap", [None, "cylinder", "torus"])
def test_several_passes_equal_the_reference(rng, topology, wrap, neighborhood):
    # Every unit has rows. Among empty ones, cut neighbourhoods make exact ties, which rounding then breaks.
    start = np.c_[reference.positions((12, 15), topology), np.zeros((180, 3))]
    rows = start.repeat(10, 0) + rng.normal(0, 0.5, (1800, 5))
    params = {"topology": topology, "wrap": wrap, "neighborhood": neighborhood}
    som = SOM((12, 15), **params, init=start, n_epochs=4, sigma_start=2.1, sigma_end=1.1).fit(rows)
    truth = reference.train(rows, start, (12, 15), topology, wrap, neighborhood, np.geomspace(2.1, 1.1, 4))
    assert_allclose(som.codebook_, truth, rtol=1e-9, atol=1e-12)
    assert_array_equal(som.labels_, reference.distances(rows, truth).argmin(1))
    assert_allclose([record["sigma"] for record in som.history_], np.geomspace(2.1, 1.1, 4))
    assert som.history_[0]["quantization_error"] == pytest.approx(reference.distances(rows, start).min(1).mean())


def test_rows_in_several_blocks(rng, monkeypatch):
    rows, weights = rng.normal(size=(700, 3)), rng.random(700)
    whole = SOM((3, 4), n_epochs=3, random_state=0).fit(rows, sample_weight=weights)
    monkeypatch.setattr("somatlas._core.data.engines.memory.piece_rows", lambda n_features: 5)
    rows = np.asfortranarray(rows)
    cut = SOM((3, 4), n_epochs=3, random_state=0).fit(rows, sample_weight=weights)
    assert_allclose(cut.codebook_, whole.codebook_)
    assert_array_equal(cut.labels_, whole.labels_)
    assert_allclose(cut.distances(rows), reference.distances(rows, cut.codebook_))


def test_worked_example():
    som = SOM((1, 2), init=[[0], [10]], n_epochs=1, sigma_start=1, sigma_end=1).fit([[1], [9]])
    assert_allclose(som.codebook_.ravel(), [4.0203, 5.9797], atol=5e-5)


def test_weights_count_as_repeats(rng):
    rows, weights = rng.normal(size=(80, 4)), rng.integers(4, size=80)
    weighted, repeated = SOM().fit(rows, sample_weight=weights), SOM().fit(rows.repeat(weights, 0))
    assert_allclose(weighted.codebook_, repeated.codebook_)


@pytest.mark.parametrize("n_epochs", [None, 3])
@pytest.mark.parametrize("sigma", [0.5, 0.05])
def test_empty_units_stay_inside_the_data(n_epochs, sigma):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows, start = rng.uniform(5, 6, (3, 2)), rng.uniform(5, 6, (900, 2))
        codebook = SOM((30, 30), init=start, sigma_start=sigma, sigma_end=sigma, n_epochs=n_epochs).fit(rows).codebook_
        assert ((codebook >= 5) & (codebook <= 6)).all()
        codebook = SOM((1, 500), n_epochs=n_epochs).fit(rows).codebook_
        assert ((codebook >= rows.min(0)) & (codebook <= rows.max(0))).all()


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_pca_start(rng, shape):
    turn = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    rows = rng.normal(size=(500, 5)) * [10, 3, 0.1, 0.1, 0.1] @ turn + 100
    _, spreads, axes = np.linalg.svd((rows - rows.mean(0)) / np.sqrt(500), full_matrices=False)
    start = SOM(shape, topology="rectangular", n_epochs=0).fit(rows).codebook_
    scores = ((start - rows.mean(0)) @ axes.T / spreads).reshape(*shape, 5)
    scores = scores if shape[1] > shape[0] else scores.swapaxes(0, 1)
    assert_allclose(scores[..., 0] * np.sign(scores[0, -1, 0]), np.tile(np.linspace(-1, 1, 9), (5, 1)), atol=1e-5)
    assert_allclose(scores[..., 1].T * np.sign(scores[-1, 0, 1]), np.tile(np.linspace(-1, 1, 5), (9, 1)), atol=1e-5)
    assert_allclose(scores[..., 2:], 0, atol=1e-4)


def test_pca_start_on_very_wide_rows(rng):
    sides = np.linspace(-1, 1, 56)
    rows = np.outer(sides, rng.normal(size=186_480)).astype(np.float32) + rng.random((56, 186_480), np.float32)
    units = SOM((1, 4), n_epochs=0).fit(rows).labels_
    assert abs(np.corrcoef(units, sides)[0, 1]) > 0.9


def test_other_starts(rng):
    rows = rng.uniform([0, 10], [1, 20], (100, 2))
    picked = SOM((5, 5), init="sample", n_epochs=0, random_state=0).fit(rows).codebook_
    assert len({tuple(unit) for unit in picked} & {tuple(row) for row in rows}) == 25
    uniform = SOM((30, 30), init="uniform", n_epochs=0, random_state=0).fit(rows).codebook_
    assert_allclose([uniform.min(0), uniform.max(0)], [rows.min(0), rows.max(0)], atol=0.1)
    given = rng.normal(size=(2, 3, 2))
    assert_array_equal(SOM(init=given, n_epochs=0).fit(rows).codebook_, given.reshape(6, 2))


def test_default_shape_follows_the_size_and_the_proportions(rng):
    n_rows, n_cols = SOM(topology="rectangular").fit(rng.normal(size=(10_000, 3)) * [1, 2, 0.1]).grid_.shape
    assert n_rows * n_cols == pytest.approx(500, rel=0.05)
    assert n_cols / n_rows == pytest.approx(2, rel=0.15)
    assert SOM().fit(rng.normal(size=(100, 1))).grid_.shape == (1, 50)
    assert SOM().fit(rng.integers(2, size=(10_000, 3))).grid_.n_units < 20
    for n in range(20, 200, 20):
        assert SOM(wrap="torus").fit(rng.normal(size=(n, 2))).grid_.shape[0] % 2 == 0


@pytest.mark.parametrize("n_epochs", [None, 0])
def test_the_first_rows_do_not_decide_the_shape_or_the_start(rng, n_epochs):
    for head in (0, np.nan):
        rows = np.r_[np.full((600, 4), head), rng.normal(size=(3000, 4))]
        assert SOM(n_epochs=n_epochs).fit(rows).grid_.n_units == pytest.approx(300, rel=0.1)
    rows, weights = np.sort(rng.random((3000, 2)), 0), np.arange(3000) >= 600
    units = SOM((6, 6), init="sample", n_epochs=n_epochs, random_state=0).fit(rows, sample_weight=weights).codebook_
    assert_allclose([units.min(), units.max()], [0.2, 1], atol=0.1)


def test_only_rows_on_a_line_get_a_single_row_of_units(rng):
    rows = rng.normal(size=(2000, 5))
    assert SOM().fit(rows[:, :1] * [1, -2, 30]).grid_.shape[0] == 1
    rows[5, 1] = 999999999
    assert SOM().fit(rows).grid_.shape[0] > 5


@pytest.mark.parametrize("neighborhood", ["gaussian", "bubble"])
@pytest.mark.parametrize("n_epochs", [None, 2])
def test_a_radius_far_beyond_the_map(rng, neighborhood, n_epochs):
    rows = rng.normal(size=(20, 2))
    som = SOM((3, 3), neighborhood=neighborhood, sigma_end=1e200, n_epochs=n_epochs).fit(rows)
    assert_allclose(som.codebook_, np.tile(rows.mean(0), (9, 1)))


def test_feature_weights_equal_scaled_features(rng):
    rows, weights = rng.normal(size=(300, 3)), np.array([4, 1, 0.25])
    weighted, scaled = SOM((5, 6), feature_weights=weights).fit(rows), SOM((5, 6)).fit(rows * np.sqrt(weights))
    assert_allclose(weighted.codebook_ * np.sqrt(weights), scaled.codebook_)
    assert_allclose(weighted.u_matrix(), scaled.u_matrix())
    assert_allclose(weighted.transform(rows), scaled.transform(rows * np.sqrt(weights)))


def test_a_weightless_feature_is_carried_along(rng):
    rows = rng.normal(size=(300, 2))
    som = SOM((5, 6), feature_weights=[1, 1, 0]).fit(np.c_[rows, 1e6 * rows[:, 0]])
    assert_array_equal(som.labels_, SOM((5, 6)).fit(rows).labels_)
    assert_allclose(som.codebook_[:, 2], 1e6 * som.codebook_[:, 0])
    assert som.predict([[np.nan, np.nan, 1]]) == -1


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("factor", [2.0**-83, 2.0**66])
def test_the_map_scales_with_the_data(rng, dtype, factor):
    rows = rng.normal(size=(2000, 3)).astype(dtype)
    plain, scaled = SOM(random_state=0).fit(rows), SOM(random_state=0).fit(rows * dtype(factor))
    assert_allclose(scaled.codebook_ / factor, plain.codebook_, rtol=1e-5)


@pytest.mark.parametrize("n_epochs", [None, 1])
@pytest.mark.parametrize("shape", [None, (1, 1), (4, 4), (9, 1)])
@pytest.mark.parametrize("n_rows", [1, 30, 2000])
def test_identical_rows(n_rows, shape, n_epochs):
    som = SOM(shape, n_epochs=n_epochs).fit(np.tile([0.1, 7, -3], (n_rows, 1)))
    assert (som.codebook_ == [0.1, 7, -3]).all()
    assert_array_equal(som.labels_, 0)


def test_one_feature_uses_the_whole_of_a_flat_map(rng):
    assert (SOM((4, 6), topology="rectangular").fit(rng.random((2000, 1))).hits() > 0).all()


def test_any_layout_and_type_gives_the_same_map(rng):
    rows = rng.integers(200, size=(3000, 4))
    frozen = rows.astype(float)
    frozen.flags.writeable = False
    truth = SOM(random_state=0).fit(rows.astype(float)).codebook_
    strided = np.repeat(frozen, 2, 1)[:, ::2]
    for given in [
        rows,
        rows.astype(np.uint8),
        np.asfortranarray(frozen),
        frozen,
        strided,
        frozen.astype(">f8"),
        rows.tolist(),
    ]:
        assert_array_equal(SOM(random_state=0).fit(given).codebook_, truth)
    half = SOM(random_state=0).fit(rows.astype(np.float16)).codebook_
    assert_array_equal(half, SOM(random_state=0).fit(rows.astype(np.float32)).codebook_, strict=True)


def test_masked_cells_are_gaps(rng):
    rows = rng.normal(size=(100, 3))
    masked = np.ma.masked_greater(rows, 1)
    assert_array_equal(SOM().fit(masked).codebook_, SOM().fit(masked.filled(np.nan)).codebook_)


def test_progress_bar(rng, capsys):
    rows = rng.normal(size=(50, 2))
    SOM().fit(rows)
    assert "Training" not in capsys.readouterr().err
    SOM(verbose=True).fit(rows)
    printed = capsys.readouterr()
    assert "Training" in printed.err
    assert "100%" in printed.err
    assert printed.out == ""
