"""A table of travel times, matched by name to the demand and to the places where sites stand or may stand.

It is *wide*, with a row for each point of demand and a column for each place; the same transposed; or *long*, with a
row for each pair. One without any names is in the order of the other tables.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas._limits import require_memory
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import Quantity
from somatlas.atlas.encode.inference import name_words
from somatlas.errors import InputError, Parameter
from somatlas.io.output.write import as_text
from somatlas.io.tables.table import Table
from somatlas.io.words import match_key, quoted

_TIME_WORDS = ({"time", "duration", "minutes", "mins", "min", "seconds", "hours"}, {"cost", "distance", "km"})
_MAX_LONG_COLUMNS = 6
_NEARLY_FULL = 0.8  # of the pairs; in a sparser table, two names may fill each other's gaps by chance
_MAX_NOTES = 3  # on cells, since each of many columns may have the same one
_SCORED_ROWS = 2000  # of a table, to choose the column that holds its names


class _Factor(NamedTuple):
    """A column's distinct labels, and the index of each row's among them."""

    labels: list[str]
    codes: np.ndarray  # (n_rows,)


class _Reading(NamedTuple):
    """One way to take the table: the labels of its points and places, and its times, (n_points, n_places)."""

    points: Sequence[str] | None  # None if its rows are the demand's, in their order
    places: Sequence[str]
    read_times: Callable[[np.ndarray], np.ndarray]  # for the places with these indices
    pairs: tuple[np.ndarray, np.ndarray] | None = None  # in a long table, each row's index among `points` and `places`


def read_travel_times(
    reader: CellReader,
    demand: Table,
    is_needed: np.ndarray,
    place_tables: Sequence[Table],
    places: Sequence[np.ndarray],
) -> np.ndarray:
    """Return the time from each row of the `demand` to each place, (n_rows, n_places), or infinity for no route.

    `place_tables` are the sites and any candidates, and `places` has the place of each of their rows. Every place must
    be in the table, and so must each row of the demand that `is_needed`.
    """
    failures = []
    names = _drop_row_numbers(reader.table)
    for reading in _list_readings(reader, names, demand.frame.height):
        # A failure's score is how far the reading got, so that the error is about the likeliest one.
        labels = _match_places(reading.places, place_tables, places)
        if (labels < 0).any():
            which = next(i for i, own in enumerate(places) if (labels[own] < 0).any())
            rows = place_tables[which].places(np.flatnonzero(labels[places[which]] < 0))
            failures.append(((labels >= 0).mean(), f"It does not name {rows} of the {('sites', 'candidates')[which]}."))
            continue
        if reading.points is None and 0 not in labels:  # the first column is no place, so it holds names
            continue
        points = np.arange(len(is_needed)) if reading.points is None else _match_labels(reading.points, demand)
        if len(absent := np.flatnonzero(is_needed & (points < 0))):
            failures.append((1 + (points >= 0).mean(), f"It does not name {demand.places(absent)} of the demand."))
            continue
        if len(np.unique(labels)) < len(labels):
            shared = quoted(reading.places[int(np.bincount(labels).argmax())])
            raise InputError(f"{shared} names both a site and a candidate that lies elsewhere. Rename one of them.")
        require_memory(24 * len(points) * len(labels), "The matrix of travel times", "Use fewer candidates.")
        times = reading.read_times(labels)[points]
        if reading.pairs and reading.points and np.isfinite(times).mean() > _NEARLY_FULL:
            _check_spellings(reading.points, points[points >= 0], *reading.pairs)
            _check_spellings(reading.places, labels, *reading.pairs[::-1])
        return np.where(points[:, None] < 0, np.inf, times)
    is_bare = all(name in (str(j), f"column_{j + 1}") for j, name in enumerate(names))
    if is_bare and reader.table.frame.height == len(is_needed):
        reader.notes.append("It has no names, so its rows and columns are taken in the order of the other tables.")
        return check_bare_matrix(_read_times(reader, names), len(is_needed), places)
    raise InputError(
        max(failures, key=lambda failure: failure[0])[1],
        " It needs a column that names the demand and a column for each site and candidate, or the three columns "
        "demand, place and time. The names must be those in one column of their own tables, where none may repeat.",
    )


def check_bare_matrix(times: np.ndarray, n_points: int, places: Sequence[np.ndarray]) -> np.ndarray:
    """Return a bare matrix, whose columns are the sites and then the candidates, as `read_travel_times` does."""
    columns = np.concatenate(places)
    if times.shape == (n_points, len(places[-1])) and np.isin(places[0], places[-1]).all():
        columns = places[-1]  # every site stands at a candidate
    if times.shape != (n_points, len(columns)) or times.dtype.kind not in "iuf":
        raise InputError(
            f"A matrix without names needs numbers in {n_points:,} rows, for the demand, and {len(columns):,} "
            f"columns, for the sites and then the candidates. It has the shape {times.shape} and type {times.dtype}."
        )
    if (times < 0).any():
        raise InputError("It holds a negative time. Use NaN or infinity where there is no route.")
    return np.where(np.isnan(times), np.inf, times)[:, np.unique(columns, return_index=True)[1]]


def _drop_row_numbers(table: Table) -> list[str]:
    """Return the columns' names, without a first that has no header and only counts the rows, as pandas writes."""
    first, *others = table.names
    if others and first in table.set_aside:
        numbers = [*map(str, range(table.frame.height + 1))]
        if _read_labels(table, first) in (numbers[:-1], numbers[1:]):
            return others
    return table.names


