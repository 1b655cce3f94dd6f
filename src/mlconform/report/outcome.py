"""What the statuses of cells mean, one by one and together."""

from collections import Counter
from collections.abc import Iterable

from mlconform.records import FAILED as FAILED
from mlconform.records import STATUSES, CellRecord, Check, Report, Status
from mlconform.records import failed_stage as failed_stage

RAN: frozenset[Status] = FAILED | {"pass"}
MISSING: frozenset[Status] = frozenset({"absent", "not-run"})

NOTHING_RAN = 5  # pytest's own status for "no tests ran".

DISCLAIMER = "These are small conformance runs. Their figures are not MLPerf results."

MEANINGS: dict[Status, str] = {
    "pass": "Every selected stage ran on this GPU and left fresh evidence",
    "fail": "The implementation does not work here",
    "error": "The host or set-up is at fault, so nothing is known about compatibility",
    "known-fail": "Failed as the lab file expects",
    "unsupported": "Skipped by a gate",
    "absent": "The host or GPU that was asked for was not there",
    "not-run": "Planned, but the run was cancelled, crashed or out of time",
}

SYMBOLS: dict[Status, str] = dict(zip(STATUSES, "✓✕!≈–○?", strict=True))  # noqa: RUF001

_WORST_FIRST: tuple[Status, ...] = ("fail", "error", "not-run", "absent", "known-fail", "unsupported", "pass")


def needs_attention(cell: CellRecord) -> bool:
    return cell.status in ("fail", "error", "absent", "not-run") or cell.unexpected_pass


def severity(status: Status) -> int:
    """0 is the worst."""
    return _WORST_FIRST.index(status)


def worst_first(cell: CellRecord) -> tuple[bool, int]:
    """A sort key."""
    return not needs_attention(cell), severity(cell.status)


def exit_status(report: Report) -> int:
    statuses = {cell.status for cell in report.cells}
    if _troubled_checks(report):
        return 1
    if not statuses and any(check.status == "pass" for check in report.run.checks):
        return 0  # Only tests that take no cell were selected.
    if not statuses or ("absent" in statuses and not statuses & RAN):
        return NOTHING_RAN
    return int(any(needs_attention(cell) for cell in report.cells))


def _troubled_checks(report: Report) -> list[Check]:
    return [check for check in report.run.checks if check.status in ("fail", "not-run")]


def totals(cells: Iterable[CellRecord]) -> dict[Status, int]:
    counts = Counter(cell.status for cell in cells)
    return {status: counts[status] for status in STATUSES if counts[status]}


def totals_line(cells: Iterable[CellRecord]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in totals(cells).items()) or "no cells"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headline(report: Report, regressed: int = 0) -> str:
    """The run in a few words, which never sound better than it went."""
    cells = report.cells
    counts = totals(cells)
    passed = counts.get("pass", 0)
    if not counts.keys() & RAN:
        none_began = "No cell ran" if report.run.checks else "Nothing ran"
        text = "No cell ran to an end" if "not-run" in counts else none_began
    elif troubled := sum(map(needs_attention, cells)):
        text = f"{troubled:,} of {counted(len(cells), 'cell')} need{'s' if troubled == 1 else ''} attention"
    elif passed < len(cells):
        text = f"{passed:,} of {counted(len(cells), 'cell')} passed" + ("" if regressed else ", as expected")
    else:
        text = "The one cell passed" if passed == 1 else f"All {passed:,} cells passed"
    if partial := sum(cell.status == "pass" and is_partial(cell) for cell in cells):
        text += f" ({partial:,} passed only some stages)"
    if unproven := sum(cell.status == "pass" and bool(cell.unproven) for cell in cells):
        text += f" ({unproven:,} without every proof)"
    if others := len(_troubled_checks(report)):
        text = f"{counted(others, 'added test')} did not pass; {text[0].lower()}{text[1:]}"
    return f"{text}; {regressed:,} regressed" if regressed else text


def is_partial(cell: CellRecord) -> bool:
    """Whether some of the cell's stages were not selected."""
    never_served = bool(cell.stages) and not cell.stages.keys() & {"harness", "accuracy", "probe"}
    return never_served or bool(cell.deselected)


def seconds_of(cell: CellRecord) -> float:
    return sum(stage.seconds or 0.0 for stage in cell.stages.values())
