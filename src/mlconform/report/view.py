"""A report with what every format needs worked out once."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from mlconform.records import CellRecord, Report, variant_of
from mlconform.report import checks, notes
from mlconform.report.causes import Cause, by_cause
from mlconform.report.comparison import Change, Comparison
from mlconform.report.disagreements import disagreements
from mlconform.report.folder import RunFolder
from mlconform.report.history import Night, is_unsteady, points_of
from mlconform.report.matrix import matrices
from mlconform.report.outcome import failed_stage
from mlconform.report.remarks import Remarks, headline_with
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
        self.remarks = Remarks(report.cells, comparison or _trends_alone(report, nights))
        self._details: dict[int, str] = {}
        groups = comparison.groups() if comparison else {}
        self._changes = {
            id(change.cell): (kind, change) for kind in reversed(groups) for change in groups[kind]
        }

    @cached_property
    def headline(self) -> str:
        return headline_with(self.report, self.comparison, self.remarks)

    def notes(self, cell: CellRecord) -> list[notes.Note]:
        return self.remarks.notes(cell)

    def change(self, cell: CellRecord) -> tuple[str, Change | None]:
        """How the cell differs from the baseline: a title of `Comparison.groups`, or nothing."""
        return self._changes.get(id(cell), ("", None))

    def histories(self, cause: Cause) -> list[str]:
        """Since when its cells have been failing."""
        return list(dict.fromkeys(filter(None, map(self.remarks.since, cause.cells))))

    def log_of(self, cell: CellRecord) -> str:
        """The log of the stage that failed, if it is in the folder."""
        log = failed[1].log if (failed := failed_stage(cell)) else None
        return log if log and self.folder.file(log) else ""

    def message(self, cell: CellRecord) -> str:
        """Why the cell has its status, led by the category."""
        category = "" if cell.category == "none" else f"[{cell.category}] "
        if cell.status in ("fail", "error") or cell.unexpected_pass:
            return category + notes.explanation(cell)
        if cell.status == "pass":  # It may have regressed all the same, by being slower.
            kind, change = self.change(cell)
            return str(change) if kind == "regressed" else ""
        lacking = "(not offered) " if cell.not_offered else ""
        return f"{cell.status}: {lacking}{category}{notes.explanation(cell)}"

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
            ("history", self.remarks.since(cell)),
            ("fix", notes.remedy(cell)),
            *((f"line {evidence.line}", evidence.text) for evidence in (stage.evidence if stage else ())),
            ("log", self.log_of(cell)),
            ("rerun", cell.rerun),
            ("known failure", cell.known_failure),
            ("variant", pairs(variant_of(cell))),
            ("LoadGen", f"{figure(metric)} (not an MLPerf result)" if metric else ""),
            (kind, str(change or "")),
            ("note", notes.forecast(cell)),
            *(("test", checks.describe(check)) for check in cell.checks),
            *(("note", notes.sentence(note)) for note in self.notes(cell)),
        ]
        return "\n".join(f"{label}: {text}" for label, text in lines if text)


def _trends_alone(report: Report, nights: Sequence[Night]) -> Comparison:
    """Merged runs bring their histories, also where there is no baseline."""
    flaky = [cell for cell in report.cells if nights[1:] and is_unsteady(points_of(cell, nights))]
    return Comparison("", flaky=flaky, disagreements=disagreements(report.cells))
