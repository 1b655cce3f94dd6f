"""Measures again what seems slower than usual, since one small run may only have been unlucky."""

from collections.abc import Mapping
from contextlib import suppress

import msgspec

from mlconform.files import write_atomically
from mlconform.records import CellRecord
from mlconform.report import speed
from mlconform.report.history import Night, Point, following_moves, points_of
from mlconform.report.identity import key_text
from mlconform.runner.request import Request
from mlconform.runner.state import RunState

MOST_FURTHER_RUNS = 2

_NAME = "usual-speeds"


def share_history(state: RunState, cells: list[CellRecord], nights: list[Night]) -> None:
    """Only the controller has read the baselines."""
    nights = following_moves(nights, set(map(key_text, cells)))
    points = {cell.id: [point for point in points_of(cell, nights) if point] for cell in cells}
    write_atomically(state.subfolder(_NAME), msgspec.msgpack.encode(points))


class UsualSpeeds:
    def __init__(self, state: RunState, request: Request) -> None:
        self._limit = request.options.max_slowdown
        # Such a run is compared later, in a merge, where nothing can be measured again.
        self._is_judged_elsewhere = bool(self._limit and not request.baselines)
        self._points: Mapping[str, list[Point]] = {}
        with suppress(FileNotFoundError):
            self._points = msgspec.msgpack.decode(
                state.subfolder(_NAME).read_bytes(), type=dict[str, list[Point]]
            )

    def why_run_again(self, cell: CellRecord) -> str:
        if len(cell.remeasured) >= MOST_FURTHER_RUNS:
            return ""
        if slowdown := speed.slower_run(cell, self._points.get(cell.id, ()), self._limit):
            return f"It seems {slowdown}."
        return "--max-slowdown is given with no baseline to compare with." * self._is_judged_elsewhere

    def why_build_again(self, cell: CellRecord, seconds: float) -> str:
        """A build can take hours, so only one that would be a regression is worth another."""
        slowdown = speed.slower_build(seconds, self._points.get(cell.id, ()), self._limit)
        return f"It seems {slowdown}." if slowdown and self._limit and slowdown.factor >= self._limit else ""
