"""The start and the end of a run. Only one process of a run does these; any number run its cells."""

import datetime
import re
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from mlconform.engine_cache import EngineCache
from mlconform.errors import InputError
from mlconform.files import GIB
from mlconform.journal import Journal
from mlconform.lab.known_failures import stale_entries
from mlconform.lab.labfile import Lab
from mlconform.options import idle_builtin_flags
from mlconform.records import CellRecord, Check, HostRecord, Report, RunInfo, Stage, StageRecord
from mlconform.redaction import redact
from mlconform.report import Past
from mlconform.report.absence import as_absent
from mlconform.report.history import night_of
from mlconform.report.migration import fill_in_later_fields
from mlconform.runner import folder
from mlconform.runner.conclusion import conclude
from mlconform.runner.host_record import describe_host
from mlconform.runner.leftovers import mask_secrets_in, mask_unfinished_stages
from mlconform.runner.odd_cards import blame_odd_cards
from mlconform.runner.plan import Plan
from mlconform.runner.remeasuring import share_history
from mlconform.runner.request import Request, timestamp
from mlconform.runner.stages import answers
from mlconform.runner.state import RunState


class Run:
    def __init__(
        self,
        request: Request,
        lab: Lab,
        plan: Plan,
        selection: Mapping[str, Sequence[Stage]],
        checks: Mapping[str | None, Sequence[str]] | None = None,
        past: Past | None = None,
    ) -> None:
        """Journals every selected cell before any runs, so that none can go missing from the report.

        `checks` are the ids of users' tests, by cell, and under `None` those that are of no cell.
        """
        checks = checks or {}
        self._known_failures = lab.known_failures
        self.request = request
        self.state = RunState(request.run_dir)
        self._journal = Journal(request.run_dir)
        cells = [
            plan.cells[cell_id].record(stages, request, checks.get(cell_id, ()))
            for cell_id, stages in selection.items()
        ]
        running = dict.fromkeys(plan.cells[cell_id].impl for cell_id in selection)
        cells += [_gone(cell) for cell in (request.earlier or {}).values() if cell.id not in plan.cells]
        host = describe_host(request, [impl for impl in plan.implementations if impl in running])
        try:
            self._lock = folder.claim(request.run_dir, resuming=request.resuming)
            if request.resuming:
                self._info = self._resumed(host)
            else:
                self._info = RunInfo(
                    id=request.run_id,
                    started=timestamp(request.started),
                    command=redact(shlex.join([*request.program, *request.typed])),
                    arguments=request.arguments,
                    expected={name: entry.gpus for name, entry in lab.hosts.items()},
                    warnings=_warnings(request, lab, plan),
                    has_conditions=True,
                )
            self._info.max_slowdown = request.options.max_slowdown
            self._info.hosts = [host]
            self._checks = {check.id: check for check in self._info.checks}
            for check_id in checks.get(None, ()):
                self.note_check(Check(id=check_id, status="not-run"))
            self._info.checks = list(self._checks.values())
            self._journal.append(run=self._info, cells=cells)
            self.state.create()
            if past and past.baseline:
                share_history(self.state, cells, [*past.history, night_of(past.baseline)])
        except OSError as error:
            raise InputError(
                f"The run cannot be recorded in {request.run_dir}: {error.strerror}. "
                "Free space there (`mlconform prune`), or give another --report-dir."
            ) from None
        folder.point_latest_at(request.run_dir)

    def _resumed(self, host: HostRecord) -> RunInfo:
        report = self._journal.replay()
        mask_unfinished_stages(self.request.run_dir, report)
        info = replace(report.run, finished=None, stopped="")
        before = next((earlier for earlier in info.hosts if earlier.name == host.name), host)
        pairs = [(before.environment, host.environment)]
        pairs += [(before.implementations.get(name, {}), now) for name, now in host.implementations.items()]
        info.warnings += dict.fromkeys(
            f"The cells that finished before the run was resumed had {name} {then[name]}, not {value}."
            for then, now in pairs
            for name, value in now.items()
            if then.get(name, value) != value
        )
        host.forgets_lost_gpus |= before.forgets_lost_gpus
        host.implementations = before.implementations | host.implementations
        return info

    def note_check(self, check: Check) -> None:
        """Of a user's test that is of no cell."""
        self._checks[check.id] = replace(check, host=self.request.host)

    def record_crash(self, cell_id: str, stage: Stage, reason: str, check_id: str = "") -> None:
        """A worker died in this stage of this cell, or in a user's test of it."""
        cell = next((cell for cell in self._journal.replay().cells if cell.id == cell_id), None)
        if cell is None or (cell.status not in ("not-run", "pass") and not check_id):
            return
        if check_id:
            died = Check(id=check_id, status="fail", reason=reason)
            cell.checks = [died if check.id == check_id else check for check in cell.checks]
        else:
            under_way = next((name for name, each in cell.stages.items() if each.status == "not-run"), stage)
            fix = "Look in `dmesg` for the out-of-memory killer, then run the cell again."
            cell.stages[under_way] = StageRecord(
                status="error", category="unknown", reason=reason, fix=fix, log=cell.stages[under_way].log
            )
        conclude(cell, ())
        mask_secrets_in(self.request.run_dir / "logs" / cell.id)
        with suppress(OSError):  # On a full disk the cell stays `not-run`, which is no pass either.
            self._journal.append(cells=[cell])

    def finish(self, stopped: str) -> Report:
        """The report of the run. `stopped` says why it ended early, if it did."""
        self.state.free_reserve()
        self._info.finished = timestamp(None)
        self._info.stopped = self.state.reason_to_stop_starting() or stopped
        self._info.checks = list(self._checks.values())
        report = self._journal.replay()
        outvoted = list(answers.fail_the_outvoted(report.cells, self.state))
        for cell in outvoted:
            conclude(cell, self._known_failures)
        for cell in list(blame_odd_cards(report.cells)):
            conclude(cell, self._known_failures)
            outvoted.append(cell)
        with suppress(OSError):  # The report is still worth showing.
            self._journal.append(run=self._info, cells=outvoted)
        report.run.finished, report.run.stopped = self._info.finished, self._info.stopped
        report.run.checks = self._info.checks
        fill_in_later_fields(report)  # The first release may have begun this run.
        unfinished = [cell for cell in report.cells if cell.status == "not-run"]
        for cell in unfinished:
            cell.reason = report.run.stopped or cell.reason
        if not unfinished:  # Otherwise --resume wants to know which engines this run has built.
            self.state.remove()
        with suppress(OSError):
            EngineCache(self.request.engine_cache).trim(
                self.request.engine_cache_limit_gib * GIB, finished_run=None if unfinished else self._info.id
            )
        return report

    def release(self) -> None:
        self._lock.release()


