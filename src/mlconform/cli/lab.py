"""`mlconform lab`: a run across hosts with Slurm, or the job matrix for CI runners."""

import argparse
import json
import shlex
import shutil
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from mlconform.cli.output import add_json_flag, print_json, wants_color
from mlconform.errors import InputError
from mlconform.flag_values import absolute_path, comma_list, slowdown
from mlconform.lab.hosts import SlurmSettings
from mlconform.lab.labfile import Lab, load_lab
from mlconform.redaction import MASK, redact
from mlconform.report import exit_status, load_past, print_summary, publish
from mlconform.report.masking import masked
from mlconform.report.outcome import counted
from mlconform.report.text import one_line
from mlconform.runner.folder import claim, new_run_id, point_latest_at
from mlconform.slurm.assignments import assign, ci_matrix
from mlconform.slurm.commands import FORGOTTEN, Slurm, SlurmError
from mlconform.slurm.jobs import Night, SlurmJob, run_so_far
from mlconform.slurm.results import gather
from mlconform.slurm.resuming import NightPlan, is_complete, load_plan, save_plan
from mlconform.slurm.submission import JOBS_FOLDER, Submission, prepare, run_dir_of

# Each job gets its own value of these, or they only make sense for the merged report.
_NOT_FOR_JOBS = ("--gpu", "--report-dir", "--lab", "--host-name", "--baseline", "--resume", "--rerun-failed")
_DRY_RUN_PATIENCE_SECONDS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Example: mlconform lab --baseline=reports/latest -- -m 'bert or gptj' --retries=1"
    add = parser.add_argument
    add("--lab", type=absolute_path, metavar="FILE", help="the lab file (default: ./lab.toml)")
    add(
        "--host", type=comma_list, action="extend", default=[], metavar="NAME[,NAME]", help="only these hosts"
    )
    add(
        "--gpu",
        type=comma_list,
        action="extend",
        default=[],
        metavar="NAME[,NAME]",
        help="only these kinds of GPU",
    )
    add(
        "--report-dir",
        type=absolute_path,
        metavar="DIR",
        help="a new folder that the nodes share (default: in reports/)",
    )
    add(
        "--baseline",
        type=absolute_path,
        action="append",
        default=[],
        metavar="RUN",
        help="compare with this run",
    )
    add("--max-slowdown", type=slowdown, metavar="FACTOR", help="a cell this many times slower has regressed")
    add("--resume", type=absolute_path, metavar="NIGHT", help="finish that night, in its own folder")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--dry-run", action="store_true", help="print the Slurm jobs, and submit none")
    instead(
        "--matrix",
        nargs="?",
        const="github",
        choices=("github", "gitlab"),
        type=str.lower,
        help="print a CI job for each host, and submit none (default: github)",
    )
    add_json_flag(parser)
    add("pytest_arguments", nargs="*", metavar="-- PYTEST_ARGUMENT", help="passed to every job")


def run(args: argparse.Namespace) -> int:
    plan, lab = _resumed_plan(args) if args.resume else _new_plan(args)
    if args.matrix:
        _print_matrix(args, ci_matrix(lab, plan.assignments))
        return 0
    for argument in plan.pytest_arguments:
        if (flag := argument.partition("=")[0]) in _NOT_FOR_JOBS:
            raise InputError(
                f"{flag} cannot be passed on to the jobs. See `mlconform lab --help` for its own."
            )
    out_dir = args.resume.resolve() if args.resume else _report_folder(args.report_dir)
    # Now, so that a wrong path does not cost the night.
    past = load_past(
        [Path(run) for run in plan.baselines], exclude=[out_dir, *out_dir.glob(f"{JOBS_FOLDER}/*")]
    )
    slurm = Slurm(required=not args.dry_run)
    submissions, complete = _prepare(plan, lab, _gpu_types(slurm, plan, is_dry_run=args.dry_run), out_dir)
    if args.dry_run:
        _print_submissions(args, slurm, submissions)
        return 0

    lock = claim(out_dir, resuming=bool(args.resume))  # Keeps `prune`, and a second night, away from it.
    save_plan(replace(plan, job_name=slurm.job_name), out_dir)
    night = Night(slurm, submissions, lab.slurm or SlurmSettings(), _show)
    _show(f"Submitting {counted(len(submissions), 'job')} as {slurm.job_name}. The report goes to {out_dir}")
    with _interruptible(night) as signals:
        night.run()
        report = gather(
            [*(SlurmJob(each, state=FORGOTTEN, over=True) for each in complete), *night.jobs], out_dir
        )
        report.run.warnings += [*night.warnings, *past.warnings]
        comparison = publish(report, out_dir, baseline=past.baseline, history=past.history)
        point_latest_at(out_dir)
    lock.release()
    if args.json:
        print_json(masked(report))
    else:
        color, width = wants_color(), shutil.get_terminal_size().columns
        print_summary(report, out_dir, comparison=comparison, file=sys.stdout, color=color, width=width)
    if signals:
        return 128 + signals[0]
    return exit_status(report) or int(bool(report.run.stopped or (comparison and comparison.regressed)))


def _report_folder(chosen: Path | None) -> Path:
    folder = chosen or Path.cwd() / "reports" / new_run_id()
    # What an earlier night left there would be taken for tonight's results.
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is already in use. Give --report-dir a new or empty folder.")
    return folder


