import pytest

from tests.docs.terminal import Terminal


@pytest.fixture
def terminal(tmp_path, child_environment):
    return Terminal(tmp_path, child_environment())
