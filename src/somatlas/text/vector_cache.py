"""Embeddings on disk, so that no run computes one again. A key is a hash of the model and the text."""

import hashlib
import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
from platformdirs import user_cache_dir

_MOST_VECTORS = 1_000_000  # beyond this, the oldest go


class VectorCache:
    """The vectors of the model with this `fingerprint`. A cache that cannot be used is an empty one.

    It lies in the folder that ``SOMATLAS_VECTOR_CACHE`` names, or in the user's cache. An empty name turns it off.
    """

    def __init__(self, fingerprint: bytes) -> None:
        self._hasher = hashlib.sha256(fingerprint)
        self._folder = os.environ.get("SOMATLAS_VECTOR_CACHE", "")
        if "SOMATLAS_VECTOR_CACHE" not in os.environ:
            with suppress(RuntimeError):  # a container's user may have no home
                self._folder = os.path.join(user_cache_dir("somatlas"), "vectors")

    def read(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the vectors of those of the texts that it has."""
        found = {}
        if self._folder:
            with suppress(OSError, sqlite3.Error), self._connect() as database:
                for text in texts:
                    for (data,) in database.execute("SELECT vector FROM vectors WHERE key = ?", [self._make_key(text)]):
                        found[text] = np.frombuffer(data, "<f4")
        return found

    def write(self, vectors: Mapping[str, np.ndarray]) -> None:
        """Keep the vectors of these texts."""
        if self._folder:
            rows = [(self._make_key(text), vector.astype("<f4").tobytes()) for text, vector in vectors.items()]
            with suppress(OSError, sqlite3.Error), self._connect() as database:
                database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
                database.execute(
                    "DELETE FROM vectors WHERE rowid <= (SELECT max(rowid) FROM vectors) - ?", [_MOST_VECTORS]
                )

    def _make_key(self, text: str) -> bytes:
        hasher = self._hasher.copy()
        hasher.update(text.encode())
        return hasher.digest()

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        """Yield a transaction. Only the user may read the file, since a vector tells much of its text."""
        path = Path(self._folder, "vectors.sqlite")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
            yield database
