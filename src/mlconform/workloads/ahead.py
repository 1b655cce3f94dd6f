"""Exports an engine's programs before its build stage, with no GPU and no weights, and hands them to it.

This only saves time. A build exports for itself whatever is not finished, or was made for other tensors.
"""

import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec
import torch
from msgspec import Struct

from mlconform.files import write_atomically
from mlconform.locks import FileLock, wait_until
from mlconform.workloads import contract, engine, exporting
from mlconform.workloads.base import Tensors, Workload
from mlconform.workloads.progress import say
from mlconform.workloads.weight_file import Layout
from mlconform.workloads.weights import named_tensors

_Signature = list[tuple[str, Layout]]


class _Exported(Struct, frozen=True):
    """Written last, so it also says that the program's file is whole."""

    recipe: contract.Recipe
    device: str
    arguments: _Signature
    outputs: dict[str, Layout]
    seconds: float


@torch.no_grad()
def export_programs(workload_class: type[Workload], request: contract.Build, folder: Path) -> None:
    """It may fork and return in each process, so the caller must end the one that it returns in."""
    from torch._subclasses import FakeTensorMode

    device = torch.device("cuda", 0) if request.device == "cuda" else torch.device("cpu")
    weightless = workload_class(request.recipe, torch.device("meta"))
    workload, mode = workload_class(request.recipe, device), FakeTensorMode()

    def stand_ins(layouts: _Signature) -> Tensors:
        with mode:
            return {name: layout.zeros(device) for name, layout in layouts}

    buffers = stand_ins(_signature(weightless.buffers()))
    for name, program in workload.programs(weightless.model()).items():
        if workload.programs_stand_alone and os.fork():
            continue
        started = time.process_time()
        weights = stand_ins(_signature(named_tensors(program.module)))
        exported, outputs = exporting.export(program, weights, buffers)
        exporting.save(exported, engine.program_file(folder, name), compiled=False)
        arguments, seconds = _signature(weights) + _signature(buffers), time.process_time() - started
        done = _Exported(request.recipe, str(device), arguments, outputs, seconds)
        write_atomically(folder / f"{name}.json", msgspec.json.encode(done))
        if workload.programs_stand_alone:
            return
        buffers |= stand_ins([each for each in outputs.items() if each[0] not in buffers])
    with suppress(ChildProcessError):
        while True:
            os.wait()


class Handover:
    """A build's claim on what was exported ahead for it."""

    def __init__(self, folder: Path, workload: Workload, patience: float) -> None:
        self._patience = patience
        self._folder = folder
        self._workload = workload
        self._waited = self._worked = 0.0

    @property
    def seconds_saved(self) -> float:
        return max(self._worked - self._waited, 0.0)

    def take(self, name: str, arguments: Collection[Tensors], target: Path) -> dict[str, Layout] | None:
        """Copies a program to `target` and returns its outputs, if it was exported for just these tensors."""
        self._await_or_call_off()
        try:
            done = msgspec.json.decode((self._folder / f"{name}.json").read_bytes(), type=_Exported)
        except FileNotFoundError:
            return None
        signature = [each for tensors in arguments for each in _signature(tensors)]
        wanted = (self._workload.recipe, str(self._workload.device), signature)
        if (done.recipe, done.device, done.arguments) != wanted:
            return None
        shutil.copyfile(engine.program_file(self._folder, name), target)
        self._worked += done.seconds
        say(f"Took {name}, which this run exported ahead in {done.seconds:.1f} s")
        return done.outputs

    def _await_or_call_off(self) -> None:
        lock, started = FileLock(self._folder / contract.AHEAD_LOCK), time.monotonic()
        give_up_at = started + self._patience - self._waited
        if not lock.try_acquire():
            say("Waiting for the programs, which are being exported ahead")
            wait_until(lambda: lock.try_acquire() or time.monotonic() > give_up_at, lambda: None)
        (self._folder / contract.REQUEST_FILE).unlink(missing_ok=True)
        lock.release()
        self._waited += time.monotonic() - started


def _signature(tensors: Tensors) -> _Signature:
    return [(name, Layout.of(tensor)) for name, tensor in tensors.items()]
