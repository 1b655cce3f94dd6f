"""The keys of an entry, the presets' commands, and what `plan` and `doctor` say of them."""

import json
import os
import shlex

import pytest

from mlconform.catalog.gpus import find_gpu
from mlconform.catalog.markers import markers
from mlconform.errors import InputError
from mlconform.implementations.server.presets import presets
from mlconform.lab.labfile import load_lab
from mlconform.options import PRESETS, RunOptions
from tests.server.conftest import STAND_IN, entry, recorded, started


def implementations(folder, text, *names, **options):
    (folder / "lab.toml").write_text(text)
    return load_lab(folder / "lab.toml").implementations(list(names), RunOptions(**options))


def checkpoint(folder, gib, **config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", **config}))
    with (folder / "model.safetensors").open("wb") as weights:
        header = json.dumps({"w": {"dtype": "U8", "shape": [gib * 2**30], "data_offsets": [0, gib * 2**30]}})
        weights.write(len(header).to_bytes(8, "little") + header.encode())
        weights.truncate(8 + len(header) + gib * 2**30)
    return folder


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "exactly one of `program`"),
        ({"program": "vllm", "url": "http://127.0.0.1:1"}, "this has `url` and `program`"),
        ({"program": "vlm"}, "Did you mean 'vllm'?"),
        ({"kind": "vllm"}, 'Write kind = "server" and program = "vllm"'),
        ({"start": ["serve"]}, "must pass {port}"),
        ({"start": ["serve", "{prot}"]}, "Did you mean 'port'?"),
        ({"start": ["serve", "{port}"], "models": None}, "`models` is missing"),
        ({"start": ["serve", "{port}"], "arguments": ["-v"]}, "`arguments` has no effect beside `start`"),
        ({"program": "vllm", "weights": "w", "models": None}, "`models` is missing"),
        ({"program": "vllm", "weights": {"gptj": "w"}}, "`weights` names gptj"),
        ({"program": "vllm", "models": ["bert"]}, "bert is no model that completes a text"),
        ({"program": "vllm", "image": "x", "network": "bridge"}, "`network`"),
        ({"program": "vllm", "context": 256, "max_tokens": 200}, "no room for a prompt"),
        ({"url": "localhost:8000"}, "`url` is no address"),
        ({"url": "http://127.0.0.1:port"}, "`url` is no address"),
        ({"url": "http://me:hunter22@127.0.0.1"}, "hold no password"),
        ({"url": "http://127.0.0.1:1", "image": "x"}, "`image` has no effect beside `url`"),
        ({"url": "http://127.0.0.1:1", "api_key_env": "sk-hunter22"}, "api_key_env"),
    ],
)
def test_a_bad_entry_is_refused_with_its_place_and_cause(tmp_path, keys, words):
    with pytest.raises(InputError) as caught:
        implementations(tmp_path, entry(**keys))

    assert f"{tmp_path / 'lab.toml'} [impl.served]" in str(caught.value)
    assert words in str(caught.value)
    assert "hunter22" not in str(caught.value)


def test_a_presets_name_chooses_its_entries_or_stands_for_one(tmp_path):
    lab = entry(program="VLLM")

    assert [each.name for each in implementations(tmp_path, lab, "vllm", "server")] == ["served"]
    assert [(each.name, each.kind) for each in implementations(tmp_path, lab, "sglang")] == [
        ("sglang", "server")
    ]


def test_every_preset_has_a_command_and_gates():
    assert set(presets()) == set(PRESETS) <= set(markers().kinds)


