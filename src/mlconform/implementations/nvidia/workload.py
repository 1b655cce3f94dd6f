"""One cell in upstream's terms: its names, the configs that it may run with, and its RUN_ARGS."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from mlconform.catalog.memory import find_precision
from mlconform.catalog.models import find_model
from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia.configs import Config, ConfigFile, Variant, harness_kind
from mlconform.implementations.nvidia.layouts.base import stamp_args
from mlconform.implementations.nvidia.releases import BENCHMARKS, V5_0, upstream_names
from mlconform.implementations.nvidia.site import Site
from mlconform.implementations.nvidia.sizing import Start, default_system_name, fitting_batch_size
from mlconform.implementations.nvidia.starter import forced_precision, has_code
from mlconform.implementations.nvidia.systems import System
from mlconform.loadgen.settings import Load

Value = TypeVar("Value")

_ACCURACY_SCHEDULE_SECONDS = 600


class NvidiaWorkload:
    def __init__(self, site: Site, cell: Cell) -> None:
        self.site = site
        self.cell = cell
        self.benchmark = BENCHMARKS[cell.model]
        self.name, self.scenario = upstream_names(cell.model, cell.scenario, site.release)
        self.high_accuracy = site.high_accuracy and self.benchmark.two_targets

    def __str__(self) -> str:
        return f"{self.name}{' at 99.9%' if self.high_accuracy else ''} in {self.scenario}"

    @property
    def variant(self) -> Variant:
        flags = self.site.flags
        config_ver = flags.get("config_ver", "").lower()
        harness = "triton" if "triton" in config_ver else harness_kind(flags.get("harness_type", "auto"))
        power = "maxq" if "maxq" in config_ver else flags.get("power_setting", "maxp").lower()
        return Variant(harness, self.high_accuracy, power)

    @cached_property
    def systems(self) -> list[System]:
        """What upstream may take this cell's GPUs for."""
        cell, site = self.cell, self.site
        if site.system_name:
            return [System(site.system_name, custom=True)]
        found = [s for s in site.systems.that_could_have(cell.gpu) if s.count in (None, cell.gpu_count)]
        return site.layout.likely_systems(found, cell, site.config_files(self.name, self.scenario))

    @cached_property
    def files(self) -> list[ConfigFile]:
        """The config files that a run may import, unless it is given a generated config."""
        return self.site.layout.imported(self.site.config_files(self.name, self.scenario), self._could_be)

    @cached_property
    def found_configs(self) -> list[Config]:
        """Those in the files that may apply: the user's, and upstream's."""
        configs = [config for file in self.files for config in file.configs if self._is_wanted(config)]
        for_any = [config for config in configs if config.system == self.site.layout.any_system]
        return for_any or [config for config in configs if self._could_be(config.system)]

    @cached_property
    def shipped_configs(self) -> list[Config]:
        """Upstream's own. One applies only if the host's CPU and memory are those of its system too."""
        return [config for config in self.found_configs if not self.site.layout.is_users(config.path)]

    @cached_property
    def configs(self) -> list[Config]:
        """A run uses one of these, or none."""
        if self.generated is None:
            return self.found_configs
        return [*self.shipped_configs, *filter(self._is_wanted, self.site.configs_in(self.generated))]

    @cached_property
    def generated(self) -> Start | None:
        """The config that --auto-config gives this cell."""
        if not self.site.auto_config or self.why_not_generated:
            return None
        precision = forced_precision(self.cell, self.site.release)
        assert precision
        system = self.site.system_name or default_system_name(self.cell)
        return Start(self.cell, self.site.release, system, precision)

    @cached_property
    def why_not_generated(self) -> str:
        """Empty if --auto-config would give this cell a config."""
        cell, site = self.cell, self.site
        if site.release == V5_0:
            return "v5.0 takes its systems only from a file in the checkout"
        if (self.variant.harness, self.variant.power) != ("custom", "maxp"):
            return "`run_args` asks for a Triton or MaxQ config"
        precision = has_code(cell.model, site.release) and forced_precision(cell, site.release)
        if cell.gpu.is_cpu or not precision or fitting_batch_size(cell, precision) is None:
            return f"a config for {cell.model} cannot be derived from the GPU"
        own = next(filter(self._may_hold_users_config, self.files), None)
        return f"{own.path} is your own, and comes first" if own else ""

    def _may_hold_users_config(self, file: ConfigFile) -> bool:
        layout = self.site.layout
        if not layout.is_users(file.path):
            return False
        # Where a folder names the system, one that we merely cannot rule out is likely upstream's.
        names = {layout.any_system, *(system.name for system in self.systems)}
        if not (layout.registers_systems or file.path.parent.parent.name in names):
            return False
        return not file.is_exact or any(config.path == file.path for config in self.found_configs)

    def _is_wanted(self, config: Config) -> bool:
        is_labelled = config.variant.label in self.site.flags.get("config_ver", "")
        return is_labelled and replace(config.variant, label="") == self.variant

    def _could_be(self, system_name: str) -> bool:
        if any(system.name == system_name for system in self.systems):
            return True
        if self.cell.gpu.is_cpu and not self.site.system_name:  # Asked about on a host with no GPU.
            return True
        known = self.site.systems
        return not (known.is_complete or self.site.system_name or system_name in known.by_name)

    def agreed(self, read: Callable[[Config], Value | None]) -> Value | None:
        """The value, if every config that may be used has the same."""
        values = [read(config) if config.is_exact else None for config in self.configs]
        return values[0] if values and all(value == values[0] for value in values) else None

    def setting(self, name: str) -> object:
        return self.site.flags.get(name) or self.agreed(lambda config: config.get(name))

    @property
    def precision(self) -> str | None:
        """That of the weights, where the configs show it."""
        if "use_fp8" in self.site.flags or self.setting("use_fp8") is True:
            return "fp8"
        stated = self.setting("precision")
        stated = stated.get("unet") if isinstance(stated, dict) else stated
        found = find_precision(stated) if isinstance(stated, str) else None
        # An LLM's "fp16" is the type of its activations. Upstream always quantizes its weights.
        return None if self.benchmark.llm and found == "fp16" else found

    @property
    def gpus_per_engine(self) -> int | None:
        sizes = [self.parallelism(name) for name in ("tensor_parallelism", "pipeline_parallelism")]
        return math.prod(size or 1 for size in sizes) if any(sizes) else None

    def parallelism(self, name: str) -> int | None:
        build_flags = self.setting("trtllm_build_flags")
        return _count(
            self.setting(name) or (build_flags.get(name) if isinstance(build_flags, dict) else None)
        )

    @property
    def configured_batch_size(self) -> int | None:
        """In samples."""
        sizes = self.setting("gpu_batch_size")
        if isinstance(sizes, str) and ":" in sizes:
            sizes = dict(pair.partition(":")[::2] for pair in sizes.split(","))
        if not isinstance(sizes, dict):
            return _count(sizes)
        counts = {name: count for name, size in sizes.items() if (count := _count(size))}
        return self.benchmark.samples_in(counts) if counts and len(counts) == len(sizes) else None

    @property
    def needs_server(self) -> bool:
        default = "trtllm_endpoint" if self.benchmark.served else ""
        core_type = self.site.flags.get("core_type", default).lower()
        return self.benchmark.llm and self.site.layout.has_servers and core_type == "trtllm_endpoint"

    @property
    def has_engine(self) -> bool:
        if not self.needs_server:
            return self.benchmark.has_engine
        # Unless told otherwise, the server runs the checkpoint in PyTorch.
        flags = self.setting("trtllm_runtime_flags")
        return (
            flags.get("trtllm_backend") == "cpp" if isinstance(flags, dict) else "backend:cpp" in str(flags)
        )

    def shared_args(self) -> list[str]:
        """What every stage must be given alike, or the harness would look for another engine."""
        args = [f"--benchmarks={self.name}", f"--scenarios={self.scenario}", *self.site.run_args]
        if self.high_accuracy:
            args.append("--accuracy_target=0.999")
        if size := self.cell.batch_size:
            by_component = ",".join(f"{name}:{n}" for name, n in self.benchmark.batch_sizes(size).items())
            args.append(f"--gpu_batch_size={by_component if self.site.release.batch_by_component else size}")
        return args

    def load_args(self, load: Load, user_conf: str) -> list[str]:
        return ["--test_mode=PerformanceOnly", *self.site.layout.load_args(self.cell, load, user_conf)]

    def accuracy_args(self, load: Load) -> list[str]:
        args = ["--test_mode=AccuracyOnly", *stamp_args(load)]
        if load.loadgen_scenario != "Server":
            return args
        # LoadGen keeps to Server's schedule here too, so a placeholder rate would take days. No latency is
        # judged, so queries may as well queue.
        configured = self.setting("server_target_qps")
        brisk = (find_model(self.cell.model).samples or 1) / _ACCURACY_SCHEDULE_SECONDS
        rate = max(configured, brisk) if isinstance(configured, int | float) else brisk
        return [*args, f"--server_target_qps={math.ceil(rate)}"]


def _count(value: object) -> int | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 12:
        value = int(value)
    return value if isinstance(value, int) and value > 0 else None


Workload = NvidiaWorkload  # Its former name.
