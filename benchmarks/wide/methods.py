# ruff: noqa: B023
"""Contradiction resolution, the RBF layer, the Neural N-Tree and the Buddy System, and their workflows."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from inputs import with_missing
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans, MiniBatchKMeans
from sklearn.datasets import make_blobs
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.metrics.pairwise import rbf_kernel

from somatlas import SOM, BuddySOM, ContradictionSOM, Forecast, NeuralNTree, RBFRegressor, Relocation, TreeAtlas, load
from wide import Against, Growth

_COPIED = ("a DataFrame", "Fortran order")  # once, which is nothing beside a fit of many epochs


def calls():
    X = _rows(20_000, 12)
    forms = {
        "float64": X,
        "a DataFrame": pd.DataFrame(X).add_prefix("x"),
        "Fortran order": np.asfortranarray(X),
        "300 rows": X[:300],
        "1 feature": X[:, :1].copy(),
        "5,000 features": _rows(200, 5000),
    }
    for name, rows in forms.items():
        yield from _clusterers(name, rows)
        yield from _maps_and_layers(name, rows[:2000], np.sin(np.asarray(rows)[:2000, 0]))
    yield from _others(X)
    with tempfile.TemporaryDirectory() as folder:
        yield from _workflows(X, Path(folder, "model.somatlas"))


def _rows(n_rows, n_features):
    return make_blobs(n_rows, n_features, centers=25, cluster_std=3, random_state=0)[0]


def _clusterers(name, X):
    tree, buddies, peer = NeuralNTree(16, random_state=0), BuddySOM(random_state=0), KMeans(16, n_init=5)
    yield Against(f"tree fit, {name}", lambda: tree.fit(X), "KMeans", lambda: peer.fit(X))
    if name not in _COPIED:
        yield Against(f"buddy fit, {name}", lambda: buddies.fit(X), "KMeans", lambda: peer.fit(X), peer=False)
    for model in (tree, buddies.set_params(max_epochs=3), peer):
        model.fit(X)
    for size, rows in {"": X, " a row": X[:1]}.items():
        for kind, model in {"tree": tree, "buddy": buddies}.items():
            label = f"{kind} predict{size}, {name}"
            yield Against(label, lambda: model.predict(rows), "KMeans", lambda: peer.predict(rows))
    yield Against(f"tree score, {name}", lambda: tree.score(X), "KMeans", lambda: peer.score(X))
    yield Against(f"buddy transform, {name}", lambda: buddies.transform(X), "KMeans", lambda: peer.transform(X))


def _maps_and_layers(name, X, y):
    som, plain = ContradictionSOM((8, 10), verbose=False), SOM((8, 10), verbose=False)
    if name not in _COPIED:
        yield Against(f"contradiction fit, {name}", lambda: som.fit(X), "SOM", lambda: plain.fit(X), peer=False)
    units = som.set_params(n_epochs=10).fit(X).codebook_
    for size, rows in {"": X, " a row": X[:1]}.items():
        yield Against(
            f"firing{size}, {name}", lambda: som.firing(rows), "rbf_kernel", lambda: rbf_kernel(rows, units), False
        )
    layer, spreads = RBFRegressor(FrozenEstimator(som), spread=[0.3, 1, 3]), (0.3, 1, 3)

    def search():
        scales, ridge = np.ptp(np.asarray(X), axis=0), RidgeCV(np.logspace(-8, 1, 10), fit_intercept=False)
        with np.errstate(divide="ignore"):
            return [ridge.fit(rbf_kernel(X / scales, units / scales, s**-2), y).best_score_ for s in spreads]

    yield Against(f"RBF fit, {name}", lambda: layer.fit(X, y), "RidgeCV", search)
    layer, peer = layer.fit(X, y), KernelRidge(kernel="rbf").fit(X[: len(units)], y[: len(units)])
    for size, rows in {"": X, " a row": X[:1]}.items():
        yield Against(
            f"RBF predict{size}, {name}", lambda: layer.predict(rows), "KernelRidge", lambda: peer.predict(rows)
        )


def _others(X):
    tree, stream, large = NeuralNTree(16, random_state=0).fit(X), MiniBatchKMeans(16).fit(X), _rows(200_000, 12)
    batch, incomplete, y = X[:256], with_missing(X), np.sin(large[:, 0])
    yield Against("tree partial_fit", lambda: tree.partial_fit(batch), "MiniBatch", lambda: stream.partial_fit(batch))
    many, peer = NeuralNTree(1000, n_init=1, random_state=0), KMeans(1000)
    yield Against("tree fit, 1,000 clusters", lambda: many.fit(X[:5000]), "KMeans", lambda: peer.fit(X[:5000]))
    tree.fit(X)
    edits = {
        "explain": lambda: tree.explain(X[0]),
        "move and undo": lambda: (tree.move(0, X[0]), tree.undo()),
        "split and undo": lambda: (tree.split(0), tree.undo()),
        "teach and undo": lambda: (tree.teach(0, X[1]), tree.undo()),
    }
    for name, edit in edits.items():
        yield Against(f"tree {name}", edit, "predict", lambda: tree.predict(X), peer=False)
    som, layer = (
        ContradictionSOM((8, 10), verbose=False).fit(X[:2000]),
        RBFRegressor(SOM((8, 10), verbose=False), spread=1),
    )
    jobs = {
        "tree fit": NeuralNTree(16, random_state=0).fit,
        "tree fit, original": NeuralNTree(16, rule="original", n_epochs=2, random_state=0).fit,
        "tree fit, manhattan": NeuralNTree(16, metric="manhattan", random_state=0).fit,
        "buddy fit": BuddySOM(max_epochs=5, random_state=0).fit,
        "contradiction fit": ContradictionSOM((8, 10), n_epochs=3, verbose=False).fit,
        "free_energy": som.free_energy,
        "RBF fit": lambda rows: layer.fit(rows, y[: len(rows)]),
    }
    for name, job in jobs.items():
        yield Against(f"{name}, with NaN", lambda: job(incomplete), "complete", lambda: job(X), peer=False)
        yield Growth(f"{name}, rows", lambda: job(X), lambda: job(large))
    for name in ("contradiction", "free_energy"):
        yield Against(name, lambda: getattr(som, name)(X), "cdist", lambda: cdist(X, som.codebook_), peer=False)
    flat = X[:5000, :2].copy()
    for name, fit in {
        "tree fit, clusters": lambda count: NeuralNTree(count, n_init=1, random_state=0).fit(X),
        "buddy fit with polish, units": lambda count: BuddySOM(count, polish=True, random_state=0).fit(flat),
        "contradiction fit, units": lambda count: ContradictionSOM((count // 5, 20), verbose=False).fit(X[:1000]),
    }.items():
        yield Growth(name, lambda: fit(40), lambda: fit(400))


def _workflows(X, path):
    series = 50 + lfilter([1], [1, -0.6, 0.3], np.random.default_rng(0).normal(size=2000)) + np.sin(np.arange(2000) / 2)
    table = pd.DataFrame(X).add_prefix("x")
    places = pd.DataFrame(_rows(50_000, 2) * 2, columns=["lat", "lon"])
    jobs = {
        "Forecast": lambda size: Forecast().fit(series[: 200 * size]),
        "TreeAtlas": lambda size: TreeAtlas(20).fit(table[: 2000 * size]),
        "Relocation": lambda size: Relocation().fit(places[:50], places[: 5000 * size]),
    }
    for name, job in jobs.items():
        yield Growth(f"{name} fit", lambda: job(1), lambda: job(10))
        model = job(1)
        yield Against(f"{name} page", model.to_html, "its fit", lambda: job(1), peer=False)
        label = f"{name} save and load"
        yield Against(label, lambda: (model.save(path), load(path)), "writing it", lambda: _copied(path), peer=False)


def _copied(path):
    return path.with_suffix(".copy").write_bytes(path.read_bytes())
