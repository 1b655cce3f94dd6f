"""An MLC home (`MLC_REPOS`): its registered repositories and its cache, read from the files."""

import os
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from mlconform.errors import InputError
from mlconform.files import read_text
from mlconform.implementations.mlc.scripts import META_LIMIT_MIB, Scripts, items, meta_file, parse_meta, table

STATE_FILE = "mlc-cached-state.json"


def default_home() -> Path:
    return Path(os.environ.get("MLC_REPOS", "").strip() or "~/MLC/repos").expanduser().absolute()


def exists(path: object) -> bool:
    """Unlike `Path.exists`, this takes whatever a cache entry holds."""
    return isinstance(path, str | Path) and os.path.exists(path)  # noqa: PTH110


@dataclass(frozen=True, eq=False)
class MlcCacheEntry:
    """One folder of the cache: what a script exported when it last ran."""

    folder: Path
    meta: dict[str, Any]

    @cached_property
    def tags(self) -> frozenset[str]:
        return frozenset(map(str, items(self.meta.get("tags"))))

    @property
    def owner(self) -> str:
        """The name of the script that made it."""
        return str(self.meta.get("associated_script_item", "")).partition(",")[0].strip()

    @cached_property
    def owner_uid(self) -> str:
        return str(self.meta.get("associated_script_item", "")).partition(",")[2].strip()

    @property
    def is_finished(self) -> bool:
        return "tmp" not in self.tags

    @cached_property
    def lost_dependencies(self) -> list[str]:
        paths = [
            self.meta.get("dependent_cached_path"),
            *str(self.meta.get("dependent_cached_paths", "")).split(":"),
        ]
        return [str(path) for path in paths if path and not exists(path)]

    @cached_property
    def is_live(self) -> bool:
        """Whether mlcflow would load it. It passes over the others, and runs their scripts again."""
        expiry = self.meta.get("cache_expiration")
        expired = isinstance(expiry, int | float) and 0 < expiry < time.time()
        return self.is_finished and not expired and not self.lost_dependencies

    @cached_property
    def env(self) -> dict[str, Any] | None:
        """The variables that it exports, or `None` if its state file is lost or damaged."""
        try:
            state = _read_table(self.folder / STATE_FILE)
        except InputError:
            return None
        return table(state["new_env"]) if "new_env" in state else None

    def value(self, key: str) -> str:
        return str((self.env or {}).get(key) or "")

    @property
    def removal(self) -> str:
        return f"Remove the folder {self.folder}, and mlcr will make the entry again."


class Home:
    """What the home holds now. Make another after `mlcr` has run."""

    def __init__(self, path: Path, scripts: Scripts | None = None) -> None:
        """Pass on the `scripts` of an earlier look to save reading them again."""
        self.path = path
        self.cache = path / "local" / "cache"
        self.problem = ""  # Why the list of repositories cannot be read.
        self.repositories = self._registered()
        self.scripts = scripts if scripts and scripts.all else Scripts(self.repositories)

    @cached_property
    def entries(self) -> list[MlcCacheEntry]:
        found = []
        for folder in sorted(self.cache.glob("*")):
            try:
                if path := meta_file(folder):
                    found.append(MlcCacheEntry(folder, _read_table(path)))
            except (InputError, OSError):
                found.append(MlcCacheEntry(folder, {}))
        return found

    def exported(self, key: str) -> list[str]:
        """Every value that a live entry has for this variable."""
        return list(dict.fromkeys(e.value(key) for e in self.entries if e.is_live and e.value(key)))

    def _registered(self) -> list[Path]:
        listing = self.path / "repos.json"
        if not exists(listing):
            return []
        try:
            paths = msgspec.json.decode(read_text(listing, limit_mib=META_LIMIT_MIB), type=list[str])
        except InputError as error:
            self.problem = str(error)
        except (ValueError, RecursionError) as error:
            self.problem = f"{listing} is not a JSON list of folders: {error}."
        else:
            return [self.path / path for path in dict.fromkeys(paths) if "\0" not in path]
        return []


def _read_table(path: Path) -> dict[str, Any]:
    return parse_meta(path, read_text(path, limit_mib=META_LIMIT_MIB))


Entry = MlcCacheEntry  # Its former name.
