"""Everything that was asked of a run. Workers get it as JSON, so all of them plan the same cells."""

import datetime
from pathlib import Path

from msgspec import Struct

from mlconform.hardware.inventory import Inventory
from mlconform.options import RunOptions
from mlconform.records import CellRecord


class Request(Struct, frozen=True, kw_only=True):
    run_id: str
    run_dir: Path
    started: float  # Seconds since the epoch.
    host: str
    inventory: Inventory
    options: RunOptions
    lab_file: Path | None
    impls: list[str]
    gpus: list[str]
    each_gpu: bool
    engine_cache: Path
    engine_cache_limit_gib: float
    baselines: list[Path]
    time_budget: float | None
    program: list[str]  # How this run was started: `pytest` or `mlconform run`.
    typed: list[str]  # What followed that.
    arguments: list[str]  # Its flags that choose and shape cells.
    resuming: bool = False
    forget_lost_gpus: bool = False
    variants: list[str] = []  # What --variant named.
    # With --resume and --rerun-failed: the only cells to run, by id, as the earlier run left them.
    earlier: dict[str, CellRecord] | None = None
    unused_lab_file: Path | None = None  # Above the working folder, and outside the project.


def timestamp(seconds: float | None) -> str:
    """As records hold a moment. `None` is now."""
    utc = datetime.timezone.utc
    moment = datetime.datetime.now(utc) if seconds is None else datetime.datetime.fromtimestamp(seconds, utc)
    return moment.isoformat(timespec="milliseconds")
