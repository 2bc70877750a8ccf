"""What the metrics take from the rows: the matrix of a quadratic form, or the tensor of the cubic one."""

from functools import partial

import numpy as np

from somatlas._core.data.engines.protocol import Engine
from somatlas._core.data.statistics import piece_rows
from somatlas._core.devices.protocol import Block, Device
from somatlas._core.search.metrics import Metric, factorize_psd
from somatlas._limits import require_memory
from somatlas.errors import Message, Parameter

_PIECE_VALUES = 2**18


def fit_metric(metric: Metric, engine: Engine, mean: np.ndarray, extents: np.ndarray) -> Metric:
    """Return `metric` with its matrix or tensor, from all the rows: complete, with this `mean` and `extents`."""
    n_features = len(mean)
    require_memory(48 * n_features**2, f"The covariance of {n_features:,} features", "Use another metric.")
    gains = np.divide(1, extents, out=np.zeros(n_features), where=extents > 0)
    products, weight = engine.sum_blocks(partial(_add_products, engine.device, mean, gains))
    spreads = np.sqrt(products.diagonal() / weight)
    standard = np.divide(1, spreads, out=np.zeros(n_features), where=spreads > 0)
    correlations = products / weight * standard * standard[:, None]

    if metric.kind == "mahalanobis":
        # From the correlations, so that no feature's unit decides what counts as not varying. That is left out.
        variances, axes = np.linalg.eigh(correlations)
        least = 100 * n_features * np.finfo(engine.dtype).eps ** 2 + 1e-12 * variances[-1]
        whitening = (gains * standard)[:, None] * axes * (variances > least) / np.sqrt(np.maximum(variances, least))
        return metric._replace(whitening=whitening)
    np.fill_diagonal(correlations, 1)  # a constant feature goes with no other
    if metric.kind == "correlation":
        return metric._replace(whitening=factorize_psd(correlations))

    p, q = metric.row_shape
    if metric.kind == "kronecker":
        cells = correlations.reshape(p, q, p, q)
        of_rows, of_columns = np.einsum("ajbj->ab", cells) / q, np.einsum("aiaj->ij", cells) / p
        return metric._replace(whitening=np.kron(factorize_psd(of_rows), factorize_psd(of_columns)))
    require_memory(40 * q**3, f"The tensor of {q:,} columns", Message("Use ", Parameter("metric", "kronecker"), "."))
    cubes = engine.sum_blocks(partial(_add_cubes, engine.device, mean, gains * standard, q))
    return metric._replace(moments=cubes.reshape(q, q, q) / (weight * p))


def _add_products(
    device: Device, mean: np.ndarray, gains: np.ndarray, block: Block, sums: tuple[np.ndarray, float] | None
) -> tuple[np.ndarray, float]:
    """Add the weighted outer products of ``(row - mean) * gains``, (n_features, n_features), and the rows' weight."""
    products, weight = sums or (np.zeros(()), 0.0)
    length = piece_rows(len(mean))
    mean, gains = device.from_host(mean), device.from_host(gains)
    for start in range(0, len(block.rows), length):
        points = (block.rows[start : start + length] - mean) * gains
        weights = None if block.weights is None else block.weights[start : start + length]
        products = products + device.to_host((points.T if weights is None else points.T * weights) @ points)
        weight += len(points) if weights is None else float(weights.sum())
    return products, weight


def _add_cubes(
    device: Device, mean: np.ndarray, gains: np.ndarray, q: int, block: Block, sums: np.ndarray | None
) -> np.ndarray:
    """Add the weighted third moments, shape (q, q * q), of each row of each standardized matrix."""
    sums = np.zeros(()) if sums is None else sums
    to_host, length = device.to_host, max(1, _PIECE_VALUES // (len(mean) * q))
    for start in range(0, len(block.rows), length):
        points = (to_host(block.rows[start : start + length]) - mean) * gains
        weighted = points if block.weights is None else points * to_host(block.weights[start : start + length])[:, None]
        lines = points.reshape(-1, q)
        sums = sums + weighted.reshape(-1, q).T @ (lines[:, :, None] * lines[:, None]).reshape(-1, q * q)
    return sums
