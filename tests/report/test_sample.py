"""Runs as releases stored them, which must open in every later one."""

from mlconform.report import exit_status, load_run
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
