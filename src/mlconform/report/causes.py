"""Groups cells by why they did not pass, so that one full disk reads as one problem."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from mlconform.records import GUESS, QUOTING, CellRecord
from mlconform.report.notes import explanation, remedy
from mlconform.report.outcome import FAILED, failed_stage, worst_first

# These befall a whole host, and each cell that they hit words them differently.
_HOST_WIDE = ("disk-space", "driver")
# What differs between two tellings of one cause. A name such as "libcudnn8" is not a number.
_PARTICULARS = re.compile(r"(?<![\w.])(?:0x[0-9a-f]+|\d[\d.,]*)")
# What differs between two nights as well: a run's folder, ids, and which cell built a shared engine.
_OF_ONE_RUN = re.compile(
    r"^Its engine failed to build in \S+: |\S*/|\b(?=[a-f]*\d)[0-9a-f]{6,}\b|\btmp\w{8}\b|\[[-\d., e+]*\]"
)


@dataclass
class Failure:
    """A failed cell, with the cells that failed only because they share its build."""

    cell: CellRecord
    dependents: list[CellRecord] = field(default_factory=list)


@dataclass
class Cause:
    reason: str
    fix: str
    cells: list[CellRecord] = field(default_factory=list)  # The first is the one that `reason` is from.
    key: tuple[str, ...] = ()  # What its cells have in common.

    @property
    def title(self) -> str:
        first = self.cells[0]
        if first.unexpected_pass:
            return "unexpected pass"
        return first.status if first.category == "none" else f"{first.status}: {first.category}"


def root_failures(cells: Sequence[CellRecord]) -> list[Failure]:
    failures = [Failure(cell) for cell in cells if cell.status in FAILED]
    originals = {
        (failure.cell.host, failure.cell.id, failure.cell.status): failure
        for failure in failures
        if not _source_of(failure.cell)
    }
    roots = []
    for failure in failures:
        cell = failure.cell
        root = originals.get((cell.host, source, cell.status)) if (source := _source_of(cell)) else None
        # After a merge the same id may belong to another run, which failed in another way.
        if root and root.cell.category == cell.category and _stage_name(root.cell) == _stage_name(cell):
            root.dependents.append(cell)
        else:
            roots.append(failure)
    return roots


def by_cause(cells: Sequence[CellRecord]) -> list[Cause]:
    """Every cell but the plain passes and those not offered, the worst and widest cause first."""
    causes: dict[tuple[str, ...], Cause] = {}
    others = (Failure(cell) for cell in cells if _is_skipped_or_surprising(cell))
    for failure in (*root_failures(cells), *others):
        cell = failure.cell
        key = (cell.status, cell.category, cell.known_failure, _gist(cell))
        if key not in causes:
            causes[key] = Cause(explanation(cell), remedy(cell), key=key)
        causes[key].cells += [cell, *failure.dependents]
    return sorted(causes.values(), key=lambda cause: (worst_first(cause.cells[0]), -len(cause.cells)))


def with_status(causes: Iterable[Cause], status: str) -> list[Cause]:
    return [cause for cause in causes if cause.cells[0].status == status]


def fail_alike(one: CellRecord, other: CellRecord) -> bool:
    """Whether two nights' failures of a cell have the same cause."""
    if (one.category, _stage_name(one)) != (other.category, _stage_name(other)):
        return False
    if (QUOTING in explanation(one)) != (QUOTING in explanation(other)):
        # A stored run may be from a release that did not quote, and only the first words are the same.
        first, second = (
            _lasting_words(re.split(r"[.:] ", explanation(cell).removeprefix(GUESS))[0])
            for cell in (one, other)
        )
    else:
        first, second = (_lasting_words(" ".join(_said_and_quoted(cell))) for cell in (one, other))
    return first.rstrip(".") == second.rstrip(".")


def _lasting_words(text: str) -> str:
    return _PARTICULARS.sub("#", _OF_ONE_RUN.sub("", text))


def _said_and_quoted(cell: CellRecord) -> tuple[str, str]:
    """The reason, without what depends on the moment: further errors, and an account of the memory."""
    said, _, quoted = explanation(cell).partition(QUOTING)
    return said, "" if cell.category.endswith("-memory") else quoted.partition(' Also: "')[0]


def _is_skipped_or_surprising(cell: CellRecord) -> bool:
    is_plain_pass = cell.status == "pass" and not cell.unexpected_pass
    return cell.status not in FAILED and not is_plain_pass and not cell.not_offered


def _gist(cell: CellRecord) -> str:
    if cell.status not in FAILED or cell.category in ("unknown", "none"):
        return explanation(cell)
    if cell.category == "disk-space":
        return cell.host
    # What is quoted from the log names each cell's own folders.
    said, quoted = _said_and_quoted(cell)
    words = _PARTICULARS.sub("#", said) + _lasting_words(quoted)
    return f"{cell.host if cell.category in _HOST_WIDE else ''} {words}"


def _source_of(cell: CellRecord) -> str:
    source = failed[1].shared_with if (failed := failed_stage(cell)) else ""
    return "" if source == cell.id else source


def _stage_name(cell: CellRecord) -> str:
    return failed[0] if (failed := failed_stage(cell)) else ""
