"""Which GPUs a run takes, through NVML and `--gpu`."""

import pytest

from tests.support.harness import events, lab_entry

DRIVER_NOT_LOADED, VERSION_MISMATCH = 9, 18


def gpus_seen(tmp_path):
    return [event["gpus"] for event in events(tmp_path, "start")]


def test_with_no_gpu_the_run_is_on_the_cpu_and_the_child_sees_none(conform, gpus, tmp_path):
    gpus()
    assert conform(lab=lab_entry()).statuses == {"mine-resnet50-Offline-cpu": "pass"}
    assert gpus_seen(tmp_path) == [[]]


@pytest.mark.quick
def test_every_kind_present_is_tested_once_and_each_child_sees_its_own(conform, gpus, tmp_path):
    cards = gpus("h100", "rtx4090", "h100", ("NVIDIA Future X1", 130, 65536))
    result = conform(lab=lab_entry())
    assert [cell["gpu"] for cell in result.cells] == ["h100", "rtx4090", "future-x1"]
    assert gpus_seen(tmp_path) == [[cards.uuids[index]] for index in (0, 1, 3)]
    assert result.report["run"]["hosts"][0]["environment"]["driver"] == "580.65.06"
    assert "--gpu=future-x1" in result.cells[2]["rerun"]


@pytest.mark.parametrize("spelling", ["rtx4090", "RTX 4090", "NVIDIA GeForce RTX 4090", "1", "{uuid}"])
def test_a_gpu_is_chosen_by_any_of_its_names(conform, gpus, tmp_path, spelling):
    cards = gpus("h100", "rtx4090")
    result = conform(f"--gpu={spelling.format(uuid=cards.uuids[1])}", lab=lab_entry(build=None))
    assert (result.cell["gpu"], gpus_seen(tmp_path)) == ("rtx4090", [[cards.uuids[1]]])


def test_a_gpu_that_is_not_here_is_absent_with_a_prediction(conform, gpus):
    gpus("l4")
    result = conform("-m", "gptj", "--gpu=rtx4090")
    assert result.ret == 5
    assert {(cell["status"], bool(cell["prediction"])) for cell in result.cells} == {("absent", True)}
    assert "found 1 x L4" in result.cells[0]["reason"]
    assert "--gpu=l4" in result.out


def test_an_absent_gpu_beside_one_that_passes_is_no_success(conform, gpus):
    gpus("l4")
    result = conform("--gpu=l4,h100,7", lab=lab_entry())
    assert (result.ret, [cell["status"] for cell in result.cells]) == (1, ["pass", "absent", "absent"])


@pytest.mark.parametrize("error", [DRIVER_NOT_LOADED, VERSION_MISMATCH])
@pytest.mark.parametrize("choice", [[], ["--gpu=h100"]])
def test_a_broken_driver_is_an_error_and_not_a_quiet_cpu_run(conform, gpus, tmp_path, error, choice):
    gpus("h100").set("", init_error=error)
    result = conform(*choice, lab=lab_entry())
    assert (result.ret, result.cell["status"], result.cell["category"]) == (1, "error", "driver")
    assert events(tmp_path) == []


def test_the_cpu_can_still_be_asked_for_when_the_driver_is_broken(conform, gpus):
    gpus("h100").set("", init_error=VERSION_MISMATCH)
    assert conform("--gpu=cpu", lab=lab_entry()).ret == 0


def test_a_card_that_is_dead_from_the_start_is_an_error_and_the_others_run(conform, gpus):
    gpus("h100", "l4").set(1, lost=1)
    result = conform(lab=lab_entry())
    assert [(cell["gpu"], cell["status"]) for cell in result.cells] == [("h100", "pass"), ("gpu1", "error")]


@pytest.mark.parametrize("mask", ["2", "{uuid}", "{uuid:.12}", "2,9,0"])
def test_cuda_visible_devices_is_respected(conform, gpus, tmp_path, mask):
    cards = gpus("h100", "l4", "h100")
    result = conform(
        lab=lab_entry(build=None), env={"CUDA_VISIBLE_DEVICES": mask.format(uuid=cards.uuids[2])}
    )
    assert (result.cell["status"], gpus_seen(tmp_path)) == ("pass", [[cards.uuids[2]]])


def test_a_hidden_gpu_is_absent_and_a_mask_that_names_nothing_is_an_error(conform, gpus):
    gpus("h100", "l4")
    hidden = conform("--gpu=l4", lab=lab_entry(), env={"CUDA_VISIBLE_DEVICES": "0"})
    assert (hidden.cell["status"], "hidden by CUDA_VISIBLE_DEVICES" in hidden.cell["reason"]) == (
        "absent",
        True,
    )
    assert conform(env={"CUDA_VISIBLE_DEVICES": "5"}).cell["status"] == "error"
    none = conform(env={"CUDA_VISIBLE_DEVICES": ""})
    assert (none.cell["gpu"], "hides every GPU" in none.out) == ("cpu", True)


def test_mig_slices_are_a_kind_of_their_own(conform, gpus, tmp_path):
    slices = gpus("a100").split(0, "1g.10gb", 9728, count=2)
    result = conform("--each-gpu", lab=lab_entry())
    assert [cell["gpu"] for cell in result.cells] == ["a100-mig-1g.10gb"] * 2
    assert gpus_seen(tmp_path) == [[uuid] for uuid in slices]


def test_a_gate_skips_with_the_numbers_and_force_runs_the_cell(conform, gpus):
    gpus("h100")
    gated = conform("-rs", lab=lab_entry(gpu_count=2))
    assert (gated.ret, gated.cell["status"]) == (0, "unsupported")
    assert "unsupported: needs 2 GPUs; there is 1 x" in gated.out
    assert conform("--force").cell["status"] == "pass"


def test_a_dead_card_is_an_error_also_when_its_kind_is_named(conform, gpus):
    gpus("h100", "h100").set(1, lost=1)
    by_kind = conform("--gpu=h100", lab=lab_entry())
    assert (by_kind.ret, [cell["status"] for cell in by_kind.cells]) == (1, ["pass", "error"])
    assert conform("--gpu=0").ret == 0


def test_a_listed_host_that_has_lost_its_gpu_does_not_pass_on_the_cpu(conform):
    result = conform("--host-name=lab-3", lab=lab_entry() + '[host.lab-3]\ngpus = ["h100"]')
    assert (result.ret, result.statuses) == (5, {"mine-resnet50-Offline-h100": "absent"})
