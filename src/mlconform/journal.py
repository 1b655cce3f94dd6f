"""A run's journal: one JSON line for each thing that happens, appended as it happens.

Each line holds the whole current state of the run or of one cell, so the last line about each wins.
`report.json` is made from the journal, in the same way whether the run finished or was killed.
"""

import os
from pathlib import Path

import msgspec
from msgspec import Struct

from mlconform.errors import InputError
from mlconform.files import encode_json
from mlconform.records import SCHEMA_VERSION, CellRecord, Report, RunInfo

JOURNAL_NAME = "journal.jsonl"
REPORT_NAME = "report.json"


class JournalLine(Struct, kw_only=True, omit_defaults=True):
    schema_version: int
    run: RunInfo | None = None
    cells: list[CellRecord] = []
    # What an implementation learnt about itself while it ran, by name: an image's id, TensorRT's version.
    versions: dict[str, dict[str, str]] = {}


class _Version(Struct):
    schema_version: int


class Journal:
    def __init__(self, run_dir: Path) -> None:
        self.path = run_dir / JOURNAL_NAME

    def append(
        self,
        *,
        run: RunInfo | None = None,
        cells: list[CellRecord] | None = None,
        versions: dict[str, dict[str, str]] | None = None,
        durable: bool = True,
    ) -> None:
        """Safe from several processes. With `durable` the entry also survives a power cut."""
        entry = JournalLine(
            schema_version=SCHEMA_VERSION, run=run, cells=cells or [], versions=versions or {}
        )
        # The leading newline keeps this entry clear of one that a crash or a full disk cut short.
        unwritten = memoryview(b"\n" + encode_json(entry) + b"\n")
        with self.path.open("ab", buffering=0) as stream:
            while unwritten:
                unwritten = unwritten[stream.write(unwritten) :]
            if durable:
                os.fdatasync(stream.fileno())

    def replay(self) -> Report:
        """The run as far as it got. Cells that never finished are still `not-run`, as they were planned."""
        run: RunInfo | None = None
        cells: dict[str, CellRecord] = {}
        versions: dict[str, dict[str, str]] = {}
        damaged = 0
        for line in self._lines():
            if (entry := self._decode(line)) is None:
                damaged += 1
                continue
            run = entry.run or run
            cells.update((cell.id, cell) for cell in entry.cells)
            for name, learnt in entry.versions.items():
                versions.setdefault(name, {}).update(learnt)
        if run is None:
            raise InputError(f"{self.path} does not hold the start of a run, so nothing ran. Run it again.")
        for host in run.hosts:
            for name, learnt in versions.items():
                host.implementations.setdefault(name, {}).update(learnt)
        if damaged:
            run.warnings.append(f"{damaged} cut-off or damaged line(s) of the journal were passed over.")
        return Report(run=run, cells=list(cells.values()))

    def _lines(self) -> list[bytes]:
        try:
            content = self.path.read_bytes().removeprefix(b"\xef\xbb\xbf")
        except OSError as error:
            raise InputError(f"{self.path} cannot be read: {error.strerror}. Name a run's folder.") from None
        return [line for line in content.splitlines() if line.strip()]

    def _decode(self, line: bytes) -> JournalLine | None:
        try:
            version = msgspec.json.decode(line, type=_Version).schema_version
            if version > SCHEMA_VERSION:
                raise InputError(
                    f"{self.path} has schema version {version}; this mlconform reads up to "
                    f"{SCHEMA_VERSION}. Upgrade mlconform."
                )
            return msgspec.json.decode(line, type=JournalLine)
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None


Entry = JournalLine  # Its former name.
