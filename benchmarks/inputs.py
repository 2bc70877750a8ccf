"""The tables that the benchmarks use."""

import importlib.util
import os
from pathlib import Path

import numpy as np

FILES = {
    "letter": "letter.parquet",
    "flights": "nyc_flights.parquet",
    "fashion": "fashion_mnist_test.parquet",
    "pendigits": "pendigits.parquet",
    "shuttle": "shuttle.parquet",
    "cities": "cities15000.parquet",
}
_NOT_FEATURES = {"label", "target", "geonameid"}


class MissingInputError(Exception):
    pass


def load(name):
    """A table as float32 rows without missing values.

    `name` is one of `FILES`, "pixels" or "patches" of scikit-learn's sample photograph, "bank", "noise",
    ``blobs:ROWS:FEATURES``, or the path of a Parquet file. Images are scaled to 0..1, and files standardized.
    """
    if name.startswith("blobs:"):
        return blobs(*map(int, name.split(":")[1:]))
    if name == "noise":
        return np.random.default_rng(0).standard_normal((20_000, 300), np.float32)
    if name == "bank":
        return embed_banking77()
    if name in ("pixels", "patches"):
        from sklearn.datasets import load_sample_image

        side = 1 if name == "pixels" else 4
        windows = np.lib.stride_tricks.sliding_window_view(load_sample_image("china.jpg"), (side, side, 3))
        return np.ascontiguousarray(windows[:: (side + 1) // 2].reshape(-1, 3 * side**2) / 255, np.float32)

    import pyarrow.parquet
    import pyarrow.types

    path = Path(os.environ.get("SOMATLAS_DATA", "."), "tables", FILES[name]) if name in FILES else Path(name)
    if not path.is_file():
        raise MissingInputError(f"{path} is missing; benchmarks/README.md says what SOMATLAS_DATA must hold")
    table = pyarrow.parquet.read_table(path)
    numeric = [f.name for f in table.schema if pyarrow.types.is_integer(f.type) or pyarrow.types.is_floating(f.type)]
    rows = np.column_stack([table[column].to_numpy() for column in numeric if column not in _NOT_FEATURES])
    rows = rows[~np.isnan(rows).any(1)].astype(np.float64)
    rows = rows / 255 if name == "fashion" else (rows - rows.mean(0)) / np.where(rows.std(0), rows.std(0), 1)
    return np.ascontiguousarray(rows, np.float32)


def embed_banking77():
    """BANKING77's questions as vectors of all-MiniLM-L6-v2, which are kept in build/."""
    if not (kept := Path("build/banking77-minilm.npy")).is_file():
        path = Path(os.environ.get("SOMATLAS_DATA", "."), "text/banking77.csv.gz")
        if not path.is_file() or not importlib.util.find_spec("sentence_transformers"):
            raise MissingInputError(f"it needs {path} and sentence-transformers")
        import polars as pl
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
        kept.parent.mkdir(exist_ok=True)
        np.save(kept, model.encode(pl.read_csv(path)["text"].to_list()))
    return np.load(kept)


def blobs(n_rows, n_features):
    """Thirty Gaussian clusters, each stretched along axes of its own. The clusters do not depend on `n_rows`."""
    rng = np.random.default_rng(0)
    centres = 2 * rng.standard_normal((30, n_features), np.float32)
    spreads = np.geomspace(2, 0.1, n_features, dtype=np.float32)[:, None]
    shapes = [spreads * np.linalg.qr(rng.standard_normal((n_features,) * 2, np.float32))[0] for _ in centres]
    rows, clusters = rng.standard_normal((n_rows, n_features), np.float32), rng.integers(len(centres), size=n_rows)
    for cluster, (centre, shape) in enumerate(zip(centres, shapes, strict=True)):
        rows[clusters == cluster] = rows[clusters == cluster] @ shape + centre
    return rows


def split(rows):
    """The rows to train on, and one in twenty that are left out."""
    left_out = np.random.default_rng(0).random(len(rows)) < 0.05
    return rows[~left_out], rows[left_out]


def with_missing(rows, share=0.1):
    return np.where(np.random.default_rng(0).random(rows.shape, np.float32) < share, np.float32("nan"), rows)
