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

# For `errors=`. A byte that is no UTF-8 comes from an editor on Windows, and may be a letter of a path.
WINDOWS_1252 = "mlconform.windows-1252"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(WINDOWS_1252, _as_windows_1252)


def sniff_encoding(head: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, by the first four bytes. NULs there are the hole of a rotated log."""
    return json.detect_encoding(head if any(head[:4]) else b"")


def decode_text(data: bytes) -> str:
    """Text with plain newlines."""
    return data.decode(sniff_encoding(data), WINDOWS_1252).replace("\r\n", "\n").replace("\r", "\n")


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
