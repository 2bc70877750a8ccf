"""A few large tasks, side by side."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TypeVar

from somatlas._core.simd.threads import alone, run_spans

Item = TypeVar("Item")
Result = TypeVar("Result")


def each_of(function: Callable[[Item], Result], items: Sequence[Item], n_threads: int, cost: float) -> list[Result]:
    """``[function(item) for item in items]``, on a thread for each. `cost` is about the multiply-adds of one."""
    results: dict[int, Result] = {}

    def task(start: int, stop: int) -> None:
        with alone() if len(items) > 1 else nullcontext():
            results.update({place: function(items[place]) for place in range(start, stop)})

    run_spans(task, len(items), n_threads, cost=cost, longest=1)
    return [results[place] for place in range(len(items))]
