"""Runs stages of the workload program, each in a process of its own, through one fork server."""

import os
import secrets
import sys
from pathlib import Path

import msgspec

from mlconform.errors import StageFailure
from mlconform.execution.command import Command
from mlconform.execution.host import HOST, HostProcess
from mlconform.execution.log import StageLog
from mlconform.implementations.builtin import client
from mlconform.implementations.job import Job, describe_exit
from mlconform.workloads import contract

_POLL_SECONDS = 0.01
# The server sees no GPU, and libraries that look for one as they are imported must not start CUDA to do so.
_SERVER_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


class Launcher:
    def __init__(self) -> None:
        self._server: HostProcess | None = None
        self._server_log: StageLog | None = None
        self._socket_name = ""

    def run(self, job: Job, request: contract.Request) -> None:
        """Adds the stage's notes to the job's. Raises `StageFailure` unless the stage says that it passed."""
        (job.work_dir / contract.REQUEST_FILE).write_bytes(msgspec.json.encode(request))
        try:
            self._ensure_server(job)
            argv = [sys.executable, "-I", "-S", client.__file__, self._socket_name]
            status = job.run(Command(argv, job.work_dir, search_path()), check=False)
        except BaseException:
            self.close()  # It may be the server that hangs, in an import.
            raise
        if status == client.SERVER_LOST:
            raise self._server_lost()

        result_file = job.work_dir / contract.RESULT_FILE
        if result_file.is_file():
            result = msgspec.json.decode(result_file.read_bytes(), type=contract.Result)
            job.notes += result.notes
            if failure := result.failure:
                raise StageFailure(failure.reason, category=failure.category, fix=failure.fix)
        if status:
            raise StageFailure(f"The workload {describe_exit(status)}", exit_status=status)
        if not result_file.is_file():
            raise StageFailure("The workload ended before it had a result")

    def close(self) -> None:
        if self._server:
            self._server.stop()
        if self._server_log:
            self._server_log.close()
        self._server = self._server_log = None

    def _ensure_server(self, job: Job) -> None:
        if self._server and self._server.wait(0) is None:
            return
        self.close()
        self._socket_name = f"mlconform-{secrets.token_hex(12)}"
        # Only its last line matters: while it works for a stage, it writes to that stage's log.
        self._server_log = StageLog(Path(os.devnull))
        argv = [sys.executable, "-m", "mlconform.workloads.forkserver", self._socket_name]
        # Not the user's folder: `-m` would put that, and any torch.py in it, first on the import path.
        command = Command(argv, Path("/"), _SERVER_ENVIRONMENT | search_path())
        self._server = HOST.start(command, self._server_log)
        while self._server_log.last_line != contract.SERVER_READY:
            job.tick()
            if self._server.wait(_POLL_SECONDS) is not None:
                job.log.feed(f"{self._server_log.last_line}\n".encode(), self)
                raise self._server_lost()

    def _server_lost(self) -> StageFailure:
        status = self._server.wait(1) if self._server else None
        self.close()
        return StageFailure(
            f"The process that imports PyTorch {describe_exit(status) if status else 'was lost'}",
            fix='Check that `python -c "import torch"` works. The next stage starts a new one.',
            exit_status=status,
        )


def search_path() -> dict[str, str]:
    """A relative PYTHONPATH, such as `src`, must mean the same in another working folder."""
    if not (entries := os.environ.get("PYTHONPATH")):
        return {}
    return {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in entries.split(os.pathsep))}
