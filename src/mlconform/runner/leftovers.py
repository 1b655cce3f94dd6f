"""Masks secrets in the files that a stage leaves beside its log."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from mlconform.files import MIB, sniff_encoding, write_atomically
from mlconform.loadgen import logs
from mlconform.records import Report
from mlconform.redaction import redact

_LARGEST_FILE_MASKED = 256 * MIB


def mask_unfinished_stages(run_dir: Path, report: Report) -> None:
    """A stage's files are masked as it ends, which the stage that was running at a SIGKILL never did."""
    logs_dir = (run_dir / "logs").resolve()
    for stage in (stage for cell in report.cells for stage in cell.stages.values()):
        if stage.status == "not-run" and stage.log:
            folder = (run_dir / stage.log).resolve().parent
            if folder.is_relative_to(logs_dir):  # A report may come from anywhere.
                mask_secrets_in(folder)


def mask_secrets_in(folder: Path, *, already_masked: Path | None = None) -> None:
    """Tools copy their console, and their whole environment, into files that are published with the run."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names if name != logs.ACCURACY):
            with suppress(OSError):  # A container that runs as root can leave files that are not ours.
                status = path.lstat()
                if path != already_masked and stat.S_ISREG(status.st_mode):
                    _mask_file(path, status.st_size)


def _mask_file(path: Path, size: int) -> None:
    if size > _LARGEST_FILE_MASKED:
        return
    masked = content = path.read_bytes()
    if not (encoding := sniff_encoding(content)).startswith("utf-8"):
        text = content.decode(encoding, errors="replace")
        masked = content if (safe := redact(text)) == text else safe.encode(encoding)
    text = masked.decode(errors="surrogateescape")
    masked = redact(text, same_length="\0" in text).encode(errors="surrogateescape")
    if masked != content:
        write_atomically(path, masked)
