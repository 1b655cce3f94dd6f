"""Runs as releases stored them, which must open in every later one."""

import json
import shutil

import msgspec
import pytest

from mlconform.loadgen.verdict import judge
from mlconform.records import Attempt, StageRecord
from mlconform.report import exit_status, load_past, load_run, merge, publish
from tests.support.reports import cell, run, save
from tests.support.suite import CHECKOUT

SAMPLE = CHECKOUT / "reports" / "sample"
# As the first release left it, without the files that are rendered from these.
STORED_RUN = CHECKOUT / "tests" / "report" / "stored-run"


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        return {(path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for key, item in items for leaf in leaves(item, (*path, key))}


def test_the_sample_opens_whole_and_its_logs_are_there():
    report = load_run(SAMPLE)
    passed = [cell for cell in report.cells if cell.status == "pass"]
    assert (exit_status(report), len(report.cells), len(passed)) == (0, 59, 32)
    assert all((SAMPLE / stage.log).is_file() for cell in passed for stage in cell.stages.values())
    assert all(cell.telemetry[0].peak_power_watts for cell in passed)


def test_an_earlier_releases_report_opens_whole():
    report = load_run(CHECKOUT / "tests" / "report" / "stored")
    passed = [cell for cell in report.cells if cell.status == "pass"]
    assert (exit_status(report), len(report.cells), len(passed)) == (0, 64, 32)


@pytest.mark.parametrize("lost", ["journal.jsonl", "report.json"])
def test_the_first_releases_folder_loses_no_value_from_either_record(tmp_path, lost):
    shutil.copytree(STORED_RUN, tmp_path / "run", ignore=shutil.ignore_patterns(lost))
    report = load_run(tmp_path / "run")
    written = json.loads((STORED_RUN / "report.json").read_text())
    assert [one.status for one in report.cells] == ["pass", "error", "known-fail"]
    assert leaves(written) - leaves(json.loads(msgspec.json.encode(report))) == set()


def test_the_first_releases_folder_merges_with_its_logs_and_serves_as_a_baseline(tmp_path):
    report, past = merge([STORED_RUN], tmp_path), load_past([STORED_RUN])
    comparison = publish(report, tmp_path, baseline=past.baseline, history=past.history)
    passed, broken, _ = report.cells
    assert (past.warnings, comparison.regressed) == ([], [])
    assert judge(tmp_path / passed.loadgen_dir).queries == passed.loadgen.queries
    assert "No space left on device" in (tmp_path / broken.stages["build"].log).read_text()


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
