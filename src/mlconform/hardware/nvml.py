"""The little of NVML that several modules need."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pynvml

from mlconform.records import Device

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)


class GpuLost(Exception):
    """The driver can no longer reach the card."""


def ask(query: Callable[..., Any], *arguments: object) -> Any:
    """The answer, or `None` where this card or driver does not support the query."""
    try:
        answer = query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _LOST:
            raise GpuLost(str(error)) from None
        return None
    except pynvml.NVMLLibraryMismatchError:  # The driver is too old for this version of the query.
        return None
    return answer.decode(errors="replace") if isinstance(answer, bytes) else answer


def mig_is_on(card: Any) -> bool:
    modes = ask(pynvml.nvmlDeviceGetMigMode, card)
    return modes is not None and modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE


def mig_slices(card: Any) -> Iterator[Any]:
    for position in range(ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0):
        if (handle := ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, position)) is not None:
            yield handle


def handles(device: Device) -> tuple[Any, Any]:
    """The device's handle and its card's, which differ for a MIG slice. NVML must be initialised."""
    card = ask(pynvml.nvmlDeviceGetHandleByIndex, device.index)
    if card is not None:
        for handle in mig_slices(card) if device.parent_uuid else [card]:
            if ask(pynvml.nvmlDeviceGetUUID, handle) == device.uuid:
                return handle, card
    raise GpuLost("NVML no longer lists it")


def card_numbers(uuid: str) -> tuple[int, int | None] | None:
    """A whole card's index, and the N of its `/dev/nvidiaN` where it has one. `None` for a MIG slice."""
    for index in range(card_count()):
        with suppress(GpuLost):
            card = ask(pynvml.nvmlDeviceGetHandleByIndex, index)
            if card is not None and ask(pynvml.nvmlDeviceGetUUID, card) == uuid:
                return index, ask(pynvml.nvmlDeviceGetMinorNumber, card)
    return None


def card_count() -> int:
    return ask(pynvml.nvmlDeviceGetCount) or 0
