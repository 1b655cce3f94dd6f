"""Runs cells: in the one pytest process, or in each xdist worker."""

from collections.abc import Generator

import pytest

from mlconform.lab.labfile import Lab
from mlconform.plugin import allure_labels, checks
from mlconform.plugin.assertions import CellFailed
from mlconform.plugin.placement import Selection, placement_of, selection_of
from mlconform.records import FAILED, Check, StageRecord
from mlconform.redaction import redact
from mlconform.runner.ahead import WorkAhead
from mlconform.runner.bench import Bench
from mlconform.runner.cell_run import CellRun
from mlconform.runner.plan import Plan
from mlconform.runner.request import Request
from mlconform.runner.reservation import Reservation
from mlconform.runner.stages import DEFINITIONS

_LONGEST_TIMER_SECONDS = 1e8  # `setitimer` refuses much more.


class Execution:
    def __init__(self, request: Request, lab: Lab, plan: Plan) -> None:
        self._plan = plan
        self._bench = Bench(request, lab)
        self._selection = Selection()
        self._ahead = WorkAhead((), self._bench)
        self._current: CellRun | None = None
        self._handed_over: Reservation | None = None  # By the cell that has just ended, to the next.
        self._check: Check | None = None  # The user's test of that cell which is running.

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._selection = selection_of(map(placement_of, session.items))
        # One of several workers cannot know which cells will be its own.
        if getattr(session.config, "workerinput", {}).get("workercount", 1) == 1:
            chosen = ((self._plan.cells[name], stages) for name, stages in self._selection.stages.items())
            building = [cell for cell, stages in chosen if "build" in cell.with_prerequisites(stages)]
            self._ahead = WorkAhead(building, self._bench)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> Generator[None, object, object]:
        placed = placement_of(item)
        if placed.cell is None:
            return (yield)
        planned, selection = self._plan.cells[placed.cell], self._selection
        if self._current is None and (planned.settled is None or planned.settled.status == "error"):
            stages, check_ids = selection.stages[planned.id], selection.checks.get(planned.id, ())
            self._current = CellRun(planned, stages, self._bench, check_ids, self._handed_over)
            self._handed_over = None
            if not self._bench.reason_not_to_start():
                self._ahead.begin(planned)
        if self._current and item.config.getoption("timeout", None) is None:
            # Only the signal method lets the run go on, and fixtures wait for GPUs for as long as it takes.
            seconds = min(self._current.longest_possible_seconds(), _LONGEST_TIMER_SECONDS)
            item.add_marker(pytest.mark.timeout(seconds, method="signal", func_only=True))
        if self._current:
            self._current.keep_loaded(placed.is_ours)  # A user's test may want the card's memory.
        self._check = None if placed.is_ours else Check(id=placed.test, status="not-run")
        result = yield
        if self._current and self._check:
            self._current.report_check(self._check)
        self._check = None
        if (following := placement_of(nextitem).cell if nextitem else None) != placed.cell:
            if self._current and following:
                self._handed_over = self._current.hand_over(self._plan.cells[following])
            self._close_cell()
        return result

    @pytest.fixture
    def cell(self, request: pytest.FixtureRequest) -> CellRun:
        """The implementation, model, scenario and GPU under test."""
        placed = placement_of(request.node)
        if placed.cell is None or self._current is None:
            pytest.fail("To run for each cell, a test must name `cell` among its arguments.", pytrace=False)
        if any(DEFINITIONS[stage].takes_gpu for stage in (placed.stage, *DEFINITIONS[placed.stage].needs)):
            self._current.reserve()
        return self._current

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        placed = placement_of(item)
        try:
            if self._current and not placed.is_ours:
                name, result = self._current.reach(placed.stage)
                if result.status == "not-run":
                    pytest.skip(result.reason)
                if result.status in FAILED and name != placed.stage:
                    pytest.skip(f"the {name} stage failed")
            return (yield)
        finally:
            if self._current and item.config.getoption("allure_report_dir", None):
                allure_labels.describe(self._current.record, placed.stage, self._bench.request.run_dir)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        placed = placement_of(item)
        if not (self._current and report.failed and call.excinfo):
            return report
        if call.excinfo.errisinstance(CellFailed):
            if self._check:  # It only passed on what the cell's record says.
                self._current.report_check(Check(id=placed.test, status="skipped", reason="its stage failed"))
                self._check = None
        elif placed.is_ours:
            message = redact(call.excinfo.exconly())
            if "pytest-timeout" in message or message.startswith("Failed: Timeout"):
                result = StageRecord(
                    status="fail", category="timeout", reason=message, fix="Raise --timeout."
                )
            else:
                result = StageRecord(status="error", category="unknown", reason=f"The test failed: {message}")
            self._current.fail_from_outside(placed.stage, result)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._check:
            self._check = checks.updated(self._check, report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        try:
            self._close_cell()
            if self._handed_over:  # The run was stopped between two cells.
                self._handed_over.release()
        finally:
            self._bench.close()
            self._ahead.close()

    def _close_cell(self) -> None:
        if self._current:
            self._current.close()
            self._current = None
