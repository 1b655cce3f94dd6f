"""Finds kinds of implementation, ours and those that other packages add, and makes instances of them."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mlconform.errors import InputError, suggest
from mlconform.implementations.protocol import Implementation
from mlconform.options import PRESETS, RunOptions
from mlconform.validation import parse_table

ENTRY_POINT_GROUP = "mlconform.implementations"

# Named, not imported, so that a run pays only for the kinds that it uses.
_OWN_KINDS = {
    "builtin": "mlconform.implementations.builtin:Builtin",
    "command": "mlconform.implementations.command:CommandHarness",
    "mlc": "mlconform.implementations.mlc:Mlc",
    "nvidia": "mlconform.implementations.nvidia:Nvidia",
    "probes": "mlconform.implementations.builtin:Probes",
    "reference": "mlconform.implementations.reference:ReferenceHarnesses",
    "server": "mlconform.implementations.server.implementation:Server",
}


def known_kinds() -> dict[str, str]:
    from importlib.metadata import entry_points  # Slow to import, and our own kinds do not need it.

    return {entry.name.lower(): entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)} | _OWN_KINDS


def is_kind(name: str) -> bool:
    return name in _OWN_KINDS or name in known_kinds()


def bare_table(name: str) -> dict[str, str] | None:
    """The entry that --impl=NAME stands for, where the lab file has none."""
    if is_kind(name):
        return {"kind": name}
    return {"kind": "server", "program": name} if name in PRESETS else None


def create(
    name: str, table: Mapping[str, Any], options: RunOptions, *, where: str, folder: Path
) -> Implementation[Any]:
    """The implementation that a lab file's table describes. `where` names the table in errors."""
    settings = {key: value for key, value in table.items() if key.lower() != "kind"}
    kind_class = class_of(table, where)
    parsed: object = parse_table(settings, kind_class.settings_type, where=where, folder=folder)
    try:
        return kind_class(name, parsed, options, folder)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


def class_of(table: Mapping[str, Any], where: str) -> type[Implementation[Any]]:
    kind = next((value for key, value in table.items() if key.lower() == "kind"), None)
    if not isinstance(kind, str):
        raise InputError(f'{where}: `kind` is missing. Add a line such as kind = "nvidia" or "command".')
    return _load(kind.strip().lower(), where)


def _load(kind: str, where: str) -> type[Implementation[Any]]:
    target = _OWN_KINDS.get(kind) or known_kinds().get(kind)
    if target is None and kind in PRESETS:
        raise InputError(f'{where}: {kind} is a preset. Write kind = "server" and program = "{kind}".')
    if target is None:
        raise InputError(f"{where}: unknown kind '{kind}'. {suggest(kind, known_kinds())}")
    module, _, attribute = target.partition(":")
    try:
        kind_class = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{where}: kind '{kind}' cannot be loaded: {error}. Reinstall its package."
        ) from None
    if not (isinstance(kind_class, type) and issubclass(kind_class, Implementation)):
        raise InputError(f"{where}: {target} is not an Implementation. Correct its package's entry point.")
    return kind_class
