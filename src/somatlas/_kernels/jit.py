"""How kernels are compiled and cached.

Kernels are serial and release the GIL; `threads` runs them side by side. Most allocate nothing, which lets Numba
drop its reference counting, whose atomic operations would otherwise dominate the short inner functions.
"""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event

# Fast math would make NaN equal to itself, and NaN is how a gap is told.
_OPTIONS: dict[str, Any] = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:8]


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and cache it on disk."""
    return _cached(function, _OPTIONS)


def allocating_kernel(function: Callable[..., Any]) -> Any:
    """Like `kernel`, for a function that makes arrays or lists."""
    return _cached(function, _OPTIONS | {"_nrt": True})


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    # Numba names a cache file after the function and checks only that function's own file for changes.
    # With the digest in the name, a change to a callee in another file is seen too.
    function.__qualname__ += f"_{_DIGEST}"
    compiled = njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # no folder is writable: compile in every process
        compiled.enable_caching()
    return compiled


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return njit(**_INNER_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Like `inner`, for a function that must melt into its caller."""
    return njit(forceinline=True, **_INNER_OPTIONS)(function)


class _Notice(event.Listener):
    """Explains the wait, once, when a kernel is not in the cache."""

    given = False

    def on_start(self, event: Any) -> None:
        if not self.given and event.data["dispatcher"].py_func.__module__.startswith(__package__):
            self.given = True
            print("somatlas: compiling kernels for this processor; later runs reuse them.", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


event.register("numba:compile", _Notice())
