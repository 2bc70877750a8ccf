"""Steps of the online rule on dense rows.

The units lie across the lanes, in tiles of 64, so that a step measures and moves 64 at a time. Distances are sums of
the differences themselves, which do not cancel, and each difference is scaled so that its square stays in range.

Where few units follow a winner, a step's time goes into reading the others. Float64 units then keep a float32 copy,
which rules out all tiles but those within its rounding of the best. The result is the same, bit for bit.
docs/search.md gives the error bound and the gain.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from somatlas._core.online import steps
from somatlas._core.online.steps import BUNDLE, TILE, StepBuffers, StepRates, StepSettings
from somatlas._core.search import distances as kinds
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.distances import DistanceKind, is_cosine, is_euclidean, is_norm, is_ratio, is_tanimoto
from somatlas._core.search.metrics import Metric, call_metric
from somatlas._core.search.prescaling import ROUNDING
from somatlas._core.search.top_k import find_argmin, find_minimum
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.vectors import (
    LANES,
    Vector,
    aligned_empty,
    bits,
    fma,
    load,
    load_bundle,
    load_some,
    maximum,
    minimum,
    padded,
    root,
    splat,
    store,
    to_float32,
    to_float64,
    where,
    zeros_like,
)

# Float32 serves rows of that type while their sums are short and their extent is far from its limits.
_MAX_FLOAT32_FEATURES, _FLOAT32_EXTENTS = 1024, (2.0**-30, 2.0**40)
# A copy pays once the units outgrow the first-level cache, over some rows, if few of the grid's lines move.
_MIN_COPIED_BYTES, _MIN_COPIED_ROWS, _MAX_MOVING_SHARE = 2**16, 64, 0.25
# The copy's values are within 2**41 of 0. The shift rounds tiny differences away: their squares would be subnormal.
_COPY_SCALE, _COPY_SHIFT = 2.0**-440, 2.0**10


class _TiledUnits(NamedTuple):
    kind: DistanceKind
    tiles: np.ndarray  # (tiles, features * 64)
    centre: np.ndarray  # what is taken off each feature
    scale: float  # a power of two, by which the rest is multiplied
    gains: np.ndarray  # each feature's factor on a difference
    unit_gains: bool  # whether those are all 1, which halves the multiplications
    n_carried: int  # the first so many features move with the others, and are not measured


class _ObservedValues(NamedTuple):
    """The observed features of the row in hand."""

    starts: np.ndarray  # where each begins in a tile
    values: np.ndarray
    gains: np.ndarray


class _Float32Copy(NamedTuple):
    """The units and the row in float32, on which tiles are ruled out."""

    tiles: np.ndarray
    point: _ObservedValues
    scores: np.ndarray
    error_bound: float  # rounding the values changes a distance by at most this
    growth: float  # and rounding the sums, by at most this factor


def scale_gains(metric: Metric, extents: np.ndarray, exponent: int) -> tuple[np.ndarray, float]:
    """Return gains that take the largest of `extents` to about ``2**exponent``, and their factor on a distance."""
    kind = metric.distance_kind
    gains = metric.sqrt_weights(len(extents)) ** (2 if kind in (kinds.MANHATTAN, kinds.CHEBYSHEV) else 1)
    shift = -math.frexp(gains.max())[1]
    largest = float((extents * np.ldexp(gains, shift)).max())
    distance_scale = math.ldexp(1.0, min(min(exponent - math.frexp(largest)[1], 1000) + shift, 1000))
    return gains * distance_scale, distance_scale if kind in kinds.NORMS else 1.0


class DenseUpdater:
    """The `Updater` for dense rows. The first `n_carried` features move with the others, and are not measured."""

    def __init__(self, codebook: np.ndarray, settings: StepSettings, n_carried: int = 0) -> None:
        shape, metric, limits, conscience = settings
        n_units, n_features = codebook.shape
        self._initial = codebook = read_only(codebook, codebook.dtype)
        kind = metric.distance_kind
        by_differences = kind in kinds.NORMS
        ranges = np.empty((4, padded(n_features)))
        moderate = _measure_ranges(codebook, read_only(limits, ranges.dtype), by_differences, ranges)
        low, high, extents, centre = ranges[:, :n_features]
        suited = moderate and by_differences and conscience is None and n_features <= _MAX_FLOAT32_FEATURES
        in_float32 = suited and codebook.dtype == np.float32
        if in_float32:
            gains, self.distance_scale = scale_gains(metric, extents, 50)
            in_float32 = gains.max() < 2.0**120
        self.dtype: np.dtype = np.dtype(np.float32 if in_float32 else np.float64)
        if not in_float32:
            gains, self.distance_scale = scale_gains(metric, extents, 480)

        unit_gains = by_differences and metric.feature_weights is None
        scale = self.distance_scale if unit_gains else 1.0
        if by_differences:  # what is not centred moves by a hair: a unit that nears 0 would turn subnormal, and slow
            centre[np.isnan(centre)] = -float(np.finfo(self.dtype).tiny) * 2.0**40 / scale
        tiles = aligned_empty((-(-n_units // TILE), n_features * TILE), self.dtype.type)
        self._units = _TiledUnits(kind, tiles, centre, scale, gains / scale, unit_gains, n_carried)
        self._point = _ObservedValues(np.empty(n_features, np.intp), *np.empty((2, n_features), self.dtype))
        self.buffers = steps.make_buffers(shape, self.dtype, conscience, self.distance_scale)
        _pack(codebook, self._units)
        self._may_copy = unit_gains and not in_float32 and conscience is None and tiles.nbytes >= _MIN_COPIED_BYTES
        self._extents = np.maximum(np.abs(high - centre), np.abs(low - centre)) * scale if self._may_copy else centre

    def estimate_step_cost(self, rows: np.ndarray | csr_array) -> float:
        return 100 + self._units.tiles.nbytes / 16

    def run(self, rows: np.ndarray | csr_array, weights: np.ndarray, neighborhood: StepRates) -> None:
        few_move = neighborhood.estimate_moving_share(self.buffers.shape) <= _MAX_MOVING_SHARE
        copy = self._copy if self._may_copy and few_move and len(rows) >= _MIN_COPIED_ROWS else None
        _run_steps(read_only(rows, self.dtype), weights, self._units, self._point, self.buffers, neighborhood, copy)

    def codebook(self) -> np.ndarray:
        result = np.empty(self._initial.shape, self._initial.dtype)
        _unpack(self._units, result)
        return result

    @cached_property
    def _copy(self) -> _Float32Copy:
        n_tiles, width = self._units.tiles.shape
        n_features = len(self._extents)
        order = 2 if self._units.kind == kinds.EUCLIDEAN else 1 if self._units.kind == kinds.MANHATTAN else np.inf
        error_bound = 3 * ROUNDING * float(np.linalg.norm(self._extents * _COPY_SCALE + _COPY_SHIFT, order))
        point = _ObservedValues(self._point.starts, *np.ones((2, n_features), np.float32))
        scores = steps.make_unit_arrays(n_tiles * TILE, np.float32, 1)[0]
        growth = 1 + 2 * (n_features + 4) * ROUNDING
        return _Float32Copy(aligned_empty((n_tiles, width)), point, scores, error_bound, growth)


class WhitenedUpdater(DenseUpdater):
    """For a quadratic metric. Each unit has its whitened form beside it, which is measured, and moves with it."""

    def __init__(self, codebook: np.ndarray, settings: StepSettings) -> None:
        shape, metric, limits, conscience = settings
        self._axes = metric.whitened_axes()
        self._origin = codebook[len(codebook) // 2].astype(np.float64)
        self._type = codebook.dtype
        extents = np.abs(limits - self._origin).max(0) @ np.abs(self._axes)
        measured = Metric("euclidean", np.repeat([0.0, 1.0], [len(self._origin), len(extents)]))
        extended = StepSettings(shape, measured, np.c_[limits, [-extents, extents]], conscience)
        super().__init__(self._append_whitened(codebook), extended, n_carried=len(self._origin))

    def run(self, rows: np.ndarray | csr_array, weights: np.ndarray, neighborhood: StepRates) -> None:
        super().run(self._append_whitened(rows), weights, neighborhood)

    def codebook(self) -> np.ndarray:
        return super().codebook()[:, : len(self._origin)].astype(self._type)

    def _append_whitened(self, points: np.ndarray) -> np.ndarray:
        return np.c_[points, (points - self._origin) @ self._axes]


class FunctionUpdater(DenseUpdater):
    """For the user's function, which is called at every step."""

    def __init__(self, codebook: np.ndarray, settings: StepSettings) -> None:
        super().__init__(codebook, settings)
        assert callable(settings.metric.kind)
        self._function = settings.metric.kind

    def run(self, rows: np.ndarray | csr_array, weights: np.ndarray, neighborhood: StepRates) -> None:
        for row in range(rows.shape[0]):
            given = rows[row : row + 1]
            values = given.copy() if isinstance(given, np.ndarray) else given.toarray()
            if not np.isnan(values).all():
                self.buffers.scores[: len(self._initial)] = call_metric(self._function, given, self.codebook())[0]
                super().run(values, weights[row : row + 1], neighborhood)


