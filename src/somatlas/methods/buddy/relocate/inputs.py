"""The tables of a relocation, read and checked."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import NO_FILL, Quantity
from somatlas.atlas.encode.encoder import read_weights
from somatlas.atlas.encode.inference import name_words
from somatlas.atlas.encode.missing import Fill
from somatlas.atlas.placement import note_unplaced, with_index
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
    recognize_pair,
)
from somatlas.methods.buddy.relocate.travel_times import check_bare_matrix, read_travel_times
from somatlas.methods.buddy.relocate.wording import format_distance

LACKING = "without both coordinates"
_NAME_WORDS = ("name", "label", "title", "site", "city", "town", "place", "location", "candidate")
_WEIGHT_WORDS = {"weight", "population", "pop", "demand", "customers", "orders"}
_YES = {"1", "1.0", "true", "t", "yes", "y", "x", "fixed"}
_NO = {"0", "0.0", "false", "f", "no", "n"}


class LocatedTable(NamedTuple):
    table: Table
    columns: Pair
    coordinates: np.ndarray  # (n_rows, 2); NaN for a row that lacks one
    names: pl.Series | None  # called as the column that they come from


class EligiblePlaces(NamedTuple):
    """The places where a site may stand: the sites' own, and then the candidates that lie elsewhere."""

    coordinates: np.ndarray  # (n_places, 2)
    candidates: np.ndarray  # (n_places,): the row of the candidate at each, or -1
    capacities: np.ndarray  # (n_places,): of a site that goes there, or NaN if that is the site's own


class Readers(NamedTuple):
    sites: CellReader
    demand: CellReader
    candidates: CellReader | None
    travel_times: CellReader | np.ndarray | None


class Roles(NamedTuple):
    """The columns that the user has named, if any."""

    weight: str | None
    fixed: str | None
    label: str | None
    capacity: str | None


class RelocationInputs(NamedTuple):
    geometry: Geometry
    sites: LocatedTable
    demand: LocatedTable
    movable: np.ndarray  # (n_sites,)
    weights: np.ndarray  # (n_points,); 0 for a row that `is_unplaced`
    fills: Sequence[Fill]  # the missing-value codes of the demand's two coordinates
    unit: str | None  # of length, if cells or headers name one
    notes: list[str]
    is_unplaced: np.ndarray  # (n_points,): without coordinates, where there are no travel times to do without them
    capacities: np.ndarray | None  # (n_sites,)
    new_capacity: float  # of an added site
    candidates: LocatedTable | None
    eligible: EligiblePlaces | None  # None if a site may stand anywhere
    times: np.ndarray | None  # (n_points, n_places)

    @property
    def names_candidates(self) -> bool:
        return self.candidates is not None and self.candidates.names is not None

    @property
    def may_leave_unserved(self) -> bool:
        return self.capacities is not None or self.times is not None


def read_inputs(
    readers: Readers, columns: CoordinateColumns, roles: Roles, new_capacity: float | None, ignored: Collection[str]
) -> RelocationInputs:
    """Read all the tables. `ignored` holds the `name_key` of the columns that are not to name rows."""
    spherical = columns.spherical
    site_pair, demand_pair = columns.pairs
    site_reader, demand_reader = readers.sites, readers.demand
    with _blame_table("demand"):
        demand_coordinates, fills, demand_unit = read_coordinates(demand_reader, demand_pair, spherical)
    with _blame_table("sites"):
        # The sites are too few to show their range, and one may well stand far from the demand.
        site_fills = [Fill(fill.values, (min(fill.bounds[0], -999), NO_FILL[1])) for fill in fills]
        sites, site_unit = _read_places(site_reader, site_pair, spherical, site_fills, roles.label, ignored, "site")
        movable = np.ones(len(sites.coordinates), bool)
        if roles.fixed is not None:
            movable = ~_read_fixed(site_reader, roles.fixed)
        capacities = None if roles.capacity is None else _read_capacities(site_reader, roles.capacity, required=True)
    units = {"the sites table": site_unit, "the demand table": demand_unit}
    candidates = None
    candidate_capacities = np.empty(0)
    if reader := readers.candidates:
        pair = _find_candidate_pair(reader.table, columns)
        with _blame_table("candidates"):
            label = roles.label and reader.table.find(roles.label)
            candidates, unit = _read_places(reader, pair, spherical, site_fills, label, ignored, "candidate")
            units["the candidates table"] = unit
            candidate_capacities = np.full(len(candidates.coordinates), np.nan)
            if roles.capacity is not None and reader.table.find(roles.capacity):
                candidate_capacities = _read_capacities(reader, roles.capacity, required=False)
    with _blame_table("demand"):
        table, coordinates = demand_reader.table, demand_coordinates
        if spherical:
            drop_null_island(demand_reader, coordinates, sites.coordinates)
        # A customer's or patient's number says nothing of where a site goes, so it stays out of the page.
        names = _read_names(table, _find_name_column(table, demand_pair, ignored, allow_id=False))
        demand = LocatedTable(table, demand_pair, coordinates, names)
        is_unplaced = np.isnan(coordinates[:, 0]) & (readers.travel_times is None)
        weights = _read_weights(demand_reader, is_unplaced, roles.weight)
        points = coordinates[(weights > 0) & ~np.isnan(coordinates[:, 0])]
        if not len(points):
            raise InputError(f"No row has both coordinates{'' if roles.weight is None else ' and a weight above 0'}.")

    unit = check_same_unit(units)
    place_tables = [sites] if candidates is None else [sites, candidates]
    eligible, places = _merge_places(place_tables, candidate_capacities)
    geometry = Geometry.fit(spherical, eligible.coordinates, points)
    with _blame_table("travel times"):
        times = _read_times(readers.travel_times, demand, weights, place_tables, places)
    notes = [_describe_columns(columns, points, times is not None)]
    for noun, located in zip(("site", "candidate"), place_tables, strict=False):
        notes += _check_axes(geometry, located.coordinates, points, noun, columns.named)
    notes += _collect_table_notes(readers, sites, demand, candidates, spherical)
    if times is not None and (n_routeless := np.count_nonzero(np.isinf(times)[weights > 0])):
        n_pairs = np.count_nonzero(weights) * times.shape[1]
        notes.append(f"Travel times: there is no time, and so no route, for {n_routeless:,} of {n_pairs:,} pairs.")
    if new_capacity is None:
        new_capacity = np.inf if capacities is None else float(np.median(capacities))
    is_free = candidates is None and times is None
    return RelocationInputs(
        geometry=geometry,
        sites=sites,
        demand=demand,
        movable=movable,
        weights=weights,
        fills=fills,
        unit=unit,
        notes=notes,
        is_unplaced=is_unplaced,
        capacities=capacities,
        new_capacity=new_capacity,
        candidates=candidates,
        eligible=None if is_free else eligible,
        times=times,
    )


