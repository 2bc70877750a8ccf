"""The GPU engine against the CPU's.

On a CUDA GPU these tests run there. Elsewhere the same code runs on PyTorch's CPU device, and the Triton kernels in
Triton's interpreter.
"""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM, SOMClustering, load

torch = pytest.importorskip("torch", reason="the GPU engine needs PyTorch")
CUDA = torch.cuda.is_available()
PLACE = "cuda" if CUDA else "cpu"
DTYPES = [np.float32, np.float64]
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="the fused kernels need Triton")
if not CUDA:
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture
def plain(monkeypatch):
    from somatlas._core.devices.gpu.plain import PlainKernels

    monkeypatch.setattr("somatlas._core.devices.gpu.device._choose_kernels", lambda place: PlainKernels)
    return "cuda" if CUDA else "torch:cpu"


@pytest.fixture
def quick(request):
    """The device for whole fits, which the interpreter would take minutes over."""
    return "cuda" if CUDA else request.getfixturevalue("plain")


@pytest.fixture(params=["plain", pytest.param("fused", marks=needs_triton)])
def device(request):
    from somatlas._core.devices.gpu.device import Gpu

    name = request.getfixturevalue("plain") if request.param == "plain" else "cuda" if CUDA else "torch:cpu"
    assert Gpu(name, 1)._kernels.__name__.lower().startswith(request.param)
    with np.errstate(all="ignore"):  # the interpreter computes masked lanes too
        yield name


def assert_same_search(device, codebook, shape, rows, **params):
    ours, truth = (SOM.from_codebook(codebook, shape, device=on, **params) for on in (device, "cpu"))
    assert_array_equal(ours.predict(rows), truth.predict(rows))
    k = min(2, len(codebook))
    (distances, units), (true_distances, true_units) = ours.kneighbors(rows[:40], k), truth.kneighbors(rows[:40], k)
    assert_array_equal(units, true_units)
    assert_allclose(distances, true_distances, rtol=1e-12)


@pytest.mark.parametrize(
    ("shape", "n_features", "dtype", "gaps"),
    [
        ((1, 1), 3, np.float32, False),
        ((1, 129), 1, np.float64, False),
        ((20, 20), 10, np.float32, False),
        ((20, 20), 10, np.float64, True),
        ((9, 30), 60, np.float32, False),
        ((12, 12), 100, np.float32, True),
        ((95, 90), 3, np.float32, False),
    ],
)
def test_search(rng, device, shape, n_features, dtype, gaps):
    codebook, rows = (a.astype(dtype) for a in reference.sheet(rng, shape, n_features, 20_000 if CUDA else 140))
    if gaps:
        rows[rng.random(rows.shape) < 0.3] = rows[3] = np.nan
    assert_same_search(device, codebook, shape, rows, feature_weights=rng.uniform(0.1, 3, n_features) if gaps else None)


def test_cancellation(device):
    som = SOM.from_codebook(np.float32([[0], [10000], [10001]]), (1, 3), device=device)
    distances, units = som.kneighbors(np.float32([[10000.75]]), 1)
    assert (units.item(), distances.item()) == (2, 0.25)


def test_ties_go_to_the_lowest_index(rng, device):
    codebook, rows = rng.integers(3, size=(300, 3)).astype(np.float32), rng.integers(6, size=(30, 3)) / np.float32(2)
    assert_same_search(device, codebook, (15, 20), rows.astype(np.float32))


@pytest.mark.parametrize("n_features", [3, 60, 300])
def test_near_ties_far_from_the_centre(rng, device, n_features):
    """Pairs of units that differ by less than the tensor cores can tell, and rows between them."""
    pairs = np.abs(rng.normal(size=(70, n_features))) * rng.choice([-1, 1], (70, 1))
    codebook = rng.permutation(np.r_[pairs, pairs + 1e-3 * rng.normal(size=pairs.shape)]).astype(np.float32)
    count = 50_000 if CUDA else 30
    rows = codebook[rng.integers(140, size=count)] + 1e-3 * rng.normal(size=(count, n_features))
    assert_same_search(device, codebook, (10, 14), rows.astype(np.float32))


