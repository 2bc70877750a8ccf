"""The nearest units of sparse rows.

Every metric here follows from the row's size, the unit's size and their *overlap*, a sum over the row's non-zeros: the
dot product, or for Manhattan's the length that the two values share on their way from zero. Rounded overlaps give a
lower and an upper bound on each distance, which rule out all but a few candidates, and float64 differences decide among
those. The time goes into reading the codebook, so its bytes are tried first, and its floats only where the bytes leave
many candidates. docs/search.md derives the bounds.
"""

from typing import NamedTuple

import numpy as np

from somatlas._core.devices.sparse.byte_codebook import CodebookSummary
from somatlas._core.search.distances import (
    DistanceKind,
    is_cosine,
    is_euclidean,
    is_manhattan,
    is_norm,
    is_ratio,
    is_tanimoto,
)
from somatlas._core.search.top_k import bound_kth_smallest, insert_sorted
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import (
    LANES,
    Vector,
    aligned_empty,
    bits,
    first_bit,
    fma,
    from_unsigned,
    load,
    maximum,
    minimum,
    prefetch,
    store,
)

_CANDIDATE_COST = 48  # measuring one unit exactly takes as long as this many overlaps of floats
_NONZEROS_AT_ONCE = 4  # non-zeros whose lines are added in one sweep


class SparseUnits(NamedTuple):
    kind: DistanceKind
    n_units: int
    lines: np.ndarray  # (features, padded units)
    summary: CodebookSummary
    inverse_lengths: np.ndarray  # 0 for a unit of zeros
    rounding: float  # of the lines' type
    underflow: float


class _SparseRow(NamedTuple):
    features: np.ndarray
    values: np.ndarray
    size: float
    value_scale: float  # a factor on the values: the cosine's brings the largest to 1


class SparseScratch(NamedTuple):
    """One thread's scratch space."""

    factors: np.ndarray  # on the line of each of a row's non-zeros
    overlaps: np.ndarray
    byte_factors: np.ndarray  # the same in float32, for the bytes
    byte_overlaps: np.ndarray
    lower: np.ndarray  # bounds on the units' distances, which are squared if they are Euclidean
    upper: np.ndarray
    candidates: np.ndarray  # (2, units): the units that the bounds leave, for two rows
    candidate_bounds: np.ndarray  # their lower bounds


def make_scratch(lines: np.ndarray, longest_row: int) -> SparseScratch:
    shape, dtype = lines.shape[1:], lines.dtype.type
    lower, upper = aligned_empty((2, *shape), np.float64)
    factors, overlaps = np.empty(longest_row + _NONZEROS_AT_ONCE, dtype), aligned_empty(shape, dtype)
    return SparseScratch(
        factors,
        overlaps,
        np.empty(len(factors), np.float32),
        aligned_empty(shape),
        lower,
        upper,
        np.empty((2, *shape), np.intp),
        np.empty((2, *shape)),
    )


@kernel
def find_nearest(
    starts: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    units: SparseUnits,
    scratch: SparseScratch,
    winners: np.ndarray,
    distances: np.ndarray,
    lazy: bool,
) -> None:
    """Write each row's k nearest units, nearest first, and their distances; -1 and NaN if it cannot be placed.

    If `lazy`, the units may come in any order, and the distances mean nothing.
    """
    k, n_candidates = winners.shape[1], 0
    previous = _describe_row(features[:0], values[:0], units)
    # A row is re-ranked only after the next one is bounded, which gives its candidates time to arrive from memory.
    for row in range(len(winners) + 1):
        current, n_previous = previous, n_candidates
        if row < len(winners):
            first, stop = starts[row], starts[row + 1]
            current = _describe_row(features[first:stop], values[first:stop], units)
            n_candidates = _list_candidates(current, k, units, scratch, row & 1)
        if row and lazy and n_previous == k:
            for rank in range(k):
                winners[row - 1, rank] = scratch.candidates[(row - 1) & 1, rank]
        elif row:
            _rerank(previous, n_previous, units, scratch, row - 1, winners, distances)
        if row < len(winners) and n_candidates and not (lazy and n_candidates == k):
            for candidate in range(min(n_candidates, 2)):
                for i in range(len(current.features)):
                    prefetch(units.lines, (current.features[i], scratch.candidates[row & 1, candidate]))
        previous = current


