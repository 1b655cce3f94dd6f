"""Holds the scores of an accuracy run to MLPerf's marks. Most tools exit with 0 however low they are."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from mlconform.catalog.models import find_model
from mlconform.errors import StageFailure
from mlconform.files import MIB
from mlconform.records import Category

# What the scoring scripts call a metric, where that is not its name in markers.toml.
_LABELS = {
    "acc": "accuracy|acc",
    "WER": "accuracy",
    "DICE": "mean",
    "mAP": "mAP|Total",
    "gsm8k_accuracy": "gsm8k",
    "mbxp_accuracy": "mbxp",
    "F1_HIERARCHICAL": "F1_HIERARCHICAL|f1",
    "E2E_ACCURACY": "E2E_ACCURACY|(?-i:Accuracy)",
    "DLRM_NE": "DLRM_NE|lifetime_ne/rating",
    "DLRM_ACC": "DLRM_ACC|lifetime_accuracy/rating",
    "DLRM_AUC": "DLRM_AUC|lifetime_gauc/rating",
}
_FIGURE = r"-?(?:\d{1,12}(?:\.\d+)?(?:e-\d+)?|(?:nan|inf|infinity)\b)"


def read_scores(text: str, metrics: list[str]) -> dict[str, float]:
    """The last figure printed for each metric, from `name=1.5`, `'name': '1.5'` or `np.float64(1.5)`."""
    scores = {}
    for metric in metrics:
        label = _LABELS.get(metric, re.escape(metric))
        pattern = rf"""(?<![\w-])(?:{label})['"]? ?[:=] ?(?:np\.\w+\()?['"]?({_FIGURE})"""
        if figures := re.findall(pattern, text, re.I):
            scores[metric] = float(figures[-1])
    return scores


def printed_scores(log: Path, start: int, model: str) -> dict[str, float]:
    """Those that a script has printed into a stage's log, which had `start` bytes before it ran."""
    with log.open("rb") as stream:
        stream.seek(max(start, log.stat().st_size - MIB))
        printed = b"".join(line for line in stream if not line.startswith(b"[mlconform] "))
    return read_scores(printed.decode(errors="replace"), metrics_of(model))


def metrics_of(model: str) -> list[str]:
    return list(find_model(model).marks("99"))


def require_every_score(
    scores: Mapping[str, float], model: str, source: str, category: Category | None = None
) -> None:
    """Without a `category`, the stage's log is searched for why the scoring failed."""
    metrics = metrics_of(model)
    if lacking := [name for name in metrics if name not in scores] if metrics else [model]:
        raise StageFailure(
            f"The accuracy run left no score for {', '.join(lacking)} in {source}.",
            category=category,
            otherwise="accuracy",
            fix="Check the log for the scoring script's error: it needs the original data set.",
        )


def require_marks(
    scores: Mapping[str, float], model: str, *, high_accuracy: bool, scenario: str | None = None
) -> list[str]:
    """The scores in words, if each meets its mark."""
    marks = find_model(model).marks("99.9" if high_accuracy else "99", scenario)
    lines = {
        name: f"{name} is {score:.10g}; MLPerf asks for {marks[name]}." for name, score in scores.items()
    }
    met = {name for name, score in scores.items() if math.isfinite(score) and marks[name].accepts(score)}
    if missed := [line for name, line in lines.items() if name not in met]:
        raise StageFailure(
            " ".join(missed),
            category="accuracy",
            fix="Check the precision and calibration, that the whole data set was used, and the files "
            "(`mlconform doctor --checksums`).",
        )
    return list(lines.values())
