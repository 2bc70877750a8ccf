"""Float32 copies of rows and units, centred and scaled, on which the search rules units out.

Points are centred and scaled in float64 before they are rounded, so they keep their precision wherever the data lies.
Rounding moves a point by at most `ROUNDING` times its length, and a unit at distance d from the row x is no longer
than |x| + d. So d changes by at most ``2 * ROUNDING * |x|``, which the row's *error bound* covers, plus a share of d,
which `rounding_growth` covers.
"""

import math
from typing import NamedTuple

import numpy as np

from somatlas._core.search.distances import EUCLIDEAN, MANHATTAN, DistanceKind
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
from somatlas.errors import InputError

ROUNDING = 2.0**-24  # float32's unit roundoff
ERROR_PER_LENGTH = 2.5 * ROUNDING
# Units are scaled to within 2**40 of the centre and rows are kept out to 2**50: squares neither overflow nor,
# for differences above 1e-31 of the codebook's extent, underflow. `UNDERFLOW_ERROR` covers those that do.
_UNIT_EXPONENT = 40
_MAX_SQ_LENGTH = np.float32(2.0**100)
UNDERFLOW_ERROR = np.float32(1e-15)


class Prescaler(NamedTuple):
    """The map ``(x - centre) * gain`` into the space in which a codebook is searched."""

    scale: float  # the length there of a distance of 1: a power of two, so that scaling is exact
    features: np.ndarray  # (3, padded features): each one's centre, weight, and gain on a difference
    norm: DistanceKind = EUCLIDEAN


CENTRE, WEIGHT, GAIN = range(3)


class Prescaled(NamedTuple):
    points: np.ndarray  # (n_rows, padded features), float32, NaN where a value is missing
    error_bounds: np.ndarray  # (n_rows,): infinite for a row too far out; negative for one that cannot be placed
    n_observed: np.ndarray  # (n_rows,): how many features each row has


class InfiniteValueError(InputError):
    """A row holds infinity, or a number too large to add up. Estimators turn the feature's index into its name."""

    def __init__(self, feature: int) -> None:
        super().__init__(f"Column {feature} of X contains infinity, or a value that is too large.")
        self.feature = feature

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return type(self), (self.feature,)


def choose_scale(size: float, exponent: int = 0) -> float:
    """Return the power of two that brings `size` to just below ``2**exponent``, as far as one can."""
    return math.ldexp(1.0, min(exponent - math.frexp(size)[1], 900))


def fit_prescaler(
    codebook: np.ndarray, feature_weights: np.ndarray | None, norm: DistanceKind = EUCLIDEAN
) -> Prescaler:
    """Return the prescaler of a codebook of shape (n_units, n_features)."""
    features = np.zeros((3, padded(codebook.shape[1])))
    features[WEIGHT, : codebook.shape[1]] = 1.0 if feature_weights is None else feature_weights
    features[GAIN] = np.sqrt(features[WEIGHT]) if norm == EUCLIDEAN else features[WEIGHT]
    scale = choose_scale(_find_centre(codebook, features), _UNIT_EXPONENT)
    features[GAIN] *= scale
    return Prescaler(scale, features, norm)


def prescale(rows: np.ndarray, prescaler: Prescaler) -> Prescaled:
    """Prescale C-ordered float `rows`. Raises `InfiniteValueError` if they hold infinity."""
    n_rows, n_features = rows.shape
    points = aligned_empty((n_rows, prescaler.features.shape[1]))
    error_bounds, n_observed = np.empty(n_rows, np.float32), np.empty(n_rows, np.int32)
    infinite_feature = _prescale(rows, prescaler.features, points, error_bounds, n_observed)
    if infinite_feature >= 0:
        raise InfiniteValueError(infinite_feature)
    if prescaler.norm == MANHATTAN:  # the L1 length is at most this many times the L2 length
        error_bounds *= math.sqrt(n_features)
    return Prescaled(points, error_bounds, n_observed)


@inlined
def rounding_growth(n_terms: int) -> float:
    """Return a factor that bounds, in both directions, the rounding of a float32 distance with so many terms."""
    return math.exp((n_terms + 16) * ROUNDING)


@kernel
def _find_centre(codebook: np.ndarray, features: np.ndarray) -> float:
    """Fill in the centre of `features`. Returns the greatest weighted offset of a unit from it."""
    n_units, n_features = codebook.shape
    for feature in range(n_features):
        # The median of three units: unlike the mean, it ignores a corner of the map that an outlier has pulled away.
        a, b, c = codebook[n_units // 5, feature], codebook[n_units // 2, feature], codebook[-1 - n_units // 4, feature]
        features[CENTRE, feature] = max(min(a, b), min(max(a, b), c))
    extents = zeros_like(load(features, 0))
    for unit in range(n_units):
        for start in range(0, n_features, LANES):
            prefetch(codebook, (unit, start + AHEAD))
            values = to_float64(load_some(codebook, (unit, start), n_features - start))
            offsets = values - load(features, (CENTRE, start))
            extents = maximum(absolute(offsets) * load(features, (GAIN, start)), extents)
    extent = greatest(extents)
    if extent == 0:  # the units are all alike
        for feature in range(n_features):
            extent = max(extent, abs(features[CENTRE, feature]) * features[GAIN, feature])
    return extent


@kernel
def _prescale(
    rows: np.ndarray, features: np.ndarray, points: np.ndarray, error_bounds: np.ndarray, n_observed: np.ndarray
) -> int:
    """Fill in the fields of a `Prescaled`. Returns a feature that holds infinity, or -1."""
    n_rows, n_features = rows.shape
    for row in range(n_rows):
        squares = zeros_like(load(points, row))
        for start in range(0, n_features, LANES):
            prefetch(rows, (row, start + AHEAD))
            values = to_float64(load_some(rows, (row, start), n_features - start))
            point = to_float32((values - load(features, (CENTRE, start))) * load(features, (GAIN, start)))
            store(points, (row, start), point)
            squares = fma(point, point, squares)
        sq_length = total(squares)
        n_observed[row] = n_features
        placeable = True
        if not sq_length < _MAX_SQ_LENGTH:  # a missing value, infinity, or a row very far out
            squares = zeros_like(squares)
            placeable = False
            for start in range(0, n_features, LANES):
                values = to_float64(load_some(rows, (row, start), n_features - start))
                observed = values == values
                n_observed[row] -= LANES - count_bits(bits(observed))
                placeable |= bits(observed) & ~bits(load(features, (WEIGHT, start)) == 0.0) != 0
                point = where(observed, load(points, (row, start)), 0.0)
                squares = fma(point, point, squares)
            sq_length = total(squares)
        error_bounds[row] = np.float32(ERROR_PER_LENGTH) * np.sqrt(sq_length) + UNDERFLOW_ERROR
        if not (placeable and sq_length < _MAX_SQ_LENGTH):
            error_bounds[row] = np.inf if placeable else -1.0
            for feature in range(n_features):
                points[row, feature] = 0.0
                if math.isinf(rows[row, feature]):
                    return feature
    return -1
