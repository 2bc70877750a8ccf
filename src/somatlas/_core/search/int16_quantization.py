"""Rows and units rounded to int16, for `sieve`.

All points lie within `_RADIUS` of the frame's centre, so that no difference or squared distance overflows. The scale
suits the bulk of the rows. A far row is left to `scan`, and so is one whose reach comes near a unit that is far.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from somatlas._core.search.box_tree import patches
from somatlas._core.search.prescaling import CENTRE, EUCLIDEAN, GAIN, Prescaler
from somatlas._core.simd.int16_vectors import as_int16, pair_greatest, pair_least, pair_middle
from somatlas._core.simd.jit import inlined, kernel
from somatlas._core.simd.vectors import (
    AHEAD,
    HAS_AVX512,
    LANES,
    bits,
    count_bits,
    fma,
    load,
    load_some,
    padded,
    prefetch,
    store,
    to_float64,
    total,
    where,
    zeros_like,
)

FORK = 4  # children of a box
GROUP = 16 if HAS_AVX512 else 4  # points that are measured together: as many sums as the registers hold
ABSENT = 2**30  # the least distance to a child that is not there
MOST_FEATURES = 2**14  # the rounding of more could add up to an overflow
_RADIUS = 16_000.0
_MOST_IN_A_ROW = 40  # for so few tiles or boxes, a level above them would cost more than it saves


class Points(NamedTuple):
    words: np.ndarray  # (rows, padded features), int32: pairs of coordinates, then of masks, which are 0 at a gap
    room: np.ndarray  # how far a row may reach without meeting a far unit; not positive if it has no point
    observed: np.ndarray  # how many features each row has


class Outline(NamedTuple):
    """Tiles of 16 units under a tree of boxes, each around 2x2 tiles or boxes. -1 stands for none."""

    units: np.ndarray  # (tiles, 16)
    children: np.ndarray  # (boxes, 4): boxes, or from `first_lowest` on, tiles
    n_roots: int  # the first boxes
    first_lowest: int
    numbers: np.ndarray  # 0, 1, 2, ...: a power of two of them, and no fewer than the tiles


class Rounded(NamedTuple):
    """A codebook in nodes, with a column for each child.

    A node's first line holds `ABSENT`, or else a point's squared length and 0 for a box. The other lines hold pairs.
    """

    features: np.ndarray  # (2, padded features), of the codebook's type: each one's centre and gain
    slack: float  # how far rounding may move a distance
    any_far: bool
    tiles: np.ndarray  # (16 * tiles / GROUP, 1 + pairs, GROUP): the units
    centres: np.ndarray  # (tiles / GROUP, 1 + pairs, GROUP): the middle of each tile's box
    boxes: np.ndarray  # (boxes, 1 + 2 * pairs, 4): by turns the lower and the upper corners of each one's children
    outline: Outline


def round_codebook(codebook: np.ndarray, shape: tuple[int, int], frame: Prescaler, probe: np.ndarray) -> Rounded | None:
    """The codebook on a scale that suits rows like those of `probe`, unless its type cannot hold the factor."""
    n_features, outline = codebook.shape[1], _outline(shape)
    features = np.empty((2, frame.features.shape[1]), codebook.dtype)
    limit = 2.0 ** (np.finfo(codebook.dtype).maxexp - 8)
    if not _scale(codebook, probe, frame.features, limit, np.empty(len(probe)), features):
        return None
    points, n_pairs, n_tiles = round_rows(codebook, features, False), (n_features + 1) // 2, len(outline.units)
    tiles, centres = (np.zeros((-(-n // GROUP), 1 + n_pairs, GROUP), np.int32) for n in (n_tiles * LANES, n_tiles))
    boxes = np.zeros((len(outline.children), 1 + 2 * n_pairs, FORK), np.int32)
    _fill(points, outline, np.empty((outline.children.size, 3, padded(n_pairs)), np.int32), tiles, centres, boxes)
    # A row and a unit each move by half a step along every axis, and by a little more in float32 arithmetic.
    slack = 1.01 * (math.sqrt(n_features) if frame.norm == EUCLIDEAN else n_features) + 0.1
    return Rounded(features, slack, not points.room.all(), tiles, centres, boxes, outline)


def round_rows(rows: np.ndarray, features: np.ndarray, any_far: bool) -> Points:
    n_rows = len(rows)
    halves = np.empty((n_rows, 2 * features.shape[1]), np.int16)
    points = Points(halves.view(np.int32), np.empty(n_rows, np.float32), np.empty(n_rows, np.int32))
    _round(rows, features, any_far, halves, points.room, points.observed)
    return points


@lru_cache(maxsize=32)
def _outline(shape: tuple[int, int]) -> Outline:
    units, shape = patches(shape)
    levels: list[np.ndarray] = []
    while shape[0] * shape[1] > _MOST_IN_A_ROW:
        level, shape = patches(shape, FORK)
        levels.insert(0, level)
    levels.insert(0, patches((1, shape[0] * shape[1]), FORK)[0])
    ends = np.cumsum([len(level) for level in levels])
    for level, first_child in zip(levels[:-1], ends, strict=False):
        level[level >= 0] += first_child
    numbers = np.arange(1 << (len(units) + LANES).bit_length(), dtype=np.int32)
    return Outline(units, np.concatenate(levels), int(ends[0]), int(ends[-1] - len(levels[-1])), numbers)


@inlined
def _square(rows: np.ndarray, row: int, frame: np.ndarray) -> float:
    sums = zeros_like(load(frame, 0))
    for start in range(0, rows.shape[1], LANES):
        values = to_float64(load_some(rows, (row, start), rows.shape[1] - start))
        offsets = (values - load(frame, (CENTRE, start))) * load(frame, (GAIN, start))
        sums = where(offsets == offsets, fma(offsets, offsets, sums), sums)
    return total(sums)


@kernel
def _scale(
    codebook: np.ndarray, probe: np.ndarray, frame: np.ndarray, limit: float, squares: np.ndarray, features: np.ndarray
) -> bool:
    """Fill in the `features`. Returns whether every gain is 0, or within a factor of `limit` of 1."""
    farthest = typical = 0.0
    for unit in range(len(codebook)):
        farthest = max(farthest, _square(codebook, unit, frame))
    for row in range(len(probe)):
        squares[row] = _square(probe, row, frame)
    for square in squares:  # the greatest, once a sixteenth is left out
        n_as_great = 0
        for other in squares:
            n_as_great += other >= square
        if n_as_great > len(squares) // 16:
            typical = max(typical, square)
    farthest, typical = math.sqrt(farthest), math.sqrt(typical or farthest)
    radius = max(1.8 * typical, min(1.25 * farthest, 8 * typical))
    for feature in range(features.shape[1]):
        gain = frame[GAIN, feature] * (_RADIUS / radius)
        if not (gain < limit and (gain * limit > 1 or frame[GAIN, feature] == 0)):
            return False
        features[0, feature], features[1, feature] = frame[CENTRE, feature], gain
    return True


@kernel
def _round(
    rows: np.ndarray, features: np.ndarray, any_far: bool, halves: np.ndarray, room: np.ndarray, observed: np.ndarray
) -> None:
    (n_rows, n_features), masks = rows.shape, features.shape[1]
    for row in range(np.uintp(n_rows)):
        squares, n_gaps = zeros_like(load(features, 0)), 0
        for start in range(0, n_features, LANES):
            prefetch(rows, (row, start + AHEAD))
            values = load_some(rows, (row, start), n_features - start)
            present = values == values
            point = where(present, (values - load(features, (0, start))) * load(features, (1, start)), 0.0)
            squares = fma(point, point, squares)
            store(halves, (row, start), as_int16(point))
            store(halves, (row, masks + start), as_int16(where(present, -1.0, zeros_like(point))))
            n_gaps += LANES - count_bits(bits(present))
        length, observed[row] = np.sqrt(total(squares)), n_features - n_gaps
        # A row with gaps may be near a far unit. If it lies at the centre, it may have no feature that counts.
        if not length < _RADIUS or (n_gaps and (any_far or length == 0)):
            room[row] = 0
        else:
            room[row] = 0.99 * _RADIUS - length if any_far else np.inf


@inlined
def _put_point(nodes: np.ndarray, child: int, words: np.ndarray) -> None:
    node, place, square = nodes[child // GROUP], child % GROUP, 0
    for pair in range(len(node) - 1):
        word = node[1 + pair, place] = words[pair]
        square += np.int16(word) ** 2 + (word >> 16) ** 2
    node[0, place] = min(square, ABSENT - 1)  # only the middle of a box can be longer, and that is a mere guess


@inlined
def _put_box(nodes: np.ndarray, child: int, box: np.ndarray) -> None:
    node, place = nodes[child // FORK], child % FORK
    node[0, place] = 0
    for pair in range(len(node) // 2):
        node[1 + 2 * pair, place], node[2 + 2 * pair, place] = box[0, pair], box[1, pair]


@inlined
def _widen(box: np.ndarray, low: np.ndarray, high: np.ndarray, empty: bool) -> None:
    """Make the lower and upper corners of a `box` take in those of another."""
    for word in range(0, box.shape[1], LANES):
        lows, highs = load(low, word), load(high, word)
        store(box, (0, word), lows if empty else pair_least(lows, load(box, (0, word))))
        store(box, (1, word), highs if empty else pair_greatest(highs, load(box, (1, word))))


@kernel
def _fill(
    points: Points, outline: Outline, corners: np.ndarray, tiles: np.ndarray, centres: np.ndarray, boxes: np.ndarray
) -> None:
    """Lay out the units' `points` in the nodes, which come as zeros. `corners` is scratch space for each child's."""
    tiles[:, 0] = centres[:, 0] = boxes[:, 0] = ABSENT
    for place in range(outline.children.size - 1, -1, -1):  # children come after their parents
        child, box, empty = outline.children[place // FORK, place % FORK], corners[place], True
        if child >= 0 and place // FORK >= outline.first_lowest:
            for lane in range(LANES):
                unit = outline.units[child, lane]
                if unit >= 0 and points.room[unit] > 0:
                    _put_point(tiles, child * LANES + lane, points.words[unit])
                    _widen(box, points.words[unit], points.words[unit], empty)
                    empty = False
            if not empty:
                for word in range(0, box.shape[1], LANES):
                    store(box, (2, word), pair_middle(load(box, (0, word)), load(box, (1, word))))
                _put_point(centres, child, box[2])
        elif child >= 0:
            for member in range(FORK):
                if not boxes[child, 0, member]:
                    _widen(box, corners[FORK * child + member, 0], corners[FORK * child + member, 1], empty)
                    empty = False
        if not empty:
            _put_box(boxes, place, box)
