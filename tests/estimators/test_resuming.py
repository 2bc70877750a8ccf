"""Stopping on convergence, and checkpoints."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from somatlas import SOM, OnlineSOM, load
from somatlas.errors import InputError
from somatlas.estimators.checkpoint import Checkpoint


def interrupt_after(monkeypatch, n_passes):
    def write_then_stop(self, progress):
        write(self, progress)
        if len(progress["history"]) == n_passes:
            raise KeyboardInterrupt

    write = Checkpoint.write
    monkeypatch.setattr(Checkpoint, "write", write_then_stop)


@pytest.mark.parametrize("n_epochs", [None, 300])
def test_training_stops_on_convergence_at_the_last_radius(rng, n_epochs):
    rows = rng.normal(size=(2000, 3)) * [100, 50, 10]
    som = SOM((7, 7), n_epochs=n_epochs, tol=1e-3, random_state=0).fit(rows)
    *earlier, last = [record for record in som.history_ if "movement" in record]
    assert som.converged_
    assert last["movement"] < 1e-3 <= min(record["movement"] for record in earlier)
    assert (last["sigma"], last["rows"]) == (0.7, 2000)

    again = SOM((7, 7), init=som.codebook_, n_epochs=1, tol=1e-30).fit(rows[:1000])
    movement = np.sqrt(np.square(again.codebook_ - som.codebook_).sum(1).mean() / rows[:1000].var(0).sum())
    assert again.history_[0]["movement"] == pytest.approx(movement)
    assert not again.converged_


def test_n_epochs_is_the_most_passes(rng):
    assert len(SOM(n_epochs=25, tol=1e-30).fit(rng.normal(size=(5000, 5))).history_) == 25


@pytest.mark.parametrize(
    "params", [{"n_epochs": 10, "init": "sample"}, {}, {"tol": 0.01}, {"metric": "mahalanobis", "n_epochs": 10}]
)
@pytest.mark.parametrize("n_passes", [1, 5, 9])
@pytest.mark.parametrize("n_features", [4, 70])
def test_a_resumed_fit_equals_the_uninterrupted(rng, tmp_path, monkeypatch, params, n_passes, n_features):
    rows = (rng.normal(size=(3000, 4)) @ rng.normal(size=(4, n_features))).astype(np.float32)
    truth = SOM((14, 15), **params, random_state=0).fit(rows)
    som = SOM((14, 15), **params, random_state=0, checkpoint=tmp_path / "fit")
    interrupt_after(monkeypatch, n_passes)  # it would strike again if the fit began afresh
    with pytest.raises(KeyboardInterrupt):
        som.fit(rows)
    som.set_params(n_threads=1).fit(rows)
    assert_array_equal(som.codebook_, truth.codebook_, strict=True)
    assert som.history_ == truth.history_
    som.save(tmp_path / "model")
    assert [file.name for file in tmp_path.iterdir()] == ["model"]


def test_a_new_process_finishes_a_fit_that_had_no_seed(tmp_path, monkeypatch):
    rows, path = np.random.default_rng(0).normal(size=(3000, 4)), tmp_path / "fit"
    interrupt_after(monkeypatch, 5)
    with pytest.raises(KeyboardInterrupt):
        SOM(checkpoint=path).fit(rows)
    (tmp_path / "copy").write_bytes(path.read_bytes())
    code = "import numpy as np, somatlas; rows = np.random.default_rng(0).normal(size=(3000, 4))\n"
    subprocess.run(
        [sys.executable, "-c", code + "somatlas.SOM(checkpoint='fit').fit(rows).save('m')"], cwd=tmp_path, check=True
    )
    assert_array_equal(load(tmp_path / "m").codebook_, SOM(checkpoint=tmp_path / "copy").fit(rows).codebook_)


def test_another_file_is_refused_and_kept(rng, tmp_path, monkeypatch):
    rows, path = rng.normal(size=(99, 4)), tmp_path / "fit"
    interrupt_after(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        SOM(checkpoint=path).fit(rows)
    kept = path.read_bytes()
    with pytest.raises(ValueError, match="differs in sigma_end, the rows"):
        SOM(checkpoint=path, sigma_end=1).fit(rows + 1)
    with pytest.raises(ValueError, match="differs in the rows"):
        SOM(checkpoint=path).fit(np.c_[rows[::-1, 0], rows[:, 1:]])
    assert path.read_bytes() == kept

    SOM().fit(rows).save(path)
    with pytest.raises(ValueError, match="a finished model"):
        SOM(checkpoint=path).fit(rows)
    path.write_text("notes")
    with pytest.raises(ValueError, match="not a somatlas model"):
        SOM(checkpoint=path).fit(rows)
    assert path.read_text() == "notes"


@pytest.mark.parametrize("n_passes", [1, 4, 7])
def test_a_fit_on_sparse_rows_resumes(rng, tmp_path, monkeypatch, n_passes):
    rows = sparse.random_array((2000, 300), density=0.03, dtype=np.float32, rng=rng)
    truth, som = SOM((14, 15), random_state=0).fit(rows), SOM((14, 15), random_state=0, checkpoint=tmp_path / "fit")
    interrupt_after(monkeypatch, n_passes)
    with pytest.raises(KeyboardInterrupt):
        som.fit(rows)
    assert_array_equal(som.fit(rows).codebook_, truth.codebook_, strict=True)


def falling_from(start):
    return lambda epoch: start / (1 + epoch)


def defined(source, **names):
    return eval(source, names)


class Rate:
    def __init__(self, rates):
        self.rates = np.array(rates)

    def __call__(self, epoch):
        return self.rates[epoch % 2]


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("learning_rate", lambda same: (lambda epoch: 0.5) if same else (lambda epoch: 0.1)),
        ("learning_rate", lambda same: falling_from(0.5 if same else 0.1)),
        ("learning_rate", lambda same: lambda epoch, rate=0.5 if same else 0.1: rate),
        ("learning_rate", lambda same: defined("lambda e: f(e)", f=defined("lambda e: c['r']", c={"r": 0.1 + same}))),
        ("learning_rate", lambda same: Rate([0.5, 0.1 + same])),
        ("learning_rate", lambda same: Rate([0.5, 0.1 + same]).__call__),
        ("metric", lambda same: partial(cdist, metric="cityblock" if same else "chebyshev")),
        ("metric", lambda same: lambda rows, units: cdist(rows, units, "minkowski", p=1 + same)),
        ("stop", lambda same: lambda som, epoch: epoch > 5 + same),
        ("random_state", lambda same: np.random.default_rng(int(same))),
        ("random_state", lambda same: np.random.RandomState(int(same))),
        ("random_state", lambda same: 2**60 + same),
        ("stop", lambda same: partial(lambda som, epoch, last: epoch > last, last=5 + same)),
        ("feature_weights", lambda same: np.array([1, 2 + same])),
    ],
)
def test_only_an_equal_parameter_resumes(rng, tmp_path, monkeypatch, name, make):
    def fit(same, checkpoint=tmp_path / "fit"):
        return OnlineSOM((2, 2), n_epochs=3, checkpoint=checkpoint, **{"random_state": 0, name: make(same)}).fit(rows)

    rows = rng.normal(size=(20, 2))
    interrupt_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        fit(True)
    with pytest.raises(InputError, match=f"differs in {name}") as raised:
        fit(False)
    assert raised.value.parameter == name
    assert_array_equal(fit(True).codebook_, fit(True, checkpoint=None).codebook_)


def test_a_generator_and_a_log_may_move_on_between_attempts(rng, tmp_path, monkeypatch):
    rows, log = rng.normal(size=(20, 2)), []
    som = OnlineSOM(n_epochs=3, stop=lambda _, epoch: log.append(epoch), random_state=rng, checkpoint=tmp_path / "fit")
    interrupt_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        som.fit(rows)
    som.fit(rows)
    assert log == [0, 1, 2]


def test_a_function_is_known_again_in_a_new_process():
    code = (
        "from functools import partial; import numpy as np; from scipy.spatial.distance import cdist\n"
        "from somatlas.estimators.checkpoint import _digest\n"
        "kinds, scale = {'a', 'b', 'c'}, partial(np.multiply, np.arange(3))\n"
        "print(_digest(lambda a, b: cdist(scale(a), b) * len(kinds) * ('a' in {'a', 'b', 'c', 'd'})))"
    )
    assert len({subprocess.check_output([sys.executable, "-c", code]) for _ in range(2)}) == 1
