"""The `mlcr` command lines. mlcr ignores a flag that it does not know, and the last of two wins."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from mlconform.implementations.job import Cell, Job
from mlconform.implementations.mlc.names import MODELS, NEW_LAYOUT
from mlconform.implementations.mlc.scripts import table
from mlconform.implementations.mlc.settings import MlcSettings
from mlconform.implementations.nvidia.layouts.base import stamp_args
from mlconform.implementations.nvidia.layouts.tables import count_args

Purpose = Literal["build", "harness", "accuracy"]

TOP_SCRIPT = "run-mlperf,inference"

_RUN_OPTIONS = "MLC_MLPERF_NVIDIA_HARNESS_EXTRA_RUN_OPTIONS"


def framework_of(settings: MlcSettings, cell: Cell) -> str:
    return "tensorrt" if settings.is_nvidia else settings.framework or MODELS[cell.model].framework


def cell_arguments(settings: MlcSettings, version: str | None, cell: Cell, purpose: Purpose) -> list[str]:
    """The tags and the flags that decide which scripts run. Preflight follows these very ones."""
    accuracy = purpose == "accuracy"
    tags = [TOP_SCRIPT, "_accuracy-only" if accuracy else "_find-performance"]
    tags += ["_full"] * (settings.is_nvidia or accuracy) + [f"_{version}"] * bool(version)
    return [
        ",".join(tags),
        *_overridable(settings, cell),
        *settings.flags,
        f"--model={MODELS[cell.model].spelling(settings.high_accuracy)}",
        f"--scenario={cell.scenario}",
        f"--implementation={settings.implementation or 'reference'}",
        f"--framework={framework_of(settings, cell)}",
        f"--device={'cpu' if cell.gpu.is_cpu and not settings.is_nvidia else 'cuda'}",
        # In test mode an accuracy run would stop after a few samples.
        f"--execution_mode={'valid' if accuracy else 'test'}",
        *([f"--batch_size={_batch_size(settings, cell)}"] if cell.batch_size else []),
        *(_build_only(settings) if purpose == "build" else []),
        *(["--docker"] if settings.docker else []),
        "--hw_name=mlconform",
        "--rerun",
        "--quiet",
    ]


def job_arguments(
    settings: MlcSettings, job: Job, purpose: Purpose, results: Path, seen_as: Path
) -> list[str]:
    """The rest. `seen_as` is where the harness finds the folder `results`."""
    load = job.load
    arguments = [
        f"--results_dir={results}",
        f"--test_query_count={load.queries}",
        f"--max_test_duration={math.ceil(min(job.timeout, 1e6))}",  # Its 30 s would cut a slow run short.
        # With no target given, MLC takes what an earlier run measured, perhaps on another GPU.
        {
            "Offline": "--offline_target_qps=1",
            "Server": f"--server_target_qps={load.server_qps:g}",
            "SingleStream": "--singlestream_target_latency=1000",
            "MultiStream": "--multistream_target_latency=1000",
        }[load.loadgen_scenario],
    ]
    if job.devices:
        # A constant, because the scripts for GPT-J and DLRM set the variable to 0, which is any card.
        arguments.append(f"--const.CUDA_VISIBLE_DEVICES={job.gpu_environment['CUDA_VISIBLE_DEVICES']}")
    if settings.release in NEW_LAYOUT:
        arguments.append(f"--env.LOG_DIR={seen_as}")
    if settings.is_nvidia and purpose == "harness":
        arguments += _small_nvidia_run(settings, job)
    elif settings.release in NEW_LAYOUT and purpose == "accuracy" and load.stamp:
        arguments.append(_extend(settings, _RUN_OPTIONS, f"--max_duration={load.stamp}"))
    return arguments


def parse_arguments(arguments: Sequence[str]) -> dict[str, Any]:
    """A command line as mlcflow hands it to the first script."""
    parsed: dict[str, Any] = {"tags": arguments[0]}
    for argument in arguments[1:]:
        name, given, value = argument.lstrip("-").partition("=")
        *path, last = name.split(".")
        level = parsed
        for part in path:
            level[part] = table(level.get(part))
            level = level[part]
        level[last] = value if given else True
    return parsed


def variable_in(settings: MlcSettings, name: str) -> str:
    """What the lab file sets one of MLC's variables to, if anything."""
    return str(table(parse_arguments(["", *settings.flags]).get("env")).get(name, ""))


def _overridable(settings: MlcSettings, cell: Cell) -> list[str]:
    arguments = ["--docker_use_google_dns=no"] if settings.docker else ["--env.MLC_SKIP_SYS_UTILS=yes"]
    if settings.is_nvidia:
        arguments.append(
            "--env.EXTERNAL_USER=1"
        )  # Otherwise NVIDIA's Makefile looks for NVIDIA's own network.
        if (cell.model, cell.scenario) == ("sdxl", "SingleStream") and settings.sizes_by_component:
            # The same as MLC's own preset, whose commas it mistakes for the ends of tags.
            arguments.append(f"--batch_size={_batch_size(settings, cell)}")
        if cell.model == "llama2-70b":
            arguments.append(f"--tp_size={cell.gpu_count}")  # Its default is 2, however many there are.
    elif cell.gpu_count > 1:
        arguments.append(f"--vllm_tp_size={cell.gpu_count}")
    return arguments


def _build_only(settings: MlcSettings) -> list[str]:
    arguments = ["--env.MLC_MLPERF_SKIP_RUN=yes"]
    if settings.is_nvidia:
        # MLC's cache takes an engine for built whatever the GPU, the driver or the files.
        arguments.append("--adr.build-engine.new=yes")
    if settings.release in NEW_LAYOUT:
        arguments.append(
            _extend(settings, "MLC_MLPERF_NVIDIA_HARNESS_EXTRA_BUILD_ENGINE_OPTIONS", "--force_build_engines")
        )
    return arguments


def _small_nvidia_run(settings: MlcSettings, job: Job) -> list[str]:
    if settings.release not in NEW_LAYOUT:
        is_padded = MODELS[job.cell.model].equal_issue
        return [f"--performance_sample_count={job.load.held_samples}"] if is_padded else []
    # These releases overwrite the user.conf that MLC gives them, and would run for ten minutes.
    options = " ".join([*count_args(job.cell.model, job.load), *stamp_args(job.load)])
    return [_extend(settings, _RUN_OPTIONS, options)]


def _extend(settings: MlcSettings, variable: str, options: str) -> str:
    return f"--env.{variable}=" + f"{variable_in(settings, variable)} {options}".strip()


def _batch_size(settings: MlcSettings, cell: Cell) -> str:
    """MLC turns `##` into a comma."""
    size = cell.batch_size or 1
    if not settings.sizes_by_component:
        return str(size)
    if cell.model == "sdxl":  # Guidance runs each prompt twice through all but the decoder.
        return f"clip1:{2 * size}##clip2:{2 * size}##unet:{2 * size}##vae:{size}"
    return f"{cell.model}:{size}"
