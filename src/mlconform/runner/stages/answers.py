"""Answers: those that the harness stage logged are sound. No second run is needed."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

from mlconform.errors import StageFailure
from mlconform.implementations.job import Job
from mlconform.loadgen.logs import ACCURACY
from mlconform.records import CellRecord, Proof, StageRecord
from mlconform.runner.stages.definition import StageDefinition
from mlconform.runner.state import RunState
from mlconform.runner.work import CellWork, LoadgenResult

NAME = "answers"
_AGREEMENT = "scenarios"  # The name of the proof that a cell breaks by disagreeing with the others.

_FIX = (
    "Check the weights and precision, and that each query gets its own result, copied to the host before "
    'QuerySamplesComplete. A `command` entry can state the type of its answers, as in answers = "int64".'
)
_ONE_CLASS = " If the data set's first samples are all of one class, shuffle it."


def _run(work: CellWork) -> StageRecord:
    if reason := work.terms.answers_waived or _why_not_logged(work, work.results["harness"]):
        return StageRecord(status="unsupported", reason=reason, proofs=[Proof(NAME, "unproven", reason)])
    return work.as_job("answers", partial(_judge, work), timed_as="harness")


def _why_not_logged(work: CellWork, result: LoadgenResult) -> str:
    if result.detail.number("effective_accuracy_log_sampling_target"):
        return ""
    if not result.load.logged_answers:
        return "the harness ran before the answers stage was asked for."
    return work.terms.settings_out_of_reach or (
        "LoadGen did not log them. Either the harness does not pass all of our settings on, or its LoadGen "
        "is one from 4.1.30 to 5.0.5, which ignore accuracy_log_sampling_target."
    )


def _judge(work: CellWork, job: Job) -> None:
    from mlconform.answers import digests, judgement, scenarios  # Planning does not need their NumPy.

    result, form = work.results["harness"], work.answer_format
    job.log.note(f"Judging the answers in {result.folder.relative_to(job.run_dir) / ACCURACY}")
    found = judgement.judge(result.folder, result.detail, result.load.issued_samples, form)
    flaw, summary = found.flaw, judgement.summary(found, form)
    if flaw is None:
        total = result.detail.number("qsl_reported_total_count")
        work.record.answers = digests.digest_of(found.sketches, form, (total, work.terms.answers_depend_on))
        flaw, agreeing = scenarios.add(
            work.bench.state.subfolder(NAME), work.record, form, found.sketches, total
        )
        summary += f" They agree with those in {' and '.join(agreeing)}." if agreeing else ""
        if flaw:
            work.prove(Proof(_AGREEMENT, "broken", f"{flaw.observed}.", flaw.wanted))
            _rerun_with_all_scenarios(work.record)
    if flaw:
        work.prove(Proof(NAME, "broken", f"{flaw.observed}.", flaw.wanted))
        raise StageFailure(str(flaw), category="accuracy", fix=_FIX + _ONE_CLASS * (form.kind == "labels"))
    job.log.note(summary)
    work.prove(Proof(NAME, "held", summary, "well-formed answers that follow their samples"))
    is_scored = "accuracy" in work.record.stages and work.terms.accuracy_is_judged
    if not is_scored and (reason := judgement.why_repeats_show_nothing(found, form)):
        work.prove(Proof("repeats", "unproven", reason))


def fail_the_outvoted(cells: Sequence[CellRecord], state: RunState) -> Iterator[CellRecord]:
    """At the end of a run: fails this stage in cells that passed it before the other scenarios had run."""
    if not state.subfolder(NAME).is_dir():
        return
    from mlconform.answers import scenarios

    flaws = dict(scenarios.outvoted(state.subfolder(NAME)))
    for cell in cells:
        if (flaw := flaws.get(cell.id)) and (result := cell.stages.get(NAME)) and result.status == "pass":
            result.status, result.category, result.reason, result.fix = "fail", "accuracy", str(flaw), _FIX
            result.proofs = [
                Proof(name, "broken", f"{flaw.observed}.", flaw.wanted) for name in (NAME, _AGREEMENT)
            ]
            _rerun_with_all_scenarios(cell)
            yield cell


def witnesses(cells: Sequence[CellRecord]) -> list[CellRecord]:
    """The cells that must run again with one that disagreed with them. Alone it would pass."""
    return passes_beside(_AGREEMENT, cells, lambda c: (c.impl, c.model, c.gpu, c.card, c.label))


def passes_beside(
    proof: str, cells: Sequence[CellRecord], group: Callable[[CellRecord], Hashable]
) -> list[CellRecord]:
    """The passing cells of each group in which a cell broke that proof of this stage."""
    disputed = {
        group(cell)
        for cell in cells
        if NAME in cell.stages and any(each.name == proof for each in cell.stages[NAME].proofs)
    }
    return [cell for cell in cells if cell.status == "pass" and group(cell) in disputed]


def _rerun_with_all_scenarios(cell: CellRecord) -> None:
    """A disagreement shows only beside the other scenarios."""
    cell.rerun = cell.rerun.replace(f"{cell.model} and {cell.scenario.lower()}", cell.model, 1)


STAGE = StageDefinition(
    "answers",
    _run,
    needs=("preflight", "build", "harness"),
    takes_gpu=False,
    retry_from="harness",
    is_added=lambda impl, cell: True,
    timed_as="harness",
    part_of="harness",
)
