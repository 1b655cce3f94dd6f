"""--weights, `data` and --full-accuracy, with small files in the real ones' formats."""

import json
import shutil

import pytest

from mlconform.errors import StageFailure
from tests.support.builtin_rig import run_python

RESNET = ("--gpu=cpu", "-m", "resnet50 and offline")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """State dicts of ResNet-50 (sound, of one class, and empty), images, and the first one's labels."""
    folder = tmp_path_factory.mktemp("real")
    labels = run_python(f"""
        import json, torch, torchvision
        from mlconform.workloads.kits.images import fit_batch_norms
        from mlconform.workloads.signals import picture
        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        model = torchvision.models.resnet50()
        images = torch.stack([picture((3, 64, 64), torch.Generator().manual_seed(n)) for n in range(8)])
        pixels = (images.sigmoid() * 255).byte()
        fit_batch_norms(model, images := pixels / 255)
        model.fc.bias -= model(images).mean(0)
        torch.save(model.state_dict(), "{folder}/resnet50.pth")
        model.fc.bias[7] = 1000
        torch.save(model.state_dict(), "{folder}/one-class.pth")
        model.load_state_dict(torch.load("{folder}/resnet50.pth"))
        torch.save({{}}, "{folder}/empty.pth")
        for number, image in enumerate(pixels):
            torchvision.io.write_png(image, f"{folder}/{{number}}.png")
        torch.save(torchvision.models.resnet101().state_dict(), "{folder}/resnet101.pth")
        print(json.dumps(model(images).argmax(1).tolist()))
    """)
    return folder, labels


def imagenet(tmp_path, files, count, wrong_every=10**9, encode=str.encode):
    folder, labels = files
    data = shutil.copytree(folder, tmp_path / "imagenet", ignore=shutil.ignore_patterns("*.pth"))
    lines = (f"{n % 8}.png {labels[n % 8] + ((n + 1) % wrong_every == 0)}\n" for n in range(count))
    (data / "val_map.txt").write_bytes(encode("".join(lines)))
    return {"weights": folder / "resnet50.pth", "data": data, "models": ["resnet50"]}


@pytest.mark.parametrize(
    ("count", "wrong_every", "status", "words"),
    [
        (50_000, 5, "pass", "acc is 80; MLPerf asks for at least 75.6954"),
        (50_000, 4, "fail", "acc is 75; MLPerf asks for at least 75.6954"),
        (1000, 5, "error", "had 1000 samples, and the whole data set has 50000"),
    ],
)
def test_the_whole_data_set_is_held_to_the_mark(
    conform, lab, files, tmp_path, count, wrong_every, status, words
):
    keys = imagenet(tmp_path, files, count, wrong_every)
    result = conform("--gpu=cpu", "-m", "offline and accuracy", "--full-accuracy", lab=lab(**keys))
    stage = result.cell["stages"]["accuracy"]
    assert stage["status"] == status, result.out
    assert words in " ".join([stage.get("reason", ""), *stage["notes"]])


def test_a_short_run_reads_the_start_of_a_list_as_windows_saves_it(conform, lab, files, tmp_path):
    keys = imagenet(
        tmp_path, files, 1000, encode=lambda text: f"{text}\n".replace("\n", "\r\n").encode("utf-8-sig")
    )
    result = conform(*RESNET, lab=lab(**keys))
    assert result.cell["status"] == "pass", result.out
    assert "excerpt.txt" in result.log("harness")
    assert "accuracy" not in result.cell["stages"]
    assert "not known to be right" in result.cell["warnings"][0]


def test_a_damaged_image_is_named(conform, lab, files, tmp_path):
    keys = imagenet(tmp_path, files, 8)
    (keys["data"] / "1.png").write_bytes((keys["data"] / "1.png").read_bytes()[:100])
    cell = conform(*RESNET, lab=lab(**keys)).cell
    assert cell["status"] == "error"
    assert str(keys["data"] / "1.png") in cell["reason"]


def test_a_deeper_model_is_refused(bench, files):
    with pytest.raises(StageFailure, match="more layers than this model"):
        bench("resnet50", weights={"resnet50": str(files[0] / "resnet101.pth")}).run("build")


def test_real_weights_are_judged_on_our_samples(bench, files):
    cell = bench("resnet50", weights={"resnet50": str(files[0] / "resnet50.pth")}, size="tiny")
    assert "All 32 answers agree" in cell.judge(cell.answer())


def test_a_model_with_one_answer_to_our_samples_neither_passes_nor_fails(conform, lab, files):
    cell = conform(*RESNET, "--size=tiny", lab=lab(weights=files[0] / "one-class.pth")).cell
    assert (cell["status"], cell["category"]) == ("error", "bad-config")
    assert "`data`" in cell["fix"]


@pytest.mark.parametrize(
    ("model", "name"), [("bert", "empty.pth"), ("bert", "resnet50.pth"), ("resnet50", "empty.pth")]
)
def test_a_checkpoint_without_the_weights_is_refused(bench, files, model, name):
    with pytest.raises(StageFailure, match="lacks these weights"):
        bench(model, weights={model: str(files[0] / name)}).run("build")


@pytest.mark.parametrize("model", ["retinanet", "3d-unet", "gptj", "sdxl"])
def test_a_checkpoint_of_another_form_is_refused(bench, files, model):
    with pytest.raises(StageFailure) as failure:
        bench(model, weights={model: str(files[0] / "resnet50.pth")}).run("build")
    assert failure.value.category == "bad-config"
    assert str(files[0] / "resnet50.pth") in failure.value.reason


@pytest.mark.parametrize("model", ["resnet50", "retinanet", "bert", "3d-unet", "gptj", "llama2-70b", "sdxl"])
def test_data_of_another_form_is_refused(bench, tmp_path, model):
    (data := tmp_path / "data.json").write_text('{"a": 1}')
    with pytest.raises(StageFailure, match=f"{data} is not a data set in the form that this harness reads"):
        bench(model, {"data": str(data)}, size="tiny").run("build")


def test_a_language_model_that_ends_by_itself_must_be_seen_to(bench):
    seeded = bench("llama2-70b")
    seeded.run("build")
    weights = seeded.engine_dir / "model"
    as_it_is = bench("llama2-70b", weights={"llama2-70b": str(weights)}, size="tiny")
    assert "All 4 answers agree" in as_it_is.judge(as_it_is.answer())

    (weights / "generation_config.json").write_text(json.dumps({"eos_token_id": 2}))
    cell = bench("llama2-70b", weights={"llama2-70b": str(weights)}, size="tiny")
    results = cell.answer()
    assert "All 4 answers agree" in cell.judge(results)
    with pytest.raises(StageFailure, match="first at place 100"):
        cell.judge(results, lambda answers: [answer[: 100 * 8] for answer in answers])