def _new_plan(args: argparse.Namespace) -> tuple[NightPlan, Lab]:
    lab = load_lab(args.lab)
    plan = NightPlan(assignments=assign(lab, hosts=args.host, gpus=args.gpu))
    return _with_flags(plan, lab, args), lab


def _resumed_plan(args: argparse.Namespace) -> tuple[NightPlan, Lab]:
    if args.host or args.gpu or args.matrix or args.report_dir not in (None, args.resume):
        raise InputError(
            "--resume finishes a night's own jobs, in its own folder. "
            "Drop --host, --gpu, --matrix and --report-dir."
        )
    plan = load_plan(args.resume)
    lab = load_lab(args.lab or (Path(plan.lab) if plan.lab else None))
    if unlisted := [each.host for each in plan.assignments if each.host and each.host not in lab.hosts]:
        raise InputError(f"That night had a job on {unlisted[0]}, which the lab file lacks. Give its --lab.")
    if not args.pytest_arguments and any(MASK in argument for argument in plan.pytest_arguments):
        raise InputError(
            "That night's arguments held a secret, which was not kept. Give them again, after --."
        )
    return _with_flags(plan, lab, args), lab


def _with_flags(plan: NightPlan, lab: Lab, args: argparse.Namespace) -> NightPlan:
    return replace(
        plan,
        lab=str(lab.path) if lab.path else None,
        pytest_arguments=args.pytest_arguments or plan.pytest_arguments,
        # By the time that a night is resumed, `latest` may point at the night itself.
        baselines=[str(run.resolve()) for run in args.baseline] or plan.baselines,
        max_slowdown=args.max_slowdown or plan.max_slowdown,
    )


def _gpu_types(slurm: Slurm, plan: NightPlan, *, is_dry_run: bool) -> dict[str, list[str]]:
    try:
        if is_dry_run:
            return slurm.gpu_types(_DRY_RUN_PATIENCE_SECONDS)
        states = slurm.states(plan.job_name) if plan.job_name else {}
        if going := [job_id for job_id, state in states.items() if not state.has_ended]:
            raise InputError(
                f"Slurm still has jobs of that night ({', '.join(going)}). Wait for them, or run "
                f"`scancel --name={plan.job_name}`, and then resume it."
            )
        return slurm.gpu_types()
    except SlurmError as error:
        if not is_dry_run:
            raise InputError(f"Slurm does not answer: {error}. Check it with `scontrol ping`.") from None
        _show(
            f"Slurm does not answer ({error}), so each GRES type is the lab file's, or else the GPU's name."
        )
        return {}


def _prepare(
    plan: NightPlan, lab: Lab, gpu_types: dict[str, list[str]], out_dir: Path
) -> tuple[list[Submission], list[Submission]]:
    """The jobs that are to be submitted, and those of a resumed night that are complete."""
    limit = [f"--max-slowdown={plan.max_slowdown:g}"] if plan.max_slowdown else []
    due: list[Submission] = []
    complete: list[Submission] = []
    for assignment in plan.assignments:
        begun = run_so_far(run_dir_of(assignment, out_dir))
        host = begun.cells[0].host if begun else None
        submission = prepare(assignment, lab, out_dir, [*limit, *plan.pytest_arguments], gpu_types, host)
        (complete if is_complete(begun) else due).append(submission)
    return due, complete


def _print_matrix(args: argparse.Namespace, jobs: list[dict[str, str]]) -> None:
    """JSON is YAML too, so what is printed suits both systems as it stands, with or without --json."""
    if args.pytest_arguments:
        raise InputError("--matrix runs nothing, so it takes no pytest arguments. Put them in the workflow.")
    if args.matrix == "gitlab":
        variables = [{f"LAB_{name.upper()}": value for name, value in job.items()} for job in jobs]
        print_json({".each-host": {"parallel": {"matrix": variables}}})
    else:
        print(json.dumps({"include": jobs}))  # One line, as GITHUB_OUTPUT wants.


def _print_submissions(args: argparse.Namespace, slurm: Slurm, submissions: Sequence[Submission]) -> None:
    jobs = [
        {
            "host": each.assignment.host,
            "gpu": each.assignment.gpu,
            "sbatch": redact(shlex.join(slurm.sbatch_command(each.options))),
            "command": redact(shlex.join(each.command)),
        }
        for each in submissions
    ]
    if args.json:
        print_json({"jobs": jobs})
        return
    for each, job in zip(submissions, jobs, strict=True):
        print(f"{each.assignment}:\n  {job['sbatch']}\n  {job['command']}")


def _show(text: str) -> None:
    with suppress(OSError):  # A terminal that has gone must not keep the jobs from being cancelled.
        print(f"{datetime.now().astimezone():%H:%M:%S} {one_line(redact(text))}", file=sys.stderr, flush=True)


@contextmanager
def _interruptible(night: Night) -> Iterator[list[int]]:
    """Turns signals into requests to stop, and gives the list of those received."""
    received: list[int] = []

    def on_signal(number: int, frame: object) -> None:
        received.append(number)
        night.interrupt()

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # Under nohup the night goes on.
        numbers.append(signal.SIGHUP)
    earlier = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
