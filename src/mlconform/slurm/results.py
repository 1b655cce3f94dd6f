"""Merges what a night's jobs left, and says in the report why anything is missing."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mlconform.records import CellRecord, Report
from mlconform.report import exit_status, merge
from mlconform.report.identity import NEVER_REPORTED
from mlconform.slurm.assignments import gpus_by_host
from mlconform.slurm.jobs import SlurmJob

# The host of the absent cells of a job that Slurm was free to place.
ANY_NODE = "(any node)"

_TAIL_BYTES = 4096
_LONGEST_QUOTE = 400
_COMPLAINT = re.compile(r"error|no module|not found|no such|denied", re.I)


def gather(jobs: Sequence[SlurmJob], out_dir: Path) -> Report:
    """The merged report. Its `run.stopped` is set unless every job ran its course."""
    runs = [(job, job.read()) for job in jobs]
    expected = gpus_by_host([job.submission.assignment for job in jobs])
    for job, run in runs:
        if run is None and not job.submission.assignment.host:
            expected.setdefault(ANY_NODE, []).append(job.submission.assignment.gpu)
    # These are the jobs of one night, however long after it the last was resumed.
    report = merge(
        [job.submission.run_dir for job, run in runs if run], out_dir, expected=expected, max_age=math.inf
    )

    troubles = []
    for job, run in runs:
        if trouble := _trouble(job, run):
            troubles.append(f"{job} {trouble}")
            fix = job.fix or ("" if job.trouble else _fix(job))
            for cell in _missing_cells(job, run, report.cells):
                cell.reason, cell.fix = f"{troubles[-1].rstrip('.')}.", fix or cell.fix
    report.run.stopped = "; ".join(troubles) or report.run.stopped
    return report


def _trouble(job: SlurmJob, run: Report | None) -> str:
    if job.trouble:
        return job.trouble
    if run is None:
        return f"ended without a report{_last_words(job)}"
    if job.ended_before and run.run.finished == job.ended_before:
        return f"did not resume its run{_last_words(job)}"
    if not run.run.finished:
        return f"died before its run had ended{_last_words(job)}"
    if job.state.name == "FAILED" and exit_status(run) == 0:
        return f"failed, although none of its cells did{_last_words(job)}"
    return ""


def _fix(job: SlurmJob) -> str:
    if job.submission.output.exists():
        return f"See {job.submission.output}."
    return "It left no output either. The report folder must be on a file system that the nodes share."


def _missing_cells(job: SlurmJob, run: Report | None, cells: Sequence[CellRecord]) -> list[CellRecord]:
    if run is None:
        assignment = job.submission.assignment
        place = (assignment.host or ANY_NODE, assignment.gpu)
        return [cell for cell in cells if cell.id == NEVER_REPORTED and (cell.host, cell.gpu) == place]
    unfinished = {(cell.host, cell.id) for cell in run.cells if cell.status == "not-run"}
    return [cell for cell in cells if cell.status == "not-run" and (cell.host, cell.id) in unfinished]


def _last_words(job: SlurmJob) -> str:
    with suppress(OSError), job.submission.output.open("rb") as output:
        output.seek(max(0, job.submission.output.stat().st_size - _TAIL_BYTES))
        if lines := output.read().decode(errors="replace").strip().splitlines():
            line = next(filter(_COMPLAINT.search, reversed(lines)), lines[-1])
            return f": {line.strip()[:_LONGEST_QUOTE]}"
    return ""
