"""Somoclu's own input: rows of plain numbers, or of ``index:value`` pairs counted from 0."""

from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, issparse

from somatlas.errors import InputError
from somatlas.io.exchange.lines import Lines, StrPath, parse_file
from somatlas.io.exchange.writing import check_matrix, format_rows, write_lines
from somatlas.io.words import quoted


def read_somoclu(path: StrPath, *, encoding: str | None = None) -> np.ndarray | csr_array:
    """Read a Somoclu input file as an array, or as a CSR array if it holds ``index:value`` pairs.

    Parameters
    ----------
    path : str or Path
    encoding : str, optional
        By default it is detected.
    """
    return parse_file(_parse, path, encoding, _parse_regular)


def write_somoclu(path: StrPath, values: ArrayLike, *, force: bool = False) -> None:
    """Write an input file for Somoclu.

    Parameters
    ----------
    path : str or Path
    values : array or sparse matrix of shape (n, n_features)
        Sparse rows are written as ``index:value`` pairs. Somoclu has no missing values, so NaN is refused.
    force : bool, default=False
        Replace a file at `path`.
    """
    write_lines(path, [], _format_pairs(values) if issparse(values) else _format_dense(values), force)


def _parse_regular(start: Lines, values: np.ndarray) -> np.ndarray | None:
    return values if len(start.without_comments()) == 1 else None


def _parse(lines: Lines) -> np.ndarray | csr_array:
    lines = lines.without_comments()
    if not len(lines):
        raise InputError("It has no rows.")
    fields = lines.fields()
    if ":" not in lines[0].text:
        width = len(lines[0].fields())
        lines.require_width(fields, width, lines[0])
        return lines.parse_floats(fields, width, missing=())

    rows = np.repeat(np.arange(len(lines)), fields.list.len().to_numpy())
    pairs = Lines(fields.explode(empty_as_null=False), lines.numbers[rows])
    wrong = ~pairs.texts.str.contains(r"^[0-9]{1,9}:[^:]+$").to_numpy()
    if wrong.any():
        pair = pairs[wrong.argmax()]
        raise pair.error(f"has {quoted(pair.text)} where a pair such as 3:0.5 must be")
    halves = pairs.texts.str.split(":")
    columns = pairs.parse_integers(halves.list.first(), "index")
    matrix = csr_array((pairs.parse_floats(halves.list.tail(1), 1, missing=None)[:, 0], (rows, columns)))
    if matrix.nnz < len(rows):  # SciPy has added up two values of one cell
        row = (np.diff(matrix.indptr) < np.bincount(rows)).argmax()
        raise lines[row].error("has an index twice")
    return matrix


def _format_dense(values: ArrayLike) -> pl.Series:
    matrix, _ = check_matrix(values, None)
    _check_readable(matrix.ravel(), np.arange(len(matrix)) * matrix.shape[1])
    return format_rows(matrix, " ")


def _check_readable(values: np.ndarray, row_starts: np.ndarray) -> None:
    """Somoclu skips the rest of a line at a value that is no float32, and silently fills it from the next line."""
    unreadable = ~(np.abs(values) <= np.finfo(np.float32).max)
    if unreadable.any():
        row, value = np.searchsorted(row_starts, unreadable.argmax(), "right") - 1, values[unreadable.argmax()]
        if np.isnan(value):
            raise InputError(f"Row {row} has a missing value, which Somoclu cannot read. Fill it in, or drop the row.")
        raise InputError(f"Row {row} holds {value:g}, which is too large for Somoclu's single precision.")


def _format_pairs(values: ArrayLike) -> list[str]:
    matrix = csr_array(values, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    if matrix.ndim != 2 or not min(matrix.shape) or not np.isfinite(matrix.data).all():
        raise InputError("Sparse rows must be a matrix of finite numbers, with at least one row and one column.")
    _check_readable(matrix.data, matrix.indptr)
    pairs = pl.Series(matrix.indices).cast(pl.String) + ":" + pl.Series(matrix.data).cast(pl.String)
    words = pairs.to_list()
    rows = [words[start:stop] for start, stop in pairwise(matrix.indptr.tolist())]
    # The file has no header, so a zero holds the place of an empty last column, and that of an empty row.
    if matrix.shape[1] - 1 not in matrix.indices:
        rows[0].append(f"{matrix.shape[1] - 1}:0")
    return [" ".join(row) or "0:0" for row in rows]
