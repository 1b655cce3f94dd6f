"""The stages, as a table. Each module says what its stage needs, how it runs and how it is judged."""

from collections.abc import Iterable, Sequence
from typing import Any

from mlconform.implementations.job import Cell
from mlconform.implementations.protocol import Implementation
from mlconform.records import Stage
from mlconform.runner.stages import accuracy, answers, build, compliance, harness, preflight, probe
from mlconform.runner.stages.definition import StageDefinition
from mlconform.runner.work import CellWork

_IN_ORDER = (
    preflight.STAGE,
    build.STAGE,
    harness.STAGE,
    answers.STAGE,
    accuracy.STAGE,
    compliance.STAGE,
    probe.STAGE,
)
DEFINITIONS: dict[Stage, StageDefinition] = {stage.name: stage for stage in _IN_ORDER}


def stages_of(impl: Implementation[Any], cell: Cell) -> list[Stage]:
    listed = impl.stages(cell)
    serves = "harness" in listed
    return [s.name for s in _IN_ORDER if s.name in listed or (serves and s.is_added(impl, cell))]


def with_needs(selected: Iterable[Stage], available: Sequence[Stage]) -> list[Stage]:
    wanted = {stage for name in selected for stage in (name, *DEFINITIONS[name].needs)}
    return [stage for stage in available if stage in wanted]


Stages = CellWork  # Its former name.
