"""The map files of Databionic ESOM and Somoclu: codebook (`.wts`), best matches (`.bm`) and U-matrix (`.umx`)."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from somatlas.errors import InputError, Parameter
from somatlas.grid import FittedMap, Grid
from somatlas.io.exchange import esom
from somatlas.io.exchange.codebook import Codebook, check_codebook
from somatlas.io.exchange.lines import Line, Lines, StrPath, parse_file
from somatlas.io.exchange.writing import check_integers, check_matrix, format_rows, write_lines
from somatlas.io.words import quoted

_SHAPE = "the map's rows and columns"
_FROM_ZERO = "# Rows and columns count from 0"
_FROM_ONE = "# Rows and columns count from 1"


@dataclass(eq=False)
class BmFile:
    """The content of a `.bm` file.

    Attributes
    ----------
    units : ndarray of shape (n,)
        Each row's best-matching unit, as `predict` gives it: ``row * n_cols + col``, from 0.
    shape : (int, int)
    keys : ndarray of shape (n,)
    wrap : {None, "torus"}
    base : {0, 1}
        What the file counts its rows and columns from.
    """

    units: np.ndarray
    shape: tuple[int, int]
    keys: np.ndarray
    wrap: str | None
    base: int

    def of(self, keys: ArrayLike) -> np.ndarray:
        """Return the units of some rows.

        Parameters
        ----------
        keys : array of int
            The rows' keys, such as those of a `LrnFile`.
        """
        return self.units[esom.find_keys(keys, self.keys)]


def read_wts(path: StrPath, *, encoding: str | None = None) -> Codebook:
    """Read a codebook of ESOM or Somoclu.

    The format has no field for hexagons, and Somoclu leaves out the one for a torus. For such maps, pass `topology`
    or `wrap` to `Codebook.to_map`. They do not change any row's best-matching unit.

    Parameters
    ----------
    path : str or Path
    encoding : str, optional
        By default it is detected.
    """
    return parse_file(_parse_wts, path, encoding)


def read_bm(path: StrPath, *, base: int | None = None, encoding: str | None = None) -> BmFile:
    """Read each row's best-matching unit.

    Parameters
    ----------
    path : str or Path
    base : {0, 1}, optional
        What the file counts rows and columns from: 0 in ESOM's Java tools and Somoclu, 1 in its R packages. It is
        needed only if no row lies on an edge of the map that would tell.
    encoding : str, optional
    """
    if base is not None:
        _check_base(base)
    return parse_file(partial(_parse_bm, base=base), path, encoding)


def read_umx(path: StrPath, *, encoding: str | None = None) -> np.ndarray:
    """Read a U-matrix, as an array of shape (n_rows, n_cols).

    Parameters
    ----------
    path : str or Path
    encoding : str, optional
        By default it is detected.
    """
    return parse_file(_parse_umx, path, encoding)


def write_wts(path: StrPath, som: Codebook | FittedMap, *, force: bool = False) -> None:
    """Write a map for ESOM or Somoclu.

    Parameters
    ----------
    path : str or Path
    som : fitted map or Codebook
        It must be rectangular, flat or a torus, and plain Euclidean: the format has no way to say otherwise.
    force : bool, default=False
        Replace a file at `path`.
    """
    codebook = check_codebook(som)
    if codebook.topology == "hexagonal":
        raise InputError(
            "A .wts file cannot say that a map is hexagonal, so its reader would take the wrong units for neighbours. "
            'Use write_cod, train with topology="rectangular", '
            'or write Codebook(som.codebook_, som.grid_.shape, "rectangular") to store the units all the same.'
        )
    n_features = codebook.values.shape[1]
    header = [_format_shape(codebook.shape, codebook.wrap), esom.format_header(n_features)]
    if codebook.names is not None:
        header += [esom.format_header(*[esom.DATA] * n_features), esom.format_header(*codebook.names)]
    write_lines(path, header, format_rows(codebook.values, "\t"), force)


def write_bm(
    path: StrPath,
    units: ArrayLike,
    shape: tuple[int, int],
    *,
    keys: ArrayLike | None = None,
    wrap: str | None = None,
    base: int = 0,
    force: bool = False,
) -> None:
    """Write each row's best-matching unit.

    Parameters
    ----------
    path : str or Path
    units, shape, keys, wrap, base
        As in `BmFile`. By default the keys count from 1, as those of `write_lrn` do.
    force : bool, default=False
        Replace a file at `path`.
    """
    _check_base(base)
    grid, units = Grid(shape), check_integers(units, np.size(units), "units")
    key_cells = esom.format_keys(keys, len(units))
    if (outside := (units < 0) | (units >= grid.n_units)).any():
        raise InputError(
            f"Row {outside.argmax()} has unit {units[outside][0]}, which is not on a map of {grid.n_units:,} units. "
            "If it could not be placed, write only the other rows, with their keys."
        )
    cells = np.stack(np.divmod(units, grid.shape[1]), 1) + base
    # Somoclu's Python reader fails on a comment, so there is one only where the file would be in doubt.
    note = [] if _infer_base(cells, grid.shape) == base else [(_FROM_ZERO, _FROM_ONE)[base]]
    header = [*note, _format_shape(grid.shape, wrap), esom.format_header(len(units))]
    write_lines(path, header, key_cells + "\t" + format_rows(cells, "\t"), force)


def write_umx(path: StrPath, heights: ArrayLike, *, force: bool = False) -> None:
    """Write a U-matrix for ESOM.

    Parameters
    ----------
    path : str or Path
    heights : array of shape (n_rows, n_cols)
    force : bool, default=False
        Replace a file at `path`.
    """
    matrix, _ = check_matrix(heights, None)
    write_lines(path, [esom.format_header(*matrix.shape)], format_rows(matrix, "\t"), force)


def _parse_wts(lines: Lines) -> Codebook:
    header, rows = esom.split_header(lines, 2, 4, f"{_SHAPE}, the number of features, and any types and names")
    shape, wrap = _parse_shape(header[0])
    width = header[1].parse_count("the number of features")
    fields = rows.fields()
    rows.require_count(shape[0] * shape[1], header[0], "unit")
    rows.require_width(fields, width, header[1])
    described, types = header[2:], [esom.DATA] * width
    if len(described) == 2 or (described and {*described[0].fields()} <= {esom.DATA, esom.IGNORED, esom.KEY}):
        types = esom.parse_types(described.pop(0))
        if len(types) != width:
            raise header[2].error(f"has {len(types):,} types, but line {header[1].number} calls for {width:,}")
    titles = esom.parse_names(described[0], width) if described else None
    data = [i for i, kind in enumerate(types) if kind == esom.DATA]
    values = rows.parse_floats(fields.list.gather(data), len(data), None)
    return Codebook(values, shape, "rectangular", wrap, names=titles and [titles[i] for i in data])


def _parse_bm(lines: Lines, base: int | None) -> BmFile:
    header, rows = esom.split_header(lines, 2, 2, f"{_SHAPE}, and the number of rows")
    shape, wrap = _parse_shape(header[0])
    fields = rows.fields()
    rows.require_count(header[1].parse_count("the number of rows"), header[1], "row")
    rows.require_width(fields, 3, "a key, a row and a column are")
    keys = esom.parse_keys(rows, fields.list.get(0))
    cells = np.stack([rows.parse_integers(fields.list.get(i), what) for i, what in ((1, "row"), (2, "column"))], 1)
    if base is None:
        base = {_FROM_ZERO: 0, _FROM_ONE: 1}.get(lines[0].text, _infer_base(cells, shape))
    if base is None and keys.min() == 0:  # Somoclu counts everything from 0
        base = 0
    if base is None and (cells < shape).all() and cells.min() > 0:
        raise InputError(
            "No row lies on an edge that would tell whether rows and columns count from 0 or from 1. Pass ",
            Parameter("base", 0),
            " for a file from ESOM's Java tools or Somoclu, or base=1 for one from R.",
        )
    base = base or 0
    if (outside := ((cells < base) | (cells - base >= shape)).any(axis=1)).any():
        row, col = cells[outside.argmax()]
        raise rows[outside.argmax()].error(
            f"has row {row} and column {col}, outside a map of {shape[0]}x{shape[1]} counted from {base}"
        )
    return BmFile((cells - base) @ [shape[1], 1], shape, keys, wrap, base)


def _parse_umx(lines: Lines) -> np.ndarray:
    (header,), rows = esom.split_header(lines, 1, 1, _SHAPE)
    (n_rows, n_cols), _ = _parse_shape(header)
    fields = rows.fields()
    rows.require_count(n_rows, header, "row")
    rows.require_width(fields, n_cols, header)
    return rows.parse_floats(fields, n_cols, esom.MISSING_CODES)


def _infer_base(cells: np.ndarray, shape: tuple[int, int]) -> int | None:
    return 0 if (cells == 0).any() else 1 if (cells == shape).any() else None


def _check_base(base: int) -> None:
    if base not in (0, 1):
        raise InputError(Parameter("base"), f" must be 0 or 1; got {base!r}.")


def _parse_shape(line: Line) -> tuple[tuple[int, int], str | None]:
    fields = line.fields()
    if len(fields) < 2 or fields[2:] not in ([], ["0"], ["1"]):
        raise line.error(f"has {quoted(line.text)} in place of {_SHAPE}, and perhaps 0 for flat or 1 for a torus")
    shape = line.parse_integer(fields[0], "the map's rows"), line.parse_integer(fields[1], "the map's columns")
    if shape[0] * shape[1] >= 2**31:
        raise line.error(f"describes a map of {shape[0] * shape[1]:,} units, and the limit is {2**31 - 1:,}")
    return shape, "torus" if fields[2:] == ["1"] else None


def _format_shape(shape: tuple[int, int], wrap: str | None) -> str:
    if wrap not in (None, "torus"):
        raise InputError(f"An ESOM map is flat or a torus; the format cannot hold wrap={wrap!r}.")
    return esom.format_header(*shape, int(wrap == "torus"))
