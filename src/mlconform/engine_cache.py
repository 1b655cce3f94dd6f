"""Engines kept between cells and between runs.

Each build has a folder of its own, so a rebuild never disturbs a run that is using the last one, and paths
that a build writes into its engine stay true. The folder is an entry only once its manifest is there, and
the manifest is written last, in one step.
"""

import hashlib
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from mlconform.files import write_atomically
from mlconform.locks import FileLock

DEFAULT_LIMIT_GIB = 200.0

_MANIFEST = "manifest.json"
_IN_USE = "in-use.lock"
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}-[0-9]{19,}")
_SAMPLES, _SAMPLE_BYTES = 64, 16 * 1024


class Stamp(Struct, frozen=True):
    """Enough to tell that a file is as its build left it, at a cost that does not grow with its size.

    Any write moves the change time, and the sampled checksum catches what a power cut left unwritten.
    """

    size: int
    modified_ns: int
    changed_ns: int
    sampled_crc: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        with path.open("rb", buffering=0) as stream:
            status = os.fstat(stream.fileno())
            step = max(status.st_size // _SAMPLES, _SAMPLE_BYTES)
            crc = 0
            for offset in (*range(0, status.st_size, step), max(status.st_size - _SAMPLE_BYTES, 0)):
                crc = zlib.crc32(os.pread(stream.fileno(), _SAMPLE_BYTES, offset), crc)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns, crc)


class Manifest(Struct, kw_only=True):
    run: str  # The id of the run that built it.
    files: dict[str, Stamp]
    reusable: bool  # Whether a later run may trust it.


class CachedEngine:
    """One build's folder. It cannot be evicted until `release`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.engine_dir = folder / "engine"
        self.manifest = _read_manifest(folder)
        self._in_use = FileLock(folder / _IN_USE, shared=True)
        self._in_use.acquire(lambda: None)

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(map(Path, self.manifest.files)) if self.manifest else ()

    def commit(self, files: Sequence[Path], *, run: str, reusable: bool) -> None:
        manifest = Manifest(run=run, files={str(path): Stamp.of(path) for path in files}, reusable=reusable)
        write_atomically(self.folder / _MANIFEST, msgspec.json.encode(manifest))
        self.manifest = manifest

    def damage(self) -> str:
        """What is no longer as the build left it, if anything."""
        if self.manifest is None or not self.manifest.files:
            return "its manifest is missing or damaged"
        for name, stamp in self.manifest.files.items():
            try:
                if Stamp.of(Path(name)) != stamp:
                    return f"{name} has changed since it was built"
            except OSError as error:
                return f"{name} cannot be read: {error.strerror}"
        return ""

    def withdraw(self) -> None:
        """Keeps it from being found again. Its files go with the next trim."""
        (self.folder / _MANIFEST).unlink(missing_ok=True)

    def release(self) -> None:
        self._in_use.release()


def default_cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mlconform" / "engines"


def digest(key: Mapping[str, str]) -> str:
    return hashlib.sha256(ascii(sorted(key.items())).encode()).hexdigest()[:32]


class EngineCache:
    def __init__(self, root: Path) -> None:
        self.root = root

    def build_lock(self, key: str) -> FileLock:
        """Held while looking for an engine and building it, so that it is built once."""
        (self.root / "locks").mkdir(parents=True, exist_ok=True)
        return FileLock(self.root / "locks" / f"{key}.lock")

    def has(self, key: str) -> bool:
        return any(self.root.glob(f"{key}-*/{_MANIFEST}"))

    def find(self, key: str) -> CachedEngine | None:
        """The newest entry, not yet checked for damage."""
        with self._exclusively():
            for manifest in sorted(self.root.glob(f"{key}-*/{_MANIFEST}"), reverse=True):
                with suppress(PermissionError):
                    os.utime(manifest)  # Marks it as recently used.
                return CachedEngine(manifest.parent)
        return None

    def create(self, key: str) -> CachedEngine:
        with self._exclusively():
            folder = self.root / f"{key}-{time.time_ns()}"
            (folder / "engine").mkdir(parents=True)
            return CachedEngine(folder)

    def trim(
        self, limit_bytes: float, *, finished_run: str | None = None, dry_run: bool = False
    ) -> list[Path]:
        """Removes what cannot be used again, then the least recently used entries that are over the limit."""
        if not self.root.is_dir():
            return []
        removed = []
        with self._exclusively():
            kept_bytes = 0
            for folder in self._newest_first():
                manifest = _read_manifest(folder)
                size = _size_of(folder)
                useless = manifest is None or (not manifest.reusable and manifest.run == finished_run)
                if (useless or kept_bytes + size > limit_bytes) and _remove_unless_in_use(folder, dry_run):
                    removed.append(folder)
                else:
                    kept_bytes += size
        return removed

    def _newest_first(self) -> list[Path]:
        def last_used(folder: Path) -> float:
            return (folder / _MANIFEST).stat().st_mtime if (folder / _MANIFEST).exists() else 0.0

        # The user may keep other things in this folder, so only our own names are ever touched.
        folders = (path for path in self.root.iterdir() if _ENTRY_NAME.fullmatch(path.name) and path.is_dir())
        return sorted(folders, key=last_used, reverse=True)

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        lock = self.build_lock("cache")
        lock.acquire(lambda: None)
        try:
            yield
        finally:
            lock.release()


def _read_manifest(folder: Path) -> Manifest | None:
    try:
        return msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=Manifest)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None


def _size_of(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):  # A build that is under way renames its files.
                size += Path(parent, name).lstat().st_size
    return size


def _remove_unless_in_use(folder: Path, dry_run: bool) -> bool:
    lock = FileLock(folder / _IN_USE)
    try:
        if not lock.try_acquire():
            return False
        if not dry_run:
            (folder / _MANIFEST).unlink(missing_ok=True)
            shutil.rmtree(folder)
    except PermissionError:
        return False  # Another user's, in a cache that they share.
    finally:
        lock.release()
    return True