@pytest.mark.parametrize(
    ("program", "gpu", "model", "count", "outcome", "words"),
    [
        ("vllm", "rtx4090", "llama3.1-8b", 1, ("untested", 1), "at least 16.2 GiB"),
        ("vllm", "rtx3060", "llama3.1-8b", 1, ("unsupported", 2), "needs 16.2 GiB of memory"),
        ("vllm", "h100", "llama2-70b", 8, ("untested", 2), "on 2 GPUs"),
        ("vllm", "v100-32gb", "gptj", 1, ("untested", 1), "may need SM 75"),
        ("sglang", "v100-32gb", "gptj", 1, ("unsupported", 1), "needs SM 75"),
        ("trtllm", "cpu", "llama3.1-8b", 1, ("unsupported", 1), "needs an NVIDIA GPU"),
        ("llama.cpp", "h100", "gptj", 1, ("unsupported", 1), "llama.cpp has no gptj"),
        ("transformers", "cpu", "llama3.1-405b", 1, ("untested", 1), "tiny size"),
        ("sglang", "b200", "deepseek-r1", 8, ("unsupported", 1), "needs `weights`"),
    ],
)
def test_plan_knows_the_presets(mlconform, program, gpu, model, count, outcome, words):
    result = mlconform(
        "plan", f"--impl={program}", f"--gpu={gpu}", f"--gpu-count={count}", f"--model={model}", "--json"
    )

    cell = result.json["cells"][0]
    assert (cell["prediction"], cell["gpu_count"]) == outcome
    assert words in cell["reason"]


@pytest.mark.parametrize(
    ("gib", "keys", "available", "outcome"),
    [
        (36, {}, 1, ("untested", 1)),
        (130, {}, 8, ("untested", 2)),
        (130, {"gpu_count": 4}, 8, ("untested", 4)),
        (130, {}, 1, ("unsupported", 1)),
        (130, {"arguments": ["--quantization", "fp8"]}, 1, ("untested", 1)),
    ],
)
def test_a_checkpoint_is_weighed_by_its_files(tmp_path, gib, keys, available, outcome):
    lab = entry(program="vllm", models=["llama2-70b"], weights=checkpoint(tmp_path / "w", gib), **keys)
    [impl] = implementations(tmp_path, lab)

    found = impl.predict("llama2-70b", "Offline", find_gpu("h100"), available)

    assert (found.prediction, found.gpu_count) == outcome


def test_a_list_of_precisions_claims_nothing_of_a_server_that_it_cannot_change(conform):
    result = conform("--precision=fp16,bf16", lab=started())

    assert set(result.statuses.values()) == {"unsupported"}


def test_doctor_names_what_is_missing(mlconform, tmp_path):
    checkpoint(tmp_path / "folder", 1, max_position_embeddings=1024)
    lab = entry(program="llama.cpp", executable="no-llama-server", weights="folder", api_key_env="pasted_key")
    (tmp_path / "lab.toml").write_text(lab)

    result = mlconform("doctor", "--json")

    assert result.ret == 1
    assert [each["message"] for each in result.json["findings"]] == [
        "The variable, which `api_key_env` names, is not set.",
        "no-llama-server is not on PATH.",
        f"llama.cpp reads a GGUF file, and {tmp_path / 'folder'} is a folder.",
        "The context has room for prompts of only 928 tokens, and MLPerf's reach 2048.",
    ]


@pytest.mark.parametrize("program", PRESETS)
def test_a_preset_runs_its_program_on_loopback_and_the_gpu(conform, gpus, tmp_path, program):
    gpus("h100")
    weights = checkpoint(tmp_path / "w", 1, quantization_config={"bits": 4})
    weights = weights / "model.safetensors" if program == "llama.cpp" else weights
    (script := tmp_path / presets()[program].executable).write_text(
        f'#!/bin/sh\necho "$@" > argv\nwhile [ "$1" != --port ]; do shift; done\n'
        f'exec {shlex.join(STAND_IN)} "$2" gpu\n'
    )
    script.chmod(0o755)

    flags = [f"--impl={program}", f"--weights=llama3.1-8b={weights}", "-m", "llama3.1-8b and offline"]
    result = conform(*flags, env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})

    assert (result.cell["status"], result.cell["warnings"]) == ("pass", []), result.out
    assert "not compared with the eager model" in " ".join(result.cell["stages"]["accuracy"]["notes"])
    argv = (tmp_path / "argv").read_text()
    assert f"{weights} --host 127.0.0.1 --port " in argv
    assert "{" not in argv
    assert recorded(tmp_path, "started")[0]["env"] == {"DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}


@pytest.mark.quick
def test_the_client_and_the_kind_need_no_torch(conform, tmp_path):
    (hidden := tmp_path / "hidden").mkdir()
    for name in ("torch", "transformers"):
        (hidden / f"{name}.py").write_text("raise ImportError('not installed')")

    result = conform(lab=started(), env={"PYTHONPATH": str(hidden)})

    assert result.cell["status"] == "pass", result.out
