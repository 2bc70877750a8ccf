"""What fields ask of every map: masks, small shapes, and labelled axes."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import somatlas
from somatlas import SOM, OnlineSOM, SOMClassifier, SOMClustering, plot, quality
from somatlas.errors import InputError

MASK = np.array([0, 1, 0, 0, 1, 0, 0], bool)


def masked(n_rows=200):
    rng = np.random.default_rng(0)
    rows = rng.normal(0, 1, (n_rows, 7)) + 6 * rng.integers(2, size=(n_rows, 1))
    return np.where(MASK, np.nan, rows)


@pytest.mark.parametrize("kind", [SOM, OnlineSOM])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_feature_without_values_is_carried_and_changes_nothing(kind, metric, tmp_path):
    rows, weights = masked(), np.arange(1.0, 8)
    som = kind((4, 5), metric=metric, feature_weights=weights, random_state=0).fit(rows)
    narrow = kind((4, 5), metric=metric, feature_weights=weights[~MASK], random_state=0).fit(rows[:, ~MASK])
    assert (np.isnan(som.codebook_) == MASK).all()
    np.testing.assert_allclose(som.codebook_[:, ~MASK], narrow.codebook_, atol=1e-4)
    som.save(tmp_path / "model")
    filled = np.nan_to_num(rows, nan=1e6)  # values where the map has none are not compared
    for each, given in ((som, rows), (somatlas.load(tmp_path / "model"), filled), (som, csr_array(filled))):
        np.testing.assert_allclose(each.distances(given), narrow.distances(rows[:, ~MASK]), atol=1e-4)
        np.testing.assert_allclose(each.transform(given), narrow.transform(rows[:, ~MASK]), atol=1e-3)
    np.testing.assert_allclose(som.u_matrix(), narrow.u_matrix(), atol=1e-4)
    assert (np.isnan(som.impute(rows)) == MASK).all()
    assert som.predict(np.where(MASK, 1.0, np.nan)[None]) == [-1]


@pytest.mark.parametrize("init", ["sample", "uniform", "own"])
def test_every_start_carries_it(init):
    rows = masked()
    init = SOM((3, 3), random_state=0).fit(rows).codebook_ if init == "own" else init
    assert (np.isnan(SOM((3, 3), init=init, tol=1e-3).fit(rows, errors=1.0).codebook_) == MASK).all()


def test_a_stream_takes_up_a_feature_that_comes_late():
    som = OnlineSOM((3, 3), random_state=0).partial_fit(masked()).partial_fit(masked())
    assert (np.isnan(som.codebook_) == MASK).all()
    np.testing.assert_allclose(som.partial_fit(np.nan_to_num(masked(), nan=5)).codebook_[:, MASK], 5)


@pytest.mark.parametrize("method", ["consensus", "ward"])
def test_what_stands_on_a_map_carries_it(method, tmp_path):
    rows = masked()
    clustering = SOMClustering(method=method, random_state=0).fit(rows)
    assert (clustering.labels_ == SOMClustering(method=method, random_state=0).fit(rows[:, ~MASK]).labels_).all()
    clustering.save(tmp_path / "model")
    assert (somatlas.load(tmp_path / "model").membership(rows).argmax(1) == clustering.labels_).all()
    SOMClassifier(random_state=0).fit(rows, clustering.labels_).save(tmp_path / "model")
    assert somatlas.load(tmp_path / "model").score(rows, clustering.labels_) == 1
    assert all(np.isfinite(measure.value) for measure in quality.summary(clustering.som_, rows).measures.values())
    plot.components(clustering.som_)


@pytest.mark.parametrize("kind", [SOM, OnlineSOM])
def test_the_prototypes_of_a_small_map_have_their_rows_amplitude(kind):
    rows = np.random.default_rng(0).normal(0, 1, (600, 12)) * 0.7 ** np.arange(12)
    som = kind((3, 4), random_state=0).fit(rows)
    means = np.array([rows[som.labels_ == unit].mean(0) for unit in range(12)])
    assert np.linalg.norm(som.codebook_) / np.linalg.norm(means) > 0.97


def test_only_a_small_given_shape_has_a_smaller_radius():
    rows = masked(20)
    radii = [SOM(shape).fit(rows).history_[-1]["sigma"] for shape in ((3, 4), (4, 5), (6, 6), (7, 7), None)]
    assert radii == pytest.approx([0.3, 0.3, 0.52, 0.7, 0.7], abs=0.01)


def test_a_few_large_matrices_may_be_bands():
    with pytest.warns(UserWarning, match="6 rows, each a 64 x 70 matrix"):
        SOM((2, 2)).fit(np.random.default_rng(0).random((6, 64, 70)))


@pytest.fixture
def field():
    xr = pytest.importorskip("xarray")
    coords = {"time": xr.date_range("2000", periods=40), "lat": [-10.0, 0, 10], "lon": [0.0, 90, 180, 270]}
    return xr.DataArray(np.random.default_rng(0).normal(0, 1, (40, 3, 4)), coords)


def test_a_labelled_array_is_taken_by_its_names_and_coordinates(field, tmp_path):
    som = SOM((3, 3), random_state=0).fit(field.transpose("lat", "lon", "time"))
    assert (som.codebook_ == SOM((3, 3), random_state=0).fit(field.values).codebook_).all()
    som.save(tmp_path / "model")
    moved = field.assign_coords(lon=(field.lon + 180) % 360 - 180).sortby("lon").isel(lat=slice(None, None, -1)).T
    assert (somatlas.load(tmp_path / "model").predict(moved) == som.labels_).all()
    assert som.predict(moved.isel(time=3)) == som.labels_[3]
    assert (som.predict(field, errors=1 + moved**2) == som.predict(field.values, errors=1 + field.values**2)).all()
    assert som.impute(moved).sel(lat=10, lon=90).equals(field.sel(lat=10, lon=90))


def test_axes_that_cannot_be_matched_are_refused(field):
    with pytest.raises(InputError, match="not clear which holds the rows"):
        SOM().fit(field.drop_vars("time").rename(time="band"))
    with pytest.raises(InputError, match=r"'lat' lacks 3 of the 3 values"):
        SOM().fit(field).predict(field.assign_coords(lat=field.lat + 1))
    with pytest.raises(InputError, match="fitted on a plain one"):
        SOM().fit(field.values).predict(field)
