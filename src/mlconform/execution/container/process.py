"""One command in a container, under `supervisor.sh`."""

import re
import secrets
import signal
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Protocol

from mlconform.errors import StageFailure
from mlconform.execution.command import Command
from mlconform.execution.container.engine import Channel, ContainerEngine
from mlconform.execution.supervisor import GRACE_SECONDS, KILL_SECONDS

STOP_SECONDS = 2 * GRACE_SECONDS + KILL_SECONDS + 4

_STANDARD_OUTPUT = 1
_REPORT = re.compile(rb"mlconform-ended (\d+) (-?\d+) (\d+)\n")
_KEPT_BYTES = 2000


class Sink(Protocol):
    """The part of a `StageLog` that output goes to."""

    def feed(self, chunk: bytes, source: object) -> None: ...

    def end(self, source: object) -> None: ...


def new_mark() -> int:
    """A number that no other command in the container has. It fits a 32-bit shell."""
    return 2**30 + secrets.randbelow(2**30)


@cache
def _script() -> str:
    lines = Path(__file__).with_name("supervisor.sh").read_text().splitlines()
    return "\n".join(line.strip() for line in lines if line and not line.lstrip().startswith("#"))


class ContainerProcess:
    def __init__(
        self,
        engine: ContainerEngine,
        container: str,
        command: Command,
        log: Sink,
        *,
        user: str,
        mark: int,
        end_by_force: Callable[[], None] = lambda: None,
    ) -> None:
        """`command` has the container's paths. `end_by_force` is called if the supervisor leaves a doubt."""
        self._container = container
        self._mark = mark
        self._end_by_force = end_by_force
        self._report = b""
        self._last_output = b""
        self._finished = False
        limits = (str(mark), str(int(GRACE_SECONDS)), str(int(KILL_SECONDS)))
        argv = ["sh", "-c", _script(), "mlconform", *limits, str(command.cwd), *command.argv]
        environment = {"PYTHONUNBUFFERED": "1", **command.env}
        with engine.calling(f"start a command in the container {container}") as api:
            created = api.exec_create(container, argv, stdin=True, user=user, environment=environment)
            self._channel = Channel(api.exec_start(created, socket=True))
        # Not Thread.join: before Python 3.13, an interrupt inside it makes a running thread look finished.
        self._output_ended = threading.Event()
        threading.Thread(target=self._copy_output, args=(log,), daemon=True).start()
        # Not before now: the SDK loses whatever output arrives together with the HTTP headers.
        self._channel.send("start")

    def wait(self, seconds: float) -> int | None:
        """As `Process.wait`, but raises `StageFailure` where the container, not the command, is the cause."""
        if not self._output_ended.wait(seconds):
            return None
        self._finish()
        if not (report := _REPORT.search(self._report)) or b"mlconform-unmarked" in self._report:
            raise self._lost()
        status, oom_kills = int(report[1]), int(report[2])
        if status and oom_kills > 0:
            raise StageFailure(
                f"The container {self._container} ran out of host memory, and the kernel killed "
                f"{oom_kills} of its processes (OOMKilled).",
                category="host-memory",
                fix="Raise or remove the container's `memory` limit, free memory on the host, or add swap.",
            )
        # A shell gives 128 plus the signal's number, and cannot tell that from the same exit status.
        return 128 - status if 128 < status < 128 + signal.SIGRTMIN else status

    def stop(self) -> None:
        if not self._finished:
            self._channel.send("stop")
            self._output_ended.wait(STOP_SECONDS)
            self._finish()

    def owns(self, pid: int) -> bool:
        """By the limit on file locks, which every descendant inherits and any user of the host can read."""
        try:
            limits = Path(f"/proc/{pid}/limits").read_text()
        except OSError:
            return False
        return re.search(rf"^Max file locks .*\b{self._mark}\b", limits, re.M) is not None

    def _finish(self) -> None:
        if self._finished:
            return
        self._channel.hang_up()
        self._output_ended.wait(1)
        self._channel.close()
        self._finished = True
        if not (report := _REPORT.search(self._report)) or int(report[3]):
            self._end_by_force()

    def _copy_output(self, log: Sink) -> None:
        for descriptor, chunk in self._channel.frames():
            if descriptor == _STANDARD_OUTPUT:
                log.feed(chunk, self)
                self._last_output = chunk[-_KEPT_BYTES:]
            else:
                self._report = (self._report + chunk)[-_KEPT_BYTES:]
        log.end(self)
        self._output_ended.set()

    def _lost(self) -> StageFailure:
        if b"mlconform-unmarked" in self._report:
            return StageFailure(
                f"The shell of the container {self._container} cannot set `ulimit` for file locks, by which "
                "a command's processes are found and stopped.",
                category="container",
                fix="Remove the container's `locks` limit, and use bash, dash or busybox as its `sh`.",
            )
        # Docker reports a failure to start on standard output, and podman on standard error.
        refusal = self._last_output if self._last_output.startswith(b"OCI runtime") else self._report
        detail = " ".join(refusal.decode(errors="replace").split())
        return StageFailure(
            f"The container {self._container} or its engine stopped before the command had ended"
            + (f": {detail}" if detail else "."),
            category="container",
            fix="Check that the image has `sh`, and that nothing stops containers or restarts the engine "
            "during a run. The engine's own log says more.",
        )
