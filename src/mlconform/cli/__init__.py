"""The `mlconform` command. Each subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from mlconform import __version__

USAGE_ERROR = 2

# Only the chosen subcommand is imported, which keeps `--help` and `plan` quick.
_SUBCOMMANDS = {
    "run": "run the conformance suite, from any folder; takes pytest's arguments",
    "plan": "predict which models a GPU can run, with no hardware",
    "setup": "list the steps from what you have to a passing NVIDIA cell",
    "doctor": "check files, configs and the host before a run",
    "config": "print a starting NVIDIA config for an unlisted GPU",
    "explain": "name the root cause in a log",
    "loadgen": "judge a result folder of LoadGen or inference-endpoint",
    "report": "merge, compare and render runs",
    "lab": "run across hosts with Slurm, or print a CI job matrix",
    "prune": "remove old runs and cached engines",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if arguments[:1] == ["run"]:  # Everything after it is pytest's, `--help` included.
        from mlconform.cli.run import run_pytest

        return run_pytest(arguments[1:])
    args = _parser(arguments[0] if arguments else "").parse_args(arguments)

    from mlconform.cli.output import reconfigure_output
    from mlconform.errors import InputError
    from mlconform.redaction import redact

    reconfigure_output(errors="backslashreplace")  # Logs and paths hold what an ASCII locale cannot print.
    try:
        status: int = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or Python complains again at exit.
        return 128 + signal.SIGPIPE
    except (InputError, OSError) as error:
        print(f"mlconform {args.subcommand}: {redact(str(error))}", file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return status


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mlconform",
        description="Does this MLPerf Inference implementation build and run on this GPU, and if not, why?",
    )
    parser.add_argument("--version", action="version", version=f"mlconform {__version__}")
    subparsers = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name, summary in _SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == chosen:
            module = importlib.import_module(f"mlconform.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser
