"""How a streamed file is cut into pieces. Text is parsed once, and its pieces then wait in the spool."""

from collections.abc import Callable, Iterable, Iterator

from somatlas.io.streaming.spool import Spool, SpooledArray, map_in_order
from somatlas.io.tables.decoding import ByteStream
from somatlas.io.tables.pieces import Buffering, Item, Piece, Result, Rows

PIECE_BYTES, PIECE_CELLS = 2**22, 2**20
_MIN_PIECE_ROWS = 400


class SpoolBuffering(Buffering):
    """Pieces of a few megabytes, which a few threads parse and write to disk."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool

    def read_chunks(self, stream: ByteStream) -> Iterable[bytes]:
        return iter(lambda: stream.read(PIECE_BYTES) + stream.readline(PIECE_BYTES), b"")

    def piece_height(self, height: int, width: int, n_bytes: int) -> int:
        return max(_MIN_PIECE_ROWS, min(PIECE_CELLS // max(1, width), 2 * PIECE_BYTES * height // max(1, n_bytes)))

    def keep(self, rows: Rows) -> Piece:
        load_frame, row_numbers, height = self._spool.keep_frame(rows[0]), SpooledArray(self._spool), len(rows[1])
        row_numbers.append(rows[1])
        return Piece(height, lambda: (load_frame(), row_numbers.read(0, height)))

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return map_in_order(work, items)
