"""Single measures of a fitted map on some rows.

All use the map's own metric, take NaN as a missing value, and leave out the rows that cannot be placed.
"""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from somatlas._limits import require_memory
from somatlas.errors import InputError, Parameter
from somatlas.grid import FittedMap
from somatlas.quality.distortion_measure import compute_distortions
from somatlas.quality.metric import check_map, index_points
from somatlas.quality.neighborhoods import NeighborRanks, compute_pairwise_distances
from somatlas.quality.placement import share_in_commonest_class, share_of_dead_units
from somatlas.quality.rows import MapInput, Sample, check_weights, draw_sample, factorize_labels, predict_units


def quantization_error(som: FittedMap, X: MapInput, *, sample_weight: ArrayLike | None = None) -> float:
    """The mean distance of the rows to their best-matching units.

    Parameters
    ----------
    som, X, sample_weight
        As for `summary`.
    """
    check_map(som)
    return som.quantization_error(X, sample_weight)


def topographic_error(som: FittedMap, X: MapInput, *, sample_weight: ArrayLike | None = None) -> float:
    """The share of rows whose two nearest units are not neighbours.

    Parameters
    ----------
    som, X, sample_weight
        As for `summary`.
    """
    check_map(som)
    return som.topographic_error(X, sample_weight)


def explained_variance(
    som: FittedMap,
    X: MapInput,
    *,
    sample_weight: ArrayLike | None = None,
    max_rows: int | None = 100_000,
    random_state: int | None = 0,
) -> float:
    """The share of the rows' variance that their best-matching units account for.

    It is 1 less the ratio of two mean squared distances: to that unit, and to the mean of the rows.

    Parameters
    ----------
    som, X, sample_weight
        As for `summary`.
    max_rows : int or None, default=100_000
        Of more rows, a random sample of this size is measured. None measures all.
    random_state : int, default=0
        The seed of that sample.

    Returns
    -------
    float
        At most 1, and 0 for a map that does no better than the mean. NaN if the rows are all the same.

    Examples
    --------
    >>> from somatlas import SOM
    >>> explained_variance(SOM.from_codebook([[-1.0], [1.0]], (1, 2)), [[-2.0], [2.0]])
    0.75
    """
    sample = draw_sample(som, X, sample_weight, max_rows, random_state)
    to_mean = measure_to_nearest(som, sample, sample.centre(som.codebook_[0]))
    return variance_share(sample, measure_to_nearest(som, sample), to_mean)


def distortion(
    som: FittedMap,
    X: MapInput,
    *,
    sigma: float = 1.0,
    sample_weight: ArrayLike | None = None,
    max_rows: int | None = 10_000,
    random_state: int | None = 0,
) -> float:
    """The mean over rows of ``sum(h * d**2)``, which rises both with a loose fit and with disorder.

    The sum is over all units: d is the row's distance to a unit, and h is ``exp(-t**2 / (2 * sigma**2))`` for a unit
    t grid steps from the row's best-matching unit.

    Parameters
    ----------
    som, X, sample_weight, max_rows, random_state
        As for `explained_variance`.
    sigma : float, default=1
        In grid steps. It does not follow the map's own radius, so that maps trained in different ways compare.

    Examples
    --------
    >>> from somatlas import SOM
    >>> round(distortion(SOM.from_codebook([[0.0], [10.0]], (1, 2)), [[1.0]]), 2)  # 1 + 81 * exp(-1/2)
    50.13
    """
    if not (isinstance(sigma, Real) and 0 < sigma < np.inf):
        raise InputError(Parameter("sigma"), f" must be a positive number; got {sigma!r}.")
    sample = draw_sample(som, X, sample_weight, max_rows, random_state)
    return sample.mean(compute_distortions(som, sample.values, sigma)[0])


def trustworthiness(
    som: FittedMap,
    X: MapInput,
    *,
    k: int = 10,
    sample_weight: ArrayLike | None = None,
    max_rows: int | None = 2000,
    random_state: int | None = 0,
) -> float:
    """Whether rows that lie together on the map are alike: 1 at best, and about 0.5 by chance.

    Each of a row's `k` nearest rows on the map costs as much as its rank in the data exceeds `k` (the measure of
    Venna and Kaski). Positions on the map are those of ``transform``, and distances between them follow its wrap.

    Parameters
    ----------
    som, X, sample_weight, max_rows, random_state
        As for `explained_variance`. Time and memory grow with the square of `max_rows`.
    k : int, default=10
        Less than half the number of rows.

    Examples
    --------
    >>> from somatlas import SOM
    >>> X = np.arange(30.0)[:, None] ** 1.1
    >>> trustworthiness(SOM(shape=(1, 10), random_state=0).fit(X), X, k=3) > 0.98
    True
    """
    sample = draw_sample(som, X, sample_weight, max_rows, random_state)
    in_data, on_map = _rank_rows(som, sample, k)
    return in_data.agreement(on_map.nearest, sample)


