"""Runs as releases stored them, which must open in every later one."""

from mlconform.records import Attempt, StageRecord
from mlconform.report import exit_status, load_run
from tests.support.reports import cell, run, save
from tests.support.suite import CHECKOUT

SAMPLE = CHECKOUT / "reports" / "sample"


def test_the_sample_opens_whole_and_its_logs_are_there():
    report = load_run(SAMPLE)
    passed = [cell for cell in report.cells if cell.status == "pass"]
    assert (exit_status(report), len(report.cells), len(passed)) == (1, 112, 49)
    assert all((SAMPLE / stage.log).is_file() for cell in passed for stage in cell.stages.values())
    assert all(cell.telemetry[0].peak_power_watts for cell in passed)


def test_an_earlier_releases_report_opens_whole():
    report = load_run(CHECKOUT / "tests" / "report" / "stored")
    passed = [cell for cell in report.cells if cell.status == "pass"]
    assert (exit_status(report), len(report.cells), len(passed)) == (0, 64, 32)


def test_a_merged_report_of_the_first_release_has_each_cells_conditions(tmp_path):
    halved = [Attempt(stage="harness", result=StageRecord(status="fail"), batch_size=32)]
    cells = [
        cell(rerun="pytest --queries=16 --batch-size=4", batch_size=4),
        cell(rerun="pytest --batch-size=32 --fit-batch", batch_size=16, attempts=halved),
        cell(rerun="pytest --fit-batch", batch_size=16, attempts=halved),
        cell(rerun="pytest --batch-size=4"),  # It takes none.
    ]
    assert [one.conditions for one in load_run(save(run(*cells), tmp_path)).cells] == [
        {"batch_size": "4", "queries": "16"},
        {"batch_size": "32", "fit_batch": "on"},
        {"fit_batch": "on"},
        {},
    ]
