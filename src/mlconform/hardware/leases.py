"""Leases on GPUs: no card runs two cells at once, in one run or across runs."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from mlconform.errors import StageFailure
from mlconform.hardware import health
from mlconform.hardware.nvml import GpuLost
from mlconform.hardware.processes import Residence, nobody
from mlconform.locks import FileLock, host_lock, wait_until
from mlconform.records import Device

LOST_GPU_FIX = "Look for Xid messages in `dmesg`, then reset the card or restart the host."


@dataclass
class Lease:
    locks: dict[Device, FileLock] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def devices(self) -> tuple[Device, ...]:
        return tuple(sorted(self.locks, key=lambda device: device.index))

    def release(self) -> None:
        for lock in self.locks.values():
            lock.release()


class Leases:
    """Hands out cards that are unleased, reachable and used by nobody else."""

    def __init__(self, *, patience: float, share: bool) -> None:
        self._patience = patience  # How long to wait for a process that is not a run of ours.
        self._share = share
        self._blocked_since: float | None = None
        self._waited_for: set[tuple[str, ...]] = set()

    def acquire(
        self,
        pool: Sequence[Device],
        count: int,
        while_waiting: Callable[[], None],
        is_resident: Residence = nobody,
    ) -> Lease:
        """`count` cards of the pool. Waits for other cells as long as they take."""
        lease = Lease()
        with ExitStack() as on_failure, ExitStack() as afterwards:
            on_failure.callback(lease.release)
            if count > 1:
                # Only one cell at a time may hold some cards while it waits for more, so none can deadlock.
                turnstile = host_lock("gathering GPUs")
                turnstile.acquire(while_waiting)
                afterwards.callback(turnstile.release)
            self._blocked_since = None
            wait_until(lambda: self._gather(lease, pool, count, is_resident), while_waiting)
            on_failure.pop_all()
        return lease

    def _gather(self, lease: Lease, pool: Sequence[Device], count: int, is_resident: Residence) -> bool:
        lost: list[str] = []
        busy: list[str] = []
        for device in pool:
            if len(lease.locks) == count:
                break
            if device in lease.locks or not (lock := host_lock(f"GPU {device.uuid}")).try_acquire():
                continue
            try:
                if others := health.holders(device, is_resident):
                    busy.append(f"GPU {device.index} is in use by {', '.join(others)}.")
                if not others or self._share:
                    lease.warnings += health.desktop_warnings(device)
                    lease.locks[device] = lock
            except GpuLost:
                lost.append(health.lost_message(device))
            finally:
                if device not in lease.locks:
                    lock.release()
        if len(lease.locks) == count:
            lease.warnings += lost + busy
            return True
        if len(pool) - len(lost) < count:
            raise StageFailure(" ".join(lost), category="driver", fix=LOST_GPU_FIX)
        if len(pool) - len(lost) - len(busy) < count and not self._share:
            self._give_up_in_time(busy)
        return False

    def _give_up_in_time(self, busy: list[str]) -> None:
        self._blocked_since = self._blocked_since or time.monotonic()
        # Having waited out these very processes once, a night of cells need not each wait again.
        if time.monotonic() - self._blocked_since >= self._patience or tuple(busy) in self._waited_for:
            self._waited_for.add(tuple(busy))
            raise StageFailure(
                f"{' '.join(busy)} It was not free after {self._patience:g} s.",
                category="driver",
                fix="End that process, wait longer with --gpu-wait, or run beside it with --share-gpu.",
            )
