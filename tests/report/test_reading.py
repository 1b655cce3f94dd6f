import json
import os
import re

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlconform.errors import InputError
from mlconform.journal import Journal
from mlconform.records import StageRecord
from mlconform.report import load_run, merge, publish
from mlconform.report.reading import REPORT_LIMIT_MIB, find_runs
from mlconform.report.text import timestamp, when
from tests.support.reports import cell, lab_night, run, save, summary


def minimal(**changes):
    only = {
        "impl": "builtin",
        "model": "gptj",
        "scenario": "Offline",
        "gpu": "rtx4090",
        "host": "lab-3",
        "status": "fail",
        "reason": "Café",
        "category": "gpu-memory",
        "rerun": "pytest -m gptj",
        "loadgen_dir": "logs/gone",
        "stages": {
            "build": {"status": "pass", "seconds": 41.2, "log": "logs/b"},
            "harness": {"status": "fail"},
        },
    }
    return {"schema_version": 1, "run": {"started": "...", "hosts": []}, "cells": [{**only, **changes}]}


def write(folder, document, encoding="utf-8"):
    text = document if isinstance(document, str) else json.dumps(document, indent=1, ensure_ascii=False)
    folder.mkdir(exist_ok=True)
    (folder / "report.json").write_text(text, encoding=encoding, newline="\r\n")
    return folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_the_least_that_a_report_must_hold_merges_and_renders(tmp_path, encoding):
    report = merge([write(tmp_path / "in", minimal(), encoding)], tmp_path / "out")
    publish(report, tmp_path / "out")
    (only,) = load_run(tmp_path / "out").cells
    assert (only.status, only.reason, only.stages["build"].seconds) == ("fail", "Café", 41.2)
    assert "[gpu-memory] Café" in summary(report, tmp_path / "out")


def test_loose_spellings_read_like_ours(tmp_path):
    document = minimal(host=None, reason=None, category=None, status="Not_Run", later={"x": 1})
    document["cells"][0] |= {"stages": {"build": "PASS", "harness": None}, "variant": {"batch": 8}}
    document["run"] = {"started": None, "hosts": ["lab-9"], "warnings": None}
    (only,) = load_run(write(tmp_path, document)).cells
    assert (only.host, only.status, only.reason, only.category) == ("lab-9", "not-run", "", "none")
    assert (only.stages, only.variant) == ({"build": StageRecord(status="pass")}, {"batch": "8"})


def test_what_only_python_calls_json_is_read(tmp_path):
    document = minimal(reason="half \ud83d", stages={"build": {"status": "pass", "seconds": float("nan")}})
    (only,) = load_run(write(tmp_path, json.dumps(document))).cells
    assert (only.reason, only.stages["build"].seconds) == ("half ?", None)


def test_an_absurd_duration_is_still_rendered(tmp_path):
    stages = {name: {"status": "pass", "seconds": 1e308} for name in ("build", "harness")}
    publish(load_run(write(tmp_path, minimal(stages=stages))), tmp_path)
    (result,) = (tmp_path / "allure-results").glob("*-result.json")
    assert json.loads(result.read_text())["stop"] < 2**53


def test_stages_keep_their_order_when_keys_were_sorted(tmp_path):
    document = json.dumps(msgspec.to_builtins(run(cell())), sort_keys=True)
    assert list(load_run(write(tmp_path, document)).cells[0].stages) == [
        "preflight",
        "build",
        "harness",
        "accuracy",
    ]


def test_a_category_from_a_later_release_is_unknown(tmp_path):
    assert load_run(write(tmp_path, minimal(category="cosmic-ray"))).cells[0].category == "unknown"


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"schema_version": 2, "results": "of another shape"}, "schema version 2.*Upgrade"),
        ({**minimal(), "schema_version": "7"}, "schema version 7.*Upgrade"),
        ({**minimal(), "schema_version": 0}, "no schema version 0"),
        (json.dumps(minimal())[:90], "damaged.*line 1"),
        ("", "it is empty"),
        ("[" * 100_000, "damaged"),
        ("[1, 2]", "no list of cells"),
        ({"run": {"started": "x"}}, "no list of cells"),
        (minimal(status="passed"), r"cells\[0\].status.*Did you mean 'pass'"),
        (minimal(status=None), r"cells\[0\].status"),
        (minimal(model=["a"]), r"cells\[0\].model"),
    ],
    ids=lambda value: "" if len(str(value)) > 45 else None,
)
def test_an_unreadable_report_names_the_file_and_the_cause(tmp_path, document, message):
    with pytest.raises(InputError, match=f"{re.escape(str(tmp_path))}/report.json .*{message}"):
        load_run(write(tmp_path, document))


