"""How kernels are compiled and cached.

Kernels are serial and release the GIL; `threads` runs them side by side. Most allocate nothing, which lets Numba
drop its reference counting, whose atomic operations would otherwise dominate the short inner functions.
"""

import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from numba import njit
from numba.core import event

from somatlas._core.simd.cache import KernelCache

# Fast math would make NaN equal to itself, and NaN is how a gap is told.
_OPTIONS: dict[str, Any] = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and cache it on disk."""
    return _cached(function, _OPTIONS)


def allocating_kernel(function: Callable[..., Any]) -> Any:
    """Like `kernel`, for a function that makes arrays or lists."""
    return _cached(function, _OPTIONS | {"_nrt": True})


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    compiled = njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # no folder is writable: compile in every process
        compiled._cache = KernelCache(function)
    return compiled


def inner(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return njit(**_INNER_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """Like `inner`, for a function that must melt into its caller."""
    return njit(forceinline=True, **_INNER_OPTIONS)(function)


class _Compiling(event.Listener):
    """Explains the wait when a kernel is not in the cache, and keeps Ctrl-C from being lost in it.

    Raised in one of LLVM's callbacks or destructors, KeyboardInterrupt would be ignored. So the signal is held while a
    kernel compiles, and passed on between the compiler's passes.
    """

    def __init__(self) -> None:
        self._explained, self._pressed = False, False
        self._holder: Any = None  # the kernel for which the signal is held
        self._handler: Any = None

    def on_start(self, event: Any) -> None:
        compiled = event.data.get("dispatcher")
        ours = compiled is not None and compiled.py_func.__module__.startswith("somatlas.")
        if ours and not self._explained:
            self._explained = True
            print("somatlas: compiling kernels for this processor; later runs reuse them.", file=sys.stderr)
        if threading.current_thread() is threading.main_thread():
            self._pass_on()
            if ours and self._holder is None and callable(signal.getsignal(signal.SIGINT)):
                self._holder, self._handler = compiled, signal.signal(signal.SIGINT, self._hold)

    def on_end(self, event: Any) -> None:
        if threading.current_thread() is threading.main_thread() and event.data.get("dispatcher", 0) is self._holder:
            self._holder = None
            signal.signal(signal.SIGINT, self._handler)
            self._pass_on()

    def _hold(self, *_: object) -> None:
        self._pressed = True

    def _pass_on(self) -> None:
        if self._pressed:
            self._pressed = False
            self._handler(signal.SIGINT, None)


_listener = _Compiling()
event.register("numba:compile", _listener)
event.register("numba:run_pass", _listener)
