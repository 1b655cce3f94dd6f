"""The suite on small trees, through real make and real LoadGen."""

import time

import pytest

from mlconform.locks import FileLock
from tests.nvidia.trees import Tree
from tests.support.podman import HOST_TOOLS

RESNET = ("-m", "resnet50 and offline")
SECRET = "hunter2-hunter2"


def test_both_layouts_run_exactly_small_in_every_scenario_side_by_side(legacy, new, conform, h100):
    run = conform("-m", "retinanet", "--queries=13", lab=legacy.lab("v41") + new.lab("v51"))

    assert run.ret == 0, run.out
    assert {(c["impl"], c["variant"]["release"]) for c in run.cells} == {("v41", "v4.1"), ("v51", "v5.1")}
    assert [(c["status"], c["loadgen"]["queries"]) for c in run.cells] == [("pass", 13)] * 8
    assert not [note for c in run.cells for note in c["loadgen"]["notes"] if "we asked" in note]
    assert run.report["run"]["hosts"][0]["implementations"]["v41"]["tensorrt"] == "10.2.0"
    for tree in (legacy, new):
        assert {call["env"]["CUDA_VISIBLE_DEVICES"] for call in tree.calls()} == set(h100.uuids)
        assert len({call["env"]["LOG_DIR"] for call in tree.calls("run_harness")}) == 4
        assert not (tree.root / "build/mlconform").exists()
    assert "MPS" in run.out
    assert "sudo" in run.out


@pytest.mark.quick
def test_flags_name_the_checkout_and_paths_may_have_spaces(tmp_path, h100, conform):
    tree = Tree(tmp_path, "v3.1", name="my repo; touch pwned/closed/NVIDIA")
    flags = [f"--checkout={tree.root.parent.parent}", f"--scratch={tree.scratch}", "--report-dir=a run $(x)"]
    run = conform(*RESNET, "--impl=nvidia", *flags)

    assert run.cell["status"] == "pass", run.out
    assert (run.run_dir / run.cell["loadgen_dir"] / "mlperf_log_summary.txt").exists()
    assert tree.calls()[0]["env"]["MLPERF_SCRATCH_PATH"] == str(tree.scratch)


def test_equal_issue_mode_does_not_pad_a_language_models_run(new, conform, gpus):
    gpus("h200")
    run = conform("-m", "llama2-70b", "--queries=5", lab=new.lab(accuracy_target=99.9))

    assert [(c["status"], c["loadgen"]["queries"]) for c in run.cells] == [("pass", 5)] * 3, run.out
    assert all("--accuracy_target=0.999" in call["args"] for call in new.calls())


def test_the_child_gets_the_labs_variables_and_no_others_and_no_secret_is_kept(new, conform):
    outer = {"CI_JOB_TOKEN": "outer-secret", "MLPERF_LOADGEN_LOGS_DIR": "/tmp/elsewhere", "MAKEFLAGS": "-n"}
    keys = {"env": {"HF_TOKEN": SECRET}, "run_args": "--use_graphs --workspace_size=5", "system_name": "lab"}
    run = conform(*RESNET, lab=new.lab(**keys), env=outer)

    assert run.cell["status"] == "pass", run.out
    for call in new.calls():
        assert (call["env"]["HF_TOKEN"], call["env"]["SYSTEM_NAME"]) == (SECRET, "lab")
        assert not {"CI_JOB_TOKEN", "MLPERF_LOADGEN_LOGS_DIR"} & set(call["env"])
        assert {"--use_graphs", "--workspace_size=5"} < set(call["args"])
    kept = [
        path for folder in (run.run_dir, new.root / "build") for path in folder.rglob("*") if path.is_file()
    ]
    assert not [path for path in kept if SECRET.encode() in path.read_bytes()]


