"""The verdict, on logs that the real LoadGen writes for a harness that behaves well or badly."""

import csv
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlconform.loadgen import logs
from mlconform.loadgen.settings import Load, fewest_valid_queries
from mlconform.loadgen.verdict import judge
from mlconform.records import SCENARIOS
from tests.support import harness

PUBLISHED = Path(os.environ.get("MLCONFORM_LOADGEN_LOGS", ""))
SLOW = "issue = lambda samples: (time.sleep(0.02), answer(samples))"
ACCURACY = """
import ctypes
settings.mode = lg.TestMode.AccuracyOnly
data = ctypes.create_string_buffer(b"ok", 2)
issue = lambda samples: lg.QuerySamplesComplete(
    [lg.QuerySampleResponse(sample.id, ctypes.addressof(data), 2) for sample in samples]
)"""


def serve(folder, load, behaviour="", model="resnet50"):
    (folder / "user.conf").write_text(load.user_conf())
    subprocess.run(
        [sys.executable, harness.__file__, "run", model, load.loadgen_scenario, "user.conf", "."],
        cwd=folder,
        env={**os.environ, "HARNESS": behaviour, "CUDA_VISIBLE_DEVICES": ""},
        timeout=120,
    )
    return folder


def small(scenario, **more):
    return Load(**{"scenario": scenario, "queries": 5, "server_qps": 2000, "latency_ms": 60_000, **more})


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return serve(tmp_path_factory.mktemp("healthy"), small("Offline"))


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("queries", [1, 5])
def test_a_small_run_issues_exactly_what_was_asked(tmp_path, scenario, queries):
    load = small(scenario, queries=queries)
    verdict = judge(serve(tmp_path, load), load, not_before=time.time() - 600)
    assert (verdict.queries, verdict.problems) == (queries, [])
    assert verdict.verdict == ("ok" if scenario == "Offline" else "short")


def test_equal_issue_mode_does_not_pad_a_language_models_run(tmp_path):
    load = small("Offline")
    assert judge(serve(tmp_path, load, model="llama2-70b"), load).queries == 5


@pytest.mark.parametrize("scenario", ["SingleStream", "Server", "MultiStream"])
@pytest.mark.parametrize(("shortfall", "expected"), [(0, "ok"), (1, "fault")])
def test_the_strict_counts_are_the_fewest_that_loadgen_calls_valid(tmp_path, scenario, shortfall, expected):
    load = small(scenario, queries=fewest_valid_queries(scenario) - shortfall, strict_latency=True)
    assert judge(serve(tmp_path, load), load).verdict == expected


def test_a_missed_bound_is_shown_and_fails_only_when_strict(tmp_path):
    serve(tmp_path, small("Server", latency_ms=1), SLOW)
    lenient = judge(tmp_path, small("Server", latency_ms=1))
    assert (lenient.verdict, lenient.latency_bound_missed) == ("short", True)
    assert "against 1 ms" in lenient.notes[0]
    assert judge(tmp_path, small("Server", latency_ms=1, strict_latency=True)).verdict == "fault"


def test_a_bound_that_the_harness_loosened_fails_a_strict_run(tmp_path):
    load = small("Server", queries=459, latency_ms=15, strict_latency=True)
    verdict = judge(serve(tmp_path, load, "settings.server_target_latency_ns = 10**11"), load)
    assert (verdict.valid, verdict.verdict) == (True, "fault")


@pytest.mark.parametrize(
    ("behaviour", "problem"),
    [
        ("issue = lambda samples: answer(samples[:1] + samples)", "complete a sample twice"),
        ("settings.min_query_count = 4", "The sample count was 4; we asked for 5."),
        ("settings.scenario = lg.TestScenario.SingleStream", "The scenario was SingleStream"),
        ("settings.min_duration_ms = 1", "minimum duration"),
        ("settings.mode = lg.TestMode.AccuracyOnly", "The mode was AccuracyOnly"),
        ("Path('audit.config').write_text('*.*.min_query_count = 5')", "audit.config"),
        ("settings.FromConfig('user.conf', model, scenario)", "Multiple conf files"),
        ("issue = lambda samples: (time.sleep(0.1), os._exit(0))", "the run"),
    ],
)
def test_a_run_that_went_wrong_is_a_fault_even_if_valid(tmp_path, behaviour, problem):
    verdict = judge(serve(tmp_path, small("Offline"), behaviour), small("Offline"))
    assert verdict.verdict == "fault"
    assert problem in " ".join(verdict.problems)


def test_a_missing_first_token_is_a_fault(tmp_path):
    silent = "issue = lambda s: lg.QuerySamplesComplete([lg.QuerySampleResponse(x.id, 0, 0, 2) for x in s])"
    load = small("Server", latency_ms=None)
    assert judge(serve(tmp_path, load, silent, model="llama2-70b"), load).verdict == "fault"


def test_reaching_a_cap_equal_to_the_count_is_no_fault(tmp_path):
    load = small("Server")
    serve(tmp_path, load, "settings.max_query_count = 5")
    assert "Max query count reached" in (tmp_path / logs.DETAIL).read_text()
    assert judge(tmp_path, load).verdict == "short"


def log_error(folder, error):
    record = {"key": "error_runtime", "value": error, "metadata": {"is_error": True, "is_warning": False}}
    with (folder / logs.DETAIL).open("a") as detail:
        detail.write(f":::MLLOG {json.dumps(record)}\n")


