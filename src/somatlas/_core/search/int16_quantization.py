"""Rows and units rounded to int16, and the box tree of those units, for `int16_search`.

A point is ``round((x - centre) * gain)``, where a feature's *gain* is its scale factor. A *step* is a difference of 1
between such points. The gains put the bulk of the rows within `_MAX_LENGTH` steps of the centre. Within that ball no
difference overflows int16, and no squared distance reaches `ABSENT`. A *pair* of coordinates shares an int32 *word*.

A point outside the ball is an *outlier*. Such a unit is left out of the tree. Such a row is left to `box_search`, as is
any row whose search radius comes near the ball's edge while there are such units.

Rounding moves a row and a unit by half a step each along every axis, so their distance changes by at most
sqrt(n_features) steps, or n_features under the Manhattan norm. That is the *error bound*. docs/search.md derives it.
"""

import math
from typing import NamedTuple

import numpy as np

from somatlas._core.search.box_tree import TreeLayout, lay_out_tree
from somatlas._core.search.distances import EUCLIDEAN
from somatlas._core.search.prescaling import CENTRE, GAIN, Prescaler
from somatlas._core.simd import int16_vectors as ints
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

FANOUT = 4  # children of a node
GROUP = 16 if HAS_AVX512 else 4  # points that are measured together: as many sums as the registers hold
ABSENT = 2**30  # added to the distance to a child or a unit that is not there
MAX_FEATURES = 2**14  # the rounding of more could add up to an overflow
_MAX_LENGTH = 16_000.0
_MAX_TOP_BOXES = 40  # for so few tiles or boxes, a level above them would cost more than it saves
_CENTRES, _GAINS = range(2)  # the rows of a quantizer


class QuantizedRows(NamedTuple):
    words: np.ndarray  # (n_rows, padded features): pairs of coordinates, then pairs of masks, which are 0 if missing
    max_radii: np.ndarray  # (n_rows,): within it lies no outlier unit; not positive if the row is left to `box_search`
    n_observed: np.ndarray  # (n_rows,): how many features each row has


class QuantizedCodebook(NamedTuple):
    """The tree of int16 units, in int32 arrays of shape (groups, 1 + words, members).

    A member's first entry is `ABSENT` if it is not there; or else a point's squared length, and 0 for a box.
    """

    quantizer: np.ndarray  # (2, padded features), of the codebook's type: each one's centre and gain
    error_bound: float  # how far rounding may change a distance, in steps
    has_outliers: bool
    is_sparse: bool  # most values are 0, as in one-hot columns. Such features are not centred, so that they stay 0
    tiles: np.ndarray  # (16 * n_tiles / GROUP, 1 + pairs, GROUP): the units
    centres: np.ndarray  # (n_tiles / GROUP, 1 + pairs, GROUP): the middle of each tile's box
    boxes: np.ndarray  # (n_nodes, 1 + 2 * pairs, FANOUT): by turns the lower and the upper corners of the children
    layout: TreeLayout
    numbers: np.ndarray  # 0, 1, 2, ..., to load tile numbers from: a power of two of them, and more than the tiles


