"""A harness that has lost a worker is stopped once it is idle, and only then."""

import sys
import time
from contextlib import closing

import pytest

from mlconform.errors import StageFailure
from mlconform.execution.command import Command
from mlconform.execution.log import StageLog
from mlconform.implementations.job import Cell, Job
from mlconform.loadgen.settings import Load
from mlconform.records import CPU
from mlconform.runner import dead_workers
from tests.support import harness

pytestmark = pytest.mark.slow  # Each waits for seconds, as the watch does.

THREAD_DIES = "import threading, time; threading.Thread(target=lambda: 1 / 0).start(); time.sleep(0.5)\n"
PROCESS_DIES = "import multiprocessing, time; multiprocessing.Process(target=lambda: 1 / 0).start()\n"
FOR_A_WHILE = "end = time.time() + 7\nwhile time.time() < end: "


@pytest.fixture
def watched(tmp_path, monkeypatch):
    monkeypatch.setattr(dead_workers, "IDLE_SECONDS", 3.0)

    def run(source, earlier=b"", has_started=True):
        if has_started:
            (tmp_path / "mlperf_log_detail.txt").touch()
        with closing(StageLog(tmp_path / "output.log")) as log:
            log.feed(earlier, None)
            load = Load(scenario="Offline", queries=1)
            job = Job(Cell("bert", "Offline", CPU), (), load, *[tmp_path] * 4, log, timeout=60)
            watch = dead_workers.DeadWorkerWatch(job)
            job.on_tick = lambda line: watch.look()
            (tmp_path / "harness.py").write_text(source)
            return job.run(Command([sys.executable, "harness.py"], tmp_path))

    return run


@pytest.mark.parametrize(
    "source",
    [
        THREAD_DIES + "time.sleep(99)",
        PROCESS_DIES + "time.sleep(99)",
        "print('Exception in thread ', 'as another thread cuts in'); import time; time.sleep(99)",
        THREAD_DIES + "while True: time.sleep(0.01)",
        THREAD_DIES + "while True: print(time.strftime('%H:%M:%S'), 'waiting'); time.sleep(0.5)",
    ],
)
def test_an_idle_harness_is_stopped(watched, source):
    with pytest.raises(StageFailure, match="A worker of the harness died") as failure:
        watched(source)
    assert failure.value.evidence[0].line == 2


@pytest.mark.parametrize(
    "source",
    [
        THREAD_DIES + FOR_A_WHILE + "pass",
        THREAD_DIES + "for done in range(7): print('samples done:', done); time.sleep(1)",
        THREAD_DIES + FOR_A_WHILE + "open('mlperf_log_accuracy.json', 'a').write('x'); time.sleep(1)",
    ],
)
def test_a_harness_that_works_on_is_left_alone(watched, source):
    assert watched(source) == 0


def test_a_harness_may_wait_for_longer_before_loadgen_starts(watched):
    assert watched(THREAD_DIES + "time.sleep(7)", has_started=False) == 0


def test_a_death_in_an_earlier_run_of_the_stage_does_not_count(watched):
    assert watched("import time; time.sleep(6)", earlier=b"Exception in thread Thread-1:\n") == 0


def test_a_cell_ends_within_a_minute_with_the_workers_own_error(conform):
    dies = "import threading; issue = lambda _: threading.Thread(target=__import__, args=['no_such']).start()"
    started = time.monotonic()
    cell = conform("--gpu=cpu", lab=harness.lab_entry(harness=dies)).cell
    assert time.monotonic() - started < 60
    assert (cell["status"], cell["category"]) == ("error", "dependency")
    assert "no_such" in cell["reason"]
