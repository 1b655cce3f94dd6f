"""What is to be said of each cell, once it is held against its history and the other cells."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from mlconform.records import CellRecord, Report
from mlconform.report.comparison import Comparison, counted_as
from mlconform.report.disagreements import disagreements
from mlconform.report.identity import key_of
from mlconform.report.notes import Note, notes_on
from mlconform.report.outcome import headline

# A view that lists the changes need not give these notes' details again.
AMONG_THE_CHANGES = ("t", "a")


class Remarks:
    def __init__(self, cells: Sequence[CellRecord], comparison: Comparison | None) -> None:
        comparison = comparison or Comparison("", disagreements=disagreements(cells))
        further: dict[Hashable, list[Note]] = defaultdict(list)
        for mark, changes in (("t", comparison.slower), ("a", comparison.other_answers)):
            for change in changes:
                further[_key(change.cell)].append(Note(mark, change.note))
        self.disagreements = comparison.disagreements
        for found in self.disagreements:
            further[_key(found.cell)].append(Note("d", str(found)))
        unsteady = set(map(_key, comparison.flaky))
        self._since = {_key(change.cell): change.note for change in comparison.failing}
        self._notes = {}
        for cell in cells:
            key = _key(cell) if further or unsteady else None
            self._notes[id(cell)] = [*further.get(key, ()), *notes_on(cell, unsteady=key in unsteady)]

    def notes(self, cell: CellRecord) -> list[Note]:
        return self._notes[id(cell)]

    def since(self, cell: CellRecord) -> str:
        """Since when it has been failing, and what changed then."""
        return self._since.get(_key(cell), "") if self._since and cell.status != "pass" else ""


def headline_with(report: Report, comparison: Comparison | None, remarks: Remarks) -> str:
    """A night on which every cell passed may still be a bad one."""
    groups = comparison.groups() if comparison else {}
    parts = [headline(report, len(groups.get("regressed", ())))]
    parts += [
        counted_as(title, len(groups[title])) for title in ("slower", "other answers") if title in groups
    ]
    if count := len(remarks.disagreements):
        parts.append(f"{count:,} disagree{'s' * (count == 1)} with other cards")
    return "; ".join(parts)


def _key(cell: CellRecord) -> Hashable:
    """The comparison may hold copies of the cells, made to mask them."""
    return key_of(cell), cell.status, *cell.gpu_uuids