def quantize_codebook(
    codebook: np.ndarray, shape: tuple[int, int], prescaler: Prescaler, probe: np.ndarray
) -> QuantizedCodebook | None:
    """Quantize a codebook on a scale that suits `probe`, a few of the rows; None if its type cannot hold the gains."""
    quantizer = np.empty((2, prescaler.features.shape[1]), codebook.dtype)
    max_gain = 2.0 ** (np.finfo(codebook.dtype).maxexp - 8)
    features = prescaler.features
    if is_sparse := bool(2 * np.count_nonzero(probe) < probe.size):
        features = features.copy()
        features[CENTRE, : probe.shape[1]][2 * np.count_nonzero(probe, axis=0) < len(probe)] = 0
    if not _fit_quantizer(codebook, probe, features, max_gain, np.empty(len(probe)), quantizer):
        return None
    units = quantize_rows(codebook, quantizer, False)
    layout = lay_out_tree(shape, FANOUT, _MAX_TOP_BOXES)
    n_features, n_tiles = codebook.shape[1], len(layout.tile_units)
    n_pairs = (n_features + 1) // 2
    tiles, centres = (np.zeros((-(-n // GROUP), 1 + n_pairs, GROUP), np.int32) for n in (n_tiles * LANES, n_tiles))
    boxes = np.zeros((len(layout.children), 1 + 2 * n_pairs, FANOUT), np.int32)
    _fill_tree(units, layout, np.empty((layout.children.size, 3, padded(n_pairs)), np.int32), tiles, centres, boxes)
    # The margins cover the float32 arithmetic before the rounding, which moves a point by less than 0.003 steps.
    error_bound = 1.01 * (math.sqrt(n_features) if prescaler.norm == EUCLIDEAN else n_features) + 0.1
    numbers = np.arange(1 << (n_tiles + LANES).bit_length(), dtype=np.int32)
    has_outliers = not units.max_radii.all()
    return QuantizedCodebook(quantizer, error_bound, has_outliers, is_sparse, tiles, centres, boxes, layout, numbers)


def quantize_rows(rows: np.ndarray, quantizer: np.ndarray, outlier_units: bool) -> QuantizedRows:
    """Quantize `rows`, (n_rows, n_features), for a tree that has left out `outlier_units`, or none."""
    halves = np.empty((len(rows), 2 * quantizer.shape[1]), np.int16)
    max_radii, n_observed = np.empty(len(rows), np.float32), np.empty(len(rows), np.int32)
    _quantize(rows, quantizer, outlier_units, halves, max_radii, n_observed)
    return QuantizedRows(halves.view(np.int32), max_radii, n_observed)


@inlined
def _measure_sq_length(rows: np.ndarray, row: int, features: np.ndarray) -> float:
    """Return a row's squared length under the `features` of a `Prescaler`."""
    sums = zeros_like(load(features, 0))
    for start in range(0, rows.shape[1], LANES):
        values = to_float64(load_some(rows, (row, start), rows.shape[1] - start))
        offsets = (values - load(features, (CENTRE, start))) * load(features, (GAIN, start))
        sums = where(offsets == offsets, fma(offsets, offsets, sums), sums)
    return total(sums)


@kernel
def _fit_quantizer(
    codebook: np.ndarray, probe: np.ndarray, features: np.ndarray, max_gain: float, squares: np.ndarray, out: np.ndarray
) -> bool:
    """Write the centres and gains into `out`. Returns whether every gain is 0, or within a factor `max_gain` of 1."""
    farthest_unit = typical_row = 0.0
    for unit in range(len(codebook)):
        farthest_unit = max(farthest_unit, _measure_sq_length(codebook, unit, features))
    for row in range(len(probe)):
        squares[row] = _measure_sq_length(probe, row, features)
    for square in squares:  # the greatest, once a sixteenth is left out
        n_as_great = 0
        for other in squares:
            n_as_great += other >= square
        if n_as_great > len(squares) // 16:
            typical_row = max(typical_row, square)
    farthest_unit, typical_row = math.sqrt(farthest_unit), math.sqrt(typical_row or farthest_unit)
    # The ball holds nearly all rows, and all units unless that would make the steps too coarse for the rows.
    ball_radius = max(1.8 * typical_row, min(1.25 * farthest_unit, 8 * typical_row))
    for feature in range(out.shape[1]):
        gain = features[GAIN, feature] * (_MAX_LENGTH / ball_radius)
        if not (gain < max_gain and (gain * max_gain > 1 or features[GAIN, feature] == 0)):
            return False
        out[_CENTRES, feature], out[_GAINS, feature] = features[CENTRE, feature], gain
    return True


@kernel
def _quantize(
    rows: np.ndarray,
    quantizer: np.ndarray,
    outlier_units: bool,
    halves: np.ndarray,
    max_radii: np.ndarray,
    n_observed: np.ndarray,
) -> None:
    """Fill the fields of a `QuantizedRows`. `halves` is its `words`, as int16."""
    n_rows, n_features = rows.shape
    first_mask = quantizer.shape[1]
    for row in range(np.uintp(n_rows)):
        squares, n_missing = zeros_like(load(quantizer, 0)), 0
        for start in range(0, n_features, LANES):
            prefetch(rows, (row, start + AHEAD))
            values = load_some(rows, (row, start), n_features - start)
            observed = values == values
            scaled = (values - load(quantizer, (_CENTRES, start))) * load(quantizer, (_GAINS, start))
            point = where(observed, scaled, 0.0)
            squares = fma(point, point, squares)
            store(halves, (row, start), ints.round_to_int16(point))
            store(halves, (row, first_mask + start), ints.round_to_int16(where(observed, -1.0, zeros_like(point))))
            n_missing += LANES - count_bits(bits(observed))
        n_observed[row] = n_features - n_missing
        length = np.sqrt(total(squares))
        # A row with missing values may be near an outlier unit. At the centre, it may have no feature with a weight.
        if not length < _MAX_LENGTH or (n_missing and (outlier_units or length == 0)):
            max_radii[row] = 0
        else:
            max_radii[row] = 0.99 * _MAX_LENGTH - length if outlier_units else np.inf


@inlined
def _store_point(groups: np.ndarray, index: int, words: np.ndarray) -> None:
    """Write a point and its squared length as member `index` of the tiles or centres of a `QuantizedCodebook`."""
    group, member, sq_length = groups[index // GROUP], index % GROUP, 0
    for pair in range(len(group) - 1):
        word = group[1 + pair, member] = words[pair]
        sq_length += np.int16(word) ** 2 + (word >> 16) ** 2
    group[0, member] = min(sq_length, ABSENT - 1)  # only a tile's centre can be longer, and that only sorts the rows


@inlined
def _store_box(nodes: np.ndarray, index: int, box: np.ndarray) -> None:
    node, member = nodes[index // FANOUT], index % FANOUT
    node[0, member] = 0
    for pair in range(len(node) // 2):
        node[1 + 2 * pair, member], node[2 + 2 * pair, member] = box[0, pair], box[1, pair]


@inlined
def _widen_box(box: np.ndarray, low: np.ndarray, high: np.ndarray, empty: bool) -> None:
    """Make the lower and upper corners of a `box`, which may be `empty`, take in those of another."""
    for word in range(0, box.shape[1], LANES):
        lows, highs = load(low, word), load(high, word)
        store(box, (0, word), lows if empty else ints.pair_minimum(lows, load(box, (0, word))))
        store(box, (1, word), highs if empty else ints.pair_maximum(highs, load(box, (1, word))))


@kernel
def _fill_tree(
    units: QuantizedRows,
    layout: TreeLayout,
    corners: np.ndarray,
    tiles: np.ndarray,
    centres: np.ndarray,
    boxes: np.ndarray,
) -> None:
    """Fill the zeroed arrays of a `QuantizedCodebook`. `corners` is scratch: each child's low, high and middle."""
    tiles[:, 0] = centres[:, 0] = boxes[:, 0] = ABSENT
    for index in range(layout.children.size - 1, -1, -1):  # children come after their parents
        child, box, empty = layout.children[index // FANOUT, index % FANOUT], corners[index], True
        if child >= 0 and index // FANOUT >= layout.first_lowest:
            for lane in range(LANES):
                unit = layout.tile_units[child, lane]
                if unit >= 0 and units.max_radii[unit] > 0:
                    _store_point(tiles, child * LANES + lane, units.words[unit])
                    _widen_box(box, units.words[unit], units.words[unit], empty)
                    empty = False
            if not empty:
                for word in range(0, box.shape[1], LANES):
                    store(box, (2, word), ints.pair_average(load(box, (0, word)), load(box, (1, word))))
                _store_point(centres, child, box[2])
        elif child >= 0:
            for member in range(FANOUT):
                if boxes[child, 0, member] != ABSENT:
                    _widen_box(box, corners[FANOUT * child + member, 0], corners[FANOUT * child + member, 1], empty)
                    empty = False
        if not empty:
            _store_box(boxes, index, box)
