"""Preflight for a whole host at once: what `mlconform doctor` reports."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mlconform.catalog.gates import implementations_with
from mlconform.hardware.targets import DRIVER_FIX, Target
from mlconform.implementations.job import Cell
from mlconform.implementations.protocol import Implementation
from mlconform.options import idle_builtin_flags
from mlconform.preflight.cells import Progress, check_cells, without_repeats
from mlconform.preflight.host import HostFacts
from mlconform.records import Category, Finding, Prediction


@dataclass(frozen=True)
class Survey:
    findings: list[Finding]
    checked: list[str]  # The cells, by the ids that the suite gives them.
    skipped: list[str]  # Those that a gate would skip.


def survey(
    impls: Sequence[Implementation[Any]],
    targets: Sequence[Target],
    host: HostFacts,
    *,
    models: Sequence[str] = (),
    scenarios: Sequence[str] = (),
    on_progress: Progress | None = None,
) -> Survey:
    """With no `models` or `scenarios`, all. A model that is named is checked even if a gate would skip it."""
    findings = [*_check_targets(impls, targets), *_check_choice(impls, models, scenarios)]
    if impls and (idle := idle_builtin_flags(impls[0].options, [impl.kind for impl in impls])):
        findings.append(Finding("warning", "bad-config", idle, "Drop the flag, or add --impl=builtin."))
    checked, skipped = [], []
    refusals: list[tuple[str, Finding]] = []
    runnable: set[str] = set()
    for impl in impls:
        predicted = dict(_cells(impl, targets, models, scenarios))
        gated = {cell: p for cell, p in predicted.items() if p and p.prediction == "unsupported"}
        cells = [cell for cell in predicted if models or cell not in gated]
        refusals += [(cell.model, _refusal(impl, cell, prediction)) for cell, prediction in gated.items()]
        runnable |= {cell.model for cell in predicted if cell not in gated}
        findings += check_cells(impl, cells, host, on_progress=on_progress)
        checked += [impl.cell_id(cell) for cell in cells]
        skipped += [impl.cell_id(cell) for cell in gated]
    # A skip is no fault, unless the model was asked for and can run nowhere, or nothing at all can run.
    refused = [finding for model, finding in refusals if (models or not runnable) and model not in runnable]
    return Survey(
        without_repeats([*refused, *findings]), *(list(dict.fromkeys(ids)) for ids in (checked, skipped))
    )


def _cells(
    impl: Implementation[Any], targets: Sequence[Target], models: Sequence[str], scenarios: Sequence[str]
) -> Iterator[tuple[Cell, Prediction | None]]:
    for target in targets:
        gpu = target.gpu
        # With no GPU to hold the gates against, none applies, and so all the rest is still checked.
        gates_apply = target.is_identified and not (gpu.is_cpu and impl.needs_gpu)
        for model, scenario in _chosen(impl, models, scenarios):
            prediction = impl.predict(model, scenario, gpu, target.available) if gates_apply else None
            count = min(prediction.gpu_count, target.available) if prediction else 1
            yield impl.cell_for(model, scenario, gpu, count), prediction


def _chosen(
    impl: Implementation[Any], models: Sequence[str], scenarios: Sequence[str]
) -> list[tuple[str, str]]:
    return [
        (model, scenario)
        for model, offered in impl.offers().items()
        for scenario in offered
        if (not models or model in models) and (not scenarios or scenario in scenarios)
    ]


def _check_targets(impls: Sequence[Implementation[Any]], targets: Sequence[Target]) -> Iterator[Finding]:
    for target in targets:
        if target.broken:
            yield Finding("error", "driver", target.broken, DRIVER_FIX)
        elif target.absent:
            fix = "The rest was checked as if it were. Run doctor again on the host that has it."
            yield Finding("warning", "driver", f"{target.gpu.name} is not available on this host.", fix)
        elif target.gpu.is_cpu and (names := [impl.name for impl in impls if impl.needs_gpu]):
            yield Finding(
                "warning",
                "driver",
                f"There is no GPU to check, and {', '.join(names)} cannot run without one.",
                "Run doctor on the host with the GPU too, or name the card with --gpu to apply its gates.",
            )


def _check_choice(
    impls: Sequence[Implementation[Any]], models: Sequence[str], scenarios: Sequence[str]
) -> Iterator[Finding]:
    """Finding nothing wrong with no cells at all would be a false green."""
    names = ", ".join(dict.fromkeys(impl.name for impl in impls))
    for model in [[model] for model in models] or [[]]:
        if not any(_chosen(impl, model, scenarios) for impl in impls):
            what = " ".join([*model, *([" or ".join(scenarios)] if scenarios else [])])
            having = implementations_with(model[0]) if model else []
            hint = f" It exists in: {', '.join(having)}." if having else ""
            fix = f"Choose another model, scenario or release; `mlconform plan` lists them.{hint}"
            yield Finding("error", "bad-config", f"There is no {what or 'such'} cell in {names}.", fix)


def _refusal(impl: Implementation[Any], cell: Cell, prediction: Prediction) -> Finding:
    return Finding(
        "error",
        _gate_category(prediction.reason),
        f"{impl.name} cannot run {cell.model} on {cell.gpu.name}: {prediction.reason}.",
        f"`mlconform plan --gpu={cell.gpu.slug}` shows what can run there. The suite's --force overrules it.",
    )


def _gate_category(reason: str) -> Category:
    if "needs SM" in reason:
        return "unsupported-arch"
    if "of memory" in reason:
        return "host-memory" if "this host has" in reason else "gpu-memory"
    return "bad-config"
