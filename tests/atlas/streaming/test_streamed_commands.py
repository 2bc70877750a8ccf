"""`somatlas map` and `assign` on a table that is streamed, against the same table in memory."""

import errno
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from somatlas import load
from somatlas._core.data.engines import remote as sending
from somatlas.atlas.edits import MapEdits, make_key
from somatlas.estimators.checkpoint import Checkpoint
from somatlas.io.streaming import large

N = 3000
MAP = "--shape", "6x7", "--clusters", "3", "--json"
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and limits")


def changed(cells, changes):
    return [changes.get(i, cell) for i, cell in enumerate(cells)]


@pytest.fixture
def table(run, rng):
    """Three groups, in columns whose pieces would each be read in another way on their own."""
    kind, late = rng.integers(3, size=N), np.arange(N) >= 2300
    columns = {
        "n": np.arange(1, N + 1),
        "x": changed([f"{v:.3f}" for v in 5 * kind + rng.normal(size=N)], {9: "oops", 2000: "", 2900: "what"}),
        "y": changed([f"{v:.2f}" for v in 5 * (kind == 1) + rng.normal(size=N)], {2777: "987654"}),
        "price": [f"1,{i % 900 + 100}" if late[i] else f"{i % 13},5" for i in range(N)],
        "day": [f"{1 + i % 12 if late[i] else 13 + i % 15}/{1 + i % 11}/2024" for i in range(N)],
        "mass": [f"{i % 50}.5 kg" if late[i] else f"{i % 50}.5" for i in range(N)],
        "turns": [f"{i % 4}" if i < 600 else "abc"[i % 3] for i in range(N)],
        "colour": changed([["red", "Green", "blue"][k] for k in kind], {5: "green", 2950: "mauve"}),
        "flag": changed(["0"] * N, {2222: "1"}),
        "same": ["k"] * N,
        "remark": [f'=row {i}, which is\n"new" and of some length' for i in range(N)],
        "kind": changed([f"k{k}" for k in kind], {2999: "k9", 4: ""}),
        "site": changed([f"s{i % 4}" for i in range(N)], {2998: "s9"}),
        "w": np.where(np.arange(N) < 900, 0, 1 + kind),
    }
    frame = pl.DataFrame(columns)
    blank = pl.int_range(N).is_in([77, 2500])
    frame = frame.with_columns(pl.when(~blank).then(pl.col(frame.columns[1:9])))
    frame.write_csv("t.csv")
    return frame


@pytest.fixture
def numbers(run, rng):
    pl.DataFrame(rng.normal(size=(N, 8)) + 4 * rng.integers(3, size=(N, 1))).write_csv("n.csv")
    return "n.csv"


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.csv")}


def mapped(run, *args):
    result = run("map", *args, *MAP)
    assert result.status == 0, result.err
    return json.loads(result.out), [line for line in result.err.splitlines() if "compiling kernels" not in line]


