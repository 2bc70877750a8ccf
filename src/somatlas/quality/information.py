"""How much a map's units tell about the rows."""

from functools import partial
from typing import Any

import numpy as np
from scipy.special import entr

from somatlas._core.data.robust_scale import fenced_span, metric_ratio
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import LANES
from somatlas.quality.kernels import add_firing
from somatlas.quality.metric import distance_blocks, threads_of, with_units
from somatlas.quality.rows import Sample, dense, sample_of

_SPREADS_ACROSS = 20
_QUARTILE_ROWS = 4096
_SUMS = 8


def mutual_information(
    som: Any,
    X: Any,
    *,
    spread: float | None = None,
    sample_weight: Any = None,
    max_rows: int | None = 100_000,
    random_state: Any = 0,
) -> float:
    """The mutual information between rows and units, in nats: how sharply, and how evenly, the units fire.

    A unit at distance d from a row fires in proportion to ``exp(-d**2 / (2 * spread**2))``. The result is 0 if the
    units fire alike for all rows, and at most the logarithm of their number.

    Parameters
    ----------
    som, X, sample_weight, max_rows, random_state
        As for `explained_variance`. Each of those rows is measured against every unit.
    spread : float, optional
        By default the features' mean range, without far outliers, times the root of their number over 20. It does not
        depend on how the map was trained, so maps compare on the same rows.

    Examples
    --------
    >>> from somatlas import SOM
    >>> round(mutual_information(SOM.from_codebook([[0.0], [10.0]], (1, 2)), [[0.0], [10.0]]), 4)  # ln 2
    0.6931
    """
    if spread is not None and not 0 < spread < np.inf:
        raise ValueError(f"spread must be a positive number; got {spread!r}.")
    sample = sample_of(som, X, sample_weight, max_rows, random_state)
    factor = 1 / max(float(spread or _default_spread(som, sample)), 1e-308)
    shares, n_units = sample.weights / sample.weights.sum(), som.grid_.n_units
    # The rows of each block are dealt to a fixed number of sums, so that the result does not follow the threads.
    (work, usage), entropy = np.zeros((2, _SUMS, n_units + LANES)), np.zeros(_SUMS)

    def add(distances: np.ndarray, shares: np.ndarray, first: int, last: int) -> None:
        for part in range(first, last):
            own = slice(part * len(shares) // _SUMS, (part + 1) * len(shares) // _SUMS)
            entropy[part] += add_firing(distances[own], factor, shares[own], work[first], usage[part])

    for block, distances in distance_blocks(som, sample.values):
        run_spans(partial(add, distances, shares[block]), _SUMS, threads_of(som), cost=40 * distances.size / _SUMS)
    return max(0.0, float(entr(usage.sum(axis=0)).sum() - entropy.sum()))


def _default_spread(som: Any, sample: Sample) -> float:
    values, head, weights = sample.values, sample.head(_QUARTILE_ROWS), getattr(som, "feature_weights", None)
    if isinstance(values, np.ndarray):
        limits = np.array([np.fmin.reduce(values), np.fmax.reduce(values)], np.float64)
    else:
        limits = np.array([dense(values.min(axis=0)).ravel(), dense(values.max(axis=0)).ravel()], np.float64)
    roots = np.ones(values.shape[1]) if weights is None else np.sqrt(np.asarray(weights, np.float64))
    ratio = metric_ratio(head.values, roots, lambda points: with_units(som, points).distances(points))
    n_counted = max(1, int(np.count_nonzero((limits[1] > limits[0]) & (roots > 0))))
    return ratio * fenced_span(*head, limits, roots) * n_counted**0.5 / _SPREADS_ACROSS
