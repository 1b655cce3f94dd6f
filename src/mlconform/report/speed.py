"""Whether a cell is clearly slower than it has been. The runner and the reports judge by the same rule."""

import math
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

from mlconform.records import CellRecord
from mlconform.report.history import Point, best_figures, build_seconds

_RECENT_NIGHTS = 10
_LONGEST_SPELL = 5  # After more slow nights than this, they are most of the recent ones.
# The least that is worth listing. Few nights say little about the noise, so it then takes more.
_FACTOR, _FACTOR_AT_FIRST, _NIGHTS_TO_KNOW_THE_NOISE = 1.5, 2.0, 5
# In median deviations of the logarithm. Six of them are four standard deviations of normal noise.
_BEYOND_THE_NOISE = 6
_WIDEST_NOISE = 10.0
# A thread that wakes late, or a cold file cache, costs this much however quick the work is.
_LEAST_RUN_SECONDS, _LEAST_BUILD_SECONDS = 0.001, 1.0
_SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}


class Slowdown(NamedTuple):
    what: str  # "throughput", "latency" or "build time".
    factor: float
    now: float
    usual: float
    unit: str
    nights: int  # How many `usual` is the median of.
    measured: int = 1  # How many tries `now` is the best of.

    def __str__(self) -> str:
        now, usual = (f"{v:,.0f}" if v >= 1000 else f"{v:.3g}" for v in (self.now, self.usual))
        then = f"a median of {usual} in {self.nights} runs" if self.nights > 1 else f"{usual} before"
        tries = f"the best of {self.measured} tries" if self.measured > 1 else "measured once"
        return f"{self.factor:,.1f} times slower: {self.what} {now} {self.unit} ({tries}), against {then}"


def slowdowns(cell: CellRecord, earlier: Sequence[Point | None], limit: float | None) -> list[Slowdown]:
    """Of a cell that passed. `limit` is --max-slowdown."""
    points = [point for point in earlier if point]
    found = [slower_run(cell, points, limit)]
    if seconds := build_seconds(cell):
        found.append(slower_build(seconds, points, limit, cell.stages["build"].measured))
    return [slowdown for slowdown in found if slowdown]


def slower_run(cell: CellRecord, earlier: Sequence[Point], limit: float | None) -> Slowdown | None:
    now, measured = best_figures(cell), 1 + len(cell.remeasured)
    # Server's first figure is the rate at which queries were sent, whatever each then took.
    if now.latency_ms and (past := [point.latency_ms for point in earlier if point.latency_ms]):
        what, value, unit = "latency", now.latency_ms, "ms"
    elif now.figure and (past := [p.figure for p in earlier if p.figure and p.unit == now.unit]):
        what, value, unit = "throughput" if now.unit.endswith("/s") else "latency", now.figure, now.unit
    else:
        return None
    if what == "latency":
        least = _LEAST_RUN_SECONDS / _SECONDS_IN.get(unit, math.inf)
    else:
        samples = cell.loadgen.queries if cell.loadgen and unit == "samples/s" else None
        least = _LEAST_RUN_SECONDS / samples if samples else 0.0
    return _judge(Slowdown(what, 0.0, value, 0.0, unit, 0, measured), past, least, limit)


def slower_build(
    seconds: float, earlier: Sequence[Point], limit: float | None, measured: int = 1
) -> Slowdown | None:
    past = [point.build_seconds for point in earlier if point.build_seconds]
    tonight = Slowdown("build time", 0.0, seconds, 0.0, "s", 0, measured)
    return _judge(tonight, past, _LEAST_BUILD_SECONDS, limit)


def _judge(tonight: Slowdown, past: Sequence[float], least: float, limit: float | None) -> Slowdown | None:
    """`least` is the smallest loss that counts. For a throughput it is in seconds a sample."""

    def cost(value: float) -> float:
        return 1 / value if tonight.what == "throughput" else value

    costs = [cost(value) for value in past[-_RECENT_NIGHTS - _LONGEST_SPELL :] if 1e-30 < value < 1e30]
    smallest_factor = min(_FACTOR, limit or math.inf)
    if not costs or not 1e-30 < tonight.now < 1e30 or cost(tonight.now) < smallest_factor * min(costs):
        return None
    costs = _before_a_slow_spell(costs, smallest_factor)[-_RECENT_NIGHTS:]
    usual, now = median_low(costs), cost(tonight.now)
    deviation = median_low(abs(math.log(each / usual)) for each in costs)
    noise = math.exp(min(_BEYOND_THE_NOISE * deviation, math.log(_WIDEST_NOISE)))
    notable = _FACTOR if len(costs) >= _NIGHTS_TO_KNOW_THE_NOISE else _FACTOR_AT_FIRST
    if now - usual < least or now / usual < max(noise, min(notable, limit or math.inf)):
        return None
    return tonight._replace(factor=now / usual, usual=cost(usual), nights=len(costs))


def _before_a_slow_spell(costs: list[float], factor: float) -> list[float]:
    """In a short history, two slow nights would otherwise be the median, and excuse the third."""
    for start in range(max(1, len(costs) - _LONGEST_SPELL), len(costs)):
        if min(costs[start:]) >= factor * costs[start - 1]:
            slow = factor * median_low(costs[:start][-_RECENT_NIGHTS:])
            if costs[start - 1] < slow <= min(costs[start:]):
                return costs[:start]
    return costs
