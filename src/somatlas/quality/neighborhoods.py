"""Whether rows that are neighbours in the data are neighbours on a display, and the other way round."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.preprocessing import normalize

from somatlas._kernels.directions import directions
from somatlas._kernels.lines import count_nearer
from somatlas._kernels.selection import least
from somatlas.quality.metric import unnamed, with_units
from somatlas.quality.rows import Sample, dense

_WIDE = 100  # features: from here on, one matrix product is much faster than all the differences
_CANCELLED = 1e-6  # a squared distance below this share of a squared length has lost too many digits in the product


def row_distances(som: Any, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The rows' distances under the map's metric, and their squared distances on the map."""
    places = unnamed(som).transform(sample.values)
    return _in_data(som, sample), som.grid_.squared_distances(places, places)


def _in_data(som: Any, sample: Sample) -> np.ndarray:
    rows, metric = sample.values, getattr(som, "metric", None)
    by_products = metric in ("euclidean", "cosine") and som.feature_weights is None
    if by_products and issparse(rows):  # as a map's units, they would be dense
        return _by_products(rows, metric == "cosine")[0]
    rows = filled = dense(rows)
    if (gaps := np.isnan(rows)).any():
        # Units may have no gaps, so the row at the far end of each distance has its own filled. Filling them from the
        # map would make the rows resemble their neighbours on it, and flatter it.
        filled = np.where(gaps, sample.centre(som.codebook_[0]), rows)
    elif by_products and rows.shape[1] >= _WIDE:
        distances, doubtful = _by_products(rows, metric == "cosine")
        if doubtful.any():
            distances[doubtful] = with_units(som, rows).distances(rows[doubtful])
        return distances
    return with_units(som, filled).distances(rows)


def _by_products(rows: Any, cosine: bool) -> tuple[np.ndarray, np.ndarray]:
    """The distances, rounded so that equal ones stay tied, and which rows lie too near another for them to be exact."""
    rows, scale = rows.astype(np.float64), 2.0 ** np.frexp(float(max(rows.max(), -rows.min())))[1]
    if not cosine:
        rows /= scale
    elif issparse(rows):
        rows = normalize(normalize(rows, "max"))
    else:
        rows = directions(rows, np.ones(rows.shape[1]), spare=False)
    if not issparse(rows):
        rows -= np.sort(rows[:9], axis=0)[len(rows[:9]) // 2]  # a typical value, which keeps whole numbers whole
    squares = dense(rows @ rows.T)
    lengths = squares.diagonal().copy()[:, None]
    squares *= -2
    squares += lengths + lengths.T
    doubtful = np.count_nonzero(squares <= _CANCELLED * lengths + 1e-280, axis=1) > 1
    squares[squares < 1e-13 * lengths] = 0
    fractions, powers = np.frexp(squares / 2 if cosine else np.sqrt(squares) * scale)
    return np.ldexp(fractions.astype(np.float32), powers, dtype=np.float64), doubtful


class Ranking:
    """For each row, the other rows by their distance. Rows at one distance share the best of their ranks.

    It takes over the matrix of `distances`.
    """

    def __init__(self, distances: np.ndarray, k: int) -> None:
        self._distances, self._k = np.ascontiguousarray(distances), k
        self._distances[np.isnan(distances)] = np.inf
        np.fill_diagonal(self._distances, np.nan)

    @cached_property
    def nearest(self) -> np.ndarray:
        """Each row's k nearest."""
        nearest = np.empty((len(self._distances), self._k), np.intp)
        least(self._distances, nearest, np.empty(nearest.shape))
        return nearest

    def agreement(self, nearest: np.ndarray, sample: Sample) -> float:
        """1 less the amount by which the rows `nearest` rank beyond k here, as a share of the most that they could."""
        (n, k), nearer = nearest.shape, np.empty_like(nearest)
        count_nearer(self._distances, nearest, nearer)
        return 1 - sample.mean(np.maximum(0, nearer + 1 - k).sum(axis=1)) * 2 / (k * (2 * n - 3 * k - 1))
