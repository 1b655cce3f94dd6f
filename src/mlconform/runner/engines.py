"""Gets a cell its engine: from a cell before it, from the cache, or by building it, once."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from mlconform.engine_cache import CachedEngine, digest
from mlconform.errors import StageFailure
from mlconform.implementations.job import Cell, Job
from mlconform.implementations.protocol import Implementation
from mlconform.records import StageRecord
from mlconform.runner.bench import Bench
from mlconform.runner.evidence import require_fresh_engine
from mlconform.runner.state import SharedBuild


class CellEngine:
    """One cell's hold on its engine, which keeps it from being evicted until `release`."""

    def __init__(
        self, cell_id: str, impl: Implementation[Any], cell: Cell, bench: Bench, cards: Sequence[str] = ()
    ) -> None:
        self.entry: CachedEngine | None = None
        self._cell_id = cell_id
        self._impl = impl
        self._cell = cell
        self._bench = bench
        self._cards = list(cards)
        self._reusable = impl.caches_engines(cell)
        self._key = digest(self._key_parts())
        self._rejected = ""

    @contextmanager
    def exclusively(self, while_waiting: Callable[[], None]) -> Iterator[None]:
        lock = self._bench.cache.build_lock(self._key)
        lock.acquire(while_waiting)
        try:
            yield
        finally:
            lock.release()

    def from_this_run(self) -> StageRecord | None:
        """The build of another cell, failed or not, if this cell can share it."""
        shared = self._bench.state.shared_build(self._key)
        if shared is None or (shared.result.status == "pass" and not self._adopt_cached()):
            return None
        if shared.cell == self._cell_id:  # Its own, from before the run was interrupted.
            return shared.result
        if shared.result.status == "pass":
            return replace(shared.result, seconds=0.0, seconds_ahead=0.0, shared_with=shared.cell, notes=[])
        if self._impl.keeps_running and shared.cards != self._cards:
            return None  # A start that failed on one card may work on another.
        reason = f"Its engine failed to build in {shared.cell}: {shared.result.reason}"
        return replace(shared.result, seconds=0.0, seconds_ahead=0.0, shared_with=shared.cell, reason=reason)

    def awaits_build(self) -> bool:
        """As far as can be told now, and without reading the engine."""
        if self._bench.state.shared_build(self._key):
            return False
        return self._bench.request.options.rebuild or not self._bench.cache.has(self._key)

    def obtain(self, job: Job, *, afresh: bool = False) -> bool:
        """Takes the engine from the cache, and then returns true, or builds it."""
        request = self._bench.request
        if not (afresh or request.options.rebuild) and self._adopt_cached():
            assert self.entry
            assert self.entry.manifest
            job.log.note(f"Using the engine of run {self.entry.manifest.run}, from {self.entry.engine_dir}")
            return True
        if self._rejected:
            job.notes.append(f"The cached engine was not used: {self._rejected}.")
        # An engine that no longer builds must not go on passing from the cache.
        while superseded := self._bench.cache.find(self._key):
            superseded.withdraw()
            superseded.release()
        self.release()
        self._bench.make_room_for_engine()
        self.entry = self._bench.cache.create(self._key)
        job.engine_dir = self.entry.engine_dir
        began = time.time()
        files = require_fresh_engine(self._impl.build(job), job, began)
        self.entry.commit(files, run=request.run_id, reusable=self._reusable)
        return False

    def share(self, result: StageRecord) -> None:
        self._bench.state.share_build(self._key, SharedBuild(self._cell_id, result, self._cards))

    def lend_to(self, job: Job, *, may_differ: bool = False) -> None:
        assert self.entry
        if not may_differ and (damage := self.entry.damage()):
            raise StageFailure(
                f"The engine is no longer the one that was built: {damage}.",
                category="engine-mismatch",
                fix="Find what else writes to that file, then run again.",
            )
        job.engine_dir, job.engine_files = self.entry.engine_dir, self.entry.files

    def withdraw(self) -> None:
        if self.entry:
            self.entry.withdraw()

    def release(self) -> None:
        if self.entry:
            self.entry.release()
            self.entry = None

    def _adopt_cached(self) -> bool:
        self.release()
        self.entry = self._bench.cache.find(self._key)
        if self.entry and (damage := self.entry.damage()):
            self._rejected = damage
            self.withdraw()
            self.release()
        return self.entry is not None

    def _key_parts(self) -> dict[str, str]:
        impl, cell, request = self._impl, self._cell, self._bench.request
        return {
            **{f"{impl.kind}.{name}": value for name, value in impl.engine_key(cell).items()},
            "implementation": impl.full_name,
            "model": cell.model,
            "batch": str(cell.batch_size if impl.engine_has_batch_size else None),
            "gpu": f"{cell.gpu_count} x {cell.gpu.name}, SM {cell.gpu.sm}",
            "driver": "" if cell.gpu.is_cpu else f"{request.inventory.driver} CUDA {request.inventory.cuda}",
            "run": "" if self._reusable else request.run_id,
        }
