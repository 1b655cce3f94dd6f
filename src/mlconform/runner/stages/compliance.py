"""Compliance: small-run versions of MLPerf's TEST01 and TEST04, for the models that it asks them of."""

from typing import Any

from msgspec.structs import replace

from mlconform.catalog.models import all_models
from mlconform.errors import StageFailure
from mlconform.implementations.job import Cell, Job
from mlconform.implementations.protocol import Implementation
from mlconform.loadgen import caching
from mlconform.loadgen.audits import NOT_COMPLIANCE
from mlconform.loadgen.logs import Detail
from mlconform.loadgen.settings import Load, new_stamp
from mlconform.records import Proof, StageRecord
from mlconform.runner.loadgen_run import further_run, run_loadgen
from mlconform.runner.stages.definition import StageDefinition
from mlconform.runner.work import CellWork, LoadgenResult

_LARGEST_DATA_SET_RUN_WHOLE = 1024
_FIXES = {
    "TEST01": "Have the harness do the same work in performance mode as in accuracy mode.",
    "TEST04": "Turn off the harness's cache of results: MLPerf wants every query computed.",
}


def audits_for(cell: Cell) -> tuple[str, ...]:
    model = all_models().get(cell.model)
    return model.audits if model else ()


def _is_added(impl: Implementation[Any], cell: Cell) -> bool:
    return impl.options.compliance and bool(audits_for(cell))


def _run(work: CellWork) -> StageRecord:
    def audit(job: Job) -> None:
        job.notes.append(NOT_COMPLIANCE)
        for name in audits_for(work.cell):
            work.prove(proof := {"TEST01": _test01, "TEST04": _test04}[name](work, job))
            job.log.note(f"{name}: {proof.status}: {proof.observed}")
        if broken := [proof for proof in work.proofs if proof.status == "broken"]:
            raise StageFailure(
                " ".join(
                    f"{each.name}: {each.observed.rstrip('.')}; wanted {each.wanted}." for each in broken
                ),
                category="invalid-run",
                fix=" ".join(_FIXES[each.name] for each in broken),
            )

    result = work.as_job("compliance", audit, timed_as="harness")
    audited = [proof for proof in result.proofs if proof.name in _FIXES]
    if result.status == "pass" and all(proof.status == "unproven" for proof in audited):
        result.status = "unsupported"
        result.reason = " ".join(f"{proof.name}: {proof.observed}" for proof in audited)
    return result


def _test01(work: CellWork, job: Job) -> Proof:
    """The performance run's answers are those of an accuracy run."""
    from mlconform.answers import agreement, judgement  # They import NumPy, which planning does not need.

    if work.record.stages["answers"].status != "pass":
        return Proof("TEST01", "unproven", "it compares answers, and they were not checked.")
    if reason := work.terms.accuracy_mode_avoided:
        return Proof("TEST01", "unproven", f"it needs an accuracy run, and {reason}.")
    performance, form = work.results["harness"], work.answer_format
    if (accuracy := work.results.get("accuracy")) is None:
        if reason := _why_no_accuracy_run(work, performance):
            return Proof("TEST01", "unproven", reason)
        # With one more, the samples have other places in a batch, so answers that change places show.
        samples = min(performance.load.held_samples + 1, _data_set_size(performance))
        load = replace(work.load(), mode="AccuracyOnly", samples=samples)
        accuracy = run_loadgen(work, further_run(job, "TEST01", load), work.impl.accuracy_mode)
    timed = judgement.read(performance.folder, form).sketches
    untimed = judgement.read(accuracy.folder, form, only={sketch.sample for sketch in timed})
    names = ("in accuracy mode", "in performance mode")
    flaws = agreement.flaws_between(untimed.sketches, timed, form, names, one_engine=True)
    if flaw := untimed.flaw or next(flaws, None):
        where = "In accuracy mode: " if untimed.flaw else ""
        return Proof("TEST01", "broken", f"{where}{flaw.observed}.", flaw.wanted)
    if not untimed.sketches:
        return Proof("TEST01", "unproven", "the two runs had no sample in common.")
    if agreement.differ_beyond_judging(agreement.pairs_between(untimed.sketches, timed), form):
        return Proof("TEST01", "unproven", "the answers differ, and nothing says how far this model's may.")
    observed = f"{len(untimed.sketches)} samples got the same answers in accuracy and performance mode."
    return Proof("TEST01", "held", observed, "the same answers in both modes")


def _why_no_accuracy_run(work: CellWork, performance: LoadgenResult) -> str:
    if not work.terms.has_accuracy_mode:
        if "accuracy" in work.record.deselected:
            return "it needs the accuracy stage, which was not selected."
        obstacle = work.terms.accuracy_unscored or "only --full-accuracy makes one"
        return f"it needs an accuracy run, and {obstacle}."
    can_be_bounded = "effective_accuracy_sample_count" in performance.detail.values
    if can_be_bounded or _data_set_size(performance) <= _LARGEST_DATA_SET_RUN_WHOLE:
        return ""
    return "before 6.0.6, LoadGen's accuracy mode runs the whole data set. Add --full-accuracy for that."


def _test04(work: CellWork, job: Job) -> Proof:
    """One repeated sample is answered no faster than different ones."""
    if reason := work.terms.settings_out_of_reach:
        return Proof("TEST04", "unproven", reason)
    batch_size = work.cell.batch_size or work.impl.default_batch_size(work.cell)
    load = caching.audit_load(work.load(), _data_set_size(work.results["harness"]), batch_size)
    if load is None:
        return Proof("TEST04", "unproven", "the data set has too few samples.")
    proof = _time_a_pair(work, job, load, "TEST04")
    # Other work on the host can slow one run down, but hardly the same one of two pairs.
    return _time_a_pair(work, job, load, "TEST04-again") if proof.status == "broken" else proof


def _time_a_pair(work: CellWork, job: Job, load: Load, name: str) -> Proof:
    def timed(variation: Load) -> Detail:
        run = further_run(job, f"{name}-{variation.issue}", replace(variation, stamp=new_stamp()))
        return run_loadgen(work, run, work.impl.harness).detail

    return caching.judge(timed(replace(load, issue="unique")), timed(replace(load, issue="same")))


def _data_set_size(result: LoadgenResult) -> int:
    return int(result.detail.number("qsl_reported_total_count") or 0)


STAGE = StageDefinition(
    "compliance",
    _run,
    needs=("preflight", "build", "harness", "answers"),
    retry_from="compliance",
    is_added=_is_added,
    timed_as="harness",
    part_of="harness",
    most_runs=5,
)
