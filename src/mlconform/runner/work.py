"""What the stages of one cell share, and the frame in which each try at a stage runs."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from mlconform.catalog.models import all_models
from mlconform.catalog.schema import AnswerFormat
from mlconform.errors import StageFailure
from mlconform.execution.log import StageLog
from mlconform.hardware import usage
from mlconform.hardware.processes import count_oom_kills, nobody
from mlconform.implementations.job import Cell, Job
from mlconform.implementations.protocol import Implementation, ProofTerms
from mlconform.loadgen.logs import Detail
from mlconform.loadgen.settings import Load, fewest_valid_queries, loadgen_scenario, new_stamp
from mlconform.records import (
    SCENARIOS,
    CellRecord,
    Circumstances,
    Finding,
    Proof,
    Scenario,
    Stage,
    StageRecord,
)
from mlconform.redaction import redact
from mlconform.runner.bench import Bench
from mlconform.runner.engines import CellEngine
from mlconform.runner.failures import record_failure
from mlconform.runner.leftovers import mask_secrets_in
from mlconform.runner.reservation import Reservation

_SCENARIO_BY_NAME: dict[str, Scenario] = {scenario: scenario for scenario in SCENARIOS}
_CPU_FALLBACK_FIX = (
    "Install the framework's CUDA build, and check that nothing changes CUDA_VISIBLE_DEVICES or chooses "
    "the CPU. A cell with several GPUs must use each. For a run on the CPU, use --gpu=cpu."
)


@dataclass(frozen=True)
class LoadgenResult:
    folder: Path
    load: Load
    detail: Detail


@dataclass
class CellWork:
    """One cell at one batch size."""

    impl: Implementation[Any]
    cell: Cell
    bench: Bench
    record: CellRecord
    reservation: Reservation | None = None
    engine: CellEngine | None = None
    results: dict[Stage, LoadgenResult] = field(default_factory=dict)  # Of the stages that passed.
    proofs: list[Proof] = field(default_factory=list)  # Of the try that is under way.
    will_retry: bool = False  # Whether that try, if it fails, will be followed by another.
    doubts: list[Finding] = field(default_factory=list)  # What preflight found and let pass.

    @cached_property
    def terms(self) -> ProofTerms:
        return self.impl.proof_terms(self.cell)

    @cached_property
    def answer_format(self) -> AnswerFormat:
        model = all_models().get(self.cell.model)
        return self.terms.answer_format or (model.answers if model else AnswerFormat())

    def timeout(self, stage: Stage) -> float:
        return self.bench.request.options.stage_timeout or self.impl.default_timeout(self.cell, stage)

    def release_engine(self) -> None:
        if self.engine:
            self.engine.release()

    def load(self, *, strict_latency: bool = False) -> Load:
        """The cell's small run, with a new stamp."""
        scenario = _SCENARIO_BY_NAME.get(self.cell.scenario, "Offline")  # A probe has none.
        model = all_models().get(self.cell.model)
        bounds = model.bounds(scenario) if model and loadgen_scenario(scenario) == "Server" else None
        queries = self.impl.options.queries or self.impl.default_queries(self.cell)
        if strict_latency:
            queries = max(queries, fewest_valid_queries(scenario, model.percentile if model else None))
        return Load(
            scenario=scenario,
            queries=queries,
            server_qps=self.impl.server_qps(self.cell),
            latency_ms=bounds.latency_ms if bounds else None,
            ttft_ms=bounds.ttft_ms if bounds else None,
            tpot_ms=bounds.tpot_ms if bounds else None,
            strict_latency=strict_latency,
            stamp=new_stamp(),
        )

    def as_job(
        self, stage: Stage, step: Callable[[Job], object], *, timed_as: Stage | None = None
    ) -> StageRecord:
        """Runs `step` with a folder, a log and a deadline. The stage passes unless it raises."""
        request = self.bench.request
        work_dir = self.bench.new_work_dir(self.record.id, stage)
        show = self.bench.progress(f"{self.record.id} {stage}")
        self.proofs, known_faults = [], self.terms.known_faults

        def tick(last_line: str) -> None:
            show(last_line)
            if self.reservation:
                self.reservation.require_cards()

        with closing(StageLog(work_dir / "output.log")) as log:
            log_name = str(log.path.relative_to(request.run_dir))
            # A run that is killed now still points at what this stage had printed.
            self.record.stages[stage] = StageRecord(status="not-run", log=log_name)
            self.bench.record(self.record, durable=False)
            job = Job(
                cell=self.cell,
                devices=self.reservation.devices if self.reservation else (),
                load=self.load(),
                run_dir=request.run_dir,
                work_dir=work_dir,
                engine_dir=work_dir,
                engine_root=request.engine_cache,
                log=log,
                timeout=self.timeout(timed_as or stage),
                on_tick=tick,
            )
            oom_kills = count_oom_kills()
            try:
                step(job)
                result = StageRecord(status="pass")
            except Exception as error:
                known = Circumstances(
                    stage=stage,
                    gpu=self.cell.gpu,
                    warnings=tuple(self.doubts),
                    host_ran_out=count_oom_kills() > oom_kills,
                )
                result = record_failure(error, log, self.bench.lab.signatures, known)
                for fault in known_faults:
                    if re.search(fault.sign, result.reason):
                        result.reason, result.fix = f"{result.reason} {fault.cause}", fault.fix
            finally:
                mask_secrets_in(work_dir, already_masked=log.path)
                self.bench.state.set_activity(None)
        result.seconds = round(time.monotonic() - job.started, 3)
        result.seconds_ahead = round(job.seconds_ahead, 3)
        result.log = log_name
        result.notes = [redact(note) for note in dict.fromkeys(job.notes)]
        result.proofs = self.proofs
        self.record.warnings += map(redact, job.warnings)
        return result

    def prove(self, proof: Proof) -> None:
        """Of several runs' proofs of one thing, the weakest stands."""
        proof = Proof(proof.name, proof.status, redact(proof.observed), proof.wanted)
        earlier = next((each for each in self.proofs if each.name == proof.name), None)
        if earlier is None:
            self.proofs.append(proof)
        elif proof.status != "held":
            self.proofs[self.proofs.index(earlier)] = proof

    @contextmanager
    def on_the_gpu(self, job: Job) -> Iterator[None]:
        """Fails a block that ends well, if the cell's processes did not use its cards meanwhile."""
        if not job.devices or self.terms.gpu_use_waived:
            yield
            if job.devices:
                self.prove(Proof(usage.NAME, "unproven", self.terms.gpu_use_waived))
            return
        with usage.UsageWatch(
            job.devices,
            job.owners,
            shared=self.bench.request.options.share_gpu,
            is_resident=self.impl.is_resident if self.impl.keeps_running else nobody,
            least_mib=self.terms.least_gpu_mib,
        ) as watch:
            yield
        proof = watch.proof()
        assert self.reservation
        if not job.reuses_process:
            self.reservation.first_gpu_proof = proof
        elif (
            proof.status == "broken"
            and (first := self.reservation.first_gpu_proof)
            and first.status == "unproven"
        ):
            proof = first  # NVML could not name the process when it came, so now it looks like a stranger.
        self.prove(proof)
        if proof.status == "broken":
            reason = f"The work was not done on the cell's GPU: {proof.observed}"
            raise StageFailure(reason, category="cpu-fallback", fix=_CPU_FALLBACK_FIX)
