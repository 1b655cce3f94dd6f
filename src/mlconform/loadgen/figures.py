"""The figures of a LoadGen run that reports show, with their units."""

from mlconform.loadgen.logs import Detail
from mlconform.records import MEAN_LATENCY, Metric

_NS_PER_MS = 1e6

_RATES = (
    ("result_samples_per_second", "Throughput", "samples/s"),
    ("result_completed_samples_per_sec", "Completed rate", "samples/s"),
    ("result_scheduled_samples_per_sec", "Scheduled rate", "samples/s"),
    ("result_qps_with_loadgen_overhead", "Query rate", "queries/s"),
    ("result_tokens_per_second", "Token rate", "tokens/s"),
    ("result_completed_tokens_per_second", "Completed token rate", "tokens/s"),
)
_LATENCIES = (
    ("result_mean_latency_ns", MEAN_LATENCY),
    ("result_90.00_percentile_latency_ns", "90th percentile latency"),
    ("result_99.00_percentile_latency_ns", "99th percentile latency"),
    ("result_99.00_percentile_per_query_latency_ns", "99th percentile query latency"),
    ("result_first_token_99.00_percentile_latency_ns", "99th percentile time to first token"),
    ("result_time_per_output_token_99.00_percentile_ns", "99th percentile time per output token"),
)
# Each bound, with the figure that LoadGen holds to it.
_BOUNDS = (("effective_target_latency_ns", _LATENCIES[2]),)
_TOKEN_BOUNDS = (
    ("requested_server_ttft_latency", _LATENCIES[4]),
    ("requested_server_tpot_latency", _LATENCIES[5]),
)


def figures(detail: Detail) -> list[Metric]:
    rates = [Metric(name, value, unit) for key, name, unit in _RATES if (value := detail.number(key))]
    return rates + [
        Metric(name, value / _NS_PER_MS, "ms") for key, name in _LATENCIES if (value := detail.number(key))
    ]


def describe_missed_bounds(detail: Detail) -> str:
    missed = []
    for bound_key, (key, name) in _TOKEN_BOUNDS if detail.flag("requested_use_token_latencies") else _BOUNDS:
        bound, seen = detail.number(bound_key), detail.number(key)
        if bound is not None and seen is not None and seen > bound:
            missed.append(f"{name} {seen / _NS_PER_MS:,.1f} ms against {bound / _NS_PER_MS:,g} ms")
    return f"The latency bound was missed{': ' if missed else ''}{'; '.join(missed)}."
