"""Spelling does not matter: the same facts, coded or saved in another way, give the same units."""

import datetime as dt
import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from somatlas import SOM, Atlas, load
from somatlas.io.streaming import pieces

N_ROWS = 90
AGREEMENT = ["Strongly disagree", "Disagree", "Neither agree nor disagree", "Agree", "Strongly agree"]
FREQUENCY = ["never", "rarely", "sometimes", "often", "always"]
DRINKS = ["Cocoa", "Coffee", "Milk", "Tea"]

# For each column, the ways to write a fact. The first is the plainest.
RATING = [
    lambda rank: rank,
    lambda rank: 99 if rank is None else rank,
    lambda rank: -9 if rank is None else float(rank),
    lambda rank: "Don't know" if rank is None else AGREEMENT[rank - 1],
    lambda rank: "N/A" if rank is None else FREQUENCY[rank - 1],
    lambda rank: "9 - Refused" if rank is None else f"{rank} - {AGREEMENT[rank - 1]}",
]
CODINGS = {
    "q1": RATING,
    "q2": RATING,
    "member": [
        int,
        bool,
        lambda yes: "Yes" if yes else "No",
        lambda yes: "Member" if yes else None,
        lambda yes: 1 + yes,
    ],
    "drinks": [
        lambda ticks: ";".join(DRINKS[j] for j in ticks),
        lambda ticks: ", ".join(DRINKS[j] for j in reversed(ticks)),
        lambda ticks: json.dumps([DRINKS[j] for j in ticks]),
        lambda ticks: ",".join(str(j + 1) for j in ticks),
    ],
    "temp": [
        lambda value: value,
        lambda value: -999.0 if value is None else value,
        lambda value: ": " if value is None else f"{value}{' p' if value > 20 else ''}",
        lambda value: "NA" if value is None else f"{value} °C".replace(".", ","),
        lambda value: "?" if value is None else f"{value}{'¹' if value > 20 else ''}",
    ],
    "rate": [lambda points: points / 100, lambda points: f"{points}%", lambda points: f"{points}{'%' * (points % 2)}"],
    "took": [
        lambda minutes: dt.timedelta(minutes=minutes),
        lambda minutes: f"{minutes // 60}:{minutes % 60:02}",
        lambda minutes: f"{minutes // 60}h {minutes % 60}m",
        lambda minutes: str(dt.timedelta(minutes=minutes)),
    ],
    "born": [
        lambda day: day,
        lambda day: f"{day:%d/%m/%y}",
        lambda day: f"{day:%d %b %Y}",
        lambda day: f"{day:%m/%d/%Y}",
    ],
}


def draw_facts(rng):
    def with_missing(values):
        return [None if i % 11 == 3 else value for i, value in enumerate(values.tolist())]

    return {
        "q1": with_missing(rng.integers(1, 6, N_ROWS)),
        "q2": with_missing(rng.integers(1, 6, N_ROWS))[::-1],
        "member": (rng.random(N_ROWS) < 0.4).tolist(),
        "drinks": [np.flatnonzero(row).tolist() for row in rng.random((N_ROWS, 4)) < 0.5],
        "temp": with_missing(rng.normal(15, 8, N_ROWS).round(1)),
        "rate": rng.integers(5, 60, N_ROWS).tolist(),
        "took": rng.integers(10, 3000, N_ROWS).tolist(),
        "born": [dt.date(1945, 1, 1) + dt.timedelta(days) for days in rng.integers(20_000, size=N_ROWS).tolist()],
    }


def as_text(frame):
    return frame.with_columns(pl.col(pl.Duration).dt.to_string("iso")).cast(pl.String)


def write_text(separator, encoding="utf-8", above=""):
    def write(frame, path):
        text = as_text(frame).write_csv(separator=separator)
        path.with_suffix(".csv").write_text(above + text, encoding)
        return path.with_suffix(".csv")

    return write


