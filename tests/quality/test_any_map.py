"""The measures follow a metric that they know nothing of."""

import numpy as np
import pytest
import reference
from scipy.sparse import csr_array
from sklearn.manifold import trustworthiness
from sklearn.metrics.pairwise import manhattan_distances

from somatlas import SOM, quality


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_another_metric_on_dense_or_sparse_rows(rng, form):
    codebook, rows = reference.sheet(rng, (4, 5), 6, 150, noise=0.3)
    som = SOM.from_codebook(codebook, (4, 5), metric=manhattan_distances)
    rows[np.abs(rows) < 0.2] = 0
    found = quality.summary(som, form(rows)).measures
    left, total = som.distances(rows).min(1), np.abs(rows - rows.mean(0)).sum(1)
    assert found["quantization_error"].value == pytest.approx(left.mean())
    assert found["quantization_error"].k_means < left.mean()
    assert found["explained_variance"].value == pytest.approx(1 - (left**2).sum() / (total**2).sum())
    expected = trustworthiness(rows, som.transform(rows), n_neighbors=10, metric="manhattan")
    assert found["trustworthiness"].value == pytest.approx(expected)


@pytest.mark.parametrize("max_rows", [None, 50])
def test_a_sample_holds_only_rows_that_can_be_placed(rng, max_rows):
    rows = rng.normal(size=(60, 3))
    som, padded = SOM((3, 3), random_state=0).fit(rows), np.vstack([np.full((600, 3), np.nan), rows])
    expected = quality.explained_variance(som, rows)
    assert quality.explained_variance(som, padded, max_rows=max_rows) == pytest.approx(expected, abs=0.05)
    rows[7, 1] = np.inf
    with pytest.raises(ValueError, match=r"(?i)infinity"):
        quality.explained_variance(som, rows)
