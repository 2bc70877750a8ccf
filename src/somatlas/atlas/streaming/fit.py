"""The Atlas of a table that is never all in memory.

A sample settles what each column becomes. Then every row is encoded, trained on and placed. The clusters are drawn
and described on the sample again, weighted so that each unit has exactly its rows' number and weight.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.frozen import FrozenEstimator

from somatlas.atlas.base import Placed, Placer
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import ColumnData, Quantity
from somatlas.atlas.encode.encoder import EncodedTable, prepare, row_weights
from somatlas.atlas.encode.features import treatment
from somatlas.atlas.encode.options import ColumnOptions, ResolvedOptions
from somatlas.atlas.estimator import Atlas
from somatlas.atlas.fitting import checked_edits, fit_prepared, new_clustering
from somatlas.atlas.placement import located, placed, unplaced_note
from somatlas.atlas.streaming.packing import PackedRows
from somatlas.atlas.streaming.totals import StreamTotals
from somatlas.estimators.base import BaseMap, Location
from somatlas.estimators.som import SOM
from somatlas.io.output import write
from somatlas.io.streaming.large import LargeTable
from somatlas.io.streaming.spool import SpooledArray, in_order
from somatlas.io.tables.table import Table
from somatlas.io.words import Listing, counted, merged

_SAMPLE_VALUES = 2**25  # of the features that the clusters are drawn on


class PlacedRows:
    """A large table's rows with their places, made piece by piece as they are written. `notes` grow meanwhile."""

    def __init__(self, table: LargeTable, place: Placer) -> None:
        self._table, self._place, self.notes = table, place, list(table.heading.notes)

    def write(self, target: Path, file_format: str) -> None:
        if file_format == "csv":
            write.write_blocks(self.csv_blocks(), target)
            return
        ranks: Any = ()
        if not self._table.heading.typed:
            ranks = np.max([*self._table.each(lambda piece, _: write.number_types(piece.frame))], axis=0)
        write.write_parquet(self._each(lambda rows, _: write.with_types(rows, ranks)), target)

    def csv_blocks(self) -> Iterator[bytes]:
        return self._each(lambda rows, number: write.csv_bytes(rows, header=not number))

    def _each(self, finish: Callable[[pl.DataFrame, int], Any]) -> Iterator[Any]:
        def work(piece: Table, number: int) -> tuple[Any, list[str]]:
            rows, notes = self._place(piece)
            return finish(rows, number), notes

        for result, notes in self._table.each(work):
            self.notes = merged(self.notes + notes)
            yield result


def assign_stream(place: Placer, table: LargeTable) -> PlacedRows:
    """Return the rows as `place` would make them of the whole table."""
    place(table.sample())  # settles how the pieces are read, and refuses a column that is no longer what it was
    return PlacedRows(table, place)


