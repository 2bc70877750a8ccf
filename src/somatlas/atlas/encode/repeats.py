"""Columns that repeat one fact, such as minutes and the charge for them, share the weight of one column."""

from itertools import combinations

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.data.sampling import systematic_sample
from somatlas.atlas.encode.columns import Category, ColumnData, SetOption

_MOST_COLUMNS = 256  # in a wider table, such as one of spectra or pixels, no single fact decides
_MOST_VALUES, _LEAST_ROWS = 2**17, 30
_RELATED, _REPEATED = 0.7, 0.9  # the rank correlations between which another column goes from no repeat to a whole one
_LEAST_WITHIN = 0.4  # of such a correlation must remain within the high rows and within the low rows
_SAME_CATEGORIES = 0.98  # the share of rows in which each of two columns tells the other's category


def discount_repeats(features: list[ColumnData], weights: np.ndarray | None) -> np.ndarray:
    """Return a factor on each column's weight: 1 / sqrt(n) if n columns, itself included, say the same."""
    n_rows, counts = len(features[0].values), np.ones(len(features))
    shares = np.ones(n_rows) if weights is None else weights
    if len(features) > _MOST_COLUMNS or np.count_nonzero(shares) < _LEAST_ROWS:
        return counts
    rows = np.flatnonzero(shares)
    if len(rows) > (most := max(2048, _MOST_VALUES // len(features))):
        rows, copies = np.unique(systematic_sample(shares, most, np.random.default_rng(0)), return_counts=True)
        shares = np.bincount(rows, copies)
    shares = shares[rows] / shares[rows].sum()
    kinds = [Category if isinstance(data.column, Category) else type(data.column) for data in features]
    if len(numbers := [i for i, kind in enumerate(kinds) if kind not in (Category, SetOption)]) > 1:
        counts[numbers] = _count_correlated(
            np.array([_rank(features[i].values[rows], shares) for i in numbers]), shares
        )
    categories = [i for i, kind in enumerate(kinds) if kind is Category]
    counts[categories] = _count_equivalent([features[i].values[rows] for i in categories], shares)
    return np.round(counts**-0.5, 2)


def _rank(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the weighted mid-ranks of `values`, centred on 0. A missing value is 0."""
    known, ranks = ~np.isnan(values), np.zeros(len(values))
    inverse = np.unique(values[known], return_inverse=True)[1]
    ties = np.bincount(inverse, shares[known])
    ranks[known] = (ties.cumsum() - (ties + ties.sum()) / 2)[inverse]
    return ranks


def _correlate(first: np.ndarray, others: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the correlations of one centred column with `others`, shape (n_others, n_rows); NaN for a constant one."""
    products = (shares @ np.square(first)) * (np.square(others) @ shares)
    return others @ (shares * first) / np.sqrt(np.where(products > 1e-20, products, np.nan))


def _count_correlated(ranks: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return how many of the columns, shape (n_columns, n_rows), each one is repeated in, by Spearman's correlation.

    Columns also correlate because two groups differ in all of them, and those are separate evidence. So a repeat must
    hold within the rows that are high on the common fact, and within the others, unless it is exact.
    """
    counts = np.ones(len(ranks))
    for i, column in enumerate(ranks):
        overall = np.nan_to_num(_correlate(column, ranks, shares))
        (related,) = np.nonzero(np.abs(overall) > _RELATED)
        if len(related) < 2:
            continue
        is_high, residuals = np.sign(overall[related]) @ ranks[related] > 0, ranks[related]
        for half in (is_high, ~is_high):
            residuals[:, half] -= (residuals[:, half] @ shares[half] / max(shares[half].sum(), 1e-300))[:, None]
        within = np.nan_to_num(_correlate(residuals[related.searchsorted(i)], residuals, shares)) / overall[related]
        strengths = np.abs(overall[related])
        degrees = np.minimum((strengths - _RELATED) / (_REPEATED - _RELATED), 1)
        counts[i] = max(degrees @ ((within > _LEAST_WITHIN) | (strengths > 0.99)), 1)
    return counts


def _count_equivalent(codes: list[np.ndarray], shares: np.ndarray) -> np.ndarray:
    """Return how many of the columns of categories divide the rows as each one does, such as a code and its name."""
    counts, commonest = np.ones(len(codes)), [np.bincount(own + 1, shares).max() for own in codes]
    for i, j in combinations(range(len(codes)), 2):
        if (
            codes[i].max() == codes[j].max()
            and abs(commonest[i] - commonest[j]) <= 1 - _SAME_CATEGORIES
            and commonest[i] < 0.9
        ):
            table = csr_array((shares, (codes[i] + 1, codes[j] + 1)))
            counts[[i, j]] += min(table.max(axis=0).sum(), table.max(axis=1).sum()) >= _SAME_CATEGORIES
    return counts
