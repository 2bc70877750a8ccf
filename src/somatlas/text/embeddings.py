"""Texts as vectors from elsewhere: from a sentence-transformers model, or from the user's own file."""

import os
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from somatlas._limits import require_memory
from somatlas.errors import InputError, Message, Parameter
from somatlas.estimators.progress import track_progress
from somatlas.estimators.storage import read_array
from somatlas.io.words import counted, quoted

_PROBE = "The grain harvest was late this year, and the bank raised its rates."
_LEAST_VERSION = 6
_INSTALL = "Install the embeddings extra: pip install '.[embeddings]' in a clone of somatlas."
_BATCH, _CHARACTERS_PER_TOKEN = 512, 12  # no tokenizer makes tokens this long on average


@dataclass
class Embedder:
    """A sentence-transformers model, by its `name` on the hub or its folder. `probe` is its vector of one sentence."""

    name: str
    probe: np.ndarray
    _model: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def named(cls, name: str | os.PathLike[str]) -> "Embedder":
        """Open a model that the user has named, and download it if need be."""
        name = str(Path(name).resolve()) if os.path.isdir(name) else os.fspath(name)
        model = _open(name, download=True)
        return cls(name, _embed(model, [_PROBE])[0], model)

    @property
    def width(self) -> int:
        return len(self.probe)

    def use(self, name: str | os.PathLike[str] | None = None) -> None:
        """Open the model, or the same one under the `name` that the user gives. Only a name leads to a download."""
        if name is None and self._model is not None:
            return
        model = _open(self.name, download=False) if name is None else Embedder.named(name)._model
        probe = _embed(model, [_PROBE])[0]
        if probe.shape != self.probe.shape or not probe @ self.probe > 0.999:
            raise InputError(f"The model {name or self.name} is not the one that the map was made with.")
        self._model = model

    def encode(self, texts: pl.Series, verbose: bool | str = "auto") -> np.ndarray:
        """Return a vector for each text: zeros for an empty one. A model reads only the start of a long text."""
        self.use()
        most = _CHARACTERS_PER_TOKEN * (self._model.max_seq_length or 2**16)
        texts = texts.fill_null("").str.strip_chars().str.slice(0, most)
        # Equal texts get equal vectors, and a batch of one length wastes no time on padding.
        distinct = sorted(set(texts) - {""}, key=lambda text: (len(text), text))
        vectors = np.zeros((len(distinct) + 1, self.width), np.float32)
        starts = range(0, len(distinct), _BATCH)
        with closing(track_progress(starts, [len(distinct[start]) for start in starts], verbose)) as steps:
            for start in steps:
                batch = distinct[start : start + _BATCH]
                vectors[start : start + len(batch)] = _embed(self._model, batch)
        indices = {text: i for i, text in enumerate(distinct)}
        return vectors[[indices.get(text, -1) for text in texts]]

    def encode_query(self, query: str) -> np.ndarray:
        """Return the vector of a query, shape (width,)."""
        return self.encode(pl.Series([query]), verbose=False)[0]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None}

    def to_state(self) -> dict[str, Any]:
        return {"kind": "model", "name": self.name, "probe": self.probe}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Embedder":
        if not isinstance(state["name"], str) or not state["name"]:
            raise InputError("the name of its embedding model is not valid")
        return cls(state["name"], read_array(state, "probe", (None,)))


@dataclass(frozen=True)
class GivenVectors:
    """Stands for whatever made the user's own vectors, of which only their `width` is known."""

    width: int

    def encode(self, texts: pl.Series) -> np.ndarray:
        raise InputError(
            "The map was made from your own vectors, so new documents need theirs: pass ",
            Parameter("vectors"),
            f" with {self.width:,} numbers for each, from the same model.",
        )

    def to_state(self) -> dict[str, Any]:
        return {"kind": "vectors", "width": self.width}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "GivenVectors":
        return cls(int(state["width"]))


def read_vectors(source: Any, n_texts: int, width: int | None = None) -> np.ndarray:
    """Return a float32 copy of an array or a .npy file with a row for each text. A row of NaN becomes zeros."""
    named = isinstance(source, str | os.PathLike)
    what = os.fspath(source) if named else Parameter("vectors")
    try:
        array = np.lib.format.open_memmap(source, "r") if named else np.asarray(source)
    except ValueError as error:
        raise InputError("Cannot read ", what, ". It must be one array of numbers, as numpy.save writes it.") from error
    if array.dtype.kind not in "iuf" or array.ndim != 2 or not array.shape[1]:
        raise InputError(
            what, f" must hold a row of numbers for each document, not {array.dtype} of shape {array.shape}."
        )
    if len(array) != n_texts:
        raise InputError(what, f" has {counted(len(array), 'row')} for {counted(n_texts, 'document')}. Each needs one.")
    if width not in (None, array.shape[1]):
        raise InputError(
            what, f" has {counted(array.shape[1], 'number')} in a row, and the map was made with {width:,}."
        )
    require_memory(5 * array.size, f"Reading {len(array):,} vectors", "Map a sample, and assign the others to it.")
    vectors = np.zeros(array.shape, np.float32)
    for start in range(0, n_texts, 4096):
        block = np.array(array[start : start + 4096], np.float64)
        block[np.isnan(block).all(axis=1)] = 0
        if len(bad := np.flatnonzero(~np.isfinite(block).all(axis=1))):
            raise InputError(f"Row {start + bad[0] + 1:,} of ", what, " holds infinity, or NaN among its numbers.")
        vectors[start : start + 4096] = block / np.maximum(np.abs(block).max(axis=1, keepdims=True), 1e-300)
    return vectors


def _open(name: str, download: bool) -> Any:
    try:
        from sentence_transformers import SentenceTransformer, __version__
        from transformers.utils import logging
    except ImportError as error:
        raise ImportError(Message(Parameter("embed"), f" needs sentence-transformers. {_INSTALL}")) from error
    if int(__version__.partition(".")[0]) < _LEAST_VERSION:
        cause = f"{_LEAST_VERSION} or later, since {__version__} would run any code in a model's folder"
        raise ImportError(Message(Parameter("embed"), f" needs sentence-transformers {cause}. {_INSTALL}"))

    bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        if not download and name.replace("\\", "/").startswith("//"):
            raise InputError("It is a folder on another machine.")
        return SentenceTransformer(name, local_files_only=not download, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        if download:
            raise InputError(f"Cannot open the model {quoted(name)} for ", Parameter("embed"), f". {cause}") from error
        raise InputError(
            f"The map was made with the model {name}, which cannot be opened on this machine. Nothing is downloaded "
            "on the word of a model file: if you trust that model, name it or its folder with ",
            Parameter("embed"),
            ".",
        ) from error
    finally:
        if bars:
            logging.enable_progress_bar()


def _embed(model: Any, texts: list[str]) -> np.ndarray:
    return model.encode(texts, normalize_embeddings=True, show_progress_bar=False).astype(np.float32)
