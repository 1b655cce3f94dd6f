"""The settings of an exactly bounded small run, and the `user.conf` that asks LoadGen for it."""

import secrets
from typing import Literal

from msgspec import Struct

from mlconform.records import Scenario

DEFAULT_QUERIES = 8
MOST_QUERIES = 1_000_000
MULTISTREAM_SAMPLES_PER_QUERY = 8

# Below these counts LoadGen's early stopping says INVALID, whatever the system does.
_FEWEST_VALID = {"Offline": 1, "SingleStream": 64, "Server": 459, "MultiStream": 662}
_FEWEST_VALID_AT_99_9 = 6636

# A model's different answers show only among several samples, and a data set may have few more than these.
_FEWEST_TO_REPEAT, _MOST_TO_REPEAT = 4, 32

# Stamps are 11 to 25 days in milliseconds, which no run reaches and a 32-bit integer holds. Their remainder
# tells them from a duration that a person chose.
_STAMPS = range(1_000_000_417, 2**31, 101)

Mode = Literal["PerformanceOnly", "AccuracyOnly"]


def new_stamp() -> int:
    """A `max_duration` for one attempt alone. LoadGen echoes it, which ties the logs to that attempt."""
    return secrets.choice(_STAMPS)


def is_stamp(max_duration: float | None) -> bool:
    return max_duration is not None and int(max_duration) in _STAMPS


def loadgen_scenario(scenario: str) -> str:
    """LoadGen knows no Interactive scenario: it is Server, with the bounds of `<model>-interactive`."""
    return "Server" if scenario == "Interactive" else scenario


def fewest_valid_queries(scenario: str, percentile: float | None = None) -> int:
    if scenario == "SingleStream" and percentile is not None and percentile > 99:
        return _FEWEST_VALID_AT_99_9
    return _FEWEST_VALID[loadgen_scenario(scenario)]


class Load(Struct, frozen=True, kw_only=True):
    """What we ask of LoadGen. The verdict holds its logs to this."""

    scenario: Scenario
    queries: int  # In Offline, the samples of its one query.
    mode: Mode = "PerformanceOnly"
    server_qps: float = 10.0
    # The model's Server or Interactive bounds. `None` leaves a bound to LoadGen's own `mlperf.conf`.
    latency_ms: float | None = None
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    strict_latency: bool = False
    stamp: int | None = None  # From `new_stamp`.
    logged_answers: int = 0  # LoadGen logs every answer of a performance run, or about this many if fewer.
    samples: int | None = None  # How many different samples to issue, where the stage needs a certain count.
    issue: Literal["unique", "same"] | None = None  # Each sample once, or one sample throughout.

    @property
    def loadgen_scenario(self) -> str:
        return loadgen_scenario(self.scenario)

    @property
    def loaded_samples(self) -> int:
        """How many samples the harness should hold. A MultiStream query needs eight different ones."""
        return max(self.queries, MULTISTREAM_SAMPLES_PER_QUERY if self.scenario == "MultiStream" else 1)

    @property
    def held_samples(self) -> int:
        """As `loaded_samples`, unless the stage needs a certain count."""
        return self.samples or self.loaded_samples

    @property
    def issued_samples(self) -> int:
        return self.queries * (MULTISTREAM_SAMPLES_PER_QUERY if self.scenario == "MultiStream" else 1)

    def repeating(self) -> int:
        """So few samples that the queries repeat them. It divides their count, which older LoadGens pad."""
        if self.scenario == "MultiStream":
            return MULTISTREAM_SAMPLES_PER_QUERY
        counts = range(min(self.queries // 2, _MOST_TO_REPEAT), _FEWEST_TO_REPEAT - 1, -1)
        return next((count for count in counts if self.queries % count == 0), self.queries)

    def user_conf(self, *, loaded_samples: int | None = None) -> str:
        """`user.conf` for this load. With `loaded_samples`, the harness is told to hold that many.

        There is no `max_query_count`: Offline ignores it, and Server logs an error on reaching it.
        """
        values: dict[str, float | None] = {
            "min_duration": 0,
            "min_query_count": self.queries,
            # Equal-issue mode would round the count up to the whole data set.
            "sample_concatenate_permutation": 0,
            **self._evidence_settings(loaded_samples),
        }
        if self.loadgen_scenario == "Server":
            values |= {
                "target_qps": self.server_qps,
                "target_latency": self.latency_ms,
                "ttft_latency": self.ttft_ms,
                "tpot_latency": self.tpot_ms,
            }
        return self._lines("*", values)

    def additions(self, model: str) -> str:
        """Lines for the end of a `user.conf` that another tool wrote. They outrank its own for `model`."""
        return self._lines(model, self._evidence_settings(None))

    def _evidence_settings(self, loaded_samples: int | None) -> dict[str, float | None]:
        # An audit counts on its own number of samples.
        loaded = self.samples if self.issue else loaded_samples or self.samples
        return {
            "performance_sample_count_override": loaded,
            "accuracy_sample_count_override": loaded
            if self.mode == "AccuracyOnly" and self.samples
            else None,
            "max_duration": self.stamp,
            "accuracy_log_sampling_target": self.logged_answers or None,
            "performance_issue_unique": 1 if self.issue == "unique" else None,
            "performance_issue_same": 1 if self.issue == "same" else None,
            "performance_issue_same_index": 0 if self.issue == "same" else None,
        }

    def _lines(self, model: str, values: dict[str, float | None]) -> str:
        # LoadGen silently ignores a line that has no spaces around the equals sign.
        return "".join(
            f"{model}.{self.loadgen_scenario}.{key} = {value:.10g}\n"
            for key, value in values.items()
            if value is not None
        )
