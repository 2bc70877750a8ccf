"""Assigning demand to sites of limited capacity: the transportation problem, solved by POT's network simplex.

A point may be split among sites. Demand that no site takes goes to an *overflow* site, which has no limit and costs the
`penalty`. A site's *price* is the dual value of its capacity: at the optimum, each point goes where its cost plus the
price is least, and a site with room to spare has the price 0.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

_MIN_SEPARATE, _SEPARATE_PER_SITE = 300, 10  # the points that a large problem does not merge at first
_THINNING = 4  # of the points, for a first guess at the prices
_ROUNDING = 1e-13  # of the total weight, or of the penalty


class Flows(NamedTuple):
    """How much of which point goes to which site. Each array has the shape (n_flows,)."""

    points: np.ndarray
    sites: np.ndarray
    amounts: np.ndarray


def solve_transport(
    costs: np.ndarray, weights: np.ndarray, capacities: np.ndarray, penalty: float, prices: np.ndarray | None = None
) -> tuple[Flows, np.ndarray]:
    """Return the cheapest flows, without those to the overflow, and the sites' prices, (n_sites,).

    `costs` is (n_points, n_sites), infinite where there is no route, and the `weights` are positive. `prices` from a
    similar problem save time.
    """
    n_points, n_sites = costs.shape
    scale = math.ldexp(1.0, math.frexp(weights.sum())[1])  # a power of two, so that whole numbers stay exact
    weights, capacities = weights / scale, np.minimum(capacities, weights.sum()) / scale
    costs = np.c_[np.minimum(costs / penalty, 2), np.ones(n_points)]
    flows, prices = _solve_merged(costs, weights, capacities, None if prices is None else np.r_[prices / penalty, 0])
    kept = (flows.sites < n_sites) & (flows.amounts > np.minimum(_ROUNDING, weights[flows.points] / 2))
    return Flows(flows.points[kept], flows.sites[kept], flows.amounts[kept] * scale), prices[:-1] * penalty


def _solve_merged(
    costs: np.ndarray, weights: np.ndarray, capacities: np.ndarray, prices: np.ndarray | None
) -> tuple[Flows, np.ndarray]:
    """Solve exactly by iterative disaggregation, since the simplex's time grows with the square of the points.

    The points that clearly prefer one site at the guessed `prices` are merged into one. If they all still prefer it at
    the prices that result, the flows are optimal for the whole problem. Otherwise those of least margin are set apart.
    The last column of `costs`, (n_points, n_sites + 1), is the overflow.
    """
    n_points, n_columns = costs.shape
    count = max(_MIN_SEPARATE, _SEPARATE_PER_SITE * n_columns, n_points // 50)
    if n_points <= 2 * count:
        amounts, prices = _run_simplex(costs, weights, capacities)
        points, sites = np.nonzero(amounts)
        return Flows(points, sites, amounts[points, sites]), prices
    if prices is None:
        thinned = np.add.reduceat(weights, np.arange(0, n_points, _THINNING))
        _, prices = _solve_merged(costs[::_THINNING], thinned, capacities, None)

    preferred = (costs + prices).argmin(1)
    is_merged = np.ones(n_points, bool)
    margins = _measure_margins(costs, prices, preferred)
    while True:
        (merged,) = np.nonzero(is_merged)
        is_merged[merged[np.argsort(margins[merged], kind="stable")[:count]]] = False
        merged, separate = np.flatnonzero(is_merged), np.flatnonzero(~is_merged)
        members = csr_array((weights[merged], (preferred[merged], merged)), shape=(n_columns, n_points))
        totals = members.sum(1)
        (groups,) = np.nonzero(totals)
        group_costs = (members @ costs)[groups] / totals[groups, None]
        rows, supplies = np.r_[costs[separate], group_costs], np.r_[weights[separate], totals[groups]]
        amounts, prices = _run_simplex(rows, supplies, capacities)
        margins = _measure_margins(costs, prices, preferred)
        has_stayed = amounts[len(separate) + np.arange(len(groups)), groups] >= totals[groups] - _ROUNDING
        if has_stayed.all() and (margins[merged] >= -_ROUNDING).all():
            points, sites = np.nonzero(amounts[: len(separate)])
            amounts = np.r_[amounts[points, sites], weights[merged]]
            return Flows(np.r_[separate[points], merged], np.r_[sites, preferred[merged]], amounts), prices
        count = len(separate)


def _measure_margins(costs: np.ndarray, prices: np.ndarray, preferred: np.ndarray) -> np.ndarray:
    """Return by how much each point's `preferred` site is cheaper than any other at these prices, (n_points,)."""
    priced = costs + prices
    points = np.arange(len(costs))
    own = priced[points, preferred]
    priced[points, preferred] = np.inf
    return priced.min(1) - own


def _run_simplex(costs: np.ndarray, weights: np.ndarray, capacities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the amounts, shaped as `costs`, and the prices. One more point takes up the spare capacity at no cost."""
    import ot  # takes a second, which only a plan with capacities should wait

    supplies, limits = np.r_[weights, capacities.sum() + 1], np.r_[capacities, weights.sum() + 1]
    padded = np.r_[costs, np.zeros((1, costs.shape[1]))]
    amounts, log = ot.emd(supplies, limits, padded, numItermax=2**62, log=True, center_dual=False)
    return amounts[:-1], (log["v"][-1] - log["v"]).clip(0)
