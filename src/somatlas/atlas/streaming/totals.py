"""What all the rows of a streamed table add up to on its map, and the weights that make a sample agree with that."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from somatlas.atlas.describe.partition import Counted, Partition
from somatlas.atlas.encode.columns import Category, ColumnData
from somatlas.atlas.encode.encoder import EncodedTable
from somatlas.atlas.streaming.packing import field
from somatlas.atlas.view.excerpt import MOST_UNUSUAL
from somatlas.estimators.base import Location
from somatlas.grid import Grid


class StreamTotals:
    """Sums over the rows that are added, chunk by chunk. Slot 0 is for rows without a unit, and slot u + 1 for unit u.

    Attributes
    ----------
    copies : ndarray
        After `calibrate`: how many rows each one of the sample stands for.
    """

    copies: np.ndarray

    def __init__(self, grid: Grid, sample: EncodedTable) -> None:
        self._grid, self._n_slots = grid, grid.n_units + 1
        self._hits, self._masses, self._errors = np.zeros(self._n_slots), np.zeros(self._n_slots), np.zeros(2)
        self._heaviest, self._speakers = np.full(self._n_slots, -1.0), np.full(self._n_slots, -1)
        self._far, self._far_distances = np.empty(0, np.int64), np.empty(0)
        columns = {"label": sample.label and sample.label.column, "groups": sample.groups and sample.groups.column}
        self._columns = {name: column for name, column in columns.items() if isinstance(column, Category)}
        # By slot and category, with the gaps first: the rows' number, and their weight as the imaginary part.
        self._tables = {
            name: csr_array((self._n_slots, len(column.levels) + 1), dtype=complex)
            for name, column in self._columns.items()
        }
        self._weighted = False

    def add(self, records: np.ndarray, location: Location) -> None:
        """Count the next rows, which are packed as `records`."""
        start, slots, given = self.n_rows, location.units + 1, field(records, "weight")
        weights, self._weighted = np.ones(len(slots)) if given is None else given, given is not None
        self._hits += np.bincount(slots, minlength=self._n_slots)
        self._masses += np.bincount(slots, weights, self._n_slots)
        distances, apart = np.nan_to_num(location.distances), self._grid.apart(location.units, location.second)
        self._errors += (weights * distances).sum(), weights[apart & (slots > 0)].sum()

        (heavier,) = np.nonzero(weights > self._heaviest[slots])
        heavier = heavier[np.argsort(weights[heavier], kind="stable")]
        self._heaviest[slots[heavier]], self._speakers[slots[heavier]] = weights[heavier], start + heavier
        far = np.argpartition(distances, -min(MOST_UNUSUAL, len(distances)))[-MOST_UNUSUAL:]
        rows, lengths = np.append(self._far, start + far), np.append(self._far_distances, distances[far])
        farthest = np.lexsort((rows, -lengths))[:MOST_UNUSUAL]
        self._far, self._far_distances = rows[farthest], lengths[farthest]
        for name, table in self._tables.items():
            self._tables[name] = table + csr_array((1 + 1j * weights, (slots, records[name] + 1)), shape=table.shape)

    @property
    def n_rows(self) -> int:
        return int(self._hits.sum())

    @property
    def label(self) -> Counted | None:
        """The label of all rows, if it is one of categories."""
        return self._counted("label")

    @property
    def groups(self) -> Counted | None:
        return self._counted("groups")

    def summary(self) -> dict[str, float]:
        """Return the entries of an Atlas's summary that count every row."""
        mean, apart = (self._errors / self._masses[1:].sum()).tolist()
        counts = {"rows": self.n_rows, "unplaced_rows": int(self._hits[0])}
        return counts | {"quantization_error": mean, "topographic_error": apart}

    def wanted(self) -> np.ndarray:
        """Return the rows that a sample must have: the heaviest of each unit, and the most unusual."""
        return np.union1d(self._speakers[self._speakers >= 0], self._far)

    def calibrate(self, sample: EncodedTable, units: np.ndarray, copies: np.ndarray) -> EncodedTable:
        """Weight a sample so that it has exactly the rows and the weight of each unit, however it was drawn."""

        def scaled(amounts: np.ndarray, totals: np.ndarray) -> np.ndarray:
            drawn = np.bincount(units + 1, amounts, self._n_slots)
            return amounts * (totals / np.where(drawn > 0, drawn, 1))[units + 1]

        self.copies = scaled(copies, self._hits)
        weights = self.copies if sample.weights is None else scaled(copies * sample.weights, self._masses)
        return replace(sample, weights=weights)

    def _counted(self, name: str) -> Counted | None:
        """One row for each unit and category, which stands for all such rows."""
        if name not in self._tables:
            return None
        cells = self._tables[name].tocoo()
        copies = cells.data.real.copy()
        units = Partition(cells.row - 1, self._grid.n_units, cells.data.imag if self._weighted else copies, copies)
        return Counted(ColumnData(self._columns[name], cells.col - 1), units)
