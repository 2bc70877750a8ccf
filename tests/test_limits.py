"""The memory guard sees the limits of a container, a batch job and the process."""

import subprocess
import sys

import numpy as np
import pytest

from somatlas import SOM, _limits
from somatlas._limits import TooLargeError, measure_free_memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has these limits")
MB = 10**6
IN_CGROUP = " within the limit of this container or job"
NO_LIMIT = 9223372036854771712  # as version 1 writes it


def version_1(limit, usage, cached=0, inherited=NO_LIMIT):
    stat = f"active_file 1\nhierarchical_memory_limit {min(limit, inherited)}\ntotal_inactive_file {cached}"
    return {"memory.limit_in_bytes": limit, "memory.usage_in_bytes": usage, "memory.stat": stat}


def version_2(limit, usage, cached=0):
    stat = f"anon 5\nfile {usage}\nactive_file {cached // 2}\ninactive_file {cached // 2}"
    return {"memory.max": limit, "memory.current": usage, "memory.stat": stat}


@pytest.fixture
def enter_cgroup(tmp_path, monkeypatch):
    """Lay out the kernel's files: the process's cgroups, a mount of the subtree `root`, and its folders."""
    monkeypatch.setattr(_limits, "_PROCESS", tmp_path)

    def enter(membership, kind, root, folders):
        (tmp_path / "cgroup").write_text(membership + "\n")
        mounts = [
            b"22 1 8:1 / /media/caf\xe9\\040disk rw shared:1 - ext4 /dev/sda1 rw",
            f"31 22 0:28 / {tmp_path}/cpu rw - cgroup cgroup rw,cpu".encode(),
            f"32 22 0:29 {root} {tmp_path}/fs rw,nosuid shared:9 master:2 - {kind} cgroup rw,memory".encode(),
        ]
        (tmp_path / "mountinfo").write_bytes(b"\n".join(mounts))
        for folder, files in folders.items():
            (tmp_path / "fs" / folder).mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                (tmp_path / "fs" / folder / name).write_text(f"{content}\n")

    return enter


LIMITED = {
    "container, version 2": ("0::/", "cgroup2", "/", {".": version_2(300 * MB, 250 * MB, cached=150 * MB)}),
    "container, version 1": (
        "5:cpu:/other\n4:hugetlb,memory:/docker/a:b\n0::/",
        "cgroup",
        "/docker/a:b",
        {".": version_1(300 * MB, 250 * MB, cached=150 * MB)},
    ),
    "hidden ancestor": ("4:memory:/pod/a", "cgroup", "/pod/a", {".": version_1(NO_LIMIT, 100 * MB, 0, 300 * MB)}),
    "job whose other steps take memory": (
        "0::/job/step/task",
        "cgroup2",
        "/",
        {
            "job": version_2(900 * MB, 700 * MB),
            "job/step": version_2(500 * MB, 10 * MB),
            "job/step/task": version_2("max", 10 * MB),
        },
    ),
}


@pytest.mark.parametrize("name", LIMITED)
def test_work_beyond_a_cgroups_limit_is_refused(enter_cgroup, name):
    enter_cgroup(*LIMITED[name])
    assert measure_free_memory() == (200 * MB, IN_CGROUP)
    som = SOM.from_codebook(np.zeros((10_000, 1)), (100, 100))
    with pytest.raises(TooLargeError, match=rf"needs about 0\.4 GB, and 0\.2 GB are free{IN_CGROUP}\. Use kneighbors"):
        som.distances(np.zeros((5000, 1)))


@pytest.mark.parametrize(
    "layout",
    [
        ("0::/a", "cgroup2", "/", {"a": version_2("max", MB)}),
        ("4:memory:/", "cgroup", "/", {".": version_1(NO_LIMIT, MB)}),
        ("0::/a", "cgroup2", "/b", {".": version_2(MB, MB)}),
        ("0::/a", "cgroup2", "/", {}),
        ("nonsense", "cgroup2", "/", {}),
        None,
    ],
)
def test_without_a_limit_to_read_the_machine_counts(enter_cgroup, layout):
    if layout:
        enter_cgroup(*layout)
    assert measure_free_memory()[1] != IN_CGROUP


@pytest.mark.parametrize(("limit", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_work_beyond_a_ulimit_is_refused(limit, used):
    code = f"""
import psutil, resource
from somatlas._limits import require_memory
resource.setrlimit(resource.{limit}, (psutil.Process().memory_info().{used} + 300_000_000,) * 2)
require_memory(2e8, "Less", "")
bytearray(200_000_000)
require_memory(4e8, "More", "")
"""
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "More needs about 0.4 GB, and 0.3 GB are free within this process's ulimit." in errors
