"""Files that appear whole or not at all, alone or as a set."""

import os
import secrets
import shutil
import stat
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# Windows renames no file that is open, and virus scanners and indexers open each new one for a moment.
_PATIENCE_SECONDS = 1.0 if os.name == "nt" else 0.0
_SHARING_VIOLATION = 32


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which takes its place if the block ends without an error."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    draft = _name_sibling(target)
    try:
        yield draft
        _finish(draft, target)
        with _name_in_errors(path):
            _rename(draft, target)
    finally:
        _discard(draft)


def replace_together(drafts: Mapping[Path, Path], obsolete: Iterable[Path] = ()) -> None:
    """Move each draft to the path that is its key, and remove the `obsolete` files. After an error nothing has changed.

    All the old files are set aside before the first new one gets its name, so that not even a crash mixes the two
    sets. The first of the `drafts` is the last to go and the first to come.
    """
    targets = {path: path.resolve() for path in drafts}  # a link is written through, and may lead to another disk
    staged = {path: _name_sibling(target) for path, target in targets.items()}
    old = {path: path for path in obsolete} | {targets[path]: path for path in reversed(targets) if path.exists()}
    set_aside = {file: _name_sibling(file) for file in old}
    moves = [(path, file, set_aside[file]) for file, path in old.items()]
    moves += [(path, staged[path], target) for path, target in targets.items()]
    with ExitStack() as cleanup:
        for path, draft in drafts.items():
            cleanup.callback(_discard, staged[path])
            shutil.move(draft, staged[path])
            _finish(staged[path], targets[path])
        with ExitStack() as undo:
            for path, source, destination in moves:
                with _name_in_errors(path):
                    _rename(source, destination)
                undo.callback(_rename, destination, source)
            undo.pop_all()
        for file in set_aside.values():
            _discard(file)


def check_not_open(path: Path) -> None:
    """Raise if another program has the file open in a way that keeps it from being replaced, as Excel does."""
    if os.name != "nt":
        return
    with _name_in_errors(path):
        try:
            _rename(path, path)
        except OSError as error:
            if getattr(error, "winerror", None) == _SHARING_VIOLATION:
                raise


def _name_sibling(path: Path) -> Path:
    return path.with_name(f".somatlas-{secrets.token_hex(6)}.part")


def _finish(draft: Path, target: Path) -> None:
    """Put the draft on the disk, with the permissions of the file that it is to replace."""
    with draft.open("rb+") as written:
        os.fsync(written.fileno())
    if target.is_file():
        draft.chmod(target.stat().st_mode)  # a private file stays private


def _rename(source: Path, destination: Path) -> None:
    last_try = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < last_try:
        with suppress(PermissionError):
            source.replace(destination)
            return
        time.sleep(0.02)
    source.replace(destination)


def _discard(path: Path) -> None:
    with suppress(OSError):
        if os.name == "nt":  # which removes no read-only file
            path.chmod(stat.S_IWRITE)
        path.unlink()


@contextmanager
def _name_in_errors(path: str | os.PathLike[str]) -> Iterator[None]:
    """Name the user's file in an error of the system, which would name a draft."""
    try:
        yield
    except OSError as error:
        cause = (error.strerror or str(error)).rstrip(".")
        advice = " If another program has it open, close it there." if isinstance(error, PermissionError) else ""
        raise type(error)(f"Cannot replace {path}: {cause}.{advice}") from error
