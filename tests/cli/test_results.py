"""What a run's files hold, and which earlier ones they replace."""

import base64
import gzip
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from somatlas import Atlas, TreeAtlas
from somatlas.cli.options import parse_settings

ACCOUNTS = Path(__file__).parents[1] / "atlas" / "cases" / "ignored-column.csv"
COMMANDS = {
    "map": ["map"],
    "stream": ["map", "--stream"],
    "tree": ["tree", "--clusters", "2"],
    "documents": ["map", "--text", "remark"],
}


def read_page(folder="out"):
    """All of a page's text, with its packed blocks unpacked."""
    page = next(Path(folder).glob("*.html")).read_text(encoding="utf-8")
    blocks = re.findall(r"H4sI[A-Za-z0-9+/=]+", page)
    return page + "".join(gzip.decompress(base64.b64decode(block)).decode(errors="ignore") for block in blocks)


@pytest.fixture
def accounts(run):
    frame = pl.read_csv(ACCOUNTS)
    remarks = np.resize(
        ["late parcel and broken box", "kind staff and fine coffee", "high price of coffee"], len(frame)
    )
    frame = frame.with_columns(remark=remarks, ward=np.resize(["secretnorth", "secretsouth"], len(frame)))
    frame.write_csv("t.csv")
    return frame["account"].cast(pl.String).to_list()


@pytest.mark.parametrize("name", COMMANDS)
def test_an_ignored_column_is_in_no_page_and_a_shown_one_is(run, accounts, name):
    result = run(*COMMANDS[name], "t.csv", "--out", "out", "--ignore", "account", "--show", "ward")
    page = read_page()
    assert not any(account in page for account in accounts)
    assert "secretnorth" in page
    assert pl.read_csv("out/rows.csv")["account"].cast(pl.String).to_list() == accounts
    assert "ward" not in pl.read_csv("out/clusters.csv").columns
    holds = result.out.splitlines()[-2]
    assert re.fullmatch(r"The page holds all 200 \w+, with \d columns: .*ward\. It leaves out account\.", holds)


@pytest.mark.parametrize("name", COMMANDS)
@pytest.mark.parametrize("options", [["--label", "ward"], ["--by", "ward"], ["--by", "ward", "--no-rows"]])
def test_ignoring_wins_over_a_columns_other_role(run, accounts, name, options):
    result = run(*COMMANDS[name], "t.csv", "--out", "out", "--ignore", "account,ward", "--json", *options)
    assert "secret" not in read_page()
    assert json.loads(result.out)["page"].startswith(
        "The page holds no" if "--no-rows" in options else "The page holds all"
    )


def test_another_file_of_the_same_stem_does_not_replace_the_results(run, rng):
    for path in ("a/data.csv", "b/data.csv", "a/data.tsv"):
        Path(path).parent.mkdir(exist_ok=True)
        pl.DataFrame(rng.normal(size=(30, 2))).write_csv(path)
    assert run("map", "a/data.csv").status == run("map", Path("b/../a/data.csv").resolve(), "--seed", "1").status == 0
    before = Path("data-map/rows.csv").read_bytes()
    for other in ("b/data.csv", "a/data.tsv"):
        result = run("map", other)
        assert (result.status, Path("data-map/rows.csv").read_bytes()) == (2, before)
        assert f"results of another file, {Path('a/data.csv')}. Choose another --out, or pass --force" in result.err
    assert run("assign", "data-map", "b/data.csv", "--out", "data-map/new.csv").status == 0
    assert run("map", "b/data.csv").status == 2
    assert run("map", "b/data.csv", "--force").status == run("map", "b/data.csv").status == 0
    assert run("map", "a/data.csv", "--out", "data-map").status == 0


@pytest.mark.parametrize("model", [Atlas(), TreeAtlas(2)], ids=["map", "tree"])
def test_a_pandas_index_is_kept_in_the_results_and_out_of_the_page(rng, unpack, model):
    index = pd.MultiIndex.from_arrays([[f"secret{i}" for i in range(40)], [7] * 40], names=["who", "wave"])
    frame = pd.DataFrame(rng.normal(size=(40, 2)), index, ["a", "b"])
    model.fit(frame)
    assert model.rows_.columns[:5] == ["who", "wave", "a", "b", "som_unit"]
    assert model.rows_.select("who", "wave").rows() == index.tolist()
    assert model.assign(frame).index.equals(index)
    assert model.summary_["features"] == ["a", "b"]
    assert "secret" not in json.dumps(unpack(model.to_html()))


@pytest.mark.parametrize(
    ("entry", "settings"),
    [
        ("a=number,b,c=yes/no", {"a": "number", "b,c": "yes/no"}),
        ("cut=ordered:Fair<Good,a=set", {"cut": "ordered:Fair<Good", "a": "set"}),
        ("a=date,pay=ordered:<1,000<1,000-5,000<>=5,000", {"a": "date", "pay": "ordered:<1,000<1,000-5,000<>=5,000"}),
        ("a=ordered:No<Yes, a bit<Yes,b=ordered:x<y", {"a": "ordered:No<Yes, a bit<Yes", "b": "ordered:x<y"}),
    ],
)
def test_the_levels_of_an_order_may_hold_commas(entry, settings):
    assert parse_settings([entry], "--types") == settings


