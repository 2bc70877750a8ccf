"""Try damaged files in a process whose time and memory are capped, and list the cases that went wrong.

    cd tests && python -m fuzz.campaign models --share 1

A file must be used without a crash, or be refused by an InputError that somatlas words itself.
"""

import argparse
import contextlib
import faulthandler
import math
import os
import resource
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import psutil
from fuzz.targets import TARGETS

import somatlas
from somatlas.errors import InputError

MORE_MEMORY = 2**32
PACKAGE = str(Path(somatlas.__file__).parent)


def fault_in(attempt):
    try:
        attempt()
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # a panic in Polars is no Exception
        frames = traceback.extract_tb(error.__traceback__)
        last = frames[-1]
        worded = last.line.startswith("raise") and last.filename.startswith(PACKAGE)
        if not (isinstance(error, InputError) and worded):
            ours = next((frame for frame in frames[::-1] if frame.filename.startswith(PACKAGE)), last)
            return f"{type(error).__name__} at {Path(ours.filename).name}:{ours.lineno}\t{ascii(str(error))[:150]}"
    return None


def run(target, options):
    """Returns the number of faults."""
    n_faults, (damage, choice) = 0, np.random.default_rng(options.seed).spawn(2)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for number, (description, attempt) in enumerate(TARGETS[target](damage)):
            if choice.random() < options.share and number >= options.start and options.only in description:
                print(f"{target} {number}\t{description}", file=sys.stderr, flush=True)  # a crash leaves it last
                faulthandler.dump_traceback_later(options.seconds, exit=True)
                start = time.process_time()
                fault = fault_in(attempt)
                if not fault and (seconds := time.process_time() - start) > options.slow:
                    fault = f"It took {seconds:.1f} seconds"
                if fault:
                    n_faults += 1
                    print(f"{fault}\t{description}", flush=True)
    return n_faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=[*TARGETS], help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--share", type=float, default=1, help="of the cases, which are drawn at random")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a part of the cases' descriptions")
    parser.add_argument("--start", type=int, default=0, help="the number of the first case")
    parser.add_argument("--seconds", type=float, default=120, help="for one case, which may have to compile kernels")
    parser.add_argument("--slow", type=float, default=math.inf, help="the processor's seconds that count as a fault")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    faulthandler.enable()
    os.fsync = lambda descriptor: None
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().vms + MORE_MEMORY,) * 2)
    return bool(sum(run(target, options) for target in options.targets))


if __name__ == "__main__":
    sys.exit(main())
