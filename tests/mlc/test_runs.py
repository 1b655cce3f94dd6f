"""The suite against a stand-in `mlcr` on the host: each way in which the real one can mislead."""

import json
import os
from pathlib import Path

import psutil
import pytest

from tests.mlc.rig import toml_entry

CELL = ("-m", "resnet50 and offline")
CPU_CELL = (*CELL, "--gpu=cpu")
FALLBACK = "UserWarning: Specified provider 'CUDAExecutionProvider' is not in available provider names."


def outcome(result):
    return result.cell["status"], result.cell["category"]


def onnxruntime(folder, provider):
    """The variables under which Python imports an ONNX Runtime whose sessions use this provider."""
    (folder / "onnxruntime.py").write_text(
        "class InferenceSession:\n"
        "    def __init__(self, model, providers): pass\n"
        f"    def get_providers(self): return ['{provider}']\n"
    )
    return {"PYTHONPATH": str(folder)}


def test_the_reference_passes_in_every_scenario_although_short_runs_are_invalid(conform, mlc):
    result = conform("-m", "resnet50", "--gpu=cpu", "--queries=5", lab=mlc.lab())

    assert result.ret == 0, result.out
    verdicts = {
        cell["scenario"]: (cell["loadgen"]["verdict"], cell["loadgen"]["queries"]) for cell in result.cells
    }
    assert verdicts == {
        "Offline": ("ok", 5),
        **dict.fromkeys(("Server", "SingleStream", "MultiStream"), ("short", 5)),
    }
    calls = mlc.events("mlcr")
    assert [("--env.MLC_MLPERF_SKIP_RUN=yes" in call["argv"]) for call in calls] == [True] + [False] * 4
    assert {call["argv"][0] for call in calls} == {"run-mlperf,inference,_find-performance,_r6.1-dev"}
    assert len({arg for call in calls for arg in call["argv"] if arg.startswith("--results_dir=")}) == 5
    assert not list(conform.folder.rglob(".mlc-log.txt"))
    assert result.report["run"]["hosts"][0]["implementations"]["m"]["version"] == "r6.1-dev"


@pytest.mark.parametrize(
    ("fault", "category"),
    [
        pytest.param("sys.exit(0)", "invalid-run", id="no logs"),
        pytest.param(
            "serving['issue'] = lambda samples: os._exit(0)", "invalid-run", id="dies with status 0"
        ),
        pytest.param(
            "serving['issue'] = lambda s: (answer(s[:1]), answer(s))", "invalid-run", id="answers twice"
        ),
        pytest.param("settings.min_query_count = 3", "invalid-run", id="fewer queries"),
        pytest.param("settings.scenario = lg.TestScenario.SingleStream", "invalid-run", id="other scenario"),
        pytest.param(
            "say('ERROR:main:thread: failed on contentid=[1], odd shape')", "invalid-run", id="empty answers"
        ),
        pytest.param("sys.exit('torch.OutOfMemoryError: CUDA out of memory.')", "gpu-memory", id="crash"),
    ],
)
def test_a_bad_harness_never_passes(conform, mlc, fault, category):
    result = conform(*CPU_CELL, lab=mlc.lab(env={"ON_RUN": fault}))

    assert outcome(result) == ("fail", category), result.out
    assert result.cell["stages"]["build"]["status"] == "pass"


def test_a_hang_is_stopped_with_all_that_mlcr_started(conform, mlc):
    hang = (
        "note('child', child=subprocess.Popen(['sleep', '600'], start_new_session=True).pid); time.sleep(600)"
    )
    result = conform(*CPU_CELL, "--stage-timeout=6", lab=mlc.lab(env={"ON_RUN": hang}))

    assert outcome(result) == ("fail", "timeout")
    assert not psutil.pid_exists(mlc.events("child")[0]["child"])


def test_mlcs_own_time_cap_does_not_cut_a_slow_run_short(conform, mlc):
    slow = {"DEFAULT_CAP": "1", "ON_RUN": "serving['issue'] = lambda s: (time.sleep(0.25), answer(s))"}
    result = conform("-m", "resnet50 and singlestream", "--gpu=cpu", "--queries=8", lab=mlc.lab(env=slow))

    assert (result.cell["status"], result.cell["loadgen"]["queries"]) == ("pass", 8)


def test_a_build_that_prepares_nothing_does_not_pass(conform, mlc):
    result = conform(*CPU_CELL, lab=mlc.lab(env={"ON_BUILD": "sys.exit(0)"}))

    assert outcome(result) == ("error", "automation")
    assert not mlc.events("harness")


