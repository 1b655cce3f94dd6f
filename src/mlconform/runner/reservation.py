"""What a cell holds while it runs: its checkout or MLC home, its cards, and a watch on their health."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from mlconform.errors import StageFailure
from mlconform.hardware.health import Fault, HealthWatch, homes
from mlconform.hardware.leases import LOST_GPU_FIX
from mlconform.hardware.processes import nobody
from mlconform.implementations.protocol import Implementation
from mlconform.locks import host_lock
from mlconform.records import CellRecord, Device, Proof, StageRecord
from mlconform.runner.bench import Bench


class OutOfTime(Exception):
    """The run stopped starting cells while this one waited."""


class Reservation:
    def __init__(
        self,
        record: CellRecord,
        resource: str | None,
        pool: Sequence[Device],
        count: int,
        bench: Bench,
        tenant: Implementation[Any] | None = None,
    ) -> None:
        """Waits for everything. Every cell takes these in the same order, so none can deadlock.

        `tenant` keeps running on the cards, and is stopped before they are given back.
        """
        self._bench = bench
        self._record = record
        self._tenant = tenant
        self._lease_warnings: list[str] = []
        self._has_resident = False
        self._faults: list[Fault] = []  # Seen, and not yet laid on a result.
        self.card_at_fault = False
        self.first_gpu_proof: Proof | None = None  # Of the stage that started the latest process.
        self.devices: tuple[Device, ...] = ()
        show = bench.progress(record.id)

        def waiting_for(what: str) -> None:
            show(f"waiting for {what}")
            if reason := bench.reason_not_to_start():
                raise OutOfTime(reason)

        with ExitStack() as held:
            if resource:
                lock = host_lock(resource)
                lock.acquire(lambda: waiting_for(resource))
                held.callback(lock.release)
            if pool:
                is_resident = tenant.is_resident if tenant else nobody
                occupied = homes(pool, is_resident) if tenant else []
                self._has_resident = bool(occupied)
                choice = occupied if len(occupied) >= count else pool
                lease = bench.leases.acquire(choice, count, lambda: waiting_for("a free GPU"), is_resident)
                held.callback(lease.release)
                self.devices, self._lease_warnings = lease.devices, lease.warnings
            self._health = HealthWatch(self.devices)
            self._held = held.pop_all()
        self.enter(record)

    def enter(self, record: CellRecord) -> None:
        """Makes it this cell's."""
        self._record = record
        record.warnings += self._lease_warnings
        if self.devices:
            record.gpu_uuids = [device.uuid for device in self.devices]
        self._since = time.monotonic()

    def leave(self) -> None:
        """Ends one cell's turn. The cards, and what runs on them, stay for the next."""
        self._record.telemetry = self._health.telemetry
        self._record.warnings += self._health.warnings
        self._health.begin_anew()
        self._bench.cell_took(time.monotonic() - self._since)

    def require_cards(self) -> None:
        """A program on a lost card often hangs, so waiting out its deadline would waste the night."""
        if self._health.lost:
            raise StageFailure(self._health.lost, category="driver", fix=LOST_GPU_FIX)

    @contextmanager
    def forgiving_programs(self) -> Iterator[None]:
        """For a block that may crash a kernel on purpose. A fault of the card itself still counts."""
        self._faults += self._health.new_faults()
        yield
        self._faults += [fault for fault in self._health.new_faults() if fault.blames_card]

    def blame_card(self, result: StageRecord) -> bool:
        """Makes the result an error, and says so, if the card cannot be trusted with it."""
        faults, self._faults = list(dict.fromkeys([*self._faults, *self._health.new_faults()])), []
        messages = [fault.message for fault in faults]
        if not faults or (result.status != "pass" and not any(fault.blames_card for fault in faults)):
            result.notes += messages
            return False
        if result.reason and result.reason not in messages:
            result.notes.append(result.reason)
        result.status, result.category, result.reason = "error", "driver", " ".join(messages)
        result.fix, result.confidence = LOST_GPU_FIX, "certain"
        self.card_at_fault = True
        return True

    def release(self) -> None:
        with self._held:
            if self._tenant:
                self._tenant.stop()
            # With another process on the card, its memory cannot be told from a leak of ours.
            self._health.finish(check_leaks=not (self._bench.request.options.share_gpu or self._has_resident))
            self.leave()
