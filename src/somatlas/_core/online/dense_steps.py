"""Steps of the online rule on dense rows.

The units lie across the lanes, in tiles of 64, so that a step measures and moves 64 at a time. Distances are sums of
the differences themselves, which do not cancel, and each difference is scaled so that its square stays in range.

Where few units follow a winner, a step's time goes into reading the others. Float64 units then keep a float32 copy,
which rules out all tiles but those within its rounding of the best. The result is the same, bit for bit.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from somatlas._core.online import steps
from somatlas._core.online.steps import BUNDLE, GIVEN, TILE, RateTable, Setting, StepBuffers
from somatlas._core.search.dispatch import read_only
from somatlas._core.search.metrics import Metric, called
from somatlas._core.search.prescaling import CHEBYSHEV, COSINE, EUCLIDEAN, MANHATTAN, ROUNDING, TANIMOTO, gap_factor
from somatlas._core.search.rerank import step, tanimoto
from somatlas._core.search.top_k import least_value, lowest
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.vectors import (
    LANES,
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

KINDS = {"manhattan": MANHATTAN, "chebyshev": CHEBYSHEV, "cosine": COSINE, "tanimoto": TANIMOTO}
# Float32 serves rows of that type while their sums are short and their extent is far from its limits.
_MOST_FLOAT32_FEATURES, _FLOAT32_EXTENTS = 1024, (2.0**-30, 2.0**40)
# A copy pays once the units outgrow the first-level cache, over some rows, if few of the grid's lines move.
_LEAST_COPIED_BYTES, _LEAST_COPIED_ROWS, _MOST_MOVING = 2**16, 64, 0.25
# The copy's values are within 2**41 of 0. The shift rounds tiny differences away: their squares would be subnormal.
_COPY_SCALE, _COPY_SHIFT = 2.0**-440, 2.0**10


class _Units(NamedTuple):
    kind: tuple[int, ...]
    tiles: np.ndarray  # (tiles, features * 64)
    centre: np.ndarray  # what is taken off each feature
    scale: float  # a power of two, by which the rest is multiplied
    gains: np.ndarray  # each feature's factor on a difference
    plain: bool  # whether those are all 1, which halves the multiplications
    carried: int  # the first so many features move with the others, and are not measured


class _Point(NamedTuple):
    """The observed features of the row in hand."""

    places: np.ndarray  # where each lies in a tile
    values: np.ndarray
    gains: np.ndarray


class _Copy(NamedTuple):
    """The units and the row in float32."""

    tiles: np.ndarray
    point: _Point
    scores: np.ndarray
    slack: float  # rounding the values changes a distance by at most this
    margin: float  # and rounding the sums, by at most this factor


def scaled_gains(metric: Metric, sizes: np.ndarray, exponent: int) -> tuple[np.ndarray, float]:
    """Gains that take the largest of `sizes` to about ``2**exponent``, and the length that a distance of 1 then has."""
    gains = metric.roots(len(sizes)) ** (2 if metric.kind in ("manhattan", "chebyshev") else 1)
    shift = -math.frexp(gains.max())[1]
    largest = float((sizes * np.ldexp(gains, shift)).max())
    length = math.ldexp(1.0, min(min(exponent - math.frexp(largest)[1], 1000) + shift, 1000))
    return gains * length, 1.0 if callable(metric.kind) or metric.kind in ("cosine", "tanimoto") else length


class DenseUpdater:
    """A codebook that rows move, one after the other."""

    def __init__(self, codebook: np.ndarray, setting: Setting, carried: int = 0) -> None:
        shape, metric, limits, conscience = setting
        self._like, (n_units, n_features) = codebook, codebook.shape
        kind = GIVEN if callable(metric.kind) else KINDS.get(metric.kind, EUCLIDEAN)
        by_differences, given = kind in (EUCLIDEAN, MANHATTAN, CHEBYSHEV), read_only(codebook, codebook.dtype)
        ranges = np.empty((4, padded(n_features)))
        moderate = _ranges(given, read_only(limits, ranges.dtype), by_differences, ranges)
        low, high, sizes, centre = ranges[:, :n_features]
        suited = moderate and by_differences and conscience is None and n_features <= _MOST_FLOAT32_FEATURES
        narrow = suited and codebook.dtype == np.float32
        if narrow:
            gains, self.length = scaled_gains(metric, sizes, 50)
            narrow = gains.max() < 2.0**120
        self.dtype: Any = np.dtype(np.float32 if narrow else np.float64)
        if not narrow:
            gains, self.length = scaled_gains(metric, sizes, 480)

        plain = by_differences and metric.feature_weights is None
        scale = self.length if plain else 1.0
        if by_differences:  # what is not centred moves by a hair: a unit that nears 0 would turn subnormal, and slow
            centre[np.isnan(centre)] = -float(np.finfo(self.dtype).tiny) * 2.0**40 / scale
        tiles = aligned_empty((-(-n_units // TILE), n_features * TILE), self.dtype.type)
        self._units = _Units(kind, tiles, centre, scale, gains / scale, plain, carried)
        self._point = _Point(np.empty(n_features, np.intp), *np.empty((2, n_features), self.dtype))
        self.board = steps.new_board(shape, self.dtype, conscience, self.length)
        _pack(given, self._units)
        self._may_copy = plain and not narrow and conscience is None and tiles.nbytes >= _LEAST_COPIED_BYTES
        self._reach = np.maximum(np.abs(high - centre), np.abs(low - centre)) * scale if self._may_copy else centre

    def cost(self, rows: Any) -> float:
        """About the nanoseconds that a step takes."""
        return 100 + self._units.tiles.nbytes / 16

    def run(self, rows: Any, weights: np.ndarray, pull: Any) -> None:
        """Take a step for each row. `pull` is a `RateTable` or `Followers`."""
        given = read_only(rows, self.dtype), weights, self._units, self._point, self.board, pull
        if self._may_copy and len(rows) >= _LEAST_COPIED_ROWS and pull.moving(self.board.shape) <= _MOST_MOVING:
            _screened_walk(*given, self._copy)
        else:
            _walk(*given)

    def codebook(self) -> np.ndarray:
        result = np.empty(self._like.shape, self._like.dtype)
        _unpack(self._units, result)
        return result

    @cached_property
    def _copy(self) -> _Copy:
        (n_tiles, width), n_features = self._units.tiles.shape, len(self._reach)
        order = {EUCLIDEAN: 2, MANHATTAN: 1}.get(self._units.kind, np.inf)
        slack = 3 * ROUNDING * float(np.linalg.norm(self._reach * _COPY_SCALE + _COPY_SHIFT, order))
        point = _Point(self._point.places, *np.ones((2, n_features), np.float32))
        scores = steps.lanes(n_tiles * TILE, np.float32, 1)[0]
        return _Copy(aligned_empty((n_tiles, width)), point, scores, slack, 1 + 2 * (n_features + 4) * ROUNDING)


class WhitenedUpdater(DenseUpdater):
    """For a quadratic metric. Each unit carries its image, which is measured and moves as the unit does."""

    def __init__(self, codebook: np.ndarray, setting: Setting) -> None:
        shape, metric, limits, conscience = setting
        self._axes, self._origin = metric.whitened_axes(), codebook[len(codebook) // 2].astype(np.float64)
        self._type, reach = codebook.dtype, np.abs(limits - self._origin).max(0) @ np.abs(self._axes)
        measured = Metric("euclidean", np.repeat([0.0, 1.0], [len(self._origin), len(reach)]))
        extended = Setting(shape, measured, np.c_[limits, [-reach, reach]], conscience)
        super().__init__(self._with_images(codebook), extended, carried=len(self._origin))

    def run(self, rows: Any, weights: np.ndarray, pull: RateTable) -> None:
        super().run(self._with_images(rows), weights, pull)

    def codebook(self) -> np.ndarray:
        return super().codebook()[:, : len(self._origin)].astype(self._type)

    def _with_images(self, points: np.ndarray) -> np.ndarray:
        return np.c_[points, (points - self._origin) @ self._axes]


class FunctionUpdater(DenseUpdater):
    """For the user's function, which is called at every step."""

    def __init__(self, codebook: np.ndarray, setting: Setting) -> None:
        super().__init__(codebook, setting)
        self._function: Any = setting.metric.kind

    def run(self, rows: Any, weights: np.ndarray, pull: RateTable) -> None:
        for row in range(rows.shape[0]):
            given = rows[row : row + 1]
            values = given.toarray() if issparse(given) else given.copy()
            if not np.isnan(values).all():
                self.board.scores[: len(self._like)] = called(self._function, given, self.codebook())[0]
                super().run(values, weights[row : row + 1], pull)