@inner
def _list_candidates(row: _SparseRow, k: int, units: SparseUnits, scratch: SparseScratch, slot: int) -> int:
    """List the units that may be among a row's `k` nearest, in order, with their lower bounds. Returns how many."""
    if is_cosine(units.kind) and row.size == 0:
        return 0
    if len(units.summary.levels) and _bound_by_bytes(row, units, scratch):
        count = _list_within_radius(k, units.n_units, scratch, slot)
        if count <= units.n_units // _CANDIDATE_COST:
            return count
    _bound_by_floats(row, units, scratch)
    return _list_within_radius(k, units.n_units, scratch, slot)


@inner
def _list_within_radius(k: int, n_units: int, scratch: SparseScratch, slot: int) -> int:
    radius, count = _compute_radius(scratch, k), 0
    for first in range(0, n_units, LANES):
        lanes = bits(load(scratch.lower, first) <= radius)
        while lanes:
            unit = first + first_bit(lanes)
            scratch.candidates[slot, count], scratch.candidate_bounds[slot, count] = unit, scratch.lower[unit]
            lanes &= lanes - 1
            count += unit < n_units
    return count


@inner
def _rerank(
    current: _SparseRow,
    n_candidates: int,
    units: SparseUnits,
    scratch: SparseScratch,
    row: int,
    winners: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Measure a row's candidates exactly, unless their lower bounds already rule them out."""
    k, slot = winners.shape[1], row & 1
    winners[row], distances[row] = -1, np.nan
    for candidate in range(n_candidates):
        if candidate < k or scratch.candidate_bounds[slot, candidate] < distances[row, k - 1]:
            unit = scratch.candidates[slot, candidate]
            insert_sorted(winners, distances, row, min(candidate, k), unit, _measure_exactly(current, units, unit))
    for rank in range(k):
        distances[row, rank] = _finish_distance(distances[row, rank], units)


@kernel
def measure_all_pairs(
    starts: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    units: SparseUnits,
    scratch: SparseScratch,
    out: np.ndarray,
) -> None:
    for row in range(len(out)):
        current = _describe_row(features[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]], units)
        if is_cosine(units.kind) and current.size == 0:
            out[row] = np.nan
            continue
        _bound_by_floats(current, units, scratch)
        for unit in range(units.n_units):
            lower, upper = scratch.lower[unit], scratch.upper[unit]
            tight = upper - lower <= 1e-10 * lower
            value = (lower + upper) / 2 if tight else _measure_exactly(current, units, unit)
            out[row, unit] = _finish_distance(value, units)


@inlined
def _finish_distance(value: float, units: SparseUnits) -> float:
    if is_euclidean(units.kind):
        return np.sqrt(value) / units.summary.scale
    return value / units.summary.scale if is_manhattan(units.kind) else value


@inlined
def _size_term(value: float, kind: DistanceKind) -> float:
    return abs(value) if is_manhattan(kind) else value * value


@inner
def _describe_row(features: np.ndarray, values: np.ndarray, units: SparseUnits) -> _SparseRow:
    gains, value_scale, size = units.summary.gains, 1.0, 0.0
    if is_cosine(units.kind):
        largest = 1e-300
        for i in range(len(values)):
            largest = max(largest, abs(values[i] * gains[features[i]]))
        value_scale = 1 / largest
    for i in range(len(values)):
        size += _size_term(values[i] * gains[features[i]] * value_scale, units.kind)
    return _SparseRow(features, values, size, value_scale)


@inlined
def _compute_factor(row: _SparseRow, i: int, units: SparseUnits) -> float:
    """Return the factor on the line of a row's i-th non-zero."""
    gain = units.summary.gains[row.features[i]]
    value = row.values[i] * gain * row.value_scale
    return np.sign(value) * gain if is_manhattan(units.kind) else value * gain


