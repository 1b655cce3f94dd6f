"""The processes that NVML lists on a card."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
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
# A simulator or a trainer may draw too. Some versions of PyTorch give their process the second name.
_JOB_PROGRAMS = ("python", "pt_main_thread")
_LARGEST_DESKTOP_PROCESS_MIB = 1024
_LARGEST_DESKTOP_MIB = 2048  # Or a job of many small workers would pass for one.

# Whether a process that we did not start is the one under test, or `None` where it may be.
Residence = Callable[[int], bool | None]


def nobody(pid: int) -> bool:
    return False


def descends_from(pid: int, ancestors: set[int]) -> bool:
    with suppress(psutil.Error):
        return not ancestors.isdisjoint({pid, *(parent.pid for parent in psutil.Process(pid).parents())})
    return False


def is_our_descendant(pid: int) -> bool:
    return pid != os.getpid() and descends_from(pid, {os.getpid()})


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
    sizes, drawing = _mib_by_pid(listed), _drawing_on(handle)
    found = [_describe(pid, mib, draws=pid in drawing) for pid, mib in sizes.items()]
    if sum(sizes[process.pid] or 0 for process in found if process.is_desktop) > _LARGEST_DESKTOP_MIB:
        return [process._replace(is_desktop=False) for process in found]
    return found


def mib_held(handle: Any, chosen: Callable[[int], bool]) -> int | None:
    """By the chosen processes together. `None` where the driver does not say."""
    listed = ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or []
    sizes = [mib for pid, mib in _mib_by_pid(listed).items() if chosen(pid)]
    return sum(filter(None, sizes)) if sizes and all(sizes) else None


def _drawing_on(handle: Any) -> dict[int, int | None]:
    return _mib_by_pid(ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, handle) or [])


def _mib_by_pid(listed: list[Any]) -> dict[int, int | None]:
    """With Windows' driver, as under WSL, NVML gives no sizes."""
    return {each.pid: None if each.usedGpuMemory is None else each.usedGpuMemory // MIB for each in listed}


def _describe(pid: int, mib: int | None, *, draws: bool) -> GpuProcess:
    try:
        name = psutil.Process(pid).name()  # Not its command line, which may hold a secret.
    except psutil.Error:
        name = "a process of another container or user"
    acts_like_one = draws and mib is not None and not name.startswith(_JOB_PROGRAMS)
    is_small = (mib or 0) <= _LARGEST_DESKTOP_PROCESS_MIB
    return GpuProcess(pid, name, is_small and (acts_like_one or name.startswith(_DESKTOP_PROGRAMS)))


def used_mib(handle: Any) -> int | None:
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return None if memory is None else int(memory.used // MIB)


class MemoryRise:
    """How much more of a card is in use than at first, leaving out the processes that drew on it then.

    A desktop's memory grows whenever a window opens, which says nothing about a cell.
    """

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._drawing = set(_drawing_on(handle))
        self._before = self._used_by_others()

    @property
    def mib_at_first(self) -> int:
        return self._before or 0

    def mib(self) -> int:
        used = self._used_by_others()
        return 0 if used is None or self._before is None else used - self._before

    def _used_by_others(self) -> int | None:
        used = used_mib(self._handle)
        if used is None or not self._drawing:
            return used
        return used - sum(mib or 0 for pid, mib in _drawing_on(self._handle).items() if pid in self._drawing)


def count_oom_kills() -> int:
    """How many processes the kernel has ended for lack of RAM since it started, or 0 if it does not say."""
    try:
        counters = Path("/proc/vmstat").read_text().split()
        return int(counters[counters.index("oom_kill") + 1])
    except (OSError, ValueError):
        return 0
