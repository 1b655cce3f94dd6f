"""What changed between two runs: in the cells, and in what they ran on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from mlconform.answers import digests
from mlconform.records import CellRecord, HostRecord, Report, failed_checks, variant_of
from mlconform.report import environment, onsets, speed
from mlconform.report.causes import fail_alike
from mlconform.report.disagreements import Disagreement, disagreements
from mlconform.report.history import (
    Night,
    Onset,
    Point,
    ending_with,
    is_unsteady,
    night_of,
    points_of,
)
from mlconform.report.identity import key_text, may_share_a_card, named
from mlconform.report.matching import has_regressed, match
from mlconform.report.notes import explanation
from mlconform.report.outcome import FAILED, MISSING, RAN, failed_stage, is_partial, worst_first
from mlconform.report.text import pairs, shortened, when
from mlconform.report.vanished import VANISHED, with_vanished_gpus

_LONGEST_CAUSE = 200
_OPTIONAL_STAGES = ("answers", "accuracy", "compliance")


@dataclass(frozen=True)
class Change:
    cell: CellRecord  # As it is now; if it is no longer run, as it was.
    before: str | None
    after: str | None
    note: str = ""  # How the two records differ, if they are not of exactly the same cell.

    def __str__(self) -> str:
        if self.before == self.after and self.note:
            return self.note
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
        return environment.describe(self.name, self.before, self.after)


@dataclass(frozen=True)
class Comparison:
    baseline_started: str
    regressed: list[Change] = field(default_factory=list)
    fixed: list[Change] = field(default_factory=list)
    changed: list[Change] = field(default_factory=list)  # Any other change of status, or of cause.
    new: list[Change] = field(default_factory=list)
    no_longer_run: list[Change] = field(default_factory=list)
    environment: list[EnvironmentChange] = field(default_factory=list)
    flaky: list[CellRecord] = field(default_factory=list)  # By a retry, or by their history.
    slower: list[Change] = field(default_factory=list)  # Those past --max-slowdown have also regressed.
    other_answers: list[Change] = field(default_factory=list)
    failing: list[Change] = field(default_factory=list)  # Every failure, with a note of since when.
    onsets: dict[str, Onset] = field(default_factory=dict)  # Of those, by `key_text`.
    # Among tonight's cards. Finding them takes long in a large report, so it is done once.
    disagreements: list[Disagreement] = field(default_factory=list)

    def as_json(self) -> dict[str, object]:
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
                for kind in (
                    "regressed",
                    "fixed",
                    "changed",
                    "new",
                    "no_longer_run",
                    "slower",
                    "other_answers",
                )
            },
            "failing": [
                {
                    **named(change.cell),
                    "since": (onset := self.onsets[key_text(change.cell)]).started,
                    "changes": onset.changes,
                    "note": change.note,
                }
                for change in self.failing
            ],
            "flaky": [named(cell) for cell in self.flaky],
            "environment": self.environment,
        }

    def groups(self) -> dict[str, list[Change]]:
        """The lists that are not empty, by their titles."""
        regressed = {id(change) for change in self.regressed}
        groups = {
            "regressed": self.regressed,
            "slower": [change for change in self.slower if id(change) not in regressed],
            "other answers": self.other_answers,
            "fixed": self.fixed,
            "no longer run": self.no_longer_run,
            "changed": self.changed,
            "new": self.new,
        }
        return {title: changes for title, changes in groups.items() if changes}

    def __str__(self) -> str:
        counts = (counted_as(title, len(changes)) for title, changes in self.groups().items())
        return ", ".join(counts) or "no cell changed"


def counted_as(title: str, count: int) -> str:
    return f"{count:,} {'with ' if title == 'other answers' else ''}{title}"


def compare(report: Report, baseline: Report, history: Sequence[Night] = ()) -> Comparison:
    """`history` is the nights before the baseline."""
    earlier = [*history, night_of(baseline)]
    report = with_vanished_gpus(report, baseline, hosts_known_from(earlier))
    return compare_nights(report, baseline, ending_with(night_of(report), earlier))


def hosts_known_from(nights: Sequence[Night]) -> dict[str, HostRecord]:
    return environment.last_known(host for night in nights for host in night.hosts)


def compare_nights(report: Report, baseline: Report, nights: Sequence[Night]) -> Comparison:
    """`nights` ends with the report's own. The others speak for cells of which the baseline has no result."""
    comparison, earlier = Comparison(baseline.run.started), nights[:-1]
    comparison.disagreements.extend(disagreements(report.cells))
    matched, gone, new = match(baseline.cells, report.cells)
    for old, cell in matched:
        if has_regressed(old, cell):
            comparison.regressed.append(_change(old, cell))
        elif old.status in MISSING and (broken := _broken_since(cell, earlier)):
            comparison.regressed.append(broken)
        elif _fixed(old, cell):
            comparison.fixed.append(_change(old, cell))
        elif old.status != cell.status or _has_another_cause(old, cell):
            comparison.changed.append(_change(old, cell))
    for cell in new:
        if cell.id == VANISHED:
            comparison.regressed.append(Change(cell, "present", cell.status, cell.reason.rstrip(".")))
        elif broken := _broken_since(cell, earlier):
            comparison.regressed.append(broken)
        elif _last_status(cell, earlier[:-1]) != cell.status:  # Or only the baseline was a narrower run.
            comparison.new.append(Change(cell, None, cell.status, pairs(cell.conditions)))
    comparison.no_longer_run.extend(Change(cell, cell.status, None, pairs(cell.conditions)) for cell in gone)
    _add_trends(comparison, report, nights)
    comparison.regressed.sort(key=lambda change: worst_first(change.cell))
    host_pairs = {(host.name, host.name): None for host in report.run.hosts}
    host_pairs.update(((old.host, cell.host), None) for old, cell in matched)
    comparison.environment.extend(_environment_changes(hosts_known_from(earlier), report, list(host_pairs)))
    return comparison


