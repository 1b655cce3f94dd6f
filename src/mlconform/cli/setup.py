"""`mlconform setup`: the steps from what a user has to a passing NVIDIA cell. It runs none of them."""

import argparse
import itertools
import os
import sys
from pathlib import Path

from mlconform.catalog import gates
from mlconform.catalog.models import find_model
from mlconform.cli.gpu_argument import chosen_gpu
from mlconform.cli.nvidia_arguments import add_gpu_arguments, check_gpu_count
from mlconform.cli.output import add_json_flag, output_width, print_json
from mlconform.errors import InputError
from mlconform.flag_values import absolute_path
from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia import Nvidia, setup_checks
from mlconform.implementations.nvidia.checkout import Checkout, open_checkout
from mlconform.implementations.nvidia.choice import best_release, sized, usual_checkout
from mlconform.implementations.nvidia.releases import BENCHMARKS, RELEASES, Release, find_release
from mlconform.implementations.nvidia.settings import NvidiaSettings
from mlconform.implementations.nvidia.setup_steps import LabEntry, Route, Step
from mlconform.implementations.nvidia.site import Site
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.lab.labfile import Lab, load_lab
from mlconform.options import RunOptions
from mlconform.preflight.artifacts import check_artifact
from mlconform.report.console import Console

_INDENT = " " * 11


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_gpu_arguments(parser)
    add = parser.add_argument
    add("--model", required=True)
    add(
        "--release",
        help=f"one of {', '.join(RELEASES)} (default: the checkout's, or the one that suits best)",
    )
    add("--checkout", type=absolute_path, metavar="DIR", help="NVIDIA's code, or where to clone it")
    add(
        "--scratch", type=absolute_path, metavar="DIR", help="for models and data (default: ./mlperf-scratch)"
    )
    add("--lab", type=absolute_path, metavar="FILE", help="the lab file (default: ./lab.toml)")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    model = find_model(args.model).name
    check_gpu_count(model, args.gpu_count)
    cell = Cell(model, gates.offered("nvidia").get(model, ("Offline",))[0], chosen_gpu(args.gpu))
    lab_path = args.lab or Path("lab.toml").absolute()
    lab = load_lab(lab_path) if os.path.lexists(lab_path) else Lab()
    entries = [
        impl
        for impl in lab.implementations(["nvidia"], RunOptions())
        if isinstance(impl, Nvidia) and impl.name in lab.impl_tables and model in impl.offers()
    ]
    checkout = _checkout(args, cell, entries)
    impl = next((impl for impl in entries if _names(impl, checkout)), None)
    settings = impl.settings if impl else NvidiaSettings()
    site = Site(checkout, settings, args.scratch or settings.scratch, auto_config=True)
    if site.given_scratch is None:
        site = Site(checkout, settings, Path("mlperf-scratch").absolute(), auto_config=True)
    _check_paths(site, lab_path)

    workload = NvidiaWorkload(site, _runnable(cell, checkout, args.gpu_count or settings.gpu_count))
    if (
        impl
        and impl.site
        and (impl.site.scratch, settings.gpu_count) != (site.scratch, args.gpu_count or settings.gpu_count)
    ):
        impl = None  # The flags ask for another cell than that entry runs.
    name = impl.name if impl else _free_name(lab, checkout.release)
    steps = Route(workload, LabEntry(lab_path, name, exists=impl is not None), check_artifact).steps()
    if args.json:
        facts = {"gpu": cell.gpu.slug, "gpu_count": workload.cell.gpu_count, "model": model}
        print_json(
            {
                **facts,
                "release": site.release.name,
                "checkout": site.root,
                "scratch": site.scratch,
                "steps": steps,
            }
        )
    else:
        _print(workload, steps)
    return 0


