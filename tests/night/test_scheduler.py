"""The scheduler, on stand-in workers that hold back their last test as xdist's do."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from mlconform.plugin.placement import Placement
from mlconform.plugin.scheduler import CellScheduler

IMPLEMENTATION = SimpleNamespace(name="mine", exclusive_resource=lambda: None)


class Worker:
    def __init__(self):
        self.queue = []
        self.shutting_down = False

    def send_runtest_some(self, indices):
        assert not self.shutting_down
        self.queue += indices

    def shutdown(self):
        self.shutting_down = True

    @property
    def can_run(self):
        return len(self.queue) > (0 if self.shutting_down else 1)


def planned(number, kind, sitting):
    return SimpleNamespace(
        id=f"cell{number}",
        settled=None,
        sitting=(kind, number // sitting) if sitting else None,
        impl=IMPLEMENTATION,
        cell=SimpleNamespace(model=f"model{number % 3}", gpu_count=1, gpu=SimpleNamespace(slug=kind)),
        target=SimpleNamespace(devices=[SimpleNamespace(uuid=kind)]),
    )


class Bench:
    def __init__(self, cells, workers, sitting=0):
        """Each cell is its kind of GPU and how many stages it has. Up to `sitting` share a server."""
        plan = {f"cell{number}": planned(number, kind, sitting) for number, (kind, _) in enumerate(cells)}
        self.tests = [
            (f"cell{number}", stage)
            for number, (_, stages) in enumerate(cells)
            for stage in ("preflight", "build", "harness")[-stages:]
        ]
        placements = [Placement(f"s.py::test_{s}[{c}]", c, s, is_ours=True) for c, s in self.tests]
        self.scheduler = CellScheduler(SimpleNamespace(cells=plan), workers, placements)
        self.workers = []
        for _ in range(workers):
            self.add_worker()

    def add_worker(self):
        self.workers.append(Worker())
        self.scheduler.add_node(self.workers[-1])
        self.scheduler.add_node_collection(self.workers[-1], [f"s.py::test_{s}[{c}]" for c, s in self.tests])
        if self.scheduler.collection_is_completed:
            self.scheduler.schedule()


@given(
    cells=st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 3)), min_size=1, max_size=20),
    workers=st.integers(1, 5),
    sitting=st.sampled_from([0, 3]),
    chance=st.randoms(),
)
def test_every_cell_runs_once_on_one_worker_and_a_crash_costs_only_its_own(cells, workers, sitting, chance):
    bench = Bench(cells, workers, sitting)
    ran, crashed = [], set()
    while runnable := [worker for worker in bench.workers if worker.can_run]:
        worker = chance.choice(runnable)
        if chance.random() < 0.05:
            crashed.add(bench.tests[worker.queue[0]][0])
            bench.workers.remove(worker)
            assert bench.scheduler.remove_node(worker)
            bench.add_worker()
        else:
            ran.append((worker.queue.pop(0), worker))
            bench.scheduler.mark_test_complete(worker, ran[-1][0])

    assert bench.scheduler.tests_finished
    assert not bench.scheduler.has_pending
    survivors = sorted(bench.tests[index] for index, _ in ran if bench.tests[index][0] not in crashed)
    assert survivors == sorted(test for test in bench.tests if test[0] not in crashed)
    placements = {(bench.tests[index][0], worker) for index, worker in ran}
    assert len(placements) == len({cell for cell, _ in placements})


def test_each_kind_of_gpu_gets_work_from_the_start():
    bench = Bench([("a", 3)] * 5 + [("b", 3)] * 5, workers=2)
    assert [bench.tests[worker.queue[0]][0] for worker in bench.workers] == ["cell0", "cell5"]


def test_the_cells_of_one_server_go_to_one_worker_together():
    bench = Bench([("a", 1)] * 6, workers=2, sitting=3)
    assert [worker.queue for worker in bench.workers] == [[0, 1, 2], [3, 4, 5]]