@pytest.mark.parametrize("weight", [(), ("--weight", "w")])
def test_a_streamed_map_treats_columns_alike_and_counts_every_row(run, table, weight):
    options = "t.csv", "--label", "kind", "--by", "site", *weight
    (summary, said), (whole, expected) = (
        mapped(run, *options, f"--{way}", "--out", way) for way in ("stream", "no-stream")
    )
    (extra,) = set(said) - set(expected)
    assert extra.startswith("Streamed 3,000 rows")
    assert sorted(said) == sorted([*expected, extra])
    assert summary["quantization_error"] == pytest.approx(whole["quantization_error"], rel=0.1)
    assert load("stream/model.somatlas").feature_names_ == load("no-stream/model.somatlas").feature_names_
    texts = [pl.read_csv(f"{way}/rows.csv", infer_schema=False) for way in ("stream", "no-stream")]
    assert texts[0].columns == texts[1].columns
    assert_frame_equal(*(rows.select(table.columns) for rows in texts))

    rows, units, clusters, groups = (
        pl.read_csv(f"stream/{name}.csv", infer_schema_length=None) for name in ("rows", "units", "clusters", "groups")
    )
    rows = rows.with_columns(w=pl.col("w") if weight else 1)
    placed = rows.filter(pl.col("som_unit") >= 0)
    assert (summary["rows"], summary["unplaced_rows"]) == (N, N - placed.height)
    assert units["som_hits"].to_list() == np.bincount(placed["som_unit"], minlength=42).tolist()
    assert clusters["size"].to_list() == np.bincount(placed["som_cluster"]).tolist()
    assert clusters["share"].to_numpy() == pytest.approx(
        np.bincount(placed["som_cluster"], placed["w"]) / placed["w"].sum()
    )
    assert clusters.columns == pl.read_csv("no-stream/clusters.csv").columns
    assert summary["quantization_error"] == pytest.approx(np.average(placed["som_distance"], weights=placed["w"]))
    assert dict(groups.select("site", "size").rows()) == dict(rows["site"].value_counts().rows())
    first = placed.filter(site="s0")
    assert groups["cluster_1"][0] == pytest.approx(first.filter(som_cluster=1)["w"].sum() / first["w"].sum())
    classes = placed.filter(pl.col("kind") != "").group_by("som_cluster", "kind").agg(pl.col("w").sum())
    purity = classes.group_by("som_cluster").max()["w"].sum() / classes["w"].sum()
    assert summary["label"]["score"] == pytest.approx(purity)

    # The saved model puts every row where the run did, whichever way it reads them.
    streamed, plain = (run("assign", "stream", "t.csv", way) for way in ("--stream", "--no-stream"))
    assert streamed.out.encode() == plain.out.encode() == Path("stream/rows.csv").read_bytes()
    assert sorted(streamed.err.splitlines()) == sorted(plain.err.splitlines())


def test_parquet_gets_the_types_of_the_whole_table(run, table):
    table.with_columns(extra=pl.Series(changed([str(i) for i in range(N)], {2900: "0.5"}))).write_csv("t.csv")
    mapped(run, "t.csv", "--stream", "--format", "parquet")
    assert run("assign", "t-map", "t.csv", "--no-stream", "--out", "plain.parquet").status == 0
    assert_frame_equal(rows := pl.read_parquet("t-map/rows.parquet"), pl.read_parquet("plain.parquet"))
    assert [rows.schema[name] for name in ("n", "extra", "turns")] == [pl.Int64, pl.Float64, pl.String]


def test_a_large_table_streams_by_itself_and_any_format_gives_one_map(run, numbers, monkeypatch):
    monkeypatch.setattr(large, "LARGE_BYTES", 5000)
    frame = pl.read_csv(numbers).rename(lambda name: f"column_{int(name[-1]) + 1}")
    frame.write_csv("a.csv")
    np.save("a.npy", frame.to_numpy())
    for i, part in enumerate(frame.iter_slices(250)):
        part.write_parquet(f"parts/part.{i}.parquet", mkdir=True)
    for source in ("a.csv", "a.npy", "parts"):
        assert mapped(run, source, "--out", f"{source}-map")[1][-1].startswith("Streamed")
    assert files("a.csv-map") == files("a.npy-map") == files("parts-map")
    for way in (["--no-stream"], ["--method", "online", "--epochs", "1"]):
        assert not mapped(run, "a.csv", *way)[1][-1].startswith("Streamed")
    assert mapped(run, "a.csv", "parts", "--out", "both")[0]["rows"] == 2 * N
    assert pl.read_csv("both/groups.csv").select("file", "size").rows() == [("a.csv", N), ("parts", N)]


def test_a_tree_places_a_stream_as_it_does_the_whole(run, numbers):
    assert run("tree", numbers, "--clusters", "3", "--out", "tree").status == 0
    streamed, plain = (run("assign", "tree", numbers, way) for way in ("--stream", "--no-stream"))
    assert (streamed, streamed.out.count("\n")) == (plain, N + 1)


