"""Refusing work that cannot fit, before it starts."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from somatlas.errors import InputError

_PROCESS = Path("/proc/self")
# For each type of cgroup file system: the files of the limit and of the usage, and the prefix in memory.stat.
_CGROUP_NAMES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}


class TooLargeError(InputError, MemoryError):
    """What was asked for needs more memory than is free."""


def require_memory(n_bytes: float, what: str, advice: str) -> None:
    """Raise `TooLargeError` unless `n_bytes` are free. `what` and `advice` may be a `Message`."""
    if n_bytes < 2**27:  # not worth a call to the operating system
        return
    free, bound = measure_free_memory()
    if n_bytes > free:
        sizes = f" needs about {n_bytes / 1e9:,.1f} GB, and {max(free, 0) / 1e9:,.1f} GB are free{bound}. "
        raise TooLargeError(what, sizes, advice)


def measure_free_memory() -> tuple[int, str]:
    """Return the bytes that this process can still take, and words for the limit if that is not the machine's."""
    amounts = [(psutil.virtual_memory().available, "")]
    if sys.platform == "linux":
        amounts += [(free, " within the limit of this container or job") for free in _measure_cgroups()]
        amounts += [(free, " within this process's ulimit") for free in _measure_ulimits()]
    return min(amounts)


def _measure_ulimits() -> Iterator[int]:
    """Yield the bytes that are left under ``ulimit -v`` and ``ulimit -d``, where they are set."""
    process = psutil.Process()
    memory = process.memory_info()
    for kind, used in ((psutil.RLIMIT_AS, memory.vms), (psutil.RLIMIT_DATA, memory.data)):
        limit, _ = process.rlimit(kind)
        if limit != psutil.RLIM_INFINITY:
            yield limit - used


def _measure_cgroups() -> Iterator[int]:
    """Yield the bytes that are left in each cgroup that limits this process. Cached files count as free."""
    with suppress(OSError, ValueError):  # /proc may be absent
        for kind, folder in _find_cgroups():
            limit_file, usage_file, prefix = _CGROUP_NAMES[kind]
            with suppress(OSError, ValueError):  # without a limit, its file is absent or says "max"
                limit, usage = (int((folder / name).read_text()) for name in (limit_file, usage_file))
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                limit = int(stat.get("hierarchical_memory_limit", limit))  # version 1 tells of hidden ancestors
                cached = sum(int(stat.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))
                yield limit - usage + cached


def _find_cgroups() -> Iterator[tuple[str, Path]]:
    """Yield the file system's type and the folder of this process's memory cgroup, and of each visible ancestor."""
    groups = {}
    for line in (_PROCESS / "cgroup").read_text(errors="surrogateescape").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in (_PROCESS / "mountinfo").read_text(errors="surrogateescape").splitlines():
        fields = line.split(" ")
        root, mount_point, kind, options = fields[3], fields[4], fields[-3], fields[-1]
        if kind not in groups or (kind == "cgroup" and "memory" not in options.split(",")):
            continue
        if groups[kind].is_relative_to(root):  # a container mounts only its own subtree
            own = groups[kind].relative_to(root)
            yield from ((kind, Path(mount_point, path)) for path in (own, *own.parents))
