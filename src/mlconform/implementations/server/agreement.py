"""The accuracy stage: greedy output is the same however it is asked for, and is the eager model's."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mlconform.client.contract import Expected, Reply, Result
from mlconform.client.greedy import Step, follow, is_near_tie, text_of
from mlconform.errors import StageFailure
from mlconform.redaction import printable

# Rounding changes with the batch. Where nothing can show a near-tie, so few samples may still be one.
_SHARE_IN_DOUBT = 0.25
_SHOWN_BEFORE, _SHOWN_AFTER = 20, 40

_EAGER_FIX = (
    "Check that the server loads these weights and their tokenizer. If it is meant to change them, as "
    "quantizing or dummy weights do, set eager = false in the lab file."
)
_STREAM_FIX = "The fault is the server's: it must stream the text that it returns, and obey temperature 0."
_LOAD_FIX = "The fault is the server's. Try it without its cache of prompts, speculation or chunked prefill."


class Verdict(NamedTuple):
    notes: list[str]
    warnings: list[str]


def judge(result: Result, expected: Expected) -> Verdict:
    """Raises `StageFailure` for a difference that is no near-tie."""
    alone = {reply.sample: reply for reply in result.replies if reply.manner == "unstreamed"}
    if len({reply.text.strip() for reply in alone.values()}) == 1:
        raise _wrong(f"All {len(alone)} prompts got one answer: {_excerpt(alone[0].text, 0)}.", _STREAM_FIX)
    near_ties, in_doubt = set(), {}
    for reply in result.replies:
        first = alone[reply.sample]
        if reply.text.strip() == first.text.strip():
            continue
        shown = next(_opinions(first, reply, result, expected), None)
        if shown is False or (shown is None and reply.manner == "streamed"):
            fix = _STREAM_FIX if reply.manner == "streamed" else _LOAD_FIX
            raise _wrong(f"{_difference(first, reply)}{', and that is no near-tie' * (shown is False)}.", fix)
        if shown:
            near_ties.add(reply.sample)
        else:
            in_doubt[reply.sample] = _difference(first, reply)
    doubt = f"{len(in_doubt)} of {len(alone)} samples differ so, and nothing shows a near-tie."
    example = next(iter(in_doubt.values()), "")
    if len(in_doubt) > _SHARE_IN_DOUBT * len(alone):
        raise _wrong(f"{example}. {doubt}", _LOAD_FIX)
    same = len(alone.keys() - near_ties - in_doubt.keys())
    notes = [
        f"{same} of {len(alone)} greedy answers are the same streamed and unstreamed, alone and under load"
        + (f"; {len(near_ties)} part at a near-tie." if near_ties else "."),
        _against_eager(result.replies, expected.answers)
        if expected.answers
        else f"They were not compared with the eager model: {expected.lacking}.",
    ]
    return Verdict(notes, [f"{example}. {doubt} It may be rounding."] if in_doubt else [])


def _opinions(first: Reply, other: Reply, result: Result, expected: Expected) -> Iterator[bool]:
    """Whether they part at a near-tie: by the eager model, and then by the server's own probabilities."""
    for steps in (
        expected.answers[first.sample] if expected.answers else [],
        result.choices.get(first.sample),
    ):
        if steps and (opinion := is_near_tie(first.text, other.text, steps)) is not None:
            yield opinion


def _against_eager(replies: Sequence[Reply], answers: Sequence[Sequence[Step]]) -> str:
    followed = total = 0
    for reply in replies:
        steps = answers[reply.sample]
        if (course := follow(reply.text, steps)).outcome == "wrong":
            wanted = text_of(steps).strip()
            place = _parting(reply.text, wanted)
            raise _wrong(
                f"The answer to sample {reply.sample} ({reply.manner}) leaves the eager model's at token "
                f"{course.steps + 1}, which is no near-tie: it has {_excerpt(reply.text, place)}, and the "
                f"eager model has {_excerpt(wanted, place)}.",
                _EAGER_FIX,
            )
        followed, total = followed + course.steps, total + len(steps)
    rest = ", and the rest come from a near-tie on" if followed < total else ""
    count = f"{followed} of {total} tokens are its own"
    return f"All {len(replies)} answers agree with the eager model: {count}{rest}."


def _difference(first: Reply, other: Reply) -> str:
    place = _parting(first.text, other.text)
    return (
        f"Sample {first.sample} got {_excerpt(first.text, place)} alone and unstreamed, but "
        f"{_excerpt(other.text, place)} {other.manner}"
    )


def _parting(first: str, second: str) -> int:
    pairs = list(zip(first.strip(), second.strip(), strict=False))
    return next((place for place, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))


def _excerpt(text: str, place: int) -> str:
    text, start, end = text.strip(), max(place - _SHOWN_BEFORE, 0), place + _SHOWN_AFTER
    return f'"{"..." * (start > 0)}{printable(text[start:end])}{"..." * (end < len(text))}"'


def _wrong(reason: str, fix: str) -> StageFailure:
    return StageFailure(reason, category="accuracy", fix=fix)
