"""Sites that serve weighted points, each from the nearest: what a move would gain, and where a site stands best.

Places lie in a flat space or on the unit sphere, where a distance is an arc. A chord is never longer than its arc, so
chords rule places out in both. The points are grouped in blocks that lie close together, and a move visits only the
blocks for which the old or the new place can be among the two nearest.
"""

import math
from typing import NamedTuple

import numpy as np

from somatlas._core.simd.jit import inlined, inner, kernel

# Of a site's points: their weight, their weighted distance, their number, and what they would lose without it.
LOAD, COST, COUNT, LOSS, _SCRATCH = range(5)
_MOST_STEPS = 8  # Weiszfeld's, between two searches


class Blocks(NamedTuple):
    """Distinct points with positive weights, block after block."""

    spherical: bool
    points: np.ndarray
    weights: np.ndarray
    bounds: np.ndarray  # (blocks + 1,)
    centres: np.ndarray
    radii: np.ndarray  # chords


class Service(NamedTuple):
    sites: np.ndarray
    near: np.ndarray  # (points, 2): the two nearest sites
    lengths: np.ndarray  # (points, 2): the distances to them
    reach: np.ndarray  # (blocks,): beyond this chord from the centre, a site is not among any point's two
    longest: np.ndarray  # (blocks,): the distance of the point that is served worst
    marked: np.ndarray  # (blocks,): those that the move in hand may change
    tallies: np.ndarray  # (5, sites)
    far: float  # more than any distance. It stands for the second nearest of a single site


class Leash(NamedTuple):
    """Where the sites may go."""

    homes: np.ndarray
    free: np.ndarray
    length: float


@inlined
def _square(first: np.ndarray, i: int, second: np.ndarray, j: int) -> float:
    total = 0.0
    for axis in range(np.uintp(first.shape[1])):
        total += (first[np.uintp(i), axis] - second[np.uintp(j), axis]) ** 2
    return total


@inlined
def _length(square: float, spherical: bool) -> float:
    chord = math.sqrt(square)
    return 2 * math.asin(min(1.0, chord / 2)) if spherical else chord


@inlined
def _reaches(blocks: Blocks, service: Service, block: int, places: np.ndarray, place: int) -> bool:
    return _square(blocks.centres, block, places, place) <= service.reach[block] ** 2


@inlined
def _count(service: Service, point: int, weight: float, sign: float) -> None:
    site, first, second = service.near[point, 0], service.lengths[point, 0], service.lengths[point, 1]
    service.tallies[LOAD, site] += sign * weight
    service.tallies[COST, site] += sign * weight * first
    service.tallies[COUNT, site] += sign
    service.tallies[LOSS, site] += sign * weight * (second - first)


@inlined
def _measure(blocks: Blocks, service: Service, block: int) -> None:
    first = second = 0.0
    for point in range(blocks.bounds[block], blocks.bounds[block + 1]):
        first, second = max(first, service.lengths[point, 0]), max(second, service.lengths[point, 1])
    service.longest[block], service.reach[block] = first, (blocks.radii[block] + second) * (1 + 1e-9)


@kernel
def tally(blocks: Blocks, service: Service) -> None:
    """Fill in `reach`, `longest` and the `tallies`, which are 0."""
    for point in range(len(blocks.points)):
        _count(service, point, blocks.weights[point], 1.0)
    for block in range(len(blocks.centres)):
        _measure(blocks, service, block)


@inlined
def _rank(service: Service, point: int, site: int, length: float) -> None:
    """Let `site` take its place among the point's two. Ties go to the lowest, as in the search."""
    near, lengths = service.near, service.lengths
    if length < lengths[point, 0] or (length == lengths[point, 0] and site < near[point, 0]):
        near[point, 1], lengths[point, 1] = near[point, 0], lengths[point, 0]
        near[point, 0], lengths[point, 0] = site, length
    elif length < lengths[point, 1] or (length == lengths[point, 1] and site < near[point, 1]):
        near[point, 1], lengths[point, 1] = site, length


@inner
def _mark(blocks: Blocks, service: Service, site: int, places: np.ndarray, place: int) -> None:
    for block in range(len(service.marked)):
        old, new = (
            _reaches(blocks, service, block, service.sites, site),
            _reaches(blocks, service, block, places, place),
        )
        service.marked[block] = old | new


