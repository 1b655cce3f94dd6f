"""Lets an implementation begin, on spare cores, the builds that its coming cells need."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mlconform.implementations.protocol import Implementation
from mlconform.options import RunOptions
from mlconform.runner.bench import Bench
from mlconform.runner.engines import CellEngine
from mlconform.runner.plan import PlannedCell

_CORES_FOR_EACH, _MOST_PROCESSES = 4, 4


def processes_ahead(options: RunOptions, cores: int, *, on_cpu: bool) -> int:
    if options.build_ahead is not None:
        return options.build_ahead
    # Other work on the host can slow a harness, which must not decide a verdict.
    if on_cpu or options.strict_latency or options.max_slowdown:
        return 0
    return min(cores // _CORES_FOR_EACH, _MOST_PROCESSES)


class WorkAhead:
    def __init__(self, cells: Sequence[PlannedCell], bench: Bench) -> None:
        """`cells` are those that this process will build for, in their order."""
        self._bench = bench
        self._waiting: dict[Implementation[Any], list[PlannedCell]] = {}
        self._begun: list[tuple[Implementation[Any], Path]] = []
        for planned in cells:
            if planned.impl.works_ahead and not planned.settled:
                self._waiting.setdefault(planned.impl, []).append(planned)

    def begin(self, current: PlannedCell) -> None:
        """Only for the implementation whose turn it is, or will be once the probes have had their seconds."""
        impl = current.impl
        if "probe" in current.stages and not self._begun:
            impl = next(iter(self._waiting), impl)
        if not (cells := self._waiting.pop(impl, None)):
            return
        on_cpu = any(planned.cell.gpu.is_cpu for planned in cells)
        if not (processes := processes_ahead(impl.options, len(os.sched_getaffinity(0)), on_cpu=on_cpu)):
            return
        with suppress(OSError):  # The cell that meets the same error will report it.
            due = [p.cell for p in cells if CellEngine(p.id, impl, p.cell, self._bench).awaits_build()]
            folder = Path(tempfile.mkdtemp(prefix="ahead-", dir=self._bench.state.subfolder("")))
            self._begun.append((impl, folder))
            impl.work_ahead(due, folder, processes)

    def close(self) -> None:
        for impl, folder in self._begun:
            impl.close()
            shutil.rmtree(folder, ignore_errors=True)
