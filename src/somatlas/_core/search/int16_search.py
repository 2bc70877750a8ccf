"""The search for many rows: 16 at a time, one to a lane, on int16 points.

The rows are first sorted by their nearest tile. Sixteen that follow each other then need much the same tiles, so they
share every load and every decision, and nothing is reduced across lanes. As in `scan`, rounded distances only rule
units out, and `ranking` decides between those that remain. A row that the rounding does not suit is left to `scan`.
"""

from typing import Any, NamedTuple

import numpy as np

from somatlas._core.search.int16_quantization import ABSENT, FORK, GROUP, Points, Rounded, round_rows
from somatlas._core.search.prescaling import EUCLIDEAN, Prescaler
from somatlas._core.search.rerank import Ranking, conclude, offer, rank
from somatlas._core.simd.int16_vectors import (
    any_in_each,
    as_float32,
    as_int32,
    at_most,
    below,
    both,
    either,
    greater,
    least_two,
    lesser,
    minus,
    pair_absolute,
    pair_difference,
    pair_greatest,
    pair_least,
    pair_product,
    plus,
    splat_bundle,
    turned,
)
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import (
    AHEAD,
    LANES,
    aligned_empty,
    bits,
    compress,
    count_bits,
    first_bit,
    load,
    minimum,
    prefetch,
    root,
    store,
    where,
    zeros_like,
)

_ONES = 0x00010001
_FEW_TILES = 12  # so few are all measured, by rows in any order
_MOST_CANDIDATES = 8  # for each row; with more, the rounding is too coarse for this data


class Work(NamedTuple):
    """One thread's scratch space."""

    order: np.ndarray  # the rows by their nearest tile; after them, the last one 16 times more
    guesses: np.ndarray  # those tiles
    found: np.ndarray  # how many candidates each row has had
    unsorted: np.ndarray
    places: np.ndarray  # for each tile, the first row of the last bundle that had it among its own
    lanes: np.ndarray  # (words, 16): the points of a bundle of rows; then their masks, or the points times -2
    omitted: np.ndarray  # what `_to_points` leaves out of each one's distances
    reach: np.ndarray  # no unit whose point is farther than this is among a row's nearest
    opened: np.ndarray  # the boxes within reach; later, the places of the tiles that hold candidates
    sums: np.ndarray  # (tiles, 17, 16): its distances to the units of the tiles in `held`, and the least of them
    held: np.ndarray
    listed: np.ndarray  # (2, entries): a row; a tile's number times 2**16, plus a bit for each candidate in it


def sift(
    rows: np.ndarray,
    codebook: np.ndarray,
    frame: Prescaler,
    rounded: Rounded,
    units: np.ndarray,
    distances: np.ndarray | None,
) -> int:
    """Write each row's one or two nearest `units` and their `distances`, or without those, the units in any order.

    Returns the number of rows left undone, whose first unit is -1.
    """
    points, lazy = round_rows(rows, rounded.features, rounded.any_far), distances is None
    out = np.empty(units.shape) if lazy else distances
    return _sift(rows, points, codebook, frame, rounded, lazy, _new_work(rounded, points), units, out)


def _new_work(rounded: Rounded, points: Points) -> Work:
    (n_rows, n_words), n_tiles, n_boxes = points.words.shape, len(rounded.outline.units), len(rounded.boxes)
    # In one piece, since the value before the guesses is read, though never used.
    order, guesses, found, unsorted = np.empty((4, n_rows + LANES), np.int32)
    return Work(
        order,
        guesses,
        found,
        unsorted,
        np.empty(n_tiles, np.int32),
        aligned_empty((n_words, LANES), np.int32),
        np.empty(LANES, np.int32),
        np.empty(LANES, np.int32),
        np.empty(max(n_boxes, n_tiles) + LANES, np.int32),
        aligned_empty((n_tiles + 1, LANES + 1, LANES), np.int32),
        np.empty(n_tiles + LANES, np.int32),
        np.empty((2, (n_tiles + 1) * LANES), np.int32),
    )


