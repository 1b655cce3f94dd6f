"""Makes text safe for a log, a report or a terminal: secrets are masked, and control codes dropped."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from mlconform.secret_shapes import WORDS, mask_shapes

MASK = "***"

# Shorter values ("1", "true") are settings, and masking them everywhere would shred a log.
_SHORTEST_SECRET = 6
_SECRET_NAME = re.compile(rf"(?:{WORDS}|[_-](?:pat|pass|pwd|auth))(?:[_-]?\d+)?$|secret|password", re.I)
# A key may open a lock or a table. The second kind says so in its name, and holds a name itself.
_KEY_NAME = re.compile(r"[_-]key(?:[_-]?\d+)?$", re.I)
_TABLE_KEY_NAME = re.compile(
    r"(?:^|[_-])(?:model|cache|config|dataset|data|engine|sort|primary|partition|object|project|job|input|"
    r"output|text|label|metric|benchmark|scenario|system)[_-]key",
    re.I,
)
_LONGEST_NAME, _LONGEST_FRAME = 40, 16
_JSON_SECRET = re.compile(rf'"\w*(?:auth|{WORDS})"\s*:\s*"([^"]+)"', re.I)
_PLAIN_NAME = re.compile(r"(?:\d{0,4}[A-Za-z]{0,14}\d{0,4}[A-Za-z]?(?:[._/-]|$)){1,8}")
_CONTROL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x1f\x7f-\x9f\ud800-\udfff]")

_known_values: set[str] = set()
_keys: set[str] = set()  # Those of them that may yet prove to be no secret.
_public_names: set[str] = set()


def remember_secrets(variables: Mapping[str, str]) -> None:
    """From now on, masks the values of those variables whose names mark them as secrets."""
    for name, value in variables.items():
        is_certain = bool(_SECRET_NAME.search(name))
        is_key = _KEY_NAME.search(name) and not (_TABLE_KEY_NAME.search(name) and _is_plain_name(value))
        if (is_certain or (is_key and not _is_public(value))) and not _is_a_path(value):
            parts = {part for part in _parts_of(value) if len(part) >= _SHORTEST_SECRET}
            if is_certain:
                _keys.difference_update(parts)
            else:
                _keys.update(parts - _known_values)
            _known_values.update(parts)


def never_mask(names: Iterable[str]) -> None:
    """These name models, hosts and the like. A `..._KEY` that is part of one is no secret."""
    _public_names.update(names)
    _known_values.difference_update([key for key in _keys if _is_public(key)])


def _is_public(value: str) -> bool:
    return any(value in name for name in _public_names)


def _is_plain_name(value: str) -> bool:
    return len(value) <= _LONGEST_NAME and bool(_PLAIN_NAME.fullmatch(value))


def _parts_of(value: str) -> Iterator[str]:
    """Logs are masked line by line, and a tool prints the fields of a JSON value each by itself."""
    fields = _JSON_SECRET.findall(value)
    yield from fields
    if not fields and "\n" not in value:  # As a server's error would quote it.
        yield from ((escaped := json.dumps(value)[1:-1]), escaped.replace("/", "\\/"))
    # A short line of such a value is only its frame, as in `"auths": {`.
    yield from (line for line in value.splitlines() if not fields or len(line.strip()) > _LONGEST_FRAME)
    for field in fields:
        with suppress(ValueError):  # Docker's `auth` is "user:password" in Base64.
            yield base64.b64decode(field, validate=True).decode().partition(":")[2]


def _is_a_path(value: str) -> bool:
    return value.startswith("/") and os.path.exists(value)  # noqa: PTH110 - Path.exists raises on long names.


def redact(text: str, *, same_length: bool = False) -> str:
    """With `same_length` a mask takes as many bytes as its secret, so that a binary file keeps its layout."""

    def mask(secret: str) -> str:
        return "*" * len(secret.encode(errors="surrogateescape")) if same_length else MASK

    for value in sorted(_known_values, key=len, reverse=True):
        if value in text:
            text = text.replace(value, mask(value))
        if "\0" in text:  # As UTF-16 has it.
            text = text.replace("\0".join(value), "\0".join("*" * len(value)))
    return mask_shapes(text, mask)


def printable(text: str) -> str:
    """One line that cannot move a terminal's cursor or change its state."""
    return _CONTROL_CODES.sub("", text.replace("\n", " ").replace("\t", " "))


remember_secrets(os.environ)
