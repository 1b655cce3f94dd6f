"""The keys of a `reference` entry."""

import os
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from mlconform.catalog.models import find_model
from mlconform.errors import InputError, suggest
from mlconform.execution.container import ContainerSettings
from mlconform.implementations.reference.harnesses import harnesses

_Text = Annotated[str, Meta(pattern=r"^[^\x00]+$")]
_PathByModel = _Text | dict[str, _Text]


class ReferenceSettings(ContainerSettings, kw_only=True):
    checkout: Path | None = None
    models: Annotated[list[str], Meta(min_length=1)] | None = None
    python: _Text | None = None
    env: dict[str, str] = {}
    weights: _PathByModel = {}
    data: _PathByModel = {}
    allow_downloads: bool = False  # For what the scoring scripts of --full-accuracy fetch.


def paths_by_model(key: str, given: _PathByModel, models: list[str], folder: Path) -> dict[str, Path]:
    """A single path stands for each of the entry's models."""
    by_name = dict.fromkeys(set(models) & set(harnesses()), given) if isinstance(given, str) else given
    paths = {find_model(name).name: absolute(text, folder) for name, text in by_name.items()}
    if strangers := sorted(set(paths) - set(harnesses())):
        raise InputError(
            f"`{key}` names {strangers[0]}, which this kind cannot run. {suggest(strangers[0], harnesses())}"
        )
    return paths


def absolute(text: str, folder: Path) -> Path:
    """Links stay, since a virtual environment's interpreter is one."""
    return (folder / os.path.expanduser(text)).absolute()  # noqa: PTH111  Unlike Path's, it never raises.
