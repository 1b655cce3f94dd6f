"""What each stage says about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mlconform.implementations.job import Cell
from mlconform.implementations.protocol import Implementation
from mlconform.records import Stage, StageRecord
from mlconform.runner.work import CellWork


@dataclass(frozen=True)
class StageDefinition:
    name: Stage
    run: Callable[[CellWork], StageRecord]  # One try, with its judgement.
    needs: tuple[Stage, ...] = ()  # Those of these that the cell has run first, selected or not.
    takes_gpu: bool = True
    retry_from: Stage | None = None  # Where another try begins. With `None` there is no other.
    # Whether a cell has this stage although its kind does not list it.
    is_added: Callable[[Implementation[Any], Cell], bool] = lambda impl, cell: False
    timed_as: Stage | None = None  # The stage whose deadline it takes, if kinds do not know of it.
    part_of: Stage | None = None  # Its tests also have that stage's marker.
    most_runs: int = 1  # Each has that deadline.