def test_an_oversize_report_is_refused_unread(tmp_path):
    os.truncate(write(tmp_path, "") / "report.json", (REPORT_LIMIT_MIB + 1) << 20)
    with pytest.raises(InputError, match="over the limit of 256 MiB"):
        load_run(tmp_path)


def test_paths_that_hold_no_run(tmp_path):
    with pytest.raises(InputError, match=r"has no report\.json"):
        load_run(tmp_path)
    with pytest.raises(InputError, match="does not exist"):
        load_run(tmp_path / "gone")


def paths_in(value, path=()):
    yield path
    children = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, child in children:
        yield from paths_in(child, (*path, key))


NIGHT = lab_night(12)
NIGHT.cells = list({(one.status, bool(one.attempts)): one for one in NIGHT.cells}.values())
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    10**30,
    1e308,
    float("inf"),
    "",
    "\0\ud800",
    "../x",
    "x" * 5000,
    [],
    [None],
    {},
]


@settings(max_examples=120)
@given(st.sampled_from(list(paths_in(msgspec.to_builtins(NIGHT)))[1:]), st.sampled_from(ODD_VALUES))
def test_any_one_odd_value_is_rendered_or_refused(tmp_path_factory, path, value):
    folder = tmp_path_factory.mktemp("odd")
    parent = document = json.loads(msgspec.json.encode(NIGHT))
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    try:
        report = merge([write(folder / "in", json.dumps(document))], folder / "out")
    except InputError:
        return
    comparison = publish(report, folder / "out", baseline=NIGHT)
    assert "not MLPerf results" in summary(report, folder, comparison)
    assert len(load_run(folder / "out").cells) == len(report.cells)


def test_a_killed_run_is_read_from_its_journal(tmp_path):
    planned = run(cell("not-run"), cell("not-run", model="gptj"), finished=None)
    Journal(tmp_path).append(run=planned.run, cells=planned.cells)
    Journal(tmp_path).append(cells=[cell("pass")])
    for path in (tmp_path, tmp_path / "journal.jsonl"):
        report = load_run(path)
        assert [one.status for one in report.cells] == ["pass", "not-run"]
        assert "killed" in report.run.stopped


def test_a_resumed_runs_journal_wins_whatever_the_files_times(tmp_path):
    stopped = run(cell("not-run"))
    journal = Journal(tmp_path)
    journal.append(run=stopped.run, cells=stopped.cells)
    journal.append(run=run(finished=None).run, cells=[cell("fail")])
    save(stopped, tmp_path)
    os.utime(journal.path, (0, 0))
    assert load_run(tmp_path).cells[0].status == "fail"


def test_a_finished_runs_report_is_the_record(tmp_path):
    save(run(cell("fail")), tmp_path)
    Journal(tmp_path).append(run=run().run, cells=[cell("pass")])
    assert load_run(tmp_path).cells[0].status == "fail"


def test_a_folder_of_runs_gives_each_once(tmp_path):
    first, second = save(run(), tmp_path / "a"), save(run(), tmp_path / "b" / "reports" / "x")
    save(run(), first / "earlier" / "old")
    (tmp_path / "latest").symlink_to("a")
    assert sorted(found.resolve() for found in find_runs(tmp_path)) == [first, second]


@pytest.mark.parametrize(
    "time", ["T10:00:00.500+00:00", "T10:00:00+00:00", "T10:00:00Z", " 10:00:00", "T12:00:00.1234567+02:00"]
)
def test_times_are_shown_in_utc(time):
    assert when(f"2026-03-01{time}") == "2026-03-01 10:00 UTC"


@pytest.mark.parametrize("text", ["2026-03-01 10:00", "last night", "0001-01-01T00:00:00+14:00"])
def test_any_other_time_is_unknown_and_shown_as_it_is(text):
    assert (timestamp(text), when(text)) == (None, text)


def test_a_pass_with_a_failed_stage_is_not_believed(tmp_path):
    contradictory = cell("pass", stages={"harness": StageRecord(status="fail")})
    (tmp_path / "report.json").write_bytes(msgspec.json.encode(run(contradictory)))
    assert load_run(tmp_path).cells[0].status == "error"
