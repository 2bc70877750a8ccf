"""A lower bound on the distances between wide points, from their projection on the codebook's principal axes."""

import math

import numpy as np

from somatlas._core.search.prescaling import ERROR_PER_LENGTH, ROUNDING, UNDERFLOW_ERROR, Prescaled
from somatlas._core.simd.jit import kernel

PCA_WIDTH = 48  # coordinates of a projection


def find_leading_subspace(points: np.ndarray, count: int) -> np.ndarray:
    """Return an orthonormal basis, of shape (n_features, count), near the top principal axes of centred `points`.

    One step of subspace iteration from evenly spaced points: it needs neither a features x features matrix nor a seed.
    """
    basis = _take_evenly(points, count).T
    return np.linalg.qr(points.T @ np.linalg.qr(points @ basis)[0])[0]


def _take_evenly(points: np.ndarray, count: int) -> np.ndarray:
    return points[np.linspace(0, len(points) - 1, min(count, len(points))).astype(int)]


class PcaBound:
    """Projects prescaled points to 47 coordinates in a subspace, and their *residual*: their distance from it.

    By Pythagoras and the triangle inequality, two projections are never farther apart than their points. A trained
    codebook lies close to the subspace, so the bound rules out all but a few units. `units` holds their projections.
    """

    def __init__(self, units: np.ndarray) -> None:
        self._basis = np.zeros((units.shape[1], PCA_WIDTH), np.float32)
        basis = find_leading_subspace(_take_evenly(units, 191), PCA_WIDTH - 1)
        self._basis[:, : basis.shape[1]] = basis
        # Each coordinate is a float32 dot product. This bounds the length of their errors, over that of the point.
        self._relative_error = math.sqrt(PCA_WIDTH) * (units.shape[1] + 8) * ROUNDING
        self.units = units @ self._basis
        residuals = self.units @ self._basis.T
        residuals -= units
        self.units[:, -1] = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
        self._unit_error = 3 * self._relative_error * math.sqrt(np.einsum("ij,ij->i", self.units, self.units).max())

    def project(self, rows: Prescaled) -> Prescaled:
        """Return the projections of rows without missing values. Their error bounds are widened in place."""
        points = rows.points @ self._basis
        _add_residuals(points, rows.error_bounds, self._relative_error, self._unit_error)
        return Prescaled(points, rows.error_bounds, rows.n_observed)


@kernel
def _add_residuals(points: np.ndarray, error_bounds: np.ndarray, relative_error: float, unit_error: float) -> None:
    """Write each row's residual into its last coordinate, and add the projection's rounding to its error bound."""
    excess = UNDERFLOW_ERROR / ERROR_PER_LENGTH  # by which `length` overstates that of the row
    for row in range(len(points)):
        if 0 <= error_bounds[row] < np.inf:
            length = np.float64(error_bounds[row]) / ERROR_PER_LENGTH
            sq_residual = length * length
            for coordinate in range(points.shape[1]):
                sq_residual -= np.float64(points[row, coordinate]) ** 2
            points[row, -1] = np.sqrt(max(sq_residual, 0.0))
            # The residual comes from a difference of squares, and loses precision as it nears zero.
            sq_error = (3 * relative_error * length + 2 * excess) * length
            residual_error = sq_error / np.sqrt(max(sq_residual, sq_error))
            error_bounds[row] += relative_error * length + residual_error + unit_error
