"""`mlconform plan`: which models a GPU can run, from the suite's own gates and with no hardware."""

import argparse
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import get_args

from msgspec import Struct

from mlconform.catalog import gates
from mlconform.catalog.markers import markers
from mlconform.catalog.memory import capacity_gib, show_gib
from mlconform.catalog.models import find_model
from mlconform.cli.gpu_argument import chosen_gpu
from mlconform.cli.output import add_json_flag, output_width, print_json
from mlconform.errors import InputError
from mlconform.flag_values import comma_list, positive_count
from mlconform.options import PRESETS, Precision, RunOptions, Size
from mlconform.records import Gpu, Prediction
from mlconform.report.console import Console, Span, aligned

_SIGNS = {"supported": "yes", "untested": "?", "unsupported": "no"}


class PlannedCell(Struct, kw_only=True):
    model: str
    scenario: str
    prediction: str
    reason: str
    gpu_count: int  # The fewest GPUs that it needs.
    releases: dict[str, Prediction] = {}
    label: str = ""  # Of its variant, where the entry has a `matrix`.


class Plan(Struct, kw_only=True):
    impl: str
    release: str | None
    gpu: Gpu
    gpu_count: int
    cells: list[PlannedCell]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--gpu", required=True, metavar="NAME", help='rtx3060, "RTX 4090", a name from nvidia-smi, or cpu')
    add("--gpu-count", type=positive_count, default=1, metavar="N", help="how many of them (default: 1)")
    add(
        "--impl",
        default="nvidia",
        metavar="NAME",
        help="nvidia (the default), builtin, reference, mlc-reference, probes, "
        "a server's preset such as vllm, or a name from the lab file",
    )
    add("--release", metavar="vX.Y", help="one of NVIDIA's releases (default: the best over all of them)")
    add("--model", type=comma_list, action="extend", default=[], metavar="NAME[,NAME]", help="only these")
    add("--size", type=str.lower, choices=get_args(Size), help="of the seeded models")
    add("--precision", type=str.lower, choices=get_args(Precision), help="in place of those that ship")
    add("--lab", type=Path, metavar="FILE", help="where --impl is looked up (default: ./lab.toml)")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    gpu, kind = chosen_gpu(args.gpu), args.impl.strip().lower()
    # What a server can run also depends on its weights, which only its entry knows.
    has_own_gates = kind in markers().kinds and not (args.lab or kind in PRESETS)
    plan = _from_gates(kind, gpu, args) if has_own_gates else _from_lab(gpu, args)
    if args.json:
        print_json(plan)
    else:
        _print(plan, Console(sys.stdout, color=False, width=output_width()))
    return 0


def _from_gates(kind: str, gpu: Gpu, args: argparse.Namespace) -> Plan:
    chosen = gates.find_release(kind, args.release) if args.release is not None else None
    releases = [chosen] if chosen else gates.find_kind(kind).releases

    def predict(model: str, scenario: str, release: str | None) -> Prediction:
        options = {"release": release, "precision": args.precision, "size": args.size}
        return gates.predict(kind, model, scenario, gpu, args.gpu_count, **options)

    cells = [
        _cell(
            model,
            scenario,
            predict(model, scenario, chosen),
            {r: predict(model, scenario, r) for r in releases},
        )
        for model, scenario in _pairs(gates.candidates(kind), args.model, kind)
    ]
    return Plan(impl=kind, release=chosen, gpu=gpu, gpu_count=args.gpu_count, cells=cells)


def _from_lab(gpu: Gpu, args: argparse.Namespace) -> Plan:
    from mlconform.lab.labfile import load_lab  # With the kinds behind it, slower than all the rest.

    options = RunOptions(size=args.size, precision=args.precision)
    impl, *others = load_lab(args.lab).implementations([args.impl], options)
    if any(other.name != impl.name for other in others):
        names = ", ".join(dict.fromkeys(other.name for other in (impl, *others)))
        raise InputError(f"The lab file has several entries of kind {args.impl}. Choose one of: {names}.")
    if args.release is not None:
        raise InputError(f"The settings of {impl.name} decide its release. Leave out --release.")
    variants = (impl, *others)
    offers: dict[str, tuple[str, ...]] = {}
    for model, scenarios in (offer for each in variants for offer in each.offers().items()):
        offers[model] = tuple(dict.fromkeys([*offers.get(model, ()), *scenarios]))
    cells = [
        _cell(model, scenario, each.predict(model, scenario, gpu, args.gpu_count), {}, each.variation.label)
        for each in variants
        for model, scenario in _pairs(offers, args.model, impl.name)
        if scenario in each.offers().get(model, ())
    ]
    return Plan(impl=impl.name, release=None, gpu=gpu, gpu_count=args.gpu_count, cells=cells)