@pytest.mark.parametrize(("version", "model"), [("r5.0", "resnet50"), ("r5.1", "sdxl")])
def test_every_run_builds_its_own_engine_whatever_is_cached(conform, mlc, gpus, version, model):
    lab = mlc.nvidia_lab(version=version)
    uuids = []
    for card in ("h100", "h200"):
        uuids += gpus(card).uuids
        result = conform("-m", f"{model} and offline", lab=lab)
        assert result.ret == 0, result.out

    assert [(run["gpus"], run["engine"]) for run in mlc.events("harness")] == [
        (u, f"built for {u}") for u in uuids
    ]
    assert len(mlc.events("engine")) == 2
    assert result.cell["variant"]["release"] == f"v{version[1:]}"


@pytest.mark.parametrize("fault", ["sys.exit(0)", "engine.write_text(''); sys.exit(0)"], ids=["old", "empty"])
def test_a_build_that_leaves_no_new_engine_fails(conform, mlc, gpus, fault):
    gpus("h100")
    assert conform(*CELL, lab=mlc.nvidia_lab()).ret == 0
    result = conform(*CELL, lab=mlc.nvidia_lab(env={"ON_BUILD": fault}))

    assert result.cell["stages"]["build"]["status"] == "fail"
    assert len(mlc.events("harness")) == 1


def test_an_engine_from_another_releases_code_is_refused(conform, mlc, gpus):
    gpus("h100")
    result = conform(*CELL, lab=mlc.nvidia_lab(env={"FETCHES": "v4.0"}))

    assert outcome(result) == ("error", "automation")
    assert "v4.0" in result.cell["reason"]


def test_fit_batch_halves_from_mlcs_preset_and_names_the_component(conform, mlc, gpus):
    gpus("l4")
    presets = {name: {} for name in ("resnet50", "offline", "run_harness", "gpu_memory.#", "v5.0")}
    presets["batch_size.#"] = {"group": "batch-size"}
    presets["gpu_memory.24,resnet50"] = {"default_variations": {"batch-size": 'batch_size."resnet50:32"'}}
    mlc.script("app-mlperf-inference-nvidia", "reproduce,mlperf,nvidia,inference", variations=presets)
    too_large = (
        "flags.get('batch_size') == 'resnet50:8' or sys.exit('RuntimeError: CUDA error: out of memory')"
    )
    result = conform(*CELL, "--fit-batch", lab=mlc.nvidia_lab(env={"ON_BUILD": too_large}))

    assert (result.cell["status"], result.cell["batch_size"]) == ("pass", 8), result.out
    assert len(result.cell["attempts"]) == 2


@pytest.mark.parametrize(
    ("name", "count", "renewed"),
    [("NVIDIA L4", 1, False), ("NVIDIA H100 80GB HBM3", 1, True), ("NVIDIA L4", 2, True)],
)
def test_mlcs_memory_of_other_gpus_is_dropped(conform, mlc, gpus, name, count, renewed):
    gpus("l4")
    probe = {"MLC_CUDA_DEVICE_PROP_GPU_NAME": name, "MLC_CUDA_NUM_DEVICES": count}
    mlc.entry("get-cuda-devices", probe).rename(mlc.cache / "get-cuda-devices")

    assert conform(*CELL, lab=mlc.nvidia_lab()).ret == 0
    assert (mlc.cache / "get-cuda-devices").exists() != renewed


def test_calls_on_one_home_never_overlap(conform, mlc, gpus):
    gpus("h100", "l4")
    slow = {"ON_RUN": "time.sleep(1)"}
    lab = mlc.nvidia_lab("a", env=slow) + mlc.nvidia_lab("b", env=slow, home=mlc.home / ".." / "home")
    result = conform(*CELL, "-n", "2", lab=lab)

    assert set(result.statuses.values()) == {"pass"}, result.out
    starts = [event["time"] for event in mlc.events("mlcr")]
    for began, ended in zip(mlc.events("harness"), mlc.events("harness-ended"), strict=True):
        assert began["pid"] == ended["pid"]
        assert not [start for start in starts if began["time"] < start < ended["time"]]


