"""Turns a match into sentences and evidence that are safe to show: masked, printable and short."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice

from mlconform.diagnosis import messages, statuses, tracebacks
from mlconform.diagnosis.lines import Line
from mlconform.diagnosis.matching import Hit, captures
from mlconform.diagnosis.ranking import Root
from mlconform.records import QUOTING, Category, Diagnosis, Evidence
from mlconform.redaction import MASK, printable, redact

LONGEST_EVIDENCE = 400
_LONGEST_MESSAGE = 1000
_LONGEST_ADVICE = 500
_LONGEST_OTHER = 300
_LONGEST_DETAIL = 200
_MOST_OTHERS = 2
_MOST_EVIDENCE = 5
_MOST_NUMBERS = 20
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
_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]\w*)\}")
_OPTIONAL = re.compile(r"\[([^][{]*\{[a-z_]\w*\}[^][]*)\]")


def placeholders(template: str) -> tuple[set[str], set[str]]:
    """The names that a template needs, and those that it can do without."""
    optional = {name for part in _OPTIONAL.findall(template) for name in _PLACEHOLDER.findall(part)}
    return set(_PLACEHOLDER.findall(_OPTIONAL.sub("", template))), optional


def fill(template: str, values: Mapping[str, str]) -> str:
    def keep_if_known(part: re.Match[str]) -> str:
        return part[1] if all(name in values for name in _PLACEHOLDER.findall(part[1])) else ""

    return _PLACEHOLDER.sub(lambda name: values.get(name[1], "?"), _OPTIONAL.sub(keep_if_known, template))


def diagnose(root: Root) -> Diagnosis:
    error, signature = root.error, root.known_by.signature
    said = _message_of(root)
    values = _values(root.known_by)
    if signature.rank == "lead":
        values["error"] = _safe(said, _LONGEST_DETAIL)
    cause, fix = _sentence(fill(signature.rule.cause, values)), fill(signature.rule.fix, values)
    if not signature.from_lab:  # A lab has chosen what to capture, and its words stand as they are.
        cause = " ".join([cause, *_specifics(root, said, cause)])
        fix = " ".join([*_advice(root, said), fix])
    later = [hit for hit in root.company if hit.line.offset > error.line.offset]
    if "status" not in values and (status := _status_worth_decoding(root.known_by, later)) is not None:
        cause += f" The run ended with {statuses.describe(status)}."
    # Where the error says nothing itself, whatever was printed just before it is the best lead.
    leading_up = last_lines(error.line) if _says_nothing(root) else []
    following = [hit for hit in later if hit.rank != "wrapper"][:2] + later[-1:]
    quoted = [evidence for hit in (error, *following) if hit.line.raw for evidence in evidence_of(hit)]
    evidence = tuple(dict.fromkeys([*leading_up, *quoted]))[:_MOST_EVIDENCE]
    return Diagnosis(signature.category, cause, fix, evidence, "certain" if root.is_certain else "guess")


def last_lines(line: Line) -> list[Evidence]:
    """What the log says just before this line."""
    return [_quote(earlier) for earlier in islice(line.earlier(), _LINES_LEADING_UP)][::-1]


def evidence_of(hit: Hit) -> tuple[Evidence, ...]:
    return (_quote(hit.line, hit.found[0] if hit.found else ""),)


def _says_nothing(root: Root) -> bool:
    return (root.error.is_bare and not root.error.is_known) or not root.error.line.raw


def _message_of(root: Root) -> str:
    """From its first line, if the line that matched is a later one."""
    line = root.error.line
    for hit in root.company:
        if hit.rank != "wrapper" and 0 < line.number - hit.line.number <= messages.MOST_LINES:
            lines = messages.whole(hit.line)
            if lines[-1].number >= line.number and len(messages.text_of(lines)) <= _LONGEST_MESSAGE:
                return messages.text_of(lines)
    return messages.message_at(line)


def _specifics(root: Root, said: str, told: str) -> Iterator[str]:
    """The tool's own message, where it was raised, and what else names a thing that those do not."""
    line = root.error.line
    start = (line, *(hit.line for hit in root.company if hit.line.raw and said.startswith(hit.line.message)))
    if said:
        yield f'{QUOTING}"{_safe(said, _LONGEST_MESSAGE)}"'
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
            others.insert(0, (before.message, _says_nothing(root)))
    for _ in range(_MOST_OTHERS):
        news = (text for text, matters in others if text not in told and (matters or _names_more(text, told)))
        if other := next(news, None):
            told += other
            yield f'Also: "{_safe(other, _LONGEST_OTHER)}"'
    kind, subject = _SUBJECTS.get(root.known_by.category, ("", None))
    if subject and not subject.search(told) and (named := subject.findall(redact(line.text_before))):
        yield f"The last {kind} that the log names before it is {_safe(named[-1], _LONGEST_DETAIL)}."


