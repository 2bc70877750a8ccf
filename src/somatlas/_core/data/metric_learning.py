"""A quadratic distance, learned from labels, under which rows of one class lie close together.

It is a regularized discriminant. Differences are measured against the spread within the classes, whose correlations
are shrunk by `shrinkage`. The directions in which the classes' means differ then share out the distance, except for a
`floor`, which all directions share alike: a map needs those too, where a class is not one round cloud.
"""

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.point_index import PointIndex
from somatlas._core.search.metrics import Metric

_RIDGE = 0.01  # of a feature's total variance, so that one which is constant within the classes does not take over
_FLOORS = (0.4, 0.0, 0.8)
_FOLDS, _NEIGHBORS = 3, 5
_MOST_TRIED_ROWS = 3000


def learn_whitening(
    rows: np.ndarray, codes: np.ndarray, weights: np.ndarray, shrinkage: float | None, floor: float | None
) -> np.ndarray:
    """Return B, (n_features, rank), of the distance ``|(x - y) @ B|``, from float64 rows of the classes `codes`.

    What is None is chosen by cross-validation among these rows.
    """
    extents = np.ptp(rows, axis=0)
    gains = np.divide(1, extents, out=np.zeros(len(extents)), where=extents > 0)
    rows = (rows - rows[0]) * gains
    usual = min(max(rows.shape[1] / len(rows), 0.1), 0.9)
    tried = [*((usual, share) for share in _FLOORS), ((1 + usual) / 2, _FLOORS[0]), (1.0, 1.0)]
    settings = [(a if shrinkage is None else shrinkage, b if floor is None else floor) for a, b in tried]
    chosen = _cross_validate(rows, codes, weights, list(dict.fromkeys(settings)))
    return gains[:, None] * _ClassScatter(rows, codes, weights).compute_whitening(*chosen)


class _ClassScatter:
    """The spread of some rows within their classes, and the classes' means."""

    def __init__(self, rows: np.ndarray, codes: np.ndarray, weights: np.ndarray) -> None:
        codes, shares = np.unique(codes, return_inverse=True)[1], weights / weights.sum()
        sizes = np.bincount(codes, shares)
        means = csr_array((shares / sizes[codes], (codes, np.arange(len(codes))))) @ rows
        offsets = (rows - means[codes]) * np.sqrt(shares)[:, None]
        within = offsets.T @ offsets
        variances = within.diagonal() + sizes @ np.square(means - sizes @ means)
        self._gains = np.divide(1, np.sqrt(variances), out=np.zeros(len(variances)), where=variances > 1e-24)
        self._within = within * self._gains * self._gains[:, None]
        self._means = (means - means.mean(0)) * self._gains  # each class counts once, however rare
        self._known: dict[float, tuple[np.ndarray, np.ndarray]] = {}

    def compute_whitening(self, shrinkage: float, floor: float) -> np.ndarray:
        if shrinkage not in self._known:
            self._known[shrinkage] = self._compute_discriminants(shrinkage)
        axes, separations = self._known[shrinkage]
        if not separations.any():
            return axes
        shares = (1 - floor) * separations / separations.mean() + floor
        return (axes * np.sqrt(shares))[:, shares > 0]

    def _compute_discriminants(self, shrinkage: float) -> tuple[np.ndarray, np.ndarray]:
        """Return axes along which the classes have a spread of 1, and the spread of their means along each."""
        within = (1 - shrinkage) * self._within + np.diag(shrinkage * self._within.diagonal() + _RIDGE)
        axes = np.linalg.inv(np.linalg.cholesky(within)).T
        means = self._means @ axes
        variances, rotation = np.linalg.eigh(means.T @ means)
        return self._gains[:, None] * axes @ rotation, np.sqrt(variances * (variances > 1e-12 * abs(variances[-1])))


def _cross_validate(
    rows: np.ndarray, codes: np.ndarray, weights: np.ndarray, settings: list[tuple[float, float]]
) -> tuple[float, float]:
    """Return the setting that gives held-out rows most neighbours of their class: the first, unless clearly beaten."""
    if len(settings) == 1 or len(rows) < 4 * _FOLDS:
        return settings[0]
    tried = np.random.default_rng(0).permutation(len(rows))[: max(_MOST_TRIED_ROWS, 6 * rows.shape[1])]
    tried = tried[np.argsort(codes[tried], kind="stable")]  # dealt out in this order, each fold has every class
    agreement, folds = np.empty((len(settings), len(tried))), np.arange(len(tried)) % _FOLDS
    for fold in range(_FOLDS):
        known, new = tried[folds != fold], tried[folds == fold]
        classes = _ClassScatter(rows[known], codes[known], weights[known])
        for index, setting in enumerate(settings):
            whitening = classes.compute_whitening(*setting)
            search = PointIndex(rows[known] @ whitening, Metric())
            nearest = search.units(rows[new] @ whitening, _NEIGHBORS)
            agreement[index, folds == fold] = (codes[known][nearest] == codes[new, None]).mean(1)
    gains = (agreement - agreement[0]) * (weights[tried] / weights[tried].mean())
    return settings[int(np.argmax(gains.mean(1) - gains.std(1) / np.sqrt(len(tried))))]
