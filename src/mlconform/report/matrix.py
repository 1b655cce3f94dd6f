"""Lays cells out: per implementation, models and scenarios down and GPUs across."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mlconform.records import SCENARIOS, CellRecord, Report, variant_of
from mlconform.report.outcome import RAN, counted, worst_first
from mlconform.report.text import listed, pairs

# Whose code a pass vouches for.
_KINDS = {
    "builtin": "mlconform's own PyTorch workloads: a pass proves the GPU, driver and PyTorch, "
    "not NVIDIA's code",
    "nvidia": "NVIDIA's MLPerf Inference code",
    "reference": "MLCommons' reference harnesses",
    "mlc": "MLCommons' mlcr automation",
    "server": "an OpenAI-compatible server, under mlconform's LoadGen client",
    "command": "the lab's own commands",
}
_MOST_NAMES = 30
_SMALL_MATRIX = 1000
_MOST_SLOTS_PER_CELL = 10
_SCENARIO_ORDER: dict[str, int] = {scenario: place for place, scenario in enumerate(SCENARIOS)}


class Place(NamedTuple):
    gpu: str
    host: str
    card: int | None


class Column(NamedTuple):
    place: Place
    where: str  # The host and the card, as far as they are needed to tell columns apart.
    variant: str


class Row(NamedTuple):
    model: str
    scenario: str
    variant: str
    # One slot per column, worst cell first. There are several where separate runs used different cards.
    slots: list[list[CellRecord]]


@dataclass(frozen=True)
class Matrix:
    impl: str
    about: str
    variant: str  # What all its cells share. The rest is on the columns or, failing that, on the rows.
    columns: list[Column]
    rows: list[Row]
    cells: list[CellRecord]
    not_offered: list[CellRecord]  # They say nothing of any GPU, so they are in no row.

    @property
    def lacking(self) -> str:
        """The one line that stands for those cells."""
        if not self.not_offered:
            return ""
        count = counted(len(self.not_offered), "unsupported cell")
        if len(reasons := {cell.reason for cell in self.not_offered}) == 1:
            return f"Not offered ({count}): {reasons.pop()}."
        in_rows = {row.model for row in self.rows}
        names = (f"{c.model} {c.scenario}" if c.model in in_rows else c.model for c in self.not_offered)
        return f"Not offered by {self.impl} ({count}): {listed(list(dict.fromkeys(names)), _MOST_NAMES)}."


def matrices(report: Report) -> list[Matrix]:
    by_impl: dict[str, list[CellRecord]] = defaultdict(list)
    for cell in report.cells:
        by_impl[cell.impl].append(cell)
    name_hosts = len({cell.host for cell in report.cells}) > 1
    found = []
    for impl, cells in by_impl.items():
        parts = _well_filled([cell for cell in cells if not cell.not_offered])
        for part in parts:
            not_offered = [cell for cell in cells if cell.not_offered] if part is parts[-1] else []
            found.append(_matrix(impl, about(report, impl), part, not_offered, name_hosts))
    return found


def about(report: Report, impl: str) -> str:
    """Whose code the implementation is, if the report says."""
    kinds = (host.implementations.get(impl, {}).get("kind") for host in report.run.hosts)
    kind = next(filter(None, kinds), impl)
    return _KINDS.get(kind, "" if kind == impl else kind)


def _well_filled(cells: list[CellRecord]) -> list[list[CellRecord]]:
    """Hosts that share few rows get matrices of their own. One for all would grow as the square of them."""
    columns: dict[Place, list[CellRecord]] = defaultdict(list)
    for cell in cells:
        columns[_place(cell)].append(cell)
    parts: list[list[CellRecord]] = [[]]
    rows: set[tuple[str, ...]] = set()
    width = 0
    for place in sorted(columns, key=_place_order):
        own = {(cell.model, cell.scenario) for cell in columns[place]}
        slots = (len(rows) + len(own - rows)) * (width + 1)
        if slots > _SMALL_MATRIX + _MOST_SLOTS_PER_CELL * (len(parts[-1]) + len(columns[place])):
            parts.append([])
            rows, width = set(), 0
        parts[-1] += columns[place]
        rows |= own
        width += 1
    return parts if parts[1:] else [cells]


def _matrix(
    impl: str, description: str, cells: list[CellRecord], not_offered: list[CellRecord], name_hosts: bool
) -> Matrix:
    places = sorted({_place(cell) for cell in cells}, key=_place_order)
    shared, by_place, row_keys = _split_variants(cells)
    columns = [Column(place, _where(place, name_hosts), pairs(by_place[place])) for place in places]
    return Matrix(
        impl, description, pairs(shared), columns, _rows(cells, places, row_keys), cells, not_offered
    )


def _place(cell: CellRecord) -> Place:
    return Place(cell.gpu, cell.host, cell.card)


def _place_order(place: Place) -> tuple[str, str, int]:
    def natural(name: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(8), name)

    return natural(place.gpu), natural(place.host), -1 if place.card is None else place.card


def _where(place: Place, name_hosts: bool) -> str:
    card = "" if place.card is None else f"#{place.card}"
    return f"{place.host} {card}".strip() if name_hosts else card


def _has_variant(cell: CellRecord) -> bool:
    """A cell that never ran may not know its variant, and then fits any."""
    return bool(variant_of(cell)) or cell.status in RAN


def _split_variants(
    cells: Iterable[CellRecord],
) -> tuple[dict[str, str], dict[Place, dict[str, str]], list[str]]:
    """Sorts each key of the variants: the same everywhere, the same down each column, or neither."""
    known = {
        (_place(cell), tuple(variant_of(cell).items())): variant_of(cell)
        for cell in cells
        if _has_variant(cell)
    }
    shared: dict[str, str] = {}
    by_place: dict[Place, dict[str, str]] = defaultdict(dict)
    row_keys = []
    for key in dict.fromkeys(key for variant in known.values() for key in variant):
        seen = {(place, variant.get(key, "")) for (place, _), variant in known.items()}
        if len(values := {value for _, value in seen}) == 1:
            shared[key] = values.pop()
        elif len(seen) == len(dict(seen)):
            for place, value in seen:
                by_place[place][key] = value
        else:
            row_keys.append(key)
    return shared, by_place, row_keys


def _rows(cells: Sequence[CellRecord], places: Sequence[Place], variant_keys: Sequence[str]) -> list[Row]:
    column_of = {place: index for index, place in enumerate(places)}
    rows: dict[tuple[str, str, str], Row] = {}
    first_variant: dict[tuple[str, str], str] = {}
    for cell in sorted(cells, key=lambda cell: not _has_variant(cell)):
        variant = pairs({key: variant_of(cell).get(key, "") for key in variant_keys}) if variant_keys else ""
        usual = first_variant.setdefault((cell.model, cell.scenario), variant)
        key = (cell.model, cell.scenario, variant if _has_variant(cell) else usual)
        if key not in rows:
            rows[key] = Row(*key, [[] for _ in places])
        rows[key].slots[column_of[_place(cell)]].append(cell)
    for slot in (slot for row in rows.values() for slot in row.slots if len(slot) > 1):
        slot.sort(key=worst_first)
    model_order = {model: index for index, model in enumerate(dict.fromkeys(cell.model for cell in cells))}
    return sorted(
        rows.values(),
        key=lambda row: (model_order[row.model], _SCENARIO_ORDER.get(row.scenario, len(SCENARIOS))),
    )
