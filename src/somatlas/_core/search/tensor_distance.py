"""The tensor distance between matrices: the length of N x D x D x D, for a symmetric q x q x q tensor N.

It breaks the triangle inequality, so every unit is looked at. But each entry of the product is a cubic in the
difference x - w, and so a short dot product between numbers that belong to the row alone and to the unit alone: 76
multiply-adds for a 2x6 matrix, where the differences take 300. That form cancels, so it only screens the units, in
float32, down to what its rounding may hide. Float64 differences decide.

The numbers of a point, its *lines*, are its p * q values; N applied to each pair of its rows (q numbers each); N
applied to each triple; its length; and a 1. Points lie across the lanes.
"""

import math
from collections import Counter
from functools import lru_cache, partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from somatlas._core.search.prescaling import ROUNDING
from somatlas._core.search.top_k import find_argmin
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import (
    HAS_AVX512,
    LANES,
    Vector,
    aligned_empty,
    fma,
    load,
    load_bundle,
    maximum,
    minimum,
    root,
    splat,
    store,
    to_float32,
    to_float64,
    zeros_like,
)
from somatlas._limits import require_memory

BUNDLE = 4
TILE = BUNDLE * LANES
_LENGTH, _ONE = -2, -1  # the last two lines
_UNDERFLOW = np.float32(1e-18)  # more than float32 loses at its lower end, where the units lie within about 2**10


class TensorTerms(NamedTuple):
    """The distinct entries of the product for p x q matrices, as sums over the lines of a row and of a unit."""

    triples: np.ndarray  # (entries, 2): the first line of a pair of matrix rows, and that of the third row
    counts: np.ndarray  # how often each entry occurs in the product
    ends: np.ndarray  # where each entry's terms end. The first of them is of the row alone
    row_lines: np.ndarray  # each term's line of the row
    unit_offsets: np.ndarray  # where its line of the unit lies in a tile
    factors: np.ndarray


@lru_cache(maxsize=8)
def expand_terms(p: int, q: int) -> TensorTerms:
    """With N(x, y, z) for N applied to three rows, an entry is N(x - w, x' - w', x" - w"), multiplied out.

    One term has the row alone and one the unit alone. In the other six, a pair of the one meets a row of the other.
    """
    pairs = {pair: (p + index) * q for index, pair in enumerate(combinations_with_replacement(range(p), 2))}
    first_entry, one = (p + len(pairs)) * q, count_lines(p, q) + _ONE
    triples, counts, ends, terms = [], [], [], []
    for line, (a, b, c) in enumerate(combinations_with_replacement(range(p), 3), first_entry):
        count = (1, 3, 6)[len({a, b, c}) - 1]
        share = math.sqrt(count)
        terms += [(line, one, share), (one, line, -share)]
        splits = Counter([(pairs[a, b], c * q), (pairs[a, c], b * q), (pairs[b, c], a * q)])
        for (pair, third), times in splits.items():
            terms += [(pair + k, third + k, -times * share) for k in range(q)]
            terms += [(third + k, pair + k, times * share) for k in range(q)]
        triples.append((pairs[a, b], c * q))
        counts.append(float(count))
        ends.append(len(terms))
    row_lines, lines, factors = np.array(terms).T
    indices = partial(np.array, dtype=np.uintp)
    return TensorTerms(
        indices(triples),
        np.array(counts),
        indices(ends),
        indices(row_lines),
        indices(lines * TILE),
        factors.astype(np.float32),
    )


def count_lines(p: int, q: int) -> int:
    return (p + math.comb(p + 1, 2)) * q + math.comb(p + 2, 3) + 2


class TensorUnits(NamedTuple):
    """A codebook with its lines, in tiles of 64 units."""

    n_units: int
    terms: TensorTerms
    slices: np.ndarray  # (pairs j <= k, q): N, scaled to length 1
    slices32: np.ndarray  # in float32
    centre: np.ndarray
    gains: np.ndarray  # each feature's factor on a difference
    values: np.ndarray  # (vectors, features, 16), as given
    tiles: np.ndarray  # (tiles, lines, 64), centred and scaled, in float32
    rounding: np.float32  # the screen's greatest error, over the cube of the two lengths' sum


