"""The int16 search: the one or two nearest units of many rows, under the Euclidean or Manhattan norm.

It is a filter on quantized points (see `int16_quantization`), followed by exact re-ranking. The units lie in *tiles*,
4x4 patches of the grid, under a tree of bounding boxes (see `box_tree`).

1. `_sort_by_nearest_tile` orders the rows so that neighbours in the list need much the same tiles.
2. A *packet* of 16 such rows is transposed, one row to a SIMD lane. Its rows share every load and every decision, and
   nothing is reduced across lanes.
3. `_measure_tiles` measures the tiles by which the packet was sorted. That gives each row a *search radius*: its k-th
   best quantized distance plus twice the error bound. Then it measures every other tile whose box is within a radius.
4. `_list_candidates` lists the units within the radius, which include the true nearest. If there are just k, they are
   the answer; otherwise `rerank` decides in float64.

The winners are exact. Integer sums lose nothing, so a quantized distance is within the error bound E of the true one.
If D is the k-th best of them, then k units truly lie within D + E, and so each of the true k nearest measures at most
D + 2E. A box is never farther than a unit in it, so none of them is pruned. docs/search.md has the details.

Distances are whole numbers, and Euclidean ones are squared. Where a function takes them, `first` is the packet's offset
in the sorted rows, and `masked` says that the rows have missing values. A row that the quantization does not suit is
left to `box_search`.
"""

from typing import Any, NamedTuple

import numpy as np

