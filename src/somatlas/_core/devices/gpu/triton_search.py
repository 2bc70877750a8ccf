"""The fused search: tensor cores rule units out, and float64 differences decide among the rest.

`pack` splits centred values into two float16 halves, laid out so that one matrix product of a row and a unit gives
``|w|**2 / 2 - x . w`` to about 22 bits. `scan` keeps, of all those scores, only which tiles and which lanes hold one
within the error bound of the best. `decide` measures the units at their crossings, and adds each row to its winner's
sums. No matrix of distances is written.
"""

import triton
import triton.language as tl

from somatlas._core.devices.gpu import layout

CENTRE, GAIN, WEIGHT = tl.constexpr(layout.CENTRE), tl.constexpr(layout.GAIN), tl.constexpr(layout.WEIGHT)
SCALE, TO_FIXED = tl.constexpr(layout.SCALE), tl.constexpr(layout.TO_FIXED)
TILE, LANES = tl.constexpr(128), tl.constexpr(32)  # a tile is four units deep in each lane
WORDS, WORD_FACTOR = tl.constexpr(layout.WORDS), tl.constexpr(layout.WORD_FACTOR)
INFINITY = tl.constexpr(float("inf"))
LARGEST = tl.constexpr(32000.0)  # a longer point's half square would not fit its two float16 columns
HUGE_LENGTH = tl.constexpr(1e18)  # recorded for such a point: it makes the error bound keep every unit
HIGH_FACTOR, LOW_FACTOR = tl.constexpr(8192.0), tl.constexpr(4.0)  # the row's side of those two columns
SEVERAL, NO_UNIT = tl.constexpr(-2), tl.constexpr(2**31 - 1)


@triton.jit
def _store_half_squares(high_at, low_at, half_squares, present, is_unit, mask):
    """A unit's half squares in two columns, and in a row the factors that put them together again."""
    high = (half_squares / HIGH_FACTOR).to(tl.float16)
    low = tl.where(half_squares < INFINITY, half_squares - high.to(tl.float32) * HIGH_FACTOR, 0.0)
    low = (low / LOW_FACTOR).to(tl.float16)
    tl.store(high_at, tl.where(is_unit, high, tl.where(present, HIGH_FACTOR, 0.0).to(tl.float16)), mask)
    tl.store(low_at, tl.where(is_unit, low, tl.where(present, LOW_FACTOR, 0.0).to(tl.float16)), mask)


