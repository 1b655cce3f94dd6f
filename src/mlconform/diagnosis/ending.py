"""A program's last words, which need not call themselves an error."""

import re
from itertools import islice, takewhile

from mlconform.diagnosis import tracebacks
from mlconform.diagnosis.lines import FRAME, Line
from mlconform.diagnosis.matching import Hit, Matcher
from mlconform.diagnosis.signature import HEALTHY_RANKS
from mlconform.diagnosis.survival import fate_of, is_work

_MOST_LINES = 25
_OUTSPOKEN = re.compile(r"error|exception|fatal|abort|\bfail(?:ed|ure)\b(?! to )", re.I)
_AFTERMATH = re.compile(
    r"(?:Please|See|Use|Try|Check|Run|You|For|If|Make sure|Should|Did you|Press|Exit\w*|[Uu]sage|Set|To)\b"
    r"|Include the |\S+ usage: |https?:|\W+$|\w*make(?:\[\d+\])?: (?:Enter|Leav)ing"
)


def last_words(before: Line, matcher: Matcher, *, has_failed: bool) -> Hit | None:
    """The first line with words of failure after the last work, or in a failed run one that a lead fits."""
    before = (tracebacks.is_exception(before) and tracebacks.heading_of(before)) or before
    lines = list(takewhile(lambda line: not is_work(line), islice(before.earlier(), _MOST_LINES)))
    plain = matcher.built_in["last-words"]
    hits: list[Hit] = []
    said: Line | None = None
    for line in _outside_warnings(lines[::-1]):
        known, is_frame = matcher.match(line), FRAME.match(line.message)
        if known and (known.rank in HEALTHY_RANKS or known.fate != "fatal"):
            if known.rank != "harmless" or tracebacks.is_exception(line):
                hits, said = [], None
        elif (known and known.rank == "wrapper") or not (is_frame or _is_meant(line)):
            continue
        elif is_frame or known or plain.first_match(line) or matcher.is_mentioned(line):
            hits.append(Hit(plain, line, None, "lead"))
        elif not (line.indent or _AFTERMATH.match(line.message)):
            # Programs say "cannot" and "failed to" and go on, so any ordinary line after those is work.
            hits = [hit for hit in hits if _OUTSPOKEN.search(hit.line.message)]
            said = line
    if not hits and has_failed and said and matcher.lead_for(said, said.message):
        return Hit(plain, said, None, "lead")
    return min(hits, key=lambda hit: not matcher.lead_for(hit.line, hit.line.message), default=None)


def _is_meant(line: Line) -> bool:
    return not line.is_quotation and fate_of(line) == "fatal"


def _outside_warnings(lines: list[Line]) -> list[Line]:
    """A warning runs on in lines that are set in, that start in lower case, or that follow its colon."""
    kept: list[Line] = []
    warning: Line | None = None
    for line in lines:
        if warning and line.level == "unmarked" and not (warning.indent and not line.indent):
            is_open = warning.level != "warning" or re.search(r"[:,]$|[a-z]Warning: ", warning.message)
            is_wrapped = line.message[0].islower() and not warning.message.endswith(".")
            if line.indent or is_wrapped or (is_open and line.number == warning.number + 1):
                warning = line
                continue
        warning = line if line.level == "warning" else None
        kept += [] if warning else [line]
    return kept
