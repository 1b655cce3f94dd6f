"""Tries the signatures on one line."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlconform.diagnosis import tracebacks
from mlconform.diagnosis.lines import Line
from mlconform.diagnosis.prefilter import CueIndex
from mlconform.diagnosis.signature import HEALTHY_RANKS, RANKS, Rank, Signature, cues_of
from mlconform.diagnosis.survival import Fate, fate_of
from mlconform.records import Category

_LONGEST_HARMLESS_TAIL = 100


@dataclass(frozen=True)
class Hit:
    signature: Signature
    line: Line
    found: re.Match[str] | None  # An exception is an error by its place alone.
    rank: Rank
    fate: Fate = "fatal"

    @property
    def category(self) -> Category:
        return self.signature.category

    @property
    def is_known(self) -> bool:
        return self.category != "unknown"

    @property
    def is_error(self) -> bool:
        """Whether it is fatal by itself, and more than the passing on of another."""
        return self.fate == "fatal" and self.rank in ("cause", "symptom")

    @property
    def is_bare(self) -> bool:
        """Whether it has no message of its own, as a crash or an exit status has none."""
        return self.found is not None and "error" not in self.found.groupdict()

    @property
    def is_lasting(self) -> bool:
        """Whether it holds whatever the program did next."""
        return self.signature.rule.lasting and self.rank not in ("hint", "wrapper")

    @property
    def gives_up(self) -> bool:
        """Whether it is a tool's own word that its step has failed."""
        return self.signature.rule.lasting and not self.is_lasting and self.fate == "fatal"


class Matcher:
    def __init__(self, signatures: Sequence[Signature]) -> None:
        by_cue: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
        for place, signature in enumerate(signatures):
            for entry, pattern in enumerate(signature.cued_patterns):
                for cue in cues_of(pattern):
                    by_cue[cue].append((place, entry))
        self._signatures = signatures
        self._leads = [each for each in signatures if each.rank == "lead" and each.category != "unknown"]
        self._mentions = [each for each in signatures if each.rule.rank == "mention"]
        self.built_in = {signature.name: signature for signature in signatures if not signature.from_lab}
        self._patterns = list(by_cue.values())
        self._every_cue = CueIndex(list(by_cue), overlapping=True)
        self.index = CueIndex(list(by_cue), overlapping=False)

    def match(self, line: Line) -> Hit | None:
        if line.is_quotation:
            return None
        cues = {match[0] for match in self._every_cue.find(line.raw)}
        hits = []
        for place, entry in sorted({pattern for cue in cues for pattern in self._patterns[cue]}):
            signature = self._signatures[place]
            is_heard = (
                line.level != "warning" or _counts_in_warnings(signature) or signature.rank == "harmless"
            )
            if is_heard and (found := signature.search(signature.rule.match[entry], line)):
                hits.append(Hit(signature, line, found, signature.rank))
        if tracebacks.is_exception(line):
            hits.append(Hit(self.built_in["python-exception"], line, None, "symptom"))
        if not hits:
            return None
        hit = min(hits, key=_precedence)
        if hit.rank == "hint" and any(each.rank == "symptom" for each in hits):
            hit = replace(hit, rank="symptom")  # Words that are often survived were fatal here.
        return hit if hit.rank in HEALTHY_RANKS else _with_fate(hit)

    def lead_for(self, line: Line, message: str) -> Hit | None:
        """The first lead that fits the whole message: a lab's, or ours in the order of their one file."""
        words = Line(line.number, line.offset, " ".join(message.split()).encode(), line.before)
        for signature in self._leads:
            if found := signature.first_match(words):
                return Hit(signature, line, found, "lead")
        return None

    def is_mentioned(self, line: Line) -> bool:
        """Whether a lab's `mention` matches."""
        return any(signature.first_match(line) for signature in self._mentions)


def captures(hit: Hit) -> dict[str, str]:
    """What the patterns caught. The line itself counts most, then the nearest text before it, then after."""
    signature, line = hit.signature, hit.line
    matches = [hit.found] if hit.found else []
    for pattern in filter(None, (signature.rule.context, *signature.rule.details)):
        regex = signature.regex(pattern)
        matches += regex.finditer(line.text)
        matches += reversed(list(regex.finditer(line.text_before)))
        matches += regex.finditer(line.text_after)
    return {name: text for found in reversed(matches) for name, text in found.groupdict().items() if text}


def _counts_in_warnings(signature: Signature) -> bool:
    return signature.rule.in_warnings or signature.rule.lasting


def _precedence(hit: Hit) -> tuple[object, ...]:
    """Which of the signatures that match one line gets it. docs/explain.md says the same in words."""
    rule, found = hit.signature.rule, hit.found
    # In pasted text a harmless line may have run into the next, which can be anything.
    runs_on = hit.line.is_fragment and found and len(found.string) - found.end() > _LONGEST_HARMLESS_TAIL
    takes_any_error = not (hit.is_known or hit.is_bare or hit.rank == "wrapper")
    return (
        not hit.signature.from_lab,
        hit.rank != "harmless" or bool(runs_on),
        takes_any_error or (hit.rank in HEALTHY_RANKS),
        not hit.is_known and hit.rank == "wrapper",
        RANKS.index(hit.rank),
        not hit.is_known,
        not rule.context,
        rule.guess,
        -len(found[0]) if found else 0,
        hit.signature.name,
    )


def _with_fate(hit: Hit) -> Hit:
    rule = hit.signature.rule
    if hit.is_lasting or (rule.lasting and hit.line.level == "info"):
        return hit
    fate = fate_of(hit.line)
    is_lowered = fate == "warning" and not (hit.line.level in ("warning", "info") and rule.in_warnings)
    return replace(hit, fate=fate, rank=max(hit.rank, "hint", key=RANKS.index) if is_lowered else hit.rank)
