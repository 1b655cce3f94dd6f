"""Remembers LoadGen logs that carry no stamp, so that none is accepted twice."""

import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mlconform.loadgen import freshness

# An older log is refused for its time, whatever the zone.
_KEPT_SECONDS = 3 * 86400


class SeenLogs:
    def __init__(self, folders: Sequence[Path]) -> None:
        """Each folder gets an empty file for each log. One that can be written is enough."""
        self._folders = folders
        self._pruned = False

    def remember(self, detail: Path) -> bool:
        """Says whether the log is new."""
        name, is_new = freshness.fingerprint(detail), True
        for folder in self._folders:
            with suppress(OSError):
                folder.mkdir(parents=True, exist_ok=True)
                try:
                    (folder / name).touch(exist_ok=False)
                except FileExistsError:
                    is_new = False
        if not self._pruned:
            self._pruned = True
            self._prune()
        return is_new

    def _prune(self) -> None:
        for path in (path for folder in self._folders for path in folder.glob("[0-9a-f]" * 32)):
            with suppress(OSError):
                if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    path.unlink()
