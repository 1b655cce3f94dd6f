"""Runs a stage, from its request file to its result file."""

import gc
import importlib
import os
import socket
import sys
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import msgspec
import torch

from mlconform.errors import StageFailure
from mlconform.files import write_atomically
from mlconform.workloads import builder, contract, devices, orders, probes
from mlconform.workloads.ahead import Handover, export_programs
from mlconform.workloads.base import Workload
from mlconform.workloads.kits.base import Kit
from mlconform.workloads.loaded import LoadedEngine
from mlconform.workloads.progress import restart_clock, say
from mlconform.workloads.registry import WORKLOADS
from mlconform.workloads.weights import find_checkpoint

_LOADED = LoadedEngine()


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
    elif isinstance(request, contract.Serve):
        if request.recipe.format == "aoti":
            importlib.import_module("torch._inductor.package")
    elif not isinstance(request, contract.Probe):
        workload_class(request.recipe.model)
    if isinstance(request, contract.Supply | contract.Compare):
        kit_class(request.recipe.model)
    if isinstance(request, contract.Build):
        importlib.import_module("torch.export._trace")
        importlib.import_module("torch.export.pt2_archive._package")


def run(request: contract.Request, folder: Path, notes: list[str]) -> float:
    """Returns the seconds of its work that were done ahead.

    Adds to `notes` as it goes, so that a stage that fails still says where it ran.
    """
    say("Opening the device")
    if isinstance(request, contract.Prepare):
        _prepare(request, notes)
        return 0.0
    recipe = None if isinstance(request, contract.Probe) else request.recipe
    device = devices.open_device(request.device)
    if recipe and not isinstance(request, contract.Serve):
        torch.backends.cuda.enable_cudnn_sdp(workload_class(recipe.model).cudnn_attention)
    if device.type == "cuda" or not recipe or recipe.size == "tiny":
        torch.set_num_threads(1)  # For so little work on the CPU, threads only wait for one another.
    if isinstance(request, contract.Supply | contract.Compare):
        _use_kit(request, device, notes)
        return 0.0
    notes.append(f"Ran on {devices.describe(device)}.")
    seconds_ahead = 0.0
    with torch.no_grad():
        if isinstance(request, contract.Probe):
            notes.append(probes.run(request.name, device))
        elif isinstance(request, contract.Build):
            seconds_ahead = _build(request, device, notes)
        else:
            _LOADED.serve(request, device, partial(workload_class, request.recipe.model), folder, notes)
    notes += devices.peak_memory(device)
    say("Done")
    return seconds_ahead


def _build(request: contract.Build, device: torch.device, notes: list[str]) -> float:
    workload = workload_class(request.recipe.model)(request.recipe, device, find_checkpoint(request.recipe))
    handover = (
        Handover(Path(request.ahead_dir), workload, request.ahead_patience) if request.ahead_dir else None
    )
    notes += builder.build(workload, Path(request.engine_dir), handover)
    return handover.seconds_saved if handover else 0.0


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


def export_ahead(folder: Path) -> None:
    request = read_request(folder)
    assert isinstance(request, contract.Build)
    torch.set_num_threads(1)
    gc.disable()  # It would take a third of the time to save a program, and this process ends with that.
    export_programs(workload_class(request.recipe.model), request, folder)


def run_and_exit() -> NoReturn:
    """Leaves by `os._exit`: after a failure, LoadGen's thread would wait for its answers for ever."""
    status = 1
    try:
        name = read_request(Path.cwd()).stay_at
        if not (status := _take_orders(name) if name else _run_in(Path.cwd())):
            _LOADED.unload()
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)


def _take_orders(name: str) -> int:
    """Runs stages until one fails, or until it is dismissed."""
    listener = orders.listen(name)
    while True:
        with listener.accept()[0] as connection, suppress(ConnectionError):
            if not orders.is_ours(connection):
                continue
            if connection.recv(1, socket.MSG_PEEK) == contract.DISMISSAL:
                return 0
            with orders.receiving(connection) as order:
                os.chdir(order.cwd)
                restart_clock()
                if status := _run_in(Path.cwd()):
                    return status
            connection.sendall(b"0\n")


def _run_in(folder: Path) -> int:
    result = contract.Result()
    try:
        result.seconds_ahead = run(read_request(folder), folder, result.notes)
    except StageFailure as failure:
        result.failure = contract.Failure(failure.category or failure.otherwise, failure.reason, failure.fix)
        print(f"Error: {failure.reason}")
    except BaseException:
        traceback.print_exc()
        return 1
    print(*result.notes, sep="\n")
    write_atomically(folder / contract.RESULT_FILE, msgspec.json.encode(result))
    return 1 if result.failure else 0
