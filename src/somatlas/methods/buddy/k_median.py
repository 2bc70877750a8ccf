"""Kernels for the weighted k-median problem: swap gains, the gains of planned moves, and Weiszfeld steps.

Each demand point is served by its nearest site, and the cost is the weighted sum of those distances. With each point's
two nearest sites on record, the gain of moving one site follows without a new search.

The points lie in blocks, each within a ball. A block's *pruning radius* is the ball's radius plus the longest distance
from one of its points to that point's second-nearest site. By the triangle inequality, a site beyond it is not among
the two nearest of any point in the block, so the block is skipped.

A *chord* is the straight line between two positions. In a flat space it is the distance. On the sphere the distance is
the arc, which is never shorter, so chords prune safely there too. `polish` is the search that calls these kernels.
"""

import math
from typing import NamedTuple

import numpy as np

from somatlas._core.simd.jit import inlined, inner, kernel

_MAX_WEISZFELD_STEPS = 8  # between two allocations of the points
_WIDEN = 1 + 1e-9  # the factor on every pruning bound, so that rounding prunes nothing that matters


class PointBlocks(NamedTuple):
    """The demand. Block b is ``points[bounds[b] : bounds[b + 1]]``."""

    spherical: bool
    points: np.ndarray  # (n_points, n_axes)
    weights: np.ndarray  # (n_points,)
    bounds: np.ndarray  # (n_blocks + 1,)
    centres: np.ndarray  # (n_blocks, n_axes)
    radii: np.ndarray  # (n_blocks,), as chords


class Assignment(NamedTuple):
    """Which sites serve which points. The kernels keep all of it up to date as they move a site."""

    sites: np.ndarray  # (n_sites, n_axes)
    nearest: np.ndarray  # (n_points, 2): the nearest and the second-nearest site
    distances: np.ndarray  # (n_points, 2): to those
    ceiling: float  # a number above any distance, which serves as the distance to a site that is not there
    affected: np.ndarray  # (n_blocks,): whether the current move can change the block
    loads: np.ndarray  # (n_sites,): the weight of each site's points
    costs: np.ndarray  # (n_sites,): their weighted distance
    counts: np.ndarray  # (n_sites,): their number
    removal_losses: np.ndarray  # (n_sites,): the rise in cost if they went to their second-nearest sites
    pruning_radii: np.ndarray  # (n_blocks,): see the module's docstring
    max_distances: np.ndarray  # (n_blocks,): the longest distance from a point to its nearest site


class MoveLimits(NamedTuple):
    """Where the sites may go."""

    origins: np.ndarray  # (n_sites, n_axes): where they stand before any move
    movable: np.ndarray  # (n_sites,), a mask
    max_move: float  # from the origin


@inlined
def _sq_chord(first: np.ndarray, second: np.ndarray) -> float:
    total = 0.0
    for axis in range(np.uintp(len(first))):
        total += (first[axis] - second[axis]) ** 2
    return total


@inlined
def _to_distance(sq_chord: float, spherical: bool) -> float:
    chord = math.sqrt(sq_chord)
    return 2 * math.asin(min(1.0, chord / 2)) if spherical else chord


@inlined
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@inlined
def _can_affect(blocks: PointBlocks, state: Assignment, block: int, position: np.ndarray) -> bool:
    return _sq_chord(blocks.centres[np.uintp(block)], position) <= state.pruning_radii[block] ** 2


@inlined
def _add_to_totals(state: Assignment, point: int, weight: float, sign: float) -> None:
    """Add a point to the totals of its site, or with a `sign` of -1 take it out."""
    site, first, second = state.nearest[point, 0], state.distances[point, 0], state.distances[point, 1]
    state.loads[site] += sign * weight
    state.costs[site] += sign * weight * first
    state.counts[site] += sign
    state.removal_losses[site] += sign * weight * (second - first)


@inlined
def _update_block(blocks: PointBlocks, state: Assignment, block: int) -> None:
    """Recompute a block's `max_distances` and `pruning_radii` from its points' distances."""
    first = second = 0.0
    for point in range(blocks.bounds[block], blocks.bounds[block + 1]):
        first, second = max(first, state.distances[point, 0]), max(second, state.distances[point, 1])
    state.max_distances[block] = first
    state.pruning_radii[block] = (blocks.radii[block] + second) * _WIDEN


