"""Nothing passes that did not run, and every failure has its status, cause and rerun command."""

import json
import os
import shlex
import shutil
import sys

import pytest

from tests.support.harness import events, lab_entry
from tests.support.processes import working_in


@pytest.mark.quick
def test_a_sound_harness_passes_every_scenario_with_one_build(conform, tmp_path):
    result = conform("--queries=3", lab=lab_entry(models=["resnet50", "llama2-70b"], scenarios=None))
    assert result.ret == 0, result.out
    assert [cell["status"] for cell in result.cells] == ["pass"] * 7
    assert [event["argv"][0] for event in events(tmp_path, "build")] == ["resnet50", "llama2-70b"]
    for cell in result.cells:
        assert cell["loadgen"]["queries"] == 3
        assert (result.run_dir / cell["loadgen_dir"] / "mlperf_log_detail.txt").stat().st_size
        assert ("short" in cell["reason"]) == (cell["scenario"] != "Offline")
    interactive = (result.run_dir / result.cells[-1]["loadgen_dir"] / "mlperf_log_detail.txt").read_text()
    assert '"requested_server_ttft_latency", "value": 450000000' in interactive


@pytest.mark.parametrize(
    ("behaviour", "status", "category"),
    [
        ("sys.exit(0)", "fail", "invalid-run"),
        ("issue = lambda samples: os._exit(0)", "fail", "invalid-run"),
        ("issue = lambda samples: answer(samples[:1] + samples)", "fail", "invalid-run"),
        ("settings.min_query_count = 2", "fail", "invalid-run"),
        ("import atexit; atexit.register(os._exit, 7)", "fail", "unknown"),
        ("raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')", "fail", "gpu-memory"),
        ("open('/models/weights.onnx')", "error", "missing-artifact"),
        ("import tensorrt_llm", "error", "dependency"),
    ],
)
def test_a_bad_harness_never_passes(conform, behaviour, status, category):
    result = conform(lab=lab_entry(harness=behaviour))
    assert (result.ret, result.cell["status"], result.cell["category"]) == (1, status, category)
    assert result.cell["stages"]["harness"]["status"] == status
    assert result.cell["fix"]


@pytest.mark.quick
def test_logs_copied_from_an_earlier_run_do_not_pass(conform, tmp_path):
    first = conform(lab=lab_entry())
    old = shutil.copytree(first.run_dir / first.cell["loadgen_dir"], tmp_path / "old")
    copy = f"import shutil; shutil.copytree('{old}', log_dir, dirs_exist_ok=True); sys.exit(0)"
    result = conform(lab=lab_entry(build="time.sleep(1.1)", harness=copy))
    assert result.cell["status"] == "fail"
    assert "before this stage began" in result.cell["reason"]


def test_a_harness_that_hangs_is_stopped_with_its_children_and_the_run_goes_on(conform, tmp_path):
    hang = "os.system('setsid sleep 300 &'); issue = lambda samples: None"
    result = conform(lab=lab_entry("hangs", harness=hang, run_timeout=2) + lab_entry("sound"))
    assert [(cell["status"], cell["category"]) for cell in result.cells] == [
        ("fail", "timeout"),
        ("pass", "none"),
    ]
    assert working_in(tmp_path) == []


def test_a_hang_after_running_out_of_memory_is_put_down_to_memory(conform):
    hang = "issue = lambda samples: print('RuntimeError: CUDA out of memory. Tried to allocate 3.78 GiB')"
    assert conform(lab=lab_entry(harness=hang, run_timeout=5)).cell["category"] == "gpu-memory"


def test_pytest_timeout_is_a_backstop_that_still_gives_a_report(conform, tmp_path):
    result = conform("--timeout=4", lab=lab_entry(build=None, harness="time.sleep(300)"))
    assert (result.ret, result.cell["status"], result.cell["category"]) == (1, "fail", "timeout")
    assert working_in(tmp_path) == []


