"""What the commands need to stream a table: the choice, the working copy, and a cluster."""

import ctypes
import logging
import os
import platform
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from somatlas.errors import InputError
from somatlas.io.output.folder import find_nearest_existing

if TYPE_CHECKING:
    from distributed import Client

    from somatlas.io.streaming.large import LargeTable
    from somatlas.io.tables.schema import ReadOptions

_M_ARENA_MAX = -8


def should_stream(files: Sequence[Path], stream: bool | None, scheduler: str | None, obstacle: str | None) -> bool:
    """Whether to stream. `obstacle` names what must be in memory, if anything must."""
    if scheduler is not None and stream is False:
        raise InputError("--scheduler streams the rows, so it does not go with --no-stream.")
    if stream or scheduler is not None:
        if obstacle:
            option = "--stream" if scheduler is None else "--scheduler"
            raise InputError(f"{obstacle} must all be in memory, so {option} does not apply.")
        return True
    if stream is False or obstacle:
        return False
    from somatlas.io.streaming.large import is_large

    return is_large(files)


@contextmanager
def open_table(
    files: Sequence[Path], scratch: Path | None, out: Path | None, reading: "ReadOptions"
) -> Iterator["LargeTable"]:
    """Read through the files. Their working copy goes to the disk of `out`, as /tmp may be small or in memory."""
    from somatlas.io.streaming.large import LargeTable
    from somatlas.io.streaming.spool import Spool

    _spare_memory()
    if scratch is None and out is not None:
        scratch = find_nearest_existing(out)
    with Spool(scratch or Path(tempfile.gettempdir())) as spool:
        yield LargeTable(files, spool, **reading)


def _spare_memory() -> None:
    """Set two libraries to hold less. Together that is a quarter of a stream's peak, and it gains no time."""
    os.environ.setdefault("POLARS_ROW_GROUP_PREFETCH_SIZE", "2")  # of a Parquet file, read ahead of the work
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)  # or each thread's heap keeps what it has freed


def connect(address: str) -> AbstractContextManager["Client"]:
    """Connect to a Dask scheduler."""
    try:
        from somatlas._core.data.engines.remote import open_client
    except ImportError as error:
        raise ImportError(
            "--scheduler needs Dask. Install the dask extra: pip install '.[dask]' in a clone of somatlas."
        ) from error
    for name in ("distributed", "distributed.client", "asyncio"):  # they log tracebacks of what is then raised
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    return open_client(address)
