"""Somoclu's own input: rows of plain numbers, or of ``index:value`` pairs counted from 0."""

from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array, issparse

from somatlas.io.exchange.lines import Lines, StrPath, read_with
from somatlas.io.exchange.writing import as_matrix, spelled, write_lines
from somatlas.io.words import quoted


def read_somoclu(path: StrPath, *, encoding: str | None = None) -> np.ndarray | csr_array:
    """The rows of a Somoclu input file: an array, or a CSR array if it holds ``index:value`` pairs.

    Blank lines and lines that start with ``#`` are skipped.
    """
    return read_with(_parse, path, encoding)


def write_somoclu(path: StrPath, values: Any, *, force: bool = False) -> None:
    """Write rows for Somoclu: as pairs if they are sparse, and otherwise as plain numbers."""
    write_lines(path, [], _pairs(values) if issparse(values) else spelled(as_matrix(values, None)[0], " "), force)


def _parse(lines: Lines) -> np.ndarray | csr_array:
    lines = lines.where(~lines.comments())
    if not len(lines):
        raise ValueError("It has no rows.")
    fields = lines.fields()
    if ":" not in lines[0].text:
        width = len(lines[0].fields())
        lines.require_width(fields, width, lines[0])
        return lines.numbers_in(fields, width, gaps=())

    rows = np.repeat(np.arange(len(lines)), fields.list.len().to_numpy())
    pairs = Lines(fields.explode(empty_as_null=False), lines.numbers[rows])
    wrong = ~pairs.texts.str.contains(r"^[0-9]{1,9}:[^:]+$").to_numpy()
    if wrong.any():
        pair = pairs[wrong.argmax()]
        raise pair.fault(f"has {quoted(pair.text)} where a pair such as 3:0.5 must be")
    halves = pairs.texts.str.split(":")
    columns = pairs.whole_numbers_in(halves.list.first(), "index")
    matrix = csr_array((pairs.numbers_in(halves.list.tail(1), 1, gaps=None)[:, 0], (rows, columns)))
    if matrix.nnz < len(rows):  # SciPy has added up two values of one cell
        row = (np.diff(matrix.indptr) < np.bincount(rows)).argmax()
        raise lines[row].fault("has an index twice")
    return matrix


def _pairs(values: Any) -> list[str]:
    matrix = csr_array(values, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    if matrix.ndim != 2 or not min(matrix.shape) or not np.isfinite(matrix.data).all():
        raise ValueError("Sparse rows must be a matrix of finite numbers, with at least one row and one column.")
    pairs = pl.Series(matrix.indices).cast(pl.String) + ":" + pl.Series(matrix.data).cast(pl.String)
    words = pairs.to_list()
    rows = [words[start:stop] for start, stop in pairwise(matrix.indptr.tolist())]
    # The file has no header, so a zero holds the place of an empty last column, and that of an empty row.
    if matrix.shape[1] - 1 not in matrix.indices:
        rows[0].append(f"{matrix.shape[1] - 1}:0")
    return [" ".join(row) or "0:0" for row in rows]
