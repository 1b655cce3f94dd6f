"""Makes one report of many runs."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from mlconform.records import CellRecord, Check, HostRecord, Report, RunInfo
from mlconform.report.absence import never_reported
from mlconform.report.collector import collector_paused
from mlconform.report.comparison import reaches_the_failure
from mlconform.report.identity import NEVER_REPORTED, CellKey, key_of, may_share_a_card
from mlconform.report.logs import LogCopier, copied_logs
from mlconform.report.outcome import FAILED, MISSING, RAN, needs_attention, worst_first
from mlconform.report.reading import folder_of, load_run
from mlconform.report.text import timestamp, when

Expected = Mapping[str, Sequence[str]]


class _Result(NamedTuple):
    cell: CellRecord
    run: int  # Its report's place among those given.
    started: str
    time: float | None
    follows_failure: bool = False  # No pass from before that failure vouches for it.


@collector_paused()
def merge(runs: Sequence[Path], out_dir: Path, *, expected: Expected | None = None) -> Report:
    """One report of all the runs, with their logs copied into `out_dir` so that it stands alone.

    `expected` gives each host's GPUs, in place of what the runs recorded from their lab file.
    """
    reports = [load_run(run) for run in runs]
    results = _choose(reports)
    out_dir.mkdir(parents=True, exist_ok=True)
    for stale in copied_logs(out_dir):
        shutil.rmtree(stale)
    copiers = [LogCopier(folder_of(run), report, out_dir) for run, report in zip(runs, reports, strict=True)]
    for result in results:
        copiers[result.run].bring(result.cell)
    return _assemble(reports, results, expected)


def combine(reports: Sequence[Report], *, expected: Expected | None = None) -> Report:
    """Like `merge`, for records alone: paths in the result still start from each run's own folder."""
    return _assemble(reports, _choose(reports), expected)


def _choose(reports: Sequence[Report]) -> list[_Result]:
    rivals: dict[CellKey, list[_Result]] = defaultdict(list)
    for index, report in enumerate(reports):
        run_time = timestamp(report.run.started)
        for cell in report.cells:
            if cell.id != NEVER_REPORTED:  # Those are worked out afresh, as the host may now be here.
                started = cell.run_started or report.run.started
                time = timestamp(started) if cell.run_started else run_time
                rivals[key_of(cell)].append(_Result(cell, index, started, time))
    return [result for same in rivals.values() for result in _survivors(same)]


def _survivors(results: list[_Result]) -> list[_Result]:
    """Of several records of one cell, the one that counts for each card."""
    if len({result.run for result in results}) == 1:
        return results
    dated = all(result.time is not None for result in results)
    # A result outranks a skip, then the newer the older. Where time cannot decide, the worse one stands.
    results.sort(
        key=lambda result: (
            result.cell.status not in RAN,
            result.cell.status != "unsupported",
            -(result.time or 0.0) if dated else 0.0,
            worst_first(result.cell),
        )
    )
    kept: list[_Result] = []
    for result in results:
        same_card = (index for index, other in enumerate(kept) if _are_rivals(other, result))
        if (index := next(same_card, None)) is None:
            kept.append(result)
        else:
            kept[index] = _settle(kept[index], result)
    return kept


def _are_rivals(winner: _Result, other: _Result) -> bool:
    if winner.run == other.run:
        return False  # One run lists a cell twice only if it ran twice.
    return other.cell.status not in RAN or may_share_a_card(winner.cell, other.cell)


def _settle(winner: _Result, other: _Result) -> _Result:
    if other.cell.status not in MISSING or (other.time or 0.0) <= (winner.time or 0.0):
        return _settle_results(winner, other)
    # The host has since been asked for this cell, and gave no result. An old pass must not stand in for one.
    if not needs_attention(winner.cell):
        return other
    return _with_warning(winner, f"It was {other.cell.status} in the later run of {when(other.started)}.")


def _with_warning(result: _Result, warning: str) -> _Result:
    warnings = list(dict.fromkeys([*result.cell.warnings, warning]))
    return result._replace(cell=replace(result.cell, warnings=warnings))


