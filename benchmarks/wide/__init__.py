"""Every public call, on inputs of many shapes, ranked by its time against a peer's.

Each module here has a function `calls`, which yields `Against` and `Growth` items.
"""

import importlib
import pkgutil
from collections.abc import Callable
from typing import NamedTuple

from measure import best_time, report
from threadpoolctl import threadpool_limits

_MOST_GROWTH = 1.5  # larger inputs fall out of the processor's caches


class Against(NamedTuple):
    """A call beside a peer that does its job or, where `peer` is false, beside a floor to rank it by."""

    label: str
    ours: Callable
    other_name: str
    other: Callable
    peer: bool = True


class Growth(NamedTuple):
    """A call on a small input and on one for which its job is `factor` times as large."""

    label: str
    small: Callable
    large: Callable
    factor: float = 10


AREAS = [module.name for module in pkgutil.iter_modules(__path__)]


def wide(options):
    """Every public call, on inputs that nothing was tuned to, the worst ratios first."""
    peers, floors, growths = [], [], []
    for area in options.areas:
        for item in importlib.import_module(f"{__name__}.{area}").calls():
            if options.only not in item.label:
                continue
            if isinstance(item, Growth):
                small, large = _seconds(item.small), _seconds(item.large)
                growths.append((large / small / item.factor, item.label, f"{_shown(small)}, {_shown(large)}"))
            else:
                ours, other = _seconds(item.ours), _seconds(item.other)
                if item.peer and other < 0.1:  # threads can cost a peer more than they save
                    with threadpool_limits(1):
                        other = min(other, _seconds(item.other))
                note = f"{_shown(ours)}; {item.other_name} {_shown(other)}"
                (peers if item.peer else floors).append((ours / other, item.label, note))
    for title, lines, target in [
        ("Time, as a share of the best peer's", peers, 1),
        ("Growth in time, as a share of the job's", growths, _MOST_GROWTH),
        ("Without a peer: time, as a multiple of a floor", floors, None),
    ]:
        print(title)
        for ratio, label, note in sorted(lines, reverse=True):
            report(label, ratio, target, at_most=True, note=note)


def _seconds(function):
    function()  # loads kernels and modules
    return best_time(function, budget=0.15)


def _shown(seconds):
    return f"{seconds:.3g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"