def _last_status(cell: CellRecord, nights: Sequence[Night]) -> str | None:
    return next((point.status for point in reversed(points_of(cell, nights)) if point), None)


def _add_trends(comparison: Comparison, report: Report, nights: Sequence[Night]) -> None:
    """What only a cell's own history shows."""
    beginnings = onsets.Onsets(nights)
    for cell in report.cells:
        *points, tonight = points_of(cell, nights)
        if is_unsteady([*points, tonight]):
            comparison.flaky.append(cell)
        if cell.status in FAILED:
            comparison.onsets[key_text(cell)] = onset = beginnings.of(cell)
            comparison.failing.append(Change(cell, None, None, onsets.describe(onset, cell.host)))
        elif cell.status == "pass":
            _add_speed_and_answers(comparison, cell, points, report.run.max_slowdown)


def _add_speed_and_answers(
    comparison: Comparison, cell: CellRecord, points: Sequence[Point | None], limit: float | None
) -> None:
    if slowdowns := speed.slowdowns(cell, points, limit):
        comparison.slower.append(change := Change(cell, "pass", "pass", "; ".join(map(str, slowdowns))))
        if limit and any(slowdown.factor >= limit for slowdown in slowdowns):
            comparison.regressed.append(change)
    last = next((point.answers for point in reversed(points) if point and point.answers), None)
    if last and cell.answers and (differ := digests.difference(cell.answers, last, same_kind_of_gpu=True)):
        note = f"its answers differ from its last run's ({differ})"
        comparison.other_answers.append(Change(cell, "pass", "pass", note))


def reaches_the_failure(passed: CellRecord, failed: CellRecord) -> bool:
    """A pass that left out the stage or test that failed says nothing about that failure."""
    if (stage := failed_stage(failed)) is None:
        ran = {check.id for check in passed.checks if check.status == "pass"}
        tests = {check.id for check in failed_checks(failed.checks)}
        return tests <= ran if tests else not is_partial(passed)
    if result := passed.stages.get(stage[0]):
        return result.status != "unsupported"
    return not is_partial(passed) and stage[0] not in _OPTIONAL_STAGES


def _has_another_cause(before: CellRecord, after: CellRecord) -> bool:
    return before.status in FAILED and after.status in FAILED and not fail_alike(before, after)


def _broken_since(cell: CellRecord, history: Sequence[Night]) -> Change | None:
    """A night that was cut short, or a run of a few cells, must not let a failure in unnoticed."""
    if cell.status in ("pass", "known-fail"):
        return None
    for night, point in zip(reversed(history), reversed(points_of(cell, history)), strict=True):
        if point and (point.status in RAN or point.status == cell.status):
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
    if (now := variant_of(after)) and (then := variant_of(before).items() - now.items()):
        notes.append(f"it had {pairs(dict(sorted(then)))} before")
    if _has_another_cause(before, after):
        cause = shortened(explanation(before), _LONGEST_CAUSE).rstrip(".")
        notes.append(f"its cause is now {after.category}, and was [{before.category}] {cause}")
    if after.status == "pass" and is_partial(after):
        notes.append(f"only {', '.join(after.stages)} ran")
    return Change(after, before.status, after.status, "; ".join(notes))


def _environment_changes(
    old_hosts: Mapping[str, HostRecord], report: Report, host_pairs: Sequence[tuple[str, str]]
) -> list[EnvironmentChange]:
    new_hosts = {host.name: host for host in report.run.hosts}
    hosts_by_change: dict[environment.Difference, dict[str, None]] = defaultdict(dict)
    for old_name, new_name in host_pairs:
        if old_name != new_name:
            hosts_by_change["host", old_name, new_name][new_name] = None
        if old_name in old_hosts and new_name in new_hosts:
            for difference in environment.differences(old_hosts[old_name], new_hosts[new_name]):
                hosts_by_change[difference][new_name] = None
    return [EnvironmentChange(*change, list(hosts)) for change, hosts in hosts_by_change.items()]
