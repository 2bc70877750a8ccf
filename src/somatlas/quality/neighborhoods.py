"""Whether rows that are neighbours in the data are neighbours on a display, and the other way round."""

from typing import Any

import numpy as np

from somatlas.quality.metric import with_units
from somatlas.quality.rows import Sample, dense


def row_distances(som: Any, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """The distances between the rows under the map's metric, and their squared distances on the map."""
    som, rows = with_units(som, som.codebook_, som.grid_), dense(sample.values)
    places = som.transform(rows)
    # Units may have no gaps, so the row at the far end of each distance has its own filled. Filling them from the map
    # would make the rows resemble their neighbours on it, and flatter it.
    filled = np.where(np.isnan(rows), sample.centre(som.codebook_[0]), rows)
    return with_units(som, filled).distances(rows), som.grid_.squared_distances(places, places)


class Ranking:
    """For each row, the other rows by their distance. Rows at one distance share the best of their ranks."""

    def __init__(self, distances: np.ndarray, k: int) -> None:
        self.distances = np.nan_to_num(distances, nan=np.inf, posinf=np.inf)
        np.fill_diagonal(self.distances, np.inf)
        self.nearest = np.argpartition(self.distances, k - 1, axis=1)[:, :k]

    def agreement(self, nearest: np.ndarray, sample: Sample) -> float:
        """1 less the amount by which the rows `nearest` rank beyond k here, as a share of the most that they could."""
        n, k = nearest.shape
        excess = np.zeros(n)
        for distance in np.take_along_axis(self.distances, nearest, 1).T:
            excess += np.maximum(0, np.count_nonzero(self.distances < distance[:, None], axis=1) + 1 - k)
        return 1 - sample.mean(excess) * 2 / (k * (2 * n - 3 * k - 1))
