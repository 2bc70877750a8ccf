"""A seeded share of each campaign. `campaign.py` and `page.mjs` run the whole of one."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
@pytest.mark.parametrize(
    "targets",
    [
        ["models", "checkpoints", "edits", "exchange"],
        ["tables", "cells", "atlases", "recordings", "options", "documents"],
    ],
    ids=["stored files", "text"],
)
def test_a_damaged_file_is_refused_or_used_without_a_crash(targets):
    command = [sys.executable, "-m", "fuzz.campaign", *targets, "--share", "0.02", "--seconds", "600"]
    ran = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=800)
    assert (ran.returncode, ran.stdout) == (0, ""), ran.stderr[-3000:]
    assert {line.partition(" ")[0] for line in ran.stderr.splitlines()} >= set(targets)


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_pages_parsers_answer_or_refuse_any_text():
    command = ["node", "--max-old-space-size=512", Path(__file__).with_name("page.mjs"), "1500", "1", "5"]
    ran = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=True)
    *faults, counts = ran.stdout.splitlines()
    assert faults == []
    assert min(json.loads(counts)[outcome] for outcome in ("answered", "refused")) > 300
