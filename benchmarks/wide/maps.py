"""`SOM` and `OnlineSOM`: training, the queries that all maps share, and their files."""

import pickle
import tempfile
from functools import partial
from pathlib import Path

import faiss
import fastersom
import inputs
import numpy as np
import pandas as pd
import polars as pl
from minisom import MiniSom
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics import pairwise_distances, pairwise_distances_argmin

from somatlas import SOM, OnlineSOM, load
from wide import Against, Growth

METRICS = {"cosine": "cosine", "manhattan": "cityblock", "chebyshev": "chebyshev"}


def calls():
    yield from training()
    yield from few_rows()
    yield from many_rows()
    yield from other_metrics()
    yield from sparse_rows()
    yield from growth()


def table(n_rows, n_features):
    """Blobs. Beyond 40 features they are turned into a wider space, with some noise."""
    rows, rng = inputs.blobs(n_rows, min(n_features, 40)), np.random.default_rng(1)
    if n_features <= 40:
        return rows
    return rows @ rng.standard_normal((40, n_features), np.float32) + rng.random((n_rows, n_features), np.float32)


def fitted(rows, shape, **params):
    return SOM(shape, random_state=0, verbose=False, **params).fit(rows)


def layouts(rows):
    names = [f"x{j}" for j in range(rows.shape[1])]
    yield from [("float64", rows.astype(float)), ("Fortran", np.asfortranarray(rows)), ("int", (99 * rows).astype(int))]
    yield from [("pandas", pd.DataFrame(rows, columns=names)), ("Polars", pl.DataFrame(rows, names))]


def minisom_of(som):
    peer = MiniSom(*som.grid_.shape, som.n_features_in_, sigma=0.7)
    peer._weights = som.codebook_.reshape(peer._weights.shape).copy()
    return peer


def winner_of_frame(peer, row):
    return peer.winner(row.to_numpy()[0])


def nearest_by_scipy(rows, codebook, metric):
    return cdist(rows, codebook, metric).argmin(1)


def index_of(som):
    index = faiss.IndexFlatL2(som.n_features_in_)
    index.add(som.codebook_)
    return index