@inner
def _bound_by_bytes(row: _SparseRow, units: SparseUnits, scratch: SparseScratch) -> bool:
    """Bound a row's distance to every unit by the codebook's bytes, if they can tell anything."""
    features, quantizers, count = row.features, units.summary.quantizers, len(row.values)
    mass = base = 0.0  # the overlap's change for one step of every value, and the overlap of level 0
    for i in range(count):
        factor = _compute_factor(row, i, units)
        mass += abs(factor) * quantizers[features[i], 1]
        base += factor * quantizers[features[i], 0]
    if not (1e-200 < row.size < 1e200 and 1e-250 < mass < 1e250 and abs(base) < 1e250):
        return False
    factors, levels, sums, last = scratch.byte_factors, units.summary.levels, scratch.byte_overlaps, count - 1
    for i in range(count):
        factors[i] = _compute_factor(row, i, units) * quantizers[features[i], 1] * (1 / mass)
    for i in range(min(2 * _NONZEROS_AT_ONCE, count)):
        for start in range(0, len(sums), 64):
            prefetch(levels, (features[i], start))
    sums[:] = 0
    factors[count : last + _NONZEROS_AT_ONCE] = 0
    for a in range(0, count, _NONZEROS_AT_ONCE):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        of_a, of_b, of_c, of_d = levels[features[a]], levels[features[b]], levels[features[c]], levels[features[d]]
        on_a, on_b, on_c, on_d = factors[a], factors[a + 1], factors[a + 2], factors[a + 3]
        for i in range(a + 2 * _NONZEROS_AT_ONCE, min(a + 3 * _NONZEROS_AT_ONCE, count)):
            for start in range(0, len(sums), 64):
                prefetch(levels, (features[i], start))
        for start in range(0, len(sums), LANES):
            total = fma(from_unsigned(load(of_a, start)), on_a, load(sums, start))
            total = fma(from_unsigned(load(of_b, start)), on_b, total)
            total = fma(from_unsigned(load(of_c, start)), on_c, total)
            store(sums, start, fma(from_unsigned(load(of_d, start)), on_d, total))
    # Half a step for each value, and float32's rounding of sums that reach 255.
    abs_error = mass * (0.5 + (count + 16) * 2.0**-15)
    _set_bounds(sums, mass, base, abs_error, (count + 16) * 2.0**-48, row.size, units, scratch)
    return True


@inner
def _bound_by_floats(row: _SparseRow, units: SparseUnits, scratch: SparseScratch) -> None:
    """Bound a row's distance to every unit, as closely as the codebook's type allows."""
    count, size, mass, least = len(row.values), row.size, 0.0, np.inf
    for i in range(count):
        factor = abs(_compute_factor(row, i, units))
        mass, least = mass + factor, min(least, factor) if factor else least
    if size == 0 and mass == 0 and is_norm(units.kind):
        scratch.overlaps[:] = 0
        _set_bounds(scratch.overlaps, 0.0, 0.0, 0.0, 2.0**-48, size, units, scratch)
    elif 1e-200 < size < 1e200 and 1e-300 < mass < 1e300 and least > 1e-30 * mass:
        # Factors that add up to a half keep the overlaps within the range of the codebook's type.
        for i in range(count):
            scratch.factors[i] = _compute_factor(row, i, units) * (0.5 / mass)
        _sum_overlaps(row.features, row.values, units, scratch)
        abs_error, rel_error = (count + 16) * units.underflow * 2 * mass, (count + 16) * units.rounding
        _set_bounds(scratch.overlaps, 2 * mass, 0.0, abs_error, rel_error, size, units, scratch)
    else:
        scratch.lower[:], scratch.upper[:] = -np.inf, np.inf


@inner
def _set_bounds(
    sums: np.ndarray,
    factor: float,
    base: float,
    abs_error: float,
    rel_error: float,
    size: float,
    units: SparseUnits,
    scratch: SparseScratch,
) -> None:
    """Bound the distances, given overlaps of ``base + factor * sums``, to within an absolute and a relative error."""
    lower, upper, sizes, inverses = scratch.lower, scratch.upper, units.summary.sizes, units.inverse_lengths
    most, least, n_units = base + abs_error, base - abs_error, np.uintp(len(sums))
    if is_cosine(units.kind):
        per_length = 1 / np.sqrt(size)
        for unit in range(n_units):
            overlap, per_lengths = sums[unit] * factor, per_length * inverses[unit]
            lower[unit] = 1 - rel_error - (overlap + most) * per_lengths
            upper[unit] = 1 + rel_error - (overlap + least) * per_lengths
    elif is_tanimoto(units.kind):
        for unit in range(n_units):
            overlap, both = sums[unit] * factor, size + sizes[unit]
            high, low = min(overlap + most, both / 2), min(overlap + least, both / 2)
            lower[unit], upper[unit] = 1 - 4 * rel_error - high / (both - high), 1 + 4 * rel_error - low / (both - low)
    else:
        for unit in range(n_units):
            overlap, both = sums[unit] * factor, size + sizes[unit]
            lower[unit] = both * (1 - rel_error) - 2 * (overlap + most)
            upper[unit] = both * (1 + rel_error) - 2 * (overlap + least)
    lower[units.n_units :] = upper[units.n_units :] = np.inf


