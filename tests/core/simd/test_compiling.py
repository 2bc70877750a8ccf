"""Compiling a kernel: its cache, its silence, and Ctrl-C."""

import ctypes
import importlib
import os
import signal
import time
from pathlib import Path
from types import CodeType, ModuleType

import pytest
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.extending import intrinsic

import somatlas
from somatlas._core.simd import cache, jit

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
        assert isinstance(kernel._cache, cache.KernelCache), kernel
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


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:20], lambda b: b[:-1], lambda b: b[:40] + b"?" + b[41:]]
)
def test_a_damaged_file_is_a_miss_and_is_written_anew(tmp_path, damage):
    files = cache.CacheFiles(tmp_path, names_in)
    files.save("key", [1, 2, 3])
    assert (files.load("key"), files.load("other key")) == ([1, 2, 3], None)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert files.load("key") is None
    files.save("key", [1, 2, 3])
    assert files.load("key") == [1, 2, 3]


def uncached_kernel(source, **names):
    """A kernel without a source file, for which Numba finds no cache folder."""
    exec(source, names)
    return jit.kernel(names["work"])


def test_a_kernel_that_cannot_be_cached_compiles_silently(capsys):
    assert uncached_kernel("def work(): return 3", __name__=jit.__name__)() == 3
    assert capsys.readouterr() == ("", "")


@pytest.mark.usefixtures("ctrl_c")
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

    work = uncached_kernel("def work(): return pressing()", pressing=pressing, __name__=__name__)
    with pytest.raises(KeyboardInterrupt):
        work()
    assert not work.signatures  # the compilation was cut short
    assert work() == 3
    assert set(handlers) == {signal.getsignal(signal.SIGINT)}
