"""MLCommons' own harnesses. docs/reference.md says how to run these tests."""

import json
import os
import shutil

import pytest

from mlconform.errors import StageFailure
from mlconform.implementations.reference import implementation
from mlconform.implementations.reference.harnesses import harnesses
from tests.reference import rig
from tests.support.builtin_rig import run_python

UNET = "vision/medical_imaging/3d-unet-kits19"


def verdicts(conform, checkout, selection, *flags, **keys):
    result = conform("--gpu=cpu", "-m", selection, *flags, lab=rig.entry(checkout, **keys))
    return {cell["scenario"]: (cell["status"], cell.get("reason", "")) for cell in result.cells}


def assert_all_pass(found, count):
    assert [status for status, _ in found.values()] == ["pass"] * count, found


def mended(upstream, tmp_path, *changes):
    """A copy of one harness with the changes that our fixes advise."""
    folder = changes[0][0].rpartition("/")[0]
    shutil.copytree(upstream / folder, tmp_path / "mended" / folder)
    for name, old, new in changes:
        text = (file := tmp_path / "mended" / name).read_text()
        assert text.count(old) == 1
        file.write_text(text.replace(old, new))
    return tmp_path / "mended"


@pytest.fixture
def old_python():
    if not (python := os.environ.get("MLCONFORM_TEST_REFERENCE_OLD_PYTHON")):
        pytest.skip("set MLCONFORM_TEST_REFERENCE_OLD_PYTHON to one with transformers 4 and SciPy 1.12")
    return python


@pytest.mark.parametrize(
    ("model", "scenarios"), [("resnet50", 4), ("retinanet", 4), ("bert", 3), ("gptj", 3), ("sdxl", 3)]
)
def test_the_sound_harnesses_pass_and_write_nothing(conform, upstream, model, scenarios):
    before = rig.git(upstream, "status", "--porcelain", "--ignored")
    assert_all_pass(verdicts(conform, upstream, model, "--compliance"), scenarios)
    assert rig.git(upstream, "status", "--porcelain", "--ignored") == before


def test_llama_drops_its_first_token_until_it_is_mended(conform, upstream, tmp_path):
    found = verdicts(conform, upstream, "llama2-70b")
    assert [status for status, _ in found.values()] == ["pass", "fail", "fail"]
    assert "leaves it out of the answer" in found["Server"][1]
    line = "self.is_first_token = False\n"
    copy = mended(upstream, tmp_path, ("language/llama2-70b/SUT.py", f"{line}            return\n", line))
    assert_all_pass(verdicts(conform, copy, "llama2-70b", "--batch-size=2"), 3)


def test_mixtral_hangs_with_transformers_5(conform, upstream):
    for status, reason in verdicts(conform, upstream, "mixtral-8x7b").values():
        assert status == "error"
        assert "batch_encode_plus" in reason


@pytest.mark.parametrize(
    ("selection", "count"), [("mixtral-8x7b", 2), ("gptj and offline", 1), ("bert and offline", 1)]
)
def test_our_files_serve_transformers_4(conform, upstream, old_python, selection, count):
    assert_all_pass(verdicts(conform, upstream, selection, python=old_python), count)


def test_3d_unet_has_two_faults(conform, upstream, tmp_path):
    assert all("scipy.signal.gaussian" in why for _, why in verdicts(conform, upstream, "3d-unet").values())
    gaussian = (f"{UNET}/inference_utils.py", "signal.gaussian(", "signal.windows.gaussian(")
    second_file = (f"{UNET}/run.py", 'settings.FromConfig(args.mlperf_conf, "3d-unet", args.scenario)', "")
    [(status, reason)] = verdicts(
        conform, mended(upstream, tmp_path / "a", gaussian), "3d-unet and offline"
    ).values()
    assert (status, "calls FromConfig twice" in reason) == ("fail", True)
    assert_all_pass(verdicts(conform, mended(upstream, tmp_path / "b", gaussian, second_file), "3d-unet"), 2)


