"""What a report says about the machine that a run was on."""

import os
import platform
import socket
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from typing import Any

from mlconform import __version__
from mlconform.implementations.protocol import Implementation
from mlconform.records import LAB_ENTRY, HostRecord
from mlconform.runner.request import Request

_PACKAGES = ("pytest", "nvidia-ml-py")


def default_host_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]


def describe_host(request: Request, implementations: Sequence[Implementation[Any]]) -> HostRecord:
    inventory = request.inventory
    environment = {"driver": inventory.driver, "cuda": inventory.cuda}
    with suppress(OSError):
        environment["os"] = platform.freedesktop_os_release().get("PRETTY_NAME")
    environment |= {"kernel": platform.release(), "machine": platform.machine()}
    environment |= {"python": platform.python_version(), "mlconform": __version__}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            environment[package] = metadata.version(package)
    versions: dict[str, dict[str, str]] = {}
    for impl in implementations:
        versions[impl.name] = {"kind": impl.kind}
        entry = {LAB_ENTRY: impl.entry_checksum} if impl.entry_checksum else {}
        versions[impl.full_name] = {"kind": impl.kind, **impl.versions(), **entry}
    return HostRecord(
        name=request.host,
        gpus=list(inventory.devices),
        environment={name: value for name, value in environment.items() if value},
        implementations=versions,
        chosen_gpus=request.gpus,
        cuda_visible_devices=inventory.mask,
        hidden_gpus=list(inventory.hidden),
        forgets_lost_gpus=request.forget_lost_gpus,
    )