@pytest.mark.parametrize(("factor", "offset"), [(1e-25, 0), (1e20, 0), (1000, 1.7e9)])
def test_extreme_values(rng, device, factor, offset):
    codebook, rows = ((a * factor + offset).astype(np.float32) for a in reference.sheet(rng, (12, 12), 3, 30))
    assert_same_search(device, codebook, (12, 12), rows)


def test_sentinels(rng, device):
    codebook, rows = (a.astype(np.float32) for a in reference.sheet(rng, (12, 12), 3, 20))
    rows[7, 1], rows[8, 0] = 999999, 1e30
    assert_same_search(device, codebook, (12, 12), rows)
    codebook[100, 1] = 999999
    assert_same_search(device, codebook, (12, 12), rows)


@pytest.mark.parametrize(
    ("shape", "topology", "wrap", "neighborhood", "gaps"),
    [
        ((4, 6), "hexagonal", None, "gaussian", False),
        ((4, 6), "hexagonal", "torus", "cut_gaussian", True),
        ((5, 3), "hexagonal", "cylinder", "bubble", False),
        ((1, 40), "hexagonal", "torus", "gaussian", True),
        ((6, 5), "rectangular", None, "bubble", True),
        ((3, 35), "rectangular", "cylinder", "cut_gaussian", False),
        ((2, 2), "rectangular", "torus", "gaussian", False),
        ((6, 1), "rectangular", "torus", "bubble", True),
    ],
)
def test_one_pass_equals_the_cpu(rng, device, shape, topology, wrap, neighborhood, gaps):
    scales = np.geomspace(1e-9, 1e9, 10)
    rows, start = rng.normal(size=(70, 10)) * scales, rng.normal(size=(*shape, 10)) * scales
    if gaps:
        rows[rng.random(rows.shape) < 0.3] = rows[3] = np.nan
    weights = rng.choice([0, 1e-6, 1, 3], 70) if gaps else None
    params = {"topology": topology, "wrap": wrap, "neighborhood": neighborhood, "feature_weights": scales**-2}
    ours, truth = (
        SOM(**params, init=start, n_epochs=1, sigma_end=2.1, device=on).fit(rows, sample_weight=weights)
        for on in (device, "cpu")
    )
    assert_allclose(ours.codebook_ / scales, truth.codebook_ / scales, rtol=1e-10, atol=1e-12)
    assert ours.history_[0]["quantization_error"] == pytest.approx(truth.history_[0]["quantization_error"])
    distances = reference.distances(rows, ours.codebook_, scales**-2)  # a bubble leaves units that are all but alike
    assert_allclose(distances[np.arange(70), ours.labels_], distances.min(1))


@pytest.mark.parametrize(("metric", "params"), [("kronecker", None), ("learned", {"floor": 0})])
def test_quadratic_metrics_of_matrices(rng, device, metric, params):
    rows, labels = rng.normal(size=(70, 2, 4)), np.arange(70) % 3
    rows[:, 0, 0] += labels
    ours, truth = (
        SOM((4, 5), metric=metric, metric_params=params, n_epochs=1, device=on).fit(rows, labels)
        for on in (device, "cpu")
    )
    assert_allclose(ours.codebook_, truth.codebook_, rtol=1e-5)
    assert_allclose(ours.score_samples(rows), truth.score_samples(rows), rtol=1e-4)
    with pytest.raises(ValueError, match="'tensor' does not run on a GPU"):
        SOM(metric="tensor", device=device).fit(rows)


