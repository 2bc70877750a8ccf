import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal

from somatlas import SOM
from somatlas.io.exchange.esom import read_cls, read_lrn, write_cls, write_lrn
from somatlas.io.exchange.esom_maps import read_bm, read_umx, read_wts, write_bm, write_umx, write_wts


def test_every_part_of_a_lrn_file(saved, tmp_path):
    text = "# note\r\n%3\r\n%\t 4\r\n% 1\t9\t0\t1\t\r\n% body mass\tid\tcity\tage\r\n"
    data = read_lrn(saved(text + "3.2E+000\t7\tNew York\tNA\t\r\n1 5 Oslo NaN\r\n\r\n-2\t9007199254740993\t\t+4\r\n"))
    assert_array_equal(data.values, [[3.2, np.nan], [1, np.nan], [-2, 4]])
    assert (data.names, data.keys.tolist()) == (["body mass", "age"], [7, 5, 9007199254740993])
    assert data.ignored == {"city": ["New York", "Oslo", ""]}
    write_lrn(tmp_path / "copy.lrn", **vars(data))
    assert_equal(vars(read_lrn(tmp_path / "copy.lrn")), vars(data))


def test_a_lrn_file_without_keys_or_names(saved):
    data = read_lrn(saved("% 2\n% 2\n% 1 1\n1 2\n3 4\n"))
    assert (data.values.tolist(), data.keys.tolist(), data.names) == ([[1, 2], [3, 4]], [1, 2], None)


def test_what_is_written(tmp_path):
    write_lrn(tmp_path / "a.lrn", pd.DataFrame({"a b": [0.5, None], "Key": [1, 2]}))
    assert (tmp_path / "a.lrn").read_text() == "% 2\n% 3\n% 9\t1\t1\n% Key_2\ta b\tKey\n1\t0.5\t1.0\n2\tNaN\t2.0\n"
    write_bm(tmp_path / "a.bm", [5, 0], (2, 3), wrap="torus")
    assert (tmp_path / "a.bm").read_text() == "% 2\t3\t1\n% 2\n1\t1\t2\n2\t0\t0\n"


def test_classes_join_by_key(saved, tmp_path):
    found = read_cls(saved("% 3\n% 1 Iris setosa 255 0 10\n%2\tother\n7\t2\n5\t1\n6.0\t-1\n"))
    assert found.of([5, 6, 7]).tolist() == [1, -1, 2]
    assert (found.names, found.colors) == ({1: "Iris setosa", 2: "other"}, {1: (255, 0, 10)})
    with pytest.raises(ValueError, match="no row with the key 8"):
        found.of([5, 8])
    assert read_cls(saved("1 4\n2 5\n")).classes.tolist() == [4, 5]

    write_cls(tmp_path / "a.cls", pd.Series(["b 1 2 3", "a", "b 1 2 3"]), keys=[3, 2, 1])
    back = read_cls(tmp_path / "a.cls")
    assert [back.names[number] for number in back.of([1, 2, 3])] == ["b 1 2 3", "a", "b 1 2 3"]


@pytest.mark.parametrize(
    ("header", "wrap", "names"),
    [
        ("%2 3\n%2\n", None, None),
        ("% 2\t3\t1\n% 2\n% 1 1\n", "torus", None),
        ("% 2 3 0\n% 2\n% a b\n", None, ["a", "b"]),
        ("% 2 3\n% 2\n% 1 1\n% 0 1\n", None, ["0", "1"]),
    ],
)
def test_a_wts_file_has_its_rows_first(saved, header, wrap, names):
    codebook = read_wts(saved(header + "0 0 \n0 1 \n0 2 \n1 0 \n1 1 \n1 2 \n"))
    assert (codebook.shape, codebook.topology, codebook.wrap, codebook.names) == ((2, 3), "rectangular", wrap, names)
    assert codebook.values.reshape(2, 3, 2)[1, 2].tolist() == [1, 2]
    assert codebook.to_map(SOM, topology="hexagonal").grid_.topology == "hexagonal"


