"""Exporting ahead saves time, and can neither spoil a build nor stand in for one."""

import json
import os
import textwrap
from dataclasses import replace

import pytest

from mlconform.catalog.gpus import require_gpu
from mlconform.implementations.builtin.launcher import Launcher
from mlconform.workloads.registry import WORKLOADS
from tests.builtin.test_forkserver import wait_for
from tests.support.builtin_rig import Bench

AHEAD = ("--gpu=cpu", "--build-ahead=2")


@pytest.fixture
def ahead(tmp_path):
    """`ahead(model)` is a bench with a fork server of its own. `begin` has it work ahead."""
    made = []

    def make(model, **options):
        made.append(Bench(tmp_path / f"cell-{len(made)}", model, launcher=Launcher(), **options))
        return made[-1]

    yield make
    for cell in made:
        cell.impl.close()


def begin(cell, *models):
    (folder := cell.folder / "ahead").mkdir()
    cell.impl.work_ahead(
        [replace(cell.cell, model=model) for model in models or [cell.cell.model]], folder, 2
    )
    return folder


def is_finished(folder):
    return any(path.name != "request.json" for path in folder.glob("*.json"))


@pytest.mark.parametrize("model", ["gptj", "sdxl"])
def test_programs_that_were_exported_ahead_pass_and_count_as_the_builds_work(ahead, model):
    cell = ahead(model)
    folder = begin(cell)
    wait_for(lambda: (folder / "0" / "decode.json").exists())

    cell.run("build")
    log, seconds = cell.log, cell.job.seconds_ahead
    cell.run("accuracy")

    assert "Exporting" not in log
    assert log.count("which this run exported ahead") == len(list(cell.engine_dir.glob("*.pt2"))) > 1
    assert seconds > 0
    assert "Relative error" in cell.notes


def test_every_model_is_exported_for_a_gpu_without_one(ahead):
    cell = ahead("bert", gpu=require_gpu("h100"), size="tiny")

    folder = begin(cell, *WORKLOADS)

    wait_for(lambda: all(is_finished(folder / str(number)) for number in range(len(WORKLOADS))))
    records = [path for path in folder.glob("*/*.json") if path.name != "request.json"]
    assert {json.loads(path.read_text())["device"] for path in records} == {"cuda:0"}


@pytest.mark.parametrize("spoil", ["unfinished", "other tensors", "other device"])
def test_a_build_exports_for_itself_what_it_cannot_trust(ahead, spoil):
    cell = ahead("dlrm-v2")
    record = begin(cell) / "0" / "forward.json"
    wait_for(record.exists)
    record.with_suffix(".pt2").write_bytes(b"no program")
    if spoil == "unfinished":
        record.unlink()
    else:
        sound, other = ("float32", "float16") if spoil == "other tensors" else ('"cpu"', '"cuda:0"')
        record.write_text(record.read_text().replace(sound, other))

    cell.run("build")

    assert "Exporting forward" in cell.log
    assert cell.job.seconds_ahead == 0
    assert cell.run("accuracy")


def test_a_second_build_does_all_its_work_again(ahead):
    cell = ahead("dlrm-v2")
    wait_for((begin(cell) / "0" / "forward.json").exists)
    cell.run("build")
    assert "Exporting" not in cell.log

    cell.run("build")

    assert "Exporting forward" in cell.log


@pytest.mark.parametrize(
    "fault", ["raise ImportError('monai is broken')", "import os, time; time.sleep(1); os.abort()"]
)
def test_a_library_that_breaks_while_working_ahead_fails_only_its_own_model(conform, tmp_path, fault):
    (shadows := tmp_path / "shadows").mkdir()
    (shadows / "monai.py").write_text(textwrap.dedent(fault))
    path = os.pathsep.join([str(shadows), *filter(None, [os.getenv("PYTHONPATH")])])

    result = conform("-m", "offline and (resnet50 or 3d-unet or dlrm-v2)", *AHEAD, env={"PYTHONPATH": path})

    passed = {cell["model"]: cell["status"] == "pass" for cell in result.cells}
    assert passed == {"resnet50": True, "3d-unet": False, "dlrm-v2": True}, result.out


def test_a_run_works_ahead_only_for_engines_that_it_will_build(conform):
    def builds(*arguments):
        result = conform("-m", "offline and (resnet50 or dlrm-v2)", *AHEAD, *arguments)
        assert result.ret == 0, result.out
        assert not list(result.run_dir.rglob("ahead-*"))
        build = result.cells[-1]["stages"]["build"]
        return build.get("cached", False), build.get("seconds_ahead", 0) > 0

    assert builds() == (False, True)
    assert builds() == (True, False)
    assert builds("--rebuild") == (False, True)
    assert builds("--rebuild", "--build-ahead=0") == (False, False)
