"""Timing in processes of their own, and quality by code that belongs to no contender."""

import contextlib
import io
import multiprocessing
import threading
import time
from typing import NamedTuple

import numpy as np
import psutil


class Result(NamedTuple):
    seconds: float
    megabytes: float | None  # the peak beyond what the process held with its rows loaded and its code compiled
    value: object


def best_time(function, budget=2.0, most=200):
    """The least of the times of several calls: as many as `budget` seconds allow, and three if they are short."""
    times = []
    while len(times) < most and sum(times) < (budget if len(times) >= 3 else 5 * budget):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def isolated(contender, rows, *args, limit=None, **params):
    """Run ``contender(rows, *args, **params)()`` in a new process. Returns None if one call outlasts `limit` seconds.

    Apart, no library's idle threads take time from another's, and each has its own peak memory.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_child, args=(theirs, contender, args, params))
    process.start()
    theirs.close()
    try:
        ours.send(rows)
        ours.recv()  # warmed up
        if not ours.poll(limit):
            return None
        ours.recv()  # one call is done
        return ours.recv()
    finally:
        process.kill()
        process.join()


def _child(pipe, contender, args, params):
    rows = pipe.recv()
    with contextlib.redirect_stdout(io.StringIO()):  # some peers chatter
        contender(rows[:: -(-rows.shape[0] // 600)].copy(), *args, **params)()
        function = contender(rows, *args, **params)
        pipe.send(None)
        with _peak_memory() as peak:
            start = time.perf_counter()
            value = function()
            first = time.perf_counter() - start
        pipe.send(None)
        seconds = first if first > 10 else min(first, best_time(function))
    pipe.send(Result(seconds, peak[0] / 1e6, value))


@contextlib.contextmanager
def _peak_memory():
    process, stop, peak = psutil.Process(), threading.Event(), [0]
    before = process.memory_info().rss

    def watch():
        while True:
            stopped = stop.wait(0.002)
            peak[0] = max(peak[0], process.memory_info().rss - before)
            if stopped:
                return

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield peak
    finally:
        stop.set()
        watcher.join()


def errors(rows, codebook, side, hexagonal=False, most=30_000):
    """The quantization and topographic errors of a flat map, in plain NumPy, on at most `most` of the rows."""
    rows = rows[np.random.default_rng(0).permutation(rows.shape[0])[:most]].astype(np.float64)
    units = np.asarray(codebook, np.float64).reshape(side * side, -1)
    two = np.empty((rows.shape[0], 2), int)
    distances = np.empty(len(two))
    for piece in np.array_split(np.arange(len(two)), 1 + len(two) * max(units.shape) // 10**7):
        scores = np.square(units).sum(1) - 2 * rows[piece] @ units.T
        for rank in range(2):
            two[piece, rank] = scores.argmin(1)
            scores[np.arange(len(piece)), two[piece, rank]] = np.inf
        distances[piece] = np.linalg.norm(rows[piece] - units[two[piece, 0]], axis=1)
    row, col = np.divmod(two, side)
    steps = np.hypot(np.diff(col + hexagonal * (row % 2) / 2), np.diff(row) * (0.75**0.5 if hexagonal else 1))
    return distances.mean(), (steps > (1.1 if hexagonal else 1.5)).mean()


def report(label, figure, target=None, *, at_most=False, note=""):
    """Print a ratio, and whether it meets its target."""
    verdict = ""
    if target is not None:
        met = figure <= target if at_most else figure >= target
        verdict = f"{'met' if met else 'MISSED'} ({'at most' if at_most else 'at least'} {target:g})"
    print(f"  {label:44}{figure:8.2f}  {verdict:26}{note}", flush=True)
