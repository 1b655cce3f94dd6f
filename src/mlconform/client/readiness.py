"""Waits until a server has really generated, and learns its name for the model."""

import asyncio
import time
from contextlib import suppress

import msgspec
from msgspec import Struct

from mlconform.client import prompts
from mlconform.client.completions import Completion, greedy_request
from mlconform.client.contract import Await, Greeting
from mlconform.client.endpoint import Endpoint, Refused, unsound
from mlconform.errors import StageFailure
from mlconform.redaction import printable

_POLL_SECONDS = 0.25
_STILL_LOADING = (502, 503, 504)
# A server may open its port a moment before it has its model.
_SECONDS_OF_OTHER_ERRORS = 3.0
_SECONDS_TO_ASK = 5.0
_TOKENS = 4
_LOADING_FIX = "If it is still loading, raise --stage-timeout, or `request_timeout` for a `url`."


class _Listed(Struct):
    id: str
    max_model_len: int | None = None


class _Listing(Struct):
    data: list[_Listed]


class _Version(Struct):
    version: str


async def await_generation(endpoint: Endpoint, task: Await) -> Greeting:
    began = last_loading = time.monotonic()
    while True:
        try:
            return await _greet(endpoint, task)
        except StageFailure as failure:
            now = time.monotonic()
            if isinstance(failure, Refused) and failure.status in _STILL_LOADING:
                last_loading = now
                if now - began > task.seconds_to_load:
                    reason = f"It was not ready after {now - began:.0f} s. {failure.reason}"
                    raise StageFailure(reason, category="timeout", fix=_LOADING_FIX) from None
            elif now - last_loading > _SECONDS_OF_OTHER_ERRORS:
                raise
        await asyncio.sleep(_POLL_SECONDS)


async def _greet(endpoint: Endpoint, task: Await) -> Greeting:
    listed: list[_Listed] = []
    with suppress(StageFailure, msgspec.DecodeError, asyncio.TimeoutError):
        listing = await asyncio.wait_for(endpoint.get("/v1/models"), _SECONDS_TO_ASK)
        listed = msgspec.json.decode(listing, type=_Listing).data
    *others, last = _names_to_try(task, [each.id for each in listed])
    for name in others:
        with suppress(Refused):
            return await _generate(endpoint, name, listed)
    return await _generate(endpoint, last, listed)


def _names_to_try(task: Await, listed: list[str]) -> list[str]:
    """`transformers serve` lists the models of its cache, and not the folder that it serves."""
    if task.name_is_certain or not listed:
        return task.names
    if known := [name for name in task.names if name in listed]:
        return known[:1]
    paths = [name for name in task.names if name.startswith("/")]
    if len(listed) > 1 and not paths:
        raise StageFailure(
            f"The server has several models: {printable(', '.join(listed))[:300]}.",
            category="bad-config",
            fix="Choose one with `served_model`.",
        )
    return [*paths, *(listed if len(listed) == 1 else ())]


async def _generate(endpoint: Endpoint, name: str, listed: list[_Listed]) -> Greeting:
    """The rules of a sound answer are for the harness to apply."""
    began, found = time.monotonic(), Completion()
    found.add(event := await endpoint.post(greedy_request(name, prompts.gauge(), _TOKENS)))
    seconds = time.monotonic() - began
    if not (found.text or (found.usage and found.usage.completion_tokens)):
        raise unsound("The server answers, but generates nothing.")
    version = event.system_fingerprint or ""
    with suppress(StageFailure, msgspec.DecodeError, asyncio.TimeoutError):
        stated = await asyncio.wait_for(endpoint.get("/version"), _SECONDS_TO_ASK)
        version = msgspec.json.decode(stated, type=_Version).version
    counted = (found.usage and found.usage.prompt_tokens) or 0
    return Greeting(
        model=name,
        tokens_per_word=prompts.tokens_per_word(counted),
        counts_prompts=prompts.is_likely(counted, prompts.gauge()),
        seconds=seconds,
        context=next((each.max_model_len for each in listed if each.id == name), None),
        version=printable(version)[:100],
    )
