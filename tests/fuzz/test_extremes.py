"""Small files that would cost far more than their size."""

import tracemalloc
from types import SimpleNamespace

import polars as pl
import pytest

from somatlas import SOM, Atlas, NeuralNTree, OnlineSOM, TreeAtlas, load
from somatlas.atlas.titles import read_titles
from somatlas.cli.options import parse_clusters, parse_settings, parse_shape
from somatlas.errors import InputError
from somatlas.fields.cytometry.compensation import read_keyword
from somatlas.io import read_cls, read_cod, read_lrn
from somatlas.io.archive import read_archive, write_archive
from somatlas.io.extraction.markdown import read_text
from somatlas.io.read import read_table
from somatlas.io.word_lists import read_stop_words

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


def test_a_long_run_of_empty_lines_is_read_in_one_pass(tmp_path):
    (path := tmp_path / "a").write_text("\n" * 10**6 + "word")
    assert read_stop_words(path) == ["word"]
    path.write_text("@relation r\n@attribute a real\n" + "\n" * 10**6 + "@data\n1\n2\n")
    assert read_table(path).frame["a"].to_list() == [1, 2]


@pytest.mark.parametrize(
    ("name", "start", "item", "end", "cause"),
    [
        ("a.jsonl", f'{{"{"k" * 10**5}": {{', '"{}": 1, ', '"z": 1}}', "over 2,000 characters"),
        ("a.arff", "@relation r\n", "@attribute a{} real\n", "@data\n" + "{0 1}\n" * 10**6, "needs about"),
    ],
    ids=["a key that every name repeats", "sparse rows"],
)
def test_a_small_file_cannot_unfold_into_a_huge_table(tmp_path, name, start, item, end, cause):
    (path := tmp_path / name).write_text(start + "".join(map(item.format, range(50_000))) + end)
    with pytest.raises(InputError, match=cause):
        read_table(path)


def test_aliases_cannot_inflate_front_matter():
    tracemalloc.start()
    content = read_text(f"---\ntitle: A\na: &x {'y' * 10**4}\nb: [{'*x,' * 10**4}]\n---\nBody", True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (content.text, content.fields["title"]) == ("Body", "A")
    assert peak < 10**7


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_shape, "2x" + "9" * 5000, "--shape takes"),
        (parse_clusters, "9" * 5000, "--clusters takes"),
        (lambda text: parse_settings([text], "--types"), "," * 10**6, "--types takes"),
    ],
    ids=["shape", "clusters", "types"],
)
def test_an_endless_option_is_refused_in_a_short_line(parse, text, cause):
    with pytest.raises(InputError, match=f"^{cause}.{{,200}}$"):
        parse(text)


@pytest.mark.parametrize("count", ["\N{SUPERSCRIPT TWO}", "9" * 5000], ids=["no ASCII", "endless"])
def test_a_spillover_matrix_of_no_size_is_damaged(count):
    with pytest.raises(InputError, match="is damaged"):
        read_keyword(SimpleNamespace(name="a.fcs", keywords={"spillover": f"{count},FL1"}))


def test_json_may_be_nested_without_end_or_hold_half_a_character(tmp_path):
    (path := tmp_path / "titles.json").write_text("[" * 10**5)
    with pytest.raises(InputError, match="as JSON"):
        read_titles(path)
    path.write_text(r'{"a": "Mood \ud83d"}')
    assert read_titles(path) == {"a": "Mood ?"}
    texts = pl.DataFrame({"tags": [r'["odd\ud83d", "a"]', '["a"]'] * 9, "body": ["wheat crop", "oil barrel"] * 9})
    assert Atlas(SOM((2, 2)), text="body", n_clusters=2).fit(texts).rows_["som_cluster"].n_unique() == 2


def test_a_blank_that_parts_no_fields_is_named_as_a_field(tmp_path):
    (path := tmp_path / "a.cod").write_text("1 rect \N{NO-BREAK SPACE} 1 bubble\n1\n", encoding="utf-8")
    with pytest.raises(InputError, match=r"Line 1 has .* for the number of columns"):
        read_cod(path)
