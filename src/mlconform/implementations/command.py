"""The `command` kind: any harness, from argument lists in the lab file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from mlconform.catalog.models import find_model
from mlconform.catalog.schema import NumberType
from mlconform.errors import InputError, StageFailure
from mlconform.execution.command import Command
from mlconform.execution.container import Containers, ContainerSettings, Mount
from mlconform.implementations.build_inputs import fingerprint_inputs
from mlconform.implementations.job import Cell, Job
from mlconform.implementations.placeholders import fill, fill_variables, require_known, used_in
from mlconform.implementations.protocol import Artifact, Implementation, Needs, ProofTerms
from mlconform.implementations.scoring import printed_scores, require_marks
from mlconform.loadgen import logs
from mlconform.loadgen.settings import loadgen_scenario
from mlconform.options import RunOptions
from mlconform.records import Finding, Gpu, Prediction, Scenario, Stage
from mlconform.redaction import remember_secrets

_Positive = Annotated[int, Meta(ge=1)]
_Seconds = Annotated[float, Meta(gt=0)]
_Arguments = Annotated[list[str], Meta(min_length=1)]

_BUILD_PLACEHOLDERS = (
    *("model", "loadgen_model", "scenario", "gpu", "gpu_count", "device", "batch_size"),
    *("engine_dir", "log_dir"),
)
_RUN_PLACEHOLDERS = (*_BUILD_PLACEHOLDERS, "user_conf", "queries")
_VERIFY_PLACEHOLDERS = (*_RUN_PLACEHOLDERS, "accuracy_log")


class CommandSettings(ContainerSettings, kw_only=True):
    models: _Arguments
    scenarios: Annotated[list[Scenario], Meta(min_length=1)] | None = None
    build: _Arguments | None = None
    run: _Arguments
    cwd: Path | None = None
    env: dict[str, str] = {}
    inputs: list[Path] = []  # What the build reads besides its arguments. A change to one rebuilds.
    artifacts: list[Path] = []  # Weights and data, for preflight to check.
    cache: bool = True
    gpu_count: _Positive = 1
    batch_size: _Positive | None = None
    server_qps: _Seconds = 10.0
    loaded_samples: _Positive | None = None
    build_timeout: _Seconds | None = None
    run_timeout: _Seconds | None = None
    answers: Literal[NumberType, "unchecked"] | None = None  # By default, the model's type that fits.
    gpu_use: Literal["checked", "unchecked"] = "checked"
    accuracy: _Arguments | None = None
    verify: _Arguments | None = None
    full_accuracy: bool = False


class CommandHarness(Implementation[CommandSettings]):
    kind = "command"
    settings_type = CommandSettings

    def __init__(self, name: str, settings: CommandSettings, options: RunOptions, folder: Path) -> None:
        super().__init__(name, settings, options, folder)
        self._models = {model.name: model for model in map(find_model, settings.models)}
        self._cwd = settings.cwd or folder
        self._containers = Containers(settings, folder)
        in_env = used_in(settings.env.values())
        self._build_uses = require_known("build", settings.build or [], _BUILD_PLACEHOLDERS) | in_env
        uses = {
            "run": require_known("run", settings.run, _RUN_PLACEHOLDERS),
            "accuracy": require_known("accuracy", settings.accuracy or [], _RUN_PLACEHOLDERS),
            "verify": require_known("verify", settings.verify or [], _VERIFY_PLACEHOLDERS),
        }
        self._batch_size = settings.batch_size or options.batch_size
        if "batch_size" not in self._build_uses.union(*uses.values()):
            self._batch_size = None
        elif self._batch_size is None:
            raise InputError("a command uses {batch_size}, but there is none. Add a line `batch_size = N`.")
        for key in ("run", "accuracy") if settings.accuracy else ("run",):
            if "log_dir" not in uses[key] | in_env:
                raise InputError(
                    f"`{key}` must pass {{log_dir}} to the harness, for LoadGen to write its logs into. "
                    "Put it in an argument, or in a variable of `env`."
                )
        if (settings.verify or settings.full_accuracy) and not settings.accuracy:
            raise InputError(
                f"`{'verify' if settings.verify else 'full_accuracy'}` needs an accuracy run. "
                "Add `accuracy`, the command that runs the harness in accuracy mode."
            )
        self._fingerprints: dict[tuple[str, ...], dict[str, str]] = {}
        remember_secrets(settings.env)

    def offers(self) -> Mapping[str, Sequence[str]]:
        chosen = list(dict.fromkeys(self.settings.scenarios or ()))
        return {name: chosen or model.scenarios for name, model in self._models.items()}

    def stages(self, cell: Cell) -> Sequence[Stage]:
        settings = self.settings
        stages: list[Stage] = (
            ["preflight", "build", "harness"] if settings.build else ["preflight", "harness"]
        )
        scores = settings.accuracy and (self.options.full_accuracy or settings.full_accuracy)
        return [*stages, "accuracy"] if scores else stages

    def proof_terms(self, cell: Cell) -> ProofTerms:
        settings, entry = self.settings, f"[impl.{self.name}]"
        form = self._models[cell.model].answers
        if settings.answers not in (None, "unchecked"):
            form = replace(form, types=(settings.answers,))
        lacking = next((key for key in ("accuracy", "verify") if not getattr(settings, key)), None)
        return ProofTerms(
            answer_format=form,
            answers_waived=f'{entry} has answers = "unchecked".' if settings.answers == "unchecked" else "",
            gpu_use_waived=f'{entry} has gpu_use = "unchecked".' if settings.gpu_use == "unchecked" else "",
            accuracy_unscored=f"{entry} has no `{lacking}` command" if lacking else "",
            has_accuracy_mode=bool(settings.accuracy),
            accuracy_is_judged=bool(settings.verify),
        )

    def predict(self, model: str, scenario: str, gpu: Gpu, available: int) -> Prediction:
        needed = self.settings.gpu_count
        if scenario not in self._models[model].scenarios:
            return Prediction(
                "unsupported", f"MLPerf has no {scenario} scenario for {model}", needed, not_offered=True
            )
        if needed > available:
            return Prediction(
                "unsupported", f"needs {needed} GPUs; there is {available} x {gpu.name}", needed
            )
        return Prediction("untested", f"{self.name} has no gates, so only a run can tell", needed)

    def versions(self) -> dict[str, str]:
        return self._containers.versions()

    def needs(self, cell: Cell) -> Needs:
        artifacts = [
            Artifact(
                path, f"listed under `artifacts` of {self.name}", "Fetch it again, or correct the lab file."
            )
            for path in self.settings.artifacts
        ]
        # Only the first command must exist beforehand: a build may well make the harness.
        program = (self.settings.build or self.settings.run)[0]
        if self.settings.uses_container or "{" in program or "PATH" in self.settings.env:
            return Needs(artifacts=artifacts)
        return Needs(artifacts=artifacts, programs=[str(self._cwd / program) if "/" in program else program])

    def check(self, cell: Cell | None) -> Sequence[Finding]:
        findings = self._containers.check(needs_gpu=bool(cell and not cell.gpu.is_cpu))
        for path in (self._cwd, *self.settings.inputs):
            if not path.exists():
                fix = f"Correct `{'cwd' if path == self._cwd else 'inputs'}` in [impl.{self.name}]."
                findings.append(Finding("error", "missing-artifact", f"{path} does not exist.", fix))
        if (stray := self._cwd / "audit.config").exists():
            message = f"LoadGen will take its settings from {stray}, in place of ours."
            findings.append(Finding("warning", "bad-config", message, "Remove it."))
        return findings

    def default_timeout(self, cell: Cell, stage: Stage) -> float:
        chosen = {"build": self.settings.build_timeout, "harness": self.settings.run_timeout}.get(stage)
        return chosen or super().default_timeout(cell, stage)

    def default_batch_size(self, cell: Cell) -> int | None:
        return self._batch_size

    def chosen_batch_size(self, cell: Cell) -> int | None:
        return cell.batch_size or self._batch_size

    def server_qps(self, cell: Cell) -> float:
        return self.settings.server_qps

    def engine_key(self, cell: Cell) -> Mapping[str, str]:
        # A build that is not told the scenario cannot depend on it, so the scenarios share its engine.
        told = {name: value for name, value in self._cell_values(cell).items() if name in self._build_uses}
        return {
            "settings": repr(self.settings),
            "cwd": str(self._cwd),
            **told,
            **self._inputs(cell),
            **self.versions(),
        }

    def caches_engines(self, cell: Cell) -> bool:
        return self.settings.cache

    def build(self, job: Job) -> Sequence[Path]:
        self._run(job, self.settings.build or [], log_dir=job.work_dir)
        return [job.engine_dir]

    def harness(self, job: Job) -> Path:
        return self._run_loadgen(job, self.settings.run)

    def accuracy_mode(self, job: Job) -> Path:
        return self._run_loadgen(job, self.settings.accuracy or [])

    def accuracy(self, job: Job) -> Path:
        log_dir = self.accuracy_mode(job)
        # Without a log there is nothing to score, and the runner says what is missing.
        found = (logs.find_file(folder, logs.ACCURACY) for folder in logs.result_folders(log_dir))
        if self.settings.verify and (log := next(found, None)):
            self._verify(job, self.settings.verify, log)
        elif not self.settings.verify:
            job.notes.append("The answers were not scored: the entry has no `verify` command.")
        return log_dir

    def close(self) -> None:
        self._containers.close()

    def _run_loadgen(self, job: Job, template: Sequence[str]) -> Path:
        log_dir, user_conf = job.work_dir / "loadgen", job.work_dir / "user.conf"
        log_dir.mkdir()
        user_conf.write_text(job.load.user_conf(loaded_samples=self.settings.loaded_samples))
        self._run(job, template, log_dir=log_dir, user_conf=user_conf, queries=job.load.queries)
        return log_dir

    def _verify(self, job: Job, template: Sequence[str], log: Path) -> None:
        """Its exit status decides. MLCommons' scripts always give 0, so scores that it prints count too."""
        start = job.log.path.stat().st_size
        more = {"user_conf": job.work_dir / "user.conf", "queries": job.load.queries}
        try:
            self._run(job, template, log_dir=log.parent, accuracy_log=log, **more)
        except StageFailure as failure:
            if failure.exit_status is None:
                raise
            raise StageFailure(
                f"`verify` did not accept the answers: {failure.reason}",
                otherwise="accuracy",
                exit_status=failure.exit_status,
            ) from None
        model = job.cell.model
        scores = printed_scores(job.log.path, start, model)
        job.notes.append("`verify` accepted the answers.")
        job.notes += require_marks(scores, model, high_accuracy=False, scenario=job.cell.scenario)

    def _inputs(self, cell: Cell) -> dict[str, str]:
        argv = tuple(fill(self.settings.build or [], self._cell_values(cell)))
        if argv not in self._fingerprints:
            declared = [*self.settings.inputs, *self.settings.artifacts]
            self._fingerprints[argv] = fingerprint_inputs(argv, declared, self._cwd)
        return self._fingerprints[argv]

    def _cell_values(self, cell: Cell) -> dict[str, str]:
        return {
            "model": cell.model,
            "loadgen_model": self._models[cell.model].loadgen_name_in(cell.scenario),
            "scenario": loadgen_scenario(cell.scenario),
            "gpu": cell.gpu.slug,
            "gpu_count": str(cell.gpu_count),
            "device": "cpu" if cell.gpu.is_cpu else "cuda",
            "batch_size": str(cell.batch_size or self._batch_size),
        }

    def _run(self, job: Job, template: Sequence[str], **more: object) -> None:
        values = {**self._cell_values(job.cell), "engine_dir": job.engine_dir, **more}
        folders = (self._cwd, job.run_dir, *([job.engine_root] if self.settings.build else []))
        executor = self._containers.executor(
            gpu_uuids=[device.uuid for device in job.devices], mounts=[Mount(path) for path in folders]
        )
        job.run(
            Command(fill(template, values), self._cwd, fill_variables(self.settings.env, values)), executor
        )
