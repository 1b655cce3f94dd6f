"""What one process needs to run cells: the journal, the leases, the engine cache and the clock."""

import math
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from mlconform.engine_cache import EngineCache
from mlconform.files import GIB
from mlconform.hardware.leases import Leases
from mlconform.implementations.protocol import Implementation
from mlconform.journal import Journal
from mlconform.lab.labfile import Lab
from mlconform.records import CellRecord
from mlconform.redaction import printable
from mlconform.runner.remeasuring import UsualSpeeds
from mlconform.runner.request import Request
from mlconform.runner.seen_logs import SeenLogs
from mlconform.runner.state import Activity, RunState

_PROGRESS_SECONDS = 0.5
_TRIM_SECONDS = 2.0
_REPORTING_SHARE, _LONGEST_REPORTING_SECONDS = 0.02, 60.0


class Bench:
    def __init__(self, request: Request, lab: Lab) -> None:
        self.request = request
        self.lab = lab
        self.state = RunState(request.run_dir)
        self.cache = EngineCache(request.engine_cache)
        self.leases = Leases(patience=request.options.gpu_wait, share=request.options.share_gpu)
        self.seen_logs = SeenLogs([self.state.subfolder("seen-logs"), request.engine_cache / ".seen-logs"])
        self._latest: dict[str, Implementation[Any]] = {}  # By name: the variant that is in use.
        self._journal = Journal(request.run_dir)
        self._cell_seconds: list[float] = []
        self._versions: dict[str, dict[str, str]] = {}
        self._cannot_record = ""
        self._last_trimmed = -math.inf

    @cached_property
    def usual_speeds(self) -> UsualSpeeds:
        return UsualSpeeds(self.state, self.request)

    def use(self, impl: Implementation[Any]) -> None:
        """An entry's variants would otherwise each keep a container, or a process with PyTorch in it."""
        if (other := self._latest.get(impl.name, impl)) is not impl:
            other.close()
        self._latest[impl.name] = impl

    def record(self, cell: CellRecord, *, durable: bool) -> None:
        """Journals the cell's state. If that fails the run stops, since its results would be lost."""
        versions = None
        if durable and (impl := self._latest.get(cell.impl)):
            learnt = impl.versions()
            if learnt != self._versions.get(impl.full_name):
                self._versions[impl.full_name] = dict(learnt)
                versions = {impl.full_name: learnt}
        for _ in range(2):
            try:
                self._journal.append(cells=[cell], versions=versions, durable=durable)
            except OSError as error:
                self._cannot_record = (
                    f"{self._journal.path} could not be written: {error.strerror}. "
                    f"Free space there, then finish the run with --resume={self.request.run_dir}."
                )
                self.state.free_reserve()
                self.state.stop_starting_cells(self._cannot_record)
            else:
                return

    def cell_took(self, seconds: float) -> None:
        self._cell_seconds.append(seconds)

    def reason_not_to_start(self) -> str:
        """Why no further cell may start, if that is so."""
        if budget := self.request.time_budget:
            usual_cell = sum(self._cell_seconds) / len(self._cell_seconds) if self._cell_seconds else 0.0
            reporting = min(budget * _REPORTING_SHARE, _LONGEST_REPORTING_SECONDS)
            if time.time() + usual_cell + reporting > self.request.started + budget:
                self.state.stop_starting_cells(
                    f"The time budget of {budget:g} s left no time for more cells."
                )
        return self._cannot_record or self.state.reason_to_stop_starting()

    def make_room_for_engine(self) -> None:
        # Trimming reads the whole cache, and builds that follow each other this fast cannot have filled it.
        if time.monotonic() - self._last_trimmed > _TRIM_SECONDS:
            self.cache.trim(self.request.engine_cache_limit_gib * GIB)
            self._last_trimmed = time.monotonic()

    def progress(self, label: str) -> Callable[[str], None]:
        """A function to call often with the latest line of output. A short stage costs nothing."""
        since = shown = time.time()

        def show(last_line: str) -> None:
            nonlocal shown
            if (now := time.time()) - shown >= _PROGRESS_SECONDS:
                shown = now
                self.state.set_activity(Activity(label, since, printable(last_line)))

        return show

    def new_work_dir(self, cell_id: str, stage: str) -> Path:
        """A folder that has never been used, so that nothing in it is of an earlier try."""
        parent = self.request.run_dir / "logs" / cell_id
        parent.mkdir(parents=True, exist_ok=True)
        earlier_tries = sum(1 for _ in parent.glob(f"{stage}*"))
        folder = parent / (f"{stage}-{earlier_tries + 1}" if earlier_tries else stage)
        folder.mkdir()
        return folder

    def close(self) -> None:
        while self._latest:
            self._latest.popitem()[1].close()
