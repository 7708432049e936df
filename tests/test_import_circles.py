"""No module imports itself through others, not even inside a function or for type checking."""

from graphlib import TopologicalSorter

import grimp


def test_the_modules_have_an_order():
    graph = grimp.build_graph("skewlight", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    # A circle raises CycleError, which names its modules.
    assert len(list(TopologicalSorter(imports).static_order())) == len(imports)
