"""Steps of the online rule under the tensor distance."""

import numpy as np

from somatlas._core.online import steps
from somatlas._core.online.steps import StepBuffers, StepRates, StepSettings
from somatlas._core.search import tensor_distance
from somatlas._core.search.dispatch import read_only
from somatlas._core.simd.jit import kernel
from somatlas._core.simd.vectors import LANES, fma, load, store


class TensorUpdater:
    """The `Updater` for matrices. Units are screened by a lower bound, and measured only if that would win."""

    dtype: np.dtype = np.dtype(np.float64)

    def __init__(self, codebook: np.ndarray, settings: StepSettings) -> None:
        shape, metric, limits, conscience = settings
        assert metric.moments is not None
        extents = np.maximum(limits[1], codebook.max(0)) - np.minimum(limits[0], codebook.min(0))
        gains = metric.sqrt_weights(len(extents))
        self._units, self.distance_scale = tensor_distance.prepare_units(codebook, metric.moments, gains, extents)
        self._initial, self._scratch = codebook, tensor_distance.make_scratch(self._units)
        self.buffers = steps.make_buffers(shape, self.dtype, conscience, self.distance_scale)

    def estimate_step_cost(self, rows: np.ndarray) -> float:
        moving_all = tensor_distance.estimate_measure_cost(self._units) / 4
        return 500 + (tensor_distance.estimate_screen_cost(self._units) + moving_all) / 16

    def run(self, rows: np.ndarray, weights: np.ndarray, neighborhood: StepRates) -> None:
        _run_steps(read_only(rows, self.dtype), weights, self._units, self._scratch, self.buffers, neighborhood)

    def codebook(self) -> np.ndarray:
        units = self._units.values.swapaxes(1, 2).reshape(-1, self._initial.shape[1])
        return np.array(units[: len(self._initial)], self._initial.dtype, order="C")


@kernel
def _run_steps(
    rows: np.ndarray,
    weights: np.ndarray,
    units: tensor_distance.TensorUnits,
    scratch: tensor_distance.TensorScratch,
    buffers: StepBuffers,
    neighborhood: StepRates,
) -> None:
    for row in range(len(rows)):
        lane = row % LANES
        if not lane:
            tensor_distance.load_rows(rows, row, units, scratch)
        for tile in range(len(units.tiles)):
            tensor_distance.screen_tile(units, tile, scratch, lane, buffers.scores)
        scratch.is_exact[:] = False
        winner = steps.choose_winner(buffers, True, 1.0)
        while winner >= 0 and not scratch.is_exact[winner // LANES]:
            tensor_distance.measure_vector(units, winner // LANES, scratch, lane, buffers.scores)
            winner = steps.choose_winner(buffers, True, 1.0)
        if winner < 0:
            continue
        steps.record_win(buffers, winner, weights[row], True, 1.0)
        first, stop = steps.write_rates(buffers, neighborhood, winner, weights[row])
        for start in range(first, stop, LANES):
            if steps.any_unit_moves(buffers, start, LANES):
                rates, moved = load(buffers.rates, start), units.values[start // LANES]
                store(buffers.rates, start, 0.0)
                for feature in range(len(moved)):
                    values = load(moved, feature)
                    store(moved, feature, fma(rates, values * -1.0 + rows[row, feature], values))
                tensor_distance.refresh_units(units, start // LANES, scratch)
