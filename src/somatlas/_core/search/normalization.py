"""Points scaled to length 1, between which the cosine distance is a Euclidean one."""

import numpy as np

from somatlas._core.simd.jit import kernel
from somatlas._core.simd.vectors import AHEAD, LANES, fma, load_some, prefetch, to_float64, total, zeros_like


def directions(points: np.ndarray, gains: np.ndarray, spare: bool) -> np.ndarray:
    """``points * gains`` scaled to length 1, then a `spare` 0. All NaN for a point with gaps, infinity or no length."""
    out = np.empty((len(points), points.shape[1] + spare))
    _directions(points, gains, out)
    return out


def unit_directions(units: np.ndarray, gains: np.ndarray, spare: bool | None = None) -> np.ndarray:
    """Like `directions`. A unit of zeros lies on the `spare` axis, at right angles to every row. None: if one does."""
    images = directions(units, gains, bool(spare))
    if (zero := np.isnan(images[:, 0])).any():
        if spare is None:
            return unit_directions(units, gains, True)
        images[zero], images[zero, -1] = 0, spare
    return images


@kernel
def _directions(points: np.ndarray, gains: np.ndarray, out: np.ndarray) -> None:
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
            square = total(squares)
            if 1e-200 < square < 1e200:
                break
            factor = 2.0**600 if square < 1 else 2.0**-600
        factor = factor / np.sqrt(square) if 0 < square < np.inf else np.nan
        image, point = out[row], points[row]
        image[-1] = 0 * factor
        for j in range(np.uintp(n_features)):
            image[j] = point[j] * factor * gains[j]
