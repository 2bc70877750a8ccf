"""The commands under a full disk, a closed pipe, Ctrl-C, kill -9 and a rival run."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from somatlas.io.output.drafts import locked
from somatlas.io.output.folder import LEDGER, OutputFolder

posix = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell")
EXAMPLES = Path(__file__).parents[2] / "examples"
PENGUINS = EXAMPLES / "penguins.csv"
COMMANDS = {
    "map": ["map", PENGUINS, "--shape", "3x3"],
    "stream": ["map", PENGUINS, "--shape", "3x3", "--stream"],
    "tree": ["tree", PENGUINS, "--clusters", 2],
    "relocate": ["relocate", EXAMPLES / "italy/sites.csv", EXAMPLES / "italy/cities.csv", "--no-polish"],
}
# A command whose second file is written by `fault`, into a folder that holds an earlier result.
STAND_IN = """
import ctypes, os, signal, time
from somatlas.cli import app, main
from somatlas.io.output.folder import OutputFolder

def press():
    signal.raise_signal(signal.SIGINT)

def fault(path):
    path.write_text("half")
    {}

@app.command()
def write():
    OutputFolder("out").write({{"a": lambda path: path.write_text("new"), "b": fault}})

main()
"""


def everything(folder="out"):
    return {str(path): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def write(text, **others):
    OutputFolder("out").write({name: lambda path: path.write_text(text) for name in "ab"} | others)


def process(*args, **options):
    def listen():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # the tests may run as a background job

    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    options["preexec_fn"] = listen if os.name == "posix" else None
    env = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    return subprocess.run([sys.executable, *args], text=True, timeout=30, env=env, **options)


@pytest.fixture
def resource():
    return pytest.importorskip("resource", reason="needs a limit on the size of files")


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("old")
    return everything()


@pytest.mark.parametrize("name", COMMANDS)
def test_results_are_reported_alike_and_survive_a_full_disk(run, resource, name):
    summary = json.loads(run(*COMMANDS[name], "--out", "out", "--json").out)
    before = everything()
    assert list(summary)[-2:] == ["notes", "files"]
    assert {*summary["files"], f"out/{LEDGER}"} == set(before)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1]))
    try:
        result = run(*COMMANDS[name], "--out", "out", "--format", "parquet")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (result.status, result.out) == (2, "")
    assert result.err.count("\n") == 1
    assert f"out: {os.strerror(errno.EFBIG)}." in result.err
    assert everything() == before


@pytest.mark.parametrize("stream", ["--stream", "--no-stream"])
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_table_that_fills_the_disk_leaves_no_new_folder(run, resource, monkeypatch, stream, ending):
    run(*COMMANDS["map"], "--out", "out")
    limits, write_files = resource.getrlimit(resource.RLIMIT_FSIZE), OutputFolder.write

    def write_on_a_full_disk(*args):  # only from here on, so that a stream has its working copy
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            write_files(*args)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(OutputFolder, "write", write_on_a_full_disk)
    result = run("assign", "out", PENGUINS, stream, "--out", f"new/deep/rows.{ending}")
    assert result.status == 2
    assert result.err.startswith("Error: Cannot write into new/deep: ")
    assert not Path("new").exists()


@pytest.mark.parametrize("name", [*COMMANDS, "forecast", "study"])
def test_a_folder_that_will_not_do_is_refused_before_the_input_is_read(run, name):
    command, _, *rest = COMMANDS.get(name, [name, "", *["--text", "a", "--label", "b"] * (name == "study")])
    Path("file").write_text("mine")
    assert "file is a file" in run(command, "absent.csv", *rest, "--out", "file/out").err
    Path("model.somatlas").write_text("mine")
    assert "is an input" in run(command, "model.somatlas", *rest, "--out", ".", "--force").err
    assert "not written by somatlas" in run(command, "absent.csv", *rest, "--out", ".").err


def test_a_map_and_a_tree_replace_each_other_whole(run):
    for name, own in (("tree", {"tree.html", "nodes.csv"}), ("map", {"atlas.html", "units.csv"})) * 2:
        run(*COMMANDS[name], "--out", "out")
        assert set(os.listdir("out")) == own | {"rows.csv", "clusters.csv", "segments.sql", "model.somatlas", LEDGER}


@pytest.mark.parametrize(
    "fault",
    [
        "press()",
        "ctypes.CFUNCTYPE(None)(press)(); time.sleep(60)",  # as when LLVM calls back into Python
        "import hashlib, threading; threading.Timer(0.1, press).start(); hashlib.pbkdf2_hmac('sha1', b'', b'', 2**30)",
        "try: press()\n    except KeyboardInterrupt as error: raise RuntimeError from error",
    ],
    ids=["in Python", "swallowed", "in native code", "disguised"],
)
def test_ctrl_c_leaves_things_as_they_were(earlier, fault):
    done = process("-c", STAND_IN.format(fault), "write")
    assert (done.returncode, done.stderr.strip()) == (130, "")
    assert everything() == earlier


def test_ctrl_c_cannot_split_the_set_of_files(earlier, ctrl_c, monkeypatch):
    def slowly(self, target, replace=Path.replace):
        threading.Event().wait(0.1)
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", slowly)
    with ctrl_c(after=0.25):
        write("new")
    assert Path("out/a").read_text() == Path("out/b").read_text()


def test_after_kill_9_the_old_files_are_whole_and_the_next_run_clears_up(earlier):
    assert process("-c", STAND_IN.format("os.kill(os.getpid(), 9)"), "write").returncode in (-9, 9)
    assert earlier.items() < everything().items()
    write("old")
    assert everything() == earlier


def test_two_runs_at_once_leave_the_files_of_one(earlier):
    for _ in range(10):
        together = threading.Barrier(2, timeout=30)

        def last(path, together=together):
            path.touch()
            together.wait()

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda text: write(text, **{text: last}), "xy"))
        assert Path("out/a").read_text() == Path("out/b").read_text()
        OutputFolder("out").check("abxy")
        assert set(os.listdir("out")) == {*"abxy", LEDGER}


def test_a_lock_that_another_program_holds_is_not_waited_for_for_ever(tmp_path):
    with locked(tmp_path) as first, locked(tmp_path, patience=0.05) as second:
        assert (first, second) == (True, False)


def test_a_reader_that_has_gone_gets_no_complaint():
    reader, writer = os.pipe()
    os.close(reader)
    done = process("-m", "somatlas", "--version", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_stdout_is_named():
    with open("/dev/full", "w") as full:
        done = process("-m", "somatlas", "--version", stdout=full)
    assert (done.returncode, done.stderr) == (2, f"Error: Cannot write to stdout: {os.strerror(errno.ENOSPC)}.\n")


@posix
def test_a_command_runs_with_its_streams_closed(earlier):
    script = STAND_IN.format("import sys; sys.stdout.flush(); sys.stderr.flush()")
    subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", sys.executable, "-c", script, "write"], check=True, timeout=30)
    assert Path("out/a").read_text() == "new"
