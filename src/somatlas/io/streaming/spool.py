"""What a run keeps on disk between two passes."""

import io
import threading
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from somatlas.errors import InputError, Parameter
from somatlas.io.output.drafts import open_scratch_file
from somatlas.io.tables.pieces import Item, Result

_MAX_THREADS = 4  # each holds a piece in memory


class Spool:
    """A file in `folder` that not even a killed run leaves behind. Threads may share it."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, threading.Lock()
        try:
            self._file = open_scratch_file(folder)
        except OSError as error:
            raise self._refusal(error) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def keep_frame(self, frame: pl.DataFrame) -> Callable[[], pl.DataFrame]:
        """Write a frame, and return the function that reads it back."""
        frame.write_ipc(content := io.BytesIO(), compression="lz4")
        start, size = self.append(content.getbuffer()), content.getbuffer().nbytes
        return lambda: pl.read_ipc(self.fill(np.empty(size, np.uint8), start).tobytes())

    def append(self, content: memoryview | np.ndarray) -> int:
        """Write a buffer's bytes, and return where they start."""
        rest = np.frombuffer(content, np.uint8).data
        with self._lock:
            start = self._file.seek(0, io.SEEK_END)
            try:
                while rest:
                    rest = rest[self._file.write(rest) :]
            except OSError as error:
                raise self._refusal(error) from error
        return start

    def fill(self, buffer: np.ndarray, start: int) -> np.ndarray:
        """Fill a buffer with the bytes from `start` on, and return it."""
        rest = np.frombuffer(buffer, np.uint8).data
        with self._lock:
            self._file.seek(start)
            while rest:
                rest = rest[self._file.readinto(rest) :]
        return buffer

    def _refusal(self, error: OSError) -> InputError:
        fault = f"Cannot keep the run's working copy of the rows in {self._folder}: {error.strerror}. "
        return InputError(fault, Parameter("scratch"), " puts it elsewhere.")


class SpooledArray:
    """A one-dimensional array on disk, which grows at its end and is read in stretches."""

    def __init__(self, spool: Spool) -> None:
        self._spool, self._starts, self._offsets = spool, [0], list[int]()

    def append(self, array: np.ndarray) -> None:
        self._dtype = array.dtype
        self._offsets.append(self._spool.append(np.ascontiguousarray(array)))
        self._starts.append(self._starts[-1] + len(array))

    def read(self, start: int, stop: int) -> np.ndarray:
        array, i = np.empty(stop - start, self._dtype), bisect_right(self._starts, start) - 1
        while start < stop and self._starts[i] < stop:
            first, end = max(start, self._starts[i]), min(stop, self._starts[i + 1])
            offset = self._offsets[i] + (first - self._starts[i]) * array.itemsize
            self._spool.fill(array[first - start : end - start], offset)
            i += 1
        return array

    def take(self, indices: np.ndarray) -> np.ndarray:
        """Return the items at these rising `indices`."""
        stretches = zip(pairwise(self._starts), pairwise(np.searchsorted(indices, self._starts)), strict=True)
        return np.concatenate([self.read(*span)[indices[i:j] - span[0]] for span, (i, j) in stretches])


def map_in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, on a few threads that run ahead by one item each. A single item needs no thread."""
    rest = iter(items)
    first = deque(islice(rest, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    n_threads = min(_MAX_THREADS, pl.thread_pool_size())
    pool = ThreadPoolExecutor(n_threads)
    running: deque[Future[Result]] = deque()
    try:
        for item in chain((first.popleft() for _ in range(2)), rest):  # each is let go when its work is done
            running.append(pool.submit(work, item))
            if len(running) > n_threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
