"""The cognitive map at its paper's size, the style attributes, and what a learned distance is worth."""

import importlib.util
import os
from pathlib import Path

import numpy as np
import polars as pl
from measure import best_time, errors, isolated, report
from threadpoolctl import threadpool_limits

ROWS, SIDE, EPOCHS, SIGMA = 4096, 45, 40, 8**0.5
MINISOM_TARGET, PRODUCT_TARGET, ACCURACY_TARGET = 50, 0.5, 0.17
POSTS = "mbti/mbti_subset.csv.gz"
TABLES = {"letter": "lettr", "pendigits": "target", "shuttle": "Class"}


def real(name):
    """The table at this place in SOMATLAS_DATA, or None."""
    path = Path(os.environ.get("SOMATLAS_DATA", ""), name)
    if "SOMATLAS_DATA" not in os.environ or not path.exists():
        print(f"  {name}: skipped, as SOMATLAS_DATA does not have it")
        return None
    return pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path)


def attribute_rows(posts):
    """The scaled attributes of 4,096 texts, each half of a writer's posts; without them, skewed noise."""
    from somatlas.text import StyleAttributes

    rng = np.random.default_rng(0)
    if posts is None:
        rows = rng.gamma(2, size=(ROWS, 12)) @ rng.random((12, 12)) ** 4
        return ((rows - rows.min(0)) / np.ptp(rows, axis=0)).reshape(-1, 2, 6)
    halves = ["|||".join(text.split("|||")[first::2]) for first in (0, 1) for text in posts["posts"]]
    return StyleAttributes(scale=True, on_empty="zeros").fit_transform(rng.permutation(np.array(halves, object))[:ROWS])


def somatlas(rows, **params):
    from somatlas import CognitiveMap

    som = CognitiveMap((SIDE, SIDE), n_epochs=EPOCHS, n_threads=1, random_state=0, verbose=False, **params)
    return lambda: som.fit(rows).codebook_


def minisom(rows):
    """The same kernel and rate. It has no cover, so every unit moves."""
    from minisom import MiniSom

    flat = rows.reshape(len(rows), -1)

    def train():
        som = MiniSom(SIDE, SIDE, flat.shape[1], sigma=SIGMA, random_seed=0)
        som._learning_rate_decay_function = lambda rate, epoch, n_epochs: np.cos(np.pi * epoch / (2 * n_epochs))
        som._sigma_decay_function = lambda sigma, epoch, n_epochs: sigma
        som.random_weights_init(flat)
        som.train(flat, EPOCHS, use_epochs=True)
        return som.get_weights()

    return train


def training(rows, options):
    print(f"{len(rows):,} rows of 2 x 6 on {SIDE}x{SIDE}, {EPOCHS} epochs, one core", flush=True)

    def fit(name, contender, **params):
        result = isolated(contender, rows, **params)
        qe, te = errors(rows.reshape(len(rows), -1), result.value, SIDE)
        print(f"  {name:28}{result.seconds:9.3f} s  QE {qe:.4f}  TE {te:.3f}", flush=True)
        return result.seconds, qe

    ours = fit("somatlas", somatlas)
    fit("somatlas, tensor", somatlas, metric="tensor")
    if "minisom" in options.peers and importlib.util.find_spec("minisom"):
        theirs = fit("minisom", minisom)
        report("times faster", theirs[0] / ours[0], MINISOM_TARGET)
        report("QE in percent of the peer's", 100 * ours[1] / theirs[1], 100, at_most=True)


def tensor_search(rows):
    from somatlas import CognitiveMap
    from somatlas._core.search.tensor_distance import expand_terms
    from somatlas.methods.cognitive.measures import count_distance_flops

    print("The tensor search, beside a float32 matrix product, on one core", flush=True)
    som = CognitiveMap((SIDE, SIDE), metric="tensor", n_threads=1, random_state=0, verbose=False).fit(rows)
    matrix = np.random.default_rng(0).random((2048, 2048), np.float32)
    with threadpool_limits(1):
        product = 2 * len(matrix) ** 3 / best_time(lambda: matrix @ matrix)
    pairs, terms = len(rows) * SIDE**2 / best_time(lambda: som.predict(rows)), expand_terms(2, 6)
    print(f"  {product / 1e9:.0f} billion operations a second in the product; {pairs / 1e6:.0f} million distances")
    # The kernel needs fewer operations for a distance than the textbook does, so both counts are given.
    for what, count in [
        ("textbook", count_distance_flops("tensor", (2, 6))),
        ("screen", 2 * (len(terms.row_lines) + len(terms.ends))),
    ]:
        report(f"share of its rate, at the {what}'s {count}", count * pairs / product, PRODUCT_TARGET)


