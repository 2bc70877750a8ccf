"""The notebook's widget, in Python and in JupyterLab, and mapping a selection again."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from somatlas import Atlas, load
from somatlas.cli import main
from somatlas.errors import InputError


def test_selected_rows_have_the_original_index_and_the_edited_clusters(penguins_csv):
    frame = pd.read_csv(penguins_csv).sample(frac=1, random_state=0).rename_axis("bird")
    atlas = Atlas(n_clusters=3).fit(frame)
    widget = atlas.widget()
    assert widget.selected_rows.empty
    widget.selected_units = np.flatnonzero(atlas.units_["som_cluster"] == 2)
    pd.testing.assert_frame_equal(widget.selected_rows[frame.columns], frame[atlas.labels_ == 2])
    widget.edits = widget.edits | {"clusters": [{"name": "Both", "from": [0, 2]}, {"from": [1]}]}
    assert widget.selected_rows[["som_cluster", "som_cluster_name"]].drop_duplicates().values.tolist() == [[0, "Both"]]
    inner = atlas.submap(units=widget.selected_units)
    assert inner.rows_["bird"].to_list() == widget.selected_rows.index.tolist()
    with pytest.raises(InputError, match="whole numbers from 0 to"):
        widget.selected_units = [10_000]
    with pytest.raises(InputError, match="another map"):
        widget.edits = widget.edits | {"map": "other"}


def test_a_cluster_is_mapped_again_from_python_and_from_the_command(penguins_csv, tmp_path, monkeypatch, capsys):
    def run(*words):
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["map", *words, "--label", "species"])

    monkeypatch.chdir(tmp_path)
    run(str(penguins_csv), "--clusters", "3")
    run("penguins-map/rows.csv", "--where", "som_cluster=0,1-1", "--out", "inner")
    atlas = Atlas(label="species", n_clusters=3).fit(penguins_csv)
    inner, rows = atlas.submap([0, 1]), pl.read_csv("inner/rows.csv")
    assert rows.height == atlas.clusters_["size"][:2].sum()
    assert rows["som_cluster"].to_list() == inner.labels_.tolist()
    with pytest.raises(SystemExit, match=r"^[12]$"):
        main(["map", "penguins-map/rows.csv", "--where", "som_cluster=7"])
    assert "No row has" in capsys.readouterr().err
    with pytest.raises(InputError, match="either"):
        atlas.submap()
    with pytest.raises(InputError, match="holds no rows"):
        load("inner/model.somatlas").submap(0)


def test_a_topic_is_mapped_again_with_its_vectors(rng):
    texts = [f"{topic} word{i % 7}" for topic in ("wheat", "oil") for i in range(30)]
    vectors = np.repeat(np.eye(2, 5), 30, axis=0) + rng.normal(0, 0.05, (60, 5))
    atlas = Atlas(vectors=vectors, n_clusters=2).fit(texts)
    assert atlas.submap(1).rows_["text"].to_list() == atlas.rows_.filter(som_cluster=1)["text"].to_list()


@pytest.fixture
def lab(tmp_path):
    """The address of a JupyterLab that serves `tmp_path` on this machine only."""
    pytest.importorskip("jupyterlab")
    homes = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    options = [
        *("--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"),
        *("--LabApp.news_url=", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"),
    ]
    command = [sys.executable, "-m", "jupyterlab", *options]
    environment = os.environ | {name: str(tmp_path / name) for name in homes}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True) as server:
        addresses = (re.search(r"http://127\.0\.0\.1:[1-9]\d*/lab\?token=\w+", line) for line in server.stderr)
        try:
            yield next(filter(None, addresses))[0]
        finally:
            server.terminate()
            server.communicate()


def test_the_widget_in_jupyterlab(browser, lab, penguins_csv, tmp_path):
    cells = [
        f"import somatlas\natlas = somatlas.Atlas(n_clusters=3).fit({str(penguins_csv)!r})\nw = atlas.widget()\nw",
        "print('got', len(w.selected_rows), w.edits['clusters'][1]['name'])\nw.selected_units = [5]",
    ]
    blank = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python"}}
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": kernel, "cells": [blank | {"source": c} for c in cells]}
    Path(tmp_path, "try.ipynb").write_text(json.dumps(notebook))
    page = browser.new_page(viewport={"width": 1700, "height": 1400})
    page.set_default_timeout(180_000)
    page.goto(lab.replace("/lab?", "/lab/tree/try.ipynb?"))
    page.wait_for_selector("text=/\\| Idle/")
    page.locator(".jp-Cell .cm-content").first.click()
    page.keyboard.press("Shift+Enter")
    frame = page.frame_locator("iframe[title=Atlas]")
    frame.locator("#rename-1").click()
    page.keyboard.type("Big")
    frame.locator("#select-1").click()
    size = frame.locator("#selection-size").inner_text().split()[0]
    page.locator(".jp-Cell .cm-content").nth(1).click()
    page.keyboard.press("Shift+Enter")
    assert page.inner_text(".jp-OutputArea-output >> text=/got /").strip() == f"got {size} Big"
    frame.locator("#selection-title >> text=Unit 5").wait_for()
    page.close()
