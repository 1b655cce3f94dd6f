"""The accuracy stage: greedy output is the same however it is asked for, and is the eager model's."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from mlconform.client.contract import Expected, Reply, Result
from mlconform.client.greedy import Step, follow, is_near_tie, text_of
from mlconform.errors import StageFailure
from mlconform.redaction import printable

_WORD = re.compile(r"\w+")
# NaN logits choose token 0, which in most vocabularies is "!". No prompt of ours has one.
_STUCK = re.compile(r"(\S)\1{11,}$")
_EARLY_SHARE = 0.25
_SHOWN_BEFORE, _SHOWN_AFTER = 20, 40

_EAGER_FIX = (
    "Check that the server loads these weights and their tokenizer. If it is meant to change them, as "
    "quantizing or dummy weights do, set eager = false in the lab file."
)
_NAN_FIX = "Check the weights. If they overflow in fp16, run them in bf16."
_STREAM_FIX = "The fault is the server's: it must stream the text that it returns, and obey temperature 0."
_LOAD_FIX = "The fault is the server's. Try it without its cache of prompts, speculation or chunked prefill."


class Verdict(NamedTuple):
    notes: list[str]
    warnings: list[str]


class _Pair(NamedTuple):
    """A sample's answer alone and unstreamed, and another that differs."""

    first: Reply
    other: Reply

    @property
    def parts_early(self) -> bool:
        return _parting(self.first.text, self.other.text) < _EARLY_SHARE * len(self.first.text)

    @property
    def has_a_gap(self) -> bool:
        """Whether one is the other with whole words left out."""
        one, two = (reply.text for reply in self)
        kept = _parting(one, two) + _parting(one[::-1], two[::-1])
        return kept >= min(len(one), len(two)) and len(_WORD.findall(one)) != len(_WORD.findall(two))

    @property
    def fix(self) -> str:
        return _STREAM_FIX if self.other.manner == "streamed" else _LOAD_FIX

    def __str__(self) -> str:
        place = _parting(self.first.text, self.other.text)
        return (
            f"Sample {self.first.sample} got {_excerpt(self.first.text, place)} alone and unstreamed, but "
            f"{_excerpt(self.other.text, place)} {self.other.manner}"
        )


def judge(result: Result, expected: Expected) -> Verdict:
    """Raises `StageFailure` for a difference that is no near-tie."""
    replies = [replace(reply, text=_comparable(reply.text)) for reply in result.replies]
    alone = {reply.sample: reply for reply in replies if reply.manner == "unstreamed"}
    if len({reply.text for reply in alone.values()}) == 1:
        raise _wrong(f"All {len(alone)} prompts got one answer: {_excerpt(alone[0].text, 0)}.", _STREAM_FIX)
    against_eager = (
        _against_eager(replies, expected.answers)
        if expected.answers
        else f"They were not compared with the eager model: {expected.lacking}."
    )
    near_ties, unexplained = set(), []
    # The plainest difference is the best to show.
    for reply in sorted(replies, key=lambda reply: reply.manner != "streamed"):
        pair = _Pair(alone[reply.sample], reply)
        if pair.first.text == reply.text:
            continue
        shown = next(_opinions(pair, result, expected), None)
        as_many = pair.first.completion_tokens == reply.completion_tokens  # So it did not merely end sooner.
        if shown is False or (shown is None and pair.has_a_gap and as_many):
            raise _wrong(f"{pair}, and that is no near-tie.", pair.fix)
        if shown:
            near_ties.add(reply.sample)
        else:
            unexplained.append(pair)
    is_unsteady = any(r.manner == "when asked again" and r.text != alone[r.sample].text for r in replies)
    doubts = _doubts(unexplained, len(alone), is_unsteady=is_unsteady)
    same = len(alone.keys() - near_ties - {pair.first.sample for pair in unexplained})
    notes = [
        f"{same} of {len(alone)} greedy answers are the same streamed and unstreamed, alone and under load"
        + (f"; {len(near_ties)} part at a near-tie." if near_ties else "."),
        against_eager,
    ]
    if expected.answers:  # Each of them has been held to it, as far as that goes.
        return Verdict([*notes, *doubts], [])
    hint = "It may be rounding, which `weights` or a server with logprobs would show."
    return Verdict(notes, [*_stuck(replies), *(f"{doubt} {hint}" for doubt in doubts)])


def _stuck(replies: Sequence[Reply]) -> list[str]:
    """With no eager model, a server that is wrong in the same way every time shows only like this."""
    warnings = []
    for reply in replies:
        if found := _STUCK.search(reply.text):
            seen = f"Sample {reply.sample} ({reply.manner}) got {_excerpt(reply.text, found.start())}"
            if found[1] == "!":
                raise _wrong(f"{seen}, which is what a model gives when its logits are NaN.", _NAN_FIX)
            warnings.append(f"{seen}, which is stuck on one character.")
    return warnings[:1]


def _doubts(pairs: Sequence[_Pair], samples: int, *, is_unsteady: bool) -> list[str]:
    """Rounding turns a few tokens in a hundred, so it rarely changes most answers early, or nearly all.

    A server that `is_unsteady` gives two texts for the very same request, so less can be asked of it.
    """
    too_early, too_many = (0.75 * samples, math.inf) if is_unsteady else (0.5 * samples, samples - 1)
    doubts = []
    for manner in dict.fromkeys(pair.other.manner for pair in pairs):
        own = [pair for pair in pairs if pair.other.manner == manner]
        differing = {pair.first.sample for pair in own}
        cut_short = {pair.first.sample for pair in own if pair.has_a_gap}
        early = {pair.first.sample for pair in own if pair.parts_early}
        doubts.append(
            f"{own[0]}. {len(differing)} of {samples} samples differ, and nothing shows a near-tie."
        )
        if len(early) >= too_early or len(differing) >= too_many or len(cut_short) > 1:
            raise _wrong(doubts[-1], own[0].fix)
    return doubts[:1]


def _opinions(pair: _Pair, result: Result, expected: Expected) -> Iterator[bool]:
    """Whether they part at a near-tie: by the eager model, and then by the server's own probabilities."""
    first, other = pair
    for steps in (
        expected.answers[first.sample] if expected.answers else [],
        result.choices.get(first.sample),
    ):
        if steps and (opinion := is_near_tie(first.text, other.text, steps)) is not None:
            yield opinion


def _against_eager(replies: Sequence[Reply], answers: Sequence[Sequence[Step]]) -> str:
    followed = total = 0
    replies = [reply for reply in replies if reply.manner != "in an earlier scenario"]
    for reply in replies:
        steps = answers[reply.sample]
        if (course := follow(reply.text, steps)).outcome == "wrong":
            wanted = _comparable(text_of(steps))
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
    return f"Every answer agrees with the eager model: {count}{rest}."


def _comparable(text: str) -> str:
    """A stream holds back half a character, where a whole answer shows a mark for it."""
    return text.replace("\ufffd", "").strip()


def _parting(first: str, second: str) -> int:
    pairs = list(zip(first, second, strict=False))
    return next((place for place, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))


def _excerpt(text: str, place: int) -> str:
    start, end = max(place - _SHOWN_BEFORE, 0), place + _SHOWN_AFTER
    return f'"{"..." * (start > 0)}{printable(text[start:end])}{"..." * (end < len(text))}"'


def _wrong(reason: str, fix: str) -> StageFailure:
    return StageFailure(reason, category="accuracy", fix=fix)
