"""One greedy completion, and the rules that it must keep."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlconform.client.contract import Manner, Reply
from mlconform.client.endpoint import Endpoint, Event, Usage, quoted, unsound
from mlconform.errors import StageFailure

_ENDINGS = ("length", "stop", "eos_token", "stop_sequence")
# An end token, and other special ones, are counted and not shown.
_UNSHOWN_TOKENS = 2


def greedy_request(model: str, prompt: object, max_tokens: int) -> dict[str, Any]:
    """Only what every server takes: some refuse any field that they do not know."""
    return {"model": model, "prompt": prompt, "max_tokens": max_tokens, "temperature": 0}


@dataclass
class Completion:
    text: str = ""
    pieces: int = 0  # The events that brought text. Each has at least one token.
    finish_reason: str = ""
    usage: Usage | None = None

    def add(self, event: Event) -> bool:
        """Whether it brought the answer any further."""
        before = (self.pieces, self.finish_reason)
        for choice in event.choices or ():
            self.text += choice.text or ""
            self.pieces += bool(choice.text)
            if choice.finish_reason and self.finish_reason in ("", *_ENDINGS):  # A bad one stands.
                self.finish_reason = choice.finish_reason
        self.usage = event.usage or self.usage
        return before != (self.pieces, self.finish_reason)


@dataclass(frozen=True)
class Asker:
    endpoint: Endpoint
    model: str
    prompts: list[str]
    max_tokens: int

    def request(self, sample: int) -> dict[str, Any]:
        return greedy_request(self.model, self.prompts[sample], self.max_tokens)

    async def ask(
        self, sample: int, manner: Manner, on_first_text: Callable[[], None] | None = None
    ) -> Reply:
        """Raises `StageFailure` unless the answer is whole and adds up."""
        found = Completion()
        try:
            if manner in ("unstreamed", "when asked again"):
                found.add(await self.endpoint.post(self.request(sample)))
            else:
                await self._stream(sample, found, on_first_text)
            prompt_tokens, completion_tokens = counted(found, self.max_tokens)
        except StageFailure as failure:
            failure.reason = f"{failure.reason.rstrip('.')}. That was for sample {sample}, {manner}."
            raise
        return Reply(
            sample=sample,
            manner=manner,
            text=found.text,
            finish_reason=found.finish_reason,
            prompt_tokens=prompt_tokens,
            completion_tokens=completion_tokens,
        )

    async def _stream(self, sample: int, found: Completion, on_first_text: Callable[[], None] | None) -> None:
        async for event in self.endpoint.events(self.request(sample)):
            if found.add(event):
                self.endpoint.heard = time.monotonic()
            if on_first_text and found.pieces:
                on_first_text()
                on_first_text = None
            if found.pieces > self.max_tokens:  # It might never end.
                raise _overrun(f"at least {found.pieces}", self.max_tokens)


def counted(found: Completion, max_tokens: int) -> tuple[int, int]:
    """The tokens of the prompt and of the answer. Raises `StageFailure` unless it keeps the rules."""
    if not found.finish_reason:
        raise unsound(f"The answer ended with no finish reason, after {len(found.text)} character(s).")
    if found.finish_reason not in _ENDINGS:
        raise unsound(
            f"The answer was given up: its finish reason is {quoted(found.finish_reason.encode())}."
        )
    usage = found.usage or Usage()
    prompt, made, total = usage.prompt_tokens, usage.completion_tokens, usage.total_tokens
    if prompt is None or made is None or total is None:
        raise unsound("The answer has no `usage` with its three counts, although it was asked for.")
    if made > max_tokens:
        raise _overrun(str(made), max_tokens)
    size = len(found.text.encode())
    for is_broken, detail in (
        (prompt + made != total, f"{prompt} prompt and {made} completion tokens, but a total of {total}"),
        (prompt < 1, f"a prompt of {prompt} tokens"),
        (made < found.pieces, f"{made} completion tokens, but the text came in {found.pieces} pieces"),
        (made > 2 * size + _UNSHOWN_TOKENS, f"{made} completion tokens, but the text has {size} bytes"),
        (
            found.finish_reason == "length" and made < max_tokens,
            f"{made} completion tokens, but the finish reason says that all {max_tokens} were used",
        ),
    ):
        if is_broken:
            raise unsound(f"The answer's `usage` does not add up: it gives {detail}.")
    return prompt, made


def _overrun(count: str, max_tokens: int) -> StageFailure:
    return unsound(f"The server overran the token limit: it gave {count} tokens for max_tokens={max_tokens}.")
