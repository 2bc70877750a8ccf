"""The measures ask a map only its public questions, so they follow a metric that they know nothing of."""

import numpy as np
import pytest
import reference
from scipy.sparse import csr_array
from sklearn.manifold import trustworthiness
from sklearn.metrics import pairwise_distances

from somatlas import quality
from somatlas.estimators.base import Location
from somatlas.grid import Grid


class ManhattanMap:
    def __init__(self, codebook, shape):
        self.codebook_, self.grid_ = codebook, Grid(shape)

    def distances(self, X):
        return pairwise_distances(X, self.codebook_, "manhattan")

    def kneighbors(self, X, k):
        distances = self.distances(X)
        return np.sort(distances)[:, :k], np.argsort(distances)[:, :k]

    def predict(self, X):
        return self.distances(X).argmin(1)

    def transform(self, X):
        return self.grid_.positions[self.predict(X)] + 1e-3 * np.sin(1e3 * self.distances(X)[:, :2])

    def locate(self, X):
        distances, units = self.kneighbors(X, 2)
        return Location(units[:, 0], distances[:, 0], self.transform(X), units[:, 1])

    def impute(self, X):
        return X


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_another_metric_on_dense_or_sparse_rows(rng, form):
    codebook, rows = reference.sheet(rng, (4, 5), 6, 150, noise=0.3)
    som, rows = ManhattanMap(codebook, (4, 5)), np.where(np.abs(rows) < 0.2, 0, rows)
    found = quality.summary(som, form(rows)).measures
    left, total = som.distances(rows).min(1), np.abs(rows - rows.mean(0)).sum(1)
    assert found["quantization_error"].value == pytest.approx(left.mean())
    assert found["quantization_error"].k_means < left.mean()
    assert found["explained_variance"].value == pytest.approx(1 - (left**2).sum() / (total**2).sum())
    expected = trustworthiness(rows, som.transform(rows), n_neighbors=10, metric="manhattan")
    assert found["trustworthiness"].value == pytest.approx(expected)
