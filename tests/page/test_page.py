import html
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

from somatlas.grid import Grid
from somatlas.page import ClassPanel, Cluster, Page, ScalePanel, Section, render_page

HOSTILE = "</script><img src=x onerror=alert(1)>"


def page_with(text, topology="hexagonal", shape=(2, 3)):
    grid = Grid(shape, topology)
    shades = np.append(np.linspace(0, 1, grid.n_units - 1), np.nan)
    classes = np.arange(grid.n_units) % 3 - 1
    panels = [
        ScalePanel(text, shades, shades, [text] * 3, text),
        ClassPanel(text, classes, [text, "b", "unused"], shades),
    ]
    clusters = [Cluster(3, 0.5, text, text)] * 2
    return Page(text, [text], grid.positions, topology, classes % 2, clusters, [Section(text, panels, text)])


def test_users_text_is_never_markup():
    document = render_page(page_with(HOSTILE))
    assert "<img" not in document
    assert document.count("</script>") == 2
    assert f"<h1>{html.escape(HOSTILE)}</h1>" in document


def test_the_page_refers_to_nothing_outside_itself():
    document = render_page(page_with("plain"))
    assert not re.search(r"https?:|src=|@import|url\(", document)
    assert "default-src 'none'" in html.unescape(document)


def test_a_class_that_wins_no_unit_stays_out_of_the_page():
    assert "unused" not in render_page(page_with("plain"))


@pytest.mark.parametrize(
    ("topology", "shape", "proportion"),
    [("hexagonal", (2, 3), 3.5 / (3**0.5 / 2 + 2 / 3**0.5)), ("rectangular", (5, 2), 2 / 5)],
)
def test_a_browser_draws_every_panel_without_errors(tmp_path, topology, shape, proportion):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("install Chromium to run this test")
    (tmp_path / "atlas.html").write_text(render_page(page_with(HOSTILE, topology, shape)), encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --enable-logging=stderr --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "atlas.html").as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=60, check=True)
    assert "CONSOLE" not in done.stderr
    assert f"</span>{html.escape(HOSTILE)}</span>" in done.stdout  # the legend, which the script builds
    canvases = re.findall(r'<canvas [^>]*width="(\d+)" height="(\d+)"', done.stdout)
    assert [int(width) / int(height) for width, height in canvases] == pytest.approx([proportion] * 3, rel=0.02)
