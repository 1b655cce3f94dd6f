"""Turns whatever stopped a stage into a status, a cause and a fix."""

import errno
import traceback
from collections.abc import Sequence
from pathlib import Path

from mlconform.errors import InputError, StageFailure
from mlconform.execution.log import StageLog
from mlconform.records import Category, Diagnosis, StageRecord, Status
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


def record_failure(error: Exception, log: StageLog | None, signatures: Sequence[Path]) -> StageRecord:
    status: Status | None = None
    if isinstance(error, StageFailure):
        found = _diagnose(error, log, signatures)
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
        reason=redact(found.cause),
        fix=redact(found.fix),
        evidence=list(found.evidence),
    )


def _diagnose(failure: StageFailure, log: StageLog | None, signatures: Sequence[Path]) -> Diagnosis:
    stated = Diagnosis(failure.category or failure.otherwise, failure.reason, failure.fix, failure.evidence)
    if log is None or failure.category not in (None, "timeout"):
        return stated

    from mlconform.diagnosis import explain  # A run that passes never needs the signatures.

    try:
        found = explain(log.path, extra_signatures=signatures, exit_status=failure.exit_status)
    except Exception as error:  # The failure itself must be reported, explained or not.
        log.note(f"This log could not be searched for a cause: {error!r}")
        return stated
    if failure.category == "timeout":
        # When a worker thread dies, LoadGen waits for its answer for ever.
        if found.category == "gpu-memory":
            return Diagnosis(found.category, f"{found.cause} It then hung.", found.fix, found.evidence)
        hint = "" if found.category in ("none", "unknown") else f" Before that: {found.cause}"
        return Diagnosis("timeout", stated.cause + hint, stated.fix, found.evidence)
    if failure.exit_status and found.category == "invalid-run" and "INVALID" in found.evidence[0].text:
        # Every short run is INVALID, so that is no reason for a program to fail.
        return Diagnosis(stated.category, stated.cause, stated.fix or "Read the end of the log.")
    if found.category not in ("none", "unknown"):
        return found
    cause = stated.cause
    if any(line.text.strip() in found.cause for line in found.evidence):  # An error that has no signature.
        cause = f"{cause.rstrip('.')}. {found.cause}"
    elif found.evidence and failure.exit_status:
        cause = f"{cause}. Its last line was: {found.evidence[-1].text.strip()}"
    return Diagnosis(
        stated.category, cause, stated.fix or found.fix or "Read the end of the log.", found.evidence
    )
