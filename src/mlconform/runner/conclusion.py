"""From the results of a cell's stages to the status of the cell."""

import datetime
from collections.abc import Sequence

from mlconform.lab.known_failures import KnownFailure
from mlconform.records import PROBE_SCENARIO, CellRecord, failed_checks, failed_stage

UNFINISHED = "The run ended before this cell did."

_LACKING = {"answers": "answers not checked", "gpu": "GPU use not proven", "repeats": "repeats not compared"}


def conclude(record: CellRecord, known_failures: Sequence[KnownFailure]) -> None:
    """Sets the cell's status. It passes only when all its stages and tests have ended, and none badly."""
    if record.status == "unsupported" and not failed_checks(record.checks):
        return  # A probe that agreed with its gate.
    record.flaky = record.unexpected_pass = False
    record.unproven, record.confidence = _unproven(record), None
    if failure := failed_stage(record):
        _, result = failure
        record.status, record.category, record.confidence = result.status, result.category, result.confidence
        record.reason, record.fix = result.reason, result.fix
    elif failed := failed_checks(record.checks):
        record.status, record.category = "error", "unknown"
        record.reason = " ".join(f"The test {check.id} failed: {check.reason}" for check in failed)
        record.fix = "Mend what that test found, or the test."
    elif all(result.status in ("pass", "unsupported") for result in record.stages.values()) and all(
        check.status != "not-run" for check in record.checks
    ):
        record.status, record.category, record.fix = "pass", "none", ""
        record.reason = " ".join(record.loadgen.notes) if record.loadgen else ""
        record.flaky = any(attempt.batch_size == record.batch_size for attempt in record.attempts)
    else:
        record.status, record.category, record.reason, record.fix = "not-run", "none", UNFINISHED, ""
        return
    if record.scenario == PROBE_SCENARIO:
        _compare_with_gate(record)
    _apply_known_failures(record, known_failures)


def _unproven(record: CellRecord) -> list[str]:
    lacking: dict[str, str] = {}
    for proof in (proof for result in record.stages.values() for proof in result.proofs):
        if proof.status == "unproven":
            lacking.setdefault(_LACKING.get(proof.name, f"{proof.name} not run"), proof.observed)
    if "answers" in record.deselected and "harness" in record.stages:
        lacking[_LACKING["answers"]] = "that stage was not selected."
    return [f"{what}: {why}" for what, why in lacking.items()]


def _compare_with_gate(record: CellRecord) -> None:
    if record.prediction is None or record.prediction.prediction != "unsupported":
        return
    if record.status == "fail" and record.category != "timeout":
        record.status, record.category, record.fix = "unsupported", "none", ""
        record.confidence = None
        record.reason = f"{record.prediction.reason}; the probe agrees"
        record.stages["probe"].status = "unsupported"
    elif record.status == "pass":
        record.reason = (
            f"It ran, in hardware or by emulation, though the gate says: {record.prediction.reason}"
        )
        if record.reason not in record.warnings:
            record.warnings.append(record.reason)


def _apply_known_failures(record: CellRecord, known_failures: Sequence[KnownFailure]) -> None:
    today = datetime.datetime.now().astimezone().date()
    covering = [entry for entry in known_failures if entry.covers(record) and not entry.has_expired(today)]
    if not covering:
        return
    record.known_failure = covering[0].reason
    if record.status in ("fail", "error"):
        if expected := next((entry for entry in covering if entry.expects(record)), None):
            record.status, record.known_failure = "known-fail", expected.reason
    elif record.status == "pass" and not record.deselected:  # It may yet fail in a stage that was left out.
        record.unexpected_pass = True
        record.reason = f"It passed, but the lab file expects it to fail ({record.known_failure})."
        record.fix = "Remove or narrow that [[known_failure]] entry."