class TestAGpuCellOfTheReference:
    def test_passes_with_proof_of_the_gpu(self, conform, mlc, gpus, tmp_path):
        uuids = gpus("h100", "l4").uuids
        result = conform(*CELL, "--gpu=l4", lab=mlc.lab(env=onnxruntime(tmp_path, "CUDAExecutionProvider")))

        assert result.ret == 0, result.out
        assert mlc.events("harness")[0]["gpus"] == uuids[1]

    def test_stops_before_it_would_run_on_the_cpu(self, conform, mlc, gpus, tmp_path):
        gpus("h100")
        result = conform(*CELL, lab=mlc.lab(env=onnxruntime(tmp_path, "CPUExecutionProvider")))

        assert outcome(result) == ("error", "cpu-fallback")
        assert "CPUExecutionProvider" in result.cell["reason"]
        assert not mlc.events("harness")

    @pytest.mark.parametrize(
        ("fault", "category"),
        [({"ON_RUN": f"say({FALLBACK!r})"}, "cpu-fallback"), ({"IGNORES_PRE_RUN": "1"}, "automation")],
        ids=["falls back later", "no proof"],
    )
    def test_is_not_taken_on_trust(self, conform, mlc, gpus, tmp_path, fault, category):
        gpus("h100")
        result = conform(*CELL, lab=mlc.lab(env=onnxruntime(tmp_path, "CUDAExecutionProvider") | fault))

        assert outcome(result) == ("error", category)

    @pytest.mark.parametrize(
        ("available", "more", "status"),
        [(True, {}, "pass"), (False, {}, "error"), (True, {"IGNORES_CONST": "1"}, "error")],
        ids=["kept on its card", "PyTorch without CUDA", "moved to card 0"],
    )
    def test_of_gptj_whose_script_resets_the_visible_devices(
        self, conform, mlc, gpus, tmp_path, available, more, status
    ):
        uuids = gpus("l4", "h100").uuids
        (folder := tmp_path / "site").mkdir()
        (folder / "torch.py").write_text(
            f"__version__ = '2'\nclass cuda:\n    is_available = lambda: {available}\n"
        )
        result = conform(
            "-m", "gptj and offline", "--gpu=h100", lab=mlc.lab(env={"PYTHONPATH": str(folder), **more})
        )

        assert result.cell["status"] == status, result.out
        assert status != "pass" or mlc.events("harness")[0]["gpus"] == uuids[1]


@pytest.mark.parametrize(
    ("text", "samples", "expected"),
    [
        ("Accuracy: mean = 0.86170, kidney = 0.9347", 43, ("pass", "none")),
        ("Accuracy: mean = 0.85000, kidney = 0.9347", 43, ("fail", "accuracy")),
        ("", 43, ("fail", "accuracy")),
        ("Accuracy: mean = 0.99000", 16, ("error", "missing-artifact")),
    ],
    ids=["good", "too low", "no score", "part of the data"],
)
def test_accuracy_is_held_to_the_mark_on_the_whole_data_set(conform, mlc, text, samples, expected):
    score = f"serving['samples'] = {samples}; (logs / 'accuracy.txt').write_text({text!r})"
    result = conform(
        "-m", "3d-unet and offline", "--gpu=cpu", "--full-accuracy", lab=mlc.lab(env={"ON_RUN": score})
    )

    assert outcome(result) == expected, result.out
    assert "--execution_mode=valid" in mlc.events("mlcr")[-1]["argv"]


def test_the_labs_arguments_and_variables_arrive_and_nothing_else_does(conform, mlc):
    secret = "s3cret-of-the-lab"
    leak = "say('the key is ' + os.environ['LAB_TOKEN'])"
    lab = mlc.lab(args=["--threads=3"], env={"MLC_SUDO_USER": "no", "LAB_TOKEN": secret, "ON_RUN": leak})
    outer = {"MLC_SCRIPT_EXTRA_CMD": "--device=cpu", "UNRELATED": "1", "PIP_NO_INDEX": "1"}
    result = conform(*CPU_CELL, lab=lab, env=outer)

    call = mlc.events("mlcr")[-1]
    assert result.ret == 0
    assert {"--threads=3", "--env.MLC_SUDO_USER=no", "--quiet", "--rerun"} <= set(call["argv"])
    assert outer.keys() & call["env"].keys() == {"PIP_NO_INDEX"}
    assert call["env"]["PATH"].startswith(f"{mlc.bin}:")
    assert not [
        path for path in result.run_dir.rglob("*") if path.is_file() and secret.encode() in path.read_bytes()
    ]


def test_a_report_folder_that_a_shell_would_misread_reaches_mlcr_by_a_plain_path(conform, mlc):
    result = conform(*CPU_CELL, "--report-dir=my $(runs)", lab=mlc.lab())

    [given] = [a.partition("=")[2] for a in mlc.events("mlcr")[-1]["argv"] if a.startswith("--results_dir=")]
    assert result.ret == 0, result.out
    assert not set(given) & set(" $(")
    assert not Path(given).exists()
    assert (result.run_dir / result.cell["loadgen_dir"] / "mlperf_log_summary.txt").exists()


@pytest.mark.quick
def test_with_no_lab_file_it_takes_mlcr_from_path_and_the_home_from_mlc_repos(conform, mlc):
    env = {"PATH": f"{mlc.bin}:{os.environ['PATH']}", "MLC_REPOS": str(mlc.home)}

    assert conform(*CPU_CELL, "--impl=mlc", env=env).cell["status"] == "pass"


def test_a_missing_mlcr_is_an_error_of_the_set_up(conform, mlc):
    result = conform(*CPU_CELL, lab=toml_entry("m", kind="mlc", home=mlc.home, mlcr="venv/bin/mlcr"))

    assert outcome(result) == ("error", "dependency")
    assert "mlcflow" in json.dumps(result.cell)
