"""Finds the scores of an accuracy run, which mlcr leaves in accuracy.txt."""

from pathlib import Path

from mlconform.errors import InputError, StageFailure
from mlconform.files import read_text
from mlconform.implementations.data_sets import require_whole_data_set
from mlconform.implementations.scoring import metrics_of, read_scores, require_every_score, require_marks


def require_accuracy(results: Path, model: str, high_accuracy: bool) -> str:
    """Returns the scores in words, if they meet every mark on the whole data set."""
    try:
        text = "\n".join(read_text(path, limit_mib=64) for path in results.rglob("accuracy.txt"))
    except InputError as error:
        raise StageFailure(str(error), category="accuracy") from None
    scores = read_scores(text, metrics_of(model))
    require_every_score(scores, model, "accuracy.txt")
    require_whole_data_set(results, model)
    return " ".join(require_marks(scores, model, high_accuracy=high_accuracy))