@pytest.mark.parametrize("metric", ["cosine", "mahalanobis"])
def test_other_metrics(rng, device, metric):
    rows, start = (rng.normal(size=(n, 10)).astype(np.float32) * np.arange(1, 11, dtype=np.float32) for n in (70, 24))
    rows[3] = start[5] = 0
    params = {"metric": metric, "feature_weights": rng.uniform(0.5, 2, 10), "init": start, "n_epochs": 1}
    ours, truth = (SOM((4, 6), **params, device=on).fit(rows) for on in (device, "cpu"))
    assert_allclose(ours.codebook_, truth.codebook_, rtol=1e-5)
    assert ours.history_[0]["quantization_error"] == pytest.approx(truth.history_[0]["quantization_error"])
    assert_array_equal(ours.labels_, truth.labels_)
    assert_allclose(ours.kneighbors(rows), truth.kneighbors(rows), rtol=1e-5)
    rows[1, 1] = np.nan
    with pytest.raises(ValueError, match=f"missing values .* metric='{metric}'"):
        ours.predict(rows)


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "tanimoto", np.subtract])
def test_the_other_metrics_are_refused_by_name(rng, quick, metric):
    with pytest.raises(ValueError, match=f"metric='{getattr(metric, '__name__', metric)}' does not run on a GPU"):
        SOM(metric=metric, device=quick).fit(rng.random((9, 10)))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_survey_and_the_sample(rng, device, weighted):
    from somatlas._core.data.engines.choice import make_device, make_engine
    from somatlas._core.data.profile import Profile
    from somatlas._core.search.metrics import Metric

    rows, weights = np.sort(rng.lognormal(size=(3000, 10)), 0), rng.choice([0, 0.1, 1], 3000) if weighted else None
    rows[rng.random(rows.shape) < 0.1] = np.nan
    ours, truth = (
        Profile(make_engine(rows, weights, rows.dtype, make_device(on, 1), passes=True), Metric(), 1000, 0)
        for on in (device, "cpu")
    )
    assert ours.has_missing
    assert_array_equal(ours.limits, truth.limits)
    assert_allclose(ours.mean, truth.mean)
    drawn, shares = ours.take_sample(1000)
    assert_allclose(shares @ np.nan_to_num(drawn) / (shares @ ~np.isnan(drawn)), truth.mean, rtol=0.08)


def test_a_sentinel_leaves_the_other_sums_their_precision(rng, device):
    rows, start = rng.random((40, 3)).astype(np.float32), rng.random((1, 30, 3)).astype(np.float32)
    rows[5, 0] = 1e20
    ours, truth = (SOM(init=start, n_epochs=1, device=on).fit(rows).codebook_ for on in (device, "cpu"))
    assert_allclose(ours, truth, rtol=1e-6)


@pytest.mark.parametrize(
    ("n_features", "gaps", "weighted"), [(10, False, False), (10, True, True), (100, False, False)]
)
def test_a_planned_fit_is_as_good_and_repeats(rng, quick, n_features, gaps, weighted):
    rows = rng.random((100_000 if CUDA else 6000, 5)) * [9, 7, 3, 2, 1] @ rng.normal(size=(5, n_features))
    rows = rows.astype(np.float32)  # without curls, in which seeds settle further apart than devices do
    if gaps:
        rows[rng.random(rows.shape) < 0.1] = np.nan
    weights = rng.lognormal(size=len(rows)) if weighted else None
    ours, again, truth = (
        SOM((16, 16), device=on, random_state=0).fit(rows, sample_weight=weights) for on in (quick, quick, "cpu")
    )
    assert_array_equal(ours.codebook_, again.codebook_, strict=True)
    assert ours.quantization_error(rows) < 1.02 * truth.quantization_error(rows)
    assert ours.topographic_error(rows) < truth.topographic_error(rows) + 0.03
    assert ours.history_[-1]["quantization_error"] == pytest.approx(truth.history_[-1]["quantization_error"], rel=0.05)


def test_rows_that_do_not_fit_are_streamed(rng, quick, monkeypatch):
    rows = np.asfortranarray(rng.integers(99, size=(3000, 10)))
    resident = SOM((6, 6), device=quick, random_state=0).fit(rows)
    monkeypatch.setattr("somatlas._core.devices.gpu.device.Gpu.has_room", lambda self, n_bytes: False)
    monkeypatch.setattr("somatlas._core.data.engines.gpu._BLOCK_VALUES", 16 * 700)
    streamed = SOM((6, 6), device=quick, random_state=0).fit(rows)
    assert_allclose(streamed.codebook_, resident.codebook_)
    assert_array_equal(streamed.predict(rows), resident.labels_)