def _collect_table_notes(
    readers: Readers, sites: LocatedTable, demand: LocatedTable, candidates: LocatedTable | None, spherical: bool
) -> list[str]:
    """Return what was skipped or guessed in each table, after the table's role."""
    notes: list[str] = []
    by_role = [("Sites", readers.sites, sites), ("Demand", readers.demand, demand)]
    if readers.candidates and candidates:
        by_role.append(("Candidates", readers.candidates, candidates))
    for role, reader, located in by_role:
        if spherical and len(zeros := np.flatnonzero((located.coordinates == 0).all(1))):
            rows = reader.table.places(zeros)
            reader.notes.append(f"Latitude 0 and longitude 0 is at sea, and often stands for an unknown place: {rows}.")
        notes += [Message(f"{role}: ", note) for note in (*reader.table.notes, *reader.notes)]
    if isinstance(readers.travel_times, CellReader):
        reader = readers.travel_times
        notes += [Message("Travel times: ", note) for note in (*reader.table.notes, *reader.notes)]
    return notes


@contextmanager
def _blame_table(role: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use the {role} table. ", error.message) from error


def _read_places(
    reader: CellReader,
    pair: Pair,
    spherical: bool,
    fills: Sequence[Fill],
    label: str | None,
    ignored: Collection[str],
    noun: str,
) -> tuple[LocatedTable, str | None]:
    """Read the sites or the candidates, which all need coordinates, and their unit of length if they name one."""
    table = reader.table
    coordinates, _, unit = read_coordinates(reader, pair, spherical, fills)
    if len(lost := np.flatnonzero(np.isnan(coordinates[:, 0]))):
        first, second = map(quoted, pair)
        problem = f"Every {noun} needs numbers in {first} and {second}. Mend {table.places(lost)}."
        raise InputError(problem, *(Message(" ", note) for note in reader.notes[:1]))
    if label is None:
        label = _find_name_column(table, pair, ignored, allow_id=True)
    return LocatedTable(table, pair, coordinates, _read_names(table, label)), unit


def _find_candidate_pair(table: Table, columns: CoordinateColumns) -> Pair:
    """Return the candidates' coordinates: those called as the sites' or the demand's, or else by the usual words."""
    for first, second in (map(table.find, pair) for pair in columns.pairs):
        if first and second:
            return first, second
    return recognize_pair(table, columns.spherical, "candidates")


def _merge_places(place_tables: list[LocatedTable], capacities: np.ndarray) -> tuple[EligiblePlaces, list[np.ndarray]]:
    """Return the eligible places, and that of each row of the sites and any candidates, which may share one."""
    homes = place_tables[0].coordinates
    if len(place_tables) == 1:
        return EligiblePlaces(homes, np.full(len(homes), -1), np.full(len(homes), np.nan)), [np.arange(len(homes))]
    candidates = place_tables[1].coordinates
    unmatched = {tuple(home): site for site, home in enumerate(homes.tolist())}
    places = np.array([unmatched.pop(tuple(candidate), -1) for candidate in candidates.tolist()])
    (elsewhere,) = np.nonzero(places < 0)
    places[elsewhere] = len(homes) + np.arange(len(elsewhere))
    rows = np.full(len(homes) + len(elsewhere), -1)
    rows[places] = np.arange(len(places))
    eligible = EligiblePlaces(np.r_[homes, candidates[elsewhere]], rows, np.append(capacities, np.nan)[rows])
    return eligible, [np.arange(len(homes)), places]


def _read_times(
    source: CellReader | np.ndarray | None,
    demand: LocatedTable,
    weights: np.ndarray,
    place_tables: list[LocatedTable],
    places: list[np.ndarray],
) -> np.ndarray | None:
    if source is None:
        return None
    if isinstance(source, np.ndarray):
        times = check_bare_matrix(source, len(weights), places)
    else:
        times = read_travel_times(
            source, _make_label_table(demand), weights > 0, [*map(_make_label_table, place_tables)], places
        )
    if np.isinf(times[weights > 0]).all():
        raise InputError("It has no time for any of the demand.")
    return times


def _make_label_table(located: LocatedTable) -> Table:
    """Return the table with any index as columns, and with its coordinates blank, since those name no row."""
    frame = with_index(located.table.frame, located.table)
    return replace(located.table, frame=frame.with_columns(pl.lit("").alias(name) for name in located.columns))


def _check_axes(geometry: Geometry, places: np.ndarray, points: np.ndarray, noun: str, named: bool) -> list[str]:
    """Raise if the axes of the `places` or the `points` seem swapped, or return a note if they are `named` or flat."""
    spherical = geometry.spherical
    if not (distances := detect_swapped_axes(geometry, places, points)):
        return []
    given, swapped = (format_distance(distance, spherical) for distance in distances)
    doubt = (
        f"{'Latitude and longitude' if spherical else 'x and y'} seem to be swapped in one table: a typical {noun} "
        f"is {given} from the nearest demand, and would be {swapped} from it the other way round."
    )
    if spherical and not named:
        advice = " Mend the table, or name its columns with ", Parameter("latlon", "LAT,LON")
        raise InputError(doubt, *advice, ", once for each table.")
    return [doubt]


def _read_capacities(reader: CellReader, name: str, required: bool) -> np.ndarray:
    """Read numbers of 0 or more. Unless they are `required`, a missing one is NaN."""
    name = reader.table.require(name, Message(Parameter("capacity")))
    parsed = reader.parse(Quantity(name, fill_bounds=NO_FILL, factor=1.0))
    is_bad = ~(parsed.values >= 0) if required else parsed.values < 0
    if len(bad := np.r_[np.flatnonzero(is_bad), parsed.strays]):
        is_empty = reader.table.cells(name)[int(bad[0])] is None
        cell = f"nothing in {reader.table.place(bad[0])}" if is_empty else reader.cell(name, bad[0])
        raise InputError(Parameter("capacity"), f" needs a number of 0 or more in {quoted(name)}, and finds {cell}.")
    capacities = reader.accept(parsed)
    if required and not capacities.any():
        raise InputError(f"Every capacity in the column {quoted(name)} is 0.")
    return capacities


def _read_weights(reader: CellReader, is_unplaced: np.ndarray, name: str | None) -> np.ndarray:
    if name is None:
        weights = np.ones(len(is_unplaced))
        if likely := [column for column in reader.table.names if _WEIGHT_WORDS & set(name_words(column))]:
            advice = "To weigh them, pass ", Parameter("weight", likely[0])
            reader.notes.append(Message("Every row counts the same. ", *advice, "."))
    else:
        name = reader.table.require(name, Message(Parameter("weight")))
        weights = read_weights(reader, name)
        if weights.max() > 1e290:
            raise InputError(f"The weight {reader.cell(name, int(weights.argmax()))} is too large.")
    reader.notes += note_unplaced(reader.table, is_unplaced, LACKING)
    return np.where(is_unplaced, 0, weights)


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


def _describe_columns(columns: CoordinateColumns, points: np.ndarray, is_timed: bool) -> str:
    of_sites, of_demand = (" and ".join(map(quoted, pair)) for pair in columns.pairs)
    names = of_sites if of_sites == of_demand else f"{of_sites} of the sites, {of_demand} of the demand"
    if is_timed:
        return f"Coordinates: {names}. They give the length of a move; the demand goes by the travel times."
    if columns.spherical:
        return f"Latitude and longitude: {names}. Distances are kilometres along great circles."
    note = f"Coordinates: {names}. Distances are straight lines, in their unit."
    if not columns.named and (np.abs(points) <= [180, 90]).all():
        return Message(note, " If they are degrees, pass ", Parameter("latlon", columns.pairs[1][::-1]), ".")
    return note
