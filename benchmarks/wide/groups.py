# ruff: noqa: B023
"""The default clusters and the supervised estimators, on shapes of data that they were not tuned to."""

import numpy as np
from scipy.sparse import random_array
from sklearn.cluster import HDBSCAN
from sklearn.neighbors import KNeighborsClassifier

from somatlas import SOM, LayeredSOM, SOMClassifier, SOMClustering
from wide import Against, Growth


def _blobs(n_rows, n_features, n_groups=7):
    rng = np.random.default_rng(n_features)
    centres, groups = 3 * rng.normal(size=(n_groups, n_features)), rng.integers(n_groups, size=n_rows)
    return centres[groups] + rng.normal(size=(n_rows, n_features)), groups


def _cluster(X, **params):
    return lambda: SOMClustering(random_state=0, **params).fit(X)


def calls():
    rng = np.random.default_rng(0)
    for name, X in [
        ("10,000 x 2", _blobs(10_000, 2)[0]),
        ("8,000 x 40", _blobs(8000, 40)[0]),
        ("1,000 x 2,000", _blobs(1000, 2000)[0]),
        ("200 groups", _blobs(10_000, 12, 200)[0]),
        ("noise", rng.random((10_000, 6))),
        ("yes or no", (rng.random((8000, 25)) < 0.2).astype(float)),
        ("long tails", rng.lognormal(0, 2, (10_000, 6))),
    ]:
        yield Against(f"default clusters, {name}", _cluster(X), "HDBSCAN", lambda: HDBSCAN(20, copy=True).fit(X))
    X, y = _blobs(300_000, 9)
    incomplete = np.where(rng.random(X.shape) < 0.2, np.nan, X)
    words = random_array((10_000, 3000), density=0.01, format="csr", rng=rng)
    for name, small, large in [
        ("rows", X[:30_000], X),
        ("rows with gaps", incomplete[:30_000], incomplete),
        ("features", _blobs(3000, 100)[0], _blobs(3000, 1000)[0]),
        ("sparse rows", words[:1000], words),
    ]:
        yield Growth(f"default clusters, {name}", _cluster(small), _cluster(large))
    yield Growth("default clusters, their count", *(_cluster(X[:20_000], n_clusters=k) for k in (20, 200)))
    yield Growth("default clusters, units", *(_cluster(X[:20_000], som=SOM((side, 50))) for side in (20, 200)))

    for name, (rows, classes) in {"500 classes": _blobs(30_000, 15, 500), "600 features": _blobs(8000, 600)}.items():
        ours, peer = (
            lambda model=model: model.fit(rows, classes).predict(rows)
            for model in (SOMClassifier(), KNeighborsClassifier())
        )
        yield Against(f"SOMClassifier, fit and predict, {name}", ours, "5 neighbours", peer)

    def layered(count):
        layers = {"a": X[:count, :4], "b": X[:count, 4:]}
        return LayeredSOM().fit(layers | {"kind": y[:count].astype(str)}).predict_layer(layers, "kind")

    peer = KNeighborsClassifier()
    yield Against(
        "LayeredSOM",
        lambda: layered(30_000),
        "5 neighbours",
        lambda: peer.fit(X[:30_000], y[:30_000]).predict(X[:30_000]),
    )
    yield Growth("LayeredSOM", lambda: layered(30_000), lambda: layered(300_000))
