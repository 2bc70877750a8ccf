"""Plans with candidates: small ones beside an exact solver's, and a large one beside spopt's p-median."""

import importlib.util

import numpy as np
from measure import isolated, report
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import block_array, eye, kron
from scipy.spatial.distance import cdist

N_POINTS, N_CANDIDATES, N_SITES = 5000, 200, 20
N_SMALL = 30  # problems of each kind
SPEED_TARGET, EXCESS_TARGET = 20, 1
PEER_LIMIT = 110  # seconds


def make_problem(n_points, n_candidates, seed=0):
    """Return demand in towns of unequal size, as rows of x, y and weight, and candidates among it."""
    rng = np.random.default_rng(seed)
    towns, sizes = rng.uniform(0, 100, (30, 2)), rng.dirichlet(np.ones(30))
    places = towns[rng.choice(30, n_points + n_candidates, p=sizes)] + rng.normal(0, 5, (n_points + n_candidates, 2))
    return np.c_[places[:n_points], rng.lognormal(3, 1, n_points).round() + 1], places[n_points:]


def somatlas(demand, candidates, n_sites=N_SITES, capacity=None):
    """All of a plan, from the tables to the ranked moves. The sites start at the first candidates, and all may move."""
    from somatlas import Relocation

    sites, points, offered = (
        dict(zip("xyw", rows.T, strict=False)) for rows in (candidates[:n_sites], demand, candidates)
    )
    if capacity is not None:
        sites["room"] = np.full(n_sites, capacity)
    model = Relocation("w", capacity=capacity and "room")
    return lambda: model.fit(sites, points, offered).summary_["after"]["mean_distance"]


def spopt(demand, candidates):
    import pulp
    from spopt.locate import PMedian

    if len(demand) < N_POINTS:  # the warm-up, which needs only the imports
        return lambda: None

    def solve():
        model = PMedian.from_cost_matrix(cdist(demand[:, :2], candidates), demand[:, 2], N_SITES)
        model.solve(pulp.HiGHS(msg=False, gapRel=EXCESS_TARGET / 100), results=False)
        return model.problem.objective.value() / demand[:, 2].sum()

    return solve


def solve_exactly(demand, candidates, n_sites, capacity):
    """Return the least mean distance. The variables are the open candidates, then each point's share at each."""
    costs, weights = cdist(demand[:, :2], candidates), demand[:, 2]
    n, m = costs.shape
    rows = [
        ([np.ones((1, m)), None], n_sites, n_sites),
        ([None, kron(eye(n), np.ones((1, m)))], 1, 1),
        ([-kron(np.ones((n, 1)), eye(m)), eye(n * m)], -np.inf, 0),
        ([-(capacity or weights.sum()) * eye(m), kron(weights[None], eye(m))], -np.inf, 0),
    ]
    blocks, lows, highs = zip(*rows, strict=True)
    limits = LinearConstraint(block_array(blocks), *(np.repeat(ends, [1, n, n * m, m]) for ends in (lows, highs)))
    objective = np.r_[np.zeros(m), (weights[:, None] * costs).ravel() / weights.sum()]
    return milp(objective, constraints=limits, integrality=np.arange(m + n * m) < m, bounds=Bounds(0, 1)).fun


def bound_below(demand, candidates, known):
    """Return a mean distance that no choice of sites beats, by Lagrangian relaxation. `known` steers the steps."""
    shares = demand[:, 2] / demand[:, 2].sum()
    distances = cdist(candidates, demand[:, :2])
    prices, best, step = np.sort(distances, 0)[len(candidates) // N_SITES // 2], 0, 1.0
    for _ in range(500):
        savings = np.minimum(distances - prices, 0) @ shares
        chosen = np.argsort(savings)[:N_SITES]
        bound = prices @ shares + savings[chosen].sum()
        slopes = 1 - (distances[chosen] < prices).sum(0)
        best, step = max(best, bound), step * 0.993
        prices = prices + step * (known - bound) / max(slopes**2 @ shares, 1e-12) * slopes
    return best


def siting_quality(options):
    """How much longer the mean distance of small plans is than an exact solver's."""
    for title, has_capacity in [("without", False), ("with", True)]:
        excesses = []
        for seed in range(N_SMALL):
            n_points, n_candidates, n_sites = [(60, 15, 4), (80, 25, 8), (120, 20, 6)][seed % 3]
            demand, candidates = make_problem(n_points, n_candidates, seed)
            capacity = demand[:, 2].sum() / n_sites * [1.05, 1.3][seed % 2] if has_capacity else None
            problem = demand, candidates, n_sites, capacity
            excesses.append(100 * (somatlas(*problem)() / solve_exactly(*problem) - 1))
        note = f"mean {np.mean(excesses):.3f} of {N_SMALL}"
        report(f"{title} capacities, worst excess in percent", max(excesses), EXCESS_TARGET, at_most=True, note=note)


def siting(options):
    """The time and the mean distance of a plan with candidates, against spopt's with HiGHS."""
    print(f"{N_SITES} sites, {N_CANDIDATES} candidates and {N_POINTS:,} places of demand", flush=True)
    demand, candidates = make_problem(N_POINTS, N_CANDIDATES)
    ours = isolated(somatlas, demand, candidates)
    least = bound_below(demand, candidates, ours.value)
    note = f"{ours.value:.4f}, {least:.4f}, in {ours.seconds:.2f} s"
    report("percent above a bound on any plan", 100 * (ours.value / least - 1), EXCESS_TARGET, at_most=True, note=note)
    if not importlib.util.find_spec("spopt"):
        return
    if theirs := isolated(spopt, demand, candidates, limit=PEER_LIMIT):
        report("times faster than spopt", theirs.seconds / ours.seconds, SPEED_TARGET, note=f"{theirs.seconds:.0f} s")
        report("percent above spopt's distance", 100 * (ours.value / theirs.value - 1), EXCESS_TARGET, at_most=True)
    else:
        note = f"stopped after {PEER_LIMIT} s"
        report("times faster than spopt, at least", PEER_LIMIT / ours.seconds, SPEED_TARGET, note=note)
