"""When a run works ahead, and how that shows in a build's time."""

import pytest

from mlconform.options import RunOptions
from mlconform.records import CellRecord, StageRecord
from mlconform.report.history import build_seconds
from mlconform.runner.ahead import processes_ahead


@pytest.mark.parametrize(
    ("options", "cores", "on_cpu", "processes"),
    [
        ({}, 2, False, 0),
        ({}, 8, False, 2),
        ({}, 128, False, 4),
        ({}, 16, True, 0),
        ({"strict_latency": True}, 16, False, 0),
        ({"max_slowdown": 2}, 16, False, 0),
        ({"max_slowdown": 2, "build_ahead": 3}, 2, True, 3),
        ({"build_ahead": 0}, 16, False, 0),
    ],
)
def test_only_spare_cores_work_ahead_and_not_while_speed_is_judged(options, cores, on_cpu, processes):
    assert processes_ahead(RunOptions(**options), cores, on_cpu=on_cpu) == processes


def test_a_builds_time_in_the_history_is_its_work_wherever_it_was_done():
    stages = {"build": StageRecord(status="pass", seconds=2, seconds_ahead=9)}
    cell = CellRecord(
        impl="builtin", model="gptj", scenario="Offline", gpu="h100", status="pass", stages=stages
    )

    assert build_seconds(cell) == 11
