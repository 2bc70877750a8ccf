"""The Buddy System and the service of points by sites, as plainly as they can be written."""

import numpy as np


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
