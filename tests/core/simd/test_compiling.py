"""Compiling a kernel: its cache, its silence, and Ctrl-C."""

import ctypes
import importlib
import os
import signal
import time
from pathlib import Path
from types import CodeType, ModuleType
from unittest.mock import Mock

import numba
import numpy as np
import pytest
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.extending import intrinsic

import somatlas
from somatlas._core.simd import cache, jit
from somatlas._core.simd.processors import AVX2, Processor

PACKAGE = Path(somatlas.__file__).parent


def modules_with_kernels():
    for path in sorted(PACKAGE.rglob("*.py")):
        if "somatlas._core.simd.jit import" in path.read_text(encoding="utf-8"):
            yield importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))


def names_in(code):
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def modules_used(function, seen):
    """The modules that define a compiled function and whatever it refers to, directly or not."""
    seen.add(function)
    names = set(names_in(function.__code__))
    values = [function.__globals__[name] for name in names & function.__globals__.keys()]
    for module in [value for value in values if isinstance(value, ModuleType)]:
        yield module.__name__
        values += [vars(module)[name] for name in names & vars(module).keys()]
    for value in [function, *values, *function.__annotations__.values()]:
        yield getattr(value, "__module__", None) or type(value).__module__
        if isinstance(value, Dispatcher) and value.py_func not in seen:
            yield from modules_used(value.py_func, seen)


def test_every_kernel_is_cached_under_a_key_that_covers_what_it_uses():
    values = {id(value): value for module in modules_with_kernels() for value in vars(module).values()}
    kernels = [value for value in values.values() if isinstance(value, Dispatcher) and value.targetoptions.get("nogil")]
    assert len(kernels) > 40
    for kernel in kernels:
        assert isinstance(kernel, jit.Kernel), kernel
        used = {name for name in modules_used(kernel.py_func, set()) if name.startswith("somatlas")}
        assert used <= cache.collect_sources(kernel.py_func.__module__).keys(), kernel


def test_no_module_compiles_past_the_cache():
    users = [path.name for path in PACKAGE.rglob("*.py") if "njit" in path.read_text(encoding="utf-8")]
    assert users == ["jit.py"]


@pytest.fixture
def digest_after(tmp_path, monkeypatch):
    """Write some modules of a small package, and return the digest of its module `kernels` in a fresh process."""
    (tmp_path / "somatlas").mkdir()
    monkeypatch.setattr(cache, "_PACKAGE_PARENT", tmp_path)

    def forget():
        cache.digest_sources.cache_clear()
        cache._read_module.cache_clear()

    def write(**sources):
        for name, source in sources.items():
            (tmp_path / "somatlas" / f"{name}.py").write_text(source)
        forget()
        return cache.digest_sources("somatlas.kernels")

    yield write
    forget()


def test_only_an_edit_to_an_imported_module_changes_the_key(digest_after):
    kernels = "from somatlas import (\n    steps,\n)\n"
    first = digest_after(kernels=kernels, steps="from somatlas.sizes import N\n", sizes="N = 1\n", other="N = 1\n")
    assert digest_after(other="N = 2\n") == first
    assert digest_after(sizes="N = 2\n") != first
    assert digest_after(sizes="N = 1\n") == first


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "find_cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:20], lambda b: b[:-1], lambda b: b[:40] + b"?" + b[41:]]
)
def test_a_damaged_file_is_a_miss_and_is_written_anew(cache_folder, damage):
    assert jit.kernel(twice)(3) == 6
    (path,) = cache_folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    for compiles in (True, False):
        kernel = jit.kernel(twice)
        assert (kernel(3), bool(kernel.signatures)) == (6, compiles)


def twice(value):
    return 2 * value


def count_up(count, step=1):
    if count < 0:
        raise ValueError("a negative count")
    return np.arange(count) * step


def test_a_stored_kernel_allocates_raises_and_takes_defaults_as_a_compiled_one(cache_folder):
    for compiles in (True, False):
        kernel = jit.allocating_kernel(count_up)
        assert (kernel(3).tolist(), kernel(3, 0.5).tolist()) == ([0, 1, 2], [0, 0.5, 1])
        with pytest.raises(ValueError, match="a negative count"):
            kernel(-1)
        assert bool(kernel.signatures) == compiles


def test_each_type_of_argument_gets_its_own_stored_kernel(cache_folder):
    jit.kernel(twice)(1.5)
    kernel = jit.kernel(twice)
    assert [repr(kernel(value)) for value in (1.5, 2, 1.5, 2)] == ["3.0", "4", "3.0", "4"]
    assert kernel.signatures == [(types.int64,)]


def test_a_cache_that_cannot_be_written_costs_only_time(cache_folder):
    cache_folder.write_text("a file in the folder's place")
    assert jit.kernel(twice)(3) == 6


def test_a_user_without_a_home_has_no_cache(monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", Mock(side_effect=RuntimeError))
    assert jit.kernel(twice)(3) == 6


def test_the_package_s_kernels_serve_a_whole_family_and_no_other(cache_folder, monkeypatch):
    def compiles_on(name, features):
        monkeypatch.setattr(cache, "this_processor", lambda: Processor(name, features))
        kernel = jit.kernel(twice)
        assert kernel(3) == 6
        return bool(kernel.signatures)

    assert compiles_on(*AVX2)
    monkeypatch.setattr(cache, "PRECOMPILED_FOLDER", cache_folder.rename(cache_folder.with_name("precompiled")))
    assert not compiles_on("znver3", f"{AVX2.features},-avx512f,+sse4a")
    assert compiles_on("znver3", f"{AVX2.features},-bmi2")
    assert compiles_on("sandybridge", "+avx,-avx2,-fma")
    assert compiles_on("skylake-avx512", f"{AVX2.features},+avx512f")  # its arrays are laid out for wider vectors


@pytest.mark.usefixtures("ctrl_c", "cache_folder")
def test_ctrl_c_is_not_lost_in_a_callback_of_the_compiler():
    handlers = []

    @ctypes.CFUNCTYPE(None)
    def press():
        handlers.append(signal.getsignal(signal.SIGINT))
        if len(handlers) == 1:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.5)

    @intrinsic
    def pressing(_):
        press()
        return types.int64(), lambda context, *_: context.get_constant(types.int64, 3)

    @jit.kernel
    def work():
        return pressing()

    with pytest.raises(KeyboardInterrupt):
        work()
    assert not work.signatures  # the compilation was cut short
    assert work() == 3
    assert set(handlers) == {signal.getsignal(signal.SIGINT)}
