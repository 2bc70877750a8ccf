"""Reading documents in a process for each core, so that a file that hangs or crashes its library costs only itself.

The pools of `multiprocessing` would import the user's script again, and cannot end one task.
"""

import json
import os
import subprocess
import sys
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import NamedTuple

import joblib
import psutil

from somatlas.io.extraction import formats
from somatlas.io.extraction.content import Content

MAX_SECONDS, MAX_MEMORY_BYTES = 120, 2**31
_WATCH_SECONDS = 0.1
_FILES_PER_WORKER = 8  # fewer are not worth the start of another process


class Span(NamedTuple):
    """The bytes of a file that hold one document."""

    path: str
    start: int
    stop: int


def extract_all(spans: Sequence[Span]) -> list[Content]:
    """Return the content of each span, in their order."""
    if not spans:
        return []
    contents: dict[int, Content] = {}
    waiting = deque(sorted(range(len(spans)), key=lambda i: spans[i].stop - spans[i].start))

    def work(worker: _Worker) -> None:
        with suppress(IndexError):
            while True:
                index = waiting.pop()  # the largest first, so that the workers end together
                contents[index] = worker.extract(spans[index])
        worker.close()

    workers = [_Worker() for _ in range(min(joblib.cpu_count(), -(-len(spans) // _FILES_PER_WORKER)))]
    with ThreadPoolExecutor(len(workers)) as threads:
        try:
            jobs = [threads.submit(work, worker) for worker in workers]
            while wait(jobs, _WATCH_SECONDS).not_done:
                for worker in workers:
                    worker.enforce_limits()
        finally:
            waiting.clear()
            for worker in workers:
                worker.stop("It was interrupted.")
    for job in jobs:
        job.result()
    return [contents[index] for index in range(len(spans))]


def _measure_memory(pid: int) -> int:
    """On Windows, the Python of a virtual environment is a small launcher, whose child does the work."""
    process = psutil.Process(pid)
    return sum(each.memory_info().rss for each in [process, *(process.children() if os.name == "nt" else ())])


class _Worker:
    """A process that reads one document at a time, and is replaced if it ends."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._since, self._fault = time.monotonic(), ""

    def extract(self, span: Span) -> Content:
        self._since, self._fault = time.monotonic(), "It is damaged: it crashed the library that read it."
        if (process := self._process) is None:
            process = self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", formats.__name__],  # -P: no module comes from the working folder
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            )
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(json.dumps(span).encode() + b"\n")
            process.stdin.flush()
            return Content(*json.loads(process.stdout.readline()))
        except (OSError, ValueError):
            self.close()
            return Content("", {}, self._fault)

    def enforce_limits(self) -> None:
        """Stop the process if its document takes too long or too much memory."""
        if (process := self._process) is None:
            return
        if time.monotonic() - self._since > MAX_SECONDS:
            self.stop(f"It takes longer than the limit of {MAX_SECONDS:g} seconds.")
        with suppress(psutil.Error):
            if _measure_memory(process.pid) > MAX_MEMORY_BYTES:
                self.stop(f"It needs more than the limit of {MAX_MEMORY_BYTES / 2**30:g} GiB of memory.")

    def stop(self, fault: str) -> None:
        """End the process, from any thread. The document that it is reading gets this `fault`."""
        if (process := self._process) is not None:
            self._fault = fault
            process.kill()

    def close(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(OSError), process:  # which closes the pipes and waits
                process.kill()