class TensorScratch(NamedTuple):
    """One thread's scratch."""

    values: np.ndarray  # (features, 16): some rows
    lines: np.ndarray  # (lines, 16): theirs
    factors: np.ndarray  # (16, terms): each row's factors on the units' lines
    offsets: np.ndarray  # (lines, 16): those of the differences from some units
    matrix: np.ndarray  # (q * q, 16): N applied to one row of a matrix
    matrix32: np.ndarray
    is_exact: np.ndarray  # for each vector of units, whether its scores are exact, and no mere bounds


def prepare_units(
    codebook: np.ndarray, moments: np.ndarray, sqrt_weights: np.ndarray, extents: np.ndarray
) -> tuple[TensorUnits, float]:
    """Return the units, for features of about these `extents`, and the length that a distance of 1 has among them."""
    (n_units, n_features), q = codebook.shape, len(moments)
    p, n_tiles = n_features // q, -(-n_units // TILE)
    what = f"The tensor distance for {n_units:,} units of {p} x {q} values"
    n_bytes = 4 * n_tiles * TILE * count_lines(p, q) + 1500 * q * math.comb(p + 2, 3)
    require_memory(n_bytes, what, "Its cost grows with the cube of p: use metric='kronecker'.")
    top = float(np.abs(moments).max()) or 1.0
    size = top * (float(np.linalg.norm(moments / top)) or 1.0)
    slices = np.ascontiguousarray(moments[np.triu_indices(q)] / size)
    scale = math.ldexp(1.0, min(max(10 - math.frexp((extents * sqrt_weights).max())[1], -1000), 1000))

    values = aligned_empty((n_tiles * BUNDLE, n_features, LANES), np.float64)
    padded = codebook[np.minimum(np.arange(n_tiles * TILE), n_units - 1)]
    values[:] = padded.reshape(-1, LANES, n_features).swapaxes(1, 2)
    some = np.sort(codebook[:: 1 + n_units // 64], axis=0)
    centre = some[len(some) // 2].astype(np.float64)
    tiles, terms = aligned_empty((n_tiles, count_lines(p, q), TILE)), expand_terms(p, q)
    rounding = np.float32((8 * q + len(terms.ends) + 16) * ROUNDING)
    units = TensorUnits(
        n_units, terms, slices, slices.astype(np.float32), centre, sqrt_weights * scale, values, tiles, rounding
    )
    _expand_units(units, make_scratch(units))
    return units, min(max(scale * scale * scale / size, 1e-300), 1e300)


def make_scratch(units: TensorUnits) -> TensorScratch:
    lines, matrix = (units.tiles.shape[1], LANES), (units.slices.shape[1] ** 2, LANES)
    return TensorScratch(
        aligned_empty(units.values.shape[1:], np.float64),
        aligned_empty(lines),
        aligned_empty((LANES, len(units.terms.row_lines))),
        aligned_empty(lines, np.float64),
        aligned_empty(matrix, np.float64),
        aligned_empty(matrix),
        np.empty(len(units.values), bool),
    )


def estimate_screen_cost(units: TensorUnits) -> int:
    """Return the multiply-adds that screening takes for one row."""
    return units.n_units * len(units.terms.row_lines)


def estimate_measure_cost(units: TensorUnits) -> int:
    """Return the cost of all of one row's exact distances, in float32 multiply-adds."""
    (n_pairs, q), n_features = units.slices.shape, len(units.gains)
    return 8 * units.n_units * (n_features * n_pairs + units.tiles.shape[1] * q)


@inner
def _contract(slices: np.ndarray, triples: np.ndarray, p: int, lines: np.ndarray, at: int, matrix: np.ndarray) -> None:
    """From the values of the points in the lanes from `at` on, fill in the lines of their pairs and triples."""
    q, one = np.uintp(slices.shape[1]), np.uintp(1)
    zero, line = zeros_like(load(lines, (0, at))), np.uintp(p) * q
    for a in range(np.uintp(p)):
        pair = np.uintp(0)
        for j in range(q):
            for k in range(j, q):
                sums = zero
                for i in range(q):
                    sums = fma(splat(slices, (pair, i)), load(lines, (a * q + i, at)), sums)
                store(matrix, (j * q + k, 0), sums)
                store(matrix, (k * q + j, 0), sums)
                pair += one
        for b in range(a, np.uintp(p)):
            for k in range(q):
                sums = zero
                for j in range(q):
                    sums = fma(load(matrix, (k * q + j, 0)), load(lines, (b * q + j, at)), sums)
                store(lines, (line, at), sums)
                line += one
    for entry in range(len(triples)):
        sums = zero
        for k in range(q):
            sums = fma(load(lines, (triples[entry, 0] + k, at)), load(lines, (triples[entry, 1] + k, at)), sums)
        store(lines, (line, at), sums)
        line += one


@inlined
def _expand(values: np.ndarray, units: TensorUnits, lines: np.ndarray, at: int, scratch: TensorScratch) -> None:
    """Work out the `lines` of the 16 points whose `values` have the shape (n_features, 16)."""
    squares = zeros_like(load(lines, (0, at)))
    for feature in range(len(values)):
        value = to_float32((load(values, (feature, 0)) - units.centre[feature]) * units.gains[feature])
        store(lines, (feature, at), value)
        squares = fma(value, value, squares)
    p = len(values) // units.slices.shape[1]
    _contract(units.slices32, units.terms.triples, p, lines, at, scratch.matrix32)
    store(lines, (len(lines) + _LENGTH, at), root(squares))
    store(lines, (len(lines) + _ONE, at), 1.0)


@inlined
def refresh_units(units: TensorUnits, vector: int, scratch: TensorScratch) -> None:
    """Bring the lines of a vector of units up to date with their values."""
    _expand(units.values[vector], units, units.tiles[vector // BUNDLE], vector % BUNDLE * LANES, scratch)


@kernel
def _expand_units(units: TensorUnits, scratch: TensorScratch) -> None:
    for vector in range(len(units.values)):
        refresh_units(units, vector, scratch)


@inner
def load_rows(rows: np.ndarray, first: int, units: TensorUnits, scratch: TensorScratch) -> None:
    """Work out the factors of the 16 rows from `first` on. Past the last row, it is repeated."""
    terms = units.terms
    for lane in range(LANES):
        for feature in range(rows.shape[1]):
            scratch.values[feature, lane] = rows[min(first + lane, len(rows) - 1), feature]
    _expand(scratch.values, units, scratch.lines, np.intp(0), scratch)
    for lane in range(LANES):
        for term in range(len(terms.row_lines)):
            scratch.factors[lane, term] = scratch.lines[terms.row_lines[term], lane] * terms.factors[term]


@inlined
def _bound_below(squares: Vector, lengths: Vector, rounding: float) -> Vector:
    """Return lower bounds on the true squares, given the screen's. Where float32 has overflowed, that is 0."""
    error_bound = fma(lengths * lengths, lengths * rounding, _UNDERFLOW)
    least = maximum(root(minimum(squares, 1e38)) - error_bound, 0.0)
    return to_float64(least * least)


@inlined
def _bound_tile(units: TensorUnits, tile: int, scratch: TensorScratch, lane: int, other: int) -> tuple[Vector, Vector]:
    """Return lower bounds on the squared distances from the rows in two lanes to a tile, which is read just once."""
    lines, ends, unit_offsets = units.tiles[tile], units.terms.ends, units.terms.unit_offsets
    factors, others = scratch.factors[lane], scratch.factors[other]
    lengths = load_bundle(lines, len(scratch.lines) + _LENGTH, BUNDLE)
    squares = other_squares = zeros_like(lengths)
    first = np.uintp(0)
    for end in ends:
        values = load_bundle(lines, (0, unit_offsets[first]), BUNDLE)
        sums, other_sums = values * splat(factors, first), values * splat(others, first)
        for term in range(first + np.uintp(1), end):
            values = load_bundle(lines, (0, unit_offsets[term]), BUNDLE)
            sums, other_sums = fma(values, splat(factors, term), sums), fma(values, splat(others, term), other_sums)
        squares, other_squares, first = fma(sums, sums, squares), fma(other_sums, other_sums, other_squares), end
    return (
        _bound_below(squares, lengths + scratch.lines[_LENGTH, lane], units.rounding),
        _bound_below(other_squares, lengths + scratch.lines[_LENGTH, other], units.rounding),
    )


@inlined
def screen_tile(units: TensorUnits, tile: int, scratch: TensorScratch, lane: int, scores: np.ndarray) -> None:
    """Write lower bounds on the squared distances from the row in `lane` to the units of a tile."""
    store(scores, tile * TILE, _bound_tile(units, tile, scratch, lane, lane)[0])


@inlined
def _sum_entries(units: TensorUnits, scratch: TensorScratch) -> Vector:
    """Return the squared distances that go with the differences in ``scratch.offsets``."""
    counts, p = units.terms.counts, len(units.gains) // units.slices.shape[1]
    _contract(units.slices, units.terms.triples, p, scratch.offsets, np.intp(0), scratch.matrix)
    squares = zeros_like(load(scratch.offsets, 0))
    for entry in range(len(counts)):
        value = load(scratch.offsets, len(scratch.offsets) + _LENGTH - len(counts) + entry)
        squares = fma(value * counts[entry], value, squares)
    return minimum(squares, 1e300)


@inner
def measure_vector(units: TensorUnits, vector: int, scratch: TensorScratch, lane: int, scores: np.ndarray) -> None:
    """Write the squared distances from the row in `lane` to a vector of units."""
    for feature in range(len(units.gains)):
        offsets = load(units.values, (vector, feature)) - scratch.values[feature, lane]
        store(scratch.offsets, feature, offsets * units.gains[feature])
    store(scores, vector * LANES, _sum_entries(units, scratch))
    scratch.is_exact[vector] = True


@kernel
def find_nearest(
    rows: np.ndarray,
    units: TensorUnits,
    scratch: TensorScratch,
    scores: np.ndarray,
    winners: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write each row's nearest units and their squared distances. `scores` has a padded line for each of some rows."""
    for first in range(0, len(rows), len(scores)):
        if not first % LANES:
            load_rows(rows, first, units, scratch)
        count = min(len(scores), len(rows) - first)
        paired = count - count % 2 if HAS_AVX512 else 0  # other processors lack the registers
        for tile in range(len(units.tiles)):  # it stays in the cache for all these rows
            for row in range(0, paired, 2):
                bounds, others = _bound_tile(units, tile, scratch, first % LANES + row, first % LANES + row + 1)
                store(scores, (row, tile * TILE), bounds)
                store(scores, (row + 1, tile * TILE), others)
            for row in range(paired, count):
                screen_tile(units, tile, scratch, first % LANES + row, scores[row])
        for row in range(count):
            scratch.is_exact[:], rank = False, 0
            while rank < winners.shape[1]:
                unit = find_argmin(scores[row], units.n_units)
                if scratch.is_exact[unit // LANES]:
                    winners[first + row, rank], out[first + row, rank] = unit, scores[row, unit]
                    scores[row, unit], rank = np.inf, rank + 1
                else:
                    measure_vector(units, unit // LANES, scratch, first % LANES + row, scores[row])


@kernel
def measure_offsets(offsets: np.ndarray, units: TensorUnits, scratch: TensorScratch, out: np.ndarray) -> None:
    """Write the squared distance that goes with each of some differences, into a padded array."""
    for first in range(0, len(offsets), LANES):
        for lane in range(LANES):
            row = min(first + lane, len(offsets) - 1)
            for feature in range(offsets.shape[1]):
                scratch.offsets[feature, lane] = offsets[row, feature] * units.gains[feature]
        store(out, first, _sum_entries(units, scratch))


@kernel
def measure_all_pairs(rows: np.ndarray, units: TensorUnits, scratch: TensorScratch, out: np.ndarray) -> None:
    """Write the squared distance of every row to every unit, into padded lines."""
    for row in range(len(rows)):
        for feature in range(rows.shape[1]):
            scratch.values[feature, 0] = rows[row, feature]
        for vector in range(-(-units.n_units // LANES)):
            measure_vector(units, vector, scratch, np.intp(0), out[row])
