"""A file's table as a series of pieces. A file that is read whole is a series of one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self, TypeVar

import numpy as np
import polars as pl

from somatlas.io.tables.decoding import ByteStream, read_all
from somatlas.io.tables.table import Table

Item = TypeVar("Item")
Result = TypeVar("Result")
Rows = tuple[pl.DataFrame, np.ndarray]  # the cells, and each row's number in the file


class Piece(NamedTuple):
    """Consecutive rows, which may be on disk until they are loaded."""

    height: int
    load: Callable[[], Rows]

    @classmethod
    def in_memory(cls, rows: Rows) -> Self:
        return cls(len(rows[1]), lambda: rows)


class Buffering:
    """How a file is cut into pieces, and where those wait. Here there is one, in memory."""

    def read_chunks(self, stream: ByteStream) -> Iterable[bytes]:
        return [read_all(stream)]

    def piece_height(self, height: int, width: int, n_bytes: int) -> int:
        """Return how many rows make a piece, in a table of this size."""
        return max(1, height)

    def keep(self, rows: Rows) -> Piece:
        return Piece.in_memory(rows)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map(work, items)


@dataclass
class TableFile:
    """A file that has been opened. `heading` is its table without the rows, and `pieces` may be called repeatedly."""

    heading: Table
    height: int
    pieces: Callable[[], Iterable[Piece]]

    @classmethod
    def from_pieces(cls, heading: Table, pieces: list[Piece], finish: Callable[[pl.DataFrame], pl.DataFrame]) -> Self:
        """`finish` gives a piece the columns of the `heading`, which are known only after the last piece."""

        def load(piece: Piece) -> Rows:
            frame, row_numbers = piece.load()
            return finish(frame), row_numbers

        finished = [Piece(piece.height, partial(load, piece)) for piece in pieces if piece.height]
        return cls(heading, sum(piece.height for piece in finished), lambda: finished)

    @classmethod
    def from_table(cls, table: Table, buffering: Buffering) -> Self:
        """Cut up a table whose format can only be read whole."""
        frame, numbers = table.frame, table.numbers()
        step = buffering.piece_height(frame.height, frame.width, int(frame.estimated_size()))
        pieces = [Piece.in_memory((frame[i : i + step], numbers[i : i + step])) for i in range(0, frame.height, step)]
        return cls(replace(table, frame=frame.clear(), row_numbers=None), frame.height, lambda: pieces)
