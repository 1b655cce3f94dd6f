"""Opens the run, and closes it with the reports and the exit status. Under xdist, on the controller."""

import io
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import pytest

from mlconform import report as reports
from mlconform.errors import InputError
from mlconform.hardware.targets import describe_devices
from mlconform.lab.labfile import Lab
from mlconform.plugin import checks
from mlconform.plugin.configuration import encode_request
from mlconform.plugin.interrupts import Interrupts
from mlconform.plugin.placement import Placement, placement_of, selection_of
from mlconform.plugin.scheduler import CellScheduler
from mlconform.records import Check, Report
from mlconform.runner.plan import Plan
from mlconform.runner.request import Request
from mlconform.runner.run import Run

PLACEMENTS_FILE = "mlconform_placements"

_DRY_RUN_OPTIONS = ("collectonly", "setupplan", "setuponly", "showfixtures", "show_fixtures_per_test")


class Recording:
    def __init__(
        self, config: pytest.Config, request: Request, lab: Lab, plan: Plan, interrupts: Interrupts
    ) -> None:
        self._config = config
        self._request = request
        self._lab = lab
        self._plan = plan
        self._interrupts = interrupts
        # Read now: a mistyped path should not come to light after a night's work.
        self._past = reports.load_past(
            request.baselines, exclude=[request.run_dir] if request.resuming else []
        )
        self._dry_run = any(config.getoption(option, False) for option in _DRY_RUN_OPTIONS)
        self._was_refused = False
        self._workers_started = 0
        self._from_workers: tempfile.TemporaryDirectory[str] | None = None
        self._placements: list[Placement] = []  # In the order of collection.
        self._checks: dict[str, Check] = {}  # Users' tests that are of no cell, and files that gave none.
        self._run: Run | None = None
        self._report: Report | None = None
        self._comparison: reports.Comparison | None = None
        self._publishing_error = ""

    def pytest_report_header(self) -> list[str]:
        inventory = self._request.inventory
        driver = f", driver {inventory.driver}, CUDA {inventory.cuda}" if inventory.driver else ""
        lines = [f"mlconform: {self._request.host} has {describe_devices(inventory.devices)}{driver}"]
        return lines + [f"lab file: {self._lab.path}"] * bool(self._lab.path)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._placements[:] = map(placement_of, session.items)
        self._open()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        if ids and not self._placements:
            written = Path(node.workerinput[PLACEMENTS_FILE]).read_bytes()
            self._placements += msgspec.json.decode(written, type=list[Placement])
        self._open()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._checks[report.nodeid] = checks.updated(Check(id=report.nodeid, status="not-run"), report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if check := self._checks.get(report.nodeid):
            self._checks[check.id] = checks.updated(check, report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if not node.gateway.spec.popen:
            raise pytest.UsageError("mlconform uses xdist within one host. For several, see `mlconform lab`.")
        node.workerinput["mlconform"] = encode_request(self._request)
        self._workers_started += 1
        self._from_workers = self._from_workers or tempfile.TemporaryDirectory(prefix="mlconform-")
        node.workerinput[PLACEMENTS_FILE] = f"{self._from_workers.name}/{self._workers_started}.json"

    def pytest_unconfigure(self) -> None:
        if self._from_workers:
            self._from_workers.cleanup()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> CellScheduler:
        return CellScheduler(self._plan, self._workers_started, self._placements)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        placed = next((placed for placed in self._placements if placed.test == crashitem), None)
        if self._run and not self._interrupts.received and placed and placed.cell:
            reason = "The pytest worker that ran this cell died."
            self._run.record_crash(placed.cell, placed.stage, reason, "" if placed.is_ours else placed.test)

    def pytest_keyboard_interrupt(self) -> None:
        if self._run:
            self._run.state.stop_now()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._run is None:
            return
        stopped = session.shouldstop or session.shouldfail
        if self._interrupts.received:
            stopped = f"it received {self._interrupts.received}"
        for check in self._checks.values():
            self._run.note_check(check)
        try:
            self._report = self._run.finish(f"The run was stopped: {stopped}." if stopped else "")
            self._publish(self._report)
        except (OSError, InputError) as error:
            self._publishing_error = (
                f"The reports could not be written: {error}. Once that is mended, "
                f"`mlconform report {self._request.run_dir} --out={self._request.run_dir}` writes them."
            )
        finally:
            self._run.release()
        session.exitstatus = self._exit_status(session.exitstatus)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._report:
            writer = self._config.get_terminal_writer()
            text = io.StringIO()
            reports.print_summary(
                self._report,
                self._request.run_dir,
                comparison=self._comparison,
                file=text,
                color=writer.hasmarkup,
                width=writer.fullwidth,
            )
            terminalreporter.write_sep("=", "mlconform")
            terminalreporter.write(text.getvalue())
        elif not (self._dry_run or self._run or self._was_refused):
            terminalreporter.write_line(self._why_nothing_ran(), yellow=True)
        if self._publishing_error:
            terminalreporter.write_line(self._publishing_error, red=True)

    def _open(self) -> None:
        if self._run or self._dry_run:
            return
        selection = selection_of(self._placements)
        if not (self._placements or self._request.resuming or self._request.earlier):
            return
        self._checks |= {test: Check(id=test, status="not-run") for test in selection.checks.get(None, ())}
        try:
            self._run = Run(
                self._request, self._lab, self._plan, selection.stages, selection.checks, self._past
            )
        except InputError as error:
            self._was_refused = True
            raise pytest.UsageError(str(error)) from None
        running = (self._plan.cells[cell_id] for cell_id in selection.stages)
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        impls = dict.fromkeys(planned.impl for planned in running if terminal and not planned.settled)
        for line in dict.fromkeys(
            f"{impl.name}: {effect}" for impl in impls for effect in impl.side_effects()
        ):
            assert terminal
            terminal.write_line(line, yellow=True)

    def _publish(self, report: Report) -> None:
        report.run.warnings += self._past.warnings
        self._comparison = reports.publish(
            report, self._request.run_dir, baseline=self._past.baseline, history=self._past.history
        )

    def _exit_status(self, pytest_status: int) -> int:
        """The report's, unless pytest itself saw something worse."""
        ours = reports.exit_status(self._report) if self._report else 1
        if self._publishing_error or (self._comparison and self._comparison.regressed):
            ours = ours or 1
        if pytest_status == pytest.ExitCode.NO_TESTS_COLLECTED:  # Going on with a run that has no test left.
            return ours
        return pytest_status or ours

    def _why_nothing_ran(self) -> str:
        if self._request.earlier == {}:
            return "mlconform: no cell of that run needs to be run again."
        models: dict[str, dict[str, None]] = {}
        for planned in self._plan.cells.values():
            models.setdefault(planned.impl.name, {})[planned.cell.model] = None
        offers = "; ".join(f"{name} has {', '.join(offered)}" for name, offered in models.items())
        return f"mlconform: no cell ran. {offers}."