def make_survey(rng, n=300):
    """An export with 300 columns of many kinds, and three kinds of respondent."""
    group = rng.integers(3, size=n)
    scale = np.array(["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"])
    drinks = np.array(["Tea;Coffee", "Coffee", "Juice;Tea", "Juice"])
    kinds = [
        lambda j, shift: scale[shift + rng.integers(3, size=n)],
        lambda j, shift: np.where(rng.random(n) < 0.05, 99, 1 + shift + rng.integers(3, size=n)),
        lambda j, shift: np.where(rng.random(n) < 0.1 + 0.4 * shift, "Yes", "No"),
        lambda j, shift: np.char.add("brand ", (shift + rng.integers(2 + j // 6, size=n)).astype(str)),
        lambda j, shift: drinks[shift + rng.integers(2, size=n)],
        lambda j, shift: [f"{hours}:{rng.integers(60):02}:00" for hours in 20 + 9 * shift],
    ]
    return pl.DataFrame({f"q{j}": kinds[j % 6](j, (group + j // 6) % 3) for j in range(300)})


@pytest.mark.parametrize("name", ["map", "stream", "tree"])
def test_a_wide_survey_prints_a_screenful_and_describes_every_kind(run, rng, name):
    make_survey(rng).write_csv("t.csv")
    result = run(*COMMANDS[name], "t.csv", "--out", "out", "--clusters", "3", "--missing", "-999", "--skip-rows", "0")
    assert result.status == 0, result.err
    assert sum(len(line) // 120 + 1 for line in (result.err + result.out).splitlines()) <= 40
    rows, clusters = (
        pl.read_csv("out/rows.csv").filter(som_cluster=0),
        pl.read_csv("out/clusters.csv").row(0, named=True),
    )
    ranks = rows["q0"].replace_strict(
        ["Strongly disagree", "Disagree", "Neutral", "Agree", "Strongly agree"], [1, 2, 3, 4, 5]
    )
    assert (clusters["q0"], clusters["q0_median"]) == pytest.approx((ranks.mean(), ranks.median()))
    assert clusters["q1"] == pytest.approx(rows.filter(pl.col("q1") != 99)["q1"].mean())
    assert clusters["q2_share"] == pytest.approx((rows["q2"] == clusters["q2"]).mean())
    assert clusters["q4=Tea"] == pytest.approx(rows["q4"].str.contains("Tea").mean())
    assert clusters["q5_median"][:2] == rows["q5"][0][:2]
    assert run("assign", "out", "t.csv").out == Path("out/rows.csv").read_text()


def test_assign_reads_a_file_by_the_stored_layout(run, rng):
    rows = pl.DataFrame(rng.normal(size=(30, 2)), ["a", "b"]).write_csv()
    Path("t.csv").write_text("x,y\n1,2\n" + rows)
    assert run("map", "t.csv", "--skip-rows", "2").status == 0
    for way in ("--stream", "--no-stream"):
        assert run("assign", "t-map", "t.csv", way).out == Path("t-map/rows.csv").read_text()


def test_without_rows_a_rare_option_of_a_set_is_not_named(run, rng):
    drinks = ["Tea;Secretbrew"] * 3 + [*rng.choice(["Tea;Coffee", "Coffee", "Juice;Tea", "Juice"], 200)]
    pl.DataFrame({"drinks": drinks, "x": rng.normal(size=203)}).write_csv("t.csv")
    for name in ("map", "tree"):
        assert run(*COMMANDS[name], "t.csv", "--out", "out", "--no-rows", "--types", "drinks=set").status == 0
        assert "drinks=Tea" in read_page()
        assert "Secretbrew" not in read_page()


def test_free_text_that_is_left_out_leads_to_the_option_for_documents(run, rng):
    words = ["wheat", "barley", "crop", "crude", "barrel", "tanker", "shark", "whale", "reef"]
    frame = pl.DataFrame({"the story": [" ".join(rng.choice(words, 12)) for _ in range(60)], "x": rng.normal(size=60)})
    frame.write_csv("t.csv")
    assert 'as documents, pass --text "the story".' in run("map", "t.csv").err
    assert "pass --text" not in run("map", "t.csv", "--ignore", "the story").err
    assert "name its column with somatlas map --text" in run("map", "t.csv", "--ignore", "x").err


@pytest.mark.parametrize(
    ("stem", "title"),
    [
        ("t", "t0.csv, t1.csv, t2.csv and 1 more"),
        ("LT52240631988227CUB02_B", "LT52240631988227CUB02_B0.csv and 3 more"),
    ],
)
def test_the_title_of_several_files_is_short(run, rng, stem, title):
    names = [f"{stem}{number}.csv" for number in range(4)]
    for name in names:
        pl.DataFrame(rng.normal(size=(10, 2))).write_csv(name)
    run("map", *names, "--out", "out")
    assert f"<h1>{title}</h1>" in read_page()


@pytest.mark.parametrize("command", [["map"], ["tree", "--clusters", 2]])
def test_a_table_too_wide_for_a_workbook_is_refused_before_the_fit(run, monkeypatch, command):
    monkeypatch.setattr("somatlas.io.output.excel._MAX_COLUMNS", 3)
    Path("constant.csv").write_text("a,b,c,d\n" + "1,1,1,1\n" * 5)  # which a fit would refuse for another reason
    result = run(*command, "constant.csv", "--format", "xlsx")
    assert (result.status, "at most 3 columns, and the table of rows has 4" in result.err) == (2, True)
