"""Watches the cards of one cell: who else holds them, how hard they work, and what goes wrong with them."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import pynvml

from mlconform.hardware.nvml import GpuLost, ask, handles
from mlconform.hardware.processes import GpuProcess, MemoryRise, Residence, computing_on, nobody, used_mib
from mlconform.records import Device, Telemetry

_SAMPLE_SECONDS = 0.1
_LEAK_MIB = 256
_LEAK_SETTLE_SECONDS = 3.0  # The driver frees a dead process's memory a moment after it has gone.

# Idling and clocks that an operator set are not throttling.
_THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "thermal (software)",
    0x40: "thermal (hardware)",
    0x80: "power brake",
}
# Xids that a program causes, with a bad address for example. They say nothing against the card.
_PROGRAM_XIDS = {13, 31, 43, 45}


@dataclass(frozen=True)
class Fault:
    message: str
    blames_card: bool  # If so, it explains a failure too; otherwise it only spoils a pass.


def lost_message(device: Device) -> str:
    """The one cause that all the cells of a lost card share."""
    return f"GPU {device.index} ({device.gpu.name}, {device.uuid}) is lost: the driver cannot reach it."


def holders(device: Device, is_resident: Residence = nobody) -> list[str]:
    """The processes that compute on the card now, but for a desktop's and residents. Raises `GpuLost`."""
    return sorted(str(process) for process in _working_on(device) if is_resident(process.pid) is False)


def homes(pool: Sequence[Device], is_resident: Residence) -> list[Device]:
    """The cards that the process under test is on already, or else those that it may be on."""
    found: dict[Device, list[bool | None]] = {}
    for device in pool:
        with suppress(GpuLost):
            found[device] = [is_resident(process.pid) for process in _working_on(device)]
    certain, possible = ([card for card in found if sign in found[card]] for sign in (True, None))
    return certain or possible


def _working_on(device: Device) -> list[GpuProcess]:
    handle, _ = handles(device)
    used_mib(handle)  # A lost card can still list its processes.
    return [each for each in computing_on(handle) or [] if not (each.is_mps_server or each.is_desktop)]


def desktop_warnings(device: Device) -> list[str]:
    """Names what `holders` lets pass. Raises `GpuLost`."""
    handle, _ = handles(device)
    names = ", ".join(sorted(str(process) for process in computing_on(handle) or [] if process.is_desktop))
    warning = f"GPU {device.index} also serves a desktop, which takes some of its memory and time: {names}."
    return [warning] if names else []


class _CardWatch:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.telemetry = Telemetry(uuid=device.uuid)
        self._handle, self._card = handles(device)
        self.memory_rise = MemoryRise(self._handle)
        self._ecc_seen = self._ecc_counts()
        self._events = ask(pynvml.nvmlEventSetCreate)
        if self._events is not None:
            ask(
                pynvml.nvmlDeviceRegisterEvents,
                self._card,
                pynvml.nvmlEventTypeXidCriticalError,
                self._events,
            )

    def sample(self) -> None:
        peaks = self.telemetry
        if (used := used_mib(self._handle)) is not None:
            peaks.peak_memory_mib = max(used, peaks.peak_memory_mib or 0)
        if (milliwatts := ask(pynvml.nvmlDeviceGetPowerUsage, self._card)) is not None:
            peaks.peak_power_watts = max(round(milliwatts / 1000, 1), peaks.peak_power_watts or 0)
        if (
            heat := ask(pynvml.nvmlDeviceGetTemperature, self._card, pynvml.NVML_TEMPERATURE_GPU)
        ) is not None:
            peaks.peak_temperature_celsius = max(heat, peaks.peak_temperature_celsius or 0)
        reasons = ask(pynvml.nvmlDeviceGetCurrentClocksEventReasons, self._card)
        if reasons is None:  # Its name before driver 535.
            reasons = ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._card) or 0
        active = {name for bit, name in _THROTTLE_REASONS.items() if reasons & bit}
        peaks.throttling = sorted(active.union(peaks.throttling))

    def new_faults(self, warnings: list[str]) -> list[Fault]:
        name = f"GPU {self.device.index}"
        faults = [Fault(f"{name} raised Xid {xid}.", xid not in _PROGRAM_XIDS) for xid in self._new_xids()]
        before, self._ecc_seen = self._ecc_seen, self._ecc_counts()
        corrected, uncorrected = (
            0 if old is None or new is None else new - old
            for old, new in zip(before, self._ecc_seen, strict=True)
        )
        if corrected > 0:
            warnings.append(f"{name} corrected {corrected} ECC error(s).")
        if uncorrected > 0:
            faults.append(Fault(f"{name} had {uncorrected} uncorrected ECC error(s).", blames_card=True))
        return faults

    def close(self) -> None:
        if self._events is not None:
            with suppress(GpuLost):
                ask(pynvml.nvmlEventSetFree, self._events)

    def _ecc_counts(self) -> list[int | None]:
        return [
            ask(pynvml.nvmlDeviceGetTotalEccErrors, self._card, kind, pynvml.NVML_VOLATILE_ECC)
            for kind in (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)
        ]

    def _new_xids(self) -> list[int]:
        xids: set[int] = set()
        for _ in range(100 if self._events is not None else 0):  # A failing card can raise them without end.
            if (event := ask(pynvml.nvmlEventSetWait, self._events, 0)) is None:
                break
            xids.add(event.eventData)
        return sorted(xids)


class HealthWatch:
    """Samples the cards from a thread, from its creation until `finish`."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self.warnings: list[str] = []
        self.lost = ""  # The cause, once a card is lost.
        self._cards: list[_CardWatch] = []
        for device in devices:
            try:
                self._cards.append(_CardWatch(device))
            except GpuLost:
                self.lost = lost_message(device)
        self._stop = threading.Event()
        self._sampling = threading.Lock()
        self._sampler = threading.Thread(target=self._sample_until_stopped, daemon=True)
        if self._cards:
            self._sampler.start()

    @property
    def telemetry(self) -> list[Telemetry]:
        return [card.telemetry for card in self._cards]

    def begin_anew(self) -> None:
        """For another cell on the same cards. A leak is still measured from the first one's start."""
        with self._sampling:
            self.warnings = []
            for card in self._cards:
                card.telemetry = Telemetry(uuid=card.device.uuid)

    def new_faults(self) -> list[Fault]:
        """What has gone wrong with the cards since the last call."""
        self._sample()
        faults = []
        for card in self._cards:
            try:
                faults += card.new_faults(self.warnings)
            except GpuLost:
                self.lost = lost_message(card.device)
        return [Fault(self.lost, blames_card=True)] if self.lost else faults

    def finish(self, *, check_leaks: bool) -> None:
        """Call when all the cell's processes have ended."""
        self._stop.set()
        settled = time.monotonic() + _LEAK_SETTLE_SECONDS
        for card in self._cards:
            with suppress(GpuLost):
                while check_leaks and (leaked := card.memory_rise.mib()) > _LEAK_MIB:
                    if time.monotonic() > settled:
                        self.warnings.append(
                            f"GPU {card.device.index} leaked {leaked} MiB: it is still in use."
                        )
                        break
                    time.sleep(0.05)
            card.close()

    def _sample_until_stopped(self) -> None:
        while not self._stop.wait(_SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        with self._sampling:
            for card in self._cards:
                try:
                    card.sample()
                except GpuLost:
                    self.lost = lost_message(card.device)
