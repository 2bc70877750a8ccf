"""A folder of results when the system refuses a step. The faults of Windows are real there, and imitated elsewhere."""

import errno
import os
import stat
from pathlib import Path

import pytest

from somatlas.errors import InputError
from somatlas.io.output import atomic
from somatlas.io.output.atomic import atomic_path
from somatlas.io.output.drafts import draft_folder
from somatlas.io.output.folder import LEDGER, OutputFolder
from somatlas.io.streaming.spool import Spool

windows = pytest.mark.skipif(os.name != "nt", reason="needs Windows")
DENIED = PermissionError(errno.EACCES, "Access is denied")
OLD, NEW = ["a", "b", "c", "sub/obsolete"], ["a", "b", "c", "new/d"]


def list_contents():
    return {path.as_posix(): path.is_file() and path.read_bytes() for path in Path("out").rglob("*")}


def write(text, names, **others):
    OutputFolder("out").write({name: lambda path: path.write_text(text) for name in names} | others, superseded=OLD)


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("old", OLD)
    return list_contents()


def hold_open(monkeypatch, name, times=10**9):
    """Refuse to rename a file, as Windows does while it is open."""
    held, replace, refusals = Path(name).resolve(), Path.replace, iter(range(times))

    def refuse(source, target):
        if held in (source.resolve(), target.resolve()) and next(refusals, None) is not None:
            raise DENIED
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refuse)


@pytest.mark.parametrize("name", [*OLD, "new/d", LEDGER])
def test_a_file_that_cannot_be_replaced_is_named_and_nothing_changes(earlier, monkeypatch, name):
    hold_open(monkeypatch, path := Path("out", name))
    with pytest.raises(PermissionError) as refusal:
        write("new", NEW)
    assert str(refusal.value).startswith(f"Cannot replace {path}: Access is denied. If another program has it open")
    assert list_contents() == earlier


def test_at_no_moment_are_old_and_new_files_mixed(earlier, monkeypatch):
    seen, replace = [], Path.replace

    def watch(source, target):
        replace(source, target)
        seen.append({path.read_text() for name in OLD + NEW if (path := Path("out", name)).exists()})

    monkeypatch.setattr(Path, "replace", watch)
    write("new", NEW)
    assert (seen[0], seen[-1], max(map(len, seen))) == ({"old"}, {"new"}, 1)
    assert set(list_contents()) == {f"out/{name}" for name in [*NEW, "new", LEDGER]}


def test_a_file_that_a_virus_scanner_holds_for_a_moment_is_waited_for(earlier, monkeypatch):
    monkeypatch.setattr(atomic, "_PATIENCE_SECONDS", 10)
    hold_open(monkeypatch, "out/b", times=3)
    write("new", NEW)
    assert Path("out/b").read_text() == "new"


def test_a_single_file_that_cannot_be_replaced_is_named(earlier, monkeypatch):
    hold_open(monkeypatch, "out/a")
    with pytest.raises(PermissionError, match="Cannot replace out/a: "), atomic_path("out/a") as draft:
        draft.write_text("new")
    assert list_contents() == earlier


@windows
def test_an_open_file_is_refused_before_the_work_and_after_it(earlier):
    with open("out/b", "rb"), pytest.raises(PermissionError, match=r"Cannot replace out\\b: .* close it there"):
        OutputFolder("out").check(NEW)
    with open("out/sub/obsolete", "rb"), pytest.raises(PermissionError, match=r"Cannot replace out\\sub\\obsolete"):
        write("new", NEW)
    assert list_contents() == earlier


def test_a_read_only_file_is_replaced_by_one_and_leaves_no_draft(earlier):
    Path("out/a").chmod(stat.S_IREAD)
    write("new", OLD)
    assert (Path("out/a").read_text(), Path("out/a").stat().st_mode & stat.S_IWRITE) == ("new", 0)
    assert list_contents().keys() == earlier.keys()


def test_a_read_only_folder_is_refused_whatever_os_access_says(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise DENIED

    monkeypatch.setattr(os, "access", lambda *_: True)
    monkeypatch.setattr(Path, "mkdir", refuse)
    with pytest.raises(PermissionError, match="You may not write into"):
        OutputFolder(tmp_path / "out").check(["a"])


def test_a_read_only_folder_for_the_working_copy_is_refused_at_once(tmp_path, monkeypatch):
    tries = []

    def refuse(path, *_, **__):
        tries.append(path)
        assert len(tries) < 10
        raise DENIED

    monkeypatch.setattr(os, "open", refuse)
    with pytest.raises(InputError, match="Access is denied"):
        Spool(tmp_path)


def test_drafts_are_private_only_where_that_does_not_pass_to_the_results(tmp_path, monkeypatch):
    """On Windows, mode 0o700 gives a folder a list of users of its own, which its files inherit and keep."""
    modes, mkdir = [], Path.mkdir
    monkeypatch.setattr(Path, "mkdir", lambda path, mode: (modes.append(mode), mkdir(path, mode)))
    with draft_folder(tmp_path):
        assert (modes == [0o700]) == (os.name != "nt")
