"""An order for points that have no grid, in which a search among them is fast."""

from typing import Any

import numpy as np
from sklearn.utils.extmath import randomized_range_finder

from somatlas._core.search.metrics import Metric
from somatlas._core.simd.vectors import LANES

_MOST_SPLIT_FEATURES = 48  # wider rows are split along their principal axes, as the search bounds them there


def in_tiles(som: Any, points: np.ndarray) -> np.ndarray:
    """`points` as a k-d tree under the map's metric lists them, so that runs of 16, 256, ... fill small boxes."""
    images = getattr(som, "_metric", Metric()).search(points, (1, len(points)), 1).embed(points, 0.0)[0]
    images = (images / (np.abs(images).max() or 1)).astype(np.float32)
    if images.shape[1] > _MOST_SPLIT_FEATURES:
        images = images @ randomized_range_finder(images.T, size=16, n_iter=1, random_state=0)
    # Places past the last point hold infinity, and stay at the end.
    order = np.arange(length := 1 << (len(points) - 1).bit_length())
    padded = np.pad(images, ((0, length - len(points)), (0, 0)), constant_values=np.inf)
    while length > LANES:
        runs = order.reshape(-1, length)[: -(-len(points) // length)]
        widest = images[runs[:, :: max(1, length // 64)] % len(points)].var(axis=1).argmax(axis=1)
        length //= 2
        runs[:] = np.take_along_axis(runs, np.argsort(padded[runs, widest[:, None]], axis=1), 1)
    return points[order[order < len(points)]]
