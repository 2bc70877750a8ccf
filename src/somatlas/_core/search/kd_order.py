"""The k-d tree order of points that have no grid, in which a search among them is fast."""

import numpy as np
from sklearn.utils.extmath import randomized_range_finder

from somatlas._core.search.metrics import Metric
from somatlas._core.search.pca_bound import PCA_WIDTH
from somatlas._core.simd.vectors import LANES


def sort_by_kd_tree(points: np.ndarray, metric: Metric) -> np.ndarray:
    """Return `points` as a k-d tree under `metric` lists them, so that runs of 16, 256, ... fill small boxes."""
    embedded = metric.search(points, (1, len(points)), 1).embed(points, 0.0)[0]
    return points[order_by_kd_tree((embedded / (np.abs(embedded).max() or 1)).astype(np.float32))]


def order_by_kd_tree(points: np.ndarray) -> np.ndarray:
    """Return the indices of float32 `points`, after halving them again and again along their widest feature."""
    if points.shape[1] > PCA_WIDTH:  # split along the principal axes, as the search bounds wide rows there
        points = points @ randomized_range_finder(points.T, size=16, n_iter=1, random_state=0)
    length = 1 << (len(points) - 1).bit_length()
    order = np.arange(length)
    # The padding up to a power of two is infinite, and so stays at the end.
    padded = np.pad(points, ((0, length - len(points)), (0, 0)), constant_values=np.inf)
    while length > LANES:
        runs = order.reshape(-1, length)[: -(-len(points) // length)]
        widest = points[runs[:, :: max(1, length // 64)] % len(points)].var(axis=1).argmax(axis=1)
        length //= 2
        runs[:] = np.take_along_axis(runs, np.argsort(padded[runs, widest[:, None]], axis=1), 1)
    return order[order < len(points)]
