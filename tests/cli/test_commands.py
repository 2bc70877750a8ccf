import io
import json
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import somatlas
from somatlas import SOM, Atlas, load

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"
FILES = {"atlas.html", "rows.csv", "units.csv", "clusters.csv", "segments.sql", "model.somatlas"}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if not path.name.startswith(".")}


def places(path):
    return pl.read_csv(path, infer_schema=False).select("^som_.*$")


def test_map_writes_its_files_and_says_what_it_did(run):
    result = run("map", PENGUINS, "--label", "species", "--clusters", "3", "--shape", "8x12", "--json")
    summary = json.loads(result.out)
    assert result.status == 0
    assert contents("penguins-map").keys() == FILES
    assert (summary["rows"], summary["shape"], summary["clusters"]) == (344, [8, 12], 3)
    assert summary["features"] == pl.read_csv(PENGUINS).columns[1:]
    assert summary["label"]["score"] >= 0.95
    assert "Used (3 categories): island, year" in result.err
    written = Path("penguins-map/rows.csv").read_text().splitlines()
    assert [line.rsplit(",", 7)[0] for line in written] == PENGUINS.read_text().splitlines()


def test_the_command_is_the_atlas_and_one_seed_gives_the_same_files(run):
    assert "Open a" in run("map", PENGUINS, "--out", "a", "--threads", "2").out
    run("map", PENGUINS, "--out", "b", "--threads", "1")
    first, second = contents("a"), contents("b")
    assert all(first[name] == second[name] for name in FILES - {"model.somatlas"})
    assert pl.read_csv("a/rows.csv")["som_unit"].equals(Atlas().fit(PENGUINS).rows_["som_unit"])


def test_options_reach_the_map_and_the_columns(run):
    map_options = "--topology rectangular --wrap torus --neighborhood bubble --sigma-start 3 --sigma-end 1.5 --epochs 4"
    column_options = "--ignore species --ignore sex,island --types year=category --transforms *=log --scale none"
    weights = "--column-weights", "bill_length_mm,bill_depth_mm=2,year=0.5"
    assert run("map", PENGUINS, *map_options.split(), *column_options.split(), *weights, "--seed", "7").status == 0
    atlas = load("penguins-map/model.somatlas")
    som, columns = atlas.som_, atlas.encoder_.columns
    assert (som.topology, som.wrap, som.neighborhood, som.random_state) == ("rectangular", "torus", "bubble", 7)
    assert (som.sigma_start, som.sigma_end, len(som.history_)) == (3, 1.5, 4)
    assert [column.weight for column in columns] == [2, 2, 1, 1, 0.5]
    assert (columns[0].scaling.transform, columns[0].scaling.scale, columns[-1].kind) == ("log", 1, "category")


def test_a_spreadsheets_export_gives_the_same_map(run):
    text = PENGUINS.read_text().replace(",", ";").replace(".", ",").replace(";;", ";n/a;").replace("Biscoe", "Biscoé")
    text = "Pingüinos\n\n" + text.replace("female", "Female ", 40) + "Total;;;;;1437000;;\n"
    Path("export.csv").write_bytes(text.replace("\n", "\r\n").encode("cp1252"))
    run("map", PENGUINS)
    assert run("map", "export.csv").status == 0
    assert_frame_equal(places("export-map/rows.csv"), places("penguins-map/rows.csv"))


def test_parquet_replaces_the_csv_tables_of_an_earlier_run(run):
    run("map", PENGUINS, "--by", "sex")
    assert run("map", PENGUINS, "--format", "parquet").status == 0
    assert contents("penguins-map").keys() == {name.replace(".csv", ".parquet") for name in FILES}
    assert_frame_equal(pl.read_parquet("penguins-map/rows.parquet")[:, :8], pl.read_csv(PENGUINS))


