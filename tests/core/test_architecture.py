"""The rules of docs/architecture.md that a stray import would break."""

import ast
import subprocess
import sys
from importlib.util import find_spec

import pytest

from mlconform.plugin.flags import FLAGS
from tests.core.test_former_names import MOVED, RENAMED
from tests.support.suite import CHECKOUT

PACKAGE = CHECKOUT / "src" / "mlconform"
LAYERS = [
    {"cli", "plugin", "api", "__main__"},
    {"runner", "slurm"},
    {"report", "lab", "preflight"},
    {"implementations", "workloads"},
    {"client"},
    {"answers", "loadgen", "diagnosis", "execution", "hardware", "catalog"},
]
RENDERERS = ("console", "formats", "matrix", "publishing", "terminal", "view")


def layer_of(part):
    return next((depth for depth, parts in enumerate(LAYERS) if part in parts), len(LAYERS))


@pytest.fixture(scope="module")
def syntax():
    """(file, a node of its tree), without the modules that only stand for a former path."""
    former = {PACKAGE / f"{module.replace('.', '/')}.py" for module in MOVED}
    return [
        (path.relative_to(PACKAGE), node)
        for path in sorted(set(PACKAGE.rglob("*.py")) - former)
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom | ast.ClassDef)
    ]


@pytest.fixture(scope="module")
def imports(syntax):
    """(file, the part of the package that it is in, a module that it imports)."""
    found = []
    for name, node in syntax:
        if not isinstance(node, ast.ClassDef):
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


def test_a_run_loads_no_renderer_until_it_ends():
    """By way of a package's `__init__` too, which no import statement of the runner would show."""
    program = "import sys, mlconform.plugin, mlconform.api; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    renderers = {f"mlconform.report.{name}" for name in RENDERERS}
    assert {"mlconform.runner.run", "mlconform.runner.cell_run"} <= loaded
    assert all(map(find_spec, renderers))
    assert loaded & {*renderers, "jinja2"} == set()


def test_one_name_means_one_thing(syntax):
    classes = {
        (node.name, str(name))
        for name, node in syntax
        if isinstance(node, ast.ClassDef) and node.name in {"Job", "Stages", "Workload", "Engine", "Entry"}
    }
    assert classes == {
        ("Job", "implementations/job.py"),
        ("Workload", "workloads/base.py"),
        ("Engine", "workloads/engine.py"),
    }


def test_nothing_imports_a_former_name(imports):
    former = tuple(f"mlconform.{name}." for name in (*MOVED, *RENAMED))
    assert [name for name, _, module in imports if f"{'.'.join(module)}.".startswith(former)] == []


def test_every_flag_is_in_the_manual():
    manual = (CHECKOUT / "docs/flags.md").read_text()
    assert [flag.name for flag in FLAGS if f"`--{flag.name}" not in manual] == []
