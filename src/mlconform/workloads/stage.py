"""Runs one stage, from its request file to its result file."""

import gc
import importlib
import os
import sys
import traceback
from pathlib import Path
from typing import NoReturn

import msgspec
import torch

from mlconform.errors import StageFailure
from mlconform.files import write_atomically
from mlconform.workloads import accuracy, builder, contract, devices, probes, sut
from mlconform.workloads.base import Workload
from mlconform.workloads.engine import Engine
from mlconform.workloads.kits.base import Kit
from mlconform.workloads.progress import say
from mlconform.workloads.registry import WORKLOADS
from mlconform.workloads.weights import find_checkpoint


def read_request(folder: Path) -> contract.Request:
    data = (folder / contract.REQUEST_FILE).read_bytes()
    request: contract.Request = msgspec.json.decode(data, type=contract.Request)
    return request


def workload_class(model: str) -> type[Workload]:
    found: type[Workload] = importlib.import_module(
        f"{__package__}.models.{WORKLOADS[model].module}"
    ).WORKLOAD
    return found


def kit_class(model: str) -> type[Kit]:
    found: type[Kit] = importlib.import_module(f"{__package__}.kits.{WORKLOADS[model].module}").KIT
    return found


def preload(request: contract.Request) -> None:
    """Imports what the stage will, and touches no GPU."""
    if isinstance(request, contract.Prepare):
        importlib.import_module(f"{__package__}.served")
    elif not isinstance(request, contract.Probe):
        workload_class(request.recipe.model)
    if isinstance(request, contract.Supply | contract.Compare):
        kit_class(request.recipe.model)
    if isinstance(request, contract.Build):
        importlib.import_module("torch.export._trace")
        importlib.import_module("torch.export.pt2_archive._package")


def run(request: contract.Request, folder: Path, notes: list[str]) -> None:
    """Adds to `notes` as it goes, so that a stage that fails still says where it ran."""
    say("Opening the device")
    if isinstance(request, contract.Prepare):
        _prepare(request, notes)
        return
    recipe = None if isinstance(request, contract.Probe) else request.recipe
    device = devices.open_device(
        request.device, cudnn_attention=not recipe or workload_class(recipe.model).cudnn_attention
    )
    if device.type == "cuda" or not recipe or recipe.size == "tiny":
        torch.set_num_threads(1)  # For so little work on the CPU, threads only wait for one another.
    if isinstance(request, contract.Supply | contract.Compare):
        _use_kit(request, device, notes)
        return
    notes.append(f"Ran on {devices.describe(device)}.")
    with torch.no_grad():
        if isinstance(request, contract.Probe):
            notes.append(probes.run(request.name, device))
        elif isinstance(request, contract.Build):
            checkpoint = find_checkpoint(request.recipe)
            workload = workload_class(request.recipe.model)(request.recipe, device, checkpoint)
            notes += builder.build(workload, Path(request.engine_dir))
        else:
            _serve(request, device, folder, notes)
    notes += devices.peak_memory(device)
    say("Done")


@torch.no_grad()
def _use_kit(request: contract.Supply | contract.Compare, device: torch.device, notes: list[str]) -> None:
    kit = kit_class(request.recipe.model)(request.recipe, device, Path(request.engine_dir))
    notes.append(kit.supply(request.data) if isinstance(request, contract.Supply) else kit.compare(request))
    say("Done")


@torch.no_grad()
def _prepare(request: contract.Prepare, notes: list[str]) -> None:
    from mlconform.workloads import served  # It imports transformers, which the other stages may do without.

    recipe, device = request.recipe, devices.open_device(request.device, cudnn_attention=False)
    notes += served.prepare(request, None if recipe.weights else workload_class(recipe.model), device)
    say("Done")


def _serve(request: contract.Serve, device: torch.device, folder: Path, notes: list[str]) -> None:
    engine = Engine(Path(request.engine_dir), request.recipe, device)
    workload = workload_class(request.recipe.model)(request.recipe, device, engine.checkpoint)
    notes.append(workload.summary())
    say(f"Running LoadGen: {request.scenario}")
    sut.run_loadgen(workload.server(engine), request, folder)
    say("LoadGen has finished")
    # The reference needs the engine's memory, and a compiled engine removes its unpacked files as it goes.
    del engine
    gc.collect()
    torch.cuda.empty_cache()
    if request.accuracy:
        say("Comparing with the reference")
        notes.append(accuracy.check(workload, request, folder))


def run_and_exit() -> NoReturn:
    """Leaves by `os._exit`: after a failure, LoadGen's thread would wait for its answers for ever."""
    status = 1
    try:
        status = _run_in(Path.cwd())
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _run_in(folder: Path) -> int:
    result = contract.Result()
    try:
        run(read_request(folder), folder, result.notes)
    except StageFailure as failure:
        result.failure = contract.Failure(failure.category or failure.otherwise, failure.reason, failure.fix)
        print(f"Error: {failure.reason}")
    print(*result.notes, sep="\n")
    write_atomically(folder / contract.RESULT_FILE, msgspec.json.encode(result))
    return 1 if result.failure else 0
