"""Whether LoadGen's logs are those of this attempt."""

import hashlib
import math
import re
import time
from datetime import datetime, timezone
from pathlib import Path

from mlconform.loadgen.logs import Detail
from mlconform.loadgen.settings import is_stamp
from mlconform.records import Proof

NAME = "attempt"

# LoadGen writes the local time of wherever it runs, followed by a Z. That may be a container with a zone of
# its own, so all we know is that zones lie whole quarter hours from UTC, within these bounds.
_ZONE_STEP, _WESTMOST, _EASTMOST = 900, -12 * 3600, 14 * 3600
# Some file systems keep whole seconds only, and the clock that LoadGen reads may lag ours by a tick.
_FILE_CLOCK_SECONDS, _TICK_SECONDS = 2.0, 0.05
_RECORD_TIME = re.compile(rb'"time_ms": [\d.]+')


def echoes(detail: Detail, stamp: int | None) -> bool:
    return stamp is not None and detail.number("effective_max_duration_ms") == stamp


def judge(path: Path, detail: Detail, stamp: int | None, began: float) -> Proof:
    """By the stamp that this attempt was given, or by times for a harness that does not pass it on."""
    echoed = detail.number("effective_max_duration_ms")
    wanted = f"max_duration {stamp}, which only this attempt was given"
    if echoes(detail, stamp):
        return Proof(NAME, "held", f"The logs echo max_duration {stamp}.", wanted)
    if stamp is not None and is_stamp(echoed):
        observed = (
            f"The logs are of another attempt, from before this stage began: they echo max_duration "
            f"{echoed}, and this attempt was given {stamp}."
        )
        return Proof(NAME, "broken", observed, wanted)
    wanted = "logs that were written during this stage, and have not been seen before"
    if objection := _objection_to_times(path, detail, began):
        return Proof(NAME, "broken", objection, wanted)
    observed = "The harness does not take max_duration from our settings, so its logs' times were checked."
    return Proof(NAME, "held", observed, wanted)


def fingerprint(path: Path) -> str:
    """Of a detail log's nanosecond times, which no two runs share and which survive copying and masking."""
    return hashlib.sha256(b"".join(_RECORD_TIME.findall(path.read_bytes()))).hexdigest()[:32]


def _objection_to_times(path: Path, detail: Detail, began: float) -> str:
    printed = detail.text("test_datetime") or ""
    try:
        local = datetime.strptime(printed, "%Y-%m-%dT%H:%M:%SZ").replace(tzinfo=timezone.utc).timestamp()
    except ValueError:
        return "The logs do not say when they were written, so they may be of an earlier run."
    first, last = math.floor(began - _TICK_SECONDS), time.time() + 1
    if not any(first <= local - zone <= last for zone in range(_WESTMOST, _EASTMOST + 1, _ZONE_STEP)):
        return (
            f"The logs are of a run at {printed.rstrip('Z')}, which in no time zone is during this stage: "
            "they were written before this stage began, or the clocks disagree."
        )
    if path.stat().st_mtime < began - _FILE_CLOCK_SECONDS:
        return f"{path.name} was last written before this stage began, or its disk's clock disagrees."
    return ""
