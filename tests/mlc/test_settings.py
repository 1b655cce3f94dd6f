"""The lab file's keys, the cells that they give, and the command lines."""

import math

import pytest

from mlconform.catalog.gpus import require_gpu
from mlconform.catalog.models import all_models
from mlconform.errors import InputError
from mlconform.implementations.job import Cell
from mlconform.implementations.mlc.arguments import cell_arguments, parse_arguments
from mlconform.implementations.mlc.names import MODELS
from mlconform.implementations.scoring import read_scores
from mlconform.records import CPU

H100, V100 = require_gpu("h100"), require_gpu("v100")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"implementation": "nvidia"}, "`version` is missing"),
        ({"implementation": "nvidia", "version": "r5.2"}, "Did you mean"),
        ({"version": "r5.0,_submission"}, "not one of MLC's"),
        ({"implementation": "nvidai"}, "Did you mean 'nvidia'"),
        ({"implementation": "nvidia", "version": "r5.0", "framework": "pytorch"}, "uses TensorRT"),
        ({"args": ["--threads", "2"]}, "silently lose '2'"),
        ({"args": ["--threads 2"]}, "--key=value"),
        ({"args": ["--save_console_log=no"]}, "hide a crash"),
        ({"env": {"MLC_SAVE_CONSOLE_LOG": "no"}}, "hide a crash"),
        ({"args": ["--device=cpu"]}, "sets it for each cell"),
        ({"env": {"MLC_MLPERF_DEVICE": "cpu"}}, "sets it for each cell"),
        ({"args": ["--const.MLC_MLPERF_DEVICE=cpu"]}, "sets it for each cell"),
        ({"args": ["--docker"]}, "use the key `docker`"),
        ({"env": {"CUDA_VISIBLE_DEVICES": "0"}}, "--gpu"),
        ({"env": {"A=B": "1"}}, "cannot be passed"),
        ({"privileged": True}, "only apply with `docker = true`"),
        ({"docker": True, "docker_args": ["--gpus=all"]}, "--gpus"),
    ],
)
def test_what_would_mislead_is_refused(create, keys, words):
    with pytest.raises(InputError, match=r"^lab\.toml") as raised:
        create(**keys)

    assert words in str(raised.value)


@pytest.mark.parametrize(
    ("version", "tag", "release"),
    [
        ("r6.0-dev", "r6.0-dev", "v5.0"),
        ("_R5.0-dev", "r5.0-dev", "v4.0"),
        ("v5.1", "r5.1", "v5.1"),
        ("4.1", "r4.1", "v4.1"),
    ],
)
def test_a_version_stands_for_the_release_that_it_fetches(create, version, tag, release):
    found = create(implementation="NVIDIA", version=version).versions()

    assert (found["version"], found["release"]) == (tag, release)


def test_the_gates_are_those_of_the_release_that_is_fetched(create):
    newest, development = (create(implementation="nvidia", version=tag) for tag in ("r5.1", "r5.1-dev"))

    assert "gptj" in development.offers().keys() - newest.offers().keys()
    assert "mixtral-8x7b" not in development.offers()  # NVIDIA has it, and MLC's script for NVIDIA does not.
    assert development.predict("bert", "Offline", V100, 1).prediction == "unsupported"
    assert development.predict("bert", "Offline", CPU, 1).prediction == "unsupported"
    assert (
        create(implementation="nvidia", version="r6.0").predict("bert", "Offline", H100, 1).prediction
        == "untested"
    )


def test_the_reference_whisper_is_never_a_gpu_result(create):
    assert create().predict("whisper", "Offline", H100, 1).prediction == "unsupported"
    assert create().predict("whisper", "Offline", CPU, 1).prediction != "unsupported"


def test_a_model_that_the_installed_scripts_lack_is_skipped_with_that_reason(create):
    answer = create().predict("retinanet", "Offline", H100, 1)

    assert (answer.prediction, "installed MLC scripts" in answer.reason) == ("unsupported", True)


def test_every_model_is_the_catalogs_and_none_is_offered_interactive(create):
    assert MODELS.keys() <= all_models().keys()
    assert create().offers()["llama2-70b"] == ["Offline", "Server"]


@pytest.mark.parametrize(
    ("keys", "cell", "expected"),
    [
        ({}, Cell("llama2-70b", "Offline", H100, 4), {"tp_size": "4", "model": "llama2-70b-99"}),
        ({"args": ["--tp_size=1"]}, Cell("llama2-70b", "Offline", H100, 4), {"tp_size": "1"}),
        ({"high_accuracy": True}, Cell("bert", "Server", H100), {"model": "bert-99.9", "scenario": "Server"}),
        ({"version": "r4.1"}, Cell("bert", "Offline", H100, batch_size=8), {"batch_size": "8"}),
        ({}, Cell("sdxl", "SingleStream", H100), {"batch_size": "clip1:2##clip2:2##unet:2##vae:1"}),
    ],
)
def test_what_mlcr_makes_of_a_cells_command_line(create, keys, cell, expected):
    settings = create(**{"implementation": "nvidia", "version": "r5.0", **keys}).settings
    parsed = parse_arguments(cell_arguments(settings, "r5.0", cell, "harness"))

    assert {key: parsed[key] for key in expected} == expected
    assert parsed["env"]["EXTERNAL_USER"] == "1"


def test_versions_name_both_the_engine_and_the_scripts(create, mlc):
    (mlc.bin.parent / "lib/python3.12/site-packages/mlcflow-1.3.8.dist-info").mkdir(parents=True)
    (mlc.repository / ".git").mkdir()
    (mlc.repository / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
    (mlc.repository / ".git" / "packed-refs").write_text(
        f"{'0' * 40} refs/heads/main2\n{'ab' * 20} refs/heads/main\n"
    )

    assert create().versions() == {"version": "r6.1-dev", "mlcflow": "1.3.8", "scripts": "abababababab"}


@pytest.mark.parametrize(
    ("model", "text", "scores"),
    [
        ("resnet50", "accuracy=76.456%, good=38228, total=50000", [76.456]),
        ("retinanet", "Average Precision (AP) @[ IoU=0.50 ] = 0.525\nmAP=37.572%", [37.572]),
        ("bert", '{"exact_match": 83.6, "f1": 90.874}', [90.874]),
        ("rnnt", "Word Error Rate: 7.452%, accuracy=92.548%", [92.548]),
        ("dlrm-v2", "AUC=80.310%, accuracy=96.586%, good=1, total=2", [80.31]),
        (
            "gptj",
            "{'rouge1': '42.9', 'rouge2': 20.1, 'rougeL': np.float64(29.9), "
            "'rougeLsum': 40.1, 'gen_len': np.int64(4016878)}",
            [42.9, 20.1, 29.9, 4016878],
        ),
        ("sdxl", "Accuracy Results: {'CLIP_SCORE': 31.75, 'FID_SCORE': '23.48'}", [31.75, 23.48]),
        ("rgat", '{"accuracy": 0.7286, "number_of_samples": 788379}', [0.7286]),
        ("resnet50", "accuracy=nanny", []),
    ],
)
def test_scores_are_read_as_the_scoring_scripts_print_them(model, text, scores):
    assert list(read_scores(text, list(all_models()[model].marks())).values()) == scores


def test_nan_is_read_so_that_it_can_miss_its_mark():
    assert math.isnan(read_scores("accuracy=nan%", ["acc"])["acc"])
