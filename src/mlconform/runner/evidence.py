"""What a stage must leave behind to pass. An exit status of 0 is never enough."""

import re
from collections.abc import Sequence
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.implementations.job import Job
from mlconform.loadgen import logs
from mlconform.loadgen.verdict import judge
from mlconform.records import Category, LoadgenVerdict
from mlconform.runner.gpu_errors import first_swallowed

# File times come from a clock that ticks coarsely, and some file systems keep whole seconds only.
_CLOCK_TICK_SECONDS, _COARSE_CLOCK_SECONDS = 0.02, 2.0
_LOG_NAME = re.compile(r"(.*[._-]|build)?(logs?|out|err|stdout|stderr|output|console)(\.txt|\.\d+)?", re.I)
_GPU_ERROR_FIXES: dict[Category, str] = {
    "gpu-memory": "Lower the batch size, or find one that fits with --fit-batch.",
    "unsupported-arch": "Build the harness and its libraries for this GPU's SM.",
}


def require_fresh_engine(returned: Sequence[Path], job: Job, began: float) -> list[Path]:
    """The engine's files, once it is certain that this build wrote them."""
    files = [file for path in returned for file in (sorted(path.rglob("*")) if path.is_dir() else [path])]
    statuses = {file: file.stat() for file in files if file.is_file()}
    if not any(status.st_size for status in statuses.values()):
        raise StageFailure(
            f"The build ended without an error but left {'only empty files' if statuses else 'no engine'}.",
            fix="Read the build's log for what it did instead.",
        )
    made = [file for file, status in statuses.items() if status.st_size and not _is_log(file, job)]
    if not made:
        logs_left = ", ".join(file.name for file, status in statuses.items() if status.st_size)
        raise StageFailure(
            f"The build ended without an error but left no engine, only its log ({logs_left[:200]}).",
            fix="Read that log for what it did instead.",
        )
    home = job.engine_dir.resolve()
    # A build may link to its inputs beside the engine, but not in place of it.
    only_links = not any(file.resolve().is_relative_to(home) for file in made)
    for file, status in statuses.items():
        slack = _CLOCK_TICK_SECONDS if status.st_mtime_ns % 10**9 else _COARSE_CLOCK_SECONDS
        is_outside = only_links or not file.is_relative_to(job.engine_dir)
        if is_outside and status.st_mtime < began - slack:
            raise StageFailure(
                f"The build ended without an error, but {file} is older than it.",
                fix="Read the build's log for why it built nothing. On a network disk, compare the clocks.",
            )
    return list(statuses)


def _is_log(file: Path, job: Job) -> bool:
    in_log_folder = file.parent != job.engine_dir and file.parent.name.lower() in ("log", "logs")
    if not (in_log_folder or _LOG_NAME.fullmatch(file.name)):
        return False
    with file.open("rb") as stream:
        return file == job.log.path or b"\0" not in stream.read(4096)  # `a.out` is a program.


def judge_loadgen(returned: Path, job: Job, began: float) -> tuple[Path, LoadgenVerdict]:
    """The one LoadGen result that the stage left, and the verdict on it."""
    folders = logs.result_folders(returned) if returned.is_relative_to(job.work_dir) else []
    if not folders:
        raise StageFailure(
            "The harness ended without an error but left no LoadGen logs.",
            otherwise="invalid-run",
            fix=f"Check that it starts LoadGen, and has it write into {returned}.",
        )
    if len(folders) > 1:
        raise StageFailure(
            f"The harness left {len(folders)} LoadGen results, and we asked for one.",
            category="invalid-run",
            fix="Make it run one scenario in one mode.",
        )
    return folders[0], judge(folders[0], job.load, not_before=began)


def require_no_gpu_error(log: Path) -> None:
    """LoadGen counts answers without reading them, so a harness that ignores CUDA's errors looks sound."""
    if error := first_swallowed(log):
        raise StageFailure(
            f"The harness went on after a GPU error: {error.evidence.text[:300]}",
            category=error.category,
            fix=_GPU_ERROR_FIXES.get(error.category, "CUDA_LAUNCH_BLOCKING=1 names the kernel that failed."),
            evidence=[error.evidence],
        )


def require_sound(verdict: LoadgenVerdict) -> None:
    if verdict.verdict == "fault":
        finished = verdict.valid is not None
        raise StageFailure(
            " ".join(verdict.problems),
            # A run that never finished died of something, and the harness's output may say what.
            category="invalid-run" if finished else None,
            otherwise="invalid-run",
            fix="Read the harness's log and LoadGen's detail log. It must use the user.conf it is given.",
        )
