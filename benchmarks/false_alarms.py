"""Counts the alarms in unchanged nights: python benchmarks/false_alarms.py [--nights=100] -- PYTEST_ARGUMENTS

Each night is a real run, with the night before as its baseline and --max-slowdown=2. Nothing changes between
them, so every alarm is false. The last row judges the same nights by each cell's first run alone.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from mlconform.records import Report
from mlconform.report import compare, load_run
from mlconform.report.history import night_of

LIMIT = 2


def run_nights(folder: Path, count: int, arguments: list[str]) -> list[Report]:
    reports = []
    for night in range(count + 1):
        baseline = [f"--baseline={folder / str(night - 1)}", f"--max-slowdown={LIMIT}"] if night else []
        command = [sys.executable, "-m", "mlconform", "run", f"--report-dir={folder / str(night)}"]
        done = subprocess.run([*command, *baseline, *arguments], capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(done.stdout + done.stderr)
        reports.append(load_run(folder / str(night)))
    return reports


def first_runs_only(report: Report) -> Report:
    return replace(report, cells=[replace(cell, remeasured=[]) for cell in report.cells])


def count_alarms(reports: list[Report]) -> dict[str, list[int]]:
    """How many cells there were of each kind, night by night."""
    unconfirmed = list(map(first_runs_only, reports))
    counts = defaultdict(list)
    for night in range(1, len(reports)):
        confirmed, first = (
            compare(each[night], each[night - 1], list(map(night_of, each[: night - 1])))
            for each in (reports, unconfirmed)
        )
        counts["measured again"].append(sum(bool(cell.remeasured) for cell in reports[night].cells))
        counts["listed as slower"].append(len(confirmed.slower))
        counts["with other answers"].append(len(confirmed.other_answers))
        counts["regressed"].append(len(confirmed.regressed))
        counts["regressed, by first runs alone"].append(len(first.regressed))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=100)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="a new folder to leave the runs in")
    parser.add_argument("arguments", nargs="*")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        reports = run_nights(args.keep or Path(temporary), args.nights, args.arguments)
    passed = sum(cell.status == "pass" for report in reports[1:] for cell in report.cells)
    print(f"{args.nights} nights, in which {passed} cells passed")
    for title, counts in count_alarms(reports).items():
        print(f"{title:32}{sum(counts):4} cells, on {sum(map(bool, counts))} nights")


if __name__ == "__main__":
    main()
