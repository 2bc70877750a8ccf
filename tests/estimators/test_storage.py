import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.frozen import FrozenEstimator

from somatlas import SOM, SOMClustering, load


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(80, 3)).astype(np.float32), columns=["a", "é", "$array"])


@pytest.fixture
def path(tmp_path, frame):
    SOM((4, 5)).fit(frame).save(tmp_path / "m.somatlas")
    return tmp_path / "m.somatlas"


def rewrite(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_a_map_comes_back_whole(path, frame, rng):
    som = SOM((4, 6), wrap="torus", init=rng.normal(size=(24, 3)), feature_weights=[1, 2, 3], random_state=np.int64(3))
    som.fit(frame).save(path)
    again = load(path)
    assert_array_equal(again.codebook_, som.codebook_, strict=True)
    assert (again.grid_, again.history_) == (som.grid_, som.history_)
    assert list(again.feature_names_in_) == list(frame.columns)
    np.testing.assert_equal(again.get_params(), som.get_params())
    np.testing.assert_equal(again.locate(frame), som.locate(frame))
    assert_array_equal(again.fit(frame).codebook_, som.codebook_)


def test_parameters_of_any_accepted_type_are_stored(path, frame):
    params = {"metric": "mahalanobis", "metric_params": {"VI": frame.cov()}, "feature_weights": range(1, 4)}
    som = SOM(np.array([4, 5]), **params, tol=0.1).fit(frame)
    som.save(path)
    assert (load(path).shape, load(path).converged_) == ((4, 5), True)
    assert_array_equal(load(path).fit(frame).codebook_, som.codebook_)


def test_parameters_set_after_the_fit_do_not_change_the_stored_map(path, frame):
    som = SOM((4, 6)).fit(frame).set_params(shape=(2, 2), topology="rectangular", feature_weights=[9, 1, 1])
    som.save(path)
    np.testing.assert_equal(load(path).locate(frame), som.locate(frame))


def test_a_clustering_comes_back_whole(path, frame):
    for som in [None, SOM((3, 5)), FrozenEstimator(load(path))]:
        clustering = SOMClustering(som, n_clusters=3).fit(frame)
        clustering.save(path)
        assert_array_equal(load(path).predict(frame), clustering.labels_)
        assert_array_equal(load(path).cluster_centers_, clustering.cluster_centers_)


def test_the_file_is_arrays_and_json(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["somatlas.json", "arrays/0.npy"]
        assert json.loads(archive.read("somatlas.json"))["format_version"] == 1
        assert np.load(io.BytesIO(archive.read("arrays/0.npy")), allow_pickle=False).shape == (20, 3)


def test_a_function_is_refused_by_name(path):
    def my_distance(a, b):
        return abs(a - b)

    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"metric=my_distance .* som\.codebook_"):
        load(path).set_params(metric=my_distance).save(path)
    assert path.read_bytes() == before


def test_another_kind_of_file_is_not_replaced(path):
    other = path.with_name("table.csv")
    other.write_text("a,b\n1,2\n")
    with pytest.raises(FileExistsError, match="not a somatlas model"):
        load(path).save(other)
    assert other.read_text() == "a,b\n1,2\n"
    load(path).save(other, force=True)
    assert other.read_bytes() == path.read_bytes()


def test_a_failed_write_leaves_the_old_file_and_no_other(path, monkeypatch):
    def fail(*args, **kwargs):
        raise OSError("No space left on device")

    som, before = load(path), path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", fail)
    with pytest.raises(OSError, match="No space"):
        som.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("member", "change", "cause"),
    [
        ("somatlas.json", lambda text: text.replace(b'version": 1', b'version": 2'), "version 2.*Upgrade"),
        ("somatlas.json", lambda text: text.replace(b'"SOM"', b'"eval"'), "no model of the kind 'eval'"),
        ("somatlas.json", lambda text: text.replace(b'"codebook"', b'"x"'), r"lacks an entry \(codebook\)"),
        ("somatlas.json", lambda text: text.replace(b'"a",', b""), "feature names do not match"),
        ("somatlas.json", lambda text: text[:-9], "damaged"),
        ("somatlas.json", lambda text: text.replace(b'version": 1', b'version": true'), "no version number"),
        ("somatlas.json", lambda text: text.replace(b'"tol": null', b'"tol": "x"'), "parameter 'tol' cannot be 'x'"),
        ("somatlas.json", lambda text: text.replace(b'"tol": null', b'"tol": ' + b"9" * 400), "400 digits"),
        ("somatlas.json", lambda text: text.replace(b'"SOM"', b'"%s"' % (b"x" * 9999)), r"kind 'x{100,300}\.\.\.$"),
        ("somatlas.json", lambda text: b"[" * 10**6, "damaged"),
        ("arrays/0.npy", lambda data: data.replace(b"}", b" "), "damaged"),
        ("arrays/0.npy", lambda _: npy(np.zeros((10**12, 0))), "size that its header"),
        ("arrays/0.npy", lambda _: npy(np.zeros((19, 3))), "a 4x5 map needs"),
        ("arrays/0.npy", lambda _: npy(np.full((20, 3), np.nan)), "contains NaN"),
        ("arrays/0.npy", lambda _: npy(np.array([{}], object)), "not a numeric array"),
        ("arrays/0.npy", lambda data: data.replace(b"(20, 3), }      ", b"(20000000, 3), }"), "size that its header"),
    ],
)
def test_a_changed_file_is_refused(path, member, change, cause):
    rewrite(path, member, change)
    with pytest.raises(ValueError, match=cause):
        load(path)


@pytest.mark.parametrize("content", [b"", b"a,b\n1,2\n", pickle.dumps(SOM())])
def test_another_kind_of_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(ValueError, match="not a somatlas model file"):
        load(path)


def test_a_file_names_no_device_and_no_path_to_write_to(path):
    rewrite(path, "somatlas.json", lambda text: text.replace(b'"cpu"', b'"cuda"'))
    rewrite(path, "somatlas.json", lambda text: text.replace(b'"checkpoint": null', b'"checkpoint": "elsewhere"'))
    assert (load(path).device, load(path).checkpoint) == ("cpu", None)


def test_a_zip_bomb_is_refused_before_it_is_unpacked(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("somatlas.json", b" " * 10**8)
    with pytest.raises(ValueError, match="unpacks to far more"):
        load(path)


def test_damage_is_refused_or_harmless(path, rng):
    whole, codebook = path.read_bytes(), load(path).codebook_
    for trial in range(300):
        damaged = bytearray(whole)
        damaged[rng.integers(len(whole))] ^= 1 << rng.integers(8)
        path.write_bytes(damaged if trial % 5 else whole[: rng.integers(len(whole))])
        try:
            assert_array_equal(load(path).codebook_, codebook)
        except ValueError as error:
            assert path.name in str(error)  # noqa: PT017
