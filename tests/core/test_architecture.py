"""The rules of docs/architecture.md that a stray import would break."""

import ast

import pytest

from mlconform.plugin.flags import FLAGS
from tests.support.suite import CHECKOUT

PACKAGE = CHECKOUT / "src" / "mlconform"
LAYERS = [
    {"cli", "plugin", "api", "__main__"},
    {"runner"},
    {"report", "lab", "preflight"},
    {"implementations", "workloads"},
    {"client"},
    {"answers", "loadgen", "diagnosis", "execution", "hardware", "catalog"},
]


def layer_of(part):
    return next((depth for depth, parts in enumerate(LAYERS) if part in parts), len(LAYERS))


@pytest.fixture(scope="module")
def imports():
    """(file, the part of the package that it is in, a module that it imports)."""
    found = []
    for path in PACKAGE.rglob("*.py"):
        name = path.relative_to(PACKAGE)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                part = name.parts[0].removesuffix(".py")
                found += [(str(name), part, (prefix + alias.name).split(".")) for alias in node.names]
    return found


def test_imports_point_one_way(imports):
    ours = [(name, part, module[1]) for name, part, module in imports if module[0] == "mlconform"]
    assert ours
    assert [(name, other) for name, part, other in ours if layer_of(other) < layer_of(part)] == []


def test_only_the_fronts_know_pytest_and_only_the_workloads_know_torch(imports):
    assert {part for _, part, module in imports if module[0] == "pytest"} == {"plugin", "cli"}
    assert {part for _, part, module in imports if module[0] == "torch"} == {"workloads"}


def test_every_flag_is_in_the_manual():
    manual = (CHECKOUT / "docs/flags.md").read_text()
    assert [flag.name for flag in FLAGS if f"`--{flag.name}" not in manual] == []
