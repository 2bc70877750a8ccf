"""Whole processes, as a user times them: with an empty kernel cache, and with a warm one."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import inputs
import numpy as np
from measure import report

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("SOMATLAS_DATA", "."))
ROUNDS, MOST_ROUNDS = 3, 11
EXAMPLES = [
    "map examples/penguins.csv --out OUT/map",
    "assign OUT/map examples/penguins.csv --out OUT/placed.csv --force",
    "map docs --out OUT/documents",
    "map examples/pacific.nc --deseasonalize --out OUT/patterns",
    "tree examples/penguins.csv --clusters 5 --out OUT/tree",
    "relocate examples/italy/sites.csv examples/italy/cities.csv --weight population --out OUT/plan",
    "forecast examples/eur_jpy_2011.csv --column eur_jpy --out OUT/forecast",
    "study DATA/mbti/mbti_subset.csv.gz --text posts --label type --runs 1 --out OUT/study",
]
SMALL = "import numpy as np; from {} as Model; X = np.random.rand(150, 4); Model().fit(X).predict(X)"
LARGE = """
import sys, numpy as np
sys.path.append("benchmarks")
import contenders
getattr(contenders, sys.argv[1])(np.load(sys.argv[2]), contenders.Job(30))()
"""
REWRITE = """
import sys, time, polars
start = time.perf_counter()
polars.read_csv(sys.argv[1]).write_csv(sys.argv[2])
print(time.perf_counter() - start)
"""


def python(*arguments, cold=False):
    """Return a function that runs Python and gives its seconds, or the seconds that it prints."""

    def run():
        with tempfile.TemporaryDirectory() as cache:
            environment = os.environ | ({"NUMBA_CACHE_DIR": cache} if cold else {})
            environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its byte code
            start = time.perf_counter()
            command = [sys.executable, *map(str, arguments)]
            ended = subprocess.run(command, check=True, capture_output=True, cwd=ROOT, env=environment)
            return float(ended.stdout) if REWRITE in arguments else time.perf_counter() - start

    return run


def race(*runs, rounds=MOST_ROUNDS):
    """Return the least time of each. They take turns, so that a busy spell of the machine slows all alike."""
    return np.min([[run() for run in runs] for _ in range(rounds)], axis=0)


def compare(label, ours, theirs, target, rounds=MOST_ROUNDS):
    seconds, other = race(ours, theirs, rounds=rounds)
    report(label, seconds / other, target, at_most=True, note=f"{seconds:.2f} s, {other:.2f} s")


def startup(options):
    """First runs, and the command against the imports that it cannot do without."""
    with tempfile.TemporaryDirectory() as folder:
        first_runs(Path(folder))
        warm_runs(Path(folder))


def first_runs(folder):
    print("with an empty cache, relative to a warm one")
    for line in EXAMPLES:
        if "DATA" not in line or (DATA / "mbti").is_dir():
            arguments = [word.replace("OUT", str(folder)).replace("DATA", str(DATA)) for word in line.split()]
            cold, warm = (python("-m", "somatlas", *arguments, cold=cold) for cold in (True, False))
            compare(f"{arguments[0]} {Path(arguments[1]).name}", cold, warm, 1.5, ROUNDS)
    print("scripts with an empty cache")
    ours, theirs = (SMALL.format(model) for model in ("somatlas import SOM", "sklearn.cluster import KMeans"))
    compare("150 rows, relative to KMeans", python("-c", ours, cold=True), python("-c", theirs), 1.3)
    if importlib.util.find_spec("fastersom") and (DATA / "tables").is_dir():
        np.save(rows := folder / "flights.npy", inputs.load("flights"))
        ours, theirs = (python("-c", LARGE, name, rows, cold=True) for name in ("somatlas", "fastersom"))
        compare("flights on 30x30, relative to fastersom", ours, theirs, 1, ROUNDS)


def warm_runs(folder):
    import polars as pl

    print("warm")
    compare("--help, in imports of typer", python("-m", "somatlas", "--help"), python("-c", "import typer"), 5)
    imports = python("-c", "import numba, polars, sklearn")
    penguins = python("-m", "somatlas", "map", "examples/penguins.csv", "--out", folder / "map")
    compare("penguins, in imports of three libraries", penguins, imports, 1.2)
    if (DATA / "tables").is_dir():
        pl.read_parquet(DATA / "tables" / inputs.FILES["flights"]).write_csv(table := folder / "flights.csv")
        flights = python("-m", "somatlas", "map", table, "--out", folder / "flights")
        seconds, bare, rewrite = race(
            flights, imports, python("-c", REWRITE, table, folder / "copy.csv"), rounds=ROUNDS
        )
        note = f"{seconds:.2f} s; imports {bare:.2f} s, a rewrite {rewrite:.2f} s"
        report(
            "flights, in 1.2 imports and 4 rewrites", seconds / (1.2 * bare + 4 * rewrite), 1, at_most=True, note=note
        )
