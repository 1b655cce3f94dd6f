"""The life of one cell: its stages in order, retries, smaller batches, and a journal entry at each step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from mlconform.records import FAILED, STAGES, Attempt, CellRecord, Check, Stage, StageRecord, failed_stage
from mlconform.runner.bench import Bench
from mlconform.runner.conclusion import conclude
from mlconform.runner.failures import record_failure
from mlconform.runner.plan import PlannedCell
from mlconform.runner.reservation import OutOfTime, Reservation
from mlconform.runner.stages import DEFINITIONS
from mlconform.runner.work import CellWork

_CLEAN_UP_SECONDS = 120.0
# The fault may be of this copy of the engine, so the next run builds its own.
_ENGINE_SUSPECT = ("engine-mismatch", "corrupt-artifact", "accuracy")


@dataclass(frozen=True)
class Outcome:
    """What asking for one stage came to."""

    cell: CellRecord
    stage: str  # The stage asked for, or the one before it that failed.
    result: StageRecord
    already_reported: bool  # By an earlier test of this cell, or by the cell whose build it shares.


class CellRun:
    """The `cell` fixture. Each method runs its stage, after whichever earlier ones it needs."""

    def __init__(
        self,
        planned: PlannedCell,
        selected: Sequence[Stage],
        bench: Bench,
        checks: Sequence[str] = (),
        inherited: Reservation | None = None,
    ) -> None:
        """`inherited` is what the cell before it, of the same sitting, gave from `hand_over`."""
        self.planned = planned
        self.record = planned.record(selected, bench.request, checks)
        self._order = planned.with_prerequisites(selected)
        self._selected = selected
        self._bench = bench
        self._options = bench.request.options
        self._work = CellWork(planned.impl, planned.cell, bench, self.record)
        self._reservation_failure: StageRecord | None = None
        self._retries_left = self._options.retries
        self._stopped = "" if planned.settled else bench.reason_not_to_start()
        self._failure_reported = False
        self._keeps_loaded = True
        if inherited:
            inherited.enter(self.record)
            self._hold(inherited)
        if planned.settled:
            self._settle(self._order[0], planned.settled)
        elif not self._stopped:
            bench.use(planned.impl)

    def preflight(self) -> Outcome:
        return self.stage("preflight")

    def build(self) -> Outcome:
        return self.stage("build")

    def harness(self) -> Outcome:
        return self.stage("harness")

    def answers(self) -> Outcome:
        return self.stage("answers")

    def accuracy(self) -> Outcome:
        return self.stage("accuracy")

    def compliance(self) -> Outcome:
        return self.stage("compliance")

    def probe(self) -> Outcome:
        return self.stage("probe")

    def stage(self, wanted: Stage) -> Outcome:
        """The stage of this name. It runs once, however often it is asked for."""
        name, result = self.reach(wanted)
        already_reported = self._failure_reported or bool(result.shared_with)
        self._failure_reported = self._failure_reported or failed_stage(self.record) is not None
        return Outcome(self.record, name, result, already_reported)

    def reach(self, wanted: Stage) -> tuple[str, StageRecord]:
        """Runs what is due up to this stage. Returns its result, or that of an earlier one that failed."""
        if wanted not in self.planned.stages:
            return wanted, StageRecord(status="unsupported", reason=self.planned.lacks(wanted))
        self._select(wanted)
        while not failed_stage(self.record) and (stage := self._next_stage(up_to=wanted)):
            takes_gpu = DEFINITIONS[stage].takes_gpu
            if takes_gpu:
                self.reserve()
            if self._stopped:
                return stage, StageRecord(status="not-run", reason=self._stopped)
            if takes_gpu and self._reservation_failure:
                self._settle(stage, self._reservation_failure)
            else:
                self._attempt(stage)
        self.keep_loaded(self._keeps_loaded)
        return failed_stage(self.record) or (wanted, self.record.stages[wanted])

    def reserve(self) -> None:
        """Waits for the cell's GPUs. It is apart from the stages so that no deadline counts the wait."""
        if self._work.reservation or self._reservation_failure or self._stopped or failed_stage(self.record):
            return
        planned = self.planned
        try:
            pool, count = planned.target.devices, planned.cell.gpu_count
            impl = planned.impl
            tenant = impl if impl.stays_on_cards else None
            self._hold(Reservation(self.record, impl.exclusive_resource(), pool, count, self._bench, tenant))
        except OutOfTime as reason:
            self._stopped = str(reason)
        except Exception as error:
            self._reservation_failure = record_failure(error, None, ())

    def longest_possible_seconds(self) -> float:
        """More than one call can take while every deadline works, even if it waits for a shared build."""
        tries = 2 + self._options.retries + (self._batch_to_halve() or 0).bit_length()
        stages = (DEFINITIONS[name] for name in self.planned.stages)
        return tries * sum(
            stage.most_runs * (self._work.timeout(stage.timed_as or stage.name) + _CLEAN_UP_SECONDS)
            for stage in stages
        )

    def fail_from_outside(self, stage: Stage, result: StageRecord) -> None:
        """Records that a stage's test failed in a way that the stage did not see, such as the backstop."""
        if not failed_stage(self.record):
            result.log = self.record.stages[stage].log
            self._settle(stage, result)

    def keep_loaded(self, wanted: bool) -> None:
        """If not, an engine leaves the card now and whenever a stage has been reached. A server stays up."""
        self._keeps_loaded = wanted
        if not wanted and self.planned.impl.keeps_loaded:
            self.planned.impl.stop()

    def report_check(self, check: Check) -> None:
        """Records how a test that a user added has ended."""
        self.record.checks = [check if each.id == check.id else each for each in self.record.checks]
        self._conclude()

    def hand_over(self, following: PlannedCell) -> Reservation | None:
        """Call before `close`. After a failure nothing is kept, so that it cannot spoil the next cell."""
        held, sitting = self._work.reservation, self.planned.sitting
        if not (held and sitting and sitting == following.sitting and self.record.status == "pass"):
            return None
        held.leave()
        self._work.reservation = None
        return held

    def close(self) -> None:
        self._work.release_engine()
        if self._work.reservation:
            self._work.reservation.release()
            self._work.reservation = None
        if self._stopped and self.record.status == "not-run":
            self.record.reason = self._stopped
        self.record.warnings = list(dict.fromkeys(self.record.warnings))
        self._bench.record(self.record, durable=True)

    def _hold(self, reservation: Reservation) -> None:
        self._work.reservation = reservation
        self.record.rerun = self.planned.rerun_command(
            self._selected, self._bench.request, reservation.devices
        )

    def _select(self, stage: Stage) -> None:
        """A user's test may ask for a stage that no selected test is of."""
        if stage not in self._order and not failed_stage(self.record):
            self._order = self.planned.with_prerequisites([*self._order, stage])
            self.record.stages = {
                name: self.record.stages.get(name) or StageRecord(status="not-run")
                for name in self.planned.stages
                if name in self._order or name in self.record.stages
            }
            self.record.deselected = [name for name in self.planned.stages if name not in self.record.stages]
            self._conclude()

    def _next_stage(self, up_to: Stage) -> Stage | None:
        due = (stage for stage in self._order if STAGES.index(stage) <= STAGES.index(up_to))
        return next((stage for stage in due if self.record.stages[stage].status == "not-run"), None)

    def _attempt(self, stage: Stage) -> None:
        work, definition = self._work, DEFINITIONS[stage]
        work.will_retry = self._retries_left > 0 and definition.retry_from is not None
        try:
            result = definition.run(work)
        except Exception as error:  # Before there was a log to write to.
            result = record_failure(error, None, ())
        if work.reservation and definition.takes_gpu and not result.shared_with:
            work.reservation.blame_card(result)
        if result.status in FAILED and work.impl.stays_on_cards:
            work.impl.stop()
        if work.engine and result.category in _ENGINE_SUSPECT:
            work.engine.withdraw()
        if work.reservation and work.reservation.card_at_fault:
            self._settle(stage, result)  # A pass on the next try would bury the fault.
        elif result.category == "gpu-memory" and (batch := self._batch_to_halve()):
            self.record.attempts.append(Attempt(stage=stage, result=result, batch_size=batch))
            self._start_again(batch_size=batch // 2)
        elif result.status in FAILED and work.will_retry and not result.shared_with:
            self._retries_left -= 1
            self.record.attempts.append(
                Attempt(stage=stage, result=result, batch_size=self.record.batch_size)
            )
            for again in {stage, definition.retry_from or stage}:
                self.record.stages[again] = StageRecord(status="not-run")
        else:
            self._settle(stage, result)

    def _batch_to_halve(self) -> int | None:
        cell = self._work.cell
        batch = (
            (cell.batch_size or self.planned.impl.default_batch_size(cell)) if self._options.fit_batch else 0
        )
        return batch if batch and batch > 1 else None

    def _start_again(self, batch_size: int) -> None:
        """What passed at the larger batch says nothing of the smaller, so every stage runs again."""
        self._work.release_engine()
        cell = replace(self._work.cell, batch_size=batch_size)
        self._work = CellWork(self.planned.impl, cell, self._bench, self.record, self._work.reservation)
        self.record.batch_size = batch_size
        self.record.stages = {stage: StageRecord(status="not-run") for stage in self.record.stages}

    def _settle(self, stage: Stage, result: StageRecord) -> None:
        self.record.stages[stage] = result
        if result.status in FAILED:
            for later in self._order[self._order.index(stage) + 1 :]:
                self.record.stages[later] = StageRecord(status="not-run", reason=f"The {stage} stage failed.")
        self._conclude()

    def _conclude(self) -> None:
        conclude(self.record, self._bench.lab.known_failures)
        self._bench.record(self.record, durable=False)
