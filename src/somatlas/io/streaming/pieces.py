"""One file as a series of pieces, each read by the rules for a whole file. Text is parsed once, and then spooled."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.io.streaming.spool import Spool, SpooledArray, in_order
from somatlas.io.tables import columnar, read
from somatlas.io.tables.decoding import opened, text_blocks
from somatlas.io.tables.delimited import choose_separator, records_in, split_cells
from somatlas.io.tables.layout import HEAD_ROWS, Cells, Layout, rows_of
from somatlas.io.tables.limits import check_cells, check_columns
from somatlas.io.tables.numbers import decimal_mark
from somatlas.io.tables.records import is_array, read_records
from somatlas.io.tables.table import Table, named_frame
from somatlas.io.words import merged

PIECE_BYTES, PIECE_CELLS = 2**22, 2**20
_LEAST_ROWS = 2 * HEAD_ROWS  # so that the first piece shows the header, and the last has all the footnotes
Rows = tuple[pl.DataFrame, np.ndarray]  # and their numbers in the file


class Piece(NamedTuple):
    height: int
    load: Callable[[], Rows]


class Reading(NamedTuple):
    """The options of `read_table`."""

    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header_row: int | None = None


@dataclass
class FileInPieces:
    """`heading` is the file's table without its rows. `pieces` may be called any number of times."""

    heading: Table
    height: int
    pieces: Callable[[], Iterable[Piece]]


def read_in_pieces(path: Path, reading: Reading, spool: Spool) -> FileInPieces:
    """Read through a file once if it is text. A format that has no pieces is read whole."""
    with read.file_named(path):
        file = _read(path, reading, spool)
        if not (file.height and file.heading.frame.width):
            raise ValueError(read.NO_ROWS)
    file.heading.decimal = decimal_mark(next(iter(file.pieces())).load()[0])
    return file


def _read(path: Path, reading: Reading, spool: Spool) -> FileInPieces:
    if reading.sheet is not None or read.may_be_exchange_file(path, reading.separator, reading.header_row):
        return _whole(path, reading)
    if path.is_dir():
        return _typed(path)
    with opened(path) as stream:
        start = stream.peek(8)
        if start.startswith(read.WORKBOOK_STARTS):
            return _whole(path, reading)
        if columnar.holds_columns(path, start):
            return _typed(path) if hasattr(stream, "raw") and path.is_file() else _whole(path, reading)
        notes: list[str] = []
        blocks = text_blocks(stream, reading.encoding, PIECE_BYTES, notes)
        top = next(blocks, "")
        if not top:
            raise ValueError("It is empty.")
        if not read.holds_records(path, top):
            file = _delimited(top, chain([top], blocks), reading, spool)
        elif is_array(top):
            return _whole(path, reading)
        else:
            file = _records(chain([top], blocks), spool)
    file.heading.notes[:0] = notes
    return file


def _whole(path: Path, reading: Reading) -> FileInPieces:
    table = read.read_file(path, *reading)
    frame, length = table.frame, _piece_rows(table.frame.width)
    numbers = np.arange(1, frame.height + 1) if table.row_numbers is None else table.row_numbers
    pieces = [_held(frame[i : i + length], numbers[i : i + length]) for i in range(0, frame.height, length)]
    return FileInPieces(replace(table, frame=frame.clear(), row_numbers=numbers[:0]), frame.height, lambda: pieces)


