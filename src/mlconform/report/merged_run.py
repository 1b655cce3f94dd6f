"""What a merged report says of the runs that it was made from."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timezone

from msgspec.structs import replace

from mlconform.records import Check, Device, HostRecord, RunInfo
from mlconform.report.text import credible_timestamp

MERGED = "merged-"  # How the id of a merged report begins.


def oldest_first(runs: Iterable[RunInfo]) -> list[RunInfo]:
    return sorted(runs, key=lambda run: credible_timestamp(run.started) or 0.0)


def merged_run(runs: Sequence[RunInfo]) -> RunInfo:
    if not runs:
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        return RunInfo(started=now, finished=now, warnings=["No host sent a report."])
    if len(runs) == 1:
        return replace(runs[0])
    runs = oldest_first(runs)
    endings = [run.finished for run in runs if run.finished]
    identity = "\n".join(sorted(f"{run.id} {run.started} {_host_names(run)}" for run in runs))
    return RunInfo(
        started=next((run.started for run in runs if credible_timestamp(run.started)), runs[0].started),
        finished=max(endings, key=lambda ending: credible_timestamp(ending) or 0.0, default=None),
        id=f"{MERGED}{hashlib.sha256(identity.encode()).hexdigest()[:10]}",
        hosts=_hosts(host for run in runs for host in run.hosts),
        command=runs[0].command if len({run.command for run in runs}) == 1 else "",
        has_conditions=True,
        max_slowdown=min((run.max_slowdown for run in runs if run.max_slowdown), default=None),
        warnings=_warnings(runs),
        checks=_checks(runs),
        stopped="; ".join(dict.fromkeys(_about(run, run.stopped) for run in runs if run.stopped)),
    )


def _checks(runs: Sequence[RunInfo]) -> list[Check]:
    """The newest result of each test on each host. A skip is no result."""
    checks: dict[tuple[str, str], Check] = {}
    for check in (check for run in runs for check in run.checks):
        earlier = checks.setdefault((check.host, check.id), check)
        if earlier.status != "fail" or check.status in ("pass", "fail"):
            checks[check.host, check.id] = check
    return list(checks.values())


def _hosts(records: Iterable[HostRecord]) -> list[HostRecord]:
    hosts: dict[str, HostRecord] = {}
    for host in records:
        earlier = hosts.get(host.name, host)
        # Slurm shows each job only its own cards. A run that could see them all has the last word.
        saw_all = not host.chosen_gpus and host.cuda_visible_devices is None
        hosts[host.name] = replace(
            host,
            gpus=host.gpus if saw_all else _union(earlier.gpus, host.gpus),
            chosen_gpus=list(dict.fromkeys(earlier.chosen_gpus + host.chosen_gpus))
            if earlier.chosen_gpus and host.chosen_gpus
            else [],
            forgets_lost_gpus=earlier.forgets_lost_gpus or host.forgets_lost_gpus,
            unseen_gpus=_union(earlier.unseen_gpus, host.unseen_gpus),
            environment=_facts(earlier.environment, host.environment),
            implementations={
                name: _facts(earlier.implementations.get(name, {}), host.implementations.get(name, {}))
                for name in {**earlier.implementations, **host.implementations}
            },
        )
    return list(hosts.values())


def _union(earlier: Sequence[Device], later: Sequence[Device]) -> list[Device]:
    return list({device.uuid: device for device in (*earlier, *later)}.values())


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