def test_edits_and_a_page_without_rows(run, table):
    mapped(run, "t.csv", "--stream", "--by", "site")
    atlas = load("t-map/model.somatlas")
    key = make_key(
        atlas.summary_["features"], atlas.units_["som_hits"].to_numpy(), atlas.clustering_.unit_labels_, True
    )
    Path("edits.json").write_text(json.dumps(MapEdits(key, ((0, 2), (1,)), ("both", "")).to_dict()))
    mapped(run, "t.csv", "--stream", "--by", "site", "--edits", "edits.json", "--no-rows", "--out", "edited")
    before, after = (pl.read_csv(f"{folder}/rows.csv", infer_schema=False) for folder in ("t-map", "edited"))
    assert after["som_cluster"].equals(before["som_cluster"].replace("2", "0"))
    assert (after["som_cluster_name"] == "both").sum() == (after["som_cluster"] == "0").sum()
    assert "Holds no rows" in Path("edited/atlas.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("command", ["map", "assign", "assign to parquet"])
def test_a_fault_in_a_late_row_is_named_and_leaves_nothing(run, numbers, command):
    mapped(run, numbers)
    lines = Path(numbers).read_text().splitlines()
    Path("bad.csv").write_text("\n".join(changed(lines, {2801: "inf" + ",1" * 7})))
    before = sorted(Path().rglob("*"))
    words = ["map"] if command == "map" else ["assign", "n-map"]
    result = run(*words, "bad.csv", "--stream", "--out", "new/" + command.replace(" ", "."))
    assert (result.status, sorted(Path().rglob("*"))) == (2, before)
    assert "infinity in row 2802" in result.err


@posix
@pytest.mark.parametrize(
    ("room", "options", "words"),
    [(50_000, [], "--scratch"), (10**7, [], "Cannot write"), (10**7, ["--format", "parquet"], "Cannot write")],
)
def test_a_full_disk_is_named_and_leaves_nothing(run, numbers, room, options, words, monkeypatch):
    import resource

    from somatlas.atlas.streaming.writer import RowWriter

    def limit(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))

    def write(*args, write=RowWriter.write, **options):
        limit(50_000)
        write(*args, **options)

    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    mapped(run, numbers, "--stream")
    before = sorted(Path().rglob("*")), files("n-map")
    monkeypatch.setattr(RowWriter, "write", write)
    try:
        limit(room)
        result = run("map", numbers, "--stream", *MAP, "--seed", "1", *options)
    finally:
        limit(usual[0])
    assert (result.status, len(result.err.splitlines())) == (2, 1)
    assert words in result.err
    assert os.strerror(errno.EFBIG) in result.err
    assert (sorted(Path().rglob("*")), files("n-map")) == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--stream", "--method", "online"], "--method online must all be in memory"),
        (["--stream", "--text", "column_0"], "Documents must all be in memory"),
        (["--no-stream", "--scheduler", "127.0.0.1:1"], "does not go with --no-stream"),
        (["--scheduler", "8786"], "an address with its port"),
        (["--stream", "--scratch", "nowhere"], "No such file or directory"),
        (["--checkpoint", "nowhere/progress"], "its folder does not exist"),
        (["--checkpoint", "n.csv"], "n.csv"),
    ],
)
def test_what_cannot_be_done_is_refused(run, numbers, options, words):
    before = files(".")
    result = run("map", numbers, *options)
    assert (result.status, os.listdir(), files(".")) == (2, ["n.csv"], before)
    assert words in result.err


def test_a_missing_extra_is_named(run, numbers, monkeypatch):
    monkeypatch.delitem(sys.modules, "somatlas._core.data.engines.remote")
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = run("map", numbers, "--scheduler", "127.0.0.1:1")
    assert result.status == 2
    assert "pip install '.[dask]'" in result.err


@pytest.mark.parametrize("listening", [False, True])
def test_a_scheduler_that_does_not_answer_is_named(run, numbers, listening, monkeypatch):
    monkeypatch.setattr(sending, "CONNECT_SECONDS", 0.3)
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        if listening:
            own.listen()
        result = run("map", numbers, "--scheduler", address := f"tcp://127.0.0.1:{own.getsockname()[1]}")
    assert (result.status, os.listdir(), len(result.err.splitlines())) == (2, ["n.csv"], 1)
    assert f"No Dask scheduler answers at {address}" in result.err


