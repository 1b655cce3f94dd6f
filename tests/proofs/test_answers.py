"""The answers stage, on real LoadGen."""

import pytest

from tests.support.harness import events, lab_entry

NOISY = "reply = lambda n: array.array('f', [v * random.gauss(1, 0.01) for v in right(n)])"
PREVIOUS = "seen = [99]\ndef reply(n):\n seen.append(n)\n return right(seen[-2])"
SWAPS_IN_OFFLINE = "reply = lambda n: right(n ^ 1 if scenario == 'Offline' else n)"
EVERY_SCENARIO = ["Offline", "Server", "SingleStream"]


def entry(model, harness="", **keys):
    return lab_entry(models=[model], build=None, harness=harness, **keys)


@pytest.mark.parametrize(
    ("model", "harness", "said"),
    [
        ("resnet50", "reply = lambda n: right(n)[:0]", "is empty (0 bytes)"),
        ("retinanet", "reply = lambda n: right(n)[:0]", "and so is every other"),
        ("bert", "reply = lambda n: right(n)[:384]", "cut off at 384"),
        ("gptj", "reply = lambda n: right(n)[:5]", "30 to 130"),
        (
            "bert",
            "reply = lambda n: right(n)[1:] + array.array('f', [float('nan')])",
            "holds NaN at place 767",
        ),
        ("resnet50", "reply = lambda n: array.array('i', [5000 + n])", "labels from -1 to 1000"),
        ("bert", "reply = lambda n: right(0)", "all got the same answer"),
        ("gptj", "reply = lambda n: right(0)", "all got the same answer"),
        ("bert", "reply = lambda n: right(random.randrange(10**9))", "the same answer, within"),
        ("gptj", "reply = lambda n: right(random.randrange(10**9))", "the same first token"),
        ("bert", PREVIOUS, "is also the answer to sample"),
        ("resnet50", PREVIOUS, "is also the answer to sample"),
        ("llama2-70b", "how['token_count'] = lambda answer: 1000", "its token count is 1000"),
        ("llama2-70b", "how['first_token'] = lambda answer: answer[1:2]", "begins with its first token"),
        ("llama2-70b", "reply = lambda n: right(n) + array.array('i', [2, 2])", "repeating the end token"),
    ],
)
def test_unsound_answers_fail_and_say_why(conform, model, harness, said):
    result = conform(lab=entry(model, harness, scenarios=["Server"]))
    cell = result.cell
    assert (result.ret, cell["status"], cell["category"]) == (1, "fail", "accuracy")
    assert [cell["stages"][name]["status"] for name in ("harness", "answers")] == ["pass", "fail"]
    assert said in cell["reason"]
    assert "ample" in cell["reason"]
    assert "; wanted " in cell["reason"]


def test_every_model_passes_in_every_scenario_with_one_run_each(conform, tmp_path):
    models = ["resnet50", "retinanet", "bert", "3d-unet", "dlrm-v2", "gptj", "llama2-70b", "whisper", "sdxl"]
    result = conform(
        "-m", "not (sdxl and not offline)", lab=lab_entry(models=models, scenarios=None, build=None)
    )
    assert result.ret == 0, result.out
    assert {cell["stages"]["answers"]["status"] for cell in result.cells} == {"pass"}
    assert len(events(tmp_path, "start")) == len(result.cells)


def test_rounding_noise_passes(conform):
    assert conform(lab=entry("bert", NOISY, scenarios=EVERY_SCENARIO)).ret == 0


@pytest.mark.parametrize(
    "flags", [["--queries=1"], ["--queries=13"], ["--strict-latency"], ["--queries=5000"]]
)
def test_runs_of_any_size_pass(conform, flags):
    result = conform(*flags, lab=entry("resnet50", scenarios=["Offline", "SingleStream", "MultiStream"]))
    assert {cell["stages"]["answers"]["status"] for cell in result.cells} == {"pass"}, result.out


def test_a_data_set_of_two_samples_passes(conform):
    assert conform(lab=entry("bert", "total = 2", scenarios=EVERY_SCENARIO)).ret == 0


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_a_scenario_that_disagrees_fails_although_it_ran_first(conform, workers):
    result = conform(*workers, lab=entry("bert", SWAPS_IN_OFFLINE, scenarios=EVERY_SCENARIO))
    offline = result.cells[0]
    assert (result.ret, offline["status"], offline["category"]) == (1, "fail", "accuracy")
    assert "in Offline" in offline["reason"]
    assert " -m 'bert' " in offline["rerun"]


