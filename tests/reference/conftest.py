import importlib.util
import itertools
import os
from pathlib import Path

import pytest

from tests.reference import rig
from tests.support.fork_server import launcher  # noqa: F401
from tests.support.podman import podman  # noqa: F401
from tests.support.rigs import unavailable


@pytest.fixture(scope="session", autouse=True)
def _extras():
    if not all(map(importlib.util.find_spec, ("torch", "transformers", "accelerate", "pandas"))):
        unavailable("needs the `builtin` and `dev` extras")


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    return rig.make_checkout(tmp_path_factory.mktemp("inference"))


@pytest.fixture(scope="session")
def modules(tmp_path_factory):
    return rig.make_modules(tmp_path_factory.mktemp("modules"))


@pytest.fixture
def lab(checkout, modules):
    """`lab(fault=..., **keys)` is a lab file with one entry for the small checkout."""
    return lambda **keys: rig.entry(checkout, env={"PYTHONPATH": modules}, **keys)


@pytest.fixture(scope="session")
def upstream():
    if not (path := os.environ.get("MLCONFORM_TEST_REFERENCE")):
        pytest.skip("set MLCONFORM_TEST_REFERENCE to a checkout of mlcommons/inference")
    return Path(path)


@pytest.fixture
def bench(tmp_path, launcher, checkout):  # noqa: F811
    numbers = itertools.count()

    def make(model, settings=None, **options):
        keys = {"checkout": checkout, **(settings or {})}
        return rig.ReferenceBench(tmp_path / f"cell-{next(numbers)}", model, launcher, keys, **options)

    return make
