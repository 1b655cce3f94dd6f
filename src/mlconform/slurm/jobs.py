"""Sees a night's Slurm jobs through to their end. Every wait is bounded, and no job waits for another."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mlconform.errors import InputError
from mlconform.lab.hosts import SlurmSettings
from mlconform.records import Report
from mlconform.report import load_run
from mlconform.report.outcome import totals_line
from mlconform.slurm.commands import FORGOTTEN, JobState, Slurm, SlurmError
from mlconform.slurm.submission import Submission

# A short run is followed closely, and a long one does not pester a controller that others share.
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.5, 30.0
_ENDINGS = {
    "CANCELLED": "was cancelled in Slurm",
    "TIMEOUT": "ran into its time limit",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "had a node that did not boot",
    "OUT_OF_MEMORY": "ran out of host memory",
    "PREEMPTED": "was pre-empted",
    "DEADLINE": "could not start in time",
}


@dataclass
class SlurmJob:
    submission: Submission
    id: str = ""
    state: JobState = field(default_factory=lambda: JobState("PENDING"))
    trouble: str = ""  # Why it was cut short, to follow "The job": "lost its node".
    fix: str = ""
    over: bool = False
    submitted: float = field(default_factory=time.monotonic)
    started: float | None = None
    give_up_at: float = math.inf  # Set once it has been asked to stop.
    shown: str = ""
    ended_before: str | None = None  # When the run that it resumes had ended.

    def __str__(self) -> str:
        return f"{f'Slurm job {self.id}' if self.id else 'The job'} ({self.submission.assignment})"

    def read(self) -> Report | None:
        return run_so_far(self.submission.run_dir)


def run_so_far(run_dir: Path) -> Report | None:
    """A job's run, if it has planned any cell."""
    with suppress(InputError, OSError):
        # Listing a folder makes NFS look again for files that were not there a moment ago.
        if any(run_dir.iterdir()) and (report := load_run(run_dir)).cells:
            return report
    return None


