"""Which columns of a table say where its rows lie, and what they say."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from somatlas._core.data.profile import LARGEST_VALUE
from somatlas.atlas.encode.cells import CellReader, Parsed
from somatlas.atlas.encode.columns import Quantity
from somatlas.atlas.encode.inference import name_words
from somatlas.io.tables.numbers import plain_text
from somatlas.io.tables.table import Table
from somatlas.io.words import listed, quoted
from somatlas.methods.buddy.space import Space, degree_fault

Pair = tuple[str, str]
_WORDS = {
    True: (
        {"lat", "latitude", "latitud", "latitudine", "breitengrad"},
        {"lon", "lng", "long", "longitude", "longitud", "longitudine", "längengrad"},
    ),
    False: ({"x", "xcoord", "easting", "eastings"}, {"y", "ycoord", "northing", "northings"}),
}
_OPTIONS = {True: "--latlon", False: "--xy"}
_NUMBER = r"[0-9]+(?:[.,][0-9]+)?"
_ANGLE = (
    rf"^(?<before>[NSEW])? ?(?<sign>[-+])?(?<degrees>{_NUMBER}) ?(?:[°:] ?)?"
    rf"(?:\b(?<minutes>{_NUMBER}) ?(?:['\u2032:] ?)?(?:\b(?<seconds>{_NUMBER}) ?(?:[\"\u201d]|['\u2032]{{2}})?)?)?"
    r" ?(?<after>[NSEW])?$"
)
_HEMISPHERES = (("N", "S"), ("E", "W"))
_LENGTHS = {
    word: words.split()[0]
    for words in (
        *("mm", "cm", "m meter meters metre metres", "km kilometer kilometers kilometre kilometres"),
        *("ft feet", "mi mile miles"),
    )
    for word in words.split()
}
_MANY_SITES = 10  # too many to fit the demand much better by chance, when they are swapped


class Columns(NamedTuple):
    spherical: bool
    pairs: list[Pair]  # for each table: latitude and longitude, or x and y
    named: bool  # by the user


def find_columns(tables: dict[str, Table], latlon: Any, xy: Any) -> Columns:
    """The coordinates of each of `tables`, of one kind. A pair that the user names serves each table that has it."""
    if latlon and xy:
        raise ValueError("--latlon and --xy do not go together: both tables need coordinates of one kind.")
    if latlon or xy:
        spherical = bool(latlon)
        return Columns(spherical, _named_pairs(tables, _pairs(latlon or xy, _OPTIONS[spherical]), spherical), True)
    kinds = {role: [kind for kind in _WORDS if all(_likely(table, kind))] for role, table in tables.items()}
    for spherical in _WORDS:
        if all(spherical in found for found in kinds.values()):
            return Columns(spherical, [recognized(table, spherical, role) for role, table in tables.items()], False)
    for role, table in tables.items():
        if not kinds[role]:
            raise _not_found(table, role, "latitude and longitude, or x and y", "--latlon LAT,LON or --xy X,Y")
    geographic, flat = sorted(tables, key=lambda role: not kinds[role][0])
    y_then_x = ",".join(recognized(tables[flat], False, flat)[::-1])
    raise ValueError(
        f"The {geographic} table has latitude and longitude, but the {flat} table has x and y. If those are degrees "
        f"too, pass --latlon {y_then_x}. If not, convert one table to the other's coordinates."
    )


def recognized(table: Table, spherical: bool, role: str) -> Pair:
    """The one pair of columns whose names say that they are coordinates of this kind."""
    first, second = _likely(table, spherical)
    what, option = ("latitude and longitude", "--latlon LAT,LON") if spherical else ("x and y", "--xy X,Y")
    if not first or not second or first == second:
        raise _not_found(table, role, what, option)
    if len(first) > 1 or len(second) > 1:
        names = listed([quoted(name) for name in (*first, *second)])
        raise ValueError(f"The {role} table has several columns that may be {what}: {names}. Choose with {option}.")
    return first[0], second[0]


def read_coordinates(reader: CellReader, pair: Pair, spherical: bool) -> tuple[np.ndarray, str | None]:
    """The (n, 2) coordinates of a table, and their unit of length if it names one. A row that lacks one is all NaN."""
    values, units = zip(*(_read_axis(reader, name, axis, spherical) for axis, name in enumerate(pair)), strict=True)
    coordinates, unit = np.column_stack(values), common_unit(dict(zip(map(quoted, pair), units, strict=True)))
    if spherical and (fault := degree_fault(coordinates)):
        row, axis, problem = fault
        if np.nanmedian(np.abs(coordinates[:, axis])) > 360:
            problem += f" If these are not degrees, pass --xy {','.join(pair[::-1])}."
        raise ValueError(f"The column {quoted(pair[axis])} has {reader.cell(pair[axis], row)}, {problem}")
    if (np.abs(coordinates) > LARGEST_VALUE).any():
        row, axis = divmod(int(np.nanargmax(np.abs(coordinates))), 2)
        raise ValueError(f"The column {quoted(pair[axis])} has {reader.cell(pair[axis], row)}, which is too large.")
    coordinates[np.isnan(coordinates).any(1)] = np.nan
    return coordinates, unit


def common_unit(units: dict[str, str | None]) -> str | None:
    """The one unit of length among those that some tables or columns name."""
    named = {owner: unit for owner, unit in units.items() if unit}
    if len(set(named.values())) > 1:
        which = ", but ".join(f"{owner} is in {unit}" for owner, unit in named.items())
        raise ValueError(f"The coordinates need one unit: {which}. Convert one of them.")
    return next(iter(named.values()), None)


def seem_swapped(space: Space, sites: np.ndarray, demand: np.ndarray) -> tuple[float, float] | None:
    """If the sites lie far nearer to the demand once one table's columns are swapped: the distances both ways."""
    sites, demand = (some[:: 1 + len(some) // 2000] for some in (sites, demand))
    points = space.places(demand)
    extent = np.quantile(space.between(points, points[len(points) // 2]), 0.9)

    def apart(some: np.ndarray, others: np.ndarray) -> float:
        if space.spherical and (degree_fault(some) or degree_fault(others)):
            return np.inf
        return float(np.median(space.nearest(space.places(some), space.places(others), 1, 1)[1]))

    given, swapped = apart(sites, demand), min(apart(sites[:, ::-1], demand), apart(sites, demand[:, ::-1]))
    # Where latitude and longitude are alike, as in Egypt, swapped sites are still amid the demand.
    telling = given > extent / 4 or len(np.unique(sites, axis=0)) >= _MANY_SITES
    return (given * space.unit, swapped * space.unit) if telling and given > 10 * swapped else None


def _likely(table: Table, spherical: bool) -> list[list[str]]:
    """For each axis, the columns that are called by one of its words, or else those with one in their names."""
    names = {name: set(name_words(name)) for name in table.frame.columns if "som" not in name_words(name)}
    axes = []
    for words in _WORDS[spherical]:
        exact = [name for name, own in names.items() if own <= words]
        clear = [name for name, own in names.items() if own & words - {"long"}]
        axes.append(exact or clear or [name for name, own in names.items() if own & words])
    return axes


def _not_found(table: Table, role: str, what: str, option: str) -> ValueError:
    names = listed([quoted(name) for name in table.frame.columns], 12)
    return ValueError(f"The {role} table has no columns called {what}. It has {names}. Name them with {option}.")


def _pairs(given: Any, option: str) -> list[Pair]:
    """Read "a,b", ("a", "b"), or a list of two of those."""
    several = isinstance(given, Sequence) and all(not isinstance(part, str) or "," in part for part in given)
    pairs = [entry.split(",") if isinstance(entry, str) else entry for entry in (given if several else [given])]
    if len(pairs) > 2 or any(not isinstance(pair, Sequence) or len(pair) != 2 for pair in pairs):
        raise ValueError(f"{option} takes two column names with a comma between them, once or for each table.")
    return [(str(first).strip(), str(second).strip()) for first, second in pairs]


def _named_pairs(tables: dict[str, Table], named: list[Pair], spherical: bool) -> list[Pair]:
    option, pairs = _OPTIONS[spherical], []
    has = [None not in map(table.find, named[0]) for table in tables.values()]
    for i, (role, table) in enumerate(tables.items()):
        if len(named) == 1 and any(has) and not has[i]:
            pairs.append(recognized(table, spherical, role))
            continue
        first, second = (table.require(name, f"{option} in the {role} table") for name in named[i % len(named)])
        if first == second:
            raise ValueError(f"{option} names the column {quoted(first)} twice.")
        pairs.append((first, second))
    return pairs


def _read_axis(reader: CellReader, name: str, axis: int, spherical: bool) -> tuple[np.ndarray, str | None]:
    parsed = reader.parse(Quantity(name))
    # As a unit, the S of "33.9 S" would be lost. And 48,857 degrees is never forty-eight thousand.
    unusual = len(parsed.strays) or parsed.column.unit or parsed.doubt or (np.abs(parsed.values) > 360).any()
    if spherical and unusual and reader.table.cells(name).dtype == pl.String:
        values = _angles(reader, name, axis)
        if not parsed.column.unit:
            values = np.where(np.isnan(values), parsed.values, values)
        given = np.union1d(parsed.strays, np.flatnonzero(~np.isnan(parsed.values)))
        parsed = Parsed(Quantity(name), values, given[np.isnan(values[given])])
    if len(parsed.strays) > max(1, parsed.n_read) or (len(parsed.strays) and not parsed.n_read):
        raise ValueError(reader.stray_report(parsed) + ".")
    words = [] if spherical else [(parsed.column.unit or "").lower(), *name_words(name)]
    return reader.accept(parsed), next((_LENGTHS[word] for word in words if word in _LENGTHS), None)


def _angles(reader: CellReader, name: str, axis: int) -> np.ndarray:
    """Read cells such as ``33.9 S``, ``W 70.6°`` and ``48°51'24"N``. Any other is NaN."""
    # The masculine ordinal is often typed for a degree sign, and its plain form is an o.
    text = plain_text(reader.table.cells(name).cast(pl.String)).str.replace("deg|[do]", "°")
    parts = text.str.extract_groups(_ANGLE).struct.unnest()
    side = parts.select(pl.coalesce("before", "after")).to_series()
    if len(wrong := side.is_in(_HEMISPHERES[1 - axis]).arg_true()):
        own, other = ("latitude", "longitude")[:: 1 - 2 * axis]
        raise ValueError(
            f"The column {quoted(name)} should hold the {own}, but {reader.cell(name, wrong[0])} is a {other}. "
            "Latitude and longitude may be swapped."
        )
    degrees, minutes, seconds = (
        parts[part].str.replace(",", ".", literal=True).cast(pl.Float64).to_numpy()
        for part in ("degrees", "minutes", "seconds")
    )
    minus, north_or_east, south_or_west = (
        flags.fill_null(False).to_numpy() for flags in (parts["sign"] == "-", *(side == s for s in _HEMISPHERES[axis]))
    )
    unsound = (minutes >= 60) | (seconds >= 60) | ((minutes >= 0) & (degrees % 1 > 0)) | (minus & north_or_east)
    size = degrees + np.nan_to_num(minutes) / 60 + np.nan_to_num(seconds) / 3600
    return np.where(unsound, np.nan, np.where(minus | south_or_west, -size, size))
