"""Results that are not tonight's."""

from datetime import datetime, timedelta, timezone

import pytest

from mlconform.records import StageRecord
from mlconform.report import combine, exit_status, load_past
from tests.report.test_merging import outcomes
from tests.support.reports import cell, run, save, statuses

LISTED = {"lab-1": ["h100"], "lab-2": ["h100"]}


def ago(hours, *cells, **info):
    started = (datetime.now(timezone.utc) - timedelta(hours=hours)).isoformat()
    return run(*cells, started=started, finished=started, **info)


def second_host(report):
    return statuses(report)["bert", "h100", "lab-2"]


@pytest.mark.parametrize(
    ("hours", "status"), [(35, "pass"), (37, "absent"), (90 * 24, "absent"), (-9000, "absent")]
)
def test_a_listed_hosts_run_must_be_recent(hours, status):
    assert second_host(combine([ago(0, cell()), ago(hours, cell(host="lab-2"))], expected=LISTED)) == status


def test_an_old_run_lends_the_report_neither_its_date_nor_its_versions():
    tonight = ago(0, cell(), expected=LISTED)
    merged = combine([ago(90 * 24, cell(host="lab-2")), tonight])
    assert (merged.run.started, [host.name for host in merged.run.hosts]) == (tonight.run.started, ["lab-1"])
    assert ("90 days before the newest run" in merged.cells[0].reason, exit_status(merged)) == (True, 1)
    assert second_host(combine([merged])) == "absent"


def test_an_unlisted_host_gets_a_warning_unless_an_age_is_given():
    runs = [ago(0, cell()), ago(100, cell(host="lab-2"))]
    assert second_host(merged := combine(runs)) == "pass"
    assert "4 days before the newest run" in merged.run.warnings[0]
    assert second_host(combine(runs, max_age=3600)) == "absent"


def test_the_flag_takes_a_time(mlconform, tmp_path):
    save(ago(0, cell(), expected=LISTED), tmp_path / "runs/a")
    save(ago(90 * 24, cell(host="lab-2")), tmp_path / "runs/b")
    assert mlconform("report", "runs", "--out=site", "--check").ret == 1
    assert mlconform("report", "runs", "--out=site", "--check", "--max-age=100d").ret == 0


def test_a_lab_in_which_no_host_runs_any_more_does_not_stay_green(mlconform, tmp_path):
    save(ago(90 * 24, cell(), expected={"lab-1": ["h100"]}), tmp_path / "old")
    save(ago(24, cell()), tmp_path / "last-night")
    assert mlconform("report", "old", "--out=site", "--baseline=last-night").ret == 1
    assert (
        "is not new: the baseline has it too"
        in mlconform("report", "old", "--out=site", "--baseline=old").out
    )


def test_a_run_that_was_resumed_days_later_is_whole():
    resumed = ago(
        100, cell(), cell(model="gptj", run_started=ago(0).run.started), expected={"lab-1": ["h100"]}
    )
    assert outcomes(resumed) == ["pass", "pass"]


def test_a_pass_dated_next_year_beats_no_failure_and_ages_nobody():
    assert outcomes(ago(-9000, cell()), ago(0, cell("fail"))) == ["fail"]
    merged = combine([ago(-9000, cell()), ago(0, cell("fail"), cell(host="lab-2"))], expected=LISTED)
    assert [one.status for one in merged.cells] == ["fail", "pass"]
    assert "which has not come yet" in merged.run.warnings[0]


def test_nor_is_it_the_baseline(tmp_path):
    save(ago(-9000, cell("fail")), tmp_path / "ahead")
    save(ago(24, cell()), tmp_path / "last-night")
    past = load_past([tmp_path])
    assert (past.baseline.cells[0].status, "ahead was passed over" in past.warnings[0]) == ("pass", True)


def test_an_old_pass_does_not_beat_a_newer_skip():
    assert outcomes(ago(5, cell()), ago(0, cell("unsupported"))) == ["unsupported"]
    assert outcomes(ago(5, cell("unsupported")), ago(0, cell())) == ["pass"]
    on_two_cards = [ago(5, cell(gpu_uuids=["a"])), ago(4, cell(gpu_uuids=["b"]))]
    assert outcomes(*on_two_cards, ago(0, cell("unsupported"))) == ["unsupported"]


def test_a_pass_without_the_audit_does_not_replace_its_failure():
    audited = cell("fail", stages={"compliance": StageRecord(status="fail")})
    assert outcomes(ago(5, audited), ago(0, cell())) == ["fail"]
