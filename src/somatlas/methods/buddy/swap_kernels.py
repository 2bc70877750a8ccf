"""Kernels for the k-median problem over a matrix of `costs`, (n_places, n_points).

Each site stands at one of the places, or at -1 if it is not open. `nearest` and `distances`, both (n_points, 2), are
each point's two cheapest sites and what they cost it. The index n_sites stands for no site, at the cost `ceiling`.
"""

import numpy as np

from somatlas._core.simd.jit import kernel


@kernel
def update_two_nearest(
    costs: np.ndarray,
    places: np.ndarray,
    prices: np.ndarray,
    changed: np.ndarray,
    is_changed: np.ndarray,
    ceiling: float,
    nearest: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Update `nearest` and `distances` for the `changed` sites, whose mask is `is_changed`, (n_sites + 1,).

    A site costs its price too. Only a point that has lost one of its two sites searches all the others.
    """
    n_sites = len(places)
    for point in range(len(nearest)):
        is_lost = is_changed[nearest[point, 0]] | is_changed[nearest[point, 1]]
        if is_lost:
            nearest[point, 0] = nearest[point, 1] = n_sites
            distances[point, 0] = distances[point, 1] = ceiling
        for i in range(n_sites if is_lost else len(changed)):
            site = i if is_lost else changed[i]
            if places[site] < 0:
                continue
            cost = costs[places[site], point] + prices[site]
            if cost < distances[point, 0]:
                nearest[point, 1], distances[point, 1] = nearest[point, 0], distances[point, 0]
                nearest[point, 0], distances[point, 0] = site, cost
            elif cost < distances[point, 1]:
                nearest[point, 1], distances[point, 1] = site, cost


@kernel
def add_opening_gains(
    costs: np.ndarray,
    weights: np.ndarray,
    nearest: np.ndarray,
    distances: np.ndarray,
    vacant: np.ndarray,
    price: float,
    gains: np.ndarray,
) -> None:
    """Add to `gains`, (n_vacant, n_sites + 1), what each `vacant` place gains at `price` once a site has closed.

    As in FastPAM, one pass over the points serves all sites. With a point's costs d1 and d2 at its two sites, and d at
    the place, it gains max(d1 - d, 0) whichever site has closed, and d2 - max(d, d1) more if that was its own.
    """
    for i in range(len(vacant)):
        row, shared = costs[vacant[i]], 0.0
        for point in range(np.uintp(len(weights))):
            cost = row[point] + price
            if cost < distances[point, 1]:
                first = distances[point, 0]
                shared += weights[point] * max(first - cost, 0.0)
                gains[i, np.uintp(nearest[point, 0])] += weights[point] * (distances[point, 1] - max(cost, first))
        for site in range(gains.shape[1]):
            gains[i, site] += shared
