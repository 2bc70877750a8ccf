"""Files that were once misread, from the command to its results."""

from pathlib import Path

import polars as pl
import pytest

import somatlas

CASES = Path(__file__).with_name("cases")
COLUMNS = [f"column_{number}" for number in range(1, 13)]
# The number of rows, the columns that are one feature each, and some cells of the first row in rows.csv.
RIGHT = {
    "utf8-euro.csv": (300, ["price"], {"price": "777 €"}),
    "no-header-words.csv": (100, [], {"column_2": "rare-diagnosis"}),
    "no-header-numbers.csv": (50, COLUMNS, {"column_1": "3.29"}),
    "three-header-rows.csv": (30, ["Q1", "Q2", "Q3"], {"Q1": "42"}),
    "r-row-names.txt": (40, ["height", "width"], {"unnamed_1": "plant0", "height": "30.96"}),
    "plants.arff": (40, ["height", "width"], {"height": "27.35", "width": None, "site": "sun"}),
    "ditto-marks.csv": (40, ["x", "y"], {"size": "big"}),
    "durations.xlsx": (40, ["x", "hours"], {"hours": "30:00:00"}),
    "colliding-keys.jsonl": (40, ["a.b"], {"a.b": "0.13", "a.b_2": "100"}),
    "half-emoji.jsonl": (40, ["x"], {"t": "ok"}),
    "pandas-period.parquet": (40, ["x", "y"], {"month": "2020-01-01"}),
    "fixed-offset.parquet": (40, ["x"], {"x": "0.13"}),
}


@pytest.mark.parametrize("stream", ["--no-stream", "--stream"])
@pytest.mark.parametrize("name", RIGHT)
def test_a_case_is_mapped_and_assigned_right(run, name, stream):
    n_rows, features, cells = RIGHT[name]
    result = run("map", CASES / name, "--out", "map", stream)
    assert result.status == 0, result.err
    rows = pl.read_csv("map/rows.csv", infer_schema=False)
    assert rows.height == n_rows
    assert {column: rows[column][0] for column in cells} == cells
    assert set(features) <= set(somatlas.load("map/model.somatlas").encoder_.feature_names)
    assert run("assign", "map", CASES / name, "--out", "again.csv", stream).status == 0
    assert pl.read_csv("again.csv", infer_schema=False)["som_unit"].equals(rows["som_unit"])


def test_accents_stay_in_utf8():
    assert "Köln" in somatlas.io.read_table(CASES / "utf8-euro.csv").frame["city"]


@pytest.mark.parametrize(("name", "cell"), [("no-header-words.csv", "case aa"), ("no-header-numbers.csv", "11.30")])
def test_no_cell_of_the_first_row_names_a_column_in_the_page(run, name, cell):
    result = run("map", CASES / name, "--out", "map", "--no-rows")
    assert "--header-row 1" in result.err + result.out
    assert cell not in Path("map/atlas.html").read_text(encoding="utf-8")


def test_assign_reads_one_row_as_the_models_own_file_was_read(run):
    lines = (CASES / "no-header-words.csv").read_text().splitlines()
    assert run("map", CASES / "no-header-words.csv", "--out", "map").status == 0
    for text in (lines[1], f"column_1,column_2,column_3\n{lines[1]}"):
        Path("new.csv").write_text(text)
        result = run("assign", "map", "new.csv")
        assert (result.status, len(result.out.splitlines())) == (0, 2)
