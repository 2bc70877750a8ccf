"""The disk cache of compiled kernels: one checksummed file for each kernel, signature and processor.

Numba's own cache watches only the file that defines a kernel, so it misses a change to a callee elsewhere, and its
index is rewritten without a lock, so two processes can spoil it. Here a file's name is a digest of everything that
its code depends on. No index is needed, writers cannot disagree, and a damaged file is a miss.
"""

import hashlib
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_CONFIG: Any = numba.config  # Numba sets its attributes at run time
_PACKAGE_PARENT = Path(__file__).parents[3]
_IMPORT = re.compile(rb"^from (somatlas[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class KernelCache(FunctionCache):
    """Numba's cache of one function, kept in `CacheFiles`. Raises RuntimeError if no folder is writable."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        # Below NUMBA_CACHE_DIR, Numba has a folder for each source folder. These names are unique without that, so
        # that all installations which share the setting share their kernels.
        folder = Path(_CONFIG.CACHE_DIR, "somatlas") if _CONFIG.CACHE_DIR else Path(self.cache_path)
        self._cache_file = CacheFiles(folder, function)


class CacheFiles:
    """The compiled forms of one function. A key is Numba's: the signature, the processor and the closure."""

    def __init__(self, folder: Path, function: Callable[..., object]) -> None:
        self._folder = folder
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        # Read at import: after an upgrade or an edit, a running process must not save old code under the new key.
        self._sources = digest_sources(function.__module__)

    def load(self, key: object) -> object:
        """Return what was saved under `key`, or None."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if hashlib.sha256(payload).digest() == checksum else None

    def save(self, key: object, compiled: object) -> None:
        """Write an entry whole, or not at all: a full disk only costs the next process some time."""
        payload = dumps(compiled)
        draft = self._folder / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            try:
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                os.replace(draft, self._path(key))
            finally:
                draft.unlink(missing_ok=True)

    def _path(self, key: object) -> Path:
        toolchain = (sys.implementation.cache_tag, numba.__version__, _CONFIG.BOUNDSCHECK)
        digest = hashlib.sha256(repr((key, toolchain, self._sources)).encode())
        return self._folder / f"{self._name}.{digest.hexdigest()[:24]}.kernel"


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