@inlined
def _added(norm: Any, sums: Any, offsets: Any, lanes: np.ndarray, pair: int, gaps: bool) -> Any:
    """The distances `sums`, with one more pair of differences. They are squared, if the `norm` is Euclidean."""
    if gaps:
        offsets = both(offsets, load(lanes, len(lanes) // 2 + pair))
    if len(norm) == len(EUCLIDEAN):
        return pair_product(offsets, offsets, sums)
    return pair_product(pair_absolute(offsets), _ONES, sums)


@inlined
def _to_boxes(norm: Any, lanes: np.ndarray, nodes: np.ndarray, node: int, gaps: bool) -> Any:
    sums = splat_bundle(nodes, node, FORK)
    for pair in range(nodes.shape[1] >> 1):
        values, lows = load(lanes, pair), splat_bundle(nodes, (node, 1 + 2 * pair), FORK)
        nearest = pair_least(pair_greatest(values, lows), splat_bundle(nodes, (node, 2 + 2 * pair), FORK))
        sums = _added(norm, sums, pair_difference(values, nearest), lanes, pair, gaps)
    return sums


@inlined
def _to_points(norm: Any, lanes: np.ndarray, nodes: np.ndarray, node: int, gaps: bool) -> Any:
    """From the bundle to the points of a node, less what is `omitted`."""
    sums = splat_bundle(nodes, node, GROUP)
    if len(norm) == len(EUCLIDEAN) and not gaps:
        # |x - u|**2 - |x|**2 is |u|**2 - 2 x.u, which takes one step for each pair and in integers loses nothing.
        for pair in range(nodes.shape[1] - 1):
            sums = pair_product(load(lanes, len(lanes) // 2 + pair), splat_bundle(nodes, (node, 1 + pair), GROUP), sums)
        return sums
    sums = both(sums, ABSENT)
    for pair in range(nodes.shape[1] - 1):
        offsets = pair_difference(load(lanes, pair), splat_bundle(nodes, (node, 1 + pair), GROUP))
        sums = _added(norm, sums, offsets, lanes, pair, gaps)
    return sums


@inner
def _gather(words: np.ndarray, rows: np.ndarray, n_pairs: int, norm: Any, gaps: bool, work: Work) -> None:
    """Turn the points of the first 16 `rows`, so that each fills a lane."""
    lanes, squares = work.lanes, zeros_like(load(work.omitted, 0))
    for start in range(0, len(lanes) if gaps else 1, len(lanes) // 2):
        for word in range(start, start + n_pairs, 4):
            store(lanes, word, turned(words, rows, word))
    if len(norm) == len(EUCLIDEAN) and not gaps:
        for pair in range(n_pairs):
            values = load(lanes, pair)
            store(lanes, len(lanes) // 2 + pair, pair_difference(pair_difference(zeros_like(values), values), values))
            squares = pair_product(values, values, squares)
    store(work.omitted, 0, squares)


@inner
def _sort(rounded: Rounded, points: Points, work: Work, norm: Any, count: int, gaps: bool) -> None:
    """Sort `count` rows by the tile whose centre is nearest."""
    numbers, nearest = rounded.outline.numbers, work.found
    low_bits = len(numbers) - 1
    for first in range(0, count, LANES):
        _gather(points.words, work.unsorted[first:], rounded.tiles.shape[1] - 1, norm, gaps, work)
        low = either(zeros_like(load(nearest, 0)), 2**31 - 1)
        for node in range(len(rounded.centres)):
            sums = _to_points(norm, work.lanes, rounded.centres, node, gaps)
            low, _ = least_two(either(both(sums, ~low_bits), splat_bundle(numbers, GROUP * node, GROUP)), low, low)
        store(nearest, first, lesser(both(low, low_bits), len(work.places) - 1))
    work.places[:] = 0
    for place in range(np.uintp(count)):
        work.places[np.uintp(nearest[place])] += 1
    before = 0
    for number in range(len(work.places)):
        work.places[number], before = before, before + work.places[number]
    for place in range(np.uintp(count)):
        tile = np.uintp(nearest[place])
        goal = np.uintp(work.places[tile])
        work.order[goal], work.guesses[goal] = work.unsorted[place], tile
        work.places[tile] += 1


@inlined
def _reach(rounded: Rounded, norm: Any, least: Any) -> Any:
    """How far a unit's point may be, if the unit is no farther than one whose point is at `least`."""
    squared = len(norm) == len(EUCLIDEAN)
    reach = (root(as_float32(least)) if squared else as_float32(least)) * 1.000001 + 2 * rounded.slack
    return as_int32(minimum(reach * reach if squared else reach, ABSENT - 64.0))


@inlined
def _own_tiles(rounded: Rounded, work: Work, first: int) -> int:
    """List the tiles by which a bundle's rows were sorted. Returns their number."""
    tiles, before = load(work.guesses, first), load(work.guesses, first - 1)
    new = either(below(before, tiles), at_most(load(rounded.outline.numbers, 0), 0))
    store(work.held, 0, compress(new, tiles))
    return count_bits(bits(new))


@inlined
def _other_tiles(rounded: Rounded, work: Work, norm: Any, first: int, count: int, reach: Any, gaps: bool) -> int:
    """After the `count` tiles listed, list the others whose boxes are within `reach`. Returns the new count."""
    outline = rounded.outline
    for place in range(np.uintp(count)):
        work.places[np.uintp(work.held[place])] = first
    store(work.opened, 0, load(outline.numbers, 0))
    n_done, n_opened = 0, outline.n_roots
    while n_done < n_opened:
        box = np.uintp(work.opened[np.uintp(n_done)])
        within = any_in_each(at_most(_to_boxes(norm, work.lanes, rounded.boxes, np.intp(box), gaps), reach))
        n_done += 1
        if box < outline.first_lowest:
            for place in range(FORK):
                work.opened[np.uintp(n_opened)] = outline.children[box, place]
                n_opened += within[place]
        else:
            for place in range(FORK):
                tile = work.held[np.uintp(count)] = outline.children[box, place]
                count += within[place] & (work.places[np.uintp(max(tile, 0))] != first)
    return count


@inner
def _hold(rounded: Rounded, work: Work, norm: Any, first: int, k: int, skipping: bool, gaps: bool) -> int:
    """List and measure the tiles that a bundle needs, and set its reach. Returns their number."""
    low = above = reach = far = either(zeros_like(load(work.reach, 0)), ABSENT)
    n_done = count = 0
    for stage in range(2 if skipping else 1):
        if not skipping:
            count = len(work.places)
        elif stage == 0:  # these shorten the reach the most
            count = _own_tiles(rounded, work, first)
        else:
            count = _other_tiles(rounded, work, norm, first, count, reach, gaps)
        for place in range(n_done, count):
            node, least, second = work.held[np.uintp(place)] * (LANES // GROUP), far, far
            for unit in range(0, LANES, GROUP):
                sums = _to_points(norm, work.lanes, rounded.tiles, node + unit // GROUP, gaps)
                store(work.sums, (place, unit), sums)
                if k == 1:
                    least, _ = least_two(sums, least, second)
                else:
                    least, second = least_two(sums, least, second)
            store(work.sums, (place, LANES), least)
            low, above = lesser(low, least), lesser(lesser(above, second), greater(low, least))
        n_done, reach = count, _reach(rounded, norm, plus(low if k == 1 else above, load(work.omitted, 0)))
    store(work.reach, 0, reach)
    return count


@inner
def _list(work: Work, first: int, n_held: int) -> int:
    """List the candidates of a bundle: the units within its reach. Returns the number of entries."""
    reach, count, n_wanted = minus(load(work.reach, 0), load(work.omitted, 0)), 0, 0
    for place in range(n_held):
        work.opened[np.uintp(n_wanted)] = place
        n_wanted += bits(at_most(load(work.sums, (place, LANES)), reach)) != 0
    for place in work.opened[:n_wanted]:
        wanted = at_most(load(work.sums, (place, LANES)), reach)
        marks = either(zeros_like(reach), work.held[np.uintp(place)] << 16)
        for unit in range(LANES):
            marks = where(at_most(load(work.sums, (place, unit)), reach), either(marks, 1 << unit), marks)
        store(work.listed, (0, count), compress(wanted, load(work.order, first)))
        store(work.listed, (1, count), compress(wanted, marks))
        count += count_bits(bits(wanted))
    return count


@kernel
def _sift(
    rows: np.ndarray,
    points: Points,
    codebook: np.ndarray,
    frame: Prescaler,
    rounded: Rounded,
    lazy: bool,
    work: Work,
    units: np.ndarray,
    distances: np.ndarray,
) -> int:
    row: Any
    n_rows, n_features = rows.shape
    batch, k, norm = Ranking(rows, codebook, frame, units, distances, np.True_), units.shape[1], frame.norm
    skipping = len(work.places) > _FEW_TILES
    count, gaps, order = 0, False, work.unsorted if skipping else work.order
    for row in range(np.uintp(n_rows)):
        order[np.uintp(count)] = row
        count += points.room[row] > 0
        gaps |= points.observed[row] < n_features
    if count:
        store(order, count, order[count - 1])
        if skipping:
            _sort(rounded, points, work, norm, count, gaps)
            store(work.order, count, work.order[count - 1])
            store(work.guesses, count, work.guesses[count - 1])
    work.found[:] = 0
    for number in range(len(work.places)):
        work.places[number], work.held[number] = -1, number

    n_candidates = 0
    for first in range(0, count, LANES):
        _gather(points.words, work.order[first:], rounded.tiles.shape[1] - 1, norm, gaps, work)
        n_held = _hold(rounded, work, norm, first, k, skipping, gaps)
        reach = work.reach
        if rounded.any_far or first + LANES > count:
            for lane in range(LANES):
                room = points.room[np.uintp(work.order[first + lane])]
                if first + lane >= count or not reach[lane] < (room * room if len(norm) == len(EUCLIDEAN) else room):
                    reach[lane] = -1
        for entry in range(np.uintp(_list(work, first, n_held))):
            row, marks = np.uintp(work.listed[0, entry]), np.intp(work.listed[1, entry])
            tile, marks = np.uintp(marks >> 16), marks & 0xFFFF
            if not (marks & marks - 1 | work.found[row]):  # by far the most common case
                units[row, 0], work.found[row] = rounded.outline.units[tile, np.uintp(first_bit(marks))], 1
                continue
            while marks:
                offer(batch, row, rounded.outline.units[tile, np.uintp(first_bit(marks))], work.found[row])
                work.found[row] += 1
                marks &= marks - 1
                n_candidates += 1
        if n_candidates > _MOST_CANDIDATES * (first + 256):
            break

    n_undone = 0
    for row in range(np.uintp(n_rows)):
        if work.found[row] < k:
            units[row, 0] = -1
            n_undone += 1
        elif not lazy:
            for start in range(0, n_features, LANES):
                prefetch(rows, (row, start + AHEAD))
            for taken in range(k if work.found[row] == k else 0):
                rank(batch, row, units[row, taken], taken)
            conclude(batch, row, points.observed[row])
    return n_undone
