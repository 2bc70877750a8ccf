"""A hidden folder in which a run's files are made, and which not even a killed run leaves for long."""

import os
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".somatlas-drafts-"
_unfinished: set[ExitStack] = set()
renaming = threading.Lock()  # held while drafts get their names


@contextmanager
def draft_folder(folder: Path) -> Iterator[Path]:
    """Yield a new folder inside `folder`. Afterwards it is removed, and so is `folder` if it is new and empty."""
    with ExitStack() as cleanup:
        _unfinished.add(cleanup)
        cleanup.callback(_unfinished.discard, cleanup)
        for missing in (*reversed(folder.absolute().parents), folder):
            if not missing.exists():
                missing.mkdir(exist_ok=True)
                cleanup.callback(_remove_if_empty, missing)
        with locked(folder):
            # A run holds the lock on its drafts, and the system lifts it when the run dies.
            for other in folder.glob(f"{_PREFIX}*"):
                with locked(other, patience=0) as orphaned:
                    if orphaned:
                        shutil.rmtree(other, ignore_errors=True)
            drafts = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=folder))
            cleanup.callback(shutil.rmtree, drafts, ignore_errors=True)
            cleanup.enter_context(locked(drafts))
        yield drafts


@contextmanager
def locked(folder: Path, patience: float = 10) -> Iterator[bool]:
    """Keep other runs out, after waiting up to `patience` seconds for them.

    Yields whether the lock was had. Windows and some network disks have none for folders, and another program may
    hold it for good.
    """
    with ExitStack() as stack:
        held, last_try = False, time.monotonic() + patience
        with suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, descriptor := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            while not held:
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    held = True
                except BlockingIOError:
                    if time.monotonic() >= last_try:
                        raise
                    time.sleep(0.01)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child's copy would keep it
        yield held


def abandon() -> None:
    """Remove every draft, for a process that is about to end without unwinding. None gets its name afterwards."""
    renaming.acquire()
    for cleanup in list(_unfinished):
        cleanup.close()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