@kernel
def _ranges(codebook: np.ndarray, limits: np.ndarray, by_differences: bool, out: np.ndarray) -> bool:
    """Write each feature's least and greatest value, its size and its centre. Returns whether float32 suits the sizes.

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
        size = high - low if by_differences else max(high, -low)
        centre = (low if size <= min(abs(low), abs(high)) else np.nan) if by_differences else 0.0
        out[0, feature], out[1, feature], out[2, feature], out[3, feature] = low, high, size, centre
        moderate &= size == 0 or _FLOAT32_EXTENTS[0] < size < _FLOAT32_EXTENTS[1]
    return moderate


@kernel
def _pack(codebook: np.ndarray, units: _Units) -> None:
    for unit in range(len(units.tiles) * TILE):
        tile, given = units.tiles[unit // TILE, unit % TILE :], codebook[min(unit, len(codebook) - 1)]
        for feature in range(len(given)):
            tile[feature * TILE] = (given[feature] - units.centre[feature]) * units.scale


@kernel
def _unpack(units: _Units, codebook: np.ndarray) -> None:
    for unit in range(len(codebook)):
        tile = units.tiles[unit // TILE, unit % TILE :]
        for feature in range(codebook.shape[1]):
            codebook[unit, feature] = tile[feature * TILE] * (1 / units.scale) + units.centre[feature]


@inlined
def _take(row: np.ndarray, units: _Units, point: _Point) -> tuple[Any, float]:
    """List the row's observed features. Returns their number, 0 if it cannot be placed, and its squared length."""
    count, counted, square = np.uintp(0), False, 0.0
    for feature in range(np.uintp(len(row))):
        value, gain = (row[feature] - units.centre[feature]) * units.scale, units.gains[feature]
        point.places[count], point.values[count], point.gains[count] = feature * TILE, value, gain
        counted |= (value == value) & (gain > 0)
        count += np.uintp(value == value)
        if len(units.kind) > len(CHEBYSHEV) and value == value:
            square += (value * gain) ** 2
    return np.intp(count) * (counted and (len(units.kind) != len(COSINE) or square > 0)), square


