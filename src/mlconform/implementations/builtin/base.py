"""What the workloads and the probes share: the `builtin` extra, and the program that needs it."""

import importlib.util
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar, Literal

from msgspec import Struct

from mlconform.implementations.builtin.launcher import Launcher
from mlconform.implementations.job import Cell
from mlconform.implementations.protocol import Implementation
from mlconform.options import RunOptions
from mlconform.records import Finding

# By the name that they are imported under.
_DISTRIBUTIONS = {
    "torch": "torch",
    "torchvision": "torchvision",
    "transformers": "transformers",
    "diffusers": "diffusers",
    "monai": "monai",
    "numpy": "numpy",
    "mlperf_loadgen": "mlcommons-loadgen",
}
_ALWAYS_NEEDED = ("torch", "numpy", "mlperf_loadgen")


class NoSettings(Struct, frozen=True):
    """For a table in the lab file that has only `kind`."""


class WorkloadProgram(Implementation[NoSettings]):
    settings_type: ClassVar[type] = NoSettings
    keeps_loaded = True

    def __init__(self, name: str, settings: NoSettings, options: RunOptions, folder: Path) -> None:
        super().__init__(name, settings, options, folder)
        self.launcher = Launcher()

    def libraries(self, cell: Cell | None) -> Sequence[str]:
        """What this cell imports besides torch."""
        return ()

    def versions(self) -> dict[str, str]:
        return dict(installed_versions())

    def check(self, cell: Cell | None) -> Sequence[Finding]:
        needed = dict.fromkeys([*_ALWAYS_NEEDED, *self.libraries(cell)])
        if not (missing := [_DISTRIBUTIONS[name] for name in missing_modules(needed)]):
            return ()
        message = f"The `builtin` extra is not installed: {', '.join(missing)} cannot be found."
        fix = "In a clone of mlconform, with this environment active, run: pip install '.[builtin]'"
        return (Finding("error", "dependency", message, fix),)

    def stop(self) -> None:
        self.launcher.dismiss()

    def close(self) -> None:
        self.launcher.close()


def missing_modules(names: Iterable[str]) -> list[str]:
    return [name for name in names if not importlib.util.find_spec(name)]


def device_kind(cell: Cell) -> Literal["cuda", "cpu"]:
    return "cpu" if cell.gpu.is_cpu else "cuda"


@cache
def installed_versions() -> dict[str, str]:
    from importlib import metadata  # Slow to import, and planning does not need it.

    versions = {}
    for distribution in _DISTRIBUTIONS.values():
        try:
            versions[distribution] = metadata.version(distribution)
        except metadata.PackageNotFoundError:
            continue
    return versions
