"""Watches whether the processes of one stage compute on its cards."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from mlconform.hardware.nvml import GpuLost, handles
from mlconform.hardware.processes import (
    GpuProcess,
    MemoryRise,
    Residence,
    computing_on,
    is_our_descendant,
    mib_held,
    nobody,
)
from mlconform.records import Device, Proof

NAME = "gpu"
# A process of ours with this name opens the GPU only to check it, so it proves nothing of the harness.
CHECKER_NAME = "mlconform-check"

_SAMPLE_SECONDS = 0.02
_LONGEST_BLIND_SECONDS = 1.0  # A CUDA program takes about this long to start, work a little and end.
_SMALLEST_CONTEXT_MIB = 64
_MOST_RESERVED_MIB = 1024  # NVML counts what the driver keeps for itself as in use.
_CLOCK_SLACK_SECONDS = 2.0  # A process's start is reckoned from the boot, which is known to the second.
_FIRST_PID_NAMESPACE = 0xEFFFFFFC  # The same on every Linux.


class _CardUse:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.user: GpuProcess | None = None  # One of ours.
        self.newcomers: dict[int, GpuProcess] = {}  # Those that are not known to be ours.
        self._handle, _ = handles(device)
        self._memory = MemoryRise(self._handle)
        self._memory_rise = 0
        listed = computing_on(self._handle)
        self._is_listed = listed is not None
        self._before = {process.pid for process in listed or ()}
        self._seen = set(listed or ())

    def sample(self, is_ours: Callable[[int], bool]) -> None:
        listed = computing_on(self._handle) or []
        self._seen.update(listed)
        for process in listed:
            if process.name == CHECKER_NAME:
                self._before.add(process.pid)  # As it ends, it loses its name before it leaves the list.
            elif is_ours(process.pid):
                self.user = process
            elif process.pid not in self._before and not process.is_desktop:
                self.newcomers.setdefault(process.pid, process)
        self._memory_rise = max(self._memory_rise, self._memory.mib())

    def mib_of(self, is_ours: Callable[[int], bool]) -> int | None:
        return None if self.device.gpu.unified_memory else mib_held(self._handle, is_ours)

    def doubt(self, began: float, is_resident: Residence, *, shared: bool) -> str:
        """Why the card may have been used although no process of ours was seen on it."""
        if not self._is_listed or self.device.gpu.unified_memory:
            return "NVML does not list its processes"
        if any(process.is_mps_server for process in self._seen):
            return "an MPS server does the work of its clients"
        if is_resident is not nobody and not self._seen and self._memory.mib_at_first > _MOST_RESERVED_MIB:
            return f"{self._memory.mib_at_first} MiB of its memory is in use, and NVML does not say by whom"
        if unknown := [each for each in self._seen if not each.is_desktop and is_resident(each.pid) is None]:
            return f"{min(unknown)} uses it, and cannot be traced to the server"
        pids_are_ours = Path("/proc/self/ns/pid").stat().st_ino == _FIRST_PID_NAMESPACE
        # Every process of a stage has ended by now.
        remaining = {process.pid for process in computing_on(self._handle) or ()} if shared else set()
        for pid, process in self.newcomers.items():
            if not (pids_are_ours and (_started_before(pid, began) or (pid in remaining and _is_alive(pid)))):
                return f"{process} used it, and cannot be traced to this cell"
        if self._memory_rise >= _SMALLEST_CONTEXT_MIB and not (pids_are_ours and self._seen):
            return f"{self._memory_rise} MiB of its memory was taken, and NVML does not say by whom"
        return ""


class UsageWatch:
    """A context manager that samples from a thread, until every card has been seen in use."""

    def __init__(
        self,
        devices: Sequence[Device],
        owners: Sequence[Callable[[int], bool]],
        *,
        shared: bool,
        is_resident: Residence = nobody,
        least_mib: int = 0,
    ) -> None:
        """`owners` may grow meanwhile. Each claims processes that do not descend from this one.

        With `least_mib`, the processes outlast the watch, and must then hold so much of the cards.
        """
        self._is_resident = is_resident
        self._least_mib = least_mib
        self._devices = devices
        self._owners = owners
        self._shared = shared
        self._cards: list[_CardUse] = []
        self._lost = False
        self._began = time.time()
        self._longest_gap = 0.0
        self._stop, self._stopped = threading.Event(), threading.Event()

    def __enter__(self) -> "UsageWatch":
        try:
            self._cards = [_CardUse(device) for device in self._devices]
        except GpuLost:
            self._lost = True
        threading.Thread(target=self._sample_until_stopped, args=(time.monotonic(),), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if not self._stopped.wait(5 * _LONGEST_BLIND_SECONDS):
            self._lost = True

    def proof(self) -> Proof:
        wanted = "a process of this cell on each of its GPUs"
        if not self._lost:
            with suppress(GpuLost):
                return self._judge(wanted)
        return Proof(NAME, "unproven", "NVML stopped answering.", wanted)

    def _judge(self, wanted: str) -> Proof:
        blind = "NVML could not be asked often enough" if self._longest_gap > _LONGEST_BLIND_SECONDS else ""
        doubts = {
            card.device.index: card.doubt(self._began, self._is_resident, shared=self._shared) or blind
            for card in self._cards
            if card.user is None
        }
        if unused := [f"GPU {index}" for index, doubt in doubts.items() if not doubt]:
            used = [f"GPU {card.device.index}" for card in self._cards if card.user]
            only = f", only on {' and '.join(used)}" if used else ""
            observed = f"NVML saw no process of this cell on {' or '.join(unused)}{only}."
            return Proof(NAME, "broken", observed, wanted)
        if doubts:
            observed = "; ".join(f"on GPU {index}, {doubt}" for index, doubt in doubts.items())
            return Proof(NAME, "unproven", f"{observed}.", wanted)
        seen = ", ".join(f"{card.user} on GPU {card.device.index}" for card in self._cards)
        sizes = [card.mib_of(self._is_ours) for card in self._cards] if self._least_mib else [None]
        if None not in sizes and (held := sum(filter(None, sizes))) < self._least_mib:
            observed = f"NVML saw {seen}, but with {held:,} MiB, which is too little to hold the weights."
            return Proof(NAME, "broken", observed, f"at least {self._least_mib:,} MiB in use by this cell")
        return Proof(NAME, "held", f"NVML saw {seen}.", wanted)

    def _sample_until_stopped(self, last: float) -> None:
        try:
            while waiting := [card for card in self._cards if card.user is None]:
                ending = self._stop.wait(_SAMPLE_SECONDS)
                for card in waiting:
                    card.sample(self._is_ours)
                now = time.monotonic()
                self._longest_gap, last = max(self._longest_gap, now - last), now
                if ending:
                    break
        except GpuLost:
            self._lost = True
        except Exception:
            self._lost = True  # Having seen nothing is then no evidence.
            raise
        finally:
            self._stopped.set()

    def _is_ours(self, pid: int) -> bool:
        return any(owns(pid) for owns in (is_our_descendant, *self._owners, self._is_resident))


def _started_before(pid: int, moment: float) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).create_time() < moment - _CLOCK_SLACK_SECONDS
    return False


def _is_alive(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
