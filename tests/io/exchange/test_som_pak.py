import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal, assert_equal

from somatlas import SOM
from somatlas.io.exchange.codebook import Codebook
from somatlas.io.exchange.som_pak import read_cod, read_dat, write_cod, write_dat

DATA = """# a comment
3
#n width petal_length mass
#l species site

1 2.5 -3e-1 gentoo north weight=3
x\t5  6 fixed=4,1 7
# another
x x x
7 8 9 #hash
"""


@pytest.mark.parametrize(
    "content",
    [DATA, DATA.replace("\n", " \r\n"), DATA.replace("\n", "\r"), DATA.encode("utf-8-sig"), DATA.encode("utf-16")],
    ids=["plain", "crlf", "cr", "bom", "utf-16"],
)
def test_every_part_of_a_data_file(saved, tmp_path, content):
    data = read_dat(saved(content))
    assert_array_equal(data.values, [[1, 2.5, -0.3], [np.nan, 5, 6], [np.nan] * 3, [7, 8, 9]])
    assert (data.names, data.label_names) == (["width", "petal_length", "mass"], ["species", "site"])
    assert data.labels == [("gentoo", "north"), ("7",), (), ("#hash",)]
    assert data.weights.tolist() == [3, 1, 1, 1]
    assert data.fixed.tolist() == [[-1, -1], [1, 4], [-1, -1], [-1, -1]]
    write_dat(tmp_path / "copy.dat", **vars(data))
    assert_equal(vars(read_dat(tmp_path / "copy.dat")), vars(data))


def test_another_word_for_a_gap(saved):
    assert_array_equal(read_dat(saved("2\n-999 1\n"), gap="-999").values, [[np.nan, 1]])


def test_what_is_written(tmp_path):
    frame = pl.DataFrame({"body mass": [0.1, None], "n": [1, 2]})
    write_dat(tmp_path / "a.dat", frame, labels=pd.Series(["New York", None]), weights=[1, 2])
    assert (tmp_path / "a.dat").read_text() == "2\n#n body_mass n\n0.1 1.0 New_York weight=1\nx 2.0 weight=2\n"


def test_a_codebook_has_its_columns_first_and_they_run_fastest(saved):
    som = read_cod(saved("1 rect 3 2 gaussian\n0\n1\n2\n10 a b\n11\n12\n")).to_map(SOM)
    assert (som.grid_.shape, som.topology, som.neighborhood) == ((2, 3), "rectangular", "gaussian")
    assert som.hits([[10.2]]).tolist() == [[0, 0, 0], [1, 0, 0]]


