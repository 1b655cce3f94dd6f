"""`mlconform explain LOG`: the root cause in anybody's log."""

import argparse
import io
import shutil
import sys
from pathlib import Path

from mlconform.cli.output import add_json_flag, print_json
from mlconform.diagnosis import explain, explain_stream
from mlconform.errors import InputError
from mlconform.records import Diagnosis
from mlconform.report.console import Console

_WIDEST = 110


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", help="a log, plain or compressed; - is standard input")
    parser.add_argument(
        "--exit-status", type=int, metavar="N", help="how the command ended, if you know: 1, 137, -9, 35072"
    )
    parser.add_argument(
        "--signatures",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a file of your own signatures; may be repeated",
    )
    parser.add_argument(
        "--lab", type=Path, metavar="FILE", help="use this lab file's signatures (default: ./lab.toml)"
    )
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    signatures = [path.expanduser() for path in args.signatures] + _lab_signatures(args.lab)
    if args.log == "-":
        diagnosis = explain_stream(
            _standard_input(), "standard input", extra_signatures=signatures, exit_status=args.exit_status
        )
    else:
        diagnosis = explain(Path(args.log), extra_signatures=signatures, exit_status=args.exit_status)
    if args.json:
        print_json(diagnosis)
    else:
        _print(diagnosis)
    return 0


def _lab_signatures(path: Path | None) -> list[Path]:
    if path is None and not Path("lab.toml").exists():
        return []  # Spares most users the import of everything that a lab file can describe.
    from mlconform.lab.labfile import load_lab

    return load_lab(path).signatures


def _standard_input() -> io.BufferedReader:
    if sys.stdin is None or not isinstance(sys.stdin.buffer, io.BufferedReader):
        raise InputError("standard input is closed. Pipe a log in, or give its path.")
    if sys.stdin.isatty():
        print("Paste the log, then press Ctrl-D.", file=sys.stderr)
    return sys.stdin.buffer


def _print(diagnosis: Diagnosis) -> None:
    console = Console(sys.stdout, color=False, width=min(shutil.get_terminal_size().columns, _WIDEST))
    console.paragraph("Category: ", diagnosis.category)
    console.paragraph("Cause:    ", diagnosis.cause, whole=True)
    console.paragraph("Fix:      ", diagnosis.fix, whole=True)
    if diagnosis.evidence:
        console.line("Evidence:")
    for item in diagnosis.evidence:
        console.line(f"{item.line:7} | {item.text}")
