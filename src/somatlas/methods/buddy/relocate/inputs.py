"""The two tables of a relocation, read and checked."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import NO_FILL
from somatlas.atlas.encode.encoder import read_weights
from somatlas.atlas.encode.inference import name_words
from somatlas.atlas.encode.missing import Fill
from somatlas.atlas.placement import note_unplaced
from somatlas.errors import InputError, Message, Parameter
from somatlas.io.output.write import as_text
from somatlas.io.tables.table import Table
from somatlas.io.words import MISSING, match_key, name_key, quoted
from somatlas.methods.buddy.geometry import Geometry
from somatlas.methods.buddy.relocate.coordinates import (
    CoordinateColumns,
    Pair,
    check_same_unit,
    detect_swapped_axes,
    drop_null_island,
    read_coordinates,
)
from somatlas.methods.buddy.relocate.wording import format_distance

LACKING = "without both coordinates"
_NAME_WORDS = ("name", "label", "title", "site", "city", "town", "place", "location")
_WEIGHT_WORDS = {"weight", "population", "pop", "demand", "customers", "orders"}
_YES, _NO = {"1", "1.0", "true", "t", "yes", "y", "x", "fixed"}, {"0", "0.0", "false", "f", "no", "n"}


class LocatedTable(NamedTuple):
    table: Table
    columns: Pair
    coordinates: np.ndarray  # (n_rows, 2); NaN for a row that lacks one
    names: pl.Series | None  # called as the column that they come from


class RelocationInputs(NamedTuple):
    geometry: Geometry
    sites: LocatedTable
    demand: LocatedTable
    movable: np.ndarray  # (n_sites,)
    weights: np.ndarray  # (n_points,); 0 for a row without coordinates
    fills: Sequence[Fill]  # the missing-value codes of the demand's two coordinates
    unit: str | None  # of length, if cells or headers name one
    notes: list[str]


def read_inputs(
    site_reader: CellReader,
    demand_reader: CellReader,
    columns: CoordinateColumns,
    weight: str | None,
    fixed: str | None,
    label: str | None,
    ignored: Collection[str],
) -> RelocationInputs:
    """Read both tables. `weight`, `fixed` and `label` name columns, and `ignored` holds the `name_key` of others."""
    spherical, (site_pair, demand_pair), _ = columns
    with _blame_table("demand"):
        demand_coordinates, fills, demand_unit = read_coordinates(demand_reader, demand_pair, spherical)
    with _blame_table("sites"):
        # The sites are too few to show their range, and one may well stand far from the demand.
        site_fills = [Fill(fill.values, (min(fill.bounds[0], -999), NO_FILL[1])) for fill in fills]
        coordinates, _, site_unit = read_coordinates(site_reader, site_pair, spherical, site_fills)
        table = site_reader.table
        if len(lost := np.flatnonzero(np.isnan(coordinates[:, 0]))):
            first, second = map(quoted, site_pair)
            problem = f"Every site needs numbers in {first} and {second}. Mend {table.places(lost)}."
            raise InputError(problem, *(Message(" ", note) for note in site_reader.notes[:1]))
        if label is None:
            label = _find_name_column(table, site_pair, ignored, allow_id=True)
        sites = LocatedTable(table, site_pair, coordinates, _read_names(table, label))
        movable = np.ones(len(coordinates), bool) if fixed is None else ~_read_fixed(site_reader, fixed)
    with _blame_table("demand"):
        table, coordinates = demand_reader.table, demand_coordinates
        if spherical:
            drop_null_island(demand_reader, coordinates, sites.coordinates)
        # A customer's or patient's number says nothing of where a site goes, so it stays out of the page.
        names = _read_names(table, _find_name_column(table, demand_pair, ignored, allow_id=False))
        demand = LocatedTable(table, demand_pair, coordinates, names)
        weights = _read_weights(demand_reader, coordinates, weight)

    unit = check_same_unit({"the sites table": site_unit, "the demand table": demand_unit})
    points = demand.coordinates[weights > 0]
    geometry = Geometry.fit(spherical, sites.coordinates, points)
    notes = [_describe_columns(columns, points)]
    if distances := detect_swapped_axes(geometry, sites.coordinates, points):
        given, swapped = (format_distance(distance, spherical) for distance in distances)
        doubt = (
            f"{'Latitude and longitude' if spherical else 'x and y'} seem to be swapped in one table: a typical site "
            f"is {given} from the nearest demand, and would be {swapped} from it the other way round."
        )
        if spherical and not columns.named:
            advice = " Mend the table, or name its columns with ", Parameter("latlon", "LAT,LON")
            raise InputError(doubt, *advice, ", once for each table.")
        notes.append(doubt)
    for role, reader, located in (("Sites", site_reader, sites), ("Demand", demand_reader, demand)):
        if spherical and len(zeros := np.flatnonzero((located.coordinates == 0).all(1))):
            rows = reader.table.places(zeros)
            reader.notes.append(f"Latitude 0 and longitude 0 is at sea, and often stands for an unknown place: {rows}.")
        notes += [Message(f"{role}: ", note) for note in (*reader.table.notes, *reader.notes)]
    return RelocationInputs(geometry, sites, demand, movable, weights, fills, unit, notes)


@contextmanager
def _blame_table(role: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use the {role} table. ", error.message) from error


def _read_weights(reader: CellReader, coordinates: np.ndarray, name: str | None) -> np.ndarray:
    if name is None:
        weights = np.ones(len(coordinates))
        if likely := [column for column in reader.table.names if _WEIGHT_WORDS & set(name_words(column))]:
            advice = "To weigh them, pass ", Parameter("weight", likely[0])
            reader.notes.append(Message("Every row counts the same. ", *advice, "."))
    else:
        name = reader.table.require(name, Message(Parameter("weight")))
        weights = read_weights(reader, name)
        if weights.max() > 1e290:
            raise InputError(f"The weight {reader.cell(name, int(weights.argmax()))} is too large.")
    weights = np.where(np.isnan(coordinates[:, 0]), 0, weights)
    if not weights.any():
        raise InputError(f"No row has both coordinates{'' if name is None else ' and a weight above 0'}.")
    reader.notes += note_unplaced(reader.table, np.isnan(coordinates[:, 0]), LACKING)
    return weights


def _read_fixed(reader: CellReader, name: str) -> np.ndarray:
    name = reader.table.require(name, Message(Parameter("fixed")))
    cells = [match_key(cell or "") for cell in as_text(reader.table.cells(name))]
    for row, cell in enumerate(cells):
        if cell not in _YES and cell not in _NO and cell not in MISSING:
            raise InputError(
                Parameter("fixed"),
                " takes yes, true, 1 or x for a site that stays, and no, false, 0 or nothing for one that may move. "
                f"The column {quoted(name)} has {reader.cell(name, row)}.",
            )
    return np.array([cell in _YES for cell in cells])


def _find_name_column(table: Table, pair: Pair, ignored: Collection[str], allow_id: bool) -> str | None:
    """Return the column that is called "name" or the like, or else the first whose name ends in such a word."""
    words_of = {name: name_words(name) for name in table.names if name not in pair and name_key(name) not in ignored}
    exact = [name for word in _NAME_WORDS for name, words in words_of.items() if words == [word]]
    endings = (*_NAME_WORDS, "id") if allow_id else _NAME_WORDS
    partial = [name for end in endings for name, words in words_of.items() if words[-1] == end and "som" not in words]
    return next(iter(exact + partial), None)


def _read_names(table: Table, name: str | None) -> pl.Series | None:
    if name is None:
        return None
    name = table.require(name, Message(Parameter("label")))
    return as_text(table.cells(name)).str.slice(0, 200).alias(name)


def _describe_columns(columns: CoordinateColumns, points: np.ndarray) -> str:
    of_sites, of_demand = (" and ".join(map(quoted, pair)) for pair in columns.pairs)
    names = of_sites if of_sites == of_demand else f"{of_sites} of the sites, {of_demand} of the demand"
    if columns.spherical:
        return f"Latitude and longitude: {names}. Distances are kilometres along great circles."
    note = f"Coordinates: {names}. Distances are straight lines, in their unit."
    if not columns.named and (np.abs(points) <= [180, 90]).all():
        return Message(note, " If they are degrees, pass ", Parameter("latlon", columns.pairs[1][::-1]), ".")
    return note