def _checkout(args: argparse.Namespace, cell: Cell, entries: list[Nvidia]) -> Checkout:
    """The one that is named, else the lab file's, else the one to clone."""
    stated = find_release(args.release) if args.release else None
    sites = [impl.site for impl in entries if impl.site and stated in (None, impl.site.release)]
    for checkout in (site.checkout for site in sites):
        if args.checkout:
            if checkout.root in _roots(args.checkout):
                return checkout  # Its entry may state the release.
        elif sized(cell, checkout.release, checkout, args.gpu_count)[2].prediction != "unsupported":
            return checkout
    release = stated or best_release(cell.model, cell.gpu)
    path = args.checkout or usual_checkout(release).root.absolute()
    if not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir())):
        is_inner = path.parts[-2:] == ("closed", "NVIDIA")
        return Checkout(_roots(path)[0 if is_inner else 1], release)
    has_version = any((root / "VERSION").exists() for root in _roots(path))
    checkout = open_checkout(path, None if has_version else stated)
    if stated not in (None, checkout.release):
        raise InputError(
            f"{checkout.root} holds {checkout.release.name}, not {release.name}. Leave out --release, or "
            "give --checkout a new folder."
        )
    return checkout


def _roots(path: Path) -> tuple[Path, Path]:
    return path.resolve(), path.resolve() / "closed" / "NVIDIA"


def _names(impl: Nvidia, checkout: Checkout) -> bool:
    return bool(impl.settings.checkout and checkout.root in _roots(impl.settings.checkout))


def _check_paths(site: Site, lab: Path) -> None:
    is_prepared = site.settings.uses_container and (site.root / "build").is_dir()  # It then sees only /work.
    for flag, folder in {
        "--scratch": site.scratch,
        **({} if is_prepared else {"--checkout": site.root}),
    }.items():
        if any(setup_checks.unsafe_paths([folder])) or ":" in str(folder):
            raise InputError(
                f"NVIDIA's Makefile pastes {str(folder)!r} into shell lines and Docker's -v without quotes. "
                f"Give {flag} a path of letters, digits, '.', '_' and '-'."
            )
    if site.scratch.is_file():
        raise InputError(f"{site.scratch} is a file. Give --scratch a folder.")
    if not lab.parent.is_dir():
        raise InputError(f"{lab.parent} is no folder, so the lab file cannot go there. Create it first.")


def _runnable(cell: Cell, checkout: Checkout, count: int | None) -> Cell:
    cell, _, prediction = sized(cell, checkout.release, checkout, count)
    if prediction.prediction != "unsupported" and cell.model in BENCHMARKS:
        return cell
    best = best_release(cell.model, cell.gpu)
    has_other = cell.model in BENCHMARKS and sized(cell, best, None, count)[2].prediction != "unsupported"
    advice = f"{best.name} can run it: give --release={best.name}, and leave out --checkout."
    raise InputError(
        f"No steps make {cell.model} run on {cell.gpu.name} with {checkout.release.name}: "
        f"{prediction.reason}. "
        + (advice if has_other else f"`mlconform plan --gpu={cell.gpu.slug}` shows what can run.")
    )


def _free_name(lab: Lab, release: Release) -> str:
    names = (f"nvidia-{release.name}" + f"-{number}" * (number > 1) for number in itertools.count(1))
    return next(name for name in names if name not in map(str.lower, lab.impl_tables))


def _print(workload: NvidiaWorkload, steps: list[Step]) -> None:
    """Commands are never wrapped, nor indented if they have several lines, so that they can be pasted."""
    console, cell = Console(sys.stdout, color=False, width=output_width()), workload.cell
    gpus = f"{cell.gpu_count} x " * (cell.gpu_count > 1) + cell.gpu.name
    console.paragraph("", f"{cell.model} on {gpus} with NVIDIA's {workload.site.release.name}")
    for number, step in enumerate(steps, 1):
        facts = ["in the container"] * step.in_container
        facts += [f"downloads about {step.download_gb:g} GB"] if step.download_gb else []
        title = step.title + f" ({'; '.join(facts)})" * bool(facts)
        print()
        console.paragraph(f"{number:2}. {'done' if step.done else 'to do':<7}", title)
        if not step.done:
            if step.note:
                console.paragraph(_INDENT, step.note)
            if step.command:
                print(step.command if "\n" in step.command else _INDENT + step.command)
    left = sum(not step.done for step in steps)
    print()
    console.paragraph("", f"{left} of {len(steps)} steps are left. Nothing was run or changed.")
