"""A table that is never all in memory: its pieces one after the other, and samples of its rows."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import polars as pl

from somatlas.io.streaming.pieces import Piece, Reading, read_in_pieces
from somatlas.io.streaming.spool import Spool, in_order
from somatlas.io.tables import columnar, read
from somatlas.io.tables.decoding import GZIP_START
from somatlas.io.tables.table import Part, Table, named_frame

Result = TypeVar("Result")
# A table with fewer rows is mostly its own sample, and is streamed only from ten times the size.
LARGE_BYTES, _MANY_ROWS, _CELL_BYTES = 100_000_000, 100_000, 5
SAMPLE_ROWS, _FEWEST_SAMPLE_ROWS, _SAMPLE_CELLS = 2**18, 2**13, 2**22
_SAMPLE_BYTES = 2**27
# A column's different cells are followed up to the first number, or in a wide table at least to the second.
MOST_DISTINCT, _FEWEST_DISTINCT = 10_000, 1000
_FOLLOWED_CELLS = 2**21
_COLUMNS = 2**17  # more than a table may have
_SURELY_DRAWN = 20  # a cell that a sample should hold this often is missed once in 500 million times


def is_large(files: Sequence[Path]) -> bool:
    """Whether a table is better read in pieces. It goes by the files alone, so that a run repeats on any machine."""
    sizes = [_estimate(path) for path in files]
    n_rows, n_bytes = sum(rows for rows, _ in sizes), sum(size for _, size in sizes)
    return n_bytes > LARGE_BYTES * (1 if n_rows > _MANY_ROWS else 10)


def _estimate(path: Path) -> tuple[float, float]:
    """Return about how many rows a file has, and how many bytes as text. A pipe or a workbook counts as empty."""
    if not (path.is_file() or path.is_dir()):
        return 0, 0
    with read.file_named(path):
        start = b""
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(2**18)
        if path.is_dir() or columnar.holds_columns(path, start):
            if start.startswith(GZIP_START):
                return 0, 0
            columns = columnar.Columns(path)
            return columns.height, max(_CELL_BYTES * columns.height * columns.width, columns.n_bytes())
    if not start or start.startswith(read.WORKBOOK_STARTS):
        return 0, 0
    times = path.stat().st_size / len(start)
    if start.startswith(GZIP_START):
        unpacker, packed = zlib.decompressobj(wbits=31), len(start)
        with suppress(zlib.error):  # the reader will name the damage
            start = unpacker.decompress(start, 2**24)
            times *= packed / max(1, packed - len(unpacker.unconsumed_tail) - len(unpacker.unused_data))
    return times * max(start.count(b"\n"), start.count(b"\r")), times * len(start)


class LargeTable:
    """The files that `read_table` would read, as the same table. It lasts as long as its `spool`.

    Attributes
    ----------
    heading : Table
        Without rows, but with the columns and the notes.
    height : int
    """

    def __init__(self, files: Sequence[Path], spool: Spool, **reading: Any) -> None:
        self.spool, self._paths = spool, list(files)
        reading = {name: value for name, value in reading.items() if name in Reading._fields}
        self._labels = read.file_labels(self._paths)
        self._files = [read_in_pieces(path, Reading(**reading), spool) for path in files]
        headings = [file.heading for file in self._files]
        self.heading = headings[0] if len(files) == 1 else read.stack(headings, self._paths)
        self.height = sum(file.height for file in self._files)
        self._settled: dict[str, Any] = {}

    def each(self, work: Callable[[Table, int], Result]) -> Iterator[Result]:
        """Yield ``work(piece, number)`` for each piece, in order. A few threads call it."""

        def run(item: tuple[int, tuple[int, int, Piece]]) -> Result:
            number, (source, start, piece) = item
            frame, numbers = piece.load()
            part = Part(np.arange(start, start + piece.height), None, self._settled)
            table = replace(self.heading, frame=self._aligned(frame, source), row_numbers=numbers, notes=[], part=part)
            return work(table, number)

        return in_order(run, enumerate(self._pieces()))

    def take(self, indices: np.ndarray) -> Table:
        """Return the rows at these rising `indices`."""

        def among(piece: Table, _: int) -> tuple[pl.DataFrame, np.ndarray]:
            assert piece.part is not None
            assert piece.row_numbers is not None
            start = piece.part.indices[0]
            own = indices[slice(*np.searchsorted(indices, [start, start + piece.frame.height]))] - start
            return _compact(piece.frame[own]), piece.row_numbers[own]

        frames, numbers = zip(*self.each(among), strict=True)
        part = Part(indices, None, self._settled)
        return replace(
            self.heading, frame=pl.concat(frames, rechunk=True), row_numbers=np.concatenate(numbers), part=part
        )

    def sample(self) -> Table:
        """Return rows that are drawn at random, and a row for each rare cell of a column that has few different ones.

        So the sample shows every category, and a column is constant or empty in it only if it is in all rows.
        """
        cells, varied, n_bytes = self._distinct_cells()
        width = self.heading.frame.width
        count = max(_FEWEST_SAMPLE_ROWS, min(_SAMPLE_CELLS // width, _SAMPLE_BYTES * self.height // max(1, n_bytes)))
        if self.height <= (count := min(count, SAMPLE_ROWS)):
            indices = np.arange(self.height)
            return replace(self.take(indices), part=Part(indices, np.ones(self.height), self._settled))
        rare = np.empty(0, np.int64)
        for j in sorted(cells, key=lambda j: (cells[j].height, j)):
            own = cells[j].filter(pl.col("count") < _SURELY_DRAWN * self.height / count)["first"].to_numpy()
            if len(rare) + len(own) <= max(count, MOST_DISTINCT):
                rare = np.union1d(rare, own)
            elif cells[j].height > _FEWEST_DISTINCT:
                varied.add(j)
        # One from each of `count` equal stretches, which needs no memory for the others.
        edges = np.linspace(0, self.height, count + 1).astype(np.int64)
        indices = np.union1d(np.random.default_rng(0).integers(edges[:-1], edges[1:]), rare)
        itself = np.isin(indices, rare)
        copies = np.where(itself, 1, (self.height - len(rare)) / max(1, len(indices) - len(rare)))
        names = frozenset(name for j, name in enumerate(self.heading.frame.columns) if j in varied)
        return replace(self.take(indices), part=Part(indices, copies, self._settled, names))

    def _distinct_cells(self) -> tuple[dict[int, pl.DataFrame], set[int], int]:
        """Find each column's different cells, as the `first` row that has each, and their `count`.

        Also returns the columns for which those are only the first few, and the size of the table in bytes.
        """
        kinds = self.heading.frame.dtypes
        plain = np.array([not (kind.is_nested() or kind.is_object() or kind == pl.Null) for kind in kinds])
        followed, most = plain.copy(), min(MOST_DISTINCT, max(_FEWEST_DISTINCT, _FOLLOWED_CELLS // len(kinds)))
        column = (pl.col("key") % _COLUMNS).cast(pl.Int64)

        def look(piece: Table, _: int) -> tuple[pl.DataFrame, int]:
            assert piece.part is not None
            read.check_cell_lengths(piece)
            # A cell's hash with its column in the low bits, so that one query serves a table of any width.
            wanted = np.flatnonzero(followed.copy())
            hashes = piece.frame.select(pl.nth(wanted.tolist()).hash()).to_numpy().astype(np.uint64, copy=False)
            keys = (hashes // _COLUMNS * _COLUMNS + wanted.astype(np.uint64)).ravel("F")
            cells = pl.DataFrame({"key": keys, "first": np.tile(piece.part.indices, len(wanted))})
            counts = cells.group_by("key").agg(pl.col("first").min(), count=pl.len().cast(pl.Int64))
            return counts, int(piece.frame.estimated_size())

        found = first_few = pl.DataFrame(schema={"key": pl.UInt64, "first": pl.Int64, "count": pl.Int64})
        n_bytes = 0
        for counts, size in self.each(look):
            n_bytes += size
            counts = counts.filter(followed[counts.select(column).to_series()])  # threads were ahead
            found = pl.concat([found, counts]).group_by("key").agg(pl.col("first").min(), pl.col("count").sum())
            owners = found.select(column).to_series().to_numpy()
            if (over := np.bincount(owners, minlength=len(kinds)) > most).any():
                few = found.filter(over[owners]).filter(pl.col("first").rank("ordinal").over(column) <= 3)
                first_few = pl.concat([first_few, few.with_columns(count=pl.lit(0, pl.Int64))])
                found, followed[over] = found.filter(~over[owners]), False
        cells = pl.concat([found, first_few]).group_by(column)
        return {j: own for (j,), own in cells}, set(np.flatnonzero(plain & ~followed).tolist()), n_bytes

    def _pieces(self) -> Iterator[tuple[int, int, Piece]]:
        start = 0
        for source, file in enumerate(self._files):
            for piece in file.pieces():
                yield source, start, piece
                start += piece.height

    def _aligned(self, frame: pl.DataFrame, source: int) -> pl.DataFrame:
        """Give a piece of one of several files the columns and the types of them all."""
        if len(self._files) == 1:
            return frame
        own, schema = self._files[source].heading, self.heading.frame.schema
        columns = [frame.get_column(own.find(name) or name).cast(kind) for name, kind in list(schema.items())[:-1]]
        return named_frame([*columns, pl.repeat(self._labels[source], frame.height, eager=True)], schema)


def _compact(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy a few rows, whose text would otherwise keep that of their whole piece in memory."""
    return pl.read_ipc(frame.write_ipc(None, compat_level=pl.CompatLevel.newest()).getvalue())