def attributes(posts):
    from sklearn.feature_extraction.text import CountVectorizer

    from somatlas.text import StyleAttributes

    print("Style attributes, beside CountVectorizer", flush=True)
    for table, column in [(posts, "posts"), (real("text/banking77.csv.gz"), "text")]:
        if table is not None:
            texts = table[column].to_list()
            ours, theirs = (
                best_time(lambda kind=kind, texts=texts: kind().fit_transform(texts))
                for kind in (StyleAttributes, CountVectorizer)
            )
            report(f"times faster on {len(texts):,} texts", theirs / ours, 1, note=f"{ours:.3f} s")


def learned_tables():
    from sklearn import datasets
    from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    from somatlas import SOM, SOMClassifier

    print("Accuracy in 5-fold cross-validation, on standardized features: Euclidean, learned", flush=True)
    sets = {
        name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in ("iris", "wine", "breast_cancer", "digits")
    }
    for name, label in TABLES.items():
        if (table := real(f"tables/{name}.parquet")) is not None:
            sets[name] = table.drop(label).to_numpy(), table[label].to_numpy()
    wins = 0
    for name, (X, y) in sets.items():
        folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=4 if len(X) < 2000 else 1, random_state=0)
        models = (SOMClassifier(SOM(metric=name), n_neighbors=1, random_state=0) for name in ("euclidean", "learned"))
        plain, ours = (
            cross_val_score(make_pipeline(StandardScaler(), model), X, y, cv=folds).mean() for model in models
        )
        print(f"  {name:28}{plain:9.3f}{ours:9.3f}", flush=True)
        wins += ours > plain + 0.005
    report("sets that it wins by over half a point", wins, 3)


def learned_words(posts):
    """Each pipeline is fitted within the training folds. Cleaning learns nothing from the texts."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import RidgeClassifier
    from sklearn.metrics import balanced_accuracy_score
    from sklearn.model_selection import StratifiedKFold

    from somatlas import SOM, SOMClassifier
    from somatlas.text import StyleAttributes

    def on_map(metric, labeling="auto"):
        return SOMClassifier(
            SOM(metric=metric), n_neighbors=1, class_weight="balanced", labeling=labeling, random_state=0
        )

    print("Myers-Briggs types with their names masked: balanced accuracy in 5 folds; chance is 0.0625", flush=True)
    texts, y = StyleAttributes().clean(posts["posts"]).to_numpy(), posts["type"].to_numpy()
    models = {
        "attributes, Euclidean map": ("attributes", on_map("euclidean")),
        "attributes, learned map": ("attributes", on_map("learned")),
        "words, Euclidean map": ("reduced", on_map("euclidean")),
        "words, Euclidean map, means": ("reduced", on_map("euclidean", "means")),
        "words, learned map, votes": ("reduced", on_map("learned", "votes")),
        "words, learned map": ("reduced", on_map("learned")),
        "words, linear discriminant": ("reduced", LinearDiscriminantAnalysis(priors=np.full(16, 1 / 16))),
        "all words, ridge classifier": ("words", RidgeClassifier(10, class_weight="balanced")),
    }
    scores = {name: [] for name in models}
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(texts, y):
        features = {"texts": (texts[train], texts[test])}
        for name, source, step in [
            ("attributes", "texts", StyleAttributes(scale=True, flatten=True, on_empty="zeros")),
            ("words", "texts", TfidfVectorizer(min_df=5, sublinear_tf=True)),
            ("reduced", "words", TruncatedSVD(200, random_state=0)),
        ]:
            features[name] = step.fit_transform(features[source][0]), step.transform(features[source][1])
        for name, (kind, model) in models.items():
            guesses = model.fit(features[kind][0], y[train]).predict(features[kind][1])
            scores[name].append(balanced_accuracy_score(y[test], guesses))
    for name, found in scores.items():
        print(f"  {name:28}{np.mean(found):9.3f} ± {np.std(found, ddof=1):.3f}")
    report("the learned map of words", np.mean(scores["words, learned map"]), ACCURACY_TARGET)


def cognitive(options):
    """The cognitive map against MiniSom, its tensor search against a matrix product, and the style attributes."""
    posts = real(POSTS)
    rows = attribute_rows(posts)
    training(rows, options)
    tensor_search(rows)
    attributes(posts)


def learned(options):
    """The learned distance against the Euclidean one, on held-out rows and texts."""
    learned_tables()
    if (posts := real(POSTS)) is not None:
        learned_words(posts)
