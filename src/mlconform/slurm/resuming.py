"""What a night of `mlconform lab` was asked to do, kept in its folder so that `--resume` can finish it."""

from pathlib import Path

import msgspec
from msgspec import Struct

from mlconform.errors import InputError
from mlconform.files import encode_json, read_text, write_atomically
from mlconform.records import Report
from mlconform.report.masking import masked_arguments
from mlconform.report.outcome import MISSING
from mlconform.slurm.assignments import Assignment
from mlconform.slurm.submission import JOBS_FOLDER

_NAME = "night.json"
_LIMIT_MIB = 16


class NightPlan(Struct, kw_only=True):
    assignments: list[Assignment]
    lab: str | None = None
    pytest_arguments: list[str] = []
    baselines: list[str] = []
    max_slowdown: float | None = None
    job_name: str = ""  # In Slurm.


def save_plan(plan: NightPlan, night_dir: Path) -> None:
    (night_dir / JOBS_FOLDER).mkdir(exist_ok=True)
    safe = msgspec.structs.replace(plan, pytest_arguments=masked_arguments(plan.pytest_arguments))
    write_atomically(night_dir / JOBS_FOLDER / _NAME, encode_json(safe))


def load_plan(night_dir: Path) -> NightPlan:
    jobs = night_dir / JOBS_FOLDER
    if (path := jobs / _NAME).exists():
        try:
            return msgspec.json.decode(read_text(path, limit_mib=_LIMIT_MIB), type=NightPlan)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(
                f"{path} is damaged ({error}). Remove it, and give the night's arguments again."
            ) from None
    # Without that file, the jobs' folders still say which jobs there were.
    labels = sorted(folder.name.partition("@") for folder in jobs.glob("*") if folder.is_dir())
    if not labels:
        raise InputError(
            f"{night_dir} is not a night of `mlconform lab`: it has no jobs. Name a night's folder, or "
            "finish one host's run with `mlconform run --resume`."
        )
    return NightPlan(assignments=[Assignment(gpu, host or None) for gpu, _, host in labels])


def is_complete(run: Report | None) -> bool:
    """A failure is a result. For another try at it there is `--rerun-failed`."""
    if run is None or not run.run.finished:
        return False
    unfinished = [check for check in run.run.checks if check.status == "not-run"]
    return not unfinished and not any(cell.status in MISSING for cell in run.cells)
