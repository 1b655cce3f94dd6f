"""Tells MLPerf's compliance tests apart by the settings that their `audit.config` gives a run."""

from mlconform.loadgen.logs import Detail

NOT_COMPLIANCE = "This is not an MLPerf compliance result."

PURPOSES = {
    "TEST01": "whether a performance run gives the answers of an accuracy run",
    "TEST04": "whether a repeated sample is answered from a cache",
    "TEST05": "whether other seeds give the same speed",
    "TEST06": "whether the reported tokens are real",
    "TEST07": "the score of a performance run's answers",
    "TEST09": "the length of a performance run's answers",
}

# The tests of language models differ only in how many answers they log.
_BY_SAMPLING_TARGET: dict[float, str] = {100: "TEST06", 990: "TEST07", 10_000: "TEST09"}


def audit_of(detail: Detail) -> str:
    """For a run that read an `audit.config`: the test's name, or nothing if its settings are no test's."""
    if detail.text("effective_test_mode") != "PerformanceOnly":
        return ""
    target = detail.number("effective_accuracy_log_sampling_target") or 0
    if target in _BY_SAMPLING_TARGET and not detail.number("effective_min_duration_ms"):
        return _BY_SAMPLING_TARGET[target]
    if target or detail.number("effective_accuracy_log_probability"):
        return "TEST01"
    if detail.flag("effective_performance_issue_same") or detail.flag("effective_performance_issue_unique"):
        return "TEST04"
    return "TEST05" if any("Test05 flag detected" in warning for warning in detail.warnings) else ""
