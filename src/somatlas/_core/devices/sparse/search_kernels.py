"""The nearest units of sparse rows.

Every metric here follows from the row's size, the unit's size and their *overlap*, a sum over the row's non-zeros: of
products, or for Manhattan's of the stretch that the two values share on their way from zero. Rounded overlaps rule out
every unit that the rounding cannot make the nearest, and float64 differences decide among the rest. The time goes into
reading the codebook, so its bytes are tried first, and its floats only where those leave many rivals.
"""

from typing import Any, NamedTuple

import numpy as np

from somatlas._core.devices.sparse.byte_codebook import Digest
from somatlas._core.search.top_k import insert, within_lanes
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import (
    LANES,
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

KINDS = ("euclidean", "manhattan", "cosine", "tanimoto")
_EUCLIDEAN, _MANHATTAN, _COSINE, _TANIMOTO = range(4)
_RIVAL_COST = 48  # measuring one unit exactly takes as long as this many overlaps of floats
_TOGETHER = 4  # non-zeros whose lines are added in one sweep


class Units(NamedTuple):
    kind: int  # its place in KINDS
    n_units: int
    lines: np.ndarray
    digest: Digest
    inverse_lengths: np.ndarray  # 0 for a unit of zeros
    rounding: float  # of the lines' type
    underflow: float


class Row(NamedTuple):
    features: np.ndarray
    values: np.ndarray
    size: float
    stretch: float  # a factor on the values: the cosine's brings the largest to 1


class Work(NamedTuple):
    """One thread's scratch space."""

    factors: np.ndarray  # on the line of each of a row's non-zeros
    overlaps: np.ndarray
    rough_factors: np.ndarray  # the same in float32, for the bytes
    rough_overlaps: np.ndarray
    lower: np.ndarray  # bounds on the units' distances, which are squared if they are Euclidean
    upper: np.ndarray
    rivals: np.ndarray  # (2, units): the units that the bounds leave, for two rows
    floors: np.ndarray  # their lower bounds


def new_work(lines: np.ndarray, longest_row: int) -> Work:
    shape, dtype = lines.shape[1:], lines.dtype.type
    lower, upper = aligned_empty((2, *shape), np.float64)
    factors, overlaps = np.empty(longest_row + _TOGETHER, dtype), aligned_empty(shape, dtype)
    return Work(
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
def nearest(
    starts: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    units: Units,
    work: Work,
    found: np.ndarray,
    distances: np.ndarray,
    lazy: bool,
) -> None:
    """Write each row's k nearest units, nearest first, and their distances; -1 and NaN if it cannot be placed.

    If `lazy`, the units may come in any order, and the distances mean nothing.
    """
    k, n_rivals, before = found.shape[1], 0, _measure(features[:0], values[:0], units)
    # A row is settled only after the next one is bounded, which gives its rivals' values time to arrive from memory.
    for row in range(len(found) + 1):
        own, n_before = before, n_rivals
        if row < len(found):
            own = _measure(features[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]], units)
            n_rivals = _list_rivals(own, k, units, work, row & 1)
        if row and lazy and n_before == k:
            for place in range(k):
                found[row - 1, place] = work.rivals[(row - 1) & 1, place]
        elif row:
            _settle(before, n_before, units, work, row - 1, found, distances)
        if row < len(found) and n_rivals and not (lazy and n_rivals == k):
            for rival in range(min(n_rivals, 2)):
                for i in range(len(own.features)):
                    prefetch(units.lines, (own.features[i], work.rivals[row & 1, rival]))
        before = own


@inner
def _list_rivals(row: Row, k: int, units: Units, work: Work, side: int) -> int:
    """List the units that may be among a row's `k` nearest, in order, with their lower bounds. Returns how many."""
    if units.kind == _COSINE and row.size == 0:
        return 0
    if len(units.digest.levels) and _bound_roughly(row, units, work):
        count = _list_within_reach(k, units.n_units, work, side)
        if count <= units.n_units // _RIVAL_COST:
            return count
    _bound(row, units, work)
    return _list_within_reach(k, units.n_units, work, side)


@inner
def _list_within_reach(k: int, n_units: int, work: Work, side: int) -> int:
    reach, count = _reach(work, k), 0
    for first in range(0, n_units, LANES):
        lanes = bits(load(work.lower, first) <= reach)
        while lanes:
            unit = first + first_bit(lanes)
            work.rivals[side, count], work.floors[side, count] = unit, work.lower[unit]
            lanes, count = lanes & (lanes - 1), count + (unit < n_units)
    return count


@inner
def _settle(own: Row, n_rivals: int, units: Units, work: Work, row: int, best: np.ndarray, near: np.ndarray) -> None:
    k, side = best.shape[1], row & 1
    best[row], near[row] = -1, np.nan
    for rival in range(n_rivals):
        if rival < k or work.floors[side, rival] < near[row, k - 1]:
            unit = work.rivals[side, rival]
            insert(best, near, row, min(rival, k), unit, _exact(own, units, unit))
    for place in range(k):
        near[row, place] = _finished(near[row, place], units)


@kernel
def all_distances(
    starts: np.ndarray, features: np.ndarray, values: np.ndarray, units: Units, work: Work, out: np.ndarray
) -> None:
    for row in range(len(out)):
        own = _measure(features[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]], units)
        if units.kind == _COSINE and own.size == 0:
            out[row] = np.nan
            continue
        _bound(own, units, work)
        for unit in range(units.n_units):
            lower, upper = work.lower[unit], work.upper[unit]
            tight = upper - lower <= 1e-10 * lower
            value = (lower + upper) / 2 if tight else _exact(own, units, unit)
            out[row, unit] = _finished(value, units)


