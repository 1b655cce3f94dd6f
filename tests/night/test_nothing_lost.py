import json
import random
import signal
import subprocess
import time

import psutil
import pytest

from mlconform.journal import Journal
from tests.support.harness import events, lab_entry
from tests.support.processes import assert_none_left_in, wait_for
from tests.support.rigs import require_root, unavailable

# Server hangs, with a detached child, until the file `go` exists.
STALLS = (
    "if scenario == 'Server' and not Path('go').exists(): os.system('setsid sleep 300 &'); time.sleep(300)"
)
STALLING_LAB = lab_entry(scenarios=["Offline", "Server", "SingleStream"], harness=STALLS)
KILLS = 50


def start_and_stall(conform, *arguments):
    run = conform.start("--queries=3", *arguments, lab=STALLING_LAB)
    wait_for(lambda: len(events(conform.folder, "start")) == 2, "the second cell")
    return run


def statuses(cells):
    return [cell["status"] for cell in cells]


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_run_with_a_full_report(conform, tmp_path, number, workers):
    run = start_and_stall(conform, workers)
    for _ in range(2):  # An impatient operator.
        run.process.send_signal(number)
    result = run.wait()
    assert (result.ret, statuses(result.cells)) == (2, ["pass", "not-run", "not-run"])
    assert number.name in result.report["run"]["stopped"]
    assert (result.run_dir / "index.html").exists()
    assert_none_left_in(tmp_path)


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_killed_run_is_recovered_and_then_resumed(conform, mlconform, gpus, tmp_path, workers):
    gpus("h100")
    run = start_and_stall(conform, workers)
    run.process.kill()
    assert_none_left_in(tmp_path)

    mlconform("report", run.run_dir, "--out=recovered")
    recovered = json.loads((tmp_path / "recovered/report.json").read_text())
    assert statuses(recovered["cells"]) == ["pass", "not-run", "not-run"]

    (tmp_path / "go").touch()
    resumed = conform(f"--resume={run.run_dir}", workers)
    assert (resumed.ret, statuses(resumed.cells)) == (0, ["pass"] * 3)
    assert [event["argv"][1] for event in events(tmp_path, "end")] == ["Offline", "Server", "SingleStream"]
    assert len(events(tmp_path, "build")) == 1
    assert {cell["loadgen"]["queries"] for cell in resumed.cells} == {3}

    again = conform(f"--resume={run.run_dir}", workers)
    assert (again.ret, statuses(again.cells), len(events(tmp_path, "end"))) == (0, ["pass"] * 3, 3)


def test_a_live_run_cannot_be_resumed_or_written_over(conform):
    run = start_and_stall(conform)
    for flag in ("resume", "report-dir"):
        result = conform(f"--{flag}={run.run_dir}")
        assert (result.ret, "Another run is writing" in result.out) == (4, True)


def test_fifty_kills_at_random_moments_lose_no_finished_cell_and_leave_no_process(conform, gpus, tmp_path):
    gpus("h100", "h100")
    chance = random.Random(0)
    lab = lab_entry(
        models=["resnet50", "retinanet"], scenarios=None, harness="os.system('setsid sleep 300 &')"
    )
    for kill in range(KILLS):
        run = conform.start("-v", "--rebuild", "-nauto" if kill % 5 == 0 else "-n0", lab=lab)
        journal = Journal(run.run_dir)
        wait_for(lambda path=journal.path: path.exists() and path.stat().st_size, "the plan")
        time.sleep(chance.uniform(0, 0.8))
        run.process.kill()
        printed = run.wait().out.splitlines()
        assert_none_left_in(tmp_path)

        cells = journal.replay().cells
        assert len(cells) == 8
        for cell in cells:
            if any(f"test_harness[{cell.id}]" in line and "PASSED" in line for line in printed):
                assert cell.stages["harness"].status == "pass"
            if any(f"test_answers[{cell.id}]" in line and "PASSED" in line for line in printed):
                assert cell.status == "pass"
            assert cell.status == "not-run" or (cell.status == "pass" and cell.loadgen.queries == 8)
    assert conform().ret == 0  # No lease, lock or half-built engine is left to spoil the next run.


def test_a_crashed_worker_costs_one_cell(conform, tmp_path):
    run = start_and_stall(conform, "-n1")
    [worker] = psutil.Process(run.process.pid).children()
    worker.kill()
    result = run.wait()
    assert (result.ret, statuses(result.cells)) == (1, ["pass", "error", "pass"])
    assert result.cells[1]["stages"]["harness"]["status"] == "error"
    assert_none_left_in(tmp_path)


