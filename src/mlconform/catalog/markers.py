"""Reads `markers.toml`, and refuses any entry that would silently do nothing or the wrong thing."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from mlconform.catalog.schema import Gate, Kind, Model, NumberFormat, Offer, Span
from mlconform.errors import InputError, suggest
from mlconform.files import read_toml
from mlconform.records import SCENARIOS, STAGES
from mlconform.resources import data_root
from mlconform.validation import parse_table

# What pytest's `-m` takes as one word, less the characters that would trouble a folder name.
_MARKER = re.compile(r"[a-z0-9][a-z0-9._-]*")
_RESERVED = {"and", "or", "not", *STAGES, *(scenario.lower() for scenario in SCENARIOS)}


class _Sections(Struct, kw_only=True):
    precision: dict[str, Any]
    model: dict[str, Any]
    impl: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Markers:
    precisions: dict[str, NumberFormat]
    models: dict[str, Model]
    kinds: dict[str, Kind]
    spellings: dict[str, str]  # Every name and alias, folded, with its model's name.


def fold(spelling: str) -> str:
    """Makes `Llama3_1-8B` and `llama3.1 8b` the same."""
    return re.sub(r"[\s._-]+", "", spelling.lower())


@cache
def markers() -> Markers:
    return load_markers(data_root() / "markers.toml")


def load_markers(path: Path) -> Markers:
    sections = parse_table(read_toml(path), _Sections, where=str(path), folder=path.parent)
    precisions = {
        name.lower(): parse_table(table, NumberFormat, where=f"{path} [precision] {name}", folder=path.parent)
        for name, table in sections.precision.items()
    }
    models = {name: _read_model(name, table, path) for name, table in sections.model.items()}
    loaded = Markers(precisions, models, {}, _index_spellings(models.values(), path))
    for name, table in sections.impl.items():
        loaded.kinds[name.lower()] = _read_kind(name, table, loaded, path)
    return loaded


def _read_model(name: str, table: object, path: Path) -> Model:
    where = f"{path} [model.{name}]"
    if isinstance(table, dict) and table and all(isinstance(value, dict) for value in table.values()):
        example = f"{name}.{next(iter(table))}"
        raise InputError(f'{where}: it has no title. A name with a dot needs quotes: [model."{example}"].')
    model = parse_table(table, Model, where=where, folder=path.parent)
    for spelling in (name, *model.aliases):
        if not _MARKER.fullmatch(spelling) or spelling in _RESERVED:
            raise InputError(
                f"{where}: '{spelling}' cannot be a marker. Use lower-case letters, digits, '.', '_' and "
                "'-', and not the name of a scenario or stage."
            )
    if len(set(model.scenarios)) < len(model.scenarios):
        raise InputError(f"{where}: a scenario is listed twice. Remove one.")
    for scenario in ("Server", "Interactive"):
        _check_bounds(model, scenario, where)
    _require_known(model.subset, model.scenarios, "scenario", f"{where} subset")
    for scenario, subset in model.subset.items():
        if subset.marks.keys() != model.marks().keys():
            raise InputError(f"{where}: give `subset.{scenario}` marks for the same metrics as `accuracy`.")
    for target, scored in product(model.accuracy, [None, *model.subset]):
        for metric, mark in model.marks(target, scored).items():
            if not mark.accepts(mark.lowest):
                raise InputError(f"{where}: no {metric} can pass. Write its mark as [lowest, highest].")
    return structs.replace(model, name=name, loadgen_name=model.loadgen_name or name)


def _check_bounds(model: Model, scenario: str, where: str) -> None:
    bounds, key = model.bounds(scenario), scenario.lower()
    given = {name for name, value in structs.asdict(bounds).items() if value is not None}
    wanted = ["ttft_ms", "tpot_ms"] if model.token_latencies else ["latency_ms"]
    if scenario not in model.scenarios:
        if given:
            raise InputError(f"{where}: it has `{key}` bounds but no such scenario. Add it to `scenarios`.")
    elif given != set(wanted):
        example = ", ".join(f"{name} = ..." for name in wanted)
        raise InputError(f"{where}: its {scenario} scenario needs exactly `{key} = {{ {example} }}`.")


def _index_spellings(models: Iterable[Model], path: Path) -> dict[str, str]:
    index: dict[str, str] = {}
    for model in models:
        for spelling in (model.name, *model.aliases):
            if (owner := index.setdefault(fold(spelling), model.name)) != model.name:
                raise InputError(
                    f"{path} [model.{model.name}]: '{spelling}' already means {owner}. Rename it."
                )
    return index


def _read_kind(name: str, table: dict[str, Any], loaded: Markers, path: Path) -> Kind:
    where = f"{path} [impl.{name}]"
    try:
        kind = parse_table(table, Kind, where=where, folder=path.parent)
    except InputError:
        # Among dozens of gates, an error is of use only with the entry's number.
        for key, record_type in (("offer", Offer), ("gate", Gate)):
            entries = table.get(key)
            for number, entry in enumerate(entries if isinstance(entries, list) else [], 1):
                parse_table(entry, record_type, where=f"{where} {key} {number}", folder=path.parent)
        raise
    _require_known([kind.cpu_precision], loaded.precisions, "precision", where)
    names = {name for offer in kind.offer for name in offer.models} if kind.probes else loaded.models
    for number, offer in enumerate(kind.offer, 1):
        place = f"{where} offer {number}"
        _require_known(offer.models, names, "model", place)
        _require_known(offer.precisions, loaded.precisions, "precision", place)
        _check_span(offer, kind, place)
    for number, gate in enumerate(kind.gate, 1):
        place = f"{where} gate {number}"
        _require_known([*(gate.models or ()), *gate.excepted], names, "model", place)
        _require_known([gate.precision], loaded.precisions, "precision", place)
        _check_span(gate, kind, place)
        _check_conditions(gate, place)
    return kind


def _require_known(names: Iterable[str | None], known: Collection[str], what: str, where: str) -> None:
    for name in names:
        if name is not None and name not in known:
            advice = suggest(name, known) if known else f"None is listed, so remove the {what}."
            raise InputError(f"{where}: unknown {what} '{name}'. {advice}")


def _check_span(span: Span, kind: Kind, where: str) -> None:
    _require_known([span.since, span.until], kind.releases, "release", where)
    if kind.releases and not any(kind.includes(span, release) for release in kind.releases):
        raise InputError(f"{where}: `since` ({span.since}) is later than `until` ({span.until}). Swap them.")


def _check_conditions(gate: Gate, where: str) -> None:
    conditions = ("min_sm", "max_sm", "sms", "min_memory_gib", "min_gpus", "needs_gpu", "never")
    if not any(getattr(gate, name) for name in conditions):
        raise InputError(f"{where}: it asks for nothing. Give it one of: {', '.join(conditions)}.")
    if gate.min_sm and gate.max_sm and gate.min_sm > gate.max_sm:
        raise InputError(f"{where}: `min_sm` ({gate.min_sm}) is above `max_sm` ({gate.max_sm}). Swap them.")
