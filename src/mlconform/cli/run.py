"""`mlconform run ARGS`: pytest on the packaged suites, from any folder."""

from collections.abc import Sequence

import pytest

from mlconform.plugin.configuration import packaged_arguments


def run_pytest(arguments: Sequence[str]) -> int:
    return int(pytest.main([*arguments, *packaged_arguments(arguments)]))