@inner
def _move(blocks: Blocks, service: Service, site: int, places: np.ndarray, place: int) -> None:
    """Make the move whose blocks are marked."""
    sites, near, lengths = service.sites, service.near, service.lengths
    for axis in range(sites.shape[1]):
        sites[site, axis] = places[place, axis]
    for block in range(len(service.marked)):
        if not service.marked[block]:
            continue
        for point in range(blocks.bounds[block], blocks.bounds[block + 1]):
            square, served = _square(blocks.points, point, sites, site), site in (near[point, 0], near[point, 1])
            if not served and square > lengths[point, 1] ** 2 * (1 + 1e-9):
                continue
            _count(service, point, blocks.weights[point], -1.0)
            if served:
                lengths[point, 0] = lengths[point, 1] = service.far
            bound = np.inf
            for other in range(0 if served else site, len(sites) if served else site + 1):
                square = _square(blocks.points, point, sites, other)
                if square <= bound:
                    _rank(service, point, other, _length(square, blocks.spherical))
                    bound = lengths[point, 1] ** 2 * (1 + 1e-9)
            _count(service, point, blocks.weights[point], 1.0)
        _measure(blocks, service, block)


@kernel
def try_places(
    blocks: Blocks,
    service: Service,
    leash: Leash,
    places: np.ndarray,
    worthwhile: float,
    gains: np.ndarray,
) -> None:
    """For each of `places`, the most that a site would gain by going there. It goes if that is `worthwhile`.

    One pass over the points near a place prices its exchange with every site at once.
    """
    losses = service.tallies[_SCRATCH]
    for place in range(len(places)):
        for site in range(len(losses)):
            losses[site] = service.tallies[LOSS, site]
        shared = 0.0
        for block in range(len(service.reach)):
            if _reaches(blocks, service, block, places, place):
                for point in range(np.uintp(blocks.bounds[block]), np.uintp(blocks.bounds[block + 1])):
                    square, second = _square(blocks.points, point, places, place), service.lengths[point, 1]
                    if square < second * second:
                        length, first = min(_length(square, blocks.spherical), second), service.lengths[point, 0]
                        shared += blocks.weights[point] * max(first - length, 0.0)
                        losses[np.uintp(service.near[point, 0])] -= blocks.weights[point] * (
                            second - max(length, first)
                        )
        taker, least = -1, np.inf
        for site in range(len(losses)):
            if losses[site] < least and leash.free[site]:
                away = _length(_square(leash.homes, site, places, place), blocks.spherical)
                if away <= leash.length * (1 + 1e-10):
                    taker, least = site, losses[site]
        gains[place] = shared - least
        if gains[place] > worthwhile:
            _mark(blocks, service, taker, places, place)
            _move(blocks, service, taker, places, place)


@inner
def _price(blocks: Blocks, service: Service, block: int, ends: np.ndarray, sign: float, gains: np.ndarray) -> None:
    """Add what each site would gain in one block, by going alone to its place in `ends`."""
    for site in range(len(ends)):
        if gains[site] == -np.inf:
            continue
        if _reaches(blocks, service, block, ends, site) | _reaches(blocks, service, block, service.sites, site):
            gain = 0.0
            for point in range(np.uintp(blocks.bounds[block]), np.uintp(blocks.bounds[block + 1])):
                first, square = service.lengths[point, 0], _square(blocks.points, point, ends, site)
                length = service.lengths[point, 1] if service.near[point, 0] == site else first
                if square < length * length:
                    length = min(length, _length(square, blocks.spherical))
                gain += blocks.weights[point] * (first - length)
            gains[site] += sign * gain


@kernel
def price_moves(blocks: Blocks, service: Service, some: np.ndarray, ends: np.ndarray, gains: np.ndarray) -> None:
    """Add what each site's move to `ends` gains in `some` blocks. A gain of minus infinity marks one that stays."""
    for block in some:
        _price(blocks, service, block, ends, 1.0, gains)


@kernel
def make_move(blocks: Blocks, service: Service, ends: np.ndarray, site: int, gains: np.ndarray) -> None:
    """Move `site` to its place in `ends`, and bring the `gains` of the other moves up to date."""
    _mark(blocks, service, site, ends, site)
    for block in range(len(service.marked)):
        if service.marked[block]:
            _price(blocks, service, block, ends, -1.0, gains)
    _move(blocks, service, site, ends, site)
    for block in range(len(service.marked)):
        if service.marked[block]:
            _price(blocks, service, block, ends, 1.0, gains)


@inner
def _normalize(places: np.ndarray, place: int) -> None:
    size = 0.0
    for axis in range(places.shape[1]):
        size += places[place, axis] ** 2
    for axis in range(places.shape[1]):
        places[place, axis] /= math.sqrt(size)


