"""The search kernel: the nearest units of each row, without a distance matrix.

Float32 distances between sketches rule out every unit beyond a row's *reach*, which allows for all rounding. Where
rivals remain, float64 differences of the row and the units themselves decide. So the result is exact, and the same
whichever way the tiles were visited.

Rows go through in batches, one stage at a time, on lists of (row, node) pairs. A stage has no branch that depends on
the data, and its pairs are independent, so the processor overlaps their loads and sums.
"""

from typing import Any, NamedTuple

import numpy as np

from somatlas._core.search.box_tree import MOST_ROOTS, Tree
from somatlas._core.search.prescaling import EUCLIDEAN, ROUNDING, Prescaled, Prescaler
from somatlas._core.search.rerank import conclude, offer, step
from somatlas._core.search.top_k import MOST_BY_LANES, within_lanes
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import (
    HAS_AVX512,
    LANES,
    aligned_empty,
    bits,
    compress,
    count_bits,
    first_bit,
    fma,
    least,
    least_number,
    load,
    maximum,
    minimum,
    numbered,
    splat,
    starts,
    store,
    total,
    where,
    zeros_like,
)

BATCH = 64
_PAIRS = 4  # (row, node) pairs measured together
_ROWS = 8 if HAS_AVX512 else 4  # rows measured together against one tile: as many sums as the registers hold
_HELD = MOST_ROOTS * BATCH  # measured pairs that a level holds
_PANEL_BYTES = 2**17  # a full scan takes the tiles in panels that stay in the second-level cache
_LEVELS = 10
_FARTHEST = np.finfo(np.float32).max
_ROW, _NODE = 0, 1
_WAITING, _MEASURED = 0, 1
_TILES, _BOXES = np.False_, np.True_


class Work(NamedTuple):
    """One thread's scratch space. Its rows are numbered within the batch.

    Each level of the tree has a stack of (row, node) pairs that wait to be measured, and a list of measured pairs
    whose children have not all been looked at.
    """

    reach: np.ndarray  # no unit whose sketch is farther than this, squared, is among the row's nearest
    nearest: np.ndarray  # (rows, 16): the least squared distance seen in each lane
    found: np.ndarray  # how many candidates each row has had
    order: np.ndarray  # 0, 1, 2, ...; past the batch's end, its last row again
    counts: np.ndarray  # (2, levels): how many pairs are waiting, and how many measured
    waiting: np.ndarray  # (levels, 2, pairs): their rows, and their nodes
    measured: np.ndarray
    squares: np.ndarray  # (levels, pairs, 16): squared distances to the children of the measured nodes
    listed: np.ndarray


def new_work() -> Work:
    return Work(
        reach=np.empty(BATCH, np.float32),
        nearest=aligned_empty((BATCH, LANES)),
        found=np.empty(BATCH, np.uint32),
        order=np.empty(BATCH + LANES, np.uint32),
        counts=np.empty((2, _LEVELS), np.intp),
        waiting=np.empty((_LEVELS, 2, (_HELD + 1) * LANES), np.uint32),
        measured=np.empty((_LEVELS, 2, _HELD + LANES), np.uint32),
        squares=aligned_empty((_LEVELS, _HELD + LANES, LANES)),
        listed=np.empty(_HELD, np.uint32),
    )


class Whole(NamedTuple):
    """The sketches of the rows and of the units, beside those of the tree, which may be their shadows."""

    rows: np.ndarray
    units: np.ndarray


class _Batch(NamedTuple):
    rows: np.ndarray
    points: np.ndarray
    whole: Whole
    slack: np.ndarray
    units: np.ndarray
    squares: np.ndarray
    codebook: np.ndarray
    frame: Prescaler
    n_coordinates: int  # of a sketch
    growth: Any  # covers the relative rounding of a float32 distance
    gaps: bool
    faithful: bool  # sketches keep distances, rather than only bound them from below
    lazy: bool


@inlined
def _squares(norm: Any, rows: Any, nodes: Any, n_features: int, boxes: bool, gaps: bool) -> Any:
    """Squared distances from a bundle of rows to the children of one node, or of a node for each."""
    sums = zeros_like(splat(rows, 0))
    for feature in range(n_features):
        values = splat(rows, feature)
        if boxes:
            lows, highs = load(nodes, 2 * feature * LANES), load(nodes, (2 * feature + 1) * LANES)
            offsets = values - minimum(maximum(values, lows), highs)
        else:
            offsets = values - load(nodes, feature * LANES)
        more = step(norm, sums, offsets, offsets)
        sums = where(values == values, more, sums) if gaps else more
    return sums if len(norm) == len(EUCLIDEAN) else sums * sums


