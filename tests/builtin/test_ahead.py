"""Exporting ahead saves time, and can neither spoil a build nor stand in for one."""

import json
import os
import textwrap
from dataclasses import replace

import pytest

from mlconform.catalog.gpus import require_gpu
from mlconform.errors import StageFailure
from mlconform.implementations.builtin.launcher import Launcher
from mlconform.locks import FileLock
from mlconform.workloads import contract
from mlconform.workloads.registry import WORKLOADS
from tests.builtin.test_forkserver import failure_when, wait_for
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


def test_a_build_stops_waiting_for_an_export_that_has_stalled(ahead):
    cell = ahead("dlrm-v2")
    folder = begin(cell) / "0"
    wait_for((folder / "forward.json").exists)
    (folder / "forward.json").unlink()
    (stalled := FileLock(folder / contract.AHEAD_LOCK)).acquire(lambda: None)

    cell.run("build", timeout=30)

    stalled.release()
    assert cell.log.index("Waiting for the programs") < cell.log.index("Exporting forward")


def test_a_server_that_is_killed_when_its_work_ahead_is_over_costs_the_stage(ahead):
    cell = ahead("dlrm-v2")
    begin(cell)
    cell.run("build")

    failure, _ = failure_when(cell, lambda stage: stage.parent().parent().kill())

    assert "imports PyTorch was ended by SIGKILL" in failure.reason


def test_an_import_that_hangs_ahead_of_need_does_not_fail_another_model(ahead, tmp_path, monkeypatch):
    (tmp_path / "monai.py").write_text(
        f"import time; open({str(tmp_path / 'hung')!r}, 'w'); time.sleep(9999)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("mlconform.implementations.builtin.launcher._LONGEST_WAIT_FOR_WORK_AHEAD", 1)
    cell = ahead("dlrm-v2")
    begin(cell, "3d-unet")
    wait_for((tmp_path / "hung").exists)

    assert cell.run("build")
    assert "hung while it imported" in cell.job.warnings[0]


def test_a_torch_that_dies_as_it_is_imported_early_shows_why_in_the_stages_log(ahead, tmp_path, monkeypatch):
    dying = "import os, time; time.sleep(1); os.write(2, b'Illegal instruction\\n'); os._exit(132)"
    (tmp_path / "torch.py").write_text(dying)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    cell = ahead("dlrm-v2")
    begin(cell)

    with pytest.raises(StageFailure):
        cell.run("build")

    assert "Illegal instruction" in cell.log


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
