"""Failures that a lab expects. They still run, and anything but the expected outcome is reported."""

import datetime
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from msgspec import Meta, Struct

from mlconform.records import Category, CellRecord, variant_of
from mlconform.validation import spelt


class KnownFailure(Struct, kw_only=True):
    """`[[known_failure]]`. The first four keys are shell-style patterns, in any letter case."""

    impl: str = "*"
    model: str = "*"
    scenario: str = "*"
    gpu: str = "*"
    variant: dict[str, str | int] = {}  # Patterns too, by key: {precision = "bf16", batch_size = 256}.
    reason: Annotated[str, Meta(pattern=r"\S")]
    category: Category | None = None
    expires: datetime.date | None = None  # The last day on which it holds.

    def __str__(self) -> str:
        return f"known failure {self.impl}/{self.model}/{self.scenario}/{self.gpu} ({self.reason})"

    def covers(self, cell: CellRecord) -> bool:
        values = variant_of(cell)
        return self.covers_place(cell) and all(
            fnmatchcase(values.get(spelt(key), "").lower(), str(pattern).lower())
            for key, pattern in self.variant.items()
        )

    def covers_place(self, cell: CellRecord) -> bool:
        return all(
            fnmatchcase(getattr(cell, key).lower(), getattr(self, key).lower())
            for key in ("impl", "model", "scenario", "gpu")
        )

    def expects(self, cell: CellRecord) -> bool:
        """Whether the cell failed in this entry's way. A broken host is excused only by name."""
        # A guess neither makes a match nor spoils one.
        category = "unknown" if cell.confidence == "guess" else cell.category
        return category == self.category if self.category else cell.status == "fail"

    def has_expired(self, today: datetime.date) -> bool:
        return self.expires is not None and self.expires < today


def stale_entries(
    entries: Sequence[KnownFailure], cells: Sequence[CellRecord], today: datetime.date
) -> list[str]:
    """A warning for each entry that has expired or covers none of the cells."""
    warnings = []
    for entry in entries:
        if entry.has_expired(today):
            warnings.append(f"The {entry} expired on {entry.expires} and no longer applies.")
        elif not any(entry.covers_place(cell) for cell in cells):
            warnings.append(f"The {entry} matches no cell.")
    return warnings
