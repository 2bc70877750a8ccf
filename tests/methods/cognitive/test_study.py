"""The study, from Python and as a command."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from polars.testing import assert_frame_equal

from somatlas import Study, load
from somatlas.io.archive import ModelFileError, read_archive, write_archive
from somatlas.methods.cognitive.study import figures, page
from somatlas.methods.cognitive.study.design import CONFIGURATIONS, CRISP, FUZZY_TWINS, RECORD_SCHEMA
from somatlas.methods.cognitive.study.experiment import Experiment
from somatlas.methods.cognitive.study.results import StudyResults

STYLES = {
    "=cheer": ["I love my lovely garden!", "so happy today!!"],
    "<b>doubt</b>": ["why would you think that?", "do they know the reason?"],
    "gloom $1$": ["awful rain again...", "sad and tired of winter..."],
}
QUICK = {"runs": 2, "n_epochs": 3, "sweep": False}
TIMES = pl.selectors.contains("seconds")


def table_of(per_class=12, seed=0):
    rng = np.random.default_rng(seed)
    rows = [
        (f"{' '.join(rng.choice(phrases, rng.integers(8, 12)))} {seed} {number}", name)
        for number, (name, phrases) in product(range(per_class), STYLES.items())
    ]
    return pl.DataFrame(rows, ["post", "mood"], orient="row")


def prepare(table, **params):
    return Study("post", label="mood", **params)._prepare(table)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("study")


@pytest.fixture(scope="module")
def study(folder):
    return Study("post", label="mood", checkpoint=folder, **QUICK).fit(table_of())


def test_the_numbering_of_the_configurations():
    assert CONFIGURATIONS[21][1:] == ("tensor", "cosine", "gaussian")
    for distance, rate, kernel in product(range(4), range(3), range(3)):
        assert CONFIGURATIONS[1 + 9 * distance + 3 * rate + kernel][1:] == (
            ("L1", "L2", "tensor", "fuzzy tensor")[distance],
            ("cosine", "inverse_linear", "exponential")[rate],
            ("circular", "rectangular", "gaussian")[kernel],
        )


def test_each_fuzzy_configuration_shares_a_crisp_ones_map():
    assert {*CRISP, *map(int, FUZZY_TWINS.values())} == set(CONFIGURATIONS)
    for crisp, fuzzy in FUZZY_TWINS.items():
        assert CONFIGURATIONS[int(crisp)][1:] == ("tensor", *CONFIGURATIONS[int(fuzzy)][2:])


def test_epochs_to_convergence_count_only_the_runs_that_converged():
    records = [
        dict.fromkeys(RECORD_SCHEMA) | {"run": run, "map": "learned", "side_factor": 5, "epochs": epochs}
        for run, epochs in enumerate([10, 14, None, 12])
    ]
    table = StudyResults(records, ["a", "b"], 6, 2).tabulate_alternatives()
    assert table.select("epochs", "epochs_variance", "converged_runs", "runs").row(0) == (12, 4, 3, 4)


def test_it_finds_plain_styles(study):
    results = study.results_
    assert results["configuration"].to_list() == list(range(1, 37))
    assert_array_equal(results["chance"], [1 / 3] * 27 + [2 / 3] * 9)
    assert_array_equal(results["accuracy"][27:], results["top_two_accuracy"][18:27])
    assert_array_equal(results["operations"][27:], results["operations"][18:27])
    assert results["relative_operations"].min() == 1
    own = study.runs_.filter(map="21")["topological_error"].to_numpy()
    assert results.select("topological_error", "topological_error_sd").row(20) == pytest.approx(
        (own.mean(), own.std(ddof=1))
    )
    assert study.summary_["accuracy"] > 0.9
    assert study.alternatives_["map"].to_list() == ["correlation", "kronecker", "learned", "words"]
    new = table_of(seed=1)
    assert (study.predict(new) == new["mood"].to_numpy()).mean() > 0.9


def test_no_text_is_on_both_sides_of_a_split():
    table = table_of()
    again = table.with_columns(pl.col("post").str.to_uppercase() + "  http://example.org")
    experiment = prepare(pl.concat([table, again, table_of(30, 1).filter(mood="=cheer")]))
    assert "Left out 36 rows whose text repeats an earlier one" in experiment.corpus.notes[0]
    for number in range(20):
        train, test = experiment.split(number)
        assert experiment.corpus.texts.gather(np.r_[train, test]).str.to_lowercase().n_unique() == 36
        assert np.bincount(experiment.corpus.codes[train]).tolist() == [9] * 3
        assert np.bincount(experiment.corpus.codes[test]).tolist() == [3] * 3


@pytest.mark.parametrize("name", ["12", "words"])
def test_held_out_texts_shape_no_feature(name):
    table, experiment = table_of(), prepare(table_of())
    train, test = experiment.split(0)
    changed = table.with_columns(table["post"].scatter(test, [f"zebra garden {'!?' * 99} {row}" for row in test]))
    assert_array_equal(
        prepare(changed)._fit_features(name, train, test)[1], experiment._fit_features(name, train, test)[1]
    )


def test_labels_are_masked_and_their_spellings_joined():
    table = pl.DataFrame(
        {"post": [f"Cats and a dog {n}" for n in range(9)], "mood": ["cat", "Cat ", "cat", "cat", *"aaaa", "NA"]}
    )
    corpus = prepare(table).corpus
    assert (corpus.classes, corpus.texts[0]) == (["a", "cat"], "and a dog 0")
    assert corpus.notes == ["Left out 1 row without a label: row 9."]


def test_a_declared_code_is_no_class():
    table = table_of().with_columns(pl.col("mood").replace_strict(list(STYLES), [-1, 1, 99]))
    assert prepare(table).corpus.classes == ["-1", "1", "99"]
    corpus = prepare(table, missing=99).corpus
    assert corpus.classes == ["-1", "1"]
    assert "12 rows without a label" in corpus.notes[0]


@pytest.mark.parametrize("kind", [list, pd.Series, pl.Series, pd.DataFrame])
def test_a_missing_label_is_no_class(kind):
    texts, labels = table_of()["post"], [None] * 6 + table_of()["mood"].to_list()[6:]
    corpus = Study()._prepare(texts, kind(labels)).corpus
    assert (corpus.classes, len(corpus.codes)) == (sorted(STYLES), 30)


def test_choosing_the_best_of_27_gains_nothing_on_noise(rng):
    rights = rng.binomial(40, 0.25, (27, 4, 2))
    records = [
        dict.fromkeys(RECORD_SCHEMA)
        | {"run": number, "map": str(name), "side_factor": 5, "right": rights[name - 1, number].tolist()}
        for number, name in product(range(4), CRISP)
    ]
    results = StudyResults(records, list("abcd"), 240, 80)
    assert results.find_best() == 1 + rights.sum((1, 2)).argmax()
    first, second = rights.sum(1).argmax(0)
    assert results.cross_fit_accuracy().mean() == pytest.approx(
        (rights[first, :, 1] + rights[second, :, 0]).mean() / 80
    )
    assert abs(results.cross_fit_accuracy().mean() - 0.25) < rights.sum((1, 2)).max() / 320 - 0.25


def test_an_interrupted_study_goes_on_to_the_same_result(study, tmp_path, monkeypatch):
    add, added = Experiment._record, []

    def interrupting(experiment, job, records):
        added.append(job)
        if len(added) == 21:
            raise KeyboardInterrupt
        add(experiment, job, records)

    monkeypatch.setattr(Experiment, "_record", interrupting)
    again = Study("post", label="mood", checkpoint=tmp_path, n_threads=3, **QUICK)
    with pytest.raises(KeyboardInterrupt):
        again.fit(table_of())
    (log,) = tmp_path.iterdir()
    log.write_bytes(log.read_bytes()[:-9])  # as after a crash in the middle of a line
    again.set_params(n_threads=1).fit(table_of())
    assert len(added) == 21 + (62 - 19)
    assert_frame_equal(again.runs_.drop(TIMES), study.runs_.drop(TIMES), check_exact=True)
    assert_array_equal(again.som_.codebook_, study.som_.codebook_)
    assert not again.set_params(random_state=1)._prepare(table_of()).done


@pytest.mark.parametrize("keep", ["best", 30, "words"])
def test_the_kept_map_gives_one_or_two_classes(study, folder, keep, tmp_path):
    kept, path = Study("post", label="mood", checkpoint=folder, keep=keep, **QUICK).fit(table_of()), tmp_path / "m"
    kept.save(path)
    new = pd.DataFrame({"id": range(4), "Post": [*table_of(1, 2)["post"], " "]})
    with pytest.warns(UserWarning, match="1 row whose text is empty.*row 4"):
        placed = load(path).assign(new)
    assert placed["som_class"][:3].tolist() == list(STYLES) == kept.predict(new["Post"])[:3].tolist()
    assert placed["som_second_class"].notna().tolist() == [keep == 30] * 3 + [False]
    if keep == 30:
        assert kept.summary_["kept_accuracy"] == kept.results_["accuracy"][20]
    assert placed.loc[3, ["som_unit", "som_cluster"]].tolist() == [-1, -1]
    state = read_archive(path)
    state["attributes"]["low"] = np.zeros(3)
    write_archive(path, state)
    with pytest.raises(ModelFileError):
        load(path)


def test_texts_without_a_table(study):
    texts = pd.Series(table_of(1, 2)["post"].to_list(), [7, 5, 3])
    assert study.assign(texts)["som_class"].to_dict() == dict(zip(texts.index, STYLES, strict=True))
    with pytest.raises(ValueError, match=r"pass \[text\]"):
        study.predict(texts[7] * 9)


def test_a_file_of_one_column_keeps_its_commas_and_blank_lines(study, tmp_path):
    (tmp_path / "new.csv").write_text(f"{study._text}\nso good, so far\n\nwhy, oh why\n")
    with pytest.warns(UserWarning, match="1 row whose text is empty"):
        placed = study.assign(tmp_path / "new.csv")
    assert placed[study._text].to_list() == ["so good, so far", None, "why, oh why"]
    assert (placed["som_unit"] >= 0).to_list() == [True, False, True]


def test_two_studies_may_run_at_once_on_one_checkpoint(tmp_path):
    def runs(checkpoint):
        study = Study("post", label="mood", runs=1, n_epochs=2, sweep=False, checkpoint=checkpoint, verbose=False)
        return study.fit(table_of()).runs_.drop("seconds")

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(runs, [tmp_path] * 2)
    assert first.equals(second)
    assert first.equals(runs(tmp_path))


def test_the_command(tmp_path, run):
    file, out, words = tmp_path / "posts.csv", tmp_path / "out", tmp_path / "good.txt"
    pl.concat([table_of(), pl.DataFrame({"post": [""], "mood": ["=cheer"]})]).write_csv(file)
    words.write_text('# our own\n"garden", today\r\nrain again\n', "utf-16")
    options = ["--text", "post", "--label", "mood", "--runs", 1, "--epochs", 2, "--word-lists", f"positive={words}"]
    status, said, noted = run("study", file, *options, "--unmasked", "--out", out, "--json")
    assert status == 0
    assert "Left out 1 row whose text is empty, or only URLs and masked words: row 38." in noted
    assert json.loads(said)["chance"] == 1 / 3
    assert pl.read_csv(out / "results.csv").height == 36
    assert pl.read_csv(out / "sweep.csv")["side"].to_list() == [8, 12, 16, 20, 24, 28, 32] * 2
    attributes = load(out / "model.somatlas")._features.attributes
    assert attributes.positive == ["garden", "rain again", "today"]
    assert attributes.clean(["INTJ =cheer"])[0] == "INTJ =cheer"
    assert "the list positive has these in vain: 'rain again'." in noted
    html = re.sub(r"data:image/png[^\"]*", "", (out / "study.html").read_text(encoding="utf-8"))
    assert "&lt;b&gt;doubt" in html
    assert "no basis for judging a person" in html
    assert not re.search("<b>doubt|garden|Myers|letters", html)

    accuracy = json.loads(said)["accuracy"]
    status, said, noted = run("assign", out, file)
    assert f"right for {accuracy:.1%}, and chance is 33.3%" in noted
    assert "no basis for judging a person" in noted
    assert pl.read_csv(said.encode())["som_class"][:3].to_list() == ["'=cheer", "<b>doubt</b>", "gloom $1$"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], r"each needs 4 different ones, as none is ever repeated, but 'rare' \(1\) has fewer.*--min-class 4"),
        (["--min-class", 2, "--per-class", 13], r"each needs 13 .*'=cheer' \(12\)"),
        (["--min-class", 99], "needs from 2 to 200 classes"),
        (["--text", "psot"], "Did you mean 'post'"),
        (["--text", "mood"], "cannot be both"),
        (["--keep", 37], "keep must be"),
        (["--word-lists", "happy=a.txt"], "--word-lists takes"),
    ],
)
def test_mistakes_get_one_message_and_leave_nothing(tmp_path, run, options, message):
    pl.concat([table_of(), pl.DataFrame({"post": ["alone"], "mood": ["rare"]})]).write_csv(tmp_path / "posts.csv")
    given = ["--text", "post", "--label", "mood", "--out", tmp_path / "out", *options]
    status, _, noted = run("study", tmp_path / "posts.csv", *given)
    assert (status, noted.count("\n")) == (2, 1)
    assert re.search(message, noted)
    assert not (tmp_path / "out").exists()


def test_it_runs_on_myers_briggs_posts(data_dir, monkeypatch):
    posts = pl.read_csv(data_dir / "mbti" / "mbti_subset.csv.gz").group_by("type", maintain_order=True).head(6)
    study = Study("posts", label="type", runs=1, n_epochs=2, sweep=False).fit(posts)
    assert study.results_["tableau_score"].is_between(1, 4).all()
    assert sorted(np.ravel(study.som_.tableau())) == sorted(posts["type"].unique())
    assert (
        not study._features.attributes.clean(posts["posts"])
        .str.contains(r"(?i)\b[ie][ns][tf][jp]s?\b|https?://\S")
        .any()
    )
    monkeypatch.setattr(page.Picture, "of", lambda figure, caption: (figure, caption))
    words, (best, worst), _ = page._report_tableaux(study._results, study.results_).parts
    assert "a random tableau has 2.13" in words
    assert f"score {study.runs_['tableau_score'][:36].min():.2f}" in best[1]
    assert len(worst[0].axes[0].lines) == 24
    assert len(figures.draw_regions(study.som_).axes[0].texts) >= 8