def _typed(path: Path) -> FileInPieces:
    columns, stamp = columnar.Columns(path), path.stat().st_mtime_ns

    length = min(_piece_rows(columns.width), max(_LEAST_ROWS, 2 * PIECE_BYTES * columns.height // columns.n_bytes()))

    def pieces() -> Iterator[Piece]:
        done = 0
        with read.file_named(path):
            for frame in columns.frames(length):
                numbers = np.arange(done + 1, (done := done + frame.height) + 1)
                if done <= columns.height:
                    yield _held(frame, numbers)
            if done != columns.height or (path.is_file() and path.stat().st_mtime_ns != stamp):
                raise ValueError("It changed while it was being read.")

    return FileInPieces(Table(columns.heading()), columns.height, pieces)


def _delimited(top: str, blocks: Iterable[str], reading: Reading, spool: Spool) -> FileInPieces:
    separator = choose_separator(top, reading.separator)
    split = in_order(lambda records: Cells.of(*split_cells(*records)), records_in(blocks, separator))
    stretches = _long_enough(split, reading.header_row or 0)
    latest = next(stretches)
    layout, kept, notes = Layout(latest, reading.header_row), list[Piece](), list[str]()

    def data_in(cells: Cells, last: bool) -> Table:
        cells = _widened(cells, layout.width)
        body, own = layout.body(cells, last, lambda j, cell: any(cell in piece.load()[0][:, j] for piece in kept))
        notes[:], grid = merged(notes + own), cells.grid[:, : layout.width]
        return Table(rows_of(grid, body), body + cells.start + 1)

    def all_but_the_last() -> Iterator[Table]:
        nonlocal latest
        for cells in stretches:
            yield data_in(latest, last=False)
            latest = cells

    def keep(table: Table) -> Piece:
        return _spooled(replace(table, frame=read.with_nulls(table.frame)), spool)

    kept += in_order(keep, all_but_the_last())
    kept.append(keep(data_in(latest, last=True)))
    names, renamed = layout.names()

    def named(piece: Piece) -> Rows:
        grid, numbers = piece.load()
        columns = grid.get_columns()
        return named_frame([columns[j] for j in names], names.values()), numbers

    frame = pl.DataFrame(schema=dict.fromkeys(names.values(), pl.String))
    heading = Table(frame, typed=False, notes=[*layout.notes, *notes, *renamed])
    read.as_delimited(heading, separator, reading.separator is not None)
    return _file_of(heading, kept, named)


def _long_enough(stretches: Iterable[Cells], header_row: int) -> Iterator[Cells]:
    """Join stretches until each has `_LEAST_ROWS` that are not blank. Number their rows."""
    ready: Cells | None = None
    short: list[Cells] = []
    n_filled = start = 0
    for cells in stretches:
        short.append(cells._replace(start=start))
        n_filled, start = n_filled + int(cells.filled.any(axis=1).sum()), start + cells.grid.height
        if n_filled >= _LEAST_ROWS and start >= header_row + _LEAST_ROWS:
            if ready is not None:
                yield ready
            ready, short, n_filled = _joined(short), [], 0
    yield _joined(short if ready is None else [ready, *short])


def _joined(stretches: list[Cells]) -> Cells:
    if len(stretches) == 1:
        return stretches[0]
    width = max(cells.grid.width for cells in stretches)
    grids, filled, lengths, starts = zip(*(_widened(cells, width) for cells in stretches), strict=True)
    return Cells(pl.concat(grids, rechunk=True), np.concatenate(filled), np.concatenate(lengths), starts[0])


def _widened(cells: Cells, width: int) -> Cells:
    if cells.grid.width >= width:
        return cells
    check_cells(cells.grid.height, width)
    more = [pl.lit(None, pl.String).alias(f"field_{j}") for j in range(cells.grid.width, width)]
    return cells._replace(grid=cells.grid.with_columns(more), filled=np.pad(cells.filled, ((0, 0), (0, len(more)))))


def _records(blocks: Iterable[str], spool: Spool) -> FileInPieces:
    kept: list[Piece] = []
    names: dict[str, None] = {}
    n_lines = 0
    for text in blocks:
        table = read_records(text, n_lines + 1)
        n_lines += text.count("\n") + text.count("\r") - text.count("\r\n")
        names |= dict.fromkeys(table.frame.columns)
        check_columns(len(names))
        kept.append(_spooled(table, spool))

    def completed(piece: Piece) -> Rows:
        frame, numbers = piece.load()
        found, nothing = frame.to_dict(), pl.repeat(None, len(numbers), dtype=pl.String, eager=True)
        return named_frame([found.get(name, nothing) for name in names], names), numbers

    heading = Table(pl.DataFrame(schema=dict.fromkeys(names, pl.String)), typed=False)
    return _file_of(heading, kept, completed)


def _file_of(heading: Table, kept: list[Piece], finish: Callable[[Piece], Rows]) -> FileInPieces:
    pieces = [Piece(piece.height, partial(finish, piece)) for piece in kept if piece.height]
    return FileInPieces(heading, sum(piece.height for piece in pieces), lambda: pieces)


def _spooled(table: Table, spool: Spool) -> Piece:
    assert table.row_numbers is not None
    frame, numbers, height = spool.keep_frame(table.frame), SpooledArray(spool), len(table.row_numbers)
    numbers.append(table.row_numbers)
    return Piece(height, lambda: (frame(), numbers.read(0, height)))


def _held(frame: pl.DataFrame, numbers: np.ndarray) -> Piece:
    return Piece(frame.height, lambda: (frame, numbers))


def _piece_rows(width: int) -> int:
    return max(_LEAST_ROWS, PIECE_CELLS // max(1, width))
