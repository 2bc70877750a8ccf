import os
import signal
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from browsing import audit, browser, chromium_only, save, unpack, visit, webkit  # noqa: F401

from somatlas.cli import main

os.environ["SOMATLAS_VECTOR_CACHE"] = ""  # no test reads or fills the user's cache


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets that are too large, or not ours, to ship."""
    if "SOMATLAS_DATA" not in os.environ:
        pytest.skip("set SOMATLAS_DATA to the folder of real data sets to run this test")
    return Path(os.environ["SOMATLAS_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(*args):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        return Result(stop.value.code, *(text.replace(os.linesep, "\n") for text in capsys.readouterr()))

    return command


@pytest.fixture
def ctrl_c():
    """A context for long work whose kernels are compiled. It presses Ctrl-C, and expects the work to stop soon."""
    if os.name != "posix":
        pytest.skip("needs signals")
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as a shell starts a background job
        signal.signal(signal.SIGINT, signal.default_int_handler)

    @contextmanager
    def pressed(after, within=5):
        timer, start = threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)), time.monotonic()
        timer.start()
        try:
            with pytest.raises(KeyboardInterrupt):
                yield
        finally:
            timer.cancel()
        assert time.monotonic() - start < after + within

    return pressed


@pytest.fixture(scope="session")
def cluster():
    """A scheduler, and two worker processes that are started again if they die."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", protocol="tcp://", dashboard_address=None
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    from distributed import Client

    with Client(cluster) as client:
        client.wait_for_workers(2, timeout=60)
        yield client


@pytest.fixture
def assigned_attributes(monkeypatch):
    """The names of all attributes that are set on an Atlas during the test."""
    from somatlas import Atlas

    names = set()

    def assign(atlas, name, value):
        names.add(name)
        object.__setattr__(atlas, name, value)

    monkeypatch.setattr(Atlas, "__setattr__", assign)
    return names
