"""Probe: one kind of arithmetic runs on the card and gives the right numbers."""

from mlconform.implementations.job import Job
from mlconform.records import StageRecord
from mlconform.runner.stages.definition import StageDefinition
from mlconform.runner.work import CellWork


def _run(work: CellWork) -> StageRecord:
    def probe(job: Job) -> None:
        with work.on_the_gpu(job):
            work.impl.probe(job)

    return work.as_job("probe", probe)


STAGE = StageDefinition("probe", _run, needs=("preflight", "build"), retry_from="probe")
