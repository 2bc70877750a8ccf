"""Small files that would cost far more than their size."""

import pytest

from somatlas import NeuralNTree, OnlineSOM, TreeAtlas, load
from somatlas.io import read_cls, read_lrn
from somatlas.io.archive import read_archive, write_archive
from somatlas.io.read import read_table

WIDE = f"a{' ' * 10**6}b"  # hours for a pattern that backtracks


def test_a_long_run_of_blanks_is_read_in_one_pass(tmp_path):
    (path := tmp_path / "a").write_text(f"% 1\n% 1 {WIDE} 1 2 3\n1 1")
    assert (read_cls(path).names, read_cls(path).colors) == ({1: WIDE}, {1: (1, 2, 3)})
    path.write_text(f"% 1\n% 2\n% 1 1\n% {WIDE}\n1 1")
    assert read_lrn(path).names == ["a", "b"]


def test_one_row_cannot_give_all_others_a_flood_of_columns(tmp_path):
    (path := tmp_path / "a.dat").write_text("1\n5\n1 " + "a " * 1000 + "\n1" * 1000)
    with pytest.raises(ValueError, match="Line 3 has 1,000 labels"):
        read_table(path)


def test_too_large_a_file_of_edits_is_named_as_that(tmp_path):
    (path := tmp_path / "edits.json").write_text(" " * 10**7 + "{}")
    with pytest.raises(ValueError, match="larger than the limit of 10 MB"):
        TreeAtlas(2, edits=path).fit({"a": [1, 2, 3]})


def test_edits_cannot_grow_a_tree_without_end():
    with pytest.raises(ValueError, match="more than 1,000 splits"):
        TreeAtlas(2, edits=[{"do": "split", "cluster": 0, "into": [[0], [1]]}] * 1001).fit({"a": [1, 2, 3]})


@pytest.mark.parametrize(
    ("model", "entry", "change", "cause"),
    [
        (NeuralNTree(2), "versions", {"n_labels": 10**6}, "more labels than its edits"),
        (OnlineSOM((2, 2), n_epochs=1), "history", {"rows": None}, "history has None for 'rows'"),
    ],
)
def test_what_only_a_later_call_would_meet_is_refused_on_loading(tmp_path, rng, model, entry, change, cause):
    model.fit(rng.normal(size=(20, 2))).save(path := tmp_path / "m.somatlas")
    state = read_archive(path)
    state[entry][-1] |= change
    write_archive(path, state)
    with pytest.raises(ValueError, match=cause):
        load(path)