def continuity(
    som: FittedMap,
    X: MapInput,
    *,
    k: int = 10,
    sample_weight: ArrayLike | None = None,
    max_rows: int | None = 2000,
    random_state: int | None = 0,
) -> float:
    """Whether rows that are alike lie together on the map: 1 at best, and about 0.5 by chance.

    It is `trustworthiness` with the data and the map exchanged.

    Parameters
    ----------
    som, X, k, sample_weight, max_rows, random_state
        As for `trustworthiness`.

    Examples
    --------
    >>> from somatlas import SOM
    >>> X = np.arange(30.0)[:, None] ** 1.1
    >>> continuity(SOM(shape=(1, 10), random_state=0).fit(X), X, k=3) > 0.98
    True
    """
    sample = draw_sample(som, X, sample_weight, max_rows, random_state)
    in_data, on_map = _rank_rows(som, sample, k)
    return on_map.agreement(in_data.nearest, sample)


def purity(som: FittedMap, X: MapInput, labels: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
    """The share of rows whose label is the commonest one in their unit. Rows without a label are left out.

    It nears 1 for any map with few rows to a unit. `summary` shows what shuffled labels would score.

    Parameters
    ----------
    som, X, labels, sample_weight
        As for `summary`.

    Examples
    --------
    >>> from somatlas import SOM
    >>> purity(SOM.from_codebook([[0.0], [10.0]], (1, 2)), [[0], [1], [2], [9]], ["a", "a", "b", "b"])
    0.75
    """
    units = predict_units(som, X)
    classes, _ = factorize_labels(labels, len(units))
    return share_in_commonest_class(som.grid_, units, classes, check_weights(sample_weight, len(units)))


def dead_units(som: FittedMap, X: MapInput, *, sample_weight: ArrayLike | None = None) -> float:
    """The share of units that win none of the rows. ``som.hits(X) == 0`` tells which they are.

    Parameters
    ----------
    som, X, sample_weight
        As for `summary`.

    Examples
    --------
    >>> from somatlas import SOM
    >>> dead_units(SOM.from_codebook([[0.0], [10.0]], (1, 2)), [[1.0], [2.0]])
    0.5
    """
    units = predict_units(som, X)
    return share_of_dead_units(som.grid_, units, check_weights(sample_weight, len(units)))


def measure_to_nearest(som: FittedMap, sample: Sample, points: np.ndarray | None = None) -> np.ndarray:
    """Return each row's distance to the nearest of `points`, by default the units, of shape (n_rows,)."""
    return index_points(som, points).nearest(sample.values)[1][:, 0].astype(np.float64)


def variance_share(sample: Sample, distances: np.ndarray, to_mean: np.ndarray) -> float:
    """1 less the ratio of the two mean squares."""
    scale = np.fmax.reduce(to_mean)
    if not scale > 0 or (np.fmin.reduce(to_mean) == scale and _all_alike(sample)):
        return float("nan")
    return 1 - sample.mean(np.square(distances / scale)) / sample.mean(np.square(to_mean / scale))


def _all_alike(sample: Sample) -> bool:
    """Rounding can set the mean of identical rows a little apart from them."""
    return not (abs(sample.values[1:] - sample.values[:-1]) > 0).sum()


def _rank_rows(som: FittedMap, sample: Sample, k: int) -> tuple[NeighborRanks, NeighborRanks]:
    n_rows = len(sample.weights)
    if not isinstance(k, int | np.integer) or not 0 < k < n_rows / 2:
        raise InputError(
            Parameter("k"), f" must be a whole number above 0 and below half of the {n_rows:,} rows; got {k!r}."
        )
    require_memory(48 * n_rows**2, f"Ranking {n_rows:,} rows against each other", "Lower max_rows.")
    in_data, on_map = compute_pairwise_distances(som, sample)
    return NeighborRanks(in_data, k), NeighborRanks(on_map, k)
