"""Steps of the online rule under the tensor distance."""

from typing import Any

import numpy as np

from somatlas._core.online import steps
from somatlas._core.online.steps import RateTable, Setting, StepBuffers
from somatlas._core.search import tensor_distance
from somatlas._core.search.dispatch import read_only
from somatlas._core.simd.jit import kernel
from somatlas._core.simd.vectors import LANES, fma, load, store


class TensorUpdater:
    """A codebook of matrices that rows move, one after the other."""

    dtype: Any = np.dtype(np.float64)

    def __init__(self, codebook: np.ndarray, setting: Setting) -> None:
        shape, metric, limits, conscience = setting
        assert metric.moments is not None
        sizes = np.maximum(limits[1], codebook.max(0)) - np.minimum(limits[0], codebook.min(0))
        self._units, self.length = tensor_distance.prepare(codebook, metric.moments, metric.roots(len(sizes)), sizes)
        self._like, self._work = codebook, tensor_distance.new_work(self._units)
        self.board = steps.new_board(shape, self.dtype, conscience, self.length)

    def cost(self, rows: Any) -> float:
        """About the nanoseconds that a step takes, if every unit moves."""
        return 500 + (tensor_distance.screen_cost(self._units) + tensor_distance.measure_cost(self._units) / 4) / 16

    def run(self, rows: Any, weights: np.ndarray, pull: RateTable) -> None:
        _walk(read_only(rows, self.dtype), weights, self._units, self._work, self.board, pull)

    def codebook(self) -> np.ndarray:
        units = self._units.values.swapaxes(1, 2).reshape(-1, self._like.shape[1])
        return np.array(units[: len(self._like)], self._like.dtype, order="C")


@kernel
def _walk(
    rows: np.ndarray,
    weights: np.ndarray,
    units: tensor_distance.Units,
    work: tensor_distance.Work,
    board: StepBuffers,
    pull: RateTable,
) -> None:
    for row in range(len(rows)):
        lane = row % LANES
        if not lane:
            tensor_distance.take(rows, row, units, work)
        for tile in range(len(units.tiles)):
            tensor_distance.screen(units, tile, work, lane, board.scores)
        work.exact[:] = False
        winner = steps.choose(board, True, 1.0)
        while winner >= 0 and not work.exact[winner // LANES]:
            tensor_distance.measure(units, winner // LANES, work, lane, board.scores)
            winner = steps.choose(board, True, 1.0)
        if winner < 0:
            continue
        steps.reward(board, winner, weights[row], True, 1.0)
        first, stop = steps.spread(board, pull, winner, weights[row])
        for start in range(first, stop, LANES):
            if steps.any_follows(board, start, LANES):
                rates, moved = load(board.rates, start), units.values[start // LANES]
                store(board.rates, start, 0.0)
                for feature in range(len(moved)):
                    values = load(moved, feature)
                    store(moved, feature, fma(rates, values * -1.0 + rows[row, feature], values))
                tensor_distance.refresh(units, start // LANES, work)
