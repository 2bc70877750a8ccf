"""Decorators that compile kernels with Numba.

Kernels are serial and release the GIL; `threads` runs them side by side. Most allocate nothing, which lets Numba
drop its reference counting, whose atomic operations would otherwise dominate the short inner functions.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from numba import njit
from numba.core import event

from somatlas._core.simd.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Fast math would make NaN equal to itself, and NaN marks a missing value.
_OPTIONS: dict[str, Any] = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, on first use, and cache it on disk."""
    return _make_dispatcher(function, _OPTIONS)


def allocating_kernel(function: Function) -> Function:
    """Like `kernel`, for a function that makes arrays or lists."""
    return _make_dispatcher(function, _OPTIONS | {"_nrt": True})


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function that only kernels call."""
    return njit(**_INNER_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Like `inner`, for a function that is always inlined into its caller."""
    return njit(forceinline=True, **_INNER_OPTIONS)(function)


def _make_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    dispatcher: Any = njit(nogil=True, **options)(function)
    with suppress(RuntimeError):  # no folder is writable: compile in every process
        dispatcher._cache = KernelCache(function)
    dispatcher._compile_for_args = partial(_compile_interruptibly, dispatcher._compile_for_args)
    return dispatcher


class _Cancellation(event.Listener):
    """Stops a compilation on the thread `thread_id` before the compiler's next pass, once `requested` is set."""

    requested = False
    thread_id: int | None = None

    def on_start(self, _: event.Event) -> None:
        if self.requested and threading.get_ident() == self.thread_id:
            raise KeyboardInterrupt

    def on_end(self, _: event.Event) -> None:
        pass


def _compile_interruptibly(compile_for_args: Callable[..., object], *args: object, **kwargs: object) -> object:
    """Compile or load a kernel on a helper thread, so that Ctrl-C is not lost.

    Python raises KeyboardInterrupt in the main thread only, and ignores it there inside LLVM's callbacks and
    destructors. A main thread that merely waits always receives it.
    """
    if threading.current_thread() is not threading.main_thread():
        return compile_for_args(*args, **kwargs)
    cancellation = _Cancellation()
    with event.install_listener("numba:run_pass", cancellation), ThreadPoolExecutor(1) as helper:
        try:
            cancellation.thread_id = helper.submit(threading.get_ident).result()
        except RuntimeError:  # the interpreter is exiting, or may start no more threads
            return compile_for_args(*args, **kwargs)
        try:
            compilation = helper.submit(compile_for_args, *args, **kwargs)
            while not compilation.done():  # a wait without an end would miss a signal that came just before it
                wait([compilation], timeout=0.1)
            return compilation.result()
        finally:
            cancellation.requested = True
