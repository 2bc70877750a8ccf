"""Each column summed by unit. What is said about any set of units follows from these sums, without the rows."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from somatlas.atlas.describe.partition import Partition, RowBatch, membership_matrix, ratio
from somatlas.atlas.describe.thresholds import Thresholds, choose_thresholds
from somatlas.atlas.encode.columns import Category, Column, ColumnData, Ordered, Quantity, YesNo, in_blocks
from somatlas.atlas.encode.scaling import Scaling, fit_scalings
from somatlas.io.streaming.spool import map_in_order
from somatlas.quality.placement import commonest_classes

KNOWN, MISSING, VALUE_SUM, POSITION_SUM = range(4)  # the columns of `UnitHistogram.totals`
_N_BINS, _MAX_INTEGER_BINS = 20, 31
_TAIL_SHARE = 0.005  # of the values at each end, which may lie beyond the bins and then count in the outermost
_RARE = "(rare values)"
_PROBED_ROWS = 4096


@dataclass
class UnitHistogram:
    """One column's distribution in each unit.

    Attributes
    ----------
    size : int
        The number of categories or bins.
    counts : sparse array of shape (n_units, size + 1)
        The weight in each of them, and last that of the missing values. It is empty for a numeric column that is not
        charted.
    totals : ndarray of shape (n_units, 4)
        For a numeric column: the weight of its known and of its missing values, the weighted sum of the values, and
        that of their positions. A position is measured in bins on the column's scale, where outliers are pulled in.
    start, step : float
        Bin i begins at ``start + step * i`` on that scale.
    mean, deviation : float
        Over all units: the true mean of the values, and the standard deviation of their positions.
    open_ends : pair of bool
        Whether the outer bins take in values from far beyond them.
    is_exact : bool
        Whether every value is the middle of its bin, as small integers are.
    thresholds, bands : optional
        For a charted numeric column: round values that cut it, and the weight between them, laid out as `counts` is.
    probe : ndarray
        The values of some rows, the same in every column. They tell which columns repeat each other.
    """

    column: Column
    size: int
    counts: csr_array
    totals: np.ndarray
    start: float = 0.0
    step: float = 1.0
    mean: float = np.nan
    deviation: float = 0.0
    open_ends: tuple[bool, bool] = (False, False)
    is_exact: bool = False
    thresholds: Thresholds | None = None
    bands: csr_array | None = None
    probe: np.ndarray = field(default_factory=lambda: np.empty(0))

    def means(self) -> np.ndarray:
        """Return each unit's true mean, shape (n_units,), with NaN for a unit without values."""
        return ratio(self.totals[:, VALUE_SUM], self.totals[:, KNOWN])

    def mean_positions(self) -> np.ndarray:
        """Return each unit's mean position among the bins, shape (n_units,)."""
        return ratio(self.totals[:, POSITION_SUM], self.totals[:, KNOWN])

    def modes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each unit's commonest category or -1, and its share of all the unit's rows, missing ones included."""
        known = self.counts[:, :-1]
        top = known.max(axis=1).toarray().ravel()
        return np.where(top > 0, commonest_classes(known), -1), ratio(top, self.counts.sum(axis=1))

    def values_at(self, positions: np.ndarray) -> np.ndarray:
        """Convert positions among the bins to the column's units."""
        assert isinstance(self.column, Quantity)
        return self.column.scaling.backward(self.start + self.step * positions)

    def regroup(self, shares: csr_array) -> "UnitHistogram":
        """Return the histogram of groups that each take these (n_groups, n_units) `shares` of the units."""
        bands = None if self.bands is None else shares @ self.bands
        return replace(self, counts=shares @ self.counts, totals=shares @ self.totals, bands=bands)

    def merge_rare(self, level_sizes: np.ndarray, min_rows: int, max_levels: int = 1000) -> "UnitHistogram":
        """Make one category of all that have fewer than `min_rows`, or are not among the `max_levels` commonest."""
        assert isinstance(self.column, Category)
        n_kept = min(max_levels, int(np.count_nonzero(level_sizes >= min_rows)))
        if n_kept == self.size:
            return self
        kept = np.sort(np.argsort(-level_sizes, kind="stable")[:n_kept])
        targets = np.append(np.full(self.size, n_kept), n_kept + 1)
        targets[kept] = np.arange(n_kept)
        column = replace(self.column, levels=(*(self.column.levels[i] for i in kept), _RARE))
        counts = (self.counts @ membership_matrix(targets, n_kept + 2).T).tocsr()
        probe = np.where(self.probe < 0, -1, targets[self.probe])
        return replace(self, column=column, size=n_kept + 1, counts=counts, probe=probe)


