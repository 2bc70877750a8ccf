import json
import sys
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from huggingface_hub import hf_hub_download

from somatlas import Atlas, load
from somatlas.text import models
from somatlas.text.embeddings import Embedder

ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
WORDS = ["[UNK]", "cat", "dog", "oil", "gas", "query", "passage"]
TEXTS = ["cat dog", "dog", "cat cat dog", "oil gas", "gas", "oil oil gas"]


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)


@pytest.fixture
def static_model(tmp_path, monkeypatch):
    """The folder of a model2vec model in which each word has an axis of its own."""
    from model2vec import StaticModel
    from tokenizers import Tokenizer, pre_tokenizers
    from tokenizers.models import WordLevel

    tokenizer = Tokenizer(WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    model = StaticModel(np.eye(len(WORDS), dtype="f4"), tokenizer, {"model_type": "model2vec"}, normalize=True)
    model.save_pretrained(tmp_path / "model")
    monkeypatch.setenv("SOMATLAS_VECTOR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "model"


def words_of(vector):
    return {WORDS[i] for i in np.flatnonzero(vector)}


@pytest.mark.parametrize("library", ["sentence_transformers", "model2vec"])
def test_a_static_model_maps_and_reads_a_long_text_to_its_end(static_model, library, request, tmp_path):
    if library == "model2vec":
        request.getfixturevalue("without_torch")
    elif not find_spec(library):
        pytest.skip("install the extra 'embeddings'")
    atlas = Atlas(embed=static_model, n_clusters=2).fit(TEXTS)
    assert len({*zip(atlas.labels_, np.arange(6) // 3, strict=True)}) == 2
    assert words_of(atlas.encoder_.space.encode(pl.Series(["cat " * 3000 + "gas"]))[0]) == {"cat", "gas"}
    atlas.save(tmp_path / "m")
    np.testing.assert_array_equal(load(tmp_path / "m").predict(TEXTS), atlas.labels_)


def test_queries_and_documents_get_their_prompts(static_model, without_torch):
    prompts = {"prompts": {"query": "query ", "passage": "passage "}}
    (static_model / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    embedder = Embedder.named(static_model)
    assert words_of(embedder.encode(pl.Series(["cat"]))[0]) == {"passage", "cat"}
    assert words_of(embedder.encode_query("cat")) == {"query", "cat"}


def test_a_second_run_embeds_only_new_texts(static_model, without_torch, monkeypatch):
    first = Embedder.named(static_model).encode(pl.Series(TEXTS))
    embedder, asked, embed = Embedder.named(static_model), [], models.StaticModel.embed
    monkeypatch.setattr(models.StaticModel, "embed", lambda *args: asked.extend(args[1]) or embed(*args))
    np.testing.assert_array_equal(embedder.encode(pl.Series([*TEXTS, "cat gas"]))[:-1], first)
    assert asked == ["cat gas"]
    (static_model.parent / "cache" / "vectors.sqlite").write_text("not a database")
    np.testing.assert_array_equal(embedder.encode(pl.Series(TEXTS)), first)


def test_an_onnx_model_embeds_the_end_of_a_long_text(without_torch):
    try:
        hf_hub_download(ONNX_MODEL, "config.json")
    except OSError:
        pytest.skip("the hub cannot be reached")
    embedder = Embedder.named(ONNX_MODEL)
    start, end = "The bank raised its interest rates again this week. " * 52, "The puppy barked at a cat. " * 35
    short, long, ending = embedder.encode(pl.Series([start, start + end, end]))
    assert long @ ending > short @ ending + 0.2
