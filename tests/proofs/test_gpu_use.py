"""A GPU cell passes only if its own processes used its cards, or if NVML cannot tell and the cell says so."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.harness import lab_entry

ON_THE_CPU = "gpus = []; time.sleep(0.3)"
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
    ("name", "mib", "status"),
    [
        ("gnome-remote-desktop-daemon", 260, "pass"),
        ("gnome-remote-desktop-daemon", 9000, "error"),
        ("trainer", 260, "error"),
    ],
)
def test_only_a_small_process_of_the_desktop_leaves_the_card_free(
    conform, gpus, neighbour, name, mib, status
):
    gpus("rtx4090").set(0, holder_pid=neighbour(name), process_mib=mib)
    assert conform("--gpu-wait=0", lab=lab_entry()).cell["status"] == status


def test_the_desktop_vouches_for_nothing(conform, gpus, neighbour):
    gpus("rtx4090").set(0, holder_pid=neighbour("gnome-remote-desktop-daemon"), process_mib=260)
    assert_fell_back(conform(lab=lab_entry(harness=ON_THE_CPU)))
