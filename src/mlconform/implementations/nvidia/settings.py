"""The lab file's keys for the kind `nvidia`."""

import re
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from mlconform.errors import InputError
from mlconform.execution.container import ContainerSettings

# Upstream pastes values into a bash line, and then into further ones, so no quoting would survive.
_SHELL_SAFE = re.compile(r"[A-Za-z0-9_@%+=:,./-]+")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_SET_BY_US = {
    "choose cells with -m, or with `models` and `scenarios`": (
        *("benchmarks", "benchmark", "scenarios", "scenario", "action"),
    ),
    "set the length of a run with --queries": (
        *("fast", "test_run", "min_duration", "max_duration", "min_query_count", "max_query_count"),
        *("performance_sample_count", "performance_sample_count_override", "user_conf_path"),
    ),
    "use `full_accuracy`": ("test_mode", "accuracy_sample_count_override"),
    "use `accuracy_target`": ("accuracy_target",),
    "use `server_qps`": ("server_target_qps",),
    "use `server_port`": ("trtllm_server_urls",),
    "use `system_name`": ("system_name",),
    "use `config_dir`": ("config_dir",),
    "use --report-dir": ("log_dir",),
    "use --gpu, so that the report names the GPU that did the work": ("devices", "gpu_indices", "no_gpu"),
}
_OUR_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "use --gpu",
    "LOG_DIR": "use --report-dir",
    "MLPERF_LOADGEN_LOGS_DIR": "use --report-dir",
    "MLPERF_SCRATCH_PATH": "use `scratch`",
    "RUN_ARGS": "use `run_args`",
}


class NvidiaSettings(ContainerSettings, kw_only=True):
    checkout: Path | None = None
    scratch: Path | None = None
    release: str | None = None  # For a tree whose VERSION is missing or wrong.

    models: list[str] | None = None
    scenarios: list[str] | None = None
    accuracy_target: float = 99
    full_accuracy: bool = False
    gpu_count: Annotated[int, Meta(ge=1, le=1024)] | None = None

    system_name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*\Z")] | None = None
    config_dir: Path | None = None
    auto_config: bool = False
    run_args: list[str] | str = []
    env: dict[str, str | int] = {}

    server_qps: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    server_port: Annotated[int, Meta(ge=1, le=64_000)] | None = None


def is_shell_safe(text: object) -> bool:
    return bool(_SHELL_SAFE.fullmatch(str(text)))


def wants_high_accuracy(settings: NvidiaSettings) -> bool:
    if settings.accuracy_target not in (99, 0.99, 99.9, 0.999):
        raise InputError(f"`accuracy_target` is {settings.accuracy_target:g}. Write 99 or 99.9.")
    return settings.accuracy_target in (99.9, 0.999)


def split_run_args(settings: NvidiaSettings) -> list[str]:
    given = settings.run_args
    words = (given if isinstance(given, str) else " ".join(given)).split()
    for word in words:
        if not is_shell_safe(word):
            raise InputError(
                f"`run_args`: {word!r} cannot be passed, because NVIDIA's Makefile pastes it into a shell "
                "line. Use only letters, digits and _ @ % + = : , . / -"
            )
    for flag in flags_in(words):
        for remedy, flags in _SET_BY_US.items():
            if flag in flags:
                raise InputError(f"`run_args`: --{flag} cannot be given here. Remove it, and {remedy}.")
    return words


def flags_in(words: list[str]) -> dict[str, str]:
    """By name, the value of each `--flag=value` or `--flag value`."""
    flags = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            flags[name] = value if equals or following.startswith("--") else following
    return flags


def lab_variables(settings: NvidiaSettings) -> dict[str, str]:
    for name, value in settings.env.items():
        if not _VARIABLE_NAME.fullmatch(name) or "\0" in str(value):
            raise InputError(f"`env`: {name!r} cannot be set in an environment. Correct its name or value.")
        if name in _OUR_VARIABLES:
            raise InputError(f"`env`: {name} cannot be given here. Remove it, and {_OUR_VARIABLES[name]}.")
    return {name: str(value) for name, value in settings.env.items()}