def build_histograms(rows: Partition, charted: Collection[int] | None = None, min_rows: int = 1) -> list[UnitHistogram]:
    """Sum each column by group over all the rows, leaving out those of group -1. The bins are fitted to the sample.

    Of the numeric columns, only those that are `charted`, by default all, get their `counts`.

    With `min_rows` above 1 the bins give no single value away: a position is the middle of its bin, their range rests
    on that many values at each end, and a column with fewer values counts as empty. `VALUE_SUM` stays exact.
    """
    charted = range(len(rows.columns)) if charted is None else set(charted)
    sample = _drop_unplaced(rows.sample)
    columns = [ColumnData(*pair) for pair in zip(rows.columns, sample.values, strict=True)]
    blocks = list(map_in_order(lambda block: _BlockSums(rows, *block, charted, min_rows), in_blocks(columns)))
    no_totals = np.zeros((rows.n_groups, 0))
    histograms = {
        i: UnitHistogram(column, len(column.levels), csr_array((rows.n_groups, len(column.levels) + 1)), no_totals)
        for i, column in enumerate(rows.columns)
        if isinstance(column, Category)
    }
    banded = {
        i: column
        for i, column in enumerate(rows.columns)
        if i in charted and isinstance(column, Quantity) and not isinstance(column, YesNo)
    }
    chosen = map_in_order(lambda i: choose_thresholds(banded[i], sample.values[i], sample.weights, min_rows), banded)
    thresholds = dict(zip(banded, chosen, strict=True))

    def count_bands(i: int, batch: RowBatch) -> csr_array:
        own = thresholds[i]
        return _count_bins(batch, own.find_bands(batch.values[i]), rows.n_groups, len(own.values) + 1)

    bands = {i: csr_array((rows.n_groups, len(own.values) + 2)) for i, own in thresholds.items()}
    for batch in [sample] if rows.read_all is None else map(_drop_unplaced, rows.batches()):
        members = membership_matrix(batch.groups, rows.n_groups, batch.weights)
        add_batch = partial(_BlockSums.add, batch=batch, members=members)
        list(map_in_order(add_batch, blocks))
        for i, histogram in histograms.items():
            histogram.counts += _count_bins(batch, batch.values[i], rows.n_groups, histogram.size)
        for i, counts in zip(bands, map_in_order(partial(count_bands, batch=batch), banded), strict=True):
            bands[i] += counts
    for block in blocks:
        histograms |= block.finish(rows.columns)
    n_rows = len(sample.groups)
    probed = (
        np.random.default_rng(0).choice(n_rows, _PROBED_ROWS, replace=False) if n_rows > _PROBED_ROWS else slice(None)
    )
    for i, histogram in histograms.items():
        histogram.thresholds, histogram.bands = thresholds.get(i), bands.get(i)
        histogram.probe = sample.values[i][probed]
    return [histograms[i] for i in range(len(rows.columns))]