@inlined
def _scores(units: _Units, tile: np.ndarray, point: _Point, count: int, square: float, plain: bool) -> Any:
    """The distances to the units of a tile; the Euclidean ones squared."""
    kind = units.kind
    sums = lengths = zeros_like(load_bundle(tile, 0, BUNDLE))
    if len(kind) > len(CHEBYSHEV):
        for i in range(np.uintp(count)):
            values = load_bundle(tile, point.places[i], BUNDLE) * splat(point.gains, i)
            lengths = fma(values, values, lengths)
    if len(kind) == len(COSINE):  # half the directions' squared distance, which does not cancel as 1 - cos does
        shrink, own = (sums + 1.0) / root(lengths), 1 / np.sqrt(square)
        for i in range(np.uintp(count)):
            gain = point.gains[i]
            offsets = load_bundle(tile, point.places[i], BUNDLE) * gain * shrink - point.values[i] * gain * own
            sums = fma(offsets, offsets, sums)
        return where(lengths == 0.0, 1.0, sums * 0.5)
    for i in range(np.uintp(units.carried), np.uintp(count)):
        offsets = load_bundle(tile, point.places[i], BUNDLE) - splat(point.values, i)
        offsets = offsets if plain else offsets * splat(point.gains, i)
        sums = step(kind, sums, offsets, offsets)
    return tanimoto(sums, lengths, square) if len(kind) == len(TANIMOTO) else sums


