import codecs
import csv

import pandas as pd
import polars as pl
import pytest

from somatlas.io.output import write
from somatlas.io.output.folder import LEDGER, OutputFolder
from somatlas.io.output.write import write_frame

FORMULAS = ["=1+1", "+A1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "+44 20 7946 0958", "-2+3+cmd|' /C calc'!A0"]
HARMLESS = ["-5", "-1.5e-3", "+7", "-1.234,5", "-$3.50", "-12%", "-", "a=1", "'quoted'"]


def test_csv_guards_formulas_in_cells_names_and_categories(tmp_path):
    cells = FORMULAS + HARMLESS
    frame = pl.DataFrame({"=name": cells, "kind": pl.Series(cells, dtype=pl.Categorical), "n": [-1.5] * len(cells)})
    write_frame(frame, tmp_path / "t.csv", "csv")
    with open(tmp_path / "t.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "kind", "n"]
    assert rows == [[cell, cell, "-1.5"] for cell in ["'" + text for text in FORMULAS] + HARMLESS]


def test_parquet_keeps_every_value(tmp_path):
    frame = pl.DataFrame({"=name": FORMULAS, "digits": ["1"] * len(FORMULAS)})
    write_frame(frame, tmp_path / "t.parquet", "parquet")
    assert pl.read_parquet(tmp_path / "t.parquet").equals(frame)


def test_parquet_types_the_numbers_of_a_text_file_only_where_nothing_is_lost(tmp_path):
    text = {
        "whole": ["1", "NA"],
        "real": ["1.5", "2"],
        "code": ["007", "1"],
        "long": ["9" * 20, "1"],
        "odd": ["1", "x"],
    }
    write_frame(pl.DataFrame(text), tmp_path / "t.parquet", "parquet", typed=False)
    expected = text | {"whole": [1, None], "real": [1.5, 2.0]}
    assert pl.read_parquet(tmp_path / "t.parquet").to_dict(as_series=False) == expected


def writers(**texts):
    return {name: lambda path, text=text: path.write_text(text) for name, text in texts.items()}


def content(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.name != LEDGER}


def test_a_folder_replaces_its_own_files_and_removes_superseded_ones(tmp_path):
    OutputFolder(tmp_path).write(writers(a="1", old="1", edited="1"))
    (tmp_path / "edited").write_text("mine")
    (tmp_path / "other").write_text("mine")
    OutputFolder(tmp_path).write(writers(a="2"), superseded=["a", "old", "edited", "other"])
    assert content(tmp_path) == {"a": "2", "edited": "mine", "other": "mine"}


@pytest.mark.parametrize(("name", "cause"), [("a", "has been edited"), ("b", "was not written by somatlas")])
def test_only_force_replaces_a_users_file(tmp_path, name, cause):
    OutputFolder(tmp_path).write(writers(a="1"))
    (tmp_path / name).write_text("mine")
    before = content(tmp_path)
    with pytest.raises(FileExistsError, match=f"{cause}.*force=True"):
        OutputFolder(tmp_path).write(writers(a="2", b="2"))
    assert content(tmp_path) == before
    OutputFolder(tmp_path, force=True).write(writers(a="2", b="2"))
    assert content(tmp_path) == {"a": "2", "b": "2"}


def test_not_even_force_replaces_an_input_under_another_name(tmp_path):
    (tmp_path / "data").write_text("mine")
    (tmp_path / "a").hardlink_to(tmp_path / "data")
    with pytest.raises(FileExistsError, match="is an input"):
        OutputFolder(tmp_path, inputs=[tmp_path / "data"], force=True).write(writers(a="1"))


def test_a_damaged_list_vouches_for_nothing(tmp_path):
    OutputFolder(tmp_path).write(writers(a="1"))
    (tmp_path / LEDGER).write_text('{"sha256": 3}')
    with pytest.raises(FileExistsError):
        OutputFolder(tmp_path).write(writers(a="2"))


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_an_error_leaves_things_as_they_were(tmp_path, error):
    def fail(path):
        path.write_text("half")
        raise error

    OutputFolder(tmp_path).write(writers(a="1"))
    for folder in (tmp_path, tmp_path / "new" / "deep"):
        with pytest.raises(error):
            OutputFolder(folder).write(writers(a="2") | {"b": fail})
    assert content(tmp_path) == {"a": "1"}
    OutputFolder(tmp_path).check(["a"])


@pytest.mark.parametrize(
    ("name", "last", "marked"),
    [("town", "Ely", False), ("town", "Köln", True), ("é", "Ely", True), ("ID", "Ely", True)],
)
def test_csv_has_the_mark_that_excel_needs_and_reads_back(tmp_path, monkeypatch, name, last, marked):
    monkeypatch.setattr(write, "_BLOCK_ROWS", 7)
    monkeypatch.setattr(write, "_MOVED_BYTES", 16)
    frame = pl.DataFrame({name: [*(f"t{i}" for i in range(29)), last], "n": range(30)})
    write_frame(frame, path := tmp_path / "t.csv", "csv")
    assert path.read_bytes() == (codecs.BOM_UTF8 if marked else b"") + frame.write_csv().encode()
    assert pl.read_csv(path).equals(frame)
    assert pd.read_csv(path).to_dict("list") == frame.to_dict(as_series=False)
