"""Makes an implementation for each combination of an entry's `matrix` and of the flags that list values."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from mlconform.errors import InputError
from mlconform.implementations import registry
from mlconform.implementations.protocol import Implementation, Variation
from mlconform.options import RunOptions
from mlconform.redaction import redact, remember_secrets
from mlconform.validation import spelt

MOST_VARIANTS = 256

# Keys that a flag of the same name overrules. Left in a matrix, they would name variants that never ran.
_OVERRULED = ("size", "precision", "engine", "batch_size", "queries", "checkout", "scratch", "auto_config")
_PLAIN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,39}")
_LONGEST_TEXT, _LONGEST_WORD, _LONGEST_LABEL = 120, 24, 100

Axes = dict[str, list[Any]]


def expand(
    name: str, table: Mapping[str, Any], options: RunOptions, *, where: str, folder: Path
) -> Iterator[Implementation[Any]]:
    base = {key: value for key, value in table.items() if spelt(key) != "matrix"}
    axes = _matrix(table, where)
    lists: Axes = {"precision": list(options.precisions), "batch_size": list(options.batch_sizes)}
    if not registry.class_of(base, where).takes_precision:
        lists["precision"] = []
    flags = {key: [getattr(options, key)] for key in axes if key in _OVERRULED and options.is_given(key)}
    flags |= {key: values for key, values in lists.items() if values}
    everything = axes | flags
    if (count := math.prod(map(len, everything.values()))) > MOST_VARIANTS:
        raise InputError(f"{where}: {count:,} variants are over the limit of {MOST_VARIANTS}. List fewer.")
    labels = set()
    for values in product(*everything.values()):
        chosen = dict(zip(everything, values, strict=True))
        keys = {key: value for key, value in chosen.items() if key not in flags}
        own_table = {key: value for key, value in base.items() if spelt(key) not in keys} | keys
        own_options = replace(options, **{key: chosen[key] for key in flags})
        variation = _variation(chosen, axes)
        if variation.label in labels:
            raise InputError(
                f"{where}: two variants would be called {variation.label}. List each value once."
            )
        labels.add(variation.label)
        place = f"{where}, variant {variation.label}" if axes else where
        impl = registry.create(name, own_table, own_options, where=place, folder=folder)
        impl.variation = variation
        impl.entry_checksum = _checksum(own_table) if len(own_table) > 1 else ""
        yield impl


def _matrix(table: Mapping[str, Any], where: str) -> Axes:
    axes: Axes = {}
    for matrix in (value for key, value in table.items() if spelt(key) == "matrix"):
        if not isinstance(matrix, dict):
            raise InputError(f"{where}: `matrix` must be a table of lists. Write it as [impl.NAME.matrix].")
        for key, values in matrix.items():
            if spelt(key) in ("kind", "matrix", *axes):
                raise InputError(f"{where}: `matrix` cannot vary `{key}`, or has it twice. Remove it there.")
            if not isinstance(values, list) or not values:
                raise InputError(f"{where}: `{key}` in `matrix` must list its values, as in {key} = [A, B].")
            axes[spelt(key)] = values
    return axes


def _variation(chosen: Mapping[str, Any], axes: Axes) -> Variation:
    for value in chosen.values():
        if isinstance(value, dict):  # Such as `env`, whose values are about to be shown.
            remember_secrets({name: item for name, item in value.items() if isinstance(item, str)})
    words = {key: _word(key, value) for key, value in chosen.items()}
    label = "-".join(words[key] for key in axes)
    if len(label) > _LONGEST_LABEL:  # It becomes part of a folder's name.
        label = f"{label[:_LONGEST_LABEL]}_{_checksum(label)}"
    listed = {key: word for key, word in words.items() if key not in axes}
    return Variation({key: _text(value) for key, value in chosen.items()}, label, listed)


def _text(value: Any) -> str:
    whole = (
        str(value) if isinstance(value, str | Path) else json.dumps(value, default=str, ensure_ascii=False)
    )
    shown = redact(whole)
    return shown if len(shown) <= _LONGEST_TEXT else f"{shown[:_LONGEST_TEXT]} ({_checksum(value)})"


def _word(key: str, value: Any) -> str:
    """For an id. It depends on no other value, so that ids stay when a list grows."""
    if isinstance(value, int | float):
        return f"{key}_{value}".lower()
    if isinstance(value, str) and _PLAIN.fullmatch(value) and redact(value) == value:
        return value.replace(":", "_").lower()
    start = redact(str(value)).rstrip("/").rpartition("/")[2] if isinstance(value, str | Path) else key
    return f"{re.sub('[^a-z0-9.]+', '_', start.lower())[:_LONGEST_WORD]}_{_checksum(value)}"


def _checksum(value: object) -> str:
    """Without secrets, so that a new token makes no new cell."""
    return hashlib.sha256(redact(json.dumps(value, default=str, sort_keys=True)).encode()).hexdigest()[:6]
