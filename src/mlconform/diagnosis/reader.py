"""Streams a log as blocks of plain UTF-8, in constant memory, however it was saved."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from mlconform.errors import InputError
from mlconform.files import sniff_encoding

BLOCK_BYTES = 512 * 1024
# Each block carries this much of its neighbours, so a line or its context is whole wherever the cut falls.
MARGIN_BYTES = 28 * 1024

_ARCHIVES = {b"PK\x03\x04": "zip archive", b"\x28\xb5\x2f\xfd": "Zstandard file"}
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()  # Text copied from a web page has these for spaces.
_LONGEST_ESCAPE = 256
_COMMON_ESCAPES = 4
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\n]{0,200}(?:\x07|\x1b\\)|\([A-Z])")
# What a colour code becomes in a browser, a pager or JSON.
_SPELT_ESCAPE = re.compile(rb"\[[0-9;]{0,20}[mK]")
_ESCAPE_SPELLINGS = (b"\xef\xbf\xbd", b"\xe2\x90\x9b", b"^[", b"\\u001b", b"\\x1b")


@dataclass(frozen=True)
class Block:
    """`data[start:end]` is this block's own share of the log; the rest is margin."""

    data: bytes
    start: int
    end: int
    offset: int  # Of `data[0]` in the whole text.
    first_line: int  # The number of the line that holds `data[0]`.

    @property
    def is_last(self) -> bool:
        return self.end == len(self.data)


def read_blocks(stream: io.BufferedReader, name: str) -> Iterator[Block]:
    """At least one block. The last is never a sliver, because the end of a log is read most closely."""
    data, start, offset, line = b"", 0, 0, 1
    for chunk in _without_escapes(_as_utf8(_unpacked(stream, name))):
        data += chunk
        while len(data) - start >= 2 * BLOCK_BYTES:
            end = start + BLOCK_BYTES
            yield Block(data[: end + MARGIN_BYTES], start, end, offset, line)
            done = end - MARGIN_BYTES
            line += data.count(b"\n", 0, done)
            data, start, offset = data[done:], MARGIN_BYTES, offset + done
    if offset == 0 and b"\n" not in data.rstrip():  # Then a carriage return is its line ending.
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    yield Block(data, start, len(data), offset, line)


def _unpacked(stream: io.BufferedReader, name: str) -> Iterator[bytes]:
    head = stream.peek(8)
    for mark, kind in _ARCHIVES.items():
        if head.startswith(mark):
            raise InputError(f"{name} is a {kind}. Unpack it and give the log inside.")
    if head.startswith(b"\x1f\x8b"):
        return _until_damaged(gzip.GzipFile(fileobj=stream), name)
    if head.startswith(b"\xfd7zXZ\0"):
        return _until_damaged(lzma.LZMAFile(stream), name)
    if re.match(rb"BZh\d1AY", head):
        return _until_damaged(bz2.BZ2File(stream), name)
    return iter(lambda: stream.read(BLOCK_BYTES), b"")


def _until_damaged(packed: io.BufferedIOBase, name: str) -> Iterator[bytes]:
    """A job that was killed leaves its compressed log without an end, and what is there is worth reading."""
    pending = bytearray()
    with packed:
        try:
            while piece := packed.read1(BLOCK_BYTES):
                pending += piece
                if len(pending) >= BLOCK_BYTES:
                    yield bytes(pending)
                    pending.clear()
        except EOFError:
            pass
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise InputError(f"{name} is compressed and damaged ({error}). Copy it again.") from None
    yield bytes(pending)


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    if (encoding := sniff_encoding(first)).startswith("utf-8"):  # Only the lines that count are decoded.
        return chain([first.removeprefix(codecs.BOM_UTF8)], chunks)
    return map(str.encode, codecs.iterdecode(chain([first], chunks), encoding, "replace"))


def _without_escapes(chunks: Iterator[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        text = _strip_escapes(held + chunk) if held or b"\x1b" in chunk else chunk
        unfinished = text.find(b"\x1b", -_LONGEST_ESCAPE)
        text, held = (text, b"") if unfinished < 0 else (text[:unfinished], text[unfinished:])
        text = _without_spelt_escapes(text).replace(b"\0", b"")
        yield text if text.isascii() else text.replace(_NO_BREAK_SPACE, b" ")
    yield held


def _strip_escapes(text: bytes) -> bytes:
    """A log repeats the same few codes, and `replace` removes one of them much faster than a pattern does."""
    for _ in range(_COMMON_ESCAPES):
        if not (found := _ESCAPE.search(text)):
            return text
        text = text.replace(found[0], b"")
    return _ESCAPE.sub(b"", text)


def _without_spelt_escapes(text: bytes) -> bytes:
    if b"[0m" not in text:  # Whatever sets a colour resets it, and one search is cheaper than five.
        return text
    for spelling in _ESCAPE_SPELLINGS:
        text = text.replace(spelling + b"[", b"[")
    return _SPELT_ESCAPE.sub(b"", text)
