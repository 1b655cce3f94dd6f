"""Reads the `metadata.json` that upstream writes beside LoadGen's logs, and judges its accuracy scores."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlconform.catalog.models import find_model
from mlconform.errors import InputError, StageFailure
from mlconform.files import read_text
from mlconform.implementations.nvidia.releases import BENCHMARKS
from mlconform.implementations.nvidia.workload import NvidiaWorkload
from mlconform.implementations.scoring import metrics_of, require_every_score, require_marks
from mlconform.loadgen import logs

_PADDED_TOKENS = 2
_NO_TOKENS = re.compile(r"before it's first token latency|attempted to record 0 as number of tokens")


def read_metadata(folder: Path) -> dict[str, Any]:
    """Empty if there is none: trees patched for MLCommons' automation may not write it."""
    for path in sorted(folder.rglob("metadata.json")):
        with suppress(InputError, ValueError, RecursionError):
            if isinstance(metadata := json.loads(read_text(path, limit_mib=16)), dict):
                return metadata
    return {}


def require_target(workload: NvidiaWorkload, metadata: dict[str, Any]) -> None:
    """Upstream ignores flags that it does not know, so a run at 99% could pass for one at 99.9%."""
    ran = str(metadata.get("benchmark_full", ""))
    with suppress(InputError):  # A name that we do not know is no evidence of another model.
        if (model := find_model(re.sub(r"-99(\.9)?$", "", ran)).name) != workload.cell.model:
            raise StageFailure(
                f"We asked for {workload.cell.model}, but the harness ran {model}.",
                category="invalid-run",
                fix="Check that the checkout's Makefile passes RUN_ARGS on.",
            )
    if workload.high_accuracy and ran and not ran.endswith("99.9"):
        raise StageFailure(
            f"We asked for the 99.9% variant, but the harness ran {ran}.",
            category="bad-config",
            fix="Check that the checkout's code/main.py takes --accuracy_target.",
        )


def require_generated_tokens(folder: Path, model: str) -> None:
    """Upstream pads an empty answer to two tokens, which LoadGen takes for sound in Offline.

    Where tokens are streamed, the padding comes with no first token, and LoadGen logs that.
    """
    for path in folder.rglob(logs.DETAIL) if BENCHMARKS[model].uses_trtllm else ():
        detail = logs.read_detail(path)
        tokens, samples = (detail.number(f"result_{unit}_per_second") for unit in ("tokens", "samples"))
        is_padding = BENCHMARKS[model].llm and tokens and samples and tokens / samples < _PADDED_TOKENS + 0.01
        if is_padding or any(_NO_TOKENS.search(error) for error in detail.errors):
            seen = (
                "Every answer is only upstream's padding" if is_padding else "An answer ended before it began"
            )
            raise StageFailure(
                f"The engine generated nothing, or a single token. {seen}.",
                category="accuracy",
                fix="Check the checkpoint, its quantization and the preprocessed prompts, then build again.",
            )


def scores_in(metadata: dict[str, Any]) -> dict[str, dict[str, Any]]:
    entries = metadata.get("accuracy")
    entries = entries if isinstance(entries, list) else []
    return {str(entry.get("name")).lower(): entry for entry in entries if isinstance(entry, dict)}


def judge_accuracy(workload: NvidiaWorkload, metadata: dict[str, Any]) -> list[str]:
    """The scores, in words. Up to v5.0, upstream exits with 0 however low they are."""
    model, given = workload.cell.model, scores_in(metadata)
    values = {metric: given.get(metric.lower(), {}).get("value") for metric in metrics_of(model)}
    scores = {name: v for name, v in values.items() if isinstance(v, int | float) and not isinstance(v, bool)}
    # Upstream prints errors and INVALID in sound runs too, so its log would name a false cause.
    require_every_score(scores, model, "metadata.json", "accuracy")
    lines = require_marks(
        scores, model, high_accuracy=workload.high_accuracy, scenario=workload.cell.scenario
    )
    if metadata.get("accuracy_pass") is False:
        raise StageFailure(
            f"The release's own check failed: {str(metadata.get('summary_string', ''))[:300]}",
            category="accuracy",
            fix="Check the config's precision and calibration, and that the files are the official ones.",
        )
    return lines
