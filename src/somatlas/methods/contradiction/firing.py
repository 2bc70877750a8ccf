"""How the units fire for a row under contradiction resolution.

A row comes as a line of *scores*, one for each unit and padded to whole vectors: the logarithms of the
self-evaluations v, up to a constant. The outer-evaluation z spreads the v of the row's few winners over the grid, and
the optimal firing is z * v, normalized.

Every v is taken relative to the largest that matters, so no spread makes them all underflow. Where the grid's own
Gaussian does, z is summed again in logarithms.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from somatlas._core.simd.exponential import LEAST_EXPONENT, exp
from somatlas._core.simd.jit import inlined, inner, kernel
from somatlas._core.simd.vectors import (
    HAS_AVX512,
    LANES,
    aligned_empty,
    bits,
    compress,
    count_bits,
    fma,
    load,
    load_bundle,
    maximum,
    minimum,
    padded,
    store,
    total,
    where,
    zeros_like,
)
from somatlas.grid import Grid

_FAINT = 1e-150  # terms that underflowed cannot matter beside a sum above this
_LEAST_SHARE = 1e-290  # smaller ones become 0, as their products would be subnormal, and slow
_OWN, _ALIKE, _TO_ODD, _TO_EVEN = range(4)  # how a grid row lies to a winner's
_STRIDE = 2 * LANES
_BUNDLE = 4 if HAS_AVX512 else 2  # as many sums as the registers hold


class Coupling(NamedTuple):
    """The Gaussian between units, as its two factors, each for every step from 1 - size to size - 1."""

    down: np.ndarray
    across: np.ndarray  # a line for each way in which rows lie to each other
    log_down: np.ndarray
    log_across: np.ndarray
    n_rows: int
    n_cols: int
    n_winners: int
    include_self: bool

    @classmethod
    def of(cls, grid: Grid, radius: float, n_winners: int, include_self: bool) -> "Coupling":
        include_self = include_self or grid.n_units == 1  # which has no other unit to ask
        (down, (alike, to_odd)), (n_rows, n_cols) = grid.separations, grid.shape
        factor = -0.5 / min(max(radius, 1e-100), 1e100) ** 2
        log_down, log_across = factor * down**2, np.full((4, len(alike) + _STRIDE), -np.inf)
        log_across[:, : len(alike)] = factor * np.stack([alike, alike, to_odd, to_odd[::-1]]) ** 2
        if not include_self:
            log_across[_OWN, n_cols - 1] = -np.inf
        down, across = (np.where(logs > LEAST_EXPONENT, np.exp(logs), 0) for logs in (log_down, log_across))
        return cls(down, across, log_down, log_across, n_rows, n_cols, n_winners, include_self)


class Work(NamedTuple):
    """One thread's scratch space."""

    order: np.ndarray  # 0, 1, 2, ...
    homes: np.ndarray  # each unit's grid row
    listed: np.ndarray  # the units that may be among the winners
    values: np.ndarray  # and their scores
    winners: np.ndarray  # best first; the second best is there even if only one counts
    own: np.ndarray  # each unit's v
    outer: np.ndarray  # and its z
    slots: np.ndarray  # for each grid row that holds a winner, its place in `sources`, and -1 for the others
    sources: np.ndarray
    spread: np.ndarray  # for each source, its winners spread along it, along a like row and along another; then zeros


