"""A frame's numbers, as a table on the device."""

import math

import numpy as np

# The rows of the table, which has a column for each feature: the frame as in `sketch`; the range that units
# are kept within; and the power of two that brings the feature's values below 1.
CENTRE, GAIN, WEIGHT, SCALE, LOW, HIGH, TO_FIXED = range(7)
# The fused kernels' sums are exact: integers of 32 bits each, from the greatest value down, held in 64, which leaves
# room for 2**31 rows.
WORDS, WORD_FACTOR = 4, 2.0**32
# Units lie within 2**13 of the centre. That leaves room for rows four times as far out before float16 overflows.
_UNIT_EXPONENT = 13


def frame_table(centre: np.ndarray, limits: np.ndarray, feature_weights: np.ndarray | None) -> np.ndarray:
    """The table for units that lie within `limits`."""
    table = np.ones((7, len(centre)))
    table[CENTRE] = centre
    if feature_weights is not None:
        table[WEIGHT] = feature_weights
    table[GAIN] = np.sqrt(table[WEIGHT])
    extent = math.hypot(*(np.abs(limits - centre).max(0) * table[GAIN])) or math.hypot(*(centre * table[GAIN]))
    table[SCALE] = scale = math.ldexp(1.0, min(_UNIT_EXPONENT - math.frexp(extent)[1], 900))
    table[GAIN] *= scale
    return table
