"""`--auto-config` on small trees. That upstream's own loaders take its files is in test_upstream*.py."""

import ast
from pathlib import Path

import pytest

from mlconform.options import RunOptions
from tests.nvidia.trees import Tree, cell, config_class
from tests.support.podman import HOST_TOOLS

RESNET = ("-m", "resnet50 and offline")
AUTO = RunOptions(auto_config=True)
# As upstream, it does nothing for an unlisted GPU unless the folder has a config.
_NEEDS_A_FOLDER = """
folder = os.environ.get("MLPINF_CUSTOM_DEFINITION_PATH" if LEGACY else "CONFIG_DIR", "/nowhere")
name = f"custom_configs/{args.benchmarks}/{args.scenarios}/custom.py"
name = name if LEGACY else f"{os.environ.get('SYSTEM_NAME')}/{args.scenarios}/{args.benchmarks}.py"
if not Path(folder, name).exists():
    print("Detected system did not match any known systems. Exiting.")
    sys.exit(0)
record({"action": "config", "folder": folder, "text": Path(folder, name).read_text()})
"""


def unlisted(tree, more=""):
    for action in ("generate_engines", "run_harness"):
        tree.before(action, _NEEDS_A_FOLDER + more)
    return tree


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "calls.jsonl")
    return {path: path.read_bytes() for path in files if "build" not in path.relative_to(folder).parts}


@pytest.mark.parametrize("layout", ["legacy", "new"])
def test_an_unlisted_gpu_passes_with_a_config_that_the_report_names_and_keeps(request, layout, conform):
    tree = unlisted(request.getfixturevalue(layout))
    before = contents(tree.root)
    without = conform("-m", "retinanet and offline", lab=tree.lab()).cell
    assert (without["category"], "--auto-config" in without["fix"]) == ("unknown-system", True)

    run = conform("-m", "retinanet and offline", "--auto-config", "--report-dir=a run")
    assert (run.cell["status"], run.cell["variant"]["config"]) == ("pass", "generated"), run.out
    assert "--auto-config" in run.cell["rerun"]
    for call, stage in zip(tree.calls("config"), ("build", "harness"), strict=True):
        kept = Path(call["folder"]).relative_to(run.run_dir)
        assert f"kept in {kept}." in " ".join(run.cell["stages"][stage]["notes"])
        assert call["text"] in [path.read_text() for path in (run.run_dir / kept).rglob("*.py")]
    assert contents(tree.root) == before


def test_fit_batch_halves_the_generated_batch_everywhere(new, conform):
    oom = "sys.exit('torch.OutOfMemoryError: CUDA out of memory.')"
    unlisted(new, f"if not (args.gpu_batch_size or '').endswith(':4'): {oom}")
    run = conform("-m", "whisper", "--fit-batch", lab=new.lab(auto_config=True))

    assert (run.cell["status"], run.cell["batch_size"]) == ("pass", 4), run.out
    assert [attempt["batch_size"] for attempt in run.cell["attempts"]] == [16, 8]
    assert new.calls("config")[-1]["text"].count("'max_batch_size': 4,") == 2


def test_an_image_and_a_running_container_both_see_it(legacy, h100, conform, gpu_podman):
    gpu_podman.offer_gpus(*h100.uuids)
    lab = unlisted(legacy).lab(auto_config=True) + gpu_podman.host_tools_keys()
    runs = [conform(*RESNET, lab=lab, env=gpu_podman.env)]
    volumes = [*gpu_podman.host_tools_mounts(), f"{legacy.root}:/mlperf", legacy.scratch]
    with gpu_podman.users_container(*volumes, image=HOST_TOOLS, devices=["/dev/null:/dev/nvidia0"]) as own:
        runs.append(
            conform(*RESNET, lab=legacy.lab(container=own.name, auto_config=True), env=gpu_podman.env)
        )

    for run in runs:
        assert run.cell["status"] == "pass", run.out
        assert len(list(run.run_dir.rglob("generated-config/custom_systems/custom_list.py"))) == 2
    assert not list(legacy.root.rglob("generated-config"))


def source_of_config(tree, which=cell(), **keys):  # noqa: B008
    return tree.implementation(AUTO, **keys).variant(which).get("config")


@pytest.mark.parametrize("field", ["gpu_batch_size = {'resnet50': 8}", "gpu_batch_size = 0", "oops ="])
def test_the_users_class_wins_even_if_it_is_broken(tree, field):
    tree.classes(field)
    assert source_of_config(tree) is None
    assert bool(tree.implementation(AUTO).check(cell())) == ("8" not in field)
    assert source_of_config(tree, cell(scenario="Server")) == "generated"


def test_a_config_for_another_gpu_or_target_does_not_count(tree):
    tree.classes("gpu_batch_size = 0", model="bert")
    assert source_of_config(tree, cell("bert")) is None
    assert source_of_config(tree, cell("bert", "rtx3090")) == "generated"
    assert tree.implementation(AUTO).check(cell("bert", "rtx3090")) == []
    assert source_of_config(tree, cell("bert"), accuracy_target=99.9) == "generated"


def test_the_users_table_wins_and_another_systems_does_not(new_tree):
    llama = cell("llama3.1-8b")
    new_tree.exports("precision: 'fp8'", system="B200-SXM-180GBx8")
    new_tree.exports("precision: 'fp8'")
    assert source_of_config(new_tree, llama) == "generated"
    assert source_of_config(new_tree, llama, system_name="lab") is None
    assert source_of_config(new_tree, llama, system_name="other") == "generated"


def test_ours_stands_by_where_a_shipped_config_may_apply(tmp_path, gpus, conform):
    gpus("l4")
    tree = unlisted(Tree(tmp_path, "v4.1", whole=True))
    tree.classes(stock=config_class("Stock", "L4x1", "gpu_batch_size = {'resnet50': 8}")).unlink()
    run = conform(*RESNET, "--auto-config", lab=tree.lab())

    assert (run.cell["status"], run.cell["variant"]["config"]) == ("pass", "shipped or generated"), run.out
    assert run.cell["stages"]["build"]["notes"] == ["It ran with NVIDIA's own config for lab."]
    assert not [
        node for node in ast.parse(tree.calls("config")[0]["text"]).body if isinstance(node, ast.ClassDef)
    ]


@pytest.mark.parametrize(
    ("release", "keys", "why"),
    [("v5.0", {}, "only from a file in the checkout"), ("v4.1", {"run_args": "--config_ver=maxq"}, "MaxQ")],
)
def test_the_flag_is_never_suggested_where_it_cannot_work(tmp_path, release, keys, why):
    tree = Tree(tmp_path, release, whole=True)
    [without] = tree.implementation(**keys).check(cell())
    [given] = tree.implementation(AUTO, **keys).check(cell())
    assert "--auto-config" not in without.fix
    assert why in given.fix


def test_with_a_folder_of_configs_the_fix_is_not_the_script_that_upstream_then_ignores(tree, tmp_path):
    (folder := tmp_path / "configs").mkdir()
    [finding] = tree.implementation(config_dir=str(folder)).check(cell())
    assert "--output=" in finding.fix
    assert "add_custom_system" not in finding.fix
