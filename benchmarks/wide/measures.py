"""Quality, plots, clustering, classification and regression."""

import io
import tempfile
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from inputs import blobs, with_missing
from matplotlib import pyplot as plt
from sklearn import manifold
from sklearn.cluster import KMeans
from sklearn.frozen import FrozenEstimator
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from somatlas import SOM, SOMClassifier, SOMClustering, SOMRegressor, load, plot, quality
from wide import Against, Growth


def calls():
    rng, rows = np.random.default_rng(0), blobs(200_000, 10)
    some = rows[:20_000]
    wide = (some[:1000] @ rng.normal(size=(10, 5000)) + rng.normal(size=(1000, 5000))).astype(np.float32)
    tables = {
        "300 rows": some[:300],
        "float64": some.astype(np.float64),
        "DataFrame": pd.DataFrame(some).add_prefix("c"),
        "Fortran order": np.asfortranarray(some),
        "missing": with_missing(some, 0.3),
        "1 feature": some[:, :1].copy(),
        "5,000 features": wide,
    }
    maps = {name: (SOM(random_state=0).fit(X), X) for name, X in tables.items()}
    maps["1x2000"] = SOM((1, 2000), random_state=0).fit(some), some
    maps["300x300"] = SOM((300, 300), random_state=0).fit(rows), rows
    for name, (som, X) in maps.items():
        yield from _on_a_map(name, som, X)
    yield from _estimators(rows, some)
    yield from _growth(rows, some)
    yield from _plots(maps["300x300"][0], rows)


def _on_a_map(name, som, X):
    few, search = X[:1000], ("predict", lambda: som.predict(X), False)
    if name != "missing":
        peer = ("scikit-learn", lambda: manifold.trustworthiness(few, som.transform(few), n_neighbors=10))
        yield Against(f"trustworthiness, {name}", lambda: quality.trustworthiness(som, few), *peer)
    yield Against(f"summary, {name}", lambda: quality.summary(som, X), *search)
    if name in ("float64", "missing", "5,000 features", "300x300"):
        floor = ("distances", lambda: som.distances(few), False)
        yield Against(f"mutual_information, {name}", lambda: quality.mutual_information(som, few), *floor)
        clustering = SOMClustering(FrozenEstimator(som))
        yield Against(f"clustering a fitted map, {name}", lambda: clustering.fit(X), *search)
        yield Against(f"membership, {name}", partial(clustering.fit(X).membership, X), *search)


def _estimators(rows, X):
    y, one, new = (X[:, :3] > 0) @ [1, 2, 4], rows[-1:], rows[-5000:]
    clustering, k_means = SOMClustering(n_clusters=20, random_state=0), KMeans(20, random_state=0)
    classifier, neighbours = SOMClassifier(random_state=0), KNeighborsClassifier()
    regressor, averages = SOMRegressor(random_state=0), KNeighborsRegressor()
    yield Against("SOMClustering.fit", lambda: clustering.fit(X), "KMeans", lambda: k_means.fit(X))
    # Nearest neighbours leave their work to the queries, so the job is a fit and a quarter as many answers.
    for ours, peer in ((classifier, neighbours), (regressor, averages)):
        both = [lambda model=model: model.fit(X, y).predict(new) for model in (ours, peer)]
        yield Against(f"{type(ours).__name__}, fit and predict", both[0], "5 neighbours", both[1])
    mixture = GaussianMixture(20, covariance_type="diag", random_state=0).fit(X[:2000])
    for ours, peer in [
        (clustering.fit(X).predict, k_means.fit(X).predict),
        (clustering.membership, mixture.predict_proba),
        (classifier.fit(X, y).predict, neighbours.fit(X, y).predict),
        (classifier.predict_proba, neighbours.predict_proba),
        (regressor.fit(X, y).predict, averages.fit(X, y).predict),
    ]:
        label, other = f"{ours.__qualname__}, one row", type(peer.__self__).__name__
        yield Against(label, lambda ours=ours: ours(one), other, lambda peer=peer: peer(one))
    with tempfile.TemporaryDirectory() as folder:
        for model in (clustering, classifier):
            both = [lambda it=it: it.save(path := Path(folder, "m")) or load(path) for it in (model, model.som_)]
            yield Against(f"{type(model).__name__}, save and load", both[0], "its map", both[1], False)


def _growth(rows, some):
    som, y = SOM((30, 30), random_state=0).fit(some), (rows[:, :3] > 0) @ [1, 2, 4]
    frozen = FrozenEstimator(som)
    jobs = {
        "explained_variance": lambda X: quality.explained_variance(som, X, max_rows=None),
        "distortion": lambda X: quality.distortion(som, X, max_rows=None),
        "mutual_information": lambda X: quality.mutual_information(som, X, max_rows=None),
        "purity": lambda X: quality.purity(som, X, y[: len(X)]),
        "dead_units": lambda X: quality.dead_units(som, X),
        "membership": SOMClustering(frozen).fit(some).membership,
        "SOMClustering.fit": SOMClustering(frozen).fit,
        "SOMClassifier.fit": lambda X: SOMClassifier(frozen).fit(X, y[: len(X)]),
        "SOMRegressor.fit": lambda X: SOMRegressor(frozen).fit(X, X[:, 0]),
    }
    for name, job in jobs.items():
        yield Growth(f"{name}, rows", lambda job=job: job(some), lambda job=job: job(rows))
    yield Growth("continuity, pairs", *(lambda n=n: quality.continuity(som, some, max_rows=n) for n in (632, 2000)))


def _plots(large, rows):
    matplotlib.use("agg")
    y, planes = (rows[:, :3] > 0) @ [1, 2, 4], SOM((20, 20), random_state=0).fit(blobs(2000, 30))

    def hexagons(som, values, ax):
        x, y = som.grid_.positions.T
        ax.figure.colorbar(ax.hexbin(x, y, values, gridsize=(som.grid_.shape[1], som.grid_.shape[0] // 2)))

    def plain_planes():
        for values, ax in zip(planes.codebook_.T, plt.subplots(5, 6, figsize=(21, 14))[1].flat, strict=True):
            hexagons(planes, values, ax)

    def plain():
        hexagons(large, large.u_matrix().ravel(), plt.subplots()[1])

    yield Against("plot.components, 30 planes", _png(plot.components, planes), "hexbin", _png(plain_planes))
    yield Against("plot.u_matrix, 300x300", _png(plot.u_matrix, large), "hexbin", _png(plain))
    for name, draw in {
        "u_matrix expanded": _png(lambda: plot.u_matrix(large, expanded=True)),
        "pies": _png(plot.pies, large, y),
        "labels": _png(plot.labels, large, y),
        "trajectory": _png(plot.trajectory, large, rows[:1000]),
    }.items():
        yield Against(f"plot.{name}, 300x300", draw, "plot.hits", _png(plot.hits, large), False)


def _png(function, *args):
    def draw():
        function(*args)
        plt.gcf().savefig(io.BytesIO(), format="png")
        plt.close()

    return draw
