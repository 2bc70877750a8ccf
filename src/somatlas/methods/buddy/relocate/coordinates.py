"""Finding the columns of coordinates by their names, parsing them, and detecting the usual mistakes in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas._core.data.profile import LARGEST_VALUE
from somatlas.atlas.encode.cells import CellReader, Parsed
from somatlas.atlas.encode.columns import NO_FILL, Quantity
from somatlas.atlas.encode.inference import name_words
from somatlas.atlas.encode.missing import Fill
from somatlas.errors import InputError, Message, Parameter
from somatlas.io.tables.numbers import plain_text
from somatlas.io.tables.table import Table
from somatlas.io.words import listed, quoted
from somatlas.methods.buddy.geometry import Geometry, find_invalid_degrees

Pair = tuple[str, str]  # the columns of latitude and longitude, or of x and y
PairOption = str | Sequence[str | Sequence[str]] | None

# These are keyed by whether the coordinates are spherical.
_WORDS = {
    True: (
        {"lat", "latitude", "latitud", "latitudine", "breitengrad"},
        {"lon", "lng", "long", "longitude", "longitud", "longitudine", "längengrad"},
    ),
    False: ({"x", "xcoord", "easting", "eastings"}, {"y", "ycoord", "northing", "northings"}),
}
_KIND_NAMES = {True: "latitude and longitude", False: "x and y"}
_EXAMPLES = {True: Parameter("latlon", "LAT,LON"), False: Parameter("xy", "X,Y")}

_NUMBER = r"[0-9]+(?:[.,][0-9]+)?"
_ANGLE = (
    rf"^(?<before>[NSEW])? ?(?<sign>[-+])?(?<degrees>{_NUMBER}) ?(?:[°:] ?)?"
    rf"(?:\b(?<minutes>{_NUMBER}) ?(?:['\u2032:] ?)?(?:\b(?<seconds>{_NUMBER}) ?(?:[\"\u201d]|['\u2032]{{2}})?)?)?"
    r" ?(?<after>[NSEW])?$"
)
_BARE_NUMBER = r"^[-+0-9., ]*(?:[eE][-+]?[0-9]+)?$"
_DEGREE_FILLS = (Fill(bounds=(-90, 90)), Fill(bounds=(-180, 180)))  # any number in range is real, even 99 or -99.9
_HEMISPHERES = (("N", "S"), ("E", "W"))
_LENGTHS = {  # each spelling of a unit, with its symbol
    "mm": "mm",
    "cm": "cm",
    **dict.fromkeys(("m", "meter", "meters", "metre", "metres"), "m"),
    **dict.fromkeys(("km", "kilometer", "kilometers", "kilometre", "kilometres"), "km"),
    **dict.fromkeys(("ft", "feet"), "ft"),
    **dict.fromkeys(("mi", "mile", "miles"), "mi"),
}
_MANY_SITES = 10  # too many to fit the demand much better by chance, when they are swapped
_OPEN_SEA = 4  # degrees around latitude 0 and longitude 0


class CoordinateColumns(NamedTuple):
    spherical: bool
    pairs: list[Pair]  # one for each table
    named: bool  # by the user


def find_columns(tables: dict[str, Table], latlon: PairOption, xy: PairOption) -> CoordinateColumns:
    """Return coordinates of one kind for all `tables`, which are keyed by their role in messages."""
    if latlon and xy:
        both = Parameter("latlon"), " and ", Parameter("xy")
        raise InputError(*both, " do not go together: both tables need coordinates of one kind.")
    if named := latlon or xy:
        return CoordinateColumns(bool(latlon), _resolve_named_pairs(tables, named, bool(latlon)), True)
    kinds = {role: [kind for kind in _WORDS if all(_match_names(table, kind))] for role, table in tables.items()}
    for spherical in _WORDS:
        if all(spherical in possible for possible in kinds.values()):
            pairs = [recognize_pair(table, spherical, role) for role, table in tables.items()]
            return CoordinateColumns(spherical, pairs, False)
    for role, table in tables.items():
        if not kinds[role]:
            examples = Message(_EXAMPLES[True], " or ", _EXAMPLES[False])
            raise _make_absent_error(table, role, ", or ".join(_KIND_NAMES.values()), examples)
    geographic, flat = sorted(tables, key=lambda role: not kinds[role][0])
    raise InputError(
        f"The {geographic} table has latitude and longitude, but the {flat} table has x and y. If those are degrees "
        "too, pass ",
        Parameter("latlon", recognize_pair(tables[flat], False, flat)[::-1]),
        ". If not, convert one table to the other's coordinates.",
    )


def recognize_pair(table: Table, spherical: bool, role: str) -> Pair:
    """Return the one pair of columns whose names say that they are coordinates of this kind."""
    first, second = _match_names(table, spherical)
    kind, example = _KIND_NAMES[spherical], _EXAMPLES[spherical]
    if not first or not second or first == second:
        raise _make_absent_error(table, role, kind, example)
    if len(first) > 1 or len(second) > 1:
        names = listed([quoted(name) for name in (*first, *second)])
        raise InputError(
            f"The {role} table has several columns that may be {kind}: {names}. Choose with ", example, "."
        )
    return first[0], second[0]


def read_coordinates(
    reader: CellReader, pair: Pair, spherical: bool, fills: Sequence[Fill] | None = None
) -> tuple[np.ndarray, Sequence[Fill], str | None]:
    """Return a table's coordinates, (n_rows, 2), each axis's missing-value codes, and their unit of length if any.

    The codes of x and y are inferred, unless `fills` gives them. A row that lacks one coordinate is all NaN.
    """
    columns = [Quantity(name) for name in pair]
    for axis, fill in enumerate(_DEGREE_FILLS if spherical else fills or ()):
        columns[axis] = Quantity(pair[axis], fill_values=fill.values, fill_bounds=fill.bounds)
    values, fills, units = zip(*(_read_axis(reader, columns[axis], axis, spherical) for axis in (0, 1)), strict=True)
    coordinates = np.column_stack(values)
    unit = check_same_unit(dict(zip(map(quoted, pair), units, strict=True)))
    if spherical and (invalid := find_invalid_degrees(coordinates)):
        row, axis, problem = invalid
        if np.nanmedian(np.abs(coordinates[:, axis])) > 360:
            problem = Message(problem, " If these are not degrees, pass ", Parameter("xy", pair[::-1]), ".")
        raise InputError(f"The column {quoted(pair[axis])} has {reader.cell(pair[axis], row)}, ", problem)
    if (np.abs(coordinates) > LARGEST_VALUE).any():
        row, axis = divmod(int(np.nanargmax(np.abs(coordinates))), 2)
        raise InputError(f"The column {quoted(pair[axis])} has {reader.cell(pair[axis], row)}, which is too large.")
    coordinates[np.isnan(coordinates).any(1)] = np.nan
    return coordinates, fills, unit


def check_same_unit(units: dict[str, str | None]) -> str | None:
    """Return the one unit of length among those that some tables or columns name."""
    named = {owner: unit for owner, unit in units.items() if unit}
    if len(set(named.values())) > 1:
        which = ", but ".join(f"{owner} is in {unit}" for owner, unit in named.items())
        raise InputError(f"The coordinates need one unit: {which}. Convert one of them.")
    return next(iter(named.values()), None)


def detect_swapped_axes(geometry: Geometry, sites: np.ndarray, demand: np.ndarray) -> tuple[float, float] | None:
    """Return the median distance from a site to the demand, as given and with axes swapped, if that is far less."""
    sites, demand = (coordinates[:: 1 + len(coordinates) // 2000] for coordinates in (sites, demand))
    points = geometry.to_positions(demand)
    extent = np.quantile(geometry.measure(points, points[len(points) // 2]), 0.9)

    def measure(sites: np.ndarray, demand: np.ndarray) -> float:
        if geometry.spherical and (find_invalid_degrees(sites) or find_invalid_degrees(demand)):
            return np.inf
        _, distances = geometry.find_nearest(geometry.to_positions(sites), geometry.to_positions(demand), 1, 1)
        return float(np.median(distances))

    given = measure(sites, demand)
    swapped = min(measure(sites[:, ::-1], demand), measure(sites, demand[:, ::-1]))
    # Where latitude and longitude are alike, as in Egypt, swapped sites are still amid the demand.
    conclusive = given > extent / 4 or len(np.unique(sites, axis=0)) >= _MANY_SITES
    return (given * geometry.scale, swapped * geometry.scale) if conclusive and given > 10 * swapped else None


def drop_null_island(reader: CellReader, degrees: np.ndarray, sites: np.ndarray) -> None:
    """Put NaN for the (0, 0) that a geocoder writes where it fails, if the others have decimals and lie far from it."""
    zeros = (degrees == 0).all(1)
    if not zeros.any():
        return
    others = np.r_[degrees, sites]
    others = others[np.abs(others).max(1) > 0]  # which drops NaN too
    most_have_decimals = 2 * (others % 1).all(1).sum() > max(len(others), 10)
    if most_have_decimals and np.abs(others).max(1).min() > _OPEN_SEA:
        degrees[zeros] = np.nan
        rows = reader.table.places(np.flatnonzero(zeros))
        reader.notes.append(f"Latitude 0 and longitude 0 is far out at sea, so it counts as no place: {rows}.")


def _match_names(table: Table, spherical: bool) -> list[list[str]]:
    """Return for each axis the columns that are called by one of its words, or else those with one in their names."""
    words_of = {name: set(name_words(name)) for name in table.names if "som" not in name_words(name)}
    axes = []
    for wanted in _WORDS[spherical]:
        exact = [name for name, words in words_of.items() if words <= wanted]
        clear = [name for name, words in words_of.items() if words & wanted - {"long"}]
        axes.append(exact or clear or [name for name, words in words_of.items() if words & wanted])
    return axes


def _make_absent_error(table: Table, role: str, kind: str, example: str | Parameter) -> InputError:
    names = listed([quoted(name) for name in table.names], 12)
    return InputError(f"The {role} table has no columns called {kind}. It has {names}. Name them with ", example, ".")


def _resolve_named_pairs(tables: dict[str, Table], option: PairOption, spherical: bool) -> list[Pair]:
    """Find the columns "a,b" or ("a", "b") in each table that has them. Of two such pairs, each table has its own."""
    parameter = Parameter(_EXAMPLES[spherical].name)
    several = isinstance(option, Sequence) and all(not isinstance(part, str) or "," in part for part in option)
    entries = list(option or ()) if several else [option]
    parts = [entry.split(",") if isinstance(entry, str) else entry for entry in entries]
    named = [[str(name).strip() for name in part] if isinstance(part, Sequence) else [] for part in parts]
    if len(named) > 2 or any(len(pair) != 2 for pair in named):
        raise InputError(parameter, " takes two column names with a comma between them, once or for each table.")
    present = [None not in map(table.find, named[0]) for table in tables.values()]
    pairs = []
    for i, (role, table) in enumerate(tables.items()):
        if len(named) == 1 and any(present) and not present[i]:
            pairs.append(recognize_pair(table, spherical, role))
            continue
        purpose = Message(parameter, f" in the {role} table")
        first, second = (table.require(name, purpose) for name in named[i % len(named)])
        if first == second:
            raise InputError(parameter, f" names the column {quoted(first)} twice.")
        pairs.append((first, second))
    return pairs


def _read_axis(reader: CellReader, column: Quantity, axis: int, spherical: bool) -> tuple[np.ndarray, Fill, str | None]:
    """Return one coordinate of each row, (n_rows,), its missing-value codes, and any unit in its cells or header."""
    name = column.name
    parsed = reader.parse(column)
    fill = Fill(parsed.column.fill_values, parsed.column.fill_bounds or NO_FILL)
    # As a unit or a flag, the S of "33.9 S" would be lost. And 48,857 degrees is never forty-eight thousand.
    unusual = len(parsed.strays) or parsed.column.unit or parsed.doubt or (np.abs(parsed.values) > 360).any()
    if spherical and (unusual or parsed.notes) and reader.table.cells(name).dtype == pl.String:
        text = plain_text(reader.table.cells(name))
        is_bare = text.str.contains(_BARE_NUMBER).fill_null(True).to_numpy()
        if unusual or not is_bare.all():
            present = ~np.isnan(parsed.values)
            present[parsed.strays] = True
            values = np.where(present, _parse_angles(reader, text, name, axis), np.nan)
            values = np.where(np.isnan(values) & is_bare, parsed.values, values)
            parsed = Parsed(column, values, np.flatnonzero(present & np.isnan(values)))
    if len(parsed.strays) > max(1, parsed.n_read) or (len(parsed.strays) and not parsed.n_read):
        raise InputError(reader.stray_report(parsed), ".")
    words = [] if spherical else [(parsed.column.unit or "").lower(), *name_words(name)]
    return reader.accept(parsed), fill, next((_LENGTHS[word] for word in words if word in _LENGTHS), None)


def _parse_angles(reader: CellReader, text: pl.Series, name: str, axis: int) -> np.ndarray:
    """Read cells such as ``33.9 S``, ``W 70.6°`` and ``48°51'24"N``. Any other is NaN."""
    # The masculine ordinal is often typed for a degree sign, and its plain form is an o.
    parts = text.str.replace("deg|[do]", "°").str.extract_groups(_ANGLE).struct.unnest()
    side = parts.select(pl.coalesce("before", "after")).to_series()
    if len(wrong := side.is_in(_HEMISPHERES[1 - axis]).arg_true()):
        wanted, other = ("longitude", "latitude") if axis else ("latitude", "longitude")
        raise InputError(
            f"The column {quoted(name)} should hold the {wanted}, but {reader.cell(name, wrong[0])} is a {other}. "
            "Latitude and longitude may be swapped."
        )
    degrees, minutes, seconds = (
        parts[part].str.replace(",", ".", literal=True).cast(pl.Float64).to_numpy()
        for part in ("degrees", "minutes", "seconds")
    )
    minus = (parts["sign"] == "-").fill_null(False).to_numpy()
    north_or_east, south_or_west = ((side == letter).fill_null(False).to_numpy() for letter in _HEMISPHERES[axis])
    invalid = (minutes >= 60) | (seconds >= 60) | ((minutes >= 0) & (degrees % 1 > 0)) | (minus & north_or_east)
    size = degrees + np.nan_to_num(minutes) / 60 + np.nan_to_num(seconds) / 3600
    return np.where(invalid, np.nan, np.where(minus | south_or_west, -size, size))