_QUIET_BUILDS = {
    "resnet50": ("print('Detected system did not match any known systems. Exiting.')", "unknown-system"),
    "retinanet": ("print('No registered config for retinanet.Offline.lab')", "bad-config"),
    "bert": ("pass", "bad-config"),
    "3d-unet": ("print('Building engines...\\nFinished building engines')", "unknown"),
    "sdxl": ("names['engine'] = ''; generate_engines(args, names)", "unknown"),
    "gptj": (
        "print('Building engines'); engine_path(args).with_name('stderr.txt').write_text('x')",
        "unknown",
    ),
}


def test_a_build_that_exits_0_without_a_new_engine_never_passes(legacy, conform):
    selection = ("-m", f"offline and build and ({' or '.join(_QUIET_BUILDS)})")
    assert conform(*selection, lab=legacy.lab()).ret == 0  # Leaves engines behind.
    cases = {
        "stable-diffusion-xl" if name == "sdxl" else name: case[0] for name, case in _QUIET_BUILDS.items()
    }
    legacy.before("generate_engines", f"exec({cases!r}[args.benchmarks]); sys.exit(0)")
    run = conform(*selection)

    assert run.ret == 1
    by_model = {cell["model"]: cell for cell in run.cells}
    assert {m: c["category"] for m, c in by_model.items()} == {
        m: case[1] for m, case in _QUIET_BUILDS.items()
    }
    assert "add_custom_system" in by_model["resnet50"]["fix"]
    assert "configs/bert/Offline/custom.py" in by_model["bert"]["fix"]
    assert by_model["3d-unet"]["status"] == "fail"


@pytest.mark.parametrize(
    "failure",
    ["import Offline", "print('No minimal config found. Using empty config'); None.items()"],
    ids=["no file", "no variant"],
)
def test_the_new_layouts_missing_config_is_named_as_that(new, conform, failure):
    new.before("generate_engines", failure)
    cell = conform(*RESNET, lab=new.lab()).cell

    assert (cell["status"], cell["category"]) == ("error", "bad-config")
    assert "no config for resnet50 in Offline on lab" in cell["reason"]
    assert "configs/lab/Offline/resnet50.py" in cell["fix"]


_BAD_HARNESSES = {
    "resnet50": "sys.exit(0)",
    "retinanet": "sabotage = lambda answer, samples: os._exit(0)",
    "bert": "sabotage = lambda answer, samples: (answer(samples[:1]), answer(samples))",
    "3d-unet": "Path(args.user_conf_path).write_text('*.*.min_duration = 0\\n*.*.min_query_count = 3\\n"
    "*.*.sample_concatenate_permutation = 0')",
    "stable-diffusion-xl": "args.user_conf_path = None",  # As a tree that drops our settings.
    "gptj": "print('Detected system did not match any known systems. Exiting.'); sys.exit(0)",
    "dlrm-v2": "status = 1",
}


def test_a_misbehaving_harness_never_passes_although_an_earlier_run_did(legacy, conform):
    models = " or ".join(name.replace("stable-diffusion-xl", "sdxl") for name in _BAD_HARNESSES)
    selection = ("-m", f"offline and ({models})", "--stage-timeout=60")
    assert conform(*selection, lab=legacy.lab()).ret == 0
    legacy.before("run_harness", f"exec({_BAD_HARNESSES!r}[args.benchmarks])")
    run = conform(*selection)

    assert len(run.cells) == len(_BAD_HARNESSES)
    for cell in run.cells:
        assert cell["stages"]["build"]["status"] == "pass"
        expected = "error" if cell["model"] == "gptj" else "fail"
        assert cell["stages"]["harness"]["status"] == expected, cell


def test_a_hanging_harness_is_stopped_and_its_logs_are_kept(new, conform):
    new.before("run_harness", "sabotage = lambda answer, samples: None")
    run = conform(*RESNET, "--stage-timeout=8", lab=new.lab())

    assert (run.cell["status"], run.cell["category"]) == ("fail", "timeout")
    assert not (new.root / "build/mlconform").exists()


