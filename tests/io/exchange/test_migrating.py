"""The conversions in docs/migrating.md, run against the libraries themselves."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM
from somatlas.io.exchange.esom_maps import write_bm, write_wts


@pytest.fixture(scope="module")
def page():
    text, names = (Path(__file__).parents[3] / "docs/migrating.md").read_text(encoding="utf-8"), {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    return names


@pytest.mark.parametrize("topology", ["rectangular", "hexagonal"])
@pytest.mark.parametrize(("x", "y"), [(7, 4), (4, 7)])
def test_a_map_from_minisom(page, rng, topology, x, y):
    X, old = rng.random((200, 3)), pytest.importorskip("minisom").MiniSom(x, y, 3, 2, topology=topology, random_seed=0)
    old.train(X, 1000)
    som, mirrored = page["from_minisom"](old), topology == "hexagonal" and y % 2 == 0
    row, col = divmod(som.predict(X), x)
    assert_array_equal(np.c_[x - 1 - col if mirrored else col, row], [old.winner(point) for point in X])
    assert som.quantization_error(X) == pytest.approx(old.quantization_error(X))
    assert som.topographic_error(X) == pytest.approx(old.topographic_error(X))
    if not mirrored:
        assert_array_equal(som.hits(X).T, old.activation_response(X))
        assert_allclose(som.u_matrix().T / som.u_matrix().max(), old.distance_map(scaling="mean"))


@pytest.mark.parametrize(("maptype", "wrap"), [("planar", None), ("toroid", "torus")])
@pytest.mark.parametrize(("neighborhood", "sigma"), [("gaussian", 1), ("bubble", 2)])
def test_a_map_from_somoclu_and_its_radius(page, rng, maptype, wrap, neighborhood, sigma):
    X, start = rng.random((300, 3), np.float32), rng.random((24, 3), np.float32)
    options = {"maptype": maptype, "neighborhood": neighborhood, "compactsupport": False}
    old = pytest.importorskip("somoclu").Somoclu(6, 4, initialcodebook=start.copy(), **options)
    old.train(X, epochs=2, radius0=2, radiusN=2)
    som = page["from_somoclu"](old, wrap=wrap)
    assert_array_equal(np.c_[divmod(som.predict(X), 6)], old.bmus[:, ::-1])
    assert_allclose(som.u_matrix(), old.umatrix, atol=1e-6)
    assert_allclose(som.distances(X), old.get_surface_state(X), atol=1e-5)
    radii = {"sigma_start": sigma, "sigma_end": sigma, "neighborhood": neighborhood}
    ours = SOM((4, 6), topology="rectangular", wrap=wrap, init=start, n_epochs=2, **radii).fit(X)
    assert_allclose(ours.codebook_, som.codebook_, atol=1e-4)


def test_somoclu_reads_our_files(tmp_path, rng):
    old = pytest.importorskip("somoclu").Somoclu(6, 4)
    som = SOM((4, 6), topology="rectangular", random_state=0).fit(rng.random((100, 3)))
    write_wts(tmp_path / "a.wts", som)
    write_bm(tmp_path / "a.bm", som.labels_, (4, 6))
    old.load_codebook(tmp_path / "a.wts")
    old.load_bmus(tmp_path / "a.bm")
    assert_array_equal(old.codebook, som.codebook_.reshape(4, 6, 3))
    assert_array_equal(old.bmus @ [1, 6], som.labels_)
