"""Ignoring a library's warnings in one thread.

`warnings.catch_warnings` swaps the filters of the whole process. When two threads overlap in it, the last to leave
restores what the other had set, and its warnings stay ignored for good.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_ignored: ContextVar[tuple[type[Warning], ...]] = ContextVar("ignored_warnings", default=())


class _MatchesIgnored(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, _ignored.get())


class _IgnoredHere(Warning, metaclass=_MatchesIgnored):
    """A filter's category that matches what the current thread ignores, and so nothing outside `ignore_warnings`."""


@contextmanager
def ignore_warnings(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore the warnings of a `category` that the current thread raises."""
    warnings.simplefilter("ignore", _IgnoredHere)
    token = _ignored.set((*_ignored.get(), category))
    try:
        yield
    finally:
        _ignored.reset(token)
