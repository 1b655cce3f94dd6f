"""One LoadGen run of any kind, with the proofs that it ran to its end, in this attempt, on this GPU."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.implementations.job import Job
from mlconform.loadgen import freshness, logs
from mlconform.loadgen.settings import Load
from mlconform.records import LoadgenVerdict, Proof
from mlconform.runner import evidence
from mlconform.runner.dead_workers import DeadWorkerWatch
from mlconform.runner.work import CellWork, LoadgenResult

_REPLAY_FIX = "Have the command start LoadGen each time, with the user.conf that it is given."


def run_loadgen(
    work: CellWork,
    job: Job,
    drive: Callable[[Job], Path],
    on_verdict: Callable[[Path, LoadgenVerdict], None] = lambda folder, verdict: None,
) -> LoadgenResult:
    """`drive` is the implementation's method. Raises `StageFailure` unless all three proofs stand."""
    if work.engine:
        work.engine.lend_to(job, may_differ=work.terms.rewrites_engine)
    began = time.time()
    try:
        with work.on_the_gpu(job), _ending_when_hung(job):
            folder, verdict = evidence.judge_loadgen(drive(job), job, began)
            on_verdict(folder, verdict)
            detail = _require_this_attempt(work, job, folder, verdict, began)
            evidence.require_sound(verdict)
            evidence.require_no_gpu_error(job.log.path)
    except Exception:
        for path in job.work_dir.rglob(logs.DETAIL):  # Or a later try could hand in this one's logs.
            with suppress(OSError):
                work.bench.seen_logs.remember(path)
        raise
    return LoadgenResult(folder, job.load, detail)


def further_run(job: Job, name: str, load: Load) -> Job:
    """Another run in the same stage and log, with a folder and a deadline of its own."""
    (folder := job.work_dir / name).mkdir()
    return replace(job, load=load, work_dir=folder, started=time.monotonic())


@contextmanager
def _ending_when_hung(job: Job) -> Iterator[None]:
    show, watch = job.on_tick, DeadWorkerWatch(job)

    def tick(last_line: str) -> None:
        show(last_line)
        watch.look()

    job.on_tick = tick
    try:
        yield
    finally:
        job.on_tick = show


def _require_this_attempt(
    work: CellWork, job: Job, folder: Path, verdict: LoadgenVerdict, began: float
) -> logs.Detail:
    path = logs.find_file(folder, logs.DETAIL)
    detail = logs.read_detail(path) if path else logs.Detail()
    if path is None or detail.number("effective_max_duration_ms") is None:
        return detail  # It died at its start, which the verdict says.
    proof = freshness.judge(path, detail, job.load.stamp, began)
    by_times = proof.status == "held" and not freshness.echoes(detail, job.load.stamp)
    if by_times and not work.bench.seen_logs.remember(path):
        observed = "The logs are those of an earlier attempt: the same ones have been seen before."
        proof = Proof(proof.name, "broken", observed, proof.wanted)
        verdict.verdict, verdict.problems = "fault", [observed, *verdict.problems]
    work.prove(proof)
    if proof.status == "broken":
        raise StageFailure(proof.observed, category="invalid-run", fix=_REPLAY_FIX)
    return detail
