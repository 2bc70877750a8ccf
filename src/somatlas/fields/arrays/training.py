"""The map of a field's rows, and the table that compares its sizes."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from sklearn.base import clone

from somatlas._core.simd.threads import serial_blas
from somatlas.estimators.som import SOM
from somatlas.fields.arrays import refinement
from somatlas.grid import Grid

SHAPES = ((2, 2), (2, 3), (3, 3), (3, 4), (4, 4), (4, 5), (5, 6))
_HELD_OUT_FOLDS = 4


def fit_map(som: SOM, rows: Any, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit `som` on the `rows`, refine it if they are few, and return their units and distances."""
    som._fit(rows, None, None, with_labels=False)
    if isinstance(rows, np.ndarray) and refinement.can_refine(len(rows), som.grid_):
        winners = som.predict(rows)
        placed = rows if winners.min() >= 0 else rows[winners >= 0]
        weights = np.ones(len(mean)) if som.feature_weights is None else np.asarray(som.feature_weights)
        with serial_blas():
            gram = refinement.compute_gram(placed, mean, weights)
            influence = refinement.refine(gram, winners[winners >= 0], som.grid_, som.history_[-1]["sigma"])
            means = refinement.average_rows(placed, influence)
        som.codebook_ = np.where(np.isnan(means), som.codebook_, means).astype(som.codebook_.dtype)
    return find_nearest(som, rows)


def find_nearest(som: SOM, rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows' two nearest units, (n_rows, 2), and their distances to the first. Dask's rows are read once."""
    distances, units = som.kneighbors(rows, min(2, som.grid_.n_units))
    both = np.asarray(np.concatenate([units, distances[:, :1]], axis=1))
    return both[:, [0, -2]].astype(np.intp), both[:, -1]


def reduce_rows(rows: Any, mean: np.ndarray, feature_weights: np.ndarray) -> np.ndarray:
    """Return evenly spaced rows, no more than can be refined, as all their principal components."""
    sample = np.asarray(rows[:: -(-rows.shape[0] // refinement.MOST_ROWS)])
    with serial_blas():
        gram = refinement.compute_gram(sample[~np.isnan(sample).all(1)], mean, feature_weights)
        variances, axes = np.linalg.eigh(gram)
    count = max(1, np.count_nonzero(variances > 1e-10 * variances[-1]))
    return np.ascontiguousarray((axes * np.sqrt(variances.clip(0)))[:, ::-1][:, :count])


def compare_shapes(som: SOM, points: np.ndarray, shapes: Iterable[tuple[int, int]]) -> pl.DataFrame:
    """Return the table that `PatternMap.compare_shapes` describes, for maps like `som` of the centred `points`."""
    mean, total = np.zeros(points.shape[1]), np.square(points).sum() or 1.0
    folds = np.arange(len(points)) * _HELD_OUT_FOLDS // len(points)  # stretches of time, as neighbours are alike
    records = []
    for shape in shapes:
        model = clone(som).set_params(shape=shape, feature_weights=None, verbose=False)
        held_out = 0.0
        for fold in np.unique(folds):
            held_out += np.square(model.fit(points[folds != fold]).score_samples(points[folds == fold])).sum()
        units, distances = fit_map(model, points, mean)
        grid: Grid = model.grid_
        hits = np.bincount(units[:, 0], minlength=grid.n_units)
        records.append(
            {
                "shape": f"{grid.shape[0]}x{grid.shape[1]}",
                "units": grid.n_units,
                "quantization_error": distances.mean(),
                "topographic_error": grid.apart(*units.T).mean(),
                "explained_variance": 1 - np.square(distances).sum() / total,
                "held_out_variance": 1 - held_out / total,
                "most_alike": _correlate_closest(model.codebook_[hits > 0]),
                "rarest_share": hits.min() / len(points),
            }
        )
    return pl.DataFrame(records, nan_to_null=True)


def _correlate_closest(anomalies: np.ndarray) -> float | None:
    """Return the highest uncentred correlation between two of the patterns."""
    directions = anomalies / np.linalg.norm(anomalies, axis=1, keepdims=True).clip(1e-300)
    return float((directions @ directions.T)[np.triu_indices(len(anomalies), 1)].max()) if len(anomalies) > 1 else None
