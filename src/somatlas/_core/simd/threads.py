"""One pool of threads for all kernels, which survives forks and concurrent callers.

Numba's own `prange` does neither: under OpenMP a forked child is killed, and under its work queue two calling
threads abort the process.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import joblib
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")

# Waking a thread takes about as long as this many multiply-adds.
_MIN_WORK_PER_THREAD = 4_000_000
# No span is given more than about a tenth of a second of them, so that Ctrl-C is answered soon.
_MAX_WORK_PER_SPAN = 4_000_000_000


class _ProcessState:
    """What the process's callers share. A forked child starts afresh, as it inherits no threads."""

    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(1024, "somatlas")  # threads are made on demand
        self.lock = threading.Lock()
        self.blas_users = 0
        self.blas_limit: Any = None

    def after_fork(self) -> None:
        if self.blas_users:
            self.blas_limit.restore_original_limits()
            _release_limit_ownership()
        _ProcessState.__init__(self)


_state = _ProcessState()
_kernels_serial = ContextVar("kernels_serial", default=False)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_state.after_fork)


@cache
def available_threads() -> int:
    """Return the number of cores that this process may use, within its affinity mask and its container's quota."""
    return joblib.cpu_count()


def run_spans(
    task: Callable[[int, int], object], n_items: int, n_threads: int, *, cost: float, longest: int | None = None
) -> None:
    """Call ``task(start, stop)`` on spans that cover ``range(n_items)``; the calling thread takes part.

    `cost` is about the multiply-adds of one item, and `longest` caps the items in a span. The spans depend on the
    thread count, so a task's result must not depend on where they are cut.
    """
    n_threads = (
        1 if _kernels_serial.get() else max(1, min(n_threads, n_items, int(n_items * cost / _MIN_WORK_PER_THREAD)))
    )
    longest = max(1, min(longest or n_items, int(_MAX_WORK_PER_SPAN / max(cost, 1))))
    if n_threads == 1:
        for start in range(0, n_items, longest):
            task(start, min(start + longest, n_items))
        return

    n_spans = min(n_items, n_threads * -(-n_items // (longest * n_threads)))
    waiting = deque(range(n_spans))

    def work() -> None:
        try:
            while True:
                try:
                    span = waiting.popleft()
                except IndexError:
                    return
                task(span * n_items // n_spans, (span + 1) * n_items // n_spans)
        finally:
            waiting.clear()  # after an error or Ctrl-C, the other threads stop too

    helpers = []
    with suppress(RuntimeError):  # the interpreter is exiting, or may start no more threads: work alone
        for _ in range(n_threads - 1):
            helpers.append(_state.pool.submit(work))
    try:
        work()
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def map_in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int, cost: float
) -> list[Result]:
    """Return ``[function(item) for item in items]``, for a few large items. `cost` is the multiply-adds of one."""
    results: dict[int, Result] = {}

    def task(start: int, stop: int) -> None:
        with serial_kernels() if len(items) > 1 else nullcontext():
            for index in range(start, stop):
                results[index] = function(items[index])

    run_spans(task, len(items), n_threads, cost=cost, longest=1)
    return [results[index] for index in range(len(items))]


@contextmanager
def serial_kernels() -> Iterator[None]:
    """Keep `run_spans` from starting threads, within a task that runs beside others."""
    before = _kernels_serial.set(True)
    try:
        yield
    finally:
        _kernels_serial.reset(before)


@contextmanager
def one_thread() -> Iterator[None]:
    """Hold both the kernels and BLAS to one thread."""
    with serial_kernels(), serial_blas():
        yield


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _no_library() -> ThreadpoolController:
    return _blas().select(user_api="none")


def _release_limit_ownership() -> None:
    """From threadpoolctl 3.8 on, only the thread that set OpenBLAS's limit may change it, until it leaves a block."""
    with _no_library().limit():
        pass


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: its idle threads spin and slow the kernels, and its rounding follows their number.

    The limit is process-wide, so overlapping callers share one, which the last to leave lifts.
    """
    with _state.lock:
        if not _state.blas_users:
            _state.blas_limit = _blas().limit(limits=1)
            _release_limit_ownership()
        _state.blas_users += 1
    try:
        yield
    finally:
        with _state.lock:
            _state.blas_users -= 1
            if not _state.blas_users:
                _state.blas_limit.restore_original_limits()
                _release_limit_ownership()