@kernel
def _walk(
    rows: np.ndarray, weights: np.ndarray, units: _Units, point: _Point, board: StepBuffers, pull: RateTable
) -> None:
    kind, tiles, squared = units.kind, units.tiles, len(units.kind) == len(EUCLIDEAN)
    for row in range(len(rows)):
        count, square = _take(rows[row], units, point)
        if not count:
            continue
        if len(kind) <= len(CHEBYSHEV) and units.plain:
            for tile in range(len(tiles)):
                store(board.scores, tile * TILE, _scores(units, tiles[tile], point, count, square, np.True_))
        elif len(kind) != len(GIVEN):
            for tile in range(len(tiles)):
                store(board.scores, tile * TILE, _scores(units, tiles[tile], point, count, square, np.False_))
        factor = gap_factor(kind, rows.shape[1], count)
        winner = steps.choose(board, squared, factor)
        if winner < 0:
            continue
        steps.reward(board, winner, weights[row], squared, factor)
        first, stop = steps.spread(board, pull, winner, weights[row])
        # Backwards, so that each sweep over the tiles begins with those that the last one left in the cache.
        for start in range((stop - 1) & -TILE, first - TILE, -TILE):
            if steps.any_follows(board, start, TILE):
                rates, moved = load_bundle(board.rates, start, BUNDLE), tiles[np.uintp(start) // np.uintp(TILE)]
                store(board.rates, start, zeros_like(rates))
                for i in range(np.uintp(count)):
                    _follow(moved, point.places[i], load_bundle(moved, point.places[i], BUNDLE), rates, point, i)


@inlined
def _follow(tile: np.ndarray, place: int, values: Any, rates: Any, point: _Point, i: int) -> Any:
    """Move the `values` at a `place` in a tile toward the row's `i`-th."""
    values = fma(rates, splat(point.values, i) - values, values)
    store(tile, place, values)
    return values


@inlined
def _screened_winner(units: _Units, point: _Point, count: int, board: StepBuffers, copy: _Copy) -> int:
    n_units, squared = board.shape[0] * board.shape[1], len(units.kind) == len(EUCLIDEAN)
    for i in range(count):
        copy.point.values[i] = point.values[i] * _COPY_SCALE + _COPY_SHIFT
    for tile in range(len(copy.tiles)):
        store(copy.scores, tile * TILE, _scores(units, copy.tiles[tile], copy.point, count, 0.0, np.True_))
    low = np.float64(least_value(copy.scores, n_units))
    reach = ((np.sqrt(low) if squared else low) * copy.margin + 2 * copy.slack) * copy.margin
    winner, best, done, limit = -1, np.inf, 0, np.float32(reach * reach if squared else reach)
    for start in range(0, n_units, LANES):
        if bits(load(copy.scores, start) <= limit) and start >= done:
            first = start & -TILE
            store(board.scores, first, _scores(units, units.tiles[first // TILE], point, count, 0.0, np.True_))
            unit, done = first + lowest(board.scores[first:], min(TILE, n_units - first)), first + TILE
            if board.scores[unit] < best:
                winner, best = unit, board.scores[unit]
    return winner


@kernel
def _screened_walk(
    rows: np.ndarray,
    weights: np.ndarray,
    units: _Units,
    point: _Point,
    board: StepBuffers,
    pull: RateTable,
    copy: _Copy,
) -> None:
    for tile in range(len(units.tiles)):
        for place in range(0, units.tiles.shape[1], LANES):
            store(
                copy.tiles, (tile, place), to_float32(fma(load(units.tiles, (tile, place)), _COPY_SCALE, _COPY_SHIFT))
            )
    for row in range(len(rows)):
        count, _ = _take(rows[row], units, point)
        winner = _screened_winner(units, point, count, board, copy) if count else -1
        if winner < 0:
            continue
        factor = gap_factor(units.kind, rows.shape[1], count)
        steps.reward(board, winner, weights[row], len(units.kind) == len(EUCLIDEAN), factor)
        first, stop = steps.spread(board, pull, winner, weights[row])
        for start in range(first, stop, LANES):
            if steps.any_follows(board, start, LANES):
                rates, tile, lane = load(board.rates, start), start // TILE, start & (TILE - 1)
                moved, copied = units.tiles[tile], copy.tiles[tile]
                store(board.rates, start, 0.0)
                for i in range(np.uintp(count)):
                    place = point.places[i] + lane
                    values = _follow(moved, place, load(moved, place), rates, point, i)
                    store(copied, place, to_float32(fma(values, _COPY_SCALE, _COPY_SHIFT)))
