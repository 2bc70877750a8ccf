"""The kernels' numbers for each feature, as tables on the device."""

import math

import numpy as np

from somatlas._core.search.prescaling import choose_scale

# The rows of the two tables, which have a column for each feature. One centres and scales rows for the search.
CENTRE, GAIN, WEIGHT, SCALE = range(4)
# The other holds the range that units are kept within, and the power of two that brings the rows' values below 1.
LOW, HIGH, TO_FIXED = range(3)
# The fused kernels' sums are exact: integers of 32 bits each, from the greatest value down, held in 64, which leaves
# room for 2**31 rows.
WORDS, WORD_FACTOR = 4, 2.0**32
# Units lie within 2**13 of the centre. That leaves room for rows four times as far out before float16 overflows.
_UNIT_EXPONENT = 13


def make_scaling_table(centre: np.ndarray, limits: np.ndarray, feature_weights: np.ndarray | None) -> np.ndarray:
    """Return the table, shape (4, n_features), for units that lie within `limits`."""
    table = np.ones((4, len(centre)))
    table[CENTRE] = centre
    if feature_weights is not None:
        table[WEIGHT] = feature_weights
    table[GAIN] = np.sqrt(table[WEIGHT])
    extent = math.hypot(*(np.abs(limits - centre).max(0) * table[GAIN])) or math.hypot(*(centre * table[GAIN]))
    table[SCALE] = scale = choose_scale(extent, _UNIT_EXPONENT)
    table[GAIN] *= scale
    return table


def make_range_table(limits: np.ndarray) -> np.ndarray:
    """Return the table, shape (3, n_features), for rows within `limits`."""
    return np.array([*limits, np.ldexp(1.0, np.minimum(-np.frexp(np.abs(limits).max(0))[1], 800))])
