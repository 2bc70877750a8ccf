"""The two tables of a relocation, read and checked."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.encoder import read_weights
from somatlas.atlas.encode.inference import name_words
from somatlas.io.output.write import as_text
from somatlas.io.tables.table import Table
from somatlas.io.words import MISSING, counted, match_key, quoted
from somatlas.methods.buddy.relocate.coordinates import Pair, common_unit, find_columns, read_coordinates, seem_swapped
from somatlas.methods.buddy.relocate.wording import distance
from somatlas.methods.buddy.space import Space

if TYPE_CHECKING:
    from somatlas.methods.buddy.relocate.estimator import Relocation

_NAME_WORDS = ("name", "label", "title", "site", "city", "town", "place", "location", "id")
_WEIGHT_WORDS = {"weight", "population", "pop", "demand", "customers", "orders"}
_OPEN_SEA = 4  # degrees around latitude 0 and longitude 0
_YES, _NO = {"1", "1.0", "true", "t", "yes", "y", "x", "fixed"}, {"0", "0.0", "false", "f", "no", "n"}


@dataclass
class Places:
    """A table whose rows lie somewhere."""

    table: Table
    columns: Pair
    coordinates: np.ndarray
    unit: str | None  # of length, if its cells or its header name one
    names: pl.Series | None


@dataclass
class Inputs:
    space: Space
    sites: Places
    demand: Places
    free: np.ndarray  # which sites may move
    weights: np.ndarray  # 0 for a row without a place
    unit: str | None
    notes: list[str]


def read_inputs(sites: Table, demand: Table, options: "Relocation") -> Inputs:
    tables = {"sites": sites, "demand": demand}
    for role, table in tables.items():
        if not table.frame.height:
            raise ValueError(f"The {role} table has no rows.")
    spherical, pairs, named = find_columns(tables, options.latlon, options.xy)
    readers = {role: CellReader(table, options.decimal) for role, table in tables.items()}
    with _about("sites"):
        reader, label = readers["sites"], None if options.label is None else sites.require(options.label, "--label")
        own = Places(sites, pairs[0], *read_coordinates(reader, pairs[0], spherical), _names(sites, pairs[0], label))
        _require_places(reader, own)
        free = np.ones(len(own.coordinates), bool) if options.fixed is None else ~_flags(reader, options.fixed)
    with _about("demand"):
        reader = readers["demand"]
        points = Places(
            demand, pairs[1], *read_coordinates(reader, pairs[1], spherical), _names(demand, pairs[1], None)
        )
        if spherical:
            forget_placeholders(reader, points.coordinates, own.coordinates)
        weights = _weights(reader, points, options.weight)

    unit = common_unit({"the sites table": own.unit, "the demand table": points.unit})
    wanted = points.coordinates[weights > 0]
    space = Space.of(spherical, own.coordinates, wanted)
    notes = [_columns_note(pairs, spherical, named, wanted)]
    if distances := seem_swapped(space, own.coordinates, wanted):
        given, swapped = (distance(length, spherical) for length in distances)
        doubt = (
            f"{'Latitude and longitude' if spherical else 'x and y'} seem to be swapped in one table: a typical site "
            f"is {given} from the nearest demand, and would be {swapped} from it the other way round."
        )
        if spherical and not named:
            raise ValueError(f"{doubt} Mend the table, or name its columns with --latlon LAT,LON, once for each table.")
        notes.append(doubt)
    for (role, reader), places in zip(readers.items(), (own, points), strict=True):
        found = [*reader.table.notes, *reader.notes, *(_null_island(places) if spherical else ())]
        notes += [f"{role.capitalize()}: {note}" for note in found]
    return Inputs(space, own, points, free, weights, unit, notes)


def forget_placeholders(reader: CellReader, degrees: np.ndarray, sites: np.ndarray) -> None:
    """Put NaN for the 0, 0 that a geocoder writes where it fails: far out at sea, among places that have decimals."""
    zeros, others = (degrees == 0).all(1), np.r_[degrees, sites]
    if not zeros.any():
        return
    others = others[np.abs(others).max(1) > 0]  # and without those that lack a coordinate
    if 2 * (others % 1).all(1).sum() > max(len(others), 10) and np.abs(others).max(1).min() > _OPEN_SEA:
        degrees[zeros] = np.nan
        rows = reader.table.places(np.flatnonzero(zeros))
        reader.notes.append(f"Latitude 0 and longitude 0 is far out at sea, so it counts as no place: {rows}.")


def unplaced_note(table: Table, coordinates: np.ndarray) -> list[str]:
    if not len(lost := np.flatnonzero(np.isnan(coordinates[:, 0]))):
        return []
    return [f"Unit -1 marks {counted(len(lost), 'row')} without both coordinates: {table.places(lost)}."]


@contextmanager
def _about(role: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot use the {role} table. {error}") from error


def _require_places(reader: CellReader, sites: Places) -> None:
    if len(lost := np.flatnonzero(np.isnan(sites.coordinates[:, 0]))):
        first, second = map(quoted, sites.columns)
        raise ValueError(f"Every site needs numbers in {first} and {second}. Mend {reader.table.places(lost)}.")


def _weights(reader: CellReader, demand: Places, name: str | None) -> np.ndarray:
    table, placed = demand.table, ~np.isnan(demand.coordinates[:, 0])
    if name is None:
        weights = np.ones(len(placed))
        if likely := [column for column in table.frame.columns if _WEIGHT_WORDS & set(name_words(column))]:
            reader.notes.append(f"Every row counts the same. To weigh them by {quoted(likely[0])}, pass --weight.")
    else:
        weights = read_weights(reader, table.require(name, "--weight"))
        if weights.max() > 1e290:
            raise ValueError(f"The weight {reader.cell(table.require(name, ''), int(weights.argmax()))} is too large.")
    if not (weights * placed).any():
        raise ValueError(f"No row has both coordinates{'' if name is None else ' and a weight above 0'}.")
    reader.notes += unplaced_note(table, demand.coordinates)
    return weights * placed


def _flags(reader: CellReader, name: str) -> np.ndarray:
    name = reader.table.require(name, "--fixed")
    cells = [match_key(cell or "") for cell in as_text(reader.table.cells(name))]
    for row, cell in enumerate(cells):
        if cell not in _YES and cell not in _NO and cell not in MISSING:
            raise ValueError(
                f"--fixed takes yes, true, 1 or x for a site that stays, and no, false, 0 or nothing for one that may "
                f"move. The column {quoted(name)} has {reader.cell(name, row)}."
            )
    return np.array([cell in _YES for cell in cells])


def _names(table: Table, pair: Pair, chosen: str | None) -> pl.Series | None:
    """The `chosen` column, or the one whose own name says best that it names the rows."""
    others = {
        name: name_words(name) for name in table.frame.columns if name not in pair and "som" not in name_words(name)
    }
    exact = [name for word in _NAME_WORDS[:-1] for name, words in others.items() if words == [word]]
    partly = [name for word in _NAME_WORDS for name, words in others.items() if words[-1] == word]
    found = chosen or next(iter(exact + partly), None)
    return None if found is None else as_text(table.cells(found)).str.slice(0, 200)


def _columns_note(pairs: list[Pair], spherical: bool, named: bool, demand: np.ndarray) -> str:
    own, other = (" and ".join(map(quoted, pair)) for pair in pairs)
    names = own if own == other else f"{own} of the sites, {other} of the demand"
    if spherical:
        return f"Latitude and longitude: {names}. Distances are kilometres along great circles."
    note = f"Coordinates: {names}. Distances are straight lines, in their unit."
    if not named and (np.abs(demand) <= [180, 90]).all():
        note += f" If they are degrees, pass --latlon {','.join(pairs[1][::-1])}."
    return note


def _null_island(places: Places) -> list[str]:
    if not len(rows := np.flatnonzero((places.coordinates == 0).all(1))):
        return []
    return [
        f"Latitude 0 and longitude 0 is at sea, and often stands for an unknown place: {places.table.places(rows)}."
    ]
