"""From new places for the sites to a plan: which site goes where, in what order, and within which limits."""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from somatlas.methods.buddy import k_median
from somatlas.methods.buddy.k_median import COST, COUNT, LOAD, Leash, Service
from somatlas.methods.buddy.polish import Polisher
from somatlas.methods.buddy.space import DEGREE_DIGITS, Demand, Space, differ

_MOST_MATCHED = 1000  # sites in one assignment, whose time grows with their cube
_NEGLIGIBLE = 1e-6  # of the mean distance: no site is moved for less, unless one would be dead


class Moves(NamedTuple):
    """Moves in the order in which each gains most, given those before it."""

    sites: np.ndarray
    costs: np.ndarray  # the mean length before the first, and after each
    longest: np.ndarray  # likewise, the longest
    n_dead: np.ndarray
    # For each move, the sites whose service it changes, and their (2, sites) loads and weighted lengths after it.
    changes: list[tuple[np.ndarray, np.ndarray]]

    def first(self, count: int) -> "Moves":
        figures = self.costs[: count + 1], self.longest[: count + 1], self.n_dead[: count + 1]
        return Moves(self.sites[:count], *figures, self.changes[:count])

    def worthwhile(self) -> "Moves":
        """The first moves that reach the lowest cost, which may be none."""
        (good,) = np.nonzero(self.costs <= min(self.costs.min() * (1 + _NEGLIGIBLE), self.costs[0]))
        return self.first(int(good[self.n_dead[good].argmin()]))

    def made(self, homes: np.ndarray, ends: np.ndarray) -> np.ndarray:
        result = homes.copy()
        result[self.sites] = ends[self.sites]
        return result


class Plan(NamedTuple):
    ends: np.ndarray
    moves: Moves
    plain: np.ndarray  # the rule's places, within the limits


def leash_of(space: Space, homes: np.ndarray, free: np.ndarray, max_move: float | None = None) -> Leash:
    """A leash a hair short of `max_move`, so that a move is within it however its coordinates are rounded."""
    hair = 2 * math.radians(10.0**-DEGREE_DIGITS) if space.spherical else 1e-15
    return Leash(homes, free, math.inf if max_move is None else max(0.0, max_move / space.unit * (1 - 1e-9) - hair))


def rematched(space: Space, leash: Leash, ends: np.ndarray) -> np.ndarray:
    """The same places, shared out among the free sites so that they travel least in all.

    More than a thousand sites are matched in groups that lie side by side, which comes close to that.
    """
    ends, homes, (free,) = ends.copy(), leash.homes, np.nonzero(leash.free)
    n_groups = -(-len(free) // _MOST_MATCHED)
    axes = np.argsort(-np.ptp(homes, axis=0))[:2]
    for places, axis in [(homes, axes[0]), (ends, axes[-1]), (homes, axes[-1]), (ends, axes[0])][: 4 ** (n_groups > 1)]:
        for group in np.array_split(free[np.argsort(places[free, axis], kind="stable")], max(1, n_groups)):
            lengths = space.lengths(cdist(homes[group], ends[group]))
            lengths[lengths > np.maximum(leash.length * (1 + 1e-10), lengths.diagonal()[:, None])] = np.inf
            # Along a line, one long move is as long as a chain of short ones, and disturbs fewer sites.
            lengths[lengths > 0] += 1e-12
            ends[group] = ends[group[linear_sum_assignment(lengths)[1]]]
    return ends


def ranked(
    demand: Demand, homes: np.ndarray, ends: np.ndarray, most: int | None = None, *, by_length: bool = False
) -> Moves:
    """Put the moves from `homes` to `ends` in order, or the best `most` of them: by gain, or by gain for length."""
    state, waiting = demand.served_by(homes), differ(homes, ends)
    gains = np.where(waiting, 0.0, -np.inf)
    prices = np.maximum(demand.space.between(homes, ends), 1e-100) if by_length else 1.0
    for run in demand.runs(len(state.reach)):
        k_median.price_moves(demand.blocks, state, np.arange(len(state.reach))[run], ends, gains)
    sites, changes, tallies = [], [], state.tallies
    figures = [_figures(state)]
    for _ in range(min(int(waiting.sum()), len(homes) if most is None else most)):
        site, before = int((gains / prices).argmax()), tallies[[LOAD, COST]]
        gains[site] = -np.inf
        k_median.make_move(demand.blocks, state, ends, site, gains)
        tallies[:, tallies[COUNT] == 0] = 0  # and not what rounding has left
        (changed,) = np.nonzero((tallies[[LOAD, COST]] != before).any(0))
        sites.append(site)
        changes.append((changed, tallies[[LOAD, COST]][:, changed].clip(0)))
        figures.append(_figures(state))
    costs, longest, n_dead = np.array(figures).T
    return Moves(np.array(sites, np.intp), costs, longest, n_dead, changes)


def _figures(state: Service) -> tuple[float, float, float]:
    return max(0.0, state.tallies[COST].sum()), state.longest.max(), (state.tallies[COUNT] == 0).sum()


def make_plan(
    demand: Demand, leash: Leash, by_rule: np.ndarray, max_sites: int | None, rng: np.random.Generator | None
) -> Plan:
    """A plan from the places that the rule found, polished if there is an `rng`. It is never worse than no move."""
    space, homes = demand.space, leash.homes
    count = max_sites if max_sites is not None and max_sites < leash.free.sum() else None
    reined = rematched(space, leash._replace(length=math.inf), by_rule)
    k_median.rein_in(reined, homes, leash.length, space.spherical)
    ends = plain = reined if count is None else ranked(demand, homes, reined, count).made(homes, reined)
    if rng is not None:
        polisher = Polisher(demand, leash, rng)
        ends = rematched(space, leash, polisher.polish(homes, reined))
        if count is not None and differ(homes, ends).sum() > count:
            best = ranked(demand, homes, ends).first(count).worthwhile().made(homes, ends)
            ends = polisher.polish_few(min([best, plain], key=demand.cost), count)
            ends = rematched(space, leash._replace(free=differ(homes, ends)), ends)
    moves = ranked(demand, homes, ends).worthwhile()
    return Plan(moves.made(homes, ends), moves, plain)