@inlined
def _finished(value: float, units: Units) -> float:
    if units.kind == _EUCLIDEAN:
        return np.sqrt(value) / units.digest.scale
    return value / units.digest.scale if units.kind == _MANHATTAN else value


@inlined
def _term(value: float, kind: int) -> float:
    return abs(value) if kind == _MANHATTAN else value * value


@inner
def _measure(features: np.ndarray, values: np.ndarray, units: Units) -> Row:
    gains, stretch, size = units.digest.gains, 1.0, 0.0
    if units.kind == _COSINE:
        largest = 1e-300
        for i in range(len(values)):
            largest = max(largest, abs(values[i] * gains[features[i]]))
        stretch = 1 / largest
    for i in range(len(values)):
        size += _term(values[i] * gains[features[i]] * stretch, units.kind)
    return Row(features, values, size, stretch)


@inlined
def _factor(row: Row, i: int, units: Units) -> float:
    """The factor on the line of a row's i-th non-zero."""
    gain = units.digest.gains[row.features[i]]
    value = row.values[i] * gain * row.stretch
    return np.sign(value) * gain if units.kind == _MANHATTAN else value * gain


@inner
def _bound_roughly(row: Row, units: Units, work: Work) -> bool:
    """Bound a row's distance to every unit by the codebook's bytes, if they can tell anything."""
    features, ladders, count, mass, base = row.features, units.digest.ladders, len(row.values), 0.0, 0.0
    for i in range(count):
        factor = _factor(row, i, units)
        mass, base = mass + abs(factor) * ladders[features[i], 1], base + factor * ladders[features[i], 0]
    if not (1e-200 < row.size < 1e200 and 1e-250 < mass < 1e250 and abs(base) < 1e250):
        return False
    factors, levels, sums, last = work.rough_factors, units.digest.levels, work.rough_overlaps, count - 1
    for i in range(count):
        factors[i] = _factor(row, i, units) * ladders[features[i], 1] * (1 / mass)
    for i in range(min(2 * _TOGETHER, count)):
        for start in range(0, len(sums), 64):
            prefetch(levels, (features[i], start))
    sums[:] = 0
    factors[count : last + _TOGETHER] = 0
    for a in range(0, count, _TOGETHER):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        of_a, of_b, of_c, of_d = levels[features[a]], levels[features[b]], levels[features[c]], levels[features[d]]
        on_a, on_b, on_c, on_d = factors[a], factors[a + 1], factors[a + 2], factors[a + 3]
        for i in range(a + 2 * _TOGETHER, min(a + 3 * _TOGETHER, count)):
            for start in range(0, len(sums), 64):
                prefetch(levels, (features[i], start))
        for start in range(0, len(sums), LANES):
            total = fma(from_unsigned(load(of_a, start)), on_a, load(sums, start))
            total = fma(from_unsigned(load(of_b, start)), on_b, total)
            total = fma(from_unsigned(load(of_c, start)), on_c, total)
            store(sums, start, fma(from_unsigned(load(of_d, start)), on_d, total))
    # Half a step for each value, and float32's rounding of sums that reach 255.
    slack = mass * (0.5 + (count + 16) * 2.0**-15)
    _set_bounds(sums, mass, base, slack, (count + 16) * 2.0**-48, row.size, units, work)
    return True


@inner
def _bound(row: Row, units: Units, work: Work) -> None:
    """Bound a row's distance to every unit, as closely as the codebook's type allows."""
    count, size, mass, least = len(row.values), row.size, 0.0, np.inf
    for i in range(count):
        factor = abs(_factor(row, i, units))
        mass, least = mass + factor, min(least, factor) if factor else least
    if size == 0 and mass == 0 and units.kind <= _MANHATTAN:
        work.overlaps[:] = 0
        _set_bounds(work.overlaps, 0.0, 0.0, 0.0, 2.0**-48, size, units, work)
    elif 1e-200 < size < 1e200 and 1e-300 < mass < 1e300 and least > 1e-30 * mass:
        # Factors that add up to a half keep the overlaps within the range of the codebook's type.
        for i in range(count):
            work.factors[i] = _factor(row, i, units) * (0.5 / mass)
        _overlap(row.features, row.values, units, work)
        slack, error = (count + 16) * units.underflow * 2 * mass, (count + 16) * units.rounding
        _set_bounds(work.overlaps, 2 * mass, 0.0, slack, error, size, units, work)
    else:
        work.lower[:], work.upper[:] = -np.inf, np.inf


