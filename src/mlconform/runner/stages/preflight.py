"""Preflight: the files, configs and host are as the cell needs them."""

from mlconform import preflight
from mlconform.errors import StageFailure
from mlconform.implementations.job import Job
from mlconform.redaction import redact
from mlconform.runner.stages.definition import StageDefinition
from mlconform.runner.work import CellWork


def _check(work: CellWork, job: Job) -> None:
    request = work.bench.request
    host = preflight.HostFacts(
        cuda=request.inventory.cuda,
        driver=request.inventory.driver,
        engine_cache=request.engine_cache,
        run_dir=request.run_dir,
    )
    findings = preflight.check_cell(work.impl, work.cell, host, on_progress=job.on_tick)
    for finding in findings:
        job.log.note(f"{finding.severity} ({finding.category}): {finding.message} Fix: {finding.fix}")
    job.log.note(f"{len(findings)} finding(s)")
    errors = [f for f in findings if f.severity == "error" and not request.options.ignore_preflight]
    work.doubts = [f for f in findings if f not in errors]
    work.record.warnings += [redact(f"{f.message} {f.fix}") for f in work.doubts]
    if errors:
        job.notes += [f"Also: {finding.message} {finding.fix}" for finding in errors[1:]]
        raise StageFailure(errors[0].message, category=errors[0].category, fix=errors[0].fix)


# It only reads files, so another try would find the same.
STAGE = StageDefinition(
    "preflight", lambda work: work.as_job("preflight", lambda job: _check(work, job)), takes_gpu=False
)