@kernel
def fill_totals(blocks: PointBlocks, state: Assignment) -> None:
    """Compute the figures of each site, which start at 0, and of each block from `nearest` and `distances`."""
    for point in range(len(blocks.points)):
        _add_to_totals(state, point, blocks.weights[point], 1.0)
    for block in range(len(blocks.centres)):
        _update_block(blocks, state, block)


@inlined
def _push_site(state: Assignment, point: int, site: int, distance: float) -> None:
    """Enter `site` among the point's two nearest, if it belongs there. Ties go to the lowest index."""
    nearest, distances = state.nearest, state.distances
    if (distance, site) < (distances[point, 0], nearest[point, 0]):
        nearest[point, 1], distances[point, 1] = nearest[point, 0], distances[point, 0]
        nearest[point, 0], distances[point, 0] = site, distance
    elif (distance, site) < (distances[point, 1], nearest[point, 1]):
        nearest[point, 1], distances[point, 1] = site, distance


@inner
def _mark_affected(blocks: PointBlocks, state: Assignment, site: int, target: np.ndarray) -> None:
    """Mark the blocks that have `site` within their pruning radius, where it is or at `target`."""
    for block in range(len(state.affected)):
        by_leaving = _can_affect(blocks, state, block, state.sites[site])
        state.affected[block] = by_leaving | _can_affect(blocks, state, block, target)


@inner
def _move_site(blocks: PointBlocks, state: Assignment, site: int, target: np.ndarray) -> None:
    """Put `site` at `target`, and reassign the points of the blocks that `_mark_affected` has marked."""
    sites, distances = state.sites, state.distances
    _copy(target, sites[site])
    for block in range(len(state.affected)):
        if not state.affected[block]:
            continue
        for point in range(np.uintp(blocks.bounds[block]), np.uintp(blocks.bounds[block + 1])):
            position = blocks.points[point]
            was_near = site in (state.nearest[point, 0], state.nearest[point, 1])
            if not was_near and _sq_chord(position, target) > distances[point, 1] ** 2 * _WIDEN:
                continue
            _add_to_totals(state, point, blocks.weights[point], -1.0)
            if was_near:  # the point has lost one of its two, so all sites are searched, and not just the moved one
                distances[point, 0] = distances[point, 1] = state.ceiling
            bound = np.inf
            for other in range(0 if was_near else site, len(sites) if was_near else site + 1):
                sq_chord = _sq_chord(position, sites[np.uintp(other)])
                if sq_chord <= bound:
                    _push_site(state, point, other, _to_distance(sq_chord, blocks.spherical))
                    bound = distances[point, 1] ** 2 * _WIDEN
            _add_to_totals(state, point, blocks.weights[point], 1.0)
        _update_block(blocks, state, block)


