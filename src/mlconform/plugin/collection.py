"""Makes a test for each cell, marked so that `-m` can choose among them."""

import gc
import sys
from collections.abc import Generator, Iterator
from functools import cache
from pathlib import Path

import msgspec
import pytest

from mlconform.catalog.models import all_models
from mlconform.files import write_atomically
from mlconform.plugin.markers import GPU_ONLY
from mlconform.plugin.placement import PLACEMENT, Placement, placement_of
from mlconform.records import PROBE_SCENARIO, SCENARIOS, STAGES, Stage
from mlconform.report.collector import collector_paused
from mlconform.resources import data_root
from mlconform.runner.plan import Plan, PlannedCell
from mlconform.runner.request import Request
from mlconform.runner.stages import DEFINITIONS

CELL_FIXTURE = "cell"

_OUR_TESTS = {
    "test_conformance.py": {
        *(f"test_{stage}" for stage in STAGES),
        *("test_harness_ran_in_this_attempt", "test_harness_ran_on_this_gpu"),
    },
    "test_probes.py": {"test_probe"},
}


class Collection:
    def __init__(self, request: Request, plan: Plan, placements_file: Path | None = None) -> None:
        """An xdist worker leaves its placements in `placements_file`: its controller sees only ids."""
        self._earlier = request.earlier
        self._plan = plan
        self._modules: dict[str, Path] = {}
        self._placements_file = placements_file
        models = {*all_models(), *(planned.cell.model for planned in plan.cells.values())}
        self._marker_families = (models, {scenario.lower() for scenario in SCENARIOS})

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """Tests live as long as the run, so looking among thousands of them for garbage is time lost."""
        with collector_paused():
            try:
                return (yield)
            finally:
                gc.freeze()

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        """pytest would refuse a file that is named like one of ours, or like another of the user's."""
        if isinstance(collector, pytest.Module):
            name = collector.path.stem
            if self._modules.get(name, collector.path) != collector.path:
                sys.modules.pop(name, None)
            self._modules[name] = collector.path

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if CELL_FIXTURE not in metafunc.fixturenames:
            return
        test = metafunc.definition
        stage, is_ours = _stage_of(test), _is_ours(test)
        stage_markers = (stage, DEFINITIONS[stage].part_of or stage)
        cases = []
        for planned in self._cells_for(test, stage):
            marks = [_marker(name) for name in dict.fromkeys((*planned.markers, *stage_markers))]
            if is_ours:
                # Docker's SDK drops a socket that fails to connect. With `-W error`, that would fail
                # whichever cell runs when it is collected.
                marks.append(pytest.mark.filterwarnings("ignore::ResourceWarning"))
            placed = Placement("", planned.id, stage, is_ours)
            if stage not in planned.stages:
                if is_ours or planned.settled:
                    continue
                placed = Placement("")
                marks.append(pytest.mark.skip(reason=planned.lacks(stage)))
            elif planned.settled and planned.settled.status in ("unsupported", "absent"):
                marks.append(pytest.mark.skip(reason=f"{planned.settled.status}: {planned.settled.reason}"))
            cases.append(pytest.param(placed, id=planned.id, marks=marks))
        if not cases:
            skip = pytest.mark.skip(
                reason=f"no cell of this run has the {stage} stage and this test's markers"
            )
            cases.append(
                pytest.param(Placement("", is_ours=is_ours), id="no-cell", marks=[_marker(stage), skip])
            )
        metafunc.parametrize(CELL_FIXTURE, cases, indirect=True)

    def _cells_for(self, test: pytest.Item, stage: Stage) -> Iterator[PlannedCell]:
        """Markers of models and scenarios on a test keep it to their cells."""
        names = {mark.name for mark in test.iter_markers()}
        wanted = [names & family for family in self._marker_families]
        for planned in self._plan.cells.values():
            if (
                (stage in planned.stages or (stage == "probe") == (planned.cell.scenario == PROBE_SCENARIO))
                and all(not some or own in some for own, some in zip(planned.markers, wanted, strict=True))
                and not (GPU_ONLY in names and planned.cell.gpu.is_cpu)
                and self._is_to_run_again(planned.id, stage)
            ):
                yield planned

    def _is_to_run_again(self, cell_id: str, stage: Stage) -> bool:
        if self._earlier is None:
            return True
        if (earlier := self._earlier.get(cell_id)) is None:
            return False
        # A stage may be new since then, through a flag or an upgrade.
        return stage in earlier.stages or {stage, *DEFINITIONS[stage].needs}.isdisjoint(earlier.deselected)

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, object, object]:
        made = yield
        if not isinstance(made, list):
            return made
        kept = []
        for item in made:
            placed = item.callspec.params.get(CELL_FIXTURE) if hasattr(item, "callspec") else None
            if isinstance(placed, Placement):
                if placed.is_ours and placed.cell is None:  # For a stage that no cell has.
                    continue
                item.stash[PLACEMENT] = placed
            kept.append(item)
        return kept

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, None, None]:
        yield
        # After every other plugin has had its say: a cell's stages must run together, and in order.
        positions = {cell_id: position for position, cell_id in enumerate(self._plan.cells)}

        def place(item: pytest.Item) -> tuple[int, int, bool, bool]:
            placed = placement_of(item)
            if placed.cell is None:
                return -1, 0, False, False
            is_the_stage = getattr(item, "originalname", "") == f"test_{placed.stage}"
            return positions[placed.cell], STAGES.index(placed.stage), not placed.is_ours, not is_the_stage

        items.sort(key=place)
        for item in items:  # Only now is its id final, as another plugin may rename it.
            item.stash[PLACEMENT] = msgspec.structs.replace(placement_of(item), test=item.nodeid)
        if self._placements_file:
            write_atomically(
                self._placements_file, msgspec.json.encode([placement_of(item) for item in items])
            )


def _stage_of(test: pytest.Function) -> Stage:
    """By its marker, or else by the word after `test_`. Any other test is about the harness."""
    marked = [stage for stage in STAGES if test.get_closest_marker(stage)]
    named = [stage for stage in STAGES if f"{test.originalname}_".startswith(f"test_{stage}_")]
    return (marked or named or ["harness"])[-1]


def _is_ours(test: pytest.Function) -> bool:
    """By name, so that a copy of the suites is ours too, and a test that is added to it is not."""
    theirs = test.config.getoption("mlconform_suites")  # Collected beside ours, not in their place.
    if theirs and test.path.is_relative_to(theirs) and not test.path.is_relative_to(data_root() / "suites"):
        return False
    return test.cls is None and test.originalname in _OUR_TESTS.get(test.path.name, ())


@cache
def _marker(name: str) -> pytest.MarkDecorator:
    marker: pytest.MarkDecorator = getattr(pytest.mark, name)  # `3d-unet` cannot be written as an attribute.
    return marker
