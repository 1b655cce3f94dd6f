"""What a status alone does not say about a cell."""

from typing import NamedTuple

from mlconform.records import CellRecord
from mlconform.report.outcome import FAILED, is_partial

# The mark that follows a status in a matrix, by the kind of note.
LEGEND = {
    "!": "passed, although the lab file expects it to fail",
    "p": "partial: only some stages were selected, so the pass says nothing of the others",
    "u": "unproven: the pass lacks one of its proofs",
    "d": "disagrees: another card gave other answers to the same samples",
    "a": "its answers have changed since its last run",
    "t": "takes clearly more time than it usually does",
    "f": "flaky: it does not give the same result every time",
    "l": "missed a latency bound, which fails a cell only with --strict-latency",
    "b": "ran with a smaller batch size, found by --fit-batch",
    "w": "has warnings",
    "s": "short: LoadGen says INVALID only because the run is short, which is by design",
    "c": "cached: the engine was built by an earlier run",
}


class Note(NamedTuple):
    mark: str
    detail: str = ""  # What the legend cannot say for every cell.


def notes_on(cell: CellRecord, *, unsteady: bool = False) -> list[Note]:
    """`unsteady` says that the cell's history is flaky."""
    notes = []
    passed = cell.status == "pass"
    if cell.unexpected_pass:
        notes.append(Note("!"))
    if passed and is_partial(cell):
        notes.append(Note("p", f"only {', '.join(cell.stages)} ran"))
    notes += [Note("u", lacking) for lacking in cell.unproven if passed]
    if cell.flaky or unsteady:
        notes.append(Note("f", "passed on a retry" if cell.flaky else "by its recent nights"))
    verdict = cell.loadgen if passed else None
    if verdict and verdict.latency_bound_missed:
        notes.append(Note("l", " ".join(note for note in verdict.notes if "latency" in note.lower())))
    if passed and (larger := _batch_sizes_that_failed(cell)):
        notes.append(Note("b", f"batch size {cell.batch_size} fits; {min(larger)} does not"))
    notes += [Note("w", warning) for warning in cell.warnings]
    if verdict and verdict.verdict == "short" and not verdict.latency_bound_missed:
        notes.append(Note("s"))
    if any(stage.cached for stage in cell.stages.values()):
        notes.append(Note("c"))
    return notes


def marks(notes: list[Note]) -> str:
    return "".join(dict.fromkeys(note.mark for note in notes))


def sentence(note: Note) -> str:
    if note.mark == "w":
        return f"warning: {note.detail}"
    return f"{LEGEND[note.mark]} ({note.detail})" if note.detail else LEGEND[note.mark]


def explanation(cell: CellRecord) -> str:
    """Why the cell has its status, in a line."""
    if cell.unexpected_pass:
        return f"It passed, but the lab file expects it to fail ({cell.known_failure or 'no reason given'})."
    if cell.reason or cell.status == "pass":
        return cell.reason
    reasons = (stage.reason for stage in cell.stages.values() if stage.status in FAILED)
    return next(filter(None, reasons), "No reason was recorded.")


def remedy(cell: CellRecord) -> str:
    if cell.status == "pass" and not cell.unexpected_pass:
        return ""
    if cell.unexpected_pass:
        return "Remove its entry from the lab file's known failures, or narrow it."
    fixes = (stage.fix for stage in cell.stages.values() if stage.status in FAILED)
    return cell.fix or next(filter(None, fixes), "")


def forecast(cell: CellRecord) -> str:
    """What the gates expect of an absent cell, worded so that nobody takes it for a result."""
    if cell.status != "absent" or cell.prediction is None:
        return ""
    reason = f"; {cell.prediction.reason}" if cell.prediction.reason else ""
    return f"Prediction, not a result: {cell.prediction.prediction}{reason}"


def _batch_sizes_that_failed(cell: CellRecord) -> list[int]:
    tried = (attempt.batch_size for attempt in cell.attempts)
    return [size for size in tried if size and cell.batch_size and size > cell.batch_size]
