"""What Slurm is asked for, and what runs there, for each assignment."""

import math
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlconform.catalog.gpus import find_gpu, satisfies
from mlconform.lab.hosts import Host, SlurmSettings
from mlconform.lab.labfile import Lab
from mlconform.records import CPU
from mlconform.slurm.assignments import Assignment, slug_of

JOBS_FOLDER = "jobs"

_DEADLINE_MARGIN_MINUTES = 10


@dataclass(frozen=True)
class Submission:
    assignment: Assignment
    options: list[str]  # For sbatch.
    command: list[str]
    run_dir: Path
    output: Path

    @property
    def script(self) -> str:
        # Slurm falls back to /tmp for a folder that it lacks, and `cd` does not.
        # With `exec`, the signals that Slurm sends to the script reach the run.
        return f"#!/bin/sh\ncd {shlex.quote(str(Path.cwd()))} && exec {shlex.join(self.command)}\n"


def run_dir_of(assignment: Assignment, out_dir: Path) -> Path:
    return out_dir / JOBS_FOLDER / assignment.label


def prepare(
    assignment: Assignment,
    lab: Lab,
    out_dir: Path,
    pytest_arguments: Sequence[str],
    gpu_types: Mapping[str, Sequence[str]],
    begun_on: str | None = None,
) -> Submission:
    """`gpu_types` are the GRES types that each node has. With `begun_on`, that host's run is resumed."""
    settings = lab.slurm or SlurmSettings()
    host = lab.hosts[assignment.host] if assignment.host else Host(gpus=[])
    node = host.node or assignment.host or begun_on
    node = next((known for known in gpu_types if node and known.lower() == node.lower()), node)
    offered = (
        gpu_types.get(node, ()) if node else sorted({each for types in gpu_types.values() for each in types})
    )
    run_dir = run_dir_of(assignment, out_dir)
    output = run_dir.with_name(f"{assignment.label}.out")
    minutes = math.ceil(settings.run_timeout / 60)
    latest_end = math.ceil(settings.start_timeout / 60) + minutes + _DEADLINE_MARGIN_MINUTES
    requests = {
        "partition": host.partition or settings.partition,
        "account": settings.account,
        "nodelist": node,
        "nodes": 1,
        "gres": _gres(assignment.gpu, host.gpu_count or settings.gpu_count, settings, offered),
        # With these two, jobs end by themselves even if we are killed.
        "time": minutes,
        "deadline": f"now+{latest_end}minutes",
        "comment": assignment.label,
        "output": _as_pattern(str(output)),
    }
    folder_flag = "resume" if begun_on else "report-dir"
    flags = {"gpu": assignment.gpu, folder_flag: run_dir, "lab": lab.path, "host-name": assignment.host}
    python = str(host.python or settings.python or sys.executable)
    return Submission(
        assignment,
        options=[*settings.sbatch_options, *host.sbatch_options, *_as_flags(requests), "--no-requeue"],
        command=[python, "-m", "mlconform", "run", *_as_flags(flags), *pytest_arguments],
        run_dir=run_dir,
        output=output,
    )


def _gres(slug: str, count: int, settings: SlurmSettings, offered: Sequence[str]) -> str | None:
    if slug == CPU.slug:
        return None
    given = (name for spelling, name in settings.gres.items() if slug_of(spelling) == slug)
    name = next(given, _recognise(slug, offered))
    return f"gpu:{name}:{count}" if name else f"gpu:{count}"


def _recognise(slug: str, offered: Sequence[str]) -> str:
    """Slurm's name for a kind. With autodetection it is NVML's, as in `nvidia_h100_80gb_hbm3`."""
    same = [name for name in offered if slug_of(name) == slug]
    near = [name for name in offered if (gpu := find_gpu(name)) and satisfies(gpu, slug)]
    return slug if slug in offered else [*same, *near, slug][0]


def _as_pattern(path: str) -> str:
    """Slurm takes % for a placeholder, unless the path has a backslash, which it then takes for an escape."""
    return path.replace("\\", "\\\\") if "\\" in path else path.replace("%", "%%")


def _as_flags(values: Mapping[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items() if value is not None]
