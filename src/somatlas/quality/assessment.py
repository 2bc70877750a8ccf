"""All measures of a map, with their baselines, at a cost that does not grow with the rows."""

import numpy as np
from numpy.typing import ArrayLike

from somatlas._core.data.kmeans import kmeans
from somatlas._core.simd.threads import serial_blas
from somatlas.errors import InputError, Parameter
from somatlas.grid import FittedMap, Grid
from somatlas.quality import measures, placement
from somatlas.quality.advice import MapFacts, judge
from somatlas.quality.distortion_measure import compute_distortions, expect_shuffled_distortions
from somatlas.quality.metric import check_map, index_points
from somatlas.quality.neighborhoods import NeighborRanks, compute_pairwise_distances, embed_linearly
from somatlas.quality.report import Measure, Summary
from somatlas.quality.rows import MapInput, RowSampler, Sample, factorize_labels, make_generator, to_dense

_SCORED_ROWS, _ROWS_PER_CENTRE, _RANKED_ROWS, _NEIGHBORS = 10_000, 12, 1000, 10
# Where rows are wide or units many, fewer rows are compared with everything: these many products, but no fewer rows.
_PRODUCTS, _FEWEST_ROWS = 2 * 10**8, 300
_MOST_FEATURES_WEIGHED = 256


def summary(
    som: FittedMap,
    X: MapInput,
    labels: ArrayLike | None = None,
    *,
    sample_weight: ArrayLike | None = None,
    location: tuple[np.ndarray, ...] | None = None,
    random_state: int | None = 0,
) -> Summary:
    """Measure a map beside k-means, a linear projection and chance, and say whether it is good and what to change.

    The errors, dead units and purity count every row. The other measures and k-means use random samples of bounded
    size, so beyond one search for the best-matching units the time does not depend on their number.

    Parameters
    ----------
    som : fitted map
    X : array or DataFrame of shape (n, n_features)
        NaN is a missing value. Rows that cannot be placed are counted, and otherwise left out.
    labels : array of shape (n,), optional
        Known classes, for purity. None and NaN mark rows without one.
    sample_weight : array of shape (n,), optional
        A row of weight 2 counts as two.
    location : optional
        The result of ``som.locate(X)``, if it is at hand. It saves that search.
    random_state : int, default=0
        The seed of the samples and the baselines.

    Returns
    -------
    Summary
        Print it, or read its `verdict`, `findings` and `measures`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from somatlas import SOM
    >>> X, y = load_iris(return_X_y=True)
    >>> summary(SOM(random_state=0).fit(X), X, y).verdict
    'good'
    """
    check_map(som)
    rows = som._check_rows(X)
    location = som.locate(X) if location is None else location
    if not isinstance(location, tuple | list) or len(location) != 4:
        raise InputError(Parameter("location"), " must be what the map's locate(X) returns.")
    if hasattr(location[0], "dask"):
        import dask

        location = dask.compute(*location)  # in one pass over the rows
    units, distances, _, second = location
    if len(units) != rows.shape[0]:
        raise InputError(Parameter("location"), f" has {len(units):,} rows, but X has {rows.shape[0]:,}.")
    grid, rng = som.grid_, make_generator(random_state)
    sampler = RowSampler(rows, units >= 0, sample_weight)
    classes = None if labels is None else factorize_labels(labels, len(units))[0]

    with serial_blas():
        scores = _measure_fit(som, sampler, distances, rng)
        n_ranked = int(np.clip((_PRODUCTS / som.codebook_.shape[1]) ** 0.5, _FEWEST_ROWS, _RANKED_ROWS))
        ranked = sampler.draw(n_ranked, rng)
        scores |= _measure_neighborhoods(som, ranked, rng)
        dominant = _find_dominant_feature(som, ranked)
    n_pairs = grid.n_units * (grid.n_units - 1)
    scores["topographic_error"] = Measure(
        placement.topographic_error_of_units(grid, units, second, sampler.weights),
        chance=1 - int(np.count_nonzero(grid.neighbors >= 0)) / n_pairs if n_pairs else 0.0,
    )
    scores["dead_units"] = Measure(
        placement.share_of_dead_units(grid, units, sampler.weights),
        chance=(1 - 1 / grid.n_units) ** len(sampler.usable),
    )
    if classes is not None:
        scores["purity"] = _measure_purity(grid, units, classes, sampler, rng)
    verdict, findings = judge(MapFacts(scores, grid, len(sampler.usable), dominant))
    return Summary(verdict, findings, scores, len(units), int(np.count_nonzero(units < 0)))


