"""The core serves every task alike. Import contracts see imports, and this sees names."""

import ast
import re

import pytest

from tests.processes import ROOT

CORE = [
    "algorithms",
    "collectors",
    "data",
    "evaluation",
    "networks",
    "parallel",
    "policies",
    "search",
    "utils",
]
TASKS_WORDS = re.compile(
    r"scip(?!y)|cutsel|\bcuts?_|postgres|sql|joinorder|gongzhu|spiel|connect.?four|atari|\bgym",
    re.I,
)
# The released paths of two policies.
EXCEPTIONS = {"policies/cuts.py", "policies/joins.py"}


def sources(*packages):
    folders = [ROOT / name if name == "callbacks" else ROOT / "lit_rl" / name for name in packages]
    return [path for folder in folders for path in sorted(folder.rglob("*.py"))]


def names_and_text(source):
    """Return all identifiers and strings but docstrings, which may give a task as an example."""
    nodes = list(ast.walk(ast.parse(source)))
    docstrings = [node.value for node in nodes if isinstance(node, ast.Expr)]
    code = (node for node in nodes if not any(node is one for one in docstrings))
    return [text for node in code for _, text in ast.iter_fields(node) if isinstance(text, str)]


def test_a_tasks_name_is_found_in_code_and_not_in_a_docstring():
    found = names_and_text('"""As SCIP does."""\nif row["sql"] or self.is_atari: pass')
    assert sorted(filter(TASKS_WORDS.search, found)) == ["is_atari", "sql"]


def test_the_core_names_no_task():
    for path in sources(*CORE, "callbacks"):
        if f"{path.parent.name}/{path.name}" not in EXCEPTIONS:
            assert not list(filter(TASKS_WORDS.search, names_and_text(path.read_text()))), path


@pytest.mark.parametrize("package", ["data", "callbacks"])
def test_nothing_probes_an_algorithm_or_a_task(package):
    probe = re.compile(r"(has|get)attr\([\w.]*(module|model|task)\b")
    assert not [path for path in sources(package) if probe.search(path.read_text())]
