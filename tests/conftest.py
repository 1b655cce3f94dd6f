import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.nvml import SimulatedGpus, compile_library
from tests.support.rigs import require_programs
from tests.support.suite import MLCONFORM, Result, Suite

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# These would leak the machine that runs the tests into the runs that the tests start.
_OUTER_VARIABLES = ("GITHUB_STEP_SUMMARY", "CUDA_VISIBLE_DEVICES", "SLURMD_NODENAME", "FORCE_COLOR")

# Every test is `quick` or `slow`. With neither marker, it is quick unless it is in or takes one of these.
_SLOW_FOLDERS = {Path(__file__).with_name(name) for name in ("builtin", "reference")}
_SLOW_FIXTURES = {
    *("child_environment", "pytester"),  # A whole run, as with `conform` and `mlconform`, takes seconds.
    *("launcher", "samples"),  # They need torch.
    *("browser", "cluster", "dockerd", "engine", "gpu_podman", "podman"),
}
_TIERS = {
    "quick": "runs in `make quick`, even if it makes a whole run",
    "slow": "runs only in `make test`, as it takes seconds or needs torch, root or an outside service",
}


def pytest_configure(config):
    # Not in pyproject.toml, where they would become markers of the conformance suite too.
    for name, meaning in _TIERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


def pytest_ignore_collect(collection_path, config):
    """Merely to import those tests would import torch."""
    return (config.option.markexpr == "quick" and collection_path in _SLOW_FOLDERS) or None


def pytest_itemcollected(item):
    if not any(map(item.get_closest_marker, _TIERS)):
        in_slow_folder = _SLOW_FOLDERS.intersection(item.path.parents)
        item.add_marker(
            "slow" if in_slow_folder or _SLOW_FIXTURES.intersection(item.fixturenames) else "quick"
        )


@pytest.fixture(autouse=True)
def _isolated_environment(monkeypatch, tmp_path_factory):
    # Keeps engines out of the developer's own cache.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    for name in _OUTER_VARIABLES:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def child_environment(tmp_path_factory):
    """A function that gives the variables for a child, as they are when it is called."""
    locks = tmp_path_factory.mktemp("locks")

    def current():
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        return {**inherited, "MLCONFORM_LOCK_DIR": str(locks), "COLUMNS": "200"}

    return current


@pytest.fixture
def conform(tmp_path, child_environment):
    """`conform(*arguments, lab="...", env={})` runs the suite in `tmp_path`; `.start` does not wait."""
    suite = Suite(tmp_path, child_environment)
    yield suite
    suite.close()


@pytest.fixture
def mlconform(tmp_path, child_environment):
    """`mlconform(*arguments)` runs the command in `tmp_path`."""

    def run(*arguments, env=None, input=""):
        done = subprocess.run(
            [*MLCONFORM, *map(str, arguments)],
            cwd=tmp_path,
            env={**child_environment(), **(env or {})},
            input=input,
            capture_output=True,
            text=True,
            timeout=900,
        )
        return Result(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    require_programs("cc")
    return compile_library(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def gpus(nvml_library, tmp_path_factory, monkeypatch):
    """`gpus("h100", "l4")` gives the children that the test starts afterwards these GPUs."""

    def present(*cards):
        simulated = SimulatedGpus(nvml_library, tmp_path_factory.mktemp("gpus"), cards)
        for name, value in simulated.env.items():
            monkeypatch.setenv(name, value)
        return simulated

    return present
