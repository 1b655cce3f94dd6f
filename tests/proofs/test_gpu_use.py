"""A GPU cell passes only if its own processes used its cards, or if NVML cannot tell and the cell says so."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import lab_entry

ON_THE_CPU = "gpus = []; time.sleep(0.3)"
UNKNOWN_SIZE = -1
needs_the_hosts_pids = pytest.mark.skipif(
    Path("/proc/self/ns/pid").stat().st_ino != 0xEFFFFFFC, reason="the tests run in a pid namespace"
)


@pytest.fixture
def neighbour(tmp_path):
    """`neighbour(name)` starts a process that is not the run's, and gives its pid."""
    started = []

    def start(name):
        started.append(subprocess.Popen([shutil.copy(shutil.which("sleep"), tmp_path / name), "600"]))
        return started[-1].pid

    yield start
    for process in started:
        process.kill()
        process.wait()


def gpu_proof(cell):
    return next(proof for proof in cell["stages"]["harness"]["proofs"] if proof["name"] == "gpu")


def assert_fell_back(result):
    assert (result.ret, result.cell["status"], result.cell["category"]) == (1, "error", "cpu-fallback")
    assert gpu_proof(result.cell)["status"] == "broken"


def test_a_sound_cell_has_every_proof(conform, gpus):
    gpus("h100")
    cell = conform(lab=lab_entry()).cell
    proofs = {p["name"]: p["status"] for stage in cell["stages"].values() for p in stage.get("proofs", ())}
    assert proofs == {"attempt": "held", "gpu": "held", "answers": "held"}
    assert (cell["status"], cell["unproven"]) == ("pass", [])


@pytest.mark.quick
def test_a_harness_on_the_cpu_is_an_error_although_its_build_used_the_card(conform, gpus):
    gpus("h100")
    result = conform(lab=lab_entry(build="use_gpus()", harness=ON_THE_CPU))
    assert_fell_back(result)
    assert "no process of this cell on GPU 0" in result.out


def test_a_detached_grandchild_counts(conform, gpus):
    gpus("h100")
    detach = "gpus = []\nif not os.fork():\n os.setsid(); os.fork() or use_gpus(); os._exit(0)\ntime.sleep(1)"
    assert gpu_proof(conform(lab=lab_entry(harness=detach)).cell)["status"] == "held"


def test_every_card_of_a_cell_must_be_used(conform, gpus):
    gpus("h100", "h100")
    assert conform(lab=lab_entry(gpu_count=2)).cell["status"] == "pass"
    result = conform(
        lab=lab_entry(gpu_count=2, harness="gpus = os.environ['CUDA_VISIBLE_DEVICES'].split(',')[:1]")
    )
    assert_fell_back(result)
    assert "on GPU 1, only on GPU 0" in result.cell["reason"]


def test_another_card_does_not_count(conform, gpus):
    uuids = gpus("h100", "l4").uuids
    assert_fell_back(conform("--gpu=h100", lab=lab_entry(harness=f"gpus = {uuids[1:]}")))


@needs_the_hosts_pids
def test_a_neighbour_on_a_shared_card_vouches_for_nothing(conform, gpus, neighbour):
    gpus("h100").set(0, holder_pid=neighbour("trainer"))
    assert conform("--share-gpu", lab=lab_entry()).cell["unproven"] == []
    assert_fell_back(conform("--share-gpu", lab=lab_entry(harness=f"set_gpu(used_mib=9000); {ON_THE_CPU}")))


@needs_the_hosts_pids
def test_nor_does_one_that_comes_during_the_run(conform, gpus, neighbour):
    gpus("h100")
    harness = f"set_gpu(holder_pid={neighbour('trainer')}); {ON_THE_CPU}"
    assert_fell_back(conform("--share-gpu", lab=lab_entry(harness=harness)))


@pytest.mark.parametrize(
    ("card", "harness", "why"),
    [
        ({"lists_no_processes": 1}, "", "does not list its processes"),
        ({"hides_processes": 1}, "set_gpu(used_mib=900); time.sleep(0.5); set_gpu(used_mib=0)", "900 MiB"),
        ({"hides_processes": 1}, "set_gpu(holder_pid=2**22 + 5)", "cannot be traced"),
    ],
)
def test_where_nvml_cannot_tell_the_cell_passes_and_every_report_says_so(conform, gpus, card, harness, why):
    gpus("h100").set(0, **card)
    result = conform(lab=lab_entry(harness=harness))
    assert (result.ret, result.cell["status"]) == (0, "pass")
    [lacking] = result.cell["unproven"]
    assert lacking.startswith("GPU use not proven: ")
    assert why in lacking
    assert "GPU use not proven" in result.out
    for name in ("matrix.md", "matrix.csv", "junit.xml", "index.html"):
        assert "GPU use not proven" in (result.run_dir / name).read_text()


