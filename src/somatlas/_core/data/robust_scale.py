"""A typical feature's range, robust to outliers: the length in which the spread of a unit's response is given."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.spatial.distance import pdist, squareform

_TUKEY_FACTOR = 3.0  # interquartile ranges beyond the quartiles: Tukey's outer fences
_OUTLIER_FACTOR = 10.0  # likewise, in those of the widest feature
_COMPARED_ROWS, _COMPARED_VALUES = 64, 2**20


def robust_range(rows: np.ndarray | csr_array, weights: np.ndarray, limits: np.ndarray, gains: np.ndarray) -> float:
    """Return the mean range of the features that vary, each cut to Tukey's outer fences so that no outlier counts.

    The quartiles are those of the `rows`, which may be a sample, and the ranges lie between the `limits`. `gains` are
    the factors on the features. If the fences leave no range at all they are ignored, and if nothing varies it is 1.
    """
    low, high = limits
    counted = (high > low) & (gains > 0)
    if not counted.any():
        return 1.0
    # Three quarters of a sparse column are mostly zeros, which settles its quartiles.
    filled = (rows != 0).T @ weights if issparse(rows) else ~np.isnan(rows).T @ weights
    least_filled = 0.2 * weights.sum() if issparse(rows) else 0
    (varied,) = np.nonzero(counted & (filled > least_filled))
    first, third = np.zeros((2, len(low)))
    columns = rows[:, varied] if isinstance(rows, np.ndarray) else rows[:, varied].toarray()
    first[varied], third[varied] = _find_quartiles(columns, weights)
    margin = _TUKEY_FACTOR * (third - first)
    ranges = np.maximum(np.minimum(high, third + margin) - np.maximum(low, first - margin), 0)[counted]
    return float(np.mean((ranges if ranges.any() else high[counted] - low[counted]) * gains[counted]))


def clip_outliers(rows: np.ndarray, weights: np.ndarray, gains: np.ndarray) -> np.ndarray | None:
    """Return the rows with their extreme outliers clipped, or None if they have none."""
    first, third = _find_quartiles(rows, weights).astype(np.float64)
    if not (widest := np.fmax.reduce((third - first) * gains)) > 0:
        return None
    margin = np.divide(_OUTLIER_FACTOR * widest, gains, out=np.full(len(gains), np.inf), where=gains > 0)
    low, high = first - margin, third + margin
    return rows.clip(low, high) if ((rows < low) | (rows > high)).any() else None


def estimate_metric_ratio(
    rows: np.ndarray | csr_array, gains: np.ndarray, measure: Callable[[np.ndarray], np.ndarray]
) -> float:
    """Return what a Euclidean length among the `rows` comes to, on average, under the metric of `measure`.

    `measure` returns the distances between all pairs of some dense points.
    """
    count = max(2, min(_COMPARED_ROWS, _COMPARED_VALUES // rows.shape[1]))
    points = rows[:: -(-rows.shape[0] // count)]
    points = (points if isinstance(points, np.ndarray) else points.toarray()).astype(np.float64)
    known = ~np.isnan(points)
    points = np.where(known, points, np.nansum(points, 0) / np.maximum(1, known.sum(0)))
    offsets = (points - np.median(points, 0)) * gains
    size = np.median(np.abs(offsets).max(1)) or 1.0  # keeps the squares in range, but for those of outliers
    with np.errstate(over="ignore"):
        lengths, distances = squareform(pdist(offsets / size)) * size, measure(points)
    apart = (lengths > 0) & (lengths < np.inf) & (distances > 0)
    return float(np.median(distances[apart] / lengths[apart])) if apart.any() else 1.0


def _find_quartiles(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted first and third quartiles, shape (2, n_features), without missing values."""
    values = np.array(rows.T, order="C")
    if np.ptp(weights):
        weights = weights[values.argsort()]
    values.sort()
    cumulative = np.cumsum(weights * ~np.isnan(values), axis=1)
    # Rounding must not decide on which side of a tie the sum of the weights falls.
    ranks = [np.count_nonzero(cumulative < share * cumulative[:, -1:], axis=1) for share in (0.25 - 1e-9, 0.75 + 1e-9)]
    return values[np.arange(len(values)), ranks]
