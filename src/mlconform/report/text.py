"""Names, numbers and times as people read them, and text from logs made harmless."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone

import msgspec

from mlconform.records import CellRecord, HostRecord, Metric, variant_of

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\))")
# Control characters, what XML forbids, and the marks that turn the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LINE_BREAK = re.compile("[\n\t\u2028\u2029]")
_CLOCKS_DIFFER_SECONDS = 3600


def printable(text: str) -> str:
    """Without colour codes and control characters. Line breaks and tabs stay."""
    if text.isprintable():
        return text
    text = _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    return _UNPRINTABLE.sub("\ufffd", text)


def one_line(text: str) -> str:
    return text if text.isprintable() else _LINE_BREAK.sub(" ", printable(text))


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def listed(names: Sequence[str], limit: int) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def pairs(values: Mapping[str, str]) -> str:
    return ", ".join(f"{key} {value}" for key, value in values.items() if value)


def place(cell: CellRecord) -> str:
    """The GPU, its card and its host: `h100#1@lab-3`."""
    card = "" if cell.card is None else f"#{cell.card}"
    return f"{cell.gpu}{card}@{cell.host}" if cell.host else f"{cell.gpu}{card}"


def cell_name(cell: CellRecord) -> str:
    """With its variant, if the run made several."""
    return f"{_plain_name(cell)}{_varied(cell)}"


def full_name(cell: CellRecord) -> str:
    variant = variant_of(cell)
    return f"{_plain_name(cell)} ({pairs(variant)})" if variant else _plain_name(cell)


def _plain_name(cell: CellRecord) -> str:
    return f"{cell.impl} {cell.model} {cell.scenario} on {place(cell)}"


def _varied(cell: CellRecord) -> str:
    return f" [{cell.label}]" if cell.label else ""


def cell_names(cells: Iterable[CellRecord]) -> list[str]:
    """Cells that differ only in scenario are named together: "builtin bert Offline/Server on h100"."""
    scenarios: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for cell in cells:
        scenarios[cell.impl, cell.model, place(cell) + _varied(cell)][cell.scenario] = None
    return [f"{impl} {model} {'/'.join(some)} on {where}" for (impl, model, where), some in scenarios.items()]


def cards(host: HostRecord) -> str:
    counts = Counter(device.gpu.name for device in host.gpus)
    return ", ".join(f"{count} x {name}" for name, count in sorted(counts.items()))


def figure(metric: Metric) -> str:
    value = f"{metric.value:,.0f}" if abs(metric.value) >= 1000 else f"{metric.value:.4g}"
    return f"{metric.name}: {value} {metric.unit}".rstrip()


def parse_time(text: str) -> datetime | None:
    """An RFC 3339 time, taken as UTC if it has no zone, or `None` for anything else."""
    try:
        moment = msgspec.convert(text, datetime)
        return moment.astimezone(timezone.utc) if moment.tzinfo else moment.replace(tzinfo=timezone.utc)
    except (msgspec.ValidationError, ValueError, OverflowError):
        return None


def timestamp(text: str) -> float | None:
    return moment.timestamp() if (moment := parse_time(text)) else None


def credible_timestamp(text: str) -> float | None:
    """`None` also for a time that has not come yet: a wrong clock must not make a run the newest."""
    seconds = timestamp(text)
    return None if seconds is None or seconds > time.time() + _CLOCKS_DIFFER_SECONDS else seconds


def span(seconds: float) -> str:
    for unit, size, fewest in (("days", 86400, 3), ("hours", 3600, 2), ("minutes", 60, 2)):
        if seconds >= size * fewest:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"


def when(text: str) -> str:
    moment = parse_time(text)
    return f"{moment:%Y-%m-%d %H:%M} UTC" if moment else text or "an unknown time"
