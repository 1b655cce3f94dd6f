"""HTTP to one server: requests, server-sent events, and a watch on a server that has gone silent."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import aiohttp
import msgspec
from aiohttp.http import HttpProcessingError
from msgspec import Struct

from mlconform.client.contract import KEY_VARIABLE
from mlconform.errors import StageFailure
from mlconform.files import MIB
from mlconform.records import Category
from mlconform.redaction import printable, redact

T = TypeVar("T")

COMPLETIONS = "/v1/completions"
READ_THE_LOG = "Read the server's own output for why. If mlconform started it, that is in this stage's log."

_MOST_IN_FLIGHT = 512  # Under the usual limit of 1,024 open files.
_LARGEST_BODY = 16 * MIB
_LONGEST_QUOTE = 400
_KEY_FIX = "Set `api_key_env` to the name of a variable that holds a key which this server accepts."
_REFUSALS: dict[int, tuple[Category, str]] = {
    400: ("invalid-run", "If the prompt is too long, give the server a longer context, or set `context`."),
    401: ("permission", _KEY_FIX),
    403: ("permission", _KEY_FIX),
    404: ("bad-config", f"Check `served_model`, and that the server offers {COMPLETIONS} at this address."),
}


class Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


class Choice(Struct):
    text: str | None = None
    finish_reason: str | None = None
    logprobs: Any = None
    delta: Any = None  # In a chat.


class Event(Struct):
    """One event of a stream, or the whole of an unstreamed answer."""

    choices: list[Choice] | None = None
    usage: Usage | None = None
    error: Any = None
    object: str | None = None
    type: Any = None
    system_fingerprint: str | None = None


_decode_event = msgspec.json.Decoder(Event).decode


class Refused(StageFailure):
    def __init__(self, status: int, body: bytes) -> None:
        category, fix = _REFUSALS.get(status, ("invalid-run", READ_THE_LOG))
        super().__init__(f"The server answered HTTP {status}: {quoted(body)}", category=category, fix=fix)
        self.status = status


def unsound(reason: str) -> StageFailure:
    return StageFailure(reason, category="invalid-run", fix=READ_THE_LOG)


def quoted(body: bytes) -> str:
    """Masked before it is cut, since half a key would no longer be known for one."""
    return printable(redact(body.decode(errors="replace")))[:_LONGEST_QUOTE].strip() or "(nothing)"


class Endpoint:
    """Make it inside the event loop. It uses no proxy and follows no redirect: the key goes nowhere else."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.heard = time.monotonic()
        self._waiting = 0
        key = os.environ.get(KEY_VARIABLE)
        self._session = aiohttp.ClientSession(
            # A server may close an idle connection just as it is reused, which would look like its fault.
            connector=aiohttp.TCPConnector(limit=_MOST_IN_FLIGHT, force_close=True),
            headers={"Authorization": f"Bearer {key}"} if key else None,
            timeout=aiohttp.ClientTimeout(),
            read_bufsize=MIB,
        )

    async def get(self, path: str) -> bytes:
        async with self._asking("GET", path) as response:
            return await _body_of(response)

    async def post(self, body: dict[str, Any], path: str = COMPLETIONS) -> Event:
        async with self._asking("POST", path, body) as response:
            event = _event_in(await _body_of(response), "answer")
        self.heard = time.monotonic()
        return event

    async def events(self, body: dict[str, Any], path: str = COMPLETIONS) -> AsyncIterator[Event]:
        """The caller sets `heard`, since not every event is progress."""
        streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
        async with self._asking("POST", path, streamed) as response:
            data: list[bytes] = []
            is_error = False
            async for line in _lines_of(response):
                if line.lstrip().startswith(b"{"):
                    raise unsound(f"The stream holds a line that is no event: {quoted(line)}")
                field, _, value = line.partition(b":")
                if field in (b"data", b"error"):  # Older builds of llama.cpp use the second.
                    data.append(value.strip())
                is_error |= field == b"error" or (field == b"event" and value.strip() == b"error")
                if line or not (any(data) or is_error):
                    continue
                if is_error:
                    raise unsound(f"The stream holds an error: {quoted(b' '.join(data))}")
                if (payload := b"\n".join(data).strip()) == b"[DONE]":
                    return
                yield _event_in(payload, "stream")
                data = []

    async def patiently(self, work: Coroutine[Any, Any, T], seconds: float) -> T:
        """One request may rightly wait long behind others, so it is the server as a whole that is timed."""
        task = asyncio.ensure_future(work)
        while not (await asyncio.wait([task], timeout=min(seconds, 0.5)))[0]:
            if self._waiting and time.monotonic() - self.heard > seconds:
                raise StageFailure(
                    f"The server hangs: for {seconds:g} s it answered nothing, with {self._waiting} "
                    "request(s) open.",
                    category="timeout",
                    fix="If it is only slow, raise `request_timeout` in the lab file.",
                )
        return task.result()

    @asynccontextmanager
    async def _asking(
        self, method: str, path: str, body: dict[str, Any] | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        if not self._waiting:
            self.heard = time.monotonic()
        self._waiting += 1
        try:
            async with self._session.request(
                method, self.url + path, json=body, allow_redirects=False
            ) as response:
                if response.status != 200:
                    raise Refused(response.status, await _body_of(response))
                yield response
        except aiohttp.ClientConnectorError as error:
            raise StageFailure(
                f"The server at {self.url} cannot be reached: {error}.",
                category="network",
                fix="Start the server, or correct `url`. For a private certificate, set SSL_CERT_FILE.",
            ) from None
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            detail = quoted(f"{type(error).__name__}: {error}".encode(errors="replace"))
            raise unsound(f"The connection broke before the answer was whole ({detail}).") from None
        finally:
            self._waiting -= 1


async def _body_of(response: aiohttp.ClientResponse) -> bytes:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > _LARGEST_BODY:
            raise unsound(f"The server's answer is over the limit of {_LARGEST_BODY // MIB} MiB.")
    return bytes(body)


async def _lines_of(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """With an empty one at the end, for a last event that lacks its own."""
    async for line in response.content:
        yield line.rstrip(b"\r\n")
    yield b""


def _event_in(payload: bytes, place: str) -> Event:
    try:
        event = _decode_event(payload)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise unsound(f"The {place} holds something that is no completion: {quoted(payload)}") from None
    if event.error or "error" in (event.object, event.type):
        raise unsound(f"The {place} holds an error: {quoted(payload)}")
    return event
