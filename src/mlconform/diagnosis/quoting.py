"""What a diagnosis quotes from the log, made safe to show: masked, printable and short."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from mlconform.diagnosis import messages, tracebacks
from mlconform.diagnosis.lines import Line
from mlconform.diagnosis.matching import Hit
from mlconform.diagnosis.ranking import Root
from mlconform.records import QUOTING, Category, Evidence
from mlconform.redaction import MASK, printable, redact

LONGEST_EVIDENCE = 400
_LONGEST_MESSAGE = 1000
_LONGEST_ADVICE = 500
_LONGEST_OTHER = 300
LONGEST_DETAIL = 200
_MOST_OTHERS = 2
_LINES_LEADING_UP = 3
_ELLIPSIS = "..."

# A path, a flag, a quoted or compound name, or a number.
_NAME = re.compile(
    r"""[\w.~-]*/[\w./@+-]*\w|--?[a-z][\w-]+|(?<=['"`])[\w.+-]+(?=['"`])|\w+(?:[_.]\w+)+|\b\d{3,}\b"""
)
_LABEL = re.compile(r"^.*?(?:Error|ERROR|Exception)\W")
_LOGS_IN = re.compile(r"auth|log_?in|passw|secret|token(?!iz|s)|credential|key\b|connect|header", re.I)
_LITERAL = re.compile(r"""(["']).*?(?:\1|$)""")
_NO_NEWS = re.compile(f"%\\||{tracebacks.LINK.pattern}")
_FILE = re.compile(
    r"(?<![\w./@~+-])[\w./@~+-]+"
    r"\.(?:onnx|safetensors|gguf|bin|pth?|ckpt|pkl|np[yz]|json|tar|t?gz|zip|whl|parquet|engine|plan)\b"
)
_ADDRESS = re.compile(r"""https?://[^\s'"]*\w|host=\S+|\bport \d+""")
# What the reader needs to be told, where the messages leave it out.
_SUBJECTS: dict[Category, tuple[str, re.Pattern[str]]] = {
    "corrupt-artifact": ("file", _FILE),
    "disk-space": ("file", _FILE),
    "network": ("address", _ADDRESS),
}


def last_lines(line: Line) -> list[Evidence]:
    """What the log says just before this line."""
    return [_quote(earlier) for earlier in islice(line.earlier(), _LINES_LEADING_UP)][::-1]


def evidence_of(hit: Hit) -> tuple[Evidence, ...]:
    return (_quote(hit.line, hit.found[0] if hit.found else ""),)


def says_nothing(root: Root) -> bool:
    return (root.error.is_bare and not root.error.is_known) or not root.error.line.raw


def message_of(root: Root) -> str:
    """From its first line, if the line that matched is a later one."""
    line = root.error.line
    for hit in root.company:
        if hit.rank != "wrapper" and 0 < line.number - hit.line.number <= messages.MOST_LINES:
            lines = messages.whole(hit.line)
            if lines[-1].number >= line.number and len(messages.text_of(lines)) <= _LONGEST_MESSAGE:
                return messages.text_of(lines)
    return messages.message_at(line)


def specifics(root: Root, said: str, told: str) -> Iterator[str]:
    """The tool's own message, where it was raised, and what else names a thing that those do not."""
    line = root.error.line
    start = (line, *(hit.line for hit in root.company if hit.line.raw and said.startswith(hit.line.message)))
    if said:
        yield f'{QUOTING}"{safe(said, _LONGEST_MESSAGE)}"'
    told += said
    exception = next((each for each in start if tracebacks.is_exception(each)), None)
    if exception and root.error.rank != "wrapper":
        chained = [hit.line for hit in root.company if tracebacks.are_chained(exception, hit.line)]
        if frame := tracebacks.telling_frame(sorted([exception, *chained], key=lambda each: each.offset)):
            told += frame.source
            yield _place(frame)
    # The last exception is worth telling in any case, and another error if it names something new.
    others = [
        (messages.message_at(hit.line), tracebacks.is_exception(hit.line) and not hit.is_known)
        for hit in reversed(root.company)
        if _adds_to(root, hit)
    ]
    if not root.error.is_known or root.error.rank == "wrapper":
        before = next(((exception and tracebacks.heading_of(exception)) or line).earlier(), None)
        if before and before.level != "warning" and not _NO_NEWS.search(before.message):
            others.insert(0, (messages.text_of([before]), says_nothing(root)))
    for _ in range(_MOST_OTHERS):
        news = (text for text, matters in others if text not in told and (matters or _names_more(text, told)))
        if other := next(news, None):
            told += other
            yield f'Also: "{safe(other, _LONGEST_OTHER)}"'
    kind, subject = _SUBJECTS.get(root.known_by.category, ("", None))
    if subject and not subject.search(told) and (named := subject.findall(redact(line.text_before))):
        yield f"The last {kind} that the log names before it is {safe(named[-1], LONGEST_DETAIL)}."


def _place(frame: tracebacks.Frame) -> str:
    # Code passes a secret in more ways than masking knows, so no text in such a line is shown.
    code = _LITERAL.sub(f'"{MASK}"', frame.source) if _LOGS_IN.search(frame.source) else frame.source
    source = f": `{safe(code, LONGEST_DETAIL)}`" if code else ""
    return f"(in {safe(frame.path, LONGEST_DETAIL, len(frame.path))}, line {frame.line}{source})."


def _adds_to(root: Root, hit: Hit) -> bool:
    """A known hint that lost is beside the point, and a wrapper only helps where nothing else does."""
    if hit.rank == "wrapper" or (hit.is_bare and not hit.is_known):
        return says_nothing(root) and not hit.gives_up
    return not (hit.rank == "hint" and hit.is_known)


def _names_more(text: str, told: str) -> bool:
    return any(name not in told for name in _NAME.findall(_LABEL.sub("", text)))


def advice(root: Root, said: str) -> Iterator[str]:
    """The tool's own, from the error or else from the last other error of the same kind that gives some."""
    alike = (hit.line for hit in reversed(root.company) if hit.category == root.known_by.category)
    for text in chain([said], map(messages.message_at, alike)):
        if sentences := messages.advice_in(redact(text)):
            yield f'The tool advises: "{safe(" ".join(sentences), _LONGEST_ADVICE)}" Otherwise:'
            return


def safe(text: str, limit: int, focus: int = 0) -> str:
    return shorten(" ".join(printable(redact(text)).split()), limit, focus)


def _quote(line: Line, focus: str = "") -> Evidence:
    text = redact(printable(line.text))
    return Evidence(line.number, shorten(text, LONGEST_EVIDENCE, max(0, text.find(focus[:40]))))


def shorten(text: str, limit: int, focus: int) -> str:
    if len(text) <= limit:
        return text
    start = max(0, min(focus - limit // 4, len(text) - limit))
    part = text[start : start + limit]
    if start:
        part = _ELLIPSIS + part[len(_ELLIPSIS) :]
    return part[: -len(_ELLIPSIS)] + _ELLIPSIS if start + limit < len(text) else part
