"""`mlconform prune`: removes old runs, and engines that are over the cache's limit."""

import argparse
import time
from pathlib import Path

from mlconform.cli.output import add_json_flag, print_json
from mlconform.engine_cache import DEFAULT_LIMIT_GIB, EngineCache, default_cache_dir
from mlconform.errors import InputError
from mlconform.files import GIB
from mlconform.journal import JOURNAL_NAME
from mlconform.runner.folder import LATEST, RUN_ID, remove, run_lock

DEFAULT_KEEP = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("reports", nargs="?", type=Path, metavar="DIR", help="a folder of runs (default: reports)")
    add(
        "--keep",
        type=int,
        default=DEFAULT_KEEP,
        metavar="N",
        help="newest runs to keep (default: %(default)s)",
    )
    add("--older-than", type=float, default=0, metavar="DAYS", help="also keep every run younger than this")
    add("--engine-cache", type=Path, default=default_cache_dir(), metavar="DIR")
    add("--engine-cache-limit", type=float, default=DEFAULT_LIMIT_GIB, metavar="GIB", help="0 empties it")
    add("--dry-run", action="store_true", help="only list what would go")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    if not all(value >= 0 for value in (args.keep, args.older_than, args.engine_cache_limit)):
        raise InputError("--keep, --older-than and --engine-cache-limit take a number of 0 or more.")
    if args.reports and not args.reports.is_dir():
        raise InputError(f"{args.reports} is not a folder. Name the folder that holds the runs.")
    old = _old_runs(args.reports or Path("reports"), args.keep, args.older_than)
    runs = [folder for folder in old if _remove_unless_running(folder, args.dry_run)]
    engines = EngineCache(args.engine_cache).trim(args.engine_cache_limit * GIB, dry_run=args.dry_run)
    if args.json:
        print_json({"runs": runs, "engines": engines, "dry_run": args.dry_run})
    else:
        verb = "Would remove" if args.dry_run else "Removed"
        print(*(*runs, *engines), f"{verb} {len(runs)} run(s) and {len(engines)} engine(s).", sep="\n")
    return 0


def _old_runs(reports: Path, keep: int, days: float) -> list[Path]:
    """A run has a journal, or is a night of `mlconform lab`. Merged reports and other files are safe."""
    nights = (path for path in reports.glob("*/jobs") if RUN_ID.fullmatch(path.parent.name))
    signs = [path for path in (*reports.glob(f"*/{JOURNAL_NAME}"), *nights) if not path.parent.is_symlink()]
    ages = sorted((time.time() - path.stat().st_mtime, path.parent) for path in signs)
    latest = (reports / LATEST).resolve()
    return [folder for age, folder in ages[keep:] if age >= days * 86400 and folder.resolve() != latest]


def _remove_unless_running(folder: Path, dry_run: bool) -> bool:
    lock = run_lock(folder)
    if not lock.try_acquire():
        return False
    try:
        if not dry_run:
            remove(folder)
    finally:
        lock.release()
    return True