@posix
def test_a_cluster_gives_the_same_map_even_if_a_worker_dies(run, table, client, monkeypatch):
    options, address = ("t.csv", "--weight", "w", "--epochs", "3"), client.scheduler.address
    mapped(run, *options, "--stream", "--out", "here")
    mapped(run, *options, "--scheduler", address, "--out", "there")
    ours, theirs = (load(f"{folder}/model.somatlas").som_.codebook_ for folder in ("here", "there"))
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
    assert address not in Path("there/atlas.html").read_text(encoding="utf-8")

    passes, victim = [], min(client.run(os.getpid).values())

    def fold(self, work, fold=sending.SentChunks.sum_chunks):
        def deadly(chunk, sums):
            if os.getpid() == victim:
                os.kill(victim, 9)
            return work(chunk, sums)

        passes.append(work)
        return fold(self, deadly if len(passes) == 2 else work)

    monkeypatch.setattr(sending.SentChunks, "sum_chunks", fold)
    mapped(run, *options, "--scheduler", address, "--out", "disturbed")
    assert victim not in client.run(os.getpid).values()
    assert files("disturbed") == files("there")


def test_a_contradiction_map_streams_too(run, numbers, client):
    options = numbers, "--method", "contradiction", "--epochs", "3"
    ways = ["--no-stream"], ["--stream"], ["--scheduler", client.scheduler.address]
    whole, here, there = (mapped(run, *options, *way)[0]["quantization_error"] for way in ways)
    assert here == pytest.approx(whole, rel=0.05)
    assert there == pytest.approx(here, rel=1e-4)


def test_a_worker_with_other_sources_is_named(run, numbers, client, monkeypatch):
    monkeypatch.setattr("somatlas._core.data.engines.release.digest_package", lambda: "edited")
    result = run("map", numbers, "--scheduler", client.scheduler.address)
    assert (result.status, os.listdir()) == (2, ["n.csv"])
    assert "The worker at tcp://127.0.0.1" in result.err
    assert "(source edited) there" in result.err


def test_an_adaptive_cluster_is_woken_for_the_check_and_again_for_the_rows(run, numbers, monkeypatch):
    from distributed import LocalCluster

    def send_when_idle(self, send=sending.SentChunks._send):
        deadline = time.monotonic() + 30
        while not any(self._sent) and cluster.scheduler.workers:
            assert time.monotonic() < deadline
            time.sleep(0.05)
        send(self)

    monkeypatch.setattr(sending.SentChunks, "_send", send_when_idle)
    with LocalCluster(n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        there = mapped(run, numbers, "--scheduler", cluster.scheduler_address)[0]["quantization_error"]
    assert there == pytest.approx(mapped(run, numbers, "--stream")[0]["quantization_error"], rel=1e-4)


@posix
def test_a_killed_run_leaves_only_its_checkpoint_and_goes_on_from_it(run, numbers, monkeypatch):
    options = "n.csv", "--stream", "--epochs", "5", *MAP
    code = f"""
import os
from somatlas.atlas.streaming import packing
from somatlas.cli import main
from somatlas.estimators.checkpoint import Checkpoint
from somatlas.io.streaming import large

def write(self, progress, write=Checkpoint.write):
    write(self, progress)
    if len(progress["history"]) == 3:
        os.kill(os.getpid(), 9)

Checkpoint.write, packing.CHUNK_VALUES, large.SAMPLE_ROWS, large.MOST_DISTINCT = write, 10_000, 600, 40
main(["map", *{options!r}, "--checkpoint", "progress"])
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=300).returncode == -9
    assert sorted(os.listdir()) == ["n.csv", "progress"]
    assert "another fit" in run("map", *options, "--checkpoint", "progress", "--seed", "1").err
    made = []
    monkeypatch.setattr(Checkpoint, "write", lambda self, progress: made.append(len(progress["history"])))
    assert run("map", *options, "--checkpoint", "progress").status == 0
    assert made == [4, 5]
    assert run("map", *options, "--out", "straight").status == 0
    assert files("n-map") == files("straight")
    assert Path("n-map/atlas.html").read_bytes() == Path("straight/atlas.html").read_bytes()
    assert not Path("progress").exists()
