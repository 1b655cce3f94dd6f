"""The fixes that preflight and the stages both give."""

import shlex
from typing import Literal

from mlconform.implementations.nvidia.sizing import default_system_name
from mlconform.implementations.nvidia.workload import NvidiaWorkload

REGISTER_COMMAND = "python3 -m scripts.custom_systems.add_custom_system"


def register_advice(workload: NvidiaWorkload) -> str:
    if workload.generated:
        return "It did not take the system that --auto-config generated. Read the log for the reason."
    if _takes_folder(workload):
        return _auto_config_first(workload, _folder_advice(workload))
    count = workload.cell.gpu_count
    by_hand = (
        f"In the checkout, with exactly {count} such GPU{'s' if count > 1 else ''} in CUDA_VISIBLE_DEVICES, "
        f"run `{REGISTER_COMMAND}` and decline its stubs; then write a config with "
        f"`{config_command(workload)}`. If the system is registered with another number of GPUs, set "
        "`gpu_count` in the lab file."
    )
    return _auto_config_first(workload, by_hand)


def config_advice(workload: NvidiaWorkload, system: str = "") -> str:
    site = workload.site
    if workload.generated:
        return "It did not take the config that --auto-config generated. Read the log for the reason."
    if _takes_folder(workload):
        return _auto_config_first(workload, _folder_advice(workload))
    system = system or site.system_name or ""
    others = sorted({config.system for config in workload.found_configs} - {system})
    if system and len(others) == 1 and not site.layout.registers_systems:
        return (
            f'Set system_name = "{others[0]}" in the lab file. That system has a config, but upstream also '
            "compares the CPU and the memory, and on a host with different cards it may read the wrong one."
        )
    name = system or default_system_name(workload.cell)
    path = site.config_path(workload.name, workload.scenario, name)
    by_hand = f"Put one in {path}; `{config_command(workload, system)}` prints a start and the steps."
    return _auto_config_first(workload, f"{by_hand} {site.layout.missing_config_hint}")


def config_command(workload: NvidiaWorkload, system: str = "") -> str:
    cell = workload.cell
    words = [f"--gpu={cell.gpu.slug}", f"--model={cell.model}", f"--scenario={cell.scenario}"]
    words += [f"--gpu-count={cell.gpu_count}"] * (cell.gpu_count > 1) + [f"--system={system}"] * bool(system)
    words += [f"--checkout={workload.site.root}"] + ["--force"] * workload.site.is_forced
    return shlex.join(["mlconform", "config", *words])


def setup_advice(workload: NvidiaWorkload) -> str:
    cell, site = workload.cell, workload.site
    words = [f"--gpu={cell.gpu.slug}"] * (not cell.gpu.is_cpu) + [
        f"--model={cell.model}",
        f"--checkout={site.root}",
    ]
    words += [f"--scratch={site.given_scratch}"] * bool(site.given_scratch)
    return f"`{shlex.join(['mlconform', 'setup', *words])}` lists every step."


def severity(is_certain: bool) -> Literal["error", "warning"]:
    return "error" if is_certain else "warning"


def _auto_config_first(workload: NvidiaWorkload, by_hand: str) -> str:
    if not (obstacle := workload.why_not_generated):
        return f"Run with --auto-config, which generates what is missing. Or by hand: {by_hand}"
    return f"{by_hand} --auto-config does not apply: {obstacle}." if workload.site.auto_config else by_hand


def _takes_folder(workload: NvidiaWorkload) -> bool:
    """With a folder of its own for systems, upstream reads neither its registering script's nor ours."""
    site = workload.site
    listed_in = site.systems.custom_list
    return bool(site.config_dir and listed_in and listed_in.is_relative_to(site.config_dir))


def _folder_advice(workload: NvidiaWorkload) -> str:
    return (
        f"`{config_command(workload)} --output=NEW_FOLDER` writes a system and a config. Name that folder as "
        f"`config_dir`, or copy its files into {workload.site.config_dir}."
    )
