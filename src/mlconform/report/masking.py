"""Masks the secrets in a report, wherever in it they are."""

import re
from typing import Any

import msgspec

from mlconform.files import encode_json
from mlconform.records import CATEGORIES, STATUSES, Report
from mlconform.redaction import MASK, never_mask, redact
from mlconform.report.text import printable

_JSON_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"')
_BATCH = 100
# A password may happen to be "network", and a record with "***" for a category could not be read again.
_OWN_WORDS = frozenset(
    {*STATUSES, *CATEGORIES, "supported", "untested", "held", "broken", "unproven", "skipped"}
)


def masked(report: Report) -> Report:
    """The report itself if it holds no secret, else a copy without them."""
    try:
        encoded = msgspec.json.encode(report)
    except UnicodeEncodeError:  # A path in it has a name that is not UTF-8.
        return masked(msgspec.json.decode(encode_json(report), type=Report))
    never_mask(
        {
            name
            for cell in report.cells
            for name in (cell.impl, cell.model, cell.scenario, cell.gpu, cell.host)
        }
    )
    replacements = _replacements(encoded)
    named = _secret_by_name(report)
    arguments = masked_arguments(report.run.arguments)
    if not replacements and not named and arguments == report.run.arguments:
        return report
    document = msgspec.json.decode(encoded)
    document["run"]["arguments"] = arguments
    return msgspec.convert(_replaced(document, replacements, named), Report)


def masked_text(text: str) -> str:
    """Colour codes can split a secret from its name, so they go too where they would hide one."""
    text = redact(text)
    if "\x1b" in text and (bare := redact(plain := printable(text))) != plain:
        return bare
    return text


def _replacements(encoded: bytes) -> dict[str, str]:
    """Most strings of a large report repeat and nearly all are harmless, so each is seen once, in bulk."""
    quoted = b",".join(dict.fromkeys(_JSON_STRING.findall(encoded)))
    texts = msgspec.json.decode(b"[%s]" % quoted)
    replacements: dict[str, str] = {}
    for start in range(0, len(texts), _BATCH):
        batch = texts[start : start + _BATCH]
        joined = "\n".join(batch)
        if masked_text(joined) != joined:
            replacements.update((text, new) for text in batch if (new := masked_text(text)) != text)
    return {text: new for text, new in replacements.items() if text not in _OWN_WORDS}


def _secret_by_name(report: Report) -> set[tuple[str, str]]:
    """Entries such as {"HF_TOKEN": "..."}, whose values look harmless on their own."""
    tables = [cell.variant for cell in report.cells]
    for host in report.run.hosts:
        tables += [host.environment, *host.implementations.values()]
    entries = {entry for table in tables for entry in table.items()}
    return {(name, value) for name, value in entries if _gives_away(f"{name}=", value)}


def masked_arguments(words: list[str]) -> list[str]:
    pairs = zip(["", *words], words, strict=False)
    return [MASK if _gives_away(f"{flag} ", word) else redact(word) for flag, word in pairs]


def _gives_away(lead: str, value: str) -> bool:
    return not redact(lead + value).endswith(redact(value))


def _replaced(value: Any, replacements: dict[str, str], named: set[tuple[str, str]]) -> Any:
    if isinstance(value, str):
        return replacements.get(value, value)
    if isinstance(value, list):
        return [_replaced(item, replacements, named) for item in value]
    if isinstance(value, dict):
        return {
            key: MASK
            if isinstance(item, str) and (key, item) in named
            else _replaced(item, replacements, named)
            for key, item in value.items()
        }
    return value
