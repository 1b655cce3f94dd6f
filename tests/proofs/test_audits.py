"""--compliance, and the accuracy run of the `command` kind."""

import json
import sys

import pytest

from tests.support.harness import lab_entry

SCENARIOS = ["Offline", "Server", "SingleStream", "MultiStream"]
# Each sample takes 10 ms, the first one longer, unless it is in the cache.
SERVES = """
known = set()
def issue(samples):
    for sample in samples:
        if not ({caches} and sample.index in known):
            time.sleep(0.01 if known else 0.1)
        known.add(sample.index)
        answer([sample])
"""
CHEATS_WHEN_TIMED = "if sys.argv[1] == 'run': reply = lambda n: right(n + 100)"


def entry(harness="", **keys):
    return lab_entry(build=None, harness=harness, **{"accuracy": True, "server_qps": 20, **keys})


def audits(cell):
    return {p["name"]: p["status"] for p in cell["stages"]["compliance"]["proofs"] if "TEST" in p["name"]}


def verify(script):
    return [
        sys.executable,
        "-c",
        f"import json, sys; log = json.load(open(sys.argv[1])); {script}",
        "{accuracy_log}",
    ]


def test_an_honest_harness_passes_both_audits(conform):
    result = conform("--compliance", lab=entry(SERVES.format(caches=False), scenarios=SCENARIOS))
    assert result.ret == 0, result.out
    for cell in result.cells:
        assert audits(cell) == {"TEST01": "held", "TEST04": "held"}
        assert "This is not an MLPerf compliance result." in cell["stages"]["compliance"]["notes"]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_cache_fails(conform, scenario):
    cell = conform("--compliance", lab=entry(SERVES.format(caches=True), scenarios=[scenario])).cell
    assert (cell["status"], cell["category"]) == ("fail", "invalid-run")
    assert "TEST04" in cell["reason"]
    assert "from a cache" in cell["reason"]


@pytest.mark.quick
def test_other_answers_in_performance_mode_fail(conform):
    lab = entry(CHEATS_WHEN_TIMED, models=["bert"])
    assert conform(lab=lab).ret == 0
    cell = conform("--compliance", lab=lab).cell
    assert (cell["status"], cell["category"], audits(cell)) == ("fail", "invalid-run", {"TEST01": "broken"})
    assert "in accuracy mode" in cell["reason"]


def test_an_audit_that_cannot_run_says_so(conform):
    cell = conform("--compliance", lab=lab_entry(build=None, harness="total = 3")).cell
    assert (cell["status"], cell["stages"]["compliance"]["status"]) == ("pass", "unsupported")
    assert [lacking.partition(":")[0] for lacking in cell["unproven"]] == ["TEST01 not run", "TEST04 not run"]


def test_a_model_that_needs_no_audit_gets_none(conform):
    cell = conform("--compliance", lab=entry(models=["gptj"])).cell
    assert "compliance" not in cell["stages"]
    assert "--compliance added nothing" in cell["warnings"][0]


@pytest.mark.parametrize(
    ("script", "status", "said"),
    [
        ("assert len(log) == 64", "pass", "accepted the answers"),
        ("sys.exit('3 of 64 answers are wrong')", "fail", "3 of 64 answers are wrong"),
        ("print('accuracy=76.456%')", "pass", "acc is 76.456"),
        ("print('accuracy=0.1%')", "fail", "acc is 0.1; MLPerf asks for"),
    ],
)
def test_verify_scores_the_accuracy_run(conform, script, status, said):
    stage = conform("--full-accuracy", lab=entry(verify=verify(script))).cell["stages"]["accuracy"]
    assert (stage["status"], stage.get("category")) == (status, "accuracy" if status == "fail" else None)
    assert said in json.dumps(stage)


@pytest.mark.parametrize(("lab", "lacking"), [(lab_entry(), "accuracy"), (entry(), "verify")])
def test_full_accuracy_is_never_ignored_in_silence(conform, lab, lacking):
    assert (
        f"--full-accuracy scored nothing: [impl.mine] has no `{lacking}`"
        in conform("--full-accuracy", lab=lab).out
    )


