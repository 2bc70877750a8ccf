"""A hidden folder in which a run's files are made, and which not even a killed run leaves for long.

On Windows `tempfile` will not do. Its folders admit only their owner, and a file keeps that when it is moved out. And
it takes a refusal for a clash of names, so that in a read-only folder it tries two billion of them.
"""

import io
import os
import secrets
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PREFIX = ".somatlas-drafts-"
_LOCK_FILE = ".somatlas-lock"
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
                cleanup.callback(remove_if_empty, missing)
        with locked(folder):
            _remove_orphans(folder)
            drafts = _name_draft(folder)
            drafts.mkdir(0o777 if os.name == "nt" else 0o700)  # there, any other mode inherits the folder's access
            cleanup.callback(shutil.rmtree, drafts, ignore_errors=True)
            cleanup.enter_context(locked(drafts))
        yield drafts


def open_scratch_file(folder: Path) -> io.FileIO:
    """Open a new, unbuffered file in `folder`, which the system removes when it is closed or the process dies."""
    if sys.platform == "win32":
        return io.FileIO(_name_draft(folder), "x+", opener=lambda path, flags: os.open(path, flags | os.O_TEMPORARY))
    return tempfile.TemporaryFile(dir=folder, buffering=0)


def is_writable(folder: Path) -> bool:
    """Whether something may be made in the folder. This tries it, as on Windows `os.access` says so of any folder."""
    probe = _name_draft(folder)
    try:
        probe.mkdir()
    except OSError as error:
        return not isinstance(error, PermissionError) and os.access(folder, os.W_OK | os.X_OK)
    remove_if_empty(probe)
    return True


@contextmanager
def locked(folder: Path, patience: float = 10) -> Iterator[bool]:
    """Keep other runs out, after waiting up to `patience` seconds for them.

    Yields whether the lock was had. Some network disks have none, and another program may hold it for good.
    """
    with ExitStack() as stack:
        held, last_try = False, time.monotonic() + patience
        with suppress(OSError):
            while not held:
                try:
                    stack.enter_context(_lock(folder))
                    held = True
                except BlockingIOError:
                    if time.monotonic() >= last_try:
                        raise
                    time.sleep(0.01)
        yield held


if sys.platform == "win32":

    @contextmanager
    def _lock(folder: Path) -> Iterator[None]:
        """Hold a lock file, or raise BlockingIOError. It cannot be removed while open, but a dead run's can."""
        path = folder / _LOCK_FILE
        try:
            path.unlink(missing_ok=True)
            file = path.open("xb")
        except (PermissionError, FileExistsError) as error:
            raise BlockingIOError from error
        try:
            yield
        finally:
            file.close()
            with suppress(OSError):  # another run has it already
                path.unlink()

else:
    import fcntl

    @contextmanager
    def _lock(folder: Path) -> Iterator[None]:
        """Hold the lock of the folder itself, or raise BlockingIOError."""
        with ExitStack() as stack:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child's copy would keep it
            yield


def abandon() -> None:
    """Remove every draft, for a process that is about to end without unwinding. None gets its name afterwards."""
    renaming.acquire()
    for cleanup in list(_unfinished):
        cleanup.close()


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _name_draft(folder: Path) -> Path:
    return folder / f"{_PREFIX}{secrets.token_hex(6)}"


def _remove_orphans(folder: Path) -> None:
    """A run holds the lock on its drafts, and the system lifts it when the run dies."""
    for drafts in folder.glob(f"{_PREFIX}*"):
        with locked(drafts, patience=0) as is_orphaned:
            pass
        if is_orphaned:
            shutil.rmtree(drafts, ignore_errors=True)
