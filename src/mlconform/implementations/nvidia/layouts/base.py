"""What differs between the layouts of NVIDIA's code."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia.configs import Config, ConfigFile, Variant
from mlconform.implementations.nvidia.releases import Release
from mlconform.implementations.nvidia.settings import NvidiaSettings
from mlconform.implementations.nvidia.sizing import Start
from mlconform.implementations.nvidia.systems import System, Systems
from mlconform.loadgen.settings import Load


class Layout(ABC):
    since: Release
    until: Release
    loader: str  # The file that reads configs. A tree without it was cut down or rewritten.
    config_variable: str  # Names a folder of configs outside the checkout.
    any_system: str  # A config for this system applies to every machine.
    system_pattern: str
    system_rule: str  # The pattern, in words.
    # Whether a machine must match a registered system. If not, SYSTEM_NAME may call it anything.
    registers_systems: bool
    has_servers: bool
    pads_answers: bool  # Whether a language model's empty answer reaches LoadGen as two tokens.
    settings_out_of_reach: str  # As in `ProofTerms`.
    missing_config_hint: str

    @abstractmethod
    def recognises(self, root: Path) -> bool: ...

    @abstractmethod
    def refuse_ignored_keys(
        self, release: Release, settings: NvidiaSettings, flags: Mapping[str, str]
    ) -> None:
        """Upstream ignores in silence what it does not know, and would then test something else."""

    @abstractmethod
    def side_effects(self, release: Release, port: int) -> list[str]: ...

    @abstractmethod
    def read_systems(self, root: Path, release: Release, config_dir: Path | None) -> Systems: ...

    @abstractmethod
    def likely_systems(self, found: list[System], cell: Cell, files: Sequence[ConfigFile]) -> list[System]:
        """What upstream may take the cell's GPUs for, given the listed systems that could have them."""

    @abstractmethod
    def configs_folder(self, root: Path, config_dir: Path | None) -> Path:
        """Where the user's own configs belong."""

    @abstractmethod
    def config_name(self, benchmark: str, scenario: str, system: str) -> str:
        """The path of one in that folder."""

    @abstractmethod
    def configured_pairs(self, folder: Path) -> list[tuple[str, str]]:
        """The benchmarks and scenarios for which the user may have written a config."""

    @abstractmethod
    def is_users(self, path: Path) -> bool:
        """Whether a config file may be of the user's writing."""

    @abstractmethod
    def read_configs(self, root: Path, folder: Path, benchmark: str, scenario: str) -> list[ConfigFile]:
        """Those of every system."""

    @abstractmethod
    def imported(self, files: list[ConfigFile], could_be: Callable[[str], bool]) -> list[ConfigFile]:
        """The files that a run may import."""

    @abstractmethod
    def config_text(self, start: Start) -> str:
        """A config to save in the checkout."""

    @abstractmethod
    def folder_of(self, start: Start, unless_shipped: Variant | None = None) -> dict[str, str]:
        """By path, the files of a folder for `config_variable` that holds this config.

        With `unless_shipped`, it gives way to a config of that variant that upstream has for the machine.
        """

    @abstractmethod
    def read_start(self, root: Path, start: Start) -> list[Config]:
        """What upstream would find in that folder."""

    @abstractmethod
    def user_conf(self, load: Load) -> str:
        """Empty if upstream would overwrite the file."""

    @abstractmethod
    def load_args(self, cell: Cell, load: Load, user_conf: str) -> list[str]:
        """An exactly small run. `--fast` and `--test_run` are no such thing: they last a minute."""


def stamp_args(load: Load) -> list[str]:
    return [f"--max_duration={load.stamp}"] if load.stamp else []
