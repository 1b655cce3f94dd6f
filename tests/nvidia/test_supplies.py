"""The steps that make a cell's model and data, and the fixes that preflight takes from them."""

import re
import shlex
import subprocess
from itertools import product

import pytest

from mlconform.catalog import gates
from mlconform.catalog.gpus import require_gpu
from mlconform.implementations.nvidia.releases import BENCHMARKS, RELEASES, V5_0, V5_1
from mlconform.implementations.nvidia.starter import Starter
from tests.nvidia.supply_steps import supplies
from tests.nvidia.trees import Tree, cell
from tests.support.rigs import require_programs

GPUS = ("rtx3090", "h100", "b200", "orin")


def models_of(release):
    return sorted({*gates.offered("nvidia", release), "resnet50"})


def variants(model, release):
    """The steps for each GPU, shipped precision and split, each with the cell that they are for."""
    shipped_in = min(RELEASES[release], V5_0).name if model == "resnet50" else release
    for gpu, split in product(GPUS, (1, 2, 4) if BENCHMARKS[model].llm and model != "gptj" else (1,)):
        for precision in gates.precisions("nvidia", model, require_gpu(gpu), shipped_in):
            which = cell(model, gpu, gpu_count=split)
            yield which, supplies(which, RELEASES[release], precision, split)


def steps(model, release, precision="fp8", split=1, gpu="h100"):
    return supplies(cell(model, gpu), RELEASES[release], precision, split)


def last_made(found):
    return found[-1].makes[0].rpartition("/")[2]


@pytest.mark.parametrize("release", RELEASES)
def test_every_offered_cell_has_a_model_and_data_and_says_how_to_get_them(release):
    for model in models_of(release):
        found = list(variants(model, release))
        assert found, model
        for which, made in found:
            assert {"model", "data"} <= {step.kind for step in made}, which
            for step in made:
                assert step.command or step.note, step
                assert not step.note or step.note.endswith("."), step
                assert not re.search(r"[{}\n]", step.command + step.note + "".join(step.makes)), step
                assert all(re.match(r"build/(models|(preprocessed_)?data)/|/", path) for path in step.makes)


def test_every_command_is_bash_and_keeps_make_off_nvidias_intranet():
    require_programs("bash")
    found = (variants(model, release) for release in RELEASES for model in models_of(release))
    commands = {step.command for cells in found for _, made in cells for step in made}
    checked = subprocess.run(["bash", "-n"], input="\n".join(commands), capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    calls = [call for command in commands for call in re.findall(r"\bmake [^&]*", command)]
    assert calls
    assert [call for call in calls if "EXTERNAL_USER=1" not in call] == []


def test_gptj_is_quantized_last_from_the_checkpoint_and_the_calibration_data():
    model, data, quantize = steps("gptj", "v4.1")
    assert (model.kind, data.kind, quantize.kind, model.download_gb) == ("model", "data", "quantize", 25)
    assert quantize.makes == ("build/models/GPTJ-6B/fp8-quantized-ammo/GPTJ-FP8-quantized",)
    flags = {f"--model_dir={model.makes[0]}", f"--calib_dataset={data.makes[-1]}", "--qformat=fp8"}
    assert {*flags, f"--output_dir={quantize.makes[0]}"} <= set(shlex.split(quantize.command))


@pytest.mark.parametrize(
    ("release", "folder"), [("v4.0", "mlperf-gptj6b-trtllm-fp16"), ("v4.1", "orin-w4a16-awq")]
)
def test_jetson_has_a_gptj_checkpoint_of_its_own(release, folder):
    found = steps("gptj", release, "int4", gpu="orin")
    assert last_made(found) == folder
    assert "Jetson" in found[0].note


@pytest.mark.parametrize(
    ("release", "split", "ending"),
    [
        ("v4.0", 1, "tp1pp1-fp8-02072024"),
        ("v4.0", 4, "tp2pp1-fp8"),
        ("v4.1", 1, "tp1pp1-fp8"),
        ("v4.1", 2, "tp2pp1-fp8"),
        ("v4.1", 4, "tp2pp1-fp8"),
    ],
)
def test_llama2_is_split_as_asked_under_the_name_that_the_builder_reads(release, split, ending):
    found = steps("llama2-70b", release, split=split)
    assert last_made(found) == f"llama2-70b-chat-hf-{ending}"
    assert f"--tp_size={split} " in (found[-1].command or found[-1].note)


def test_a_build_that_quantizes_by_itself_gets_no_step_for_it():
    model, data = steps("llama3.1-8b", "v5.1")
    assert "licence" in model.note
    assert "make " not in model.command + data.command
    assert "quantizes by itself" in data.note


def test_mixtral_is_quantized_under_the_name_that_our_config_leads_to():
    config = Starter(cell("mixtral-8x7b", "h100"), V5_1, "lab", "fp8").text()
    bits = re.search(r"'effective_bits': ([\d.]+)", config)[1]
    assert last_made(steps("mixtral-8x7b", "v5.1")).endswith(f"-tp1pp1-fp8-e{bits}")


@pytest.mark.parametrize(("gpu", "is_quantized"), [("h100", True), ("b200", False), ("orin", False)])
def test_only_cards_before_blackwell_quantize_sdxls_decoder(gpu, is_quantized):
    assert (last_made(steps("sdxl", "v5.1", gpu=gpu)) == "vae.onnx") == is_quantized


def test_each_release_gets_what_its_container_lacks():
    in_5_1, in_6_0 = (steps("whisper", release, "fp16")[1].command for release in ("v5.1", "v6.0"))
    assert "source .llm_$(uname -m)/bin/activate" in in_5_1
    assert in_6_0.startswith("make link_dirs EXTERNAL_USER=1 && cp 3rdparty/")


@pytest.mark.parametrize("release", RELEASES)
def test_every_file_that_preflight_can_miss_has_a_step_that_makes_it(tmp_path, release):
    tree = Tree(tmp_path, release)
    nvidia = tree.implementation()
    checked = 0
    for model in gates.offered("nvidia", release):
        for which, _ in variants(model, release):
            known = [step for other, made in variants(model, release) if other == which for step in made]
            for artifact in nvidia.needs(which).artifacts:
                path = str(artifact.path).replace(str(tree.scratch), "build")
                makers = [step for step in known if path in step.makes]
                assert any(step.command in artifact.fix and step.note in artifact.fix for step in makers), (
                    path
                )
                setup = f"mlconform setup --gpu={which.gpu.slug} --model={model} --checkout={tree.root}"
                assert setup in artifact.fix
                checked += 1
    assert checked > 20
