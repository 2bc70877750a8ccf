"""Compiled kernels on disk: one checksummed file for each kernel, signature and processor.

They lie in two folders. The package's own is filled when it is built (`somatlas.precompile`), and is only read here.
The user's cache takes whatever else has to be compiled.

Numba's own cache watches only the file that defines a kernel, so it misses a change to a callee elsewhere, and its
index is rewritten without a lock, so two processes can spoil it. Here a file's name is a digest of everything that
its code depends on. No index is needed, writers cannot disagree, and a damaged file is a miss.
"""

import hashlib
import os
import pickle
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import numba
import platformdirs

import somatlas
from somatlas._core.simd.machine_code import MachineCode
from somatlas._core.simd.processors import Processor, find_family, this_processor

_CONFIG: Any = numba.config  # Numba sets its attributes at run time
_PACKAGE_PARENT = Path(__file__).parents[3]
_IMPORT = re.compile(rb"^from (somatlas[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size

PRECOMPILED_FOLDER = _PACKAGE_PARENT / "somatlas" / "_precompiled"


def find_cache_folder() -> Path | None:
    if _CONFIG.CACHE_DIR:
        return Path(_CONFIG.CACHE_DIR, "somatlas")
    try:
        return platformdirs.user_cache_path("somatlas", appauthor=False) / "kernels"
    except RuntimeError:  # a container's user may have no home
        return None


class KernelCache:
    """The compiled forms of one function, by signature."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self._qualified_name = f"{function.__module__}.{function.__qualname__}"
        # Read at import: after an upgrade or an edit, a running process must not save old code under the new key.
        self._sources = digest_sources(function.__module__)

    def load(self, signature: object) -> MachineCode | None:
        """Return the code for `signature`. The package's comes first, so the cache's state never decides which runs."""
        processor = this_processor()
        precompiled = _read_entry(PRECOMPILED_FOLDER / self._name_file(signature, find_family(processor)))
        if precompiled or (folder := find_cache_folder()) is None:
            return precompiled
        return _read_entry(folder / self._name_file(signature, processor))

    def save(self, signature: object, code: MachineCode) -> None:
        """Write an entry whole, or not at all: a full or read-only disk only costs the next process some time."""
        if (folder := find_cache_folder()) is None:
            return
        payload = pickle.dumps(code)
        draft = folder / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                os.replace(draft, folder / self._name_file(signature, this_processor()))
            finally:
                draft.unlink(missing_ok=True)

    def _name_file(self, signature: object, processor: Processor) -> str:
        python_abi = EXTENSION_SUFFIXES[0]
        toolchain = (python_abi, somatlas.__version__, numba.__version__, bool(_CONFIG.BOUNDSCHECK))
        key = (self._qualified_name, signature, processor, toolchain, self._sources)
        return f"{self._name}.{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.kernel"


def _read_entry(path: Path) -> MachineCode | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return pickle.loads(payload) if hashlib.sha256(payload).digest() == checksum else None


@cache
def digest_sources(module: str) -> str:
    """Return a digest of the sources on which a module's kernels may depend."""
    sources = collect_sources(module)
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()


def collect_sources(module: str) -> dict[str, bytes]:
    """Return the source of a module, and of every somatlas module that it imports, directly or not.

    Only ``from somatlas... import`` at the top level is followed. A test checks that no kernel uses anything else.
    """
    sources: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in sources:
            sources[name], imported = _read_module(name)
            waiting += imported
    return {name: source for name, source in sources.items() if source}


@cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """Return a module's source and the dotted names that it imports. A name that is no module has neither."""
    try:
        source = _PACKAGE_PARENT.joinpath(name.replace(".", "/") + ".py").read_bytes()
    except OSError:
        return b"", []
    imported = []
    for origin, members in _IMPORT.findall(source):
        imported += [origin, *(origin + b"." + member for member in re.findall(rb"\w+", members))]
    return source, [dotted.decode() for dotted in imported]