@inlined
def _measure(batch: _Batch, rows: Any, nodes: Any, boxes: bool) -> Any:
    """`_squares`, with the test for gaps outside its loop."""
    if batch.gaps:
        return _squares(batch.frame.norm, rows, nodes, batch.n_coordinates, boxes, np.True_)
    return _squares(batch.frame.norm, rows, nodes, batch.n_coordinates, boxes, np.False_)


@inlined
def _shorten(batch: _Batch, work: Work, row: int, distance: Any) -> None:
    """Note that the row's nearest units lie within this true `distance`."""
    reach = distance * batch.growth + batch.slack[row]
    if reach * reach < work.reach[row]:
        work.reach[row] = reach * reach


@inlined
def _review(batch: _Batch, work: Work, row: int) -> None:
    """Shorten the row's reach by what its sketch has met."""
    if batch.faithful:
        square = within_lanes(load(work.nearest, row), batch.units.shape[1])
        _shorten(batch, work, row, np.sqrt(square) * batch.growth + batch.slack[row])


@inlined
def _may_win(batch: _Batch, row: int, unit: int) -> bool:
    """Whether a unit whose shadow is within reach may be among the row's nearest, by their whole sketches."""
    rows, units = batch.whole
    sums = other_sums = zeros_like(load(rows, 0))
    for start in range(0, rows.shape[1], LANES):
        offsets = load(rows, (row, start)) - load(units, (unit, start))
        sums, other_sums = other_sums, fma(offsets, offsets, sums)
    reach = np.sqrt(batch.squares[row, batch.units.shape[1] - 1]) * (1 + (rows.shape[1] + 16) * ROUNDING)
    return not np.sqrt(total(sums + other_sums)) > reach + batch.slack[row]


@inner
def _settle(batch: _Batch, tree: Tree, work: Work, first: int, last: int, count: int) -> int:
    """Rank the units within reach among `count` held tiles of rows `first` to `last`. Returns how many there were."""
    k = batch.units.shape[1]
    rows, nodes, held = work.measured[tree.depth, _ROW], work.measured[tree.depth, _NODE], work.squares[tree.depth]
    for row in range(first, last):
        _review(batch, work, np.uintp(row))
    n_listed = np.uintp(0)
    for pair in range(np.uintp(count)):
        work.listed[n_listed] = pair
        n_listed += np.uintp(bits(load(held, pair) <= work.reach[rows[pair]]) != 0)

    n_candidates = 0
    for place in range(n_listed):
        pair = work.listed[place]
        row, squares = rows[pair], load(held, pair)
        lanes = bits(squares <= work.reach[row])
        while lanes:
            n_candidates += 1
            lane = np.uintp(first_bit(lanes if batch.faithful else bits(squares == least(squares))))
            lanes &= ~(1 << np.intp(lane))
            unit, found = tree.units[nodes[pair], lane], work.found[row]
            if found < k or batch.n_coordinates == batch.rows.shape[1] or _may_win(batch, row, unit):
                work.found[row] += 1
                offer(batch, row, unit, found)
            if found + 1 >= k and not batch.faithful:
                _shorten(batch, work, row, np.float32(np.sqrt(batch.squares[row, k - 1])))
            if not batch.faithful:
                held[pair, lane] = np.inf
                squares = load(held, pair)
                lanes &= bits(squares <= work.reach[row])
    return n_candidates


