import asyncio
import json
import os
import runpy
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from somatlas import Atlas, load
from somatlas.io.documents import read_documents
from somatlas.io.read import read_table
from somatlas.page import documents

PLACES = "^som_.*$"


@pytest.fixture
def folder(tmp_path, texts):
    for key, title, body, topic, *_ in texts(60).rows():
        (tmp_path / "notes" / topic).mkdir(parents=True, exist_ok=True)
        (tmp_path / "notes" / topic / f"{key}.md").write_text(f"# {title}\n\n{body}")
    return tmp_path / "notes"


def test_map_and_assign_a_table_of_texts(run, news):
    news.write_csv("news.csv")
    Path("unwanted").write_text("# Not for names\nwheat\nSharks\n")
    options = "--text", "body", "--title", "title", "--stop-words", "unwanted", "--stop-words", "crude,yen"
    result = run("map", "news.csv", *options, "--json")
    summary, rows = json.loads(result.out), pl.read_csv("news-map/rows.csv")
    assert (summary["rows"], summary["unplaced_rows"], summary["features"]) == (403, 2, ["title", "body"])
    assert "several categories in a cell): tags" in result.err
    assert not pl.read_csv("news-map/units.csv")["words"].str.contains("wheat|shark|crude|yen").any()
    assert load("news-map/model.somatlas").stop_words == ["Sharks", "crude", "wheat", "yen"]
    assert_frame_equal(pl.read_csv(run("assign", "news-map", "news.csv").out.encode()), rows)
    assert load("news-map/model.somatlas").search("rareword9", among="news-map/rows.csv")["key"][0] == "doc-9"


def test_map_and_assign_a_folder(run, folder):
    (folder / "photo.md").write_bytes(bytes(range(256)) * 9)
    (folder / "empty.txt").touch()
    (folder / "table.csv").write_text("a,b\n1,2")
    (folder / ".hidden.txt").write_text("wheat")
    result = run("map", folder, "--label", "folder", "--clusters", "4")
    assert result.status == 0
    assert "purity 1.000" in result.out
    assert "Cannot read photo.md" in result.err
    assert "Skipped 1 file other than .txt, .md, .pdf, .docx, .pptx, .html, .eml or .mbox: 'table.csv'" in result.err
    rows = pl.read_csv("notes-map/rows.csv")
    assert rows.filter(som_unit=-1)["file"].to_list() == ["empty.txt", "photo.md"]
    assert_frame_equal(pl.read_csv(run("assign", "notes-map", folder).out.encode()), rows)
    Path("new.txt").write_text("A shark on the reef")
    placed = pl.read_csv(run("assign", "notes-map", "new.txt").out.encode())
    assert placed["som_cluster"].to_list() == rows.filter(folder="sea")["som_cluster"].unique().to_list()
    assert Atlas(n_clusters=4).fit(folder).rows_["som_unit"].to_list() == rows["som_unit"].to_list()


@pytest.mark.skipif(os.name != "posix", reason="needs links and named pipes")
def test_links_and_pipes_in_a_folder_are_named(run, folder):
    (folder / "gone.txt").symlink_to("nowhere")
    (folder / "again").symlink_to("sea")
    os.mkfifo(folder / "pipe.txt")
    result = run("map", folder, "--clusters", "4")
    assert all(f"Cannot read {name}" in result.err for name in ("gone.txt", "pipe.txt"))
    assert "again, a link to a folder" in result.err
    assert pl.read_csv("notes-map/rows.csv").filter(som_unit=-1)["file"].to_list() == ["gone.txt", "pipe.txt"]


