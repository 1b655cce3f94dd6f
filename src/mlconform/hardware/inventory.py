"""Finds this host's GPUs. No driver means the CPU; a driver that does not work is a problem to report."""

import os
from pathlib import Path
from typing import Any

import psutil
import pynvml
from msgspec import Struct

from mlconform.catalog.gpus import identify
from mlconform.files import GIB
from mlconform.hardware.nvml import GpuLost, ask, mig_is_on, mig_slices
from mlconform.records import Device

# Present wherever the kernel's driver is loaded and offered to us; the second is Jetson's.
_DEVICE_NODES = (Path("/dev/nvidiactl"), Path("/dev/nvhost-gpu"))
# What people and schedulers write to mean "no GPU".
_NO_GPU = ("", "-1", "none", "nodevfiles", "void")


class Inventory(Struct, frozen=True, kw_only=True):
    devices: tuple[Device, ...] = ()  # Those that CUDA_VISIBLE_DEVICES leaves us.
    hidden: tuple[Device, ...] = ()
    unreachable: dict[int, str] = {}  # Cards that are counted but do not answer, by index, with the cause.
    driver: str | None = None
    cuda: str | None = None  # The newest CUDA version that the driver supports.
    problem: str | None = None  # Why no GPU can be used although there should be some.
    mask: str | None = None  # CUDA_VISIBLE_DEVICES. Empty for each way of saying "no GPU".


def discover() -> Inventory:
    """Leaves NVML initialised, for the health checks."""
    mask = os.environ.get("CUDA_VISIBLE_DEVICES")
    plain_mask = mask and ("" if mask.strip().lower() in _NO_GPU else mask.replace(" ", ""))
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        no_library = error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND
        if no_library and not any(node.exists() for node in _DEVICE_NODES):
            return Inventory(mask=plain_mask)
        return Inventory(
            problem=f"The NVIDIA driver is installed but does not work. NVML says: {error}", mask=plain_mask
        )

    devices: list[Device] = []
    unreachable: dict[int, str] = {}
    for index in range(count):
        try:
            devices += _devices_of_card(index)
        except (pynvml.NVMLError, GpuLost) as error:
            unreachable[index] = f"GPU {index} cannot be used: {error}"

    visible = devices
    problem = None
    if mask is not None:
        entries = [entry.strip() for entry in mask.split(",")]
        visible = _visible(devices, entries, unreachable)
        unreachable = {index: cause for index, cause in unreachable.items() if str(index) in entries}
        if count and not visible and not unreachable and plain_mask:
            problem = f"CUDA_VISIBLE_DEVICES is '{mask}', which names no working GPU of this host"
    cuda = ask(pynvml.nvmlSystemGetCudaDriverVersion) or ask(pynvml.nvmlSystemGetCudaDriverVersion_v2)
    return Inventory(
        devices=tuple(visible),
        hidden=tuple(device for device in devices if device not in visible),
        unreachable=unreachable,
        driver=ask(pynvml.nvmlSystemGetDriverVersion),
        cuda=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else None,
        problem=problem,
        mask=plain_mask,
    )


def named_by(devices: tuple[Device, ...] | list[Device], entry: str) -> list[Device]:
    """The devices that an index or a UUID (or the unambiguous start of one) stands for."""
    if entry.isascii() and entry.isdigit():
        return [device for device in devices if device.index == int(entry)]
    start = entry.lower()
    if not start.startswith(("gpu-", "mig-")):
        return []
    cards = {d.parent_uuid for d in devices if d.parent_uuid.lower().startswith(start)}
    if len(cards) == 1:
        return [device for device in devices if device.parent_uuid in cards]
    exact = [device for device in devices if device.uuid.lower() == start]
    matches = exact or [device for device in devices if device.uuid.lower().startswith(start)]
    return matches if len(matches) == 1 else []


def _visible(devices: list[Device], entries: list[str], unreachable: dict[int, str]) -> list[Device]:
    visible: list[Device] = []
    for entry in entries:
        named = named_by(devices, entry)
        if not named and entry not in map(str, unreachable):
            break  # As in CUDA, an entry that names nothing hides all that follow it.
        visible += [device for device in named if device not in visible]
    return visible


def _devices_of_card(index: int) -> list[Device]:
    card = pynvml.nvmlDeviceGetHandleByIndex(index)
    name, uuid = pynvml.nvmlDeviceGetName(card), pynvml.nvmlDeviceGetUUID(card)
    capability = ask(pynvml.nvmlDeviceGetCudaComputeCapability, card)
    sm = capability[0] * 10 + capability[1] if capability else None
    if not mig_is_on(card):
        gpu = identify(name, sm, _memory_gib(card))
        if not gpu.memory_gib:  # NVML gives none for a GPU that shares the host's memory.
            gpu = identify(name, sm, psutil.virtual_memory().total / GIB)
        return [Device(index, uuid, gpu)]

    slices = []
    for handle in mig_slices(card):
        memory = _memory_gib(handle)
        slice_name = ask(pynvml.nvmlDeviceGetName, handle) or ""
        if "MIG" not in slice_name:
            slice_name = f"{name} MIG {memory or 0:.0f}gb"
        slices.append(Device(index, pynvml.nvmlDeviceGetUUID(handle), identify(slice_name, sm, memory), uuid))
    if not slices:
        raise GpuLost("it is in MIG mode and has no slices")
    return slices


def _memory_gib(handle: Any) -> float | None:
    memory = ask(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return memory.total / GIB if memory and memory.total else None