@inner
def _scan_all(batch: _Batch, tree: Tree, work: Work) -> int:
    """Measure every tile. Returns the number of candidates."""
    n_tiles = len(tree.tiles)
    # Each panel costs a ranking, so even of wide rows it has several tiles.
    panel = min(_HELD // _ROWS, max(12, _PANEL_BYTES // (4 * LANES * batch.n_coordinates)))
    pairs, held = work.measured[tree.depth], work.squares[tree.depth]
    n_candidates = 0
    for first_tile in range(0, n_tiles, panel):
        for first in range(0, len(batch.rows), _ROWS):
            rows, count = starts(batch.points, work.order, first, _ROWS), 0
            nearest = load(starts(work.nearest, work.order, first, _ROWS), 0)
            for tile in range(first_tile, min(first_tile + panel, n_tiles)):
                store(pairs, (_ROW, count), load(work.order, first))
                store(pairs, (_NODE, count), tile)
                squares = _measure(batch, rows, starts(tree.tiles, pairs[_NODE], count, 1), _TILES)
                nearest = minimum(squares, nearest)
                store(held, count, squares)
                count += min(_ROWS, len(batch.rows) - first)
            store(work.nearest, first, nearest)
            n_candidates += _settle(batch, tree, work, first, min(first + _ROWS, len(batch.rows)), count)
    return n_candidates


@inner
def _dive(tree: Tree, work: Work, level: int, first: int, count: int, n_parts: int) -> None:
    """Stack the nearest child of each of `count` measured boxes: it may shorten the reach and rule out the others.

    The roots count as one box in `n_parts` parts, which lie `count` pairs apart.
    """
    pairs, squares, below, height = work.measured[level], work.squares[level], work.waiting[level + 1], np.uintp(0)
    for place in range(count):
        pair = np.uintp(first + place)
        keys = numbered(load(squares, pair), 0)
        for root in range(1, n_parts):
            keys = minimum(numbered(load(squares, np.intp(pair) + root * count), root * LANES), keys)
        part, lane = divmod(np.uintp(least_number(keys)), np.uintp(LANES))
        row, nearest = pairs[_ROW, pair], pair + part * np.uintp(count)
        below[_ROW, height], below[_NODE, height] = row, tree.children[pairs[_NODE, nearest], lane]
        height += np.uintp(squares[nearest, lane] <= work.reach[row])
        squares[nearest, lane] = np.inf
    work.counts[_WAITING, level + 1] = height


@inner
def _visit_roots(batch: _Batch, tree: Tree, work: Work) -> int:
    """Measure every row against the roots. Returns the number of pairs."""
    n_rows, pairs = len(batch.rows), work.measured[0]
    for root in range(tree.n_roots):
        for first in range(0, n_rows, _ROWS):
            pair = root * n_rows + first
            store(pairs, (_ROW, pair), load(work.order, first))
            store(pairs, (_NODE, pair), root)
            rows, box = starts(batch.points, work.order, first, _ROWS), starts(tree.boxes, pairs[_NODE], pair, 1)
            store(work.squares, (0, pair), _measure(batch, rows, box, _BOXES))
    work.counts[_MEASURED, 0] = tree.n_roots * n_rows
    _dive(tree, work, np.intp(0), np.intp(0), n_rows, tree.n_roots)
    return tree.n_roots * n_rows


@inner
def _visit(batch: _Batch, tree: Tree, work: Work, level: int) -> int:
    """Measure the pairs that wait at a level, as far as there is room. Returns their number."""
    first = work.counts[_MEASURED, level]
    count = min(work.counts[_WAITING, level], _HELD - first)
    work.counts[_WAITING, level] -= count
    work.counts[_MEASURED, level] += count
    rows, nodes = work.measured[level, _ROW, first:], work.measured[level, _NODE, first:]
    squares, top = work.squares[level, first:], work.counts[_WAITING, level]
    for pair in range(0, count, LANES):
        store(rows, pair, load(work.waiting, (level, _ROW, top + pair)))
        store(nodes, pair, load(work.waiting, (level, _NODE, top + pair)))
    store(rows, count, rows[0])  # fill up the last bundle
    store(nodes, count, nodes[0])

    if level < tree.depth:
        for pair in range(0, count, _PAIRS):
            points, boxes = starts(batch.points, rows, pair, _PAIRS), starts(tree.boxes, nodes, pair, _PAIRS)
            store(squares, pair, _measure(batch, points, boxes, _BOXES))
        _dive(tree, work, level, first, count, np.intp(1))
        return count
    for pair in range(0, count, _PAIRS):
        points, tiles = starts(batch.points, rows, pair, _PAIRS), starts(tree.tiles, nodes, pair, _PAIRS)
        store(squares, pair, _measure(batch, points, tiles, _TILES))
    for pair in range(np.uintp(count)):
        store(work.nearest, rows[pair], minimum(load(squares, pair), load(work.nearest, rows[pair])))
    return count


@inner
def _open(batch: _Batch, tree: Tree, work: Work, level: int) -> None:
    """Stack the other children of a level's measured boxes, where they are still within reach."""
    pairs, squares, below, height = work.measured[level], work.squares[level], work.waiting[level + 1], 0
    for pair in range(np.uintp(work.counts[_MEASURED, level])):
        within = load(squares, pair) <= work.reach[pairs[_ROW, pair]]
        store(below, (_ROW, height), pairs[_ROW, pair])
        store(below, (_NODE, height), compress(within, load(tree.children, pairs[_NODE, pair])))
        height += count_bits(bits(within))
    work.counts[_WAITING, level + 1] = height


@inner
def _scan_near(batch: _Batch, tree: Tree, work: Work, dive_again: bool) -> tuple[int, int]:
    """Measure only the nodes within reach. Returns the numbers of nodes measured and of candidates."""
    waiting, measured = work.counts[_WAITING], work.counts[_MEASURED]
    for level in range(tree.depth + 1):
        waiting[level] = measured[level] = 0
    n_rows, n_measured, n_candidates = len(batch.rows), _visit_roots(batch, tree, work), 0

    while True:
        # The deepest waiting pairs go first, so every stack below them is empty when it is next filled.
        level = tree.depth
        while level >= 0 and not waiting[level]:
            level -= 1
        if measured[tree.depth] and not batch.faithful:  # only settling can shorten the reach
            level = tree.depth
        elif level < 0:
            level = 0
            while level <= tree.depth and not measured[level]:
                level += 1
            if level > tree.depth:
                return n_measured, n_candidates
        elif measured[level] < _HELD:
            n_measured += _visit(batch, tree, work, level)
            continue
        if level == tree.depth:
            n_candidates += _settle(batch, tree, work, np.intp(0), n_rows, measured[level])
        else:
            for row in range(np.uintp(n_rows)):
                _review(batch, work, row)
            if level == 0 and dive_again:  # boxes overlap, so the nearest is often not the winner's: try the next first
                dive_again = False
                _dive(tree, work, level, np.intp(0), n_rows, tree.n_roots)
                continue
            _open(batch, tree, work, level)
        measured[level] = 0


@kernel
def scan(
    rows: np.ndarray,
    sketch: Prescaled,
    whole: Whole,
    codebook: np.ndarray,
    frame: Prescaler,
    tree: Tree,
    lazy: bool,
    work: Work,
    units: np.ndarray,
    distances: np.ndarray,
) -> tuple[int, int]:
    """Write each row's k nearest `units`, in order, and their `distances`; -1 and NaN if it cannot be placed.

    If `lazy`, the units come in any order and `distances` is scratch space for one batch.
    Returns the numbers of nodes measured and of candidates.
    """
    n_features, k = rows.shape[1], units.shape[1]
    n_tiles, n_coordinates, _ = tree.tiles.shape
    growth = np.float32(1 + (n_coordinates + 16) * ROUNDING)
    faithful = n_coordinates == n_features and k <= MOST_BY_LANES
    n_measured, n_candidates, crowded = 0, 0, np.False_
    for start in range(0, len(rows), BATCH):
        stop = min(start + BATCH, len(rows))
        n_rows, slack, observed = stop - start, sketch.slack[start:stop], sketch.observed[start:stop]
        gaps = False
        for row in range(np.uintp(n_rows)):
            gaps |= observed[row] < n_features and slack[row] >= 0
            work.reach[row] = _FARTHEST if slack[row] >= 0 else -1.0
            work.found[row] = 0
            store(work.nearest, row, np.inf)
        for row in range(np.uintp(BATCH + LANES)):
            work.order[row] = min(np.intp(row), n_rows - 1)
        squares = distances if lazy else distances[start:stop]
        batch = _Batch(
            rows[start:stop], sketch.points[start:stop], Whole(whole.rows[start:stop], whole.units), slack,
            units[start:stop], squares, codebook, frame, n_coordinates, growth, gaps, faithful, lazy and faithful,
        )  # fmt: skip

        if tree.rest[0] > 0:
            tree.rest[0] -= 1
            measured, candidates = n_tiles * n_rows, _scan_all(batch, tree, work)
        else:
            measured, candidates = _scan_near(batch, tree, work, crowded)
            crowded = measured > (tree.n_roots + tree.depth + 2.25) * n_rows
            # A full scan shares each tile among rows, and is twice as fast for it. Sorted rows come in hard stretches,
            # so the pause starts short and grows while skipping keeps failing.
            if 2 * measured > n_tiles * n_rows:
                tree.rest[0], tree.rest[1] = tree.rest[1], min(4 * tree.rest[1] + 1, 64)
            elif tree.rest[1]:
                tree.rest[1] = 0
        n_measured += measured
        n_candidates += candidates

        for row in range(np.uintp(n_rows)):
            if slack[row] < 0:
                for place in range(k):
                    batch.units[row, place], squares[row, place] = -1, np.nan
            elif not lazy:
                conclude(batch, row, observed[row])
    return n_measured, n_candidates
