"""A card that was there last night, on real runs with simulated GPUs."""

import os
from xml.etree import ElementTree

import pytest

from tests.support.harness import lab_entry

LAB = lab_entry(build=None)


@pytest.fixture
def no_driver(monkeypatch):
    libraries = os.environ.get("LD_LIBRARY_PATH", "")
    return lambda: monkeypatch.setenv("LD_LIBRARY_PATH", libraries)


def lose_the_first(cards):
    cards.set(0, uuid=cards.uuids[1])
    cards.set("", count=1)


def places(result):
    return {(cell["gpu"], cell["card"]): cell["status"] for cell in result.cells}


def test_a_night_without_its_driver_is_red_until_the_lab_says_otherwise(conform, no_driver, gpus):
    gpus("h100")
    assert conform(lab=LAB).ret == 0
    no_driver()
    second = conform("--baseline=run-1")
    assert (second.ret, places(second)) == (1, {("cpu", None): "pass", ("h100", None): "absent"})
    assert "1 regressed" in second.out
    assert "no longer run" not in second.out
    assert ElementTree.parse(second.run_dir / "junit.xml").getroot().get("errors") == "1"
    assert conform("--baseline=run-2").ret == 1
    assert conform("--baseline=run-3", "--gpu=cpu").ret == 0
    assert conform("--baseline=run-4").ret == 1  # A narrower run in between does not excuse it.
    assert conform("--baseline=run-5", "--forget-lost-gpus").ret == 0
    assert conform("--baseline=run-6").ret == 0


@pytest.mark.parametrize(
    ("flags", "env"), [([], {}), (["--gpu=l4"], {}), ([], {"CUDA_VISIBLE_DEVICES": "0"})], ids=str
)
def test_a_run_by_day_with_no_baseline_does_not_make_the_lab_forget_a_card(conform, gpus, flags, env):
    cards = gpus("h100", "l4")
    conform("--report-dir=reports/1", lab=LAB)
    cards.set("", count=1)
    conform("--report-dir=reports/2", *flags, env=env)
    result = conform("--baseline=reports")
    assert (result.ret, [cell["gpu"] for cell in result.cells if cell["status"] == "absent"]) == (1, ["l4"])


@pytest.mark.parametrize("listed", ["", '[host.lab-1]\ngpus = ["h100"]\n'], ids=["unlisted", "listed"])
@pytest.mark.parametrize("flags", [[], ["--each-gpu"], ["--gpu=h100"]], ids=str)
def test_one_of_two_identical_cards(conform, mlconform, gpus, listed, flags):
    cards = gpus("h100", "h100")
    assert conform("--host-name=lab-1", *flags, lab=LAB + listed).ret == 0
    lose_the_first(cards)
    assert conform("--host-name=lab-1", *flags).ret == 0
    merged = mlconform("report", "run-2", "--baseline=run-1", "--out=site", "--json")
    comparison = merged.json["comparison"]
    assert (merged.ret, len(comparison["regressed"]), comparison["no_longer_run"]) == (1, 1, [])
    [absent] = [cell for cell in merged.json["cells"] if cell["status"] == "absent"]
    assert absent["gpu_uuids"] == [cards.uuids[0]]
    assert cards.uuids[0] in absent["reason"]


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        (["--gpu=h100"], {}),
        (["--gpu=cpu"], {}),
        (["--gpu=0"], {}),
        ([], {"CUDA_VISIBLE_DEVICES": "1"}),
        ([], {"CUDA_VISIBLE_DEVICES": ""}),
    ],
    ids=str,
)
def test_a_run_that_is_narrower_on_purpose_has_not_regressed(conform, gpus, flags, env):
    gpus("h100", "h100", "l4")
    conform("--each-gpu", lab=LAB)
    result = conform("--baseline=run-1", *flags, env=env)
    assert (result.ret, set(result.statuses.values())) == (0, {"pass"}), result.out


def test_a_scheduler_may_lend_other_cards_or_fewer(conform, gpus):
    gpus("h100", "h100")
    conform("--gpu=h100", lab=LAB, env={"CUDA_VISIBLE_DEVICES": "0,1"})
    gpus("h100", "h100")
    assert conform("--gpu=h100", "--baseline=run-1", env={"CUDA_VISIBLE_DEVICES": "0,1"}).ret == 0
    gpus("h100")
    assert conform("--gpu=h100", "--baseline=run-2", env={"CUDA_VISIBLE_DEVICES": "0,1"}).ret == 1
    assert conform("--gpu=h100", "--baseline=run-2", env={"CUDA_VISIBLE_DEVICES": "0"}).ret == 0


def test_a_container_with_a_new_name_and_no_gpu(conform, no_driver, gpus):
    gpus("h100")
    conform("--host-name=job-1", lab=LAB)
    no_driver()
    result = conform("--host-name=job-2", "--baseline=run-1")
    assert (result.ret, places(result)["h100", None]) == (1, "absent")


def test_a_card_that_comes_back_ends_the_alarm(conform, gpus):
    cards = gpus("h100", "l4")
    conform(lab=LAB)
    cards.set("", count=1)
    assert places(conform("--baseline=run-1")) == {("h100", None): "pass", ("l4", None): "absent"}
    cards.set("", count=2)
    assert conform("--baseline=run-2").ret == 0