def _measure_fit(
    som: FittedMap, sampler: RowSampler, distances: np.ndarray, rng: np.random.Generator
) -> dict[str, Measure]:
    """Measure how close the units lie to the rows, and how close k-means brings as many centres."""
    n_units, n_features = som.codebook_.shape
    sample = sampler.draw_by_error(_SCORED_ROWS, distances, rng)
    fitted = sampler.draw_by_error(max(_SCORED_ROWS, _ROWS_PER_CENTRE * n_units), distances, rng)
    to_centre = _measure_to_kmeans(som, sample, fitted, len(fitted.weights) / len(sampler.usable), rng)
    to_unit = measures.measure_to_nearest(som, sample)
    to_mean = measures.measure_to_nearest(som, sample, sample.centre(som.codebook_[0]))
    # The baselines are corrected by what the sample gets wrong about the map's own error.
    error = placement.mean_distance(distances, sampler.weights)
    scale = error / sample.mean(to_unit) if sample.mean(to_unit) else 1.0
    share, kmeans_share = (measures.variance_share(sample, residuals, to_mean) for residuals in (to_unit, to_centre))
    few = sample.head(max(_FEWEST_ROWS, _PRODUCTS // (n_units * (n_features + 100))))
    distortions, weight_sums = compute_distortions(som, few.values, sigma=1.0)
    shuffled = expect_shuffled_distortions(som, few.values, weight_sums)
    return {
        "quantization_error": Measure(error, sample.mean(to_centre) * scale, chance=sample.mean(to_mean) * scale),
        "explained_variance": Measure(share, kmeans_share, chance=0.0),
        "distortion": Measure(few.mean(distortions), chance=few.mean(shuffled)),
    }


def _measure_to_kmeans(
    som: FittedMap, sample: Sample, fitted: Sample, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Estimate the `sample`'s distances under a k-means of all rows, from one of the `fitted` `share` of them.

    Centres that were fitted to few rows lie too close to those, and about as much too far from the others. So the
    error of a fit to endless rows is halfway between the two, and that of a fit to few more rows is near the first.
    """
    values, weights, n_units = *fitted, len(som.codebook_)
    centres = kmeans(
        values, n_units, weights, rng, metric=som._metric, max_iter=4, seeding_rounds=8, n_threads=som._threads()
    ).centres
    distances = measures.measure_to_nearest(som, sample, centres)
    if share == 1 or not sample.mean(distances) > 0:
        return distances
    seen = fitted.head(_SCORED_ROWS)
    optimism = min(seen.mean(measures.measure_to_nearest(som, seen, centres)) / sample.mean(distances), 1.0)
    return distances * optimism ** ((1 + share) / 2)


def _measure_neighborhoods(som: FittedMap, sample: Sample, rng: np.random.Generator) -> dict[str, Measure]:
    """Measure how well the map, a linear projection and a draw of rows at random keep neighbours."""
    n_rows = len(sample.weights)
    if n_rows < 4:
        return dict.fromkeys(("trustworthiness", "continuity"), Measure(float("nan")))
    k = min(_NEIGHBORS, max(1, n_rows // 10))
    distances, squares = compute_pairwise_distances(som, sample)
    projected = embed_linearly(distances, rng)
    in_data, on_map = NeighborRanks(distances, k), NeighborRanks(squares, k)
    on_plane = NeighborRanks(Grid((1, 1)).squared_distances(projected, projected), k)
    at_random = (np.arange(n_rows)[:, None] + rng.integers(1, n_rows, (n_rows, k))) % n_rows
    trust = [in_data.agreement(nearest, sample) for nearest in (on_map.nearest, on_plane.nearest, at_random)]
    continuity = [shown.agreement(in_data.nearest, sample) for shown in (on_map, on_plane)]
    return {
        "trustworthiness": Measure(trust[0], linear=trust[1], chance=trust[2]),
        "continuity": Measure(continuity[0], linear=continuity[1], chance=on_map.agreement(at_random, sample)),
    }


def _measure_purity(
    grid: Grid, units: np.ndarray, classes: np.ndarray, sampler: RowSampler, rng: np.random.Generator
) -> Measure:
    labelled = sampler.usable[classes[sampler.usable] >= 0]
    shuffled = units.copy()
    shuffled[labelled] = rng.permutation(units[labelled])
    value, chance = (placement.share_in_commonest_class(grid, u, classes, sampler.weights) for u in (units, shuffled))
    return Measure(value, chance=chance)


def _find_dominant_feature(som: FittedMap, sample: Sample) -> tuple[str, float] | None:
    """Return the feature in which one standard deviation leads farthest, and its share of all such squared steps."""
    if not 2 <= som.codebook_.shape[1] <= _MOST_FEATURES_WEIGHED:
        return None
    rows = to_dense(sample.values).astype(np.float64)
    rows = np.where(np.isnan(rows), som.codebook_[index_points(som).units(sample.values)[:, 0]], rows)
    ranges = np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0), 1)
    deviations = ((rows - rows[0]) / ranges).std(axis=0) * ranges  # scaled, since their squares may overflow
    steps = index_points(som, rows[:1]).distances(rows[0] + np.diag(deviations))[:, 0]
    if np.count_nonzero(steps > 0) < 2:
        return None
    feature = int(np.nanargmax(steps))
    share = float(1 / np.nansum(np.square(steps / steps[feature])))
    names = getattr(som, "feature_names_in_", None)
    return str(feature) if names is None else repr(str(names[feature])), share
