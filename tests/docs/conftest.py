import pytest

from tests.docs.terminal import FAILED_LOG, Terminal


@pytest.fixture
def terminal(tmp_path, child_environment):
    return Terminal(tmp_path, child_environment())


@pytest.fixture
def clone(tmp_path_factory, child_environment):
    terminal = Terminal(tmp_path_factory.mktemp("clone"), child_environment())
    terminal.become_clone()
    return terminal


@pytest.fixture
def lab(gpus, tmp_path_factory, child_environment):
    """A clone on a host with a simulated RTX 4090, and the log of a failed build."""
    gpus("rtx4090")
    terminal = Terminal(tmp_path_factory.mktemp("lab"), child_environment())
    terminal.become_clone()
    terminal.write("build.log", FAILED_LOG)
    return terminal
