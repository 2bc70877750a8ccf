"""Checks for the estimators that hand dense rows to the kernels themselves, without an engine between them."""

from numbers import Integral
from typing import Any

import numpy as np

from somatlas._core.data.profile import LARGEST_VALUE
from somatlas._core.search.prescaling import InfiniteValueError
from somatlas._core.simd.threads import available_threads
from somatlas.estimators import checks


def thread_count(n_threads: Any) -> int:
    """The threads that the parameter `n_threads` stands for."""
    if n_threads is None or (isinstance(n_threads, Integral) and n_threads == -1):
        return available_threads()
    return checks.check_count(n_threads, 1, "n_threads")


def refuse_large(rows: np.ndarray) -> None:
    """Raise for a value that a sum could not take. `checks.infinity_named` names its column."""
    if max(float(np.fmax.reduce(rows, None)), -float(np.fmin.reduce(rows, None))) > LARGEST_VALUE:
        raise InfiniteValueError(int((np.abs(rows) > np.float64(LARGEST_VALUE)).any(axis=0).argmax()))
