"""The end of a run on a terminal: the matrix, its notes, and a block for each failure."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO

from mlconform.records import CellRecord, Report
from mlconform.report import capabilities, checks, notes
from mlconform.report.causes import Cause, Failure, by_cause, root_failures, with_status
from mlconform.report.comparison import Comparison
from mlconform.report.console import NOTHING, Console, Span, TableColumn
from mlconform.report.folder import PAGE_NAME, is_inside
from mlconform.report.masking import masked
from mlconform.report.matrix import Matrix, matrices
from mlconform.report.outcome import (
    DISCLAIMER,
    counted,
    exit_status,
    failed_stage,
    headline,
    totals,
    totals_line,
    worst_first,
)
from mlconform.report.remarks import AMONG_THE_CHANGES, Remarks, headline_with
from mlconform.report.text import cell_name, cell_names, full_name, listed, when

# Past these, a terminal's scroll-back is no way to read a run, and the page has everything.
_MOST_SLOTS = 2000
_MOST_BLOCKS = 100
_MOST_LINES = 20
_MOST_NAMES = 8

_SKIPPED = {"unsupported": "Unsupported", "absent": "Absent", "not-run": "Not run"}


def print_summary(
    report: Report,
    run_dir: Path,
    *,
    comparison: Comparison | None = None,
    file: TextIO,
    color: bool,
    width: int,
) -> None:
    """`comparison` is the one that `publish` returned."""
    report = masked(report)
    console = Console(file, color=color, width=width)
    everything, remarks = matrices(report), Remarks(report.cells, comparison)
    if sum(len(matrix.rows) * len(matrix.columns) for matrix in everything) > _MOST_SLOTS:
        impls = listed(list(dict.fromkeys(matrix.impl for matrix in everything)), _MOST_NAMES)
        console.heading(f"The matrix of {impls} is too large to print. It is in {PAGE_NAME}.")
    else:
        for group in _comparable(everything):
            _print_matrices(console, group, remarks)
    _print_notes(console, report.cells, remarks)
    if servers := capabilities.groups(report.cells):
        console.heading(capabilities.TITLE)
        lines = [f"{_names(cells)}: {capabilities.in_brief(cells[0].capabilities)}" for cells in servers]
        _print_lines(console, "  - ", lines)
    causes = by_cause(report.cells)
    for status, title in _SKIPPED.items():
        _print_skipped(console, title, with_status(causes, status))
    _print_known_failures(console, with_status(causes, "known-fail"))
    _print_failures(console, report.cells, run_dir, remarks)
    _print_checks(console, report)
    if comparison:
        _print_comparison(console, comparison)
    _print_ending(console, report, run_dir, comparison, remarks)


def _comparable(everything: Sequence[Matrix]) -> list[list[Matrix]]:
    """Implementations that have a row in common stand side by side."""
    groups: list[tuple[set[tuple[str, str]], list[Matrix]]] = []
    for matrix in everything:
        rows = {(row.model, row.scenario) for row in matrix.rows}
        if (group := next((group for group in groups if group[0] & rows), None)) is None:
            groups.append((rows, [matrix]))
        else:
            group[0].update(rows)
            group[1].append(matrix)
    return [members for _, members in groups]


def _print_matrices(console: Console, group: Sequence[Matrix], remarks: Remarks) -> None:
    console.line()
    for matrix in group:
        console.paragraph(
            "", f"{matrix.impl} ({matrix.variant})" if matrix.variant else matrix.impl, style="bold"
        )
        console.paragraph("  ", matrix.about, style="dim")
    keys = list(dict.fromkeys(row[:3] for matrix in group for row in matrix.rows))
    models = list(dict.fromkeys(key[0] for key in keys))
    keys.sort(key=lambda key: models.index(key[0]))
    labels = [[Span(model), Span(scenario), Span(variant, "dim")] for model, scenario, variant in keys]
    console.table(
        labels, [_columns(each, keys, remarks, named=len(group) > 1) for each in group if each.rows]
    )
    if lacking := [matrix.lacking for matrix in group if matrix.lacking]:
        console.line()
        _print_lines(console, "  ", lacking)


def _columns(
    matrix: Matrix, keys: Sequence[tuple[str, str, str]], remarks: Remarks, *, named: bool
) -> list[TableColumn]:
    slots = {row[:3]: row.slots for row in matrix.rows}
    columns = []
    for index, column in enumerate(matrix.columns):
        titles = [Span(matrix.impl if named else "", "bold"), Span(column.place.gpu, "bold")]
        titles += [Span(part, "dim") for part in (column.where, *column.variant.split(", "))]
        columns.append(
            TableColumn(titles, [_slot(slots[key][index] if key in slots else [], remarks) for key in keys])
        )
    return columns


def _slot(cells: Sequence[CellRecord], remarks: Remarks) -> Span:
    if not cells:
        return NOTHING
    words = []
    for cell in cells:
        marks = notes.marks(remarks.notes(cell))
        words.append(f"{cell.status} [{marks}]" if marks else cell.status)
    return Span(" / ".join(words), "fail" if cells[0].unexpected_pass else cells[0].status)


def _print_notes(console: Console, cells: Sequence[CellRecord], remarks: Remarks) -> None:
    details: dict[str, dict[str, list[CellRecord]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        for note in remarks.notes(cell):
            details[note.mark][note.detail].append(cell)
    if details:
        console.line()
    for mark, meaning in notes.LEGEND.items():
        if mark in details:
            console.paragraph(f"  [{mark}] ", meaning)
            lines = [f"{_names(group)}: {detail}" for detail, group in details[mark].items() if detail]
            _print_lines(console, "      - ", [] if mark in AMONG_THE_CHANGES else lines)


def _print_skipped(console: Console, title: str, causes: Sequence[Cause]) -> None:
    if causes:
        console.heading(f"{title}: {counted(sum(len(cause.cells) for cause in causes), 'cell')}")
    for cause in causes[:_MOST_LINES]:
        console.paragraph("  - ", cause.reason)
        console.paragraph("    fix    ", cause.fix)
        by_remark: dict[str, list[CellRecord]] = defaultdict(list)
        for cell in cause.cells:
            by_remark[notes.forecast(cell) or _progress(cell)].append(cell)
        for remark, cells in list(by_remark.items())[:_MOST_LINES]:
            console.paragraph("    cells  ", _names(cells))
            console.paragraph("           ", remark, style="dim")
        _print_rest(console, len(by_remark) - _MOST_LINES)
    _print_rest(console, len(causes) - _MOST_LINES)


def _progress(cell: CellRecord) -> str:
    done = [name for name, stage in cell.stages.items() if stage.status == "pass"]
    return f"Got through {', '.join(done)}." if done else ""


def _print_known_failures(console: Console, causes: Sequence[Cause]) -> None:
    if causes:
        console.heading(f"Known failures: {counted(sum(len(cause.cells) for cause in causes), 'cell')}")
    for cause in causes[:_MOST_LINES]:
        console.paragraph("  - ", cause.cells[0].known_failure or "Expected by the lab file.")
        console.paragraph("    cause  ", cause.reason)
        console.paragraph("    cells  ", _names(cause.cells))
    _print_rest(console, len(causes) - _MOST_LINES)


def _print_failures(console: Console, cells: Sequence[CellRecord], run_dir: Path, remarks: Remarks) -> None:
    failures = [failure for failure in root_failures(cells) if failure.cell.status != "known-fail"]
    failures += [Failure(cell) for cell in cells if cell.unexpected_pass]
    failures.sort(key=lambda failure: worst_first(failure.cell))
    for failure in failures[:_MOST_BLOCKS]:
        _print_failure(console, failure, run_dir, remarks.since(failure.cell))
    if len(failures) > _MOST_BLOCKS:
        console.heading(f"... and {counted(len(failures) - _MOST_BLOCKS, 'more failure')} in {PAGE_NAME}")


def _print_failure(console: Console, failure: Failure, run_dir: Path, since: str) -> None:
    cell = failure.cell
    if cell.unexpected_pass:
        console.heading(f"UNEXPECTED PASS {full_name(cell)}", "fail")
    else:
        console.heading(f"{cell.status.upper()} {full_name(cell)}", cell.status)
    name, stage = failed_stage(cell) or ("", None)
    category = "" if cell.category == "none" else f"[{cell.category}] "
    console.paragraph("  stage  ", name)
    console.paragraph("  cause  ", category + notes.explanation(cell))
    console.paragraph("  when   ", since)
    if cell.known_failure and not cell.unexpected_pass:
        console.paragraph("  note   ", f"The lab file expects another failure here ({cell.known_failure}).")
    console.paragraph("  fix    ", notes.remedy(cell))
    if failure.dependents:
        console.paragraph("  also   ", f"{_names(failure.dependents)}, with the same {name}")
    if stage and stage.log and is_inside(stage.log):
        line = f":{stage.evidence[0].line}" if stage.evidence else ""
        console.line("  log    ", f"{_from_here(run_dir) / stage.log}{line}")
    if cell.rerun:
        console.line("  rerun  ", cell.rerun)


def _print_checks(console: Console, report: Report) -> None:
    if groups := checks.check_groups(report):
        console.heading(checks.TITLE, "fail" if groups[0].status == "fail" else "bold")
    for group in groups[:_MOST_BLOCKS]:
        console.paragraph(f"  {group.status:9}", listed(group.tests, _MOST_NAMES))
        console.paragraph(" " * 11, group.reason)
    _print_rest(console, len(groups) - _MOST_BLOCKS)


def _print_comparison(console: Console, comparison: Comparison) -> None:
    title = f"Since {when(comparison.baseline_started)}: {comparison}"
    console.heading(title, "fail" if comparison.regressed else "bold")
    for kind, changes in comparison.groups().items():
        lines = [f"{cell_name(change.cell)}: {change}" for change in changes]
        _print_lines(console, f"  {kind:15}", lines)
    _print_lines(console, f"  {'flaky':15}", [cell_name(cell) for cell in comparison.flaky])
    lines = [f"{change} ({listed(change.hosts, _MOST_NAMES)})" for change in comparison.environment]
    _print_lines(console, f"  {'environment':15}", lines)


def _print_ending(
    console: Console, report: Report, run_dir: Path, comparison: Comparison | None, remarks: Remarks
) -> None:
    console.line()
    _print_lines(console, "warning: ", report.run.warnings)
    if report.run.stopped:
        console.paragraph("", f"Incomplete: {report.run.stopped}", style="absent")
    regressed = len(comparison.regressed) if comparison else 0
    passed = any(cell.status == "pass" for cell in report.cells)
    style = "fail" if exit_status(report) or regressed else "pass" if passed else "bold"
    summary = headline_with(report, comparison, remarks)
    if totals(report.cells).keys() != {"pass"}:
        # After "2 regressed", a colon would make the totals seem to be of those two.
        summary += (": " if summary == headline(report) else ". In all: ") + totals_line(report.cells)
    console.paragraph("", summary, style=style)
    console.paragraph("", DISCLAIMER, style="dim")
    if (run_dir / PAGE_NAME).exists():
        console.line("Report: ", str(_from_here(run_dir) / PAGE_NAME))


def _print_lines(console: Console, label: str, lines: Sequence[str]) -> None:
    for line in lines[:_MOST_LINES]:
        console.paragraph(label, line)
    _print_rest(console, len(lines) - _MOST_LINES)


def _print_rest(console: Console, count: int) -> None:
    if count > 0:
        console.line(f"  ... and {count:,} more in {PAGE_NAME}")


def _names(cells: Sequence[CellRecord]) -> str:
    return listed(cell_names(cells), _MOST_NAMES)


def _from_here(path: Path) -> Path:
    try:
        return path.relative_to(Path.cwd())
    except (ValueError, OSError):
        return path
