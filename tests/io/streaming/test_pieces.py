"""A file that is read in pieces is the table that it is when read whole."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from somatlas.io.read import read_table
from somatlas.io.streaming import large, pieces
from somatlas.io.streaming.large import LargeTable, is_large
from somatlas.io.streaming.spool import Spool, SpooledArray

LINES = [f"{i},{i * 0.37:.2f},{'abc'[i % 3]}" for i in range(1500)]


def text(lines=LINES, changes=(), top="n,x,kind\n", bottom=""):
    return top + "".join(dict(changes).get(i, line) + "\n" for i, line in enumerate(lines)) + bottom


QUOTED = [f'{i},"{i} \n\n""so"", on\r\n",5" disk' for i in range(1500)]
RECORDS = [json.dumps({"n": i} | {"late": {"key": "x"}} if i == 1400 else {"n": i}) for i in range(1500)]
FILES = {
    "plain": text(),
    "no last line end": text()[:-1],
    "no header": text(top=""),
    "title, units, totals, notes": text(top="Survey\n\nn,x,kind\n(s),(kg),\n", bottom="Total,9,\n\nSource: us\n\n"),
    "total as a category": text(changes={3: "total,1,a", 1499: "total,2,a"}),
    "rows to skip": text(changes={i: ["", ",,", "n,x,kind", "7"][i % 4] for i in range(300, 1400, 33)}),
    "a long run of blank lines": text(changes={700: "\n" * 3000}, bottom="\n" * 3000),
    "a nameless column that fills late": text([f"{line}," for line in LINES], {1300: "1,2,a,b"}, "n,x,kind,\n"),
    "spare separators": text(changes={900: "1,2,a,,,"}),
    "semicolons": text().replace(",", ";").replace(".", ","),
    "spaces": text().replace(",", "  "),
    "crlf": text().replace("\n", "\r\n"),
    "cr": text().replace("\n", "\r"),
    "quoted line breaks": text(QUOTED),
    "a cell longer than a piece": text(changes={800: '1,2,"' + "long\n" * 500 + '"'}),
    "all quoted": text(['"' + line.replace(",", '","') + '"' for line in LINES], {1000: '"1","","a,b"'}),
    "utf-8 late": text(changes={1200: "1,2,São Paulo"}),
    "cp1252 late": text(changes={1200: "1,2,São Paulo"}).encode("cp1252"),
    "utf-8 with a mark": text(changes=dict.fromkeys(range(1500), "1,2,東京")).encode("utf-8-sig"),
    "utf-16": text(changes={1200: "1,2,São Paulo"}).encode("utf-16"),
    "gzip": gzip.compress(text().encode()),
    "json lines": text(RECORDS, {5: ""}, top=""),
}
FAULTS = {
    "too many cells": text(changes={1234: "1,2,a,b"}),
    "an open quote": text(changes={1234: '1,2,"a'}),
    "a quote closed in another row": text(changes={634: '1,2,"a', 1234: '1,2,"a"'}),
    "bad json": text(RECORDS, {1234: "{"}, top=""),
    "cut gzip": gzip.compress(text().encode())[:-200],
    "empty": "",
    "blank": "\n \n",
    "only a header": "n,x,kind\n",
}


@pytest.fixture
def spool(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1024)
    monkeypatch.setattr(pieces, "PIECE_CELLS", 1)
    with Spool(tmp_path) as spool:
        yield spool


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def assert_read_alike(paths, spool, **reading):
    whole, table = read_table(paths, **reading), LargeTable(paths, spool, **reading)
    found = list(table.each(lambda piece, _: piece))
    assert len(found) > 1
    assert_frame_equal(pl.concat([piece.frame for piece in found]), whole.frame)
    places = [piece.place(row) for piece in found for row in range(piece.frame.height)]
    assert places == [whole.place(row) for row in range(table.height)]
    assert sorted(table.heading.notes) == sorted(whole.notes)
    for name in ("typed", "decimal", "grouping_points", "file_column"):
        assert getattr(table.heading, name) == getattr(whole, name)
    return whole


@pytest.mark.parametrize("name", FILES)
def test_text_reads_the_same_in_pieces(name, tmp_path, spool):
    assert assert_read_alike([saved(tmp_path / "t.csv", FILES[name])], spool).frame.height > 1450


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_gets_the_same_message_in_pieces(name, tmp_path, spool):
    path = saved(tmp_path / "t.csv", FAULTS[name])
    with pytest.raises(ValueError, match="Cannot read") as whole:
        read_table(path)
    with pytest.raises(ValueError, match="Cannot read") as parts:
        LargeTable([path], spool)
    assert str(parts.value) == str(whole.value)


def test_a_header_below_the_first_pieces_can_be_named(tmp_path, spool):
    path = saved(tmp_path / "t.csv", text(top="remark,here\n" * 700 + "n,x,kind\n"))
    assert assert_read_alike([path], spool, header_row=701).frame.shape == (1500, 3)


def test_files_of_any_format_and_order_of_columns_are_stacked(tmp_path, spool):
    frame = pl.DataFrame({"n": range(900), "x": np.arange(900) / 4})
    frame.write_parquet(tmp_path / "a.parquet")
    frame.select(X="x", n=pl.col("n") / 2).write_parquet(tmp_path / "b.parquet")
    frame.write_csv(tmp_path / "c.csv")
    frame.write_excel(tmp_path / "d.xlsx")
    paths = sorted(tmp_path.glob("?.*"))
    assert assert_read_alike(paths[:2], spool).frame.dtypes == [pl.Float64, pl.Float64, pl.String]
    assert assert_read_alike(paths, spool).frame.shape == (3600, 3)


def test_arrays_and_folders_of_parquet_are_tables(tmp_path, spool, rng):
    rows = rng.normal(size=(1000, 2))
    np.save(tmp_path / "a.npy", np.asfortranarray(rows).astype(">f8"))
    np.testing.assert_array_equal(assert_read_alike([tmp_path / "a.npy"], spool).frame.to_numpy(), rows)
    np.save(tmp_path / "b.npy", np.rec.fromarrays(rows.T, names="p,q"))
    assert assert_read_alike([tmp_path / "b.npy"], spool).frame.columns == ["p", "q"]
    frame = pl.DataFrame({"x": rows[:, 0], "year": np.repeat([2023, 2024], 500)})
    for (year,), part in frame.group_by("year"):
        part.drop("year").write_parquet(tmp_path / "parts" / f"year={year}" / "0.parquet", mkdir=True)
    assert_frame_equal(assert_read_alike([tmp_path / "parts"], spool).frame, frame)
    for bad in (np.zeros((2, 2, 2)), np.array([{}], object)):
        np.save(tmp_path / "c.npy", bad)
        with pytest.raises(ValueError, match=r"rows and columns|Python objects"):
            LargeTable([tmp_path / "c.npy"], spool)


def test_a_sample_has_every_rare_cell_and_stands_for_all_rows(tmp_path, spool, monkeypatch):
    monkeypatch.setattr(large, "SAMPLE_ROWS", 300)
    monkeypatch.setattr(large, "MOST_DISTINCT", 100)
    path = saved(tmp_path / "t.csv", text(changes={i: f"{i},1,rare {i}" for i in (7, 801, 1499)}))
    sample, whole = LargeTable([path], spool).sample(), read_table(path).frame
    assert sample.frame.height < 310
    assert set(sample.frame["kind"]) == set(whole["kind"])
    assert_frame_equal(sample.frame, whole[sample.part.indices])
    assert sample.copies.sum() == pytest.approx(1500)
    assert sample.count(sample.frame["kind"].str.starts_with("rare").to_numpy()) == 3


def test_a_sample_finds_rare_cells_of_any_type_beside_columns_that_have_too_many(tmp_path, spool, monkeypatch):
    monkeypatch.setattr(large, "SAMPLE_ROWS", 100)
    monkeypatch.setattr(large, "MOST_DISTINCT", 50)
    kinds = pl.Int8, pl.Float32, pl.Boolean, pl.Date, pl.Decimal(9, 2), pl.Categorical
    rare = [pl.Series(f"^{j}$", np.arange(4000) == 500 * j + 7).cast(pl.Int32) for j in range(len(kinds))]
    rare = [
        own.cast(pl.String if kind == pl.Categorical else kind).cast(kind)
        for own, kind in zip(rare, kinds, strict=True)
    ]
    others = pl.Series("n", range(4000)), pl.Series("list", [[1]] * 4000), pl.Series("none", [None] * 4000)
    pl.DataFrame([*rare, *others]).write_parquet(tmp_path / "all.parquet")
    pl.DataFrame(others[:1]).write_parquet(tmp_path / "n.parquet")
    sample = LargeTable([tmp_path / "all.parquet"], spool).sample()
    assert {500 * j + 7 for j in range(len(kinds))} <= set(sample.frame["n"])
    assert sample.part.varied == LargeTable([tmp_path / "n.parquet"], spool).sample().part.varied == {"n"}


def test_distinct_cells_are_not_regrouped_for_each_piece(tmp_path, spool, monkeypatch):
    rows = np.arange(40_000)[:, None] % [5000, 5001, 40_000]
    np.save(tmp_path / "t.npy", rows)
    table, grouped, group_by = LargeTable([tmp_path / "t.npy"], spool), [], pl.DataFrame.group_by
    monkeypatch.setattr(pl.DataFrame, "group_by", lambda frame, key: grouped.append(len(frame)) or group_by(frame, key))
    distinct, varied, _ = table._count_distinct_cells()
    assert (varied, distinct[0].height, distinct[0]["count"].sum(), distinct[2].height) == ({2}, 5000, 40_000, 3)
    assert len([*table._pieces()]) > 40
    assert sum(grouped) < 4 * rows.size


def test_a_table_is_large_by_its_unpacked_size(tmp_path, monkeypatch):
    monkeypatch.setattr(large, "LARGE_BYTES", 500_000)
    for n_rows in (1000, 150_000):
        frame = pl.DataFrame({"a": np.arange(n_rows) % 100, "b": 1})
        frame.write_parquet(tmp_path / "t.parquet")
        np.save(tmp_path / "t.npy", frame.to_numpy())
        saved(tmp_path / "t.csv", frame.write_csv())
        saved(tmp_path / "t.csv.gz", gzip.compress(frame.write_csv().encode()))
        assert [is_large([path]) for path in tmp_path.iterdir()] == [n_rows > 1000] * 4


def test_a_spooled_array_reads_back_any_stretch(spool, rng):
    whole, array = rng.random(100), SpooledArray(spool)
    for part in np.split(whole, [1, 40, 41, 77]):
        array.append(part)
        spool.append(b"between")
    for start, stop in np.sort(rng.integers(0, 101, (50, 2))):
        np.testing.assert_array_equal(array.read(start, stop), whole[start:stop])
    np.testing.assert_array_equal(array.take(np.array([0, 40, 76, 99])), whole[[0, 40, 76, 99]])
