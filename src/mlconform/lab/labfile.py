"""The lab file: implementations, hosts, known failures and extra signatures."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import Struct

from mlconform.errors import InputError, suggest
from mlconform.files import read_toml
from mlconform.implementations import registry
from mlconform.implementations.protocol import Implementation
from mlconform.lab.hosts import Host, SlurmSettings
from mlconform.lab.known_failures import KnownFailure
from mlconform.lab.variants import expand
from mlconform.options import PRESETS, RunOptions
from mlconform.validation import parse_table

# A name becomes part of test ids, folder names and comma-separated flags.
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


class _Contents(Struct, kw_only=True):
    impl: dict[str, dict[str, Any]] = {}
    host: dict[str, Host] = {}
    slurm: SlurmSettings | None = None
    known_failure: list[KnownFailure] = []
    signatures: list[Path] = []


@dataclass(frozen=True)
class Lab:
    path: Path | None = None  # `None` when there is no lab file.
    impl_tables: dict[str, dict[str, Any]] = field(default_factory=dict)
    hosts: dict[str, Host] = field(default_factory=dict)
    slurm: SlurmSettings | None = None
    known_failures: list[KnownFailure] = field(default_factory=list)
    signatures: list[Path] = field(default_factory=list)

    def gpus_of(self, host: str) -> list[str]:
        """The kinds of GPU that the named host should have."""
        return next((entry.gpus for name, entry in self.hosts.items() if name.lower() == host.lower()), [])

    def implementations(self, names: list[str], options: RunOptions) -> list[Implementation[Any]]:
        """Those named, each a kind, a preset or an entry. With no names: the lab file's, else `builtin`.

        An entry with variants gives one for each, under the same name.
        """
        if not names:
            names = ["nvidia"] if options.checkout and not self.impl_tables else list(self.impl_tables)
        chosen = dict.fromkeys(entry for name in names or ["builtin"] for entry in self._entries_for(name))
        return [impl for name in chosen for impl in self._create(name, options)]

    def _entries_for(self, name: str) -> list[str]:
        wanted = name.lower()
        entries = [entry for entry in self.impl_tables if entry.lower() == wanted] or [
            entry for entry, table in self.impl_tables.items() if wanted in _answers_to(table)
        ]
        if not entries and not registry.bare_table(wanted):
            choices = [*self.impl_tables, *registry.known_kinds(), *PRESETS]
            raise InputError(f"--impl: '{name}' is no kind, nor in the lab file. {suggest(name, choices)}")
        return entries or [wanted]

    def _create(self, name: str, options: RunOptions) -> Iterator[Implementation[Any]]:
        if self.path is None or name not in self.impl_tables:
            return expand(
                name, registry.bare_table(name) or {}, options, where=f"--impl={name}", folder=Path.cwd()
            )
        where = f"{self.path} [impl.{name}]"
        return expand(name, self.impl_tables[name], options, where=where, folder=self.path.parent)


def default_lab_file(folder: Path = Path()) -> Path | None:
    """`lab.toml`, if it is there. A dangling link counts, so that it is reported and not passed over."""
    path = (folder / "lab.toml").absolute()
    return path if path.exists() or path.is_symlink() else None


def load_lab(path: Path | None) -> Lab:
    """The given lab file; with none, the default one; with neither, an empty lab."""
    if (path := path or default_lab_file()) is None:
        return Lab()
    path = path.expanduser().absolute()
    contents = parse_table(read_toml(path), _Contents, where=str(path), folder=path.parent)
    for section, names in (("impl", contents.impl), ("host", contents.host)):
        _check_names(f"{path} [{section}]", list(names))
    return Lab(
        path, contents.impl, contents.host, contents.slurm, contents.known_failure, contents.signatures
    )


def _answers_to(table: dict[str, Any]) -> list[str]:
    """Its kind, and a server's preset."""
    words = {key.lower(): str(value).strip().lower() for key, value in table.items()}
    kind = words.get("kind", "")
    return [kind, words.get("program", kind)] if kind == "server" else [kind]


def _check_names(where: str, names: list[str]) -> None:
    seen: set[str] = set()
    for name in names:
        if not _NAME.fullmatch(name):
            raise InputError(f"{where}: rename '{name}', using up to 64 letters, digits, '.', '_' and '-'.")
        if name.lower() in seen:
            raise InputError(f"{where}: two names differ only in letter case ('{name}'). Rename one.")
        seen.add(name.lower())
