"""A column summed by unit. Whatever is said about a set of units comes from these sums, and needs no rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.sparse import csr_array

from somatlas.atlas.encode.columns import Category, Column, ColumnData, Quantity, in_blocks
from somatlas.atlas.encode.scaling import Scaling, moments

_BINS, _MOST_WHOLE_BINS = 20, 31
_TAIL = 0.005  # the share of the values at each end that may lie beyond the bins, and count in the outermost


@dataclass
class UnitHistogram:
    """`counts` has each unit's weight in each of `size` categories or bins, and in a last one for gaps.

    Quantities are measured in bins: ``start + step * i`` on the column's scale is where bin i begins. Their `totals`
    are each unit's weighted sum, its weight without gaps, and that of its gaps. `deviation` is the standard deviation
    of all rows.
    """

    column: Column
    size: int
    count: Callable[[], csr_array]  # few columns of a wide table are ever shown
    totals: np.ndarray
    start: float = 0.0
    step: float = 1.0
    deviation: float = 0.0
    open_ends: tuple[bool, bool] = (False, False)  # whether the outer bins take in values from far beyond them

    @cached_property
    def counts(self) -> csr_array:
        return self.count()

    @property
    def sums(self) -> np.ndarray:
        return self.totals[:, 0]

    def known(self) -> np.ndarray:
        """Return each unit's weight without its gaps."""
        return self.counts @ (np.arange(self.size + 1) < self.size)

    def values_at(self, places: np.ndarray) -> np.ndarray:
        """Convert places among the bins to the column's own units."""
        assert isinstance(self.column, Quantity)
        return self.column.scaling.backward(self.start + self.step * places)

    def regrouped(self, shares: csr_array) -> "UnitHistogram":
        """Return the tally of groups that each take the given `shares` of the units."""
        return replace(self, count=lambda: shares @ self.counts, totals=shares @ self.totals)


def tally(
    found: ColumnData, units: np.ndarray, n_units: int, weights: np.ndarray | None, least: int = 1
) -> UnitHistogram:
    """Return the one of `tallies` for a single column."""
    return tallies([found], units, n_units, weights, least)[0]


def tallies(
    columns: Sequence[ColumnData], units: np.ndarray, n_units: int, weights: np.ndarray | None, least: int = 1
) -> list[UnitHistogram]:
    """Sum each column by unit, leaving out the rows of unit -1.

    With `least` above 1, no single value can be read from the result: each counts as the middle of its bin, the range
    of the bins rests on that many values at each end, and a column with fewer values counts as empty.
    """
    placed = units >= 0 if (units < 0).any() else slice(None)
    units, weights = units[placed], None if weights is None else weights[placed]
    count, members, result = partial(_counts, units, n_units, weights), membership(units, n_units, weights), {}
    for i, found in enumerate(columns):
        if isinstance(found.column, Category):
            size = len(found.column.levels)
            result[i] = UnitHistogram(
                found.column, size, partial(count, found.values[placed], size), np.zeros((n_units, 0))
            )
    for indices, scaling, values in in_blocks(columns):
        binned = _binned(scaling, values[:, placed], members, weights, least)
        for i, (size, bins, *others) in zip(indices, binned, strict=True):
            result[i] = UnitHistogram(columns[i].column, size, partial(count, bins, size), *others)
    return [result[i] for i in range(len(columns))]


def membership(labels: np.ndarray, size: int, shares: np.ndarray | None = None) -> csr_array:
    """Return a (size, len(labels)) matrix with a 1, or the share, at each item's label. Label -1 is in no row."""
    (items,) = np.nonzero(labels >= 0)
    entries = np.ones(len(items)) if shares is None else shares[items]
    return csr_array((entries, (labels[items], items)), shape=(size, len(labels)))


