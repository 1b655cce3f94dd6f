"""`mlconform report`: merges, compares and renders runs."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from mlconform.cli.output import add_json_flag, print_json, wants_color
from mlconform.errors import InputError
from mlconform.flag_values import age, slowdown
from mlconform.journal import REPORT_NAME
from mlconform.records import Report
from mlconform.report import Comparison, exit_status, load_past, load_run, merge, print_summary, publish
from mlconform.report.collector import collector_paused
from mlconform.report.destination import check_destination, is_in_place
from mlconform.report.disagreements import disagreements
from mlconform.report.history import with_conditions
from mlconform.report.identity import named
from mlconform.report.masking import masked
from mlconform.report.outcome import totals
from mlconform.report.past import own_past
from mlconform.report.reading import find_runs, folder_of, record_of
from mlconform.runner.folder import run_lock
from mlconform.runner.leftovers import mask_unfinished_stages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        metavar="RUN",
        nargs="+",
        type=_path,
        help="a run's folder, its report.json or journal, or a folder of runs",
    )
    parser.add_argument("--out", metavar="DIR", type=_path, required=True, help="the folder to write")
    parser.add_argument(
        "--baseline",
        metavar="RUN",
        type=_path,
        action="append",
        default=[],
        help="compare with this run, and exit 1 on a regression; repeat it, or give a folder, for a history",
    )
    parser.add_argument(
        "--lab", metavar="FILE", type=_path, help="show its hosts and GPUs that never reported as absent"
    )
    parser.add_argument(
        "--check", action="store_true", help="exit as pytest would for these cells, and not 0 on a failure"
    )
    parser.add_argument(
        "--max-age",
        metavar="TIME",
        type=age,
        help="a result this much older than the newest run is absent (default: 36h, for listed hosts)",
    )
    parser.add_argument(
        "--max-slowdown",
        metavar="FACTOR",
        type=slowdown,
        help="a cell this many times slower than usual has regressed (default: as the runs had it)",
    )
    add_json_flag(parser)


@collector_paused()
def run(args: argparse.Namespace) -> int:
    out_dir: Path = args.out
    expected = _expected(args.lab) if args.lab else None
    runs = _runs(args.runs, out_dir, may_be_none=bool(expected))
    in_place = is_in_place(runs, out_dir) and expected is None
    if not in_place:
        check_destination(
            out_dir, [*runs, *(path for path in args.baseline if find_runs(path, []) == [path])]
        )
    # Read before anything is written, so that a bad baseline leaves --out as it was.
    past = load_past(args.baseline, exclude=[*runs, out_dir]) if args.baseline else own_past(runs)
    try:
        report = (
            load_run(runs[0])
            if in_place
            else merge(runs, out_dir, expected=expected, max_age=args.max_age, baseline=past.baseline)
        )
        report.run.max_slowdown = args.max_slowdown or report.run.max_slowdown
        history = with_conditions(past.history, report.cells) if not args.baseline else past.history
        report.run.warnings = list(dict.fromkeys([*report.run.warnings, *past.warnings]))
        if in_place and not report.run.finished:
            _mask_what_a_kill_left(out_dir, report)
        keep = in_place and record_of(runs[0]).name == REPORT_NAME
        comparison = publish(report, out_dir, baseline=past.baseline, history=history, keep_record=keep)
    except OSError as error:
        raise InputError(f"{out_dir} cannot be written: {error.strerror}. Give another --out.") from None

    status = (exit_status(report) if args.check else 0) or int(bool(comparison and comparison.regressed))
    if args.json:
        print_json(_as_json(masked(report), out_dir, comparison))
    else:
        color, width = wants_color(), shutil.get_terminal_size().columns
        print_summary(report, out_dir, comparison=comparison, file=sys.stdout, color=color, width=width)
    return status


def _mask_what_a_kill_left(run_dir: Path, report: Report) -> None:
    lock = run_lock(run_dir)
    if lock.try_acquire():  # Otherwise the run is still going, and its stages are writing to those files.
        mask_unfinished_stages(run_dir, report)
        lock.release()


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("the path is empty")  # An unset variable, which would mean "here".
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path.expanduser raises for an unknown user.


def _expected(lab_file: Path) -> dict[str, list[str]]:
    from mlconform.lab.labfile import load_lab

    return {name: list(host.gpus) for name, host in load_lab(lab_file).hosts.items()}


def _runs(paths: list[Path], out_dir: Path, *, may_be_none: bool) -> list[Path]:
    runs: dict[Path, Path] = {}
    for path in paths:
        if (found := find_runs(path)) != [path]:
            found = [run for run in found if folder_of(run) != out_dir.resolve()]
        if not found and not may_be_none:
            raise InputError(f"{path} holds no {REPORT_NAME}, no journal and no run. Give a run's folder.")
        runs.update((run.resolve(), run) for run in found)
    return list(runs.values())


def _as_json(report: Report, out_dir: Path, comparison: Comparison | None) -> dict[str, object]:
    return {
        "out": str(out_dir),
        "totals": totals(report.cells),
        "comparison": comparison.as_json() if comparison else None,
        "disagreements": [
            {**named(found.cell), "gpu_uuids": found.cell.gpu_uuids, "note": str(found)}
            for found in (comparison.disagreements if comparison else disagreements(report.cells))
        ],
        "run": report.run,
        "cells": report.cells,
    }
