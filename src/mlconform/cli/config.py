"""`mlconform config`: a starting config for NVIDIA's code. The file goes to stdout, and advice to stderr."""

import argparse
import re
import shlex
import sys
from pathlib import Path

from mlconform.catalog import gates
from mlconform.catalog.models import find_model
from mlconform.cli.gpu_argument import chosen_gpu
from mlconform.cli.nvidia_arguments import add_gpu_arguments, check_gpu_count, find_scenario
from mlconform.cli.output import add_json_flag, print_json
from mlconform.errors import InputError
from mlconform.files import write_files
from mlconform.flag_values import absolute_path
from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia import setup_checks
from mlconform.implementations.nvidia.advice import REGISTER_COMMAND
from mlconform.implementations.nvidia.checkout import Checkout, open_checkout
from mlconform.implementations.nvidia.choice import best_release, sized, usual_checkout
from mlconform.implementations.nvidia.configs import Variant
from mlconform.implementations.nvidia.layouts import layout_of
from mlconform.implementations.nvidia.releases import BENCHMARKS, RELEASES, V5_0, Release, find_release
from mlconform.implementations.nvidia.settings import NvidiaSettings
from mlconform.implementations.nvidia.site import Site
from mlconform.implementations.nvidia.starter import Starter, default_system_name, has_code
from mlconform.implementations.nvidia.systems import jetson_system
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.records import Gpu


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_gpu_arguments(parser)
    add = parser.add_argument
    add("--model", help="needed, unless --output is to have every model")
    add("--scenario", help="default: Offline, or with --output all")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--release", help=f"one of {', '.join(RELEASES)} (default: the one that suits best)")
    source.add_argument(
        "--checkout", type=Path, help="take the release and the system's name from this checkout"
    )
    add("--system", metavar="NAME", help="the system's name (default: made from the GPU's)")
    add("--output", type=absolute_path, metavar="DIR", help="write a new folder to name as `config_dir`")
    add("--force", action="store_true", help="also for a model that a gate refuses")
    add_json_flag(parser)


def run(args: argparse.Namespace) -> int:
    if not (args.model or args.output):
        raise InputError("Name a model with --model, or give --output=DIR to write the configs of all.")
    checkout = open_checkout(args.checkout.expanduser()) if args.checkout else None
    models = [find_model(args.model).name] if args.model else list(BENCHMARKS)
    gpu = chosen_gpu(args.gpu)
    stated = find_release(args.release) if args.release else None
    release = (
        checkout.release if checkout else stated or best_release(models[0] if args.model else "resnet50", gpu)
    )
    site = Site(checkout or usual_checkout(release), NvidiaSettings(), None)
    if args.output:
        _write_folder(args, site, checkout, models, gpu)
    else:
        cell = Cell(models[0], find_scenario(models[0], args.scenario or "Offline"), gpu)
        _print_one(args, site, checkout, cell)
    return 0


def _print_one(args: argparse.Namespace, site: Site, checkout: Checkout | None, cell: Cell) -> None:
    starter, steps = _starter(args, site, checkout, cell)
    workload, release = NvidiaWorkload(site, starter.cell), site.release
    _refuse_if_one_ships(starter, workload)
    path = site.root / starter.path if checkout else Path(starter.path)
    steps += _saving_steps(starter, workload, path)
    doctor = ["--impl=nvidia", f"--checkout={site.root if checkout else '...'}", f"--model={cell.model}"]
    steps.append(f"Check it with `{shlex.join(['mlconform', 'doctor', *doctor])}`.")
    if args.json:
        facts = {
            "release": release.name,
            "model": cell.model,
            "scenario": cell.scenario,
            "gpu": cell.gpu.slug,
        }
        sizes = {"gpu_count": starter.cell.gpu_count, "precision": starter.precision}
        config = {"batch_size": starter.batch_size, "system": starter.system, "path": path}
        print_json({**facts, **sizes, **config, "config": starter.text(), "steps": steps})
    else:
        print(starter.text(), end="", flush=True)
        _print_steps(steps)