@inner
def _set_bounds(
    sums: np.ndarray, factor: float, base: float, slack: float, error: float, size: float, units: Units, work: Work
) -> None:
    """The overlaps are ``base + factor * sums``, give or take `slack`, and `error` times the most they could be."""
    lower, upper, sizes, inverses = work.lower, work.upper, units.digest.sizes, units.inverse_lengths
    most, least, n_units = base + slack, base - slack, np.uintp(len(sums))
    if units.kind == _COSINE:
        per_length = 1 / np.sqrt(size)
        for unit in range(n_units):
            overlap, per_lengths = sums[unit] * factor, per_length * inverses[unit]
            lower[unit] = 1 - error - (overlap + most) * per_lengths
            upper[unit] = 1 + error - (overlap + least) * per_lengths
    elif units.kind == _TANIMOTO:
        for unit in range(n_units):
            overlap, both = sums[unit] * factor, size + sizes[unit]
            high, low = min(overlap + most, both / 2), min(overlap + least, both / 2)
            lower[unit], upper[unit] = 1 - 4 * error - high / (both - high), 1 + 4 * error - low / (both - low)
    else:
        for unit in range(n_units):
            overlap, both = sums[unit] * factor, size + sizes[unit]
            lower[unit] = both * (1 - error) - 2 * (overlap + most)
            upper[unit] = both * (1 + error) - 2 * (overlap + least)
    lower[units.n_units :] = upper[units.n_units :] = np.inf


@inner
def _overlap(features: np.ndarray, values: np.ndarray, units: Units, work: Work) -> None:
    lines, factors, sums, last = units.lines, work.factors, work.overlaps, len(values) - 1
    sums[:] = 0
    factors[last + 1 : last + _TOGETHER] = 0
    for a in range(0, len(values), _TOGETHER):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        line_a, line_b, line_c, line_d = lines[features[a]], lines[features[b]], lines[features[c]], lines[features[d]]
        on_a, on_b, on_c, on_d = factors[a], factors[a + 1], factors[a + 2], factors[a + 3]
        if units.kind == _MANHATTAN:
            at_a, at_b, at_c, at_d = values[a], values[b], values[c], values[d]
            for start in range(0, len(sums), LANES):
                total = fma(_shared(load(line_a, start), at_a), on_a, load(sums, start))
                total = fma(_shared(load(line_b, start), at_b), on_b, total)
                total = fma(_shared(load(line_c, start), at_c), on_c, total)
                store(sums, start, fma(_shared(load(line_d, start), at_d), on_d, total))
        else:
            for start in range(0, len(sums), LANES):
                total = fma(load(line_b, start), on_b, fma(load(line_a, start), on_a, load(sums, start)))
                store(sums, start, fma(load(line_d, start), on_d, fma(load(line_c, start), on_c, total)))


@inlined
def _shared(units: Any, value: float) -> Any:
    """The units' values, kept between 0 and the row's. ``|x - w| = |x| + |w| - 2 * |that|``."""
    return minimum(maximum(units, min(value, 0.0)), max(value, 0.0))


@inner
def _reach(work: Work, k: int) -> float:
    """A distance within which at least `k` units lie."""
    if k > LANES:
        return np.inf
    minima = load(work.upper, 0)
    for start in range(LANES, len(work.upper), LANES):
        minima = minimum(load(work.upper, start), minima)
    return within_lanes(minima, k)


@inner
def _exact(row: Row, units: Units, unit: int) -> float:
    (features, values, size, stretch), kind, gains, lines = row, units.kind, units.digest.gains, units.lines
    high, low = units.digest.sizes[unit], units.digest.remainders[unit]
    whole, of_row, of_unit = high, 1.0, 1.0
    if kind >= _COSINE:
        product = 0.0
        for i in range(len(values)):
            product += values[i] * gains[features[i]] * stretch * (lines[features[i], unit] * gains[features[i]])
        if kind == _TANIMOTO:
            value = 1 - product / (size + whole - product) if size + whole else 0.0
        else:
            of_row, of_unit = stretch / np.sqrt(size), 1 / np.sqrt(whole)
            value = 1 - product / np.sqrt(size) * of_unit if whole else 1.0
        if value > 1e-4 or size + whole == 0:  # a smaller one has cancelled, and is formed from differences
            return value

    apart = 0.0
    for i in range(len(values)):
        held, gain = lines[features[i], unit], gains[features[i]]
        apart += _term((values[i] * of_row - held * of_unit) * gain, kind)
        term = _term(held * gain, kind)
        after = high - term
        taken = high - after
        high, low = after, low + ((high - (after + taken)) + (taken - term))
    rest, on_rest = high + low, of_unit * of_unit
    if apart + rest * on_rest < 1e-20 * whole * on_rest:  # too little is left of the size even for two floats
        rest, i = 0.0, 0
        for feature in range(len(lines)):
            if i < len(features) and features[i] == feature:
                i += 1
            else:
                rest += _term(lines[feature, unit] * gains[feature], kind)
    apart += max(rest, 0.0) * on_rest
    if kind == _TANIMOTO:
        return 2 * apart / (apart + size + whole)
    return apart / 2 if kind == _COSINE else apart
