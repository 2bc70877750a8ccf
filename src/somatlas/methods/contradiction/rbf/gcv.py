"""The ridge penalty with the least generalized cross-validation error, by Orr's re-estimation."""

import numpy as np

from somatlas._core.simd.jit import inlined, kernel

LEAST_PENALTY, GREATEST_PENALTY = 1e-12, 1e6
_STARTS, _MOST_STEPS, _TOLERANCE = 10, 100, 1e-3


@inlined
def _terms(
    values: np.ndarray, squares: np.ndarray, rest: float, n_rows: float, penalty: float
) -> tuple[float, float, float]:
    """The squared error, the degrees of freedom that are left, and the next penalty."""
    error, freedom, slope, size = rest, n_rows - len(values), 0.0, 0.0
    for k in range(np.uintp(len(values))):
        inverse = 1 / (values[k] + penalty)
        left, kept = penalty * inverse, values[k] * inverse * inverse
        error, freedom = error + left * left * squares[k], freedom + left
        slope, size = slope + kept, size + kept * inverse * squares[k]
    if not freedom > 0:
        return np.inf, 1.0, 10 * penalty
    return error, freedom, error * slope / (size * freedom) if size > 0 else GREATEST_PENALTY


@kernel
def best_penalty(
    values: np.ndarray, squares: np.ndarray, rest: float, n_rows: float, fixed: float
) -> tuple[float, float]:
    """The penalty and its GCV: the best that the starts 1e-1 to 1e-10 lead to, or the `fixed` one if that is not 0.

    `values` are the design's squared singular values, `squares` the target's squared coordinates along their left
    vectors, and `rest` its squared length outside them. `n_rows` may be understated, to make GCV more cautious.
    """
    best, least = fixed if fixed > 0 else GREATEST_PENALTY, np.inf
    for start in range(1 if fixed > 0 else _STARTS):
        penalty = fixed if fixed > 0 else 0.1 ** (start + 1)
        for _ in range(0 if fixed > 0 else _MOST_STEPS):
            before = penalty
            penalty = min(max(_terms(values, squares, rest, n_rows, before)[2], LEAST_PENALTY), GREATEST_PENALTY)
            if abs(penalty - before) < _TOLERANCE * before:
                break
        error, freedom, _ = _terms(values, squares, rest, n_rows, penalty)
        gcv = n_rows * error / freedom**2
        if gcv < least:
            best, least = penalty, gcv
    return best, least