def _write_folder(
    args: argparse.Namespace, site: Site, checkout: Checkout | None, models: list[str], gpu: Gpu
) -> None:
    folder, release = args.output, site.release
    if release == V5_0:
        raise InputError(
            "--output: v5.0 takes its systems only from a file in the checkout. Leave it out, and save the "
            "printed config there."
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--output: {folder} is in use, and nothing is overwritten. Name a new folder.")
    # One name serves every number of GPUs, since a lab file's entry has only one.
    args.system = args.system or default_system_name(Cell("", "", gpu, args.gpu_count or 1))
    files: dict[str, str] = {}
    refused: dict[str, str] = {}
    steps: list[str] = []
    offered = gates.offered("nvidia", release.name)
    for model in models:
        try:
            chosen = [find_scenario(model, args.scenario)] if args.scenario else None
            for scenario in chosen or offered.get(model) or find_model(model).scenarios:
                starter, first_steps = _starter(args, site, checkout, Cell(model, scenario, gpu))
                files |= site.layout.folder_of(starter)
                steps += first_steps
        except InputError as error:
            if args.model:
                raise
            refused |= {model: str(error)} if model in offered else {}
    if not files:
        raise InputError(f"{release.name} has no model for {gpu.name}. {next(iter(refused.values()), '')}")
    try:
        write_files(folder, files)
    except OSError as error:
        raise InputError(f"--output: {folder} cannot be written: {error.strerror}. Name another.") from None
    keys = f'config_dir = "{folder}"' + f' and system_name = "{args.system}"' * (
        not site.layout.registers_systems
    )
    steps = [*dict.fromkeys(steps), f"Set {keys} in the lab file's entry."]
    if args.json:
        facts = {"release": release.name, "gpu": gpu.slug, "system": args.system, "path": folder}
        print_json({**facts, "files": sorted(files), "refused": refused, "steps": steps})
    else:
        print(*(folder / name for name in sorted(files)), sep="\n", flush=True)
        for model, reason in refused.items():
            print(f"Left out {model}. {reason}", file=sys.stderr)
        if lacking := [model for model in models if not has_code(model, release)]:
            print(
                f"{release.name} has no {', '.join(lacking)}. Choose another with --release.", file=sys.stderr
            )
        _print_steps(steps)


def _starter(
    args: argparse.Namespace, site: Site, checkout: Checkout | None, cell: Cell
) -> tuple[Starter, list[str]]:
    """The config, and what must be done before any config can help."""
    release = site.release
    check_gpu_count(cell.model, args.gpu_count)
    cell, precision, prediction = sized(cell, release, checkout, args.gpu_count)
    is_refused = prediction.prediction == "unsupported"
    can_force = not cell.gpu.is_cpu and has_code(cell.model, release)
    if precision is None or not can_force or (is_refused and not args.force):
        raise InputError(
            f"No config can make {cell.model} run on {cell.gpu.name} with {release.name}: "
            f"{prediction.reason}. `mlconform plan --gpu={cell.gpu.slug}` shows what can run."
            + " --force writes one all the same."
            * bool(precision and can_force)
        )
    workload = NvidiaWorkload(site, cell)
    system = _checked_name(args.system or _known_system(workload) or default_system_name(cell), release)
    refusal = f"As {release.name} ships, no config will be enough for {cell.model}: {prediction.reason}."
    steps = [refusal] if is_refused else setup_checks.obstacles(workload)
    return Starter(cell, release, system, precision), steps


def _known_system(workload: NvidiaWorkload) -> str | None:
    """A system that is sure to have the cell's GPUs: AGX Orin's, or one of the user's own."""
    own = [system for system in workload.systems if system.custom]
    registered = next((system.name for system in own if system.is_described or len(own) == 1), None)
    return _agx_orin(workload) or registered


def _agx_orin(workload: NvidiaWorkload) -> str | None:
    """Up to v4.1, upstream recognises every one. Other systems must also match in CPU and memory."""
    is_matched = jetson_system(workload.cell.gpu) == "Orin" and workload.site.release < V5_0
    return "Orin" if is_matched else None


def _refuse_if_one_ships(starter: Starter, workload: NvidiaWorkload) -> None:
    """Upstream refuses a second config for a system, and with it every other config in that file."""
    site, is_jetson = workload.site, starter.system == _agx_orin(workload)
    for file in site.config_files(*starter.names):
        for config in file.configs if not site.layout.is_users(file.path) else ():
            if config.is_exact and (config.system, config.variant) == (starter.system, Variant()):
                advice = (
                    "If upstream does not recognise this machine, give it a name of its own with --system."
                )
                raise InputError(
                    f"{config.path}:{config.line} already has a config for {starter.system}, and a second "
                    f"would break it. {'Run with that one.' if is_jetson else advice}"
                )


def _checked_name(name: str, release: Release) -> str:
    layout = layout_of(release)
    if not re.fullmatch(layout.system_pattern, name):
        raise InputError(
            f"--system: {name!r} cannot name a system in {release.name}. Use {layout.system_rule}."
        )
    return name


def _saving_steps(starter: Starter, workload: NvidiaWorkload, path: Path) -> list[str]:
    registers = workload.site.layout.registers_systems
    steps = [
        f"{config.path}:{config.line} has a config for {config.system}. If upstream takes this machine for "
        "that system, you need no other."
        for config in workload.shipped_configs[:1]
    ]
    if starter.system == _agx_orin(workload) and not path.is_absolute():
        steps.append(
            f"Upstream ships configs for {starter.system}, and a second breaks the first. Run this command "
            "with --checkout to see whether this one is needed."
        )
    if registers and starter.system != _known_system(workload):
        steps.append(
            f"In closed/NVIDIA, with exactly {starter.cell.gpu_count} such GPU(s) in CUDA_VISIBLE_DEVICES, "
            f"run `{REGISTER_COMMAND}`. Name the system {starter.system}, and answer n when it offers "
            "config stubs: they are full of zeros."
        )
    where = str(path) if path.is_absolute() else f"closed/NVIDIA/{path}"
    if path.is_absolute() and path.exists():
        steps.append(f"{where} exists. Put this in place of what it has for {starter.system}.")
    else:
        steps.append(f"Save the config as {where}.")
    if not registers:
        steps.append(
            f'Set system_name = "{starter.system}" in the lab file, or export SYSTEM_NAME={starter.system}.'
        )
    return steps


def _print_steps(steps: list[str]) -> None:
    print("", *(f"{number}. {step}" for number, step in enumerate(steps, 1)), sep="\n", file=sys.stderr)
