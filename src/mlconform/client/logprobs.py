"""Reads a server's log-probabilities as the steps of its greedy search."""

from contextlib import suppress

import msgspec
from msgspec import Struct

from mlconform.client.endpoint import Event
from mlconform.client.greedy import Step

ALTERNATIVES = 5  # The most that OpenAI's completions allow.
# A logit near 20 moves in steps of 0.125 in bf16, and 8-bit kernels add several such steps.
_NEAR_TIE = 1.0


class _Alternative(Struct):
    token: str
    logprob: float | None = None


class _Token(Struct):
    token: str
    top_logprobs: list[_Alternative] = []


class _Layouts(Struct):
    tokens: list[str] = []
    top_logprobs: list[dict[str, float] | None] = []
    content: list[_Token] = []  # llama.cpp has chat's layout everywhere.


def steps_in(event: Event) -> list[Step]:
    """None, if it has no log-probabilities that we can read."""
    with suppress(msgspec.ValidationError, IndexError):
        found = msgspec.convert((event.choices or [])[0].logprobs, _Layouts)
        rows = [(token, top or {}) for token, top in zip(found.tokens, found.top_logprobs, strict=False)]
        rows = rows or [
            (
                each.token,
                {other.token: other.logprob for other in each.top_logprobs if other.logprob is not None},
            )
            for each in found.content
        ]
        steps = [Step(token, _near_ties(token, top)) for token, top in rows]
        # The end token is listed under its name, and is no part of the text.
        if steps and event.choices and event.choices[0].finish_reason != "length":
            steps[-1] = Step(None, steps[-1].near_ties)
        return steps
    return []


def _near_ties(chosen: str, top: dict[str, float]) -> tuple[str | None, ...]:
    best = max(top.values(), default=0.0)
    near = [token for token, logprob in top.items() if token != chosen and logprob >= best - _NEAR_TIE]
    # Only its brackets tell an end token, such as </s> or <|eot_id|>, from text.
    return (*near, *(None for token in near if token.startswith("<") and token.endswith(">")))
