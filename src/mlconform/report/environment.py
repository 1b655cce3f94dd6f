"""What a host had on one night and on another: driver, cards, images and packages."""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from mlconform.records import LAB_ENTRY, Device, HostRecord
from mlconform.report.text import cards

Difference = tuple[str, str | None, str | None]  # Its name, and its value before and after.


def last_known(oldest_first: Iterable[HostRecord]) -> dict[str, HostRecord]:
    """Each host as it was last seen. A small run forgets no other implementation, and no lost card."""
    known: dict[str, HostRecord] = {}
    for host in oldest_first:
        if host.environment or host.gpus or host.name not in known:
            earlier = known.get(host.name, host)
            known[host.name] = replace(
                host,
                implementations=earlier.implementations | host.implementations,
                unseen_gpus=unseen_gpus(earlier, host),
            )
    return known


def unseen_gpus(before: HostRecord, now: HostRecord) -> list[Device]:
    """Goes by how many of each kind there are: a card may be replaced, and Slurm lends any of them."""
    if now.forgets_lost_gpus:
        return []
    had = {device.uuid: device for device in (*before.unseen_gpus, *before.hidden_gpus, *before.gpus)}
    has = {device.uuid: device for device in (*now.gpus, *now.hidden_gpus)}
    newcomers = Counter(device.gpu.slug for uuid, device in has.items() if uuid not in had)
    unseen = []
    for device in (device for uuid, device in had.items() if uuid not in has):
        newcomers[device.gpu.slug] -= 1
        if newcomers[device.gpu.slug] < 0:
            unseen.append(device)
    return unseen


def differences(old: HostRecord, new: HostRecord, only: str | None = None) -> Iterator[Difference]:
    """`only` leaves out the versions of other implementations."""
    tables = [("", old.environment, new.environment)]
    if old.environment and new.environment:
        tables.append(("", {"GPUs": cards(old)}, {"GPUs": cards(new)}))
    for impl, now in new.implementations.items():
        if only in (None, impl.partition("[")[0]):
            then = old.implementations.get(impl, {})
            if _has_variants(old, impl) or _has_variants(new, impl):  # The versions stand with each of them.
                then, now = ({"kind": each["kind"]} if "kind" in each else {} for each in (then, now))
            # The first release did not record it, which is no change in the lab file.
            unrecorded = {LAB_ENTRY: now[LAB_ENTRY]} if then and LAB_ENTRY in now else {}
            tables.append((f"{impl} ", unrecorded | then, now))
    for prefix, before, after in tables:
        if before and after:  # A run that recorded nothing did not see a change.
            for name in {**before, **after}:
                if before.get(name) != after.get(name):
                    yield prefix + name, before.get(name), after.get(name)


def _has_variants(host: HostRecord, impl: str) -> bool:
    is_bare = host.implementations.get(impl, {}).keys() <= {"kind"}
    return is_bare and any(name.startswith(f"{impl}[") for name in host.implementations)


def describe(name: str, before: str | None, after: str | None) -> str:
    if name.endswith(f" {LAB_ENTRY}"):
        return f"the lab file's entry {name.removesuffix(f' {LAB_ENTRY}')} was edited"
    return f"{name} {before or 'none'} to {after or 'none'}"