def test_cells_queued_behind_a_crash_are_not_run_when_no_worker_may_restart(conform):
    run = start_and_stall(conform, "-n1", "--max-worker-restart=0")
    psutil.Process(run.process.pid).children()[0].kill()
    assert statuses(run.wait().cells) == ["pass", "error", "not-run"]


@pytest.fixture
def small_disk(tmp_path):
    require_root()
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk]).returncode:
        unavailable("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_gives_a_clear_error_and_damages_no_earlier_run(conform, small_disk):
    earlier = conform("--report-dir=disk/earlier", lab=lab_entry())
    before = {path: path.read_bytes() for path in earlier.run_dir.rglob("*") if path.is_file()}
    fill = "if scenario == 'Server': os.system('cat /dev/zero > disk/filler'); print('x' * 50_000)"
    full = conform(
        "--report-dir=disk/full", "--ignore-preflight", lab=lab_entry(scenarios=None, harness=fill)
    )
    assert (full.ret, full.cells[0]["status"], full.cells[1]["category"]) == (1, "pass", "disk-space")
    assert "pass" not in statuses(full.cells)[1:]

    subprocess.run(f"cat /dev/zero >> {small_disk}/filler", shell=True, capture_output=True)
    refused = conform("--report-dir=disk/next")
    assert refused.ret != 0
    assert "No space left on device" in refused.out
    assert "Traceback" not in full.out + refused.out
    assert {path: path.read_bytes() for path in before} == before


def test_a_time_budget_stops_starting_cells(conform, tmp_path):
    lab = lab_entry(scenarios=None, harness="time.sleep(8 * first_time())")
    result = conform("--time-budget=12s", lab=lab)
    assert (result.ret, statuses(result.cells)) == (1, ["pass", *["not-run"] * 3])
    assert "time budget" in result.cells[1]["reason"]
    assert conform(f"--resume={result.run_dir}").ret == 0


def test_rerunning_the_failures_reuses_their_engines(conform, tmp_path):
    first = conform("--rebuild", lab=lab_entry(scenarios=None, harness="assert not first_time()"))
    second = conform(f"--rerun-failed={first.run_dir}")
    assert (second.ret, second.statuses) == (0, {"mine-resnet50-Offline-cpu": "pass"})
    assert len(events(tmp_path, "build")) == 1


@pytest.mark.parametrize("stage", ["build", "harness"])
def test_a_pass_on_a_retry_is_flaky_and_keeps_every_attempt(conform, stage):
    result = conform("--retries=2", lab=lab_entry(**{stage: "assert not first_time(), 'hiccup'"}))
    [attempt] = result.cell["attempts"]
    assert (result.ret, result.cell["flaky"], attempt["stage"]) == (0, True, stage)
    assert "AssertionError: hiccup" in (result.run_dir / attempt["result"]["log"]).read_text()
    assert "hiccup" not in result.log(stage)


def test_retries_run_out(conform):
    result = conform("--retries=2", lab=lab_entry(harness="sys.exit(1)"))
    assert (result.cell["status"], result.cell["flaky"], len(result.cell["attempts"])) == ("fail", False, 2)


@pytest.mark.parametrize("stage", ["build", "harness"])
def test_fit_batch_halves_until_the_cell_passes(conform, stage):
    too_big = "if batch > 8: sys.exit('RuntimeError: CUDA out of memory. Tried to allocate 9.00 GiB')"
    lab = lab_entry(scenarios=["Offline", "Server"], batch_size=32, **{stage: too_big})
    assert conform(lab=lab).cells[0]["category"] == "gpu-memory"
    for cell in conform("--fit-batch").cells:
        assert (cell["status"], cell["batch_size"], cell["flaky"]) == ("pass", 8, False)
        assert [attempt["batch_size"] for attempt in cell["attempts"]] == [32, 16]


def test_fit_batch_gives_up_at_one(conform):
    never = "sys.exit('RuntimeError: CUDA out of memory. Tried to allocate 9.00 GiB')"
    cell = conform("--fit-batch", lab=lab_entry(batch_size=3, harness=never)).cell
    assert (cell["status"], cell["batch_size"]) == ("fail", 1)