@inner
def _sum_overlaps(features: np.ndarray, values: np.ndarray, units: SparseUnits, scratch: SparseScratch) -> None:
    lines, factors, sums, last = units.lines, scratch.factors, scratch.overlaps, len(values) - 1
    sums[:] = 0
    factors[last + 1 : last + _NONZEROS_AT_ONCE] = 0
    for a in range(0, len(values), _NONZEROS_AT_ONCE):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        line_a, line_b, line_c, line_d = lines[features[a]], lines[features[b]], lines[features[c]], lines[features[d]]
        on_a, on_b, on_c, on_d = factors[a], factors[a + 1], factors[a + 2], factors[a + 3]
        if is_manhattan(units.kind):
            at_a, at_b, at_c, at_d = values[a], values[b], values[c], values[d]
            for start in range(0, len(sums), LANES):
                total = fma(_clamp_to(load(line_a, start), at_a), on_a, load(sums, start))
                total = fma(_clamp_to(load(line_b, start), at_b), on_b, total)
                total = fma(_clamp_to(load(line_c, start), at_c), on_c, total)
                store(sums, start, fma(_clamp_to(load(line_d, start), at_d), on_d, total))
        else:
            for start in range(0, len(sums), LANES):
                total = fma(load(line_b, start), on_b, fma(load(line_a, start), on_a, load(sums, start)))
                store(sums, start, fma(load(line_d, start), on_d, fma(load(line_c, start), on_c, total)))


@inlined
def _clamp_to(units: Vector, value: float) -> Vector:
    """Return the units' values, clamped between 0 and the row's. ``|x - w| = |x| + |w| - 2 * |that|``."""
    return minimum(maximum(units, min(value, 0.0)), max(value, 0.0))


@inner
def _compute_radius(scratch: SparseScratch, k: int) -> float:
    """Return a distance within which at least `k` units lie."""
    if k > LANES:
        return np.inf
    minima = load(scratch.upper, 0)
    for start in range(LANES, len(scratch.upper), LANES):
        minima = minimum(load(scratch.upper, start), minima)
    return bound_kth_smallest(minima, k)


@inner
def _measure_exactly(row: _SparseRow, units: SparseUnits, unit: int) -> float:
    """Return a distance in float64: differences at the row's non-zeros, plus the rest of the unit's size."""
    features, values, size, value_scale = row
    kind, gains, lines = units.kind, units.summary.gains, units.lines
    high, low = units.summary.sizes[unit], units.summary.size_errors[unit]
    unit_size, of_row, of_unit = high, 1.0, 1.0
    if is_ratio(kind):
        product = 0.0
        for i in range(len(values)):
            product += values[i] * gains[features[i]] * value_scale * (lines[features[i], unit] * gains[features[i]])
        if is_tanimoto(kind):
            value = 1 - product / (size + unit_size - product) if size + unit_size else 0.0
        else:
            of_row, of_unit = value_scale / np.sqrt(size), 1 / np.sqrt(unit_size)
            value = 1 - product / np.sqrt(size) * of_unit if unit_size else 1.0
        if value > 1e-4 or size + unit_size == 0:  # a smaller one has cancelled, and is formed from differences
            return value

    distance = 0.0
    for i in range(len(values)):
        unit_value, gain = lines[features[i], unit], gains[features[i]]
        distance += _size_term((values[i] * of_row - unit_value * of_unit) * gain, kind)
        term = _size_term(unit_value * gain, kind)
        after = high - term  # TwoSum: `low` takes up the rounding
        taken = high - after
        high, low = after, low + ((high - (after + taken)) + (taken - term))
    rest, on_rest = high + low, of_unit * of_unit
    if distance + rest * on_rest < 1e-20 * unit_size * on_rest:  # too little is left of the size even for two floats
        rest, i = 0.0, 0
        for feature in range(len(lines)):
            if i < len(features) and features[i] == feature:
                i += 1
            else:
                rest += _size_term(lines[feature, unit] * gains[feature], kind)
    distance += max(rest, 0.0) * on_rest
    if is_tanimoto(kind):
        return 2 * distance / (distance + size + unit_size)
    return distance / 2 if is_cosine(kind) else distance
