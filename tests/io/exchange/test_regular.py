"""The fast path for regular rows gives what the reader of lines gives, be that values or a complaint."""

import numpy as np
import pytest
from fuzz.mutations import damaged_bytes, damaged_fields
from numpy.testing import assert_equal
from scipy.sparse import issparse

from somatlas.errors import InputError
from somatlas.io import read_lrn, read_somoclu
from somatlas.io.exchange import lines

ROWS = "1 0.5 -2e3\n2 NaN 3.277701E+000\n3.0 +4 .5\n"
FILES = [
    (read, (head + ROWS.replace(" ", blank)).replace("\n", end).encode())
    for read, head in ((read_somoclu, "# rows\n"), (read_lrn, "# rows\n% 3\n% 3\n% 9 1 1\n% key a b\n"))
    for blank, end in ((" ", "\n"), ("\t", "\r\n"), ("\t", "\t\n"), (" ", " \n"))
]


def answer(read, path):
    try:
        found = read(path)
    except InputError as error:
        return str(error)
    return vars(found) if read is read_lrn else repr(found) if issparse(found) else found


@pytest.mark.parametrize(("read", "content"), FILES)
def test_a_regular_file_is_not_split_into_fields(tmp_path, monkeypatch, read, content):
    (path := tmp_path / "rows").write_bytes(content)
    monkeypatch.delattr(lines.Lines, "parse_floats")
    values = read(path).values if read is read_lrn else read(path)[:, 1:]
    assert_equal(values, [[0.5, -2000], [np.nan, 3.277701], [4, 0.5]])


@pytest.mark.parametrize(("read", "content"), FILES)
def test_a_damaged_file_gets_the_same_answer_either_way(tmp_path, monkeypatch, rng, read, content):
    for damage in (damaged_bytes, damaged_fields) * 30:
        (path := tmp_path / "rows").write_bytes(changed := damage(content, rng))
        fast = answer(read, path)
        with monkeypatch.context() as patch:
            patch.setattr(lines, "read_regular_rows", lambda _: None)
            assert_equal(fast, answer(read, path), repr(changed))


def test_a_lone_carriage_return_ends_a_line(tmp_path):
    (path := tmp_path / "rows").write_bytes(b"1 2\n3\r 4\n")
    assert "Line 2 has 1 field" in answer(read_somoclu, path)
