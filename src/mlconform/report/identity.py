"""When two records are about the same cell."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from mlconform.records import CellRecord, variant_of
from mlconform.report.text import full_name

# The id of the cells that a merge makes up for a host or GPU that never reported.
NEVER_REPORTED = "never-reported"
# What such a cell has for its implementation, model and scenario where no row is known.
ANY = "(any)"


class CellKey(NamedTuple):
    impl: str
    model: str
    scenario: str
    gpu: str
    host: str
    card: int | None
    variant: tuple[tuple[str, str], ...]


def key_of(cell: CellRecord) -> CellKey:
    variant = tuple(sorted(variant_of(cell).items()))
    return CellKey(cell.impl, cell.model, cell.scenario, cell.gpu, cell.host, cell.card, variant)


def key_text(cell: CellRecord) -> str:
    """The key as files hold it."""
    return _as_text(cell, variant_of(cell))


def key_without_conditions(cell: CellRecord) -> str:
    """As the first release wrote it into `history.json`."""
    return _as_text(cell, cell.variant)


def as_first_released(cell: CellRecord) -> CellRecord:
    """The first release kept a run's flags, but not a batch size that only a `command` entry gave."""
    if cell.batch_size is not None or "batch_size" not in cell.conditions:
        return cell
    return replace(cell, conditions={k: v for k, v in cell.conditions.items() if k != "batch_size"})


def _as_text(cell: CellRecord, variant: dict[str, str]) -> str:
    settings = ",".join([f"{name}={value}" for name, value in sorted(variant.items())])
    card = "" if cell.card is None else cell.card
    return f"{cell.impl}|{cell.model}|{cell.scenario}|{cell.gpu}|{cell.host}|{card}|{settings}"


def named(cell: CellRecord) -> dict[str, object]:
    """The key as `--json` prints it."""
    return {**key_of(cell)._asdict(), "variant": cell.variant, "conditions": cell.conditions}


def distinct_names(cells: Iterable[CellRecord]) -> Iterator[str]:
    """CI servers and Allure take two tests of one name for a retry, and then show only the last."""
    seen: Counter[str] = Counter()
    for name in map(full_name, cells):
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} [{seen[name]}]"


def may_share_a_card(one: CellRecord, other: CellRecord) -> bool:
    """Two runs may each have used another of a host's identical cards, and then only the UUIDs tell."""
    return not one.gpu_uuids or not other.gpu_uuids or set(one.gpu_uuids) == set(other.gpu_uuids)
