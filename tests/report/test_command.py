import json
import shutil
from pathlib import Path

import jsonschema
import pytest

from mlconform.cli import main
from mlconform.journal import Journal
from mlconform.report import load_run
from mlconform.report.history import read_history
from mlconform.report.schema import report_schema
from tests.support.harness import lab_entry
from tests.support.reports import cell, lab_night, run, save, statuses

SCHEMA = Path(__file__).parents[2] / "docs/report.schema.json"


@pytest.fixture
def report(tmp_path, monkeypatch, capsys):
    """`report(*arguments)` gives the command's status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        status = main(["report", *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return command


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def validate(folder):
    jsonschema.validate(json.loads((folder / "report.json").read_text()), json.loads(SCHEMA.read_text()))


def test_only_a_regression_fails_the_command_unless_asked(report, tmp_path):
    save(run(cell()), tmp_path / "good")
    save(run(cell("fail"), day=2), tmp_path / "bad")
    assert report("bad", "--out=o")[0] == 0
    assert report("bad", "--out=o", "--check")[0] == 1
    assert report("bad", "--out=o", "--baseline=bad")[0] == 0
    assert report("good", "--out=o", "--baseline=bad", "--check")[0] == 0
    status, printed = report("bad", "--out=o", "--baseline=good/report.json", "--json")
    result = json.loads(printed)
    assert (status, result["totals"]) == (1, {"fail": 1})
    assert [(one["model"], one["before"], one["after"]) for one in result["comparison"]["regressed"]] == [
        ("bert", "pass", "fail")
    ]


def test_the_lab_file_says_who_should_have_reported(report, tmp_path):
    (tmp_path / "lab.toml").write_text('[host.lab-1]\ngpus = ["h100"]\n[host.lab-2]\ngpus = ["l4"]\n')
    (tmp_path / "runs").mkdir()
    assert report("runs", "--out=o", "--lab=lab.toml", "--check")[0] == 5
    save(run(cell(), expected={"retired": ["v100"]}), tmp_path / "runs/lab-1")
    assert report("runs", "--out=o", "--lab=lab.toml", "--check")[0] == 1
    assert statuses(load_run(tmp_path / "o")) == {
        ("bert", "h100", "lab-1"): "pass",
        ("bert", "l4", "lab-2"): "absent",
    }


def test_a_killed_run_is_recovered_in_its_own_folder(report, tmp_path):
    killed = run(cell(), cell("not-run", model="gptj"), finished=None)
    Journal(tmp_path).append(run=killed.run, cells=killed.cells)
    status, printed = report(".", "--out=.")
    assert (status, "Incomplete: The run was killed" in printed) == (0, True)
    assert [one.status for one in load_run(tmp_path / "report.json").cells] == ["pass", "not-run"]


def test_rendering_in_place_leaves_the_record_and_keeps_the_history(report, tmp_path):
    folder = save(run(cell(), day=2, expected={"other": ["l4"]}), tmp_path / "a")
    before = contents(folder)
    report("a", "--out=a", "--baseline", save(run(cell()), tmp_path / "old"))
    assert report("a", "--out=a")[0] == 0
    assert before.items() < contents(folder).items()
    assert len(read_history(folder / "history.json")) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a b --out=a", "would overwrite the input a"),
        ("a --out=b --baseline=b", "would overwrite the input b"),
        ("a --out=b", "not from an earlier"),
        ("a --out=site", "index.html is not from an earlier"),
        ("a --out=killed", "another run's folder"),
        ("a --out=site/index.html", "is a file"),
        ("a --out=site/index.html/below", "index.html/below cannot be written"),
        ("a missing --out=new", "missing does not exist"),
        ("site --out=new", "site holds no report.json"),
        ("a --out=new --baseline=missing", "missing does not exist"),
        ("a --out=new --baseline=site", "site holds no earlier run"),
        ("a --out=new --lab=missing.toml", "missing.toml cannot be read"),
    ],
)
def test_a_refusal_changes_nothing(report, tmp_path, arguments, message):
    for name in "ab":
        save(run(cell(host=name)), tmp_path / name)
    for path in ("site/index.html", "killed/journal.jsonl"):
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).write_text("mine")
    before = contents(tmp_path)
    status, printed = report(*arguments.split())
    assert (status, printed.count("\n")) == (2, 1)
    assert message in printed
    assert contents(tmp_path) == before


def test_a_second_rendering_replaces_the_first_and_nothing_else(report, tmp_path):
    theirs = [tmp_path / "o" / name for name in ("CNAME", "logs/from-me", "allure-results/x-result.json")]
    for path in theirs:
        path.parent.mkdir(exist_ok=True, parents=True)
        path.write_text("mine")
    report(save(run(cell(model="retired")), tmp_path / "a"), "--out=o")
    assert report(save(run(cell()), tmp_path / "b"), "--out=o")[0] == 0
    assert [path.read_text() for path in theirs] == ["mine"] * 3
    assert not any(b"retired" in content for content in contents(tmp_path / "o").values())


def test_an_output_inside_the_folder_of_runs_is_not_taken_for_a_run(report, tmp_path):
    save(run(cell(model="retired")), tmp_path / "runs/a")
    report("runs", "--out=runs/merged")
    save(run(cell()), tmp_path / "runs/a")
    assert report("runs", "--out=runs/merged")[0] == 0
    assert [one.model for one in load_run(tmp_path / "runs/merged").cells] == ["bert"]


def test_the_published_schema_is_current():
    hint = "Run: python -m mlconform.report.schema > docs/report.schema.json"
    assert json.loads(SCHEMA.read_text()) == json.loads(json.dumps(report_schema())), hint


def test_the_schema_accepts_a_merged_report_and_no_other_status(report, tmp_path):
    report(save(lab_night(12), tmp_path / "a"), "--out=o")
    validate(tmp_path / "o")
    record = tmp_path / "o/report.json"
    record.write_text(record.read_text().replace('"not-run"', '"fine"'))
    with pytest.raises(jsonschema.ValidationError, match="'fine' is not one of"):
        validate(tmp_path / "o")


def test_real_runs_validate_merge_and_compare(conform, mlconform, tmp_path):
    pytest.importorskip("mlperf_loadgen")
    good = conform("--report-dir=good", lab=lab_entry())
    bad = conform("--report-dir=bad", "--baseline=good", lab=lab_entry(harness="sys.exit('It broke')"))
    assert (good.ret, bad.ret) == (0, 1)
    assert "1 of 1 cell needs attention; 1 regressed. In all: 1 fail\n" in bad.out
    assert mlconform("report", "good", "--out=site").ret == 0
    for name in ("good", "bad", "site"):
        validate(tmp_path / name)
    (merged,) = load_run(tmp_path / "site").cells
    assert (
        "MLPerf Results Summary"
        in (tmp_path / "site" / merged.loadgen_dir / "mlperf_log_summary.txt").read_text()
    )


def test_rendering_again_keeps_the_comparison(report, tmp_path):
    save(run(cell()), tmp_path / "before")
    save(run(cell("unsupported"), day=2), tmp_path / "now")
    assert report("now", "--out=site", "--baseline=before")[0] == 1
    rendered = {name: (tmp_path / "site" / name).read_text() for name in ("junit.xml", "history.json")}
    shutil.rmtree(tmp_path / "before")
    assert report("site", "--out=site")[0] == 1
    assert {name: (tmp_path / "site" / name).read_text() for name in rendered} == rendered
    assert report("now", "--out=site")[0] == report("site", "--out=site")[0] == 0
