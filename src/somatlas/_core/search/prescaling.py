"""Float32 sketches of rows and units, on which the search rules units out.

A sketch is centred and scaled in float64 before it is rounded, so it keeps its precision wherever the data lies. Each
has a `slack`: how far rounding may have moved it.
"""

import math
from typing import NamedTuple

import numpy as np

from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.vectors import (
    AHEAD,
    LANES,
    absolute,
    aligned_empty,
    bits,
    count_bits,
    fma,
    greatest,
    load,
    load_some,
    maximum,
    padded,
    prefetch,
    store,
    to_float32,
    to_float64,
    total,
    where,
    zeros_like,
)

ROUNDING = 2.0**-24
# Twice a row's own rounding and a little more: a unit that matters lies about as far from the centre as the row.
SLACK_PER_LENGTH = 2.5 * ROUNDING
# Units are scaled to within 2**40 of the centre and rows are sketched out to 2**50: squares neither overflow nor,
# for differences above 1e-31 of the codebook's extent, underflow. `_UNDERFLOW` covers those that do.
_UNIT_EXPONENT = 40
_FARTHEST_SQUARED = np.float32(2.0**100)
_UNDERFLOW = np.float32(1e-15)


# A norm is told to the kernels by the length of a tuple. That is part of its type, so each norm is compiled on its
# own, and only when it is used.
EUCLIDEAN, MANHATTAN, CHEBYSHEV = ((0,) * length for length in (1, 2, 3))
COSINE, TANIMOTO = ((0,) * length for length in (4, 5))  # no norms, but told in the same way


class Prescaler(NamedTuple):
    """The origin and the unit of length in which a codebook is searched."""

    scale: float  # a power of two, so that scaling is exact
    features: np.ndarray  # (3, padded features): each one's centre, weight, and gain on a difference
    norm: tuple[int, ...] = EUCLIDEAN


CENTRE, WEIGHT, GAIN = range(3)


class Prescaled(NamedTuple):
    points: np.ndarray  # (rows, padded features), float32, NaN at gaps
    slack: np.ndarray  # infinite for a row too far out to sketch; negative for one that cannot be placed
    observed: np.ndarray  # how many features each row has


class InfiniteValueError(ValueError):
    """A row holds infinity, or a number too large to add up. Estimators turn the feature's index into its name."""

    def __init__(self, feature: int) -> None:
        super().__init__(feature)
        self.feature = feature


def scale_to(size: float, exponent: int = 0) -> float:
    """The power of two that brings `size` to just below ``2**exponent``, as far as one can."""
    return math.ldexp(1.0, min(exponent - math.frexp(size)[1], 900))


def frame_of(codebook: np.ndarray, feature_weights: np.ndarray | None, norm: tuple[int, ...] = EUCLIDEAN) -> Prescaler:
    features = np.zeros((3, padded(codebook.shape[1])))
    features[WEIGHT, : codebook.shape[1]] = 1.0 if feature_weights is None else feature_weights
    features[GAIN] = np.sqrt(features[WEIGHT]) if norm == EUCLIDEAN else features[WEIGHT]
    extent = _centre(codebook, features)
    scale = scale_to(extent, _UNIT_EXPONENT)
    features[GAIN] *= scale
    return Prescaler(scale, features, norm)


def sketch(rows: np.ndarray, frame: Prescaler) -> Prescaled:
    """Sketch C-ordered float `rows`."""
    n_rows = len(rows)
    result = Prescaled(
        aligned_empty((n_rows, frame.features.shape[1])), np.empty(n_rows, np.float32), np.empty(n_rows, np.int32)
    )
    infinite = _sketch(rows, frame.features, *result)
    if infinite >= 0:
        raise InfiniteValueError(infinite)
    if frame.norm == MANHATTAN:
        np.multiply(result.slack, math.sqrt(rows.shape[1]), out=result.slack)
    return result


@inlined
def gap_factor(norm: tuple[int, ...], n_features: int, n_observed: int) -> float:
    """The factor on a squared distance that makes up for gaps: a sum is scaled up to all the features."""
    share = n_features / n_observed
    return share if len(norm) == len(EUCLIDEAN) else share * share if len(norm) == len(MANHATTAN) else 1.0


@kernel
def _centre(codebook: np.ndarray, features: np.ndarray) -> float:
    """Fill in the centre. Returns the greatest weighted offset of a unit from the centre."""
    n_units, n_features = codebook.shape
    for feature in range(n_features):
        # The median of three units: unlike the mean, it ignores a corner of the map that a wild value has pulled away.
        a, b, c = codebook[n_units // 5, feature], codebook[n_units // 2, feature], codebook[-1 - n_units // 4, feature]
        features[CENTRE, feature] = max(min(a, b), min(max(a, b), c))
    extents = zeros_like(load(features, 0))
    for unit in range(n_units):
        for start in range(0, n_features, LANES):
            prefetch(codebook, (unit, start + AHEAD))
            offsets = to_float64(load_some(codebook, (unit, start), n_features - start)) - load(
                features, (CENTRE, start)
            )
            extents = maximum(absolute(offsets) * load(features, (GAIN, start)), extents)
    extent = greatest(extents)
    if extent == 0:  # the units are all alike
        for feature in range(n_features):
            extent = max(extent, abs(features[CENTRE, feature]) * features[GAIN, feature])
    return extent


@kernel
def _sketch(rows: np.ndarray, features: np.ndarray, points: np.ndarray, slack: np.ndarray, observed: np.ndarray) -> int:
    n_rows, n_features = rows.shape
    for row in range(n_rows):
        squares = zeros_like(load(points, row))
        for start in range(0, n_features, LANES):
            prefetch(rows, (row, start + AHEAD))
            values = to_float64(load_some(rows, (row, start), n_features - start))
            point = to_float32((values - load(features, (CENTRE, start))) * load(features, (GAIN, start)))
            store(points, (row, start), point)
            squares = fma(point, point, squares)
        length = total(squares)
        observed[row] = n_features
        placeable = True
        if not length < _FARTHEST_SQUARED:  # a gap, infinity, or a row very far out
            squares = zeros_like(squares)
            placeable = False
            for start in range(0, n_features, LANES):
                values = to_float64(load_some(rows, (row, start), n_features - start))
                present = values == values
                observed[row] -= LANES - count_bits(bits(present))
                placeable |= bits(present) & ~bits(load(features, (WEIGHT, start)) == 0.0) != 0
                point = where(present, load(points, (row, start)), 0.0)
                squares = fma(point, point, squares)
            length = total(squares)
        slack[row] = np.float32(SLACK_PER_LENGTH) * np.sqrt(length) + _UNDERFLOW
        if not (placeable and length < _FARTHEST_SQUARED):
            slack[row] = np.inf if placeable else -1.0
            for feature in range(n_features):
                points[row, feature] = 0.0
                if math.isinf(rows[row, feature]):
                    return feature
    return -1
