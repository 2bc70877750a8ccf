"""The tensor distance between matrices: the length of N x D x D x D, for a symmetric q x q x q tensor N.

It breaks the triangle inequality, so every unit is looked at. But each entry of the product is a cubic in the
difference x - w, and so a short dot product between numbers that belong to the row alone and to the unit alone: 76
multiply-adds for a 2x6 matrix, where the differences take 300. That form cancels, so it only screens the units, in
float32, down to what its rounding may hide. Float64 differences decide.

A point's *lines* are its p * q values; N applied to each pair of its rows (q numbers each); N applied to each triple;
its length; and a 1. Points lie across the lanes.
"""

import math
from collections import Counter
from functools import lru_cache, partial
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from somatlas._core.search.prescaling import ROUNDING
from somatlas._core.search.top_k import lowest
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import (
    HAS_AVX512,
    LANES,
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


class Terms(NamedTuple):
    """The distinct entries of the product for p x q matrices, as sums over the lines of a row and of a unit."""

    triples: np.ndarray  # (entries, 2): the first line of a pair of matrix rows, and that of the third row
    counts: np.ndarray  # how often each entry occurs in the product
    ends: np.ndarray  # where each entry's terms end. The first of them is of the row alone
    own: np.ndarray  # each term's line of the row
    places: np.ndarray  # where its line of the unit lies in a tile
    factors: np.ndarray


@lru_cache(maxsize=8)
def terms_of(p: int, q: int) -> Terms:
    """With N(x, y, z) for N applied to three rows, an entry is N(x - w, x' - w', x" - w"), multiplied out.

    One term has the row alone and one the unit alone. In the other six, a pair of the one meets a row of the other.
    """
    pairs = {pair: (p + place) * q for place, pair in enumerate(combinations_with_replacement(range(p), 2))}
    first_entry, one = (p + len(pairs)) * q, n_lines(p, q) + _ONE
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
    own, lines, factors = np.array(terms).T
    indices = partial(np.array, dtype=np.uintp)
    return Terms(
        indices(triples),
        np.array(counts),
        indices(ends),
        indices(own),
        indices(lines * TILE),
        factors.astype(np.float32),
    )


def n_lines(p: int, q: int) -> int:
    return (p + math.comb(p + 1, 2)) * q + math.comb(p + 2, 3) + 2


class Units(NamedTuple):
    """A codebook made ready."""

    n_units: int
    terms: Terms
    slices: np.ndarray  # (pairs j <= k, q): N, scaled to length 1
    rough_slices: np.ndarray  # in float32
    centre: np.ndarray
    gains: np.ndarray  # each feature's factor on a difference
    values: np.ndarray  # (vectors, features, 16), as given
    tiles: np.ndarray  # (tiles, lines, 64), centred and scaled, in float32
    rounding: Any  # the screen's greatest error, over the cube of the two lengths' sum


class Work(NamedTuple):
    """One thread's scratch."""

    values: np.ndarray  # (features, 16): some rows
    lines: np.ndarray  # (lines, 16): theirs
    factors: np.ndarray  # (16, terms): each row's factors on the units' lines
    offsets: np.ndarray  # (lines, 16): those of the differences from some units
    matrix: np.ndarray  # (q * q, 16): N applied to one row of a matrix
    rough_matrix: np.ndarray
    exact: np.ndarray  # for each vector of units, whether its scores are


def prepare(codebook: np.ndarray, moments: np.ndarray, roots: np.ndarray, sizes: np.ndarray) -> tuple[Units, float]:
    """The units, for features that span about these `sizes`, and the length that a distance of 1 has among them."""
    (n_units, n_features), q = codebook.shape, len(moments)
    p, n_tiles = n_features // q, -(-n_units // TILE)
    what = f"The tensor distance for {n_units:,} units of {p} x {q} values"
    n_bytes = 4 * n_tiles * TILE * n_lines(p, q) + 1500 * q * math.comb(p + 2, 3)
    require_memory(n_bytes, what, "Its cost grows with the cube of p: use metric='kronecker'.")
    top = float(np.abs(moments).max()) or 1.0
    size = top * (float(np.linalg.norm(moments / top)) or 1.0)
    slices = np.ascontiguousarray(moments[np.triu_indices(q)] / size)
    scale = math.ldexp(1.0, min(max(10 - math.frexp((sizes * roots).max())[1], -1000), 1000))

    values = aligned_empty((n_tiles * BUNDLE, n_features, LANES), np.float64)
    padded = codebook[np.minimum(np.arange(n_tiles * TILE), n_units - 1)]
    values[:] = padded.reshape(-1, LANES, n_features).swapaxes(1, 2)
    some = np.sort(codebook[:: 1 + n_units // 64], axis=0)
    centre = some[len(some) // 2].astype(np.float64)
    tiles, terms = aligned_empty((n_tiles, n_lines(p, q), TILE)), terms_of(p, q)
    rounding = np.float32((8 * q + len(terms.ends) + 16) * ROUNDING)
    units = Units(n_units, terms, slices, slices.astype(np.float32), centre, roots * scale, values, tiles, rounding)
    _describe_all(units, new_work(units))
    return units, min(max(scale * scale * scale / size, 1e-300), 1e300)


def new_work(units: Units) -> Work:
    lines, matrix = (units.tiles.shape[1], LANES), (units.slices.shape[1] ** 2, LANES)
    return Work(
        aligned_empty(units.values.shape[1:], np.float64),
        aligned_empty(lines),
        aligned_empty((LANES, len(units.terms.own))),
        aligned_empty(lines, np.float64),
        aligned_empty(matrix, np.float64),
        aligned_empty(matrix),
        np.empty(len(units.values), bool),
    )


def screen_cost(units: Units) -> int:
    """The multiply-adds that screening takes for one row."""
    return units.n_units * len(units.terms.own)


def measure_cost(units: Units) -> int:
    """What working out all of one row's distances from the differences takes, in float32 multiply-adds."""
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
def _describe(values: np.ndarray, units: Units, lines: np.ndarray, at: int, work: Work) -> None:
    squares = zeros_like(load(lines, (0, at)))
    for feature in range(len(values)):
        value = to_float32((load(values, (feature, 0)) - units.centre[feature]) * units.gains[feature])
        store(lines, (feature, at), value)
        squares = fma(value, value, squares)
    p = len(values) // units.slices.shape[1]
    _contract(units.rough_slices, units.terms.triples, p, lines, at, work.rough_matrix)
    store(lines, (len(lines) + _LENGTH, at), root(squares))
    store(lines, (len(lines) + _ONE, at), 1.0)


@inlined
def refresh(units: Units, vector: int, work: Work) -> None:
    """Bring the lines of a vector of units up to date with their values."""
    _describe(units.values[vector], units, units.tiles[vector // BUNDLE], vector % BUNDLE * LANES, work)


@kernel
def _describe_all(units: Units, work: Work) -> None:
    for vector in range(len(units.values)):
        refresh(units, vector, work)


@inner
def take(rows: np.ndarray, first: int, units: Units, work: Work) -> None:
    """Work out the factors of the 16 rows from `first` on. Past the last row, it is repeated."""
    terms = units.terms
    for lane in range(LANES):
        for feature in range(rows.shape[1]):
            work.values[feature, lane] = rows[min(first + lane, len(rows) - 1), feature]
    _describe(work.values, units, work.lines, np.intp(0), work)
    for lane in range(LANES):
        for term in range(len(terms.own)):
            work.factors[lane, term] = work.lines[terms.own[term], lane] * terms.factors[term]


@inlined
def _floor(squares: Any, lengths: Any, rounding: float) -> Any:
    """The least that the true squares can be. Where float32 has overflowed, that is 0."""
    slack = fma(lengths * lengths, lengths * rounding, _UNDERFLOW)
    least = maximum(root(minimum(squares, 1e38)) - slack, 0.0)
    return to_float64(least * least)


@inlined
def _floors(units: Units, tile: int, work: Work, lane: int, other: int) -> tuple[Any, Any]:
    """Floors on the squared distances from the rows in two lanes to the units of a tile, which is read just once."""
    lines, ends, places = units.tiles[tile, 0], units.terms.ends, units.terms.places
    factors, others = work.factors[lane], work.factors[other]
    lengths = load_bundle(units.tiles[tile], len(work.lines) + _LENGTH, BUNDLE)
    squares = other_squares = zeros_like(lengths)
    first = np.uintp(0)
    for end in ends:
        values = load_bundle(lines, places[first], BUNDLE)
        sums, other_sums = values * splat(factors, first), values * splat(others, first)
        for term in range(first + np.uintp(1), end):
            values = load_bundle(lines, places[term], BUNDLE)
            sums, other_sums = fma(values, splat(factors, term), sums), fma(values, splat(others, term), other_sums)
        squares, other_squares, first = fma(sums, sums, squares), fma(other_sums, other_sums, other_squares), end
    return (
        _floor(squares, lengths + work.lines[_LENGTH, lane], units.rounding),
        _floor(other_squares, lengths + work.lines[_LENGTH, other], units.rounding),
    )


@inlined
def screen(units: Units, tile: int, work: Work, lane: int, scores: np.ndarray) -> None:
    """Write a floor on the squared distances from the row in `lane` to the units of a tile."""
    store(scores, tile * TILE, _floors(units, tile, work, lane, lane)[0])


@inlined
def _squares(units: Units, work: Work) -> Any:
    """The squared distances that go with the differences in ``work.offsets``."""
    counts, p = units.terms.counts, len(units.gains) // units.slices.shape[1]
    _contract(units.slices, units.terms.triples, p, work.offsets, np.intp(0), work.matrix)
    squares = zeros_like(load(work.offsets, 0))
    for entry in range(len(counts)):
        value = load(work.offsets, len(work.offsets) + _LENGTH - len(counts) + entry)
        squares = fma(value * counts[entry], value, squares)
    return minimum(squares, 1e300)


@inner
def measure(units: Units, vector: int, work: Work, lane: int, scores: np.ndarray) -> None:
    """Write the squared distances from the row in `lane` to a vector of units."""
    for feature in range(len(units.gains)):
        offsets = load(units.values, (vector, feature)) - work.values[feature, lane]
        store(work.offsets, feature, offsets * units.gains[feature])
    store(scores, vector * LANES, _squares(units, work))
    work.exact[vector] = True


@kernel
def nearest(rows: np.ndarray, units: Units, work: Work, scores: np.ndarray, found: np.ndarray, out: np.ndarray) -> None:
    """Write each row's nearest units and their squared distances. `scores` has a padded line for each of some rows."""
    for first in range(0, len(rows), len(scores)):
        if not first % LANES:
            take(rows, first, units, work)
        count = min(len(scores), len(rows) - first)
        paired = count - count % 2 if HAS_AVX512 else 0  # other processors lack the registers
        for tile in range(len(units.tiles)):  # it stays in the cache for all these rows
            for row in range(0, paired, 2):
                floors, others = _floors(units, tile, work, first % LANES + row, first % LANES + row + 1)
                store(scores, (row, tile * TILE), floors)
                store(scores, (row + 1, tile * TILE), others)
            for row in range(paired, count):
                screen(units, tile, work, first % LANES + row, scores[row])
        for row in range(count):
            work.exact[:], rank = False, 0
            while rank < found.shape[1]:
                unit = lowest(scores[row], units.n_units)
                if work.exact[unit // LANES]:
                    found[first + row, rank], out[first + row, rank] = unit, scores[row, unit]
                    scores[row, unit], rank = np.inf, rank + 1
                else:
                    measure(units, unit // LANES, work, first % LANES + row, scores[row])


@kernel
def lengths(offsets: np.ndarray, units: Units, work: Work, out: np.ndarray) -> None:
    """Write the squared distance that goes with each of some differences, into a padded array."""
    for first in range(0, len(offsets), LANES):
        for lane in range(LANES):
            for feature in range(offsets.shape[1]):
                work.offsets[feature, lane] = (
                    offsets[min(first + lane, len(offsets) - 1), feature] * units.gains[feature]
                )
        store(out, first, _squares(units, work))


@kernel
def all_squares(rows: np.ndarray, units: Units, work: Work, out: np.ndarray) -> None:
    """Write the squared distance of every row to every unit, into padded lines."""
    for row in range(len(rows)):
        for feature in range(rows.shape[1]):
            work.values[feature, 0] = rows[row, feature]
        for vector in range(-(-units.n_units // LANES)):
            measure(units, vector, work, np.intp(0), out[row])
