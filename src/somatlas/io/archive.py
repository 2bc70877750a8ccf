"""The model file: a zip of NumPy arrays and one JSON document, never a pickle.

A model's state is a tree of dicts, lists, JSON scalars and numeric arrays. The document holds the tree, with
``{"$array": member}`` in the place of each array.
"""

import json
import math
import os
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from somatlas.errors import InputError, InputTypeError, Parameter
from somatlas.io.output.atomic import atomic_path

FORMAT_VERSION = 1
_DOCUMENT = "somatlas.json"
_NUMERIC_KINDS = "biuf"
_LONGEST_EMPTY = 2**26  # an array without values may state any length, at no cost to the file
_LONGEST_CAUSE = 300  # a message may quote an entry, which may be of any length

State = dict[str, Any]


class ModelFileError(InputError):
    """The file is not a somatlas model, is damaged, or comes from a later release."""


def write_archive(path: str | os.PathLike[str], state: State, *, force: bool = False) -> None:
    """Store `state` at `path`. Without `force`, the only file that it replaces is another model."""
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(Parameter("path"), f" must be the path of a file; got {path!r}.")
    if not force and Path(path).is_file() and Path(path).stat().st_size and not _is_archive(path):
        raise FileExistsError(f"{path} exists and is not a somatlas model. Pass force=True to replace it.")
    arrays: dict[str, np.ndarray] = {}

    def extract_array(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in _NUMERIC_KINDS:
            raise InputTypeError(f"A model file holds only numbers, text and numeric arrays, not {value!r}.")
        member = f"arrays/{len(arrays)}.npy"
        arrays[member] = value
        return {"$array": member}

    document = json.dumps({"format_version": FORMAT_VERSION, "model": state}, default=extract_array)
    # Members are stored uncompressed and undated: equal models give equal files, and none unpacks to more than itself.
    with atomic_path(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), document)
        for member, array in arrays.items():
            with archive.open(zipfile.ZipInfo(member), "w", force_zip64=True) as stream:
                np.lib.format.write_array(stream, array, version=(1, 0), allow_pickle=False)


def read_archive(path: str | os.PathLike[str]) -> State:
    """Return the state that `write_archive` stored."""
    with open(path, "rb") as file, report_damage(path), zipfile.ZipFile(file) as archive:
        # The margin admits a model that an archiver has compressed again, but not a zip bomb.
        size_limit = 20 * os.fstat(file.fileno()).st_size
        unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > size_limit + 2**26 or archive.getinfo(_DOCUMENT).file_size > size_limit + 2**23:
            raise ValueError("it unpacks to far more than its own size")
        text = archive.read(_DOCUMENT)
        version = json.loads(text)["format_version"]
        if type(version) is not int or not 0 < version < 2**16:
            raise ValueError("its format version is no version number")
        if version != FORMAT_VERSION:
            raise ModelFileError(
                f"{path} has model format version {version!r}, and this release reads version {FORMAT_VERSION}. "
                "Upgrade somatlas to open it."
            )
        unread = set(archive.namelist())

        def restore_array(node: State) -> State | np.ndarray:
            if list(node) != ["$array"]:
                return node
            unread.remove(node["$array"])
            return _read_array(archive, node["$array"])

        return json.loads(text, object_hook=restore_array, parse_int=_parse_integer)["model"]


@contextmanager
def report_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn whatever a damaged file makes its reader raise into one `ModelFileError` that names the file."""
    try:
        yield
    except (ModelFileError, MemoryError):
        raise
    except Exception as error:  # zipfile, its codecs, NumPy's parser of headers and Polars each have their own
        cause = str(error)
        if isinstance(error, KeyError):
            cause = f"it lacks an entry ({error.args[0]})"
        elif isinstance(error, AttributeError | TypeError):
            cause = f"an entry has the wrong type ({error})"
        cause = cause if len(cause) <= _LONGEST_CAUSE else f"{cause[:_LONGEST_CAUSE]}..."
        raise ModelFileError(f"{path} is damaged or is not a somatlas model file: {cause}") from error


def _parse_integer(digits: str) -> int:
    if len(digits) > sys.float_info.max_10_exp:
        raise ValueError(f"it holds a number of {len(digits):,} digits")
    return int(digits)


def _read_array(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as stream:
        np.lib.format.read_magic(stream)
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        if dtype.kind not in _NUMERIC_KINDS:
            raise ValueError(f"{member} is not a numeric array")
        size = archive.getinfo(member).file_size - stream.tell()
        if math.prod(shape) * dtype.itemsize != size or (not size and max(shape) > _LONGEST_EMPTY):
            raise ValueError(f"{member} does not have the size that its header states")
        stream.seek(0)
        return np.lib.format.read_array(stream, allow_pickle=False)


def _is_archive(path: str | os.PathLike[str]) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _DOCUMENT in archive.namelist()
    except zipfile.BadZipFile:
        return False
