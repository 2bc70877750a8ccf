"""Under NUMBA_BOUNDSCHECK=1, every lane of a vector load or store is checked."""

import numba
import numpy as np
import pytest

from somatlas._core.simd.int16_vectors import load_transposed, splat_bundle
from somatlas._core.simd.vectors import load, load_bundle, load_some, splat, starts, store

ROWS = np.ones(16, np.intp)

# Each accesses the second of two rows of 64 values from `column` on. Beside it is the last column that fits.
ACCESSES = {
    "load": (lambda matrix, rows, column: load(matrix, (1, column)), 48),
    "load_bundle": (lambda matrix, rows, column: load_bundle(matrix, (1, column), 2), 32),
    "load_some": (lambda matrix, rows, column: load_some(matrix, (1, column), 3), 61),
    "load_some of many": (lambda matrix, rows, column: load_some(matrix, (1, column), 100), 48),
    "splat": (lambda matrix, rows, column: splat(matrix, (1, column)), 63),
    "splat_bundle": (lambda matrix, rows, column: splat_bundle(matrix, (1, column), 4), 60),
    "store": (lambda matrix, rows, column: store(matrix, (1, column), 7), 48),
    "store of a bundle": (lambda matrix, rows, column: store(matrix, (1, column), load_bundle(matrix, 0, 2)), 32),
    "load at starts": (lambda matrix, rows, column: load(starts(matrix, rows, 0, 4), column), 48),
    "load_transposed": (lambda matrix, rows, column: load_transposed(matrix, rows, column), 60),
}


def compile_access(access):
    """Wrap an access in a kernel, as a vector cannot be returned to Python."""
    inner = numba.njit(no_cpython_wrapper=True)(access)

    def kernel(matrix, rows, column):
        inner(matrix, rows, column)

    return numba.njit(kernel)


@pytest.fixture
def matrix(monkeypatch):
    """Two rows in the middle of a larger array, so that an unchecked overrun harms nothing."""
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    return np.zeros((4, 64), np.int32)[1:3]


@pytest.mark.parametrize("name", ACCESSES)
def test_one_lane_beyond_either_end_is_caught(matrix, name):
    access, last = ACCESSES[name]
    kernel = compile_access(access)
    kernel(matrix, ROWS, last)
    kernel(matrix, ROWS, -64)
    for column in (last + 1, -65):
        with pytest.raises(IndexError, match="lanes are out of bounds"):
            kernel(matrix, ROWS, column)
    assert not matrix.base[[0, 3]].any()


@pytest.mark.parametrize(("name", "n_rows"), [("load at starts", 3), ("load_transposed", 15)])
def test_too_short_a_list_of_rows_is_caught(matrix, name, n_rows):
    with pytest.raises(IndexError, match="lanes are out of bounds"):
        compile_access(ACCESSES[name][0])(matrix, ROWS[:n_rows], 0)


def test_a_load_of_no_lanes_may_point_anywhere(matrix):
    kernel = compile_access(lambda matrix, rows, column: load_some(matrix, (1, column), 0))
    assert kernel(matrix, ROWS, 100) is None


def test_nothing_is_checked_without_the_setting(matrix, monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", None)
    compile_access(ACCESSES["store"][0])(matrix, ROWS, 49)
    assert matrix.base[3, 0] == 7