def fit_stream(atlas: Atlas, table: LargeTable, client: Any = None) -> PlacedRows:
    """Fit `atlas`, whose `rows_` are then a sample, and return all the rows. A Dask `client` does the training."""
    edits, options, sample = checked_edits(atlas), ColumnOptions.of(atlas), table.sample()
    fitted = prepare(sample, options)
    assert sample.part is not None
    assert sample.part.copies is not None
    reader, indices, copies = (
        _PieceReader(fitted, options, ResolvedOptions(options, sample)),
        sample.part.indices,
        sample.part.copies,
    )
    del sample, fitted
    rows = reader.packed(table)

    clustering = new_clustering(atlas, reader.fitted)
    som = clustering._fitted_map(rows.chunks(client), None, SOM())
    census, places = _place_all(som, rows, reader.fitted, SpooledArray(table.spool))

    stride = -(-len(indices) * rows.shape[1] // _SAMPLE_VALUES)
    drawn = np.sort(np.random.default_rng(0).permutation(len(indices))[::stride])
    chosen = np.union1d(indices[drawn], wanted := census.wanted())
    weights = np.ones(len(chosen))
    weights[np.searchsorted(chosen, indices[drawn])] = copies[drawn] * stride
    weights[np.searchsorted(chosen, wanted)] = 1  # they were not drawn by chance
    sample = table.take(chosen)
    prepared = reader.read(sample)
    units = places.take(chosen)["unit"]
    prepared = replace(census.calibrate(prepared, units, weights), notes=[])
    fit_prepared(atlas, sample, prepared, clustering.set_params(som=FrozenEstimator(som)), edits, census)
    _count_all(atlas, census, reader.fitted.notes, len(chosen))

    def place(piece: Table) -> Placed:
        assert piece.part is not None
        found = places.read(piece.part.indices[0], piece.part.indices[-1] + 1)
        return placed(atlas, piece, Location(found["unit"], found["distance"], found["position"], found["unit"]))

    return PlacedRows(table, place)


class _PieceReader:
    """Reads any of a table's rows as its sample was read."""

    def __init__(self, fitted: EncodedTable, options: ColumnOptions, choices: ResolvedOptions) -> None:
        self.fitted, self._options, self._choices = replace(fitted, values=[], weights=None), options, choices

    def read(self, piece: Table) -> EncodedTable:
        reader, fitted = CellReader(piece, self._options.decimal, self._options.dates), self.fitted
        weights = row_weights(reader, self._choices)
        reader.read_ahead(fitted.preparation.quantities.names)
        values = [reader.read(column, column.name) for column in fitted.preparation.columns]
        label, groups = (
            found and ColumnData(found.column, reader.read(found.column, found.column.name))
            for found in (fitted.label, fitted.groups)
        )
        notes = [*{str(note): note for note in reader.notes}.values()]  # a column may be read for two purposes
        return replace(fitted, values=values, weights=weights, label=label, groups=groups, notes=notes)

    def packed(self, table: LargeTable) -> PackedRows:
        """Encode all the rows. The notes and the uses of `fitted` then speak of them all, too."""
        fitted, rows = self.fitted, PackedRows(self.fitted.preparation, table.spool)
        columns = fitted.preparation.columns

        def work(piece: Table, _: int) -> tuple[np.ndarray, np.ndarray, list[str]]:
            own = self.read(piece)
            known = np.zeros(piece.frame.height, bool)
            for column, values in zip(columns, own.values, strict=True):
                known |= ~np.isnan(values) if isinstance(column, Quantity) else values >= 0
            ends = np.array([(np.fmin.reduce(values), np.fmax.reduce(values)) for values in own.values], float)
            return rows.packing.pack(own), ends, own.notes + unplaced_note(piece, np.where(known, 0, -1))

        guesses = [note for note in fitted.notes if not isinstance(note, Listing) and note not in table.heading.notes]
        notes, limits = [*table.heading.notes, *guesses], np.full((len(columns), 2), np.nan)
        for records, ends, own in table.each(work):
            rows.append(records)
            notes, limits = merged(notes + own), np.c_[np.fmin(limits, ends)[:, 0], np.fmax(limits, ends)[:, 1]]
        how = {
            column.name: treatment(
                column, isinstance(column, Quantity) and bool(column.scaling.wild(ends).any()), self._choices
            )
            for column, ends in zip(columns, limits, strict=True)
        }
        uses = [use._replace(how=how.get(use.name, use.how)) for use in fitted.uses]
        self.fitted = replace(fitted, notes=notes, uses=uses)
        return rows


def _place_all(
    som: BaseMap, rows: PackedRows, fitted: EncodedTable, places: SpooledArray
) -> tuple[StreamTotals, SpooledArray]:
    def work(load: Callable[[], np.ndarray]) -> tuple[np.ndarray, Location]:
        records = load()
        return records, located(som, fitted.preparation, rows.packing.unpack(records).rows)

    census = StreamTotals(som.grid_, fitted)
    for records, location in in_order(work, rows.loaders()):
        census.add(records, location)
        units, distances, positions, _ = location
        kinds = [("unit", np.int32), ("distance", distances.dtype), ("position", positions.dtype, (2,))]
        places.append(np.rec.fromarrays([units, distances, positions], kinds, shape=len(units)))
    return census, places


def _count_all(atlas: Atlas, census: StreamTotals, notes: list[str], n_drawn: int) -> None:
    """Put the figures of all the rows in place of the sample's."""
    exact, quality = census.summary(), atlas.quality_
    atlas.summary_ |= exact
    errors = {name: measure._replace(value=exact[name]) for name, measure in quality.measures.items() if name in exact}
    atlas.quality_ = replace(
        quality, measures=quality.measures | errors, rows=census.n_rows, unplaced_rows=int(exact["unplaced_rows"])
    )
    atlas.notes_ = [*notes, *(note for note in atlas.notes_ if not isinstance(note, Listing))]
    if n_drawn < census.n_rows:
        atlas.notes_.append(
            f"Streamed {counted(census.n_rows, 'row')}. The map, sizes and errors count them all. The columns' scales "
            f"and the clusters' borders and descriptions are from a sample of {n_drawn:,}."
        )
