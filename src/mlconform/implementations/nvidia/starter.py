"""A starting config for a GPU that upstream does not list, and whether one can be written."""

from msgspec.structs import replace

from mlconform.catalog import gates
from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia.layouts import layout_of
from mlconform.implementations.nvidia.releases import Release
from mlconform.implementations.nvidia.sizing import (
    Code,
    Start,
    default_system_name,
    fitting_batch_size,
    most_samples,
    starting_precision,
)

__all__ = [
    "Code",
    "Starter",
    "default_system_name",
    "fitting_batch_size",
    "forced_precision",
    "has_code",
    "is_writable",
    "most_samples",
    "starting_precision",
]


class Starter(Start):
    """A starting config as a file for the checkout."""

    @property
    def path(self) -> str:
        """Relative to the checkout."""
        return f"configs/{layout_of(self.release).config_name(*self.names, self.system)}"

    def text(self) -> str:
        return f"{self.heading}# Save it as {self.path}\n\n{layout_of(self.release).config_text(self)}"


def has_code(model: str, release: Release) -> bool:
    return model in gates.offered("nvidia", release.name) or model == "resnet50"


def is_writable(cell: Cell, release: Release, precision: str) -> bool:
    """Whether the release has code for the model, and the weights fit."""
    return has_code(cell.model, release) and most_samples(cell, precision, cell.gpu_count) != 0


def forced_precision(cell: Cell, release: Release) -> str | None:
    """As `starting_precision`, but where the GPU computes in none, one that the release has all the same."""
    any_gpu = replace(cell.gpu, sm=89)
    return starting_precision(cell.model, cell.gpu, release) or starting_precision(
        cell.model, any_gpu, release
    )
