import gzip
import json
import subprocess
import sys

import polars as pl
import pytest

import somatlas.io
from somatlas import Atlas
from somatlas.io import read_cls, read_lrn, write_dat, write_lrn
from somatlas.io.read import read_table


def test_a_dat_file_as_a_table(read):
    table = read("2\n#l kind\n1 x cat big weight=2\n# note\n3 4.5 fixed=1,0\n", "a.DAT")
    assert table.frame.columns == ["column_1", "column_2", "kind", "label", "weight", "fixed"]
    assert table.frame.rows() == [(1, None, "cat", "big", 2, None), (3, 4.5, None, None, 1, "1,0")]
    assert list(table.set_aside) == ["kind", "label", "weight", "fixed"]
    assert table.place(1) == "row 5"


def test_a_lrn_file_as_a_table(read):
    table = read(gzip.compress(b"% 2\n% 3\n% 9 0 1\n% id note key\n7 a 0.5\n8 b NaN\n"), "a.lrn.gz")
    assert table.frame.to_dict(as_series=False) == {"key": [0.5, None], "key_2": [7, 8], "note": ["a", "b"]}
    assert list(table.set_aside) == ["key_2", "note"]


@pytest.mark.parametrize(
    ("text", "shape"), [("a b\n1 2\n3 4\n", (2, 2)), ("1,2\n3,4\n", (2, 2)), ("7\n8\n9\n", (3, 1))]
)
def test_other_dat_files_are_delimited_text(read, text, shape):
    assert read(text, "a.dat").frame.shape == shape


def test_a_malformed_dat_file_is_not_taken_for_other_text(read):
    with pytest.raises(ValueError, match="Line 3 has 2 fields, but line 1 calls for 3"):
        read("3\n1 2 3\n4 5\n", "a.dat")


def test_only_data_is_trained_on_unless_asked_for(tmp_path, rng):
    X, kinds = rng.normal(size=(60, 2)), ["a", "b"] * 30
    for name in ("a.lrn", "b.lrn"):
        write_lrn(tmp_path / name, X, keys=rng.permutation(999)[:60], ignored={"kind": kinds})
    assert Atlas().fit([tmp_path / "a.lrn", tmp_path / "b.lrn"]).summary_["features"] == ["C1", "C2"]
    assert Atlas(columns="C1,kind").fit(tmp_path / "a.lrn").summary_["features"] == ["C1", "kind"]


def test_the_command_maps_a_dat_file(tmp_path, rng):
    X = rng.normal([[0, 0], [9, 9]] * 30)
    write_dat(tmp_path / "a.dat", X, labels=["low", "high"] * 30, weights=[1, 2] * 30)
    command = [sys.executable, "-m", "somatlas", "map", "a.dat", "--label", "label", "--clusters", "2", "--json"]
    summary = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert (summary["rows"], summary["features"], summary["label"]["score"]) == (60, ["column_1", "column_2"], 1)
    assert pl.read_csv(tmp_path / "a-map/rows.csv")["column_2"].to_list() == X[:, 1].tolist()


def test_real_files_as_tables(data_dir):
    formats = data_dir / "formats"
    assert read_table(formats / "som_toolbox/iris.data").frame.row(0) == (5.1, 3.5, 1.4, 0.2, "Setosa")
    assert read_table(formats / "som_pak/ex.dat").frame.shape == (3840, 5)
    atlas = Atlas(n_clusters=7).fit(formats / "fcps/Hepta.lrn")
    classes = read_cls(formats / "fcps/Hepta.cls").of(read_lrn(formats / "fcps/Hepta.lrn").keys)
    assert len(set(zip(atlas.labels_, classes, strict=True))) == 7


def test_every_exported_name_resolves():
    assert [getattr(somatlas.io, name).__name__ for name in somatlas.io.__all__] == somatlas.io.__all__