def rescale_outliers(rows: Partition) -> Partition:
    """Give a robust scale to each numeric column that has outliers and no scale that pulls them in.

    Without it, a few outliers in an unscaled column put all other rows into one bin and near the average.
    """
    columns, data = list(rows.columns), rows.sample_columns()
    unfenced = {
        i: column
        for i, column in enumerate(columns)
        if isinstance(column, Quantity) and not isinstance(column, Ordered)
        if column.scaling.transform == "none" and not column.scaling.reach
    }
    candidates = list(unfenced)

    def rescale(block: tuple[list[int], Scaling, np.ndarray]) -> None:
        indices, _, values = block
        for j, scaling, column_values in zip(indices, fit_scalings(values, rows.sample.weights), values, strict=True):
            if scaling.is_valid() and (scaling.transform != "none" or scaling.mark_outliers(column_values).any()):
                columns[candidates[j]] = replace(unfenced[candidates[j]], scaling=scaling)

    list(map_in_order(rescale, in_blocks([data[i] for i in candidates])))
    return replace(rows, columns=columns)


class _BlockSums:
    """The running sums of a block of numeric columns. Its `values` have the shape (n_columns, n_rows)."""

    def __init__(
        self,
        rows: Partition,
        indices: list[int],
        scaling: Scaling,
        values: np.ndarray,
        charted: Collection[int],
        min_rows: int,
    ) -> None:
        self._indices, self._scaling, self._rounds = indices, scaling, min_rows > 1
        low, high = _average_tails(scaling, values, min_rows)
        self._is_empty = np.isnan(low[:, 0]) & self._rounds
        for j, i in enumerate(indices):
            if isinstance(column := rows.columns[i], Ordered):  # every answer gets a bin, however rare
                low[j], high[j] = column.scaling.forward(np.array([min(column.ranks), max(column.ranks)]))
        n_units = rows.n_groups
        self._start, self._step, self._size = _choose_bins(scaling, values, low, high)
        self._totals = np.zeros((len(indices), n_units, 4))
        self._squares = np.zeros(len(indices))
        self._open_ends = np.zeros((len(indices), 2), bool)
        self._is_exact = np.full(len(indices), self._rounds)  # nothing else asks for it
        self._counts = {j: csr_array((n_units, self._size[j, 0] + 1)) for j, i in enumerate(indices) if i in charted}

    @np.errstate(over="ignore", invalid="ignore")
    def add(self, batch: RowBatch, members: csr_array) -> None:
        """Add the rows of a batch, whose (n_units, n_rows) `members` hold their weights."""
        values = np.array([batch.values[i] for i in self._indices], float)
        values[self._is_empty] = np.nan
        positions = self._scaling.forward(values)
        positions -= self._start
        positions /= self._step
        self._open_ends |= np.c_[(positions < -1).any(axis=1), (positions > self._size + 1).any(axis=1)]
        bins = np.floor(np.clip(positions, 0, self._size - 1))
        if self._rounds:
            self._is_exact &= ~(np.abs(positions - bins - 0.5) > 1e-6).any(axis=1)
            positions = bins + 0.5
        for j in self._counts:
            codes = np.fmax(bins[j], -1).astype(np.int8)
            self._counts[j] += _count_bins(batch, codes, members.shape[0], self._size[j, 0])

        missing = np.isnan(values)
        if missing.any():
            values[missing] = positions[missing] = 0
            self._totals[..., KNOWN] += (members @ ~missing.T).T
            self._totals[..., MISSING] += (members @ missing.T).T
        else:
            self._totals[..., KNOWN] += members.sum(axis=1)
        self._totals[..., VALUE_SUM] += (members @ values.T).T
        self._totals[..., POSITION_SUM] += (members @ positions.T).T
        weighted = positions if batch.weights is None else positions * batch.weights
        self._squares += np.einsum("ij,ij->i", positions, weighted)

    @np.errstate(over="ignore", invalid="ignore")
    def finish(self, columns: Sequence[Column]) -> dict[int, UnitHistogram]:
        """Return the histogram of each of the block's columns, by its index."""
        whole = self._totals.sum(axis=1)
        means, centres = ratio(whole[:, VALUE_SUM], whole[:, KNOWN]), ratio(whole[:, POSITION_SUM], whole[:, KNOWN])
        variances = ratio(self._squares, whole[:, KNOWN]) - centres**2
        deviations = np.sqrt(np.where(variances > 1e-12 * centres**2, variances, 0))
        uncharted = csr_array((self._totals.shape[1], 1))
        return {
            i: UnitHistogram(
                columns[i],
                self._size.item(j),
                self._counts.get(j, uncharted),
                self._totals[j],
                self._start.item(j),
                self._step.item(j),
                means.item(j),
                deviations.item(j),
                (self._open_ends.item(j, 0), self._open_ends.item(j, 1)),
                self._is_exact.item(j),
            )
            for j, i in enumerate(self._indices)
        }


