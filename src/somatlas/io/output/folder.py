"""A folder of results, which replaces only what somatlas wrote there and nobody has changed since."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from somatlas.errors import Message, Parameter
from somatlas.io.output.atomic import check_not_open, replace_together
from somatlas.io.output.drafts import draft_folder, is_writable, locked, remove_if_empty, renaming

LEDGER = ".somatlas-files.json"
_ELSEWHERE = Message("Choose another ", Parameter("path"))
_Ledger = dict[str, list[str]]  # the hashes that each file may have


class OutputFolder:
    """Writes a set of files so that an error leaves none of them, and keeps a list of their hashes.

    Parameters
    ----------
    path : path
        The folder. It is made when the files are written.
    inputs : iterable of paths
        Files that are never replaced or removed, not even with `force`.
    force : bool
        Replace files that are not on the list, or that have changed since they were put on it.
    source : path, optional
        The file that the results are made from, which the list records.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        inputs: Iterable[Path] = (),
        force: bool = False,
        source: Path | None = None,
    ) -> None:
        self.path = Path(path)
        self.inputs = list(inputs)
        self.force = force
        # Relative, so that it holds when both are moved together. A pipe has no lasting name.
        is_stored = source is not None and (source.is_file() or source.is_dir())
        self._source = _find_relative_path(source, self.path) if source and is_stored else None

    def check_source(self) -> None:
        """Raise if the folder holds the results of another file than `source`."""
        earlier = self._read_entry("source")
        if not self.force and isinstance(earlier, str) and earlier != self._source and self.written("*"):
            name = os.path.normpath(self.path / earlier)
            raise _make_refusal(f"{self.path} holds the results of another file, {name}. ", "them")

    def check(self, names: Iterable[str]) -> None:
        """Raise if any of these files may not be written. Call it before long work, to fail early."""
        nearest = find_nearest_existing(self.path)
        if not nearest.is_dir():
            raise NotADirectoryError(
                Message(f"{nearest} is a file, so the results cannot go into it. ", _ELSEWHERE, ".")
            )
        if not is_writable(nearest):
            raise PermissionError(Message(f"You may not write into {nearest}. ", _ELSEWHERE, "."))
        with locked(self.path):
            self._check_files(names, self._read_ledger())

    def write(self, writers: Mapping[str, Callable[[Path], object]], superseded: Iterable[str] = ()) -> None:
        """Have each writer fill a draft, and only then give all the drafts their names.

        Files named in `superseded` belong to an earlier result. They are removed if they are as somatlas left them.
        """
        self.check(writers)
        with name_folder_in_errors(self.path, self.inputs), draft_folder(self.path) as drafts:
            fresh = {}
            for name, writer in writers.items():
                (drafts / name).parent.mkdir(parents=True, exist_ok=True)
                writer(drafts / name)
                with (drafts / name).open("rb+") as file:
                    os.fsync(file.fileno())  # now, so that no rename waits for the disk or finds it full
                fresh[name] = [_hash_file(drafts / name)]
            with locked(self.path):
                ledger = self._read_ledger()
                self._check_files(writers, ledger)  # writing takes a while, and a file may have been edited meanwhile
                obsolete = [name for name in set(superseded) - set(writers) if self._is_removable(name, ledger)]
                with ThreadPoolExecutor(1) as apart:  # Ctrl-C reaches only the main thread, so it cannot split the set
                    apart.submit(self._replace, drafts, fresh, obsolete, ledger).result()

    def written(self, pattern: str) -> list[str]:
        """Name the files on the list that exist and match a glob `pattern`."""
        found = {path.relative_to(self.path).as_posix() for path in self.path.glob(pattern)}
        return sorted(found & self._read_ledger().keys())

    def _check_files(self, names: Iterable[str], ledger: _Ledger) -> None:
        for name in names:
            target = self.path / name
            if not target.exists():
                continue
            if self._is_input(target):
                raise FileExistsError(Message(f"{target} is an input, and is never overwritten. ", _ELSEWHERE, "."))
            if not target.is_file():
                raise FileExistsError(Message(f"{target} exists and is not a plain file. ", _ELSEWHERE, "."))
            check_not_open(target)
            if not self.force and _hash_file(target) not in ledger.get(name, []):
                history = "has been edited since somatlas wrote it" if name in ledger else "was not written by somatlas"
                raise _make_refusal(f"{target} {history}. ", "it")

    def _is_removable(self, name: str, ledger: _Ledger) -> bool:
        old = self.path / name
        return name in ledger and old.is_file() and not self._is_input(old) and _hash_file(old) in ledger[name]

    def _replace(self, drafts: Path, fresh: _Ledger, obsolete: list[str], ledger: _Ledger) -> None:
        hashes = {name: ledger[name] for name in ledger if name not in obsolete} | fresh
        content = {"source": self._source or self._read_entry("source"), "sha256": hashes}
        with renaming:
            (drafts / LEDGER).write_text(json.dumps(content, indent=1), encoding="ascii")
            try:
                for name in fresh:
                    (self.path / name).parent.mkdir(exist_ok=True)
                # The list comes first, so that a crash makes no file a stranger.
                moves = {self.path / name: drafts / name for name in (LEDGER, *fresh)}
                replace_together(moves, [self.path / name for name in obsolete])
            finally:
                for subfolder in {(self.path / name).parent for name in (*fresh, *obsolete)} - {self.path}:
                    remove_if_empty(subfolder)

    def _is_input(self, target: Path) -> bool:
        return any(source.exists() and target.samefile(source) for source in self.inputs)

    def _read_ledger(self) -> _Ledger:
        """A list that is missing or damaged vouches for nothing."""
        try:
            return {name: list(digests) for name, digests in self._read_entry("sha256").items()}
        except (TypeError, AttributeError):
            return {}

    def _read_entry(self, key: str) -> Any:
        try:
            return json.loads((self.path / LEDGER).read_bytes())[key]
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            return None


@contextmanager
def name_folder_in_errors(folder: Path, inputs: Iterable[Path] = ()) -> Iterator[None]:
    """Name the folder in the system's errors, which name a draft or no file, unless they are about an input."""
    try:
        yield
    except OSError as error:
        if error.strerror is None or error.filename in map(str, inputs):
            raise
        raise OSError(f"Cannot write into {folder}: {error.strerror.rstrip('.')}.") from error


def find_nearest_existing(path: Path) -> Path:
    """Return `path`, or the last of its parents that exists. One that may not be looked into counts as the last."""
    return next(each for each in (path, *path.absolute().parents) if os.path.exists(each))


def _find_relative_path(path: Path, start: Path) -> str:
    path, start = path.resolve(), start.resolve()
    return Path(os.path.relpath(path, start) if path.drive == start.drive else path).as_posix()


def _make_refusal(cause: str, pronoun: str) -> FileExistsError:
    return FileExistsError(
        Message(cause, _ELSEWHERE, ", or pass ", Parameter("force", True), f" to replace {pronoun}.")
    )


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
