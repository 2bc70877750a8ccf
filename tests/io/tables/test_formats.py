"""Encodings, the formats that declare their columns, and those that are only named."""

import bz2
import datetime as dt
import gzip
import io
import lzma
import pickle
import sqlite3
import sys
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io

from somatlas.errors import InputError
from somatlas.io import ColumnInfo, read_table
from somatlas.io.tables.parquet import scan_features
from somatlas.io.tables.table import as_table

WESTERN = ["Köln", "café", "España", "5 €", "20°C", "µg/L", "größe", "don\u2019t", "à", "½"]
UNICODE = ["Ã©", "東京", "Москва", "🙂", "\x1b[31m", "\x01\x02", "<meta charset=cp1251>é", "~{AB~}", "+AGE-"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("n_rows", [3, 700])
def test_one_odd_word_is_read_right(read_both_ways, encoding, n_rows):
    for word in WESTERN + UNICODE * (encoding != "cp1252"):
        text = "city,n\n" + "Rome,1\n" * n_rows + f"{word},2\n"
        table = read_both_ways(text.encode(encoding))
        assert table.frame["city"][-1] == word
        assert bool(table.notes) == (encoding == "cp1252")


@pytest.mark.parametrize("name", ["x^2", "MZ", "PAR1", "ORC", "GRIB", "BZh", "ID3", "X", "RDX2 a", "<html5"])
def test_a_name_that_starts_like_a_signature_is_text(read, name):
    assert read(f"{name},b\n1,2\n3,5\n").names == [name, "b"]


def written(write):
    write(content := io.BytesIO())
    return content.getvalue()


def zipped(content):
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("rows.csv", "a,b\n1,2\n")


def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table t (a)")
    content = connection.serialize()
    connection.close()
    return content


RDS = b"X\n\0\0\0\x03\0\x04\x03\x01\0\x03\x05\0"
OTHER_FORMATS = [
    ("RDS", gzip.compress(RDS), "t.csv"),
    ("RDS", lzma.compress(RDS), "t.rds"),
    ("RData", gzip.compress(b"RDX3\n" + RDS), "t"),
    ("RData", bz2.compress(b"RDX3\n" + RDS), "t.rda"),
    ("HDF5", b"\x89HDF\r\n\x1a\n\0\0", "t.data"),
    ("SQLite", database(), "t.db"),
    ("Feather", written(pl.DataFrame({"a": [1]}).write_ipc), "t.csv"),
    ("MATLAB", written(lambda file: scipy.io.savemat(file, {"a": np.eye(2)})), "t"),
    ("pickle", pickle.dumps([1, 2]), "t"),
    ("npz", written(lambda file: np.savez(file, a=np.eye(2))), "t.npz"),
    ("zip archive of 'rows.csv'", written(zipped), "t.zip"),
    ("bzip2", bz2.compress(b"a,b\n1,2\n"), "t.csv.bz2"),
    ("PDF", b"%PDF-1.7\n1 0 obj\n", "t.csv"),
    ("PNG", b"\x89PNG\r\n\x1a\n\0\0", "t.png"),
    ("HTML", b"\n<!DOCTYPE html><table></table>", "t.xls"),
    ("Git LFS", b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "t.parquet"),
]


@pytest.mark.parametrize(("named", "content", "name"), OTHER_FORMATS, ids=[case[0] for case in OTHER_FORMATS])
def test_another_format_is_named(read, named, content, name):
    with pytest.raises(InputError, match=f"It is .*{named}") as error:
        read(content, name)
    assert "encoding" not in str(error.value)


ARFF = """% plants
@RELATION my plants
@ATTRIBUTE 'leaf size' INTEGER
@attribute\tgrade\t{1, 2, 'très haut'}
@attribute seen date "yyyy-MM-dd"
@attribute remark string
@DATA
1.5, 2, 2024-01-31, 'a, b'
% a comment
?,'très haut',?,"c"
{0 3, 2 2024-02-01, 3 d}
"""


def test_arff(read_both_ways):
    table = read_both_ways(ARFF.replace("\n", "\r\n"), "plants.txt")
    assert table.frame.to_dict(as_series=False) == {
        "leaf size": [1.5, None, 3],
        "grade": ["2", "très haut", "1"],
        "seen": ["2024-01-31", None, "2024-02-01"],
        "remark": ["a, b", "c", "d"],
    }
    assert table.declared["grade"] == ColumnInfo(kind="category", levels=("1", "2", "très haut"))
    with pytest.raises(InputError, match=r"not valid ARFF.*line 8"):
        read_both_ways(ARFF.replace("1.5, 2,", "1.5, 7,"))


SURVEY = pd.DataFrame(
    {
        "heat": [1.0, 3, 2, 9],
        "age": [31.0, 999, 47, np.nan],
        "trust": [1.0, 7, 7, 1],
        "town": ["Köln", "", "Bern", "Rome"],
        "day": [dt.date(2024, 1, 31)] * 4,
    }
)
LABELS = {"heat": {1: "Cold", 2: "Mild", 3: "Hot", 9: "Refused"}, "age": {999: "Unknown"}, "trust": {1: "No", 7: "All"}}


@pytest.mark.parametrize("compress", [False, True])
def test_spss(read_both_ways, tmp_path, compress):
    pytest.importorskip("pyreadstat").write_sav(
        SURVEY,
        tmp_path / "t.sav",
        column_labels={"heat": "How warm is it?"},
        variable_value_labels=LABELS,
        missing_ranges={"heat": [9], "age": [{"lo": 900, "hi": 999}]},
        variable_measure={"heat": "ordinal"},
        compress=compress,
    )
    table = read_both_ways(None, "t.sav")
    assert table.frame.row(1) == ("Hot", 999, 7, None, dt.date(2024, 1, 31))
    heat = table.declared["heat"]
    assert (heat.title, heat.kind, heat.levels) == ("How warm is it?", "ordered", ("Cold", "Mild", "Hot"))
    assert (heat.missing, table.declared["age"].missing) == (("Refused",), ("999",))
    with pytest.raises(InputError, match="damaged SPSS file"):
        read_both_ways((tmp_path / "t.sav").read_bytes()[:300], "cut.sav")


@pytest.mark.parametrize("version", [10, 15])
def test_stata(read_both_ways, tmp_path, version):
    pytest.importorskip("pyreadstat").write_dta(
        SURVEY.drop(columns="town").assign(heat=[1, 3, 2, "a"]),
        tmp_path / "t.dta",
        version=version,
        variable_value_labels={"heat": {1: "Cold", 2: "Mild", 3: "Hot", "a": "Refused"}},
        missing_user_values={"heat": ["a"]},
    )
    table = read_both_ways(None, "t.dta")
    assert table.frame["heat"].to_list() == ["Cold", "Hot", "Mild", None]
    assert table.declared["heat"].levels == ("Cold", "Mild", "Hot")


@pytest.mark.parametrize("writer", ["write_xport", "write_por"])
def test_the_transport_files_of_sas_and_spss(read_both_ways, tmp_path, writer):
    getattr(pytest.importorskip("pyreadstat"), writer)(SURVEY[["age"]], tmp_path / "t", column_labels=["Age in years"])
    table = read_both_ways(None, "t")
    assert table.frame.to_series().to_list() == [31, 999, 47, None]
    assert table.declared[table.names[0]].title == "Age in years"


def test_a_missing_extra_is_named(read, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(ImportError, match=r"SPSS.*pip install '\.\[stats\]'"):
        read(b"$FL2@(#) SPSS DATA FILE", "t.sav")
    monkeypatch.setitem(sys.modules, "deltalake.exceptions", None)
    (tmp_path / "_delta_log").mkdir()
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "0.parquet")
    with pytest.raises(ImportError, match=r"Delta table.*pip install '\.\[delta\]'"):
        read_table(tmp_path)


def test_colliding_and_repeated_json_keys(read_both_ways):
    table = read_both_ways('{"a": {"b": 1}}\n' * 500 + '{"a.b": 2, "a": {"b": 3}, "c": 4, "c": 5}\n', "t.jsonl")
    assert table.frame.row(-1, named=True) == {"a.b_2": "3", "a.b": "2", "c": "4", "c_2": "5"}
    assert table.frame["a.b"].count() == 1


def test_half_of_a_surrogate_pair(read_both_ways):
    table = read_both_ways(r'{"k\udc00": "\ud83d\ude42 \uD83D", "path": "c:\\ud83d", "l": ["\ud83d"]}', "t.jsonl")
    assert table.frame.row(0, named=True) == {"k\ufffd": "🙂 \ufffd", "path": r"c:\ud83d", "l": '["\ufffd"]'}
    assert as_table(pd.DataFrame({"t": ["cut \ud83d"]}, dtype=object)).frame.item() == "cut ?"


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "W", "W-WED", "D", "h", "min", "s"])
def test_periods_of_pandas_are_their_starts(read_both_ways, tmp_path, frequency):
    frame = pd.DataFrame({"p": pd.PeriodIndex(["1965-03-04 05:06", None, "2020-11-13 04:05"], freq=frequency)})
    frame.to_parquet(tmp_path / "t.parquet")
    starts = pl.from_pandas(frame["p"].dt.start_time).cast(pl.Datetime("us")).to_list()
    for table in (
        read_both_ways(None, "t.parquet"),
        as_table(frame),
        as_table(pl.read_parquet(tmp_path / "t.parquet")),
    ):
        assert table.frame["p"].cast(pl.Datetime("us")).to_list() == starts