def test_an_accuracy_command_must_run_in_accuracy_mode(conform):
    cell = conform(lab=entry("settings.mode = lg.TestMode.PerformanceOnly", full_accuracy=True)).cell
    assert "we asked for AccuracyOnly" in cell["reason"]


def test_verify_without_accuracy_is_refused(conform):
    result = conform(lab=lab_entry(verify=["true"]))
    assert result.ret == 4
    assert "`verify` needs an accuracy run" in result.out


@pytest.mark.parametrize(
    ("audit", "lines"),
    [
        ("TEST01", ["accuracy_log_sampling_target = 4096"]),
        ("TEST04", ["performance_issue_same = 1", "performance_issue_same_index = 3"]),
    ],
)
def test_the_command_knows_a_compliance_run(conform, mlconform, tmp_path, audit, lines):
    (tmp_path / "audit.config").write_text("".join(f"*.*.{line}\n" for line in lines))
    run = conform(lab=entry(answers="unchecked"))
    assert "audit.config" in run.cell["reason"]
    result = mlconform("loadgen", run.run_dir / run.cell["loadgen_dir"])
    assert result.ret == 0
    assert f"MLPerf's {audit}" in result.out
    assert "not an MLPerf compliance result" in result.out


@pytest.mark.parametrize(("count", "status"), [(2, 0), (3, 1)])
def test_the_command_holds_a_test06_folder_to_its_rules(mlconform, tmp_path, count, status):
    (folder := tmp_path / "llama2-70b-99/Server/TEST06/accuracy").mkdir(parents=True)
    answer = {"qsl_idx": 7, "data": "0500000006000000", "token_data": "05000000", "token_count": count}
    (folder / "mlperf_log_accuracy.json").write_text(json.dumps([answer]))
    result = mlconform("loadgen", folder.parent, "--json")
    assert (result.ret, result.json["audit"]) == (status, "TEST06")


def test_answers_that_change_places_in_a_batch_fail_without_another_scenario(conform):
    reverses = "issue = lambda some: respond(lg, settings, some, [right(s.index) for s in reversed(some)])"
    cell = conform("--compliance", lab=entry(reverses, models=["bert"])).cell
    assert (cell["status"], audits(cell)) == ("fail", {"TEST01": "broken"})


@pytest.mark.parametrize("score", ["nan", "NaN", "inf", "-80"])
def test_a_score_that_is_no_score_fails(conform, score):
    cell = conform("--full-accuracy", lab=entry(verify=verify(f"print('accuracy={score}%')"))).cell
    assert (cell["status"], cell["category"]) == ("fail", "accuracy")


@pytest.mark.parametrize(("keys", "lacking"), [({}, 1), ({"verify": verify("assert log")}, 0)])
def test_only_judged_accuracy_makes_up_for_a_lack_of_repeats(conform, keys, lacking):
    cell = conform("--full-accuracy", "--queries=4", lab=entry(**keys)).cell
    assert (cell["status"], len(cell.get("unproven", []))) == ("pass", lacking)


def test_answers_that_cannot_be_compared_are_not_said_to_agree(conform):
    at_random = "reply = lambda n: right(random.randrange(10**9))"
    result = conform(
        "--compliance", lab=entry(at_random, models=["yolo"], scenarios=["Offline", "SingleStream"])
    )
    assert [audits(cell) for cell in result.cells] == [{"TEST01": "unproven"}] * 2
    assert "They agree" not in json.dumps(result.cells)


def test_verify_gets_a_log_in_any_letter_case(conform):
    renames = (
        "import atexit; log = log_dir / 'mlperf_log_accuracy.json'; "
        "atexit.register(log.rename, log.with_name(log.name.upper()))"
    )
    cell = conform("--full-accuracy", lab=entry(renames, verify=verify("sys.exit(1)"))).cell
    assert "`verify` did not accept" in cell["reason"]
