"""One cell in upstream's terms: its names, the configs that it may run with, and its RUN_ARGS."""

import math
import platform
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from mlconform.catalog.memory import find_precision
from mlconform.implementations.job import Cell
from mlconform.implementations.nvidia.configs import Config, ConfigFile, Variant, harness_kind
from mlconform.implementations.nvidia.releases import BENCHMARKS, RATE_FIELDS, upstream_names
from mlconform.implementations.nvidia.site import Site
from mlconform.implementations.nvidia.systems import System
from mlconform.loadgen.settings import Load

Value = TypeVar("Value")


class Workload:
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
        if not site.release.legacy:
            return [*found, *map(System, self.unregistered_names)]
        # Nobody registers a system that upstream recognises already.
        if any(system.custom and system.is_described for system in found):
            return [system for system in found if system.custom]
        return found

    @property
    def unregistered_names(self) -> list[str]:
        """The new layout names an unknown system after the GPU, which the catalog may spell more briefly."""
        prefix, suffix = f"UNREGISTERED_{platform.machine()}_", f"x{self.cell.gpu_count}"
        folders = [file.path.parent.parent.name for file in self.site.config_files(self.name, self.scenario)]
        return [
            folder
            for folder in folders
            if folder.startswith(prefix)
            and folder.endswith(suffix)
            and System(folder, gpu_name=folder[len(prefix) : -len(suffix)].replace("_", " ")).could_have(
                self.cell.gpu
            )
        ]

    @cached_property
    def files(self) -> list[ConfigFile]:
        """The config files that a run may import."""
        files = self.site.config_files(self.name, self.scenario)
        if self.site.release.legacy:
            return files
        by_system = {file.path.parent.parent.name: file for file in files}
        own = [file for name, file in by_system.items() if self._could_be(name)]
        return own or [file for name, file in by_system.items() if name == "minimal"]

    @cached_property
    def configs(self) -> list[Config]:
        """A run uses one of these, or none."""
        wanted = self.variant
        return [
            config
            for file in self.files
            for config in file.configs
            if (config.variant.harness, config.variant.high_accuracy, config.variant.power)
            == (wanted.harness, wanted.high_accuracy, wanted.power)
            and config.variant.label in self.site.flags.get("config_ver", "")
            and (not self.site.release.legacy or self._could_be(config.system))
        ]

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
        return self.benchmark.llm and not self.site.release.legacy and core_type == "trtllm_endpoint"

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
        """An exactly small run. `--fast` and `--test_run` are no such thing: they last a minute."""
        field, rate = RATE_FIELDS[self.cell.scenario]
        held = load.held_samples if self.site.release.legacy else load.loaded_samples
        args = ["--test_mode=PerformanceOnly", f"--performance_sample_count_override={held}"]
        if self.site.release.legacy:
            # A zero on the command line would be dropped, so the file holds the settings. The flag only
            # satisfies a check, which up to v4.0 wants a whole number.
            value = math.ceil(load.server_qps) if load.loadgen_scenario == "Server" else rate
            return [*args, f"--user_conf_path={user_conf}", f"--{field}={value}"]
        # Here the file would be overwritten. A config's own sample count would outrank the override.
        args += ["--min_duration=0", f"--min_query_count={load.queries}", *stamp_args(load)]
        args.append(f"--performance_sample_count={load.loaded_samples}")
        if load.loadgen_scenario != "Server":
            return [*args, f"--{field}={rate}"]
        if load.latency_ms:
            args.append(f"--server_target_latency_ns={round(load.latency_ms * 1e6)}")
        return [*args, f"--{field}={load.server_qps:.10g}"]


def stamp_args(load: Load) -> list[str]:
    return [f"--max_duration={load.stamp}"] if load.stamp else []


def _count(value: object) -> int | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 12:
        value = int(value)
    return value if isinstance(value, int) and value > 0 else None