def _list_readings(reader: CellReader, names: list[str], n_points: int) -> Iterator[_Reading]:
    """Yield the ways to take the table, the likeliest first. `names` are its columns without any row numbers."""

    def read_columns(names: list[str], columns: np.ndarray) -> np.ndarray:
        return _read_times(reader, [names[column] for column in columns])

    def read_rows(names: list[str], rows: np.ndarray) -> np.ndarray:
        return _read_times(reader, names)[rows].T

    for first, *others in dict.fromkeys(map(tuple, [names, reader.table.names])):  # row numbers may be identifiers
        labels = _read_labels(reader.table, first)
        headers = [*map(match_key, others)]
        yield _Reading(labels, headers, partial(read_columns, others))
        yield _Reading(headers, labels, partial(read_rows, others))
    if reader.table.frame.height == n_points:
        yield _Reading(None, [*map(match_key, names)], partial(read_columns, names))
    if 3 <= len(names) <= _MAX_LONG_COLUMNS:
        named = [name for words in _TIME_WORDS for name in names if words & set(name_words(name))]
        time = named[0] if named else names[-1]
        keys = [_factorize(reader.table, name) for name in names if name != time and name not in named]
        repeating = [key for key in keys if len(key.labels) < len(key.codes)]  # the others are row identifiers
        for points, places in permutations(repeating if len(repeating) > 1 else keys, 2):
            read_times = partial(_read_long, reader, time, points, places)
            yield _Reading(points.labels, places.labels, read_times, (points.codes, places.codes))


def _read_long(reader: CellReader, name: str, points: _Factor, places: _Factor, wanted: np.ndarray) -> np.ndarray:
    """Pivot the column `name` into a matrix, and return its columns for the `wanted` places: (n_points, n_wanted)."""
    shape = (len(points.labels), len(places.labels))
    values = _read_times(reader, [name])[:, 0]
    require_memory(8 * shape[0] * shape[1], "The matrix of travel times", "Use fewer candidates.")
    times = np.full(shape, np.inf)
    times[points.codes, places.codes] = values
    if len(clashes := np.flatnonzero(times[points.codes, places.codes] != values)):
        raise InputError(f"It has a second, different time for the pair in {reader.table.places(clashes)}.")
    return times[:, wanted]