def test_a_stated_type_is_held_to(conform):
    wide = "reply = lambda n: array.array('q', right(n))"
    assert conform(lab=entry("gptj", wide)).ret == 0
    assert conform(lab=entry("gptj", wide, answers="INT64")).ret == 0
    assert "int64" in conform(lab=entry("gptj", answers="int64")).cell["reason"]
    refused = conform(lab=entry("gptj", answers="flaot32"))
    assert refused.ret == 4
    assert "Did you mean 'float32'?" in refused.out


@pytest.mark.parametrize(
    ("keys", "harness", "flags", "why"),
    [
        ({"answers": "unchecked"}, "", [], 'has answers = "unchecked"'),
        ({}, "settings.accuracy_log_sampling_target = 0", [], "LoadGen did not log them"),
        ({}, "", ["-m", "not answers"], "not selected"),
    ],
)
def test_unchecked_answers_show_in_every_report(conform, keys, harness, flags, why):
    result = conform(*flags, lab=entry("bert", f"reply = lambda n: right(0); {harness}", **keys))
    assert (result.ret, result.cell["status"]) == (0, "pass")
    assert why in result.cell["unproven"][0]
    assert "without every proof" in result.out
    allure = next(result.run_dir.glob("allure-results/*-result.json"))
    for name in ("report.json", "matrix.md", "matrix.csv", "junit.xml", "index.html", allure):
        assert "answers not checked" in (result.run_dir / name).read_text()


def test_a_harness_that_crashes_only_with_logging_is_told_so(conform):
    no_memory = (
        "issue = lambda some: lg.QuerySamplesComplete([lg.QuerySampleResponse(s.id, 0, 4) for s in some])"
    )
    cell = conform(lab=entry("resnet50", no_memory)).cell
    assert cell["status"] == "fail"
    assert "only when LoadGen logs its answers" in cell["reason"]
    assert conform(lab=entry("resnet50", no_memory, answers="unchecked")).ret == 0
    assert "logs its answers" not in conform(lab=entry("resnet50", "os.kill(os.getpid(), 11)")).cell["reason"]


def test_a_retry_runs_the_harness_again(conform, tmp_path):
    cell = conform("--retries=1", lab=entry("bert", "if first_time(): reply = lambda n: right(0)")).cell
    assert (cell["status"], cell["flaky"], cell["attempts"][0]["stage"]) == ("pass", True, "answers")
    assert len(events(tmp_path, "start")) == 2


def test_a_log_that_lacks_answers_fails(conform):
    empties = "import atexit; atexit.register((log_dir / 'mlperf_log_accuracy.json').write_text, '[]')"
    assert "holds 0 answers" in conform(lab=entry("bert", empties)).cell["reason"]


@pytest.mark.parametrize(
    ("model", "flags", "why"),
    [
        ("bert", ["--queries=7"], "no sample came twice"),
        ("gptj", ["--queries=4"], "only one sample came twice"),
        ("gpt-oss-120b", [], "how far this model's may differ"),
    ],
)
def test_where_random_answers_cannot_show_the_cell_says_so(conform, model, flags, why):
    at_random = "reply = lambda n: right(random.randrange(10**9))"
    result = conform(
        *flags, lab=entry(model, at_random, scenarios=["Server" if model == "gptj" else "Offline"])
    )
    [lacking] = result.cell["unproven"]
    assert lacking.startswith("repeats not compared")
    assert why in lacking
    assert "without every proof" in result.out
    assert "the repeats" not in result.log("answers")


def test_a_scenario_that_disagreed_does_not_pass_a_rerun_by_running_alone(conform):
    last_swaps = SWAPS_IN_OFFLINE.replace("Offline", "SingleStream")
    first = conform(lab=entry("bert", last_swaps, scenarios=EVERY_SCENARIO))
    assert list(first.statuses.values()) == ["pass", "pass", "fail"]
    assert conform(f"--rerun-failed={first.run_dir}").statuses == first.statuses
