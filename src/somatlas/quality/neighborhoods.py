"""Whether rows that are neighbours in the data are neighbours on a display, and the other way round."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.preprocessing import normalize

from somatlas._core.search.normalization import directions
from somatlas._core.search.top_k import least
from somatlas.quality.kernels import count_nearer
from somatlas.quality.metric import unnamed, with_units
from somatlas.quality.rows import Sample, dense

_WIDE = 100  # features: from here on, one matrix product is much faster than all the differences
_CANCELLED = 1e-6  # a squared distance below this share of a squared length has lost too many digits in the product


def row_distances(som: Any, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The rows' distances under the map's metric, up to a factor, and their squared distances on the map."""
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


@np.errstate(over="ignore", invalid="ignore")
def _by_products(rows: Any, cosine: bool) -> tuple[np.ndarray, np.ndarray]:
    """The distances, and the rows for which they may be wrong: those too near another, or beyond the squares' range."""
    if issparse(rows):
        rows = rows.astype(np.float64)
        rows = normalize(normalize(rows, "max")) if cosine else rows / (abs(rows).max() or 1)
    else:
        rows = directions(rows, np.ones(rows.shape[1]), spare=False) if cosine else rows
        # Centred on values that they hold, whole numbers stay whole.
        rows = np.subtract(rows, np.quantile(rows[:9], 0.5, axis=0, method="lower"), dtype=np.float64)
    squares = dense(rows @ rows.T)
    lengths = squares.diagonal()[:, None].copy()
    squares *= -2
    squares += lengths
    squares += lengths.T
    clear = np.count_nonzero(squares > _CANCELLED * lengths + 1e-280, axis=1) == len(squares) - 1
    squares[squares < 1e-13 * lengths] = 0
    digits = squares.view(np.int64)  # rounded to 26 binary digits, equal distances stay tied
    digits += 1 << 25
    digits &= -1 << 26
    distances = np.divide(squares, 2, out=squares) if cosine else np.sqrt(squares, out=squares)
    return distances, ~clear | (lengths.max() > 1e300)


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