def _pairs(known: dict[str, tuple[str, ...]], spellings: list[str], impl: str) -> list[tuple[str, str]]:
    wanted = [name.lower() if name.lower() in known else find_model(name).name for name in spellings]
    if lacking := [name for name in wanted if name not in known]:
        raise InputError(f"{impl} has no {lacking[0]}. Choose from: {', '.join(known)}.")
    return [(model, scenario) for model in dict.fromkeys(wanted or known) for scenario in known[model]]


def _cell(
    model: str, scenario: str, best: Prediction, releases: dict[str, Prediction], label: str = ""
) -> PlannedCell:
    return PlannedCell(
        model=model,
        scenario=scenario,
        prediction=best.prediction,
        reason=best.reason,
        gpu_count=best.gpu_count,
        releases=releases,
        label=label,
    )


def _print(plan: Plan, console: Console) -> None:
    console.paragraph("", _heading(plan))
    releases = list(plan.cells[0].releases) if plan.cells and not plan.release else []
    rows = [(["model", "scenarios", "prediction", *releases], []), *_rows(plan, releases)]
    table = aligned([[Span(text) for text in columns] for columns, _ in rows])
    console.line()
    for spans, (_, reasons) in zip(table, rows, strict=True):
        console.line(*spans)
        for reason in reasons:
            console.paragraph("    ", reason)
    console.line()
    counts = [f"{sum(cell.prediction == name for cell in plan.cells)} {name}" for name in _SIGNS]
    console.paragraph(
        "",
        f"{', '.join(counts)}. Supported (yes) has a published result; untested (?) has none, and the suite "
        "runs it to find out; unsupported (no) is skipped. These are predictions, not results.",
    )


def _heading(plan: Plan) -> str:
    gpu = plan.gpu
    facts = ", ".join([*([f"SM {gpu.sm}"] if gpu.sm else []), show_gib(capacity_gib(gpu))])
    rules = markers().kinds.get(plan.impl)
    subject = " ".join(filter(None, [rules.title if rules else plan.impl, plan.release]))
    best = ", at its best release" if not plan.release and any(cell.releases for cell in plan.cells) else ""
    return f"{f'{plan.gpu_count} x ' if plan.gpu_count > 1 else ''}{gpu.name} ({facts}) with {subject}{best}"


def _rows(plan: Plan, releases: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """One row for the scenarios of a model that get the same answers."""
    for model, cells in groupby(plan.cells, key=lambda cell: f"{cell.model} {cell.label}".strip()):
        groups: dict[tuple[str, ...], list[PlannedCell]] = {}
        for cell in cells:
            signs = (_SIGNS[cell.releases[release].prediction] for release in releases)
            groups.setdefault((cell.reason, cell.prediction, *signs), []).append(cell)
        for (reason, *answers), alike in groups.items():
            everything = len(groups) == 1 and len(alike) > 1
            scenarios = "all" if everything else ", ".join(cell.scenario for cell in alike)
            yield [model, scenarios, *answers], [reason, *_other_doubts(alike[0], releases)]


def _other_doubts(cell: PlannedCell, releases: list[str]) -> Iterator[str]:
    """The best release's reason is silent on what stands in the way of the others."""
    by_doubt: dict[str, list[str]] = {}
    for release in releases:
        doubt = cell.releases[release].reason.partition("; the nearest published")[0]
        if doubt.startswith("may need") and doubt not in cell.reason:
            by_doubt.setdefault(doubt, []).append(release)
    return (f"with {' or '.join(names)} it {doubt}" for doubt, names in by_doubt.items())
