"""Units' classes from the classes' means, for where each unit's votes are mostly noise."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax


def compute_gaussian_shares(votes: np.ndarray, points: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """Return each class's probability at the units' `points`, if the classes were round Gaussians of one width.

    `votes` is (n_units, n_classes), and `factors` weights the classes.
    """
    points = points - points.mean(0)
    points, sizes = points / (np.abs(points).max() or 1), votes.sum(0)
    means = votes.T @ points / np.where(sizes > 0, sizes, 1)[:, None]
    squares = cdist(points, means, "sqeuclidean")
    # The width that matters is that along the lines between the means.
    centred = means[sizes > 0] - means[sizes > 0].mean(0)
    along = cdist(points @ centred.T, means @ centred.T, "sqeuclidean")
    variance = (votes * along).sum() / votes.sum() / max(np.square(centred).sum(), 1e-300)
    with np.errstate(divide="ignore"):
        return softmax(np.log(sizes * factors) - squares / (2 * max(variance, 1e-12)), axis=1)


def beats_votes(shares: np.ndarray, votes: np.ndarray, factors: np.ndarray, one_row: float) -> bool:
    """Whether `shares` get more rows right than their units' other rows would. Rows alone in a unit do not count."""
    weighted, units = votes * factors, np.arange(len(votes))
    counted = weighted * (votes.sum(1, keepdims=True) > 1.5 * one_row)
    top = weighted.argmax(1)
    rivals = weighted.copy()
    rivals[units, top] = 0
    lead = weighted[units, top] - one_row * factors[top] - rivals.max(1)
    return bool(counted[units, shares.argmax(1)].sum() >= counted[units, top] @ np.heaviside(lead, 0.5))
