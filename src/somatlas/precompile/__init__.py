"""Compile the kernels that common jobs need into the package, so that no first run waits for them.

The package's build does so. ``python -m somatlas.precompile`` does it again, as after an upgrade of Numba.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from somatlas._core.simd.cache import PRECOMPILED_FOLDER
from somatlas._core.simd.processors import Processor
from somatlas._core.simd.threads import available_threads

_MAX_PROCESSES = 4  # each takes 0.6 GB, and more of them would mostly compile the same kernels


def precompile(processors: Iterable[Processor]) -> int:
    """Replace the package's compiled kernels with those for `processors`, and return their number."""
    if PRECOMPILED_FOLDER.exists():  # or the jobs would load what it holds, and not compile it
        shutil.rmtree(PRECOMPILED_FOLDER)
    PRECOMPILED_FOLDER.mkdir()
    for processor in processors:
        with tempfile.TemporaryDirectory() as cache:
            run_jobs(NUMBA_CACHE_DIR=cache, NUMBA_CPU_NAME=processor.name, NUMBA_CPU_FEATURES=processor.features)
            for path in Path(cache).rglob("*.kernel"):
                shutil.copyfile(path, PRECOMPILED_FOLDER / path.name)
    return len(list(PRECOMPILED_FOLDER.iterdir()))


def run_jobs(**environment: str) -> None:
    """Run all the `jobs` in new processes: Numba reads its settings once, and compiles on one core."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "somatlas.precompile.jobs", folder]

        def run(_: int) -> None:
            ended = subprocess.run(command, env=os.environ | environment, capture_output=True)
            if ended.returncode:
                raise RuntimeError(f"A job failed with code {ended.returncode}:\n{os.fsdecode(ended.stderr[-2000:])}")

        n_processes = min(available_threads(), _MAX_PROCESSES)
        with ThreadPoolExecutor(n_processes) as pool:
            list(pool.map(run, range(n_processes)))