@pytest.fixture(scope="module")
def data_sets(tmp_path_factory):
    """Eight samples each, laid out as the real ones are."""
    folder = tmp_path_factory.mktemp("data")
    (folder / "validation/data").mkdir(parents=True)
    (folder / "annotations").mkdir()
    run_python(f"""
        import torch, torchvision
        from mlconform.workloads.signals import picture
        for n in range(8):
            image = picture((3, 300, 400), torch.Generator().manual_seed(n)).sigmoid()
            torchvision.utils.save_image(image, f"{folder}/validation/data/{{n}}.jpg")
        print(0)
    """)
    (folder / "val_map.txt").write_text("".join(f"validation/data/{n}.jpg {n}\n" for n in range(8)))
    box = {"category_id": 1, "bbox": [1, 1, 50, 50], "area": 2500, "iscrowd": 0}
    annotations = {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.jpg", "height": 300, "width": 400} for n in range(8)],
        "annotations": [{"id": n + 1, "image_id": n, **box} for n in range(8)],
        "categories": [{"id": 1, "name": "thing"}],
    }
    (folder / "annotations/openimages-mlperf.json").write_text(json.dumps(annotations))
    answer = [{"text": "a", "answer_start": 0}]
    passages = [
        {"context": "a " + "b c " * n, "qas": [{"id": str(n), "question": "a b", "answers": answer}]}
        for n in range(8)
    ]
    (folder / "dev-v1.1.json").write_text(json.dumps({"version": "1.1", "data": [{"paragraphs": passages}]}))
    return folder


def seeded_checkpoint(bench, model, upstream):
    """The seeded model, as a user would give a real one, and its samples."""
    seeded = bench(model, {"checkout": upstream})
    seeded.run("build")
    inputs = json.loads((seeded.engine_dir / "inputs.json").read_text())
    return seeded.engine_dir / inputs["model"], seeded.engine_dir / inputs["data"]


@pytest.mark.parametrize("model", ["gptj", "llama2-70b", "sdxl"])
def test_given_weights_and_data_reach_the_harness(conform, bench, upstream, model):
    weights, data = seeded_checkpoint(bench, model, upstream)
    assert_all_pass(verdicts(conform, upstream, f"{model} and offline", "--size=tiny", weights=weights), 1)
    if model != "sdxl":  # With real data, an image must be of the real size.
        assert_all_pass(
            verdicts(conform, upstream, f"{model} and offline", "--force", weights=weights, data=data), 1
        )


@pytest.mark.parametrize(("model", "metric"), [("resnet50", "acc"), ("retinanet", "mAP"), ("bert", "F1")])
def test_upstreams_script_scores_real_data(
    request, bench, upstream, data_sets, tmp_path, monkeypatch, model, metric
):
    monkeypatch.setattr(implementation, "require_whole_data_set", lambda *_: None)
    weights, data = seeded_checkpoint(bench, model, upstream)[0], data_sets
    if model == "resnet50":
        weights = tmp_path / "resnet50.pth"
        run_python(f"""
            import torch, torchvision
            torch.save(torchvision.models.resnet50().state_dict(), "{weights}")
            print(0)
        """)
    if model == "bert":
        if not any((upstream / harnesses()[model].folder / "DeepLearningExamples").glob("*")):
            pytest.skip("its scoring script needs the submodule DeepLearningExamples")
        (weights.parent / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *"abc"]))
        data = data_sets / "dev-v1.1.json"
    keys = {"checkout": upstream, "weights": str(weights), "data": str(data)}
    if model == "bert":  # Its scoring script needs pkg_resources.
        unscored = bench(model, keys, size="tiny")
        unscored.run("build")
        assert (unscored.run("harness") / "mlperf_log_summary.txt").is_file()
        keys["python"] = request.getfixturevalue("old_python")
    cell = bench(model, keys, size="tiny", full_accuracy=True)
    assert cell.impl.check(cell.cell) == []
    results = cell.answer()
    with pytest.raises(StageFailure, match=rf"{metric} is [\d.]+; MLPerf asks for at least"):
        cell.judge(results)
