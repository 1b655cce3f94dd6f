"""Judges the answers in LoadGen's accuracy log against the reference."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from mlconform.errors import StageFailure
from mlconform.workloads import contract
from mlconform.workloads.reference import Reference
from mlconform.workloads.sut import Answer
from mlconform.workloads.traits import Described, Traits

# The relative error of a row. Each is several times what sound engines show, and far below a wrong answer's.
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 8e-2}
# Trained transformers have a few huge activations, and round about three times worse than seeded ones.
TRAINED_ALLOWANCE = 3.0
# A near-tie between two logits can be off by several times the error that logits have on average.
TIE_ALLOWANCE = 4.0
# A near-tie in a router sends a token to another expert. That spoils single rows, and only so far.
_WORST_REROUTED_ERROR = 0.9


class _LogEntry(msgspec.Struct):
    qsl_idx: int
    data: str


class Comparison(NamedTuple):
    sample: int  # Which of the distinct samples.
    given: Answer
    wanted: Answer
    shortfall: Answer  # For each row, how far its token's logit was below the best. Zero without tokens.

    def errors(self) -> Answer:
        distance = np.linalg.norm(self.given.astype(np.float64) - self.wanted, axis=1)
        relative = distance / np.linalg.norm(self.wanted.astype(np.float64), axis=1)
        errors: Answer = np.maximum(relative, self.shortfall / TIE_ALLOWANCE)
        return errors


def check(workload: Described, request: contract.Serve, folder: Path) -> str:
    """A note with the measured error. Raises `StageFailure` unless every answer is right."""
    reference = Reference(workload, Path(request.engine_dir, contract.REFERENCE_FILE))
    traits = workload.traits
    comparisons = [
        _compare(traits, reference, index, answer)
        for index, answer in read_answers(folder / contract.LOADGEN_FOLDER, request.samples)
    ]
    tolerance = TOLERANCES[workload.recipe.precision] * traits.error_growth
    if workload.checkpoint:
        tolerance *= TRAINED_ALLOWANCE
    error = judge(comparisons, tolerance, routed=traits.routes_tokens)
    reference.keep()
    origin = "computed now" if reference.computed else "kept from an earlier stage"
    return (
        f"Relative error {error:.1e} against eager {reference.precision}, within {tolerance:.1e}, "
        f"over {len(comparisons)} answers. The reference was {origin}."
    )


def read_answers(log_dir: Path, samples: int) -> list[tuple[int, Answer]]:
    log = msgspec.json.decode((log_dir / "mlperf_log_accuracy.json").read_bytes(), type=list[_LogEntry])
    if unanswered := set(range(samples)) - {entry.qsl_idx for entry in log if entry.data}:
        raise _wrong(f"{len(unanswered)} of {samples} samples have no answer in LoadGen's accuracy log.")
    return [(entry.qsl_idx, np.frombuffer(bytes.fromhex(entry.data), np.float32)) for entry in log]


def _compare(traits: Traits, reference: Reference, index: int, answer: Answer) -> Comparison:
    if not np.isfinite(answer).all():
        raise _wrong(
            f"The answer to sample {index} holds NaN or infinity.",
            "Try --rebuild. If real weights overflow in fp16, use --precision=bf16.",
        )
    sample, rows = index % traits.distinct_samples, answer.reshape(traits.answer_rows, -1)
    if traits.generates_tokens:
        wanted = reference.answer(sample, rows[:, 0])
        return Comparison(sample, rows[:, 1:], wanted[:, 1:], wanted[:, 0])
    return Comparison(sample, rows, reference.answer(sample, rows[:0, 0]), np.zeros(len(rows), np.float32))


def judge(comparisons: Sequence[Comparison], tolerance: float, *, routed: bool = False) -> float:
    """The largest error, or where tokens are `routed` the median, if it is allowed."""
    references = {comparison.sample: comparison.wanted for comparison in comparisons}
    if not all(np.isfinite(c.wanted).all() and c.wanted.any(axis=1).all() for c in comparisons):
        raise _wrong("The reference itself gives NaN, infinity or zeros, so it can judge nothing.")
    errors = np.array([comparison.errors() for comparison in comparisons])
    error = float(np.median(errors) if routed else errors.max())
    for measured, limit in ((error, tolerance), (errors.max(), _WORST_REROUTED_ERROR)):
        if not measured <= limit:
            raise _wrong(
                f"The engine's answers differ from the eager reference: relative error {measured:.1e}, "
                f"where {limit:.1e} is allowed."
            )
    # Where samples have much in common, an engine that ignores its input could stay within the tolerance.
    for comparison in comparisons:
        own = np.linalg.norm(comparison.given - comparison.wanted)
        for sample, other in references.items():
            if sample != comparison.sample and not 2 * own < np.linalg.norm(comparison.given - other):
                raise _wrong(
                    f"The answer to sample {comparison.sample} cannot be told from the right one for "
                    f"sample {sample}, so it does not depend on the input."
                )
    return error


def _wrong(reason: str, fix: str = "") -> StageFailure:
    usual_fix = "Try --rebuild. If it fails again, run --impl=probes to test the card's arithmetic."
    return StageFailure(reason, category="accuracy", fix=fix or usual_fix)
