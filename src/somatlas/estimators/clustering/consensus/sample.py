"""The rows that the clusters are found in."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.data.sampling import systematic_sample
from somatlas.estimators.clustering.consensus.space import Rows

_MOST_ROWS, _LEAST_ROWS, _MOST_VALUES = 2**16, 2**14, 2**22
_CELLS_PER_ROW = 500  # a lattice with no more cells than this for each distinct row is crowded


class DistinctRows(NamedTuple):
    """Rows in a random order. `weights` and `counts`, the numbers of rows that they stand for, have shape (n_rows,)."""

    rows: Rows
    weights: np.ndarray
    counts: np.ndarray
    indices: np.ndarray  # among all the rows


def choose_sample_size(values_per_row: float) -> int:
    """Return the most rows that a sample has."""
    return int(np.clip(_MOST_VALUES / values_per_row, _LEAST_ROWS, _MOST_ROWS))


def draw_sample(
    rows: Rows, weights: np.ndarray | None, rng: np.random.Generator, most: int | None = None
) -> DistinctRows:
    """Return `most` or fewer of the `rows` that have a weight. Unless they are more, their order does not matter.

    Copies of a row become one, or they would be each other's only neighbours. The exception is a crowded lattice, such
    as a few answers on a scale: there the copies are all that shows the density, and `Space` spreads them out.
    """
    n_rows, n_features = rows.shape
    weights = np.ones(n_rows) if weights is None else weights
    most = most or choose_sample_size(rows.nnz / n_rows + 1 if isinstance(rows, csr_array) else n_features)
    (kept,) = np.nonzero(weights)
    direction = np.random.default_rng(0).uniform(0.5, 1, n_features) / n_features
    if len(kept) > most:
        kept = np.sort(rng.choice(kept, most, replace=False))
    if len(kept) < n_rows:
        rows, weights = rows[kept], weights[kept]

    _, firsts, inverse = np.unique(_fingerprint(rows, direction), return_index=True, return_inverse=True)
    are_counts = weights.max() < 2**40 and (weights % 1 == 0).all()
    counts = np.bincount(inverse, weights if are_counts else None).astype(np.float64)
    weights = np.bincount(inverse, weights / 2.0 ** np.frexp(weights.max())[1])
    if counts.sum() > 1.2 * len(firsts) and _is_crowded(rows[firsts]):
        firsts = firsts[systematic_sample(weights, int(min(counts.sum(), most)))]
        weights = counts = np.ones(len(firsts))
    order = rng.permutation(len(firsts))
    return DistinctRows(rows[firsts[order]], weights[order] / weights.mean(), counts[order], kept[firsts[order]])


def _fingerprint(rows: Rows, direction: np.ndarray) -> np.ndarray:
    """Return a number for each row that only its copies share: its projection, and that of its missing values."""
    if isinstance(rows, csr_array):
        return rows @ direction
    projections = np.einsum("ij,j->i", rows, direction)  # BLAS would round a row by its position
    (incomplete,) = np.nonzero(np.isnan(projections))
    if not len(incomplete):
        return projections
    missing, keys = np.isnan(rows[incomplete]), projections.astype(complex)
    keys.real[incomplete] = np.einsum("ij,j->i", np.where(missing, 0, rows[incomplete]), direction)
    keys.imag[incomplete] = np.einsum("ij,j->i", missing, direction)
    return keys


def _is_crowded(distinct: Rows) -> bool:
    """Whether these rows take a good part of all the combinations of their features' values."""
    room = _CELLS_PER_ROW * distinct.shape[0]
    for feature in range(distinct.shape[1]):
        values = distinct[:, [feature]].toarray() if isinstance(distinct, csr_array) else distinct[:, feature]
        room /= max(len(np.unique(values[~np.isnan(values)])), 1)
        if room < 1:
            return False
    return True
