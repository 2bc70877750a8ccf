"""Files of format version 1 open for good, and give the results that they always gave."""

import re

import pytest
from stored.questions import FILES, FOLDER, answers, expected

import somatlas
from somatlas._core.search.metrics import METRICS
from somatlas.io.archive import read_archive


def assert_agrees(found, wanted, where):
    """Numbers may differ by another processor's rounding, and a later release may say more."""
    if isinstance(wanted, dict):
        for key, item in wanted.items():
            assert_agrees(found[key], item, f"{where}, {key}")
    elif isinstance(wanted, list):
        for own, item in zip(found, wanted, strict=True):
            assert_agrees(own, item, where)
    else:
        assert found == (pytest.approx(wanted, rel=1e-4, abs=1e-3) if isinstance(wanted, float) else wanted), where


@pytest.mark.parametrize("name", FILES)
def test_a_stored_model_gives_its_results_and_can_be_stored_again(name, tmp_path):
    (given, results), model = expected(name), somatlas.load(FILES[name])
    assert_agrees(answers(model, given), results, name)
    model.save(tmp_path / "again.somatlas")
    assert_agrees(answers(somatlas.load(tmp_path / "again.somatlas"), given), results, f"{name}, stored again")


def test_every_class_that_can_be_saved_and_every_metric_has_a_stored_file():
    states = [read_archive(path) for path in FILES.values()]
    storable = {name for name in somatlas.__all__ if hasattr(getattr(somatlas, name), "save")}
    assert storable == {state["kind"] for state in states}, "See kinds.py."
    assert set(METRICS) == {state["metric"]["kind"] for state in states if state["kind"] == "SOM"}, "See kinds.py."


def test_the_files_are_small_and_name_no_folder():
    contents = [path.read_bytes() for path in FOLDER.rglob("*.*")]
    assert sum(map(len, contents)) < 1_000_000
    assert not [found for content in contents for found in re.findall(rb'"(?:/|[A-Z]:\\\\)\w+[/\\].*"', content)]
