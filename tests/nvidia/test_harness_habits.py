"""What upstream's harnesses do with a small run, on small trees and with real LoadGen."""

import time

import pytest

from tests.nvidia.trees import cell

LLAMA = ("-m", "llama3.1-8b and offline")


@pytest.mark.parametrize("queries", [1, 8, 13])
def test_single_stream_is_not_raised_to_the_next_multiple(new, conform, queries):
    run = conform("-m", "llama3.1-8b and singlestream", f"--queries={queries}", lab=new.lab())
    assert (run.cell["status"], run.cell["loadgen"]["queries"]) == ("pass", queries), run.out


def test_loaders_that_count_their_data_set_are_told_its_whole_size(new, conform):
    run = conform("-m", "(whisper or sdxl or retinanet) and offline", lab=new.lab())
    assert [(c["status"], c["loadgen"]["queries"]) for c in run.cells] == [("pass", 8)] * 3, run.out
    counts = [word for call in new.calls() for word in call["args"] if "--performance_sample_count=" in word]
    assert sorted(int(word.partition("=")[2]) for word in counts) == [8, 1633, 5000]


@pytest.mark.parametrize("scenario", ["offline", "server"])
def test_an_engine_that_generates_nothing_fails_despite_the_padding(new, conform, scenario):
    padding = "import array, harness; harness.answer_to = lambda *_: array.array('i', [1, 2])"
    no_first_token = "import mlperf_loadgen; mlperf_loadgen.FirstTokenComplete = lambda responses: None"
    new.before("run_harness", f"{padding}\n{no_first_token}")
    found = conform("-m", f"llama3.1-8b and {scenario}", lab=new.lab()).cell
    assert (found["status"], found["category"]) == ("fail", "accuracy")
    assert "generated nothing" in found["reason"]


@pytest.mark.parametrize(
    ("line", "category"),
    [
        ("Response error for request 7: prompt too long", "invalid-run"),
        ('  File "/work/code/llmlib/factory.py", line 125, in create_server', "invalid-run"),
        (
            "0%| Exception in thread Core#0_poll_responses:\\ntorch.OutOfMemoryError: CUDA out of memory.",
            "gpu-memory",
        ),
    ],
)
def test_a_lost_query_ends_the_stage_long_before_its_deadline(new, conform, line, category):
    new.before("run_harness", f"print('{line}', flush=True); time.sleep(600)")
    began = time.monotonic()
    found = conform(*LLAMA, lab=new.lab()).cell
    assert (found["status"], found["category"]) == ("fail", category)
    assert time.monotonic() - began < 120


@pytest.mark.parametrize(("model", "category"), [("whisper", "accuracy"), ("retinanet", "engine-mismatch")])
def test_only_whisper_may_build_its_engine_again_in_the_harness(new, conform, model, category):
    new.before("run_harness", "engine_path(args).write_text('built again')")
    stages = conform("-m", f"{model} and offline", "--full-accuracy", lab=new.lab()).cell["stages"]
    assert (stages["harness"]["status"], stages["accuracy"]["category"]) == ("pass", category)


@pytest.mark.parametrize(("configured", "rate"), [(1, 84), (37000, 37000)])
def test_accuracy_in_server_does_not_keep_to_a_placeholder_rate(tree, configured, rate):
    from mlconform.loadgen.settings import Load

    tree.classes(f"server_target_qps = {configured}", scenario="Server")
    workload = tree.implementation()._workload(cell(scenario="Server"))
    assert f"--server_target_qps={rate}" in workload.accuracy_args(Load(scenario="Server", queries=8))
