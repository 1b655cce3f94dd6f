"""Runs the Makefile's targets for one stage, and reads what their exit status does not tell."""

import platform
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.execution.command import Command, Executor
from mlconform.execution.container import path_for
from mlconform.files import MIB, write_files
from mlconform.implementations.job import Job, describe_exit
from mlconform.implementations.nvidia.advice import config_advice, register_advice
from mlconform.implementations.nvidia.environment import unset_variables
from mlconform.implementations.nvidia.layouts.class_text import STAND_IN_MARK
from mlconform.implementations.nvidia.settings import is_shell_safe
from mlconform.implementations.nvidia.workload import Workload

_GENERATED = "generated-config"
_OVERLAP_BYTES = 400
_SIGNS = re.compile(
    rb"(?P<unknown_system>did not match any known systems)"
    rb"|(?P<no_config>No registered config for)"
    rb"|(?P<no_config_file>No module named '(?:Offline|Server|Interactive|SingleStream|MultiStream)\b)"
    rb"|(?P<empty_config>Using empty config)"
    rb"|Detected system ID: (?:KnownSystem\.)?(?P<system>[\w.-]{1,200})"
    rb"|(?P<building>[Bb]uilding engines)"
    rb"|(?P<stand_in>" + STAND_IN_MARK.encode() + rb")"
    rb"|(?P<failed_request>Response error for request [^\n]{0,300})"
    rb"|(?P<dead_worker>Exception in thread [^\n]{0,200}"
    rb"(?:_poll_responses|process_samples|_process_response|warmup_core_target))"
)
# After either, LoadGen waits for ever for an answer. The pause lets the traceback reach the log.
_LOST_QUERY_SIGNS = ("failed_request", "dead_worker")
_SECONDS_AFTER_LOST_QUERY = 10.0


class Make:
    def __init__(self, job: Job, workload: Workload, executor: Executor) -> None:
        self.job = job
        self.workload = workload
        self.executor = executor
        self._site = workload.site
        self._signs: dict[str, str] = {}
        self._read_bytes = 0
        self._query_lost_at: float | None = None

    def command(self, target: str, args: Sequence[str], log_dir: Path, *variables: str) -> Command:
        site = self._site
        argv = [
            *("make", target, f"RUN_ARGS={' '.join([*self.workload.shared_args(), *args])}"),
            f"LOG_DIR={self.spell(log_dir)}",
            "EXTERNAL_USER=1",  # Or reading the Makefile calls a host inside NVIDIA, with no timeout.
            f"ARCH={platform.machine()}",  # It would ask `uname -p`, which says "unknown" on Debian.
            "SKIP_DRIVER_CHECK=1",  # Preflight has asked NVML, and its message misnames the release.
            *variables,
        ]
        # In images made for MLCommons' automation, this variable sends the logs elsewhere.
        unset = ["MLPERF_LOADGEN_LOGS_DIR"] if site.settings.uses_container else unset_variables()
        if unset:
            argv = ["env", *(word for name in unset for word in ("-u", name)), *argv]
        environment = {
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # Upstream means to set this, and misspells it.
            # Several GPUs take `mpirun`, and under a rootless engine the caller is root.
            "OMPI_ALLOW_RUN_AS_ROOT": "1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
            **site.variables,
            **self._generate_config(log_dir),
        }
        if site.given_scratch or not site.settings.container:  # Or it keeps the container's own.
            environment["MLPERF_SCRATCH_PATH"] = str(site.scratch)
        return Command(argv, site.root, environment, inherit_env=False)

    def run(self, target: str, args: Sequence[str], log_dir: Path, *variables: str) -> None:
        """Raises `StageFailure` if the target fails, or exits with 0 for lack of a system or a config."""
        command = self.command(target, args, log_dir, *variables)
        try:
            status = replace(self.job, on_tick=self._watch).run(command, self.executor, check=False)
        finally:
            self._note_generated_config()
        self.require_system_and_config(failed=bool(status))
        if status:
            raise StageFailure(f"make {target} {describe_exit(status)}", exit_status=status)
        if "failed_request" in self._signs:
            raise self._lost_query()

    def spell(self, path: Path) -> str:
        """A path in the checkout, in a form that survives a shell line whatever the checkout is called."""
        inside = path_for(self.executor, path)
        return str(inside if is_shell_safe(inside) else path.relative_to(self._site.root))

    def signs(self) -> dict[str, str]:
        """The telling lines that the stage's log has so far."""
        with self.job.log.path.open("rb") as stream:
            while True:
                stream.seek(max(self._read_bytes - _OVERLAP_BYTES, 0))
                chunk = stream.read(MIB)
                if stream.tell() <= self._read_bytes:
                    return self._signs
                self._read_bytes = stream.tell()
                for match in _SIGNS.finditer(chunk):
                    self._signs[str(match.lastgroup)] = match[str(match.lastgroup)].decode(errors="replace")

    def require_system_and_config(self, *, failed: bool) -> None:
        signs, cell = self.signs(), self.workload.cell
        if "unknown_system" in signs:
            raise StageFailure(
                f"NVIDIA's code does not know this system ({cell.gpu_count} x {cell.gpu.name}, with this CPU "
                "and memory), so it did nothing.",
                category="unknown-system",
                fix=register_advice(self.workload),
            )
        # From v5.1 it goes on without a config, and flags alone may then be enough.
        if "no_config" in signs or (failed and signs.keys() & {"no_config_file", "empty_config"}):
            raise self.missing_config(signs)

    def missing_config(self, signs: dict[str, str]) -> StageFailure:
        system = signs.get("system", "")
        return StageFailure(
            f"NVIDIA's code has no config for {self.workload} on {system or 'this system'}.",
            category="bad-config",
            fix=config_advice(self.workload, system),
        )

    def _generate_config(self, log_dir: Path) -> dict[str, str]:
        """Writes the cell's generated config, if it has one. Returns the variables that point at it."""
        workload, layout = self.workload, self._site.layout
        if (start := workload.generated) is None:
            return {}
        # Nothing can be mounted into a container that is running, and it is sure to see only the checkout.
        folder = (log_dir if self._site.settings.container else self.job.work_dir) / _GENERATED
        write_files(folder, layout.folder_of(start, workload.variant if workload.shipped_configs else None))
        variables = {layout.config_variable: str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
        return variables if layout.registers_systems else {**variables, "SYSTEM_NAME": start.system}

    def _note_generated_config(self) -> None:
        if (start := self.workload.generated) is None:
            return
        kept = (self.job.work_dir / _GENERATED).relative_to(self.job.run_dir)
        if not self.workload.shipped_configs or "stand_in" in self.signs():
            self.job.notes.append(
                f"It ran with a config that --auto-config generated ({start.precision}, batch size "
                f"{start.batch_size}), which is kept in {kept}."
            )
        elif "system" in self._signs:
            self.job.notes.append(f"It ran with NVIDIA's own config for {self._signs['system']}.")

    def _watch(self, last_line: str) -> None:
        self.job.on_tick(last_line)
        if not self.signs().keys().isdisjoint(_LOST_QUERY_SIGNS):
            self._query_lost_at = self._query_lost_at or time.monotonic()
            if time.monotonic() - self._query_lost_at > _SECONDS_AFTER_LOST_QUERY:
                raise self._lost_query()

    def _lost_query(self) -> StageFailure:
        line = next(self._signs[name] for name in _LOST_QUERY_SIGNS if name in self._signs)
        return StageFailure(
            f"The harness lost a query, for which LoadGen would wait for ever: {line.strip()}",
            otherwise="invalid-run",
            fix="Read the log after that line for the engine's own error.",
        )