def _place(frame: tracebacks.Frame) -> str:
    # Code passes a secret in more ways than masking knows, so no text in such a line is shown.
    code = _LITERAL.sub(f'"{MASK}"', frame.source) if _LOGS_IN.search(frame.source) else frame.source
    source = f": `{_safe(code, _LONGEST_DETAIL)}`" if code else ""
    return f"(in {_safe(frame.path, _LONGEST_DETAIL, len(frame.path))}, line {frame.line}{source})."


def _adds_to(root: Root, hit: Hit) -> bool:
    """A known hint that lost is beside the point, and a wrapper only helps where nothing else does."""
    if hit.rank == "wrapper" or (hit.is_bare and not hit.is_known):
        return _says_nothing(root) and not hit.gives_up
    return not (hit.rank == "hint" and hit.is_known)


def _names_more(text: str, told: str) -> bool:
    return any(name not in told for name in _NAME.findall(_LABEL.sub("", text)))


def _advice(root: Root, said: str) -> Iterator[str]:
    """The tool's own, from the error or else from the last other error of the same kind that gives some."""
    alike = (hit.line for hit in reversed(root.company) if hit.category == root.known_by.category)
    for text in chain([said], map(messages.message_at, alike)):
        if advice := messages.advice_in(redact(text)):
            yield f'The tool advises: "{_safe(" ".join(advice), _LONGEST_ADVICE)}" Otherwise:'
            return


def _safe(text: str, limit: int, focus: int = 0) -> str:
    return _shorten(" ".join(printable(redact(text)).split()), limit, focus)


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."


def _values(hit: Hit) -> dict[str, str]:
    # A capture can cut a secret loose from the words that give it away, so it is checked in its place.
    line, captured = hit.line, captures(hit)
    masked = redact((line.before + line.raw + line.after).decode(errors="replace"))
    values = {
        name: _shorten(
            _masked_part(printable(text).strip(), masked), _LONGEST_DETAIL, len(text) * (name == "path")
        )
        for name, text in captured.items()
    }
    for name in filter(lambda name: name.endswith("_numbers"), values):
        values[name] = ", ".join(sorted(re.findall(r"\d+", captured[name]), key=int)[:_MOST_NUMBERS])
    if (status := _status(hit)) is not None:
        values["status"] = statuses.describe(status)
    return values


def _masked_part(text: str, masked_whole: str) -> str:
    masked = redact(text)
    plain_parts = re.findall(r"[!-~]+", masked)
    return masked if all(part in masked_whole for part in plain_parts) else MASK


def _status(hit: Hit) -> int | None:
    text = (hit.found and hit.found.groupdict().get("status")) or ""
    return int(text) if re.fullmatch(r"-?\d{1,10}", text) else None


def _status_worth_decoding(root: Hit, later: list[Hit]) -> int | None:
    found = [status for hit in later if (status := _status(hit)) is not None]
    if root.is_known:
        found = [status for status in found if statuses.is_raw(status)]
    return max(found, key=lambda status: len(statuses.describe(status)), default=None)


def _quote(line: Line, focus: str = "") -> Evidence:
    text = redact(printable(line.text))
    return Evidence(line.number, _shorten(text, LONGEST_EVIDENCE, max(0, text.find(focus[:40]))))


def _shorten(text: str, limit: int, focus: int) -> str:
    if len(text) <= limit:
        return text
    start = max(0, min(focus - limit // 4, len(text) - limit))
    part = text[start : start + limit]
    if start:
        part = _ELLIPSIS + part[len(_ELLIPSIS) :]
    return part[: -len(_ELLIPSIS)] + _ELLIPSIS if start + limit < len(text) else part