class Night:
    def __init__(
        self,
        slurm: Slurm,
        submissions: Sequence[Submission],
        settings: SlurmSettings,
        show: Callable[[str], None],
    ) -> None:
        self.jobs = [SlurmJob(submission) for submission in submissions]
        self.warnings: list[str] = []
        self._slurm = slurm
        self._settings = settings
        self._show = show
        self._interruptions = 0
        self._silence = ""  # Why Slurm did not answer when last asked.

    def interrupt(self) -> None:
        """Safe in a signal handler. The first call lets runs write their reports; a second does not wait."""
        self._interruptions += 1

    def run(self) -> None:
        began = time.monotonic()
        try:
            for job in self.jobs:
                self._submit(job)
            while active := [job for job in self.jobs if not job.over]:
                heeded = self._interruptions
                self._refresh(active)
                for job in active:
                    self._keep_in_bounds(job)
                    self._show_progress(job)
                self._pause((time.monotonic() - began) / 20, heeded)
        finally:
            if not all(job.state.has_ended for job in self.jobs):
                self._cancel(None)

    def _submit(self, job: SlurmJob) -> None:
        if self._interruptions:
            job.over, job.trouble = True, "was not submitted, as the night was interrupted"
            return
        job.submission.run_dir.mkdir(parents=True, exist_ok=True)
        job.ended_before = report.run.finished if (report := job.read()) else None
        try:
            job.id = self._slurm.submit(job.submission.options, job.submission.script)
            job.submitted = time.monotonic()
        except SlurmError as error:
            job.over, job.trouble = True, f"was refused by Slurm: {error}"
            job.fix = "Compare the lab file's nodes, partitions and GPUs with `sinfo -N -o '%N %P %G %T'`."
            self._show_progress(job)

    def _refresh(self, jobs: Sequence[SlurmJob]) -> None:
        try:
            states, self._silence = self._slurm.states(), ""
        except SlurmError as error:
            if not self._silence:
                self._show(f"Slurm does not answer ({error}). Following the jobs by their files.")
            states, self._silence = {job.id: _state_on_disk(job) for job in jobs}, str(error)
        for job in jobs:
            job.state = states.get(job.id, FORGOTTEN)
            job.over = job.state.has_ended
            if job.started is None and not job.state.is_waiting:
                job.started = time.monotonic()
            if job.state.name in _ENDINGS and not job.trouble:
                job.trouble = _ENDINGS[job.state.name]
                job.fix = f"See {job.submission.output}, and `sinfo -R` for nodes that are down."

    def _keep_in_bounds(self, job: SlurmJob) -> None:
        now, settings = time.monotonic(), self._settings
        if job.over:
            return
        if job.give_up_at < math.inf:
            if now > job.give_up_at or self._interruptions > 1:
                self._abandon(job)
        elif job.state.name == "COMPLETING":  # Where a job on a dead node can stay for ever.
            job.give_up_at = now + settings.stop_timeout
        elif self._interruptions:
            self._stop(job, "was cancelled, as the night was interrupted", "")
        elif job.started is None and now - job.submitted > settings.start_timeout:
            cause = self._silence or job.state.reason
            self._stop(
                job,
                f"did not start within {settings.start_timeout:g} s (Slurm: {cause})",
                "See `sinfo -R` for nodes that are down. If they were only busy, raise `start_timeout`.",
            )
        # Just ahead of Slurm's own limit, so that the run has time to write its report.
        elif job.started and now - job.started > settings.run_timeout - min(60, settings.run_timeout / 10):
            self._stop(
                job,
                f"did not finish within {settings.run_timeout:g} s, and was cancelled",
                "Check its node. If it was only slow, raise `run_timeout` or pass --time-budget.",
            )

    def _stop(self, job: SlurmJob, trouble: str, fix: str) -> None:
        job.trouble, job.fix = trouble, fix
        if job.started is None or self._silence:
            self._abandon(job)
        else:
            self._slurm.ask_to_stop(job.id)
            job.give_up_at = time.monotonic() + self._settings.stop_timeout

    def _abandon(self, job: SlurmJob) -> None:
        job.over = True
        if not self._silence:  # Else each try would wait in vain. There is a last one for all, at the end.
            self._cancel(job.id)

    def _cancel(self, job_id: str | None) -> None:
        try:
            self._slurm.cancel(job_id)
        except SlurmError as error:
            if job_id is None:
                self.warnings.append(
                    f"Jobs may be left in Slurm ({error}). Run `scancel --name={self._slurm.job_name}`."
                )

    def _show_progress(self, job: SlurmJob) -> None:
        if job.trouble:
            text = job.trouble
        elif job.state.is_waiting:
            text = "is waiting" + (f": {job.state.reason}" if job.state.reason not in ("", "None") else "")
        elif not (report := job.read()):
            text = "ended without a report" if job.over else "is starting"
        elif job.over:
            text = f"has ended: {totals_line(report.cells)}"
        else:
            done = [cell for cell in report.cells if cell.status != "not-run"]
            text = f"is running: {len(done)} of {len(report.cells)} cells" + (
                f" ({totals_line(done)})" if done else ""
            )
        if text != job.shown:
            job.shown = text
            self._show(f"{job} {text}")

    def _pause(self, seconds: float, heeded: int) -> None:
        seconds = 0 if heeded else min(seconds, _LONGEST_POLL_SECONDS)
        until = time.monotonic() + max(seconds, _SHORTEST_POLL_SECONDS)
        while (
            time.monotonic() < until and self._interruptions == heeded and not all(j.over for j in self.jobs)
        ):
            time.sleep(0.1)


def _state_on_disk(job: SlurmJob) -> JobState:
    if not (report := job.read()) or (job.ended_before and report.run.finished == job.ended_before):
        return job.state
    return FORGOTTEN if report.run.finished else JobState("RUNNING", job.state.node)
