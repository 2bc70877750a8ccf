"""Files whose columns have types, and whose rows can be read in any range: Parquet and NumPy's .npy."""

import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from somatlas.errors import InputError
from somatlas.io.tables import limits
from somatlas.io.tables.decoding import name_file_in_errors
from somatlas.io.tables.parquet import declare_orders, list_parts, report_parquet_damage, scan_parquet
from somatlas.io.tables.pieces import Buffering, Piece, TableFile
from somatlas.io.tables.table import Table, as_table


def open_parquet(source: Path | bytes, path: Path, buffering: Buffering) -> TableFile:
    """Open the file or folder at `path`, which is the `source` unless its content had to be unpacked."""
    with report_parquet_damage():
        query, index = scan_parquet(source)
        heading = Table(pl.DataFrame(schema=query.collect_schema()), set_aside=dict.fromkeys(index, "a stored index"))
        heading.declared, heading.notes = declare_orders(source)
        height = query.select(pl.len()).collect().item()

    def read_frames(length: int) -> Iterator[pl.DataFrame]:
        with report_parquet_damage():
            yield from [query.collect()] if length >= height else query.collect_batches(chunk_size=length)

    return _in_pieces(heading, height, read_frames, path, buffering)


def open_array(source: Path | bytes, path: Path, buffering: Buffering) -> TableFile:
    """Like `open_parquet`, for a .npy file."""
    array = _load_array(source)
    height = len(array)

    def read_frames(length: int) -> Iterator[pl.DataFrame]:
        for start in range(0, height, length):
            # Mapped anew each time, so that the pages that have been read do not stay with the process.
            yield _to_frame((array if isinstance(source, bytes) else _load_array(source))[start : start + length])

    return _in_pieces(Table(_to_frame(array[:1]).clear()), height, read_frames, path, buffering)


def size_on_disk(path: Path) -> int:
    """Return the bytes in a file or in a folder's parts, which tell of long texts."""
    return sum(part.stat().st_size for part in (list_parts(path) if path.is_dir() else [path]))


def _in_pieces(
    heading: Table, height: int, read_frames: Callable[[int], Iterable[pl.DataFrame]], path: Path, buffering: Buffering
) -> TableFile:
    width, modified = heading.frame.width, path.stat().st_mtime_ns
    limits.check_columns(width)
    length = buffering.piece_height(height, width, size_on_disk(path))

    def pieces() -> Iterator[Piece]:
        n_read = 0
        with name_file_in_errors(path):
            limits.check_cells(min(length, height), width)
            for frame in read_frames(length):
                n_read += frame.height
                if n_read <= height:
                    yield Piece.in_memory((frame, np.arange(n_read - frame.height, n_read) + 1))
            if n_read != height or (path.is_file() and path.stat().st_mtime_ns != modified):
                raise InputError("It changed while it was being read.")

    return TableFile(heading, height, pieces)


def _load_array(source: Path | bytes) -> np.ndarray:
    try:
        array = np.load(io.BytesIO(source)) if isinstance(source, bytes) else np.load(source, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(f"It is a damaged .npy file, or one of Python objects ({error}).") from error
    array = array[:, None] if array.ndim == 1 and not array.dtype.names else array
    dtypes = [array.dtype[name] for name in array.dtype.names] if array.dtype.names else [array.dtype]
    if array.ndim != (1 if array.dtype.names else 2) or any(dtype.kind not in "biufMmU" for dtype in dtypes):
        raise InputError(f"It holds {array.dtype} values in the shape {array.shape}, and a table has rows and columns.")
    limits.check_columns(len(array.dtype.names or array[:0].T))
    return array


def _to_frame(array: np.ndarray) -> pl.DataFrame:
    array = np.asarray(array, array.dtype.newbyteorder("="))
    if array.dtype.names is None:
        return as_table(array).frame
    return pl.DataFrame([as_table(array[name][:, None]).frame.to_series().alias(name) for name in array.dtype.names])
