"""The code in the manual and in the docstrings runs, links lead somewhere, and all that is public is documented."""

import doctest
import importlib
import inspect
import re
import runpy
import shutil
import sys
from pathlib import Path
from typing import is_typeddict

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString

import somatlas
from somatlas.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *(page for folder in ("docs", "examples", "benchmarks") for page in sorted((ROOT / folder).rglob("*.md"))),
]
MODULES = somatlas, somatlas.errors, somatlas.io, somatlas.plot, somatlas.quality, somatlas.text
SOURCES = sorted((ROOT / "src").rglob("*.py"))


def code_of(page):
    """The page's Python, on the lines that it has there. A block fenced as ``python notest`` is left out."""
    parts = re.split(r"(?<=```python\n)(.*?)(?=```)", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    return "".join(part if number % 2 else "\n" * part.count("\n") for number, part in enumerate(parts))


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


@pytest.fixture
def clone(tmp_path, monkeypatch):
    for folder in ("docs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page).strip()], ids=name_of)
def test_the_code_on_a_page_runs(page, clone):
    names = {}
    exec(compile(code_of(page), str(page), "exec"), names)
    assert any(getattr(value, "__module__", "").startswith("somatlas") for value in names.values())


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], path


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"docs/[\w/]+\.md", prose_of(ROOT / "README.md")))
    assert listed == {name_of(page) for page in (ROOT / "docs").rglob("*.md")}


def test_the_reference_has_every_public_name():
    names = {name for module in MODULES for name in module.__all__}
    names |= {command.name for command in app.registered_commands}
    assert not names - set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", prose_of(ROOT / "docs/api.md")))))


def undocumented(function):
    """What a function or class lacks in its docstring. The fields of a result may stand under Attributes."""
    text = inspect.getdoc(function)
    if not text:
        return ["a docstring"]
    sections = NumpyDocString(text)
    entries = [entry.name or entry.type for title in ("Parameters", "Attributes") for entry in sections[title]]
    documented = {"self", "cls", *re.findall(r"\w+", " ".join(entries))}
    names = function.__annotations__ if is_typeddict(function) else inspect.signature(function).parameters
    return [name for name in names if name not in documented]


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_public_parameter_is_documented(module):
    public = {name: getattr(module, name) for name in module.__all__}
    for owner in filter(inspect.isclass, [*public.values()]):
        for name, method in inspect.getmembers(owner, inspect.isroutine):
            if not name.startswith("_") and (getattr(method, "__module__", None) or "").startswith("somatlas"):
                public[method.__qualname__] = method
    lacking = {name: undocumented(value) for name, value in public.items()}
    assert not {name: names for name, names in lacking.items() if names}


@pytest.mark.parametrize("path", [path for path in SOURCES if b">>> " in path.read_bytes()], ids=name_of)
def test_docstring_examples_run(path, clone):
    name = ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    module = importlib.import_module(name)
    assert not doctest.testmod(module, extraglobs={"np": np}, optionflags=doctest.NORMALIZE_WHITESPACE).failed


@pytest.fixture
def run_example(clone, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(clone / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_pictures_of_the_parameters_are_those_in_the_manual(run_example, clone):
    run_example("parameters.py")
    assert {path.name for path in clone.glob("*.png")} == {path.name for path in ROOT.glob("docs/images/parameter-*")}


def test_the_pictures_of_arrays_are_those_in_the_manual(run_example, clone):
    run_example("arrays.py")
    assert {path.name for path in clone.glob("*.png")} == {path.name for path in ROOT.glob("docs/images/arrays-*")}


def test_the_yen_example(run_example, clone):
    out = run_example("yen.py")
    gaps = [float(gap) for gap in re.findall(r"\(([-+][\d.]+)%\)", out)]
    assert len(gaps) == 15
    assert max(map(abs, gaps)) < 6
    assert (clone / "yen-betas.png").is_file()


def test_the_votes_example(run_example, data_dir):
    assert run_example("votes.py", data_dir / "votes", 2).count("of 2 draws") == 4


def test_the_series_example(run_example):
    assert run_example("series.py").count(", lag ") == 4
