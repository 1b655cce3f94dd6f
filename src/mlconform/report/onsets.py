"""Since when a cell has been failing, and what changed on its host then."""

from collections.abc import Sequence
from functools import cache

from mlconform.records import CellRecord, HostRecord
from mlconform.report import environment
from mlconform.report.history import Night, Onset, points_of
from mlconform.report.outcome import FAILED, MISSING
from mlconform.report.text import listed, when

_MOST_CHANGES = 12


class Onsets:
    def __init__(self, nights: Sequence[Night]) -> None:
        """The last of `nights` is tonight."""
        self._nights = nights
        self._changes = cache(self._changes_between)

    def of(self, cell: CellRecord) -> Onset:
        """Of a cell that fails tonight. A night without a result neither ends a failure nor begins one."""
        points = points_of(cell, self._nights)
        first = len(points) - 1
        for night in reversed(range(first)):
            if (point := points[night]) is None or point.status in MISSING:
                continue
            if point.status == "pass":
                return Onset(
                    self._started(cell, first), True, self._changes(cell.host, cell.impl, night, first)
                )
            if point.status not in FAILED:
                break
            if point.onset:
                return point.onset
            first = night
        return Onset(self._started(cell, first), False)

    def _started(self, cell: CellRecord, night: int) -> str:
        return (night == len(self._nights) - 1 and cell.run_started) or self._nights[night].started

    def _changes_between(self, host: str, impl: str, passed: int, failed: int) -> list[str] | None:
        then, now = self._host_on(passed, host), self._host_on(failed, host)
        if not (then and now):
            return None
        return [environment.describe(*change) for change in environment.differences(then, now, only=impl)]

    def _host_on(self, night: int, name: str) -> HostRecord | None:
        hosts = environment.last_known(host for host in self._nights[night].hosts if host.environment)
        # On a night with one host, the cell ran there, whatever it was called.
        return hosts.get(name) or (hosts.popitem()[1] if len(hosts) == 1 else None)


def describe(onset: Onset, host: str) -> str:
    since = f"failing since {when(onset.started)}"
    if not onset.follows_a_pass:
        return f"{since}; no earlier pass is on record"
    if onset.changes is None:
        return f"{since}; what {host} had before that is not on record"
    if not onset.changes:
        return f"{since}; nothing that is recorded of {host} changed that night"
    return f"{since}; changed on {host} that night: {listed(onset.changes, _MOST_CHANGES)}"
