"""An unlisted card through upstream's own builders, loaders and harnesses, with generated configs.

Each release is skipped unless it is given.
"""

import pytest

from tests.nvidia.stand_ins.faults import FAILURE
from tests.nvidia.upstream import Upstream

MODELS = {
    "gptj": ("v4.1", ["Offline", "Server", "SingleStream"]),
    "bert": ("v4.1", ["Offline", "Server", "SingleStream"]),
    "llama3.1-8b": ("v5.1", ["Offline", "Server", "SingleStream", "Interactive"]),
    "whisper": ("v5.1", ["Offline"]),
    "sdxl": ("v5.1", ["Offline", "Server", "SingleStream"]),
}


@pytest.fixture
def upstream(model, tmp_path, gpus):
    tree = Upstream(MODELS[model][0], tmp_path, model)
    gpus("rtx4090")
    return tree


@pytest.fixture
def auto_run(upstream, model, conform):
    def run(*arguments, keys=()):
        lab = upstream.lab(f'models = ["{model}"]', *keys)
        flags = ["--impl=up", "--auto-config", "--stage-timeout=180"]  # Upstream's harnesses can hang.
        return conform(*flags, *arguments, lab=lab, env=upstream.activated_env)

    return run


def fault(name):
    return [f'env = {{ STAND_IN_FAULT = "{name}" }}']


@pytest.mark.parametrize("model", MODELS)
def test_an_unlisted_card_passes_every_scenario_in_an_unedited_checkout(upstream, model, auto_run):
    run = auto_run()

    statuses = {cell["scenario"]: cell["status"] for cell in run.cells}
    assert statuses == dict.fromkeys(MODELS[model][1], "pass"), run.out
    assert upstream.edits() == []
    for cell in run.cells:
        harness = cell["stages"]["harness"]
        assert (cell["variant"]["config"], cell["loadgen"]["queries"]) == ("generated", 8)
        assert {proof["name"] for proof in harness["proofs"] if proof["status"] == "held"} >= {
            "attempt",
            "gpu",
        }
        assert "Engine build complete" not in (run.run_dir / harness["log"]).read_text()
        if upstream.is_legacy:
            assert cell["unproven"] == []


@pytest.mark.parametrize("model", ["llama3.1-8b", "whisper", "sdxl"])
def test_answers_are_judged_sound_once_the_checkout_has_them_logged(upstream, auto_run):
    with (upstream.root / "build/inference/loadgen/mlperf.conf").open("a") as settings:
        settings.write("\n*.*.accuracy_log_sampling_target = 1024\n")
    run = auto_run("-m", "offline or singlestream")

    assert {cell["stages"]["answers"]["status"] for cell in run.cells} == {"pass"}, run.out
    assert not [proof for cell in run.cells for proof in cell["unproven"]]
    assert upstream.edits() == ["build/inference/loadgen/mlperf.conf"]


@pytest.mark.parametrize(
    ("model", "scenario"),
    [("llama3.1-8b", "offline"), ("llama3.1-8b", "singlestream"), ("whisper", "offline")],
)
def test_an_engine_that_generates_nothing_fails(auto_run, scenario):
    run = auto_run("-m", scenario, keys=fault("generates-nothing"))

    stages = run.cell["stages"]
    assert (stages["build"]["status"], stages["harness"]["status"]) == ("pass", "fail"), run.out
    assert "generated nothing" in run.cell["reason"]


@pytest.mark.parametrize("model", ["llama3.1-8b", "whisper", "sdxl"])
def test_a_failed_request_fails_the_harness_that_would_wait_for_ever(auto_run):
    run = auto_run("-m", "offline", keys=fault("requests-fail"))

    harness = run.cell["stages"]["harness"]
    assert (run.cell["status"], harness["status"]) == ("fail", "fail"), run.out
    assert harness["seconds"] < 60
    assert FAILURE in run.log("harness")


@pytest.mark.parametrize("model", ["llama3.1-8b", "whisper"])
def test_fit_batch_rebuilds_with_a_generated_config(auto_run):
    run = auto_run("-m", "offline", "--batch-size=16", "--fit-batch", keys=fault("little-memory"))

    assert (run.cell["status"], run.cell["batch_size"]) == ("pass", 8), run.out
    logs = [path.read_text() for path in run.run_dir.glob("logs/**/output.log")]
    assert any("out of memory" in log for log in logs)
    assert not any("[mlconform] timeout" in log or "was still running" in log for log in logs)


@pytest.mark.parametrize(("model", "size"), [("gptj", 32), ("whisper", 32), ("sdxl", 2)])
def test_a_batch_above_the_generated_one_reaches_the_engine(auto_run, size):
    run = auto_run("-m", "offline", f"--batch-size={size}")

    assert (run.cell["status"], run.cell["batch_size"]) == ("pass", size), run.out
