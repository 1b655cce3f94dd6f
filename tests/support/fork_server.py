import pytest

from mlconform.implementations.builtin.launcher import Launcher


@pytest.fixture(scope="session")
def launcher():
    """One fork server for a folder's tests, so that they pay for the imports once."""
    shared = Launcher()
    yield shared
    shared.close()