@pytest.mark.parametrize("build", ["sys.exit(0)", "(engine_dir / 'empty').touch(); sys.exit(0)"])
def test_a_build_that_leaves_no_engine_fails(conform, tmp_path, build):
    result = conform(lab=lab_entry(build=build))
    assert (result.ret, result.cell["stages"]["build"]["status"]) == (1, "fail")
    assert result.cell["stages"]["harness"]["status"] == "not-run"
    assert events(tmp_path, "start") == []


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_failed_build_is_reported_once_and_the_other_cells_point_at_it(conform, tmp_path, workers):
    result = conform(workers, lab=lab_entry(scenarios=None, build="sys.exit('no good')"))
    assert [cell["status"] for cell in result.cells] == ["fail"] * 4
    [root] = [cell for cell in result.cells if "shared_with" not in cell["stages"]["build"]]
    assert all(root["id"] in cell["reason"] for cell in result.cells if cell != root)
    assert len(events(tmp_path, "build")) == 1
    assert result.out.count("rerun ") == 1
    assert "1 failed" in result.out


def test_the_rerun_command_runs_just_that_cell_in_the_same_way(conform, mlconform, tmp_path):
    fails = "assert scenario != 'Server'"
    result = conform("--queries=3", lab=lab_entry(scenarios=None, harness=fails) + lab_entry("other"))
    [rerun] = [cell["rerun"] for cell in result.cells if cell["status"] == "fail"]
    assert rerun in result.out
    assert "--queries=3" in rerun
    again = mlconform(*shlex.split(rerun)[1:])
    assert again.ret == 1
    assert [path.name for path in (tmp_path / "reports/latest/logs").iterdir()] == [
        "mine-resnet50-Server-cpu"
    ]


def test_preflight_stops_a_cell_before_its_build(conform, tmp_path):
    (tmp_path / "weights.safetensors").write_text("<html>404 Not Found</html>")
    stopped = conform(lab=lab_entry(artifacts=["weights.safetensors"]))
    assert (stopped.cell["status"], stopped.cell["category"]) == ("error", "corrupt-artifact")
    assert events(tmp_path) == []
    overridden = conform("--ignore-preflight")
    assert overridden.cell["status"] == "pass"
    assert "weights.safetensors" in overridden.cell["warnings"][0]


def test_a_missed_bound_is_shown_and_fails_only_under_strict_latency(conform):
    slow_once = "issue = lambda samples: (time.sleep(0.05 * first_time(str(os.getpid()))), answer(samples))"
    lenient = conform(lab=lab_entry(scenarios=["Server"], harness=slow_once))
    assert (lenient.ret, lenient.cell["loadgen"]["latency_bound_missed"]) == (0, True)
    strict = conform("--strict-latency")
    assert (strict.ret, strict.cell["category"], strict.cell["loadgen"]["queries"]) == (1, "invalid-run", 459)


@pytest.mark.quick
def test_no_secret_reaches_the_run_folder_or_the_terminal(conform):
    leak = "v = os.environ['LAB_TOKEN']; (log_dir / 'stdout.txt').write_text(v); sys.exit(f'Error {v}')"
    result = conform(lab=lab_entry(harness=leak), env={"LAB_TOKEN": "unremarkableword"})
    assert "Error ***" in result.log("harness")
    files = [path.read_bytes() for path in result.run_dir.rglob("*") if path.is_file()]
    assert b"unremarkableword" not in b"".join([*files, result.out.encode()])


def test_arguments_reach_the_harness_as_they_are(conform, tmp_path):
    show = "import sys; print(sys.argv[1:4])"
    run = [sys.executable, "-c", show, "$(touch x); ${HOME}", "{{model}}", "{model}:{queries}", "{log_dir}"]
    result = conform(lab=f'[impl.mine]\nkind = "command"\nmodels = ["whisper"]\nrun = {run!r}')
    assert "['$(touch x); ${HOME}', '{model}', 'whisper:8']" in result.log("harness")
    assert not (tmp_path / "x").exists()


