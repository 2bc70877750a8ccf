"""Sums over groups of rows, which are read a block at a time, from memory or from Dask."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from somatlas.atlas.describe.partition import membership_matrix, ratio

_BLOCK_VALUES = 2**21


def iterate_blocks(rows: Any) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield spans of the rows, each with a float64 copy of its values. Each of Dask's chunks is computed once."""
    length, first = max(1, _BLOCK_VALUES // rows.shape[1]), 0
    for count in getattr(rows, "chunks", [[len(rows)]])[0]:
        chunk = np.asarray(rows[first : first + count])
        for start in range(0, count, length):
            block = chunk[start : start + length].astype(np.float64)
            yield slice(first + start, first + start + len(block)), block
        first += count


class Moments(NamedTuple):
    """For each group and feature, the count of the observed values, and their sums as offsets from `origin`."""

    origin: np.ndarray  # (n_features,): a value of each, so that the squares do not cancel
    counts: np.ndarray  # (n_groups, n_features), as are the sums
    sums: np.ndarray
    squares: np.ndarray
    lagged: np.ndarray  # (3, n_features): over pairs of successive rows, their count, product and sum

    @classmethod
    def of(cls, rows: Any, groups: np.ndarray, n_groups: int, follows: np.ndarray | None = None) -> Self:
        """A row of group -1 is left out. `follows` marks each row that succeeds the one before it in time."""
        origin, lagged = np.full(rows.shape[1], np.nan), np.zeros((3, rows.shape[1]))
        counts, sums, squares = np.zeros((3, n_groups, rows.shape[1]))
        previous = origin.copy()
        for span, block in iterate_blocks(rows):
            if np.isnan(origin).any():
                origin = np.where(np.isnan(origin), np.fmax.reduce(block), origin)
            block -= origin
            if follows is not None:
                earlier, previous = np.vstack([previous, block[:-1]]), block[-1].copy()
                products = np.where(follows[span, None], earlier * block, np.nan)
                is_pair = ~np.isnan(products)
                lagged += is_pair.sum(0), products.sum(0, where=is_pair), (earlier + block).sum(0, where=is_pair)
            present, indices = np.unique(groups[span], return_inverse=True)
            members = membership_matrix(indices, len(present))[present >= 0]
            present = present[present >= 0]
            is_missing = np.isnan(block)
            block[is_missing] = 0
            counts[present] += members @ ~is_missing
            sums[present] += members @ block
            squares[present] += members @ np.square(block, out=block)
        return cls(origin, counts, sums, squares, lagged)

    def pool(self) -> "Moments":
        """Return the moments of all the groups as one."""
        counts, sums, squares = (each.sum(0, keepdims=True) for each in self[1:4])
        return self._replace(counts=counts, sums=sums, squares=squares)

    def complement(self) -> "Moments":
        """Return, for each group, the moments of all the others."""
        counts, sums, squares = (each.sum(0) - each for each in self[1:4])
        return self._replace(counts=counts, sums=sums, squares=squares)

    @property
    def means(self) -> np.ndarray:
        return self.origin + ratio(self.sums, self.counts)

    @property
    def variances(self) -> np.ndarray:
        """The unbiased variances, and NaN for fewer than two values."""
        return ratio(self.squares - ratio(self.sums**2, self.counts), self.counts - 1).clip(0)

    def autocorrelate(self) -> np.ndarray:
        """Return each feature's correlation with itself one step later, or 0 where that is not known."""
        whole = self.pool()
        n_pairs, products, sums = self.lagged
        mean = ratio(whole.sums[0], whole.counts[0])
        covariances = ratio(products - mean * sums, n_pairs) + mean**2
        return np.nan_to_num(ratio(covariances, whole.variances[0])).clip(-1, 1)
