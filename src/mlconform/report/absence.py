"""Cells for the hosts and GPUs that a lab expects but never heard from, so that none is simply missing."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from mlconform.errors import InputError
from mlconform.records import CellRecord, Gpu, RunInfo
from mlconform.report.identity import ANY, NEVER_REPORTED

MOST_ABSENT_CELLS = 30_000


def never_reported(run: RunInfo, cells: Sequence[CellRecord]) -> list[CellRecord]:
    """For each silent GPU, an absent cell in every row that the others have."""
    reported: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        reported[cell.host.lower()].add(cell.gpu)
    heard_from = set(reported) | {host.name.lower() for host in run.hosts}
    devices = {device.gpu.slug: device.gpu for host in run.hosts for device in host.gpus}
    offered = (cell for cell in cells if not cell.not_offered and cell.impl != ANY)
    # Only a row that is one of several variants knows its variant for a host that never reported.
    rows = {(c.impl, c.model, c.scenario, c.label): c if c.label else None for c in offered}
    rows = rows or {(ANY, ANY, ANY, ""): None}
    silent = {host: _silent(gpus, reported[host.lower()], devices) for host, gpus in run.expected.items()}
    if (count := sum(map(len, silent.values()))) * len(rows) > MOST_ABSENT_CELLS:
        raise InputError(
            f"{count:,} GPUs of the lab file never reported. With {len(rows):,} rows each, that is over the "
            f"limit of {MOST_ABSENT_CELLS:,} absent cells in a report. Check that all the hosts' runs were "
            "given, or report on part of the lab with a lab file that lists fewer hosts."
        )
    absent = []
    for host, gpus in silent.items():
        if host.lower() in heard_from:
            reason, fix = "{host} reported no cell on its {gpu}.", "Check the GPU, and the --gpu of its run."
        else:
            reason, fix = "{host} never reported.", "Check that the host is up and that its job ran."
        for gpu in gpus:
            absent += [
                CellRecord(
                    impl=impl,
                    model=model,
                    scenario=scenario,
                    gpu=gpu,
                    host=host,
                    status="absent",
                    reason=reason.format(host=host, gpu=gpu),
                    fix=fix,
                    id=NEVER_REPORTED,
                    label=label,
                    variant=like.variant if like else {},
                    conditions=like.conditions if like else {},
                )
                for (impl, model, scenario, label), like in rows.items()
            ]
    return absent


def as_absent(cell: CellRecord, reason: str, fix: str) -> CellRecord:
    """The same cell, with nothing left of its result."""
    kept = ("impl", "model", "scenario", "gpu", "host", "id", "label", "card", "gpu_uuids", "rerun")
    return CellRecord(
        **{name: getattr(cell, name) for name in (*kept, "variant", "conditions", "batch_size")},
        status="absent",
        reason=reason,
        fix=fix,
    )


def _silent(expected: Sequence[str], reported: Collection[str], devices: dict[str, Gpu]) -> list[str]:
    if not expected:
        return [] if reported else [ANY]
    if not (unmatched := [spelling for spelling in expected if spelling not in reported]):
        return []
    # A lab file may say "RTX 4090" for rtx4090, or a100 for an a100-80gb. Only the catalog can tell.
    from mlconform.catalog.gpus import find_gpu, satisfies, slugify

    found = [devices.get(slug) or find_gpu(slug) or Gpu(slug, slug, 0, 0.0) for slug in reported]
    silent = [spelling for spelling in unmatched if not any(satisfies(gpu, spelling) for gpu in found)]
    return list(dict.fromkeys(gpu.slug if (gpu := find_gpu(name)) else slugify(name) for name in silent))
