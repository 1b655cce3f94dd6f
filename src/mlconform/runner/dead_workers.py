"""Ends a harness that has lost a worker and does nothing since. LoadGen would wait for it for ever.

A thread that dies may have been of no importance, so that alone is never a failure.
"""

import re
import time
from collections.abc import Iterator
from contextlib import suppress

import psutil

from mlconform.errors import StageFailure
from mlconform.files import MIB
from mlconform.implementations.job import Job
from mlconform.loadgen import logs
from mlconform.records import Evidence
from mlconform.redaction import printable

IDLE_SECONDS = 30.0
# Before LoadGen has started, a harness may rightly wait for long, as for a network disk or a server.
_PATIENCE_BEFORE_LOADGEN = 10

_LOOK_EVERY_SECONDS = 1.0
# Of one core. LoadGen's own polling takes a hundredth, and a thread that waits for a GPU takes all of one.
_BUSY_SHARE = 0.15
_MOST_LINES_REMEMBERED = 10_000
_DEATH = re.compile(
    rb"Exception in thread|^Process [\w:-]+:$|Task exception was never retrieved|thread '[^']*'.* panicked"
)
# Each such line has one of these, which spares a talkative harness the search of every line.
_DEATH_CUES = (b"Exception in thread", b"Process ", b"Task exception", b" panicked")
_OWN_NOTE = b"[mlconform] "
_CLOCK = re.compile(rb"\d+:\d\d(?::\d\d)?(?:[.,]\d+)?|\d+(?:\.\d+)? ?s(?:ec(?:ond)?s?)?\b")


class DeadWorkerWatch:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._run_begins_at = job.log.path.stat().st_size  # A stage may have had other runs.
        self._read_bytes = self._line_number = 0
        self._death: Evidence | None = None
        self._lines_since: set[int] = set()
        self._answer_bytes: list[int] = []
        self._cpu_seconds: dict[int, float] = {}
        self._looked = self._idle_since = time.monotonic()
        self._cpu_while_idle = 0.0

    def look(self) -> None:
        """Call often. Raises `StageFailure` once the harness has hung."""
        if (now := time.monotonic()) - self._looked < _LOOK_EVERY_SECONDS:
            return
        self._looked = now
        has_spoken = self._read_log()
        if self._death is None:
            return
        self._cpu_while_idle += self._new_cpu_seconds()
        if self._has_new_answers() or has_spoken or self._cpu_while_idle > _BUSY_SHARE * IDLE_SECONDS:
            self._idle_since, self._cpu_while_idle = now, 0.0
        elif now - self._idle_since > (limit := self._idle_limit()):
            raise StageFailure(
                f"A worker of the harness died, and for {limit:g} s since then it has answered "
                "nothing and done no work, so it was stopped.",
                otherwise="invalid-run",
                fix=f"Read the worker's error, from line {self._death.line} of the log.",
                evidence=[self._death],
            )

    def _idle_limit(self) -> float:
        has_started = any(self._job.work_dir.rglob(logs.DETAIL))
        return IDLE_SECONDS * (1 if has_started else _PATIENCE_BEFORE_LOADGEN)

    def _read_log(self) -> bool:
        """Whether it has said something new since the death. A heartbeat differs only in its times."""
        has_spoken = False
        for line in self._new_lines():
            if self._death is None and not line.startswith(_OWN_NOTE) and _DEATH.search(line):
                self._death = Evidence(self._line_number, printable(line[:400].decode(errors="replace")))
                self._new_cpu_seconds()
            if self._death and (key := hash(_CLOCK.sub(b"", line[:400]))) not in self._lines_since:
                has_spoken = True
                if len(self._lines_since) < _MOST_LINES_REMEMBERED:
                    self._lines_since.add(key)
        return has_spoken

    def _new_lines(self) -> Iterator[bytes]:
        with self._job.log.path.open("rb") as stream:
            stream.seek(self._read_bytes)
            block = stream.read(64 * MIB)
            if self._death is None and not any(cue in block for cue in _DEATH_CUES):
                self._read_bytes += len(block)
                self._line_number += block.count(b"\n")
                return
            starts_a_line = True
            for piece in block.splitlines(keepends=True):
                self._read_bytes += len(piece)
                self._line_number += starts_a_line
                starts_a_line = piece.endswith(b"\n")
                if self._read_bytes > self._run_begins_at:
                    yield piece.rstrip()
            self._line_number -= not starts_a_line  # The rest of that line is still to come.

    def _has_new_answers(self) -> bool:
        before = self._answer_bytes
        with suppress(OSError):
            self._answer_bytes = [path.stat().st_size for path in self._job.work_dir.rglob(logs.ACCURACY)]
        return self._answer_bytes != before

    def _new_cpu_seconds(self) -> float:
        before, self._cpu_seconds = self._cpu_seconds, {}
        in_containers = [pid for pid in psutil.pids() if any(owns(pid) for owns in self._job.owners)]
        for pid in {*(child.pid for child in psutil.Process().children(recursive=True)), *in_containers}:
            with suppress(psutil.Error):
                times = psutil.Process(pid).cpu_times()
                self._cpu_seconds[pid] = sum(times[:4])  # With those of its children that have ended.
        return sum(max(seconds - before.get(pid, 0.0), 0.0) for pid, seconds in self._cpu_seconds.items())