def write_parquet(frame, path):
    frame.write_parquet(path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


def write_json_lines(frame, path):
    frame.write_ndjson(path.with_suffix(".jsonl"))
    return path.with_suffix(".jsonl")


def write_three_header_rows(frame, path):
    """As Qualtrics does: the names, the questions, and identifiers in JSON."""
    above = pl.DataFrame({name: [f"What is your {name}?", json.dumps({"ImportId": name})] for name in frame.columns})
    return write_text(",")(pl.concat([above, as_text(frame)]), path)


def write_workbook(frame, path):
    frame.with_columns(as_text(frame).select("took")).write_excel(path.with_suffix(".xlsx"))
    return path.with_suffix(".xlsx")


FORMATS = [
    lambda frame, _: frame,
    lambda frame, _: pd.DataFrame(frame.to_dict(as_series=False)),
    write_text(","),
    write_text(";", "cp1252"),
    write_text("\t", "utf-16", above="Survey of members\n\n"),
    write_parquet,
    write_json_lines,
    write_three_header_rows,
    write_workbook,
]


def find_units(atlas, source):
    return atlas.fit(source).rows_["som_unit"].to_list()


@pytest.mark.parametrize("seed", range(3))
def test_one_table_gives_the_same_units_however_it_is_coded_and_saved(seed, tmp_path):
    rng = np.random.default_rng(seed)
    facts, atlas = draw_facts(rng), Atlas(som=SOM(shape=(4, 5), random_state=0), n_clusters=3)
    expected = find_units(atlas, pl.DataFrame({name: [*map(CODINGS[name][0], facts[name])] for name in facts}))
    assert len(atlas.encoder_.feature_names) == len(facts) + len(DRINKS) - 1
    for i, save in enumerate(FORMATS):
        picks = {name: int(rng.integers(len(CODINGS[name]))) for name in rng.permutation(list(facts)).tolist()}
        frame = pl.DataFrame({name: [*map(CODINGS[name][pick], facts[name])] for name, pick in picks.items()})
        source = save(frame, tmp_path / f"table{i}")
        assert find_units(atlas, source) == expected, (i, picks)
        with warnings.catch_warnings(action="ignore"):  # the notes on the cells
            assert list(atlas.assign(save(frame[:7], tmp_path / f"new{i}"))["som_unit"]) == expected[:7], (i, picks)


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_value_labels_give_the_units_of_their_codes(rng, tmp_path, suffix):
    codes = pd.DataFrame({"q": rng.choice([1, 2, 3, 4, 5, 8], N_ROWS), "member": rng.integers(1, 3, N_ROWS)})
    codes["age"] = rng.integers(18, 80, N_ROWS)
    labels = {"q": dict(enumerate(AGREEMENT, 1)) | {8: "Don't know"}, "member": {1: "No", 2: "Yes"}}
    write = pyreadstat.write_sav if suffix == "sav" else pyreadstat.write_dta
    write(codes, tmp_path / f"t.{suffix}", variable_value_labels=labels)
    atlas = Atlas(som=SOM(shape=(4, 5), random_state=0), n_clusters=3)
    assert find_units(atlas, tmp_path / f"t.{suffix}") == find_units(atlas.set_params(missing="q=8"), codes)


def test_a_streamed_table_is_read_as_a_whole_one(rng, run, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 600)
    facts = draw_facts(rng)
    picks = {"q1": 1, "q2": 3, "member": 3, "drinks": 3, "temp": 2, "rate": 2, "took": 1, "born": 1}
    pl.DataFrame({name: [*map(CODINGS[name][pick], facts[name])] for name, pick in picks.items()}).write_csv("t.csv")
    assert run("map", "t.csv", "--stream", "--shape", "4x5", "--missing", "-7", "--out", "m").status == 0
    whole, streamed = (run("assign", "m", "t.csv", way) for way in ("--no-stream", "--stream"))
    units = [
        pl.read_csv(source)["som_unit"].to_list()
        for source in ("m/rows.csv", whole.out.encode(), streamed.out.encode())
    ]
    assert units[0] == units[1] == units[2]
    assert sorted(whole.err.splitlines()) == sorted(streamed.err.splitlines())
    assert load("m/model.somatlas").encoder_ == Atlas(missing=-7).fit("t.csv").encoder_
