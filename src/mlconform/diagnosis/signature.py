"""What a signature is. docs/explain.md describes the same fields for those who write one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal, cast, get_args

from msgspec import Meta, Struct

from mlconform.diagnosis.lines import Line
from mlconform.records import Category

# Strongest first.
Rank = Literal[
    "cause",  # Names what is wrong.
    "symptom",  # Fatal, but a `cause` nearby says more.
    "verdict",  # A finished run that was judged bad.
    "hint",  # Often survived; it counts when the log fails right after it.
    "wrapper",  # Only passes on the failure of something else.
    "lead",  # Guesses the category of an error that nothing else knows.
    "harmless",  # Looks like an error and is none.
    "success",  # What went wrong before it was survived.
    "sign-off",  # The same, but only if nothing fails after it.
]
RANKS: tuple[Rank, ...] = get_args(Rank)
HEALTHY_RANKS: tuple[Rank, ...] = ("harmless", "success", "sign-off")
# Labs' files may hold these too.
_Alias = Literal["crash", "complaint", "mention"]
_ALIASES: dict[str, Rank] = {"crash": "symptom", "complaint": "hint", "mention": "lead"}

SHORTEST_CUE = 3

_TOKEN = re.compile(
    r"""\\(?:x..|u....|U.{8}|N\{[^}]*\}|\d+|.)      # an escape
      | \[\^?\]?(?:\\.|[^]\\])*\]                   # a class
      | \((?:\?(?:P<\w+>|<?[=!]|[a-zA-Z-]*:|))?     # the start of a group
      | (?:\{\d*,?\d*\}|[?*+])[?+]?                 # a repeat
      | .""",
    re.S | re.X,
)
_PLAIN_GROUP = re.compile(r"\((?:\?:|\?P<\w+>)?")
_CJK_LETTER = re.compile("[\u3040-\u9fff\uac00-\ud7a3]")
_MAY_BE_ABSENT = re.compile(r"(?:[?*]|\{0*(?:,\d*)?\})[?+]?")


class Rule(Struct, kw_only=True, frozen=True):
    """`[signature.NAME]`, as it is written."""

    match: Annotated[tuple[str, ...], Meta(min_length=1)]
    example: Annotated[str, Meta(pattern=r"\S")]
    category: Category | None = None
    rank: Literal[Rank, _Alias] = "cause"
    cause: str = ""
    fix: str = ""
    along_with: str = ""  # Must match in the line too.
    unless: str = ""  # Rules the line out.
    context: str = ""  # Must match in the line or shortly before it.
    details: tuple[str, ...] = ()  # Searched for around the line, only for what they capture.
    in_warnings: bool = False
    explains: tuple[Category, ...] = ()  # As a warning, it yields to a recognised error of another category.
    lasting: bool = False  # Counts at any log level. A later success clears it only in a warning.
    clears: tuple[Category, ...] = ()  # Narrows a `success` to these categories.
    clears_only: str = ""  # Narrows it further, to the errors that match this.
    case_sensitive: bool = False
    guess: bool = False  # The message has other causes too.


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    category: Category
    rule: Rule
    from_lab: bool = False

    @property
    def rank(self) -> Rank:
        return _ALIASES.get(self.rule.rank, cast(Rank, self.rule.rank))

    @property
    def cued_patterns(self) -> tuple[str, ...]:
        """A lead is tried only on an error that was picked out for another reason, so it needs no cue."""
        return () if self.rank == "lead" else self.rule.match

    def search(self, pattern: str, line: Line) -> re.Match[str] | None:
        """One of its patterns in the line, if its other conditions hold there."""
        rule, text = self.rule, line.message
        found = self.regex(pattern).search(text)
        if not found or (rule.unless and self.regex(rule.unless).search(text)):
            return None
        if rule.along_with and not self.regex(rule.along_with).search(text):
            return None
        if rule.context and not self.regex(rule.context).search(line.text_before + line.text):
            return None
        return found

    def first_match(self, line: Line) -> re.Match[str] | None:
        return next(filter(None, (self.search(pattern, line) for pattern in self.rule.match)), None)

    def regex(self, pattern: str) -> re.Pattern[str]:
        return _compile(pattern, self.rule.case_sensitive)


@cache
def _compile(pattern: str, case_sensitive: bool) -> re.Pattern[str]:
    """Compiled on first use: a log touches few of the patterns, and compiling them all is slow."""
    return re.compile(pattern, re.M if case_sensitive else re.M | re.I)


def cues_of(pattern: str) -> list[bytes]:
    """Plain texts, in lower case, of which every match of the pattern must hold one. One may be empty."""
    return [cue.lower().encode() for cue in _cues_of_group(iter(_TOKEN.findall(pattern)))]


def _cues_of_group(tokens: Iterator[str]) -> list[str]:
    """Reads up to the bracket that closes the group. Each alternative gives its most selective part."""
    cues: list[str] = []
    parts = before_last_item = [[""]]
    for token in tokens:
        if token == ")":
            break
        if token == "|":
            cues += _most_selective(parts)
            parts = [[""]]
        elif _MAY_BE_ABSENT.fullmatch(token):
            parts = [*before_last_item, [""]]
        elif _is_literal(token):
            before_last_item, parts = parts, [*parts[:-1], [parts[-1][0] + token[-1]]]
        else:
            inside = _cues_of_group(tokens) if token[0] == "(" else [""]
            before_last_item, parts = parts, [*parts, inside if _PLAIN_GROUP.fullmatch(token) else [""], [""]]
    return cues + _most_selective(parts)


def _most_selective(parts: list[list[str]]) -> list[str]:
    return max(parts, key=lambda choices: min(map(len, choices)))


def _is_literal(token: str) -> bool:
    if len(token) == 1:
        # A block is lower-cased as bytes, which serves ASCII and the scripts that have no letter case.
        return token not in ".^$*+?()" if token.isascii() else bool(_CJK_LETTER.match(token))
    return len(token) == 2 and token[0] == "\\" and token.isascii() and not token[1].isalnum()
