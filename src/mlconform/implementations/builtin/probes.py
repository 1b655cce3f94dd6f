"""The `probes` kind: one cell for each kind of arithmetic that the gates make claims about."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mlconform.catalog import gates
from mlconform.errors import StageFailure
from mlconform.implementations.builtin.base import WorkloadProgram, device_kind
from mlconform.implementations.job import Cell, Job
from mlconform.records import PROBE_SCENARIO, Gpu, Prediction, Stage
from mlconform.workloads import contract
from mlconform.workloads.registry import PROBES


class Probes(WorkloadProgram):
    kind = "probes"

    def offers(self) -> Mapping[str, Sequence[str]]:
        return dict.fromkeys(PROBES, (PROBE_SCENARIO,))

    def stages(self, cell: Cell) -> Sequence[Stage]:
        return ("probe",)

    def predict(self, model: str, scenario: str, gpu: Gpu, available: int) -> Prediction:
        return gates.predict(self.kind, model, scenario, gpu, available)

    def default_timeout(self, cell: Cell, stage: Stage) -> float:
        return 300.0

    def probe(self, job: Job) -> None:
        # A probe has no preflight stage to say what is missing.
        for finding in self.check(job.cell):
            raise StageFailure(finding.message, category=finding.category, fix=finding.fix)
        request = contract.Probe(name=job.cell.model, device=device_kind(job.cell))
        self.launcher.run(job, request, keeping=self.kind)

    def harness(self, job: Job) -> Path:
        raise StageFailure("A probe has no harness", category="bad-config")
