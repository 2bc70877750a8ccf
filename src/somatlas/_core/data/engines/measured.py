"""Rows with standard errors, in two arrays in this process."""

from somatlas._core.data.engines.memory import COPIED_VALUES, MemoryEngine
from somatlas._core.data.statistics import PIECE_VALUES, piece_rows
from somatlas._core.search.chi_squared import MeasuredRows


class MeasuredEngine(MemoryEngine):
    """Its rows are `MeasuredRows`, and so are its blocks."""

    def _count_block_rows(self) -> int:
        return piece_rows(self.n_features) * (COPIED_VALUES // PIECE_VALUES // 4)  # the sums copy a block four times

    def _convert(self, rows: MeasuredRows) -> MeasuredRows:
        return MeasuredRows(rows.values.astype(self.dtype, copy=False), rows.errors)
