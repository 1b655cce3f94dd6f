"""`mlconform config`. That upstream's own loaders accept its output is in test_upstream.py."""

import ast
import json

import pytest

from mlconform.catalog import gates
from mlconform.cli import main
from mlconform.implementations.nvidia.releases import RELEASES
from tests.nvidia.trees import Tree, cell, config_class


@pytest.fixture
def config(capsys):
    def run(*arguments):
        status = main(["config", *map(str, arguments)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments and not status else out, err

    return run


@pytest.mark.parametrize("release", RELEASES)
def test_every_printed_config_passes_our_own_preflight(tmp_path, config, release):
    tree = Tree(tmp_path, release, whole=True)
    gpu = "h200" if tree.is_legacy else "b200"
    keys = {} if tree.is_legacy else {"system_name": "lab"}
    offered = gates.offered("nvidia", release)
    for model in offered.keys() - {"wan-2.2-t2v-a14b", "qwen3-vl-235b-a22b"}:
        for scenario in offered[model]:
            flags = [f"--gpu={gpu}", f"--model={model}", f"--scenario={scenario}", f"--release={release}"]
            status, printed, err = config(*flags, "--system=lab", "--json")
            assert status == 0, err
            tree.write(printed["path"], printed["config"])
            tree.register(gpu="NVIDIA H200", count=printed["gpu_count"])
            tree.write("code/common/systems/custom_list.json", '{"lab": {}}')
            nvidia, which = (
                tree.implementation(**keys),
                cell(model, gpu, scenario, gpu_count=printed["gpu_count"]),
            )

            assert [
                f for f in nvidia.check(which) if f.category not in ("dependency", "unsupported-arch")
            ] == []
            assert nvidia._workload(which).configured_batch_size == printed["batch_size"]
            values = [
                node.value
                for node in ast.walk(ast.parse(printed["config"]))
                if isinstance(node, ast.Constant)
            ]
            assert all(values)


def test_stdout_is_the_file_and_stderr_says_what_to_do(config):
    status, out, err = config("--gpu=RTX 4090", "--model=ResNet", "--scenario=single-stream", "--release=4.0")
    assert status == 0
    assert "    gpu_batch_size = 1\n" in out
    assert "# Save it as configs/resnet50/SingleStream/custom.py" in out
    assert "add_custom_system" in err
    assert "Name the system RTX4090x1" in err
    ast.parse(out)


def test_the_batch_size_and_the_gpu_count_follow_the_memory(config):
    def printed(gpu, model):
        return config(f"--gpu={gpu}", f"--model={model}", "--json")[1]

    assert (
        printed("l4", "gptj")["batch_size"] <= 7 < printed("h200", "gptj")["batch_size"]
    )  # Upstream's L4 has 7.
    assert [printed(gpu, "llama2-70b")["gpu_count"] for gpu in ("h200", "h100")] == [1, 2]
    assert "tensor_parallelism = 2" in printed("h100", "llama2-70b")["config"]
    assert "tensor_parallelism = 1" in config("--gpu=l4", "--model=gptj", "--gpu-count=2")[1]  # One on each.


def test_a_checkout_gives_the_release_and_the_system_and_is_left_alone(tmp_path, config):
    tree = Tree(tmp_path, "v4.0", whole=True)
    tree.register("bench_3")
    existing = tree.classes("gpu_batch_size = 0")
    before = existing.read_text()
    _, printed, _ = config("--gpu=rtx4090", "--model=resnet50", f"--checkout={tree.root}", "--json")

    assert (printed["release"], printed["system"], printed["path"]) == ("v4.0", "bench_3", str(existing))
    assert "exists" in printed["steps"][0]
    assert existing.read_text() == before


def test_a_gpu_that_only_nvml_knows(gpus, mlconform):
    gpus(("NVIDIA Mystery 9", 89, 10240))
    for flags in ([], ["--gpu=0"], ["--gpu=NVIDIA Mystery 9"]):
        printed = mlconform("config", "--model=bert", "--json", *flags).json
        assert "KnownSystem.MYSTERY" in printed["config"]


def test_a_model_that_a_gate_refuses_gets_a_config_only_by_force(config):
    flags = ("--gpu=h100", "--model=resnet50", "--release=v5.1")
    status, out, err = config(*flags)
    assert (status, out) == (2, "")
    assert "--force writes one" in err
    assert "use_fp8 = True" in config("--gpu=rtx3060", "--model=gptj", "--release=v4.1", "--force")[1]

    status, out, err = config(*flags, "--force")
    assert (status, "EXPORTS" in out) == (0, True)
    assert "1. As v5.1 ships, no config will be enough" in err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--gpu=rtx4091x --model=bert", "Did you mean"),
        ("--gpu=cpu --model=bert", "needs an NVIDIA GPU"),
        ("--gpu=l4 --model=llama2-70b --gpu-count=1", "No config can"),
        ("--gpu=rtx3060 --model=llama2-70b", "No config can"),
        ("--gpu=l4 --model=bert --release=v5.1", "No config can"),
        ("--gpu=l4 --model=yolo", "No config can"),
        ("--gpu=l4 --model=bert --scenario=MultiStream", "no scenario"),
        ("--gpu=l4 --model=bert --release=v9", "not known"),
        ("--gpu=l4 --model=bert --gpu-count=0", "from 1 to"),
        ("--gpu=l4 --model=bert --system=a-b", "cannot name a system"),
        ("--gpu=l4 --model=bert --checkout=/nowhere", "not a folder"),
        ("--gpu=b200 --model=wan-2.2-t2v-a14b", "Copy the nearest"),
    ],
)
def test_what_cannot_be_written_is_refused_with_the_reason(config, flags, words):
    status, out, err = config(*flags.split())
    assert (status, out) == (2, "")
    assert words in err


