"""A checkout as one lab has set it up: its scratch folder, its configs, and what the lab file adds."""

import os
from functools import cached_property
from pathlib import Path

from mlconform.implementations.nvidia.checkout import Checkout
from mlconform.implementations.nvidia.components import read_components
from mlconform.implementations.nvidia.configs import Config, ConfigFile
from mlconform.implementations.nvidia.environment import host_variables
from mlconform.implementations.nvidia.settings import (
    NvidiaSettings,
    flags_in,
    lab_variables,
    split_run_args,
    wants_high_accuracy,
)
from mlconform.implementations.nvidia.sizing import Start
from mlconform.implementations.nvidia.systems import Systems, read_systems

_SCRATCH_VARIABLES = {
    "models": "MODEL_DIR",
    "preprocessed_data": "PREPROCESSED_DATA_DIR",
    "data": "DATA_DIR",
}


class Site:
    """Files are read once, so a run sees one state of the configs throughout."""

    def __init__(
        self,
        checkout: Checkout,
        settings: NvidiaSettings,
        scratch: Path | None,
        *,
        auto_config: bool = False,
        is_forced: bool = False,
    ) -> None:
        self.checkout = checkout
        self.root = checkout.root
        self.release = checkout.release
        self.layout = checkout.layout
        self.settings = settings
        self.auto_config = auto_config or settings.auto_config
        self.is_forced = is_forced  # Whether cells run that a gate would skip.
        self.run_args = split_run_args(settings)
        self.flags = flags_in(self.run_args)
        self.high_accuracy = wants_high_accuracy(settings)
        self.given_scratch = scratch or self._scratch_in_use()
        # Left unset, the Makefile would create /data and /models.
        self.scratch = (self.given_scratch or self.root / "build" / "scratch").absolute()
        self.variables = self._variables()
        self._files: dict[tuple[str, str], list[ConfigFile]] = {}
        self._components: dict[str, dict[str, str]] = {}
        self._starts: dict[Start, list[Config]] = {}
        self.layout.refuse_ignored_keys(self.release, settings, self.flags)

    @property
    def config_dir(self) -> Path | None:
        """Configs outside the checkout."""
        given = self.variables.get(self.layout.config_variable)
        return self.root / given if given else None

    @property
    def system_name(self) -> str | None:
        return None if self.layout.registers_systems else self.variables.get("SYSTEM_NAME")

    @property
    def is_certain(self) -> bool:
        """Whether the files here tell us what a run will find. A user's container may differ from them."""
        return self.checkout.is_whole and not self.settings.container

    @cached_property
    def systems(self) -> Systems:
        return read_systems(self.checkout, self.config_dir)

    def components(self, benchmark: str) -> dict[str, str]:
        if benchmark not in self._components:
            self._components[benchmark] = read_components(self.root, benchmark)
        return self._components[benchmark]

    def host_path(self, upstream_path: str) -> Path:
        """Where a path such as `build/models/x` leads, once the Makefile has made its links."""
        parts = Path(upstream_path).parts
        if parts[:1] == ("build",) and len(parts) > 1 and parts[1] in _SCRATCH_VARIABLES:
            link = self.root / "build" / parts[1]
            # `ln -sfn` does not replace a real folder.
            if link.is_symlink() or not link.is_dir():
                folder = self.variables.get(_SCRATCH_VARIABLES[parts[1]]) or self.scratch / parts[1]
                return self.root.joinpath(folder, *parts[2:])
        return self.root / upstream_path

    def config_files(self, benchmark: str, scenario: str) -> list[ConfigFile]:
        """Those of every system."""
        if (pair := (benchmark, scenario)) not in self._files:
            self._files[pair] = self.layout.read_configs(self.root, self._configs_folder, *pair)
        return self._files[pair]

    def configs_in(self, start: Start) -> list[Config]:
        if start not in self._starts:
            self._starts[start] = self.layout.read_start(self.root, start)
        return self._starts[start]

    def config_path(self, benchmark: str, scenario: str, system: str = "") -> Path:
        """Where the user's own config belongs."""
        return self._configs_folder / self.layout.config_name(benchmark, scenario, system)

    def configured_pairs(self) -> list[tuple[str, str]]:
        return self.layout.configured_pairs(self._configs_folder)

    @property
    def _configs_folder(self) -> Path:
        return self.layout.configs_folder(self.root, self.config_dir)

    def _scratch_in_use(self) -> Path | None:
        if given := os.environ.get("MLPERF_SCRATCH_PATH"):
            return Path(given)
        link = self.root / "build" / "models"
        if link.is_symlink() and (target := link.parent / link.readlink()).name == "models":
            return target.parent
        return None

    def _variables(self) -> dict[str, str]:
        variables = {} if self.settings.uses_container else host_variables()
        variables |= lab_variables(self.settings)
        if self.settings.system_name:
            variables["SYSTEM_NAME"] = self.settings.system_name
        if self.settings.config_dir:
            variables[self.layout.config_variable] = str(self.settings.config_dir.resolve())
        return variables
