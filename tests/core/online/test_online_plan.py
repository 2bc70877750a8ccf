"""The rows that the online map's planned epochs take."""

import numpy as np
import pytest

from somatlas import OnlineSOM
from somatlas._core.online import loop


@pytest.mark.parametrize("n_rows", [12_000, 22_000, 71_000])
def test_wide_epochs_take_fewer_rows_and_every_row_is_seen(rng, monkeypatch, n_rows):
    X, seen, present = rng.random((n_rows, 2), np.float32), np.zeros(n_rows, bool), loop.run_steps

    def noted(walk, rows, weights, picks, pull):
        seen[picks] = True
        return present(walk, rows, weights, picks, pull)

    monkeypatch.setattr(loop, "run_steps", noted)
    som = OnlineSOM((20, 20), random_state=0).fit(X)
    assert seen.all()
    assert 4 * som.history_[0]["rows"] <= som.history_[-1]["rows"]

    monkeypatch.setattr(loop, "plan_epoch_rows", lambda sigmas, epoch, n_rows, n_parts, n_units: n_rows)
    whole = OnlineSOM((20, 20), random_state=0).fit(X)
    assert som.quantization_error(X) < 1.005 * whole.quantization_error(X)
    assert som.topographic_error(X) < whole.topographic_error(X) + 0.005


@pytest.mark.parametrize(("params", "n_rows"), [({"n_epochs": 3}, 8000), ({"order": "fixed"}, 8000), ({}, 2500)])
def test_given_epochs_a_given_order_and_few_rows_are_whole(rng, params, n_rows):
    som = OnlineSOM((10, 10), **params).fit(rng.random((n_rows, 2), np.float32))
    assert {record["rows"] for record in som.history_} == {n_rows}