@pytest.mark.parametrize(
    ("error", "note"),
    [
        ("PerfClock and system_clock differ by more than 1%!  pc_sc_ratio: 0.983607", "clocks differed"),
        ("Loadgen built with uncommitted changes!", "uncommitted changes"),
    ],
)
def test_an_error_that_is_not_about_the_run_is_noted_and_excuses_no_other(healthy, tmp_path, error, note):
    folder = shutil.copytree(healthy, tmp_path / "noted")
    log_error(folder, error)
    verdict = judge(folder, small("Offline"))
    assert (verdict.verdict, note in verdict.notes[-1]) == ("ok", True)
    log_error(folder, "Attempted to complete a sample twice.")
    assert ["sample twice" in problem for problem in judge(folder, small("Offline")).problems] == [True]


def test_an_audits_own_config_is_no_second_conf_file(tmp_path):
    (tmp_path / "audit.config").write_text("*.*.performance_issue_same = 1\n")
    log_error(serve(tmp_path, small("Offline")), "Multiple conf files are used.")
    verdict = judge(tmp_path)
    assert (verdict.verdict, verdict.audit) == ("ok", "TEST04")


def test_logs_from_before_the_stage_are_a_fault(healthy):
    assert (
        "before this stage began" in judge(healthy, small("Offline"), not_before=time.time() + 2).problems[0]
    )


def test_an_accuracy_run_must_answer_every_sample(tmp_path):
    verdict = judge(serve(tmp_path, small("Offline"), ACCURACY))
    assert (verdict.verdict, verdict.valid, verdict.queries) == ("ok", None, 64)
    lines = (tmp_path / logs.ACCURACY).read_text().splitlines()
    for kept, problem in ((lines[:30], "cut off"), (lines[:30] + lines[-1:], "answers 29 of 64")):
        (tmp_path / logs.ACCURACY).write_text("\n".join(kept))
        assert problem in judge(tmp_path).problems[0]


def test_empty_answers_are_a_fault(tmp_path):
    serve(
        tmp_path, small("Offline"), "settings.mode = lg.TestMode.AccuracyOnly; reply = lambda n: right(n)[:0]"
    )
    assert "is empty" in judge(tmp_path).problems[0]


@given(name=st.sampled_from([logs.SUMMARY, logs.DETAIL]), share=st.floats(0, 1))
def test_a_log_cut_before_its_last_result_is_a_fault(healthy, tmp_path_factory, name, share):
    folder = shutil.copytree(healthy, tmp_path_factory.getbasetemp() / "cut", dirs_exist_ok=True)
    content = (folder / name).read_bytes()
    last = content.rindex(b"errors encountered" if name == logs.SUMMARY else b"result_99.90")
    (folder / name).write_bytes(content[: int(last * share)])
    assert judge(folder).verdict == "fault"


@given(name=st.sampled_from([logs.SUMMARY, logs.DETAIL]), share=st.floats(0, 1), junk=st.binary(max_size=30))
def test_junk_in_a_log_never_turns_another_run_into_ours(healthy, tmp_path_factory, name, share, junk):
    folder = shutil.copytree(healthy, tmp_path_factory.getbasetemp() / "junk", dirs_exist_ok=True)
    content = (folder / name).read_bytes()
    place = int(len(content) * share)
    (folder / name).write_bytes(content[:place] + junk + content[place + len(junk) :])
    assert judge(folder, small("Offline", queries=77)).verdict == "fault"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_logs_saved_on_windows_read_the_same(healthy, tmp_path, encoding):
    for name in (logs.SUMMARY, logs.DETAIL):
        (tmp_path / name.upper()).write_text((healthy / name).read_text(), encoding, newline="\r\n")
    assert judge(tmp_path) == judge(healthy)


def test_the_command_prints_the_verdict_and_exits_by_it(healthy, tmp_path, mlconform):
    sound = mlconform("loadgen", healthy, "--json")
    assert (sound.ret, sound.json["verdict"], sound.json["metric"]["name"]) == (0, "ok", "Samples per second")
    empty = mlconform("loadgen", tmp_path)
    assert (empty.ret, empty.out.partition(":")[0]) == (1, "fault")
    missing = mlconform("loadgen", "nowhere")
    assert (missing.ret, "nowhere is not a folder" in missing.stderr) == (2, True)


@pytest.mark.skipif(not PUBLISHED.name, reason="MLCONFORM_LOADGEN_LOGS names no folder of published logs")
def test_published_results_read_as_loadgen_printed_them():
    rows = list(csv.DictReader((PUBLISHED / "expected.tsv").read_text().splitlines(), delimiter="\t"))
    assert rows
    for row in rows:
        verdict = judge(PUBLISHED / row["dir"])
        seen = (verdict.scenario, str(verdict.valid).lower(), verdict.metric.name, verdict.metric.value)
        assert seen == (row["scenario"], row["valid"], row["metric"], float(row["value"])), row["dir"]
        if "/TEST" not in row["source"]:  # Compliance runs have an audit.config.
            assert verdict.verdict == "ok", row["dir"]


@pytest.mark.parametrize(("scenario", "topic"), [("Offline", "latencies"), ("SingleStream", "scenario")])
def test_a_summary_of_another_run_is_a_fault(healthy, tmp_path, scenario, topic):
    serve(tmp_path, small(scenario, queries=fewest_valid_queries(scenario)))
    shutil.copy(healthy / logs.SUMMARY, tmp_path)
    assert [f"disagree on the {topic}" in problem for problem in judge(tmp_path).problems] == [True]


def test_two_detail_logs_joined_together_are_a_fault(healthy, tmp_path):
    shutil.copy(healthy / logs.SUMMARY, tmp_path)
    (tmp_path / logs.DETAIL).write_bytes((healthy / logs.DETAIL).read_bytes() * 2)
    assert ["holds 2 runs" in problem for problem in judge(tmp_path).problems] == [True]
