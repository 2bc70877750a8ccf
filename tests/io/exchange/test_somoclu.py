import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.sparse import csr_array

from somatlas.io import read_lrn, read_somoclu, write_lrn, write_somoclu


def test_the_real_files(data_dir, tmp_path):
    folder = data_dir / "formats" / "somoclu"
    dense, sparse = read_somoclu(folder / "rgbs.txt"), read_somoclu(folder / "rgbs.svm")
    assert_array_equal(dense, np.loadtxt(folder / "rgbs.txt"))
    assert_array_equal(sparse.toarray(), dense)
    write_somoclu(tmp_path / "dense", dense)
    write_somoclu(tmp_path / "sparse", sparse)
    assert_array_equal(read_somoclu(tmp_path / "dense"), dense)
    assert_array_equal(read_somoclu(tmp_path / "sparse").toarray(), dense)


def test_empty_rows_and_columns_come_back(tmp_path):
    rows = np.array([[0, 0, 0], [1 / 3, -2e-30, 0], [0, 0, 0]])
    write_somoclu(tmp_path / "rows", csr_array(rows))
    assert_array_equal(read_somoclu(tmp_path / "rows").toarray(), rows)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# nothing\n", "no rows"),
        ("1 2\r\n\r\n3\r\n", "Line 3 has 1 field"),
        ("1 2\n3 four\n", "Line 2 has .four"),
        ("#NOTE! two rows\n1 2\n#DIV/0! 4\n", "Line 3 has .#DIV/0!"),
        ("#N/A\t2\n3\t4\n", "Line 1 has .#N/A"),
        ("0:1\n7 0:1\n", "Line 2 has .7. where a pair"),
        ("0:1 1:2\n0:x\n", "Line 2 has .x. where a finite number"),
        ("0:1\n1:2 1:3\n", "Line 2 has an index twice"),
    ],
)
def test_a_malformed_file_gets_its_line(tmp_path, text, cause):
    (tmp_path / "rows").write_bytes(text.encode())
    with pytest.raises(ValueError, match=cause):
        read_somoclu(tmp_path / "rows")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([[1, 2], [np.nan, 4]], "Row 1 has a missing value"),
        ([[1, 2], [3, 4], [5, -1e39]], r"Row 2 holds -1e\+39"),
        (csr_array([[1, 2], [0, 0], [1e39, 0]]), r"Row 2 holds 1e\+39"),
    ],
)
def test_a_value_at_which_somoclu_would_stop_is_refused(tmp_path, rows, cause):
    with pytest.raises(ValueError, match=cause):
        write_somoclu(tmp_path / "rows", rows)


def test_somoclu_reaches_the_numbers_of_a_lrn_file_before_any_text(tmp_path):
    ignored = {"note": ["", "odd one"], "kind": ["cat", "dog"]}
    write_lrn(path := tmp_path / "a.lrn", [[1.5, 2.5], [3.5, 4.5]], ignored=ignored)
    lines = [line.split()[:3] for line in path.read_text().splitlines()]
    assert lines[2] == ["%", "9", "1"]
    assert lines[4:] == [["1", "1.5", "2.5"], ["2", "3.5", "4.5"]]
    assert read_lrn(path).ignored == ignored
