"""The online rule against its worked numbers and the naive map."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from somatlas import OnlineSOM
from somatlas.schedules import NEIGHBORHOOD_FUNCTIONS

METRICS = ["euclidean", "cosine", "manhattan", "chebyshev", "tanimoto", "mahalanobis"]
SHAPE = (7, 19)  # more than two tiles, and lines longer than a vector


def fixed(start, shape=SHAPE, sigma=1.5, **params):
    params = {"n_epochs": 1, "learning_rate": 0.3, "order": "fixed"} | params
    return OnlineSOM(shape, init=start, sigma_start=sigma, sigma_end=sigma, **params)


def rates(rate=0.3, sigma=1.5):
    return rate * reference.neighborhood(SHAPE, "hexagonal", None, "gaussian", sigma)


def test_the_worked_step():
    som = fixed([[0.0], [10.0]], (1, 2), 1, learning_rate=0.5).fit([[1.0]])
    assert_allclose(som.codebook_[:, 0], [0.5, 7.2706], atol=5e-5)
    assert som.history_[0]["quantization_error"] == 1


@pytest.mark.parametrize(
    ("rate", "params", "at_20"),
    [
        ("cosine", None, 0.7071),
        ("inverse_linear", None, 0.6667),
        ("exponential", None, 0.0821),
        ("cosine", {"r0": 60}, 0.8660),
        ("exponential", {"gamma0": 20}, 1),
        ("inverse_polynomial", {"gammas": [2, 0.1, 0.01, 4]}, 0.5),
        ("inverse_logarithmic", {"gamma0": 2, "gamma1": 3, "gamma2": 0.5}, 0.0449),
        ("linear", {"start": 0.8}, 0.4),
        ("geometric", {"start": 1, "end": 0.9**39}, 0.1216),
        (0.25, None, 0.25),
        (lambda epoch: 1 / (1 + epoch), None, 0.0476),
    ],
)
def test_the_rates_at_epoch_20(rate, params, at_20):
    som = OnlineSOM((1, 2), learning_rate=rate, learning_rate_params=params).fit([[0.0], [1.0]])
    assert len(som.history_) == 40
    assert som.history_[20]["learning_rate"] == pytest.approx(at_20, abs=5e-5)


@pytest.mark.parametrize("n_features", [1, 2, 9])
def test_the_constant_rate_follows_the_largest_eigenvalue(rng, n_features):
    rows = rng.normal(1, 3, (50, n_features))
    som = OnlineSOM((2, 2), learning_rate="constant", n_epochs=2).fit(rows)
    assert som.history_[1]["learning_rate"] == pytest.approx(2 / np.linalg.eigvalsh(rows.T @ rows / 50)[-1])


def pulls(shape=(15, 15), **params):
    """How far each unit moves towards a row that the middle one wins."""
    start = np.zeros((shape[0] * shape[1], 2))
    start[len(start) // 2, 0] = 1
    return fixed(start, shape, topology="rectangular", learning_rate=1, **params).fit([[1.0, 1.0]]).codebook_[:, 1]


@pytest.mark.parametrize(
    ("kind", "sigma", "count"), [("circular", 4, 49), ("rectangular", 2, 25), ("gaussian", 8**0.5, 37)]
)
def test_the_interior_covers(kind, sigma, count):
    assert (pulls(neighborhood=kind, sigma=sigma, cover=0.5) > 1e-12).sum() == count


def test_the_cover_may_have_a_kernel_of_its_own():
    bell, shape = pulls(sigma=3), (15, 15)
    for name, given, like in [
        ("rectangular", None, ("rectangular", 3)),
        ("rectangular", 2, ("rectangular", 2)),
        ("triangular", 2, ("bubble", 1)),
    ]:
        inside = reference.online_neighborhood(shape, "rectangular", None, *like)[112]
        assert_allclose(pulls(sigma=3, cover_kernel=name, cover_sigma=given), bell * inside, atol=1e-15)


@pytest.mark.parametrize("kind", NEIGHBORHOOD_FUNCTIONS)
def test_every_neighbourhood_on_every_grid(rng, kind):
    for shape, topology, wrap in [*reference.GRIDS, ((20, 35), "hexagonal", "torus")]:
        rows, start = rng.normal(size=(12, 3)), rng.normal(size=(shape[0] * shape[1], 3))
        params = {"topology": topology, "wrap": wrap, "neighborhood": kind, "sigma_start": 2.3, "sigma_end": 1}
        som = OnlineSOM(shape, init=start, n_epochs=2, learning_rate=0.4, order="fixed", **params).fit(rows)
        epochs = [(rows, 1, 0.4 * reference.online_neighborhood(shape, topology, wrap, kind, s)) for s in (2.3, 1)]
        assert_allclose(som.codebook_, reference.train_online(epochs, start), atol=1e-12)


@pytest.mark.parametrize("conscience", [False, (0.05, 3)])
@pytest.mark.parametrize("metric", METRICS)
def test_every_metric_with_weights_and_gaps(rng, metric, conscience):
    rows, start = (rng.normal(size=(n, 5)) @ np.triu(np.ones((5, 5))) + 1 for n in (150, 133))
    weights, feature_weights = rng.exponential(size=150) * (rng.random(150) > 0.1), np.array([1, 2, 0, 0.3, 1])
    inverse = np.linalg.inv(np.cov(rows.T, aweights=weights, ddof=0))
    rows[2] = start[5] = 0
    if metric == "mahalanobis":
        params = {"metric_params": {"VI": inverse}}
    else:
        params, rows[:, 2:][rng.random((150, 3)) < 0.3], rows[3] = {}, np.nan, np.nan
    measure = partial(reference.metric_distances, metric, feature_weights=feature_weights, inverse_covariance=inverse)
    mean = np.ma.average(np.ma.masked_invalid(rows), 0, weights).data
    variance = np.ma.average(np.ma.masked_invalid(measure(rows, mean[None])[:, 0] ** 2), weights=weights)
    som = fixed(start, metric=metric, feature_weights=feature_weights, conscience=conscience, n_epochs=2, **params)
    epochs = [(rows, weights / weights[weights > 0].mean(), rates())] * 2
    truth = reference.train_online(epochs, start, measure, (0.05, 3 * variance) if conscience else (0, 0))
    assert_allclose(som.fit(rows, sample_weight=weights).codebook_, truth, atol=1e-10)
    assert_array_equal(som.labels_, som.predict(rows))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("gaps", [False, True])
def test_the_history_has_the_metrics_own_error(rng, metric, gaps):
    rows, start = rng.normal(size=(40, 4)), rng.normal(size=(133, 4))
    rows[::3, 1] = np.nan if gaps and metric != "mahalanobis" else 0
    som = fixed(start, metric=metric, learning_rate=1e-12).fit(rows)
    assert som.history_[0]["quantization_error"] == pytest.approx(som.quantization_error(rows))


def test_the_users_function(rng):
    rows, start = rng.normal(size=(60, 3)), rng.normal(size=(133, 3))
    measure = partial(cdist, metric="minkowski", p=3)
    truth = reference.train_online([(rows, 1, rates())], start, measure)
    assert_allclose(fixed(start, metric=measure).fit(rows).codebook_, truth, atol=1e-12)
    with pytest.raises(ValueError, match=r"shape \(1, 133\)"):
        fixed(start, metric=lambda rows, units: np.zeros(3)).fit(rows)


def test_the_orders(rng):
    rows, start = rng.normal(size=(30, 3)), rng.normal(size=(133, 3))
    truth = reference.train_online([(given, 1, rates()) for given in (rows, rows[::-1], rows)], start)
    assert_allclose(fixed(start, order="reversed", n_epochs=3).fit(rows).codebook_, truth, atol=1e-12)

    seen = []

    def noting(row, units):
        seen.extend(row[:, 0] if len(row) == 1 else [])
        return cdist(row, units)

    OnlineSOM((2, 2), metric=noting, n_epochs=2, random_state=0).fit(np.arange(30.0)[:, None])
    assert sorted(seen[:30]) == sorted(seen[30:]) == list(range(30))
    assert list(range(30)) != seen[:30] != seen[30:]


@pytest.mark.parametrize("weighted", [False, True])
def test_float32_rows_follow_the_naive_map(rng, weighted):
    start, rows = (a.astype(np.float32) for a in reference.sheet(rng, SHAPE, 20, 80))
    weights = rng.uniform(0.01, 5, 80) if weighted else np.ones(80)
    som = fixed(start).fit(rows, sample_weight=weights)
    assert som.codebook_.dtype == np.float32
    assert_allclose(
        som.codebook_, reference.train_online([(rows, weights / weights.mean(), rates())], start), atol=3e-6
    )


def exact_rank(metric, row, unit):
    """A fraction that rises with the distance."""
    x, w = (np.array([Fraction(value) for value in point.tolist()]) for point in (row, unit))
    if metric == "cosine":
        return -(x @ w) * abs(x @ w) / (w @ w)
    if metric == "tanimoto":
        return -(x @ w) / (x @ x + w @ w - x @ w)
    return {"euclidean": np.square(x - w).sum, "manhattan": abs(x - w).sum, "chebyshev": abs(x - w).max}[metric]()


def winner(units, row, **params):
    som = fixed(units, (1, len(units)), 0.01, learning_rate=1, **params).fit(row[None])
    (moved,) = np.flatnonzero(~np.isclose(som.codebook_, units, rtol=1e-14, atol=0).all(1))
    return moved


@pytest.mark.parametrize("metric", METRICS[:5])
@pytest.mark.parametrize(
    ("dtype", "scale", "offset", "wild"),
    [
        (np.float32, 1e-25, 0, None),
        (np.float32, 1e20, 0, None),
        (np.float32, 1, 1e4, None),
        (np.float32, 1e-3, 0, 999999),
        (np.float32, 1e-3, 0, 9.97e36),
        (np.float64, 1, 1.7e9, None),
        (np.float64, 1e-200, 0, None),
        (np.float64, 1e200, 0, None),
        (np.float64, 1, 0, 1e200),
    ],
)
def test_the_winner_is_the_true_nearest(rng, metric, dtype, scale, offset, wild):
    points = (rng.normal(size=(90, 3)) * scale + offset).astype(dtype)
    if wild:
        points[40, 1] = wild
    units, rows = points[:80], points[80:]
    truth = [min(range(80), key=lambda unit: exact_rank(metric, row, units[unit])) for row in rows]
    assert [winner(units, row, metric=metric) for row in rows] == truth


def test_ties_go_to_the_lowest_unit():
    units = np.full((100, 1), 9.0)
    units[[37, 38, 90], 0] = 2, 0, 2
    assert winner(units, np.array([1.0])) == 37


def test_small_steps_far_from_zero_are_not_rounded_away():
    rows = np.full((2000, 1), 10001, np.float32)
    som = fixed(np.float32([[10000]]), (1, 1), learning_rate=1e-4).fit(rows)
    assert som.codebook_[0, 0] == pytest.approx(10001 - (1 - 1e-4) ** 2000, abs=1e-3)


def test_the_conscience_wakes_units_that_never_win(rng):
    rows, start = rng.normal(size=(2000, 2)), rng.normal(2.5, 0.1, (16, 2))
    plain, fair = (fixed(start, (4, 4), 0.01, n_epochs=20, learning_rate=0.02, conscience=c) for c in (False, True))
    assert (plain.fit(rows).hits() < 20).sum() >= 4
    assert fair.fit(rows).hits().min() >= 20
    assert_array_equal(fair.labels_, cdist(rows, fair.codebook_).argmin(1))
