"""Training on a real scheduler, with workers in processes of their own."""

import os
import signal
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed.diagnostics.plugin import SchedulerPlugin
from numpy.testing import assert_allclose, assert_array_equal

from somatlas import SOM, SOMClustering
from somatlas._core.data.engines import release
from somatlas.errors import InputError

ROWS = "da.random.default_rng(0).normal(size=(60_000, 6), chunks=((9000, 0, 1, 20_999, *[3000] * 10), (2, 4)))"
PARAMS = {"shape": (8, 9), "n_epochs": 6, "random_state": 0}


@pytest.fixture
def rows():
    return eval(ROWS)


def test_a_pass_and_a_fit_equal_those_in_memory(client, rows, rng):
    rows = da.where(rows > 2, np.nan, rows)
    whole, weights = rows.compute(), rng.random(60_000)
    one = {"init": rng.normal(size=(8, 9, 6)), "n_epochs": 1}
    ours, plain = (SOM(**one).fit(X, sample_weight=weights) for X in (rows, whole))
    assert_allclose(ours.codebook_, plain.codebook_, rtol=1e-10, atol=1e-12)

    ours, plain = (SOMClustering(n_clusters=3, random_state=0).fit(X) for X in (rows, whole))
    assert ours.som_.quantization_error(rows) == pytest.approx(plain.som_.quantization_error(whole), rel=1e-6)
    assert ours.som_.topographic_error(rows) == pytest.approx(plain.som_.topographic_error(whole), abs=1e-4)
    assert_array_equal(ours.som_.hits(rows), ours.som_.hits(whole))
    assert_array_equal(ours.som_.transform(rows).compute(), ours.som_.transform(whole))
    assert (ours.predict(rows).compute() == plain.labels_).mean() > 0.999


@pytest.mark.parametrize("method", [None, "p2p"])
def test_a_shuffled_frame_gives_the_same_map_on_a_cluster(client, rng, method):
    frame = dd.from_pandas(pd.DataFrame(rng.integers(50, size=(4000, 3)), columns=list("abc")), npartitions=8)
    ours = SOM(**PARAMS, init="sample").fit(frame.shuffle("a", shuffle_method=method))
    ordered = frame.shuffle("a", shuffle_method="tasks").astype(float).compute()
    assert_allclose(ours.codebook_, SOM(**PARAMS, init="sample").fit(ordered).codebook_, rtol=1e-9)


def test_a_worker_with_other_sources_refuses_the_work(client, rows, monkeypatch):
    som = SOM.from_codebook(np.eye(6), (2, 3))
    monkeypatch.setattr(release, "digest_package", lambda: "edited")
    for work in (SOM().fit, lambda rows: som.predict(rows).compute()):
        with pytest.raises(InputError, match=r"A worker on .* has somatlas .* \(source edited\) there"):
            work(rows)


def test_the_digest_follows_the_sources_but_not_their_line_ends(tmp_path):
    for name, source in {"unix": b"a = 1\n", "windows": b"a = 1\r\n", "edited": b"a = 2\n"}.items():
        (tmp_path / name / "inner").mkdir(parents=True)
        (tmp_path / name / "inner" / "module.py").write_bytes(source)
    unix, windows, edited = (release.digest_package(tmp_path / name) for name in ("unix", "windows", "edited"))
    assert unix == windows != edited


class Sizes(SchedulerPlugin):
    """Notes the size of every result."""

    name = "sizes"

    def __init__(self):
        self.found = []

    def transition(self, key, start, finish, *args, **details):
        if finish == "memory":
            self.found.append(details.get("nbytes") or 0)


def test_a_full_pass_makes_nothing_for_each_row(client, cluster):
    rows = da.random.default_rng(0).random((800_000, 2), chunks=200_000).persist()
    rows.sum().compute()
    cluster.scheduler.add_plugin(sizes := Sizes())
    SOM((4, 4), n_epochs=3).fit(rows).quantization_error(rows)
    cluster.scheduler.remove_plugin("sizes")
    assert len(sizes.found) > 20
    assert sorted(size for size in sizes.found if size != rows.blocks[0].nbytes)[-1] < 100_000


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_killing_a_worker_changes_nothing(client, rows, tmp_path):
    undisturbed, fuse, note = SOM(**PARAMS).fit(rows), tmp_path / "fuse", tmp_path / "killed"

    def read(chunk):
        """The 70th reading of a chunk, which is within the third pass, kills its worker."""
        with fuse.open("ab") as file:
            file.write(b".")
        if fuse.stat().st_size >= 70 and not note.exists():
            note.write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    disturbed = SOM(**PARAMS).fit(rows.rechunk({1: -1}).map_blocks(read, meta=np.empty((0, 0))))
    assert int(note.read_text()) != os.getpid()
    assert_array_equal(disturbed.codebook_, undisturbed.codebook_)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_client_goes_on_from_its_checkpoint(client, rows, tmp_path):
    path = tmp_path / "progress"
    code = f"""
import os, dask.array as da, distributed
from somatlas import SOM
from somatlas.estimators.checkpoint import Checkpoint

def write(self, progress, write=Checkpoint.write):
    write(self, progress)
    if len(progress["history"]) == 3:
        os.kill(os.getpid(), 9)

Checkpoint.write = write
with distributed.Client({client.scheduler.address!r}):
    SOM(**{PARAMS!r}, checkpoint={str(path)!r}).fit({ROWS})
"""
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == -9
    assert path.exists()
    resumed, straight = SOM(**PARAMS, checkpoint=path).fit(rows), SOM(**PARAMS).fit(rows)
    assert_array_equal(resumed.codebook_, straight.codebook_)
    assert resumed.history_ == straight.history_
    assert not path.exists()
