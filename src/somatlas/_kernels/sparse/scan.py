"""The nearest units of sparse rows.

Every metric here follows from the row's size, the unit's size and their *overlap*, a sum over the row's non-zeros: of
products, or for Manhattan's of the stretch that the two values share on their way from zero. Overlaps in the codebook's
own precision rule out every unit that rounding cannot make the nearest. Float64 differences decide among the rest.
"""

from typing import Any, NamedTuple

import numpy as np

from somatlas._kernels.jit import inlined, inner, kernel
from somatlas._kernels.sparse.columns import Sizes
from somatlas._kernels.vectors import LANES, aligned_empty, bits, first_bit, fma, load, maximum, minimum, store

KINDS = ("euclidean", "manhattan", "cosine", "tanimoto")
_EUCLIDEAN, _MANHATTAN, _COSINE, _TANIMOTO = range(4)
_TOGETHER = 4  # non-zeros whose lines are added in one sweep


class Units(NamedTuple):
    kind: int  # its place in KINDS
    n_units: int
    lines: np.ndarray
    sizes: Sizes
    inverse_lengths: np.ndarray  # 0 for a unit of zeros
    greatest_inverse: float
    rounding: float  # of the lines' type
    underflow: float


class Work(NamedTuple):
    """One thread's scratch space."""

    factors: np.ndarray  # on the line of each of a row's non-zeros
    overlaps: np.ndarray
    lower: np.ndarray  # bounds on the units' distances, which are squared if they are Euclidean
    upper: np.ndarray
    lanes: np.ndarray


def new_work(lines: np.ndarray, longest_row: int) -> Work:
    shape, dtype = lines.shape[1:], lines.dtype.type
    lower, upper = aligned_empty((2, *shape), np.float64)
    return Work(np.empty(longest_row + _TOGETHER, dtype), aligned_empty(shape, dtype), lower, upper, np.empty(LANES))


@kernel
def nearest(
    starts: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    units: Units,
    work: Work,
    found: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Write each row's k nearest units, nearest first, and their distances; -1 and NaN if it cannot be placed."""
    k = found.shape[1]
    for row in range(len(found)):
        own, held = features[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]]
        best, near, count = found[row], distances[row], 0
        best[:], near[:] = -1, np.nan
        size, stretch = _bound(own, held, units, work)
        if units.kind == _COSINE and size == 0:
            continue
        reach = _reach(work, k)
        for first in range(0, units.n_units, LANES):
            rivals = bits(load(work.lower, first) <= reach)
            while rivals:
                unit = first + first_bit(rivals)
                rivals &= rivals - 1
                if unit >= units.n_units or (count >= k and work.lower[unit] >= near[k - 1]):
                    continue
                value = _exact(own, held, size, stretch, units, unit)
                if count < k or value < near[k - 1]:
                    place, count = min(count, k - 1), count + 1
                    while place and value < near[place - 1]:
                        best[place], near[place] = best[place - 1], near[place - 1]
                        place -= 1
                    best[place], near[place] = unit, value
        for place in range(k):
            near[place] = _finished(near[place], units)


@kernel
def all_distances(
    starts: np.ndarray, features: np.ndarray, values: np.ndarray, units: Units, work: Work, out: np.ndarray
) -> None:
    for row in range(len(out)):
        own, held = features[starts[row] : starts[row + 1]], values[starts[row] : starts[row + 1]]
        size, stretch = _bound(own, held, units, work)
        if units.kind == _COSINE and size == 0:
            out[row] = np.nan
            continue
        for unit in range(units.n_units):
            lower, upper = work.lower[unit], work.upper[unit]
            tight = upper - lower <= 1e-10 * lower
            value = (lower + upper) / 2 if tight else _exact(own, held, size, stretch, units, unit)
            out[row, unit] = _finished(value, units)


@inlined
def _finished(value: float, units: Units) -> float:
    if units.kind == _EUCLIDEAN:
        return np.sqrt(value) / units.sizes.scale
    return value / units.sizes.scale if units.kind == _MANHATTAN else value


@inlined
def _term(value: float, kind: int) -> float:
    return abs(value) if kind == _MANHATTAN else value * value


@inner
def _bound(features: np.ndarray, values: np.ndarray, units: Units, work: Work) -> tuple[float, float]:
    """Bound a row's distance to every unit. Returns its size, and the factor on its values, which is the cosine's."""
    kind, gains, count, stretch = units.kind, units.sizes.gains, len(values), 1.0
    if kind == _COSINE:
        largest = 1e-300
        for i in range(count):
            largest = max(largest, abs(values[i] * gains[features[i]]))
        stretch = 1 / largest
    size, mass, least = 0.0, 0.0, np.inf
    for i in range(count):
        gain = gains[features[i]]
        value = values[i] * gain * stretch
        factor = abs(_factor(value, gain, kind))
        size, mass, least = size + _term(value, kind), mass + factor, min(least, factor) if factor else least

    lower, upper, overlaps, sizes = work.lower, work.upper, work.overlaps, units.sizes.high
    n_units = np.uintp(len(sizes))
    if size == 0 and mass == 0 and kind <= _MANHATTAN:
        for unit in range(n_units):
            lower[unit], upper[unit] = sizes[unit] * (1 - 1e-9), sizes[unit] * (1 + 1e-9)
    elif not (1e-200 < size < 1e200 and 1e-300 < mass < 1e300 and least > 1e-30 * mass):
        lower[:], upper[:] = -np.inf, np.inf
    else:
        # Factors that add up to a half keep the overlaps within the range of the codebook's type.
        for i in range(count):
            gain = gains[features[i]]
            work.factors[i] = _factor(values[i] * gain * stretch, gain, kind) * (0.5 / mass)
        _overlap(features, values, units, work)
        back, inverses = 2 * mass, units.inverse_lengths
        lost = back * units.underflow * (1 / size if kind == _MANHATTAN else units.greatest_inverse / np.sqrt(size))
        error = (count + 16) * (units.rounding + 4 * lost)
        if kind == _COSINE:
            back /= np.sqrt(size)
            for unit in range(n_units):
                value = 1 - overlaps[unit] * back * inverses[unit]
                lower[unit], upper[unit] = value - error, value + error
        elif kind == _TANIMOTO:
            for unit in range(n_units):
                value = 1 - overlaps[unit] * back / (size + sizes[unit] - overlaps[unit] * back)
                lower[unit], upper[unit] = value - 4 * error, value + 4 * error
        else:
            for unit in range(n_units):
                both = size + sizes[unit]
                value = both - overlaps[unit] * (2 * back)
                lower[unit], upper[unit] = value - error * both, value + error * both
    upper[units.n_units :] = np.inf
    return size, stretch


@inlined
def _factor(value: float, gain: float, kind: int) -> float:
    return np.sign(value) * gain if kind == _MANHATTAN else value * gain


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
    least, lanes = load(work.upper, 0), work.lanes
    for start in range(LANES, len(work.upper), LANES):
        least = minimum(load(work.upper, start), least)
    store(lanes, 0, least)
    for _ in range(k):
        place = 0
        for lane in range(1, LANES):
            place = lane if lanes[lane] < lanes[place] else place
        reach, lanes[place] = lanes[place], np.inf
    return reach


@inner
def _exact(features: np.ndarray, values: np.ndarray, size: float, stretch: float, units: Units, unit: int) -> float:
    kind, gains, lines = units.kind, units.sizes.gains, units.lines
    high, low = units.sizes.high[unit], units.sizes.low[unit]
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
