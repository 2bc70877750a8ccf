"""Embedding models behind one protocol: by sentence-transformers, or without PyTorch by ONNX Runtime or model2vec."""

import json
import math
import os
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from somatlas.errors import InputError, Message, Parameter
from somatlas.text.latent import normalize_rows

INSTALL = (
    "Install an extra, in a clone of somatlas: pip install '.[embeddings]' for any model, or '.[embeddings-light]' for "
    "ONNX and static models, without PyTorch."
)
_LEAST_VERSION = 6
_ONNX_BATCH = 32
_USUAL_MAX_TOKENS = 256  # where a model does not say: many take 512, but few were trained on as many
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


class TextModel(Protocol):
    """It reads at most `max_tokens` of a text, or all if that is None. Its `prompts` go by their use, as "query"."""

    max_tokens: int | None
    prompts: Mapping[str, str]

    def embed(self, texts: list[str], prompt: str | None) -> np.ndarray:
        """Return float32 vectors of length 1. Without a `prompt`, the model's default one applies."""

    def find_tokens(self, text: str) -> list[int]:
        """Return the offset at which each token of the text starts."""


def open_model(name: str, download: bool) -> TextModel:
    """Open a model from a folder or the hub, in the first way that is installed and can. None runs its code."""
    openers: dict[str, Callable[[str, bool], TextModel]] = {
        "sentence_transformers": TorchModel,
        "onnxruntime": _open_without_torch,
    }
    faults: list[Exception] = []
    for library, opener in openers.items():
        try:
            import_module(library)
        except ImportError:
            continue
        try:
            return opener(name, download)
        except (OSError, ValueError) as error:
            faults.append(error)
    raise faults[0] if faults else ImportError(Message(Parameter("embed"), f" needs a library for models. {INSTALL}"))


class TorchModel:
    """Any model of sentence-transformers."""

    def __init__(self, name: str, download: bool) -> None:
        from sentence_transformers import SentenceTransformer, __version__
        from transformers.utils import logging

        if int(__version__.partition(".")[0]) < _LEAST_VERSION:
            cause = f"{_LEAST_VERSION} or later, since {__version__} would run any code in a model's folder"
            raise ImportError(Message(Parameter("embed"), f" needs sentence-transformers {cause}. {INSTALL}"))
        bars = logging.is_progress_bar_enabled()
        logging.disable_progress_bar()
        try:
            self.model = SentenceTransformer(name, local_files_only=not download, trust_remote_code=False)
        finally:
            if bars:
                logging.enable_progress_bar()
        limit = self.model.max_seq_length  # infinite for a static model
        self.max_tokens = int(limit) if limit and math.isfinite(limit) else None
        if self.max_tokens is None and hasattr(self.model.tokenizer, "no_truncation"):
            self.model.tokenizer.no_truncation()  # model2vec saves its tokenizers with a limit
        self.prompts: Mapping[str, str] = {use: prompt or "" for use, prompt in self.model.prompts.items()}

    def embed(self, texts: list[str], prompt: str | None) -> np.ndarray:
        vectors = self.model.encode(texts, prompt=prompt, normalize_embeddings=True, show_progress_bar=False)
        return vectors.astype(np.float32)

    def find_tokens(self, text: str) -> list[int]:
        tokens = self.model.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        return [start for start, _ in tokens["offset_mapping"]]


class _ModelFiles:
    """The files of a model, in a folder or on the hub. Only those that are asked for are downloaded."""

    def __init__(self, name: str, download: bool) -> None:
        self._name, self._download = name, download

    def find(self, file: str) -> Path | None:
        from huggingface_hub import hf_hub_download

        if os.path.isdir(self._name):
            return path if (path := Path(self._name, file)).is_file() else None
        try:
            return Path(hf_hub_download(self._name, file, local_files_only=not self._download))
        except (OSError, ValueError):
            return None

    def require(self, *alternatives: str) -> Path:
        if (path := next(filter(None, map(self.find, alternatives)), None)) is None:
            raise InputError(f"It cannot be reached, or has no {alternatives[0]} to run without PyTorch. {INSTALL}")
        return path

    def read_json(self, file: str) -> Any:
        return json.loads(path.read_bytes()) if (path := self.find(file)) else {}


