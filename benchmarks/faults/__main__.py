import argparse
import sys
from pathlib import Path

from benchmarks import faults
from benchmarks.faults import catalog, maker, scorer


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.faults",
        description=faults.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    make = commands.add_parser("make", help="write the logs of a set; exit 1 if any is left out")
    make.add_argument("set", choices=catalog.SETS)
    make.add_argument("folder", type=Path)
    make.add_argument("names", nargs="*", help="faults, or whole families such as gpu (default: all)")
    make.add_argument("--inputs", type=Path, help="keep the tiny models here, for the next call to use")
    score = commands.add_parser("score", help="hold `explain` to the labels; exit 1 if it misses a target")
    score.add_argument("folders", nargs="+", type=Path)
    score.add_argument("--misses", action="store_true", help="show each miss, which spends the set")
    options = parser.parse_args(arguments)

    try:
        if options.command == "score":
            return 0 if scorer.score(options.folders, misses=options.misses) else 1
        chosen = catalog.select(catalog.load(options.set), options.names)
        return 1 if maker.make(chosen, options.folder, options.inputs) else 0
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    sys.exit(main())
