"""MLPerf's accuracy marks hold for a whole data set only, and a harness skips samples that it cannot find."""

from pathlib import Path

from mlconform.catalog.models import find_model
from mlconform.errors import StageFailure
from mlconform.loadgen import logs


def require_whole_data_set(results: Path, model: str, scenario: str | None = None) -> None:
    """That every sample which the harness offered was answered is for the LoadGen verdict to say."""
    expected = find_model(model).samples_in(scenario) or 0
    for path in results.rglob(logs.DETAIL):
        if (count := logs.read_detail(path).accuracy_samples or 0) < expected:
            raise StageFailure(
                f"The accuracy run had {count} samples, and the whole data set has {expected}.",
                category="missing-artifact",
                fix="Give the harness the whole validation set, or run without --full-accuracy.",
            )
