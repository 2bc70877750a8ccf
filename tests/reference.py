"""A self-organizing map in plain NumPy, straight from the textbook. Every fast path is tested against it."""

import numpy as np


def positions(shape, topology):
    row, col = np.indices(shape).reshape(2, -1)
    if topology == "hexagonal":
        return np.c_[col + (row % 2) / 2, row * np.sqrt(3) / 2]
    return np.c_[col, row].astype(float)


def grid_offsets(shape, topology, wrap):
    """The absolute (dx, dy) between every two units, the shorter way round."""
    places = positions(shape, topology)
    offsets = np.abs(places[:, None] - places)
    periods = [shape[1], shape[0] * (np.sqrt(3) / 2 if topology == "hexagonal" else 1)]
    for axis in range({None: 0, "cylinder": 1, "torus": 2}[wrap]):
        offsets[..., axis] = np.minimum(offsets[..., axis], periods[axis] - offsets[..., axis])
    return offsets


def adjacency(shape, topology, wrap):
    squares = np.square(grid_offsets(shape, topology, wrap)).sum(2)
    return (squares < (1.01 if topology == "hexagonal" else 2.01)) & ~np.eye(len(squares), dtype=bool)


def neighborhood(shape, topology, wrap, kind, sigma):
    offsets = grid_offsets(shape, topology, wrap)
    squares = np.square(offsets).sum(2)
    bell, disc = np.exp(-squares / (2 * sigma**2)), squares <= sigma**2 + 1e-9
    return {"gaussian": bell * (offsets <= 6 * sigma).all(2), "cut_gaussian": bell * disc, "bubble": 1.0 * disc}[kind]


def distances(rows, codebook, feature_weights=1.0):
    offsets = np.asarray(rows, np.float64)[:, None] - np.asarray(codebook, np.float64)
    observed = (~np.isnan(offsets)).sum(2)
    with np.errstate(invalid="ignore"):
        return np.sqrt(np.nansum(feature_weights * offsets**2, 2) * offsets.shape[2] / observed)


def chi_distances(rows, errors, codebook, feature_weights=1.0):
    terms = feature_weights * ((rows[:, None] - codebook) / errors[:, None]) ** 2
    counts = np.isfinite(terms).sum(2)
    return np.sqrt(np.nansum(terms, 2) * rows.shape[1] / np.where(counts, counts, np.nan))


def metric_distances(metric, rows, codebook, feature_weights=1.0, inverse_covariance=None):
    """Distances under any of the named metrics, over each row's observed features."""
    x, w = np.asarray(rows, np.float64)[:, None], np.asarray(codebook, np.float64)
    present = ~np.isnan(x)
    weights, x = present * feature_weights, np.nan_to_num(x)
    xx, xw, ww = (weights * x * x).sum(2), (weights * x * w).sum(2), (weights * w * w).sum(2)
    with np.errstate(invalid="ignore", divide="ignore"):
        if metric == "mahalanobis":
            offsets = (x - w) * np.sqrt(weights)
            return np.sqrt(np.einsum("nuj,jk,nuk->nu", offsets, inverse_covariance, offsets))
        result = {
            "euclidean": distances(rows, codebook, feature_weights),
            "manhattan": (weights * np.abs(x - w)).sum(2) / present.mean(2),
            "chebyshev": (weights * np.abs(x - w)).max(2),
            "cosine": np.where(xx > 0, 1 - np.nan_to_num(xw / np.sqrt(xx * ww)), np.nan),
            "tanimoto": 1 - np.nan_to_num(xw / (xx + ww - xw), nan=1),
        }[metric]
    return np.where(present.any(2), result, np.nan)


def train(rows, codebook, shape, topology, wrap, kind, sigmas, weights=1.0, feature_weights=1.0):
    codebook, observed = np.array(codebook, np.float64), ~np.isnan(rows)
    for sigma in sigmas:
        winners = np.nan_to_num(distances(rows, codebook, feature_weights)).argmin(1)
        pull = neighborhood(shape, topology, wrap, kind, sigma)[winners].T * weights
        numerator, denominator = pull @ np.nan_to_num(rows), pull @ observed
        np.divide(numerator, denominator, out=codebook, where=denominator > 0)
    return codebook


def ward(means, weights, adjacent, n_clusters):
    """The groups of units left by merging the cheapest two neighbours until `n_clusters` remain."""
    groups = [[unit] for unit in range(len(means))]

    def squares(group):
        centre = np.average(means[group], axis=0, weights=weights[group])
        return weights[group] @ np.square(means[group] - centre).sum(1)

    while len(groups) > n_clusters:
        pairs = [(a, b) for a in groups for b in groups if a < b and adjacent[np.ix_(a, b)].any()]
        a, b = min(pairs, key=lambda pair: squares(pair[0] + pair[1]) - squares(pair[0]) - squares(pair[1]))
        groups = [group for group in groups if group not in (a, b)] + [a + b]
    return {frozenset(group) for group in groups}


def sheet(rng, shape, n_features, n_rows, noise=0.05):
    """A smooth, bent codebook like a trained one, and rows around it."""
    places = positions(shape, "rectangular") / max(shape)
    codebook = np.sin(places @ rng.normal(0, 4, (2, n_features)) + rng.normal(size=n_features))
    return codebook, codebook[rng.integers(len(codebook), size=n_rows)] + rng.normal(0, noise, (n_rows, n_features))


GRIDS = [
    (shape, topology, wrap)
    for shape in [(4, 6), (6, 5), (5, 3), (2, 2), (1, 7), (6, 1), (1, 1)]
    for topology in ["hexagonal", "rectangular"]
    for wrap in [None, "cylinder", "torus"]
    if not (topology == "hexagonal" and wrap == "torus" and shape[0] in (3, 5))
]


def online_neighborhood(shape, topology, wrap, kind, sigma):
    offsets = grid_offsets(shape, topology, wrap)
    lengths = np.hypot(offsets[..., 0], offsets[..., 1])
    others = {
        "rectangular": 1.0 * (offsets <= sigma + 1e-9).all(2),
        "constant": np.ones_like(lengths),
        "triangular": np.maximum(0, 1 - lengths / sigma),
        "dome": np.sqrt(np.maximum(0, 1 - np.round(lengths**2 / sigma**2, 14))),
    }
    return (
        others[kind]
        if kind in others
        else neighborhood(shape, topology, wrap, kind.replace("circular", "bubble"), sigma)
    )


def train_online(epochs, codebook, measure=distances, conscience=(0, 0)):
    """`epochs` lists (rows, their weights in means, the rate times the neighbourhood); `conscience` is (B, C)."""
    codebook, wins = np.array(codebook, np.float64), np.full(len(codebook), 1 / len(codebook))
    for rows, weights, rates in epochs:
        for row, weight in zip(rows, np.broadcast_to(weights, len(rows)), strict=True):
            lengths = measure(row[None], codebook)[0]
            if weight == 0 or np.isnan(lengths).all():
                continue
            winner = np.argmin(lengths**2 - conscience[1] * (1 / len(codebook) - wins))
            wins += (1 - (1 - conscience[0]) ** weight) * ((np.arange(len(codebook)) == winner) - wins)
            codebook += (1 - (1 - rates[winner, :, None]) ** weight) * np.nan_to_num(row - codebook)
    return codebook
