import json
import shutil
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from somatlas import Atlas, load
from somatlas.io.archive import read_archive, write_archive

# Importing it here would load Triton before the GPU tests have set it up.
pytestmark = pytest.mark.skipif(not find_spec("sentence_transformers"), reason="install the extra 'embeddings'")
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ANIMALS = ["The puppy barked all night", "A kitten sleeps on my bed", "Horses graze in a meadow", "Wolves hunt deer"]
MONEY = [
    "Interest rates went up",
    "Shares fell on Monday",
    "My loan was refused by the bank",
    "Inflation erodes savings",
]
TEXTS = [*ANIMALS, *MONEY, "", ANIMALS[0]]


@pytest.fixture(scope="module")
def embedded():
    return Atlas(embed=MODEL, n_clusters=2).fit(TEXTS)


@pytest.fixture(scope="module")
def model_folder(embedded, tmp_path_factory):
    embedded.encoder_.space._model.model.save(str(folder := tmp_path_factory.mktemp("model")))
    return folder


def renamed(atlas, path, **changes):
    """Save the model with other entries for its embedding model, as a stranger could."""
    atlas.save(path)
    state = read_archive(path)
    state["preparation"]["space"] |= changes
    write_archive(path, state)
    return load(path)


def test_texts_that_share_no_word_are_mapped_by_meaning(embedded):
    assert embedded.labels_.tolist() == [0, 0, 0, 0, 1, 1, 1, 1, -1, 0]
    found = embedded.search("a young dog", k=2)
    assert found["som_index"].to_list() == [0, 9]
    first, second = embedded.encoder_.space._model.model.encode(["a young dog", TEXTS[0]], normalize_embeddings=True)
    assert found["som_similarity"][0] == pytest.approx(first @ second, abs=1e-4)


def test_the_command_takes_a_folder_as_the_model(run, embedded, model_folder):
    pl.DataFrame({"text": TEXTS}).write_csv("t.csv")
    assert run("map", "t.csv", "--text", "text", "--embed", model_folder, "--clusters", "2").status == 0
    rows = pl.read_csv("t-map/rows.csv")
    assert rows["som_unit"].to_list() == embedded.rows_["som_unit"].to_list()
    assert_frame_equal(pl.read_csv(run("assign", "t-map", "t.csv").out.encode()), rows)
    with open("t-map/atlas.html", encoding="utf-8") as page:
        assert str(model_folder.parent) not in page.read()


def test_loading_a_model_file_opens_no_embedding_model(embedded, tmp_path):
    embedded.save(tmp_path / "m")
    code = "import sys, somatlas; somatlas.load(sys.argv[1]).to_html(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "m"], check=True)
    assert load(tmp_path / "m").predict(["Cats purr", "Bond yields"]).tolist() == [0, 1]


def test_a_model_file_cannot_start_a_download(embedded, model_folder, tmp_path, monkeypatch):
    atlas, asked = renamed(embedded, tmp_path / "m", name="somebody/something"), []

    def absent(name, **options):
        asked.append((name, options))
        raise OSError("It is not in the cache.")

    with monkeypatch.context() as patch:
        patch.setattr("sentence_transformers.SentenceTransformer", absent)
        with pytest.raises(ValueError, match="Nothing is downloaded on the word of a model file"):
            atlas.assign(["Cats purr"])
        with pytest.raises(ValueError, match="Nothing is downloaded"):
            renamed(embedded, tmp_path / "m", name="//share/model").assign(["Cats purr"])
    assert asked == [("somebody/something", {"local_files_only": True, "trust_remote_code": False})]
    assert atlas.assign(["Cats purr"], embed=model_folder)["som_cluster"].to_list() == [0]


def test_a_model_folder_runs_no_code_of_its_own(embedded, model_folder, tmp_path):
    folder = shutil.copytree(model_folder, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    (folder / "modules.json").write_text(json.dumps([{"idx": 0, "name": "0", "path": "", "type": "own.Module"}]))
    with pytest.raises(ValueError, match="cannot be opened"):
        renamed(embedded, tmp_path / "m", name=str(folder)).assign(["Cats purr"])
    assert not (tmp_path / "ran").exists()


def test_a_release_that_trusts_every_folder_is_refused(monkeypatch):
    monkeypatch.setattr("sentence_transformers.__version__", "5.7.0")
    with pytest.raises(ImportError, match=r"6 or later, since 5\.7\.0 would run any code"):
        Atlas(embed=MODEL).fit(TEXTS)


def test_another_model_is_refused(embedded, tmp_path):
    with pytest.raises(ValueError, match="is not the one that the map was made with"):
        renamed(embedded, tmp_path / "m", probe=np.eye(384)[0]).assign(["Cats purr"])
