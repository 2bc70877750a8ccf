"""`OnlineSOM` as a user meets it: its defaults, streams, stopping, storage and errors."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

from somatlas import SOM, OnlineSOM, SOMClustering, load
from somatlas.schedules import NEIGHBORHOOD_FUNCTIONS

ORDER_MATTERS = {f"check_sample_weight_equivalence_on_{kind}_data": "order matters" for kind in ("dense", "sparse")}


@parametrize_with_checks([OnlineSOM()], expected_failed_checks=lambda estimator: ORDER_MATTERS)
def test_estimator_checks(estimator, check):
    check(estimator)


def turned_over(som):
    """The share of a map's cells that face the other way from most."""
    units = som.codebook_.reshape(*som.grid_.shape, 2)
    across, down = units[:-1, 1:] - units[:-1, :-1], units[1:, :-1] - units[:-1, :-1]
    share = (across[..., 0] * down[..., 1] > across[..., 1] * down[..., 0]).mean()
    return min(share, 1 - share)


@pytest.mark.parametrize("seed", range(10))
def test_the_square_is_unfolded(seed):
    rows = np.random.default_rng(seed).random((4000, 2))
    assert turned_over(OnlineSOM((20, 20), random_state=seed).fit(rows)) < 0.01
    streamed = OnlineSOM((20, 20), random_state=seed)
    for batch in np.split(np.tile(rows, (4, 1)), [1, 10, 100, 5000]):
        streamed.partial_fit(batch)
    assert turned_over(streamed) < 0.01


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
def test_the_defaults_are_as_good_as_the_batch_maps(metric):
    rows = load_digits().data
    ours, batch = (kind(metric=metric, random_state=0).fit(rows) for kind in (OnlineSOM, SOM))
    assert ours.quantization_error(rows) < 1.02 * batch.quantization_error(rows)
    assert ours.topographic_error(rows) < batch.topographic_error(rows) + 0.02
    assert ours.history_[-1]["sigma"] == 0.7


@pytest.mark.parametrize(
    "params", [{"neighborhood": kind} for kind in NEIGHBORHOOD_FUNCTIONS if kind != "constant"] + [{"cover": 0.5}]
)
def test_every_neighbourhood_orders_the_map_by_default(rng, params):
    rows = rng.random((2000, 2))
    som = OnlineSOM((10, 10), random_state=0, **params).fit(rows)
    assert som.topographic_error(rows) < 0.03
    assert som.quantization_error(rows) < 0.055


def test_many_sorted_rows_are_shared_out_among_the_epochs(rng):
    rows = np.sort(rng.random((30_000, 2)), 0) + rng.random((30_000, 2))
    som = OnlineSOM((8, 8), random_state=0).fit(rows)
    assert [record["rows"] for record in som.history_] == [2500] * 40
    assert som.quantization_error(rows) < 1.02 * SOM((8, 8), random_state=0).fit(rows).quantization_error(rows)


def test_one_seed_gives_one_map_in_any_layout(rng):
    rows = rng.integers(0, 200, (3000, 4)).astype(float)
    first = OnlineSOM((9, 9), random_state=3, n_threads=1, n_epochs=4).fit(rows)
    for given, weights in [(rows, None), (np.asfortranarray(rows), np.full(3000, 7)), (rows.astype(np.uint8), None)]:
        other = OnlineSOM((9, 9), random_state=3, n_threads=2, n_epochs=4).fit(given, sample_weight=weights)
        assert_allclose(other.codebook_, first.codebook_, rtol=0 if weights is None else 1e-9)
    assert (OnlineSOM((9, 9), random_state=4, n_epochs=4).fit(rows).codebook_ != first.codebook_).any()


@pytest.mark.parametrize("rows", [[[3.0, 4.0]], [[1.0], [2.0], [4.0]], np.ones((5, 3)), np.zeros((5, 3), np.float32)])
@pytest.mark.parametrize("shape", [None, (1, 1), (1, 500), (30, 30)])
def test_odd_input_leaves_every_unit_within_the_rows(rows, shape):
    for som in (OnlineSOM(shape, init="sample").fit(rows), OnlineSOM(shape, init="uniform").partial_fit(rows)):
        assert (som.codebook_ >= np.min(rows, 0)).all()
        assert (som.codebook_ <= np.max(rows, 0)).all()


