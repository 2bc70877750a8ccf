"""import-linter checks the layers. This checks what it cannot: circles among the modules of one folder."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too. A `CycleError` names the circle."""
    graph = grimp.build_graph("somatlas", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert {*TopologicalSorter(imports).static_order()} == graph.modules
