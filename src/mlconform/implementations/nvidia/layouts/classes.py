"""v3.1 to v5.0: a config is a class, and it runs only on a registered system."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mlconform.errors import InputError
from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia import systems
from mlconform.implementations.nvidia.configs import Config, ConfigFile, Variant, read_classes
from mlconform.implementations.nvidia.layouts import class_text
from mlconform.implementations.nvidia.layouts.base import Layout
from mlconform.implementations.nvidia.releases import RATE_FIELDS, V3_1, V4_1, V5_0, Release
from mlconform.implementations.nvidia.settings import NvidiaSettings, wants_high_accuracy
from mlconform.implementations.nvidia.sizing import Start
from mlconform.implementations.nvidia.systems import System, Systems
from mlconform.loadgen.settings import Load

_OUTER_LIST = "custom_systems/custom_list.py"
_OUTER_CONFIGS = "custom_configs"


class ClassLayout(Layout):
    since, until = V3_1, V5_0
    loader = "configs/configuration.py"
    config_variable = "MLPINF_CUSTOM_DEFINITION_PATH"
    any_system = class_text.ANY_SYSTEM
    system_pattern = r"[A-Za-z][A-Za-z0-9_]*"
    system_rule = "letters, digits, and '_', starting with a letter"
    registers_systems = True
    has_servers = False
    pads_answers = False
    settings_out_of_reach = ""
    missing_config_hint = "If one is there, check its imports: upstream hides a ModuleNotFoundError in it."

    def recognises(self, root: Path) -> bool:
        return (root / "code/actionhandler").is_dir() and not (root / "code/ops").is_dir()

    def refuse_ignored_keys(
        self, release: Release, settings: NvidiaSettings, flags: Mapping[str, str]
    ) -> None:
        if settings.system_name:
            raise InputError(
                f"`system_name` has no effect in {release.name}, which only runs on a registered system. "
                "Remove it. Then use --auto-config, or run "
                "`python3 -m scripts.custom_systems.add_custom_system` in the checkout."
            )
        if (variant := flags.get("config_ver")) is None:
            return
        if (
            variant == "all"
            or "," in variant
            or wants_high_accuracy(settings) != ("high_accuracy" in variant)
        ):
            raise InputError(
                "`run_args`: --config_ver must name one variant, and contain high_accuracy if, and only if, "
                "`accuracy_target` is 99.9. Correct one of them."
            )

    def side_effects(self, release: Release, port: int) -> list[str]:
        slider = "On Hopper it sets the GPU's boost slider with `sudo nvidia-smi`, and fails if it may not."
        return [slider] if release >= V4_1 else []

    def read_systems(self, root: Path, release: Release, config_dir: Path | None) -> Systems:
        if release == V5_0:  # It takes configs from `config_dir`, but no systems.
            return systems.read_lists(root, root / systems.FOLDER / "custom_list.json")
        own = config_dir / _OUTER_LIST if config_dir else root / systems.FOLDER / "custom_list.py"
        return systems.read_lists(root, own)

    def likely_systems(self, found: list[System], cell: Cell, files: Sequence[ConfigFile]) -> list[System]:
        # Nobody registers a system that upstream recognises already.
        if any(system.custom and system.is_described for system in found):
            return [system for system in found if system.custom]
        return found

    def configs_folder(self, root: Path, config_dir: Path | None) -> Path:
        return config_dir / _OUTER_CONFIGS if config_dir else root / "configs"

    def config_name(self, benchmark: str, scenario: str, system: str) -> str:
        return f"{benchmark}/{scenario}/custom.py"

    def configured_pairs(self, folder: Path) -> list[tuple[str, str]]:
        return sorted((path.parent.parent.name, path.parent.name) for path in folder.glob("*/*/custom.py"))

    def is_users(self, path: Path) -> bool:
        return path.name == "custom.py"

    def read_configs(self, root: Path, folder: Path, benchmark: str, scenario: str) -> list[ConfigFile]:
        own = folder / self.config_name(benchmark, scenario, "")
        return read_classes([*_stock_files(root, benchmark, scenario), own])

    def imported(self, files: list[ConfigFile], could_be: Callable[[str], bool]) -> list[ConfigFile]:
        return files

    def config_text(self, start: Start) -> str:
        return class_text.in_the_checkout(start)

    def folder_of(self, start: Start, unless_shipped: Variant | None = None) -> dict[str, str]:
        path = f"{_OUTER_CONFIGS}/{self.config_name(*start.names, '')}"
        files = {path: f"{start.heading}\n{class_text.outside_the_checkout(start)}"}
        if unless_shipped:
            files[path.replace("custom.py", "generated.py")] = files[path]
            target = "k_99_9" if unless_shipped.high_accuracy else "k_99"
            files[path] = class_text.unless_one_ships(start, target, "generated")
        return {**files, _OUTER_LIST: class_text.this_machine(start.system)}

    def read_start(self, root: Path, start: Start) -> list[Config]:
        own = Path(_OUTER_CONFIGS, self.config_name(*start.names, ""))
        paths = [*_stock_files(root, *start.names), own]
        return read_classes(paths, class_text.outside_the_checkout(start))[-1].configs

    def user_conf(self, load: Load) -> str:
        return load.user_conf(loaded_samples=load.held_samples)

    def load_args(self, cell: Cell, load: Load, user_conf: str) -> list[str]:
        field, rate = RATE_FIELDS[cell.scenario]
        # A zero on the command line would be dropped, so the file holds the settings. The flag only
        # satisfies a check, which up to v4.0 wants a whole number.
        value = math.ceil(load.server_qps) if load.loadgen_scenario == "Server" else rate
        held = f"--performance_sample_count_override={load.held_samples}"
        return [held, f"--user_conf_path={user_conf}", f"--{field}={value}"]


def _stock_files(root: Path, benchmark: str, scenario: str) -> list[Path]:
    folder = root / "configs" / benchmark
    return [folder / "__init__.py", folder / scenario / "__init__.py"]
