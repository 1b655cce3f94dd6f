"""A server that we started. It outlasts a stage, so it has a log of its own, which each stage copies from."""

import os
import shlex
from dataclasses import replace

from mlconform.errors import StageFailure
from mlconform.execution.command import Command, Detached, Executor
from mlconform.execution.log import StageLog
from mlconform.files import MIB
from mlconform.hardware.processes import is_our_descendant
from mlconform.implementations.job import Job, describe_exit
from mlconform.implementations.server import ports

_POLL_SECONDS = 0.1


class ServerProcess:
    def __init__(self, job: Job, command: Command, executor: Executor, port: int) -> None:
        self._port = port
        self._host = ""
        self.log_path = job.work_dir / "server.log"
        self._log = StageLog(self.log_path)
        self._output = self.log_path.open("rb")
        self._output.seek(0, os.SEEK_END)  # An earlier start in this stage may have written there.
        job.log.note(f"$ {shlex.join(command.argv)}")
        try:
            self._process = executor.start(
                replace(command, env={**command.env, **job.gpu_environment}), self._log
            )
        except BaseException:
            self._close_log()
            raise

    def lend_to(self, job: Job) -> None:
        if isinstance(self._process, Detached) and self._process.owns not in job.owners:
            job.owners.append(self._process.owns)

    def copy_output(self, job: Job) -> None:
        while chunk := self._output.read(MIB):
            job.log.feed(chunk, self)

    def require_alive(self, job: Job, when: str, *, wait: float = 0.0) -> None:
        try:
            status = self._process.wait(wait)
        finally:
            self.copy_output(job)
        if self._log.error:
            raise self._log.error
        if status is not None:
            fix = "" if status else "Keep the server in the foreground: a script should end with `exec`."
            raise StageFailure(
                f"The server {describe_exit(status)} {when}", fix=fix, exit_status=status or None
            )

    def await_port(self, job: Job) -> str:
        """Its URL. Nothing is sent, and least of all a key, until the port is known to be its own."""
        while (host := ports.open_at(self._port)) is None:
            job.tick()
            self.require_alive(job, "while starting", wait=_POLL_SECONDS)
        self._host = host.strip("[]")
        self.require_own_port(job)
        return f"http://{host}:{self._port}"

    def require_own_port(self, job: Job) -> None:
        for address, pid in ports.listeners(self._port, {self._host}):
            if not (self._owns(pid) if pid else ports.hides_its_files(self._owns)):
                raise StageFailure(
                    f"Port {self._port} belongs to {ports.name_of(pid)}, which this cell did not start, so "
                    "the harness would measure another server.",
                    category="network",
                    fix="The command must itself be the server, or its parent. For a container use `image`, "
                    "and for a server that something else runs use `url`.",
                )
            if not ports.is_loopback(address):
                job.warnings.append("The server listens on every interface. Tell it to use 127.0.0.1.")

    def stop(self) -> None:
        try:
            self._process.stop()
        finally:
            self._close_log()

    def _owns(self, pid: int) -> bool:
        if isinstance(self._process, Detached):
            return self._process.owns(pid)
        return is_our_descendant(pid)

    def _close_log(self) -> None:
        self._log.close()
        self._output.close()