def test_a_language_model_is_not_split_over_three_gpus(config):
    status, _, err = config("--gpu=h100", "--model=llama2-70b", "--gpu-count=3")
    assert status == 2
    assert "Give 2" in err
    assert config("--gpu=h100", "--model=bert", "--gpu-count=3")[0] == 0


def test_no_second_config_is_printed_for_a_system_that_has_one(tmp_path, config):
    tree = Tree(tmp_path, "v4.1", whole=True)
    tree.classes(stock=config_class("Stock", "L4x1"))
    flags = ("--gpu=l4", "--model=resnet50", f"--checkout={tree.root}")
    status, out, err = config(*flags)
    assert (status, out) == (2, "")
    assert "already has a config for L4x1" in err
    assert config(*flags, "--system=my_l4")[0] == 0


def test_config_and_doctor_agree_on_what_orin_has(tmp_path, config):
    tree = Tree(tmp_path, "v4.1", whole=True)
    systems = tree.root / "code/common/systems/system_list.py"
    for name in ("Orin", "Orin_NX"):
        systems.write_text(
            f'{systems.read_text()}add_systems("{name}", "{name}", C, KnownGPU.{name}, [1], M)\n'
        )
    tree.classes(stock=config_class("Stock", "Orin", "gpu_batch_size = {'resnet50': 8}")).unlink()
    flags = ("--gpu=orin", "--model=resnet50", f"--checkout={tree.root}")

    assert tree.implementation().check(cell(gpu="orin")) == []
    status, _, err = config(*flags)
    assert (status, "Run with that one" in err) == (2, True)

    assert [f.category for f in tree.implementation().check(cell(gpu="orin", scenario="Server"))] == [
        "bad-config"
    ]
    _, out, err = config(*flags, "--scenario=Server")
    assert "KnownSystem.Orin\n" in out
    assert "add_custom_system" not in err
    assert [f.category for f in tree.implementation().check(cell(gpu="orin-nano"))] == ["unknown-system"]


@pytest.mark.parametrize("release", ["v3.1", "v4.1", "v5.1"])
def test_one_call_writes_a_folder_that_serves_every_cell_that_the_card_can_run(tmp_path, config, release):
    tree, folder = Tree(tmp_path, release, whole=True), tmp_path / "my configs"
    status, printed, err = config(
        "--gpu=l4", f"--checkout={tree.root}", f"--output={folder}", "--gpu-count=1", "--json"
    )
    assert status == 0, err
    keys = {"config_dir": str(folder), **({} if tree.is_legacy else {"system_name": printed["system"]})}
    nvidia = tree.implementation(**keys)

    served = set()
    for model, scenarios in gates.offered("nvidia", release).items():
        for scenario in scenarios:
            categories = {finding.category for finding in nvidia.check(cell(model, "l4", scenario))}
            has_config = categories.isdisjoint({"bad-config", "unknown-system"})
            assert has_config == (model not in printed["refused"]), (model, scenario)
            served |= {model} if has_config else set()
    assert {"v3.1": "gptj", "v4.1": "bert", "v5.1": "whisper"}[release] in served
    assert release == "v3.1" or "of memory" in printed["refused"]["llama2-70b"]
    assert sorted(str(path.relative_to(folder)) for path in folder.rglob("*.py")) == printed["files"]


def test_a_folder_in_use_is_left_alone_and_a_refused_model_leaves_none(tmp_path, config):
    (tmp_path / "mine.py").write_text("mine")
    status, _, err = config("--gpu=l4", f"--output={tmp_path}")
    assert (status, [path.name for path in tmp_path.iterdir()]) == (2, ["mine.py"])
    assert "is in use" in err
    assert config("--gpu=v100", "--model=bert", f"--output={tmp_path / 'new'}", "--release=v4.1")[0] == 2
    assert not (tmp_path / "new").exists()


def test_the_sm_line_and_blackwell_are_named(config):
    assert '-a="90-real;89-real"' in config("--gpu=rtx4090", "--model=gptj")[2]
    assert "90-real" not in config("--gpu=h100", "--model=gptj")[2]
    assert "predates Blackwell" in config("--gpu=rtx5090", "--model=resnet50", "--release=v4.1")[2]
    assert config("--gpu=rtx5090", "--model=resnet50", "--json")[1]["release"] == "v5.0"
