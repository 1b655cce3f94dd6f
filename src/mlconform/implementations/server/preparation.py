"""The first half of a server's build: its weights, and the answers that it should give."""

from contextlib import closing
from dataclasses import replace

import msgspec

from mlconform.client.contract import Expected
from mlconform.errors import StageFailure
from mlconform.execution.log import StageLog
from mlconform.implementations.builtin.launcher import Launcher
from mlconform.implementations.job import Job, StageTimeout
from mlconform.implementations.server.entry import ServerEntry
from mlconform.workloads import contract


def prepare(entry: ServerEntry, job: Job, launcher: Launcher) -> None:
    lacking = entry.why_not_eager(job.cell.model)
    if entry.seeds(job.cell.model):
        launcher.run(job, _request(entry, job, eager=not lacking))
    elif lacking := lacking or _try_eager(entry, job, launcher):
        (job.engine_dir / contract.EXPECTED_FILE).write_bytes(msgspec.json.encode(Expected(lacking=lacking)))


def expected(job: Job) -> Expected:
    return msgspec.json.decode((job.engine_dir / contract.EXPECTED_FILE).read_bytes(), type=Expected)


def _try_eager(entry: ServerEntry, job: Job, launcher: Launcher) -> str:
    """Why it did not work. A server may well run what transformers cannot, so that is no failure."""
    # In the stage's own log, its error could be taken for the cause of a later one.
    with closing(StageLog(job.work_dir / "eager.log")) as log:
        try:
            launcher.run(replace(job, log=log), _request(entry, job, eager=True))
        except StageTimeout as failure:
            failure.fix = "Raise --stage-timeout, or leave out the eager model with eager = false."
            raise
        except StageFailure as failure:
            cause = failure.reason if failure.category else f"{failure.reason}: {log.last_line}"
            place = log.path.relative_to(job.run_dir)
            return f"it could not be run here ({cause[:300].rstrip('.')}; see {place})"
    return ""


def _request(entry: ServerEntry, job: Job, *, eager: bool) -> contract.Prepare:
    cell = job.cell
    given, precision = entry.checkpoints.get(cell.model), entry.precision(cell.model, cell.gpu)
    size = "full" if given else entry.size(cell.gpu)
    return contract.Prepare(
        recipe=contract.Recipe(
            model=cell.model,
            size=size,
            precision=precision or "bf16",
            batch_size=1,
            weights=str(given.path) if given else None,
        ),
        # A server that is running already has the GPU's memory.
        device="cpu" if cell.gpu.is_cpu or size == "tiny" or entry.url else "cuda",
        engine_dir=str(job.engine_dir.absolute()),
        context=entry.context(cell.model),
        longest_prompt=entry.longest_prompt(cell.model),
        max_tokens=entry.settings.max_tokens,
        gguf=entry.reads_gguf,
        eager=eager,
        precision_is_known=precision is not None,
    )
