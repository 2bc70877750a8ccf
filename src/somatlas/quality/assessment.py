"""All measures of a map, with their baselines, at a cost that does not grow with the rows."""

from typing import Any

import numpy as np

from somatlas._core.simd.threads import serial_blas
from somatlas.grid import Grid
from somatlas.quality import measures, placement
from somatlas.quality.advice import Evidence, judge
from somatlas.quality.baselines import k_means, linear_places
from somatlas.quality.distortion_measure import distortions, shuffled_distortions
from somatlas.quality.metric import check_map, unnamed, with_units
from somatlas.quality.neighborhoods import Ranking, row_distances
from somatlas.quality.report import Measure, Summary
from somatlas.quality.rows import Rows, Sample, count_rows, dense, in_memory, number_labels

_SCORED_ROWS, _ROWS_PER_CENTRE, _RANKED_ROWS, _NEIGHBORS = 10_000, 12, 1000, 10
# Where rows are wide or units many, fewer rows are compared with everything: these many products, but no fewer rows.
_PRODUCTS, _FEWEST_ROWS = 2 * 10**8, 300
_MOST_FEATURES_WEIGHED = 256


def summary(
    som: Any, X: Any, labels: Any = None, *, sample_weight: Any = None, location: Any = None, random_state: Any = 0
) -> Summary:
    """Measure a map beside k-means, a linear projection and chance, and say whether it is good and what to change.

    The errors, dead units and purity count every row. The other measures and k-means use random samples of bounded
    size, so beyond one search for the rows' winners the time does not depend on their number.

    Parameters
    ----------
    som : fitted map
    X : array or DataFrame of shape (n, n_features)
        NaN is a gap. Rows that cannot be placed are counted, and otherwise left out.
    labels : array of shape (n,), optional
        Known classes, for purity. None and NaN mark rows without one.
    sample_weight : array of shape (n,), optional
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
    if location is None:
        location = som.locate(X)
    elif len(location.units) != (n_rows := count_rows(X)):
        raise ValueError(f"location has {len(location.units):,} rows, but X has {n_rows:,}.")
    units, second, distances = in_memory(location.units, location.second, location.distances)
    grid, rng = som.grid_, np.random.default_rng(random_state)
    rows = Rows(X, units >= 0, sample_weight)
    classes = None if labels is None else number_labels(labels, len(units))[0]
    n_features = som.codebook_.shape[1]

    with serial_blas():
        found = _fit(som, rows, distances, rng)
        ranked = rows.draw(int(np.clip((_PRODUCTS / n_features) ** 0.5, _FEWEST_ROWS, _RANKED_ROWS)), rng)
        found |= _neighborhoods(som, ranked, rng)
        loudest = _loudest_feature(som, ranked)
    n_pairs = grid.n_units * (grid.n_units - 1)
    found["topographic_error"] = Measure(
        placement.share_apart(grid, units, second, rows.weights),
        chance=1 - int(np.count_nonzero(grid.neighbors >= 0)) / n_pairs if n_pairs else 0.0,
    )
    found["dead_units"] = Measure(
        placement.share_of_dead_units(grid, units, rows.weights), chance=(1 - 1 / grid.n_units) ** len(rows.usable)
    )
    if classes is not None:
        found["purity"] = _purity(grid, units, classes, rows, rng)
    verdict, findings = judge(Evidence(found, grid, len(rows.usable), loudest))
    return Summary(verdict, findings, found, len(units), int(np.count_nonzero(units < 0)))


def _fit(som: Any, rows: Rows, distances: np.ndarray, rng: np.random.Generator) -> dict[str, Measure]:
    """How close the units lie to the rows, and how close k-means brings as many centres."""
    (n_units, n_features), sample = som.codebook_.shape, rows.draw_for_errors(_SCORED_ROWS, distances, rng)
    # K-means has a sample of its own. On the very rows that it was fitted to, few for each centre, it would look
    # better than it is on all the rows.
    rival = k_means(som, rows.draw_for_errors(max(_SCORED_ROWS, _ROWS_PER_CENTRE * n_units), distances, rng), rng)
    to_unit, to_centre = measures.winning_distances(som, sample), measures.winning_distances(rival, sample)
    to_mean = measures.distances_to_mean(som, sample)
    # The baselines are corrected by what the sample gets wrong about the map's own error.
    error = placement.mean_distance(distances, rows.weights)
    scale = error / sample.mean(to_unit) if sample.mean(to_unit) else 1.0
    share, rival_share = (measures.variance_share(sample, left, to_mean) for left in (to_unit, to_centre))
    few = sample.head(max(_FEWEST_ROWS, _PRODUCTS // (n_units * (n_features + 100))))
    distortion, pulls = distortions(som, few.values, sigma=1.0)
    return {
        "quantization_error": Measure(error, sample.mean(to_centre) * scale, chance=sample.mean(to_mean) * scale),
        "explained_variance": Measure(share, rival_share, chance=0.0),
        "distortion": Measure(few.mean(distortion), chance=few.mean(shuffled_distortions(som, few.values, pulls))),
    }


def _neighborhoods(som: Any, sample: Sample, rng: np.random.Generator) -> dict[str, Measure]:
    """How well the map, a linear projection and a draw of rows at random keep neighbours."""
    n_rows = len(sample.weights)
    if n_rows < 4:
        return dict.fromkeys(("trustworthiness", "continuity"), Measure(float("nan")))
    k = min(_NEIGHBORS, max(1, n_rows // 10))
    distances, squares = row_distances(som, sample)
    flat = linear_places(distances, rng)
    in_data, on_map = Ranking(distances, k), Ranking(squares, k)
    on_plane = Ranking(Grid((1, 1)).squared_distances(flat, flat), k)
    strangers = (np.arange(n_rows)[:, None] + rng.integers(1, n_rows, (n_rows, k))) % n_rows
    trust = [in_data.agreement(nearest, sample) for nearest in (on_map.nearest, on_plane.nearest, strangers)]
    continuity = [shown.agreement(in_data.nearest, sample) for shown in (on_map, on_plane)]
    return {
        "trustworthiness": Measure(trust[0], linear=trust[1], chance=trust[2]),
        "continuity": Measure(continuity[0], linear=continuity[1], chance=on_map.agreement(strangers, sample)),
    }


def _purity(grid: Grid, units: np.ndarray, classes: np.ndarray, rows: Rows, rng: np.random.Generator) -> Measure:
    labelled = rows.usable[classes[rows.usable] >= 0]
    shuffled = units.copy()
    shuffled[labelled] = rng.permutation(units[labelled])
    value, chance = (placement.share_in_commonest_class(grid, u, classes, rows.weights) for u in (units, shuffled))
    return Measure(value, chance=chance)


def _loudest_feature(som: Any, sample: Sample) -> tuple[str, float] | None:
    """The feature in which a step of one standard deviation leads farthest, and its share of all such squared steps."""
    if not 2 <= som.codebook_.shape[1] <= _MOST_FEATURES_WEIGHED:
        return None
    rows = unnamed(som).impute(dense(sample.values)).astype(np.float64)
    spans = np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0), 1)
    deviations = ((rows - rows[0]) / spans).std(axis=0) * spans  # whose squares may overflow
    steps = with_units(som, rows[:1]).distances(rows[0] + np.diag(deviations))[:, 0]
    if np.count_nonzero(steps > 0) < 2:
        return None
    squares, feature = np.square(steps / np.nanmax(steps)), int(np.nanargmax(steps))
    names = getattr(som, "feature_names_in_", None)
    return str(feature) if names is None else repr(str(names[feature])), float(1 / np.nansum(squares))
