"""Workloads that answer a whole batch with one pass of their programs."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from msgspec.structs import replace
from torch import Tensor
from torch.nn import functional

from mlconform.workloads.base import Program, Tensors, Workload
from mlconform.workloads.engine import Engine
from mlconform.workloads.signals import digest
from mlconform.workloads.sut import Queries, Query
from mlconform.workloads.traits import Call, Described, Traits


class FeedForward(Workload):
    """A subclass gives `architecture`, `summary`, `sample` and `forward`."""

    outputs: ClassVar[tuple[str, ...]]  # One row of the answer each.
    needs_warm_up: ClassVar[bool] = True

    @abstractmethod
    def forward(self, model: Any, batch: Tensors) -> Tensors: ...

    @property
    def answer_rows(self) -> int:
        return len(self.outputs)

    def buffers(self) -> Tensors:
        return self.batch_like_samples(self.recipe.batch_size)

    def programs(self, model: Any) -> dict[str, Program]:
        return {"forward": Program(model, self.forward)}

    @property
    def traits(self) -> Traits:
        calls = tuple(self.calls())
        return replace(super().traits, outputs=self.outputs, calls=calls, needs_warm_up=self.needs_warm_up)

    def calls(self) -> Sequence[Call]:
        """What leads from the engine's input buffers to its output buffers."""
        return [Call("forward")]

    def infer(self, engine: Engine) -> None:
        _Inference(self.calls(), engine)()

    def answers(self, results: Tensors) -> Tensor:
        return _answers([results[name] for name in self.outputs])

    def server(self, engine: Engine) -> "BatchServer":
        return BatchServer(self, engine)

    def reference(self, model: Any, sample: Tensors, tokens: Tensor) -> Tensor:
        return self.answers(self.forward(model, sample))[0]


def _answers(outputs: Sequence[Tensor]) -> Tensor:
    rows = [digest(output) for output in outputs]
    width = max(row.shape[1] for row in rows)
    return torch.stack([functional.pad(row, (0, width - row.shape[1])) for row in rows], 1)


class _Inference:
    """Holds the calls' numbers on the device, so that a batch is queued without a wait."""

    def __init__(self, calls: Sequence[Call], engine: Engine) -> None:
        self._engine = engine
        self._calls = [
            (call.program, {name: engine.buffers[name].new_tensor(row) for name, row in call.fills.items()})
            for call in calls
        ]

    def __call__(self) -> None:
        for program, fills in self._calls:
            for name, values in fills.items():
                self._engine.buffers[name].copy_(values)
            self._engine.run(program)


class BatchServer:
    """Runs whatever has arrived as one padded batch, and answers a batch while the next one runs."""

    counts_tokens = False

    def __init__(self, workload: Described, engine: Engine) -> None:
        self._workload = workload
        self._traits = workload.traits
        self._infer = _Inference(self._traits.calls, engine)
        self._engine = engine
        self._samples = workload.samples()
        self._on_gpu = workload.device.type == "cuda"

    def warm_up(self) -> None:
        if self._traits.needs_warm_up:
            for size in {1, self._workload.recipe.batch_size}:
                if done := self._start([Query(0, 0)] * size)[1]:
                    done.synchronize()

    def serve(self, queries: Queries) -> None:
        running = None
        while (batch := queries.take(self._workload.recipe.batch_size, wait=not running)) or running:
            started = (batch, *self._start(batch)) if batch else None
            if running:
                finished, answers, done = running
                if done:
                    done.synchronize()
                queries.complete(finished, answers.numpy())
            running = started

    def _start(self, batch: Sequence[Query]) -> tuple[Tensor, Any]:
        """The answers, on the host, and the event after which they may be read."""
        traits, buffers = self._traits, self._engine.buffers
        rows = torch.tensor([q.sample % traits.distinct_samples for q in batch], pin_memory=self._on_gpu)
        rows = rows.to(self._workload.device, non_blocking=True)
        for name, stack in self._samples.items():
            buffers[name][: len(batch)] = stack[rows]
        self._infer()
        answers = _answers([buffers[name][: len(batch)] for name in traits.outputs])
        on_host = answers.to("cpu", non_blocking=True)
        return on_host, torch.cuda.current_stream().record_event() if self._on_gpu else None
