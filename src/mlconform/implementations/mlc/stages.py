"""The stages: a call of `mlcr` that skips the run, then one that finds that build in MLC's cache."""

import json
from collections.abc import Sequence
from pathlib import Path

from mlconform.catalog.gpus import satisfies
from mlconform.errors import StageFailure
from mlconform.implementations.job import Job
from mlconform.implementations.mlc import evidence
from mlconform.implementations.mlc.arguments import Purpose, cell_arguments, framework_of, job_arguments
from mlconform.implementations.mlc.container import MlcContainer, inside
from mlconform.implementations.mlc.installed import Installed
from mlconform.implementations.mlc.program import Program


class MlcStages:
    def __init__(self, program: Program, installed: Installed) -> None:
        self._settings = program.settings
        self._program = program
        self._installed = installed
        self._container: MlcContainer | None = None

    def build(self, job: Job) -> Sequence[Path]:
        """Engines stay where NVIDIA's harness looks for them. A receipt stands for those in a container."""
        self._leave_container()
        receipt = job.engine_dir / "mlc-build.json"
        if not self._settings.release:
            receipt.write_text(json.dumps({"prepared": evidence.prepared_system(self._call(job, "build"))}))
            return [receipt]
        engines = self._build_engines(job, self._settings.release)
        receipt.write_text(json.dumps({"engine_bytes": {path: size for path, (size, _) in engines.items()}}))
        return [receipt, *([] if self._settings.docker else map(Path, engines))]

    def run_loadgen(self, job: Job, purpose: Purpose) -> Path:
        if self._settings.docker and not (self._container and self._container.serves(job)):
            self._leave_container()
            if self._settings.release:
                job.notes.append("The engine was built again: mlcr could not reuse the container with it.")
                self._build_engines(job, self._settings.release)
        return self._call(job, purpose)

    def close(self) -> None:
        self._leave_container()
        self._program.close()

    def _build_engines(self, job: Job, release: str) -> evidence.Engines:
        before = {} if self._settings.docker else evidence.engines_in(self._installed.home())
        (start := job.work_dir / "build-started").touch()
        self._call(job, "build")
        if self._container:
            return evidence.new_engines(before, self._container.engines(self._given(job, start)))
        home = self._installed.home()
        engines = evidence.new_engines(before, evidence.engines_in(home))
        evidence.require_release(engines, home, release)
        return engines

    def _call(self, job: Job, purpose: Purpose) -> Path:
        """Runs mlcr with a new results folder, which it returns."""
        settings = self._settings
        self._forget_other_gpus(job)
        (results := job.work_dir / f"mlc-{purpose}").mkdir()
        given = self._given(job, results)
        seen_as = inside(given) if settings.docker else given
        arguments = cell_arguments(settings, self._installed.version(), job.cell, purpose)
        arguments += job_arguments(settings, job, purpose, given, seen_as)
        proves_gpu = bool(job.devices) and not settings.is_nvidia and purpose != "build"
        if purpose != "build":
            framework = framework_of(settings, job.cell) if proves_gpu else None
            arguments.append(evidence.ask_before_harness(results, seen_as, job, framework))
        finished = False
        try:
            self._run_in_docker(job, arguments) if settings.docker else self._program.run(job, arguments)
            finished = True
        finally:
            if not finished:
                self._leave_container()
            if proves_gpu:
                evidence.require_gpu_proof(results, job, finished=finished)
        evidence.require_honest_harness(results, job)
        return results

    def _run_in_docker(self, job: Job, arguments: Sequence[str]) -> None:
        if self._container is None:
            environment = self._program.command([], job.work_dir).host_environment()
            self._container = MlcContainer(job, self._given(job, job.run_dir), environment)
        job.owners.append(self._container.owns)
        output = self._given(job, job.work_dir / "container.out")
        try:
            self._program.run(job, [*arguments, *self._container.arguments(self._settings, output)], output)
        except StageFailure as failure:
            if failure.category is None and not self._program.relayed_bytes:
                self._container.require_no_rival()
            raise

    def _leave_container(self) -> None:
        if self._container:
            container, self._container = self._container, None
            container.remove()

    def _given(self, job: Job, path: Path) -> Path:
        """A path in the run's folder, as we give it to mlcr."""
        return self._program.plain(job.run_dir.absolute()) / path.relative_to(job.run_dir)

    def _forget_other_gpus(self, job: Job) -> None:
        """MLC remembers for a day which GPUs it saw, and picks batch sizes by them."""
        for entry in self._installed.home().entries if job.devices and not self._settings.docker else ():
            if entry.is_live and entry.owner == "get-cuda-devices":
                name = entry.value("MLC_CUDA_DEVICE_PROP_GPU_NAME")
                count = entry.value("MLC_CUDA_NUM_DEVICES")
                if count != str(len(job.devices)) or not satisfies(job.cell.gpu, name):
                    job.log.note(f"Dropping MLC's record of the GPUs, which says {count} x {name}.")
                    self._program.run(job, ["rm", "cache", "--tags=get,cuda-devices", "-f"], name="mlc")
                    return


Stages = MlcStages  # Its former name.
