"""The float32 search: branch and bound on the box tree, for any norm and any number of nearest units.

Each row has a *search radius*, which allows for all rounding and shrinks as units are met. Float32 distances between
prescaled points rule out every box and unit beyond it, and `rerank` decides among the rest. So the result is exact,
and the same whichever way the tiles were visited.

Rows go through in batches, one stage at a time, on lists of (row, node) pairs. A stage has no branch that depends on
the data, and its pairs are independent, so the processor overlaps their loads and sums.
"""

from typing import Any, NamedTuple

import numpy as np

from somatlas._core.search.box_tree import MAX_ROOTS, BoxTree
from somatlas._core.search.distances import DistanceKind, accumulate, is_euclidean
from somatlas._core.search.prescaling import Prescaled, Prescaler, rounding_growth
from somatlas._core.search.rerank import Ranking, finish_distances, push_candidate
from somatlas._core.search.top_k import MAX_K_BY_LANES, bound_kth_smallest
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import (
    HAS_AVX512,
    LANES,
    Vector,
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
_CAPACITY = MAX_ROOTS * BATCH  # measured pairs that a level holds
_PANEL_BYTES = 2**17  # without pruning, tiles are taken in panels that stay in the second-level cache
_MAX_LEVELS = 10
_MAX_SQ_RADIUS = np.finfo(np.float32).max
_ROW, _NODE = 0, 1
_WAITING, _MEASURED = 0, 1
_TILES, _BOXES = np.False_, np.True_


class BoxScratch(NamedTuple):
    """One thread's scratch space. Its rows are numbered within the batch.

    Each level of the tree has a stack of (row, node) pairs that wait to be measured, and a list of measured pairs
    whose children have not all been looked at.
    """

    sq_radii: np.ndarray  # (rows,): the squared search radius
    lane_minima: np.ndarray  # (rows, 16): the least squared distance seen in each lane
    n_pushed: np.ndarray  # (rows,): how many candidates each has had
    row_numbers: np.ndarray  # 0, 1, 2, ...; past the batch's end, its last row again
    counts: np.ndarray  # (2, levels): how many pairs are waiting, and how many measured
    waiting: np.ndarray  # (levels, 2, pairs): their rows, and their nodes
    measured: np.ndarray  # likewise
    squares: np.ndarray  # (levels, pairs, 16): squared distances to the children of the measured nodes
    near_pairs: np.ndarray  # the measured (row, tile) pairs that hold a candidate


def make_box_scratch() -> BoxScratch:
    return BoxScratch(
        sq_radii=np.empty(BATCH, np.float32),
        lane_minima=aligned_empty((BATCH, LANES)),
        n_pushed=np.empty(BATCH, np.uint32),
        row_numbers=np.empty(BATCH + LANES, np.uint32),
        counts=np.empty((2, _MAX_LEVELS), np.intp),
        waiting=np.empty((_MAX_LEVELS, 2, (_CAPACITY + 1) * LANES), np.uint32),
        measured=np.empty((_MAX_LEVELS, 2, _CAPACITY + LANES), np.uint32),
        squares=aligned_empty((_MAX_LEVELS, _CAPACITY + LANES, LANES)),
        near_pairs=np.empty(_CAPACITY, np.uint32),
    )


class _BoxBatch(NamedTuple):
    ranking: Ranking
    points: np.ndarray  # the rows in the tree's space: prescaled, and perhaps projected by `pca_bound`
    error_bounds: np.ndarray
    full_rows: np.ndarray  # the prescaled rows, not projected
    full_units: np.ndarray
    n_coordinates: int  # of the tree's space
    growth: np.float32  # its `rounding_growth`
    full_growth: float
    any_missing: bool
    two_sided: bool  # float32 distances bound the radius from above too; otherwise only exact ones do


@inlined
def _sum_squares(norm: DistanceKind, rows: Any, nodes: Any, n_features: int, boxes: bool, any_missing: bool) -> Vector:
    """Return squared distances from a bundle of rows to the children of one node, or of a node for each.

    `rows` and `nodes` are addresses from `starts`. The children are `boxes`, or else units.
    """
    sums = zeros_like(splat(rows, 0))
    for feature in range(n_features):
        values = splat(rows, feature)
        if boxes:
            lows, highs = load(nodes, 2 * feature * LANES), load(nodes, (2 * feature + 1) * LANES)
            offsets = values - minimum(maximum(values, lows), highs)
        else:
            offsets = values - load(nodes, feature * LANES)
        added = accumulate(norm, sums, offsets, offsets)
        sums = where(values == values, added, sums) if any_missing else added
    return sums if is_euclidean(norm) else sums * sums


@inlined
def _measure_children(batch: _BoxBatch, rows: Any, nodes: Any, boxes: bool) -> Vector:
    """Call `_sum_squares`, with the test for missing values outside its loop."""
    norm = batch.ranking.prescaler.norm
    if batch.any_missing:
        return _sum_squares(norm, rows, nodes, batch.n_coordinates, boxes, np.True_)
    return _sum_squares(norm, rows, nodes, batch.n_coordinates, boxes, np.False_)


@inlined
def _shrink_radius(batch: _BoxBatch, scratch: BoxScratch, row: int, distance: np.float32) -> None:
    """Note that the row's nearest units lie within this true `distance`."""
    radius = distance * batch.growth + batch.error_bounds[row]
    if radius * radius < scratch.sq_radii[row]:
        scratch.sq_radii[row] = radius * radius


@inlined
def _update_radius(batch: _BoxBatch, scratch: BoxScratch, row: int) -> None:
    """Shrink the row's radius by the float32 distances measured so far."""
    if batch.two_sided:
        square = bound_kth_smallest(load(scratch.lane_minima, row), batch.ranking.units.shape[1])
        _shrink_radius(batch, scratch, row, np.sqrt(square) * batch.growth + batch.error_bounds[row])


@inlined
def _may_win(batch: _BoxBatch, row: int, unit: int) -> bool:
    """Tell by all the float32 features whether a unit that the projection kept may displace the row's k-th."""
    rows, units = batch.full_rows, batch.full_units
    sums = other_sums = zeros_like(load(rows, 0))
    for start in range(0, rows.shape[1], LANES):
        offsets = load(rows, (row, start)) - load(units, (unit, start))
        sums, other_sums = other_sums, fma(offsets, offsets, sums)
    kth_distance = np.sqrt(batch.ranking.distances[row, batch.ranking.units.shape[1] - 1])
    return not np.sqrt(total(sums + other_sums)) > kth_distance * batch.full_growth + batch.error_bounds[row]


@inner
def _rerank_tiles(batch: _BoxBatch, tree: BoxTree, scratch: BoxScratch, first: int, last: int, n_pairs: int) -> int:
    """Push the units within the radius, in the measured tiles of the rows `first` to `last`. Returns their number."""
    ranking, depth = batch.ranking, tree.layout.depth
    k, projected = ranking.units.shape[1], batch.n_coordinates != ranking.rows.shape[1]
    rows, tiles, tile_squares = scratch.measured[depth, _ROW], scratch.measured[depth, _NODE], scratch.squares[depth]
    for row in range(first, last):
        _update_radius(batch, scratch, np.uintp(row))
    n_near = np.uintp(0)
    for pair in range(np.uintp(n_pairs)):
        scratch.near_pairs[n_near] = pair
        n_near += np.uintp(bits(load(tile_squares, pair) <= scratch.sq_radii[rows[pair]]) != 0)

    n_candidates = 0
    for index in range(n_near):
        pair = scratch.near_pairs[index]
        row, squares = rows[pair], load(tile_squares, pair)
        lanes = bits(squares <= scratch.sq_radii[row])
        while lanes:
            n_candidates += 1
            # Where only exact distances shrink the radius, the nearest lane goes first.
            lane = np.uintp(first_bit(lanes if batch.two_sided else bits(squares == least(squares))))
            lanes &= ~(1 << np.intp(lane))
            unit, n_pushed = tree.layout.tile_units[tiles[pair], lane], scratch.n_pushed[row]
            if n_pushed < k or not projected or _may_win(batch, row, unit):
                scratch.n_pushed[row] += 1
                push_candidate(ranking, row, unit, n_pushed)
            if not batch.two_sided:
                if n_pushed + 1 >= k:
                    _shrink_radius(batch, scratch, row, np.float32(np.sqrt(ranking.distances[row, k - 1])))
                tile_squares[pair, lane] = np.inf
                squares = load(tile_squares, pair)
                lanes &= bits(squares <= scratch.sq_radii[row])
    return n_candidates


@inner
def _search_unpruned(batch: _BoxBatch, tree: BoxTree, scratch: BoxScratch) -> int:
    """Measure every tile. Returns the number of candidates."""
    n_tiles, n_rows = len(tree.tiles), len(batch.points)
    # Each panel costs a re-ranking, so even of wide rows it has several tiles.
    panel = min(_CAPACITY // _ROWS, max(12, _PANEL_BYTES // (4 * LANES * batch.n_coordinates)))
    pairs, tile_squares = scratch.measured[tree.layout.depth], scratch.squares[tree.layout.depth]
    n_candidates = 0
    for first_tile in range(0, n_tiles, panel):
        for first in range(0, n_rows, _ROWS):
            rows = starts(batch.points, scratch.row_numbers, first, _ROWS)
            minima = load(starts(scratch.lane_minima, scratch.row_numbers, first, _ROWS), 0)
            n_pairs = 0
            for tile in range(first_tile, min(first_tile + panel, n_tiles)):
                store(pairs, (_ROW, n_pairs), load(scratch.row_numbers, first))
                store(pairs, (_NODE, n_pairs), tile)
                squares = _measure_children(batch, rows, starts(tree.tiles, pairs[_NODE], n_pairs, 1), _TILES)
                minima = minimum(squares, minima)
                store(tile_squares, n_pairs, squares)
                n_pairs += min(_ROWS, n_rows - first)
            store(scratch.lane_minima, first, minima)
            n_candidates += _rerank_tiles(batch, tree, scratch, first, min(first + _ROWS, n_rows), n_pairs)
    return n_candidates


@inner
def _stack_nearest_child(tree: BoxTree, scratch: BoxScratch, level: int, first: int, count: int, n_parts: int) -> None:
    """Stack the nearest child of each of `count` measured nodes: it may shrink the radius and rule out the others.

    The roots count as one node in `n_parts` parts, which lie `count` pairs apart.
    """
    pairs, squares, stack = scratch.measured[level], scratch.squares[level], scratch.waiting[level + 1]
    height = np.uintp(0)
    for index in range(count):
        pair = np.uintp(first + index)
        keys = numbered(load(squares, pair), 0)
        for root in range(1, n_parts):
            keys = minimum(numbered(load(squares, np.intp(pair) + root * count), root * LANES), keys)
        part, lane = divmod(np.uintp(least_number(keys)), np.uintp(LANES))
        row, nearest = pairs[_ROW, pair], pair + part * np.uintp(count)
        stack[_ROW, height], stack[_NODE, height] = row, tree.layout.children[pairs[_NODE, nearest], lane]
        height += np.uintp(squares[nearest, lane] <= scratch.sq_radii[row])
        squares[nearest, lane] = np.inf
    scratch.counts[_WAITING, level + 1] = height


@inner
def _stack_other_children(tree: BoxTree, scratch: BoxScratch, level: int) -> None:
    """Stack the remaining children of a level's measured nodes, where they are still within the radius."""
    pairs, squares, stack = scratch.measured[level], scratch.squares[level], scratch.waiting[level + 1]
    height = 0
    for pair in range(np.uintp(scratch.counts[_MEASURED, level])):
        within = load(squares, pair) <= scratch.sq_radii[pairs[_ROW, pair]]
        store(stack, (_ROW, height), pairs[_ROW, pair])
        store(stack, (_NODE, height), compress(within, load(tree.layout.children, pairs[_NODE, pair])))
        height += count_bits(bits(within))
    scratch.counts[_WAITING, level + 1] = height


@inner
def _measure_roots(batch: _BoxBatch, tree: BoxTree, scratch: BoxScratch) -> int:
    """Measure every row against the roots. Returns the number of pairs."""
    n_rows, n_roots, pairs = len(batch.points), tree.layout.n_roots, scratch.measured[0]
    for root in range(n_roots):
        for first in range(0, n_rows, _ROWS):
            pair = root * n_rows + first
            store(pairs, (_ROW, pair), load(scratch.row_numbers, first))
            store(pairs, (_NODE, pair), root)
            rows = starts(batch.points, scratch.row_numbers, first, _ROWS)
            squares = _measure_children(batch, rows, starts(tree.boxes, pairs[_NODE], pair, 1), _BOXES)
            store(scratch.squares, (0, pair), squares)
    scratch.counts[_MEASURED, 0] = n_roots * n_rows
    _stack_nearest_child(tree, scratch, np.intp(0), np.intp(0), n_rows, n_roots)
    return n_roots * n_rows


@inner
def _measure_waiting(batch: _BoxBatch, tree: BoxTree, scratch: BoxScratch, level: int) -> int:
    """Measure the pairs that wait at a level, as far as there is room. Returns their number."""
    first = scratch.counts[_MEASURED, level]
    count = min(scratch.counts[_WAITING, level], _CAPACITY - first)
    scratch.counts[_WAITING, level] -= count
    scratch.counts[_MEASURED, level] += count
    rows, nodes = scratch.measured[level, _ROW, first:], scratch.measured[level, _NODE, first:]
    squares, top = scratch.squares[level, first:], scratch.counts[_WAITING, level]
    for pair in range(0, count, LANES):
        store(rows, pair, load(scratch.waiting, (level, _ROW, top + pair)))
        store(nodes, pair, load(scratch.waiting, (level, _NODE, top + pair)))
    store(rows, count, rows[0])  # fill up the last bundle
    store(nodes, count, nodes[0])

    if level < tree.layout.depth:
        for pair in range(0, count, _PAIRS):
            points, boxes = starts(batch.points, rows, pair, _PAIRS), starts(tree.boxes, nodes, pair, _PAIRS)
            store(squares, pair, _measure_children(batch, points, boxes, _BOXES))
        _stack_nearest_child(tree, scratch, level, first, count, np.intp(1))
        return count
    for pair in range(0, count, _PAIRS):
        points, tiles = starts(batch.points, rows, pair, _PAIRS), starts(tree.tiles, nodes, pair, _PAIRS)
        store(squares, pair, _measure_children(batch, points, tiles, _TILES))
    for pair in range(np.uintp(count)):
        store(scratch.lane_minima, rows[pair], minimum(load(squares, pair), load(scratch.lane_minima, rows[pair])))
    return count


@inner
def _search_pruned(batch: _BoxBatch, tree: BoxTree, scratch: BoxScratch, descend_twice: bool) -> tuple[int, int]:
    """Measure only the nodes within the radius. Returns the numbers of nodes measured and of candidates."""
    waiting, measured = scratch.counts[_WAITING], scratch.counts[_MEASURED]
    n_rows, depth = len(batch.points), tree.layout.depth
    for level in range(depth + 1):
        waiting[level] = measured[level] = 0
    n_measured, n_candidates = _measure_roots(batch, tree, scratch), 0

    while True:
        # The deepest waiting pairs go first, so every stack below them is empty when it is next filled.
        level = depth
        while level >= 0 and not waiting[level]:
            level -= 1
        if measured[depth] and not batch.two_sided:  # only re-ranking can shrink the radius
            level = depth
        elif level < 0:
            level = 0
            while level <= depth and not measured[level]:
                level += 1
            if level > depth:
                return n_measured, n_candidates
        elif measured[level] < _CAPACITY:
            n_measured += _measure_waiting(batch, tree, scratch, level)
            continue
        if level == depth:
            n_candidates += _rerank_tiles(batch, tree, scratch, np.intp(0), n_rows, measured[level])
        else:
            for row in range(np.uintp(n_rows)):
                _update_radius(batch, scratch, row)
            if level == 0 and descend_twice:  # where boxes overlap, the nearest is often not the winner's
                descend_twice = False
                _stack_nearest_child(tree, scratch, level, np.intp(0), n_rows, tree.layout.n_roots)
                continue
            _stack_other_children(tree, scratch, level)
        measured[level] = 0


@kernel
def search_box_tree(
    rows: np.ndarray,
    prescaled: Prescaled,
    full_rows: np.ndarray,
    full_units: np.ndarray,
    codebook: np.ndarray,
    prescaler: Prescaler,
    tree: BoxTree,
    lazy: bool,
    scratch: BoxScratch,
    units: np.ndarray,
    distances: np.ndarray,
) -> tuple[int, int]:
    """Write each row's k nearest `units`, in order, and their `distances`; -1 and NaN if it cannot be placed.

    `prescaled` holds the rows in the tree's space, which may be a projection of `full_rows` and `full_units`.
    If `lazy`, the units come in any order and `distances` is scratch space of shape (BATCH, k).
    Returns the numbers of nodes measured and of candidates.
    """
    n_features, k = rows.shape[1], units.shape[1]
    n_tiles, n_coordinates, _ = tree.tiles.shape
    growth, full_growth = np.float32(rounding_growth(n_coordinates)), rounding_growth(full_rows.shape[1])
    two_sided = n_coordinates == n_features and k <= MAX_K_BY_LANES
    n_measured, n_candidates, boxes_overlap = 0, 0, np.False_
    for start in range(0, len(rows), BATCH):
        stop = min(start + BATCH, len(rows))
        n_rows = stop - start
        error_bounds, n_observed = prescaled.error_bounds[start:stop], prescaled.n_observed[start:stop]
        any_missing = False
        for row in range(np.uintp(n_rows)):
            any_missing |= n_observed[row] < n_features and error_bounds[row] >= 0
            scratch.sq_radii[row] = _MAX_SQ_RADIUS if error_bounds[row] >= 0 else -1.0
            scratch.n_pushed[row] = 0
            store(scratch.lane_minima, row, np.inf)
        for row in range(np.uintp(BATCH + LANES)):
            scratch.row_numbers[row] = min(np.intp(row), n_rows - 1)
        out = distances if lazy else distances[start:stop]
        ranking = Ranking(rows[start:stop], codebook, prescaler, units[start:stop], out, lazy and two_sided)
        batch = _BoxBatch(
            ranking, prescaled.points[start:stop], error_bounds, full_rows[start:stop], full_units, n_coordinates,
            growth, full_growth, any_missing, two_sided,
        )  # fmt: skip

        if tree.backoff[0] > 0:
            tree.backoff[0] -= 1
            measured, candidates = n_tiles * n_rows, _search_unpruned(batch, tree, scratch)
        else:
            measured, candidates = _search_pruned(batch, tree, scratch, boxes_overlap)
            boxes_overlap = measured > (tree.layout.n_roots + tree.layout.depth + 2.25) * n_rows
            # Without pruning, rows share each tile, which is twice as fast. Sorted rows come in hard stretches, so
            # the pause starts short and grows while pruning keeps failing.
            if 2 * measured > n_tiles * n_rows:
                tree.backoff[0], tree.backoff[1] = tree.backoff[1], min(4 * tree.backoff[1] + 1, 64)
            elif tree.backoff[1]:
                tree.backoff[1] = 0
        n_measured += measured
        n_candidates += candidates

        for row in range(np.uintp(n_rows)):
            if error_bounds[row] < 0:
                for rank in range(k):
                    ranking.units[row, rank], out[row, rank] = -1, np.nan
            elif not lazy:
                finish_distances(ranking, row, n_observed[row])
    return n_measured, n_candidates
