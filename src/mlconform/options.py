"""The choices that shape a run, whichever front they came through."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal

from msgspec import Struct

Size = Literal["tiny", "full"]
Precision = Literal["fp32", "fp16", "bf16"]
EngineFormat = Literal["export", "aoti"]

_FOR_REFERENCE = ("size", "precision", "weights")
_FOR_BUILTIN = ("size", "precision", "engine", "weights")


class RunOptions(Struct, frozen=True, kw_only=True):
    """One field per flag of the same name; `None` leaves the choice to the implementation."""

    queries: int | None = None
    strict_latency: bool = False
    stage_timeout: float | None = None
    rebuild: bool = False
    force: bool = False
    retries: int = 0
    batch_size: int | None = None
    fit_batch: bool = False
    full_accuracy: bool = False
    compliance: bool = False
    checksums: bool = False
    ignore_preflight: bool = False
    gpu_wait: float = 30.0
    share_gpu: bool = False

    checkout: Path | None = None
    scratch: Path | None = None
    auto_config: bool = False

    size: Size | None = None
    precision: Precision | None = None
    engine: EngineFormat = "export"
    weights: dict[str, str] = {}  # By model: a folder or a hub id.


def idle_builtin_flags(options: RunOptions, kinds: Collection[str]) -> str:
    """A warning, lest a pass be taken for a pass of the weights or the precision that were asked for."""
    defaults = RunOptions()
    idle = [name for name in _FOR_BUILTIN if not ("reference" in kinds and name in _FOR_REFERENCE)]
    given = [f"--{name}" for name in idle if getattr(options, name) != getattr(defaults, name)]
    if "builtin" in kinds or not given:
        return ""
    return f"{', '.join(given)}: meant for the builtin kind, and no implementation here is of that kind."
