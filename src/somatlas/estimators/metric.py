"""What a map's metric learns from labels, and what a model file holds of it."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from somatlas._core.data.engines.chunks import Chunks
from somatlas._core.data.metric_learning import learn_whitening
from somatlas._core.search.metrics import QUADRATIC_METRICS, Metric, refuse_missing_values
from somatlas._limits import require_memory
from somatlas.errors import InputError, Parameter
from somatlas.estimators import checks
from somatlas.estimators.labels import encode_labels
from somatlas.estimators.storage import read_array
from somatlas.io.archive import State

_LEARNED = Parameter("metric", "learned")
_MOST_LEARNED_VALUES = 2**24  # of the rows that a metric is learned from


def learn_metric(
    metric: Metric, params: dict[str, Any], rows: checks.CheckedRows, y: ArrayLike | None, weights: np.ndarray | None
) -> Metric:
    """Return `metric` with the quadratic form that it learns from the rows that have a label in `y`."""
    if isinstance(rows, Chunks):
        raise InputError(
            _LEARNED,
            " needs rows in memory. Learn it from a sample, and pass that map's metric_matrix_ as "
            "metric='mahalanobis', metric_params={'VI': ...}.",
        )
    if y is None:
        raise InputError(_LEARNED, " requires y to be passed, but the target y is None. Call fit(X, y).")
    n_rows, n_features = rows.shape
    codes = encode_labels(y, params.get("unlabeled"), n_rows)[1]
    require_memory(80 * n_features**2, f"The covariance of {n_features:,} features", "Reduce them first.")
    weights = np.ones(len(codes)) if weights is None else weights
    most = max(20 * n_features, _MOST_LEARNED_VALUES // n_features)
    indices, weights = _sample_by_class(codes, (codes >= 0) * weights, most)
    present, codes = np.unique(codes[indices], return_inverse=True)
    if len(present) < 2 or len(present) == len(indices):
        raise InputError(
            _LEARNED,
            " needs two classes or more, and several rows of some; "
            f"got {len(present):,} class(es) in {len(indices):,} labelled rows.",
        )
    chosen = rows[indices]
    chosen = np.asarray(chosen.cpu() if hasattr(chosen, "cpu") else chosen, np.float64)
    refuse_missing_values(bool(np.isnan(chosen).any()), _LEARNED)
    checks.refuse_large(chosen)
    shrinkage, floor = params.get("shrinkage"), params.get("floor")
    return metric._replace(whitening=learn_whitening(chosen, codes, weights, shrinkage, floor))


def _sample_by_class(codes: np.ndarray, weights: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Return about `most` rows with a weight, stratified by class, and their inverse-probability weights."""
    (indices,) = np.nonzero(weights)
    if len(indices) <= most:
        return indices, weights[indices]
    counts = np.bincount(codes[indices])
    chances = np.minimum(1, max(10, most / len(counts)) / counts[codes[indices]])
    kept = np.random.default_rng(0).random(len(indices)) < chances
    return indices[kept], weights[indices[kept]] / chances[kept]


def read_metric(state: State, n_features: int) -> Metric:
    """Return the metric whose fields `state` holds."""
    stored = Metric(**state)
    row_shape = tuple(checks.check_count(side, 1, "a side of its rows") for side in stored.row_shape) or (n_features,)
    if len(row_shape) > 2 or np.prod(row_shape) != n_features:
        raise ValueError("the shape of its rows does not match its codebook")
    if stored.kind not in QUADRATIC_METRICS:
        params = None if stored.moments is None else {"N": stored.moments}
        return checks.check_metric(stored.kind, params, stored.feature_weights, row_shape)
    weights = checks.check_weights(stored.feature_weights, n_features, "feature_weights")
    whitening = read_array(state, "whitening", (n_features, None))
    if not 0 < whitening.shape[1] <= n_features:
        raise ValueError("its metric does not match its codebook")
    return Metric(stored.kind, weights, whitening, row_shape=row_shape)
