"""Reads files as people really save them, and writes ours so that a crash leaves no half of one."""

import codecs
import json
import os
import re
import stat
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from mlconform.errors import InputError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MIB = 1024**2
GIB = 1024**3

_RAW_BYTE = re.compile("[\ud800-\udfff]")

# UTF-32 comes first: its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def sniff_encoding(head: bytes) -> str:
    """The encoding of a text that starts with these bytes."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    sample = head[:256]
    for encoding, high_bytes, low_bytes in (
        ("utf-16-le", sample[1::2], sample[::2]),
        ("utf-16-be", sample[::2], sample[1::2]),
    ):
        if high_bytes.count(0) > 0.8 * len(high_bytes) and 0 not in low_bytes:
            return encoding
    return "utf-8"


def decode_text(data: bytes) -> str:
    """Text with plain newlines, from UTF-8, UTF-16, UTF-32 or Windows' Western code page."""
    encoding = sniff_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252" if encoding == "utf-8" else encoding, errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: Path, *, limit_mib: int) -> str:
    """The whole of a text file, refused unread if it is larger than the limit."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"{path} is not a file. Give the path of a file.")
        if status.st_size > limit_mib * MIB:
            raise InputError(
                f"{path} is {status.st_size / MIB:.0f} MiB, over the limit of {limit_mib} MiB for this kind "
                "of file. Check that it is the right one."
            )
        return decode_text(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its rights.") from None


def as_utf8(text: str) -> str:
    """With `\\xe9` for each byte of a file's name that is not UTF-8, which JSON cannot hold."""
    return _RAW_BYTE.sub(lambda byte: f"\\x{ord(byte[0]) & 0xFF:02x}", text)


def encode_json(value: object) -> bytes:
    """Paths become text, whatever bytes their names have."""
    try:
        return msgspec.json.encode(value, enc_hook=str)
    except UnicodeEncodeError:
        text = json.dumps(msgspec.to_builtins(value, enc_hook=str), ensure_ascii=False)
        return _RAW_BYTE.sub(lambda byte: "\\" + as_utf8(byte[0]), text).encode()


def write_files(folder: Path, texts: Mapping[str, str]) -> None:
    """`texts` is by path in the folder."""
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def read_toml(path: Path, *, limit_mib: int = 4) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, limit_mib=limit_mib))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct the file there.") from None
    except RecursionError:
        raise InputError(f"{path} nests too deeply to be read. Check that it is the right file.") from None


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replaces the file in one step. If writing fails, what was there stays."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as stream:
            stream.write(content.encode(errors="replace") if isinstance(content, str) else content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