from somatlas._core.search.distances import DistanceKind, is_euclidean
from somatlas._core.search.int16_quantization import (
    ABSENT,
    FANOUT,
    GROUP,
    QuantizedCodebook,
    QuantizedRows,
    quantize_rows,
)
from somatlas._core.search.prescaling import Prescaler
from somatlas._core.search.rerank import Ranking, finish_distances, push_candidate, rank_unit
from somatlas._core.simd import int16_vectors as ints
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import (
    AHEAD,
    LANES,
    Vector,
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

_PAIR_OF_ONES = 0x00010001
_MAX_UNPRUNED_TILES = 12  # so few are all measured, by rows in any order
_MAX_CANDIDATES_PER_ROW = 8  # with more on average, the steps are too coarse for this data, and the search gives up


class Int16Scratch(NamedTuple):
    """One thread's scratch space, all int32. Lists of rows end with their last one 16 times more."""

    sorted_rows: np.ndarray  # (n_rows + 16,): the rows to search, by their nearest tile
    nearest_tiles: np.ndarray  # (1 + n_rows + 16,): any value, then those tiles, in the same order
    n_pushed: np.ndarray  # (n_rows + 16,): how many candidates each row has had
    unsorted_rows: np.ndarray  # (n_rows + 16,): the rows to search, in their given order
    last_packet: np.ndarray  # (n_tiles,): where the last packet began that was sorted by this tile
    packet: np.ndarray  # (words, 16): its points; then their masks, or for dot products the points times -2
    active: np.ndarray  # (1 + pairs,): how many of its pairs are not 0 in every row, and which; or empty, for all
    sq_lengths: np.ndarray  # (16,): its squared lengths, if `_measure_points` leaves them out; or else 0
    radii: np.ndarray  # (16,): its search radii
    queue: np.ndarray  # the nodes to open; later, the entries of `tile_list` that hold candidates
    distances: np.ndarray  # (n_tiles + 1, 17, 16): to the units of each tile in `tile_list`, and the least of those
    tile_list: np.ndarray  # (n_tiles + 16,): the tiles that the packet measures
    candidates: np.ndarray  # (2, entries): a row; a tile's number times 2**16, plus a bit for each candidate in it


def search_int16(
    rows: np.ndarray,
    codebook: np.ndarray,
    prescaler: Prescaler,
    tree: QuantizedCodebook,
    units: np.ndarray,
    distances: np.ndarray | None,
) -> int:
    """Write each row's k nearest `units` and their `distances`. If that is None, the units come in any order.

    Both have the shape (n_rows, k), with k at most 2. Returns the number of rows left undone, whose first unit is -1.
    """
    points = quantize_rows(rows, tree.quantizer, tree.has_outliers)
    out = np.empty(units.shape) if distances is None else distances
    common = rows, points, codebook, prescaler, tree, distances is None, _make_scratch(tree, points), units, out
    n_undone = _search(*common, False)
    # Rows with missing values take three times the instructions, so they get packets of their own.
    return n_undone + _search(*common, True) if points.n_observed.min() < rows.shape[1] else n_undone


def _make_scratch(tree: QuantizedCodebook, points: QuantizedRows) -> Int16Scratch:
    n_rows, n_words = points.words.shape
    n_tiles = len(tree.layout.tile_units)
    row_lists = np.empty((4, 1 + n_rows + LANES), np.int32)
    return Int16Scratch(
        sorted_rows=row_lists[0],
        nearest_tiles=row_lists[1],
        n_pushed=row_lists[2],
        unsorted_rows=row_lists[3],
        last_packet=np.empty(n_tiles, np.int32),
        packet=aligned_empty((n_words, LANES), np.int32),
        active=np.empty(1 + n_words if tree.is_sparse else 0, np.int32),
        sq_lengths=np.empty(LANES, np.int32),
        radii=np.empty(LANES, np.int32),
        queue=np.empty(max(len(tree.boxes), n_tiles) + LANES, np.int32),
        distances=aligned_empty((n_tiles + 1, LANES + 1, LANES), np.int32),
        tile_list=np.empty(n_tiles + LANES, np.int32),
        candidates=np.empty((2, (n_tiles + 1) * LANES), np.int32),
    )


@inlined
def _add_pair(norm: DistanceKind, sums: Vector, offsets: Vector, packet: np.ndarray, pair: int, masked: bool) -> Vector:
    """Add one pair of differences to the distances `sums`. If `masked`, missing values are left out."""
    if masked:
        offsets = ints.bit_and(offsets, load(packet, len(packet) // 2 + pair))
    if is_euclidean(norm):
        return ints.pair_dot(offsets, offsets, sums)
    return ints.pair_dot(ints.pair_absolute(offsets), _PAIR_OF_ONES, sums)


@inlined
def _measure_boxes(norm: DistanceKind, packet: np.ndarray, boxes: np.ndarray, node: int, masked: bool) -> Vector:
    """Return the distances from the packet to the boxes of a node's children: a vector for each child."""
    sums = ints.splat_bundle(boxes, node, FANOUT)
    for pair in range(boxes.shape[1] >> 1):
        values = load(packet, pair)
        lows = ints.splat_bundle(boxes, (node, 1 + 2 * pair), FANOUT)
        highs = ints.splat_bundle(boxes, (node, 2 + 2 * pair), FANOUT)
        clamped = ints.pair_minimum(ints.pair_maximum(values, lows), highs)
        sums = _add_pair(norm, sums, ints.pair_subtract(values, clamped), packet, pair, masked)
    return sums


@inlined
def _add_products(sums: Vector, packet: np.ndarray, groups: np.ndarray, group: int, pair: int) -> Vector:
    points = ints.splat_bundle(groups, (group, 1 + pair), GROUP)
    return ints.pair_dot(load(packet, len(packet) // 2 + pair), points, sums)


@inlined
def _measure_points(norm: DistanceKind, scratch: Int16Scratch, groups: np.ndarray, group: int, masked: bool) -> Vector:
    """Return the distances from the packet to a group's points, less its `sq_lengths`: a vector for each point."""
    packet, sums = scratch.packet, ints.splat_bundle(groups, group, GROUP)
    if is_euclidean(norm) and not masked:
        # |x - w|² - |x|² is |w|² - 2 x.w, which takes one instruction for each pair, and in integers loses nothing.
        if not len(scratch.active):
            for pair in range(groups.shape[1] - 1):
                sums = _add_products(sums, packet, groups, group, pair)
        else:
            for index in range(scratch.active[0]):
                sums = _add_products(sums, packet, groups, group, np.intp(scratch.active[np.uintp(1 + index)]))
        return sums
    sums = ints.bit_and(sums, ABSENT)
    for pair in range(groups.shape[1] - 1):
        offsets = ints.pair_subtract(load(packet, pair), ints.splat_bundle(groups, (group, 1 + pair), GROUP))
        sums = _add_pair(norm, sums, offsets, packet, pair, masked)
    return sums


@inlined
def _list_active_pairs(packet: np.ndarray, n_pairs: int, active: np.ndarray) -> None:
    count = 0
    for pair in range(n_pairs):
        active[np.uintp(1 + count)] = pair
        count += bits(ints.equal(load(packet, pair), 0)) != 0xFFFF
    active[0] = count


@inner
def _load_packet(
    words: np.ndarray, rows: np.ndarray, n_pairs: int, norm: DistanceKind, masked: bool, scratch: Int16Scratch
) -> None:
    """Transpose the points of the first 16 `rows` into the packet, so that each fills a lane."""
    packet, sq_lengths = scratch.packet, zeros_like(load(scratch.sq_lengths, 0))
    for start in range(0, len(packet) if masked else 1, len(packet) // 2):  # the points, and if needed the masks
        for word in range(start, start + n_pairs, 4):
            store(packet, word, ints.load_transposed(words, rows, word))
    if is_euclidean(norm) and not masked:
        for pair in range(n_pairs):
            values = load(packet, pair)
            negated = ints.pair_subtract(zeros_like(values), values)
            store(packet, len(packet) // 2 + pair, ints.pair_subtract(negated, values))
            sq_lengths = ints.pair_dot(values, values, sq_lengths)
        if len(scratch.active):
            _list_active_pairs(packet, n_pairs, scratch.active)
    store(scratch.sq_lengths, 0, sq_lengths)


@inner
def _sort_by_nearest_tile(
    tree: QuantizedCodebook, words: np.ndarray, scratch: Int16Scratch, norm: DistanceKind, count: int, masked: bool
) -> None:
    """Counting-sort `count` rows by the tile whose centre is nearest. The order affects only the speed."""
    nearest, offsets = scratch.n_pushed, scratch.last_packet  # both are free until the search proper
    number_bits = len(tree.numbers) - 1
    for first in range(0, count, LANES):
        _load_packet(words, scratch.unsorted_rows[first:], tree.tiles.shape[1] - 1, norm, masked, scratch)
        best = ints.bit_or(zeros_like(load(nearest, 0)), 2**31 - 1)
        for group in range(len(tree.centres)):
            # With the tile's number in a distance's last bits, the minimum gives the argmin too.
            sums = _measure_points(norm, scratch, tree.centres, group, masked)
            keys = ints.bit_or(ints.bit_and(sums, ~number_bits), ints.splat_bundle(tree.numbers, GROUP * group, GROUP))
            best, _ = ints.least_two(keys, best, best)
        store(nearest, first, ints.minimum(ints.bit_and(best, number_bits), len(offsets) - 1))
    offsets[:] = 0
    for index in range(np.uintp(count)):
        offsets[np.uintp(nearest[index])] += 1
    n_before = 0
    for number in range(len(offsets)):
        offsets[number], n_before = n_before, n_before + offsets[number]
    sorted_tiles = scratch.nearest_tiles[1:]
    for index in range(np.uintp(count)):
        tile = np.uintp(nearest[index])
        target = np.uintp(offsets[tile])
        scratch.sorted_rows[target], sorted_tiles[target] = scratch.unsorted_rows[index], tile
        offsets[tile] += 1


@inlined
def _compute_radii(tree: QuantizedCodebook, norm: DistanceKind, kth_best: Vector) -> Vector:
    """Return the search radii: rounding may have shortened the k-th best distance, and lengthened a nearer unit's."""
    distances = root(ints.to_float32(kth_best)) if is_euclidean(norm) else ints.to_float32(kth_best)
    radii = distances * 1.000001 + 2 * tree.error_bound  # the factor covers the rounding of these few lines
    return ints.to_int32(minimum(radii * radii if is_euclidean(norm) else radii, ABSENT - 64.0))


@inlined
def _list_nearest_tiles(tree: QuantizedCodebook, scratch: Int16Scratch, first: int) -> int:
    """List the distinct tiles by which the packet's rows were sorted. Returns their number."""
    tiles, previous = load(scratch.nearest_tiles, first + 1), load(scratch.nearest_tiles, first)
    in_first_lane = ints.less_equal(load(tree.numbers, 0), 0)
    distinct = ints.bit_or(ints.less(previous, tiles), in_first_lane)
    store(scratch.tile_list, 0, compress(distinct, tiles))
    return count_bits(bits(distinct))


@inlined
def _list_tiles_within(
    tree: QuantizedCodebook, scratch: Int16Scratch, norm: DistanceKind, first: int, n: int, radii: Vector, masked: bool
) -> int:
    """After the `n` tiles listed, list the others whose boxes are within any of the `radii`. Returns the new count."""
    layout = tree.layout
    for index in range(np.uintp(n)):
        scratch.last_packet[np.uintp(scratch.tile_list[index])] = first
    store(scratch.queue, 0, load(tree.numbers, 0))
    n_opened, n_queued = 0, layout.n_roots
    while n_opened < n_queued:  # breadth first. Each child is written, and kept by counting it, which needs no branch
        node = np.uintp(scratch.queue[np.uintp(n_opened)])
        distances = _measure_boxes(norm, scratch.packet, tree.boxes, np.intp(node), masked)
        within = ints.any_in_each(ints.less_equal(distances, radii))
        n_opened += 1
        if node < layout.first_lowest:
            for child in range(FANOUT):
                scratch.queue[np.uintp(n_queued)] = layout.children[node, child]
                n_queued += within[child]
        else:
            for child in range(FANOUT):
                tile = scratch.tile_list[np.uintp(n)] = layout.children[node, child]
                n += within[child] & (scratch.last_packet[np.uintp(max(tile, 0))] != first)
    return n


@inner
def _measure_tiles(
    tree: QuantizedCodebook, scratch: Int16Scratch, norm: DistanceKind, first: int, k: int, pruning: bool, masked: bool
) -> int:
    """List and measure the tiles that the packet at `first` needs, and set its radii. Returns their number."""
    best = second = radii = absent = ints.bit_or(zeros_like(load(scratch.radii, 0)), ABSENT)
    n_measured = n_listed = 0
    for stage in range(2 if pruning else 1):
        if not pruning:
            n_listed = len(tree.layout.tile_units)
        elif stage == 0:  # these shrink the radii the most
            n_listed = _list_nearest_tiles(tree, scratch, first)
        else:
            n_listed = _list_tiles_within(tree, scratch, norm, first, n_listed, radii, masked)
        for index in range(n_measured, n_listed):
            first_group = scratch.tile_list[np.uintp(index)] * (LANES // GROUP)
            tile_best = tile_second = absent
            for unit in range(0, LANES, GROUP):
                sums = _measure_points(norm, scratch, tree.tiles, first_group + unit // GROUP, masked)
                store(scratch.distances, (index, unit), sums)
                if k == 1:
                    tile_best, _ = ints.least_two(sums, tile_best, tile_second)
                else:
                    tile_best, tile_second = ints.least_two(sums, tile_best, tile_second)
            store(scratch.distances, (index, LANES), tile_best)
            second = ints.minimum(ints.minimum(second, tile_second), ints.maximum(best, tile_best))
            best = ints.minimum(best, tile_best)
        n_measured = n_listed
        radii = _compute_radii(tree, norm, ints.add(best if k == 1 else second, load(scratch.sq_lengths, 0)))
    store(scratch.radii, 0, radii)
    return n_listed


@inner
def _list_candidates(scratch: Int16Scratch, first: int, n_tiles: int) -> int:
    """List the units within the radii of the packet at `first`, by row and tile. Returns the number of entries."""
    limits = ints.subtract(load(scratch.radii, 0), load(scratch.sq_lengths, 0))
    n_near_tiles = n_entries = 0
    for index in range(n_tiles):
        scratch.queue[np.uintp(n_near_tiles)] = index
        n_near_tiles += bits(ints.less_equal(load(scratch.distances, (index, LANES)), limits)) != 0
    for index in scratch.queue[:n_near_tiles]:
        near_rows = ints.less_equal(load(scratch.distances, (index, LANES)), limits)
        entries = ints.bit_or(zeros_like(limits), scratch.tile_list[np.uintp(index)] << 16)
        for unit in range(LANES):
            within = ints.less_equal(load(scratch.distances, (index, unit)), limits)
            entries = where(within, ints.bit_or(entries, 1 << unit), entries)
        store(scratch.candidates, (0, n_entries), compress(near_rows, load(scratch.sorted_rows, first)))
        store(scratch.candidates, (1, n_entries), compress(near_rows, entries))
        n_entries += count_bits(bits(near_rows))
    return n_entries


@kernel
def _search(
    rows: np.ndarray,
    points: QuantizedRows,
    codebook: np.ndarray,
    prescaler: Prescaler,
    tree: QuantizedCodebook,
    lazy: bool,
    scratch: Int16Scratch,
    units: np.ndarray,
    distances: np.ndarray,
    masked: bool,
) -> int:
    """Run the module's four steps on the rows that are `masked`, or on the others, as `search_int16` describes.

    If `lazy`, `distances` is only scratch space.
    """
    row: Any  # unsigned, which spares Numba the test for a negative index
    n_rows, n_features = rows.shape
    k, norm, tile_units = units.shape[1], prescaler.norm, tree.layout.tile_units
    ranking = Ranking(rows, codebook, prescaler, units, distances, np.True_)
    pruning = len(tile_units) > _MAX_UNPRUNED_TILES

    listed = scratch.unsorted_rows if pruning else scratch.sorted_rows
    count = 0
    for row in range(np.uintp(n_rows)):
        listed[np.uintp(count)] = row
        count += (points.max_radii[row] > 0) & ((points.n_observed[row] < n_features) == masked)
    if count:
        store(listed, count, listed[count - 1])
        if pruning:
            _sort_by_nearest_tile(tree, points.words, scratch, norm, count, masked)
            store(scratch.sorted_rows, count, scratch.sorted_rows[count - 1])
            store(scratch.nearest_tiles, count + 1, scratch.nearest_tiles[count])
    scratch.n_pushed[:] = 0
    for number in range(len(tile_units)):
        scratch.last_packet[number], scratch.tile_list[number] = -1, number

    n_candidates = 0
    for first in range(0, count, LANES):
        _load_packet(points.words, scratch.sorted_rows[first:], tree.tiles.shape[1] - 1, norm, masked, scratch)
        n_tiles = _measure_tiles(tree, scratch, norm, first, k, pruning, masked)
        if tree.has_outliers or first + LANES > count:  # switch off spare lanes, and rows that an outlier may win
            for lane in range(LANES):
                limit = points.max_radii[np.uintp(scratch.sorted_rows[first + lane])]
                if first + lane >= count or not scratch.radii[lane] < (limit * limit if is_euclidean(norm) else limit):
                    scratch.radii[lane] = -1
        for index in range(np.uintp(_list_candidates(scratch, first, n_tiles))):
            row, entry = np.uintp(scratch.candidates[0, index]), np.intp(scratch.candidates[1, index])
            tile, members = np.uintp(entry >> 16), entry & 0xFFFF
            if not (members & members - 1 | scratch.n_pushed[row]):  # one candidate, and the row's first: the usual
                units[row, 0], scratch.n_pushed[row] = tile_units[tile, np.uintp(first_bit(members))], 1
                continue
            while members:
                push_candidate(ranking, row, tile_units[tile, np.uintp(first_bit(members))], scratch.n_pushed[row])
                scratch.n_pushed[row] += 1
                members &= members - 1
                n_candidates += 1
        if n_candidates > _MAX_CANDIDATES_PER_ROW * (first + 256):
            break

    n_undone = 0
    for row in range(np.uintp(n_rows)):
        if (points.n_observed[row] < n_features) != masked:
            continue
        if scratch.n_pushed[row] < k:
            units[row, 0] = -1
            n_undone += 1
        elif not lazy:
            for start in range(0, n_features, LANES):
                prefetch(rows, (row, start + AHEAD))
            for rank in range(k if scratch.n_pushed[row] == k else 0):  # these have not been measured yet
                rank_unit(ranking, row, units[row, rank], rank)
            finish_distances(ranking, row, points.n_observed[row])
    return n_undone
