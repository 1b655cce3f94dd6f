"""v5.1 and v6.0: a config is an `EXPORTS` table, in a folder that is named after the system."""

import platform
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mlconform.catalog.models import find_model
from mlconform.errors import InputError
from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia.configs import Config, ConfigFile, Variant, read_exports
from mlconform.implementations.nvidia.layouts import table_text
from mlconform.implementations.nvidia.layouts.base import Layout, stamp_args
from mlconform.implementations.nvidia.releases import BENCHMARKS, RATE_FIELDS, V5_1, V6_0, Release
from mlconform.implementations.nvidia.settings import NvidiaSettings
from mlconform.implementations.nvidia.sizing import Start
from mlconform.implementations.nvidia.systems import System, Systems, read_lists
from mlconform.loadgen.settings import Load

# Upstream takes `performance_sample_count` for the size of the data set, and these loaders assert it.
_INSIST_ON_WHOLE_SET = ("sdxl", "whisper")


class TableLayout(Layout):
    since, until = V5_1, V6_0
    loader = "code/fields/models.py"
    config_variable = "CONFIG_DIR"
    any_system = "minimal"
    system_pattern = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
    system_rule = "letters, digits, '_', '.' and '-'"
    registers_systems = False
    has_servers = True
    pads_answers = True
    settings_out_of_reach = (
        "from v5.1, NVIDIA's code overwrites user.conf, and has no flag for these settings. To have answers "
        "logged, add `*.*.accuracy_log_sampling_target = 1024` to build/inference/loadgen/mlperf.conf."
    )
    missing_config_hint = "Or set `system_name` in the lab file to a folder of configs that suits this GPU."

    def recognises(self, root: Path) -> bool:
        return (root / "code/ops").is_dir() and (root / "code/fields").is_dir()

    def refuse_ignored_keys(
        self, release: Release, settings: NvidiaSettings, flags: Mapping[str, str]
    ) -> None:
        if "config_ver" in flags:
            raise InputError(
                f"`run_args`: {release.name} ignores --config_ver. Use `accuracy_target` instead."
            )

    def side_effects(self, release: Release, port: int) -> list[str]:
        return [
            "On Hopper and Blackwell it sets the GPU's boost slider with `sudo nvidia-smi`.",
            "A benchmark's first run installs packages into the checkout, and language models write "
            "quantized checkpoints to the scratch folder.",
            f"An LLM server listens on every interface, from port {port}.",
        ]

    def read_systems(self, root: Path, release: Release, config_dir: Path | None) -> Systems:
        return read_lists(root, None)

    def likely_systems(self, found: list[System], cell: Cell, files: Sequence[ConfigFile]) -> list[System]:
        # An unknown system is named after its GPU, which the catalog may spell more briefly.
        prefix, suffix = f"UNREGISTERED_{platform.machine()}_", f"x{cell.gpu_count}"
        unregistered = (
            System(folder, gpu_name=folder[len(prefix) : -len(suffix)].replace("_", " "))
            for folder in map(_system_of, files)
            if folder.startswith(prefix) and folder.endswith(suffix)
        )
        return [*found, *(system for system in unregistered if system.could_have(cell.gpu))]

    def configs_folder(self, root: Path, config_dir: Path | None) -> Path:
        return config_dir or root / "configs"

    def config_name(self, benchmark: str, scenario: str, system: str) -> str:
        return f"{system}/{scenario}/{benchmark}.py"

    def configured_pairs(self, folder: Path) -> list[tuple[str, str]]:
        return sorted({(path.stem, path.parent.name) for path in folder.glob("*/*/[!_]*.py")})

    def is_users(self, path: Path) -> bool:
        return True

    def read_configs(self, root: Path, folder: Path, benchmark: str, scenario: str) -> list[ConfigFile]:
        return [read_exports(path) for path in sorted(folder.glob(f"*/{scenario}/{benchmark}.py"))]

    def imported(self, files: list[ConfigFile], could_be: Callable[[str], bool]) -> list[ConfigFile]:
        own = [file for file in files if could_be(_system_of(file))]
        return own or [file for file in files if _system_of(file) == self.any_system]

    def config_text(self, start: Start) -> str:
        return table_text.exports(start)

    def folder_of(self, start: Start, unless_shipped: Variant | None = None) -> dict[str, str]:
        # Or each of Whisper's harness runs would build the engine again.
        more = {"engine_fields.force_build_engines": False} if start.cell.model == "whisper" else None
        text = f"{start.heading}\n{table_text.exports(start, more)}"
        return {self.config_name(*start.names, start.system): text}

    def read_start(self, root: Path, start: Start) -> list[Config]:
        [(path, text)] = self.folder_of(start).items()
        return read_exports(Path(path), text).configs

    def user_conf(self, load: Load) -> str:
        return ""

    def load_args(self, cell: Cell, load: Load, user_conf: str) -> list[str]:
        field, rate = RATE_FIELDS[cell.scenario]
        args = [*count_args(cell.model, load), *stamp_args(load)]
        if load.loadgen_scenario != "Server":
            return [*args, f"--{field}={rate}"]
        if load.latency_ms:
            args.append(f"--server_target_latency_ns={round(load.latency_ms * 1e6)}")
        return [*args, f"--{field}={load.server_qps:.10g}"]


def count_args(model: str, load: Load) -> list[str]:
    """The flags that make a run exactly as long as the load."""
    total = find_model(model).samples if model in _INSIST_ON_WHOLE_SET else load.loaded_samples
    # No flag turns off LoadGen's equal-issue mode, which language models have. In SingleStream it raises
    # the count to the next multiple of the samples, even from a multiple.
    is_raised = load.scenario == "SingleStream" and BENCHMARKS[model].llm
    return [
        "--min_duration=0",
        f"--min_query_count={load.queries - is_raised}",
        f"--performance_sample_count_override={load.held_samples}",
        # Left out, a config's own would outrank the override.
        f"--performance_sample_count={total}",
    ]


def _system_of(file: ConfigFile) -> str:
    return file.path.parent.parent.name
