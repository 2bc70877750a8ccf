"""Steps of the online rule on sparse rows, at a cost that follows their non-zeros.

A step shrinks every feature of a unit, so each unit is kept as a factor times a vector: the factor takes the shrinking,
and the vector changes only where the row has values. Each unit's *size*, the sum of its squares (or magnitudes, for the
Manhattan distance), is kept too. What is left of it without the row's features is their share of the distance.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.devices.sparse.search import get_csr_arrays
from somatlas._core.online import steps
from somatlas._core.online.dense_steps import scale_gains
from somatlas._core.online.steps import StepBuffers, StepRates, StepSettings
from somatlas._core.search import distances as kinds
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.distances import DistanceKind, is_cosine, is_euclidean, is_manhattan, is_ratio, is_tanimoto
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import (
    LANES,
    Vector,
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

_CANCELLATION = 1e-7  # a distance that is this share of the row's size has lost too many digits to decide between units
_MIN_KEPT = 2.0**-60  # of a unit that moves all the way, so that its factor stays positive


class _FactoredUnits(NamedTuple):
    kind: DistanceKind
    vectors: np.ndarray  # (features, padded units)
    factors: np.ndarray  # (padded units,): a unit is its factor times its vector
    min_factor: float  # below it the vector could overflow
    sizes: np.ndarray
    other_sizes: np.ndarray  # the sizes without the features of the row in hand
    gains: np.ndarray
    row: np.ndarray  # (features,): zeros, but for the row in hand while it is measured exactly


class SparseUpdater:
    """The `Updater` for canonical CSR rows and the named metrics that they take."""

    dtype: np.dtype = np.dtype(np.float64)

    def __init__(self, codebook: np.ndarray, settings: StepSettings) -> None:
        shape, metric, limits, conscience = settings
        n_units, n_features = codebook.shape
        self._initial = codebook
        largest = np.max([-limits[0], limits[1], -codebook.min(0), codebook.max(0)], 0)
        gains, self.distance_scale = scale_gains(metric, largest, 240)
        factors, sizes, other_sizes = steps.make_unit_arrays(n_units, self.dtype, 3)
        factors += 1
        self._units = _FactoredUnits(
            metric.distance_kind,
            aligned_empty((n_features, padded(n_units)), np.float64),
            factors,
            2.0**-1000 * max(float(largest.max()), 2.0**60),
            sizes,
            other_sizes,
            gains,
            np.zeros(n_features),
        )
        self.buffers = steps.make_buffers(shape, self.dtype, conscience, self.distance_scale)
        _pack(read_only(codebook, codebook.dtype), self._units)

    def estimate_step_cost(self, rows: csr_array) -> float:
        return 100 + self._units.vectors.shape[1] * (4 + rows.nnz / rows.shape[0])

    def run(self, rows: csr_array, weights: np.ndarray, neighborhood: StepRates) -> None:
        _run_steps(*get_csr_arrays(rows.astype(self.dtype)), weights, self._units, self.buffers, neighborhood)

    def codebook(self) -> np.ndarray:
        result = np.empty(self._initial.shape, self._initial.dtype)
        _unpack(self._units, result)
        return result


@inlined
def _add_size(kind: DistanceKind, sizes: Vector, values: Vector) -> Vector:
    return kinds.accumulate(kind, sizes, values, values)


@kernel
def _pack(codebook: np.ndarray, units: _FactoredUnits) -> None:
    for start in range(0, len(codebook), LANES):
        sizes = zeros_like(load(units.sizes, 0))
        for feature in range(codebook.shape[1]):
            for unit in range(start, start + LANES):
                units.vectors[feature, unit] = codebook[min(unit, len(codebook) - 1), feature]
            sizes = _add_size(units.kind, sizes, load(units.vectors, (feature, start)) * units.gains[feature])
        store(units.sizes, start, sizes)


@kernel
def _unpack(units: _FactoredUnits, codebook: np.ndarray) -> None:
    for start in range(0, len(codebook), LANES):
        for feature in range(codebook.shape[1]):
            for unit in range(start, min(start + LANES, len(codebook))):
                codebook[unit, feature] = units.vectors[feature, unit] * units.factors[unit]


@inner
def _measure_units(
    features: np.ndarray, values: np.ndarray, size: float, units: _FactoredUnits, buffers: StepBuffers
) -> int:
    """Score every unit, and note the rest of its size. Returns how many are too close to the row for that to tell."""
    kind, width = units.kind, units.vectors.shape[1]
    for start in range(0, width, LANES):
        store(units.other_sizes, start, 0.0)
        store(buffers.scores, start, 0.0)
    for i in range(len(features)):
        gain, line = units.gains[features[i]], units.vectors[features[i]]
        value = values[i] * gain
        for start in range(0, width, LANES):
            unit_values, sums = load(line, start) * load(units.factors, start) * gain, load(buffers.scores, start)
            store(units.other_sizes, start, _add_size(kind, load(units.other_sizes, start), unit_values))
            sums = fma(unit_values, value, sums) if is_cosine(kind) else _add_size(kind, sums, unit_values - value)
            store(buffers.scores, start, sums)
    n_close = 0
    for start in range(0, width, LANES):
        sizes, sums = load(units.sizes, start), load(buffers.scores, start)
        other_sizes = maximum(sizes - load(units.other_sizes, start), 0.0)
        scores = sums + other_sizes
        if is_cosine(kind):
            scores = where(sizes == 0.0, 1.0, maximum(sums / (root(sizes) * -np.sqrt(size)) + 1.0, 0.0))
        elif is_tanimoto(kind):
            scores = kinds.compute_tanimoto(scores, sizes, size)
        store(units.other_sizes, start, other_sizes)
        store(buffers.scores, start, scores)
        n_close += count_bits(bits(scores <= _cancellation_limit(kind, size)))
    return n_close


@inlined
def _cancellation_limit(kind: DistanceKind, size: float) -> float:
    return _CANCELLATION * (1.0 if is_ratio(kind) else size)


@inner
def _measure_exactly(
    features: np.ndarray, values: np.ndarray, size: float, units: _FactoredUnits, buffers: StepBuffers
) -> None:
    """Score the units that are close to the row again, from their differences in every feature."""
    kind, row = units.kind, units.row
    for i in range(len(features)):
        row[features[i]] = values[i] * units.gains[features[i]] / (np.sqrt(size) if is_cosine(kind) else 1.0)
    for start in range(0, units.vectors.shape[1], LANES):
        scores, factors, sizes = load(buffers.scores, start), load(units.factors, start), load(units.sizes, start)
        close, sums = scores <= _cancellation_limit(kind, size), zeros_like(scores)
        if bits(close):
            shrink = (sums + 1.0) / root(sizes) if is_cosine(kind) else sums + 1.0
            for feature in range(len(row)):
                unit_values = load(units.vectors, (feature, start)) * factors * units.gains[feature]
                sums = _add_size(kind, sums, unit_values * shrink - row[feature])
            if is_ratio(kind):
                sums = sums * 0.5 if is_cosine(kind) else kinds.compute_tanimoto(sums, sizes, size)
            store(buffers.scores, start, where(close, sums, scores))
    for i in range(len(features)):
        row[features[i]] = 0.0


@inner
def _move_units(
    features: np.ndarray, values: np.ndarray, size: float, units: _FactoredUnits, start: int, rates: Vector
) -> None:
    """Move the 16 units from `start` on towards the row."""
    # A row of zeros is met exactly: by Tanimoto's distance, the least remainder would be as far from it as any unit.
    kept = maximum(rates * -1.0 + 1.0, _MIN_KEPT if size else 0.0)
    factors = load(units.factors, start) * kept
    if bits(factors <= units.min_factor):
        for feature in range(len(units.vectors)):
            store(units.vectors, (feature, start), load(units.vectors, (feature, start)) * factors)
        factors = zeros_like(factors) + 1.0
    store(units.factors, start, factors)
    shares = rates / factors
    sizes = load(units.other_sizes, start) * (kept if is_manhattan(units.kind) else kept * kept)
    for i in range(len(features)):
        moved = fma(shares, values[i], load(units.vectors, (features[i], start)))
        store(units.vectors, (features[i], start), moved)
        sizes = _add_size(units.kind, sizes, moved * factors * units.gains[features[i]])
    store(units.sizes, start, where(rates == 0.0, load(units.sizes, start), sizes))


@kernel
def _run_steps(
    bounds: np.ndarray,
    all_features: np.ndarray,
    all_values: np.ndarray,
    weights: np.ndarray,
    units: _FactoredUnits,
    buffers: StepBuffers,
    neighborhood: StepRates,
) -> None:
    squared = is_euclidean(units.kind)
    for row in range(len(bounds) - 1):
        features, values = all_features[bounds[row] : bounds[row + 1]], all_values[bounds[row] : bounds[row + 1]]
        size = 0.0
        for i in range(len(features)):
            value = values[i] * units.gains[features[i]]
            size += abs(value) if is_manhattan(units.kind) else value * value
        if size == 0 and is_cosine(units.kind):
            continue
        if _measure_units(features, values, size, units, buffers) > 1:
            _measure_exactly(features, values, size, units, buffers)
        winner = steps.choose_winner(buffers, squared, 1.0)
        if winner < 0:
            continue
        steps.record_win(buffers, winner, weights[row], squared, 1.0)
        first, stop = steps.write_rates(buffers, neighborhood, winner, weights[row])
        for start in range(first, stop, LANES):
            if steps.any_unit_moves(buffers, start, LANES):
                _move_units(features, values, size, units, start, load(buffers.rates, start))
                store(buffers.rates, start, 0.0)
