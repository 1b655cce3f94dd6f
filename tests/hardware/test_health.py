"""Faults are injected into the simulated card by the harness, in mid-run."""

import os

import pytest

from tests.support.harness import events, lab_entry
from tests.support.processes import wait_for


def test_the_peaks_of_a_cell_are_recorded(conform, gpus):
    gpus("h100").set(0, milliwatts=70_000, celsius=30, throttle=1)
    work = "set_gpu(used_mib=9000, milliwatts=650_000, celsius=81, throttle=0x24); time.sleep(2); "
    result = conform(lab=lab_entry(harness=work + "set_gpu(used_mib=0, milliwatts=1, celsius=1, throttle=0)"))
    [peaks] = result.cell["telemetry"]
    del peaks["uuid"]
    assert peaks == {
        "peak_memory_mib": 9000,
        "peak_power_watts": 650.0,
        "peak_temperature_celsius": 81,
        "throttling": ["power cap", "thermal (software)"],
    }
    assert result.cell["warnings"] == []


def test_unsupported_queries_are_left_out(conform, gpus):
    gpus("h100")
    result = conform(lab=lab_entry())
    assert (result.ret, set(result.cell["telemetry"][0])) == (0, {"uuid", "peak_memory_mib"})


def test_a_card_that_another_process_holds_is_an_error_that_names_it(conform, gpus, tmp_path):
    gpus("h100").set(0, holder_pid=os.getpid())
    result = conform("--gpu-wait=0.5", lab=lab_entry())
    assert (result.ret, result.cell["status"]) == (1, "error")
    assert f"(pid {os.getpid()})" in result.cell["reason"]
    assert events(tmp_path) == []
    assert conform("--share-gpu").cell["status"] == "pass"


def test_a_cell_waits_for_the_other_process_to_leave(conform, gpus, tmp_path):
    cards = gpus("h100")
    cards.set(0, holder_pid=os.getpid())
    run = conform.start("--gpu-wait=300", "--heartbeat=0.2", lab=lab_entry())
    wait_for(lambda: "waiting for a free GPU" in (tmp_path / "output-1.txt").read_text(), "the wait")
    cards.set(0, holder_pid=0)
    assert run.wait().cell["status"] == "pass"


def test_a_free_card_is_taken_in_place_of_a_busy_twin(conform, gpus):
    cards = gpus("h100", "h100")
    cards.set(0, holder_pid=os.getpid())
    assert conform(lab=lab_entry()).cell["gpu_uuids"] == [cards.uuids[1]]


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("set_gpu(ecc_uncorrected=5)", "error", "had 2 uncorrected ECC error"),
        ("set_gpu(xid=79)", "error", "Xid 79"),
        ("set_gpu(xid=31)", "error", "Xid 31"),
        ("set_gpu(xid=48); sys.exit(1)", "error", "Xid 48"),
        ("set_gpu(xid=31); sys.exit(1)", "fail", "Xid 31"),
        ("set_gpu(ecc_corrected=4)", "pass", "corrected 1 ECC error"),
        ("set_gpu(used_mib=3000)", "pass", "leaked 3000 MiB"),
    ],
)
def test_faults_of_the_card_are_reported(conform, gpus, fault, status, words):
    gpus("h100").set(0, ecc_corrected=3, ecc_uncorrected=3)
    result = conform(lab=lab_entry(harness=fault))
    assert result.cell["status"] == status
    assert words in str(result.cell)


@pytest.mark.parametrize("workers", ["-n0", "-nauto"])
def test_a_lost_gpu_gives_its_cells_one_cause_and_the_other_goes_on(conform, gpus, workers):
    cards = gpus("h100", "l4")
    fall_off = (
        f"os.environ['CUDA_VISIBLE_DEVICES'] == '{cards.uuids[0]}' and (set_gpu(lost=1), time.sleep(900))"
    )
    result = conform(workers, lab=lab_entry(scenarios=None, harness=fall_off))
    outcomes = {(cell["gpu"], cell["status"], cell["category"]) for cell in result.cells}
    assert outcomes == {("h100", "error", "driver"), ("l4", "pass", "none")}
    assert len({cell["reason"] for cell in result.cells if cell["gpu"] == "h100"}) == 1


def test_a_retry_does_not_bury_a_fault_of_the_card(conform, gpus):
    gpus("h100")
    result = conform("--retries=1", lab=lab_entry(harness="first_time() and set_gpu(xid=48)"))
    assert (result.cell["status"], "Xid 48" in result.out) == ("error", True)
