"""What the processes of one run tell each other, through small files in the run's folder."""

import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from mlconform.files import MIB, encode_json
from mlconform.records import StageRecord

STATE_NAME = ".state"

_RESERVE_BYTES = 4 * MIB


class SharedBuild(Struct):
    """How this run's build of one engine went."""

    cell: str
    result: StageRecord
    cards: list[str] = []


class Activity(Struct):
    """What one worker is doing."""

    label: str
    since: float
    last_line: str


class RunState:
    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / STATE_NAME

    def create(self) -> None:
        self._folder.mkdir(exist_ok=True)
        for left_by_killed_run in (*self._folder.glob("activity-*"), *self._folder.glob("stop-*")):
            left_by_killed_run.unlink()
        # Given back when the disk fills, so that there is room to say so.
        with suppress(OSError), (self._folder / "reserve").open("wb") as reserve:
            os.posix_fallocate(reserve.fileno(), 0, _RESERVE_BYTES)

    def free_reserve(self) -> None:
        (self._folder / "reserve").unlink(missing_ok=True)

    def remove(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def subfolder(self, name: str) -> Path:
        return self._folder / name

    def shared_build(self, key: str) -> SharedBuild | None:
        try:
            return msgspec.json.decode((self._folder / f"build-{key}").read_bytes(), type=SharedBuild)
        except (OSError, msgspec.DecodeError):
            return None

    def share_build(self, key: str, build: SharedBuild) -> None:
        self._tell(f"build-{key}", encode_json(build))

    def stop_starting_cells(self, reason: str) -> None:
        self._tell("stop-starting", reason.encode(errors="replace"))

    def reason_to_stop_starting(self) -> str:
        try:
            return (self._folder / "stop-starting").read_text(errors="replace")
        except OSError:
            return ""

    def stop_now(self) -> None:
        self._tell("stop-now", b"")

    def must_stop_now(self) -> bool:
        return (self._folder / "stop-now").exists()

    def set_activity(self, activity: Activity | None) -> None:
        name = f"activity-{os.getpid()}"
        if activity is None:
            (self._folder / name).unlink(missing_ok=True)
        else:
            self._tell(name, msgspec.json.encode(activity))

    def activities(self, *, newer_than: float) -> list[Activity]:
        """Of the workers that have been heard from in the last so many seconds, the oldest first."""
        found = []
        for path in self._folder.glob("activity-*"):
            with suppress(OSError, msgspec.DecodeError):
                if time.time() - path.stat().st_mtime < newer_than:
                    found.append(msgspec.json.decode(path.read_bytes(), type=Activity))
        return sorted(found, key=lambda activity: activity.since)

    def _tell(self, name: str, content: bytes) -> None:
        # None of this is a result, so a full disk may lose it, and it need not outlast a power cut.
        partial = self._folder / f".{name}.{os.getpid()}"
        with suppress(OSError):
            partial.write_bytes(content)
            partial.replace(self._folder / name)
