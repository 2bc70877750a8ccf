"""The few directions along which wide points vary most."""

import numpy as np


def leading_subspace(points: np.ndarray, count: int, n_iterations: int) -> np.ndarray:
    """An orthonormal (features, count) basis near the top principal axes of centred `points`.

    Subspace iteration from evenly spaced points: it needs neither a features x features matrix nor a seed.
    """
    basis = points[np.linspace(0, len(points) - 1, min(count, len(points))).astype(int)].T
    for _ in range(n_iterations):
        basis = points.T @ np.linalg.qr(points @ basis)[0]
    return np.linalg.qr(basis)[0]
