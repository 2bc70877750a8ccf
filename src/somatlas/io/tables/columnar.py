"""Files whose columns have types: Parquet, folders of it, and NumPy's .npy."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

from somatlas.io.tables import limits
from somatlas.io.tables.table import as_table

_ARRAY_START = b"\x93NUMPY"


def holds_columns(path: Path, start: bytes) -> bool:
    """Whether a file that begins with these bytes is Parquet or .npy."""
    return start.startswith((b"PAR1", _ARRAY_START)) or (bool(start) and path.suffix.lower() in (".parquet", ".npy"))


def is_parquet_folder(folder: Path) -> bool:
    """Whether a folder holds Parquet files, and no text files but a README."""
    texts = (path for path in folder.rglob("*") if path.suffix.lower() in (".txt", ".md", ".markdown"))
    return bool(_parts(folder)) and all(path.stem.lower() == "readme" for path in texts)


def read_whole(source: Path | bytes) -> pl.DataFrame:
    """Read a file's content, or a folder."""
    columns = Columns(source)
    limits.check_cells(columns.height, columns.width)
    return columns.whole()


class Columns:
    """The table in a file, in its content, or in a folder. Nothing but its size is read at first."""

    def __init__(self, source: Path | bytes) -> None:
        self._source, self._array = source, None
        if _is_array(source):
            self._array = _array(source)
            self.height, self.width = self._array.shape[0], len(self._array.dtype.names or self._array[:0].T)
            limits.check_columns(self.width)
            return
        with _damage_named():
            self._query = _scan(source)
            self.height, self.width = self._query.select(pl.len()).collect().item(), len(self._query.collect_schema())
        limits.check_columns(self.width)

    def n_bytes(self) -> int:
        """Return the size on disk, which tells of long texts."""
        if isinstance(self._source, bytes):
            return len(self._source)
        return sum(path.stat().st_size for path in (_parts(self._source) if self._source.is_dir() else [self._source]))

    def heading(self) -> pl.DataFrame:
        return pl.DataFrame(schema=self._query.collect_schema()) if self._array is None else _frame(self._array[:1])[:0]

    def whole(self) -> pl.DataFrame:
        with _damage_named():
            return self._query.collect() if self._array is None else _frame(self._array)

    def frames(self, length: int) -> Iterator[pl.DataFrame]:
        """Yield the rows, `length` at a time."""
        if self._array is not None:
            for start in range(0, self.height, length):
                # Mapped anew each time, so that the pages that have been read do not stay with the process.
                yield _frame(np.array(_array(self._source)[start : start + length]))
            return
        with _damage_named():
            yield from self._query.collect_batches(chunk_size=length)


def _parts(folder: Path) -> list[Path]:
    from somatlas._core.data.engines.choice import (
        parquet_files,  # brings Numba, for which a faulty file should not wait
    )

    return parquet_files(folder)


def _is_array(source: Path | bytes) -> bool:
    if isinstance(source, bytes):
        return source.startswith(_ARRAY_START)
    if source.is_dir():
        return False
    with source.open("rb") as file:
        return file.read(len(_ARRAY_START)) == _ARRAY_START


def _array(source: Path | bytes) -> np.memmap:
    try:
        array = np.load(io.BytesIO(source)) if isinstance(source, bytes) else np.load(source, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"It is a damaged .npy file, or one of Python objects ({error}).") from error
    array = array[:, None] if array.ndim == 1 and not array.dtype.names else array
    kinds = [array.dtype[name] for name in array.dtype.names] if array.dtype.names else [array.dtype]
    if array.ndim != (1 if array.dtype.names else 2) or any(kind.kind not in "biufMmU" for kind in kinds):
        raise ValueError(f"It holds {array.dtype} values in the shape {array.shape}, and a table has rows and columns.")
    return array


def _frame(array: np.ndarray) -> pl.DataFrame:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.names is None:
        return as_table(array).frame
    return pl.DataFrame([as_table(array[name][:, None]).frame.to_series().alias(name) for name in array.dtype.names])


def _scan(source: Path | bytes) -> pl.LazyFrame:
    if isinstance(source, bytes) or not source.is_dir():
        return pl.scan_parquet(source if isinstance(source, bytes) else source.absolute(), glob=False)
    if not (files := _parts(source)):
        raise ValueError("It is a folder without .parquet files. Name the files in it that you want to read.")
    by_key = all("=" in path.parent.name and path.parent != source for path in files)  # as in year=2024/
    return pl.scan_parquet([path.absolute() for path in files], glob=False, hive_partitioning=by_key)


@contextmanager
def _damage_named() -> Iterator[None]:
    try:
        yield
    except pl.exceptions.SchemaError as error:
        raise ValueError(f"Its files differ in their columns ({str(error).splitlines()[0]}).") from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ValueError(f"It is a damaged Parquet file ({str(error).splitlines()[0]}).") from error
