"""Texts as vectors from elsewhere: from an embedding model, or from the user's own file."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from somatlas._limits import require_memory
from somatlas.errors import InputError, Parameter
from somatlas.estimators.progress import track_progress
from somatlas.estimators.storage import read_array
from somatlas.io.words import counted, quoted
from somatlas.text.latent import normalize_rows
from somatlas.text.models import TextModel, open_model
from somatlas.text.vector_cache import VectorCache

_PROBE = "The grain harvest was late this year, and the bank raised its rates."
_PROBE_TOLERANCE = 0.045  # a distance, which is a cosine of 0.999
_BATCH = 512  # texts
_CHARACTERS_PER_TOKEN = 12  # no tokenizer makes tokens this long on average
_SPARE_TOKENS = 8  # for a model's own marks, and for a word that is cut in two
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")


@dataclass
class Embedder:
    """A model, by its `name` on the hub or its folder. `probe` is its vector of one sentence.

    A map of the first release was not made `in_passages`: it had only the start of a long text, and used no prompts.
    """

    name: str
    probe: np.ndarray
    in_passages: bool = True
    _model: TextModel | None = field(default=None, repr=False, compare=False)

    @classmethod
    def named(cls, name: str | os.PathLike[str], in_passages: bool = True) -> "Embedder":
        """Open a model that the user has named, and download it if need be."""
        name = str(Path(name).resolve()) if os.path.isdir(name) else os.fspath(name)
        model = _open(name, download=True)
        return cls(name, model.embed([_PROBE], None)[0], in_passages, model)

    @property
    def width(self) -> int:
        return len(self.probe)

    def use(self, name: str | os.PathLike[str] | None = None) -> TextModel:
        """Open the model, or the same one under the `name` that the user gives. Only a name leads to a download."""
        if name is None and self._model is not None:
            return self._model
        model = _open(self.name, download=False) if name is None else Embedder.named(name).use()
        probe = model.embed([_PROBE], None)[0]
        if probe.shape != self.probe.shape or not np.linalg.norm(probe - self.probe) < _PROBE_TOLERANCE:
            raise InputError(f"The model {name or self.name} is not the one that the map was made with.")
        self._model = model
        return model

    def encode(self, texts: pl.Series, verbose: bool | str = "auto") -> np.ndarray:
        """Return a vector for each text: zeros for an empty one, and for a long one the mean of its passages'."""
        model = self.use()
        prompt = self._choose_prompt(_DOCUMENT_PROMPTS)
        texts = texts.fill_null("").str.strip_chars()
        if not self.in_passages and model.max_tokens:
            texts = texts.str.slice(0, _CHARACTERS_PER_TOKEN * model.max_tokens)
        # Equal texts get equal vectors, and a batch of one length wastes no time on padding.
        distinct = sorted(set(texts) - {""}, key=lambda text: (len(text), text))
        cache = VectorCache(
            repr((self.name, prompt, model.max_tokens, self.in_passages)).encode() + self.probe.astype("<f4").tobytes()
        )
        known = cache.read(distinct)
        new = [text for text in distinct if text not in known]
        starts = range(0, len(new), _BATCH)
        with closing(track_progress(starts, [len(new[start]) for start in starts], verbose)) as steps:
            for start in steps:
                batch = new[start : start + _BATCH]
                computed = dict(zip(batch, self._embed(batch, prompt), strict=True))
                cache.write(computed)
                known |= computed
        nothing = np.zeros(self.width, np.float32)
        return np.array([known.get(text, nothing) for text in texts], np.float32).reshape(-1, self.width)

    def encode_query(self, query: str) -> np.ndarray:
        """Return the vector of a query, shape (width,)."""
        if not query.strip():
            return np.zeros(self.width, np.float32)
        return self._embed([query.strip()], self._choose_prompt(["query"]))[0]

    def _choose_prompt(self, uses: Sequence[str]) -> str | None:
        return next(filter(None, map(self.use().prompts.get, uses)), None) if self.in_passages else None

    def _embed(self, texts: list[str], prompt: str | None) -> np.ndarray:
        model = self.use()
        if not self.in_passages or model.max_tokens is None:
            return model.embed(texts, prompt)
        room = max(model.max_tokens - len(model.find_tokens(prompt or "")) - _SPARE_TOKENS, _SPARE_TOKENS)
        passages = [_split_into_passages(model, text, room) for text in texts]
        vectors = model.embed([passage for own in passages for passage in own], prompt)
        return normalize_rows(np.add.reduceat(vectors, np.cumsum([0, *map(len, passages[:-1])])))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_model": None}

    def to_state(self) -> dict[str, Any]:
        return {"kind": "model", "name": self.name, "probe": self.probe, "in_passages": self.in_passages}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Embedder":
        if not isinstance(state["name"], str) or not state["name"]:
            raise InputError("the name of its embedding model is not valid")
        return cls(state["name"], read_array(state, "probe", (None,)), bool(state.get("in_passages")))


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


def _open(name: str, download: bool) -> TextModel:
    try:
        if not download and name.replace("\\", "/").startswith("//"):
            raise InputError("It is a folder on another machine.")
        return open_model(name, download)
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


def _split_into_passages(model: TextModel, text: str, room: int) -> list[str]:
    """Cut a text into the fewest passages of one length that have at most `room` tokens. A token has a byte or more."""
    if len(text.encode()) <= room or len(tokens := model.find_tokens(text)) <= room:
        return [text]
    count = -(-len(tokens) // room)
    cuts = [0, *(tokens[i * len(tokens) // count] for i in range(1, count)), len(text)]
    return [text[start:stop] for start, stop in pairwise(cuts)]
