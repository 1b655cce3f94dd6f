"""Where a test belongs: its cell and its stage. They travel with the test item."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
import pytest

from mlconform.records import Stage


class Placement(msgspec.Struct, frozen=True, array_like=True):
    test: str  # pytest's id.
    cell: str | None = None  # `None` for a test that takes no cell, or is skipped for lack of one.
    stage: Stage = "harness"
    is_ours: bool = False  # Or it is a check that a user added.


PLACEMENT = pytest.StashKey[Placement]()


def placement_of(item: pytest.Item) -> Placement:
    return item.stash.get(PLACEMENT, None) or Placement(item.nodeid)


@dataclass
class Selection:
    stages: dict[str, list[Stage]] = field(default_factory=dict)  # By cell.
    checks: dict[str | None, list[str]] = field(default_factory=dict)


def selection_of(placements: Iterable[Placement]) -> Selection:
    selection = Selection()
    for placed in placements:
        if placed.cell and placed.stage not in selection.stages.setdefault(placed.cell, []):
            selection.stages[placed.cell].append(placed.stage)
        if not placed.is_ours:
            selection.checks.setdefault(placed.cell, []).append(placed.test)
    return selection
