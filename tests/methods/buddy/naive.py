"""The Buddy System and the service of points by sites, as plainly as they can be written."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, linprog, milp
from scipy.sparse import eye, hstack, kron


def kilometres(first, second):
    """The haversine formula, from each (latitude, longitude) of `first` to each of `second`."""
    a, b = np.radians(np.asarray(first, float))[:, None], np.radians(np.asarray(second, float))[None]
    half = np.sin((a - b) / 2) ** 2
    return 2 * 6371.0088 * np.arcsin(np.sqrt(half[..., 0] + np.cos(a[..., 0]) * np.cos(b[..., 0]) * half[..., 1]))


def straight(first, second):
    return np.linalg.norm(np.asarray(first, float)[:, None] - np.asarray(second, float)[None], axis=2)


def mean_distance(points, sites, weights=None, measure=straight):
    return np.average(measure(points, sites).min(1), weights=weights)


def clustered(seed, n_points=500):
    """Five Gaussian clusters of deviation 3 in a box of 100 by 100."""
    rng = np.random.default_rng(seed)
    return rng.uniform(0, 100, (5, 2))[rng.integers(5, size=n_points)] + rng.normal(0, 3, (n_points, 2))


def train(points, starts, rule="buddy", k=1, share=0.05, weights=None, fixed=(), max_epochs=300):
    """Returns the units, each one's last adopter, and the number of epochs."""
    weights = np.ones(len(points)) if weights is None else weights
    points, weights = points[weights > 0], weights[weights > 0] / weights[weights > 0].mean()
    units, n, side = np.array(starts, float), len(starts), round(len(starts) ** 0.5)
    free = [unit for unit in range(n) if unit not in fixed]
    if rule == "block":
        lists = [[j for j in free if max(abs(i // side - j // side), abs(i % side - j % side)) == 1] for i in range(n)]
    else:
        apart = straight(units, units)
        lists = [sorted(set(free) - {i}, key=lambda j: (apart[i, j], j))[: k * (rule == "buddy")] for i in range(n)]
    margin, adopters = 1e-4 * np.linalg.norm(np.ptp(points, axis=0)), np.full(n, -1)
    for epoch in range(max_epochs):
        rate, before, winners, updated = 0.5 * 0.9**epoch, units.copy(), set(), set()
        for point, weight in zip(points, weights, strict=True):
            winner = int(np.square(units - point).sum(1).argmin())
            winners.add(winner)
            for unit, own in [(winner, rate), *((buddy, share * rate) for buddy in lists[winner])]:
                if unit in free:
                    units[unit] += (1 - (1 - own) ** weight) * (point - units[unit])
                    updated.add(unit)
        lost = [unit for unit in free if unit not in updated and rule == "buddy"]
        for unit in lost:
            adopters[unit] = min(sorted(winners), key=lambda other: np.linalg.norm(units[other] - units[unit]))
            lists[adopters[unit]].append(unit)
        if not lost and np.linalg.norm(units - before, axis=1).max() < margin:
            break
    return units, adopters, epoch + 1


def transport(costs, weights, capacities):
    """The most demand that can be served, and the least that it then costs, by two linear programs."""
    n_points, n_sites = costs.shape
    limits = np.r_[np.kron(np.eye(n_points), np.ones(n_sites)), np.kron(np.ones(n_points), np.eye(n_sites))]
    bounds, room = [(0, None if np.isfinite(cost) else 0) for cost in costs.ravel()], np.r_[weights, capacities]
    served = -linprog(-np.ones(costs.size), limits, room, bounds=bounds).fun
    finite = np.nan_to_num(costs.ravel(), posinf=0)
    return served, linprog(finite, limits, room, np.ones((1, costs.size)), [served], bounds=bounds).fun


def exact_plan(costs, weights, n_sites, add=0, close=0, max_sites=0, capacities=None, may_go=None):
    """The least mean distance, by SciPy's mixed-integer solver. `costs` is (n_points, n_sites + n_candidates).

    The variables are whether a site stands at a place, and then the share of a point that goes to a place.
    """
    (n_points, n_places), n_all = costs.shape, n_sites + add
    at_home, exists = np.eye(n_all, n_places) * (np.arange(n_all) < n_sites)[:, None], np.arange(n_all) < n_sites
    at_candidate = np.tile(np.arange(n_places) >= n_sites, (n_all, 1))
    allowed = at_home + at_candidate * (1 if may_go is None else may_go)
    by_site, by_place = kron(eye(n_all), np.ones((1, n_places))), kron(np.ones((1, n_all)), eye(n_places))

    def of_sites(matrix, low, high):
        return LinearConstraint(hstack([matrix, 0 * eye(matrix.shape[0], costs.size)]), low, high)

    def row(values):
        return kron(eye(1), np.reshape(values, (1, -1)) * 1.0)

    constraints = [
        of_sites(by_site, ~exists * 1.0, 1),
        of_sites(by_place, 0, 1),
        of_sites(row(np.ones(allowed.size)), n_all - close, n_all - close),
        of_sites(row(at_candidate & exists[:, None]), 0, max_sites),
        LinearConstraint(hstack([0 * eye(n_points, allowed.size), kron(eye(n_points), np.ones((1, n_places)))]), 1, 1),
        LinearConstraint(hstack([-kron(np.ones((n_points, 1)), by_place), eye(costs.size)]), ub=0),
    ]
    if capacities is not None:
        offered, loads = kron(row(capacities), eye(n_places)), kron(row(weights), eye(n_places))
        constraints.append(LinearConstraint(hstack([-offered, loads]), ub=0))
    objective = np.r_[np.zeros(allowed.size), (weights[:, None] * costs).ravel() / weights.sum()]
    is_site = np.arange(len(objective)) < allowed.size
    bounds = Bounds(0, np.r_[allowed.ravel(), np.ones(costs.size)])
    return milp(objective, constraints=constraints, integrality=is_site, bounds=bounds).fun


def siting_case(seed, capacities, n_points=40, n_sites=5, n_candidates=12):
    """Random tables and options for a plan with candidates, and the least mean distance that any plan has."""
    rng = np.random.default_rng(seed)
    points = (
        clustered(seed, n_points) + rng.normal(0, 12, (n_points, 2)) if seed % 2 else rng.uniform(0, 100, (n_points, 2))
    )
    places, weights = rng.uniform(0, 100, (n_sites + n_candidates, 2)), rng.lognormal(2, 1, n_points).round() + 1
    add, close, max_sites = [(0, 0, n_sites), (0, 0, 2), (3, 0, 0), (0, 2, 0), (2, 1, 0), (1, 1, 2), (0, 1, 3)][
        seed % 7
    ]
    options = {"add": add, "close": close, "max_sites": max_sites}
    exact = dict(options)
    if seed % 3 == 0:
        options["max_move"] = 35
        exact["may_go"] = np.r_[straight(places[:n_sites], places) <= 35, np.ones((add, len(places)), bool)]
    sites = {"x": places[:n_sites, 0], "y": places[:n_sites, 1]}
    if capacities:
        sizes = rng.uniform(0.5, 2, n_sites) if seed % 5 < 3 else np.ones(n_sites)
        room = np.sort(sizes)[close:].sum() + add * np.median(sizes)
        sites["beds"] = np.ceil(sizes / room * weights.sum() * rng.uniform(1.02, 1.4))
        options["capacity"], exact["capacities"] = "beds", np.r_[sites["beds"], [np.median(sites["beds"])] * add]
    demand = {"x": points[:, 0], "y": points[:, 1], "w": weights}
    candidates = {"x": places[n_sites:, 0], "y": places[n_sites:, 1]}
    return (sites, demand, candidates), options, exact_plan(straight(points, places), weights, n_sites, **exact)
