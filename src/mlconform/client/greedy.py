"""Holds a text against the choices of a greedy search, in which a near-tie may go either way.

Servers return text, and its tokens cannot be recovered with certainty, so the text itself is followed.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

# A text may rightly leave the path a little before it shows: "an" begins as "a" does.
_STEPS_LOOKED_BACK = 3


class Step(Struct, frozen=True, array_like=True):
    """The text that one token adds. `None` is the end of the answer."""

    best: str | None
    near_ties: tuple[str | None, ...] = ()


class Course(NamedTuple):
    outcome: Literal["same", "near-tie", "wrong"]
    steps: int  # How many it followed. What comes after a near-tie cannot be judged.
    turn: str | None = ""  # The near-tie that it took.


def follow(text: str, steps: Sequence[Step]) -> Course:
    rest = [_bare(text)]
    for step in steps:
        if not _fits(step.best, rest[-1]):
            break
        rest.append(rest[-1].removeprefix(_bare(step.best or "")))
    else:
        if not rest[-1]:
            return Course("same", len(steps))
    reached = min(len(rest), len(steps))
    for place in reversed(range(max(reached - _STEPS_LOOKED_BACK, 0), reached)):
        for other in steps[place].near_ties:
            if _fits(other, rest[place]):
                return Course("near-tie", place, other)
    return Course("wrong", len(rest) - 1)


def is_near_tie(first: str, second: str, steps: Sequence[Step]) -> bool | None:
    """Whether two texts part at one. `None` if they part where these steps no longer apply."""
    courses = {follow(first, steps), follow(second, steps)}
    if any(course.outcome == "wrong" for course in courses):
        return False
    return None if len(courses) == 1 else True


def text_of(steps: Sequence[Step]) -> str:
    return "".join(step.best or "" for step in steps)


def _fits(piece: str | None, rest: str) -> bool:
    return not rest if piece is None else rest.startswith(_bare(piece))


def _bare(text: str) -> str:
    """Decoders differ in their spaces, and in what they show of half a character."""
    return "".join(text.replace("\ufffd", "").split())