def totals_of(members: csr_array, values: np.ndarray) -> np.ndarray:
    """Return the `totals` of a block's columns in some groups of rows, in the shape (n_columns, n_groups, 3)."""
    gaps = np.isnan(values)
    if gaps.any():
        return np.stack([members @ own.T for own in (np.where(gaps, 0, values), ~gaps, gaps)]).T
    return np.stack(np.broadcast_arrays(members @ values.T, members.sum(axis=1)[:, None], 0)).T


def _binned(
    scaling: Scaling, values: np.ndarray, members: csr_array, weights: np.ndarray | None, least: int
) -> Iterator[tuple]:
    """For each column of a block: its number of bins, each row's bin or -1, and the rest of its `UnitHistogram`."""
    counts = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    if (few := counts < least).any():
        values, counts = np.where(few, np.nan, values), counts * ~few
    places = scaling.forward(values)
    start, step, size = _bins(scaling, values, *_ends(places, counts, least))
    places -= start
    places /= step
    open_ends = map(tuple, np.c_[(places < -1).any(axis=1), (places > size + 1).any(axis=1)].tolist())
    inside = np.floor(np.clip(places, 0, size - 1))
    places = inside + 0.5 if least > 1 else places
    start, step, size, deviation = (own[:, 0].tolist() for own in (start, step, size, moments(places, weights)[1]))
    bins = np.fmax(inside, -1).astype(np.int8)
    return zip(size, bins, totals_of(members, places), start, step, deviation, open_ends, strict=True)


def _counts(units: np.ndarray, n_units: int, weights: np.ndarray | None, bins: np.ndarray, size: int) -> csr_array:
    shape, bins = (n_units, size + 1), np.where(bins < 0, size, bins)
    if n_units * size > 4 * len(units):  # most cells would be empty
        return csr_array((np.ones(len(units)) if weights is None else weights, (units, bins)), shape=shape)
    cells = np.bincount(units.astype(np.intp) * shape[1] + bins, weights, n_units * shape[1])
    (filled,) = np.nonzero(cells)  # SciPy's own conversion takes several times as long
    starts = np.searchsorted(filled, np.arange(n_units + 1) * shape[1])
    return csr_array((cells[filled].astype(np.float64), filled % shape[1], starts), shape=shape)


def _ends(scaled: np.ndarray, counts: np.ndarray, least: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of each column's lowest and highest values, of which it has `counts`. NaN if it has none."""
    if not counts.any():
        return np.full(counts.shape, np.nan), np.full(counts.shape, np.nan)
    ranked, tails = np.sort(scaled), np.maximum(least, (_TAIL * counts).astype(np.intp))
    ranks = np.arange(tails.max())
    lowest, highest = ranked[:, ranks], np.take_along_axis(ranked, counts - 1 - ranks, 1)
    return lowest.mean(axis=1, keepdims=True, where=ranks < tails), highest.mean(1, keepdims=True, where=ranks < tails)


def _bins(scaling: Scaling, values: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """Return where each column's bins start on its scale, their width and their number."""
    # Bins that hold now two whole numbers and now three would look like a comb.
    first, last = np.hsplit(ends := np.round(scaling.backward(np.c_[low, high])), 2)
    whole = (scaling.transform == "none") & ~(values > np.floor(values)).any(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        whole &= ~scaling.wild(ends).any(axis=1, keepdims=True)
        width = np.ceil((last - first + 1) / _MOST_WHOLE_BINS)
        start, step = (first - 0.5 - scaling.center) / scaling.scale, width / scaling.scale
        size = np.ceil((last - first + 1) / width)
    cases = [
        (np.isnan(low), 0.0, 1.0, 1),
        (whole, start, step, size),
        (low == high, low - 0.5, 1.0, 1),
        (low != high, low, (high - low) / _BINS, _BINS),
    ]
    conditions, *choices = zip(*cases, strict=True)
    start, step, size = (np.select(conditions, own) for own in choices)
    return [start, step, size.astype(np.intp)]
