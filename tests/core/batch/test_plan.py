"""Planned passes lose nothing that matters against full ones."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from sklearn.datasets import make_blobs

from somatlas import SOM
from somatlas._core.batch.loop import resample
from somatlas._core.data.sampling import importance_sample
from somatlas.grid import Grid


def planned_and_full(rows, shape=(20, 20), weights=None, seed=0, **params):
    return (SOM(shape, n_epochs=n, random_state=seed, **params).fit(rows, sample_weight=weights) for n in (None, 15))


def blobs(n_rows, n_features=6):
    return make_blobs(n_rows, n_features, centers=12, shuffle=False, random_state=0)[0]


@pytest.mark.parametrize("sigma_end", [None, 0.2, 3])
@pytest.mark.parametrize("n_features", [3, 100])
def test_the_last_pass_uses_everything_at_the_stated_radius(n_features, sigma_end):
    history = SOM((30, 30), sigma_end=sigma_end, random_state=0).fit(blobs(20_000, n_features)).history_
    assert history[-1] | {"quantization_error": 0} == {
        "sigma": sigma_end or 0.7, "shape": (30, 30), "rows": 20_000, "features": n_features, "quantization_error": 0
    }  # fmt: skip
    assert history[0]["rows"] < 2000
    assert history[0]["shape"] < (15, 15)
    assert history[0]["features"] <= 48


@pytest.mark.parametrize("neighborhood", ["gaussian", "cut_gaussian", "bubble"])
@pytest.mark.parametrize("topology", ["hexagonal", "rectangular"])
@pytest.mark.parametrize("wrap", [None, "cylinder", "torus"])
def test_every_grid_and_neighbourhood(topology, wrap, neighborhood):
    rows = blobs(12_000)  # sorted by cluster
    planned, full = planned_and_full(rows, (20, 24), topology=topology, wrap=wrap, neighborhood=neighborhood)
    assert planned.quantization_error(rows) < 1.03 * full.quantization_error(rows)
    assert planned.topographic_error(rows) < full.topographic_error(rows) + 0.04


@pytest.mark.parametrize("shape", [(1, 300), (300, 1), (3, 120)])
def test_long_thin_maps(rng, shape):
    rows = rng.random((20_000, 2))
    planned, full = planned_and_full(rows, shape)
    assert planned.quantization_error(rows) < 1.03 * full.quantization_error(rows)


@pytest.mark.parametrize("init", ["pca", "sample", "uniform", np.random.default_rng(1).normal(size=(400, 80))])
def test_wide_rows_with_gaps_from_every_start(rng, init):
    rows = reference.sheet(rng, (50, 50), 80, 3000, noise=0.2)[1]
    rows[rng.random(rows.shape) < 0.1] = np.nan
    planned, full = planned_and_full(rows, init=init)
    assert planned.quantization_error(rows) < 1.03 * full.quantization_error(rows)


def test_sorted_and_periodic_rows(rng):
    rows = blobs(60_000)
    truth = SOM((20, 20), n_epochs=10, random_state=0).fit(rows).quantization_error(rows)
    for order in [np.argsort(rows[:, 0]), np.arange(60_000).reshape(12, -1).T.ravel(), rng.permutation(60_000)]:
        assert SOM((20, 20), random_state=0).fit(rows[order]).quantization_error(rows) < truth


@pytest.mark.parametrize("seed", range(3))
def test_heavy_weights(seed):
    rng = np.random.default_rng(seed)
    rows, weights = blobs(60_000), np.ones(60_000)
    weights[rng.choice(60_000, 30)] = 2000
    planned, full = planned_and_full(rows, weights=weights, seed=seed)
    assert planned.quantization_error(rows, weights) < 1.03 * full.quantization_error(rows, weights)


@pytest.mark.parametrize("distance", [10, 100])
def test_a_distinct_group_of_one_row_in_two_thousand(distance):
    errors = []
    for seed in range(8):  # where on the map the group lands varies, with full passes too
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(100_000, 5)).astype(np.float32)
        rows[-50:] = distance / 5**0.5 + rng.normal(0, 0.3, (50, 5))
        errors.append([som.quantization_error(rows[-50:]) for som in planned_and_full(rows, (30, 30), seed=seed)])
    planned, full = np.mean(errors, 0)
    assert planned < 1.1 * full


def test_a_distinct_group_between_the_others_gets_units_of_its_own():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        rows = rng.normal(size=(100_000, 2)) + np.repeat([[30, 0], [-30, 0]], 50_000, 0)
        rows[-50:] = rng.normal(0, 0.3, (50, 2))
        units = SOM((30, 30), random_state=seed).fit(rows).labels_
        assert not np.isin(units[:-50], units[-50:]).any()


@pytest.mark.parametrize("fault", ["fill value", "sentinels", "gaps in blocks"])
def test_wide_rows_whose_components_would_mislead(rng, fault):
    rows = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 100)) + rng.normal(0, 0.1, (3000, 100))
    if fault == "gaps in blocks":
        rows[:1500, :50] = rows[1500:, 50:95] = np.nan
    else:
        count = 1 if fault == "fill value" else 40
        rows[range(count), range(count)] = 1e20 if count == 1 else 999999
    planned, full = planned_and_full(rows)
    assert {record["features"] for record in planned.history_} == {100}
    if fault == "gaps in blocks":
        assert planned.quantization_error(rows) < 1.05 * full.quantization_error(rows)
    else:
        assert {record["rows"] for record in planned.history_} == {3000}


@pytest.mark.parametrize("topology", ["hexagonal", "rectangular"])
@pytest.mark.parametrize("n_rows", [2000, 50_000])
def test_the_uniform_square_is_unfolded(topology, n_rows):
    for seed in range(10):
        rows = np.random.default_rng(seed).random((n_rows, 2))
        units = SOM((20, 20), topology=topology, random_state=seed).fit(rows).codebook_.reshape(20, 20, 2)
        down, across = units[1:, 1:] - units[:-1, :-1], units[1:, :-1] - units[:-1, 1:]
        turned = (down[..., 0] * across[..., 1] > down[..., 1] * across[..., 0]).mean()
        assert min(turned, 1 - turned) < 0.01


def test_any_run_of_a_sample_is_unbiased(rng):
    values, weights = np.sort(rng.lognormal(size=50_000)), rng.random(50_000) * (np.arange(50_000) % 3 > 0)
    picks, undone = importance_sample(np.square(values - values.mean()), weights, 5000, seed=0)
    assert weights[picks].all()
    for run in [slice(None), slice(500), slice(2222, 2722)]:
        estimate = np.average(values[picks[run]], weights=undone[run])
        assert estimate == pytest.approx(np.average(values, weights=weights), rel=0.02)


@pytest.mark.parametrize("wrap", [None, "cylinder", "torus"])
def test_resampling_keeps_a_smooth_map(wrap):
    def waves(grid):
        return np.sin(2 * np.pi * grid.positions / [60, 40] + 1)

    fine = Grid((40, 60), "rectangular", wrap)
    coarse = fine.coarse(3)
    assert coarse.shape == {None: (14, 21), "cylinder": (14, 20), "torus": (14, 20)}[wrap]
    assert_allclose(resample(waves(coarse), coarse, fine), waves(fine), atol=0.03)
    assert_allclose(resample(waves(fine), fine, coarse), waves(coarse), atol=0.01)
