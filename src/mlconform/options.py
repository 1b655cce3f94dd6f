"""The choices that shape a run, whichever front they came through."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct

Size = Literal["tiny", "full"]
Precision = Literal["fp32", "fp16", "bf16"]
EngineFormat = Literal["export", "aoti"]
Program = Literal["vllm", "sglang", "trtllm", "llama.cpp", "transformers"]

PRESETS: tuple[Program, ...] = get_args(Program)  # Of the `server` kind. Each is also an --impl.

_FOR_SEEDED_MODELS = ("size", "precision", "weights")
_FOR_BUILTIN = ("size", "precision", "engine", "weights")


class RunOptions(Struct, frozen=True, kw_only=True):
    """One field per flag of the same name; `None` leaves the choice to the implementation."""

    queries: int | None = None
    strict_latency: bool = False
    stage_timeout: float | None = None
    rebuild: bool = False
    build_ahead: int | None = None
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
    max_slowdown: float | None = None

    checkout: Path | None = None
    scratch: Path | None = None
    auto_config: bool = False

    size: Size | None = None
    precision: Precision | None = None
    engine: EngineFormat = "export"
    weights: dict[str, str] = {}  # By model: a folder or a hub id.

    # Where a flag lists several values. Each implementation is made once for each, and sees only that one.
    precisions: tuple[Precision, ...] = ()
    batch_sizes: tuple[int, ...] = ()
    given: frozenset[str] = frozenset()  # The fields that a flag set, even if to their default.

    def is_given(self, name: str) -> bool:
        return name in self.given or getattr(self, name) != getattr(_DEFAULTS, name)


_DEFAULTS = RunOptions()


def from_flags(values: Mapping[str, Any]) -> RunOptions:
    """`values` is by field. `precision` and `batch_size` may hold lists, as `flag_values` writes them."""
    fields = {name: value for name, value in values.items() if name in RunOptions.__struct_fields__}
    fields = {name: value for name, value in fields.items() if value is not None}
    fields["given"] = frozenset(fields)
    for name, convert in (("precision", str), ("batch_size", int)):
        if len(several := str(fields.get(name, "")).split(",")) > 1:
            fields[name], fields[f"{name}s"] = None, tuple(map(convert, several))
    return msgspec.convert(fields, RunOptions, dec_hook=lambda _, text: Path(text))


def conditions(options: RunOptions, batch_size: int | None, stages: Collection[str]) -> dict[str, str]:
    """What a pass is a pass of, besides its variant. Deadlines, retries and caches only help it along."""
    if "probe" in stages:
        return {}
    asked = {
        "batch_size": batch_size,
        "fit_batch": options.fit_batch and "on",
        "queries": options.queries,
        "strict_latency": options.strict_latency and "on",
        "full_accuracy": options.full_accuracy and "accuracy" in stages and "on",
    }
    return {name: str(value) for name, value in asked.items() if value}


def idle_builtin_flags(options: RunOptions, kinds: Collection[str]) -> str:
    """A warning, lest a pass be taken for a pass of the weights or the precision that were asked for."""
    taken = _FOR_SEEDED_MODELS if "reference" in kinds or "server" in kinds else ()
    idle = [name for name in _FOR_BUILTIN if name not in taken]
    changed = {name for name in idle if getattr(options, name) != getattr(_DEFAULTS, name)}
    given = [f"--{name}" for name in idle if name in changed or (name == "precision" and options.precisions)]
    if "builtin" in kinds or not given:
        return ""
    return f"{', '.join(given)}: meant for the builtin kind, and no implementation here is of that kind."
