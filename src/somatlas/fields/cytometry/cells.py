"""The prepared cells of all recordings as one table, which is read piece by piece and need never be in memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from somatlas.errors import InputError
from somatlas.fields.cytometry.panel import Channel
from somatlas.fields.cytometry.preparation import Reader
from somatlas.fields.cytometry.recordings import Recording
from somatlas.io.read import stack
from somatlas.io.streaming.large import LargeTable
from somatlas.io.streaming.spool import map_in_order
from somatlas.io.tables.pieces import Result
from somatlas.io.tables.table import Part, Table, make_frame
from somatlas.io.words import distinct_names

_PIECE_VALUES = 2**20


class Span(NamedTuple):
    """Consecutive cells of one recording, the first of which has the index `offset` among all cells."""

    source: int
    start: int
    stop: int
    offset: int

    @property
    def cells(self) -> slice:
        return slice(self.offset, self.offset + self.stop - self.start)

    @property
    def indices(self) -> np.ndarray:
        return np.arange(self.cells.start, self.cells.stop)


class Annotations:
    """What is known of the cells beside their channels: the columns of an AnnData or a table, or else their file.

    Attributes
    ----------
    table : Table
        With a row for each cell if `is_by_cell`, and otherwise one for each recording.
    """

    def __init__(self, recordings: Sequence[Recording], names_files: bool) -> None:
        self.starts = np.cumsum([0, *(recording.n_cells for recording in recordings)])
        tables = [recording.annotations for recording in recordings]
        self.is_by_cell = any(table is not None for table in tables)
        names = pl.Series("file", [recording.name for recording in recordings])
        if not self.is_by_cell:
            files = Table(names.to_frame(), file_column="file", n_files=len(names))
            self.table = files if names_files else Table(pl.DataFrame())
        elif all(table is not None for table in tables):
            known = [table for table in tables if table is not None]
            self.table = known[0] if len(known) == 1 else stack(known, [*map(Path, names)])
        else:
            raise InputError("Some of the files have columns beside their channels, and others have none.")

    def find_rows(self, cells: np.ndarray) -> np.ndarray:
        """Return the row of the `table` for each of these cells."""
        return cells if self.is_by_cell else np.searchsorted(self.starts, cells, "right") - 1


class Cells(LargeTable):
    """The `channels` as the `readers` prepare them, followed by the `annotations`."""

    def __init__(self, readers: Sequence[Reader], channels: Sequence[Channel], annotations: Annotations) -> None:
        self.readers, self.channels, self.annotations = readers, channels, annotations
        self.height = int(annotations.starts[-1])
        self.spans = []
        for source, (reader, offset) in enumerate(zip(readers, annotations.starts.tolist(), strict=False)):
            n_cells = reader.recording.n_cells
            step = max(1024, _PIECE_VALUES // len(reader.recording.detectors))
            self.spans += [Span(source, i, min(i + step, n_cells), offset + i) for i in range(0, n_cells, step)]
        own = annotations.table
        # In a clash of names the channel is renamed, since options such as `by` refer to the other columns.
        self.names = distinct_names([*own.names, *(channel.name for channel in channels)])[len(own.names) :]
        self.channel_indices = {name: j for j, name in enumerate(self.names)}
        self.heading = self.tabulate(np.empty((len(channels), 0), np.float32), np.empty(0, np.intp))

    def load(self, span: Span) -> np.ndarray:
        """Return the channels of some cells, shape (n_channels, n_cells)."""
        reader = self.readers[span.source]
        return reader.prepare(reader.recording.read(span.start, span.stop))

    def gather(self, indices: np.ndarray | None = None) -> np.ndarray:
        """Return the channels of the cells at these rising `indices`, or of all, shape (n_channels, n_cells)."""
        values = np.empty((len(self.channels), self.height if indices is None else len(indices)), np.float32)

        def fill(span: Span) -> None:
            if indices is None:
                values[:, span.cells] = self.load(span)
                return
            first, stop = np.searchsorted(indices, [span.cells.start, span.cells.stop])
            if first < stop:
                values[:, first:stop] = self.load(span)[:, indices[first:stop] - span.offset]

        list(map_in_order(fill, self.spans))
        return values

    def tabulate(self, values: np.ndarray, indices: np.ndarray) -> Table:
        """Return the table of the cells at these `indices`, whose channels are the `values`."""
        own, starts = self.annotations.table, self.annotations.starts
        columns = [pl.Series(name, each, nan_to_null=True) for name, each in zip(self.names, values, strict=True)]
        others = own.frame[self.annotations.find_rows(indices)] if own.names else own.frame
        numbers = indices + 1 - starts[np.searchsorted(starts, indices, "right") - 1]
        frame = make_frame([*columns, *others])
        return replace(own, frame=frame, row_numbers=numbers, typed=True, notes=[], index=None, layout=None)

    def each(self, work: Callable[[Table, int], Result]) -> Iterator[Result]:
        def run(item: tuple[int, Span]) -> Result:
            number, span = item
            indices = span.indices
            return work(replace(self.tabulate(self.load(span), indices), part=Part(indices, None, {})), number)

        return map_in_order(run, enumerate(self.spans))
