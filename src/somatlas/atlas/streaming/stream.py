"""The passes over a table that is never all in memory.

A sample settles what each column becomes. Then every row is encoded, trained on and placed. The clusters' borders are
drawn on samples, the last of which is calibrated so that each unit has exactly its rows' weight. Every figure comes
from all rows.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.atlas.describe.partition import Partition, RowBatch, sum_by_group
from somatlas.atlas.describe.profile import list_columns
from somatlas.atlas.encode.cells import CellReader
from somatlas.atlas.encode.columns import ColumnData, Quantity
from somatlas.atlas.encode.encoder import EncodedTable, read_piece
from somatlas.atlas.encode.features import describe_treatment
from somatlas.atlas.encode.options import ColumnOptions, ResolvedOptions
from somatlas.atlas.placement import correct_distances, note_unplaced
from somatlas.atlas.streaming.packing import PackedRows, pack_values, unpack_values
from somatlas.atlas.view.excerpt import MAX_UNUSUAL
from somatlas.estimators.base import BaseMap, Location
from somatlas.grid import Grid
from somatlas.io.streaming.large import LargeTable
from somatlas.io.streaming.spool import SpooledArray, map_in_order
from somatlas.io.tables.table import Table
from somatlas.io.words import Listing, merged

_SAMPLE_VALUES = 2**25  # of the features that the clusters are drawn on


class PlacedStream(NamedTuple):
    """A streamed table on its map: a calibrated sample, all the rows by unit, and the summary's exact entries."""

    table: Table
    encoded: EncodedTable
    rows: Partition
    summary: dict[str, float]


