"""Accuracy: in LoadGen's accuracy mode, the answers are right. The kind knows what right is."""

from functools import partial

from msgspec.structs import replace

from mlconform.implementations.job import Job
from mlconform.runner.loadgen_run import run_loadgen
from mlconform.runner.stages.definition import StageDefinition
from mlconform.runner.work import CellWork


def _score(work: CellWork, job: Job) -> None:
    if reason := work.terms.accuracy_mode_avoided:
        job.notes.append(f"The answers are those of a performance run: {reason}.")
        job.load = replace(job.load, logged_answers=work.answer_format.most_logged)
    else:
        job.load = replace(job.load, mode="AccuracyOnly")
    result = run_loadgen(work, job, work.impl.accuracy)
    work.impl.judge_accuracy(job, result.folder)
    work.results["accuracy"] = result


STAGE = StageDefinition(
    "accuracy",
    lambda work: work.as_job("accuracy", partial(_score, work)),
    needs=("preflight", "build"),
    retry_from="accuracy",
)
