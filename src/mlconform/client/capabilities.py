"""Tries the things in which real servers differ. A field that is accepted may still be ignored."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from mlconform.client import prompts
from mlconform.client.completions import Completion, greedy_request
from mlconform.client.contract import Result, Survey
from mlconform.client.endpoint import Endpoint, Refused
from mlconform.client.logprobs import steps_in
from mlconform.errors import StageFailure
from mlconform.records import Capability

Finding = tuple[bool | None, str]

_TOKENS, _FEW_TOKENS = 12, 4
_PROMPT = prompts.words(8)
_ORDINARY_TOKEN_IDS = list(range(40, 48))
_LONGEST_RECOVERY_SECONDS = 120.0
_LONGEST_OBSERVATION = 200

_NEEDED_BY = {
    "token-id prompts": "NVIDIA's client, and inference-endpoint in its openai_completions mode",
    "min_tokens": "NVIDIA's client",
    "max_completion_tokens": "inference-endpoint in its default mode",
}


async def survey(endpoint: Endpoint, task: Survey) -> Result:
    probes, result = _Probes(endpoint, task), Result()
    # The last is the likeliest to bring a server down.
    tries: dict[str, Callable[[], Awaitable[Finding]]] = {
        "token-id prompts": probes.token_ids,
        "ignore_eos": lambda: probes.outlasts_the_end(ignore_eos=True),
        "min_tokens": lambda: probes.outlasts_the_end(min_tokens=_TOKENS),
        "logprobs": probes.logprobs,
        "stop strings": probes.stop_strings,
        "max_completion_tokens": probes.chat_limit,
        "refuses over-long prompts": probes.too_long,
    }
    for name, probe in tries.items():
        finding: Finding = None, f"not tried, as the server did not survive the probe of {result.fatal_probe}"
        # A server may compile a kernel at the first use of a field, so a slow probe gets a second try.
        for _ in range(0 if result.fatal_probe else 2):
            answered = await _within(probe, task.seconds_each)
            finding = answered or (None, f"no answer in {task.seconds_each:.0f} s")
            if not (finding[0] or await probes.still_generates()):
                result.fatal_probe = name
            if answered or result.fatal_probe:
                break
        result.capabilities.append(Capability(name, *finding, _NEEDED_BY.get(name, "")))
    return result


async def _within(probe: Callable[[], Awaitable[Finding]], seconds: float) -> Finding | None:
    try:
        return await asyncio.wait_for(probe(), seconds)
    except StageFailure as failure:
        return False, failure.reason[:_LONGEST_OBSERVATION]
    except asyncio.TimeoutError:
        return None


class _Probes:
    def __init__(self, endpoint: Endpoint, task: Survey) -> None:
        self._endpoint = endpoint
        self._task = task

    async def still_generates(self) -> bool:
        with suppress(StageFailure, asyncio.TimeoutError):
            seconds = min(self._task.patience, _LONGEST_RECOVERY_SECONDS)
            await asyncio.wait_for(self._ask(max_tokens=1), seconds)
            return True
        return False

    async def token_ids(self) -> Finding:
        found = await self._ask(prompt=_ORDINARY_TOKEN_IDS, max_tokens=_FEW_TOKENS)
        counted = (found.usage and found.usage.prompt_tokens) or 0
        # A start token may be added.
        return counted - len(_ORDINARY_TOKEN_IDS) in (
            0,
            1,
        ), f"{len(_ORDINARY_TOKEN_IDS)} ids were {counted} tokens"

    async def outlasts_the_end(self, **field: object) -> Finding:
        """It shows only in an answer that would otherwise end, so a bias for the end token makes one."""
        await self._ask(max_tokens=_TOKENS, **field)
        end = self._task.end_token
        for ending in ({}, {"logit_bias": {str(end): 100}}) if end is not None else ({},):
            with suppress(Refused):
                if (without := _tokens(await self._ask(**ending))) < _TOKENS:
                    given = _tokens(await self._ask(**ending, **field))
                    return given == _TOKENS, f"{given} of {_TOKENS} tokens, and {without} without it"
        return None, "accepted, but no answer could be made to end early, so its effect was not seen"

    async def logprobs(self) -> Finding:
        event = await self._endpoint.post(self._request(max_tokens=_FEW_TOKENS, logprobs=2))
        if not steps_in(event):
            return False, "ignored"
        is_chat_layout = event.choices and "content" in event.choices[0].logprobs
        return True, f"in the layout of {'chat' if is_chat_layout else 'completions'}"

    async def stop_strings(self) -> Finding:
        whole = (await self._ask()).text
        stop = whole[len(whole) // 2 :][:3]
        if not stop.strip() or len(whole) < len(stop) * 3:
            return None, "the answer was too short to stop in"
        text = (await self._ask(stop=[stop])).text
        if text == whole:
            return False, "ignored"
        return (
            (False, "it stops, but the string is in the text")
            if stop in text
            else (True, "left out of the text")
        )

    async def chat_limit(self) -> Finding:
        """Streamed, so that we can hang up on a server that would go on for a thousand tokens."""
        body = {
            "model": self._task.model,
            "messages": [{"role": "user", "content": _PROMPT}],
            "temperature": 0,
            "max_completion_tokens": _FEW_TOKENS,
        }
        found, events = Completion(), 0
        async for event in self._endpoint.events(body, "/v1/chat/completions"):
            found.add(event)
            if (events := events + 1) > 4 * _FEW_TOKENS or _tokens(found) > _FEW_TOKENS:
                return False, f"ignored: over {_FEW_TOKENS} tokens came"
        if found.finish_reason != "length":
            return None, "the answer ended before the limit"
        return True, f"{_tokens(found)} of {_FEW_TOKENS} tokens"

    async def too_long(self) -> Finding:
        if self._task.too_long is None:
            return None, "not tried, as the server does not state its context"
        try:
            found = await self._ask(prompt=self._task.too_long, max_tokens=1)
        except Refused as refusal:
            return 400 <= refusal.status < 500, f"HTTP {refusal.status}"
        return False, f"it answered, and counted {found.usage and found.usage.prompt_tokens} prompt tokens"

    def _request(self, **fields: object) -> dict[str, Any]:
        return greedy_request(self._task.model, _PROMPT, _TOKENS) | fields

    async def _ask(self, **fields: object) -> Completion:
        found = Completion()
        found.add(await self._endpoint.post(self._request(**fields)))
        return found


def _tokens(found: Completion) -> int:
    return (found.usage and found.usage.completion_tokens) or 0
