"""Refusing work that cannot fit, before it starts."""

import psutil

from somatlas.errors import InputError


class TooLargeError(InputError, MemoryError):
    """What was asked for needs more memory than is free."""


def require_memory(n_bytes: float, what: str, advice: str) -> None:
    """Raise `TooLargeError` unless `n_bytes` are free. `what` and `advice` may be a `Message`."""
    if n_bytes < 2**27:  # not worth a call to the operating system
        return
    free = psutil.virtual_memory().available
    if n_bytes > free:
        raise TooLargeError(what, f" needs about {n_bytes / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. ", advice)