def _open_without_torch(name: str, download: bool) -> TextModel:
    files = _ModelFiles(name, download)
    modules = {module["type"].rpartition(".")[2]: module["path"] for module in files.read_json("modules.json")}
    settings = files.read_json("config_sentence_transformers.json")
    prompts = settings.get("prompts") or {}
    prompts |= {"default": prompts.get(settings.get("default_prompt_name"), "")}
    if "StaticEmbedding" in modules or files.read_json("config.json").get("model_type") == "model2vec":
        return StaticModel(files, modules.get("StaticEmbedding", ""), prompts)
    if others := modules.keys() - {"Transformer", "Pooling", "Normalize"}:
        raise InputError(f"Its module {min(others)} does not run without PyTorch. {INSTALL}")
    return OnnxModel(files, modules.get("Pooling", "1_Pooling"), prompts)


class StaticModel:
    """A vector for each token, and their mean for a text."""

    max_tokens: int | None = None

    def __init__(self, files: _ModelFiles, folder: str, prompts: Mapping[str, str]) -> None:
        import model2vec

        self.prompts = prompts
        weights, _ = (files.require(Path(folder, file).as_posix()) for file in ("model.safetensors", "tokenizer.json"))
        self._model = model2vec.StaticModel.from_pretrained(weights.parents[len(Path(folder).parts)])

    def embed(self, texts: list[str], prompt: str | None) -> np.ndarray:
        start = self.prompts["default"] if prompt is None else prompt
        vectors = self._model.encode([start + text for text in texts], max_length=None)
        return normalize_rows(vectors.astype(np.float32))

    def find_tokens(self, text: str) -> list[int]:
        return [start for start, _ in self._model.tokenizer.encode(text, add_special_tokens=False).offsets]


class OnnxModel:
    """A transformer's export to ONNX, pooled as its settings say, or else by the mean of its tokens."""

    def __init__(self, files: _ModelFiles, pooling_folder: str, prompts: Mapping[str, str]) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        pooling = files.read_json(f"{pooling_folder}/config.json")
        modes = [_POOLINGS.get(key) for key in pooling if key.startswith("pooling_mode_") and pooling[key]]
        modes = modes or [pooling.get("pooling_mode", "mean")]
        if modes not in (["mean"], ["cls"]) or not pooling.get("include_prompt", True):
            raise InputError(f"Its pooling does not run without PyTorch. {INSTALL}")
        self._takes_first = modes == ["cls"]
        self.prompts = prompts
        stated = files.read_json("tokenizer_config.json").get("model_max_length", _USUAL_MAX_TOKENS)
        limit = files.read_json("sentence_bert_config.json").get("max_seq_length") or min(stated, _USUAL_MAX_TOKENS)
        self.max_tokens: int | None = int(limit)
        network, vocabulary = files.require("onnx/model.onnx", "model.onnx"), files.require("tokenizer.json")
        try:
            self._session = onnxruntime.InferenceSession(network, providers=["CPUExecutionProvider"])
            self._whole, self._batched = (Tokenizer.from_file(str(vocabulary)) for _ in range(2))
        except Exception as error:  # neither library has a class for its errors
            raise InputError(str(error)) from error
        self._whole.no_truncation()
        self._whole.no_padding()
        self._batched.enable_truncation(self.max_tokens)
        self._batched.enable_padding()

    def embed(self, texts: list[str], prompt: str | None) -> np.ndarray:
        start = self.prompts["default"] if prompt is None else prompt
        batches = (texts[first : first + _ONNX_BATCH] for first in range(0, len(texts), _ONNX_BATCH))
        return normalize_rows(np.concatenate([self._pool([start + text for text in batch]) for batch in batches]))

    def _pool(self, texts: list[str]) -> np.ndarray:
        encoded = self._batched.encode_batch(texts)
        ids, mask = np.array([[own.ids, own.attention_mask] for own in encoded], np.int64).swapaxes(0, 1)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        tokens = self._session.run(None, {own.name: inputs[own.name] for own in self._session.get_inputs()})[0]
        return (tokens[:, 0] if self._takes_first else np.einsum("itd,it->id", tokens, mask)).astype(np.float32)

    def find_tokens(self, text: str) -> list[int]:
        return [start for start, _ in self._whole.encode(text, add_special_tokens=False).offsets]