def test_a_tree_that_ignores_the_accuracy_target_does_not_pass_as_99_9(legacy, conform):
    for action in ("generate_engines", "run_harness"):
        legacy.before(action, "args.accuracy_target = 0.99")
    cell = conform("-m", "bert and offline", lab=legacy.lab(accuracy_target=99.9)).cell

    assert (cell["status"], cell["category"]) == ("error", "bad-config")
    assert "99.9%" in cell["reason"]


def test_fit_batch_halves_from_the_config_and_gives_both_stages_the_same_size(tmp_path, gpus, conform):
    gpus("rtx4090")
    tree = Tree(tmp_path, "v4.1", whole=True)
    tree.register()
    config = tree.classes("gpu_batch_size = {'resnet50': 4 * 8}")
    original = config.read_bytes()
    too_large = "args.gpu_batch_size in (None, 'resnet50:16')"
    tree.before("generate_engines", f"if {too_large}: sys.exit('RuntimeError: CUDA error: out of memory')")
    run = conform(*RESNET, "--fit-batch", lab=tree.lab())

    assert (run.cell["status"], run.cell["batch_size"]) == ("pass", 8), run.out
    assert all("--gpu_batch_size=resnet50:8" in call["args"] for call in tree.calls()[-2:])
    assert config.read_bytes() == original


def test_cells_on_two_gpus_take_turns_in_one_checkout(legacy, gpus, conform):
    gpus("h100", "l4")
    for action in ("generate_engines", "run_harness"):
        legacy.before(action, "time.sleep(0.7)")
    run = conform(*RESNET, "-n2", lab=legacy.lab())

    assert [cell["status"] for cell in run.cells] == ["pass"] * 2, run.out
    order = [call["action"] for call in legacy.calls()]
    assert order == ["generate_engines", "run_harness"] * 2


def test_a_stage_waits_for_another_host_in_the_checkout_and_clears_what_a_killed_run_left(legacy, conform):
    legacy.write("build/mlconform/stage-old/stdout.txt")
    other_host = FileLock(legacy.root / "build/mlconform.lock")
    assert other_host.try_acquire()
    started = conform.start(*RESNET, lab=legacy.lab())
    while not any(started.run_dir.glob("logs/*/build")) and started.process.poll() is None:
        time.sleep(0.1)
    time.sleep(1)
    released = time.time()
    other_host.release()

    assert started.wait().cell["status"] == "pass"
    assert legacy.calls()[0]["time"] > released
    assert not (legacy.root / "build/mlconform").exists()


def test_the_zero_stub_is_caught_before_the_build_and_explained_after_it(tmp_path, gpus, conform, mlconform):
    gpus("rtx4090")
    tree = Tree(tmp_path, "v4.0", whole=True)
    tree.register()
    tree.classes("gpu_batch_size: int = 8", "gpu_res2res3_loop_count: int = 0")
    (tmp_path / "lab.toml").write_text(tree.lab(models=["resnet50"], scenarios=["offline", "singlestream"]))
    tree.classes("gpu_batch_size = 1", scenario="SingleStream")

    doctor = mlconform("doctor", "--json")
    [error] = [finding for finding in doctor.json["findings"] if finding["severity"] == "error"]
    assert "custom.py:7 `gpu_res2res3_loop_count = 0`" in error["message"]

    caught = conform()
    assert list(caught.statuses.values()) == ["error", "pass"], caught.out
    assert caught.cells[0]["reason"] == error["message"]
    assert all("--scenarios=SingleStream" in call["args"] for call in tree.calls())

    ignored = conform(*RESNET, "--ignore-preflight")
    assert "ZeroDivisionError" in ignored.log("build")
    assert ignored.cell["category"] == "bad-config"


def scores(**values):
    return [{"name": name, "value": value, "pass": True} for name, value in values.items()]


