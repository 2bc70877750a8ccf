"""After the jobs that are run when the package is built, first runs compile nothing."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from somatlas import precompile

EXAMPLES = Path(__file__).parents[1] / "examples"
COMMAND = "from somatlas.cli import main; main()"
SCRIPT = """
from sklearn.datasets import load_digits, load_iris
from somatlas import SOM, Atlas, SOMClustering
for X in (load_iris().data, load_digits().data, load_digits().data.astype("float32")):
    som = SOM().fit(X)
    som.predict(X), som.transform(X), som.u_matrix(), SOMClustering().fit_predict(X)
Atlas().fit("examples/penguins.csv").to_html(OUT + "/atlas.html")
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    """A cache that holds what the package lacks of the jobs' kernels: nothing, unless some were edited since."""
    folder = tmp_path_factory.mktemp("kernels")
    precompile.run_jobs(NUMBA_CACHE_DIR=str(folder))
    return folder


def list_compiled(cache, code, *arguments):
    before = set(cache.rglob("*.kernel"))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache)}
    subprocess.run([sys.executable, "-c", code, *arguments], env=environment, cwd=EXAMPLES.parent, check=True)
    return sorted(path.name for path in set(cache.rglob("*.kernel")) - before)


@pytest.mark.parametrize(
    "line",
    [
        "map examples/penguins.csv --label species",
        "map examples/penguins.csv --target body_mass_g",
        "map examples/pacific.nc --deseasonalize",
        "map docs",
        "tree examples/penguins.csv --clusters 5 --label species --ignore year",
        "relocate examples/italy/sites.csv examples/italy/cities.csv --weight population",
        "forecast examples/eur_jpy_2011.csv --column eur_jpy",
    ],
)
def test_a_command_compiles_nothing_on_its_example(cache, tmp_path, line):
    assert list_compiled(cache, COMMAND, *line.split(), "--out", str(tmp_path)) == []


def test_the_readme_s_script_compiles_nothing(cache, tmp_path):
    assert list_compiled(cache, f"OUT = {str(tmp_path)!r}{SCRIPT}") == []