def test_a_stream_follows_its_schedule_however_it_is_cut(rng):
    rows, start = rng.normal(size=(100, 3)), rng.normal(size=(20, 3))
    params = {"init": start, "n_epochs": 3, "epoch_size": 10, "sigma_start": 4, "sigma_end": 1, "order": "fixed"}
    epochs = [
        (piece, 1, rate * reference.neighborhood((4, 5), "hexagonal", None, "gaussian", sigma))
        for piece, rate, sigma in zip(np.split(rows, [10, 20]), [0.6, 0.4, 0.2], [4, 2, 1], strict=True)
    ]
    errors = []
    for cuts in (1, 100, [3, 27, 28]):
        som = OnlineSOM((4, 5), learning_rate="linear", learning_rate_params={"start": 0.6}, **params)
        for batch in np.split(rows, cuts):
            som.partial_fit(batch)
        assert_allclose(som.codebook_, reference.train_online(epochs, start), atol=1e-12)
        assert [record["rows"] for record in som.history_] == [10, 10, 10, 20, 40, 10]
        assert_array_equal(som.labels_, som.predict(batch))
        errors.append([record["quantization_error"] for record in som.history_])
    assert_allclose(errors[1:], [errors[0]] * 2)


def test_a_stream_gives_a_good_map_and_follows_a_drift(rng):
    rows, som = rng.normal(size=(20_000, 3)) * [3, 2, 0.5], OnlineSOM((12, 12), random_state=0)
    batch_error = SOM((12, 12), random_state=0).fit(rows).quantization_error(rows)
    for shift in (0, 1):
        for batch in np.split(rows + shift, 20):
            som.partial_fit(batch)
        assert som.quantization_error(rows + shift) < 1.05 * batch_error
    assert som.history_[-1]["learning_rate"] < 0.02


def test_a_trained_map_goes_on_at_its_last_radius(rng):
    rows = rng.random((3000, 2))
    fitted = OnlineSOM((10, 10), random_state=0).fit(rows)
    for som in (OnlineSOM.from_codebook(fitted.codebook_, (10, 10), random_state=0), fitted):
        before = som.codebook_
        kept = before.copy()
        som.partial_fit(rows[:500])
        assert som.history_[-1]["sigma"] == 0.7
        assert 0 < np.abs(som.codebook_ - kept).max() < 0.03
        assert_array_equal(before, kept)


def test_a_streams_weights_are_relative_to_all_so_far():
    som = OnlineSOM.from_codebook([[0.0]], (1, 1), learning_rate=0.5)
    som.partial_fit([[1.0]], sample_weight=[10]).partial_fit([[1.0], [9.0]], sample_weight=[30, 0])
    assert som.codebook_[0, 0] == pytest.approx(1 - 0.5 * 0.5**1.5)


def test_a_stream_takes_a_batch_with_empty_rows_and_columns():
    som = OnlineSOM.from_codebook([[0.0, 5.0]], (1, 1), learning_rate=0.5)
    som.partial_fit([[np.nan, np.nan]]).partial_fit([[2.0, np.nan], [np.nan, np.nan]])
    assert som.codebook_.tolist() == [[1, 5]]
    assert som.labels_.tolist() == [0, -1]


@pytest.mark.parametrize("begin", ["fit", "partial_fit"])
@pytest.mark.parametrize("params", [{}, {"metric": "mahalanobis", "learning_rate": "constant", "cover_kernel": "dome"}])
def test_a_loaded_map_goes_on_as_the_saved_one(rng, tmp_path, begin, params):
    frame, weights = pd.DataFrame(rng.normal(0, 3, (333, 3)), columns=["a", "b", "c"]), rng.random(333)
    som = getattr(OnlineSOM((5, 6), conscience=(0.01, 2), **params), begin)(frame, sample_weight=weights)
    som.save(tmp_path / "m.somatlas")
    loaded = load(tmp_path / "m.somatlas")
    for model in (som, loaded):
        model.partial_fit(frame[::2], sample_weight=weights[::2])
    assert_array_equal(loaded.codebook_, som.codebook_)
    assert loaded.history_ == som.history_
    with pytest.raises(ValueError, match="learning_rate=<lambda> is your own function"):
        som.set_params(learning_rate=lambda epoch: 0.1).save(tmp_path / "m.somatlas")


def test_tol_stops_once_the_units_rest_at_the_last_radius(rng):
    rows, codebooks = rng.normal(size=(500, 3)), []
    params = {"learning_rate": "exponential", "random_state": 0}
    som = OnlineSOM((7, 7), tol=0.05, stop=lambda som, epoch: codebooks.append(som.codebook_), **params).fit(rows)
    movements = [record["movement"] for record in som.history_]
    assert som.converged_
    assert movements[-1] < 0.05 <= min(movements[19:-1])
    assert som.history_[19]["sigma"] == 0.7
    assert movements[-1] == pytest.approx(
        np.sqrt(np.square(som.codebook_ - codebooks[-1]).sum(1).mean() / rows.var(0).sum())
    )
    assert len(OnlineSOM((6, 6), tol=10, **params).fit(rows).history_) == 20
    assert len(OnlineSOM((6, 6), tol=10, sigma_start=2, sigma_end=2, **params).fit(rows).history_) == 1
    assert not OnlineSOM((6, 6), tol=1e-9, **params).fit(rows).converged_


