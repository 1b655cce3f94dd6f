"""File locks that the kernel frees when their holder dies, however it dies."""

import fcntl
import hashlib
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from mlconform.errors import InputError

_POLL_SECONDS = 0.02


class FileLock:
    """An `flock` on a file that every user of the host may lock. Children do not inherit it."""

    def __init__(self, path: Path, *, shared: bool = False) -> None:
        self.path = path
        self._mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        self._descriptor: int | None = None

    def try_acquire(self) -> bool:
        descriptor = self._open()
        try:
            fcntl.flock(descriptor, self._mode | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._descriptor = descriptor
        return True

    def acquire(self, while_waiting: Callable[[], None]) -> None:
        """Waits for the lock. `while_waiting` is called often, and gives up by raising."""
        wait_until(self.try_acquire, while_waiting)

    def release(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _open(self) -> int:
        try:
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except PermissionError:
            # Linux refuses O_CREAT on another user's file in a sticky folder. A read lock handle will do.
            if not self.path.exists():
                raise
            return os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW)
        with suppress(PermissionError):
            os.fchmod(descriptor, 0o666)
        return descriptor


def wait_until(condition: Callable[[], bool], while_waiting: Callable[[], None]) -> None:
    while not condition():
        while_waiting()
        time.sleep(_POLL_SECONDS)


def host_lock(resource: str) -> FileLock:
    """The lock that all runs on this host, by any user, take for the named resource."""
    # Not TMPDIR, which schedulers and CI runners set per job: two jobs must see the same locks.
    shared_root = Path("/tmp") if os.access("/tmp", os.W_OK) else Path(tempfile.gettempdir())
    folder = Path(os.environ.get("MLCONFORM_LOCK_DIR") or shared_root / "mlconform-locks")
    with suppress(OSError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    if not (os.access(folder, os.W_OK | os.X_OK) and folder.is_dir()):
        raise InputError(
            f"The lock folder {folder} cannot be written. Make it a folder that every user may write to "
            "(`chmod 1777`), or set MLCONFORM_LOCK_DIR to another, the same for all runs on this host."
        )
    return FileLock(folder / f"{hashlib.sha256(os.fsencode(resource)).hexdigest()[:32]}.lock")
