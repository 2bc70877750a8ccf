"""The command that a page shows can be pasted into any shell."""

import html
import json
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from somatlas.cli.quoting import quote_word

PORTABLE = ["my data.csv", "it's", "*=log", "cut=ordered:A<B", "a&b|c^(d)", "", "@home", "50%", "a;b", "~", "#1", "é ü"]
AWKWARD = ['5" & up', "in $", "a\\b c\\", 'x\\"y', "wow!", "`"]


def test_this_systems_shell_gives_the_words_back():
    words = [sys.executable, "-c", "import json, sys; print(json.dumps(sys.argv[1:]))", *PORTABLE, *AWKWARD]
    ran = subprocess.run(" ".join(map(quote_word, words)), shell=True, capture_output=True, check=True)
    assert json.loads(ran.stdout) == PORTABLE + AWKWARD


@pytest.mark.parametrize("word", PORTABLE)
def test_ordinary_words_get_only_the_quotes_that_every_shell_has(word):
    assert quote_word(word) == f'"{word}"'


def test_the_page_shows_double_quotes_and_forward_slashes(run, rng):
    Path("my data").mkdir()
    pl.DataFrame(rng.normal(size=(30, 3)), ["a", "b", "c d"]).write_csv(path := Path("my data", "t.csv"))
    assert run("map", path, "--ignore", "c d").status == 0
    shown = re.search(r'<pre id="command">(.*)</pre>', Path("t-map/atlas.html").read_text(encoding="utf-8"))[1]
    assert html.unescape(re.sub("</?span>", "", shown)) == 'somatlas map "my data/t.csv" --ignore "c d"'
