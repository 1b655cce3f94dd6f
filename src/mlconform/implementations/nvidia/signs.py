"""Follows a stage's log for the lines that tell what `make`'s exit status does not."""

import re
import time
from pathlib import Path

from mlconform.errors import StageFailure
from mlconform.files import MIB
from mlconform.implementations.nvidia.layouts.class_text import STAND_IN_MARK

_OVERLAP_BYTES = 400
_SIGNS = re.compile(
    rb"(?P<unknown_system>did not match any known systems)"
    rb"|(?P<no_config>No registered config for)"
    rb"|(?P<no_config_file>No module named '(?:Offline|Server|Interactive|SingleStream|MultiStream)\b)"
    rb"|(?P<empty_config>Using empty config)"
    rb"|Detected system ID: (?:KnownSystem\.)?(?P<system>[\w.-]{1,200})"
    rb"|(?P<building>[Bb]uilding engines)"
    rb"|(?P<stand_in>" + STAND_IN_MARK.encode() + rb")"
    rb"|(?P<failed_request>Response error for request [^\n]{0,300})"
    rb"|(?P<dead_worker>Exception in thread [^\n]{0,200}"
    rb"(?:_poll_responses|process_samples|_process_response|warmup_core_target)\)?)"
    rb'|(?P<no_engine>llmlib/factory\.py", line \d+, in create_server)'
)
# After any of these, the harness waits for ever.
_HANGS = {
    "failed_request": "A request failed, and LoadGen would wait for its answer for ever ({}).",
    "dead_worker": "A worker of the harness died, and LoadGen would wait for its answers for ever ({}).",
    "no_engine": "The harness could not load the engine, and would never exit ({}).",
}
_SECONDS_FOR_TRACEBACK = 10.0


class Signs:
    def __init__(self, log: Path) -> None:
        self._log = log
        self._found: dict[str, str] = {}
        self._read_bytes = 0
        self._hung_since: float | None = None

    def read(self) -> dict[str, str]:
        """By name, those that the log has so far."""
        with self._log.open("rb") as stream:
            while True:
                stream.seek(max(self._read_bytes - _OVERLAP_BYTES, 0))
                chunk = stream.read(MIB)
                if stream.tell() <= self._read_bytes:
                    return self._found
                self._read_bytes = stream.tell()
                for match in _SIGNS.finditer(chunk):
                    self._found[str(match.lastgroup)] = match[str(match.lastgroup)].decode(errors="replace")

    def stop_if_hung(self) -> None:
        if not self.read().keys().isdisjoint(_HANGS):
            self._hung_since = self._hung_since or time.monotonic()
            if time.monotonic() - self._hung_since > _SECONDS_FOR_TRACEBACK:
                raise self._failure()

    def require_no_failed_request(self) -> None:
        if "failed_request" in self.read():
            raise self._failure()

    def _failure(self) -> StageFailure:
        name = next(name for name in _HANGS if name in self._found)
        return StageFailure(
            _HANGS[name].format(self._found[name].strip()),
            otherwise="invalid-run",
            fix="Read the log after that line for the engine's own error.",
        )
