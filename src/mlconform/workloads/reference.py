"""The right answers: the eager model, made again from its seed or checkpoint and run in higher precision."""

import io
import zipfile
import zlib
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mlconform.files import write_atomically
from mlconform.workloads.base import Workload
from mlconform.workloads.sut import Answer
from mlconform.workloads.traits import Described
from mlconform.workloads.weights import cast

_WIDER = {"fp16": ("fp32", torch.float32), "bf16": ("fp32", torch.float32), "fp32": ("fp64", torch.float64)}


class Reference:
    """Keeps its answers in a file beside the engine, so they are computed once for as long as that is cached.

    Only the eager model ever writes them. They depend on nothing that the engine's key leaves out.
    """

    def __init__(self, workload: Described, file: Path) -> None:
        self.precision, self._dtype = _WIDER[workload.recipe.precision]
        self.computed = False  # Whether any answer was new.
        self._described = workload
        self._file = file
        self._answers: dict[str, Answer] = {}
        # Missing or damaged, it only costs the time to compute them again.
        with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), file.open("rb") as stream:
            self._answers = dict(np.load(stream))

    def answer(self, sample: int, tokens: Answer) -> Answer:
        key = f"{sample}-{zlib.crc32(tokens.tobytes()):08x}"
        if key not in self._answers:
            batch = {
                name: cast(stack[sample : sample + 1], self._dtype) for name, stack in self._samples.items()
            }
            chosen = torch.tensor(tokens, device=self._workload.device).long()
            self._answers[key] = self._workload.reference(self._model, batch, chosen).cpu().numpy()
            self.computed = True
        return self._answers[key]

    def keep(self) -> None:
        if self.computed:
            np.savez(content := io.BytesIO(), **self._answers)  # type: ignore[arg-type]
            with suppress(OSError):  # The cache may be another user's.
                write_atomically(self._file, content.getvalue())

    @cached_property
    def _workload(self) -> Workload:
        return self._described.original()

    @cached_property
    def _samples(self) -> dict[str, Tensor]:
        return self._workload.samples()

    @cached_property
    def _model(self) -> nn.Module:
        model = self._workload.model()
        for module in model.modules():
            compute_in(module, self._dtype)
        return model


def widen_language_model(model: Any) -> None:
    """Has a model of transformers compute in fp32."""
    model.config._experts_implementation = "eager"  # It works in any precision.
    for module in model.modules():
        compute_in(module, torch.float32)


def compute_in(module: nn.Module, dtype: torch.dtype) -> None:
    """Widens a layer's weights only while it runs, so the reference fits wherever the engine does."""
    if isinstance(module, nn.Embedding):  # A lookup is exact, and a table may be 10 GB.
        module.register_forward_hook(lambda _module, _inputs, rows: rows.to(dtype))
        return
    own = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
    narrow = [(tensor, tensor.data) for tensor in own if tensor.is_floating_point()]

    def widen(_module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        for tensor, data in narrow:
            tensor.data = data.to(dtype)
        return tuple(cast(value, dtype) if isinstance(value, Tensor) else value for value in inputs)

    def restore(*_: Any) -> None:
        for tensor, data in narrow:
            tensor.data = data

    if narrow:
        module.register_forward_pre_hook(widen)
        module.register_forward_hook(restore)
