"""Runs stages of the workload program in processes that one fork server starts."""

import os
import secrets
import shutil
import socket
import sys
import time
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from mlconform.errors import StageFailure
from mlconform.execution.command import Command
from mlconform.execution.host import HOST, HostProcess
from mlconform.execution.log import StageLog
from mlconform.implementations.builtin import client
from mlconform.implementations.job import Job, describe_exit
from mlconform.workloads import contract

_POLL_SECONDS = 0.01
_LEAVING_SECONDS = 10.0
_LONGEST_WAIT_FOR_WORK_AHEAD = 120.0
# The server sees no GPU, and libraries that look for one as they are imported must not start CUDA to do so.
_SERVER_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}


class _Resident(NamedTuple):
    """A process that stays for further stages."""

    lifeline: HostProcess  # The client that had it forked, and ends as it does.
    socket_name: str
    holds: Hashable


class Launcher:
    def __init__(self) -> None:
        self._server: HostProcess | None = None
        self._server_log: StageLog | None = None
        self._socket_name = ""
        self._works_ahead = False
        self._resident: _Resident | None = None

    def work_ahead(self, folders: Sequence[Path], processes: int) -> None:
        """Starts the server now. Each folder holds the request of a build that is to come."""
        if not self._server:
            self._start_server([str(processes), *map(str, folders)])
            self._works_ahead = True

    def run(self, job: Job, request: contract.Request, *, keeping: Hashable = None) -> None:
        """Adds the stage's notes to the job's. Raises `StageFailure` unless the stage says that it passed.

        With `keeping`, the stage's process stays if it passes, and runs the next stage that gives the same.
        """
        status = self._execute(job, request, keeping)
        if status == client.SERVER_LOST and self._is_importing_ahead():
            # The library may be another model's. A server that does only this stage's work will tell.
            job.warnings.append(
                "The fork server crashed or hung while it imported a library ahead of need, so a stage was "
                "started again, and the later builds did all their own work."
            )
            self.close()
            shutil.rmtree(job.work_dir / contract.LOADGEN_FOLDER, ignore_errors=True)
            status = self._execute(job, request, keeping)
        if status == client.SERVER_LOST:
            raise self._server_lost()

        result_file = job.work_dir / contract.RESULT_FILE
        if result_file.is_file():
            result = msgspec.json.decode(result_file.read_bytes(), type=contract.Result)
            job.notes += result.notes
            job.seconds_ahead += result.seconds_ahead
            if failure := result.failure:
                raise StageFailure(failure.reason, category=failure.category, fix=failure.fix)
        if status:
            raise StageFailure(f"The workload {describe_exit(status)}", exit_status=status)
        if not result_file.is_file():
            raise StageFailure("The workload ended before it had a result")

    def dismiss(self) -> None:
        """Ends the process that has stayed. Its GPU memory is free when this returns."""
        if resident := self._resident:
            _tell(resident.socket_name, contract.DISMISSAL)
            resident.lifeline.wait(_LEAVING_SECONDS)
            self._end_resident()

    def close(self) -> None:
        self.dismiss()
        if self._server:
            self._server.stop()
        if self._server_log:
            self._server_log.close()
        self._server = self._server_log = None

    def _execute(self, job: Job, request: contract.Request, keeping: Hashable) -> int:
        holds = keeping and (keeping, job.devices)
        try:
            job.reuses_process = self._resident is not None
            self._keep_only(job, holds)
            if not self._resident:
                self._ensure_server(job)
                # Only of a process that takes orders can we tell when it has begun.
                stay_at = _new_socket_name() if holds or self._works_ahead else ""
                request = msgspec.structs.replace(request, stay_at=stay_at)
            (job.work_dir / contract.REQUEST_FILE).write_bytes(msgspec.json.encode(request))
            if not (self._resident or request.stay_at):
                return job.run(_client(job, self._socket_name), check=False)
            resident = self._resident or self._start_resident(job, request.stay_at, holds)
            status = self._order(job, resident) if resident else client.SERVER_LOST
            if not holds:
                self.dismiss()
            return status
        except BaseException:
            self._end_resident()
            self.close()  # It may be the server that hangs, in an import.
            raise

    def _keep_only(self, job: Job, holds: Hashable) -> None:
        if not self._resident:
            return
        if (status := self._resident.lifeline.wait(0)) is not None:
            how = "was lost with its fork server" if status == client.SERVER_LOST else describe_exit(status)
            job.warnings.append(f"The process of an earlier stage {how} after that stage had passed.")
        if status is not None or self._resident.holds != holds:
            self.dismiss()

    def _start_resident(self, job: Job, socket_name: str, holds: Hashable) -> _Resident | None:
        """Returns when it takes orders or has ended, or with `None` if work ahead holds up the server."""
        lifeline = HOST.start(_client(job, self._socket_name), job.log)
        self._resident = _Resident(lifeline, socket_name, holds)
        give_up_at = time.monotonic() + patience_with_work_ahead(job)
        while lifeline.wait(_POLL_SECONDS) is None and not _is_listening(socket_name):
            job.tick()
            if time.monotonic() > give_up_at and self._is_importing_ahead():
                assert self._server
                self._server.stop()
                self._end_resident()
                break
        return self._resident

    def _order(self, job: Job, resident: _Resident) -> int:
        status: int | None = client.SERVER_LOST
        if resident.lifeline.wait(0) is None:
            status = job.run(_client(job, resident.socket_name), check=False)
        if status == client.SERVER_LOST:  # The process is ending, and its lifeline will say how.
            while (status := resident.lifeline.wait(_POLL_SECONDS)) is None:
                job.tick()
        if status:
            self._end_resident()
        return status or 0

    def _is_importing_ahead(self) -> bool:
        """The server says when it begins, and that it is ready when it has done."""
        return self._works_ahead and self._last_words() != contract.SERVER_READY

    def _last_words(self) -> str:
        return self._server_log.last_line if self._server_log else ""

    def _end_resident(self) -> None:
        if self._resident:
            self._resident.lifeline.stop()
            self._resident = None

    def _ensure_server(self, job: Job) -> None:
        if not self._server or self._server.wait(0) is not None:
            self.close()
            self._start_server([])
        assert self._server
        while not _is_listening(self._socket_name):
            job.tick()
            if self._server.wait(_POLL_SECONDS) is not None:
                job.log.feed(f"{self._last_words()}\n".encode(), self)
                return

    def _start_server(self, work_ahead: Sequence[str]) -> None:
        self._socket_name, self._works_ahead = _new_socket_name(), False
        # Only its last line matters: while it works for a stage, it writes to that stage's log.
        self._server_log = StageLog(Path(os.devnull))
        argv = [sys.executable, "-m", "mlconform.workloads.forkserver", self._socket_name, *work_ahead]
        # Not the user's folder: `-m` would put that, and any torch.py in it, first on the import path.
        command = Command(argv, Path("/"), _SERVER_ENVIRONMENT | search_path())
        self._server = HOST.start(command, self._server_log)

    def _server_lost(self) -> StageFailure:
        status = self._server.wait(1) if self._server else None
        self.close()
        return StageFailure(
            f"The process that imports PyTorch {describe_exit(status) if status else 'was lost'}",
            fix='Check that `python -c "import torch"` works. The next stage starts a new one.',
            exit_status=status,
        )


def patience_with_work_ahead(job: Job) -> float:
    """In seconds. It leaves the stage time to do the work itself."""
    return min(job.timeout / 4, _LONGEST_WAIT_FOR_WORK_AHEAD)


def _new_socket_name() -> str:
    return f"mlconform-{secrets.token_hex(12)}"


def _is_listening(socket_name: str) -> bool:
    return _tell(socket_name, b"")


def _tell(socket_name: str, message: bytes) -> bool:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_LEAVING_SECONDS)
        connection.connect(f"\0{socket_name}")
        if message:
            connection.sendall(message)
        return True
    return False


def _client(job: Job, socket_name: str) -> Command:
    argv = [sys.executable, "-I", "-S", client.__file__, socket_name]
    return Command(argv, job.work_dir, search_path() | job.gpu_environment)


def search_path() -> dict[str, str]:
    """A relative PYTHONPATH, such as `src`, must mean the same in another working folder."""
    if not (entries := os.environ.get("PYTHONPATH")):
        return {}
    return {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in entries.split(os.pathsep))}
