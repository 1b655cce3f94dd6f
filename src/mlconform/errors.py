"""The two ways in which things go wrong: bad input, and a stage that does not pass."""

import difflib
from collections.abc import Iterable, Sequence

from mlconform.records import Category, Evidence


class InputError(Exception):
    """Something the user gave us cannot be used. The message names the source, the cause and the fix."""


class StageFailure(Exception):
    """A stage did not pass.

    With no `category` the stage's log is searched for the root cause, and `reason` stands only if none is
    found, under the category `otherwise`. Give a category when the cause is already certain.
    """

    def __init__(
        self,
        reason: str,
        *,
        category: Category | None = None,
        fix: str = "",
        otherwise: Category = "unknown",
        exit_status: int | None = None,
        evidence: Sequence[Evidence] = (),
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.category = category
        self.fix = fix
        self.otherwise = otherwise
        self.exit_status = exit_status
        self.evidence = tuple(evidence)  # Lines of the stage's log.


_MOST_CHOICES_LISTED = 30


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the closest choice, or lists the choices when none is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.6):
        return f"Did you mean '{by_lower_case[close[0]]}'?"
    names = sorted(by_lower_case.values())
    more = ", ..." if len(names) > _MOST_CHOICES_LISTED else "."
    return f"Choose from: {', '.join(names[:_MOST_CHOICES_LISTED])}{more}"
