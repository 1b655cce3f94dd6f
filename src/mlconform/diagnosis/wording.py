"""Turns the root cause into a diagnosis, by filling in its signature's sentences."""

import re
from collections.abc import Mapping

from mlconform.diagnosis import quoting, statuses
from mlconform.diagnosis.matching import Hit, captures
from mlconform.diagnosis.ranking import Root
from mlconform.records import GUESS, Diagnosis
from mlconform.redaction import MASK, printable, redact

_MOST_EVIDENCE = 5
_MOST_NUMBERS = 20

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
    said = quoting.message_of(root)
    values = _values(root.known_by)
    if signature.rank == "lead":
        values["error"] = quoting.safe(said, quoting.LONGEST_DETAIL)
    cause, fix = _sentence(fill(signature.rule.cause, values)), fill(signature.rule.fix, values)
    if not signature.from_lab:  # A lab has chosen what to capture, and its words stand as they are.
        cause = " ".join([cause, *quoting.specifics(root, said, cause)])
        fix = " ".join([*quoting.advice(root, said), fix])
    if root.known_by.is_known and not root.is_certain:
        cause = GUESS + cause
    later = [hit for hit in root.company if hit.line.offset > error.line.offset]
    if "status" not in values and (status := _status_worth_decoding(root.known_by, later)) is not None:
        cause += f" The run ended with {statuses.describe(status)}."
    # Where the error says nothing itself, whatever was printed just before it is the best lead.
    leading_up = quoting.last_lines(error.line) if quoting.says_nothing(root) else []
    following = [hit for hit in later if hit.rank != "wrapper"][:2] + later[-1:]
    quoted = [
        evidence for hit in (error, *following) if hit.line.raw for evidence in quoting.evidence_of(hit)
    ]
    evidence = tuple(dict.fromkeys([*leading_up, *quoted]))[:_MOST_EVIDENCE]
    return Diagnosis(signature.category, cause, fix, evidence, "certain" if root.is_certain else "guess")


def _sentence(text: str) -> str:
    return text if text.endswith((".", "!", "?")) else f"{text}."


def _values(hit: Hit) -> dict[str, str]:
    # A capture can cut a secret loose from the words that give it away, so it is checked in its place.
    line, captured = hit.line, captures(hit)
    masked = redact((line.before + line.raw + line.after).decode(errors="replace"))
    values = {
        name: quoting.shorten(
            _masked_part(printable(text).strip(), masked),
            quoting.LONGEST_DETAIL,
            len(text) * (name == "path"),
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
