"""A table that is never all in memory: its pieces one after the other, and samples of its rows."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import polars as pl

from somatlas.io import read
from somatlas.io.streaming.pieces import SpoolBuffering
from somatlas.io.streaming.spool import Spool, map_in_order
from somatlas.io.tables.columnar import size_on_disk
from somatlas.io.tables.decoding import GZIP_START, name_file_in_errors
from somatlas.io.tables.formats import detect_format
from somatlas.io.tables.numbers import decimal_mark
from somatlas.io.tables.pieces import Buffering, Piece, Result, Rows
from somatlas.io.tables.schema import ReadOptions
from somatlas.io.tables.table import Part, Table, make_frame

# A table with fewer rows is mostly its own sample, and is streamed only from ten times the size.
LARGE_BYTES, _MANY_ROWS, _CELL_BYTES = 100_000_000, 100_000, 5
SAMPLE_ROWS, _MIN_SAMPLE_ROWS, _SAMPLE_CELLS = 2**18, 2**13, 2**22
_SAMPLE_BYTES = 2**27
# A column's distinct cells are counted up to the first number, or in a wide table at least to the second.
MOST_DISTINCT, _MIN_DISTINCT = 10_000, 1000
_TRACKED_CELLS = 2**21
_COLUMNS = 2**17  # more than a table may have
_SURELY_DRAWN = 20  # a cell that a sample should hold this often is missed once in 500 million times


def is_large(files: Sequence[Path]) -> bool:
    """Whether a table is better read in pieces. It goes by the files alone, so that a run repeats on any machine."""
    sizes = [_estimate_size(path) for path in files]
    n_rows, n_bytes = sum(rows for rows, _ in sizes), sum(size for _, size in sizes)
    return n_bytes > LARGE_BYTES * (1 if n_rows > _MANY_ROWS else 10)


def _estimate_size(path: Path) -> tuple[float, float]:
    """Return about how many rows a file has, and how many bytes as text. One that has no pieces counts as empty."""
    if not (path.is_file() or path.is_dir()):
        return 0, 0
    start = b""
    if path.is_file():
        with path.open("rb") as stream:
            start = stream.read(2**18)
    with name_file_in_errors(path):
        file_format = "parquet" if path.is_dir() else detect_format(path, start[:512])
    if file_format in ("parquet", "npy") and not start.startswith(GZIP_START):
        file = read.open_file(path, {}, Buffering())
        return file.height, max(_CELL_BYTES * file.height * file.heading.frame.width, size_on_disk(path))
    if file_format != "text" or not start:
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

    def __init__(self, files: Sequence[Path], spool: Spool, **reading: Unpack[ReadOptions]) -> None:
        self.spool, self._paths = spool, list(files)
        self._labels = read.file_labels(self._paths)
        self._files = [read.open_file(path, reading, SpoolBuffering(spool)) for path in files]
        for file in self._files:
            file.heading.decimal = decimal_mark(next(iter(file.pieces())).load()[0])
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
            table = replace(self.heading, frame=self._align(frame, source), row_numbers=numbers, notes=[], part=part)
            return work(table, number)

        return map_in_order(run, enumerate(self._pieces()))

    def take(self, indices: np.ndarray) -> Table:
        """Return the rows at these rising `indices`."""

        def take_from(piece: Table, _: int) -> Rows:
            assert piece.part is not None
            start = piece.part.indices[0]
            rows = indices[slice(*np.searchsorted(indices, [start, start + piece.frame.height]))] - start
            return _compact(piece.frame[rows]), piece.numbers()[rows]

        frames, numbers = zip(*self.each(take_from), strict=True)
        part = Part(indices, None, self._settled)
        return replace(
            self.heading, frame=pl.concat(frames, rechunk=True), row_numbers=np.concatenate(numbers), part=part
        )

    def sample(self) -> Table:
        """Return a stratified random sample, and a row for each rare cell of a column that has few distinct ones.

        So the sample shows every category, and a column is constant or empty in it only if it is in all rows.
        """
        distinct, varied, n_bytes = self._count_distinct_cells()
        affordable = min(_SAMPLE_CELLS // self.heading.frame.width, _SAMPLE_BYTES * self.height // max(1, n_bytes))
        n_drawn = min(SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, affordable))
        if self.height <= n_drawn:
            indices = np.arange(self.height)
            return replace(self.take(indices), part=Part(indices, np.ones(self.height), self._settled))
        rare = np.empty(0, np.int64)
        for j in sorted(distinct, key=lambda j: (distinct[j].height, j)):
            rows = distinct[j].filter(pl.col("count") < _SURELY_DRAWN * self.height / n_drawn)["first"].to_numpy()
            if len(rare) + len(rows) <= max(n_drawn, MOST_DISTINCT):
                rare = np.union1d(rare, rows)
            elif distinct[j].height > _MIN_DISTINCT:
                varied.add(j)
        # One from each of `n_drawn` equal stretches, which needs no memory for the others.
        edges = np.linspace(0, self.height, n_drawn + 1).astype(np.int64)
        indices = np.union1d(np.random.default_rng(0).integers(edges[:-1], edges[1:]), rare)
        weights = np.where(np.isin(indices, rare), 1, (self.height - len(rare)) / max(1, len(indices) - len(rare)))
        names = frozenset(name for j, name in enumerate(self.heading.names) if j in varied)
        return replace(self.take(indices), part=Part(indices, weights, self._settled, names))

    def _count_distinct_cells(self) -> tuple[dict[int, pl.DataFrame], set[int], int]:
        """Find each column's distinct cells by their hashes: the `first` row that has each, and their `count`.

        Also returns the columns that have too many, for which only the first three are kept, and the table's bytes.
        """
        dtypes = self.heading.frame.dtypes
        is_hashable = np.array([not (dtype.is_nested() or dtype.is_object() or dtype == pl.Null) for dtype in dtypes])
        is_tracked = is_hashable.copy()
        max_distinct = min(MOST_DISTINCT, max(_MIN_DISTINCT, _TRACKED_CELLS // len(dtypes)))
        column = (pl.col("key") % _COLUMNS).cast(pl.Int64)

        def count_in(piece: Table, _: int) -> tuple[pl.DataFrame, int]:
            assert piece.part is not None
            read.check_cell_lengths(piece)
            # A cell's hash with its column in the low bits, so that one query serves a table of any width.
            tracked = np.flatnonzero(is_tracked.copy())
            hashes = piece.frame.select(pl.nth(tracked.tolist()).hash()).to_numpy().astype(np.uint64, copy=False)
            keys = (hashes // _COLUMNS * _COLUMNS + tracked.astype(np.uint64)).ravel("F")
            cells = pl.DataFrame({"key": keys, "first": np.tile(piece.part.indices, len(tracked))})
            counts = cells.group_by("key").agg(pl.col("first").min(), count=pl.len().cast(pl.Int64))
            return counts, int(piece.frame.estimated_size())

        totals = first_few = pl.DataFrame(schema={"key": pl.UInt64, "first": pl.Int64, "count": pl.Int64})
        waiting: list[pl.DataFrame] = []
        n_bytes, n_pieces = 0, sum(1 for _ in self._pieces())
        for number, (counts, size) in enumerate(self.each(count_in), 1):
            n_bytes += size
            waiting.append(counts.filter(is_tracked[counts.select(column).to_series()]))  # threads were ahead
            # Regrouping the totals for each small piece would take time in the square of the table's width.
            if number < n_pieces and sum(map(len, waiting)) < totals.height:
                continue
            totals = pl.concat([totals, *waiting]).group_by("key").agg(pl.col("first").min(), pl.col("count").sum())
            waiting.clear()
            columns = totals.select(column).to_series().to_numpy()
            is_varied = np.bincount(columns, minlength=len(dtypes)) > max_distinct
            if is_varied.any():
                few = totals.filter(is_varied[columns]).filter(pl.col("first").rank("ordinal").over(column) <= 3)
                first_few = pl.concat([first_few, few.with_columns(count=pl.lit(0, pl.Int64))])
                totals = totals.filter(~is_varied[columns])
                is_tracked[is_varied] = False
        distinct = {j: cells for (j,), cells in pl.concat([totals, first_few]).group_by(column)}
        return distinct, set(np.flatnonzero(is_hashable & ~is_tracked).tolist()), n_bytes

    def _pieces(self) -> Iterator[tuple[int, int, Piece]]:
        start = 0
        for source, file in enumerate(self._files):
            for piece in file.pieces():
                yield source, start, piece
                start += piece.height

    def _align(self, frame: pl.DataFrame, source: int) -> pl.DataFrame:
        """Give a piece of one of several files the columns and the types of them all."""
        if len(self._files) == 1:
            return frame
        heading, schema = self._files[source].heading, self.heading.frame.schema
        columns = [
            frame.get_column(heading.find(name) or name).cast(dtype) for name, dtype in list(schema.items())[:-1]
        ]
        return make_frame([*columns, pl.repeat(self._labels[source], frame.height, eager=True)], schema)


def _compact(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy a few rows, whose text would otherwise keep that of their whole piece in memory."""
    return pl.read_ipc(frame.write_ipc(None, compat_level=pl.CompatLevel.newest()).getvalue())
