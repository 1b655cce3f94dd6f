"""The `mlc` kind: which cells it has, and what it tells the runner about them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from mlconform.catalog import gates
from mlconform.implementations.job import Cell, Job
from mlconform.implementations.mlc.accuracy import require_accuracy
from mlconform.implementations.mlc.arguments import framework_of
from mlconform.implementations.mlc.checks import Checks
from mlconform.implementations.mlc.installed import Installed
from mlconform.implementations.mlc.names import MODELS, NEW_LAYOUT, RESTORED
from mlconform.implementations.mlc.program import Program
from mlconform.implementations.mlc.settings import MlcSettings, check_settings
from mlconform.implementations.mlc.stages import MlcStages
from mlconform.implementations.nvidia.results import require_generated_tokens
from mlconform.implementations.protocol import Implementation, Needs, ProofTerms
from mlconform.options import RunOptions
from mlconform.records import Finding, Gpu, Prediction, Stage


class Mlc(Implementation[MlcSettings]):
    kind = "mlc"
    settings_type = MlcSettings

    def __init__(self, name: str, settings: MlcSettings, options: RunOptions, folder: Path) -> None:
        super().__init__(name, settings, options, folder)
        check_settings(settings)
        self.needs_gpu = settings.is_nvidia  # One kind, two implementations.
        self._program = Program(settings)
        self._installed = Installed(settings, self._program.home)
        self._checks = Checks(self._program, self._installed)
        self._stages = MlcStages(self._program, self._installed)

    def offers(self) -> Mapping[str, Sequence[str]]:
        found = {}
        for name, model in MODELS.items():
            kind, release = self._gates_for(name)
            scenarios = [s for s in gates.offered(kind, release).get(name, ()) if s != "Interactive"]
            if scenarios and (model.nvidia or not self.settings.is_nvidia):
                found[name] = scenarios
        return found

    def stages(self, cell: Cell) -> Sequence[Stage]:
        usual: tuple[Stage, ...] = ("preflight", "build", "harness")
        return (*usual, "accuracy") if self.options.full_accuracy else usual

    def proof_terms(self, cell: Cell) -> ProofTerms:
        overwritten = "from v5.1, NVIDIA's code overwrites user.conf, and has no flag for these settings."
        return ProofTerms(settings_out_of_reach=overwritten if self.settings.release in NEW_LAYOUT else "")

    def predict(self, model: str, scenario: str, gpu: Gpu, available: int) -> Prediction:
        if (
            model not in MODELS
            or scenario == "Interactive"
            or (self.settings.is_nvidia and not MODELS[model].nvidia)
        ):
            return Prediction(
                "unsupported", f"mlcr has no {model} {scenario} for this implementation", not_offered=True
            )
        if self._installed.lacks_model(model):
            return Prediction(
                "unsupported", f"the installed MLC scripts have no {model}; newer ones may", not_offered=True
            )
        if model == "whisper" and not gpu.is_cpu:
            return Prediction("unsupported", "MLC runs the reference Whisper on the CPU, whatever the device")
        if model == "gptj" and self.settings.version_tag == "r5.1":
            return Prediction("unsupported", "MLC refuses GPT-J with version r5.1")
        kind, release = self._gates_for(model)
        answer = gates.predict(kind, model, scenario, gpu, available, release=release)
        if release != self.settings.release and answer.prediction != "unsupported":
            reason = f"NVIDIA's {self.settings.release} dropped {model}, and MLC patches it back in"
            return Prediction("untested", reason, answer.gpu_count)
        return answer

    def variant(self, cell: Cell) -> dict[str, str]:
        found = {
            "implementation": self.settings.implementation or "reference",
            "version": self._installed.version(),
            "release": self.settings.release,
            "framework": framework_of(self.settings, cell),
            "target": "99.9" if self.settings.high_accuracy and MODELS[cell.model].two_targets else None,
        }
        return {key: value for key, value in found.items() if value}

    def versions(self) -> dict[str, str]:
        found = {
            "version": self._installed.version(),
            "release": self.settings.release,
            # The script engine ships in mlcflow, so the scripts' commit alone does not say what ran.
            "mlcflow": self._program.mlcflow_version(),
            "scripts": self._installed.commit(),
        }
        return {key: value for key, value in found.items() if value}

    def side_effects(self) -> Sequence[str]:
        effects = [f"mlcr downloads code, models and data sets into {self._program.home}."]
        if self.settings.docker:
            rights = "privileged containers" if self.settings.privileged else "containers"
            effects.append(f"It builds Docker images, which are kept, and starts {rights}, which are not.")
        else:
            effects.append("It installs packages into its own Python, and may call sudo for a system tool.")
        if self.settings.is_nvidia:
            effects.append(
                "NVIDIA's code stops a running MPS daemon, and on Hopper and newer calls `sudo nvidia-smi` "
                "to change a GPU setting. MLC patches its copy of that code, and some installed packages."
            )
        return effects

    def needs(self, cell: Cell) -> Needs:
        return self._checks.needs(cell)

    def check(self, cell: Cell | None) -> Sequence[Finding]:
        return self._checks.check(cell)

    def exclusive_resource(self) -> str | None:
        return f"the MLC home {os.path.realpath(self._program.home)}"

    def default_batch_size(self, cell: Cell) -> int | None:
        if self.settings.is_nvidia:
            return self._installed.preset_batch_size(cell)
        return MODELS[cell.model].reference_batch

    def server_qps(self, cell: Cell) -> float:
        return float(MODELS[cell.model].server_qps)

    def engine_key(self, cell: Cell) -> Mapping[str, str]:
        key = dict(super().engine_key(cell))
        if not (self.settings.is_nvidia or self.settings.docker):
            del key["scenario"]  # The reference has no engine, and needs the same files in every scenario.
        return key

    def build(self, job: Job) -> Sequence[Path]:
        return self._stages.build(job)

    def harness(self, job: Job) -> Path:
        results = self._stages.run_loadgen(job, "harness")
        if self.settings.release in NEW_LAYOUT:
            require_generated_tokens(results, job.cell.model)
        return results

    def accuracy(self, job: Job) -> Path:
        results = self._stages.run_loadgen(job, "accuracy")
        job.notes.append(require_accuracy(results, job.cell.model, self.settings.high_accuracy))
        return results

    def close(self) -> None:
        self._stages.close()

    def _gates_for(self, model: str) -> tuple[str, str | None]:
        if not (release := self.settings.release):
            return "mlc-reference", None
        older, models = RESTORED.get(release, (release, ()))
        return "nvidia", older if model in models else release
