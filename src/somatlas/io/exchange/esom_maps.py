"""The map files of Databionic ESOM and Somoclu: codebook (`.wts`), best matches (`.bm`) and U-matrix (`.umx`)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from somatlas.grid import Grid
from somatlas.io.exchange import esom
from somatlas.io.exchange.codebook import Codebook, codebook_of
from somatlas.io.exchange.lines import Line, Lines, StrPath, read_with
from somatlas.io.exchange.writing import as_integers, as_matrix, spelled, write_lines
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
        Each row's winner as `predict` gives it: ``row * n_cols + col``, from 0.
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

    def of(self, keys: Any) -> np.ndarray:
        """The units of the rows with these keys, such as those of a `LrnFile`."""
        return self.units[esom.rows_with(keys, self.keys)]


def read_wts(path: StrPath, *, encoding: str | None = None) -> Codebook:
    """Read a codebook of ESOM or Somoclu.

    The format has no field for hexagons, and Somoclu leaves out the one for a torus. For such maps, pass `topology`
    or `wrap` to `Codebook.to_map`. They do not change any row's winner.

    Examples
    --------
    >>> som = read_wts("Hepta.wts").to_map(SOM)  # doctest: +SKIP
    """
    return read_with(_parse_wts, path, encoding)


def read_bm(path: StrPath, *, base: int | None = None, encoding: str | None = None) -> BmFile:
    """Read each row's best-matching unit.

    Parameters
    ----------
    path : path
    base : {0, 1}, optional
        What the file counts rows and columns from: 0 in ESOM's Java tools and Somoclu, 1 in its R packages. It is
        needed only if no row lies on an edge of the map that would tell.
    encoding : str, optional

    Examples
    --------
    >>> units = read_bm("Hepta.bm").of(read_lrn("Hepta.lrn").keys)  # doctest: +SKIP
    """
    if base is not None:
        _check_base(base)
    return read_with(partial(_parse_bm, base=base), path, encoding)


def read_umx(path: StrPath, *, encoding: str | None = None) -> np.ndarray:
    """Read a U-matrix, as an array of shape (n_rows, n_cols).

    Examples
    --------
    >>> read_umx("Hepta.umx").shape  # doctest: +SKIP
    (50, 82)
    """
    return read_with(_parse_umx, path, encoding)


def write_wts(path: StrPath, som: Any, *, force: bool = False) -> None:
    """Write a map for ESOM or Somoclu.

    Parameters
    ----------
    path : path
    som : fitted map or Codebook
        It must be rectangular, flat or a torus, and plain Euclidean: the format has no way to say otherwise.
    force : bool, default=False
        Replace a file at `path`.

    Examples
    --------
    >>> write_wts("iris.wts", SOM(topology="rectangular").fit(X))  # doctest: +SKIP
    """
    codebook = codebook_of(som)
    if codebook.topology == "hexagonal":
        raise ValueError(
            "A .wts file cannot say that a map is hexagonal, so its reader would take the wrong units for neighbours. "
            'Use write_cod, train with topology="rectangular", '
            'or write Codebook(som.codebook_, som.grid_.shape, "rectangular") to store the units all the same.'
        )
    n_features = codebook.values.shape[1]
    header = [_shape_line(codebook.shape, codebook.wrap), esom.header_line(n_features)]
    if codebook.names is not None:
        header += [esom.header_line(*[esom.DATA] * n_features), esom.header_line(*codebook.names)]
    write_lines(path, header, spelled(codebook.values, "\t"), force)


def write_bm(
    path: StrPath,
    units: Any,
    shape: tuple[int, int],
    *,
    keys: Any = None,
    wrap: str | None = None,
    base: int = 0,
    force: bool = False,
) -> None:
    """Write each row's best-matching unit.

    Parameters
    ----------
    path : path
    units, shape, keys, wrap, base
        As in `BmFile`. By default the keys count from 1, as those of `write_lrn` do.
    force : bool, default=False
        Replace a file at `path`.

    Examples
    --------
    >>> write_bm("iris.bm", som.predict(X), som.grid_.shape)  # doctest: +SKIP
    """
    _check_base(base)
    grid, units = Grid(shape), as_integers(units, np.size(units), "units")
    key_cells = esom.key_cells(keys, len(units))
    if (outside := (units < 0) | (units >= grid.n_units)).any():
        raise ValueError(
            f"Row {outside.argmax()} has unit {units[outside][0]}, which is not on a map of {grid.n_units:,} units. "
            "If it could not be placed, write only the other rows, with their keys."
        )
    places = np.stack(np.divmod(units, grid.shape[1]), 1) + base
    # Somoclu's Python reader fails on a comment, so there is one only where the file would be in doubt.
    note = [] if _evident_base(places, grid.shape) == base else [(_FROM_ZERO, _FROM_ONE)[base]]
    header = [*note, _shape_line(grid.shape, wrap), esom.header_line(len(units))]
    write_lines(path, header, key_cells + "\t" + spelled(places, "\t"), force)


def write_umx(path: StrPath, heights: Any, *, force: bool = False) -> None:
    """Write a U-matrix, or any other array of shape (n_rows, n_cols). With `force`, replace a file at `path`.

    Examples
    --------
    >>> write_umx("iris.umx", som.u_matrix())  # doctest: +SKIP
    """
    matrix, _ = as_matrix(heights, None)
    write_lines(path, [esom.header_line(*matrix.shape)], spelled(matrix, "\t"), force)


def _parse_wts(lines: Lines) -> Codebook:
    header, rows = esom.header_and_rows(lines, 2, 4, f"{_SHAPE}, the number of features, and any types and names")
    shape, wrap = _parse_shape(header[0])
    width, fields = header[1].whole_number(esom.only_field(header[1]), "the number of features"), rows.fields()
    rows.require_count(shape[0] * shape[1], header[0], "unit")
    rows.require_width(fields, width, header[1])
    described, types = header[2:], [esom.DATA] * width
    if len(described) == 2 or (described and {*described[0].fields()} <= {esom.DATA, esom.IGNORED, esom.KEY}):
        types = esom.column_types(described.pop(0))
        if len(types) != width:
            raise header[2].fault(f"has {len(types):,} types, but line {header[1].number} calls for {width:,}")
    titles = esom.column_names(described[0], width) if described else None
    data = [i for i, kind in enumerate(types) if kind == esom.DATA]
    values = rows.numbers_in(fields.list.gather(data), len(data), None)
    return Codebook(values, shape, "rectangular", wrap, names=titles and [titles[i] for i in data])


def _parse_bm(lines: Lines, base: int | None) -> BmFile:
    header, rows = esom.header_and_rows(lines, 2, 2, f"{_SHAPE}, and the number of rows")
    (shape, wrap), fields = _parse_shape(header[0]), rows.fields()
    rows.require_count(header[1].whole_number(esom.only_field(header[1]), "the number of rows"), header[1], "row")
    rows.require_width(fields, 3, "a key, a row and a column are")
    keys = esom.parse_keys(rows, fields.list.get(0))
    places = np.stack([rows.whole_numbers_in(fields.list.get(i), what) for i, what in ((1, "row"), (2, "column"))], 1)
    if base is None:
        base = {_FROM_ZERO: 0, _FROM_ONE: 1}.get(lines[0].text, _evident_base(places, shape))
    if base is None and keys.min() == 0:  # Somoclu counts everything from 0
        base = 0
    if base is None and (places < shape).all() and places.min() > 0:
        raise ValueError(
            "No row lies on an edge that would tell whether rows and columns count from 0 or from 1. "
            "Pass base=0 for a file from ESOM's Java tools or Somoclu, or base=1 for one from R."
        )
    base = base or 0
    if (outside := ((places < base) | (places - base >= shape)).any(axis=1)).any():
        row, col = places[outside.argmax()]
        raise rows[outside.argmax()].fault(
            f"has row {row} and column {col}, outside a map of {shape[0]}x{shape[1]} counted from {base}"
        )
    return BmFile((places - base) @ [shape[1], 1], shape, keys, wrap, base)


def _parse_umx(lines: Lines) -> np.ndarray:
    (header,), rows = esom.header_and_rows(lines, 1, 1, _SHAPE)
    ((n_rows, n_cols), _), fields = _parse_shape(header), rows.fields()
    rows.require_count(n_rows, header, "row")
    rows.require_width(fields, n_cols, header)
    return rows.numbers_in(fields, n_cols, esom.GAPS)


def _evident_base(places: np.ndarray, shape: tuple[int, int]) -> int | None:
    return 0 if (places == 0).any() else 1 if (places == shape).any() else None


def _check_base(base: int) -> None:
    if base not in (0, 1):
        raise ValueError(f"base must be 0 or 1; got {base!r}.")


def _parse_shape(line: Line) -> tuple[tuple[int, int], str | None]:
    fields = line.fields()
    if len(fields) < 2 or fields[2:] not in ([], ["0"], ["1"]):
        raise line.fault(f"has {quoted(line.text)} in place of {_SHAPE}, and perhaps 0 for flat or 1 for a torus")
    shape = line.whole_number(fields[0], "the map's rows"), line.whole_number(fields[1], "the map's columns")
    if shape[0] * shape[1] >= 2**31:
        raise line.fault(f"describes a map of {shape[0] * shape[1]:,} units, and the limit is {2**31 - 1:,}")
    return shape, "torus" if fields[2:] == ["1"] else None


def _shape_line(shape: tuple[int, int], wrap: str | None) -> str:
    if wrap not in (None, "torus"):
        raise ValueError(f"An ESOM map is flat or a torus; the format cannot hold wrap={wrap!r}.")
    return esom.header_line(*shape, int(wrap == "torus"))
