"""What is skipped, and what is refused before anything is built."""

import shutil
import subprocess
import sys

import pytest

from tests.reference import rig

BERT = ("--gpu=cpu", "-m", "bert and offline")


def refusal(result):
    stage = result.cell["stages"]["preflight"]
    assert stage["status"] == "error", result.out
    return stage["category"], f"{stage['reason']} {stage['fix']}"


def test_a_wrong_checkout_is_named(conform, checkout, tmp_path):
    (tmp_path / "nvidia" / "closed").mkdir(parents=True)
    shutil.rmtree(shutil.copytree(checkout, tmp_path / "part") / "language/bert")
    cases = {
        None: "No checkout",
        "nowhere": "is not a folder",
        "nvidia": "--impl=nvidia",
        checkout / "language/bert": f"Give the top of the repository, {checkout}.",
        "part": "has no language/bert/run.py",
    }
    for path, words in cases.items():
        category, text = refusal(
            conform(*BERT, "--impl=reference", *([f"--checkout={path}"] if path else []))
        )
        assert category == "bad-config"
        assert words in text


def test_missing_modules_are_named_with_their_packages(conform, checkout, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    category, text = refusal(conform(*BERT, lab=rig.entry(checkout, python="bare/bin/python")))
    assert category == "dependency"
    assert "cannot find torch, numpy, mlperf_loadgen, transformers, absl, six" in text
    assert f"{tmp_path}/bare/bin/python -m pip install torch numpy mlcommons-loadgen" in text


@pytest.mark.parametrize("python", ["no/such/python", "false", "/usr"])
def test_what_is_no_python_is_refused(conform, checkout, python):
    _, text = refusal(conform(*BERT, lab=rig.entry(checkout, python=python)))
    assert python in text
    assert "Set `python`" in text


@pytest.mark.parametrize(
    ("flags", "keys", "category", "words"),
    [
        (["--weights=bert=google-bert/bert-large-uncased"], {}, "missing-artifact", "downloads nothing"),
        ([], {"weights": "gone.pytorch"}, "missing-artifact", "gone.pytorch"),
        ([], {"data": "lab.toml"}, "bad-config", "Add --weights"),
    ],
)
def test_real_inputs_are_checked(conform, lab, flags, keys, category, words):
    found, text = refusal(conform(*BERT, *flags, lab=lab(**keys)))
    assert found == category
    assert words in text


def test_a_folder_that_is_no_data_set_is_refused(conform, checkout, lab):
    _, text = refusal(conform("--gpu=cpu", "-m", "resnet50 and offline", lab=lab(data=checkout / "language")))
    assert "val_map.txt" in text


def test_a_batch_that_is_never_filled_gets_a_warning(conform, lab):
    cells = conform("--gpu=cpu", "-m", "resnet50 and preflight", "--batch-size=8", lab=lab()).cells
    assert [cell["scenario"] for cell in cells if cell.get("warnings")] == ["Server", "SingleStream"]


def test_a_path_for_a_model_that_it_lacks_is_refused(conform, lab):
    result = conform(*BERT, lab=lab(more='data = { whisper = "x" }'))
    assert result.ret == 4
    assert "`data` names whisper" in result.out


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-m", "whisper"], "needs vLLM"),
        (["-m", "llama3.1-8b and offline"], "needs vLLM"),
        (["-m", "bert and offline", "--precision=bf16"], "fp32 only"),
        (["-m", "gptj and offline"], "at fp16"),
    ],
)
def test_what_cannot_run_is_skipped_with_its_reason(conform, gpus, lab, flags, words):
    gpus("rtx3060")
    cell = conform(*flags, lab=lab()).cell
    assert cell["status"] == "unsupported"
    assert words in cell["reason"]


def test_force_cannot_pass_a_precision_that_never_ran(conform, lab):
    cell = conform(*BERT, "--precision=fp16", "--force", lab=lab()).cell
    assert (cell["status"], cell["category"]) == ("error", "bad-config")


def test_plan_needs_no_checkout(mlconform):
    plan = mlconform("plan", "--gpu=rtx4090", "--impl=reference", "--json").json
    runnable = {cell["model"] for cell in plan["cells"] if cell["prediction"] != "unsupported"}
    assert runnable == {"resnet50", "retinanet", "bert", "3d-unet", "gptj", "sdxl"}
