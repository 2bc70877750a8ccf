"""A fit's progress on disk, from which an interrupted one goes on bit for bit."""

import dis
import hashlib
import inspect
import os
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

import numpy as np
from numba.core.dispatcher import Dispatcher

from somatlas._core.data.profile import Profile
from somatlas.errors import InputError, Message, Parameter
from somatlas.estimators.checks import check_codebook, check_count
from somatlas.grid import Grid
from somatlas.io.archive import ModelFileError, State, read_archive, report_damage, write_archive

PathLike = str | os.PathLike[str]
_KIND = "checkpoint"
_WITHOUT_EFFECT = {"checkpoint", "n_threads", "verbose"}
_OBSERVERS = {"stop"}  # they often keep a log in a list, which the interrupted fit has added to


class Checkpoint:
    """The file at `path`, for a fit with these `params` that would draw on `seed` if it began now.

    Attributes
    ----------
    seed : int
        The seed to use: the stored fit's, if there is one.
    """

    def __init__(self, path: PathLike, params: dict[str, object], seed: int) -> None:
        if not isinstance(path, str | os.PathLike) or os.path.isdir(path):
            raise InputError(Parameter("checkpoint"), f" must be the path of a file; got {path!r}.")
        self._path, self.seed, self._stored = Path(path), seed, None
        self._digests = {
            name: _digest(value, skip_lists=name in _OBSERVERS)
            for name, value in params.items()
            if name not in _WITHOUT_EFFECT
        }
        if self._path.exists():
            self._stored = read_archive(path)
            with report_damage(path):
                if self._stored["kind"] != _KIND:
                    raise ModelFileError(f"{path} is a finished model, not a checkpoint. Name another file.")
                self.seed = check_count(self._stored["seed"], 0, "its seed")
        elif not self._path.resolve().parent.is_dir():
            raise FileNotFoundError(f"Cannot write the checkpoint {path}: its folder does not exist.")

    def resume(self, profile: Profile) -> State | None:
        """Return what the same fit last gave to `write`, if anything. Another fit's checkpoint is refused."""
        self._digests["the rows"] = _digest(profile.fingerprint())
        if self._stored is None:
            return None
        with report_damage(self._path):
            stored, progress = self._stored["fit"], self._stored["progress"]
            changed = [name for name in self._digests | stored if stored.get(name) != self._digests.get(name)]
        if changed:
            parts = [part for name in changed for part in (", ", Parameter(name) if name.isidentifier() else name)]
            raise InputError(
                f"The checkpoint {self._path} is of another fit, which differs in ",
                Message(*parts[1:]),
                ". Delete it to start afresh, or name another file.",
            )
        return progress

    def write(self, progress: State) -> None:
        write_archive(self._path, {"kind": _KIND, "seed": self.seed, "fit": self._digests, "progress": progress})

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)


def read_resumed_codebook(progress: State, grid: Grid, n_features: int) -> np.ndarray:
    """Return the codebook in a checkpoint's `progress`, checked."""
    codebook = check_codebook(progress["codebook"], grid.shape, "its codebook")
    if codebook.shape[1] != n_features:
        raise ValueError("its codebook does not match the rows")
    return codebook


def _digest(value: object, skip_lists: bool = False) -> str:
    """Return a hash of a parameter that is the same in every process.

    A function is its bytecode, with its defaults, its closure and the globals that it names, each by value. Pickling
    would not do: it stores a function by its name, which says nothing of its body.
    """
    digest = hashlib.sha256()
    pending = [value]
    seen: dict[int, tuple[int, object]] = {}  # by id: its number, and the object, so that no other takes its id
    while pending:
        item = pending.pop()
        if item is None or isinstance(item, str | bytes | Real | complex):
            digest.update(repr(item.item() if isinstance(item, np.generic) else item).encode() + b",")
        elif id(item) in seen:
            digest.update(b"@%d," % seen[id(item)][0])
        elif not (skip_lists and isinstance(item, list)):
            if not isinstance(item, tuple | frozenset):  # equal ones may or may not be one object
                seen[id(item)] = len(seen), item
            parts = _split_into_parts(item)
            pending += [*parts, len(parts)]
    return digest.hexdigest()


def _split_into_parts(item: object) -> list[object]:
    """Return the values on which the behaviour of `item` rests."""
    match item:
        case tuple() | list():
            return list(item)
        case dict():
            return [part for key in sorted(item, key=repr) for part in (key, item[key])]
        case set() | frozenset():
            return sorted(item, key=repr)
        case np.ndarray() if not item.dtype.hasobject:
            return [item.dtype.str, item.shape, hashlib.sha256(item.tobytes()).digest()]
        case np.random.Generator():  # its seed, since its state moves on with each attempt
            return [repr(item.bit_generator.seed_seq)]
        case np.random.RandomState():  # the key changes only once in 624 draws
            return [item.get_state(legacy=False)["state"].get("key")]
        case ModuleType():
            return [item.__name__]
        case CodeType():
            return [item.co_code, item.co_names, item.co_consts]
        case FunctionType():
            return _split_function(item)
        case Dispatcher():
            return [item.py_func]
        case type():
            methods = (method for _, method in inspect.getmembers(item, inspect.isfunction))
            return [item.__qualname__, *(method for method in methods if not _is_installed(method))]
    try:
        recipe = item.__reduce_ex__(4)  # what pickle would store, of which the items come as iterators
        return [type(item), *(list(part) if isinstance(part, Iterator) else part for part in recipe)]
    except Exception:  # such as an open file or a lock, which have no value
        return [type(item)]


def _split_function(function: FunctionType) -> list[object]:
    parts: list[object] = [function.__code__, function.__defaults__, tuple((function.__kwdefaults__ or {}).items())]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            parts.append(cell.cell_contents)
    if not _is_installed(function):
        parts += [function.__globals__.get(name) for name in _list_names(function.__code__)]
    return parts


def _list_names(code: CodeType) -> Iterator[str]:
    """Yield the globals that some code reads, with those of the functions inside it."""
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _is_installed(function: FunctionType) -> bool:
    """Return whether it is a library's, whose globals are none of the user's doing."""
    path = Path(function.__code__.co_filename)
    return "site-packages" in path.parts or path.is_relative_to(sysconfig.get_path("stdlib"))
