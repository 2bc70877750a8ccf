"""Answers that blend a row's several nearest units, and the least-squares fit of the units' coefficients.

A row's answer is ``W @ coefficients``, where its row of W has a weight for each of its nearest units, and sums to 1.
"""

import math

import numpy as np
from scipy.sparse import csr_array, issparse

from somatlas.estimators import checks
from somatlas.estimators.base import BaseMap
from somatlas.estimators.checks import MatrixLike

_UNITS_PER_NEIGHBOR = 8
_MOST_STEPS = 32
_N_PROBES = 8  # random vectors, by which the degrees of freedom are estimated


def check_neighbors(n_neighbors: int | str) -> None:
    if isinstance(n_neighbors, str):
        checks.check_choice(n_neighbors, ("auto",), "n_neighbors")
    else:
        checks.check_count(n_neighbors, 1, "n_neighbors")


def count_neighbors(n_neighbors: int | str, usual: int, som: BaseMap) -> int:
    """Return how many units answer. For "auto" it is the `usual` number, but only a small part of a small map."""
    check_neighbors(n_neighbors)
    if isinstance(n_neighbors, str):
        return max(1, min(usual, som.grid_.n_units // _UNITS_PER_NEIGHBOR))
    return int(n_neighbors)


def find_blend(som: BaseMap, X: MatrixLike, n_neighbors: int) -> tuple[csr_array, np.ndarray]:
    """Return W, of shape (n_rows, n_units), and each row's nearest unit. A row of unit -1 has no weights.

    A weight is ``(1 - t)**p``, where t rises with the squared distance from 0 at the nearest unit to 1 at the first
    that is left out. So an answer does not jump where one unit takes another's place. The power p is 1 for up to 7
    units, and rises by 1 with each doubling.
    """
    matches = som._match(X, n_neighbors + 1)
    units, distances = np.asarray(matches.units), np.asarray(matches.distances)
    k = max(1, units.shape[1] - 1)
    # With the units along the first axis, each operation runs over long rows.
    squares = np.array(distances.T, np.float64, order="C")
    with np.errstate(invalid="ignore", divide="ignore"):
        squares /= np.abs(squares[-1])
        squares *= np.abs(squares)
        weights = (squares[-1] - squares[:k]) / (squares[-1] - squares[0])
    weights[0] = 1
    np.fmax(weights, 0, out=weights)  # of units that are equally near, the first answers
    weights **= max(1, math.log2(k + 1) - 2)
    weights *= (units[:, 0] >= 0) / weights.sum(axis=0)
    indices, starts = units[:, :k].clip(0).ravel(), np.arange(0, k * len(units) + 1, k)
    return csr_array((weights.T.ravel(), indices, starts), shape=(len(units), som.grid_.n_units)), units[:, 0]


def count_observations(weights: np.ndarray) -> float:
    """Return how many rows these weights stand for: their sum if they count repeats, or else Kish's effective size."""
    weights = weights[weights > 0]
    repeats = weights / weights.min()
    if np.allclose(repeats, repeats.round(), rtol=0, atol=1e-6):
        return float(repeats.sum())
    return float(repeats.sum() ** 2 / np.square(repeats).sum())


def fit_coefficients(
    blend: csr_array, targets: np.ndarray | csr_array, weights: np.ndarray, fallback: np.ndarray
) -> np.ndarray:
    """Return coefficients of shape (n_units, n_targets) for which ``blend @ coefficients`` is close to `targets`.

    The first step gives each unit the weighted mean of the rows near it. Landweber's iteration with Nesterov's
    momentum then sharpens those towards least squares, and is stopped by generalized cross-validation (GCV): at once
    for noisy targets, and late for clean ones. A unit that no row is near keeps its `fallback`.
    """
    # In the order of their nearest units, the rows that a product reads together lie together in memory.
    order = np.argsort(blend.indices[blend.indptr[:-1]], kind="stable")
    blend, targets, weights = blend[order], targets[order], weights[order]
    weighted = blend.T.tocsr()
    weighted.data *= (weights / weights.sum())[weighted.indices]
    masses = weighted.sum(axis=1)
    (used,) = np.nonzero(masses > 1e-12 * masses.max())
    weighted, masses = weighted[used], masses[used, None]
    gram = (weighted @ blend)[:, used]

    # Dense targets are centred and scaled, so that each counts alike. Sparse ones are the indicators of classes.
    shares = weighted.sum(axis=0)
    if issparse(targets):
        centre, size, moments, total = 0.0, 1.0, (weighted @ targets).toarray(), shares.sum()
    else:
        centre = (shares[:, None] * targets).sum(axis=0) / shares.sum()
        size = np.abs(targets[shares > 0] - centre).max(axis=0).clip(1e-300)
        targets = np.where(shares[:, None] > 0, targets - centre, 0) / size
        moments, total = weighted @ targets, (shares[:, None] * np.square(targets)).sum()

    # The fit is linear in the targets. So probes that take the same steps give the trace of its hat matrix.
    n_targets = moments.shape[1]
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(fallback), _N_PROBES))[used]
    moments = np.hstack([moments, gram @ (signs / np.sqrt(masses))])
    probes = signs * np.sqrt(masses) / _N_PROBES
    previous = best = current = moments / masses
    previous_product, best_score = gram @ current, np.inf
    n_observations = count_observations(weights)
    for step in range(_MOST_STEPS):
        product = gram @ current
        error = total + (current * (product - 2 * moments))[:, :n_targets].sum()
        freedom = 1 - (probes * current[:, n_targets:]).sum() / n_observations
        if freedom <= 0 or (score := error / freedom**2) >= best_score - 1e-12:
            break
        best, best_score = current, score
        momentum = step / (step + 3)
        ahead = current + momentum * (current - previous)
        ahead_product = product + momentum * (product - previous_product)
        previous, previous_product = current, product
        current = ahead + (moments - ahead_product) / masses
    coefficients = fallback.copy()
    coefficients[used] = best[:, :n_targets] * size + centre
    return coefficients