@kernel
def _measure_ranges(codebook: np.ndarray, limits: np.ndarray, by_differences: bool, out: np.ndarray) -> bool:
    """Write each feature's least and greatest value, its extent and its centre. Returns whether float32 suits them.

    Far from zero, small steps would be rounded away. Values within a factor of 2 subtract exactly, so those features
    are centred, if the distance goes `by_differences`; the others then get NaN.
    """
    n_features, moderate = codebook.shape[1], True
    out[0], out[1] = np.inf, -np.inf
    for unit in range(len(codebook)):
        for start in range(0, n_features, LANES):
            values = to_float64(load_some(codebook, (unit, start), n_features - start))
            store(out, (0, start), minimum(values, load(out, (0, start))))
            store(out, (1, start), maximum(values, load(out, (1, start))))
    for feature in range(n_features):
        low, high = min(out[0, feature], limits[0, feature]), max(out[1, feature], limits[1, feature])
        extent = high - low if by_differences else max(high, -low)
        centre = (low if extent <= min(abs(low), abs(high)) else np.nan) if by_differences else 0.0
        out[0, feature], out[1, feature], out[2, feature], out[3, feature] = low, high, extent, centre
        moderate &= extent == 0 or _FLOAT32_EXTENTS[0] < extent < _FLOAT32_EXTENTS[1]
    return moderate


