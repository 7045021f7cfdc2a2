"""The import contracts leave out what is imported for type checking, and this does not."""

import ast
from graphlib import TopologicalSorter

from tests.processes import ROOT


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_the_modules_of_data_import_each_other_in_no_circle():
    paths = (ROOT / "lit_rl/data").rglob("*.py")
    graph = {".".join(p.relative_to(ROOT).with_suffix("").parts): set(imports_of(p)) for p in paths}
    order = list(TopologicalSorter(graph).static_order())  # raises `CycleError`, naming the circle
    rollout = "lit_rl.data.rollout"
    assert order.index(f"{rollout}.episodes") < order.index(f"{rollout}.datamodule")