def _settle_results(newer: _Result, older: _Result) -> _Result:
    if newer.cell.status != "pass" or older.cell.status != "pass":
        if newer.cell.status == "pass" and older.cell.status in FAILED:
            if not reaches_the_failure(newer.cell, older.cell):
                return older
            warning = f"It was {older.cell.status} in the run of {when(older.started)}: {older.cell.reason}"
            return _with_warning(newer, warning)._replace(follows_failure=True)
    elif newer.cell.stages.keys() < older.cell.stages.keys() and not newer.follows_failure:
        return older  # It vouches for more stages, and the newer one does not contradict it.
    return newer


def _assemble(reports: Sequence[Report], results: Sequence[_Result], expected: Expected | None) -> Report:
    run = _run_info([report.run for report in reports])
    if expected is not None:
        run.expected = {host: list(gpus) for host, gpus in expected.items()}
    cells = [replace(result.cell, run_started=result.started) for result in results]
    return Report(run=run, cells=[*cells, *never_reported(run, cells)])


def _run_info(runs: list[RunInfo]) -> RunInfo:
    if not runs:
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        return RunInfo(started=now, finished=now, warnings=["No host sent a report."])
    if len(runs) == 1:
        return replace(runs[0])
    runs = sorted(runs, key=lambda run: timestamp(run.started) or 0.0)
    endings = [run.finished for run in runs if run.finished]
    expected: dict[str, list[str]] = {}
    for run in runs:
        expected.update(run.expected)
    identity = "\n".join(sorted(f"{run.id} {run.started} {_host_names(run)}" for run in runs))
    return RunInfo(
        started=next((run.started for run in runs if timestamp(run.started)), runs[0].started),
        finished=max(endings, key=lambda ending: timestamp(ending) or 0.0, default=None),
        id=f"merged-{hashlib.sha256(identity.encode()).hexdigest()[:10]}",
        hosts=_hosts(host for run in runs for host in run.hosts),
        command=runs[0].command if len({run.command for run in runs}) == 1 else "",
        expected=expected,
        warnings=_warnings(runs),
        checks=_checks(runs),
        stopped="; ".join(dict.fromkeys(_about(run, run.stopped) for run in runs if run.stopped)),
    )


def _checks(oldest_first: Sequence[RunInfo]) -> list[Check]:
    """The newest result of each test on each host. A skip is no result."""
    checks: dict[tuple[str, str], Check] = {}
    for check in (check for run in oldest_first for check in run.checks):
        earlier = checks.setdefault((check.host, check.id), check)
        if earlier.status != "fail" or check.status in ("pass", "fail"):
            checks[check.host, check.id] = check
    return list(checks.values())


def _hosts(oldest_first: Iterable[HostRecord]) -> list[HostRecord]:
    hosts: dict[str, HostRecord] = {}
    for host in oldest_first:
        earlier = hosts.get(host.name, host)
        hosts[host.name] = HostRecord(
            name=host.name,
            gpus=list({device.uuid: device for device in (*earlier.gpus, *host.gpus)}.values()),
            environment=_facts(earlier.environment, host.environment),
            implementations={
                name: _facts(earlier.implementations.get(name, {}), host.implementations.get(name, {}))
                for name in {**earlier.implementations, **host.implementations}
            },
        )
    return list(hosts.values())


def _facts(earlier: dict[str, str], later: dict[str, str]) -> dict[str, str]:
    """Where a host's runs disagree, both values are kept: some of its cells ran with each."""
    facts = dict(earlier)
    for name, value in later.items():
        known = facts[name].split(" and ") if name in facts else []
        facts[name] = " and ".join(dict.fromkeys([*known, *value.split(" and ")]))
    return facts


def _warnings(runs: Sequence[RunInfo]) -> list[str]:
    givers: dict[str, list[RunInfo]] = defaultdict(list)
    for run in runs:
        for warning in dict.fromkeys(run.warnings):
            givers[warning].append(run)
    warnings = []
    for warning, some in givers.items():
        warnings += [warning] if len(some) == len(runs) else [_about(run, warning) for run in some]
    return list(dict.fromkeys(warnings))


def _about(run: RunInfo, text: str) -> str:
    return f"{_host_names(run)}: {text}" if len(run.hosts) == 1 else text


def _host_names(run: RunInfo) -> str:
    return ", ".join(host.name for host in run.hosts)