@pytest.mark.parametrize("offset", ["+05:30", "-03:30", "+02:00"])
def test_a_fixed_offset_keeps_the_moment(read_both_ways, tmp_path, offset):
    moment = dt.datetime.fromisoformat(f"2024-01-31T09:00{offset}")
    pd.DataFrame({"t": [moment]}).to_parquet(tmp_path / "t.parquet")
    assert read_both_ways(None, "t.parquet").frame.item() == moment


@pytest.mark.parametrize("index", [pd.Index([7, 3, 9]), pd.Index([7, 3, 9], name="^id$"), [[1, 1, 2], ["a", "b", "a"]]])
def test_a_stored_index_is_no_feature(read_both_ways, tmp_path, index):
    pd.DataFrame({"x": [1.0, 2, 3]}, index=index).to_parquet(tmp_path / "t.parquet")
    table = read_both_ways(None, "t.parquet")
    assert list(table.set_aside) == table.names[1:] != []
    assert scan_features(tmp_path / "t.parquet").collect().columns == ["x"]
    assert scan_features(tmp_path / "t.parquet", keep=table.names).collect().columns == table.names


def test_the_index_of_a_frame_is_kept_beside_its_columns():
    frame = pd.DataFrame({"index": [1, 2], "size": pd.Categorical(["S", "L"], ["S", "L"], ordered=True)})
    assert as_table(frame).index is None
    assert as_table(frame[::-1]).index.to_dict(as_series=False) == {"index_2": [1, 0]}
    assert as_table(frame).declared == {"size": ColumnInfo(kind="ordered", levels=("S", "L"))}


