"""Slurm's own commands, each with a deadline. Needs no accounting database."""

import os
import re
import secrets
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from mlconform.errors import InputError

_ANSWER_SECONDS = 60
# A user's defaults that would hide our jobs from us or hold up sbatch, and GPUs that are not the job's.
_UNWANTED_VARIABLES = ("SQUEUE_", "SCANCEL_", "SINFO_", "SBATCH_WAIT", "SBATCH_ARRAY", "CUDA_VISIBLE_DEVICES")
_GPU_TYPE = re.compile(r"\bgpu:([^\s:,()]+):(?:no_consume:)?\d")

_WAITING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
_ENDED = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED"),
    *("BOOT_FAIL", "DEADLINE", "SPECIAL_EXIT", "REVOKED", "FORGOTTEN"),
)


class SlurmError(Exception):
    """Slurm refused, or did not answer."""


@dataclass(frozen=True)
class JobState:
    name: str
    node: str = ""
    reason: str = ""

    @property
    def is_waiting(self) -> bool:
        return self.name in _WAITING

    @property
    def has_ended(self) -> bool:
        return self.name in _ENDED


# Slurm drops a job from its queue some minutes after it ends.
FORGOTTEN = JobState("FORGOTTEN")


class Slurm:
    """All jobs share one unique name, so that even one whose sbatch never answered can be cancelled."""

    def __init__(self, *, required: bool = True) -> None:
        missing = [name for name in ("sbatch", "squeue", "scancel", "sinfo") if not shutil.which(name)]
        if missing and required:
            raise InputError(
                f"Slurm's {missing[0]} is not on PATH. Run this on a login node. For CI runners use "
                "--matrix, and on one host `mlconform run`."
            )
        self.job_name = f"mlconform-{secrets.token_hex(4)}"
        self._ours = (f"--name={self.job_name}", f"--user={os.getuid()}")

    def gpu_types(self, seconds: float = _ANSWER_SECONDS) -> dict[str, list[str]]:
        """The GRES types of each node's GPUs."""
        lines = _call(
            "sinfo", "--all", "--Node", "--noheader", "--format=%N|%G", seconds=seconds
        ).splitlines()
        return {node: _GPU_TYPE.findall(gres) for node, _, gres in (line.partition("|") for line in lines)}

    def sbatch_command(self, options: Sequence[str]) -> list[str]:
        return ["sbatch", *options, "--parsable", f"--job-name={self.job_name}"]

    def submit(self, options: Sequence[str], script: str) -> str:
        """The new job's id."""
        answer = _call(*self.sbatch_command(options), script=script)
        if not (match := re.search(r"^(\d+)(?:;\S+)?$", answer, re.M)):  # A site's wrapper may print more.
            raise SlurmError(f"sbatch gave no job id, but: {answer.strip()}")
        return match[1]

    def states(self, job_name: str = "") -> dict[str, JobState]:
        """Of our jobs, or of an earlier night's, by id."""
        whose = (f"--name={job_name}", self._ours[1]) if job_name else self._ours
        answer = _call("squeue", "--all", "--noheader", "--states=all", "--format=%i|%T|%N|%r", *whose)
        rows = (line.strip().split("|", 3) for line in answer.splitlines())
        return {row[0]: JobState(*row[1:]) for row in rows if len(row) == 4}

    def ask_to_stop(self, job_id: str) -> None:
        """Signals the run alone. A plain cancel also hits its harness, which would seem to have failed."""
        with suppress(SlurmError):  # It is cancelled in the end in any case.
            _call("scancel", "--batch", "--signal=TERM", "--state=RUNNING", *self._ours, job_id)

    def cancel(self, job_id: str | None = None) -> None:
        """One of our jobs, or all."""
        _call("scancel", *self._ours, *([job_id] if job_id else []))


def _call(*argv: str, script: str = "", seconds: float = _ANSWER_SECONDS) -> str:
    try:
        done = subprocess.run(
            argv,
            input=os.fsencode(script),
            capture_output=True,
            timeout=seconds,
            env={
                name: value for name, value in os.environ.items() if not name.startswith(_UNWANTED_VARIABLES)
            },
            start_new_session=True,  # Ctrl-C must not cut a submission short.
        )
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{argv[0]} gave no answer in {seconds:g} s") from None
    except OSError as error:
        raise SlurmError(f"{argv[0]} could not be started: {error.strerror}") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        complaint = "; ".join(
            line.removeprefix(f"{argv[0]}: ").removeprefix("error: ") for line in lines[-3:]
        )
        raise SlurmError(complaint.rstrip(".") or f"{argv[0]} exited with status {done.returncode}")
    return done.stdout.decode(errors="replace")
