"""Scores are held to the marks of their own scenario, on as many samples as MLPerf's checker asks for."""

import json

import pytest

from mlconform.errors import StageFailure
from mlconform.implementations.data_sets import require_whole_data_set
from mlconform.implementations.scoring import metrics_of, read_scores
from mlconform.loadgen import logs
from tests.proofs.test_audits import entry, verify

QWEN = "qwen3-vl-235b-a22b"


def write_counts(folder, offered, issued):
    counts = {"qsl_reported_total_count": offered, "effective_accuracy_sample_count": issued}
    metadata = {"is_error": False, "is_warning": False}
    records = [{"key": key, "value": n, "metadata": metadata} for key, n in counts.items() if n]
    (folder / logs.DETAIL).write_text("".join(f":::MLLOG {json.dumps(record)}\n" for record in records))
    return folder


@pytest.mark.parametrize(
    ("model", "scenario", "count"),
    [
        ("3d-unet", None, 43),
        ("gpt-oss-120b", "Offline", 4395),
        ("dlrm-v3", "Server", 349823),
        (QWEN, "Server", 48289),
        (QWEN, "Interactive", 8000),
    ],
)
def test_the_whole_data_set_is_enough_and_one_sample_fewer_is_not(tmp_path, model, scenario, count):
    require_whole_data_set(write_counts(tmp_path, count, None), model, scenario)
    for offered, issued in ((count - 1, None), (count, count - 1), (count - 1, count)):
        with pytest.raises(
            StageFailure, match=f"had {count - 1} samples, and the whole data set has {count}"
        ):
            require_whole_data_set(write_counts(tmp_path, offered, issued), model, scenario)


def test_a_score_is_held_to_the_mark_of_its_scenario(conform):
    lab = entry(models=[QWEN], scenarios=["Offline", "Interactive"], verify=verify("print('f1: 0.781')"))
    offline, interactive = (cell["stages"]["accuracy"] for cell in conform("--full-accuracy", lab=lab).cells)
    assert (offline["status"], "at least 0.782397" in offline["reason"]) == ("fail", True)
    assert (interactive["status"], "at least 0.779922" in str(interactive["notes"])) == ("pass", True)


@pytest.mark.parametrize(
    ("model", "text", "scores"),
    [
        (QWEN, '{"f1": 0.79}', [0.79]),
        ("e2e-rag-qna", "Accuracy: 35.1\nretrieval accuracy: 0.9", [35.1]),
        (
            "dlrm-v3",
            "metric/lifetime_ne/rating: 0.87\nmetric/window_ne/rating: 0.5\n"
            "metric/lifetime_accuracy/rating: 0.7\nmetric/lifetime_gauc/rating: 0.79\n"
            "metric/lifetime_gauc_num_samples/rating: 99.0",
            [0.87, 0.7, 0.79],
        ),
    ],
)
def test_the_scores_of_the_newer_models_are_read(model, text, scores):
    assert list(read_scores(text, metrics_of(model)).values()) == scores
