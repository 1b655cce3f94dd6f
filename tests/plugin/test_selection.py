"""Markers, flags and the run's folder, with pytest on a copy of the checkout's own conftest and suites."""

import json
import shutil

import pytest

from tests.support.harness import events, lab_entry
from tests.support.suite import CHECKOUT


@pytest.fixture
def checkout(pytester):
    shutil.copytree(CHECKOUT / "suites", pytester.path / "suites")
    shutil.copy(CHECKOUT / "conftest.py", pytester.path)
    pytester.makeini("[pytest]\ntestpaths = suites")
    pytester.makefile(".toml", lab=lab_entry(models=["gptj", "3d-unet", "llama3.1-8b"], scenarios=None))
    return pytester


def latest(checkout):
    return json.loads((checkout.path / "reports/latest/report.json").read_text())


def collected(checkout, *arguments):
    result = checkout.runpytest_subprocess("--collect-only", "-q", *arguments)
    return [line.partition("::")[2] for line in result.outlines if "::" in line]


@pytest.mark.quick
def test_ids_are_readable_and_a_cells_stages_stay_together(checkout):
    assert collected(checkout, "-m", "3d-unet") == [
        f"test_{stage}[mine-3d-unet-{scenario}-cpu]"
        for scenario in ("Offline", "SingleStream")
        for stage in ("preflight", "build", "harness", "harness_ran_in_this_attempt", "answers")
    ]
    assert not (checkout.path / "reports").exists()


def test_an_alias_or_another_letter_case_selects_the_same(checkout):
    assert collected(checkout, "-m", "(GPT-J or llama3_1-8b) AND Server and build") == [
        "test_build[mine-gptj-Server-cpu]",
        "test_build[mine-llama3.1-8b-Server-cpu]",
    ]


@pytest.mark.parametrize(
    ("argument", "advice"),
    [
        ("-m=gptj or gtpj", "Did you mean 'gptj'?"),
        ("-m=gptj and not ofline", "Did you mean 'offline'?"),
        ("-m=bert-99.9", "chosen in the lab file"),
        ("-m=gptj,bert", '-m "gptj or bert"'),
        ("--gpu=rtx4091", "Did you mean 'rtx4090'?"),
        ("--gpu=", "it names nothing"),
        ("--impl=mien", "Did you mean 'mine'?"),
        ("--lab=nowhere.toml", "nowhere.toml cannot be read"),
        ("--engine-cache=lab.toml", "is a file. Name a folder"),
        ("--queries=0", "from 1 to 1,000,000"),
        ("--stage-timeout=soon", "is not a time"),
        ("--size=tinny", "Did you mean 'tiny'?"),
        ("--weights=resnte50=x", "Did you mean 'resnet50'?"),
        ("--baseline=nowhere", "nowhere"),
        ("--resume=nowhere", "Name a run's folder"),
    ],
)
def test_a_mistake_is_a_usage_error_with_the_way_out(checkout, argument, advice):
    result = checkout.runpytest_subprocess(argument)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert advice in result.stderr.str()
    assert "Traceback" not in result.stderr.str()


def test_selecting_only_the_harness_still_builds(checkout):
    checkout.runpytest_subprocess("-m", "gptj and offline and harness").assert_outcomes(passed=3)
    assert [event["kind"] for event in events(checkout.path)] == ["build", "start", "end"]
    [cell] = latest(checkout)["cells"]
    assert [stage["status"] for stage in cell["stages"].values()] == ["pass"] * 4
    assert cell["rerun"].startswith("pytest -m 'gptj and offline' ")


def test_leaving_the_harness_out_leaves_out_what_needs_it(checkout):
    checkout.runpytest_subprocess("-m", "gptj and offline and not harness").assert_outcomes(passed=2)
    assert [event["kind"] for event in events(checkout.path)] == ["build"]


def test_a_pass_of_some_stages_says_which_were_left_out(checkout):
    result = checkout.runpytest_subprocess("-m", "gptj and offline and preflight")
    assert latest(checkout)["cells"][0]["deselected"] == ["build", "harness", "answers"]
    assert "only some stages" in result.stdout.str()


def test_selecting_nothing_is_no_success(checkout):
    result = checkout.runpytest_subprocess("-m", "bert")
    assert result.ret == pytest.ExitCode.NO_TESTS_COLLECTED
    result.stdout.fnmatch_lines(["*no cell ran. mine has gptj, 3d-unet, llama3.1-8b."])


def test_cells_that_were_never_reached_are_not_run(checkout):
    checkout.makefile(".toml", lab=lab_entry(scenarios=None, harness="sys.exit(1)"))
    assert checkout.runpytest_subprocess("-x").ret == 1
    assert [cell["status"] for cell in latest(checkout)["cells"]] == ["fail", *["not-run"] * 3]


def test_a_labs_own_assertion_fails_the_cell(checkout):
    own = "def test_harness_is_quick(cell):\n    assert cell.harness().result.seconds < 0, 'too slow'"
    (checkout.path / "suites/test_lab.py").write_text(own)
    assert checkout.runpytest_subprocess("-m", "gptj and offline").ret == 1
    [cell] = latest(checkout)["cells"]
    assert (cell["status"], "too slow" in cell["reason"]) == ("error", True)


def test_a_stage_that_something_skipped_is_no_pass(checkout):
    checkout.makepyfile(skipper="import pytest\ndef pytest_runtest_setup(item): pytest.skip('not today')")
    assert checkout.runpytest_subprocess("-p", "skipper", "-m", "gptj and offline").ret == 1
    assert latest(checkout)["cells"][0]["status"] == "not-run"


def test_other_tests_in_the_checkout_are_left_alone(checkout):
    checkout.makepyfile(**{"tests/test_other": "def test_other(): assert 1 + 1 == 2", "lab.toml": "broken"})
    result = checkout.runpytest_subprocess("tests")
    result.assert_outcomes(passed=1)
    assert not (checkout.path / "reports").exists()


def test_a_report_folder_that_is_used_again_keeps_the_earlier_run(checkout):
    for model in ("gptj", "3d-unet"):
        assert checkout.runpytest_subprocess("-m", f"{model} and offline", "--report-dir=out").ret == 0
    reports = [json.loads(path.read_text()) for path in sorted(checkout.path.glob("out/**/report.json"))]
    assert [report["cells"][0]["model"] for report in reports] == ["gptj", "3d-unet"]


def test_allures_own_flag_gets_the_gpu_and_host_as_parameters(checkout):
    checkout.runpytest_subprocess(
        "-m", "gptj and offline and harness", "--alluredir=live", "--host-name=lab-3"
    )
    results = [json.loads(path.read_text()) for path in checkout.path.glob("live/*-result.json")]
    [result] = [result for result in results if result["name"].startswith("test_harness[")]
    assert {"name": "host", "value": "'lab-3'"} in result["parameters"]
    assert result["attachments"][0]["name"] == "harness log"


def test_pytest_never_imports_torch(checkout):
    spy = "import sys\ndef pytest_unconfigure(): print('torch imported:', 'torch' in sys.modules)"
    checkout.makepyfile(spy=spy)
    result = checkout.runpytest_subprocess("-p", "spy", "--impl=builtin", "-m", "gptj and preflight")
    result.stdout.fnmatch_lines(["torch imported: False"])
