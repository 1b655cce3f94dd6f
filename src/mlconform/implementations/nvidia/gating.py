"""Asks the catalog's gates about a cell, with what the checkout shows beyond its release."""

from msgspec import structs

from mlconform.catalog import gates
from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia.checkout import Checkout
from mlconform.implementations.nvidia.releases import V5_0, V5_1, Release
from mlconform.implementations.nvidia.site import Site
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.records import Prediction


def predict(site: Site, cell: Cell, available: int) -> Prediction:
    """The gates' answer at the config's precision, and the number of GPUs that the cell takes."""
    fixed = site.settings.gpu_count
    available = max(available, 1)
    if fixed and fixed > available:
        return Prediction(
            "unsupported", f"the lab file sets gpu_count = {fixed}; there are {available}", fixed
        )
    usual = ask_gates(cell, fixed or available, site.release, site.checkout, None)
    # The number of GPUs is part of a system's identity, so take the fewest for which there is a config.
    for count in [fixed] if fixed else range(usual.gpu_count, available + 1):
        workload = NvidiaWorkload(site, Cell(cell.model, cell.scenario, cell.gpu, count))
        if workload.found_configs and (fixed or count % (workload.gpus_per_engine or 1) == 0):
            found = ask_gates(cell, fixed or available, site.release, site.checkout, workload.precision)
            return structs.replace(found, gpu_count=max(count, found.gpu_count))
    return structs.replace(usual, gpu_count=fixed or usual.gpu_count)


def ask_gates(
    cell: Cell, available: int, release: Release, checkout: Checkout | None, precision: str | None
) -> Prediction:
    revived = checkout and _is_revived(cell, checkout)
    name = (V5_0 if revived else release).name
    found = gates.predict(
        "nvidia", cell.model, cell.scenario, cell.gpu, available, release=name, precision=precision
    )
    if revived and found.prediction != "unsupported":
        return Prediction("untested", f"{release.name} ships with resnet50 broken, but this checkout differs")
    return found


def doubts(workload: NvidiaWorkload) -> list[str]:
    """What the gates suspect of the cell, but for what a step of `mlconform setup` mends."""
    cell, release = workload.cell, workload.site.release.name
    return gates.doubts(
        "nvidia", cell.model, cell.scenario, cell.gpu, cell.gpu_count, release, workload.precision
    )


def is_in_release(cell: Cell, checkout: Checkout) -> bool:
    offered = gates.offered("nvidia", checkout.release.name)
    return cell.scenario in offered.get(cell.model, ()) or _is_revived(cell, checkout)


def _is_revived(cell: Cell, checkout: Checkout) -> bool:
    """The gate against ResNet-50 in the new layout rests on one missing line, which users do add."""
    is_broken = cell.model == "resnet50" and checkout.release >= V5_1
    return is_broken and "ResNet50" in (checkout.text("code/plugin/plugin_map.py") or "ResNet50")