@pytest.mark.parametrize("topology", ["hexagonal", "rectangular"])
def test_a_map_comes_back_exactly(tmp_path, rng, topology):
    X = pd.DataFrame(rng.normal(size=(80, 3)) * [1e-25, 1, 1e20], columns=["a", "b", "c"])
    som = SOM((3, 5), topology=topology, neighborhood="bubble", random_state=0).fit(X)
    write_cod(tmp_path / "a.cod", som)
    back = read_cod(tmp_path / "a.cod").to_map(SOM)
    assert (back.grid_, back.neighborhood) == (som.grid_, "bubble")
    assert_array_equal(back.codebook_, som.codebook_)
    assert_array_equal(back.predict(X), som.labels_)


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_dat, "3\n1 2 3\n\n# note\n1 2\n", "Line 5 has 2 fields, but line 1 calls for 3"),
        (read_dat, "2\n1 2\n1 dove\n", "Line 3 has 'dove' where a finite number"),
        (read_dat, "2\n1,5 2\n", "Line 2 has '1,5'.*decimal point"),
        (read_dat, "2\n1 1e999\n", "Line 2 has '1e999' where a finite"),
        (read_dat, "1 0 0 1\n0 1 1 0\n", "Line 1 looks like a row of data"),
        (read_dat, "a b\n1 2\n", "Line 1 has 'a' for the number of values"),
        (read_dat, "0\n1\n", "Line 1 has '0'"),
        (read_dat, "2\n#n a b c\n1 2\n", "Line 2 has 3 names for 2 values"),
        (read_dat, "1\n1 weight=-1\n", "Line 2 has 'weight=-1'"),
        (read_dat, "1\n1\n2 fixed=3\n", "Line 3 has 'fixed=3'"),
        (read_dat, "# nothing\n4\n", "no rows"),
        (read_dat, "", "empty"),
        (read_dat, "999999999999999\n1 2\n", "Line 2 has 2 fields"),
        (read_dat, "9" * 5000 + "\n1 2\n", "Line 1 has '999"),
        (read_cod, "2\n1 2\n", "Line 1 is '2', but a codebook starts like"),
        (read_cod, "1 tria 1 1 bubble\n1\n", "Line 1 has 'tria' where hexa or rect"),
        (read_cod, "1 hexa 1 1 cone\n1\n", "Line 1 has 'cone' where bubble or gaussian"),
        (read_cod, "1 hexa -1 -1 bubble\n1\n", "Line 1 has '-1'"),
        (read_cod, "1 hexa 1 2 bubble\n1\n2\n3\n", "Line 4 is one too many"),
        (read_cod, "1 hexa 1 2 bubble\n1\nx\n", "Line 3 has 'x'"),
        (read_cod, "9 hexa 99999999999 99999999999 bubble\n1\n", "Line 1 promises .* ends after 1"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else None,
)
def test_a_malformed_file_gets_its_line_and_the_cause_at_once(saved, read, content, message):
    start = time.process_time()
    with pytest.raises(ValueError, match=f"Cannot read .*given.*{message}"):
        read(saved(content))
    assert time.process_time() - start < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 0]}, "from 1 to 32,767"),
        ({"weights": [1, 0.5]}, "whole numbers"),
        ({"labels": ["a b", "a_b"]}, "both be written"),
        ({"labels": ["weight=3", "b"]}, "as a label"),
        ({"labels": ["a"]}, "each of the 2 rows"),
        ({"names": ["a", "b"]}, "each of the 1 column"),
    ],
)
def test_what_would_not_come_back_is_not_written(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        write_dat(tmp_path / "a.dat", [[1], [2]], **options)
    assert not list(tmp_path.iterdir())


def test_a_map_that_the_format_would_change_is_refused(tmp_path):
    with pytest.raises(ValueError, match="cannot hold a torus"):
        write_cod(tmp_path / "a.cod", SOM.from_codebook(np.eye(4), (2, 2), wrap="torus"))
    with pytest.raises(ValueError, match="other nearest units"):
        write_cod(tmp_path / "a.cod", SOM.from_codebook(np.eye(4), (2, 2), feature_weights=[1, 2, 3, 4]))
    write_cod(tmp_path / "a.cod", Codebook(np.eye(4), (2, 2), "hexagonal"), labels=["a", None, ("b", "c"), 7])
    assert read_cod(tmp_path / "a.cod").labels == [("a",), (), ("b", "c"), ("7",)]


def test_a_file_is_replaced_only_by_force(tmp_path):
    path = tmp_path / "a.dat"
    write_dat(path, [[1]])
    write_dat(path, [[1]])
    with pytest.raises(FileExistsError, match="force=True"):
        write_dat(path, [[2]])
    assert read_dat(path).values == 1
    write_dat(path, [[2]], force=True)
    assert read_dat(path).values == 2
    assert list(tmp_path.iterdir()) == [path]


def test_real_files_read_correctly_and_come_back(data_dir, tmp_path):
    paths = [*(data_dir / "formats/som_pak").iterdir(), data_dir / "formats/som_toolbox/iris.data"]
    assert len(paths) == 11
    for path in paths:
        header, *rows = [line.split() for line in path.read_text().splitlines() if line.strip() and line[0] != "#"]
        width, copy = int(header[0]), tmp_path / path.name
        if path.suffix == ".cod":
            write_cod(copy, found := read_cod(path))
            assert (found.shape, found.topology, found.neighborhood) == ((10, 12), "hexagonal", "bubble")
            assert_equal(vars(read_cod(copy)), vars(found))
        else:
            write_dat(copy, **vars(found := read_dat(path)))
            assert_equal(vars(read_dat(copy)), vars(found))
        assert found.values.tolist() == [[float(field) for field in row[:width]] for row in rows]
        assert (found.labels or [()] * len(rows)) == [tuple(row[width:]) for row in rows]


def test_rows_win_the_units_that_som_pak_labelled_with_them(data_dir):
    data, codebook = (
        read_dat(data_dir / "formats/som_pak/animal.dat"),
        read_cod(data_dir / "formats/som_pak/animal2v.cod"),
    )
    som = codebook.to_map(SOM)
    winners = zip(som.predict(data.values), data.labels, strict=True)
    wins = {(unit, label) for unit, (label,) in winners}
    assert {(unit, label) for unit, labels in enumerate(codebook.labels) for label in labels} <= wins
    assert som.topographic_error(data.values) < 0.1
