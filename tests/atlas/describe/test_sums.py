"""Histograms and medians against naive references, in memory and in batches."""

from dataclasses import replace

import numpy as np
import pytest

from somatlas.atlas.describe import medians
from somatlas.atlas.describe.histograms import build_histograms
from somatlas.atlas.describe.partition import Partition, RowBatch
from somatlas.atlas.encode.columns import ColumnData, Quantity
from somatlas.atlas.encode.scaling import fit_scalings

N, N_GROUPS = 600, 7


def make_rows(rng, weighted):
    """Columns that are normal, skewed, tied, of both signs and huge, sorted, and nearly empty."""
    normal = rng.normal(size=(6, N))
    values = np.array([normal[0], np.exp(3 * normal[1]), normal[2].round(), normal[3] * 1e30, np.arange(N), normal[5]])
    values[rng.random(values.shape) < 0.1] = np.nan
    values[5, 9:] = np.nan
    scalings = fit_scalings(values, None)
    columns = [ColumnData(Quantity("a", scaling=scaling), row) for scaling, row in zip(scalings, values, strict=True)]
    weights = rng.integers(4, size=N).astype(float) if weighted else None
    return Partition.of(columns, rng.integers(-1, N_GROUPS - 1, N), N_GROUPS, weights)


def in_batches(rows, sampled):
    def take(indices):
        values, groups, weights = rows.sample
        return RowBatch(
            [row[indices] for row in values], groups[indices], None if weights is None else weights[indices]
        )

    return replace(rows, sample=take(sampled), read_all=lambda: map(take, np.array_split(np.arange(N), 5)))


@pytest.mark.parametrize("min_rows", [1, 10])
@pytest.mark.parametrize("streamed", [False, True])
def test_histograms_are_each_columns_sums(rng, min_rows, streamed):
    rows = make_rows(rng, weighted=True)
    columns, units, weights = rows.sample
    histograms = build_histograms(in_batches(rows, np.arange(N)) if streamed else rows, None, min_rows)
    for i, (values, histogram) in enumerate(zip(columns, histograms, strict=True)):
        (alone,) = build_histograms(rows.select([i]), None, min_rows)
        assert (histogram.start, histogram.step, histogram.size) == pytest.approx((alone.start, alone.step, alone.size))
        positions = (histogram.column.scaling.forward(values) - histogram.start) / histogram.step
        known = ~np.isnan(values) & (np.count_nonzero(~np.isnan(values[units >= 0])) >= min_rows)
        bins = np.where(known, np.floor(positions.clip(0, histogram.size - 1)), histogram.size).astype(int)
        counts, sums = np.zeros((N_GROUPS + 1, histogram.size + 1)), np.zeros((N_GROUPS + 1, 2))
        np.add.at(counts, (units, bins), weights)
        amounts = weights[:, None] * np.c_[values, positions if min_rows == 1 else bins + 0.5]
        np.add.at(sums, units[known], amounts[known])
        np.testing.assert_allclose(histogram.counts.toarray(), counts[:-1])
        expected = np.c_[counts[:, :-1].sum(axis=1), counts[:, -1], sums]
        np.testing.assert_allclose(histogram.totals, expected[:-1], atol=1e-9)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("sampled", [None, np.arange(0, N, 3), np.arange(150), np.arange(N - 150, N), np.arange(1)])
@pytest.mark.parametrize("max_candidates", [0, 2**20])
def test_medians_are_exact_whatever_the_sample_and_the_memory(rng, monkeypatch, weighted, sampled, max_candidates):
    monkeypatch.setattr(medians, "MAX_CANDIDATES", max_candidates)
    rows = make_rows(rng, weighted)
    columns, groups, weights = rows.sample
    expected = np.full((len(columns), N_GROUPS), np.nan)
    for i, k in np.ndindex(expected.shape):
        repeated = np.repeat(columns[i], (groups == k) * (1 if weights is None else weights.astype(int)))
        if len(known := repeated[~np.isnan(repeated)]):
            expected[i, k] = np.median(known)
    np.testing.assert_array_equal(
        medians.find_medians(rows if sampled is None else in_batches(rows, sampled)), expected
    )
