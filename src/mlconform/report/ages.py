"""Which of the results in a merge are too old to be taken for tonight's."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache

from mlconform.records import CellRecord, Report
from mlconform.report.absence import as_absent
from mlconform.report.identity import NEVER_REPORTED
from mlconform.report.merged_run import MERGED
from mlconform.report.text import credible_timestamp, listed, span, timestamp, when

DEFAULT_MAX_AGE_SECONDS = 36 * 3600.0

_FIX = "Check that the host's job still runs, and its clock. To accept the run as it is, raise --max-age."
_MOST_NAMES = 8


class Ages:
    def __init__(
        self,
        reports: Sequence[Report],
        hosts: Collection[str],
        max_age: float | None,
        baseline: Report | None,
    ) -> None:
        """By default only the listed `hosts` are held to an age, as others may be merged from an archive."""
        self._reports = reports
        self._listed = {host.lower() for host in hosts}
        self._holds_for_all = max_age is not None
        self._max_age = max_age or DEFAULT_MAX_AGE_SECONDS
        self._time_of = cache(timestamp)
        starts = [{report.run.started, *(cell.run_started for cell in report.cells)} for report in reports]
        # A run that was resumed is as old as its last part.
        self._last_start = {
            id(report): max(sorted(own), key=lambda started: self._time_of(started) or 0.0)
            for report, own in zip(reports, starts, strict=True)
        }
        # With the baseline among them, a lab in which no host runs any more does not stay green.
        every_start = set().union(*starts, [baseline.run.started] if baseline else [])
        self._newest = max(filter(None, map(credible_timestamp, every_start)), default=None)
        self._seen_before = (
            {(cell.host, cell.run_started or baseline.run.started) for cell in baseline.cells}
            if baseline
            else set()
        )

    def in_place_of(self, cell: CellRecord, report: Report) -> CellRecord | None:
        """An absent cell, if this result does not count."""
        if not self._is_held(cell) or not (distance := self._too_far(started := self._started(cell, report))):
            return None
        if cell.status == "unsupported":  # It claims nothing that could have gone stale.
            return cell
        reason = f"{cell.host} has no current result. Its run is dated {when(started)}, {distance}."
        return as_absent(cell, reason, _FIX)

    def is_past(self, report: Report) -> bool:
        """Whether none of its results counts, so that its date and versions do not either."""
        cells = [cell for cell in report.cells if cell.id != NEVER_REPORTED]
        return bool(cells) and all(self.in_place_of(cell, report) for cell in cells)

    def warnings(self) -> Iterator[str]:
        hosts: dict[str, dict[str, None]] = {}
        for report in self._reports:
            for cell in report.cells:
                hosts.setdefault(self._started(cell, report), {})[cell.host] = None
        for started, names in hosts.items():
            whose = f"The run of {listed(list(names), _MOST_NAMES)} is dated {when(started)}"
            if self._time_of(started) and not credible_timestamp(started):
                yield f"{whose}, which has not come yet, so it counts as no newer than any. Check the clocks."
            elif distance := self._too_far(started):
                yield f"{whose}, {distance}."
            elif any(name.lower() in self._listed and (name, started) in self._seen_before for name in names):
                yield f"{whose}, and is not new: the baseline has it too."

    def _is_held(self, cell: CellRecord) -> bool:
        return self._holds_for_all or cell.host.lower() in self._listed

    def _started(self, cell: CellRecord, report: Report) -> str:
        is_merged = report.run.id.startswith(MERGED)
        return (cell.run_started or report.run.started) if is_merged else self._last_start[id(report)]

    def _too_far(self, started: str) -> str:
        if self._newest is None or (time := self._time_of(started)) is None:
            return ""
        if abs(age := self._newest - time) <= self._max_age:
            return ""
        return f"{span(age)} before the newest run" if age > 0 else f"{span(-age)} after the others"
