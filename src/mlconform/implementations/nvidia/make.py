"""Runs the Makefile's targets for one stage."""

import platform
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.execution.command import Command, Executor
from mlconform.execution.container import path_for
from mlconform.files import write_files
from mlconform.implementations.job import Job, describe_exit
from mlconform.implementations.nvidia.advice import config_advice, register_advice
from mlconform.implementations.nvidia.environment import unset_variables
from mlconform.implementations.nvidia.settings import is_shell_safe
from mlconform.implementations.nvidia.signs import Signs
from mlconform.implementations.nvidia.workload import NvidiaWorkload

_GENERATED = "generated-config"


class Make:
    def __init__(self, job: Job, workload: NvidiaWorkload, executor: Executor) -> None:
        self.job = job
        self.workload = workload
        self.executor = executor
        self._site = workload.site
        self._signs = Signs(job.log.path)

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
        self._signs.require_no_failed_request()

    def spell(self, path: Path) -> str:
        """A path in the checkout, in a form that survives a shell line whatever the checkout is called."""
        inside = path_for(self.executor, path)
        return str(inside if is_shell_safe(inside) else path.relative_to(self._site.root))

    def signs(self) -> dict[str, str]:
        """The telling lines that the stage's log has so far."""
        return self._signs.read()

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
        elif "system" in self.signs():
            self.job.notes.append(f"It ran with NVIDIA's own config for {self.signs()['system']}.")

    def _watch(self, last_line: str) -> None:
        self.job.on_tick(last_line)
        self._signs.stop_if_hung()