@kernel
def _pack(codebook: np.ndarray, units: _TiledUnits) -> None:
    for unit in range(len(units.tiles) * TILE):
        tile, given = units.tiles[unit // TILE, unit % TILE :], codebook[min(unit, len(codebook) - 1)]
        for feature in range(len(given)):
            tile[feature * TILE] = (given[feature] - units.centre[feature]) * units.scale


@kernel
def _unpack(units: _TiledUnits, codebook: np.ndarray) -> None:
    for unit in range(len(codebook)):
        tile = units.tiles[unit // TILE, unit % TILE :]
        for feature in range(codebook.shape[1]):
            codebook[unit, feature] = tile[feature * TILE] * (1 / units.scale) + units.centre[feature]


@inlined
def _load_row(row: np.ndarray, units: _TiledUnits, point: _ObservedValues) -> tuple[int | np.intp, float]:
    """List the row's observed features. Returns their number, 0 if it cannot be placed, and its squared length."""
    count, placeable, sq_length = np.uintp(0), False, 0.0
    for feature in range(np.uintp(len(row))):
        value, gain = (row[feature] - units.centre[feature]) * units.scale, units.gains[feature]
        observed = not math.isnan(value)
        point.starts[count], point.values[count], point.gains[count] = feature * TILE, value, gain
        placeable |= observed & (gain > 0)
        count += np.uintp(observed)
        if is_ratio(units.kind) and observed:
            sq_length += (value * gain) ** 2
    if not placeable or (is_cosine(units.kind) and not sq_length > 0):
        return 0, sq_length
    return np.intp(count), sq_length


@inlined
def _measure_tile(
    units: _TiledUnits, tile: np.ndarray, point: _ObservedValues, count: int, sq_length: float, unit_gains: bool
) -> Vector:
    """Return the distances from the row to the 64 units of a tile; the Euclidean ones squared."""
    kind = units.kind
    sums = unit_sq_lengths = zeros_like(load_bundle(tile, 0, BUNDLE))
    if is_ratio(kind):
        for i in range(np.uintp(count)):
            values = load_bundle(tile, point.starts[i], BUNDLE) * splat(point.gains, i)
            unit_sq_lengths = fma(values, values, unit_sq_lengths)
    if is_cosine(kind):  # half the directions' squared distance, which does not cancel as 1 - cos does
        shrink, row_shrink = (sums + 1.0) / root(unit_sq_lengths), 1 / np.sqrt(sq_length)
        for i in range(np.uintp(count)):
            gain = point.gains[i]
            offsets = load_bundle(tile, point.starts[i], BUNDLE) * gain * shrink - point.values[i] * gain * row_shrink
            sums = fma(offsets, offsets, sums)
        return where(unit_sq_lengths == 0.0, 1.0, sums * 0.5)
    for i in range(np.uintp(units.n_carried), np.uintp(count)):
        offsets = load_bundle(tile, point.starts[i], BUNDLE) - splat(point.values, i)
        offsets = offsets if unit_gains else offsets * splat(point.gains, i)
        sums = kinds.accumulate(kind, sums, offsets, offsets)
    return kinds.compute_tanimoto(sums, unit_sq_lengths, sq_length) if is_tanimoto(kind) else sums


@inlined
def _measure_units(units: _TiledUnits, point: _ObservedValues, count: int, sq_length: float, out: np.ndarray) -> None:
    """Write the distances to all units, unless they are precomputed."""
    if is_norm(units.kind) and units.unit_gains:
        for tile in range(len(units.tiles)):
            store(out, tile * TILE, _measure_tile(units, units.tiles[tile], point, count, sq_length, np.True_))
    elif is_norm(units.kind) or is_ratio(units.kind):
        for tile in range(len(units.tiles)):
            store(out, tile * TILE, _measure_tile(units, units.tiles[tile], point, count, sq_length, np.False_))


@inlined
def _find_winner_screened(
    units: _TiledUnits, point: _ObservedValues, count: int, buffers: StepBuffers, copy: _Float32Copy
) -> int:
    """Return the winner, after measuring in float64 only the tiles that the float32 copy cannot rule out."""
    n_units, squared = buffers.shape[0] * buffers.shape[1], is_euclidean(units.kind)
    for i in range(count):
        copy.point.values[i] = point.values[i] * _COPY_SCALE + _COPY_SHIFT
    for tile in range(len(copy.tiles)):
        store(copy.scores, tile * TILE, _measure_tile(units, copy.tiles[tile], copy.point, count, 0.0, np.True_))
    low = np.float64(find_minimum(copy.scores, n_units))
    radius = ((np.sqrt(low) if squared else low) * copy.growth + 2 * copy.error_bound) * copy.growth
    limit = np.float32(radius * radius if squared else radius)
    winner, best, done = -1, np.inf, 0
    for start in range(0, n_units, LANES):
        if bits(load(copy.scores, start) <= limit) and start >= done:
            first = start & -TILE
            store(buffers.scores, first, _measure_tile(units, units.tiles[first // TILE], point, count, 0.0, np.True_))
            unit, done = first + find_argmin(buffers.scores[first:], min(TILE, n_units - first)), first + TILE
            if buffers.scores[unit] < best:
                winner, best = unit, buffers.scores[unit]
    return winner


@inlined
def _move_tiles(
    tiles: np.ndarray, point: _ObservedValues, count: int, buffers: StepBuffers, first: int, stop: int
) -> None:
    """Move the units from `first` to `stop` toward the row, each at its rate, and clear the rates."""
    # Backwards, so that each sweep over the tiles begins with those that the last one left in the cache.
    for start in range((stop - 1) & -TILE, first - TILE, -TILE):
        if steps.any_unit_moves(buffers, start, TILE):
            rates, tile = load_bundle(buffers.rates, start, BUNDLE), tiles[np.uintp(start) // np.uintp(TILE)]
            store(buffers.rates, start, zeros_like(rates))
            for i in range(np.uintp(count)):
                values = load_bundle(tile, point.starts[i], BUNDLE)
                store(tile, point.starts[i], fma(rates, splat(point.values, i) - values, values))


@inlined
def _move_with_copy(
    tiles: np.ndarray, copy: np.ndarray, point: _ObservedValues, count: int, buffers: StepBuffers, first: int, stop: int
) -> None:
    """Like `_move_tiles`, for 16 units at a time and their float32 `copy`."""
    for start in range(first, stop, LANES):
        if steps.any_unit_moves(buffers, start, LANES):
            rates, lane = load(buffers.rates, start), start & (TILE - 1)
            tile, copied = tiles[start // TILE], copy[start // TILE]
            store(buffers.rates, start, 0.0)
            for i in range(np.uintp(count)):
                offset = point.starts[i] + lane
                values = load(tile, offset)
                values = fma(rates, splat(point.values, i) - values, values)
                store(tile, offset, values)
                store(copied, offset, to_float32(fma(values, _COPY_SCALE, _COPY_SHIFT)))


@kernel
def _run_steps(
    rows: np.ndarray,
    weights: np.ndarray,
    units: _TiledUnits,
    point: _ObservedValues,
    buffers: StepBuffers,
    neighborhood: StepRates,
    copy: _Float32Copy | None,  # Numba compiles only the branches for the one that is given
) -> None:
    squared = is_euclidean(units.kind)
    if copy is not None:
        for tile in range(len(units.tiles)):
            for offset in range(0, units.tiles.shape[1], LANES):
                values = load(units.tiles, (tile, offset))
                store(copy.tiles, (tile, offset), to_float32(fma(values, _COPY_SCALE, _COPY_SHIFT)))
    for row in range(len(rows)):
        count, sq_length = _load_row(rows[row], units, point)
        if not count:
            continue
        factor = kinds.missing_value_factor(units.kind, rows.shape[1], count)
        if copy is not None:
            winner = _find_winner_screened(units, point, count, buffers, copy)
        else:
            _measure_units(units, point, count, sq_length, buffers.scores)
            winner = steps.choose_winner(buffers, squared, factor)
        if winner < 0:
            continue
        steps.record_win(buffers, winner, weights[row], squared, factor)
        first, stop = steps.write_rates(buffers, neighborhood, winner, weights[row])
        if copy is not None:
            _move_with_copy(units.tiles, copy.tiles, point, count, buffers, first, stop)
        else:
            _move_tiles(units.tiles, point, count, buffers, first, stop)
