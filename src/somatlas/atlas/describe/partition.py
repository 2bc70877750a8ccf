"""Rows in groups, such as units, clusters or a tree's leaves, whether they are in memory or are read in batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from somatlas.atlas.encode.columns import Category, Column, ColumnData


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide, with NaN where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def sum_by_group(groups: np.ndarray, n_groups: int, amounts: np.ndarray | None = None) -> np.ndarray:
    """Return each group's sum of `amounts`, or its number of items, shape (n_groups,). Group -1 is left out."""
    return np.bincount(groups + 1, amounts, n_groups + 1)[1:].astype(np.float64)


def membership_matrix(groups: np.ndarray, n_groups: int, weights: np.ndarray | None = None) -> csr_array:
    """Return the (n_groups, n_items) matrix with each item's weight, or 1, in its group's row. Group -1 has no row."""
    (items,) = np.nonzero(groups >= 0)
    entries = np.ones(len(items)) if weights is None else weights[items]
    return csr_array((entries, (groups[items], items)), shape=(n_groups, len(groups)))


class RowBatch(NamedTuple):
    """Some rows of a table: an array of shape (n_rows,) for each column, each row's group or -1, and its weight."""

    values: Sequence[np.ndarray]
    groups: np.ndarray
    weights: np.ndarray | None


@dataclass(frozen=True)
class Partition:
    """A table's rows in `n_groups` groups.

    A table in memory is its own `sample`. For a streamed one, `read_all` yields every row, and the sample is weighted
    to stand for them.
    """

    columns: Sequence[Column]
    n_groups: int
    sample: RowBatch
    read_all: Callable[[], Iterator[RowBatch]] | None = None

    @classmethod
    def of(cls, columns: Sequence[ColumnData], groups: np.ndarray, n_groups: int, weights: np.ndarray | None) -> Self:
        """Return the partition of a table in memory."""
        rows = RowBatch([data.values for data in columns], groups, weights)
        return cls([data.column for data in columns], n_groups, rows)

    def batches(self) -> Iterator[RowBatch]:
        """Yield all the rows."""
        return iter([self.sample]) if self.read_all is None else self.read_all()

    def sample_columns(self) -> list[ColumnData]:
        """Return the columns with their values in the sample."""
        return [ColumnData(*pair) for pair in zip(self.columns, self.sample.values, strict=True)]

    def select(self, indices: Sequence[int]) -> Self:
        """Return the same rows with only these columns."""
        selected = self._transform(lambda batch: batch._replace(values=[batch.values[i] for i in indices]))
        return replace(selected, columns=[self.columns[i] for i in indices])

    def merge(self, labels: np.ndarray, n_labels: int, row_weights: np.ndarray | None = None) -> Self:
        """Return the same rows with group g merged into group ``labels[g]``, or left out if that is -1.

        `row_weights`, of shape (n_labels,), gives all the rows of each new group one weight in place of theirs.
        """

        def relabel(batch: RowBatch) -> RowBatch:
            groups = np.append(labels, -1)[batch.groups]
            weights = batch.weights if row_weights is None else np.append(row_weights, 0)[groups]
            return RowBatch(batch.values, groups, weights)

        return replace(self._transform(relabel), n_groups=n_labels)

    @cached_property
    def counts(self) -> "RowCounts":
        """The numbers of all rows by group and by category."""
        sizes, weights, weighted = np.zeros(self.n_groups), np.zeros(self.n_groups), False
        levels = {i: np.zeros(len(c.levels)) for i, c in enumerate(self.columns) if isinstance(c, Category)}
        for batch in self.batches():
            weighted = batch.weights is not None
            sizes += sum_by_group(batch.groups, self.n_groups)
            weights += sum_by_group(batch.groups, self.n_groups, batch.weights)
            for i, level_sizes in levels.items():
                level_sizes += sum_by_group(batch.values[i], len(level_sizes))
        return RowCounts(sizes, weights, weighted, levels)

    def _transform(self, change: Callable[[RowBatch], RowBatch]) -> Self:
        read_all = None if self.read_all is None else lambda: map(change, self.batches())
        return replace(self, sample=change(self.sample), read_all=read_all)


class RowCounts(NamedTuple):
    """Each group's number of rows and its weight, and for each categorical column the number of rows of each level."""

    sizes: np.ndarray
    weights: np.ndarray
    is_weighted: bool
    level_sizes: dict[int, np.ndarray]
