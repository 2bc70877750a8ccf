"""Whether a default map fills gaps well and tells unusual rows."""

import numpy as np
import polars as pl
from sklearn.datasets import make_blobs
from sklearn.metrics import roc_auc_score

from somatlas import SOM


def test_impute_beats_column_means_on_letter(data_dir, rng):
    rows = pl.read_parquet(data_dir / "tables/letter.parquet").drop("lettr").to_numpy().astype(float)
    hidden = rng.random(rows.shape) < 0.2
    gapped = np.where(hidden, np.nan, rows)
    error = np.linalg.norm((SOM(random_state=0).fit(gapped).impute(gapped) - rows)[hidden])
    assert error <= 0.65 * np.linalg.norm((np.nanmean(gapped, 0) - rows)[hidden])


def test_score_samples_flags_outliers(rng):
    rows = make_blobs(6000, 8, centers=5, random_state=0)[0]
    odd = np.arange(6000) % 200 == 0
    rows[odd] = rng.uniform(rows.min(0), rows.max(0), (30, 8))  # no value is extreme, only their combination
    for seen in (rows[~odd], rows):
        assert roc_auc_score(odd, -SOM(random_state=0).fit(seen).score_samples(rows)) > 0.99
