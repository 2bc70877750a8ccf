"""import-linter checks the layers. This checks what it cannot: circles among the modules of one folder."""

import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too. A `CycleError` names the circle."""
    graph = grimp.build_graph("somatlas", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert {*TopologicalSorter(imports).static_order()} == graph.modules


def test_the_map_of_a_plain_table_leaves_slow_imports_alone():
    code = (
        "import sys; from somatlas import Atlas; Atlas().fit(sys.argv[1]).to_sql();"
        "print(*{'sklearn.metrics', 'sklearn.preprocessing', 'sklearn.ensemble'} & {*sys.modules})"
    )
    penguins = Path(__file__).parents[1] / "examples" / "penguins.csv"
    assert not subprocess.check_output([sys.executable, "-c", code, penguins]).strip()