@pytest.mark.parametrize("wrap", [None, "torus"])
def test_a_map_comes_back_exactly(tmp_path, rng, wrap):
    X = pd.DataFrame(rng.normal(size=(80, 2)), columns=["body mass", "age"], dtype=np.float32)
    som = SOM((3, 5), topology="rectangular", wrap=wrap, random_state=0).fit(X)
    write_wts(tmp_path / "a.wts", som)
    write_umx(tmp_path / "a.umx", som.u_matrix())
    back = read_wts(tmp_path / "a.wts").to_map(SOM)
    assert back.grid_ == som.grid_
    assert_array_equal(back.codebook_, som.codebook_)
    assert_array_equal(back.predict(X), som.labels_)
    assert_array_equal(read_umx(tmp_path / "a.umx"), som.u_matrix())


@pytest.mark.parametrize(
    ("rows", "units"),
    [("1 0 1\n2 2 2\n", [1, 10]), ("1 3 1\n2 2 2\n", [8, 5]), ("1 1 4\n2 2 2\n", [3, 5]), ("0 1 1\n1 2 2\n", [5, 10])],
)
def test_the_base_of_best_matches_is_found(saved, rows, units):
    assert read_bm(saved("% 3 4\n% 2\n" + rows)).units.tolist() == units


def test_a_base_in_doubt_is_asked_for_but_never_in_our_own_files(saved, tmp_path):
    path = saved("% 3 4\n% 2\n1 1 1\n2 2 2\n")
    with pytest.raises(ValueError, match="Pass base=0"):
        read_bm(path)
    assert [read_bm(path, base=base).units.tolist() for base in (0, 1)] == [[5, 10], [0, 5]]
    for base in (0, 1):
        for unit in range(12):
            write_bm(path, [unit], (3, 4), keys=[0], base=base, force=True)
            assert read_bm(path).of([0]) == unit


LRN = "% 2\n% 3\n% 9 1 1\n% Key a b\n"


