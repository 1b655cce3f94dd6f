"""Real servers with tiny seeded models. MLCONFORM_LLAMA_SERVER and MLCONFORM_VLLM name further programs."""

import json
import os
import shutil
import sys

import pytest

from mlconform.catalog.models import all_models
from mlconform.client.load import as_numbers
from mlconform.workloads.registry import WORKLOADS
from tests.server.conftest import capabilities, entry, failed_in
from tests.support.processes import working_in

ALL_OF_IT = "Every answer agrees with the eager model"


def program(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def assert_passes(result, count):
    assert [(cell["status"], cell["warnings"]) for cell in result.cells] == [("pass", [])] * count, result.out
    assert all(ALL_OF_IT in " ".join(cell["stages"]["accuracy"]["notes"]) for cell in result.cells)


def test_transformers_serve_passes_and_other_weights_do_not(conform, tmp_path):
    result = conform("--impl=transformers", "-m", "llama3.1-8b and (offline or server)")

    assert_passes(result, 2)
    assert result.cells[0]["variant"] == {"size": "tiny", "precision": "fp32", "weights": "seeded"}
    assert "prompts of 128 to 2048 tokens" in result.cells[0]["stages"]["accuracy"]["notes"][0]
    assert capabilities(result.cells[0])["min_tokens"] is False
    assert not working_in(tmp_path)

    replies = json.loads(next(result.run_dir.glob("logs/*/accuracy/result.json")).read_text())["replies"]
    assert sorted(len(set(as_numbers(reply["text"]))) for reply in replies)[len(replies) // 2] > 8

    # The same weights as a user's own, and a server that rotates positions at the wrong rate.
    [seeded] = conform.engine_cache.glob("*/engine/model")
    other = shutil.copytree(seeded, tmp_path / "other")
    config = json.loads((other / "config.json").read_text())
    (other / "config.json").write_text(
        json.dumps(config | {"rope_scaling": None, "rope_theta": 1e4, "rope_parameters": None})
    )
    start = [sys.executable, "-m", "transformers.cli.transformers", "serve", other, "--port", "{port}"]
    lab = entry(
        start=[*start, "--device", "cpu"], weights=seeded, served_model=other, env={"HF_HUB_OFFLINE": "1"}
    )

    cell = conform(lab=lab).cell

    assert (cell["status"], cell["category"], failed_in(cell)) == ("fail", "accuracy", "accuracy")
    assert "leaves the eager model's at token" in cell["reason"]


def test_llama_server(conform, tmp_path):
    models = ["llama3.1-8b", "llama2-70b", "mixtral-8x7b"]
    lab = entry(program="llama.cpp", executable=program("MLCONFORM_LLAMA_SERVER"), models=models)

    result = conform("--precision=fp32,fp16,bf16", lab=lab)

    assert_passes(result, 9)
    assert (capabilities(result.cells[0])["ignore_eos"], capabilities(result.cells[0])["min_tokens"]) == (
        True,
        False,
    )
    assert not working_in(tmp_path)


def test_vllm(conform, tmp_path):
    env = {"VLLM_CPU_KVCACHE_SPACE": "1"}

    result = conform(lab=entry(program="vllm", executable=program("MLCONFORM_VLLM"), scenarios=None, env=env))

    assert_passes(result, 4)
    assert not working_in(tmp_path)


@pytest.mark.slow
def test_the_prompts_are_as_long_as_the_built_in_workloads():
    from mlconform.workloads.stage import workload_class

    lengths = {name: model.longest_prompt for name, model in all_models().items() if model.longest_prompt}
    seeded = {name: workload_class(name).longest_prompt for name in lengths if name in WORKLOADS}

    assert len(seeded) == 5
    assert seeded.items() <= lengths.items()
