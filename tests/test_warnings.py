"""Ignoring warnings in one thread."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import somatlas
from somatlas._warnings import ignore_warnings


def test_only_the_category_is_ignored_and_only_inside(recwarn):
    with ignore_warnings(UserWarning):
        warnings.warn("ignored", UserWarning, stacklevel=1)
        warnings.warn("another kind", FutureWarning, stacklevel=1)
    warnings.warn("afterwards", UserWarning, stacklevel=1)
    assert [str(warning.message) for warning in recwarn] == ["another kind", "afterwards"]


def test_threads_that_overlap_leave_warnings_on(recwarn):
    entered, may_leave = Event(), Event()

    def work():
        warnings.warn("another thread", stacklevel=1)
        with ignore_warnings():
            entered.set()
            may_leave.wait(30)
            warnings.warn("ignored", stacklevel=1)

    with ThreadPoolExecutor(1) as pool:
        with ignore_warnings():
            future = pool.submit(work)
            entered.wait(30)
        may_leave.set()
        future.result()
    warnings.warn("afterwards", stacklevel=1)
    assert [str(warning.message) for warning in recwarn] == ["another thread", "afterwards"]


def test_only_the_command_swaps_the_filters_of_the_process():
    sources = Path(somatlas.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if "catch_warnings(" in path.read_text("utf-8")] == ["terminal.py"]
