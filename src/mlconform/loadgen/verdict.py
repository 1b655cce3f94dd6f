"""Decides whether a LoadGen run was sound, merely short, or at fault.

`VALID` alone decides nothing: LoadGen prints it despite errors, and for whatever settings it ended up with.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mlconform.loadgen import freshness, logs
from mlconform.loadgen.audits import audit_of
from mlconform.loadgen.figures import describe_missed_bounds, figures
from mlconform.loadgen.logs import Detail, Summary
from mlconform.loadgen.settings import MULTISTREAM_SAMPLES_PER_QUERY, Load, fewest_valid_queries
from mlconform.records import LoadgenVerdict
from mlconform.redaction import redact

_SCENARIOS = ("Offline", "Server", "SingleStream", "MultiStream")
_MOST_ERRORS_SHOWN = 3
# Errors that say nothing against the run, each with the note that it becomes.
_MERELY_NOTED = {
    # LoadGen compares its clocks in whole milliseconds, so a sound run of under 100 ms can get this.
    "PerfClock and system_clock differ": "LoadGen's clocks differed by over 1%, as rounding can make them.",
    # Any tracked file of its repository counts, even one whose mode alone has changed.
    "Loadgen built with uncommitted changes": "LoadGen was built from a checkout with uncommitted changes.",
}
_PRINTED_VALIDITY = {"VALID": True, "INVALID": False}


def judge(
    folder: Path, asked: Load | None = None, *, not_before: float | None = None, strict: bool = False
) -> LoadgenVerdict:
    """Judges a result folder. It must be the run that was `asked` for, and no older than `not_before`."""
    summary_path, detail_path = logs.find_file(folder, logs.SUMMARY), logs.find_file(folder, logs.DETAIL)
    summary = logs.read_summary(summary_path) if summary_path else Summary({}, None, None)
    detail = logs.read_detail(detail_path) if detail_path else Detail()
    result = _as_printed(summary, detail)

    result.problems += _gaps(result, summary if summary_path else None, detail if detail_path else None)
    finished = not result.problems
    if any("found audit config file" in warning.lower() for warning in detail.warnings):
        result.audit = "" if asked else audit_of(detail)
        if not result.audit:
            result.problems.append("An audit.config in the harness's working folder replaced the settings.")
    result.problems += _errors(result, summary, detail)
    if finished and detail_path and not_before is not None:
        proof = freshness.judge(detail_path, detail, asked.stamp if asked else None, not_before)
        result.problems += [proof.observed] if proof.status == "broken" else []
    if finished and asked:
        result.problems += _other_settings(result, detail, asked)
    if finished and result.mode == "AccuracyOnly":
        _judge_answers(result, folder, detail)
    elif finished:
        _judge_validity(result, detail, asked, strict=strict or bool(asked and asked.strict_latency))
    result.notes += [note for words, note in _MERELY_NOTED.items() if any(words in e for e in detail.errors)]
    if result.problems:
        result.verdict = "fault"
        result.problems = [redact(problem) for problem in result.problems]  # They quote the logs.
    return result


def _as_printed(summary: Summary, detail: Detail) -> LoadgenVerdict:
    scenario = (detail.text("effective_scenario") or summary.labels.get("Scenario", "")).replace(" ", "")
    count = detail.number("generated_samples_per_query" if scenario == "Offline" else "result_query_count")
    validity = summary.labels.get("Result is") or detail.text("result_validity") or ""
    return LoadgenVerdict(
        scenario=scenario or None,
        valid=_PRINTED_VALIDITY.get(validity),
        verdict="ok",
        metric=summary.headline,
        mode=detail.text("effective_test_mode") or summary.labels.get("Mode"),
        queries=None if count is None else int(count),
        figures=figures(detail),
        version=detail.text("loadgen_version") or "",
    )


def _gaps(result: LoadgenVerdict, summary: Summary | None, detail: Detail | None) -> Iterator[str]:
    if detail is None:
        yield f"There is no {logs.DETAIL}, so errors cannot be ruled out."
    elif not detail.values:
        yield f"{logs.DETAIL} holds no LoadGen records: the run died at its start."
    elif result.mode != "AccuracyOnly" and detail.text("result_validity") not in _PRINTED_VALIDITY:
        yield f"{logs.DETAIL} ends before the result: the run crashed, hung or was killed."
    elif detail.damaged_lines or result.scenario not in _SCENARIOS:
        yield f"{logs.DETAIL} is cut off or damaged."
    elif detail.runs > 1:
        yield f"{logs.DETAIL} holds {detail.runs} runs, one after the other."
    elif summary is None:
        yield f"There is no {logs.SUMMARY}."
    elif summary.error_count is None:
        yield f"{logs.SUMMARY} is empty or cut off: the run did not finish."
    elif result.mode != "AccuracyOnly":
        if topic := _disagreement(result, summary, detail):
            yield f"The summary and the detail log disagree on the {topic}, so they are not of one run."
        elif result.queries is None or detail.number("result_99.90_percentile_latency_ns") is None:
            yield f"{logs.DETAIL} is cut off among its results."


def _disagreement(result: LoadgenVerdict, summary: Summary, detail: Detail) -> str | None:
    if summary.labels.get("Result is") != detail.text("result_validity"):
        return "result"
    if summary.labels.get("Scenario", "").replace(" ", "") != result.scenario:
        return "scenario"
    # Both print it in whole nanoseconds, so no two runs share it.
    printed, logged = summary.labels.get("Max latency (ns)", ""), detail.number("result_max_latency_ns")
    return "latencies" if printed.isdecimal() and logged is not None and printed != str(int(logged)) else None


def _errors(result: LoadgenVerdict, summary: Summary, detail: Detail) -> Iterator[str]:
    capped = result.queries is not None and result.queries == detail.number("effective_max_query_count")
    harmless = [*_MERELY_NOTED, *(["Max query count reached"] if capped else [])]
    if result.audit:  # LoadGen 4.1.30 and 5.0.5 count the audit.config that they read themselves.
        harmless.append("Multiple conf files")
    errors = Counter(error for error in detail.errors if not any(words in error for words in harmless))
    for error, count in errors.most_common(_MOST_ERRORS_SHOWN):
        yield f"LoadGen logged an error{f' {count} times' if count > 1 else ''}: {error[:300].strip()}"
    if not errors and (summary.error_count or 0) > len(detail.errors):
        yield f"The summary counts {summary.error_count} error(s) that the detail log does not show."


def _other_settings(result: LoadgenVerdict, detail: Detail, asked: Load) -> Iterator[str]:
    wanted: list[tuple[str, object, object]] = [
        ("scenario", result.scenario, asked.loadgen_scenario),
        ("mode", result.mode, asked.mode),
    ]
    # Accuracy mode issues every sample, whatever the limits.
    if asked.mode == "PerformanceOnly" and all(seen == ours for _, seen, ours in wanted):
        wanted.append(("minimum duration (ms)", detail.number("effective_min_duration_ms"), 0))
        if asked.scenario == "Offline":
            wanted.append(("sample count", result.queries, asked.queries))
        else:
            wanted.append(("query count", result.queries, asked.queries))
            wanted.append(("minimum query count", detail.number("effective_min_query_count"), asked.queries))
        if asked.scenario == "MultiStream":
            seen = detail.number("effective_samples_per_query")
            wanted.append(("samples per query", seen, MULTISTREAM_SAMPLES_PER_QUERY))
        if asked.loadgen_scenario == "Server":
            # These bear only on the latency verdict, so they matter only when that is enforced.
            differences = _differences(_server_settings(detail, asked))
            (result.problems if asked.strict_latency else result.notes).extend(differences)
    yield from _differences(wanted)


def _server_settings(detail: Detail, asked: Load) -> list[tuple[str, object, object]]:
    settings = [("Server rate", "effective_target_qps", asked.server_qps, 1.0)]
    for name, key, milliseconds in (
        ("latency bound (ms)", "effective_target_latency_ns", asked.latency_ms),
        ("first-token bound (ms)", "requested_server_ttft_latency", asked.ttft_ms),
        ("per-token bound (ms)", "requested_server_tpot_latency", asked.tpot_ms),
    ):
        if milliseconds is not None:
            settings.append((name, key, milliseconds, 1e6))
    # LoadGen prints six significant digits.
    return [
        (name, f"{(detail.number(key) or 0) / scale:.5g}", f"{ours:.5g}")
        for name, key, ours, scale in settings
    ]


def _differences(settings: list[tuple[str, object, object]]) -> list[str]:
    return [f"The {name} was {seen}; we asked for {ours}." for name, seen, ours in settings if seen != ours]


def _judge_answers(result: LoadgenVerdict, folder: Path, detail: Detail) -> None:
    path = logs.find_file(folder, logs.ACCURACY)
    answers = logs.read_answers(path) if path else None
    expected = detail.accuracy_samples
    if answers is None or not answers.complete:
        result.problems.append(f"{logs.ACCURACY} is missing or cut off.")
    elif answers.samples < (expected or 1):
        result.problems.append(f"{logs.ACCURACY} answers {answers.samples} of {expected} samples.")
    elif not answers.any_data:
        result.problems.append(f"Every answer in {logs.ACCURACY} is empty.")
    else:
        result.queries = answers.samples
        result.notes.append(f"All {answers.samples} samples were answered; LoadGen does not score answers.")


def _judge_validity(result: LoadgenVerdict, detail: Detail, asked: Load | None, *, strict: bool) -> None:
    if result.valid:
        return
    assert result.scenario
    assert result.queries is not None
    result.verdict = "short"
    percentile = 100 * (detail.number("effective_target_latency_percentile") or 0)
    fewest = fewest_valid_queries(result.scenario, percentile)
    minimums_met = detail.flag("result_min_duration_met") and detail.flag("result_min_queries_met")

    if detail.flag("result_perf_constraints_met") is False:
        result.latency_bound_missed = True
        small_run = asked is not None or result.queries < fewest
        (result.notes if small_run and not strict else result.problems).append(describe_missed_bounds(detail))
    elif not minimums_met:
        # Our settings have no minimum that a run can fail to meet.
        (result.problems if asked or strict else result.notes).append(
            "INVALID because it ended before its minimum duration or query count."
        )
    elif detail.flag("early_stopping_met") is False:
        needed = f"at least {fewest}" if result.queries < fewest else "more, as some were over the bound"
        (result.problems if strict else result.notes).append(
            f"INVALID only because it is short: {result.queries} queries, and early stopping needs {needed}."
        )
    else:
        result.problems.append(
            f"INVALID: {detail.text('result_invalid_reason') or 'LoadGen gives no reason.'}"
        )
