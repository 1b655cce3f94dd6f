"""The files and disk space that `needs` asks for, and how sure it claims to be."""

import pytest

from tests.nvidia.trees import Tree, cell, config_class


@pytest.mark.parametrize("release", ["v4.1", "v5.1"])
def test_a_tree_that_shows_little_gets_warnings_only(tmp_path, release):
    nvidia = Tree(tmp_path, release).implementation()
    assert {finding.severity for finding in nvidia.check(cell("retinanet"))} == {"warning"}
    assert {artifact.certain for artifact in nvidia.needs(cell("retinanet")).artifacts} == {False}


def paths(nvidia, which, scratch):
    return {str(a.path.relative_to(scratch)): a.certain for a in nvidia.needs(which).artifacts}


def test_files_follow_the_config_and_are_certain_only_where_the_code_names_them(tree):
    data = "tensor_path = 'build/preprocessed_data/a.npy,build/preprocessed_data/b.npy'"
    high = config_class("High", "lab", "precision = 'fp16'", target="k_99_9", base="LAB")
    tree.classes("precision = 'int8'", model="bert", base=data, more=high)
    tree.write("code/bert/tensorrt/builder.py", "path = 'build/models/bert/bert_large_v1_1_fake_quant.onnx'")
    both = {"preprocessed_data/a.npy": True, "preprocessed_data/b.npy": True}

    assert paths(tree.implementation(), cell("bert"), tree.scratch) == {
        "models/bert/bert_large_v1_1_fake_quant.onnx": True,
        **both,
    }
    assert paths(tree.implementation(accuracy_target=99.9), cell("bert"), tree.scratch) == {
        "models/bert/bert_large_v1_1.onnx": False,
        **both,
    }
    assert not any(paths(tree.implementation(container="mine"), cell("bert"), tree.scratch).values())
    assert tree.implementation().needs(cell("bert")).cuda == "12.4"


def test_disk_space_is_asked_for_only_where_no_engine_will_be_replaced(new_tree):
    llama = cell("llama2-70b", "h200")
    assert 60 < new_tree.implementation().needs(llama).engine_gib < 70
    new_tree.write("build/engines/lab/Offline/llama2-70b/gpu-fp8/rank0.engine")
    assert new_tree.implementation().needs(llama).engine_gib == 0


def test_in_a_cut_down_tree_a_model_is_surely_missing_only_if_its_folder_is_there(tmp_path):
    tree, scratch = Tree(tmp_path, "v4.1"), tmp_path / "partial-scratch"

    def model_is_certain():
        return tree.implementation(scratch=str(scratch)).needs(cell()).artifacts[0].certain

    assert not model_is_certain()
    (scratch / "models/ResNet50").mkdir(parents=True)
    assert model_is_certain()


def test_a_model_is_surely_missing_if_no_precision_has_its_file(tmp_path):
    tree, scratch = Tree(tmp_path, "v4.1"), tmp_path / "partial-scratch"
    (scratch / "models/bert").mkdir(parents=True)
    (scratch / "models/bert/vocab.txt").write_text("[PAD]")
    assert tree.implementation(scratch=str(scratch)).needs(cell("bert")).artifacts[0].certain


def test_jetson_reads_a_checkpoint_of_its_own(tree):
    def names(gpu):
        return {artifact.path.name for artifact in tree.implementation().needs(cell("gptj", gpu)).artifacts}

    assert names("orin") - names("h100") == {"orin-w4a16-awq"}
    assert names("h100") - names("orin") == {"GPTJ-FP8-quantized"}


def test_a_language_models_data_folder_must_hold_its_token_files(new_tree):
    (new_tree.scratch / "preprocessed_data/llama3.1-8b").mkdir(parents=True)
    artifacts = new_tree.implementation().needs(cell("llama3.1-8b", "h100")).artifacts
    assert {"input_ids_padded.npy", "input_lens.npy"} <= {artifact.path.name for artifact in artifacts}


def fixes(nvidia, which):
    return {artifact.path.name: artifact.fix for artifact in nvidia.needs(which).artifacts}


def test_a_quantized_checkpoint_is_not_mended_by_a_download(tree):
    fix = fixes(tree.implementation(), cell("gptj"))["GPTJ-FP8-quantized"]
    assert "quantize.py" in fix
    assert "download_model" not in fix


def test_llama2_on_four_gpus_surely_reads_the_two_way_folder(tree):
    folder = "models/Llama2/fp8-quantized-ammo/llama2-70b-chat-hf-tp2pp1-fp8"
    tree.classes("tensor_parallelism = 4", model="llama2-70b")
    tree.register(count=4)
    tree.write("code/llama2-70b/tensorrt/builder.py", f"path = 'build/{folder}'")
    nvidia, llama = tree.implementation(), cell("llama2-70b", gpu_count=4)
    assert paths(nvidia, llama, tree.scratch)[folder]
    assert "--tp_size=4 " in fixes(nvidia, llama)["llama2-70b-chat-hf-tp2pp1-fp8"]


def test_a_configured_path_gets_a_command_only_if_that_makes_it(tree):
    tree.classes("tensor_path = 'build/preprocessed_data/imagenet/ResNet50/int8_chw4/,build/data/mine'")
    found = fixes(tree.implementation(), cell())
    assert "make preprocess_data BENCHMARKS=resnet50 EXTERNAL_USER=1" in found["int8_chw4"]
    assert "The config names this path" in found["mine"]


def test_files_that_the_dlrm_harness_derives_are_not_asked_for(tree):
    tree.classes("tensor_path = '/home/mlperf_inf_dlrmv2/criteo/day23/fp16/dense.npy'", model="dlrm-v2")
    artifacts = tree.implementation().needs(cell("dlrm-v2")).artifacts
    assert {a.path.name: a.certain for a in artifacts} == {"model_weights": False, "fp32": False}


def test_gptj_scales_that_the_image_may_hold_are_checked_only_if_they_are_here(tmp_path):
    tree = Tree(tmp_path, "v3.1")
    assert "GPTJ-07142023.pth" not in fixes(tree.implementation(), cell("gptj"))
    (tree.scratch / "models/GPTJ-6B/fp8-quantized-ammo").mkdir(parents=True)
    (tree.scratch / "models/GPTJ-6B/fp8-quantized-ammo/GPTJ-07142023.pth").touch()
    assert "GPTJ-07142023.pth" in fixes(tree.implementation(), cell("gptj"))
