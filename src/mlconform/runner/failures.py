"""Turns whatever stopped a stage into a status, a cause and a fix."""

import errno
import traceback
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from mlconform.errors import InputError, StageFailure
from mlconform.execution.log import StageLog
from mlconform.records import Category, Circumstances, Diagnosis, StageRecord, Status
from mlconform.redaction import redact

# With any other category the host or the set-up is at fault, and nothing is known about compatibility.
_IMPLEMENTATION_AT_FAULT: frozenset[Category] = frozenset(
    {"unsupported-arch", "gpu-memory", "engine-mismatch", "accuracy", "invalid-run", "timeout", "unknown"}
)
_FREE_SPACE = "Free space there (`mlconform prune`), or move --report-dir or --engine-cache to another disk."
_GRANT_RIGHTS = "Give this user the right to it, or choose another place."
_OS_ERRORS: dict[int | None, tuple[Category, str]] = {
    errno.ENOSPC: ("disk-space", _FREE_SPACE),
    errno.EDQUOT: ("disk-space", _FREE_SPACE),
    errno.EFBIG: ("disk-space", "Raise the limit on file size (`ulimit -f`)."),
    errno.EACCES: ("permission", _GRANT_RIGHTS),
    errno.EPERM: ("permission", _GRANT_RIGHTS),
    errno.EROFS: ("permission", _GRANT_RIGHTS),
    errno.ENOTDIR: ("bad-config", "Part of that path is a file. Choose another place."),
    errno.ENOMEM: ("host-memory", "Free memory on the host."),
}


def status_for(category: Category) -> Status:
    return "fail" if category in _IMPLEMENTATION_AT_FAULT else "error"


def record_failure(
    error: Exception, log: StageLog | None, signatures: Sequence[Path], known: Circumstances | None = None
) -> StageRecord:
    status: Status | None = None
    if isinstance(error, StageFailure):
        found, status = _diagnose(error, log, signatures, known or Circumstances())
    elif isinstance(error, InputError):
        found = Diagnosis("bad-config", str(error))
    elif isinstance(error, OSError) and error.errno in _OS_ERRORS:
        category, fix = _OS_ERRORS[error.errno]
        found = Diagnosis(category, f"{error.strerror}: {error.filename or 'while writing a file'}", fix)
    else:
        status = "error"
        cause = f"The driver of this implementation raised {type(error).__name__}: {error}"
        found = Diagnosis("unknown", cause, "This is a bug in mlconform or the kind's package. Report it.")
        if log:
            log.note("".join(traceback.format_exception(error)))
    if log:
        log.note(f"{found.category}: {' '.join(found.cause.split())}")
    return StageRecord(
        status=status or status_for(found.category),
        category=found.category,
        confidence=None if found.category == "unknown" else found.confidence,
        reason=redact(found.cause),
        fix=redact(found.fix),
        evidence=list(found.evidence),
    )


def _diagnose(
    failure: StageFailure, log: StageLog | None, signatures: Sequence[Path], known: Circumstances
) -> tuple[Diagnosis, Status | None]:
    """With the status, where the category is not to decide it."""
    stated = Diagnosis(failure.category or failure.otherwise, failure.reason, failure.fix, failure.evidence)
    if log is None or failure.category not in (None, "timeout"):
        return stated, None

    from mlconform.diagnosis.stages import explain_stage  # A run that passes never needs the signatures.

    try:
        found, was_killed = explain_stage(log.path, signatures, failure.exit_status, known)
    except Exception as error:  # The failure itself must be reported, explained or not.
        log.note(f"This log could not be searched for a cause: {error!r}")
        return stated, None
    is_known, is_certain = found.category not in ("none", "unknown"), found.confidence == "certain"
    if failure.category == "timeout":
        # When a worker thread dies, LoadGen waits for its answer for ever.
        if found.category == "gpu-memory" and is_certain:
            return replace(found, cause=f"{found.cause} It then hung."), None
        hint = f" Before that: {found.cause}" if is_known else ""
        return replace(stated, cause=stated.cause + hint, evidence=found.evidence), None
    if is_known and is_certain:
        return found, None
    if is_known and (was_killed or stated.category == "unknown"):
        return found, "error" if was_killed else status_for(stated.category)
    cause = f"{stated.cause.rstrip('.')}. {found.cause}" if found.cause else stated.cause
    fix = stated.fix or found.fix or "Read the end of the log."
    return Diagnosis(stated.category, cause, fix, found.evidence or stated.evidence), None