def _drop_unplaced(batch: RowBatch) -> RowBatch:
    if (placed := batch.groups >= 0).all():
        return batch
    weights = None if batch.weights is None else batch.weights[placed]
    return RowBatch([values[placed] for values in batch.values], batch.groups[placed], weights)


def _count_bins(batch: RowBatch, bins: np.ndarray, n_units: int, size: int) -> csr_array:
    """Return the weight by unit and bin, shape (n_units, size + 1). Bin -1, a missing value, counts in the last."""
    shape = n_units, size + 1
    bins = np.where(bins < 0, size, bins)
    if n_units * size > 4 * len(bins):  # most cells would be empty
        weights = np.ones(len(bins)) if batch.weights is None else batch.weights
        return csr_array((weights, (batch.groups, bins)), shape=shape)
    cells = np.bincount(batch.groups.astype(np.intp) * shape[1] + bins, batch.weights, n_units * shape[1])
    (filled,) = np.nonzero(cells)  # SciPy's own conversion takes several times as long
    starts = np.searchsorted(filled, np.arange(n_units + 1) * shape[1])
    return csr_array((cells[filled].astype(np.float64), filled % shape[1], starts), shape=shape)


def _average_tails(scaling: Scaling, values: np.ndarray, min_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of each column's lowest and highest values on its scale, each of shape (n_columns, 1).

    They are NaN for a column with fewer than `min_rows` values.
    """
    counts = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    too_few = counts < min_rows
    if too_few.all():
        return np.full(counts.shape, np.nan), np.full(counts.shape, np.nan)
    ranked = np.sort(values)
    tail_lengths = np.maximum(min_rows, (_TAIL_SHARE * counts).astype(np.intp))
    ranks = np.arange(tail_lengths.max())
    tails = ranked[:, ranks], np.take_along_axis(ranked, counts - 1 - ranks, 1)
    low, high = (scaling.forward(tail).mean(axis=1, keepdims=True, where=ranks < tail_lengths) for tail in tails)
    return np.where(too_few, np.nan, low), np.where(too_few, np.nan, high)


def _choose_bins(scaling: Scaling, values: np.ndarray, low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
    """Return where each column's bins start on its scale, their width and their number, each (n_columns, 1)."""
    # Integers get bins of whole width. Bins that hold now two integers and now three would look like a comb.
    ends = np.round(scaling.backward(np.c_[low, high]))
    first, last = np.hsplit(ends, 2)
    is_integer = (scaling.transform == "none") & ~(values > np.floor(values)).any(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        is_integer &= ~scaling.mark_outliers(ends).any(axis=1, keepdims=True)
        width = np.ceil((last - first + 1) / _MAX_INTEGER_BINS)
        integer_start = (first - 0.5 - scaling.center) / scaling.scale
        integer_size = np.ceil((last - first + 1) / width)
    cases = [
        (np.isnan(low), 0.0, 1.0, 1),
        (is_integer, integer_start, width / scaling.scale, integer_size),
        (low == high, low - 0.5, 1.0, 1),
        (low != high, low, (high - low) / _N_BINS, _N_BINS),
    ]
    conditions, *choices = zip(*cases, strict=True)
    start, step, size = (np.select(conditions, choice) for choice in choices)
    return [start, step, size.astype(np.intp)]