def test_stop_sees_the_map_so_far(rng):
    rows, errors = rng.random((500, 2)), []

    def good_enough(som, epoch):
        errors.append((epoch, som.quantization_error(rows)))
        return errors[-1][1] < 0.07

    som = OnlineSOM((8, 8), stop=good_enough, random_state=0).fit(rows)
    assert som.converged_
    assert errors[-1] == (len(som.history_) - 1, som.quantization_error(rows))
    assert errors[-1][1] < 0.07 <= errors[-2][1]


def test_a_checkpoint_resumes_bit_for_bit(rng, tmp_path):
    rows, path, epochs = rng.normal(size=(8000, 3)).astype(np.float32), tmp_path / "progress", []

    def interrupt_once(som, epoch):
        epochs.append(epoch)
        if len(epochs) == 6:
            raise KeyboardInterrupt

    som = OnlineSOM((5, 5), conscience=True, checkpoint=path, stop=interrupt_once, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        som.fit(rows)
    assert not hasattr(som, "codebook_")
    whole = OnlineSOM((5, 5), conscience=True, random_state=0).fit(rows)
    assert_array_equal(som.fit(rows).codebook_, whole.codebook_)
    assert som.history_ == whole.history_
    assert epochs == [*range(6), *range(5, 40)]
    assert not path.exists()


def test_a_failed_batch_changes_nothing(rng):
    rows = rng.random((70, 2))
    som, other = (
        OnlineSOM((3, 3), random_state=0, learning_rate=lambda e: 0.5 - e / 4).partial_fit(rows) for _ in "ab"
    )
    for batch, cause in [(rows, "rate at epoch 2"), ([[1, np.inf]], "Column 1 contains inf"), ([[1.0]], "expecting 2")]:
        with pytest.raises(ValueError, match=cause):
            som.partial_fit(batch)
    assert_array_equal(som.partial_fit(rows[:9]).codebook_, other.partial_fit(rows[:9]).codebook_)
    assert som.history_ == other.history_


def test_it_serves_as_the_map_of_a_clustering(rng):
    rows = rng.normal(size=(600, 2)) + np.repeat([[0, 0], [20, 0], [0, 20]], 200, 0)
    labels = SOMClustering(OnlineSOM(), n_clusters=3, random_state=0).fit_predict(rows).reshape(3, 200)
    assert (labels == labels[:, :1]).all()
    assert sorted(labels[:, 0]) == [0, 1, 2]


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"learning_rate": 0}, "learning_rate must be a positive"),
        ({"learning_rate": "fast"}, "learning_rate must be one of"),
        ({"learning_rate": lambda epoch: np.nan}, "rate at epoch 0 must be a positive"),
        ({"learning_rate": "cosine", "learning_rate_params": {"r0": 1}}, "rate at epoch 1 must be a positive"),
        ({"learning_rate": "cosine", "learning_rate_params": {"gamma0": 1}}, "a dict of r0"),
        ({"learning_rate": "inverse_linear", "learning_rate_params": {"gamma0": 0}}, "no rate at epoch 0"),
        ({"learning_rate_params": {"start": 1}}, "needs one of the schedules"),
        ({"order": "random"}, "order must be"),
        ({"neighborhood": "box"}, "neighborhood must be"),
        ({"cover": 2}, "cover must be"),
        ({"cover_kernel": "box"}, "cover_kernel must be"),
        ({"cover_kernel": "dome", "cover_sigma": 0}, "cover_sigma must be"),
        ({"cover_sigma": 2}, "none is given"),
        ({"conscience": 3}, "conscience must be"),
        ({"n_epochs": -1}, "n_epochs must be"),
        ({"shape": (10**6, 10**6)}, "needs about"),
    ],
)
def test_bad_parameters(rng, params, cause, method):
    with pytest.raises(ValueError, match=cause):
        getattr(OnlineSOM(**params), method)(rng.random((60, 2)))


def test_memory_is_a_few_numbers_for_each_row(rng):
    rows = np.asarray(rng.integers(0, 255, (100_000, 200), np.uint8), order="F")
    OnlineSOM((3, 3), n_epochs=1).fit(rows[:1000])
    tracemalloc.start()
    OnlineSOM((8, 8), n_epochs=1).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80e6  # the rows as floats would take 160 MB


def test_ctrl_c_is_answered(rng, ctrl_c):
    rows = rng.random((200_000, 10))
    som = OnlineSOM((300, 300), n_epochs=1).partial_fit(rows[:100])  # enough to compile every kernel
    with ctrl_c(after=0.5):
        som.partial_fit(rows)
    assert som.history_[0]["rows"] == 100