def test_accuracy_is_opt_in_and_judged_by_the_rules_whatever_make_says(legacy, new, conform):
    assert "accuracy" not in conform(*RESNET, lab=legacy.lab()).cell["stages"]
    by_benchmark = {
        "resnet50": scores(acc=76.1),
        "retinanet": scores(mAP=37.0),
        "bert": scores(F1=90.2),  # Enough for 99%, but not for 99.9%.
        "3d-unet": scores(DICE=None),
        "stable-diffusion-xl": scores(CLIP_SCORE=31.7, FID_SCORE=24.5),
    }
    whole = "data_set = 50_000 if args.benchmarks == 'resnet50' else 100"
    legacy.before("run_harness", f"metadata = {{'accuracy': {by_benchmark!r}[args.benchmarks]}}; {whole}")
    new.before(
        "run_harness", f"metadata = {{'accuracy': {scores(mAP=30)}}}; status = args.test_mode[0] == 'A'"
    )
    lab = legacy.lab("old", accuracy_target=0.999, models=list(by_benchmark)) + new.lab(
        "new", models=["retinanet"]
    )
    run = conform("-m", "offline", "--full-accuracy", lab=lab)

    results = {(c["impl"], c["model"]): c["stages"]["accuracy"] for c in run.cells}
    passed = results.pop(("old", "resnet50"))
    assert (passed["status"], passed["notes"]) == ("pass", ["acc is 76.1; MLPerf asks for at least 75.6954."])
    assert [(r["status"], r["category"]) for r in results.values()] == [("fail", "accuracy")] * 5, run.out
    assert "mAP is 30;" in results["new", "retinanet"]["reason"]
    assert "FID_SCORE is 24.5" in results["old", "sdxl"]["reason"]


def test_a_good_score_on_part_of_the_data_set_does_not_pass(legacy, conform):
    legacy.before("run_harness", f"metadata = {{'accuracy': {scores(acc=76.2)}}}")
    cell = conform(*RESNET, "--full-accuracy", lab=legacy.lab()).cell
    assert cell["status"] == "error"
    assert "had 100 samples, and the whole data set has 50000" in cell["reason"]


def test_the_results_of_another_model_do_not_pass(legacy, conform):
    legacy.before("run_harness", "metadata = {'benchmark_full': 'bert-99'}")
    cell = conform(*RESNET, lab=legacy.lab()).cell
    assert (cell["status"], cell["reason"]) == ("fail", "We asked for resnet50, but the harness ran bert.")


def test_the_engine_of_another_scenario_does_not_pass(legacy, conform):
    legacy.before("generate_engines", "args.scenarios = 'Server'")
    assert conform(*RESNET, lab=legacy.lab()).cell["stages"]["build"]["status"] == "fail"


def test_an_image_gets_the_checkout_at_work_and_only_the_cells_gpu(legacy, gpus, conform, gpu_podman):
    cards = gpus("l4", "h100")
    gpu_podman.offer_gpus(*cards.uuids)
    legacy.before(
        "run_harness", "record({'action': 'look', 'cards': list(map(str, Path('/dev').glob('nvidia*')))})"
    )
    lab = legacy.lab() + gpu_podman.host_tools_keys()
    run = conform(*RESNET, "--gpu=h100", "--report-dir=a run", lab=lab, env=gpu_podman.env)

    assert run.cell["status"] == "pass", run.out
    assert legacy.calls("look")[0]["cards"] == ["/dev/nvidia1"]
    assert legacy.calls()[0]["cwd"] == "/work"
    assert run.report["run"]["hosts"][0]["implementations"]["nv"]["image"] == HOST_TOOLS
    assert gpu_podman.ours() == []


def test_a_running_container_needs_no_mount_for_the_report(new, h100, conform, gpu_podman):
    volumes = [*gpu_podman.host_tools_mounts(), f"{new.root}:/mlperf", new.scratch]
    options = {
        "environment": {"MLPERF_LOADGEN_LOGS_DIR": "/tmp/elsewhere"},
        "devices": ["/dev/null:/dev/nvidia0"],
    }
    with gpu_podman.users_container(*volumes, image=HOST_TOOLS, **options) as container:
        run = conform(*RESNET, lab=new.lab(container=container.name), env=gpu_podman.env)

    assert run.cell["status"] == "pass", run.out
    assert new.calls()[-1]["env"]["LOG_DIR"].startswith("/mlperf/build/")
