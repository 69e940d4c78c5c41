"""The benchmarks are too slow for CI, and need their peers. This keeps their imports current."""

import ast
import pkgutil
import symtable

import pytest
from support.job import ROOT

BENCHMARKS = {path.stem: path for path in sorted((ROOT / "benchmarks").glob("*.py"))}


def exists(module, name):
    if module in BENCHMARKS:
        source = BENCHMARKS[module].read_text()
        return name in symtable.symtable(source, module, "exec").get_identifiers()
    try:
        pkgutil.resolve_name(f"{module}.{name}")
    except (ImportError, AttributeError):
        return False
    return True


@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_what_a_benchmark_imports_from_this_project_exists(benchmark):
    tree = ast.parse(BENCHMARKS[benchmark].read_text())
    missing = [
        f"{node.module}.{alias.name}"
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom)
        if node.module in BENCHMARKS or node.module.startswith("userfold")
        for alias in node.names
        if not exists(node.module, alias.name)
    ]
    assert missing == []
