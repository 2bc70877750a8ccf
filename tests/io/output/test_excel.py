import datetime
import zipfile

import polars as pl
import pytest
from openpyxl import load_workbook

from somatlas.errors import InputError
from somatlas.io.output import excel


def read_sheets(path):
    return {sheet.title: [list(row) for row in sheet.values] for sheet in load_workbook(path)}


def test_text_stays_text_and_values_stay_whole(tmp_path):
    texts = ["=1+1", "{=A1}", "http://example.com", "007", "<r><t>a&b</t></r>"]
    days = [datetime.date(2024, 2, 29), datetime.date(1850, 1, 1), None, None, None]
    frame = pl.DataFrame({"=a": texts, "id": [2**60, 1, 2, 3, 4], "x": [0.1, float("inf"), None, 1, 2], "day": days})
    excel.write_workbook({"rows": [frame.with_columns(list=pl.lit([1, 2]))]}, tmp_path / "a.xlsx")
    heading, *rows = read_sheets(tmp_path / "a.xlsx")["rows"]
    assert heading == ["=a", "id", "x", "day", "list"]
    assert [row[0] for row in rows] == texts
    assert [row[1:] for row in rows[:2]] == [
        [str(2**60), 0.1, datetime.datetime(2024, 2, 29), "[1, 2]"],
        [1, "inf", "1850-01-01", "[1, 2]"],
    ]
    assert b"<f>" not in zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml")


def test_a_long_table_goes_on_in_more_sheets_and_a_long_cell_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(excel, "MAX_ROWS", 3)
    excel.write_workbook({"rows": pl.DataFrame({"a": range(5)}).iter_slices(2)}, tmp_path / "a.xlsx")
    assert read_sheets(tmp_path / "a.xlsx") == {"rows": [["a"], [0], [1], [2]], "rows 2": [["a"], [3], [4]]}
    with pytest.raises(InputError, match="32,767 characters"):
        excel.write_workbook({"rows": [pl.DataFrame({"a": ["x" * 40_000]})]}, tmp_path / "b.xlsx")


@pytest.mark.parametrize("options", [[], ["--stream"]])
def test_a_run_writes_one_workbook_in_place_of_its_tables(run, tmp_path, rng, options):
    pl.DataFrame(rng.normal(size=(60, 2)).round(2)).write_csv("t.csv")
    command = "map", "t.csv", "--shape", "3x4", "--clusters", "2", "--out", tmp_path / "out", *options
    assert run(*command).status == 0
    expected = pl.read_csv(tmp_path / "out" / "rows.csv")
    assert run(*command, "--format", "xlsx").status == 0
    assert not [*(tmp_path / "out").glob("*.csv")]
    sheets = read_sheets(tmp_path / "out" / "atlas.xlsx")
    assert list(sheets) == ["clusters", "rows", "units"]
    assert sheets["rows"][0] == expected.columns
    assert sheets["rows"][-1] == pytest.approx(expected.row(-1), rel=1e-6)
    assert run("assign", tmp_path / "out", "t.csv", "--out", "placed.xlsx", *options).status == 0
    assert len(read_sheets("placed.xlsx")["rows"]) == 61


def test_a_summary_has_room_for_its_text_and_shows_rates_as_percentages(tmp_path):
    frame = pl.DataFrame({"description": ["word " * 40, "short"], "label_rate": [0.5, 0.2], "label_low": [0.4, 0.1]})
    excel.write_workbook({"clusters": [frame]}, tmp_path / "a.xlsx")
    sheet = load_workbook(tmp_path / "a.xlsx")["clusters"]
    assert sheet.row_dimensions[2].height == 60
    assert [sheet[cell].number_format for cell in ("B2", "C2")] == ["0.0%", "0.0%"]
