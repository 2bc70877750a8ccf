"""Points scaled to length 1, between which the cosine distance is a Euclidean one."""

import numpy as np

from somatlas._core.simd.jit import kernel
from somatlas._core.simd.vectors import AHEAD, LANES, fma, load_some, prefetch, to_float64, total, zeros_like


def normalize_points(points: np.ndarray, gains: np.ndarray, extra_axis: bool) -> np.ndarray:
    """Return ``points * gains`` scaled to length 1, as float64 of shape (n_points, n_features + extra_axis).

    The extra axis holds 0. A point with missing values, infinity or no length becomes all NaN.
    """
    out = np.empty((len(points), points.shape[1] + extra_axis))
    _normalize(points, gains, out)
    return out


def normalize_units(units: np.ndarray, gains: np.ndarray, extra_axis: bool | None = None) -> np.ndarray:
    """Normalize units. One of zeros lies on the extra axis, at right angles to every row; None adds it if needed."""
    normalized = normalize_points(units, gains, bool(extra_axis))
    zero = np.isnan(normalized[:, 0])
    if zero.any():
        if extra_axis is None:
            return normalize_units(units, gains, True)
        normalized[zero], normalized[zero, -1] = 0, extra_axis
    return normalized


@kernel
def _normalize(points: np.ndarray, gains: np.ndarray, out: np.ndarray) -> None:
    n_features = points.shape[1]
    for row in range(len(points)):
        factor = 1.0
        for _ in range(2):  # again, rescaled, if the squares have left the range of floats
            squares = zeros_like(load_some(gains, 0, n_features))
            for start in range(0, n_features, LANES):
                prefetch(points, (row, start + AHEAD))
                values = to_float64(load_some(points, (row, start), n_features - start))
                values = values * factor * load_some(gains, start, n_features - start)
                squares = fma(values, values, squares)
            sq_length = total(squares)
            if 1e-200 < sq_length < 1e200:
                break
            factor = 2.0**600 if sq_length < 1 else 2.0**-600
        factor = factor / np.sqrt(sq_length) if 0 < sq_length < np.inf else np.nan
        normalized, point = out[row], points[row]
        normalized[-1] = 0 * factor
        for j in range(np.uintp(n_features)):
            normalized[j] = point[j] * factor * gains[j]
