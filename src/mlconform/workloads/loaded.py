"""An engine that stays in memory from one stage to the next."""

import gc
from collections.abc import Callable
from pathlib import Path

import torch

from mlconform.errors import StageFailure
from mlconform.files import GIB
from mlconform.workloads import accuracy, contract, sut
from mlconform.workloads.base import Workload
from mlconform.workloads.engine import Engine
from mlconform.workloads.feedforward import BatchServer
from mlconform.workloads.progress import say
from mlconform.workloads.recorded import Recorded
from mlconform.workloads.token_server import TokenServer

_REFERENCE_SPARE_BYTES = 4 * GIB


class LoadedEngine:
    """The launcher sends it only requests for the same, unchanged engine."""

    def __init__(self) -> None:
        self._in_memory: tuple[Engine, sut.Server] | None = None

    def serve(
        self,
        request: contract.Serve,
        device: torch.device,
        find_class: Callable[[], type[Workload]],
        folder: Path,
        notes: list[str],
    ) -> None:
        def make_room_then_find_class() -> type[Workload]:
            if not _has_room_for_reference(device):
                self.unload()
            return find_class()

        workload = Recorded(Path(request.engine_dir), request.recipe, device, make_room_then_find_class)
        torch.backends.cuda.enable_cudnn_sdp(workload.traits.cudnn_attention)
        server = self._server(workload, Path(request.engine_dir), notes)
        notes.append(workload.traits.summary)
        say(f"Running LoadGen: {request.scenario}")
        sut.run_loadgen(server, request, folder)
        say("LoadGen has finished")
        del server  # It would keep the engine's memory from the reference.
        if request.accuracy:
            say("Comparing with the reference")
            try:
                notes.append(accuracy.check(workload, request, folder))
            except StageFailure:
                self.unload()
                raise
            _free_garbage()

    def unload(self) -> None:
        """Call before the process ends too: a compiled engine removes its unpacked files as it goes."""
        self._in_memory = None
        _free_garbage()

    def _server(self, workload: Recorded, engine_dir: Path, notes: list[str]) -> sut.Server:
        if self._in_memory:
            notes.append("The engine was still loaded from the stage before.")
            # Or the answers and the KV cache of that stage could stand in for work that is not done.
            for buffer in self._in_memory[0].buffers.values():
                buffer.zero_()
        else:
            engine = Engine(engine_dir, workload.recipe, workload.device)
            server_class = TokenServer if workload.traits.generates_tokens else BatchServer
            self._in_memory = engine, server_class(workload, engine)
        if workload.device.type == "cuda":
            torch.cuda.synchronize()  # Or the first query would be charged for it.
        return self._in_memory[1]


def _has_room_for_reference(device: torch.device) -> bool:
    """The reference needs little more than the engine. How much a host has free cannot be told so simply."""
    if device.type != "cuda":
        return False
    return torch.cuda.mem_get_info()[0] > 2 * torch.cuda.memory_reserved() + _REFERENCE_SPARE_BYTES


def _free_garbage() -> None:
    gc.collect()
    torch.cuda.empty_cache()
