import importlib.util
import itertools

import pytest

from tests.support.builtin_rig import Bench
from tests.support.fork_server import launcher  # noqa: F401
from tests.support.rigs import unavailable


@pytest.fixture(scope="session", autouse=True)
def _builtin_extra():
    if not all(map(importlib.util.find_spec, ("torch", "transformers", "mlperf_loadgen"))):
        unavailable("needs the `builtin` extra")


@pytest.fixture
def bench(tmp_path, launcher):  # noqa: F811
    numbers = itertools.count()
    return lambda model, **options: Bench(
        tmp_path / f"cell-{next(numbers)}", model, launcher=launcher, **options
    )


@pytest.fixture(scope="session")
def _engines():
    return {}


@pytest.fixture
def built(bench, _engines):
    """`built(model, **options)` is a bench with its own copy of an engine that is built only once."""

    def with_engine(model, **options):
        key = repr((model, options))
        if key not in _engines:
            first = bench(model, **options)
            _engines[key] = {path.name: path.read_bytes() for path in first.run("build")}
        cell = bench(model, **options)
        for name, content in _engines[key].items():
            (cell.engine_dir / name).write_bytes(content)
        return cell

    return with_engine
