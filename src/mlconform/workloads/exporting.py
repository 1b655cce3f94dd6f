"""Exports one program of a workload to its file."""

from pathlib import Path

import torch
from torch import Tensor, nn

from mlconform.workloads import engine
from mlconform.workloads.base import Program, Tensors
from mlconform.workloads.progress import say
from mlconform.workloads.weight_file import Layout


def export(
    program: Program, weights: Tensors, buffers: Tensors
) -> tuple[torch.export.ExportedProgram, dict[str, Layout]]:
    """The program and its outputs. Weights are inputs, so programs share them and no archive holds any."""
    outputs: dict[str, Layout] = {}
    bound = _Bound(program)  # Outside the graph's module, or its weights would be exported with it.

    class Graph(nn.Module):
        def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
            state = {f"module.{name}": tensor for name, tensor in zip(weights, tensors, strict=False)}
            inputs = dict(zip(buffers, tensors[len(weights) :], strict=True))
            results = torch.func.functional_call(bound, state, (inputs,))
            outputs.update({name: Layout.of(tensor) for name, tensor in results.items()})
            return tuple(results.values())

    return torch.export.export(Graph(), (*weights.values(), *buffers.values()), strict=False), outputs


class _Bound(nn.Module):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self.module = program.module
        self.function = program.function

    def forward(self, buffers: Tensors) -> Tensors:
        return self.function(self.module, buffers)


def save(exported: torch.export.ExportedProgram, path: Path, *, compiled: bool) -> None:
    if compiled:
        from torch._inductor import aoti_compile_and_package
        from torch._subclasses import FakeTensorMode

        say("Compiling with AOTInductor")
        # Export traces with cuDNN off, so the layouts that it cached for convolutions are not the real ones.
        FakeTensorMode.cache_clear()
        aoti_compile_and_package(exported, package_path=str(path))
        return
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # Most of the file, and full of this host's paths.
    exported.example_inputs = None  # They are the weights.
    self_contained = not exported.constants and not exported.graph.find_nodes(op="get_attr")
    source = {engine.SOURCE_MEMBER: exported.graph_module.code} if self_contained else {}
    torch.export.save(exported, path, extra_files=source)
