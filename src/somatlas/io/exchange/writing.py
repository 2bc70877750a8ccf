"""What the writers share: checks on what they are given, numbers as text, and the file itself."""

from collections.abc import Iterable, Sequence, Sized
from pathlib import Path

import narwhals as nw
import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from somatlas.errors import InputError
from somatlas.io.exchange.lines import StrPath
from somatlas.io.output.atomic import atomic_path
from somatlas.io.words import MISSING, counted, quoted


def check_matrix(values: ArrayLike, names: Sequence[str] | None) -> tuple[np.ndarray, list[str] | None]:
    """`values` as floats, and `names` or else those of its columns."""
    frame = nw.from_native(values, eager_only=True, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        for name, kind in frame.schema.items():
            if not (kind.is_numeric() or kind == nw.Boolean):
                raise InputError(f"Column {quoted(name)} holds {kind} values, and only numbers can be written.")
        names, values = frame.columns if names is None else names, frame.select(nw.all().cast(nw.Float64)).to_numpy()
    matrix = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"Expected a matrix with at least one row and one column; got shape {matrix.shape}.")
    if np.isinf(matrix).any():
        raise InputError(f"Row {np.isinf(matrix).any(axis=1).argmax()} holds infinity. Write NaN if it is missing.")
    if names is not None:
        require_length(names, matrix.shape[1], "names", "column")
    return matrix, None if names is None else [str(name) for name in names]


def check_integers(values: ArrayLike, count: int, name: str) -> np.ndarray:
    given = np.asarray(values)
    require_length(given, count, name, "row")
    if given.dtype.kind not in "biuf" or not (np.abs(given) < 2**63).all() or (given % 1).any():
        raise InputError(f"{name} must be whole numbers.")
    return given.astype(np.int64)


def is_missing(value: object) -> bool:
    """Whether it is None, NaN or another library's stand-in for no value. Text never is."""
    return not isinstance(value, str) and str(value).lower() in MISSING


def require_length(items: Sized, count: int, name: str, noun: str) -> None:
    if isinstance(items, str) or len(items) != count:
        raise InputError(f"{name} must have one entry for each of the {counted(count, noun)}.")


def format_rows(values: np.ndarray, separator: str, missing: str = "NaN") -> pl.Series:
    """A line for each row, with the fewest digits that read back as the same numbers."""
    cells = pl.Series(values.ravel(), nan_to_null=True).cast(pl.String).fill_null(missing)
    return cells.reshape(values.shape).arr.join(separator)


def write_lines(path: StrPath, header: Iterable[str], rows: Iterable[str], force: bool) -> None:
    """Write a file whole or not at all. These formats cannot say who wrote them, so none is replaced unasked."""
    content, target = "\n".join([*header, *rows, ""]).encode(), Path(path)
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{path} exists and is not a plain file.")
    size = target.stat().st_size if target.exists() else 0
    if size and not force and (size != len(content) or target.read_bytes() != content):
        raise FileExistsError(f"{path} exists. Pass force=True to replace it.")
    with atomic_path(path) as draft:
        draft.write_bytes(content)
