"""How the stored model files were made.

``python tests/stored/kinds.py`` adds the files that are missing, and replaces none: each stands for the files that
users already have. For a new kind of model, or new content in an old one, add an entry to `KINDS`.
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl
import rasterio
from scipy.sparse import csr_array

sys.path.insert(0, str(Path(__file__).parents[1]))
from stored.questions import FOLDER, answers, as_field, rows_of

import somatlas as sa
from somatlas import SOM

EXAMPLES = Path(__file__).parents[2] / "examples"
TOPICS = {
    "grain": "wheat harvest farmer barley crop silo drought maize!",
    "oil": "crude barrel refinery pipeline tanker drilling petrol why?",
    "sea": "shark whale reef ocean dolphin coral squid lovely",
}


def numbers(count, seed):
    rng = np.random.default_rng(seed)
    return (3 * np.eye(3, 4)[np.arange(count) % 3] + rng.normal(size=(count, 4))).round(3)


def table(count, seed):
    rng, values = np.random.default_rng(seed), numbers(count, seed)
    return pl.DataFrame(
        {
            "size": np.where(np.arange(count) == 2, np.nan, values[:, 0]),
            "income": np.exp(2 * values[:, 1]).round(2),
            "price": [f"{value:.2f} €" for value in 20 + values[:, 2]],
            "colour": np.array(["red", "green", "blå"])[np.arange(count) % 3],
            "day": (np.datetime64("2020-01-01") + rng.integers(900, size=count)).astype(str),
            "hour": [f"{minute // 60:02}:{minute % 60:02}" for minute in rng.integers(1440, size=count)],
        },
        nan_to_null=True,
    )


def texts(count, seed):
    rng, topics = np.random.default_rng(seed), [[*TOPICS][i % 3] for i in range(count)]
    # With some words of the other topics, so that no two units of a map are nearly the same.
    pools = {topic: " ".join([*TOPICS.values(), *[own] * 3, "the and of"]).split() for topic, own in TOPICS.items()}
    words = [rng.choice(pools[topic], rng.integers(8, 20)) for topic in topics]
    return pl.DataFrame({"title": [own[0] for own in words], "body": [" ".join(own) for own in words], "topic": topics})


def points(count, seed):
    return pl.DataFrame((10 * numbers(count, seed)[:, :2]).round(2), ["x", "y"], orient="row")


X, CLASSES = numbers(90, 0), np.arange(90) % 3
NAMES, MATRICES, FRAME = np.array(["a", "b", "é"])[CLASSES], X.reshape(-1, 2, 2), pl.DataFrame(X, list("abcd"))
CITIES = pl.read_csv(EXAMPLES / "italy" / "cities.csv")
SERIES = pl.read_csv(EXAMPLES / "eur_jpy_2011.csv")
INPUTS = {
    "numbers": pl.DataFrame(numbers(8, 1), list("abcd")),
    "table": table(8, 1),
    "texts": texts(8, 1),
    "points": points(8, 1),
    "cities": CITIES.slice(100, 8),
    "series": SERIES.slice(100, 12),
}


def small(kind=SOM, **params):
    return kind((3, 4), random_state=0, **params)


def edited_tree(rule):
    tree = sa.NeuralNTree(4, rule=rule, random_state=0).fit(X)
    tree.split(0), tree.merge(tree.leaves_[-1] + 1), tree.move(0, {1: 0.5}), tree.teach(1, X[7])
    return tree


def edited_atlas():
    edits = sa.Atlas(small(), n_clusters=3).fit(table(90, 0))._report.edits.to_dict()
    edits["clusters"] = [{"name": "Joined", "from": [0, 2]}, {"name": "", "from": [1]}]
    return sa.Atlas(small(), edits=edits).fit(table(90, 0))


def documents(count=60, shape=(3, 4), **params):
    return sa.Atlas(SOM(shape), text="body", n_clusters=3, **params).fit(texts(count, 0))


def study(keep):
    return sa.Study("body", label="topic", runs=1, n_epochs=2, sweep=False, keep=keep).fit(texts(18, 0))


TREE_EDITS = [
    {"do": "split", "cluster": 0},
    {"do": "merge", "clusters": [1, 2]},
    {"do": "move", "cluster": 0, "to": {"size": 1, "colour": "red", "day": "2021-01-01"}},
    {"do": "teach", "cluster": 1, "row": 5},
    {"do": "pin", "cluster": 3},
    {"do": "rename", "cluster": 1, "name": "Joined"},
]
ONLINE = {"order": "fixed", "learning_rate": "linear", "sigma_start": 2, "sigma_end": 1, "n_epochs": 8}
# For each file, the input that it is asked about, and its model.
KINDS = {
    "som": ("frame", lambda: small(feature_weights=[1, 2, 1, 0.5], tol=0.01).fit(FRAME)),
    "som-torus": ("gaps", lambda: small(topology="rectangular", wrap="torus").fit(X.astype(np.float32))),
    "som-sparse": ("sparse", lambda: small(metric="cosine").fit(csr_array(X.clip(0)))),
    "som-manhattan": ("gaps", lambda: small(metric="manhattan", wrap="cylinder").fit(X)),
    "som-chebyshev": ("rows", lambda: SOM.from_codebook(X[:12], (3, 4), metric="chebyshev")),
    "som-tanimoto": ("rows", lambda: small(metric="tanimoto", init=X[:12]).fit(X)),
    "som-mahalanobis": ("rows", lambda: small(metric="mahalanobis", metric_params={"VI": np.cov(X.T)}).fit(X)),
    "som-correlation": ("rows", lambda: small(metric="correlation").fit(X)),
    "som-learned": ("rows", lambda: small(metric="learned").fit(X, CLASSES)),
    "som-tensor": ("matrices", lambda: small(metric="tensor").fit(MATRICES)),
    "som-kronecker": ("matrices", lambda: small(metric="kronecker").fit(MATRICES)),
    "som-proximity": ("matrices", lambda: small(metric="proximity").fit(MATRICES)),
    "online": ("rows", lambda: small(sa.OnlineSOM, **ONLINE).fit(X)),
    "online-stream": (
        "rows",
        lambda: small(sa.OnlineSOM, **ONLINE, conscience=True, epoch_size=20).partial_fit(X[:55]),
    ),
    "contradiction": ("gaps", lambda: small(sa.ContradictionSOM, n_epochs=4).fit(X)),
    "cognitive": (
        "matrices",
        lambda: small(sa.CognitiveMap, metric="tensor", fuzzy=True, ratio=2, n_epochs=3).fit(MATRICES, NAMES),
    ),
    "cognitive-unlabelled": ("rows", lambda: small(sa.CognitiveMap, n_clusters=4, sigma=1, n_epochs=3).fit(X)),
    "clustering": ("gaps", lambda: sa.SOMClustering(small(), n_clusters=3).fit(X)),
    "clustering-single": ("frame", lambda: sa.SOMClustering(small(), n_clusters=3, method="single").fit(FRAME)),
    "classifier": ("gaps", lambda: sa.SOMClassifier(small(), class_weight={"a": 2}).fit(X, NAMES)),
    "regressor": ("gaps", lambda: sa.SOMRegressor(small()).fit(X, X[:, :2] ** 2)),
    "classifier-blended": ("gaps", lambda: sa.SOMClassifier(small(), n_neighbors=3).fit(X, NAMES)),
    "layered": ("gaps", lambda: sa.LayeredSOM(small(), layers={"a": [0, 1, 2], "b": 3}).fit(X)),
    "rbf-regressor": ("gaps", lambda: sa.RBFRegressor(small(), spread=1).fit(X, X[:, 0] ** 2)),
    "rbf-forward": ("frame", lambda: sa.RBFRegressor("forward", spread=1).fit(FRAME, X[:, :2] ** 2)),
    "rbf-classifier": ("rows", lambda: sa.RBFClassifier(small(), spread=1).fit(X, CLASSES)),
    "tree": ("frame", lambda: sa.NeuralNTree(3, metric="cosine", random_state=0).fit(FRAME)),
    "tree-edited": ("gaps", lambda: edited_tree("nearest")),
    "tree-original": ("rows", lambda: edited_tree("original")),
    "buddy": ("gaps", lambda: sa.BuddySOM(5, max_epochs=4, random_state=0).fit(X)),
    "buddy-geographic": (
        "degrees",
        lambda: sa.BuddySOM(5, metric="haversine", max_epochs=4, random_state=0).fit(CITIES[:60, 1:3].to_numpy()),
    ),
    "atlas": ("table", lambda: sa.Atlas(small(), label="colour", n_clusters=3).fit(table(90, 0))),
    "atlas-weighted": (
        "table",
        lambda: sa.Atlas(
            small(sa.OnlineSOM, metric="manhattan"),
            weight="income",
            by="colour",
            transforms={"price": "log", "size": "arcsinh:2"},
            column_weights={"day": 2},
        ).fit(table(90, 0)),
    ),
    "atlas-edited": ("table", edited_atlas),
    "documents": ("texts", lambda: documents(title="title", stop_words=["silo"])),
    "documents-vectors": ("vectors", lambda: documents(vectors=X[:60])),
    "documents-embedded": (None, lambda: documents(12, (2, 3), embed="sentence-transformers/all-MiniLM-L6-v2")),
    "tree-atlas": ("table", lambda: sa.TreeAtlas(3, edits=TREE_EDITS).fit(table(90, 0))),
    "relocation": ("points", lambda: sa.Relocation().fit(points(4, 2), points(60, 0))),
    "relocation-geographic": ("cities", lambda: sa.Relocation("population", max_sites=2).fit(CITIES[:5], CITIES[:80])),
    "forecast": ("series", lambda: sa.Forecast(lag=3, beta=5, n_winners=3, shape=(3, 4)).fit(SERIES[:80])),
    "clustering-consensus": ("gaps", lambda: sa.SOMClustering(small(), method="consensus").fit(X)),
    "forecast-steps": ("series", lambda: sa.Forecast(steps=3, lag=3, beta=5, n_winners=3).fit(SERIES[:80])),
    "cytometry": ("cells", lambda: sa.CytometryAtlas(small()).fit(FRAME.select((pl.all() * 2).exp() * 20))),
    "patterns": ("field", lambda: sa.PatternMap((2, 2), deseasonalize=True).fit(as_field(X))),
    "raster": ("scene", lambda: sa.RasterAtlas(small(), n_clusters=3).fit(rows_of("scene"))),
    "study": ("texts", lambda: study("learned")),
    "study-words": ("texts", lambda: study("words")),
}

if __name__ == "__main__":
    (FOLDER / "inputs").mkdir(parents=True, exist_ok=True)
    for name, frame in INPUTS.items():
        if not (path := FOLDER / "inputs" / f"{name}.csv").exists():
            frame.write_csv(path)
    if not (path := rows_of("scene")).exists():
        place = {"crs": "EPSG:32618", "transform": rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_000)}
        with rasterio.open(path, "w", "GTiff", 10, 9, 4, dtype="float32", **place) as file:
            file.write(X.T.reshape(4, 9, 10))
    for name, (given, make) in KINDS.items():
        if not (path := FOLDER / f"{name}.somatlas").exists():
            (model := make()).save(path)
            expected = {"input": given} | answers(model, given)  # of the model that was never stored
            lines = (f"{json.dumps(question)}: {json.dumps(answer)}" for question, answer in expected.items())
            path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