@pytest.mark.parametrize(
    ("read", "content", "message"),
    [
        (read_lrn, LRN + "1 1 1\n2 2\n", "Line 6 has 2 fields, but line 3 calls for 3"),
        (read_lrn, LRN + "1 1 1\n2 2 2 2\n", "Line 6 has 4 fields"),
        (read_lrn, LRN + "1 1 1\n", "Line 1 promises 2 rows, but the file ends after 1"),
        (read_lrn, LRN + "1 1 1\n2 2 2\n3 3 3\n", "Line 7 is one too many"),
        (read_lrn, LRN + "1 1 1\n1 2 2\n", "Line 6 repeats the key 1 of line 5"),
        (read_lrn, LRN + "1 1 1\n2.5 2 2\n", "Line 6 has '2.5' for its key"),
        (read_lrn, LRN + "1 1 1\n2 2 two\n", "Line 6 has 'two' where a finite number"),
        (read_lrn, LRN + "1 1 1\n% 2\n2 2 2\n", "Line 6 starts with %"),
        (read_lrn, LRN, "no rows"),
        (read_lrn, "Key,a\n1,2\n", "Line 1 is 'Key,a', but lines that start with %"),
        (read_lrn, "% 1\n% 2\n% 9 0\n1 1\n", "Line 3 marks no column as data"),
        (read_lrn, "% 1\n% 2\n% Key a\n1 1\n", "Line 3 has 'Key' for a column's type"),
        (read_lrn, "% 1\n% 2\n% 9 1\n% a b c\n1 1\n", "Line 4 has 3 names for 2 columns"),
        (read_lrn, "% 999999999999999\n% 999999999999999\n% 1\n1\n", "Line 1 promises"),
        (read_cls, "% 2\n1 1\n2 b\n", "Line 3 has 'b' for its class"),
        (read_cls, "% 1\n1 1 1\n", "Line 2 has 3 fields, but a key and a class are 2"),
        (read_cls, "% 1\n% red 1\n1 1\n", "Line 2 does not describe a class"),
        (read_wts, "% 1 2 7\n% 1\n1\n2\n", "Line 1 has '1 2 7'"),
        (read_wts, "% 1 2\n% 1\n1\nNaN\n", "Line 4 has 'NaN'"),
        (read_wts, "% 1 1\n% 999999999999999\n1\n", "Line 3 has 1 field"),
        (read_wts, "% 99999999 99999999\n% 1\n1\n", "Line 1 describes a map of"),
        (read_bm, "% 2 2\n% 2\n1 0 0\n2 2 1\n", "Line 4 has row 2 and column 1, outside a map of 2x2 counted from 0"),
        (read_bm, "% 2 2\n% 1\n1 -1 1\n", "Line 3 has row -1"),
        (read_umx, "% 2 2\n1 2\n3\n", "Line 3 has 1 field"),
        (read_umx, "% 40000 40000\n1 2\n", "Line 1 promises 40,000 rows"),
    ],
)
def test_a_malformed_file_gets_its_line_and_the_cause(saved, read, content, message):
    with pytest.raises(ValueError, match=f"Cannot read .*given.*{message}"):
        read(saved(content))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: write_wts(path, SOM.from_codebook(np.eye(4), (2, 2))), "hexagonal"),
        (
            lambda path: write_wts(path, SOM.from_codebook(np.eye(4), (2, 2), topology="rectangular", wrap="cylinder")),
            "cylinder",
        ),
        (lambda path: write_bm(path, [0, -1], (2, 2)), "Row 1 has unit -1"),
        (lambda path: write_cls(path, ["a", None]), "leave a class open"),
        (lambda path: write_lrn(path, [[1], [2]], keys=[4, 4]), "4 is repeated"),
        (lambda path: write_lrn(path, [[1]], names=["a\n% b"]), "line break"),
        (lambda path: write_lrn(path, [[np.inf]]), "infinity"),
        (lambda path: write_lrn(path, pd.DataFrame({"name": ["a"]})), "Column 'name' holds"),
    ],
)
def test_what_would_not_come_back_is_not_written(tmp_path, write, message):
    with pytest.raises(ValueError, match=message):
        write(tmp_path / "file")
    assert not list(tmp_path.iterdir())


def test_real_files_read_correctly_and_come_back(data_dir, tmp_path):
    paths = sorted(path for path in (data_dir / "formats").glob("*/*") if path.suffix in (".lrn", ".cls"))
    assert len(paths) == 23
    for path in paths:
        read, write = (read_lrn, write_lrn) if path.suffix == ".lrn" else (read_cls, write_cls)
        found = read(path)
        cells = np.c_[found.keys, found.values if path.suffix == ".lrn" else found.classes]
        assert_array_equal(cells, np.loadtxt(path, comments=["%", "#"]))
        write(tmp_path / "copy", **vars(found), force=True)
        assert_equal(vars(read(tmp_path / "copy")), vars(found))


def test_a_real_map_reads_correctly_and_comes_back(data_dir, tmp_path):
    folder = data_dir / "formats/esom_hepta"
    matches, heights = read_bm(folder / "Hepta.bm"), read_umx(folder / "Hepta.umx")
    assert (matches.shape, matches.wrap, matches.base, matches.of([1])) == ((50, 82), "torus", 1, 3 * 82 + 78)
    assert_array_equal(heights, np.loadtxt(folder / "Hepta.umx", comments="%"))
    assert heights.ravel()[matches.units].mean() < heights.mean()  # rows lie in the valleys
    write_bm(tmp_path / "a.bm", **vars(matches))
    write_umx(tmp_path / "a.umx", heights)
    assert_equal(vars(read_bm(tmp_path / "a.bm")), vars(matches))
    assert_array_equal(read_umx(tmp_path / "a.umx"), heights)
