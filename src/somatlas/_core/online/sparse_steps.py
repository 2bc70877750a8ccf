"""Steps of the online rule on sparse rows, at a cost that follows their non-zeros.

A step shrinks every feature of a unit, so each unit is kept as a factor times a vector: the factor takes the shrinking,
and the vector changes only where the row has values. Each unit's *size*, the sum of its squares (or magnitudes, for the
Manhattan distance), is kept too. What is left of it without the row's features is their share of the distance.
"""

from typing import Any, NamedTuple

import numpy as np

from somatlas._core.devices.sparse.search import arrays_of
from somatlas._core.online import steps
from somatlas._core.online.dense_steps import KINDS, scaled_gains
from somatlas._core.online.steps import RateTable, Setting, StepBuffers
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.prescaling import COSINE, EUCLIDEAN, MANHATTAN, TANIMOTO
from somatlas._core.search.rerank import step, tanimoto
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import (
    LANES,
    aligned_empty,
    bits,
    count_bits,
    fma,
    load,
    maximum,
    padded,
    root,
    store,
    where,
    zeros_like,
)

_CLOSE = 1e-7  # a distance that is this share of the row's size has lost too many digits to decide between units
_LEAST_KEPT = 2.0**-60  # of a unit that moves all the way, so that its factor stays positive


class _Units(NamedTuple):
    kind: tuple[int, ...]
    vectors: np.ndarray  # (features, padded units)
    factors: np.ndarray
    least_factor: float  # below it the vector could overflow
    sizes: np.ndarray
    rests: np.ndarray  # the sizes without the features of the row in hand
    gains: np.ndarray
    row: np.ndarray  # (features,): zeros, but for the row in hand while it is measured exactly


class SparseUpdater:
    """Like `DenseUpdater`, for canonical CSR rows and the named metrics that they take."""

    dtype = np.dtype(np.float64)

    def __init__(self, codebook: np.ndarray, setting: Setting) -> None:
        shape, metric, limits, conscience = setting
        self._like, (n_units, n_features) = codebook, codebook.shape
        largest = np.max([-limits[0], limits[1], -codebook.min(0), codebook.max(0)], 0)
        gains, self.length = scaled_gains(metric, largest, 240)
        factors, sizes, rests = steps.lanes(n_units, self.dtype, 3)
        factors += 1
        self._units = _Units(
            KINDS.get(str(metric.kind), EUCLIDEAN),
            aligned_empty((n_features, padded(n_units)), np.float64),
            factors,
            2.0**-1000 * max(float(largest.max()), 2.0**60),
            sizes,
            rests,
            gains,
            np.zeros(n_features),
        )
        self.board = steps.new_board(shape, self.dtype, conscience, self.length)
        _pack(read_only(codebook, codebook.dtype), self._units)

    def cost(self, rows: Any) -> float:
        return 100 + self._units.vectors.shape[1] * (4 + rows.nnz / rows.shape[0])

    def run(self, rows: Any, weights: np.ndarray, pull: RateTable) -> None:
        _walk(*arrays_of(rows.astype(self.dtype)), weights, self._units, self.board, pull)

    def codebook(self) -> np.ndarray:
        result = np.empty(self._like.shape, self._like.dtype)
        _unpack(self._units, result)
        return result


@inlined
def _grow(kind: tuple[int, ...], sizes: Any, values: Any) -> Any:
    return step(kind, sizes, values, values)


@kernel
def _pack(codebook: np.ndarray, units: _Units) -> None:
    for start in range(0, len(codebook), LANES):
        sizes = zeros_like(load(units.sizes, 0))
        for feature in range(codebook.shape[1]):
            for unit in range(start, start + LANES):
                units.vectors[feature, unit] = codebook[min(unit, len(codebook) - 1), feature]
            sizes = _grow(units.kind, sizes, load(units.vectors, (feature, start)) * units.gains[feature])
        store(units.sizes, start, sizes)


@kernel
def _unpack(units: _Units, codebook: np.ndarray) -> None:
    for start in range(0, len(codebook), LANES):
        for feature in range(codebook.shape[1]):
            for unit in range(start, min(start + LANES, len(codebook))):
                codebook[unit, feature] = units.vectors[feature, unit] * units.factors[unit]


