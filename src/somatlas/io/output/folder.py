"""A folder of results, which replaces only what somatlas wrote there and nobody has changed since."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from somatlas.io.output.atomic import atomic_path
from somatlas.io.output.drafts import draft_folder, locked, renaming

LEDGER = ".somatlas-files.json"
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
    """

    def __init__(self, path: str | os.PathLike[str], *, inputs: Iterable[Path] = (), force: bool = False) -> None:
        self.path = Path(path)
        self.inputs = list(inputs)
        self.force = force

    def check(self, names: Iterable[str]) -> None:
        """Raise if any of these files may not be written. Call it before long work, to fail early."""
        nearest = nearest_existing(self.path)
        if not nearest.is_dir():
            raise NotADirectoryError(f"{nearest} is a file, so the results cannot go into it. Choose another --out.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise PermissionError(f"You may not write into {nearest}. Choose another --out.")
        with locked(self.path):
            self._check_files(names, self._read_ledger())

    def write(self, writers: Mapping[str, Callable[[Path], object]], superseded: Iterable[str] = ()) -> None:
        """Have each writer fill a draft, and only then give all the drafts their names.

        Files named in `superseded` belong to an earlier result. They are removed if they are as somatlas left them.
        """
        self.check(writers)
        with faults_named(self.path, self.inputs), draft_folder(self.path) as drafts:
            fresh = {}
            for name, writer in writers.items():
                (drafts / name).parent.mkdir(parents=True, exist_ok=True)
                writer(drafts / name)
                with (drafts / name).open("rb+") as file:
                    os.fsync(file.fileno())  # now, so that no rename waits for the disk or finds it full
                fresh[name] = [_digest(drafts / name)]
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
                raise FileExistsError(f"{target} is an input, and is never overwritten. Choose another --out.")
            if not target.is_file():
                raise FileExistsError(f"{target} exists and is not a plain file. Choose another --out.")
            if not self.force and _digest(target) not in ledger.get(name, []):
                history = "has been edited since somatlas wrote it" if name in ledger else "was not written by somatlas"
                raise FileExistsError(f"{target} {history}. Choose another --out, or pass --force to replace it.")

    def _is_removable(self, name: str, ledger: _Ledger) -> bool:
        old = self.path / name
        return name in ledger and old.is_file() and not self._is_input(old) and _digest(old) in ledger[name]

    def _replace(self, drafts: Path, fresh: _Ledger, obsolete: list[str], ledger: _Ledger) -> None:
        with renaming:
            # Both versions are listed while the files change places, so that a crash makes neither a stranger.
            self._write_ledger(ledger | {name: ledger.get(name, []) + fresh[name] for name in fresh})
            with ExitStack() as renames:
                for name in fresh:
                    (self.path / name).parent.mkdir(exist_ok=True)
                    shutil.move(drafts / name, renames.enter_context(atomic_path(self.path / name)))
            for old in (self.path / name for name in obsolete):
                old.unlink()
                if old.parent != self.path and not any(old.parent.iterdir()):
                    old.parent.rmdir()
            self._write_ledger({name: ledger[name] for name in ledger if name not in obsolete} | fresh)

    def _is_input(self, target: Path) -> bool:
        return any(source.exists() and target.samefile(source) for source in self.inputs)

    def _read_ledger(self) -> _Ledger:
        """A list that is missing or damaged vouches for nothing."""
        try:
            listed = json.loads((self.path / LEDGER).read_bytes())["sha256"]
            return {name: list(digests) for name, digests in listed.items()}
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            return {}

    def _write_ledger(self, ledger: _Ledger) -> None:
        with atomic_path(self.path / LEDGER) as draft:
            draft.write_text(json.dumps({"sha256": ledger}, indent=1), encoding="ascii")


@contextmanager
def faults_named(folder: Path, inputs: Iterable[Path] = ()) -> Iterator[None]:
    """Name the folder in the system's errors, which name a draft or no file, unless they are about an input."""
    try:
        yield
    except OSError as error:
        if error.strerror is None or error.filename in map(str, inputs):
            raise
        raise OSError(f"Cannot write into {folder}: {error.strerror}.") from error


def nearest_existing(path: Path) -> Path:
    """`path`, or the last of its parents that exists. One that may not be looked into counts as the last."""
    return next(each for each in (path, *path.absolute().parents) if os.path.exists(each))


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
