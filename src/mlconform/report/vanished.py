"""Cards that a host had, and that tonight's run should have seen and did not."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from msgspec.structs import replace

from mlconform.records import CellRecord, Device, HostRecord, Report
from mlconform.report.absence import as_absent
from mlconform.report.environment import unseen_gpus
from mlconform.report.identity import ANY

# The id of the cell that stands for a vanished card of which the baseline has no cells.
VANISHED = "vanished"

_FIX = "Make `nvidia-smi` list the card again. If it is gone for good, run once with --forget-lost-gpus."


def with_vanished_gpus(report: Report, baseline: Report, known: Mapping[str, HostRecord]) -> Report:
    """The report with an absent cell for each that such a card had. `known` is each host as last seen."""
    hosts: list[HostRecord] = []
    absent: list[CellRecord] = []
    for host in report.run.hosts:
        if before := known.get(host.name) or _under_another_name(host, report, baseline):
            host = replace(host, unseen_gpus=unseen_gpus(before, host))
            if gone := [device for device in host.unseen_gpus if _was_asked_for(device, host)]:
                own = [cell for cell in report.cells if cell.host == host.name]
                earlier = [cell for cell in baseline.cells if cell.host == before.name]
                absent += _absent_cells(host, gone, own, earlier)
        hosts.append(host)
    return replace(report, run=replace(report.run, hosts=hosts), cells=[*report.cells, *absent])


def _under_another_name(host: HostRecord, report: Report, baseline: Report) -> HostRecord | None:
    """A CI job's container has a new name each night, and may be started without its GPUs."""
    is_alone = len(report.run.hosts) == len(baseline.run.hosts) == 1
    return baseline.run.hosts[0] if is_alone and not host.gpus else None


def _was_asked_for(device: Device, host: HostRecord) -> bool:
    from mlconform.catalog.gpus import satisfies  # Most nights lose no card, and need no catalog.
    from mlconform.hardware.inventory import named_by

    if host.cuda_visible_devices is not None:
        entries = host.cuda_visible_devices.split(",")
        # A scheduler sets that variable, and may hide the other cards from NVML too.
        got_its_share = len(host.gpus) >= len(entries) and any(
            d.gpu.slug == device.gpu.slug for d in host.gpus
        )
        if got_its_share or not any(named_by([device], entry) for entry in entries):
            return False
    chosen = host.chosen_gpus
    return not chosen or any(named_by([device], name) or satisfies(device.gpu, name) for name in chosen)


def _absent_cells(
    host: HostRecord, gone: Sequence[Device], own: Sequence[CellRecord], earlier: Sequence[CellRecord]
) -> Iterator[CellRecord]:
    for slug in dict.fromkeys(device.gpu.slug for device in gone):
        cards = [device for device in gone if device.gpu.slug == slug]
        left = sum(device.gpu.slug == slug for device in host.gpus)
        tonight = [cell for cell in own if cell.gpu == slug]
        lost = [cell for cell in earlier if cell.gpu == slug and cell.status != "unsupported"]
        if not left and tonight:
            continue  # The run knew that the kind should be there, and its cells say that it is not.
        if not left and lost:
            reason = f"{host.name} no longer shows its {len(cards)} x {cards[0].gpu.name}."
            yield from (replace(as_absent(cell, reason, _FIX), host=host.name) for cell in lost)
            continue
        said = {uuid for cell in tonight if cell.status == "absent" for uuid in cell.gpu_uuids}
        # The cards that are left have taken the first numbers.
        for number, device in zip(count(left), cards):
            if device.uuid not in said:
                yield from _of_one_card(host, device, number, lost)


def _of_one_card(
    host: HostRecord, device: Device, number: int, lost: Sequence[CellRecord]
) -> Iterator[CellRecord]:
    slug = device.gpu.slug
    reason = f"{host.name} no longer shows its {device.gpu.name} {device.uuid}."
    own = [cell for cell in lost if cell.card is not None and cell.gpu_uuids == [device.uuid]]
    anything = CellRecord(impl=ANY, model=ANY, scenario=ANY, gpu=slug, status="absent", id=VANISHED)
    for cell in own or [anything]:
        name = cell.id.replace(f"-{slug}.{cell.card}", f"-{slug}.{number}", 1)
        absent = as_absent(cell, reason, _FIX)
        yield replace(absent, id=name, host=host.name, card=number, gpu_uuids=[device.uuid])
