"""What changed between two runs: in the cells, and in what they ran on."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from mlconform.records import CellRecord, HostRecord, Report, failed_checks
from mlconform.report.history import Night, points_of
from mlconform.report.identity import key_of, may_share_a_card
from mlconform.report.outcome import FAILED, MISSING, RAN, failed_stage, is_partial, worst_first
from mlconform.report.text import cards, pairs, when


@dataclass(frozen=True)
class Change:
    cell: CellRecord  # As it is now; if it is no longer run, as it was.
    before: str | None
    after: str | None
    note: str = ""  # How the two records differ, if they are not of exactly the same cell.

    def __str__(self) -> str:
        if self.before and self.after:
            text = f"{self.before} to {self.after}"
        else:
            text = self.after or f"was {self.before}"
        return f"{text}; {self.note}" if self.note else text


@dataclass(frozen=True)
class EnvironmentChange:
    name: str
    before: str | None
    after: str | None
    hosts: list[str]

    def __str__(self) -> str:
        return f"{self.name} {self.before or 'none'} to {self.after or 'none'}"


@dataclass(frozen=True)
class Comparison:
    baseline_started: str
    regressed: list[Change] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    changed: list[Change] = field(default_factory=list)  # Any other change of status.
    new: list[Change] = field(default_factory=list)
    no_longer_run: list[Change] = field(default_factory=list)
    environment: list[EnvironmentChange] = field(default_factory=list)
    flaky: list[CellRecord] = field(default_factory=list)  # By their history, where there is one.

    def as_json(self) -> dict[str, object]:
        def named(cell: CellRecord) -> dict[str, object]:
            return {**key_of(cell)._asdict(), "variant": cell.variant}

        return {
            "baseline_started": self.baseline_started,
            **{
                kind: [
                    {
                        **named(change.cell),
                        "before": change.before,
                        "after": change.after,
                        "note": change.note,
                    }
                    for change in getattr(self, kind)
                ]
                for kind in ("regressed", "fixed", "changed", "new", "no_longer_run")
            },
            "flaky": [named(cell) for cell in self.flaky],
            "environment": self.environment,
        }

    def groups(self) -> dict[str, list[Change]]:
        """The lists that are not empty, by their titles."""
        groups = {
            "regressed": self.regressed,
            "fixed": self.fixed,
            "no longer run": self.no_longer_run,
            "changed": self.changed,
            "new": self.new,
        }
        return {title: changes for title, changes in groups.items() if changes}

    def __str__(self) -> str:
        counts = (f"{len(changes):,} {title}" for title, changes in self.groups().items())
        return ", ".join(counts) or "no cell changed"


def compare(report: Report, baseline: Report, history: Sequence[Night] = ()) -> Comparison:
    """`history` speaks for the cells of which the baseline has no result."""
    comparison = Comparison(baseline.run.started)
    matched, gone, new = _match(baseline.cells, report.cells)
    for before, after in matched:
        if _regressed(before, after):
            comparison.regressed.append(_change(before, after))
        elif before.status in MISSING and (earlier := _broken_since(after, history)):
            comparison.regressed.append(earlier)
        elif _fixed(before, after):
            comparison.fixed.append(_change(before, after))
        elif before.status != after.status:
            comparison.changed.append(_change(before, after))
    for cell in new:
        if earlier := _broken_since(cell, history):
            comparison.regressed.append(earlier)
        else:
            comparison.new.append(Change(cell, None, cell.status))
    comparison.regressed.sort(key=lambda change: worst_first(change.cell))
    comparison.no_longer_run.extend(Change(cell, cell.status, None) for cell in gone)
    host_pairs = {(host.name, host.name): None for host in report.run.hosts}
    host_pairs.update(((before.host, after.host), None) for before, after in matched)
    comparison.environment.extend(_environment_changes(baseline, report, list(host_pairs)))
    return comparison


def reaches_the_failure(passed: CellRecord, failed: CellRecord) -> bool:
    """A pass that left out the stage or test that failed says nothing about that failure."""
    if (stage := failed_stage(failed)) is None:
        ran = {check.id for check in passed.checks if check.status == "pass"}
        tests = {check.id for check in failed_checks(failed.checks)}
        return tests <= ran if tests else not is_partial(passed)
    if result := passed.stages.get(stage[0]):
        return result.status != "unsupported"
    return not is_partial(passed)


def _regressed(before: CellRecord, after: CellRecord) -> bool:
    # A known failure is one that the lab has already seen and signed for.
    return before.status == "pass" and after.status not in ("pass", "known-fail")


def _broken_since(cell: CellRecord, history: Sequence[Night]) -> Change | None:
    """A night that was cut short, or a run of a few cells, must not let a failure in unnoticed."""
    if cell.status not in ("fail", "error"):
        return None
    for night, point in zip(reversed(history), reversed(points_of(cell, history)), strict=True):
        if point and point.status in RAN:
            note = f"its last result is from {when(night.started)}"
            return Change(cell, "pass", cell.status, note) if point.status == "pass" else None
    return None


def _fixed(before: CellRecord, after: CellRecord) -> bool:
    if before.status not in FAILED or after.status != "pass":
        return False
    still_too_slow = all(cell.loadgen and cell.loadgen.latency_bound_missed for cell in (before, after))
    return reaches_the_failure(after, before) and may_share_a_card(before, after) and not still_too_slow


def _change(before: CellRecord, after: CellRecord) -> Change:
    notes = []
    if before.host != after.host:
        notes.append(f"it ran on {before.host} before")
    elif not may_share_a_card(before, after):
        notes.append("it ran on another card before")
    if after.variant and before.variant.items() - after.variant.items():
        notes.append(f"it had {pairs(dict(sorted(before.variant.items() - after.variant.items())))} before")
    if after.status == "pass" and is_partial(after):
        notes.append(f"only {', '.join(after.stages)} ran")
    return Change(after, before.status, after.status, "; ".join(notes))


def _match(
    old: Sequence[CellRecord], new: Sequence[CellRecord]
) -> tuple[list[tuple[CellRecord, CellRecord]], list[CellRecord], list[CellRecord]]:
    """Pairs of one cell before and after, then the old and the new cells that have no partner.

    A scheduler picks another node, a CI runner gets another name and a lab changes a precision, and none of
    that may hide a regression. So what is left after exact matches is matched more loosely, but a pass
    somewhere else is never taken for a fix.
    """

    def always(_before: CellRecord, _after: CellRecord) -> bool:
        return True

    def lost_or_back(before: CellRecord, after: CellRecord) -> bool:
        return _regressed(before, after) or before.status in MISSING or after.status in MISSING

    def no_fix(before: CellRecord, after: CellRecord) -> bool:
        return not (before.status in FAILED and after.status == "pass")

    rounds: list[tuple[Callable[[CellRecord], Hashable], Callable[[CellRecord, CellRecord], bool]]] = [
        (lambda cell: (key_of(cell), *cell.gpu_uuids), always),
        (key_of, always),
        (lambda cell: key_of(cell)[:5], lost_or_back),
        (lambda cell: key_of(cell)._replace(host="", card=None), no_fix),
        (lambda cell: key_of(cell)[:4], _regressed),
    ]
    matched = []
    old_left, new_left = list(old), list(new)
    for key, accepts in rounds:
        waiting: dict[Hashable, dict[str, list[CellRecord]]] = defaultdict(lambda: defaultdict(list))
        for cell in reversed(old_left):
            waiting[key(cell)][cell.status].append(cell)
        taken: set[int] = set()
        for after in new_left:
            by_status = waiting.get(key(after), {})
            for status in (after.status, "pass", *by_status):
                if (candidates := by_status.get(status)) and accepts(candidates[-1], after):
                    matched.append((candidates.pop(), after))
                    taken.update(map(id, matched[-1]))
                    break
        old_left = [cell for cell in old_left if id(cell) not in taken]
        new_left = [cell for cell in new_left if id(cell) not in taken]
    return matched, old_left, new_left


def _environment_changes(
    baseline: Report, report: Report, host_pairs: Sequence[tuple[str, str]]
) -> list[EnvironmentChange]:
    old_hosts = {host.name: host for host in baseline.run.hosts}
    new_hosts = {host.name: host for host in report.run.hosts}
    hosts_by_change: dict[tuple[str, str | None, str | None], dict[str, None]] = defaultdict(dict)
    for old_name, new_name in host_pairs:
        if old_name != new_name:
            hosts_by_change["host", old_name, new_name][new_name] = None
        if old_name in old_hosts and new_name in new_hosts:
            for difference in _differences(old_hosts[old_name], new_hosts[new_name]):
                hosts_by_change[difference][new_name] = None
    return [EnvironmentChange(*change, list(hosts)) for change, hosts in hosts_by_change.items()]


def _differences(old: HostRecord, new: HostRecord) -> Iterator[tuple[str, str | None, str | None]]:
    tables = [("", old.environment, new.environment)]
    if old.environment and new.environment:
        tables.append(("", {"GPUs": cards(old)}, {"GPUs": cards(new)}))
    tables += [
        (f"{impl} ", old.implementations.get(impl, {}), now) for impl, now in new.implementations.items()
    ]
    for prefix, before, after in tables:
        if before and after:  # A run that recorded nothing did not see a change.
            for name in {**before, **after}:
                if before.get(name) != after.get(name):
                    yield prefix + name, before.get(name), after.get(name)
