"""Sends LoadGen's queries to the server. LoadGen knows nothing of failures, so the first one ends the run."""

import array
import asyncio
import re
import threading
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlperf_loadgen as loadgen

from mlconform.client import contract, logprobs
from mlconform.client.completions import Asker
from mlconform.client.contract import Manner, Reply, Result
from mlconform.client.endpoint import Endpoint, Refused
from mlconform.client.greedy import Step, follow
from mlconform.loadgen import binding

# "[123]" is how our own tokenizer spells most of its tokens.
_WORD = re.compile(r"\[\d+\]|\w+|\S")
_FEWEST_TOKENS_FOR_LOADGEN = 2  # It divides by the tokens after the first.
_NO_DATA = array.array("i", [0])  # LoadGen reads from an address even where it is told of no bytes.


def as_numbers(text: str) -> "array.array[int]":
    """A checksum for each word. Servers do not all give their tokens, and cut a stream where they like."""
    return array.array("i", [zlib.crc32(word.encode()) % 10**6 for word in _WORD.findall(text)])


async def run(endpoint: Endpoint, task: contract.Run, folder: Path, result: Result) -> None:
    """Adds to `result` as it goes, so that a failed run still shows what was answered."""
    asker = Asker(endpoint, task.model, task.prompts, task.max_tokens)
    settings = binding.settings_from(
        folder / contract.USER_CONF,
        task.loadgen_name,
        task.scenario,
        accuracy=task.accuracy,
        counts_tokens=True,
    )
    if not task.accuracy:  # In a small run the slowest query is the 99th percentile, so none may be cold.
        await asker.ask(0, "streamed")
    manner: Manner = "in accuracy mode" if task.accuracy else "in the timed run"
    await _serve_loadgen(asker, manner, settings, folder / contract.LOADGEN_FOLDER, result.replies.append)
    if task.accuracy:
        result.replies += task.earlier
        await _ask_in_every_manner(asker, result)


async def _serve_loadgen(
    asker: Asker, manner: Manner, settings: Any, log_dir: Path, keep: Callable[[Reply], None]
) -> None:
    loop = asyncio.get_running_loop()
    outcomes: asyncio.Queue[BaseException | None] = asyncio.Queue()
    running: set[asyncio.Task[None]] = set()

    async def answer(query: int, sample: int) -> None:
        try:
            keep(await _answer(asker, manner, query, sample))
        except Exception as error:
            outcomes.put_nowait(error)

    def begin(queries: list[tuple[int, int]]) -> None:
        for query in queries:
            running.add(task := loop.create_task(answer(*query)))
            task.add_done_callback(running.discard)

    def issue(samples: Sequence[Any]) -> None:
        loop.call_soon_threadsafe(begin, [(sample.id, sample.index) for sample in samples])

    def test() -> None:
        outcome = None
        try:
            binding.run(settings, issue, len(asker.prompts), log_dir)
        except Exception as error:
            outcome = error
        loop.call_soon_threadsafe(outcomes.put_nowait, outcome)

    threading.Thread(target=test, daemon=True).start()
    if error := await outcomes.get():
        raise error


async def _answer(asker: Asker, manner: Manner, query: int, sample: int) -> Reply:
    def first_token() -> None:
        loadgen.FirstTokenComplete([loadgen.QuerySampleResponse(query, _NO_DATA.buffer_info()[0], 0)])

    reply = await asker.ask(sample, manner, first_token)
    if not reply.text:
        first_token()
    numbers = as_numbers(reply.text)
    address, size = (numbers or _NO_DATA).buffer_info()[0], len(numbers) * numbers.itemsize
    tokens = max(reply.completion_tokens, _FEWEST_TOKENS_FOR_LOADGEN)
    loadgen.QuerySamplesComplete([loadgen.QuerySampleResponse(query, address, size, tokens)])
    return reply


async def _ask_in_every_manner(asker: Asker, result: Result) -> None:
    """After LoadGen's run, so that a cache of prompts is in one state for all of these."""
    samples = range(len(asker.prompts))
    for sample in samples:
        result.replies += [await asker.ask(sample, "unstreamed"), await asker.ask(sample, "streamed")]
    result.replies += await asyncio.gather(*(asker.ask(sample, "under load") for sample in samples))
    for sample in samples:
        if len({reply.text.strip() for reply in result.replies if reply.sample == sample}) > 1:
            result.replies.append(await asker.ask(sample, "when asked again"))
            result.choices[sample] = await _choices(asker, sample)


async def _choices(asker: Asker, sample: int) -> list[Step]:
    with suppress(Refused):
        event = await asker.endpoint.post(asker.request(sample) | {"logprobs": logprobs.ALTERNATIVES})
        steps = logprobs.steps_in(event)
        # Some servers list a token as their vocabulary spells it, which is of no use here.
        if event.choices and follow(event.choices[0].text or "", steps).outcome == "same":
            return steps
    return []
