"""The exponential function on SIMD vectors, by range reduction and a Chebyshev polynomial."""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from somatlas._core.simd.jit import inlined
from somatlas._core.simd.vectors import Vector, fma, power_of_two, where

LEAST_EXPONENT = -700.0
_ROUNDER = 1.5 * 2.0**52 + 1023  # added to a float, it leaves the nearest whole number, biased, in the last bits
# The polynomial that stands for the exponential within ln(2) / 2 of zero, from its highest power down.
_SERIES = tuple(Chebyshev.interpolate(np.exp, 9, (-0.35, 0.35)).convert(kind=Polynomial).coef[::-1].tolist())


@inlined
def exp(x: Vector) -> Vector:
    """The exponential of float64 lanes that are not positive, to 1e-13. It is 0 below e**-700."""
    rounded = fma(x, 1 / math.log(2), _ROUNDER)
    rest = fma(rounded - _ROUNDER, -math.log(2), x)
    series = fma(rest, _SERIES[0], _SERIES[1])
    for factor in _SERIES[2:]:
        series = fma(series, rest, factor)
    return where(x <= LEAST_EXPONENT, 0.0, series * power_of_two(rounded))
