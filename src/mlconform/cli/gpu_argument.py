"""`--gpu`, for the subcommands that need no card to be here."""

from mlconform.catalog.gpus import find_gpu, require_gpu, satisfies
from mlconform.errors import InputError
from mlconform.records import Gpu


def chosen_gpu(spelling: str | None) -> Gpu:
    """The catalog's, so that the result is the same on any host, or else one that is here."""
    if spelling and not spelling.isdecimal() and (known := find_gpu(spelling)):
        return known
    from mlconform.hardware.inventory import discover

    for device in discover().devices:
        if spelling in (None, str(device.index), device.uuid) or satisfies(device.gpu, spelling or ""):
            return device.gpu
    if spelling is None:
        raise InputError("There is no GPU here. Name one, as in --gpu=rtx4090.")
    return require_gpu(spelling)
