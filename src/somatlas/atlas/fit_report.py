"""What a fit keeps of its rows beyond the model, for its tables and its page."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import polars as pl

from somatlas.atlas.describe.outcome import OutcomeFigures
from somatlas.atlas.describe.profile import TableProfile
from somatlas.atlas.encode.columns import ColumnData
from somatlas.atlas.encode.features import ColumnStatus
from somatlas.io.tables.table import Table
from somatlas.io.words import quoted

if TYPE_CHECKING:
    from somatlas.atlas.target.steering import Steering


class SavedEdits(Protocol):
    """The edits to a map or to a tree."""

    def to_dict(self) -> dict[str, Any]:
        """Return the content of their file."""


class StreamedRows(Protocol):
    """All rows of a streamed table, for as long as it is open."""

    def read_places(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each row's number, unit and distance."""

    def read_columns(self, sampled: Mapping[str, ColumnData | None]) -> dict[str, tuple[pl.Series, ColumnData | None]]:
        """Return the cells of the named columns, with their values if the sample's are given."""


class FitReport:
    """The training rows with their units. Of a streamed table, the `rows` are a sample and the `profile` is of all.

    Parameters
    ----------
    rows : polars.DataFrame
        The columns of `table`, followed by ``som_unit`` and the others.
    ignored : collection of str
        The columns that must be in no page.

    Attributes
    ----------
    cells : polars.DataFrame
        The input's columns that a page may hold.
    page_label, page_groups : int or None
        The indices of those columns in the profile, if a page may hold them.
    page_notes : list of str
        The notes that can quote no cell of an ignored column.
    unit_labels : ndarray of shape (n_units,)
        Each unit's cluster, or -1.
    outcome : OutcomeFigures or None
        The label in each cluster, or the target in its held-out rows.
    steering : Steering or None
        What was learned from a target.
    stream : StreamedRows or None
        The table of which the `rows` are a sample.
    """

    unit_labels: np.ndarray
    outcome: OutcomeFigures | None = None
    steering: "Steering | None" = None
    stream: StreamedRows | None = None

    def __init__(
        self,
        table: Table,
        rows: pl.DataFrame,
        profile: TableProfile,
        statuses: Sequence[ColumnStatus],
        notes: list[str],
        ignored: Collection[str],
        edits: SavedEdits,
    ) -> None:
        self.rows, self.profile, self.statuses, self.notes, self.edits = rows, profile, statuses, notes, edits
        self.table = table
        self.row_numbers = np.arange(1, rows.height + 1) if table.row_numbers is None else table.row_numbers
        self.ignored = [name for name in table.names if name in ignored]
        self.cells = rows[:, [j for j, name in enumerate(table.names) if name not in ignored]]
        self.page_label, self.page_groups = (
            None if index is None or profile.rows.columns[index].source in ignored else index
            for index in (profile.label, profile.groups)
        )
        self.page_notes = notes
        if ignored:  # the reader's notes may quote any cell of a line that it skipped
            names = [quoted(name) for name in ignored]
            self.page_notes = [note for note in notes if note not in table.notes and not any(n in note for n in names)]

    def list_left_out(self) -> dict[str, str]:
        """Return why each column that was not trained on was not."""
        return {status.name: status.how for status in self.statuses if not status.used}
