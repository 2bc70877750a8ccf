"""How much a map's units tell about the rows."""

from functools import partial
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr

from somatlas._core.data.robust_scale import estimate_metric_ratio, robust_range
from somatlas._core.simd.threads import run_spans
from somatlas._core.simd.vectors import LANES
from somatlas.errors import InputError, Parameter
from somatlas.grid import FittedMap
from somatlas.quality.kernels import add_firing
from somatlas.quality.metric import index_points, iter_distances
from somatlas.quality.rows import MapInput, Sample, draw_sample, to_dense

_SPREADS_ACROSS = 20
_QUARTILE_ROWS = 4096
_SUMS = 8


def mutual_information(
    som: FittedMap,
    X: MapInput,
    *,
    spread: float | None = None,
    sample_weight: ArrayLike | None = None,
    max_rows: int | None = 100_000,
    random_state: int | None = 0,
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
    if spread is not None and not (isinstance(spread, Real) and 0 < spread < np.inf):
        raise InputError(Parameter("spread"), f" must be a positive number; got {spread!r}.")
    sample = draw_sample(som, X, sample_weight, max_rows, random_state)
    factor = 1 / max(float(spread or _default_spread(som, sample)), 1e-308)
    shares = sample.weights / sample.weights.sum()
    n_units = som.grid_.n_units
    # The rows of each block are dealt to a fixed number of sums, so that the result does not follow the threads.
    work, usage = np.zeros((2, _SUMS, n_units + LANES))
    entropy = np.zeros(_SUMS)

    def add(distances: np.ndarray, shares: np.ndarray, first: int, last: int) -> None:
        for part in range(first, last):
            span = slice(part * len(shares) // _SUMS, (part + 1) * len(shares) // _SUMS)
            entropy[part] += add_firing(distances[span], factor, shares[span], work[first], usage[part])

    for block, distances in iter_distances(index_points(som), sample.values, n_units):
        run_spans(partial(add, distances, shares[block]), _SUMS, som._threads(), cost=40 * distances.size / _SUMS)
    return max(0.0, float(entr(usage.sum(axis=0)).sum() - entropy.sum()))


def _default_spread(som: FittedMap, sample: Sample) -> float:
    values, head = sample.values, sample.head(_QUARTILE_ROWS)
    if isinstance(values, np.ndarray):
        limits = np.array([np.fmin.reduce(values), np.fmax.reduce(values)], np.float64)
    else:
        limits = np.array([to_dense(values.min(axis=0)).ravel(), to_dense(values.max(axis=0)).ravel()], np.float64)
    gains = som._metric.sqrt_weights(values.shape[1])
    ratio = estimate_metric_ratio(head.values, gains, lambda points: index_points(som, points).distances(points))
    n_counted = max(1, int(np.count_nonzero((limits[1] > limits[0]) & (gains > 0))))
    return ratio * robust_range(*head, limits, gains) * n_counted**0.5 / _SPREADS_ACROSS
