"""`mlconform setup`. Its commands for upstream's Makefile meet the real one in test_upstream_setup.py."""

import json
import os
import subprocess
import time

import numpy
import pytest
from safetensors.numpy import save_file

from mlconform.catalog import gates
from mlconform.cli import main
from mlconform.implementations.nvidia.releases import RELEASES
from mlconform.lab.labfile import load_lab
from mlconform.options import RunOptions
from tests.nvidia.test_surroundings import make_venv
from tests.nvidia.trees import Tree, cell
from tests.support.podman import HOST_TOOLS

GPTJ = ("--gpu=rtx4090", "--model=gptj")
SM_LINE = '\tpython3 scripts/build_wheel.py --clean -a="90-real"; \\\n'


@pytest.fixture
def setup(capsys, tmp_path, monkeypatch):
    """Gives the steps, or the message of a refusal."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(["setup", *map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        return err if status else json.loads(out)["steps"]

    return run


def step(steps, words):
    [found] = [each for each in steps if words in f"{each['title']} {each['command']}"]
    return found


def left(steps):
    return [each["title"].split()[0] for each in steps if not each["done"]]


def bash(command, folder):
    subprocess.run(["bash", "-ec", command], cwd=folder, check=True)


def test_with_nothing_every_step_is_named_in_order_and_nothing_is_made(setup, tmp_path):
    steps = setup(*GPTJ)
    wanted = [
        *("release v4.1", "git clone", "make prebuild", '-a="90-real;89-real"', "make build BUILD_TRTLLM=1"),
        *("docker commit", "GPT-J checkpoint", "make download_data", "quantize.py", "auto_config = true"),
        "mlconform run -m gptj --gpu=rtx4090",
    ]
    assert [steps.index(step(steps, words)) for words in wanted] == list(range(len(steps)))
    assert not any(each["done"] for each in steps)
    assert step(steps, "GPT-J checkpoint")["download_gb"] == 25
    assert list(tmp_path.iterdir()) == []


def test_following_the_steps_ticks_them_off_and_satisfies_doctor(setup, tmp_path, monkeypatch, capsys):
    tree = Tree(tmp_path, "v4.1", whole=True)
    tree.write("Makefile.build").write_text(f"build_loadgen:\nbuild_trt_llm:\n{SM_LINE}")
    flags = (*GPTJ, f"--checkout={tree.root}", f"--scratch={tree.scratch}")
    make_venv(tmp_path / "image", "tensorrt", "nvmitten")
    monkeypatch.setenv("PATH", f"{tmp_path}/image/bin:{os.environ['PATH']}")

    def doctor():
        main(["doctor", *flags, "--auto-config", "--json"])
        return " ".join(
            f["fix"] for f in json.loads(capsys.readouterr().out)["findings"] if f["category"] != "driver"
        )

    steps = setup(*flags)
    assert left(steps) == ["Add", "Build", "Download", "Download", "Quantize", "Add", "Run"]
    for words in ("89-real", "make build", "make download_data", "quantize.py"):
        assert step(steps, words)["command"] in doctor()

    bash(step(steps, "89-real")["command"], tree.root)
    assert left(setup(*flags))[:2] == ["Build", "Download"]
    cache = tree.write("build/TRTLLM/cpp/build/CMakeCache.txt", "CMAKE_CUDA_ARCHITECTURES:STRING=90-real\n")
    assert left(setup(*flags))[0] == "Build"  # That build was made before the edit.
    cache.write_text("CMAKE_CUDA_ARCHITECTURES:UNINITIALIZED=90-real;89-real\n")
    data = tree.scratch / "preprocessed_data/cnn_dailymail_tokenized_gptj"
    checkpoint = tree.scratch / "models/GPTJ-6B/fp8-quantized-ammo/GPTJ-FP8-quantized"
    for folder in (data, checkpoint):
        folder.mkdir(parents=True)
    for name in ("input_ids_padded", "input_lengths"):
        numpy.save(data / name, numpy.ones(4))
    assert left(setup(*flags)) == ["Download", "Download", "Quantize", "Add", "Run"]  # No calibration data.

    (checkpoint / "config.json").write_text("{}")
    save_file({"weight": numpy.ones(99)}, weights := checkpoint / "rank0.safetensors")
    bash(step(steps, "cat >>")["command"], tmp_path)
    assert left(setup(*GPTJ)) == ["Run"]  # The lab file now names the checkout.
    assert doctor() == ""

    weights.write_bytes(weights.read_bytes()[:-8])
    assert "Quantize" in left(setup(*GPTJ))
    assert "Delete it first" in step(setup(*GPTJ), "quantize.py")["note"]
    for other in (f"--scratch={tmp_path}/other", "--gpu-count=2"):  # The entry would run something else.
        assert setup(*GPTJ, other)[-1]["command"].endswith("--impl=nvidia-v4.1-2")


def test_a_build_that_stopped_after_its_clones_is_not_done(setup, tmp_path):
    tree = Tree(tmp_path, "v5.1", whole=True)
    tree.write("Makefile.build", "build_loadgen:")
    tree.write("build/TRTLLM/setup.py")
    (tmp_path / "lab.toml").write_text(tree.lab(container="theirs"))
    for wheel in ("TRTLLM/build/tensorrt_llm-1.whl", "inference/loadgen/mlcommons_loadgen-5.whl"):
        assert not step(setup("--gpu=l4", "--model=whisper"), "make build")["done"]
        tree.write(f"build/{wheel}")
    assert "has not finished" not in str(tree.implementation(container="theirs").check(cell("whisper", "l4")))


@pytest.mark.parametrize(
    ("field", "words"), [("gpu_batch_size = 0", "zero or empty"), ("oops =", "not valid")]
)
def test_a_broken_config_of_the_users_is_a_step(setup, tree, field, words):
    tree.classes(field)
    steps = setup("--gpu=rtx4090", "--model=resnet50", f"--checkout={tree.root}")
    assert words in step(steps, "Mend your config")["note"]
    assert "add_custom_system" not in str(steps)


def test_a_card_that_only_nvml_knows_gets_a_first_step_that_works(gpus, mlconform):
    gpus(("NVIDIA Mystery 9", 89, 24564))
    command = mlconform("setup", "--model=bert", "--json").json["steps"][0]["command"]
    assert "Mystery 9" in mlconform(*command.split()[1:]).stdout


def test_a_kept_image_is_found_and_opened_again_for_what_is_left(tmp_path, mlconform, gpu_podman):
    tree = Tree(tmp_path, "v4.1", whole=True)

    def steps(image):
        (tmp_path / "lab.toml").write_text(tree.lab(image=image))
        return mlconform("setup", "--gpu=l4", "--model=bert", "--json", env=gpu_podman.env).json["steps"]

    assert left(steps("not-there"))[:3] == [
        "Build",
        "Build",
        "Keep",
    ]  # The packages ended with the container.
    kept = steps(HOST_TOOLS)
    assert step(kept, "docker commit")["done"]
    assert f"{tree.root}:/work" in step(kept, "docker run")["command"]
    assert kept[-1]["command"].endswith("--impl=nv --auto-config")


def test_an_image_that_is_older_than_the_build_must_be_kept_again(tmp_path, mlconform, gpu_podman):
    tree = Tree(tmp_path, "v4.1", whole=True)
    flags = ("setup", "--gpu=l4", "--model=bert", f"--checkout={tree.root}", "--json")
    image = gpu_podman.client.images.get(HOST_TOOLS)
    name = "mlperf-inference:mlconform-v4.1"
    image.tag(*name.split(":"))
    try:
        for built, is_kept in ((0, True), (time.time() + 60, False)):
            os.utime(tree.root / "build/bin/harness_bert", (built, built))
            assert (
                step(mlconform(*flags, env=gpu_podman.env).json["steps"], "docker commit")["done"] == is_kept
            )
    finally:
        gpu_podman.client.images.remove(name)


@pytest.mark.parametrize("release", RELEASES)
def test_every_cell_gets_commands_that_bash_parses_and_an_entry_that_loads(setup, tmp_path, release):
    gpu = "h200" if release < "v5.1" else "b200"
    for model in gates.offered("nvidia", release):
        lab = tmp_path / f"it's {model}.toml"
        steps = setup(f"--gpu={gpu}", f"--model={model}", f"--release={release}", f"--lab={lab}")
        assert all(each["command"] or each["note"] for each in steps), (model, steps)
        subprocess.run(["bash", "-nc", "\n".join(each["command"] for each in steps)], check=True)
        bash(step(steps, "cat >>")["command"], tmp_path)
        [nvidia] = load_lab(lab).implementations([], RunOptions())
        assert nvidia.settings.capabilities == ["SYS_ADMIN"]
        assert f"--impl={nvidia.name}" in steps[-1]["command"]


@pytest.mark.parametrize(
    ("flags", "present", "absent"),
    [
        ("--gpu=h100 --model=gptj", "make build BUILD_TRTLLM=1", "sed -i"),
        ("--gpu=rtx4090 --model=resnet50", "make build EXTERNAL_USER=1", "sed -i"),
        ("--gpu=rtx4090 --model=gptj --release=v4.0", "make build BUILD_TRTLLM=1", "sed -i"),
        ("--gpu=orin --model=gptj", 'runtime = "nvidia"', "sed -i"),
        ("--gpu=rtx5090 --model=llama3.1-8b", "BUILD_TRTLLM=1 TRTLLM_BUILD_ARCH=120-real", "download_model"),
        ("--gpu=rtx3060 --model=whisper", "TRTLLM_BUILD_ARCH=86-real", "SYS_ADMIN"),
        ("--gpu=rtx3090 --model=sdxl", "inference_results_v4.0", "inference_results_v4.1"),
        ("--gpu=rtx5090 --model=resnet50", "add_custom_system", "auto_config"),
        ("--gpu=b200 --model=gpt-oss-120b", "BENCHMARK=llama ENV=release", "make build"),
        ("--gpu=rtx4090 --model=llama2-70b", "--tp_size=4 --output_dir=build/models/Llama2/", "tp4pp1"),
    ],
)
def test_the_commands_follow_the_card_and_the_release(setup, flags, present, absent):
    commands = " ".join(each["command"] for each in setup(*flags.split()))
    assert present in commands
    assert absent not in commands


def test_plan_doctor_and_setup_all_know_of_the_sm_line_and_of_blackwell(setup, tmp_path, capsys):
    tree = Tree(tmp_path, "v4.1", whole=True)
    tree.write("Makefile.build").write_text(SM_LINE)
    for gpu, model, words in (("rtx4090", "gptj", "90-real"), ("rtx5090", "resnet50", "predates Blackwell")):
        flags = [f"--gpu={gpu}", f"--model={model}"]
        main(["plan", *flags])
        assert words in capsys.readouterr().out
        assert words in str(setup(*flags, f"--checkout={tree.root}"))
        assert words in str(tree.implementation().check(cell(model, gpu)))
    assert "90-real" not in str(tree.implementation().check(cell("gptj", "h100")))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--gpu=rtx3060 --model=llama2-70b", "No steps make"),
        ("--gpu=cpu --model=bert", "needs an NVIDIA GPU"),
        ("--gpu=l4 --model=yolo", "No steps make"),
        ("--gpu=b200 --model=dlrm-v3", "No steps make"),
        ("--gpu=l4 --model=gptj --release=v5.1", "give --release=v4.1"),
        ("--gpu=l4 --model=gptj --release=v6.1", "does not drive it"),
        ("--gpu=l4 --model=gptj --scratch=a;b", "without quotes"),
        ("--gpu=l4 --model=gptj --checkout=a:b", "Give --checkout"),
        ("--gpu=l4 --model=gptj --scratch=NVIDIA/Makefile", "is a file"),
        ("--gpu=l4 --model=gptj --lab=no/lab.toml", "is no folder"),
        ("--gpu=l4 --model=gptj --checkout=NVIDIA --release=v4.0", "holds v4.1"),
        ("--gpu=l4 --model=gptj --checkout=later", "does not drive it"),
    ],
)
def test_where_there_is_no_path_it_says_why(setup, tmp_path, flags, words):
    Tree(tmp_path, "v4.1")
    (tmp_path / "later/closed/NVIDIA/src/nv_mlpinf").mkdir(parents=True)
    assert words in setup(*flags.split())


def test_the_text_has_every_command_whole_at_any_width(setup, capsys, monkeypatch):
    steps = setup(*GPTJ)
    monkeypatch.setenv("COLUMNS", "50")
    assert main(["setup", *GPTJ]) == 0
    text = capsys.readouterr().out
    assert [each["title"] for each in steps if each["command"] not in text] == []
