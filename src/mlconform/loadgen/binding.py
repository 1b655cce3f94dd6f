"""Starts LoadGen itself, for our own harnesses. Only their processes import this."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mlperf_loadgen as loadgen

from mlconform.errors import StageFailure

_LONGEST_GPTJ_ANSWER = 128
_ITS_OWN_CONF, _UNCOUNTED_CONF = 0, 2


def settings_from(user_conf: Path, model: str, scenario: str, *, accuracy: bool, counts_tokens: bool) -> Any:
    settings = loadgen.TestSettings()
    settings.scenario = getattr(loadgen.TestScenario, scenario)
    # LoadGen allows a process one user.conf, and logs an error at a second. These two calls are what it does
    # with the first.
    settings.FromConfig("", model, scenario, _ITS_OWN_CONF)
    if settings.FromConfig(str(user_conf), model, scenario, _UNCOUNTED_CONF):
        raise StageFailure(
            f"LoadGen refused {user_conf}.", category="bad-config", fix="Upgrade mlcommons-loadgen."
        )
    settings.mode = loadgen.TestMode.AccuracyOnly if accuracy else loadgen.TestMode.PerformanceOnly
    if counts_tokens and not settings.use_token_latencies:
        _measure_tokens(settings)
    return settings


def run(settings: Any, issue: Callable[[Sequence[Any]], None], samples: int, log_dir: Path) -> None:
    """Returns when every query has its answer. The samples are at hand, so there is nothing to load."""
    log_dir.mkdir()
    logs = loadgen.LogSettings()
    logs.log_output.outdir = str(log_dir)
    logs.enable_trace = False
    system = loadgen.ConstructSUT(issue, lambda: None)
    library = loadgen.ConstructQSL(samples, samples, lambda _: None, lambda _: None)
    loadgen.StartTestWithLogSettings(system, library, settings, logs)
    loadgen.DestroyQSL(library)
    loadgen.DestroySUT(system)


def _measure_tokens(settings: Any) -> None:
    """MLPerf times GPT-J's whole answer and assumes its length. Measuring tokens brings other bounds."""
    settings.use_token_latencies = True
    settings.infer_token_latencies = False
    # Half of the whole answer's bound goes to each, so a query that meets both meets that one.
    settings.ttft_latency = settings.server_target_latency_ns // 2
    settings.tpot_latency = settings.server_target_latency_ns // 2 // _LONGEST_GPTJ_ANSWER