def _check_spellings(labels: Sequence[str], used: np.ndarray, own: np.ndarray, others: np.ndarray) -> None:
    """Raise if a label that is not `used` has just the pairs that a used one lacks, which would pass for no route.

    `own` is each row's index among the `labels`, and `others` its index among those of the other column.
    """
    is_present = np.zeros((len(labels), others.max() + 1), bool)
    is_present[own, others] = True
    lacking = {(~is_present[label]).tobytes(): label for label in used}
    for label in np.setdiff1d(np.arange(len(labels)), used):
        if (twin := lacking.get(is_present[label].tobytes())) is not None:
            raise InputError(
                f"No table has {quoted(labels[label])}, whose pairs are just those that {quoted(labels[twin])} lacks. "
                "Spell them alike, or remove its rows."
            )


def _read_times(reader: CellReader, names: Sequence[str]) -> np.ndarray:
    """Return these columns, (n_rows, n_names), with infinity for a missing value."""
    reader.read_ahead(names)
    columns, notes = [], []
    units: dict[str, str] = {}  # each with the first column that has it
    for name in names:
        parsed = reader.parse(Quantity(name, factor=1.0))
        if len(bad := np.r_[parsed.strays, np.flatnonzero(parsed.values < 0)]):
            raise InputError(
                f"A time is a number of 0 or more, and the column {quoted(name)} has {reader.cell(name, bad[0])}. "
                "Where there is no route, leave the cell empty or name its code with ",
                Parameter("missing"),
                ".",
            )
        if parsed.doubt:
            raise InputError(parsed.doubt)
        columns.append(np.where(np.isnan(parsed.values), np.inf, parsed.values))
        notes += parsed.notes
        if parsed.column.unit:
            units.setdefault(parsed.column.unit, name)
    if len(units) > 1:
        (first, one), (second, other), *_ = units.items()
        raise InputError(f"{quoted(one)} is in {quoted(first)} and {quoted(other)} in {quoted(second)}. Use one unit.")
    reader.notes += notes[:_MAX_NOTES]
    return np.stack(columns, 1)


def _match_places(labels: Sequence[str], place_tables: Sequence[Table], places: Sequence[np.ndarray]) -> np.ndarray:
    """Return the label of each place, or -1. A site that stands at a candidate may go by the name of either."""
    found = np.full(1 + max(own.max() for own in places), -1)
    for table, own in zip(place_tables, places, strict=True):
        matches = _match_labels(labels, table)
        found[own[matches >= 0]] = matches[matches >= 0]
    return found


def _match_labels(labels: Sequence[str], table: Table) -> np.ndarray:
    """Return the index among `labels` of each row, or -1, by the first column that has most of them."""
    index = {label: i for i, label in enumerate(labels) if label}
    head = Table(table.frame.head(_SCORED_ROWS))
    best = max(table.names, key=lambda name: len(index.keys() & set(_read_labels(head, name))))
    own = _read_labels(table, best)
    if own == list(labels):  # then even names that repeat are told apart
        return np.arange(len(own))
    matches = np.array([index.get(label, -1) for label in own])
    is_repeated = np.bincount([index[label] for label in labels if label], minlength=len(labels) + 1) > 1
    is_repeated |= np.bincount(matches[matches >= 0], minlength=len(labels) + 1) > 1
    return np.where(is_repeated[matches], -1, matches)


def _factorize(table: Table, name: str) -> _Factor:
    cells = as_text(table.cells(name)).fill_null("")
    spellings = cells.unique(maintain_order=True)
    index: dict[str, int] = {}
    codes = [index.setdefault(match_key(spelling), len(index)) for spelling in spellings]
    return _Factor(list(index), cells.replace_strict(spellings, codes, return_dtype=pl.Int64).to_numpy())


def _read_labels(table: Table, name: str) -> list[str]:
    labels, codes = _factorize(table, name)
    return [labels[code] for code in codes.tolist()]
