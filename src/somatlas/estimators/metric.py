"""What a map's metric learns from labels, and what a model file holds of it."""

from typing import Any

import numpy as np

from somatlas._core.data.metric_learning import learned_whitening
from somatlas._core.search.metrics import QUADRATIC, Metric, refuse_gaps
from somatlas._limits import require_memory
from somatlas.estimators import checks
from somatlas.estimators.dense import refuse_large
from somatlas.estimators.labels import labels_of_rows
from somatlas.estimators.storage import stored_array
from somatlas.io.archive import State

_MOST_LEARNED_VALUES = 2**24  # of the rows that a metric is learned from


def learn(metric: Metric, params: Any, rows: Any, y: Any, weights: np.ndarray | None) -> Metric:
    """`metric` with the form that it learns from the rows that have a label in `y`."""
    if y is None:
        raise ValueError("metric='learned' requires y to be passed, but the target y is None. Call fit(X, y).")
    codes, n_features = labels_of_rows(y, rows.shape[0])[1], rows.shape[1]
    require_memory(80 * n_features**2, f"The covariance of {n_features:,} features", "Reduce them first.")
    weights = np.ones(len(codes)) if weights is None else weights
    picks, weights = _capped(codes, (codes >= 0) * weights, max(20 * n_features, _MOST_LEARNED_VALUES // n_features))
    present, codes = np.unique(codes[picks], return_inverse=True)
    if len(present) < 2 or len(present) == len(picks):
        raise ValueError(
            "metric='learned' needs two classes or more, and several rows of some; "
            f"got {len(present):,} class(es) in {len(picks):,} labelled rows."
        )
    chosen = rows[picks]
    chosen = np.asarray(chosen.cpu() if hasattr(chosen, "cpu") else chosen, np.float64)
    refuse_gaps(bool(np.isnan(chosen).any()), "metric='learned'")
    refuse_large(chosen)
    shrinkage, floor = (None if params is None else params.get(name) for name in checks.METRIC_PARAMS["learned"])
    return metric._replace(whitening=learned_whitening(chosen, codes, weights, shrinkage, floor))


def _capped(codes: np.ndarray, weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """About `most` of the rows that have a weight, with all of the small classes, and the weights that they carry."""
    (picks,) = np.nonzero(weights)
    if len(picks) <= most:
        return picks, weights[picks]
    counts = np.bincount(codes[picks])
    chances = np.minimum(1, max(10, most / len(counts)) / counts[codes[picks]])
    kept = np.random.default_rng(0).random(len(picks)) < chances
    return picks[kept], weights[picks[kept]] / chances[kept]


def stored_metric(state: State, n_features: int) -> Metric:
    """The metric whose fields `state` holds."""
    stored = Metric(**state)
    row_shape = tuple(checks.check_count(side, 1, "a side of its rows") for side in stored.row_shape) or (n_features,)
    if len(row_shape) > 2 or np.prod(row_shape) != n_features:
        raise ValueError("the shape of its rows does not match its codebook")
    if stored.kind not in QUADRATIC:
        params = None if stored.moments is None else {"N": stored.moments}
        return checks.check_metric(stored.kind, params, stored.feature_weights, row_shape)
    weights = checks.check_weights(stored.feature_weights, n_features, "feature_weights")
    whitening = stored_array(state, "whitening", (n_features, None))
    if not 0 < whitening.shape[1] <= n_features:
        raise ValueError("its metric does not match its codebook")
    return Metric(stored.kind, weights, whitening, row_shape=row_shape)