def test_an_mps_server_neither_blocks_nor_fails_a_cell(conform, gpus, neighbour):
    gpus("h100").set(0, holder_pid=neighbour("nvidia-cuda-mps-server"), hides_processes=1)
    assert "MPS server" in conform("--gpu-wait=0", lab=lab_entry()).cell["unproven"][0]


def test_an_entry_can_opt_out(conform, gpus):
    gpus("h100")
    cell = conform(lab=lab_entry(harness=ON_THE_CPU, gpu_use="unchecked")).cell
    assert (cell["status"], cell["unproven"]) == (
        "pass",
        ['GPU use not proven: [impl.mine] has gpu_use = "unchecked".'],
    )


@pytest.mark.parametrize(
    ("names", "draws", "mib", "is_desktop"),
    [
        (["gnome-remote-desktop-daemon"], False, 260, True),
        (["gnome-remote-desktop-daemon"], True, UNKNOWN_SIZE, True),
        (["browser", "player"], True, 600, True),
        (["gnome-remote-desktop-daemon"], True, 9000, False),
        (["trainer"], False, 260, False),
        (["trainer"], True, UNKNOWN_SIZE, False),
        (["python3"], True, 260, False),
        (["worker1", "worker2", "worker3"], True, 900, False),
    ],
)
def test_a_desktop_is_a_warning_and_a_job_blocks_the_card(
    conform, gpus, neighbour, names, draws, mib, is_desktop
):
    pids = [str(neighbour(name)) for name in names]
    listed = " ".join(pids)
    gpus("rtx4090").set(0, holder_pid=listed, drawing_pid=listed if draws else "", process_mib=mib)
    result = conform("--gpu-wait=0", lab=lab_entry())
    if is_desktop:
        [said] = result.cell["warnings"]
        assert (result.cell["status"], result.cell["unproven"]) == ("pass", [])
        assert "GPU 0 also serves a desktop" in result.out
    else:
        said = result.cell["reason"]
        assert (result.cell["status"], result.cell["category"]) == ("error", "driver")
    assert all(f"(pid {pid})" in said for pid in pids)


def test_a_job_beside_a_desktop_blocks_the_card(conform, gpus, neighbour):
    desktop, job = neighbour("browser"), neighbour("trainer")
    gpus("rtx4090").set(0, holder_pid=f"{desktop} {job}", drawing_pid=desktop, process_mib=260)
    assert f"in use by trainer (pid {job})." in conform("--gpu-wait=0", lab=lab_entry()).cell["reason"]


@pytest.mark.parametrize("when", ["before", "during"])
def test_the_desktop_vouches_for_nothing(conform, gpus, neighbour, when):
    pid = neighbour("browser")
    desktop = {"process_mib": 260, "drawing_pid": pid, "holder_pid": pid}
    gpus("rtx4090").set(0, **desktop if when == "before" else {})
    assert_fell_back(conform(lab=lab_entry(harness=f"set_gpu(**{desktop}); {ON_THE_CPU}")))


def test_memory_that_the_desktop_takes_is_neither_a_sign_of_use_nor_a_leak(conform, gpus, neighbour):
    gpus("rtx4090").set(0, drawing_pid=neighbour("Xorg"), process_mib=200, used_mib=200)
    # In small steps, because the simulated card cannot change both figures at once.
    grow = "for mib in range(200, 600, 20): set_gpu(process_mib=mib, used_mib=mib); time.sleep(0.05)"
    result = conform(lab=lab_entry(harness=f"{grow}\n{ON_THE_CPU}"))
    assert_fell_back(result)
    assert result.cell["warnings"] == []


KEEPS_LOADED = """
import os, pathlib
from mlconform.implementations.command import CommandHarness as Kind

harness, runs = Kind.harness, []

def in_one_process(self, job):
    job.reuses_process = bool(runs)
    runs.append(job)
    return harness(self, job)

def stop(self):
    pathlib.Path(os.environ["SIMULATED_NVML"], "0", "holder_pid").unlink(missing_ok=True)

Kind.keeps_loaded, Kind.harness, Kind.stop = True, in_one_process, stop
"""


@pytest.mark.parametrize(
    ("card", "harness", "proofs"),
    [
        ({"hides_processes": 1}, "set_gpu(holder_pid=2**22 + 5)", ["unproven", "unproven"]),
        ({}, "gpus = gpus if 'Offline' in str(sys.argv) else []; time.sleep(0.3)", ["held", "broken"]),
    ],
)
def test_a_process_that_stays_keeps_its_doubt_and_not_its_proof(conform, gpus, card, harness, proofs):
    """In a container, NVML shows it under an id that is not ours, and only its arrival tells of it."""
    gpus("h100").set(0, **card)
    (conform.folder / "suites").mkdir()
    (conform.folder / "suites" / "conftest.py").write_text(KEEPS_LOADED)

    result = conform(lab=lab_entry(harness=harness, scenarios=["Offline", "Server"]))

    assert [gpu_proof(cell)["status"] for cell in result.cells] == proofs, result.out
