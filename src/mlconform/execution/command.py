"""What a command is, and what something that runs commands must do."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from mlconform.execution.log import StageLog

_MINIMAL_VARIABLES = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR"),
    *("LD_LIBRARY_PATH", "PYTHONPATH", "VIRTUAL_ENV", "CUDA_HOME", "CUDA_PATH"),
)


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]  # Never a shell line.
    cwd: Path
    env: Mapping[str, str] = field(default_factory=dict)
    # Whether a command on the host also gets all our variables, or only those needed to find programs.
    inherit_env: bool = True

    def host_environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            # A child that runs pytest itself must not take itself for one of our workers.
            if name in _MINIMAL_VARIABLES or (self.inherit_env and not name.startswith("PYTEST_"))
        }
        return {**inherited, "PYTHONUNBUFFERED": "1", **self.env}


class Process(Protocol):
    def wait(self, seconds: float) -> int | None:
        """The exit status (minus the signal's number, if one ended it), or `None` if it is still running.

        Once a status is returned, all its output is in the log and none of its descendants is left.
        """

    def stop(self) -> None:
        """Ends it and all its descendants, within a bounded time. Safe to call again."""


@runtime_checkable
class Detached(Protocol):
    """A `Process` that does not descend from ours, as in a container."""

    def owns(self, pid: int) -> bool:
        """Whether this process of the host is it, or one of its descendants."""


class Executor(Protocol):
    def start(self, command: Command, log: StageLog) -> Process:
        """Starts the command with no input, and its output going to the log."""