@kernel
def try_swaps(
    blocks: PointBlocks,
    state: Assignment,
    limits: MoveLimits,
    candidates: np.ndarray,
    min_gain: float,
    losses: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Write the best swap gain of each of the `candidates`, (n, n_axes), and make at once a swap above `min_gain`.

    A swap closes one site and opens it at the candidate. As in FastPAM, one pass evaluates that for all sites. With a
    point's distances d1 and d2 to its two sites, and d to the candidate, opening gains it max(d1 - d, 0) whichever site
    closes, and closing its own site loses it min(max(d, d1), d2) - d1. That loss is in `removal_losses` already, except
    where d < d2. `losses`, (n_sites,), is scratch space.
    """
    for i in range(len(candidates)):
        candidate, opening_gain = candidates[i], 0.0
        _copy(state.removal_losses, losses)
        for block in range(len(blocks.centres)):
            if not _can_affect(blocks, state, block, candidate):
                continue
            for point in range(np.uintp(blocks.bounds[block]), np.uintp(blocks.bounds[block + 1])):
                sq_chord, d2 = _sq_chord(blocks.points[point], candidate), state.distances[point, 1]
                if sq_chord < d2 * d2:
                    d, d1 = min(_to_distance(sq_chord, blocks.spherical), d2), state.distances[point, 0]
                    opening_gain += blocks.weights[point] * max(d1 - d, 0.0)
                    losses[np.uintp(state.nearest[point, 0])] -= blocks.weights[point] * (d2 - max(d, d1))
        best_site, least_loss = -1, np.inf
        for site in range(len(losses)):
            if losses[site] < least_loss and limits.movable[site]:
                travel = _to_distance(_sq_chord(limits.origins[site], candidate), blocks.spherical)
                if travel <= limits.max_move * (1 + 1e-10):
                    best_site, least_loss = site, losses[site]
        gains[i] = opening_gain - least_loss
        if gains[i] > min_gain:
            _mark_affected(blocks, state, best_site, candidate)
            _move_site(blocks, state, best_site, candidate)


@kernel
def add_move_gains(
    blocks: PointBlocks, state: Assignment, chosen: np.ndarray, targets: np.ndarray, sign: float, gains: np.ndarray
) -> None:
    """Add to ``gains[s]`` `sign` times what the `chosen` blocks gain if site s alone goes to ``targets[s]``.

    `chosen` is a mask, (n_blocks,), and `targets` is (n_sites, n_axes). A site whose gain is minus infinity is skipped.
    """
    for block in range(len(chosen)):
        for site in range(np.uintp(len(targets) if chosen[block] else 0)):
            if gains[site] == -np.inf:
                continue
            if _can_affect(blocks, state, block, targets[site]) | _can_affect(blocks, state, block, state.sites[site]):
                gain = 0.0
                for point in range(np.uintp(blocks.bounds[block]), np.uintp(blocks.bounds[block + 1])):
                    before, sq_chord = state.distances[point, 0], _sq_chord(blocks.points[point], targets[site])
                    after = state.distances[point, 1] if state.nearest[point, 0] == np.intp(site) else before
                    if sq_chord < after * after:
                        after = min(after, _to_distance(sq_chord, blocks.spherical))
                    gain += blocks.weights[point] * (before - after)
                gains[site] += sign * gain


@kernel
def make_move(blocks: PointBlocks, state: Assignment, site: int, targets: np.ndarray, gains: np.ndarray) -> None:
    """Move `site` to its target, and recompute the affected blocks' part in the `gains` of the other moves."""
    _mark_affected(blocks, state, site, targets[site])
    add_move_gains(blocks, state, state.affected, targets, -1.0, gains)
    _move_site(blocks, state, site, targets[site])
    add_move_gains(blocks, state, state.affected, targets, 1.0, gains)


@inner
def _clip_move(position: np.ndarray, origin: np.ndarray, max_move: float, spherical: bool) -> bool:
    """Project `position`, in place, on the ball or spherical cap around `origin`. Return whether it lay outside."""
    sq_chord = _sq_chord(position, origin)
    travel = _to_distance(sq_chord, spherical)
    if travel <= max_move:
        return False
    share, radial = max_move / travel, 0.0
    if spherical:  # spherical linear interpolation, as an offset from the origin, which keeps short moves precise
        share = math.sin(max_move) / math.sin(travel) if sq_chord < 4 - 1e-9 else 0.0  # the antipode has no direction
        radial = share * sq_chord / 2 - 2 * math.sin(max_move / 2) ** 2 if share else 0.0
    for axis in range(len(origin)):
        position[axis] = origin[axis] + (share * (position[axis] - origin[axis]) + radial * origin[axis])
    return True


@kernel
def clip_moves(positions: np.ndarray, origins: np.ndarray, max_move: float, spherical: bool) -> None:
    """Pull ``positions[i]``, in place, within `max_move` of ``origins[i]``. Both are (n, n_axes)."""
    for i in range(len(positions)):
        _clip_move(positions[i], origins[i], max_move, spherical)


@inlined
def _add_direction(
    start: np.ndarray, end: np.ndarray, sq_chord: float, length: float, spherical: bool, total: np.ndarray
) -> None:
    """Add to `total` a vector of this `length` that points from `start` to `end`; on the sphere, along its tangent."""
    versine = sq_chord / 2 if spherical else 0.0
    factor = length / math.sqrt(max(sq_chord * (1 - versine / 2), 1e-20 * sq_chord))
    for axis in range(np.uintp(len(start))):
        total[axis] += factor * (end[axis] - start[axis] + versine * start[axis])


@inner
def _take_weiszfeld_step(
    blocks: PointBlocks, members: np.ndarray, origin: np.ndarray, max_move: float, site: np.ndarray, scratch: np.ndarray
) -> float:
    """Move `site`, (n_axes,), towards the weighted geometric median of the points `members`. Return the step's size.

    Weiszfeld's step bounds each distance d from above by a parabola of curvature 1 / d, and goes to the minimum of
    their sum. That fails at d = 0, and a median often lies on a point. So the point with the greatest weight / d, the
    anchor, keeps its exact cone. The minimum is then that of the others' parabolas, soft-thresholded towards the
    anchor, which lets the site land exactly on a point and leave it again.

    The size is the squared step over the squared harmonic mean of the distances: about the share of cost gained. The
    site stays within `max_move` of its `origin`.
    """
    points, weights, spherical = blocks.points, blocks.weights, blocks.spherical
    start, descent, to_anchor = scratch[0], scratch[1], scratch[2]
    for axis in range(len(site)):
        start[axis], descent[axis], to_anchor[axis] = site[axis], 0.0, 0.0
    anchor, anchor_curvature = members[0], -1.0
    for point in members:
        curvature = weights[point] / math.sqrt(_sq_chord(points[np.uintp(point)], start))  # infinite on the point
        if curvature > anchor_curvature:
            anchor, anchor_curvature = point, curvature

    curvature = load = 0.0  # of the other points, whose negative gradient is `descent`
    for point in members:
        sq_chord = _sq_chord(points[np.uintp(point)], start)
        if point != anchor and sq_chord:
            curvature += weights[point] / math.sqrt(sq_chord)
            load += weights[point]
            _add_direction(start, points[np.uintp(point)], sq_chord, weights[point], spherical, descent)
    sq_chord = _sq_chord(points[anchor], start)
    if sq_chord:
        _add_direction(start, points[anchor], sq_chord, _to_distance(sq_chord, spherical), spherical, to_anchor)
    sq_slope = 0.0  # of their parabolas at the anchor
    for axis in range(len(site)):
        sq_slope += (descent[axis] - curvature * to_anchor[axis]) ** 2

    share = 1 - weights[anchor] / math.sqrt(sq_slope) if sq_slope else 0.0
    if share > 0:
        for axis in range(len(site)):
            site[axis] = start[axis] + to_anchor[axis] + share * (descent[axis] / curvature - to_anchor[axis])
        _project_on_sphere(site, spherical)
    else:
        _copy(points[anchor], site)
    if _clip_move(site, origin, max_move, spherical) and len(members) > 1 and sq_chord:
        # Projection gives the constrained minimum only of a parabola, so take the plain Weiszfeld step instead.
        for axis in range(len(site)):
            step = (descent[axis] + anchor_curvature * to_anchor[axis]) / (curvature + anchor_curvature)
            site[axis] = start[axis] + step
        _project_on_sphere(site, spherical)
        _clip_move(site, origin, max_move, spherical)
    return _sq_chord(start, site) * (curvature / load) ** 2 if load else 0.0


@inner
def _project_on_sphere(position: np.ndarray, spherical: bool) -> None:
    if spherical:
        norm = math.sqrt(position[0] ** 2 + position[1] ** 2 + position[2] ** 2)
        for axis in range(3):
            position[axis] /= norm


@kernel
def move_to_medians(
    blocks: PointBlocks,
    order: np.ndarray,
    bounds: np.ndarray,
    movers: np.ndarray,
    limits: MoveLimits,
    tolerance: float,
    sites: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Take Weiszfeld steps for ``sites[movers]``, in place, until a step gains less than the share `tolerance`.

    Site s serves the points ``order[bounds[s] : bounds[s + 1]]``. `scratch` has the shape (3, n_axes).
    """
    for site in movers:
        members, origin = order[bounds[site] : bounds[site + 1]], limits.origins[site]
        for _ in range(_MAX_WEISZFELD_STEPS):
            if _take_weiszfeld_step(blocks, members, origin, limits.max_move, sites[site], scratch) <= tolerance:
                break
