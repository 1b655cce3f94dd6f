"""The tests that users added, as every format lists them."""

from collections import defaultdict
from typing import NamedTuple

from mlconform.records import Check, Report

TITLE = "Added tests"

_WORST_FIRST = ("fail", "not-run", "skipped", "pass")


class CheckGroup(NamedTuple):
    """Tests that ended alike."""

    status: str
    reason: str
    tests: list[str]


def check_groups(report: Report) -> list[CheckGroup]:
    """Of the run and of its cells, the worst first."""
    name_hosts = len(report.run.hosts) > 1
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    of_cells = [(check, cell.host) for cell in report.cells for check in cell.checks]
    for check, host in (*((check, check.host) for check in report.run.checks), *of_cells):
        groups[check.status, check.reason].append(f"{check.id} on {host}" if name_hosts else check.id)
    ordered = sorted(groups, key=lambda key: _WORST_FIRST.index(key[0]))
    return [CheckGroup(status, reason, groups[status, reason]) for status, reason in ordered]


def describe(check: Check) -> str:
    return f"{check.id}: {check.status}" + (f" ({check.reason})" if check.reason else "")
