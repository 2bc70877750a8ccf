# ruff: noqa: B023
"""Texts, maps of documents, cognitive maps and the study."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
from documents import generated_corpus
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.metrics import pairwise_distances_argmin
from sklearn.pipeline import make_pipeline

from somatlas import Atlas, CognitiveMap, Study, load
from somatlas.text import StyleAttributes, TextVectorizer
from wide import Against, Growth

METRICS = ("euclidean", "manhattan", "tensor", "kronecker", "learned")


def calls():
    corpus = generated_corpus(3000, seed=1)
    yield from _transformers(corpus)
    with tempfile.TemporaryDirectory() as folder:
        yield from _atlas(corpus, Path(folder, "model.somatlas"))
    yield from _cognitive_map()
    yield from _study(corpus)


def _lsa(width, **params):
    return make_pipeline(TfidfVectorizer(dtype=np.float32, sublinear_tf=True, **params), TruncatedSVD(width, n_iter=2))


def _fitted(peer, texts):
    svd = peer.fit(texts)[1]
    svd.components_ = np.asfortranarray(svd.components_)  # or each call would copy them
    return peer


def _transformers(corpus):
    bodies, titles = corpus["body"][:1000].to_list(), corpus["title"].to_list()
    ours, style, counter = TextVectorizer().fit(bodies), StyleAttributes(), CountVectorizer().fit(bodies)
    peer = _fitted(_lsa(width := ours.transform(bodies[:1]).shape[1]), bodies)
    inputs = {
        "a short text": (one := [f"{titles[0]}, or {titles[1]}?"]),
        "a text with accents": [f"{titles[0]}, où {titles[1]}?"],
        "a page": [" ".join(bodies)[:2000]],
        "a book": [" ".join(bodies)],
        "30,000 titles": titles * 10,
        "a pandas column": pd.Series(bodies),
        "a Polars column": pl.Series(bodies),
    }
    for name, X in inputs.items():
        yield Against(f"StyleAttributes, {name}", lambda: style.transform(X), "counter", lambda: counter.transform(X))
        yield Against(f"TextVectorizer, {name}", lambda: ours.transform(X), "TF-IDF, SVD", lambda: peer.transform(X))
    own = StyleAttributes(positive=bodies[0].split(), mask=titles[:20])
    yield Against("StyleAttributes, own words", lambda: own.transform(one), "counter", lambda: counter.transform(one))
    yield Against("TextVectorizer.fit", lambda: ours.fit(bodies), "TF-IDF, SVD", lambda: peer.fit(bodies))

    # A Chinese sign for each syllable, without spaces.
    syllables = [first + second for first in "bdfghklmnprstvz" for second in "aeiou"]
    signs = {syllable: chr(0x4E00 + 37 * i) for i, syllable in enumerate(syllables)} | {" ": ""}
    unspaced, pairs = corpus["body"].str.replace_many(signs), _lsa(width, analyzer="char", ngram_range=(2, 2))
    some = unspaced[:1000].to_list()
    yield Against("TextVectorizer.fit, unspaced", lambda: ours.fit(some), "TF-IDF, SVD", lambda: pairs.fit(some))
    for name, step in [("StyleAttributes", style), ("TextVectorizer", ours)]:
        for what, texts in [("spaced", corpus["body"]), ("unspaced", unspaced)]:
            small, large = (["".join(texts[:count])] for count in (300, 3000))
            yield Growth(f"{name}, one {what} text", lambda: step.transform(small), lambda: step.transform(large))
    yield Growth("Atlas.fit, unspaced", lambda: Atlas().fit(unspaced[:200]), lambda: Atlas().fit(unspaced[:2000]))


def _atlas(corpus, path):
    few, atlases = corpus[:300], [Atlas(text="body", title="title") for _ in range(2)]
    small, large = atlases[0].fit(few), atlases[1].fit(corpus)
    texts = corpus["body"].to_list()
    fresh, peer = _lsa(len(small.feature_names_)), _fitted(_lsa(len(large.feature_names_)), texts)
    vectors, units = peer.transform(texts), large.som_.codebook_
    yield Against(
        "Atlas.fit on documents", lambda: small.fit(few), "TF-IDF, SVD", lambda: fresh.fit(texts[:300]), False
    )
    for name, count in [("one document", 1), ("3,000 documents", 3000)]:
        rows = corpus[:count]

        def nearest():
            return pairwise_distances_argmin(peer.transform(texts[:count]), units, metric="cosine")

        yield Against(f"Atlas.assign, {name}", lambda: large.assign(rows), "TF-IDF, SVD, argmin", nearest)
    query = corpus["title"][0]

    def ranked():
        return np.argpartition(vectors @ peer.transform([query])[0], -10)

    yield Against("Atlas.search", lambda: large.search(query), "by the SVD alone", ranked, False)
    yield Growth("Atlas.fit on documents", lambda: small.fit(few), lambda: large.fit(corpus))
    yield Growth("Atlas.to_html of documents", small.to_html, large.to_html)
    yield Growth("Atlas.search", lambda: small.search(query), lambda: large.search(query))
    large.save(path)
    pickled = pickle.dumps(peer)
    yield Against("Atlas.save of documents", lambda: large.save(path), "pickle", lambda: pickle.dumps(peer), False)
    yield Against("load of documents", lambda: load(path), "pickle", lambda: pickle.loads(pickled), False)


def _cognitive_map():
    rng = np.random.default_rng(1)
    y = rng.integers(8, size=50_000)
    X = rng.gamma(2, size=(len(y), 3, 4)) + rng.random((8, 3, 4))[y]
    for metric in METRICS:
        som, other = (CognitiveMap((20, 20), metric=metric, n_epochs=5, fuzzy=True, random_state=0) for _ in range(2))
        som.fit(X[:1000], y[:1000])
        yield Growth(
            f"CognitiveMap.fit, {metric}",
            lambda: other.fit(X[:1000], y[:1000]),
            lambda: other.fit(X[:10_000], y[:10_000]),
        )
        for name, rows in [("1 row", X[:1]), ("50,000 rows", X)]:
            flat, norm = rows.reshape(len(rows), -1), "manhattan" if metric == "manhattan" else "euclidean"

            def nearest():
                return pairwise_distances_argmin(flat, som.cluster_centers_, metric=norm)

            yield Against(
                f"predict_class, {metric}, {name}", lambda: som.predict_class(rows), "argmin", nearest, metric == norm
            )
        yield Growth(f"membership, {metric}", lambda: som.membership(X[:5000]), lambda: som.membership(X))
        yield Against(f"measures, {metric}", lambda: som.measures(X, y), "predict", lambda: som.predict(X), False)


def _study(corpus):
    texts, labels = corpus["body"].to_list(), (corpus["field"] % 4).to_list()
    study = Study(runs=1, n_epochs=5, sweep=False, per_class=20, verbose=False)
    yield Growth("Study.fit", lambda: study.fit(texts[:300], labels[:300]), lambda: study.fit(texts, labels))
    study.fit(texts[:300], labels[:300])
    counter = CountVectorizer().fit(texts[:300])
    for name, some in [("one text", texts[:1]), ("3,000 texts", texts)]:
        for method in (study.predict, study.assign):
            yield Against(
                f"Study.{method.__name__}, {name}",
                lambda: method(some),
                "CountVectorizer",
                lambda: counter.transform(some),
                False,
            )
