"""A fit's progress on disk, from which an interrupted one goes on bit for bit."""

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from somatlas._core.data.profile import Profile
from somatlas.estimators.checks import check_codebook, check_count
from somatlas.grid import Grid
from somatlas.io.archive import ModelFileError, State, damage_reported, read_archive, write_archive

_KIND = "checkpoint"
_WITHOUT_EFFECT = {"checkpoint", "n_threads", "verbose"}


class Checkpoint:
    """The file at `path`, for a fit with these `params` that would draw on `seed` if it began now.

    Attributes
    ----------
    seed : int
        The seed to use: the stored fit's, if there is one.
    """

    def __init__(self, path: str | os.PathLike[str], params: dict[str, Any], seed: int) -> None:
        self._path, self.seed, self._stored = Path(path), seed, None
        self._fit = {name: _digest(value) for name, value in params.items() if name not in _WITHOUT_EFFECT}
        if self._path.exists():
            self._stored = read_archive(path)
            with damage_reported(path):
                if self._stored["kind"] != _KIND:
                    raise ModelFileError(f"{path} is a finished model, not a checkpoint. Name another file.")
                self.seed = check_count(self._stored["seed"], 0, "its seed")
        elif not self._path.resolve().parent.is_dir():
            raise FileNotFoundError(f"Cannot write the checkpoint {path}: its folder does not exist.")

    def resume(self, profile: Profile) -> State | None:
        """What the same fit last gave to `write`, if anything. Another fit's checkpoint is refused."""
        self._fit["the rows"] = _digest(profile.fingerprint())
        if self._stored is None:
            return None
        with damage_reported(self._path):
            changed = [name for name, digest in self._fit.items() if self._stored["fit"].get(name) != digest]
            progress = self._stored["progress"]
        if changed:
            raise ValueError(
                f"The checkpoint {self._path} is of another fit, which differs in {', '.join(changed)}. "
                "Delete it to start afresh, or name another file."
            )
        return progress

    def write(self, progress: State) -> None:
        write_archive(self._path, {"kind": _KIND, "seed": self.seed, "fit": self._fit, "progress": progress})

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def resumed_codebook(progress: State, grid: Grid, n_features: int) -> np.ndarray:
    """The codebook in a checkpoint's `progress`, checked."""
    codebook = check_codebook(progress["codebook"], grid.shape, "its codebook")
    if codebook.shape[1] != n_features:
        raise ValueError("its codebook does not match the rows")
    return codebook


def _digest(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(f"{name}={_digest(item)}" for name, item in value.items())
    if callable(value) or isinstance(value, np.random.Generator | np.random.RandomState):
        return getattr(value, "__qualname__", type(value).__qualname__)
    if value is None or isinstance(value, str):
        return str(value)
    return hashlib.sha256(np.asarray(value, np.float64).tobytes()).hexdigest()
