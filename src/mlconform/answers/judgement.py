"""The verdict on the answers that one run logged."""

from pathlib import Path

from mlconform.answers import agreement, sketches
from mlconform.answers.form import Flaw
from mlconform.answers.sketches import Reading
from mlconform.catalog.schema import AnswerFormat
from mlconform.errors import InputError
from mlconform.loadgen import logs


def read(folder: Path, form: AnswerFormat, only: set[int] | None = None) -> Reading:
    """Checks each answer by itself."""
    try:
        if (path := logs.find_file(folder, logs.ACCURACY)) is None:
            raise InputError(f"There is no {logs.ACCURACY}")
        return sketches.read(logs.logged_answers(path), form, only)
    except InputError as error:
        return Reading(form.types[0], flaw=Flaw(str(error).rstrip("."), "the whole log, as LoadGen wrote it"))


def judge(folder: Path, detail: logs.Detail, issued: int, form: AnswerFormat) -> Reading:
    """Of a performance run that issued so many samples."""
    found = read(folder, form)
    target = detail.number("effective_accuracy_log_sampling_target") or 0
    # LoadGen logs each answer with a chance of the target over the count that it expects.
    is_whole = len(found.sketches) == issued if target >= issued else bool(found.sketches)
    if found.flaw is None and not is_whole:
        observed = f"{logs.ACCURACY} holds {len(found.sketches)} answers"
        found.flaw = Flaw(observed, f"one for each of the {issued} samples that were issued")
    found.flaw = found.flaw or next(agreement.flaws_within(found.sketches, form), None)
    return found


def summary(found: Reading, form: AnswerFormat) -> str:
    samples, pairs = len({sketch.sample for sketch in found.sketches}), agreement.repeats_in(found.sketches)
    alike = "begin alike" if form.kind == "tokens" and agreement.unequal(pairs) else "agree"
    repeats = "" if why_repeats_show_nothing(found, form) else f"; the repeats {alike}"
    varied = "differ by sample" if samples >= form.distinct else "are too few to differ by sample"
    return (
        f"{len(found.sketches)} answer(s) to {samples} sample(s) are well-formed {found.number_type} and "
        f"{varied}{repeats}."
    )


def why_repeats_show_nothing(found: Reading, form: AnswerFormat) -> str:
    """Where they do not, random answers would have passed."""
    if not (pairs := agreement.repeats_in(found.sketches)):
        return "no sample came twice. With 8 queries, and no `loaded_samples`, each does."
    if agreement.differ_beyond_judging(pairs, form):
        return "a sample got different answers, and nothing says how far this model's may differ."
    may_be_a_near_tie = form.repeats == "mostly" or form.kind == "labels"
    if may_be_a_near_tie and agreement.unequal(pairs) and len({pair.first.sample for pair in pairs}) == 1:
        return "only one sample came twice, and its answers differ, as a near-tie may make them."
    return ""