def test_another_package_can_add_a_kind_but_cannot_pass_without_evidence(conform, tmp_path):
    site = tmp_path / "site"
    (site / "extra-1.dist-info").mkdir(parents=True)
    (site / "extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    (site / "extra-1.dist-info/entry_points.txt").write_text(
        "[mlconform.implementations]\nidle = extra:Idle\n"
    )
    (tmp_path / "old.plan").write_text("yesterday's engine")
    (site / "extra.py").write_text("""
import msgspec
from mlconform.implementations.protocol import Implementation

class Idle(Implementation):
    kind = "idle"
    settings_type = msgspec.defstruct("Settings", [])
    def offers(self): return {"bert": ["Offline"], "gptj": ["Offline"], "sdxl": ["Offline"]}
    def stages(self, cell): return ["build", "harness"] if cell.model == "gptj" else ["harness"]
    def build(self, job): return [self.folder / "old.plan"]
    def harness(self, job): return job.work_dir if job.cell.model == "bert" else 1 / 0
""")
    bert, gptj, sdxl = conform("--impl=idle", env={"PYTHONPATH": str(site)}).cells
    assert (bert["status"], "left no LoadGen logs" in bert["reason"]) == ("fail", True)
    assert (gptj["status"], "old.plan is older than it" in gptj["reason"]) == ("fail", True)
    assert (sdxl["status"], "ZeroDivisionError" in sdxl["reason"]) == ("error", True)


def test_every_card_that_is_named_is_tested(conform, gpus):
    bad_card = f"assert os.environ['CUDA_VISIBLE_DEVICES'] != '{gpus('h100', 'h100').uuids[1]}'"
    result = conform("--gpu=0,1", lab=lab_entry(harness=bad_card))
    assert (result.ret, [cell["status"] for cell in result.cells]) == (1, ["pass", "fail"])


def test_a_forced_pass_says_what_it_lacked(conform, gpus):
    gpus("h100")
    result = conform("--force", lab=lab_entry(gpu_count=2))
    assert result.cell["status"] == "pass"
    assert any("--force" in warning and "2 GPUs" in warning for warning in result.cell["warnings"])


@pytest.mark.parametrize(("beside", "status"), [("", "fail"), ('; echo new > "$0/engine"', "pass")])
def test_a_link_to_an_old_file_is_no_fresh_engine(conform, tmp_path, beside, status):
    (tmp_path / "old").write_text("engine")
    os.utime(tmp_path / "old", (0, 0))
    build = json.dumps(["sh", "-c", f'ln -s "$PWD/old" "$0/link"{beside}', "{engine_dir}"])
    assert conform(lab=f"{lab_entry(build=None)}build = {build}").cell["stages"]["build"]["status"] == status


@pytest.mark.parametrize(
    ("line", "status", "category"),
    [
        ("[E] Cuda Runtime (an illegal memory access was encountered)", "fail", "unknown"),
        (
            "Cuda failure: no kernel image is available for execution on the device",
            "fail",
            "unsupported-arch",
        ),
        ("[W] Skipping tactic 3: no kernel image is available for execution on the device", "pass", "none"),
    ],
)
def test_answers_from_a_failed_kernel_do_not_pass(conform, line, status, category):
    cell = conform(lab=lab_entry(harness=f"print({line!r})")).cell
    assert (cell["status"], cell["category"]) == (status, category)


def test_a_bad_exit_is_not_blamed_on_the_invalid_of_a_short_run(conform):
    cell = conform(lab=lab_entry(harness="print('Result is : INVALID'); sys.exit(3)")).cell
    assert (cell["status"], cell["category"]) == ("fail", "unknown")
    assert "status 3" in cell["reason"]


def test_a_kind_listed_twice_is_not_taken_in_silence_for_two_cards(conform, gpus):
    gpus("h100")
    result = conform("--host-name=a", lab=f'{lab_entry()}[host.a]\ngpus = ["h100", "H100"]')
    assert ["does not count cards" in warning for warning in result.report["run"]["warnings"]] == [True]


@pytest.mark.parametrize("flag", ["--weights=bert=/models/bert", "--precision=bf16", "--engine=aoti"])
def test_a_flag_for_the_builtin_kind_is_not_ignored_in_silence(conform, flag):
    [warning] = conform(flag, lab=lab_entry()).report["run"]["warnings"]
    assert warning.startswith(f"{flag.partition('=')[0]}: meant for the builtin kind")


def test_a_mistyped_size_of_a_gpu_is_answered_with_the_same_chip(conform):
    result = conform("--gpu=a100-48gb", lab=lab_entry())
    assert "Choose one of: a100" in result.out