def test_parts_that_differ_in_their_types_and_order(read_both_ways, tmp_path):
    parts = [{"x": [1, 2], "y": [None, None]}, {"y": [4, 5], "x": [0.5, 2.5]}, {"x": [3, 4], "y": [0.5, None]}]
    for number, part in enumerate(parts):
        pl.DataFrame(part).write_parquet(tmp_path / "t" / f"k={number}" / "0.parquet", mkdir=True)
    expected = {"x": [1, 2, 0.5, 2.5, 3, 4], "y": [None, None, 4, 5, 0.5, None]}
    assert read_both_ways(None, "t").frame.to_dict(as_series=False) == expected | {"k": [0, 0, 1, 1, 2, 2]}
    assert scan_features(tmp_path / "t").collect().to_dict(as_series=False) == expected
    pl.DataFrame({"x": [1]}).write_parquet(tmp_path / "t" / "k=2" / "1.parquet")
    with pytest.raises(InputError, match=r"differ in their columns.*'y'"):
        read_table(tmp_path / "t")


def test_a_delta_table_is_read_without_its_deleted_rows(read_both_ways, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    frame = pl.DataFrame({"x": range(10), "k": [1, 2] * 5})
    frame.write_delta(tmp_path / "lake/t", delta_write_options={"partition_by": ["k"]})
    deltalake.DeltaTable(tmp_path / "lake/t").delete("x < 4")
    assert read_both_ways(None, "lake/t").frame.sort("x").equals(frame[4:])
    assert scan_features(tmp_path / "lake/t").collect().height == 6
    for around in ("lake", "lake/t/k=1"):
        with pytest.raises(InputError, match="belong to a Delta table"):
            read_table(tmp_path / around)
