"""Whatever its parameters, a model from a file answers exactly as the one that was saved."""

import numpy as np
import pytest
from numpy.testing import assert_equal
from stored.questions import answers, rows_of

import somatlas as sa
from somatlas._core.search.metrics import MATRIX_METRICS, METRICS
from somatlas.io.archive import read_archive


def any_of(rng, **choices):
    return {name: values[rng.integers(len(values))] for name, values in choices.items()}


def random_map(rng, metrics):
    kind = (sa.SOM, sa.OnlineSOM, sa.ContradictionSOM)[rng.integers(3)]
    own = {
        sa.SOM: any_of(rng, neighborhood=["gaussian", "bubble"]),
        sa.OnlineSOM: any_of(
            rng, learning_rate=["auto", "constant", "cosine", np.float32(0.25)], conscience=[False, True, (0.01, 2)]
        ),
        sa.ContradictionSOM: any_of(rng, include_self=[False, np.True_], beta=[3, 12.5]),
    }
    common = any_of(
        rng,
        shape=[None, (2, 9), [4, 3], np.array([6, 2])],
        topology=["hexagonal", "rectangular"],
        wrap=[None, "cylinder", "torus"],
        metric=metrics,
        init=["pca", "sample", "uniform"],
        feature_weights=[None, [1, 2, 0.5, 3], range(1, 5)],
        tol=[None, 1, np.float32(0.01)],
        random_state=[1, np.int64(2), 2**100],
    )
    return kind(**common, **own[kind], n_epochs=int(rng.integers(1, 4)))


@pytest.mark.parametrize("seed", range(40))
def test_a_model_with_random_parameters_comes_back_whole(seed, tmp_path):
    rng, path = np.random.default_rng(seed), tmp_path / "m.somatlas"
    rows = rng.normal(size=(70, 4)).astype((np.float32, np.float64)[rng.integers(2)], order="CF"[rng.integers(2)])
    codes = rng.integers(3, size=len(rows))
    labels = (codes, codes > 0, np.array(["a", "", "\u00e9\n"])[codes], codes.astype(np.uint8))[rng.integers(4)]
    som = random_map(rng, [metric for metric in METRICS if metric not in MATRIX_METRICS])
    of_tree = any_of(rng, rule=["nearest", "original"], metric=["euclidean", "cosine", "tanimoto"])
    of_buddy = any_of(rng, rule=["buddy", "block", "winner"], polish=[False, True], fixed=[None, [0], range(2)])
    model, y = [
        (som, labels),
        (som, labels),
        (sa.SOMClustering(som, **any_of(rng, method=["ward", "kmeans", "average", "single"])), labels),
        (sa.SOMClassifier(som, **any_of(rng, class_weight=[None, "balanced", {labels[0]: 2}])), labels),
        (sa.SOMRegressor(som), rows[:, 0]),
        (sa.RBFClassifier(**any_of(rng, centers=["all", "forward"], spread=[1, [0.5, 2]])), labels),
        (sa.RBFRegressor(som, spread=1) if som.metric != "learned" else sa.RBFRegressor(), rows[:, :2]),
        (sa.CognitiveMap((4, 4), n_epochs=2, **any_of(rng, centers=["kmeans", "classes"], fuzzy=[0, True])), labels),
        (sa.NeuralNTree(int(rng.integers(1, 6)), **of_tree), None),
        (sa.BuddySOM(4, max_epochs=3, random_state=seed, **of_buddy), None),
    ][seed % 10]
    model.fit(rows, y).save(path)
    state, again = read_archive(path), sa.load(path)
    assert type(again) is type(model)
    assert_equal(again.predict(rows_of("rows")), model.predict(rows_of("rows")), strict=True)
    assert answers(again, "rows") == answers(model, "rows")
    again.save(path)
    assert_equal(read_archive(path), state)
