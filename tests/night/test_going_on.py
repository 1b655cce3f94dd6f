"""--resume, --rerun-failed and rerun commands must not turn a problem into a pass by looking elsewhere."""

import shlex

from tests.support.harness import events, lab_entry
from tests.support.processes import assert_none_left_in, wait_for

FAILS_UNTIL_MENDED = "assert Path('mended').exists()"


def test_a_failure_whose_gpu_has_gone_stays_in_the_rerun(conform, gpus, tmp_path):
    cards = gpus("h100", "l4")
    first = conform(lab=lab_entry(harness=FAILS_UNTIL_MENDED))
    (tmp_path / "mended").touch()
    cards.set("", count=1)
    second = conform(f"--rerun-failed={first.run_dir}")
    assert (second.ret, [cell["status"] for cell in second.cells]) == (1, ["pass", "absent"])
    cards.set("", count=2)
    assert conform(f"--resume={second.run_dir}").ret == 0


def test_a_failure_is_rerun_on_the_card_that_had_it(conform, mlconform, gpus):
    cards = gpus("h100", "h100")
    cards.set(0, holder_pid=1)
    bad_card = f"assert os.environ['CUDA_VISIBLE_DEVICES'] != '{cards.uuids[1]}'"
    first = conform(lab=lab_entry(harness=bad_card))
    cards.set(0, holder_pid=0)
    assert mlconform(*shlex.split(first.cell["rerun"])[1:]).ret == 1
    again = f"--rerun-failed={first.run_dir}"
    assert conform(again).cell["status"] == "fail"
    assert conform(again, env={"CUDA_VISIBLE_DEVICES": "0"}).cell["status"] == "absent"


def test_the_rerun_command_of_a_missing_driver_does_not_ask_for_the_cpu(conform, mlconform):
    result = conform("-m", "resnet50 and offline", "--impl=nvidia")
    assert (result.cell["status"], result.cell["category"]) == ("error", "driver")
    assert mlconform(*shlex.split(result.cell["rerun"])[1:]).ret == 1


def test_a_resumed_run_keeps_its_baseline_and_says_what_changed_under_it(conform, gpus):
    cards = gpus("h100")
    base = conform(lab=lab_entry())
    lab = lab_entry(gpu_count=4) + lab_entry("other")
    night = conform(f"--baseline={base.run_dir}", "--time-budget=0.01", lab=lab)
    cards.set("", driver="590.1")
    resumed = conform(f"--resume={night.run_dir}")
    assert (resumed.ret, "1 regressed" in resumed.out) == (1, True)
    assert "had driver 580.65.06, not 590.1" in resumed.report["run"]["warnings"][0]


def test_a_resumed_cell_keeps_its_failed_attempts(conform, tmp_path):
    run = conform.start("--retries=1", lab=lab_entry(harness="assert not first_time(); time.sleep(300)"))
    wait_for(lambda: len(events(tmp_path, "start")) == 2, "the retry")
    run.process.terminate()
    run.wait()
    cell = conform(f"--resume={run.run_dir}", lab=lab_entry()).cell
    assert (cell["status"], cell["flaky"], len(cell["attempts"])) == ("pass", True, 1)


def test_recovery_masks_what_a_killed_stage_had_written(conform, mlconform, tmp_path):
    dump = "(log_dir / 'env.txt').write_text(repr(os.environ)); note('dumped'); time.sleep(300)"
    run = conform.start(lab=lab_entry(harness=dump), env={"HF_TOKEN": "unremarkableword"})
    wait_for(lambda: events(tmp_path, "dumped"), "the dump")
    run.process.kill()
    assert_none_left_in(tmp_path)
    mlconform("report", run.run_dir, f"--out={run.run_dir}")
    [dumped] = run.run_dir.rglob("env.txt")
    assert "'HF_TOKEN': '***'" in dumped.read_text()


def test_a_small_run_by_day_hides_no_regression_from_the_next_night(mlconform, tmp_path):
    (tmp_path / "lab.toml").write_text(lab_entry(scenarios=["Offline", "Server"], harness=FAILS_UNTIL_MENDED))
    (tmp_path / "mended").touch()
    assert [mlconform("run", *choice).ret for choice in ([], ["-m", "offline"])] == [0, 0]
    (tmp_path / "mended").unlink()
    assert "2 regressed" in mlconform("run", "--baseline=reports").out


def test_resuming_only_some_stages_leaves_the_others_to_run(conform):
    first = conform("--time-budget=0.001", lab=lab_entry())
    resume = (f"--resume={first.run_dir}", "--time-budget=1h")
    some = conform(*resume, "-m", "preflight")
    assert (some.ret, some.cell["status"], some.cell["deselected"]) == (1, "not-run", [])
    rest = conform(*resume)
    assert (rest.ret, list(rest.cell["stages"])) == (0, ["preflight", "build", "harness", "answers"])


def test_a_resumed_failure_is_newer_than_a_pass_from_before_it_resumed(conform, mlconform, tmp_path):
    cut_short = conform("--time-budget=0.001", lab=lab_entry(harness="assert not Path('broken').exists()"))
    passed = conform()
    (tmp_path / "broken").touch()
    assert conform(f"--resume={cut_short.run_dir}", "--time-budget=1h").ret == 1
    merged = mlconform("report", cut_short.run_dir, passed.run_dir, "--out=merged", "--check", "--json")
    assert (merged.ret, merged.json["totals"]) == (1, {"fail": 1})


def test_a_rerun_says_when_the_gpu_had_no_name(conform, gpus):
    cards = gpus("h100")
    cards.set("", init_error=18)
    first = conform(lab=lab_entry())
    cards.set("", init_error=0)
    again = conform(f"--rerun-failed={first.run_dir}")
    assert again.ret != 0
    assert "Start a new run" in again.cell["reason"]