def test_several_files_make_one_map_and_are_compared(run):
    penguins = pl.read_csv(PENGUINS)
    penguins[:100].write_csv("early.csv")
    penguins[100:].write_parquet("late.parquet")
    run("map", PENGUINS)
    assert run("map", "early.csv", "late.parquet").status == 0
    assert_frame_equal(places("early-map/rows.csv"), places("penguins-map/rows.csv"))
    assert pl.read_csv("early-map/groups.csv")[:, :2].rows() == [("early.csv", 100), ("late.parquet", 244)]
    assert "By file" in Path("early-map/atlas.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("options", [[], ["--stream"]])
def test_more_files_than_can_be_compared_are_still_mapped(run, monkeypatch, options):
    for module in ("io.tables.table", "atlas.encode.encoder"):
        monkeypatch.setattr(f"somatlas.{module}.MAX_GROUPS", 3)
    files = [f"{number}.csv" for number in range(4)]
    for file, part in zip(files, pl.read_csv(PENGUINS).iter_slices(86), strict=True):
        part.write_csv(file)
    assert run("map", *files, *options, "--out", "out").status == 0
    assert pl.read_csv("out/rows.csv")["file"].value_counts()["count"].to_list() == [86] * 4
    assert not Path("out/groups.csv").exists()
    assert "At most 3 files can be compared, and there are 4." in run("map", *files, *options, "--by", "file").err


def test_assign_writes_what_map_wrote(run):
    run("map", PENGUINS)
    expected = Path("penguins-map/rows.csv").read_text()
    assert run("assign", "penguins-map/model.somatlas", PENGUINS).out == expected
    for _ in range(2):
        assert run("assign", "penguins-map", PENGUINS, "--out", "new.csv").status == 0
    assert Path("new.csv").read_text() == expected
    run("assign", "penguins-map", PENGUINS, "--out", "new.parquet")
    assert_frame_equal(pl.read_parquet("new.parquet"), pl.read_csv(io.StringIO(expected)))


def test_nothing_of_the_users_is_overwritten(run):
    run("map", PENGUINS, "--out", "out")
    Path("out/clusters.csv").write_text("my own notes")
    Path("mine.csv").write_text("my own notes")
    before = contents("out")
    for args, cause in [
        (("map", PENGUINS, "--out", "out", "--seed", "1"), "clusters.csv has been edited"),
        (("map", "out/rows.csv", "--out", "out", "--force"), "rows.csv is an input"),
        (("map", PENGUINS, "--out", "mine.csv", "--force"), "mine.csv is a file"),
        (("assign", "out", PENGUINS, "--out", "mine.csv"), "was not written by somatlas"),
        (("assign", "out", "out/rows.csv", "--out", "out/rows.csv", "--force"), "is an input"),
        (("assign", "out", PENGUINS, "--out", "out/model.somatlas", "--force"), "is an input"),
    ]:
        result = run(*args)
        assert result.status == 2
        assert cause in result.err
    assert contents("out") == before
    assert Path("mine.csv").read_text() == "my own notes"
    assert run("map", PENGUINS, "--out", "out", "--force").status == 0


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["map", "absent.csv"], "absent.csv: No such file"),
        (["map", "."], ".eml or .mbox file in '.'"),
        (["map", PENGUINS, "--shape", "0x5"], "--shape takes rows and columns"),
        (["map", PENGUINS, "--shape", "900000x900000"], "GB"),
        (["map", PENGUINS, "--shape", "5x5", "--wrap", "torus"], "even number of rows"),
        (["map", PENGUINS, "--clusters", "many"], "--clusters takes"),
        (["map", PENGUINS, "--clusters", "999"], "fewer clusters"),
        (["map", PENGUINS, "--types", "year"], "--types takes COLUMN=VALUE"),
        (["map", PENGUINS, "--label", "kind"], "no column 'kind'"),
        (["map", PENGUINS, "--topology", "round"], "topology must be"),
        (["assign", PENGUINS, PENGUINS, "--out", "new/rows.csv"], "not a somatlas model"),
        (["assign", "m", PENGUINS, "--format", "parquet"], "needs --out"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(run, tmp_path, args, cause):
    result = run(*args)
    assert (result.status, result.out) == (2, "")
    assert cause in result.err.splitlines()[-1]
    assert result.err.count("Error") == 1
    assert not list(tmp_path.iterdir())


def test_assign_refuses_a_bare_map(run):
    SOM.from_codebook([[0.0], [1.0]], (1, 2)).save("bare.somatlas")
    assert "holds a SOM" in run("assign", "bare.somatlas", PENGUINS).err


def test_users_text_stays_text(run, monkeypatch):
    order = "\x1b]0;owned\x07"
    kinds = ["=1+1", order] * 10
    pl.DataFrame({"@name": kinds, f"size{order}": [0.5, 9.5] * 10}).write_csv("t.csv")
    results = [run("map", "t.csv"), run("map", "t.csv", "--label", "x"), run("map", f"{order}.csv")]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    results.append(run("assign", "t-map", "t.csv"))
    for result in results:
        assert "\x1b" not in result.out + result.err
        assert "\\x1b]0;owned\\x07" in result.out + result.err
    for name in ("rows", "units", "clusters"):
        cells = pl.read_csv(f"t-map/{name}.csv", has_header=False, infer_schema=False).to_numpy().ravel()
        assert "'=1+1" in cells
        assert not any(cell.startswith(("=", "@")) for cell in cells if cell)
    # The apostrophes are no obstacle to reading the rows again.
    again = pl.read_csv(io.StringIO(run("assign", "t-map", "t-map/rows.csv").out))
    assert again["som_unit"].equals(again["input_som_unit"])


@pytest.mark.parametrize("command", ["map", "assign", "tree", "relocate", "forecast", "study"])
def test_help_shows_no_python(run, command):
    shown = run(command, "--help").out
    assert shown.startswith(f"Usage: somatlas {command} ")
    assert not re.search(r"None|True|False|Path|[<>{}]", shown.replace("ordered:Low<Mid<High", ""))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "somatlas", "map", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--label COL" in done.stdout
    assert not imported & {"numpy", "polars", "numba", "sklearn", "jinja2"}


def test_every_flight_keeps_its_row(run, data_dir):
    flights = data_dir / "tables" / "nyc_flights.parquet"
    assert run("map", flights, "--shape", "10x10").status == 0
    rows = pl.read_csv("nyc_flights-map/rows.csv")
    assert_frame_equal(rows[:, :13], pl.read_parquet(flights))
    assert (rows.height, rows["som_unit"].min()) == (336_776, 0)


@pytest.mark.parametrize(
    ("options", "kind", "params"),
    [
        (
            ["--method", "online", "--neighborhood", "bubble", "--device", "cpu"],
            "OnlineSOM",
            {"neighborhood": "bubble"},
        ),
        (
            ["--method", "contradiction", "--beta", "15", "--winners", "8"],
            "ContradictionSOM",
            {"beta": 15, "n_winners": 8},
        ),
    ],
)
def test_method_chooses_the_estimator(run, options, kind, params):
    assert run("map", PENGUINS, "--shape", "6x8", *options).status == 0
    som, expected = load("penguins-map/model.somatlas").som_, getattr(somatlas, kind)((6, 8), **params)
    assert type(som) is type(expected)
    assert (som.codebook_ == Atlas(expected).fit(PENGUINS).som_.codebook_).all()
    assert run("assign", "penguins-map", PENGUINS, "--out", "again.csv").status == 0
    assert_frame_equal(places("again.csv"), places("penguins-map/rows.csv"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--beta", "3"], "--beta applies to --method contradiction, and this map's is batch"),
        (["--method", "online", "--winners", "3"], "--winners applies to --method contradiction"),
        (["--method", "online", "--device", "cuda"], "--device applies to --method batch,"),
        (["--method", "contradiction", "--neighborhood", "gaussian"], "applies to --method batch or online"),
        (["--method", "contradiction", "--beta", "0"], "beta must be"),
        (["--method", "contradiction", "--winners", "0"], "winners must be"),
        (["--method", "fast"], "'fast' is not one of"),
    ],
)
def test_an_option_of_another_method_is_refused(run, tmp_path, options, cause):
    result = run("map", PENGUINS, *options)
    assert (result.status, result.out, list(tmp_path.iterdir())) == (2, "", [])
    assert cause in result.err


@pytest.mark.parametrize(
    ("command", "option", "value"),
    [
        *(("map", option, "x") for option in ("--topology", "--wrap", "--metric", "--neighborhood", "--scale")),
        ("map", "--epochs", -1),
        ("map", "--sigma-end", -1),
        ("tree", "--rule", "x"),
    ],
)
def test_a_wrong_value_is_told_by_its_option(run, command, option, value):
    result = run(command, PENGUINS, "--clusters", 2, option, value)
    assert result.status == 2
    assert result.err.startswith(f"Error: {option} ")
