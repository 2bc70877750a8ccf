"""Decorators that compile kernels with Numba.

Kernels are serial and release the GIL; `threads` runs them side by side. Most allocate nothing, which lets Numba
drop its reference counting, whose atomic operations would otherwise dominate the short inner functions.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from numba import njit
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from somatlas._core.simd.cache import KernelCache
from somatlas._core.simd.machine_code import extract_machine_code, link_machine_code

Function = TypeVar("Function", bound=Callable[..., Any])

# Fast math would make NaN equal to itself, and NaN marks a missing value.
_OPTIONS: dict[str, Any] = {"fastmath": False, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, unless its code for the arguments' types is on disk."""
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
    return Kernel(function, targetoptions={"nopython": True, "nogil": True, **options})


_Dispatcher: Any = CPUDispatcher  # its private methods have no types


class Kernel(_Dispatcher):
    """Numba's dispatcher, which looks in `KernelCache` before it compiles, and saves there what it compiles."""

    def __init__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(function, *args, **kwargs)
        self._stored = KernelCache(function)
        self._entry_points: dict[tuple[Any, ...], Callable[..., object]] = {}

    def _compile_for_args(self, *args: object) -> object:
        """Return the entry point for arguments of types that the dispatcher has not met."""
        signature = tuple(map(self.typeof_pyval, args))
        with global_compiler_lock:
            if signature not in self._entry_points and (code := self._stored.load(signature)):
                self._add_entry_point(signature, link_machine_code(code, self.py_func))
        return self._entry_points.get(signature) or _compile_interruptibly(super()._compile_for_args, *args)

    def add_overload(self, compiled: Any) -> None:
        """Take what Numba has compiled, for a call from Python or from another kernel."""
        signature = tuple(compiled.signature.args)
        self.overloads[signature] = compiled
        if signature not in self._entry_points:  # a second one would make calls ambiguous
            self._add_entry_point(signature, compiled.entry_point)
            if code := extract_machine_code(compiled):
                self._stored.save(signature, code)

    def _add_entry_point(self, signature: tuple[Any, ...], entry_point: Callable[..., object]) -> None:
        self._entry_points[signature] = entry_point
        self._insert([argument._code for argument in signature], entry_point, False)


class _Cancellation(event.Listener):
    """Stops a compilation on the thread `thread_id` before the compiler's next pass, once `requested` is set."""

    requested = False
    thread_id: int | None = None

    def on_start(self, _: event.Event) -> None:
        if self.requested and threading.get_ident() == self.thread_id:
            raise KeyboardInterrupt

    def on_end(self, _: event.Event) -> None:
        pass


def _compile_interruptibly(compile_for_args: Callable[..., object], *args: object) -> object:
    """Compile a kernel on a helper thread, so that Ctrl-C is not lost.

    Python raises KeyboardInterrupt in the main thread only, and ignores it there inside LLVM's callbacks and
    destructors. A main thread that merely waits always receives it.
    """
    if threading.current_thread() is not threading.main_thread():
        return compile_for_args(*args)
    cancellation = _Cancellation()
    with event.install_listener("numba:run_pass", cancellation), ThreadPoolExecutor(1) as helper:
        try:
            cancellation.thread_id = helper.submit(threading.get_ident).result()
        except RuntimeError:  # the interpreter is exiting, or may start no more threads
            return compile_for_args(*args)
        try:
            compilation = helper.submit(compile_for_args, *args)
            while not compilation.done():  # a wait without an end would miss a signal that came just before it
                wait([compilation], timeout=0.1)
            return compilation.result()
        finally:
            cancellation.requested = True