def training():
    def against_peer(label, rows, shape, **params):
        peer = fastersom.SOM(*shape, 10, batch_size=4_000_000 // shape[0] // shape[1], random_state=0)
        ours = partial(fitted, rows, shape, **params)
        return Against(f"fit, {label}", ours, "fastersom", lambda: peer.fit(np.ascontiguousarray(rows, np.float32)))

    rows = table(30_000, 13)
    for label, given in layouts(rows):
        yield against_peer(label, given, (17, 19))
    yield against_peer("one thread", rows, (17, 19), n_threads=1)
    yield against_peer("one feature", table(30_000, 1), (17, 19))
    yield against_peer("5,000 features", table(1000, 5000), (9, 11))
    yield against_peer("1x2000", rows[:5000], (1, 2000))
    yield against_peer("50 rows on 3x3", rows[:50], (3, 3))
    incomplete = partial(fitted, inputs.with_missing(rows, 0.6), (17, 19))
    yield Against("fit, 60% missing", incomplete, "none", partial(fitted, rows, (17, 19)), peer=False)

    for shape in (6, 6), (40, 40):
        ours = OnlineSOM(shape, random_state=0).partial_fit(rows[:2000])
        peer = minisom_of(ours)
        for count in 1, 100:
            label, some = f"partial_fit, {count} on {shape[0]}x{shape[1]}", rows[:count]
            yield Against(label, partial(ours.partial_fit, some), "MiniSom", partial(peer.train, some, count))


def few_rows():
    for n_features, shape in [(4, (6, 6)), (13, (17, 19)), (13, (120, 130)), (5000, (9, 11))]:
        rows = table(3000, n_features)
        som, size = fitted(rows, shape), f"{shape[0]}x{shape[1]}x{n_features}"
        peer, index, one = minisom_of(som), index_of(som), rows[:1]
        yield Against(f"predict, a row, {size}", partial(som.predict, one), "MiniSom", partial(peer.winner, one[0]))
        for count in 1, 8, 64, 400:
            some = rows[:count]
            ours = partial(som.predict, some)
            yield Against(f"predict, {count} rows, {size}", ours, "FAISS", partial(index.search, some, 1))
        theirs = partial(peer.quantization_error, one)
        yield Against(f"score_samples, a row, {size}", partial(som.score_samples, one), "MiniSom", theirs)
        yield Against(f"distances, a row, {size}", partial(som.distances, one), "MiniSom", partial(peer.activate, one))
        yield Against(
            f"kneighbors, a row, {size}", partial(som.kneighbors, one), "FAISS", partial(index.search, one, 2)
        )
        yield Against(
            f"transform, a row, {size}", partial(som.transform, one), "MiniSom", partial(peer.winner, one), False
        )
    for label, given in list(layouts(table(3000, 13)))[3:]:
        som, one = fitted(given, (17, 19)), given[:1]
        peer = minisom_of(som)
        ours = partial(som.predict, one)
        yield Against(f"predict, a {label} row", ours, "MiniSom", partial(winner_of_frame, peer, one))


def many_rows():
    rows = table(30_000, 13)
    for label, given in layouts(rows):
        som = fitted(given, (17, 19))
        index = index_of(SOM.from_codebook(som.codebook_.astype(np.float32), (17, 19)))
        yield Against(f"predict, {label}", partial(som.predict, given), "FAISS", partial(index.search, given, 1))
    for label, given, shape in [
        ("13 features", rows, (17, 19)),
        ("one feature", table(30_000, 1), (17, 19)),
        ("5,000 features", table(1000, 5000), (9, 11)),
        ("1x2000", rows, (1, 2000)),
        ("noise", np.random.default_rng(0).random((10_000, 60), np.float32), (17, 19)),
    ]:
        som = fitted(given, shape)
        index, peer, some = index_of(som), minisom_of(som), given[:2000]
        yield Against(f"predict, {label}", partial(som.predict, given), "FAISS", partial(index.search, given, 1))
        for k in 5, 50:
            ours = partial(som.kneighbors, some, k)
            yield Against(f"kneighbors {k}, {label}", ours, "FAISS", partial(index.search, some, k))
        theirs = partial(pairwise_distances, some, som.codebook_)
        yield Against(f"distances, {label}", partial(som.distances, some), "scikit-learn", theirs)
        yield Against(f"u_matrix, {label}", som.u_matrix, "MiniSom", peer.distance_map)
        for name in "transform", "hits", "impute":
            ours = partial(getattr(som, name), given)
            yield Against(f"{name}, {label}", ours, "predict", partial(som.predict, given), peer=False)
    with tempfile.TemporaryDirectory() as folder:
        som, ours, theirs = fitted(rows, (300, 300)), Path(folder, "map"), Path(folder, "pickle")
        yield Against(
            "save, 300x300",
            partial(som.save, ours),
            "pickle",
            lambda: theirs.write_bytes(pickle.dumps(som.codebook_)),
            False,
        )
        yield Against("load, 300x300", partial(load, ours), "pickle", lambda: pickle.loads(theirs.read_bytes()), False)


def other_metrics():
    rows = np.abs(table(10_000, 13))
    plain, incomplete = fitted(rows, (30, 30)), inputs.with_missing(rows)
    for metric, name in METRICS.items():
        som = fitted(rows, (30, 30), metric=metric)
        for label, some in ("a row", rows[:1]), ("many", rows):
            theirs = partial(nearest_by_scipy, some, som.codebook_, name)
            yield Against(f"predict, {metric}, {label}", partial(som.predict, some), "SciPy", theirs)
    for metric, label, given in [
        ("tanimoto", "Tanimoto", rows),
        ("tanimoto", "Tanimoto with NaN", incomplete),
        ("cosine", "cosine with NaN", incomplete),
        ("mahalanobis", "Mahalanobis", rows),
    ]:
        ours = partial(fitted(given, (30, 30), metric=metric).predict, given)
        yield Against(f"predict, {label}", ours, "Euclidean", partial(plain.predict, rows), peer=False)


def sparse_rows():
    rows = sparse.random_array((3000, 9000), density=0.005, format="csr", dtype=np.float32, rng=0)
    som = fitted(rows, (20, 25))
    for count in 1, 30, 3000:
        theirs = partial(pairwise_distances_argmin, rows[:count], som.codebook_)
        yield Against(f"predict, {count} sparse rows", partial(som.predict, rows[:count]), "scikit-learn", theirs)


def growth():
    def both(label, call, small, large):
        return Growth(label, partial(call, *small), partial(call, *large))

    rows, wide = table(200_000, 13), table(2000, 3000)
    narrow, small, large = wide[:, :300].copy(), fitted(rows, (40, 50)), fitted(rows, (125, 160))
    yield both("fit, rows", fitted, (rows[:20_000], (30, 30)), (rows, (30, 30)))
    yield both("fit, units", fitted, (rows, (40, 50)), (rows, (125, 160)))
    yield both("fit, units in a line", fitted, (rows, (1, 2000)), (rows, (1, 20_000)))
    yield both("fit, features", fitted, (narrow, (9, 11)), (wide, (9, 11)))
    yield both("OnlineSOM.fit, rows", OnlineSOM((9, 11), verbose=False).fit, (rows[:20_000],), (rows,))
    for name in "predict", "locate", "topographic_error":
        yield both(f"{name}, rows", getattr(small, name), (rows[:20_000],), (rows,))
        yield both(f"{name}, units", getattr(SOM, name), (small, rows), (large, rows))
    yield both("u_matrix, units", SOM.u_matrix, (small,), (large,))
