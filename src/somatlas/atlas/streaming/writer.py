"""The rows of a streamed table with their units, made piece by piece as they are written."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from somatlas.atlas.base import Assignment
from somatlas.io.output import write
from somatlas.io.streaming.large import LargeTable
from somatlas.io.tables.table import Table
from somatlas.io.words import merged

Result = TypeVar("Result")


class RowWriter:
    """Writes what `assign` makes of each piece of `table`. Its `notes` grow meanwhile."""

    def __init__(self, table: LargeTable, assign: Callable[[Table], Assignment]) -> None:
        self._table, self._assign = table, assign
        self.notes = list(table.heading.notes)

    def write(self, target: Path, file_format: str) -> None:
        """Write all the rows as CSV or Parquet."""
        if file_format == "csv":
            write.write_csv(self.encode_csv(), target)
        else:
            write.write_parquet(self.make_frames(), target)

    def make_frames(self) -> Iterator[pl.DataFrame]:
        """Yield all the rows, with numbers as numbers."""
        ranks: Iterable[int] = ()
        if not self._table.heading.typed:
            ranks = np.max([*self._table.each(lambda piece, _: write.rank_number_types(piece.frame))], axis=0)
        return self._map_pieces(lambda rows, _: write.with_types(rows, ranks))

    def encode_csv(self) -> Iterator[bytes]:
        """Yield all the rows as blocks of CSV."""
        return self._map_pieces(lambda rows, number: b"".join(write.encode_csv(rows, header=not number)))

    def _map_pieces(self, finish: Callable[[pl.DataFrame, int], Result]) -> Iterator[Result]:
        def assign_piece(piece: Table, number: int) -> tuple[Result, list[str]]:
            rows, notes = self._assign(piece)
            return finish(rows, number), notes

        for result, notes in self._table.each(assign_piece):
            self.notes = merged(self.notes + notes)
            yield result