@inner
def _rein_in(places: np.ndarray, place: int, homes: np.ndarray, home: int, length: float, spherical: bool) -> bool:
    """Draw a place back towards its home until it is within `length`. Returns whether it had to."""
    square = _square(places, place, homes, home)
    away = _length(square, spherical)
    if away <= length:
        return False
    share, fall = length / away, 0.0
    if spherical:
        share = math.sin(length) / math.sin(away) if square < 4 - 1e-9 else 0.0  # no one way leads to the antipode
        fall = share and share * square / 2 - 2 * math.sin(length / 2) ** 2
    for axis in range(places.shape[1]):
        places[place, axis] = homes[home, axis] + (
            share * (places[place, axis] - homes[home, axis]) + fall * homes[home, axis]
        )
    return True


@kernel
def rein_in(places: np.ndarray, homes: np.ndarray, length: float, spherical: bool) -> None:
    """Draw each of `places` back to within `length` of its one of `homes`."""
    for place in range(len(places)):
        _rein_in(places, place, homes, place, length, spherical)


@inlined
def _add_direction(blocks: Blocks, point: int, work: np.ndarray, row: int, square: float, factor: float) -> None:
    """Add `factor` times the direction from the site in ``work[0]`` to a point, along the sphere if there is one."""
    bend = square / 2 if blocks.spherical else 0.0
    factor /= math.sqrt(max(square * (1 - bend / 2), 1e-20 * square))
    for axis in range(np.uintp(work.shape[1])):
        work[row, axis] += factor * (blocks.points[point, axis] - work[0, axis] + bend * work[0, axis])


@inner
def _step(blocks: Blocks, members: np.ndarray, leash: Leash, site: int, work: np.ndarray) -> float:
    """From ``work[0]`` to a better place for the `members` in ``work[1]``. Returns their harmonic mean distance.

    Weiszfeld's step bounds each distance by a parabola. The point that draws hardest keeps its true cone instead, so
    the site can stand on it, land on it exactly, and leave it.
    """
    points, weights, n_axes = blocks.points, blocks.weights, work.shape[1]
    anchor, strongest = members[0], -1.0
    for point in members:
        square = _square(points, point, work, 0)
        draw = weights[point] / math.sqrt(square) if square else np.inf
        if draw > strongest:
            anchor, strongest = point, draw
    for axis in range(n_axes):
        work[2, axis] = work[3, axis] = 0.0
    stiffness = load = 0.0
    for point in members:
        square = _square(points, point, work, 0)
        if point != anchor and square:
            stiffness, load = stiffness + weights[point] / math.sqrt(square), load + weights[point]
            _add_direction(blocks, point, work, 2, square, weights[point])
    square = _square(points, anchor, work, 0)
    if square:
        _add_direction(blocks, anchor, work, 3, square, _length(square, blocks.spherical))
    force = 0.0  # of the others, on a site at the anchor
    for axis in range(n_axes):
        force += (work[2, axis] - stiffness * work[3, axis]) ** 2
    share = 1 - weights[anchor] / math.sqrt(force) if force else 0.0
    for attempt in range(2):
        for axis in range(n_axes):
            pull, offset = work[2, axis], work[3, axis]
            if attempt:  # only a parabola's best place on the leash is the one nearest to its best place of all
                work[1, axis] = work[0, axis] + (pull + strongest * offset) / (stiffness + strongest)
            elif share > 0:
                work[1, axis] = work[0, axis] + offset + share * (pull / stiffness - offset)
            else:
                work[1, axis] = points[anchor, axis]
        if blocks.spherical and (attempt or share > 0):
            _normalize(work, 1)
        if not _rein_in(work, 1, leash.homes, site, leash.length, blocks.spherical) or len(members) == 1 or not square:
            break
    return load / stiffness if stiffness else 0.0


@kernel
def step_to_medians(
    blocks: Blocks,
    listed: np.ndarray,
    bounds: np.ndarray,
    movers: np.ndarray,
    leash: Leash,
    tolerance: float,
    sites: np.ndarray,
    work: np.ndarray,
) -> None:
    """Move each of the sites `movers` towards the median of its points, ``listed[bounds[site] : bounds[site + 1]]``."""
    for site in movers:
        for _ in range(_MOST_STEPS):
            for axis in range(sites.shape[1]):
                work[0, axis] = sites[site, axis]
            size = _step(blocks, listed[bounds[site] : bounds[site + 1]], leash, site, work)
            for axis in range(sites.shape[1]):
                sites[site, axis] = work[1, axis]
            if _square(work, 0, work, 1) <= tolerance * size**2:  # about the share that the step has gained
                break