def _gone(earlier: CellRecord) -> CellRecord:
    """A cell that was to run again, and is no longer in the plan, must not drop out of the report."""
    reason = "This host no longer has this cell: its GPU is gone, or the lab file or a flag has changed it."
    if re.fullmatch(r"gpu\d*", earlier.gpu):
        reason = (
            "Its GPU could not be identified in the earlier run. Start a new run to test what is here now."
        )
    cell = as_absent(earlier, reason, "")
    cell.stages = {stage: StageRecord(status="absent") for stage in earlier.stages}
    cell.deselected = earlier.deselected
    return cell


def _warnings(request: Request, lab: Lab, plan: Plan) -> list[str]:
    warnings = list(request.inventory.unreachable.values())
    if unused := request.unused_lab_file:
        warnings.append(f"The lab file above the working folder was not used. For that, pass --lab={unused}.")
    if request.inventory.hidden and any(target.by_default for target in plan.targets):
        warnings.append("CUDA_VISIBLE_DEVICES hides every GPU of this host, so the run is on the CPU.")
    if idle := idle_builtin_flags(request.options, [impl.kind for impl in plan.implementations]):
        warnings.append(idle)
    listed = lab.gpus_of(request.host)
    if len({gpu.lower() for gpu in listed}) < len(listed):
        warnings.append("The lab file lists a GPU twice for this host, but `gpus` does not count cards.")
    if lab.known_failures:
        # An entry for a cell that was merely not selected, or for another host's GPU, is not stale.
        gpus = {target.gpu.slug for target in plan.targets}.union(*(host.gpus for host in lab.hosts.values()))
        rows = {(p.impl.name, p.cell.model, p.cell.scenario) for p in plan.cells.values()}
        rows |= {
            (name, *row[1:]) for name in lab.impl_tables.keys() - {row[0] for row in rows} for row in rows
        }
        cells = [
            CellRecord(impl=impl, model=model, scenario=scenario, gpu=gpu, status="not-run")
            for impl, model, scenario in rows
            for gpu in gpus
        ]
        warnings += stale_entries(lab.known_failures, cells, datetime.datetime.now().astimezone().date())
    return warnings