class EncodedStream:
    """A large table, encoded into its spool as `prepare` encodes its sample.

    Attributes
    ----------
    features : PackedRows
        What the map trains on.
    """

    def __init__(self, table: LargeTable, options: ColumnOptions, prepare: Callable[[Table], EncodedTable]) -> None:
        sample = table.sample()
        assert sample.part is not None
        assert sample.part.copies is not None
        self._table, self._options, self._choices = table, options, ResolvedOptions(options, sample)
        self._sampled_rows, self._sample_weights = sample.part.indices, sample.part.copies
        self._fitted = replace(prepare(sample), values=[], weights=None)
        del sample
        self.features = PackedRows(self._fitted.preparation, table.spool)
        self._values, self._locations = SpooledArray(table.spool), SpooledArray(table.spool)
        self._encode_all()

    def place(self, som: BaseMap) -> PlacedStream:
        """Find every row's unit on the fitted map, and draw the sample for the clusters and the page."""

        def locate(span: tuple[int, int]) -> tuple[Location, np.ndarray | None]:
            features = self.features.read(span).rows
            location = correct_distances(som.locate(features), som, self._fitted.preparation, features)
            return location, self.features.read_weights(span)

        totals = RunningTotals(som.grid_)
        for location, weights in map_in_order(locate, self.features.spans()):
            totals.add(location, weights)
            units, distances, positions, _ = location
            fields = [("unit", np.int32), ("distance", distances.dtype), ("position", positions.dtype, (2,))]
            self._locations.append(np.rec.fromarrays([units, distances, positions], fields, shape=len(units)))

        indices, copies = self._draw_sample(totals.required_rows())
        table = self._table.take(indices)
        encoded = self._read(table)
        units = self._locations.take(indices)["unit"].astype(np.intp)
        weights = totals.calibrate(units, copies if encoded.weights is None else copies * encoded.weights)
        columns = list_columns(encoded.features, encoded.label, encoded.groups)
        rows = replace(Partition.of(columns, units, som.grid_.n_units, weights), read_all=self._read_all)
        return PlacedStream(
            table, replace(encoded, weights=weights, notes=self._fitted.notes), rows, totals.summarize()
        )

    def locate_piece(self, piece: Table) -> Location:
        """Return what `place` found for the rows of one of the table's pieces."""
        assert piece.part is not None
        records = self._locations.read(piece.part.indices[0], piece.part.indices[-1] + 1)
        return Location(records["unit"], records["distance"], records["position"], records["unit"])

    def read_places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's number, and the unit and the distance that `place` found."""
        records = self._locations.read(0, self._table.height)
        numbers = np.concatenate([*self._table.each(lambda piece, _: piece.numbers())])
        return numbers, records["unit"], records["distance"]

    def read_columns(self, sampled: Mapping[str, ColumnData | None]) -> dict[str, tuple[pl.Series, ColumnData | None]]:
        """Return all cells of the named columns. Those that have values in the sample are read as they were there."""
        columns = {name: data.column for name, data in sampled.items() if data}

        def read(piece: Table, _: int) -> tuple[pl.DataFrame, dict[str, np.ndarray]]:
            reader = CellReader(piece, self._options.decimal, self._options.dates, missing=self._choices.missing)
            values = {name: reader.read(column, name) for name, column in columns.items()}
            return piece.frame[:, [piece.names.index(name) for name in sampled]], values

        frames, values = zip(*self._table.each(read), strict=True)
        whole = {
            name: ColumnData(own, np.concatenate([part[name] for part in values])) for name, own in columns.items()
        }
        return {name: (cells, whole.get(name)) for name, cells in zip(sampled, pl.concat(frames), strict=True)}

    def _read(self, piece: Table) -> EncodedTable:
        return read_piece(self._fitted, piece, self._options, self._choices)

    def _encode_all(self) -> None:
        """Spool every row's features and values. The notes and the columns' statuses then speak of all rows too."""
        fitted, columns = self._fitted, self._fitted.preparation.columns

        def encode(piece: Table, _: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[str]]:
            encoded = self._read(piece)
            is_empty = np.ones(piece.frame.height, bool)
            for column, values in zip(columns, encoded.values, strict=True):
                is_empty &= np.isnan(values) if isinstance(column, Quantity) else values < 0
            ends = np.array([(np.fmin.reduce(values), np.fmax.reduce(values)) for values in encoded.values], float)
            values = pack_values(list_columns(encoded.features, encoded.label, encoded.groups))
            return self.features.pack(encoded), values, ends, encoded.notes + note_unplaced(piece, is_empty)

        reader_notes = self._table.heading.notes
        guesses = [note for note in fitted.notes if not isinstance(note, Listing) and note not in reader_notes]
        notes = [*reader_notes, *guesses]
        lowest, highest = np.full((2, len(columns)), np.nan)
        for features, values, ends, piece_notes in self._table.each(encode):
            self.features.append(features)
            self._values.append(values)
            notes = merged(notes + piece_notes)
            lowest, highest = np.fmin(lowest, ends[:, 0]), np.fmax(highest, ends[:, 1])
        with_outliers = {
            column.name: describe_treatment(column, True, self._choices)
            for column, ends in zip(columns, np.c_[lowest, highest], strict=True)
            if isinstance(column, Quantity) and column.scaling.mark_outliers(ends).any()
        }
        statuses = [status._replace(how=with_outliers.get(status.name, status.how)) for status in fitted.uses]
        self._fitted = replace(fitted, notes=notes, uses=statuses)

    def _draw_sample(self, required: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Thin the first sample and add the `required` rows. Returns their indices, and the rows each stands for."""
        n_sampled = len(self._sampled_rows)
        stride = -(-n_sampled * self.features.shape[1] // _SAMPLE_VALUES)
        kept = np.sort(np.random.default_rng(0).permutation(n_sampled)[::stride])
        indices = np.union1d(self._sampled_rows[kept], required)
        copies = np.ones(len(indices))
        copies[np.searchsorted(indices, self._sampled_rows[kept])] = self._sample_weights[kept] * stride
        copies[np.searchsorted(indices, required)] = 1  # they were not drawn by chance
        return indices, copies

    def _read_all(self) -> Iterator[RowBatch]:
        beside = [data.column for data in (self._fitted.label, self._fitted.groups) if data is not None]
        columns = [*self._fitted.preparation.columns, *beside]

        def read(span: tuple[int, int]) -> RowBatch:
            units = self._locations.read(*span)["unit"].astype(np.intp)
            return RowBatch(unpack_values(self._values.read(*span), columns), units, self.features.read_weights(span))

        return map(read, self.features.spans())


class RunningTotals:
    """Sums over the placed rows, chunk by chunk. Slot 0 is for rows without a unit, and slot u + 1 for unit u."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._n_rows = self._n_unplaced = 0
        self._weights = np.zeros(grid.n_units + 1)
        self._errors = np.zeros(2)  # the weighted sums of the quantization and the topographic error
        self._top_weights, self._heaviest_rows = np.full(grid.n_units + 1, -1.0), np.full(grid.n_units + 1, -1)
        self._farthest_rows, self._top_distances = np.empty(0, np.int64), np.empty(0)

    def add(self, location: Location, weights: np.ndarray | None) -> None:
        slots, distances = location.units + 1, np.nan_to_num(location.distances)
        weights = np.ones(len(slots)) if weights is None else weights
        is_apart = self._grid.apart(location.units, location.second) & (slots > 0)
        self._weights += sum_by_group(slots, len(self._weights), weights)
        self._errors += (weights * distances).sum(), weights[is_apart].sum()

        (heavier,) = np.nonzero(weights > self._top_weights[slots])
        heavier = heavier[np.argsort(weights[heavier], kind="stable")]
        self._top_weights[slots[heavier]] = weights[heavier]
        self._heaviest_rows[slots[heavier]] = self._n_rows + heavier

        far = np.argpartition(distances, -min(MAX_UNUSUAL, len(distances)))[-MAX_UNUSUAL:]
        rows, lengths = (
            np.append(self._farthest_rows, self._n_rows + far),
            np.append(self._top_distances, distances[far]),
        )
        farthest = np.lexsort((rows, -lengths))[:MAX_UNUSUAL]
        self._farthest_rows, self._top_distances = rows[farthest], lengths[farthest]
        self._n_rows += len(slots)
        self._n_unplaced += int(np.count_nonzero(slots == 0))

    def summarize(self) -> dict[str, float]:
        mean, apart = (self._errors / self._weights[1:].sum()).tolist()
        counts = {"rows": self._n_rows, "unplaced_rows": self._n_unplaced}
        return counts | {"quantization_error": mean, "topographic_error": apart}

    def required_rows(self) -> np.ndarray:
        """Return the rows that a sample must have: the heaviest of each unit, and the farthest from their units."""
        return np.union1d(self._heaviest_rows[self._heaviest_rows >= 0], self._farthest_rows)

    def calibrate(self, units: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Post-stratify a sample's `weights`, so that each unit has exactly the weight of all its rows."""
        sampled = sum_by_group(units + 1, len(self._weights), weights)
        return weights * (self._weights / np.where(sampled > 0, sampled, 1))[units + 1]
