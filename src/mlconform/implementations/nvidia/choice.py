"""Chooses a release, a precision and a number of GPUs for a card, for `config` and `setup` alike."""

from dataclasses import replace
from pathlib import Path

from mlconform.catalog import gates
from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia.checkout import Checkout
from mlconform.implementations.nvidia.gating import ask_gates
from mlconform.implementations.nvidia.releases import RELEASES, V4_1, Release
from mlconform.implementations.nvidia.starter import forced_precision
from mlconform.records import Gpu, Prediction

_GPUS_IN_A_NODE = 8


def usual_checkout(release: Release) -> Checkout:
    """Where a clone made in the working folder would be. It need not be there."""
    return Checkout(Path(f"inference_results_{release.name}/closed/NVIDIA"), release)


def best_release(model: str, gpu: Gpu) -> Release:
    """v4.1, which has most of the small models, unless another suits this model and this GPU better."""

    def distance(release: Release) -> tuple[bool, bool, int, float]:
        offered = gates.offered("nvidia", release.name)
        cell = Cell(model, offered.get(model, ("Offline",))[0], gpu)
        return (
            sized(cell, release, None, None)[2].prediction == "unsupported",
            model not in offered,
            len(gates.doubts("nvidia", model, cell.scenario, gpu, _GPUS_IN_A_NODE, release.name)),
            abs(float(release.name[1:]) - 4.1) + 10 * (release < V4_1),
        )

    return min(RELEASES.values(), key=distance)


def sized(
    cell: Cell, release: Release, checkout: Checkout | None, count: int | None
) -> tuple[Cell, str | None, Prediction]:
    """The cell on `count` GPUs, or the fewest that hold the model, its precision, and the gates' answer."""
    prediction = ask_gates(cell, count or _GPUS_IN_A_NODE, release, checkout, None)
    return replace(cell, gpu_count=count or prediction.gpu_count), forced_precision(cell, release), prediction
