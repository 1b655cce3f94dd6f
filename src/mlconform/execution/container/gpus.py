"""How to ask an engine for GPUs, how to tell that it cannot give them, and what to do about it."""

import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.execution.container.engine import ContainerEngine
from mlconform.hardware.nvml import card_count, card_numbers

# What a GPU looks like from inside: a discrete card, a Jetson's (two generations), and one under WSL.
DEVICE_FILES = "/dev/nvidia[0-9]* /dev/nvgpu /dev/nvhost-gpu /dev/dxg"

_TOOLKIT_PROGRAMS = ("nvidia-container-runtime-hook", "nvidia-container-toolkit", "nvidia-ctk")
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")


@dataclass(frozen=True)
class GpuNames:
    """One way to name a cell's GPUs to the engine."""

    names: Sequence[str]
    # An index can mean another card by now, and `all` can hold cards that NVML hides from us. These tell.
    device_files: frozenset[str] = frozenset()

    def require_same_cards(
        self, engine: ContainerEngine, found: Collection[str], *, privileged: bool
    ) -> None:
        cards = {file for file in found if re.fullmatch(r"/dev/nvidia\d+", file)}
        if self.device_files and not (
            self.device_files <= cards if privileged else self.device_files == cards
        ):
            raise no_gpu_support(
                engine,
                f"CDI knows no GPU by this cell's UUID, and its name {', '.join(self.names)} gave "
                f"{', '.join(sorted(cards)) or 'no card'} in place of {', '.join(sorted(self.device_files))}",
            )


def ways_to_name(uuids: Sequence[str]) -> Iterator[GpuNames]:
    """The surest first. Older toolkits write no UUIDs into a CDI specification, and under WSL only `all`."""
    yield GpuNames(uuids)
    cards = [numbers for uuid in uuids if (numbers := card_numbers(uuid))]
    if not cards or len(cards) < len(uuids):
        return
    files = frozenset(f"/dev/nvidia{minor}" for _, minor in cards if minor is not None)
    is_only_card = card_count() == 1
    if is_only_card or len(files) == len(cards):
        yield GpuNames([str(index) for index, _ in cards], files)
    if is_only_card:
        yield GpuNames(["all"], files)


def require_gpu_support(engine: ContainerEngine) -> None:
    """Fails if there is no sign of NVIDIA's toolkit. Whether it works shows when a container starts."""
    cdi_folders = map(Path, engine.info.get("CDISpecDirs") or _CDI_FOLDERS)
    if not (
        any("nvidia" in runtime for runtime in engine.info.get("Runtimes") or ())
        or any(map(shutil.which, _TOOLKIT_PROGRAMS))
        or any(any(folder.glob("*nvidia*")) for folder in cdi_folders)
    ):
        raise no_gpu_support(engine, "the NVIDIA container runtime is not installed")


def no_gpu_support(engine: ContainerEngine, detail: str) -> StageFailure:
    set_up = (
        "`sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
        if engine.is_podman
        else "`sudo nvidia-ctk runtime configure --runtime=docker` and restart Docker"
    )
    return StageFailure(
        f"The container engine cannot give a container its GPUs: {detail}.",
        category="container",
        fix=f'Install the NVIDIA Container Toolkit, then run {set_up}. On a Jetson, set runtime = "nvidia".',
    )
