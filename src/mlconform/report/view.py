"""A report with what every format needs worked out once."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from mlconform.records import CellRecord, Report
from mlconform.report import checks, notes
from mlconform.report.causes import by_cause
from mlconform.report.comparison import Change, Comparison
from mlconform.report.folder import RunFolder
from mlconform.report.history import Night, is_unsteady, points_of
from mlconform.report.matrix import matrices
from mlconform.report.outcome import failed_stage, headline
from mlconform.report.text import figure, pairs, printable


class View:
    """Cells are told apart by `id()`, since nothing in a record from elsewhere has to be unique."""

    def __init__(
        self, report: Report, out_dir: Path, comparison: Comparison | None, nights: Sequence[Night]
    ) -> None:
        """The last of `nights` is this report's own."""
        self.report = report
        self.folder = RunFolder(out_dir)
        self.comparison = comparison
        self.nights = nights
        self.matrices = matrices(report)
        self.causes = by_cause(report.cells)
        self.checks = checks.check_groups(report)
        self.hosts = {host.name: host for host in report.run.hosts}
        self.about = {matrix.impl: matrix.about for matrix in self.matrices}
        self.unsteady = [cell for cell in report.cells if nights[2:] and is_unsteady(points_of(cell, nights))]
        unsteady = set(map(id, self.unsteady))
        self._notes = {id(cell): notes.notes_on(cell, unsteady=id(cell) in unsteady) for cell in report.cells}
        self._details: dict[int, str] = {}
        groups = comparison.groups() if comparison else {}
        self._changes = {id(change.cell): (kind, change) for kind in groups for change in groups[kind]}

    @cached_property
    def headline(self) -> str:
        return headline(self.report, len(self.comparison.regressed) if self.comparison else 0)

    def notes(self, cell: CellRecord) -> list[notes.Note]:
        return self._notes[id(cell)]

    def change(self, cell: CellRecord) -> tuple[str, Change | None]:
        """How the cell differs from the baseline: "regressed", "fixed", "changed", "new" or nothing."""
        return self._changes.get(id(cell), ("", None))

    def log_of(self, cell: CellRecord) -> str:
        """The log of the stage that failed, if it is in the folder."""
        log = failed[1].log if (failed := failed_stage(cell)) else None
        return log if log and self.folder.file(log) else ""

    def message(self, cell: CellRecord) -> str:
        """Why the cell has its status, led by the category."""
        category = "" if cell.category == "none" else f"[{cell.category}] "
        if cell.status in ("fail", "error") or cell.unexpected_pass:
            return category + notes.explanation(cell)
        return "" if cell.status == "pass" else f"{cell.status}: {category}{notes.explanation(cell)}"

    def details(self, cell: CellRecord) -> str:
        """What a CI server shows under a test, as plain lines."""
        if id(cell) not in self._details:
            self._details[id(cell)] = printable(self._detail_lines(cell))
        return self._details[id(cell)]

    def _detail_lines(self, cell: CellRecord) -> str:
        name, stage = failed_stage(cell) or ("", None)
        kind, change = self.change(cell)
        metric = cell.loadgen.metric if cell.loadgen else None
        lines = [
            ("stage", name),
            ("fix", notes.remedy(cell)),
            *((f"line {evidence.line}", evidence.text) for evidence in (stage.evidence if stage else ())),
            ("log", self.log_of(cell)),
            ("rerun", cell.rerun),
            ("known failure", cell.known_failure),
            ("variant", pairs(cell.variant)),
            ("LoadGen", f"{figure(metric)} (not an MLPerf result)" if metric else ""),
            (kind, str(change or "")),
            ("note", notes.forecast(cell)),
            *(("test", checks.describe(check)) for check in cell.checks),
            *(("note", notes.sentence(note)) for note in self.notes(cell)),
        ]
        return "\n".join(f"{label}: {text}" for label, text in lines if text)
