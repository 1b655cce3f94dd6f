"""TEST04 for a small run: whether one repeated sample is answered much faster than different ones.

MLPerf compares scores, which in a few queries are mostly noise. Noise only adds time, and a cold start
touches one query, so the least latency is compared instead.
"""

from msgspec.structs import replace

from mlconform.loadgen.logs import Detail
from mlconform.loadgen.settings import Load
from mlconform.records import Proof

NAME = "TEST04"

_SUSPECT_RATIO = 0.1
_FEWEST_QUERIES, _USUAL_QUERIES = 4, 8
_OFFLINE_BATCHES, _MOST_OFFLINE_SAMPLES = 4, 1024
# Below this, handing back the answers of a single batch one by one can account for the spread.
_LEAST_SPREAD_OF_BATCHES_NS, _LEAST_SPREAD_SHARE = 2e6, 0.25


def audit_load(load: Load, data_set_size: int, batch_size: int | None) -> Load | None:
    """A run in which no sample need come twice. LoadGen crashes if asked for more than the data set has."""
    per_query = load.issued_samples // load.queries
    queries = max(load.queries, _USUAL_QUERIES)
    if load.scenario == "Offline" and batch_size:
        queries = max(queries, min(_OFFLINE_BATCHES * batch_size, _MOST_OFFLINE_SAMPLES))
    queries = min(queries, data_set_size // per_query)
    return replace(load, queries=queries, samples=queries * per_query) if queries >= _FEWEST_QUERIES else None


def judge(unique: Detail, same: Detail) -> Proof:
    if not (
        unique.flag("effective_performance_issue_unique") and same.flag("effective_performance_issue_same")
    ):
        return Proof(NAME, "unproven", "the harness does not pass the audit's settings on to LoadGen.")
    (least, most), (least_repeated, most_repeated) = _latencies(unique), _latencies(same)
    measure, different, repeated = "least latency", least, least_repeated
    if unique.text("effective_scenario") == "Offline":
        # All samples are issued at once, and the first is never in a cache. The rest come after it.
        if most - least < max(_LEAST_SPREAD_OF_BATCHES_NS, _LEAST_SPREAD_SHARE * most):
            reason = (
                "the Offline samples were answered at once, so a cache would not show. If the harness "
                "answers batch by batch, raise --queries. Otherwise test another scenario."
            )
            return Proof(NAME, "unproven", reason)
        measure, different = "time from the first answer to the last", most - least
        repeated = most_repeated - least_repeated
    observed = (
        f"The {measure} was {repeated / 1e6:.3g} ms for one repeated sample, "
        f"and {different / 1e6:.3g} ms for different ones"
    )
    wanted = "a repeated sample to take at least a tenth as long"
    if repeated < _SUSPECT_RATIO * different:
        return Proof(NAME, "broken", f"{observed}, so answers come from a cache.", wanted)
    return Proof(NAME, "held", f"{observed}.", wanted)


def _latencies(detail: Detail) -> tuple[float, float]:
    return detail.number("result_min_latency_ns") or 0.0, detail.number("result_max_latency_ns") or 0.0
