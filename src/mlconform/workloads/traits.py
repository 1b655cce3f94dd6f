"""What serving and judging must know of a workload. An engine records it, so they need no model library."""

from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import torch
from msgspec import Struct
from torch import Tensor

from mlconform.workloads.contract import Recipe

if TYPE_CHECKING:
    from mlconform.workloads.base import Workload


class Call(Struct, frozen=True):
    """One run of a program, after these buffers have been filled with these numbers."""

    program: str
    fills: dict[str, list[float]] = {}


class Traits(Struct, frozen=True, kw_only=True):
    """`Workload` and `FeedForward` say what each means."""

    summary: str
    answer_rows: int
    distinct_samples: int
    generates_tokens: bool
    routes_tokens: bool
    error_growth: float
    cudnn_attention: bool
    outputs: tuple[str, ...] = ()
    calls: tuple[Call, ...] = ()
    needs_warm_up: bool = True


class Described(Protocol):
    """A workload, or an engine's record of one."""

    recipe: Recipe
    device: torch.device
    checkpoint: Path | None

    @property
    def traits(self) -> Traits: ...

    def samples(self) -> dict[str, Tensor]: ...

    def original(self) -> "Workload":
        """The workload itself, for its eager model."""
