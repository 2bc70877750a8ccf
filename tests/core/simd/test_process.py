"""Threads, forks, memory, and interrupts."""

import multiprocessing
import os
import platform
import random
import subprocess
import sys
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.base import is_classifier, is_regressor
from threadpoolctl import threadpool_info

import somatlas
from somatlas import SOM, SOMClustering
from somatlas._core.simd.processors import AVX2

posix = pytest.mark.skipif(os.name != "posix", reason="needs forks and signals")
FIT = """
import hashlib, numpy as np, somatlas
rows = np.random.default_rng(0).normal(size=(20_000, 5))
model = somatlas.SOMClustering(random_state=0).fit(rows)
print(hashlib.sha256(model.som_.codebook_.tobytes() + model.labels_.tobytes()).hexdigest())
"""


def python(code, **env):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True, check=True
    )


@pytest.mark.parametrize("n_epochs", [None, 3])
@pytest.mark.parametrize(
    ("n_rows", "n_features", "gaps"), [(100_000, 12, False), (100_000, 12, True), (5000, 200, False)]
)
def test_the_thread_count_changes_nothing(rng, n_rows, n_features, gaps, n_epochs):
    rows, weights = rng.normal(size=(n_rows, 3)) @ rng.normal(size=(3, n_features)), rng.random(n_rows)
    if gaps:
        rows[rng.random(rows.shape) < 0.1] = np.nan
    first, *others = (
        SOMClustering(SOM((20, 20), n_epochs=n_epochs, n_threads=n, random_state=0)).fit(rows, sample_weight=weights)
        for n in (1, 2, 5)
    )
    for other in others:
        assert_array_equal(other.som_.codebook_, first.som_.codebook_)
        assert other.som_.history_ == first.som_.history_
        assert_array_equal(other.labels_, first.labels_)


def test_a_second_process_compiles_nothing_and_gives_the_same_map():
    recorded = f"""
from numba.core import event
with event.install_recorder("numba:compile") as compilations:
    exec({FIT!r})
assert not compilations.buffer
"""
    first, second = python(FIT), python(recorded, OPENBLAS_NUM_THREADS="1")
    assert first.stdout == second.stdout
    assert first.stderr == second.stderr == ""


def test_importing_the_package_loads_nothing_heavy():
    assert python("import sys, somatlas; print({'numpy', 'numba', 'sklearn'} & set(sys.modules))").stdout == "set()\n"


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs an x86 processor")
def test_the_kernels_compiled_for_avx2():
    core = Path(__file__).parents[1]
    tests = [
        str(core / "search/test_search.py"),
        str(core / "batch/test_training.py"),
        "-q",
        "-x",
        "-p",
        "no:cacheprovider",
    ]
    code = (
        f"import sys, pytest, somatlas._core.simd.vectors as v; assert not v.HAS_AVX512; sys.exit(pytest.main({tests}))"
    )
    assert " passed" in python(code, NUMBA_CPU_NAME=AVX2.name, NUMBA_CPU_FEATURES=AVX2.features).stdout


def test_global_random_state_is_untouched(rng):
    before = np.random.get_state()[1].copy(), np.random.get_state()[2], random.getstate()  # noqa: NPY002
    SOMClustering(SOM(init="sample")).fit(rng.normal(size=(2000, 3)))
    np.testing.assert_equal((*np.random.get_state()[1:3], random.getstate()), before)  # noqa: NPY002


def fitted(name, seed):
    """What an estimator of this name says about rows that it has been fitted to."""
    rows = np.random.default_rng(0).normal(size=(30_000 if name == "SOM" else 100 if "RBF" in name else 600, 6))
    model = getattr(somatlas, name)(random_state=seed)
    if name == "Relocation":
        return model.fit(*({"x": part[:, 0], "y": part[:, 1]} for part in (rows[:5], rows))).places_
    if name == "Forecast":
        return model.set_params(lag=2, beta=5, n_winners=3, form="level").fit(rows[:80, 0]).next_
    if name == "PatternMap":
        return model.fit(xr.DataArray(rows, dims=("time", "x"))).labels_.values
    if name == "LayeredSOM":
        model.set_params(layers={"a": [0, 1], "b": [2, 3, 4, 5]})
    y = rows[:, 0] > 0 if is_classifier(model) else rows[:, 0] if is_regressor(model) else None
    return model.fit(rows, y).predict(rows)


# A study is itself concurrent fits, and a RasterAtlas is an Atlas of files.
ESTIMATORS = [name for name in somatlas.__all__ if name not in ("load", "Study", "RasterAtlas")]
OF_TABLES = {
    "Atlas",
    "CytometryAtlas",
    "Forecast",
    "Relocation",
    "TreeAtlas",
}  # they use Polars, which does not support forks


@pytest.mark.parametrize("name", ESTIMATORS)
def test_concurrent_fits(name):
    alone = [fitted(name, seed) for seed in range(3)]
    before, filters = threadpool_info(), list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        assert_array_equal(list(pool.map(fitted, [name] * 3, range(3))), alone)
    assert threadpool_info() == before
    # scikit-learn and statsmodels may leave a filter for one warning of NumPy's or SciPy's.
    left = [category for _, _, category, *_ in set(warnings.filters) - set(filters)]
    assert not any(issubclass(ours, category) for ours in (UserWarning, RuntimeWarning) for category in left)


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("name", sorted(set(ESTIMATORS) - OF_TABLES))
def test_a_forked_child_fits_as_its_parent_did(name):
    expected = fitted(name, 0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fitted, (name, 0)).get(30), expected)


@posix
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_refuses_tables_rather_than_hang():
    fitted("Atlas", 0)
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(RuntimeError, match="spawn"):
        pool.apply_async(fitted, ("Atlas", 0)).get(30)


@posix
def test_a_forked_child_trains_on_threads_of_its_own():
    code = f"""{FIT}
import os, signal, threading
if os.fork() == 0:
    signal.alarm(60)
    again = somatlas.SOMClustering(somatlas.SOM(n_threads=2), random_state=0).fit(rows).som_
    os._exit(0 if (again.codebook_ == model.som_.codebook_).all() and threading.active_count() > 1 else 1)
print(os.wait()[1])
"""
    assert python(code).stdout.split()[-1] == "0"


def test_ctrl_c_is_answered(rng, ctrl_c):
    rows = rng.random((200_000, 50), np.float32)
    SOM((4, 4)).fit(rows[:1000]).predict(rows[:1])  # compiles
    with ctrl_c(after=1):
        SOM((400, 400), init="uniform", n_epochs=1000, sigma_start=1).fit(rows)  # one pass takes far longer


@pytest.mark.parametrize(("n_features", "dtype", "order"), [(4, np.float64, "C"), (200, np.uint8, "F")])
def test_memory_is_a_few_numbers_for_each_row(rng, n_features, dtype, order):
    rows = np.asarray(rng.random((200_000, 2)) @ rng.uniform(0, 120, (2, n_features)), dtype, order)
    SOM((3, 3)).fit(rows[:1000])
    tracemalloc.start()
    som = SOM((50, 50), random_state=0).fit(rows)
    som.predict(rows), som.quantization_error(rows), som.topographic_error(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
