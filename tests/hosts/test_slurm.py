"""`mlconform lab` on a real Slurm, with real LoadGen in its jobs."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support import harness
from tests.support.processes import wait_for
from tests.support.suite import MLCONFORM, Started

HOSTS = """
[host.node-a]
gpus = ["h100"]
[host.desk]
node = "node-b"
gpus = ["RTX 4090"]
"""
# The first cell passes everywhere. On node-b the second hangs.
HANG_ON_B = (
    "os.environ['SLURMD_NODENAME'] == 'node-b' and model == 'bert' and (note('hang'), time.sleep(900))"
)


@pytest.fixture
def night(tmp_path, child_environment):
    """Starts `mlconform lab` on a lab file with this text and the test harness."""
    started = []

    def start(text, *arguments, folder="night", **entry):
        (tmp_path / "lab.toml").write_text(text + harness.lab_entry(build=None, **entry))
        argv = [*MLCONFORM, "lab", f"--report-dir={folder}", *arguments]
        started.append(
            Started(argv, tmp_path, child_environment(), tmp_path / "output.txt", tmp_path / folder)
        )
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.wait()


def statuses(result):
    return {(cell["host"], cell["gpu"], cell["model"]): cell["status"] for cell in result.cells}


def reasons(result, status):
    return {cell["host"]: cell["reason"] for cell in result.cells if cell["status"] == status}


def test_each_host_runs_on_its_own_gpu_and_the_results_are_merged(cluster, night, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    awkward = "100%j of it's $(touch x)"
    arguments = ["--", "-m", "resnet50 and offline", f"--engine-cache={awkward}-cache"]
    result = night(HOSTS, *arguments, folder=awkward, models=["resnet50", "bert"]).wait()

    assert result.ret == 0, result.out
    assert statuses(result) == {
        ("node-a", "h100", "resnet50"): "pass",
        ("desk", "rtx4090", "resnet50"): "pass",
    }
    assert all((result.run_dir / cell["stages"]["harness"]["log"]).is_file() for cell in result.cells)
    assert (result.run_dir / "index.html").is_file()
    assert (result.run_dir / "jobs" / "h100@node-a.out").is_file()
    assert "(rtx4090 on desk) has ended: 1 pass" in result.out
    assert not (tmp_path / "x").exists()
    monkeypatch.delenv("SQUEUE_PARTITION")
    asked = cluster.ask("squeue", "--noheader", "--states=all", "--sort=i", "--format=%b").split()
    assert [each.split(":")[-2] for each in asked] == ["h100", "nvidia_geforce_rtx_4090"]


def test_kinds_go_to_any_node_and_a_failure_is_a_regression(cluster, mlconform, tmp_path):
    fails_on_request = "os.path.exists('break') and os.environ['SLURMD_NODENAME'] == 'node-b' and sys.exit(3)"
    entry = harness.lab_entry(build=None, harness=fails_on_request)
    (tmp_path / "lab.toml").write_text('[slurm]\ngpus = ["h100", "rtx4090"]\n' + entry)
    first = mlconform("lab", "--json")
    assert first.ret == 0, first.out
    assert {(cell["host"], cell["gpu"]) for cell in first.json["cells"]} == {
        ("node-a", "h100"),
        ("node-b", "rtx4090"),
    }

    (tmp_path / "break").touch()
    second = mlconform("lab", "--gpu=rtx4090", "--baseline=reports/latest")
    latest = json.loads((tmp_path / "reports/latest/report.json").read_text())
    assert (second.ret, [cell["status"] for cell in latest["cells"]], latest["run"]["stopped"]) == (
        1,
        ["fail"],
        "",
    )
    assert "regressed" in second.stdout.lower()


def test_jobs_that_never_start_are_absent_with_their_reasons(cluster, night):
    cluster.cut_power("node-b")
    cluster.set_node("node-b", "DOWN")
    more = '[host.sold]\ngpus = ["l4"]\n[slurm]\ngpus = ["b200"]\nstart_timeout = 10\n'
    result = night(HOSTS + more).wait()

    assert result.ret == 1, result.out
    assert statuses(result) == {
        ("node-a", "h100", "resnet50"): "pass",
        ("desk", "rtx4090", "resnet50"): "absent",
        ("sold", "l4", "resnet50"): "absent",
        ("(any node)", "b200", "resnet50"): "absent",
    }
    why = reasons(result, "absent")
    assert "did not start within 10 s" in why["desk"]
    assert "refused by Slurm" in why["sold"]
    assert "refused by Slurm" in why["(any node)"]
    assert cluster.states()[:2] == ["COMPLETED", "CANCELLED"]


def test_a_node_that_dies_keeps_its_finished_cells(cluster, night, tmp_path):
    run = night(HOSTS, models=["resnet50", "bert"], harness=HANG_ON_B)
    wait_for(lambda: harness.events(tmp_path, "hang"), "the harness")
    cluster.cut_power("node-b")
    cluster.set_node("node-b", "DOWN")  # As the controller does by itself after SlurmdTimeout.
    result = run.wait()

    assert result.ret == 1, result.out
    assert statuses(result) == {
        ("node-a", "h100", "resnet50"): "pass",
        ("node-a", "h100", "bert"): "pass",
        ("desk", "rtx4090", "resnet50"): "pass",
        ("desk", "rtx4090", "bert"): "not-run",
    }
    assert "lost its node" in reasons(result, "not-run")["desk"]


def test_a_node_that_dies_unnoticed_is_given_up(cluster, night):
    cluster.cut_power("node-b")
    limits = "[slurm]\nstart_timeout = 5\nrun_timeout = 2\nstop_timeout = 1\n"
    result = night(HOSTS + limits, "--host=desk").wait()
    assert result.ret == 5, result.out
    assert "did not" in reasons(result, "absent")["desk"]
    assert not {"PENDING", "RUNNING"} & set(cluster.states())


def test_a_controller_that_dies_costs_no_result(cluster, night, tmp_path):
    wait_for_the_test = "note('waiting')\nwhile not os.path.exists('go'): time.sleep(0.1)"
    run = night('[host.node-a]\ngpus = ["cpu"]\n', folder="back\\slash %j", harness=wait_for_the_test)
    wait_for(lambda: harness.events(tmp_path, "waiting"), "the harness")
    cluster.cut_power("controller")
    (tmp_path / "go").touch()
    result = run.wait()
    assert (result.ret, statuses(result)) == (0, {("node-a", "cpu", "resnet50"): "pass"}), result.out
    assert "Slurm does not answer" in result.out
    assert (result.run_dir / "jobs" / "cpu@node-a.out").is_file()


def test_a_job_that_hangs_is_stopped(cluster, night):
    result = night(
        HOSTS + "[slurm]\nrun_timeout = 8\n", "--host=desk", models=["bert"], harness=HANG_ON_B
    ).wait()
    assert result.ret != 0
    assert result.cell["status"] in ("not-run", "absent")  # On a slow machine it has planned nothing yet.
    assert "did not finish within 8 s" in result.cell["reason"]
    assert "RUNNING" not in cluster.states()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_our_jobs_alone_and_still_reports(cluster, night, tmp_path, number):
    cluster.set_node("node-a", "DRAIN")
    subprocess.run(["sbatch", "--hold", "--wrap=true"], check=True, capture_output=True, cwd=tmp_path)
    run = night(HOSTS, models=["resnet50", "bert"], harness=HANG_ON_B)
    wait_for(lambda: harness.events(tmp_path, "hang"), "the harness")
    run.process.send_signal(number)
    result = run.wait()

    assert result.ret == 128 + number, result.out
    assert statuses(result) == {
        ("node-a", "h100", "resnet50"): "absent",
        ("node-a", "h100", "bert"): "absent",
        ("desk", "rtx4090", "resnet50"): "pass",
        ("desk", "rtx4090", "bert"): "not-run",
    }
    assert "interrupted" in reasons(result, "absent")["node-a"]
    assert cluster.states() == ["PENDING", "CANCELLED", "FAILED"]
    assert json.loads((result.run_dir / "jobs/rtx4090@desk/report.json").read_text())["run"]["finished"]


def test_jobs_outlive_a_killed_lab_and_can_be_merged_later(cluster, night, mlconform):
    run = night(HOSTS)
    wait_for(lambda: len(cluster.states()) == 2, "both submissions")
    run.process.kill()
    wait_for(lambda: cluster.states() == ["COMPLETED"] * 2, "both jobs to end")
    merged = mlconform("report", "night/jobs", "--out=merged", "--lab=lab.toml", "--check", "--json")
    assert (merged.ret, merged.json["totals"]) == (0, {"pass": 2}), merged.out


def test_a_job_that_fails_after_its_cells_passed_is_no_success(cluster, night, tmp_path):
    (tmp_path / "python").write_text(f'#!/bin/sh\n{sys.executable} "$@"\necho "error: no licence"\nexit 3\n')
    (tmp_path / "python").chmod(0o755)
    result = night(HOSTS + 'python = "python"\n', "--host=desk").wait()
    assert (result.ret, result.cell["status"]) == (1, "pass")
    assert result.report["run"]["stopped"].endswith("none of its cells did: error: no licence")


def test_a_job_that_cannot_run_the_suite_says_why(cluster, night):
    result = night(HOSTS + 'python = "/opt/none/python"\n', "--", "-m", "resnet5").wait()
    assert result.ret == 5, result.out
    why = reasons(result, "absent")
    assert "resnet50" in why["node-a"]
    assert "/opt/none/python: not found" in why["desk"]


def test_a_dry_run_submits_and_writes_nothing(cluster, mlconform, tmp_path):
    settings = (
        '[slurm]\naccount = "perf"\ngpu_count = 2\ngres = {h100 = "hopper"}\nsbatch_options = ["--mem=64G"]\n'
    )
    (tmp_path / "lab.toml").write_text(HOSTS + 'gpu_count = 8\npartition = "desks"\n' + settings)
    first, second = mlconform("lab", "--dry-run", "--json", "--", "-k", "a or b").json["jobs"]
    assert {"--gres=gpu:hopper:2", "--nodelist=node-a", "--account=perf", "--mem=64G"} < set(
        first["sbatch"].split()
    )
    assert {"--gres=gpu:nvidia_geforce_rtx_4090:8", "--partition=desks"} < set(second["sbatch"].split())
    assert second["command"].endswith(f"--lab={tmp_path}/lab.toml --host-name=desk -k 'a or b'")
    assert (cluster.states(), (tmp_path / "reports").exists()) == ([], False)


@pytest.mark.parametrize("installed", [True, False])
def test_a_dry_run_needs_no_controller(cluster, mlconform, tmp_path, installed):
    cluster.cut_power("controller")
    (tmp_path / "lab.toml").write_text(HOSTS)
    result = mlconform("lab", "--dry-run", "--json", env={} if installed else {"PATH": ""})
    assert (result.ret, "Slurm does not answer" in result.stderr) == (0, True)
    assert "--gres=gpu:h100:1" in result.json["jobs"][0]["sbatch"]


@pytest.mark.parametrize("with_its_plan", [True, False], ids=["as it is", "as the first release left it"])
def test_resuming_runs_only_what_is_left(cluster, night, mlconform, tmp_path, with_its_plan):
    cluster.set_node("node-a", "DRAIN")
    hangs_once = HANG_ON_B.replace("(note", "first_time() and (note")
    chosen = ["--", "-m", "not gptj"]
    run = night(HOSTS, *chosen, models=["resnet50", "bert", "gptj"], harness=hangs_once)
    wait_for(lambda: harness.events(tmp_path, "hang"), "the harness")
    assert "Slurm still has jobs of that night" in mlconform("lab", "--resume=night").stderr
    run.process.terminate()
    assert set(statuses(run.wait()).values()) == {"absent", "pass", "not-run"}

    cluster.set_node("node-a", "RESUME")
    if not with_its_plan:
        (tmp_path / "night/jobs/night.json").unlink()
    result = mlconform("lab", "--resume=night", "--json", *([] if with_its_plan else chosen))
    assert (result.ret, [cell["status"] for cell in result.json["cells"]]) == (0, ["pass"] * 4), result.out
    assert len(harness.events(tmp_path, "end")) == 4
    assert (mlconform("lab", "--resume=night").ret, len(cluster.states())) == (0, 4)


def test_resuming_needs_a_night(mlconform):
    assert "is not a night of `mlconform lab`" in mlconform("lab", "--resume=.").stderr
