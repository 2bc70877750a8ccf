"""Many columns in one call. A call for each would take far longer than the work, in a table of thousands."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import polars as pl

Key = TypeVar("Key")
_BATCH_CELLS = 2**16


def batches(count: int, length: int, times: int = 1) -> Iterator[slice]:
    """Cut `count` columns into runs that are worth a call to NumPy or Polars, and fit in the processor's cache.

    They may be some `times` as large, for work that passes over them only once.
    """
    size = max(1, times * _BATCH_CELLS // max(1, length))
    return (slice(start, min(count, start + size)) for start in range(0, count, size))


def concat_batches(columns: Sequence[pl.Series]) -> Iterator[tuple[slice, pl.Series]]:
    """Yield each batch of columns of one type as a single series, with a name that Polars cannot take for a pattern."""
    for batch in batches(len(columns), len(columns[0]) if columns else 0):
        yield batch, pl.concat(columns[batch]).alias("cells")


def split(cells: pl.Series, count: int) -> list[pl.Series]:
    """Return the `count` columns that were put end to end as `cells`."""
    length = len(cells) // count
    return [cells.slice(j * length, length) for j in range(count)]


def group_indices(kinds: Sequence[Key]) -> dict[Key, list[int]]:
    """Return the indices at which each of the `kinds` stands, with the kinds in the order of their first."""
    if len(distinct := dict.fromkeys(kinds)) == 1:
        return {kinds[0]: [*range(len(kinds))]}
    indices: dict[Key, list[int]] = {kind: [] for kind in distinct}
    for j, kind in enumerate(kinds):
        indices[kind].append(j)
    return indices