def test_titles_and_encodings_of_files(tmp_path):
    files = {
        "a.md": b'---\ntitle: "Stated"\ntags: x\n---\nBody',
        "b.md": b"\n## [**`Heading`**](a.md) {#top} ##\r\nBody",
        "c.md": b"Underlined\n=====\nBody",
        "d.TXT": "Le café de São Paulo est très célèbre à Noël.".encode("cp1252"),
        "e.txt": "Нефть дорожает".encode("utf-16"),
        "f.txt": "\ufeff#hashtag 石油".encode(),
        "g.md": "| ─── ═══ │ ▓▓▓ ░░ ✓✓ →→ ±± §§ ¶¶ |".encode(),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    table = read_documents([tmp_path])
    assert table.frame["title"].to_list() == ["Stated", "Heading", "Underlined", "d", "e", "f", "g"]
    assert table.frame["text"].gather([0, 3, 4, 5, 6]).to_list() == [
        *("Body", files["d.TXT"].decode("cp1252"), "Нефть дорожает", "#hashtag 石油", files["g.md"].decode())
    ]
    assert table.notes == ["Read 'd.TXT' as cp1252. If letters look wrong, pass encoding."]


@pytest.mark.parametrize(
    ("content", "cells"),
    [
        ('text\nOne, two; three\n""\n\n"Four, ""five"""\n', ["One, two; three", None, None, 'Four, "five"']),
        ("Export of May\n\nid;Text\n1;a, b, c\n;\n\n3;d, e, f\n", ["a, b, c", None, "d, e, f"]),
        (
            "text,n\nfirst,1\nsecond,2\nthird,3\nTotal,6\n# A heading,\n",
            ["first", "second", "third", "Total", "# A heading"],
        ),
    ],
)
def test_prose_does_not_mislead_the_reader(tmp_path, content, cells):
    (tmp_path / "t.csv").write_text(content)
    table = read_table(tmp_path / "t.csv", text=["text"])
    assert table.frame[table.find("text")].to_list() == cells


def test_vectors_from_a_file(run, texts, rng):
    texts(40).write_csv("t.csv")
    np.save("v.npy", rng.normal(size=(40, 5)).astype(np.float16))
    assert run("map", "t.csv", "--text", "body", "--vectors", "v.npy").status == 0
    placed = pl.read_csv(run("assign", "t-map", "t.csv", "--vectors", "v.npy").out.encode())
    assert_frame_equal(placed.select(PLACES), pl.read_csv("t-map/rows.csv").select(PLACES))


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["t.csv", "--text", "story"], "no column 'story' for --text"),
        (["t.csv", "--text", "body", "--metric", "euclidean"], "cosine"),
        (["t.csv", "--text", "body", "--stop-words", "absent.txt"], "absent.txt: No such file"),
        (["t.csv", "--text", "body", "--stop-words", "lists/english"], "english: No such file"),
        (["notes/sea/doc-3.md"], "A text file is one document"),
        (["t.csv", "--text", "body", "--vectors", "t.csv"], "as numpy.save writes it"),
        (["t.csv", "--text", "body", "--vectors", "objects.npy"], "as numpy.save writes it"),
        (["t.csv", "--text", "body", "--vectors", "empty.npy"], "as numpy.save writes it"),
        (["t.csv", "--text", "body", "--embed", "m"], "pip install '.[embeddings]'"),
        (["t.csv", "--embed", "m"], "--text"),
        (["notes", "t.csv"], "t.csv is not a .txt, .md, .pdf"),
        (["notes", "--sheet", "1"], "--sheet applies to tables"),
        (["notes", "absent.md"], "absent.md: "),
    ],
)
def test_a_mistake_with_documents_gets_one_line(run, folder, texts, monkeypatch, args, cause):
    for library in ("sentence_transformers", "onnxruntime"):
        monkeypatch.setitem(sys.modules, library, None)
    texts(20).write_csv("t.csv")
    np.save("objects.npy", np.array([[{}]] * 20))
    Path("empty.npy").touch()
    result = run("map", *args, "--out", "out")
    assert (result.status, result.out, Path("out").exists()) == (2, "", False)
    assert cause in result.err.splitlines()[-1]


def test_large_texts_go_beside_the_page_and_leave_with_it(run, folder, monkeypatch):
    monkeypatch.setattr(documents, "MAX_TEXT_BYTES", 1000)
    monkeypatch.setattr(documents, "_TEXT_BLOCK_BYTES", 4000)
    assert run("map", folder).status == 0
    first, *others = sorted(Path("notes-map/atlas-texts").iterdir())
    assert others
    original = first.read_text()
    first.write_text("mine")
    assert "has been edited" in run("map", folder).err
    first.write_text(original)
    assert run("map", folder, "--no-rows").status == 0
    assert not Path("notes-map/atlas-texts").exists()

    atlas = Atlas().fit(folder)
    atlas.to_html("page.html")
    assert len([*Path("page-texts").glob("*.js")]) == 1 + len(others)
    atlas.to_html("page.html", rows=False)
    assert not [*Path("page-texts").glob("*.js")]


def test_a_table_s_map_loads_no_text_code(tmp_path):
    code = "import sys, somatlas.atlas.estimator; assert not [m for m in sys.modules if m.startswith('somatlas.text')]"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
    assert "class Library" not in Atlas().fit(np.eye(5)).to_html()


def test_the_example_maps_the_standard_library(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["docstrings.py", str(tmp_path / "page.html")])
    monkeypatch.setattr(sysconfig, "get_path", lambda name: Path(asyncio.__file__).parent)  # a part of it, for speed
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "docstrings.py"), run_name="__main__")
    assert "locks." in capsys.readouterr().out
    assert "Holds all" in (tmp_path / "page.html").read_text(encoding="utf-8")
