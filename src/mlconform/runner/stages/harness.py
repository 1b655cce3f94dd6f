"""Harness: a small LoadGen run, whose answers are logged for the next stage."""

import signal
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from mlconform.errors import StageFailure
from mlconform.implementations.job import Job
from mlconform.loadgen import logs
from mlconform.loadgen.settings import new_stamp
from mlconform.records import LoadgenVerdict
from mlconform.runner import evidence
from mlconform.runner.loadgen_run import further_run, run_loadgen
from mlconform.runner.remeasuring import MOST_FURTHER_RUNS
from mlconform.runner.stages.definition import StageDefinition
from mlconform.runner.work import CellWork

_CRASHES = (signal.SIGSEGV, signal.SIGBUS)
# What a shell, make or Python prints of a child that crashed.
_CRASH_REPORTS = (b"Segmentation fault", b"SIGSEGV", b"Bus error", b"Error 139", b"exit status 139")
_TAIL_BYTES = 1 << 16


def _serve(work: CellWork, job: Job) -> None:
    job.load = work.load(strict_latency=work.bench.request.options.strict_latency)
    if "answers" in work.record.stages and not work.terms.answers_waived:
        job.load = replace(
            job.load, logged_answers=work.answer_format.most_logged, samples=job.load.repeating()
        )

    def keep(folder: Path, verdict: LoadgenVerdict) -> None:
        work.record.loadgen, work.record.loadgen_dir = verdict, str(folder.relative_to(job.run_dir))
        job.notes += verdict.notes

    work.record.loadgen = work.record.loadgen_dir = work.record.answers = None
    work.record.remeasured = []
    try:
        work.results["harness"] = run_loadgen(work, job, work.impl.harness, keep)
    except StageFailure as failure:
        if job.load.logged_answers and _crashed(failure, job) and _survives_unlogged(work, job):
            raise StageFailure(
                "The harness crashes only when LoadGen logs its answers, and ends well without that. It "
                "hands LoadGen an answer or first token that points to no memory, or reports no first token.",
                category="accuracy",
                fix="Pass the address of host memory that lives until QuerySamplesComplete returns, and call "
                "FirstTokenComplete first for a language model. To run without logging answers, deselect "
                'that stage (-m "not answers") or, in a `command` entry, set answers = "unchecked".',
            ) from None
        raise
    _confirm_speed(work, job)


def _confirm_speed(work: CellWork, job: Job) -> None:
    runs = work.record.remeasured
    while reason := work.bench.usual_speeds.why_run_again(work.record):
        job.log.note(f"{reason} It runs again, to be measured once more.")
        again = further_run(job, f"remeasured-{len(runs) + 1}", replace(job.load, stamp=new_stamp()))
        run_loadgen(work, again, work.impl.harness, lambda _, verdict: runs.append(verdict))
    if runs:
        job.notes.append(f"It ran {len(runs) + 1} times to confirm its speed, and the quickest run counts.")


def _crashed(failure: StageFailure, job: Job) -> bool:
    if failure.category:
        return False
    if any(failure.exit_status in (-number, 128 + number) for number in _CRASHES):
        return True
    with job.log.path.open("rb") as log:
        log.seek(max(job.log.path.stat().st_size - _TAIL_BYTES, 0))
        return any(map(log.read().__contains__, _CRASH_REPORTS))


def _survives_unlogged(work: CellWork, job: Job) -> bool:
    job.log.note("The harness crashed. It runs once more, to see whether logging its answers is the cause.")
    again = further_run(job, "unlogged", replace(job.load, logged_answers=0, stamp=new_stamp()))
    try:
        folder, _ = evidence.judge_loadgen(work.impl.harness(again), again, began=0.0)
    except StageFailure:
        return False
    summary = logs.find_file(folder, logs.SUMMARY)
    return summary is not None and logs.read_summary(summary).error_count is not None


STAGE = StageDefinition(
    "harness",
    lambda work: work.as_job("harness", partial(_serve, work)),
    needs=("preflight", "build"),
    retry_from="harness",
    most_runs=1 + MOST_FURTHER_RUNS,
)
