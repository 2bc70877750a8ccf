"""The few directions along which wide points vary most, and sketches that keep only those."""

import math

import numpy as np

from somatlas._core.search.prescaling import ROUNDING, SLACK_PER_LENGTH, Prescaled
from somatlas._core.simd.jit import kernel


def leading_subspace(points: np.ndarray, count: int) -> np.ndarray:
    """An orthonormal (features, count) basis near the top principal axes of centred `points`.

    One step of subspace iteration from evenly spaced points: it needs neither a features x features matrix nor a seed.
    """
    basis = points[np.linspace(0, len(points) - 1, min(count, len(points))).astype(int)].T
    return np.linalg.qr(points.T @ np.linalg.qr(points @ basis)[0])[0]


class PcaBound:
    """Narrow sketches of wide ones: 47 coordinates in the codebook's own subspace, and the distance from it.

    Two shadows are never farther apart than their sketches. A trained codebook lies close to that subspace, so the
    bound is tight enough to rule out all but a few units.
    """

    WIDTH = 48

    def __init__(self, units: np.ndarray) -> None:
        spread = units[np.linspace(0, len(units) - 1, min(len(units), 191)).astype(int)]
        self._basis = np.zeros((units.shape[1], self.WIDTH), np.float32)
        basis = leading_subspace(spread, self.WIDTH - 1)
        self._basis[:, : basis.shape[1]] = basis
        # The worst rounding of a shadow's coordinates, relative to the sketch's length.
        self._error = math.sqrt(self.WIDTH) * (units.shape[1] + 8) * ROUNDING
        self.units = units @ self._basis
        rest = self.units @ self._basis.T
        rest -= units
        self.units[:, -1] = np.sqrt(np.einsum("ij,ij->i", rest, rest))
        self._unit_slack = 3 * self._error * math.sqrt(np.einsum("ij,ij->i", self.units, self.units).max())

    def of(self, sketch: Prescaled) -> Prescaled:
        """The shadows of sketches without NaN. Their `slack` replaces that of `sketch`."""
        points = sketch.points @ self._basis
        _finish(points, sketch.slack, self._error, self._unit_slack)
        return Prescaled(points, sketch.slack, sketch.observed)


@kernel
def _finish(points: np.ndarray, slack: np.ndarray, error: float, unit_slack: float) -> None:
    for row in range(len(points)):
        if 0 <= slack[row] < np.inf:
            length = np.float64(slack[row]) / SLACK_PER_LENGTH
            square = length * length
            for coordinate in range(points.shape[1]):
                square -= np.float64(points[row, coordinate]) ** 2
            # The distance from the subspace is a difference of squares, and loses precision as it nears zero.
            doubt = 3 * error * length * length
            points[row, -1] = np.sqrt(max(square, 0.0))
            slack[row] += error * length + doubt / np.sqrt(max(square, doubt)) + unit_slack
