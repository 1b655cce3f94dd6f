"""Hands whole cells to xdist workers, so that every GPU has work and as few workers as possible wait.

It only steers. That no card runs two cells at once is up to the leases, whatever is scheduled.
"""

from collections import Counter, deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from mlconform.plugin.placement import Placement
from mlconform.runner.plan import Plan, PlannedCell

_LOOK_AHEAD = 32


class Worker(Protocol):
    @property
    def shutting_down(self) -> bool: ...
    def send_runtest_some(self, indices: Sequence[int]) -> None: ...
    def shutdown(self) -> None: ...


@dataclass(frozen=True)
class _Claim:
    """`amount` of something of which there is `capacity`: cards of one kind, or a checkout."""

    resource: str
    amount: int
    capacity: int


@dataclass
class _Unit:
    """The tests of one cell."""

    claims: tuple[_Claim, ...]
    engine: tuple[int | str, ...]  # Cells that agree on this may wait for one build.
    sitting: Hashable = None  # As the plan's. Cells that agree on it go to one worker together.
    tests: list[int] = field(default_factory=list)


class CellScheduler:
    def __init__(self, plan: Plan, workers: int, placements: Sequence[Placement]) -> None:
        """`placements` has one for each test by the time that the workers have collected."""
        self._placements = placements
        self._plan = plan
        self._expected_workers = workers
        self._collection: list[str] = []
        self._collected: set[Worker] = set()
        self._pending: dict[Worker, list[int]] = {}
        self._unit_of: dict[int, _Unit] = {}
        self._lanes: dict[tuple[_Claim, ...], deque[_Unit]] = {}
        self._built: set[tuple[int | str, ...]] = set()

    @property
    def nodes(self) -> list[Worker]:
        return list(self._pending)

    @property
    def collection_is_completed(self) -> bool:
        return len(self._collected) >= self._expected_workers

    @property
    def tests_finished(self) -> bool:
        held_back_at_most = all(len(tests) < 2 for tests in self._pending.values())
        return self.collection_is_completed and not self._lanes and held_back_at_most

    @property
    def has_pending(self) -> bool:
        return bool(self._lanes) or any(self._pending.values())

    def add_node(self, node: Worker) -> None:
        self._pending[node] = []

    def add_node_collection(self, node: Worker, collection: Sequence[str], *_: object) -> None:
        if self._collected and list(collection) != self._collection:
            raise RuntimeError(
                "The workers collected different tests. Was the lab file edited during the run?"
            )
        self._collection = list(collection)
        self._collected.add(node)

    def schedule(self) -> None:
        if not self._unit_of:
            self._make_units()
        # One cell each first, or the first worker would take two while the last got none.
        for wanted in (1, 2):
            for node in self.nodes:
                self._top_up(node, wanted)

    def mark_test_complete(self, node: Worker, item_index: int, duration: float = 0) -> None:
        self._pending[node].remove(item_index)
        unit = self._unit_of[item_index]
        if item_index == unit.tests[-1] or self._placements[item_index].stage == "build":
            self._built.add(unit.engine)
        self._top_up(node, 2)

    def mark_test_pending(self, item: str) -> None:
        raise NotImplementedError("A stage cannot be queued apart from its cell. Use --retries.")

    def remove_pending_tests_from_node(self, node: Worker, indices: Sequence[int]) -> None:
        raise NotImplementedError("Cells are never taken back from a worker.")

    def remove_node(self, node: Worker) -> str | None:
        """A crash costs the cell that was running. Running it again could crash every worker in turn."""
        pending = self._pending.pop(node)
        if not pending:
            return None
        for unit in self._units_in(pending)[1:]:
            self._lanes.setdefault(unit.claims, deque()).appendleft(unit)
        return self._collection[pending[0]]

    def _make_units(self) -> None:
        units: dict[str, _Unit] = {}
        for index, placed in enumerate(self._placements):
            name = placed.cell or placed.test
            if name not in units:
                units[name] = _unit_for(self._plan.cells[name]) if placed.cell else _Unit((), (name,))
                self._lanes.setdefault(units[name].claims, deque()).append(units[name])
            units[name].tests.append(index)
            self._unit_of[index] = units[name]

    def _units_in(self, tests: Sequence[int]) -> list[_Unit]:
        return list({id(self._unit_of[test]): self._unit_of[test] for test in tests}.values())

    def _top_up(self, node: Worker, wanted: int) -> None:
        """A worker does not start its last test until it has another, or knows that none will come."""
        if node.shutting_down or node not in self._collected:
            return
        while len(self._pending[node]) < wanted and self._lanes:
            tests = [test for unit in self._take_best(node) for test in unit.tests]
            self._pending[node] += tests
            node.send_runtest_some(tests)
        if len(self._pending[node]) < wanted:
            node.shutdown()

    def _take_best(self, node: Worker) -> list[_Unit]:
        others = [
            self._unit_of[tests[-1]] for other, tests in self._pending.items() if tests and other is not node
        ]
        claimed: Counter[str] = Counter()
        for claim in (claim for unit in others for claim in unit.claims):
            claimed[claim.resource] += claim.amount
        being_built = {unit.engine for unit in others} - self._built

        def crowding(claims: tuple[_Claim, ...]) -> tuple[float, int]:
            load = max(((claimed[c.resource] + c.amount) / c.capacity for c in claims), default=0.0)
            return max(load, 1.0), -len(self._lanes[claims])  # Of those with room, the longest queue.

        claims = min(self._lanes, key=crowding)
        lane = self._lanes[claims]
        ready = (
            place for place, unit in enumerate(islice(lane, _LOOK_AHEAD)) if unit.engine not in being_built
        )
        place = next(ready, 0)
        taken = [lane[place]]
        del lane[place]
        while taken[0].sitting and place < len(lane) and lane[place].sitting == taken[0].sitting:
            taken.append(lane[place])
            del lane[place]
        if not lane:
            del self._lanes[claims]
        return taken


def _unit_for(planned: PlannedCell) -> _Unit:
    claims = []
    if not planned.settled:
        if devices := planned.target.devices:
            claims.append(_Claim(devices[0].uuid, planned.cell.gpu_count, len(devices)))
        if resource := planned.impl.exclusive_resource():
            claims.append(_Claim(resource, 1, 1))
    # Variants share a name, but each is an instance of its own, with its own engines.
    return _Unit(
        tuple(claims), (id(planned.impl), planned.cell.model, planned.cell.gpu.slug), planned.sitting
    )