def new_work(coupling: Coupling) -> Work:
    n_rows, n_cols = coupling.n_rows, coupling.n_cols
    length, n_sources = padded(n_rows * n_cols) + _STRIDE, min(n_rows, coupling.n_winners)
    order = np.arange(length, dtype=np.uint32)
    work = Work(
        order=order,
        homes=order // np.uint32(n_cols),
        listed=np.empty(length, np.uint32),
        values=aligned_empty((length,), np.float64),
        winners=np.empty(length, np.uint32),
        own=aligned_empty((length,), np.float64),
        outer=aligned_empty((length,), np.float64),
        slots=np.full(n_rows, -1),
        sources=np.empty(n_sources, np.intp),
        spread=aligned_empty((n_sources + 1, 3, -(-n_cols // _STRIDE) * _STRIDE), np.float64),
    )
    work.outer[:] = work.spread[-1] = 0
    return work


@inlined
def _count_above(values: np.ndarray, count: int, value: float) -> int:
    above = 0
    for start in range(0, count, LANES):
        above += LANES - count_bits(bits(load(values, start) <= value))
    return above


@inlined
def _rank(scores: np.ndarray, n_units: int, count: int, work: Work) -> None:
    """List the `count` best units in order. Ties go to the lowest. Ranks are counted, which takes no branches."""
    values, listed, winners = work.values, work.listed, work.winners
    # The units are dealt into heaps. As many units reach the count-th best of the heaps' own best, and few more.
    n_heaps, floor = -(-(count + count // 2) // LANES) * LANES, -np.inf
    if 2 * n_heaps <= n_units:
        for first in range(0, n_heaps, LANES):
            best = load(scores, first)
            for start in range(first + n_heaps, n_units, n_heaps):
                best = maximum(load(scores, start), best)
            store(values, first, best)
        floor = np.inf
        for heap in range(np.uintp(n_heaps)):
            floor = min(floor, values[heap] if _count_above(values, n_heaps, values[heap]) < count else np.inf)
    n_listed = 0
    for start in range(0, n_units, LANES):
        reaching = load(scores, start) * -1.0 <= -floor
        store(listed, n_listed, compress(reaching, load(work.order, start)))
        n_listed += count_bits(bits(reaching))
    n_listed = min(n_listed, n_units)
    for place in range(np.uintp(n_listed)):
        values[place], winners[place] = scores[listed[place]], n_units
    store(values, n_listed, -np.inf)
    for place in range(np.uintp(n_listed)):
        rank = np.uintp(_count_above(values, n_listed, values[place]))
        while winners[rank] != n_units:
            rank += np.uintp(1)
        winners[rank] = listed[place]


@inner
def _list_all(scores: np.ndarray, n_units: int, work: Work) -> None:
    """Follow the two best units with all the others, in any order."""
    place = 2
    for unit in range(n_units):
        work.winners[place] = unit
        place += (unit != work.winners[0]) & (unit != work.winners[1])


@inlined
def _lie(target: int, source: int) -> int:
    return _OWN if target == source else _TO_ODD + (source & 1) if (target ^ source) & 1 else _ALIKE


@inlined
def _spread(coupling: Coupling, work: Work, factor: float) -> None:
    """Write z, in which the best unit counts 1 and each other winner `factor` times its `own` value.

    The winners are spread along their grid rows, and then those few rows down the grid.
    """
    n_cols, across, spread, n_sources = coupling.n_cols, coupling.across, work.spread, 0
    for place in range(coupling.n_winners):
        unit = work.winners[place]
        row, value = np.intp(work.homes[unit]), factor * work.own[unit] if place else 1.0
        known = work.slots[np.uintp(row)]  # no branch on whether the row is new, as it could not be predicted
        fresh = known < 0
        into, before = np.uintp(known + fresh * (n_sources + 1)), known + fresh * len(spread)
        work.slots[np.uintp(row)], work.sources[into], n_sources = into, row, n_sources + fresh
        first = n_cols - 1 - (unit - row * n_cols)
        for start in range(0, n_cols, _STRIDE):
            for lie in range(3):
                pull = load_bundle(across, (lie + (row & 1) * (lie == _TO_ODD), first + start), 2)
                store(spread, (into, lie, start), fma(pull, value, load_bundle(spread, (before, lie, start), 2)))
    for slot in range(np.uintp(n_sources)):
        work.slots[np.uintp(work.sources[slot])] = -1

    for target in range(coupling.n_rows):
        for start in range(0, n_cols, _STRIDE):
            sums = zeros_like(load_bundle(across, 0, 2))
            for slot in range(np.uintp(n_sources)):
                steps = target - work.sources[slot]
                line = load_bundle(spread, (slot, (steps != 0) + (steps & 1), start), 2)
                sums = fma(line, coupling.down[np.uintp(steps + coupling.n_rows - 1)], sums)
            store(work.outer, target * n_cols + start, sums)  # what runs over is replaced by the next row
    store(work.outer, coupling.n_rows * n_cols, 0.0)


@inlined
def _steps(coupling: Coupling, work: Work, target: int, source: int) -> tuple[Any, tuple[Any, Any]]:
    """Where the two factors between two units lie in the tables."""
    to_row, from_row, n_cols = np.intp(work.homes[target]), np.intp(work.homes[source]), coupling.n_cols
    across = np.intp(target) - np.intp(source) - (to_row - from_row) * n_cols
    return np.uintp(to_row - from_row + coupling.n_rows - 1), (_lie(to_row, from_row), np.uintp(across + n_cols - 1))


@inner
def _log_outer(scores: np.ndarray, level: float, coupling: Coupling, work: Work, unit: int) -> float:
    """The logarithm of one unit's z, relative to the v of the score `level`."""
    largest, sums = -np.inf, 0.0
    for place in range(coupling.n_winners):
        down, across = _steps(coupling, work, unit, work.winners[place])
        term = scores[work.winners[place]] - level + coupling.log_down[down] + coupling.log_across[across]
        if term > largest:
            largest, sums = term, 1 + (sums * math.exp(largest - term) if largest > term - 40 else 0.0)
        elif term > largest - 40:
            sums += math.exp(term - largest)
    return largest + math.log(sums)


@inlined
def _evaluate(scores: np.ndarray, coupling: Coupling, work: Work) -> tuple[float, float]:
    """Fill in the winners, `own` and `outer`. Returns the best score, and that of the level at which `own` is 1.

    A unit that does not count itself is only as strong as its rival, so the level is then the second best score.
    """
    n_units = coupling.n_rows * coupling.n_cols
    scores[n_units:] = -np.inf
    everyone = coupling.n_winners == n_units
    _rank(scores, n_units, min(n_units, 2 if everyone else max(2, coupling.n_winners)), work)
    if everyone and n_units > 2:
        _list_all(scores, n_units, work)
    best, level = scores[work.winners[0]], scores[work.winners[0 if coupling.include_self else 1]]
    whole = n_units - n_units % (_BUNDLE * LANES)  # the steps of one exponential wait for each other
    for start in range(0, whole, _BUNDLE * LANES):
        store(work.own, start, exp(minimum(load_bundle(scores, start, _BUNDLE) - level, 0.0)))
    for start in range(whole, n_units, LANES):
        store(work.own, start, exp(minimum(load(scores, start) - level, 0.0)))
    _spread(coupling, work, math.exp(level - best))
    return best, level


@kernel
def fire(scores: np.ndarray, weights: np.ndarray, coupling: Coupling, work: Work, out: np.ndarray) -> None:
    """Replace each line of `scores` with the optimal firing, times the row's weight. Scores must be finite.

    `out` gets each row's best score, and the logarithm of its mean v under z, relative to the best v.
    """
    n_units, own, outer = coupling.n_rows * coupling.n_cols, work.own, work.outer
    for row in range(len(scores)):
        line = scores[row]
        if not weights[row] > 0:
            line[:], out[row] = 0.0, 0.0
            continue
        best, level = _evaluate(line, coupling, work)
        first, masses = work.winners[0], zeros_like(load(outer, 0))
        for start in range(0, n_units, LANES):
            masses = masses + load(outer, start)
        if not coupling.include_self:
            outer[first] = 0.0
            for place in range(1, coupling.n_winners):
                down, across = _steps(coupling, work, first, work.winners[place])
                outer[first] += coupling.down[down] * coupling.across[across] * own[work.winners[place]]
        sums = zeros_like(masses)
        for start in range(0, n_units, LANES):
            products = load(own, start) * load(outer, start)
            store(own, start, products)
            sums = sums + products
        mass, share = total(masses), total(sums)
        if share > _FAINT:
            log_mean = math.log(share / mass)
        else:
            share, log_mean = _fire_in_logs(line, best, level, coupling, work)
        factor = weights[row] / share
        for start in range(0, n_units, LANES):
            shares = load(own, start) * factor
            store(line, start, where(shares <= _LEAST_SHARE, 0.0, shares))
        out[row, 0], out[row, 1] = best, log_mean + level - best


@kernel
def fire_and_add(
    terms: np.ndarray,
    scaled: np.ndarray,
    factors: np.ndarray,
    weights: np.ndarray,
    coupling: Coupling,
    work: Work,
    scores: np.ndarray,
    out: np.ndarray,
    totals: np.ndarray,
) -> None:
    """`fire` on ``scaled @ factors``, as many rows at a time as `scores` holds, and add ``terms.T @ firing``.

    For a few terms, BLAS takes longer over the two products than they need.
    """
    for start in range(0, len(terms), len(scores)):
        stop = min(start + len(scores), len(terms))
        lines = scores[: stop - start]
        _multiply(scaled[start:stop], factors, lines, False)
        fire(lines, weights[start:stop], coupling, work, out[start:stop])
        _multiply(terms[start:stop].T, lines, totals, True)


@inlined
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, adding: bool) -> None:
    whole = out.shape[1] - out.shape[1] % (_BUNDLE * LANES)
    for start in range(0, whole, _BUNDLE * LANES):
        for row in range(np.uintp(len(left))):
            sums = load_bundle(out, (row, start), _BUNDLE)
            sums = sums if adding else zeros_like(sums)
            for k in range(np.uintp(len(right))):
                sums = fma(load_bundle(right, (k, start), _BUNDLE), left[row, k], sums)
            store(out, (row, start), sums)
    for start in range(whole, out.shape[1], LANES):
        for row in range(np.uintp(len(left))):
            rest = load(out, (row, start)) if adding else zeros_like(load(out, 0))
            for k in range(np.uintp(len(right))):
                rest = fma(load(right, (k, start)), left[row, k], rest)
            store(out, (row, start), rest)


@inner
def _fire_in_logs(scores: np.ndarray, best: float, level: float, coupling: Coupling, work: Work) -> tuple[float, float]:
    """Write z * v, up to a factor, into `own`. Returns their sum, and the logarithm of the mean v at the `level`."""
    n_units, first, own, outer = coupling.n_rows * coupling.n_cols, work.winners[0], work.own, work.outer
    largest = largest_outer = -np.inf
    for unit in range(n_units):
        log_z = _log_outer(scores, level if unit == first else best, coupling, work, unit)
        own[unit] = log_z + (0.0 if unit == first else scores[unit] - level)
        outer[unit] = log_z + (level - best if unit == first else 0.0)
        largest, largest_outer = max(largest, own[unit]), max(largest_outer, outer[unit])
    share = mass = 0.0
    for unit in range(n_units):
        own[unit] = math.exp(own[unit] - largest)
        share, mass = share + own[unit], mass + math.exp(outer[unit] - largest_outer)
    return share, math.log(share / mass) + largest - largest_outer


@kernel
def outer_evaluation(scores: np.ndarray, coupling: Coupling, work: Work, out: np.ndarray) -> None:
    """Write the logarithm of every unit's z for each line of `scores`, relative to the best v."""
    for row in range(len(scores)):
        best, _ = _evaluate(scores[row], coupling, work)
        for unit in range(out.shape[1]):
            z = work.outer[unit]
            out[row, unit] = math.log(z) if z > 1e-280 else _log_outer(scores[row], best, coupling, work, unit)
