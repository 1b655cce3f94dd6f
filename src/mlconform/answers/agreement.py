"""Whether answers follow their samples: different for different ones, and the same for the same one.

Sound harnesses are not bit-exact. Numbers move with the batch, and a near-tie then changes a label, or a
token and all that follow it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mlconform.answers.digests import ROUNDING_SHARE
from mlconform.answers.form import Flaw, shown
from mlconform.answers.sketches import Sketch
from mlconform.catalog.schema import AnswerFormat

_MOST_SAMPLES_COMPARED = 64
# An answer is another sample's if it is this many times nearer to that one than to its own.
_NEARER_TO_BE_ANOTHERS = 10
# Short texts, such as "B" or "42", are rightly the answer to many questions.
_FEWEST_TOKENS_TO_BE_ANOTHERS = 8
# One scenario's code may put start tokens before an answer where another's does not.
_MOST_LEADING_TOKENS, _TOKENS_TO_ALIGN = 2, 3
# Samples are told apart if they differ by this many times more than repeats do. It takes many values to say.
_SIGNAL_OVER_NOISE, _FEWEST_VALUES_TO_MEASURE_NOISE = 1.5, 64


class Pair(NamedTuple):
    """Two answers to one sample."""

    first: Sketch
    second: Sketch


def repeats_in(sketches: Sequence[Sketch]) -> list[Pair]:
    firsts = first_answers(sketches)
    return [Pair(firsts[s.sample], s) for s in sketches if firsts.get(s.sample, s) is not s]


def pairs_between(earlier: Sequence[Sketch], later: Sequence[Sketch]) -> list[Pair]:
    firsts = first_answers(earlier)
    return [Pair(firsts[sketch.sample], sketch) for sketch in later if sketch.sample in firsts]


def unequal(pairs: Sequence[Pair]) -> list[Pair]:
    return [pair for pair in pairs if pair.first.digest != pair.second.digest]


def differ_beyond_judging(pairs: Sequence[Pair], form: AnswerFormat) -> bool:
    """Whether some differ, and nothing says how far they may. No flaw is then no agreement."""
    return bool(unequal(pairs)) and (form.repeats == "never" or form.kind == "bytes")


def first_answers(sketches: Sequence[Sketch]) -> dict[int, Sketch]:
    firsts: dict[int, Sketch] = {}
    for sketch in sketches:
        if len(firsts) < _MOST_SAMPLES_COMPARED:
            firsts.setdefault(sketch.sample, sketch)
    return firsts


def flaws_within(sketches: Sequence[Sketch], form: AnswerFormat) -> Iterator[Flaw]:
    """Among the answers of one run."""
    firsts, repeats = list(first_answers(sketches).values()), repeats_in(sketches)
    enough = len(firsts) >= form.distinct
    if enough and len({sketch.digest for sketch in sketches}) == 1:
        yield _constant(firsts, "the same answer")
    if len(blank := {sketch.sample: sketch for sketch in sketches if _is_blank(sketch, form)}) > 1:
        yield _constant(list(blank.values()), "nothing but zeros")
    yield from _disagreements(repeats, sketches, form, ("at first", "later"), one_engine=True)
    if enough and form.kind in ("numbers", "image") and firsts[0].length >= _FEWEST_VALUES_TO_MEASURE_NOISE:
        noise = max((_distance(*pair) for pair in repeats), default=0.0)
        if all(_distance(firsts[0], other) < _SIGNAL_OVER_NOISE * noise for other in firsts[1:]):
            yield _constant(firsts, "the same answer, but for noise")


def flaws_between(
    earlier: Sequence[Sketch],
    later: Sequence[Sketch],
    form: AnswerFormat,
    names: tuple[str, str],
    *,
    one_engine: bool = False,
) -> Iterator[Flaw]:
    """Between two runs, which `names` place: "in Offline"."""
    pairs = pairs_between(earlier, later)
    yield from _disagreements(pairs, [*earlier, *later], form, names, one_engine=one_engine)


def _is_blank(sketch: Sketch, form: AnswerFormat) -> bool:
    """As a buffer is that nothing was written to, or the tokens that NaN logits choose."""
    fewest = {"tokens": _FEWEST_TOKENS_TO_BE_ANOTHERS, "numbers": _FEWEST_VALUES_TO_MEASURE_NOISE}
    is_a_mask = form.types == ("uint8",)  # It may rightly be all background.
    return not is_a_mask and len(sketch.values) >= fewest.get(form.kind, math.inf) and not sketch.values.any()


def _constant(firsts: Sequence[Sketch], how: str) -> Flaw:
    samples = ", ".join(str(sample) for sample in sorted(sketch.sample for sketch in firsts)[:8])
    return Flaw(
        f"Samples {samples} all got {how}: {shown(firsts[0].values)}",
        "different answers for different samples",
    )


def _disagreements(
    pairs: Sequence[Pair],
    everything: Sequence[Sketch],
    form: AnswerFormat,
    names: tuple[str, str],
    *,
    one_engine: bool,
) -> Iterator[Flaw]:
    if form.repeats == "never":
        return
    differing = unequal(pairs)
    for pair in differing[:_MOST_SAMPLES_COMPARED]:
        if (owner := _true_owner(pair, everything, form)) is not None:
            observed = (
                f"{_describe(pair, names, form)}, and one of these is also the answer to sample {owner}"
            )
            yield Flaw(observed, "each sample's own answer, every time")
    if form.kind == "bytes":  # Nothing says how far two sound ones may differ.
        return
    lead = _shared_lead(everything) if form.kind == "tokens" else 0
    apart = [pair for pair in differing if _are_apart(pair, form, lead)]
    wrong, compared = {pair.first.sample for pair in apart}, {pair.first.sample for pair in pairs}
    most = len(wrong) >= 2 and 2 * len(wrong) > len(compared)
    near_ties = 1 if form.kind == "labels" else 0
    if most or (len(wrong) > near_ties and one_engine and form.repeats == "always"):
        observed = f"{_describe(apart[0], names, form)}; {len(wrong)} of {len(compared)} samples differ so"
        measure = {
            "labels": "the same label",
            "tokens": f"the same first {lead + 1} tokens" if lead else "the same first token",
        }
        yield Flaw(observed, measure.get(form.kind, f"the same answer, within {form.tolerance:.0%}"))


def _shared_lead(sketches: Sequence[Sketch]) -> int:
    """How many start tokens every answer begins with. They say nothing of its sample."""
    if len({sketch.sample for sketch in sketches}) < 2:
        return 0
    counts = range(_MOST_LEADING_TOKENS, 0, -1)
    return next((n for n in counts if len({sketch.values[:n].tobytes() for sketch in sketches}) == 1), 0)


def _are_apart(pair: Pair, form: AnswerFormat, lead: int) -> bool:
    if form.kind in ("labels", "tokens"):
        start = slice(lead, lead + _MOST_LEADING_TOKENS + _TOKENS_TO_ALIGN)
        first, second = (sketch.values[start].tolist() for sketch in pair)
        return first[:1] != second[:1] and not (_is_led_in(first, second) or _is_led_in(second, first))
    return _distance(*pair, same_length=form.kind != "boxes") > form.tolerance


def _is_led_in(longer: list[float], tokens: list[float]) -> bool:
    start = tokens[:_TOKENS_TO_ALIGN]
    places = range(1, _MOST_LEADING_TOKENS + 1)
    return len(start) == _TOKENS_TO_ALIGN and any(longer[n : n + len(start)] == start for n in places)


def _true_owner(pair: Pair, everything: Sequence[Sketch], form: AnswerFormat) -> int | None:
    """The other sample whose answer one of the pair is. No rounding does that, even once."""
    # Rows of logits differ by rounding, and the built-in samples that have them repeat their inputs.
    if form.token_rows or (form.kind == "labels" and form.repeats != "always"):
        return None
    near = 0.0
    if form.kind in ("numbers", "image", "boxes"):
        # A data set may hold one input twice, and rounding then rightly gives either sample either answer.
        if (apart := _distance(*pair, same_length=form.kind != "boxes")) <= form.tolerance * ROUNDING_SHARE:
            return None
        if form.kind != "boxes" and pair.first.length >= _FEWEST_VALUES_TO_MEASURE_NOISE:
            near = min(apart, form.tolerance) / _NEARER_TO_BE_ANOTHERS
    fewest = _FEWEST_TOKENS_TO_BE_ANOTHERS if form.kind == "tokens" else 1
    others = [sketch for sketch in everything if sketch.sample != pair.first.sample]
    for own in (sketch for sketch in pair if sketch.length >= fewest):
        for other in others[:_MOST_SAMPLES_COMPARED]:
            if own.digest == other.digest or (near and _distance(own, other) < near):
                return other.sample
    return None


def _distance(first: Sketch, second: Sketch, *, same_length: bool = True) -> float:
    if same_length and first.length != second.length:
        return math.inf
    ours, theirs = first.values.astype(np.float64), second.values.astype(np.float64)
    size = max(np.square(ours).sum(), np.square(theirs).sum())
    return math.sqrt(np.square(ours - theirs).sum() / size) if size else 0.0


def _describe(pair: Pair, names: tuple[str, str], form: AnswerFormat) -> str:
    first, second = pair
    text = f"Sample {first.sample} got {shown(first.values)} {names[0]} and {shown(second.values)} {names[1]}"
    if first.length != second.length and form.kind != "boxes":
        return f"{text} ({first.length} and {second.length} values)"
    if form.kind in ("numbers", "image", "boxes"):
        return f"{text} ({_distance(first, second, same_length=False):.1%} apart)"
    return text
