"""Turns pytest's reports on a test that a user added into a record of it."""

import pytest
from msgspec.structs import replace

from mlconform.records import Check
from mlconform.redaction import printable, redact

_LONGEST_REASON = 1000


def updated(check: Check, report: pytest.TestReport | pytest.CollectReport) -> Check:
    """A test has reports on its set-up, call, subtests and teardown. The first failure among them stands."""
    if check.status == "fail":
        return check
    if report.failed:
        return replace(check, status="fail", reason=_tidy(_failure(report)))
    if report.skipped:
        if (expected := getattr(report, "wasxfail", None)) is not None:
            return replace(check, status="skipped", reason=_tidy(f"it failed as expected: {expected}"))
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else str(report.longrepr)
        return replace(check, status="skipped", reason=_tidy(reason.removeprefix("Skipped: ")))
    return replace(check, status="pass", reason="") if report.when == "call" and report.passed else check


def _failure(report: pytest.TestReport | pytest.CollectReport) -> str:
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    lines = report.longreprtext.splitlines()
    return "\n".join(line[1:] for line in lines if line.startswith("E ")) or report.longreprtext


def _tidy(text: str) -> str:
    return " ".join(printable(redact(text)).split())[:_LONGEST_REASON].rstrip(": ")
