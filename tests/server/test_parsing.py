"""Streams, however they are cut, and texts against a greedy search."""

import asyncio
import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlconform.client.completions import Asker
from mlconform.client.endpoint import Choice, Endpoint, Event
from mlconform.client.greedy import Step, follow, is_near_tie
from mlconform.client.logprobs import steps_in
from mlconform.errors import StageFailure

STEPS = [
    Step(" It"),
    Step(" is", (" was",)),
    Step(" a", (" an",)),
    Step(" cat"),
    Step(".", (None,)),
    Step(None),
]


def reply_to(chunks):
    """What the client makes of a stream that a real socket delivers in these pieces."""

    async def serve(reader, writer):
        await reader.readuntil(b"}}")
        with suppress(ConnectionError):
            for chunk in [b"HTTP/1.0 200 OK\r\n\r\n", *chunks]:
                writer.write(chunk)
                await writer.drain()
                await asyncio.sleep(0)
        writer.close()

    async def ask():
        async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
            endpoint = Endpoint(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
            try:
                return await Asker(endpoint, "model", ["prompt"], 32).ask(0, "streamed")
            finally:
                await endpoint._session.close()

    return asyncio.run(ask())


def stream_of(pieces, ending):
    usage = {"prompt_tokens": 3, "completion_tokens": len(pieces), "total_tokens": 3 + len(pieces)}
    events = [{"choices": [{"text": piece}]} for piece in pieces]
    events += [{"choices": [{"finish_reason": "stop"}]}, {"choices": [], "usage": usage}]
    return "".join(f"data: {json.dumps(each, ensure_ascii=False)}{ending * 2}" for each in events).encode()


PIECES = st.lists(st.text(min_size=1, max_size=6), min_size=1, max_size=8)


@settings(max_examples=60)
@given(PIECES, st.sampled_from(["\n", "\r\n"]), st.integers(1, 60))
def test_a_stream_reads_the_same_however_it_is_cut(pieces, ending, size):
    stream = stream_of(pieces, ending)

    reply = reply_to([stream[place : place + size] for place in range(0, len(stream), size)])

    assert (reply.text, reply.completion_tokens) == ("".join(pieces), len(pieces))


@settings(max_examples=60)
@given(PIECES, st.floats(0, 1))
def test_a_stream_that_is_cut_off_never_passes(pieces, share):
    stream = stream_of(pieces, "\n").rstrip()

    with pytest.raises(StageFailure):
        reply_to([stream[: int((len(stream) - 1) * share)]])


@settings(max_examples=60)
@given(st.binary(max_size=40), st.sampled_from([b"", b"data: ", b'data: {"choices": [{"text": "']))
def test_noise_is_a_failure_and_no_crash(noise, lead):
    with pytest.raises(StageFailure):
        reply_to([lead + noise])


@pytest.mark.parametrize(
    ("text", "outcome", "steps"),
    [
        (" It is a cat.", "same", 6),
        ("It is a cat .\ufffd", "same", 6),
        (" It was anything at all", "near-tie", 1),
        (" It is an owl", "near-tie", 2),
        (" It is a cat", "near-tie", 4),
        (" It is a dog.", "wrong", 3),
        (" It is a", "wrong", 3),
        (" It is a cat. And more", "wrong", 5),
        ("", "wrong", 0),
    ],
)
def test_following_a_greedy_search(text, outcome, steps):
    assert follow(text, STEPS)[:2] == (outcome, steps)


@pytest.mark.parametrize(
    ("first", "second", "opinion"),
    [
        (" It is a cat.", " It was a dog.", True),
        (" It is a cat.", " It is a dog.", False),
        (" It was a cat.", " It was a dog.", None),
        (" It is a cat.", " It is acat.", None),
    ],
)
def test_where_two_texts_part(first, second, opinion):
    assert is_near_tie(first, second, STEPS) is opinion


@given(st.lists(st.integers(100, 9999), min_size=2, max_size=12, unique=True), st.data())
def test_any_other_token_is_wrong_unless_it_is_a_near_tie_of_its_own_step(tokens, data):
    steps = [Step(f"[{token}]", (f"[{token + 10_000}]",)) for token in tokens]
    place = data.draw(st.integers(0, len(tokens) - 1))

    def outcome(token):
        return follow("".join(f"[{each}]" for each in [*tokens[:place], token, *tokens[place + 1 :]]), steps)

    assert outcome(tokens[place] + 10_000)[:2] == ("near-tie", place)
    assert outcome(tokens[place - 1] + 10_000)[:2] == ("wrong", place)


@pytest.mark.parametrize(
    "layout",
    [
        {"tokens": [" a"], "top_logprobs": [{" a": -0.5, " b": -1.2, " c": -3.0}]},
        {
            "content": [
                {
                    "token": " a",
                    "top_logprobs": [
                        {"token": t, "logprob": p} for t, p in [(" a", -0.5), (" b", -1.2), (" c", -3.0)]
                    ],
                }
            ]
        },
    ],
)
def test_near_ties_are_read_from_either_layout_of_logprobs(layout):
    assert steps_in(Event([Choice(" a", "length", layout)])) == [Step(" a", (" b",))]
