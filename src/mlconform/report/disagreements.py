"""Cells of one report whose answers differ from those that other cards gave to the same samples."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mlconform.answers import digests
from mlconform.records import CellRecord
from mlconform.report.identity import key_of
from mlconform.report.text import listed, place

# Past so many different answers there is no majority to find, and looking would take as the square of them.
_MOST_CAMPS = 8
_MOST_NAMES = 4


class Disagreement(NamedTuple):
    cell: CellRecord
    others: Sequence[CellRecord]  # They agree with each other.
    difference: digests.Difference
    among_identical_cards: bool
    is_outvoted: bool  # The others are most of those compared.

    def __str__(self) -> str:
        if not self.among_identical_cards:
            others = listed(list(dict.fromkeys(map(place, self.others))), _MOST_NAMES)
            return f"its answers differ from those on {others} ({self.difference})"
        card = _with_uuid(self.cell)
        others = listed([_with_uuid(c) if c.card is None else place(c) for c in self.others], _MOST_NAMES)
        doubt = "" if self.is_outvoted else "; there is no majority to say which is right"
        plural = "s" * (len(self.others) > 1)
        return f"{card} disagrees with the identical card{plural} {others} ({self.difference}){doubt}"


def _with_uuid(cell: CellRecord) -> str:
    return " ".join([place(cell), *(f"({uuid})" for uuid in cell.gpu_uuids)])


def disagreements(cells: Iterable[CellRecord]) -> list[Disagreement]:
    """First among one host's cards of a kind, and then between hosts and kinds."""
    rows: dict[object, dict[tuple[str, str], list[CellRecord]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if cell.answers and cell.status == "pass":
            key = key_of(cell)
            rows[key[:3], key.variant, cell.answers.basis][cell.host, cell.gpu].append(cell)
    found = []
    for places in rows.values():
        within = [each for cards in places.values() for each in _dissenters(cards, identical=True)]
        named = {id(each.cell) for each in within}
        rest = [cell for cards in places.values() for cell in cards if id(cell) not in named]
        found += [*within, *(_dissenters(rest, identical=False) if len(places) > 1 else ())]
    return found


def _dissenters(cells: Sequence[CellRecord], *, identical: bool) -> Iterator[Disagreement]:
    camps: list[list[CellRecord]] = []
    for cell in cells:
        if camp := next((camp for camp in camps[:_MOST_CAMPS] if not _difference(cell, camp[0])), None):
            camp.append(cell)
        else:
            camps.append([cell])
    if len(camps) < 2:
        return
    camps.sort(key=len, reverse=True)
    # One that could not be compared differs from nobody, and must not count as a vote.
    has_majority = 2 * sum(_are_comparable(cell, camps[0][0]) for cell in camps[0]) > len(cells)
    for camp in camps[1:] if has_majority else camps:
        others = camps[1] if camp is camps[0] else camps[0]
        for cell in camp:
            if difference := _difference(cell, others[0]):
                yield Disagreement(cell, others, difference, identical, has_majority)


def _difference(one: CellRecord, other: CellRecord) -> digests.Difference | None:
    assert one.answers
    assert other.answers
    return digests.difference(one.answers, other.answers, same_kind_of_gpu=one.gpu == other.gpu)


def _are_comparable(one: CellRecord, other: CellRecord) -> bool:
    return bool(one.answers and other.answers and digests.are_comparable(one.answers, other.answers))