@inner
def _measure(features: np.ndarray, values: np.ndarray, size: float, units: _Units, board: StepBuffers) -> int:
    """Score every unit, and note the rest of its size. Returns how many are too close to the row for that to tell."""
    kind, width = units.kind, units.vectors.shape[1]
    for start in range(0, width, LANES):
        store(units.rests, start, 0.0)
        store(board.scores, start, 0.0)
    for i in range(len(features)):
        gain, line = units.gains[features[i]], units.vectors[features[i]]
        value = values[i] * gain
        for start in range(0, width, LANES):
            own, sums = load(line, start) * load(units.factors, start) * gain, load(board.scores, start)
            store(units.rests, start, _grow(kind, load(units.rests, start), own))
            sums = fma(own, value, sums) if len(kind) == len(COSINE) else _grow(kind, sums, own - value)
            store(board.scores, start, sums)
    n_close = 0
    for start in range(0, width, LANES):
        sizes, sums = load(units.sizes, start), load(board.scores, start)
        rests = maximum(sizes - load(units.rests, start), 0.0)
        scores = sums + rests
        if len(kind) == len(COSINE):
            scores = where(sizes == 0.0, 1.0, maximum(sums / (root(sizes) * -np.sqrt(size)) + 1.0, 0.0))
        elif len(kind) == len(TANIMOTO):
            scores = tanimoto(scores, sizes, size)
        store(units.rests, start, rests)
        store(board.scores, start, scores)
        n_close += count_bits(bits(scores <= _close(kind, size)))
    return n_close


@inlined
def _close(kind: tuple[int, ...], size: float) -> float:
    return _CLOSE * (size if len(kind) <= len(MANHATTAN) else 1.0)


@inner
def _measure_exactly(features: np.ndarray, values: np.ndarray, size: float, units: _Units, board: StepBuffers) -> None:
    """Score the units that are close to the row again, from their differences in every feature."""
    kind, row = units.kind, units.row
    for i in range(len(features)):
        row[features[i]] = values[i] * units.gains[features[i]] / (np.sqrt(size) if len(kind) == len(COSINE) else 1.0)
    for start in range(0, units.vectors.shape[1], LANES):
        scores, factors, sizes = load(board.scores, start), load(units.factors, start), load(units.sizes, start)
        close, sums = scores <= _close(kind, size), zeros_like(scores)
        if bits(close):
            shrink = (sums + 1.0) / root(sizes) if len(kind) == len(COSINE) else sums + 1.0
            for feature in range(len(row)):
                own = load(units.vectors, (feature, start)) * factors * units.gains[feature]
                sums = _grow(kind, sums, own * shrink - row[feature])
            if len(kind) > len(MANHATTAN):
                sums = sums * 0.5 if len(kind) == len(COSINE) else tanimoto(sums, sizes, size)
            store(board.scores, start, where(close, sums, scores))
    for i in range(len(features)):
        row[features[i]] = 0.0


@inner
def _move(features: np.ndarray, values: np.ndarray, size: float, units: _Units, start: int, rates: Any) -> None:
    """Move the 16 units from `start` on towards the row."""
    # A row of zeros is met exactly: by Tanimoto's distance, the least remainder would be as far from it as any unit.
    kept = maximum(rates * -1.0 + 1.0, _LEAST_KEPT if size else 0.0)
    factors = load(units.factors, start) * kept
    if bits(factors <= units.least_factor):
        for feature in range(len(units.vectors)):
            store(units.vectors, (feature, start), load(units.vectors, (feature, start)) * factors)
        factors = zeros_like(factors) + 1.0
    store(units.factors, start, factors)
    shares = rates / factors
    sizes = load(units.rests, start) * (kept if len(units.kind) == len(MANHATTAN) else kept * kept)
    for i in range(len(features)):
        moved = fma(shares, values[i], load(units.vectors, (features[i], start)))
        store(units.vectors, (features[i], start), moved)
        sizes = _grow(units.kind, sizes, moved * factors * units.gains[features[i]])
    store(units.sizes, start, where(rates == 0.0, load(units.sizes, start), sizes))


@kernel
def _walk(
    bounds: np.ndarray,
    all_features: np.ndarray,
    all_values: np.ndarray,
    weights: np.ndarray,
    units: _Units,
    board: StepBuffers,
    pull: RateTable,
) -> None:
    squared = len(units.kind) == len(EUCLIDEAN)
    for row in range(len(bounds) - 1):
        features, values = all_features[bounds[row] : bounds[row + 1]], all_values[bounds[row] : bounds[row + 1]]
        size = 0.0
        for i in range(len(features)):
            value = values[i] * units.gains[features[i]]
            size += abs(value) if len(units.kind) == len(MANHATTAN) else value * value
        if size == 0 and len(units.kind) == len(COSINE):
            continue
        if _measure(features, values, size, units, board) > 1:
            _measure_exactly(features, values, size, units, board)
        winner = steps.choose(board, squared, 1.0)
        if winner < 0:
            continue
        steps.reward(board, winner, weights[row], squared, 1.0)
        first, stop = steps.spread(board, pull, winner, weights[row])
        for start in range(first, stop, LANES):
            if steps.any_follows(board, start, LANES):
                _move(features, values, size, units, start, load(board.rates, start))
                store(board.rates, start, 0.0)
