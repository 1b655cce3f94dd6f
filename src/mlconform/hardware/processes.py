"""The processes that NVML lists on a card."""

from typing import Any, NamedTuple

import psutil
import pynvml

from mlconform.files import MIB
from mlconform.hardware.nvml import ask

# It lives on between its clients, and does no work of its own.
_MPS_SERVER = "nvidia-cuda-mps"
# These encode or draw a desktop with CUDA. Linux keeps 15 characters of a name, so each is a prefix.
_DESKTOP_PROGRAMS = (
    *("gnome-remote-de", "gnome-shell", "gnome-control-c", "nautilus", "mutter", "kwin", "plasmashell"),
    *("Xorg", "Xwayland", "xdg-desktop-por", "snapd-desktop-i", "sunshine", "rustdesk", "nxnode", "dcvagent"),
)
_LARGEST_DESKTOP_MIB = 1024


class GpuProcess(NamedTuple):
    pid: int  # As the driver has it, which in a container may not be as we do.
    name: str
    is_desktop: bool

    @property
    def is_mps_server(self) -> bool:
        return self.name.startswith(_MPS_SERVER)

    def __str__(self) -> str:
        return f"{self.name} (pid {self.pid})"


def computing_on(handle: Any) -> list[GpuProcess] | None:
    """`None` where the driver does not list them. Raises `GpuLost`."""
    listed = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle)
    if listed is None and (listed := ask(pynvml.nvmlDeviceGetComputeRunningProcesses_v2, handle)) is None:
        return None
    if not listed:
        return []
    listed = [*listed, *(ask(pynvml.nvmlDeviceGetMPSComputeRunningProcesses, handle) or ())]
    drawing = {process.pid for process in ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or ()}
    return list(
        {process.pid: _describe(process, draws=process.pid in drawing) for process in listed}.values()
    )


def _describe(process: Any, *, draws: bool) -> GpuProcess:
    try:
        name = psutil.Process(process.pid).name()  # Not its command line, which may hold a secret.
    except psutil.Error:
        name = "a process of another container or user"
    is_small = (process.usedGpuMemory or 0) <= _LARGEST_DESKTOP_MIB * MIB
    return GpuProcess(process.pid, name, is_small and (draws or name.startswith(_DESKTOP_PROGRAMS)))


def used_mib(handle: Any) -> int | None:
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return None if memory is None else int(memory.used // MIB)