def test_tensors_and_other_dlpack_arrays_are_not_copied(rng, quick, monkeypatch):
    from somatlas._core.devices.gpu.device import Gpu

    class Foreign:
        def __dlpack__(self, **options):
            return tensor.detach().__dlpack__(**options)

        def __dlpack_device__(self):
            return tensor.__dlpack_device__()

    rows, seen, summarize = rng.normal(size=(900, 10)).astype(np.float32), [], Gpu.summarize
    tensor = torch.tensor(rows, device=PLACE, requires_grad=True)
    truth = SOM((5, 5), device=quick, random_state=0).fit(rows)
    monkeypatch.setattr(
        Gpu, "summarize", lambda self, block: seen.append(block.rows.data_ptr()) or summarize(self, block)
    )
    for given in (tensor, Foreign()):
        assert_array_equal(SOM((5, 5), device=quick, random_state=0).fit(given).codebook_, truth.codebook_)
        assert_array_equal(truth.predict(given), truth.labels_)
    assert seen == [tensor.data_ptr()] * 2
    assert_array_equal(*(SOM((5, 5), random_state=0).fit(given).codebook_ for given in (tensor.cpu(), rows)))
    assert truth.predict(tensor.to(torch.bfloat16)).shape == (900,)
    with pytest.raises(ValueError, match="3 features"):
        truth.predict(tensor[:, :3])


def test_every_query(rng, quick):
    codebook, rows = reference.sheet(rng, (6, 7), 10, 200)
    rows[rng.random(rows.shape) < 0.2] = rows[3] = np.nan
    ours, truth = (SOM.from_codebook(codebook, (6, 7), device=on) for on in (quick, "cpu"))
    tensor = torch.tensor(rows, device=PLACE)
    for query in ["transform", "distances", "hits", "impute", "score_samples", "topographic_error"]:
        assert_allclose(getattr(ours, query)(tensor), getattr(truth, query)(rows))
    assert_array_equal(ours.kneighbors(tensor, 7)[1], truth.kneighbors(rows, 7)[1])
    clusters = (SOMClustering(SOM((6, 7), device=on), n_clusters=3).fit_predict(rows) for on in (quick, "cpu"))
    assert_array_equal(*clusters)
    rows[5, 4] = np.inf
    for call in (ours.predict, SOM(device=quick).fit):
        with pytest.raises(ValueError, match="Column 4 contains infinity"):
            call(rows)


@pytest.mark.parametrize("name", ["cuda:99", "cuda:x", *([] if CUDA else ["cuda"])])
def test_an_absent_device(name):
    with pytest.raises(ValueError, match=f"device='{name}' is not available"):
        SOM(device=name).fit([[1.0], [2.0]])


def test_a_saved_map_opens_without_pytorch(rng, quick, tmp_path):
    som = SOM((4, 4), device=quick).fit(rng.normal(size=(50, 10)))
    som.save(tmp_path / "m.somatlas")
    code = f"""
import sys, somatlas
class NoTorch:
    def find_spec(self, name, *rest):
        if name == "torch":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoTorch())
som = somatlas.load({str(tmp_path / "m.somatlas")!r})
print(som.predict(som.codebook_).tolist())
som.set_params(device="cuda").fit(som.codebook_)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert done.stdout == f"{list(range(16))}\n"
    assert "ImportError: device='cuda' needs PyTorch" in done.stderr
    assert_array_equal(load(tmp_path / "m.somatlas").codebook_, som.codebook_)


@needs_triton
def test_the_kernels_compile_for_ampere_and_hopper():
    script, env = Path(__file__).with_name("compile_ahead.py"), os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True, check=False)
    assert done.stdout.splitlines() == [
        f"{n} decide measure_sq_offsets pack scan summarize update" for n in (80, 80, 90, 90)
    ], done.stderr


def test_the_command(quick, tmp_path):
    from somatlas import Atlas

    penguins = Path(__file__).parents[4] / "examples" / "penguins.csv"
    command = [
        sys.executable,
        "-m",
        "somatlas",
        "map",
        penguins,
        "--epochs",
        "3",
        "--out",
        tmp_path,
        "--device",
        "cuda" if CUDA else quick,
    ]
    done = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    ours, truth = (
        atlas.assign(penguins) for atlas in (load(tmp_path / "model.somatlas"), Atlas(SOM(n_epochs=3)).fit(penguins))
    )
    assert_array_equal(ours["som_unit"], truth["som_unit"])