@triton.jit(do_not_specialize=["n_rows", "n_units", "first_row", "n_words"], do_not_specialize_on_alignment=["rows"])
def pack(
    rows, codebook, table, packed, lengths, words, n_rows, n_units, first_row, n_words,
    D: tl.constexpr, K: tl.constexpr, MISSING: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """Write the units, padded to whole tiles, and from `first_row` on the rows, as K float16 columns and a length.

    The small products come first in a line, where the tensor cores' truncation of the running sum harms least.
    The first `n_words` of each unit's sums are cleared on the way, which saves a launch.
    """
    items = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    is_unit = tl.program_id(0) * BLOCK < first_row
    if is_unit:
        source, index, count = codebook, items, n_units
        for first in range(0, n_words, 64):
            word = first + tl.arange(0, 64)[None, :]
            tl.store(words + items[:, None] * n_words + word, 0, (items[:, None] < n_units) & (word < n_words))
    else:
        source, index, count = rows, items - first_row, n_rows
    real, line = index < count, packed + items[:, None] * K
    squares, seen = tl.zeros([BLOCK, CHUNK], tl.float64), tl.zeros([BLOCK, CHUNK], tl.int32)
    for start in range(0, D, CHUNK):
        j = start + tl.arange(0, CHUNK)[None, :]
        inside = j < D
        values = tl.load(source + index[:, None] * D + j, real[:, None] & inside, 0.0).to(tl.float64)
        present = (values == values) & real[:, None] & inside
        point = (values - tl.load(table + CENTRE * D + j, inside, 0.0)) * tl.load(table + GAIN * D + j, inside, 0.0)
        point = tl.where(present, tl.minimum(tl.maximum(point, -2 * LARGEST), 2 * LARGEST), 0.0)
        squares += point * point
        seen |= (present & (tl.load(table + WEIGHT * D + j, inside, 0.0) > 0)).to(tl.int32)
        value = tl.clamp(tl.where(is_unit, -point, point).to(tl.float32), -LARGEST, LARGEST)
        high = value.to(tl.float16)
        low = (value - high.to(tl.float32)).to(tl.float16)
        tl.store(line + j, tl.where(is_unit, high, low), inside)
        tl.store(line + D + j, tl.where(is_unit, low, high), inside)
        tl.store(line + (2 + MISSING) * D + j, high, inside)
        if MISSING:  # a unit's square counts only over the row's own features
            _store_half_squares(line + 4 * D + j, line + 2 * D + j, value * value / 2, present, is_unit, inside)

    square = tl.sum(squares, 1).to(tl.float32)
    length = tl.where(square < LARGEST * LARGEST, tl.sqrt(square), HUGE_LENGTH)
    tl.store(lengths + items, tl.where(tl.max(seen, 1) > 0, length, -1.0))
    END: tl.constexpr = (3 + 2 * MISSING) * D
    half_square = tl.minimum(square, LARGEST * LARGEST)[:, None] * (0.0 if MISSING else 0.5)
    half_square = tl.where(real[:, None], half_square, INFINITY)  # so that padding never wins
    _store_half_squares(line + END, line + END + 1, half_square, tl.full([BLOCK, 1], 1, tl.int1), is_unit, None)
    j = END + 2 + tl.arange(0, 64)[None, :]
    tl.store(line + j, tl.zeros([BLOCK, 64], tl.float16), j < K)


@triton.jit
def _error_bound(length, unit_length, RELATIVE: tl.constexpr, ABSOLUTE: tl.constexpr):
    """Twice the most that rounding can change the score of a row and a unit that lie this far from the centre."""
    return 2 * (RELATIVE * unit_length * (length + unit_length / 2) + ABSOLUTE * (length + unit_length + 4))


@triton.jit(do_not_specialize=["n_rows", "first_row"])
def scan(
    packed, lengths, candidates, n_rows, first_row,
    K: tl.constexpr, K0: tl.constexpr, K1: tl.constexpr, RELATIVE: tl.constexpr, ABSOLUTE: tl.constexpr,
    TWO: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """For each row, write the tiles (modulo 64) and the lanes that may hold its nearest unit, or its nearest TWO.

    A third number is the first of the four units of a lane where that is all there is to measure; otherwise it is
    SEVERAL, or -1 for a row that cannot be placed. Lines of at most 192 columns are taken as K0 and K1 of them, and
    the rows stay on the chip; longer ones are taken K0 at a time.
    """
    rows = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    length = tl.load(lengths + first_row + rows)
    longest = tl.zeros([512], tl.float32)
    for start in range(0, first_row, 512):
        units = start + tl.arange(0, 512)
        longest = tl.maximum(longest, tl.load(lengths + units, units < first_row, 0.0))
    unit_length = tl.max(longest)
    loose = _error_bound(length, unit_length, RELATIVE, ABSOLUTE)

    row_lines = packed + (first_row + rows[:, None]) * K
    unit_lines = packed + tl.arange(0, TILE)[None, :] * K
    if K <= 192:
        front = tl.load(row_lines + tl.arange(0, K0)[None, :])
        if K1 > 0:
            back = tl.load(row_lines + K0 + tl.arange(0, K1)[None, :])
    lanes = tl.full([BLOCK, LANES], INFINITY, tl.float32)
    best = tl.full([BLOCK], INFINITY, tl.float32)
    second = tl.full([BLOCK], INFINITY, tl.float32)  # the best of the other tiles
    best_tile, tiles = tl.zeros([BLOCK], tl.int32), tl.zeros([BLOCK], tl.int64)
    for tile in range(first_row // TILE):
        lines = unit_lines + tl.cast(tile, tl.int64) * (TILE * K)
        if K <= 192:
            scores = tl.dot(front, tl.load(lines + tl.arange(0, K0)[:, None]))
            if K1 > 0:
                scores = tl.dot(back, tl.load(lines + K0 + tl.arange(0, K1)[:, None]), scores)
        else:
            scores = tl.zeros([BLOCK, TILE], tl.float32)
            for start in range(0, K, K0):
                k = start + tl.arange(0, K0)
                scores = tl.dot(tl.load(row_lines + k[None, :]), tl.load(lines + k[:, None]), scores)
        folded = tl.min(tl.reshape(scores, [BLOCK, TILE // LANES, LANES]), 1)
        lanes = tl.minimum(lanes, folded)
        least = tl.min(folded, 1)
        if not TWO:  # a clearly better tile makes all the earlier ones irrelevant
            tiles = tl.where(least < best - loose, 0, tiles)
        bit = tl.cast(1, tl.int64) << tl.cast(tile % 64, tl.int64)
        tiles = tl.where(least <= (second if TWO else best) + loose, tiles | bit, tiles)
        best_tile = tl.where(least < best, tile, best_tile)
        second = tl.minimum(second, tl.maximum(best, least))
        best = tl.minimum(best, least)

    lane = tl.arange(0, LANES)[None, :]
    best_lane = tl.min(tl.where(lanes == best[:, None], lane, LANES), 1)
    worst = best  # at least as many units as are wanted score this or better
    if TWO:
        worst = tl.minimum(second, tl.min(tl.where(lane == best_lane[:, None], INFINITY, lanes), 1))
    # A unit that matters lies no farther from the centre than the row, plus its distance from the row.
    distance = tl.sqrt(tl.maximum(2 * (worst + loose) + length * length, 0.0))
    bound = worst + _error_bound(length, tl.minimum(unit_length, 1.01 * (length + distance)), RELATIVE, ABSOLUTE)
    near = tl.sum((lanes <= bound[:, None]).to(tl.int64) << lane.to(tl.int64), 1)
    alone = (second > bound) & (near & (near - 1) == 0)  # never for TWO, as the bound admits two units
    first = tl.where(length < 0, -1, tl.where(alone, best_tile * TILE + best_lane, SEVERAL))
    tl.store(candidates + 3 * rows, tiles, rows < n_rows)
    tl.store(candidates + 3 * rows + 1, near, rows < n_rows)
    tl.store(candidates + 3 * rows + 2, first.to(tl.int64), rows < n_rows)


@triton.jit
def _squares(row_starts, codebook, units, valid, table, D: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr):
    """Float64 squared distances of rows to `units` over the observed features; infinite where not `valid`."""
    sums = tl.zeros([BLOCK, CHUNK], tl.float64)
    for start in range(0, D, CHUNK):
        j = start + tl.arange(0, CHUNK)[None, :]
        mask = valid[:, None] & (j < D)
        values = tl.load(row_starts[:, None] + j, mask, 0.0).to(tl.float64)
        offsets = values - tl.load(codebook + units[:, None].to(tl.int64) * D + j, mask, 0.0).to(tl.float64)
        offsets *= tl.load(table + SCALE * D)
        sums += tl.where(values == values, offsets * tl.load(table + WEIGHT * D + j, j < D, 0.0) * offsets, 0.0)
    return tl.where(valid, tl.sum(sums, 1), INFINITY)


@triton.jit
def _precedes(square, unit, other_square, other_unit):
    return (square < other_square) | ((square == other_square) & (unit < other_unit))


@triton.jit
def _first(squares, units):
    """The least square, and the lowest unit that has it."""
    least = tl.min(squares)
    return least, tl.min(tl.where(squares == least, units, NO_UNIT))


@triton.jit
def _nth_bit(bits, n, WIDTH: tl.constexpr):
    """For each of `n`, the index of that set bit of `bits`: the count of indices below which there are at most n."""
    counts = tl.cumsum(((bits >> tl.arange(0, WIDTH).to(tl.int64)) & 1).to(tl.int32), 0)
    return tl.sum((counts[None, :] <= n[:, None]).to(tl.int32), 1)


@triton.jit
def _count_bits(bits):
    return tl.sum(((bits >> tl.arange(0, 64).to(tl.int64)) & 1).to(tl.int32))


@triton.jit
def _nearest_two(
    row_start, candidates, codebook, n_units, table, D: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr
):
    """Measure every unit that `scan` left for one row. Returns the nearest two as square, unit, square, unit."""
    tiles, lanes = tl.load(candidates), tl.load(candidates + 1)
    n_bits, n_lanes, DEPTH = _count_bits(tiles), _count_bits(lanes), TILE // LANES
    best, second = tl.full([BLOCK], INFINITY, tl.float64), tl.full([BLOCK], INFINITY, tl.float64)
    best_unit, second_unit = tl.full([BLOCK], NO_UNIT, tl.int32), tl.full([BLOCK], NO_UNIT, tl.int32)
    count = DEPTH * n_lanes * n_bits * tl.cdiv(n_units, 64 * TILE)
    for start in range(0, count, BLOCK):
        number = start + tl.arange(0, BLOCK)
        crossing = number // DEPTH
        listed = crossing // n_lanes
        tile = _nth_bit(tiles, listed % n_bits, 64) + 64 * (listed // n_bits)
        unit = tile * TILE + number % DEPTH * LANES + _nth_bit(lanes, crossing % n_lanes, LANES)
        valid = (number < count) & (unit < n_units)
        square = _squares(row_start + tl.zeros([BLOCK], tl.int32), codebook, unit, valid, table, D, BLOCK, CHUNK)
        unit = tl.where(valid, unit, NO_UNIT)
        wins, runs_up = _precedes(square, unit, best, best_unit), _precedes(square, unit, second, second_unit)
        second = tl.where(wins, best, tl.where(runs_up, square, second))
        second_unit = tl.where(wins, best_unit, tl.where(runs_up, unit, second_unit))
        best, best_unit = tl.where(wins, square, best), tl.where(wins, unit, best_unit)
    square, unit = _first(best, best_unit)
    taken = best_unit == unit
    next_square, next_unit = _first(tl.where(taken, second, best), tl.where(taken, second_unit, best_unit))
    return square, unit, next_square, next_unit


@triton.jit
def _add_fixed(words, values, mask):
    """Add `values` to sums of several integers, the coarsest first. Integers add up alike in any order."""
    for word in tl.static_range(WORDS):
        whole = values.to(tl.int64)
        tl.atomic_add(words + word, whole, mask & (whole != 0), sem="relaxed")
        values = (values - whole.to(tl.float64)) * WORD_FACTOR


@triton.jit(
    do_not_specialize=["n_rows", "n_units"],
    do_not_specialize_on_alignment=["rows", "originals", "weights", "ranges", "units", "distances"],
)
def decide(
    rows, originals, weights, codebook, table, ranges, candidates, units, distances, sums, n_rows, n_units,
    D: tl.constexpr, V: tl.constexpr, MISSING: tl.constexpr, COSINE: tl.constexpr, TWO: tl.constexpr,
    BLOCK: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """Write each row's nearest unit, or TWO, and their distances; or, given `sums`, add the rows' `originals`, of V
    features, to their winners'.

    Then `distances` takes, for each program, the weighted sum of its rows' distances and their weight.
    """
    slot = tl.arange(0, BLOCK)
    index = tl.program_id(0).to(tl.int64) * BLOCK + slot
    starts = rows + index * D
    first = tl.load(candidates + 3 * index + 2, index < n_rows, -1).to(tl.int32)
    best, best_unit = tl.full([BLOCK], INFINITY, tl.float64), first
    second, second_unit = tl.full([BLOCK], INFINITY, tl.float64), first
    if not TWO:
        for depth in tl.static_range(TILE // LANES):
            unit = first + depth * LANES
            square = _squares(starts, codebook, unit, (first >= 0) & (unit < n_units), table, D, BLOCK, CHUNK)
            best_unit = tl.where(square < best, unit, best_unit)
            best = tl.minimum(square, best)

    at = tl.min(tl.where(first == SEVERAL, slot, BLOCK))
    while at < BLOCK:
        row = tl.program_id(0).to(tl.int64) * BLOCK + at
        nearest = _nearest_two(rows + row * D, candidates + 3 * row, codebook, n_units, table, D, BLOCK, CHUNK)
        best, best_unit = tl.where(slot == at, nearest[0], best), tl.where(slot == at, nearest[1], best_unit)
        second, second_unit = tl.where(slot == at, nearest[2], second), tl.where(slot == at, nearest[3], second_unit)
        at = tl.min(tl.where((first == SEVERAL) & (slot > at), slot, BLOCK))

    placed = best_unit >= 0
    weight = tl.where(placed, 1.0, 0.0).to(tl.float64)
    if weights is not None:
        weight = tl.load(weights + index, placed, 0.0)
    CHANNELS: tl.constexpr = 2 * V if MISSING else V + 1
    if sums is not None:
        unit_sums = sums + best_unit.to(tl.int64)[:, None] * (CHANNELS * WORDS)
        if not MISSING:
            _add_fixed(unit_sums + V * WORDS, weight[:, None] * WORD_FACTOR, weight[:, None] > 0)
    observed = tl.zeros([BLOCK, CHUNK], tl.int32)
    if MISSING or sums is not None:
        for start in range(0, V, CHUNK):
            j = start + tl.arange(0, CHUNK)[None, :]
            mask = (weight[:, None] > 0) & (j < V)
            values = tl.load(originals + index[:, None] * V + j, mask, 0.0).to(tl.float64)
            mask &= values == values
            observed += mask.to(tl.int32)
            if sums is not None:
                shares = tl.where(mask, weight[:, None] * WORD_FACTOR, 0.0)
                values = tl.where(mask, values * tl.load(ranges + TO_FIXED * V + j, j < V, 0.0), 0.0)
                _add_fixed(unit_sums + j * WORDS, values * shares, mask)
                if MISSING:
                    _add_fixed(unit_sums + (V + j) * WORDS, shares, mask)
    share = tl.full([BLOCK], 1.0, tl.float64)
    if MISSING:
        share = D / tl.maximum(tl.sum(observed, 1), 1).to(tl.float64)
    scale = tl.load(table + SCALE * D)
    distance, next_distance = tl.sqrt(best * share) / scale, tl.sqrt(second * share) / scale
    if COSINE:
        distance, next_distance = distance * distance / 2, next_distance * next_distance / 2

    if sums is not None:
        tl.store(distances + 2 * tl.program_id(0), tl.sum(tl.where(weight > 0, distance, 0.0) * weight))
        tl.store(distances + 2 * tl.program_id(0) + 1, tl.sum(weight))
    else:
        out = index * (1 + TWO)
        tl.store(units + out, best_unit.to(tl.int64), index < n_rows)
        tl.store(distances + out, tl.where(placed, distance, float("nan")), index < n_rows)
        if TWO:
            tl.store(units + out + 1, second_unit.to(tl.int64), index < n_rows)
            tl.store(distances + out + 1, tl.where(placed, next_distance, float("nan")), index < n_rows)
