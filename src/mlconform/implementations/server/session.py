"""Runs our client against one server, and keeps watch on the server meanwhile."""

import sys
from dataclasses import dataclass, field

import msgspec

from mlconform.client import contract
from mlconform.errors import StageFailure
from mlconform.execution.command import Command
from mlconform.files import encode_json
from mlconform.implementations.builtin.launcher import search_path
from mlconform.implementations.job import Job, describe_exit
from mlconform.implementations.server.process import ServerProcess
from mlconform.records import Capability, Failure

_POLL_SECONDS = 0.05
_SECONDS_TO_DIE = 1.0  # Its connections break a moment before its status is known.
# A server that lives on answers only "Internal Server Error", and has the cause in its own output.
_CAUSES_IN_ITS_OUTPUT = ("gpu-memory", "host-memory", "unsupported-arch", "driver")


@dataclass
class Session:
    """What is known of a server that is ready."""

    url: str
    greeting: contract.Greeting
    origin: str  # A sentence for the report.
    capabilities: list[Capability] | None = None
    first_answers: list[contract.Reply] = field(default_factory=list)  # Of the first scenario that passed.


def ask(
    job: Job, task: contract.Request, folder: str, server: ServerProcess | None, key: str
) -> contract.Result:
    """`folder` is in the job's. Raises `StageFailure` for what the client finds, and if `server` dies."""
    (place := job.work_dir / folder).mkdir(exist_ok=True)
    (place / contract.REQUEST_FILE).write_bytes(encode_json(task))
    variables = {contract.KEY_VARIABLE: key, **search_path()}
    # Not in the user's folder, which `-m` would put first on the import path.
    command = Command([sys.executable, "-m", "mlconform.client", str(place.absolute())], place, variables)
    when = "while starting" if isinstance(task, contract.Await) else "while serving"
    with job.background(command) as client:
        while (status := client.wait(_POLL_SECONDS)) is None:
            if server:
                server.require_alive(job, when)
            job.tick()
    if status:
        raise StageFailure(f"mlconform's client {describe_exit(status)}", exit_status=status)
    result = msgspec.json.decode((place / contract.RESULT_FILE).read_bytes(), type=contract.Result)
    if server:
        server.require_alive(job, when, wait=_SECONDS_TO_DIE if result.failure else 0.0)
    if result.failure:
        raise _explained(result.failure, job)
    return result


def _explained(failure: Failure, job: Job) -> StageFailure:
    from mlconform.diagnosis import explain  # A run that passes never needs the signatures.

    job.log.feed(f"{failure.reason}\n".encode(errors="replace"), job.work_dir)
    if (
        failure.category == "invalid-run"
        and (found := explain(job.log.path)).category in _CAUSES_IN_ITS_OUTPUT
    ):
        if found.confidence == "guess":
            return StageFailure(f"{failure.reason} {found.cause}", category=failure.category, fix=failure.fix)
        reason = f"{found.cause} {failure.reason}"
        return StageFailure(reason, category=found.category, fix=found.fix, evidence=found.evidence)
    return StageFailure(failure.reason, category=failure.category, fix=failure.fix)
